"""The question that writes the page."""

import os
import tomllib
from collections.abc import Mapping
from importlib import metadata
from pathlib import Path
from typing import Any

from bayesrct.core.pages import html_path, read_template, write_page
from bayesrct.elicitation.questions import read_text
from bayesrct.estimands.outcomes import read_outcomes
from bayesrct.posterior.fit import Fit
from bayesrct.posterior.questions import Needs, question
from bayesrct.report.outcomes import each_once
from bayesrct.report.page import figures
from bayesrct.report.page.parts import OutcomePart
from bayesrct.report.page.privacy import FEWEST_PEOPLE
from bayesrct.report.page.sections import MOST_ROWS
from bayesrct.report.page.terms import read_names, read_terms
from bayesrct.report.page.verdict import Verdict, standing_warnings
from bayesrct.report.page.views import sample_views

_PACKAGE = "bayesrct.report.page"


@question(Needs.ARMS)
def report(
    fit: Fit,
    path: str | os.PathLike[str],
    *,
    cost: Any,
    value: float | Mapping[str, float],
    priors: Mapping[Any, Any] | None = None,
    of: str = "effect",
    cost_offered: float = 0.0,
    discount: float | None = None,
    priors_of: str | None = None,
    title: str | None = None,
    introduction: str | None = None,
    currency: str | None = None,
    per: str = "person",
    outcome_unit: str | Mapping[str, str] | None = None,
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
    value : float, or dict by outcome
        Money for each unit of effect. Negative if a lower outcome is the good one. With several
        outcomes the page shows each one's part of the benefit, and has a box for each value.
    priors : dict, optional
        The priors to choose from, by name. Each takes a further fit. The default prior is always
        offered. With several outcomes, each is a dict by outcome, as for `with_prior`.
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
    outcome_unit : str, or dict by outcome, optional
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
    if isinstance(outcome_unit, Mapping):
        read_outcomes(outcome_unit, fit.models)
    names = {
        name: read_names(
            fit.with_model(fit.models[name]), name, labels, per, outcome_unit, currency
        )
        for name in terms.values
    }
    shared = next(iter(names.values()))
    views = sample_views(fit, priors, priors_of, terms, shared)
    decision = terms.decide(views[0].gains)
    parts = [OutcomePart.of(outcome, terms, own, views, decision) for outcome, own in names.items()]

    words = tomllib.loads(read_template(_PACKAGE, "wording.toml"))
    warnings = standing_warnings(parts, words["warnings"])
    verdict = Verdict(terms, shared, views, parts, warnings, words)
    write_page(
        target,
        package=_PACKAGE,
        scripts=["figures.js", "verdict.js", "page.js"],
        title=title
        or ("Does the programme pay?" if len(shared.arms) == 1 else "Which option pays best?"),
        introduction=introduction,
        terms=terms,
        names=shared,
        views=views,
        verdict=verdict,
        state=verdict.opening(),
        parts=parts,
        study=max((part.study for part in parts), key=lambda study: study["people"] or 0),
        failure=views[0].failure,
        notes=each_once({part.outcome: part.public_notes for part in parts}),
        words=words,
        figures=figures,
        fewest_people=FEWEST_PEOPLE,
        most_rows=MOST_ROWS,
        version=metadata.version("bayesrct"),
    )
    return target
