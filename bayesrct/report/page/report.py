"""The question that writes the page."""

import os
import tomllib
from collections.abc import Mapping
from importlib import metadata
from pathlib import Path
from typing import Any

from bayesrct.core.pages import html_path, read_template, write_page
from bayesrct.elicitation.questions import read_text
from bayesrct.engines.convergence import convergence_failure
from bayesrct.models.priors.takeup import TAKEUP_KEY
from bayesrct.models.specification import (
    ReviewSpecification,
    Specification,
    TrialSpecification,
    trial_of,
)
from bayesrct.posterior.fit import Fit
from bayesrct.posterior.questions import Needs, question
from bayesrct.report.page import figures
from bayesrct.report.page.dropout import dropout_of
from bayesrct.report.page.privacy import FEWEST_PEOPLE, has_large_arms, public_notes
from bayesrct.report.page.sections import MOST_ROWS, Sections
from bayesrct.report.page.terms import Vocabulary, read_names, read_terms
from bayesrct.report.page.verdict import Verdict, standing_warnings
from bayesrct.report.page.views import sample_views
from bayesrct.report.summary import summary_notes

_PACKAGE = "bayesrct.report.page"


@question(Needs.WHOLE_FIT)
def report(
    fit: Fit,
    path: str | os.PathLike[str],
    *,
    cost: Any,
    value: float,
    priors: Mapping[Any, Any] | None = None,
    of: str = "effect",
    cost_offered: float = 0.0,
    discount: float | None = None,
    priors_of: str | None = None,
    title: str | None = None,
    introduction: str | None = None,
    currency: str | None = None,
    per: str = "person",
    outcome_unit: str | None = None,
    labels: Mapping[Any, str] | None = None,
) -> Path:
    """Write a page that tells a reader with no statistics what to choose, whether it pays, and how
    sure that is.

    The reader can change the cost, the value and the prior, and the probability follows: it is
    `cost_benefit`'s, of the fit `with_prior`. The page opens under this fit's own prior. It is one
    HTML file that works offline and prints. It holds no rows, and no figure of an arm of under ten
    people, or of a site, subgroup or wave with so few in one.

    Parameters
    ----------
    path : str or Path
        The file to write, ending in .html. One that is there is replaced.
    cost : number, prior, array of draws, or dict of those by treated arm
        As for `cost_benefit`. A reader who changes an uncertain cost scales it, and its SD with it.
    value : float
        Money for each unit of effect. Negative if a lower outcome is the good one.
    priors : dict, optional
        The priors to choose from, by name. Each takes a further fit. The default prior is always
        offered.
    of : {"effect", "sample", "compliers", "new_site"}
        Whose effect the decision rests on. Or the draws of `transport`, for another population's.
    cost_offered, discount : float, optional
        As for `cost_benefit`.
    priors_of : {"effect", "compliers"}, optional
        What `priors` are about. By default each one's own `about`, which the questionnaire's have.
        One without is about the compliers if ``of="compliers"``, and otherwise the effect; with
        stones, it then needs this keyword.
    title, introduction : str, optional
        The page's heading, and what to say of the programme below the verdict. A blank line starts
        a paragraph.
    currency : str, optional
        Written before each sum, such as "$" or "KES".
    per : str
        What one `cost` pays for, such as "firm".
    outcome_unit : str, optional
        What one `value` is for, such as "point". By default "unit", or "case" for an outcome of yes
        or no.
    labels : dict, optional
        Words for the outcome, arms, sites, columns and priors, by their names. The key of a
        subgroup or a wave is written as ``"female=1"`` or ``"year=2020"``.

    Returns
    -------
    Path
        The file that was written.

    Examples
    --------
    The trial is real, and the money is made up.

    >>> import tempfile
    >>> fit = rct.fit("business ~ treat", rct.datasets.bosnia_applicants(), seed=1)
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     page = fit.rct.report(
    ...         f"{folder}/loans.html",
    ...         cost=80,
    ...         value=2000,
    ...         labels={"business": "owning a business"},
    ...     )
    >>> page.name
    'loans.html'
    """
    target = html_path(path, call="report")
    title = read_text(title, "title")
    introduction = read_text(introduction, "introduction")
    terms = read_terms(
        fit, cost=cost, value=value, of=of, cost_offered=cost_offered, discount=discount
    )
    names = read_names(fit, labels=labels, per=per, outcome_unit=outcome_unit, currency=currency)
    views = sample_views(fit, priors, priors_of, terms, names)

    words = tomllib.loads(read_template(_PACKAGE, "wording.toml"))
    notes = summary_notes(fit, prob=0.95)
    sections = Sections(views=views, names=names)
    break_evens = terms.decide(views[0].gain)["break_even"].to_numpy().tolist()
    verdict = Verdict(
        terms=terms,
        names=names,
        views=views,
        dropout=dropout_of(fit, terms, names, break_evens),
        warnings=standing_warnings(fit.spec, notes, words["warnings"]),
        axis=sections.effect_axis(break_evens),
        words=words,
    )
    write_page(
        target,
        package=_PACKAGE,
        scripts=["figures.js", "verdict.js", "page.js"],
        title=title
        or ("Does the programme pay?" if len(names.arms) == 1 else "Which option pays best?"),
        introduction=introduction,
        terms=terms,
        names=names,
        views=views,
        verdict=verdict,
        state=verdict.opening(),
        sections=sections,
        study=_study(fit, names),
        failure=convergence_failure(fit.tree),
        notes=public_notes(fit.spec, notes),
        words=words,
        figures=figures,
        fewest_people=FEWEST_PEOPLE,
        most_rows=MOST_ROWS,
        version=metadata.version("bayesrct"),
    )
    return target


def _study(fit: Fit, names: Vocabulary) -> dict[str, Any]:
    """The size and design of the study. A count that does not apply is None."""
    spec = fit.spec
    trial = trial_of(spec)
    cluster = None if trial is None else trial.analysed.cluster
    people = None if trial is None else int(spec.counts.sum())
    if trial is not None and trial.trials is not None:
        # A row may be one person or many.
        people = None
    has_clusters = cluster is not None
    rounds = []
    if trial is not None and trial.waves is not None:
        rounds = [names.of_level(trial.waves.wave.name, label) for label in trial.waves.wave.labels]
        unit = trial.waves.take(trial.kept).unit
        people = None if unit is None else len(unit)
        # Units that were followed are clusters of rows, but were not assigned in groups.
        has_clusters = cluster is not None and len(cluster) != people
    return {
        "is_review": isinstance(spec, ReviewSpecification),
        "design": _design(spec),
        "people": people,
        "rounds": rounds,
        "has_large_arms": has_large_arms(spec),
        "sites": None if spec.site_term is None else len(spec.site_term.group),
        "has_clusters": has_clusters,
        "has_takeup_prior": fit.model.is_given(TAKEUP_KEY),
    }


def _design(spec: Specification) -> str:
    """What the page must say of time."""
    if isinstance(spec, TrialSpecification) and spec.trial.sequences is not None:
        return "rollout" if spec.trial.sequences.is_rollout else "crossover"
    return "endpoint" if any(note.kind == "at_endpoint" for note in spec.notes) else "parallel"
