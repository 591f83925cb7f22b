"""`effects_table`: many outcomes of one trial, from one formula."""

from collections.abc import Mapping, Sequence
from typing import Any

from bayesrct.api.indices import Index
from bayesrct.api.outcomes import as_list, by_outcome, priors_by_outcome
from bayesrct.core.errors import InputError, listing
from bayesrct.core.headings import variables_among
from bayesrct.core.keywords import checks_keywords, keywords_for
from bayesrct.core.notes import Note
from bayesrct.core.table import Table, labels_of
from bayesrct.data.frame import as_frame
from bayesrct.data.templates import formula_for
from bayesrct.engines.draws import Settings
from bayesrct.models.trial.build import specify_layout
from bayesrct.models.trial.options import Options
from bayesrct.models.trial.outcomes import naming, specify_outcomes
from bayesrct.report import table_notes as wording
from bayesrct.report.effects_layout import ONLY_PANEL, outcomes_in_columns, outcomes_in_rows
from bayesrct.report.effects_table import STATISTICS, OutcomeModels, tabulate_effects

# The statistics that each layout shows by default.
_LAYOUTS = {"rows": STATISTICS, "columns": ("p_value", "posterior")}
_LABELS_OF_ROWS = {"treat": "Treatment", "p_value": "p-value"}
_DEFAULT_PRIOR = {"default": None}


@checks_keywords
def effects_table(
    outcomes: Sequence[str],
    formula: str | Mapping[str, str],
    data: Any,
    *,
    controls: Mapping[str, str] | None = None,
    layout: str = "rows",
    statistics: Sequence[str] | None = None,
    priors: Mapping[Any, Any] | None = None,
    index: bool | str | Mapping[str, Sequence[str]] = False,
    flip: Sequence[str] = (),
    labels: Mapping[Any, str] | None = None,
    treatment: str | Sequence[str] = "treat",
    control: object = None,
    cluster: str | None = None,
    strata: str | None = None,
    takeup: str | Mapping[str, str] | None = None,
    weights: str | None = None,
    unit: str | None = None,
    time: str | None = None,
    baseline: object = None,
    endpoint: object = None,
    dropout: str | None = None,
    sigma_by: Sequence[str] | None = None,
    family: str | Mapping[str, str] = "gaussian",
    horizon: float | None = None,
    likelihood: str = "design",
    redraws: int = 10_000,
    seed: int | None = None,
    draws: int = 1000,
    chains: int = 4,
    engine: str = "auto",
) -> Table:
    """A paper's main table: each outcome's estimate, its tests, and its posterior under each prior.

    Parameters
    ----------
    outcomes : list of str
        Columns, or calls on them such as ``"winsorize(profit, 0.99)"``. They are one family of
        hypotheses.
    formula : str, or dict by outcome
        Such as ``"treat + {outcome}_lag + (1|strata)"``, where ``{outcome}`` stands for each one's
        name. It may have a left side too:
        ``"asinh({outcome}_2020) ~ treat + asinh({outcome}_lag)"``.
    data : DataFrame
    controls : dict, optional
        A panel for each set of further terms, by its title:
        ``{"No controls": "", "Controls": "age + {outcome}_lag"}``.
    layout : {"rows", "columns"}
        Where the outcomes go. ``"columns"`` is the table of economics journals: each arm's estimate
        above its error, then each interaction with the treatment, and the control mean and N at the
        foot.
    statistics : list of str, optional
        What to show beside the estimate and its error, of ``"p_value"``, ``"p_randomisation"``,
        ``"p_romano_wolf"``, ``"q_value"`` and ``"posterior"``. By default all of them, or in
        columns the first and the last.
    priors : dict, optional
        Priors on the effect by name, with None for the default. Or, for each outcome, such a dict.
    index : bool, str or dict
        Add a row for the mean of the outcomes' z-scores, as `rct.z_index` makes it: True, or the
        row's name. For several, a dict of each one's outcomes. An index has the default prior,
        unless `priors` has a dict for it.
    flip : list of str
        The outcomes for which lower is better, and whose sign an index reverses.
    labels : dict, optional
        What to show for an outcome, arm or prior, by its name. Those in
        ``data.attrs["variable_labels"]`` are used too.
    treatment, control, cluster, strata, takeup, weights, unit, time, baseline, endpoint, dropout
        The design, as for `rct.fit`.
    sigma_by, likelihood
        As for `rct.fit`.
    family : str, or dict by outcome
        As for `rct.fit`. It changes the posteriors alone.
    horizon : float, optional
        For the outcomes whose family is ``"survival"``.
    redraws : int
        The number of assignments that the randomisation tests draw.
    seed, draws, chains, engine
        As for `rct.fit`.

    Returns
    -------
    Table, with a row for each outcome, or for each outcome and treated arm
        ``control_mean``, ``n``: the control arm's unadjusted mean, and the number of rows analysed.
        ``n_units``, ``n_clusters``: with several waves, the units that were followed up; and any
        clusters.
        ``ols``, ``ols_se``, ``p_value``: the design-based estimate, as in the summary of a fit.
        ``tsls``, ``tsls_se``: with `takeup`, the effect on compliers by two-stage least squares.
        ``p_randomisation``: that of ``fit.rct.randomisation_test()``.
        ``p_romano_wolf``: the same, adjusted. Reject all below 0.05, and the risk of any false
        rejection is 5%.
        ``q_value``: from ``p_value``. Of all those below 0.05, about 5% at most are expected to be
        false rejections.
        ``posterior_mean[NAME]``, ``lower[NAME]``, ``upper[NAME]``: the mean and 95% interval under
        the prior NAME.
        With `controls`, the rows are by `panel` too. In columns, these are the rows, by `panel`,
        `term` and `statistic`. The control mean and the counts have the term "", and the panel ""
        if all panels share them.

    References
    ----------
    Romano and Wolf (2016), "Efficient computation of adjusted p-values for resampling-based
    stepdown multiple testing".
    Anderson (2008), "Multiple inference and gender differences in the effects of early
    intervention".
    Benjamini, Krieger and Yekutieli (2006), "Adaptive linear step-up procedures that control the
    false discovery rate".

    Examples
    --------
    >>> firms = rct.datasets.simulate_colombia().firms
    >>> formula = "{outcome}_2020 ~ treat + {outcome}_lag1 + (1|strata)"
    >>> table = rct.effects_table(["products", "countries"], formula, firms, index=True, seed=1)
    >>> table["n"].to_dict()
    {'products': 200, 'countries': 200, 'index': 200}
    >>> bool((table["p_romano_wolf"] >= table["p_randomisation"]).all())
    True
    >>> controls = {"No controls": "", "With the lag": "{outcome}_lag1"}
    >>> table = rct.effects_table(
    ...     ["products", "countries"],
    ...     "{outcome}_2020 ~ treat",
    ...     firms,
    ...     controls=controls,
    ...     layout="columns",
    ...     seed=1,
    ... )
    >>> table.xs("With the lag").xs("treat").index[:3].tolist()
    ['ols', 'ols_se', 'p_value']
    """
    keywords = keywords_for(Options, locals())
    as_gaussian: dict[str, Any] = {"family": "gaussian", "horizon": None}
    of_indices = Options(**keywords | as_gaussian)
    settings = Settings(seed, draws, chains, engine)
    shown_as = labels_of(data, labels)
    frame = as_frame(data)
    names = _distinct_names(outcomes, "outcomes")
    indices = _read_indices(index, names, as_list(flip))
    needed = dict.fromkeys([*names, *(member for one in indices for member in one.members)])
    templates = by_outcome(needed, formula, "formula", is_by_outcome=isinstance(formula, Mapping))
    keywords["family"] = by_outcome(
        names, family, "family", is_by_outcome=isinstance(family, Mapping)
    )
    priors_of = _read_priors(priors, names, [one.name for one in indices])
    statistics = _read_statistics(statistics, layout)
    further_terms = _read_controls(controls)

    # Every model is built first, so that a fault in the last formula costs no sampling.
    rows: dict[str, list[OutcomeModels]] = {}
    for panel, terms in further_terms.items():
        formulas = {
            name: formula_for(name, _with_terms(one, terms), frame)
            for name, one in templates.items()
        }
        left_sides = {one.partition("~")[0] for one in formulas.values()}
        if isinstance(formula, str) and len(left_sides) < len(formulas):
            raise InputError(
                "The formula gives every outcome the same left side. Leave it out, or write "
                "{outcome} in it."
            )
        specs = specify_outcomes({name: formulas[name] for name in names}, frame, keywords)
        rows[panel] = []
        for name, spec in specs.items():
            template = _with_terms(templates[name], terms)
            with naming(name):
                rows[panel].append(OutcomeModels.of(name, spec, priors_of[name], template=template))
        for one in indices:
            with naming(one.name):
                spec = specify_layout(one.lay_out(formulas, frame, of_indices))
                rows[panel].append(
                    OutcomeModels.of(one.name, spec, priors_of[one.name], is_index=True)
                )

    if layout == "columns":
        shown_as = _LABELS_OF_ROWS | shown_as
    panels = {}
    for panel, terms in further_terms.items():
        notes = (
            [wording.model_of_table(formula=_with_terms(formula, terms))]
            if isinstance(formula, str)
            else []
        )
        notes += [_index_note(one, shown_as, by_wave=time is not None) for one in indices]
        panels[panel] = tabulate_effects(
            rows[panel],
            settings,
            statistics=statistics,
            by_term=layout == "columns",
            redraws=redraws,
            labels=shown_as,
            notes=notes,
        )
    table = outcomes_in_columns(panels) if layout == "columns" else outcomes_in_rows(panels)
    table.attrs["variables"] = variables_among(next(iter(panels.values())).columns, frame.columns)
    return table


def _with_terms(template: str, terms: str) -> str:
    return f"{template} + {terms}" if terms and isinstance(template, str) else template


def _index_note(index: Index, labels: Mapping[Any, str], *, by_wave: bool) -> Note:
    return wording.index_members(
        name=labels.get(index.name, index.name),
        members=[labels.get(member, member) for member in index.members],
        flipped=[labels.get(member, member) for member in index.flipped],
        by_wave=by_wave,
    )


def _read_controls(controls: Mapping[str, str] | None) -> dict[str, str]:
    if controls is None:
        return {ONLY_PANEL: ""}
    pairs = list(controls.items()) if isinstance(controls, Mapping) else []
    is_valid = all(
        isinstance(title, str) and title.strip() and isinstance(terms, str)
        for title, terms in pairs
    )
    if not pairs or not is_valid or any("~" in terms for _, terms in pairs):
        raise InputError(
            "Give controls= as a dict of each panel's title and the terms that it adds to the "
            "formula, such as {'No controls': '', 'With controls': 'age + female'}; got "
            f"{controls!r}."
        )
    return {title: terms.strip() for title, terms in pairs}


def _read_statistics(statistics: Sequence[str] | None, layout: str) -> list[str]:
    if not isinstance(layout, str) or layout not in _LAYOUTS:
        raise InputError(f"layout={layout!r} is not one of {listing(_LAYOUTS)}.")
    chosen = as_list(_LAYOUTS[layout] if statistics is None else statistics)
    unknown = [name for name in chosen if name not in STATISTICS]
    if unknown:
        raise InputError(
            f"statistics= has {listing(unknown)}, which is not one of {listing(STATISTICS)}."
        )
    return chosen


def _distinct_names(given: Sequence[str], what: str) -> list[str]:
    names = [] if isinstance(given, Mapping) else as_list(given)
    if (
        not names
        or not all(isinstance(name, str) for name in names)
        or len(set(names)) < len(names)
    ):
        raise InputError(
            f"Give {what} as a list of names, each once, with any labels in labels=; got {given!r}."
        )
    return names


def _read_indices(
    index: bool | str | Mapping[str, Sequence[str]], names: list[str], flip: list[str]
) -> list[Index]:
    if isinstance(index, str):
        index = {index: names}
    elif index is True:
        index = {"index": names}
    elif index is False or index is None:
        index = {}
    if not isinstance(index, Mapping):
        raise InputError(
            f"Give index= as True, a name, or a dict of each index's outcomes; got {index!r}."
        )
    indices = []
    for name, given in index.items():
        if name in names:
            raise InputError(
                f"The index {name!r} has the name of an outcome. Give it another, as in "
                "index='all'."
            )
        members = _distinct_names(given, f"the outcomes of the index {name!r}")
        indices.append(
            Index(name, members, flipped=[member for member in members if member in flip])
        )
    unused = [name for name in flip if all(name not in one.members for one in indices)]
    if unused:
        raise InputError(
            f"flip= reverses outcomes inside an index, and {listing(unused)} is in none. Add "
            "index=."
        )
    return indices


def _read_priors(
    priors: Mapping[Any, Any] | None, names: list[str], indices: list[str]
) -> dict[str, dict[Any, Any]]:
    """Each row's priors by name.

    Priors that the outcomes share are in their units, and so are not an index's.
    """
    priors = _DEFAULT_PRIOR if priors is None else priors
    priors_of = priors_by_outcome(names, priors)
    with_own = [name for name in indices if isinstance(priors.get(name), Mapping)]
    priors_of |= priors_by_outcome(with_own, priors)
    named_default = {
        name: None for own in priors_of.values() for name, prior in own.items() if prior is None
    }
    for name in indices:
        priors_of.setdefault(name, named_default or _DEFAULT_PRIOR)
    return priors_of
