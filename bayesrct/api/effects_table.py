"""`effects_table`: many outcomes of one trial, from one formula."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from bayesrct.api.outcomes import as_list, by_outcome, priors_by_outcome, z_index
from bayesrct.core.errors import InputError, listing
from bayesrct.core.headings import variables_among
from bayesrct.core.keywords import checks_keywords
from bayesrct.core.notes import Note
from bayesrct.core.notes import tables as wording
from bayesrct.core.table import Table, labels_of
from bayesrct.data.arms import read_arms
from bayesrct.data.factorial import Factorial
from bayesrct.data.frame import as_frame
from bayesrct.data.templates import formula_for, index_formula
from bayesrct.engines.draws import Settings
from bayesrct.families import get_family
from bayesrct.models.bayesian_model import BayesianModel
from bayesrct.models.trial.build import specify
from bayesrct.models.trial.declared import Options, declare
from bayesrct.report.effects_table import Outcome, tabulate_effects

_DEFAULT_PRIOR = {"default": None}


@checks_keywords
def effects_table(
    outcomes: Sequence[str],
    formula: str | Mapping[str, str],
    data: Any,
    *,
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
        Columns, or calls on them such as ``"winsorize(profit, 0.99)"``. They are one family of hypotheses.
    formula : str, or dict by outcome
        Such as ``"treat + {outcome}_lag + (1|strata)"``, where ``{outcome}`` stands for each one's name. It may have a
        left side too: ``"asinh({outcome}_2020) ~ treat + asinh({outcome}_lag)"``.
    data : DataFrame
    priors : dict, optional
        Priors on the effect by name, with None for the default. Or, for each outcome, such a dict.
    index : bool, str or dict
        Add a row for the mean of the outcomes' z-scores, as `rct.z_index` makes it: True, or the row's name. For
        several, a dict of each one's outcomes. An index has the default prior, unless `priors` has a dict for it.
    flip : list of str
        The outcomes for which lower is better, and whose sign an index reverses.
    labels : dict, optional
        What to show for an outcome, arm or prior, by its name. Those in ``data.attrs["variable_labels"]`` are used too.
    treatment, control, cluster, strata, takeup, weights, unit, time, baseline, sigma_by, likelihood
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
        ``ols``, ``ols_se``, ``p_value``: the design-based estimate, as in the summary of a fit.
        ``tsls``, ``tsls_se``: with `takeup`, the effect on compliers by two-stage least squares.
        ``p_randomisation``: that of ``fit.rct.randomisation_test()``.
        ``p_romano_wolf``: the same, adjusted. Reject all below 0.05, and the risk of any false rejection is 5%.
        ``q_value``: from ``p_value``. Of all those below 0.05, about 5% at most are expected to be false rejections.
        ``posterior_mean[NAME]``, ``lower[NAME]``, ``upper[NAME]``: the mean and 95% interval under the prior NAME.

    References
    ----------
    Romano and Wolf (2016), "Efficient computation of adjusted p-values for resampling-based stepdown multiple testing".
    Anderson (2008), "Multiple inference and gender differences in the effects of early intervention".
    Benjamini, Krieger and Yekutieli (2006), "Adaptive linear step-up procedures that control the false discovery rate".

    Examples
    --------
    >>> firms = rct.datasets.simulate_colombia().firms
    >>> formula = "{outcome}_2020 ~ treat + {outcome}_lag1 + (1|strata)"
    >>> table = rct.effects_table(["products", "countries"], formula, firms, index=True, seed=1)
    >>> table["n"].to_dict()
    {'products': 200, 'countries': 200, 'index': 200}
    >>> bool((table["p_romano_wolf"] >= table["p_randomisation"]).all())
    True
    """
    options = Options(
        treatment=treatment,
        control=control,
        cluster=cluster,
        strata=strata,
        takeup=takeup,
        weights=weights,
        unit=unit,
        time=time,
        baseline=baseline,
        sigma_by=sigma_by,
        likelihood=likelihood,
    )
    settings = Settings(seed, draws, chains, engine)
    shown_as = labels_of(data, labels)
    frame = as_frame(data)
    names = _distinct_names(outcomes, "outcomes")
    indices = _read_indices(index, names, as_list(flip))
    needed = dict.fromkeys([*names, *(member for one in indices for member in one.members)])
    templates = by_outcome(needed, formula, "formula", is_by_outcome=isinstance(formula, Mapping))
    formulas = {name: formula_for(name, template, frame) for name, template in templates.items()}
    if isinstance(formula, str) and len({one.partition("~")[0] for one in formulas.values()}) < len(formulas):
        raise InputError("The formula gives every outcome the same left side. Leave it out, or write {outcome} in it.")
    families = by_outcome(names, family, "family", is_by_outcome=isinstance(family, Mapping))
    priors_of = _read_priors(priors, names, [one.name for one in indices])

    # Every model is built first, so that a fault in the last formula costs no sampling.
    rows = []
    for name in names:
        own_horizon = horizon if get_family(families[name]).is_censored else None
        model = _model(name, formulas[name], frame, replace(options, family=families[name], horizon=own_horizon))
        rows.append(Outcome(name, model, priors_of[name]))
    notes = [wording.posterior_columns(formula=formula if isinstance(formula, str) else None)]
    for one in indices:
        model = _model(one.name, *one.formula_and_frame(formulas, frame, options), options)
        rows.append(Outcome(one.name, model, priors_of[one.name], is_index=True))
        notes.append(one.note(shown_as))
    table = tabulate_effects(rows, settings, redraws=redraws, labels=shown_as, notes=notes)
    table.attrs["variables"] = variables_among(table.columns, frame.columns)
    return table


@dataclass(frozen=True)
class _Index:
    """The mean of the z-scores of `members`, with the signs of those `flipped` reversed."""

    name: str
    members: list[str]
    flipped: list[str]

    def formula_and_frame(
        self, formulas: dict[str, str], frame: pd.DataFrame, options: Options
    ) -> tuple[str, pd.DataFrame]:
        if len(options.factors) > 1:
            arms = Factorial.of(frame, options.factors, options.control).arms_of(frame, "arm")
        else:
            arms = read_arms(frame, options.factors[0], options.control)
        is_treated = np.where(arms.codes < 0, np.nan, arms.codes > 0)

        def combine(columns: list[pd.Series]) -> pd.Series:
            names = [str(column.name) for column in columns]
            flip = [name for name, member in zip(names, self.members, strict=True) if member in self.flipped]
            table = pd.concat(columns, axis="columns").assign(**{arms.name: is_treated})
            return z_index(table, names, flip=flip, treatment=arms.name)

        of_members = [formulas[member] for member in self.members]
        return index_formula(self.name, of_members, frame, combine, is_control=arms.codes == 0)

    def note(self, labels: Mapping[Any, str]) -> Note:
        return wording.index_members(
            name=labels.get(self.name, self.name),
            members=[labels.get(member, member) for member in self.members],
            flipped=[labels.get(member, member) for member in self.flipped],
        )


def _model(name: str, formula: str, frame: pd.DataFrame, options: Options) -> BayesianModel:
    try:
        return BayesianModel.of(specify(declare(formula, frame, options)))
    except InputError as error:
        raise type(error)(f"For the outcome {name!r}: {error}") from None


def _distinct_names(given: Sequence[str], what: str) -> list[str]:
    names = [] if isinstance(given, Mapping) else as_list(given)
    if not names or not all(isinstance(name, str) for name in names) or len(set(names)) < len(names):
        raise InputError(f"Give {what} as a list of names, each once, with any labels in labels=; got {given!r}.")
    return names


def _read_indices(index: bool | str | Mapping[str, Sequence[str]], names: list[str], flip: list[str]) -> list[_Index]:
    if isinstance(index, str):
        index = {index: names}
    elif index is True:
        index = {"index": names}
    elif index is False or index is None:
        index = {}
    if not isinstance(index, Mapping):
        raise InputError(f"Give index= as True, a name, or a dict of each index's outcomes; got {index!r}.")
    indices = []
    for name, given in index.items():
        if name in names:
            raise InputError(f"The index {name!r} has the name of an outcome. Give it another, as in index='all'.")
        members = _distinct_names(given, f"the outcomes of the index {name!r}")
        indices.append(_Index(name, members, flipped=[member for member in members if member in flip]))
    unused = [name for name in flip if all(name not in one.members for one in indices)]
    if unused:
        raise InputError(f"flip= reverses outcomes inside an index, and {listing(unused)} is in none. Add index=.")
    return indices


def _read_priors(priors: Mapping[Any, Any] | None, names: list[str], indices: list[str]) -> dict[str, dict[Any, Any]]:
    """Each row's priors by name. Priors that the outcomes share are in their units, and so are not an index's."""
    priors = _DEFAULT_PRIOR if priors is None else priors
    priors_of = priors_by_outcome(names, priors)
    with_own = [name for name in indices if isinstance(priors.get(name), Mapping)]
    priors_of |= priors_by_outcome(with_own, priors)
    named_default = {name: None for own in priors_of.values() for name, prior in own.items() if prior is None}
    for name in indices:
        priors_of.setdefault(name, named_default or _DEFAULT_PRIOR)
    return priors_of
