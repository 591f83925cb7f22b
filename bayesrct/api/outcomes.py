"""Several outcomes of one trial: each under several priors, or all in one index."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesrct.core.errors import InputError, listing
from bayesrct.core.keywords import checks_keywords, keywords_for
from bayesrct.core.readable import prints_as_tables
from bayesrct.data.arms import read_arms
from bayesrct.data.frame import as_frame, column, read_numbers
from bayesrct.decisions.prior_comparison import compare_priors
from bayesrct.distributions.arguments import curve, named, number
from bayesrct.engines.draws import Settings
from bayesrct.models.bayesian_model import BayesianModel
from bayesrct.models.trial.options import Options
from bayesrct.models.trial.outcomes import specify_outcomes
from bayesrct.posterior.outcomes.sampling import each_alone


@checks_keywords
@prints_as_tables
def compare_outcomes(
    formulas: Mapping[Any, str] | Sequence[str],
    data: Any,
    priors: Mapping[Any, Any],
    threshold: float | Mapping[Any, float] = 0.0,
    *,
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
    family: str | Mapping[Any, str] = "gaussian",
    horizon: float | None = None,
    n: str | None = None,
    sd: str | None = None,
    likelihood: str = "design",
    site_data: Any = None,
    seed: int | None = None,
    draws: int = 1000,
    chains: int = 4,
    engine: str = "auto",
) -> xr.Dataset:
    """Fit each outcome once, and compare priors on its effect.

    Each outcome is under its own priors alone. For one posterior, in which each prior informs the
    other outcomes too, give `rct.fit` a formula such as ``"c(a, b) ~ treat"``.

    Parameters
    ----------
    formulas : dict or list
        A formula for each outcome, since each has its own lags. In a list, each is named by its
        left side.
    data : DataFrame
    priors : dict
        For each outcome, a dict of priors by name, with None for the default. Or one such dict for
        all outcomes.
    threshold : number, or dict by outcome
        In outcome units.
    treatment, control, cluster, strata, takeup, weights, unit, time, baseline, endpoint, dropout
        The design, as for `rct.fit`.
    sigma_by, family, horizon, n, sd, likelihood, site_data, seed, draws, chains, engine
        As for `rct.fit`.

    Returns
    -------
    Dataset along `outcome` and `prior`
        The variables of `fit.rct.compare_priors`, NaN where an outcome lacks a prior.

    References
    ----------
    Iacovone, McKenzie and Meager, "Bayesian impact evaluation with informative priors", whose Table
    4 is ``prob_exceeds``.

    Examples
    --------
    >>> firms = rct.datasets.simulate_colombia().firms
    >>> formulas = [
    ...     "products_2020 ~ treat + products_lag1",
    ...     "countries_2020 ~ treat + countries_lag1",
    ... ]
    >>> priors = {"default": None, "hopeful": rct.Prior("Normal", mu=1, sigma=1)}
    >>> table = rct.compare_outcomes(formulas, firms, priors, seed=1)
    >>> dict(table["prob_exceeds"].sizes)
    {'outcome': 2, 'prior': 2}
    """
    # Each model has its default priors, and those named here are compared afterwards.
    keywords = keywords_for(Options, locals())
    settings = Settings(seed, draws, chains, engine)
    formulas = _by_name(formulas)
    priors_of = priors_by_outcome(formulas, priors)
    thresholds = by_outcome(
        formulas, threshold, "threshold", is_by_outcome=hasattr(threshold, "keys")
    )
    thresholds = {outcome: number(value, "threshold") for outcome, value in thresholds.items()}
    specs = specify_outcomes(formulas, as_frame(data), keywords, site_data)
    models = {outcome: BayesianModel.of(spec) for outcome, spec in specs.items()}

    names = list(dict.fromkeys(name for own in priors_of.values() for name in own))
    rows = []
    for outcome, fit in each_alone(models, settings):
        comparison = compare_priors(fit, priors_of[outcome], thresholds[outcome])
        rows.append(comparison.reindex(prior=names, fill_value={"sampled_again": False}))
    table = xr.concat(rows, "outcome", data_vars="all", coords=["threshold"], join="exact")
    return table.assign_coords(outcome=list(formulas))


@checks_keywords
def z_index(
    data: Any,
    outcomes: Sequence[str],
    *,
    flip: Sequence[str] = (),
    treatment: str = "treat",
    control: object = None,
) -> pd.Series:
    """The mean of several outcomes' z-scores, each by the control arm's mean and SD.

    Parameters
    ----------
    data : DataFrame
    outcomes : list of str
        The columns to combine.
    flip : list of str
        Those of `outcomes` for which lower is better.
    treatment, control
        As for `rct.fit`.

    Returns
    -------
    Series
        In SDs of the control arm, lined up with the rows of `data`. A unit with missing values gets
        the mean of the scores that it has, and one with none is missing.

    References
    ----------
    Kling, Liebman and Katz (2007), "Experimental analysis of neighborhood effects".

    Examples
    --------
    >>> made_up = pd.DataFrame(
    ...     {"treat": [0, 0, 0, 1], "sales": [1, 2, 3, 5], "debt": [10, 30, 20, 0]}
    ... )
    >>> rct.z_index(made_up, ["sales", "debt"], flip=["debt"]).tolist()
    [0.0, -0.5, 0.5, 2.5]
    """
    outcomes = as_list(outcomes)
    flip = as_list(flip)
    if not outcomes or len(set(outcomes)) < len(outcomes) or set(flip) - set(outcomes):
        raise InputError(
            f"List each outcome once, with those in flip= among them; got {outcomes} and "
            f"flip={flip}."
        )
    # Rows are numbered, since the user's index may repeat a label, and empty rows are dropped on
    # reading.
    is_pandas = isinstance(data, pd.DataFrame)
    frame = as_frame(data.reset_index(drop=True) if is_pandas else data)
    is_control = read_arms(frame, treatment, control).codes == 0
    columns = {name: read_numbers(column(frame, name, "an outcome")) for name in outcomes}
    values = pd.DataFrame(columns, index=frame.index)
    controls = values[is_control]
    constant = [name for name in outcomes if controls[name].nunique() < 2]
    if constant:
        raise InputError(
            f"{listing(constant)} does not vary in the control arm, so it has no z-score. Leave "
            "it out."
        )

    signs = np.where(values.columns.isin(flip), -1, 1)
    scores = (values - controls.mean()) / controls.std() * signs
    index = scores.mean(axis=1).reindex(range(len(data))).rename("z_index")
    return index.set_axis(data.index) if is_pandas else index


def as_list(names: Sequence[str]) -> list[str]:
    """Several names, or one alone."""
    return [names] if isinstance(names, str) else list(names)


def _by_name(formulas: Mapping[Any, str] | Sequence[str]) -> dict[Any, str]:
    if isinstance(formulas, str) or not formulas:
        raise InputError("Give a list of formulas, or a dict of them by outcome.")
    if isinstance(formulas, Mapping):
        return dict(formulas)
    found = {str(formula).partition("~")[0].strip(): formula for formula in formulas}
    if len(found) < len(formulas):
        raise InputError(
            "Two formulas have the same outcome. Give them as a dict, with a name for each."
        )
    return found


def priors_by_outcome(
    outcomes: Collection[Any], priors: Mapping[Any, Any]
) -> dict[Any, dict[Any, Any]]:
    """Each outcome's priors by name. One that has no known density is refused."""
    is_by_outcome = any(isinstance(entry, Mapping) for entry in named(priors).values())
    checked = {}
    for outcome, own in by_outcome(outcomes, priors, "priors", is_by_outcome=is_by_outcome).items():
        checked[outcome] = named(own)
        for prior in own.values():
            if prior is not None:
                curve(prior)
    return checked


def by_outcome(
    outcomes: Collection[Any], given: Any, what: str, *, is_by_outcome: bool
) -> dict[Any, Any]:
    """Each outcome's own entry of what was `given`, or all of it for each."""
    if not is_by_outcome:
        return dict.fromkeys(outcomes, given)
    missing = [name for name in outcomes if name not in given]
    if missing:
        raise InputError(
            f"{what} has no entry for the outcome {listing(missing)}; it has "
            f"{listing(given.keys())}."
        )
    return {name: given[name] for name in outcomes}
