"""Several outcomes of one trial: each under several priors, or all in one index."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesrct.core.keywords import checks_keywords, keywords_of, refuse_unknown
from bayesrct.core.process import saved_warning_filters
from bayesrct.data.arms import read_arms
from bayesrct.data.frame import as_frame, column, read_numbers
from bayesrct.errors import InputError, listing
from bayesrct.model import Model, fit
from bayesrct.priors.arguments import curve, named, number
from bayesrct.progress import progress_bar

_SAMPLING = ("seed", "draws", "chains", "engine")


def compare_outcomes(
    formulas: Mapping[Any, str] | Sequence[str],
    data: Any,
    priors: Mapping[Any, Any],
    threshold: float | Mapping[Any, float] = 0.0,
    **options: Any,
) -> xr.Dataset:
    """Fit each outcome once, and compare priors on its effect.

    Parameters
    ----------
    formulas : dict or list
        A formula for each outcome, since each has its own lags. In a list, each is named by its left side.
    data : DataFrame
    priors : dict
        For each outcome, a dict of priors by name, with None for the default. Or one such dict for all outcomes.
    threshold : number, or dict by outcome
    **options
        As for `rct.fit`.

    Returns
    -------
    Dataset along `outcome` and `prior`
        The variables of `fit.rct.compare_priors`, NaN where an outcome lacks a prior. ``prob_exceeds`` is Table 4 of
        Iacovone, McKenzie and Meager.
    """
    of_fit = [name for name in keywords_of(fit) if name not in ("formula", "data", "priors")]
    refuse_unknown("compare_outcomes", options, known=[*keywords_of(compare_outcomes), *of_fit])
    formulas = _by_name(formulas)
    per_outcome = any(isinstance(each, Mapping) for each in named(priors).values())
    chosen = [named(each) for each in _for_each(formulas, priors, "priors", per_outcome)]
    given = _for_each(formulas, threshold, "threshold", hasattr(threshold, "keys"))
    thresholds = [number(each, "threshold") for each in given]
    for prior in (prior for each in chosen for prior in each.values() if prior is not None):
        curve(prior)
    sampling = {name: options.pop(name) for name in _SAMPLING if name in options}
    models = [Model(formula, data, **options) for formula in formulas.values()]
    rows = []
    with progress_bar(len(models), "Outcomes") as bar:
        for model, own, cut in zip(models, chosen, thresholds, strict=True):
            rows.append(model.fit(**sampling).rct.compare_priors(own, cut))
            bar.update()
    names = list(dict.fromkeys(name for each in chosen for name in each))
    with saved_warning_filters:
        rows = [row.reindex(prior=names, fill_value={"sampled_again": False}) for row in rows]
        table = xr.concat(rows, "outcome", data_vars="all", coords=["threshold"], join="exact")
        return table.assign_coords(outcome=list(formulas))


@checks_keywords
def z_index(
    data: Any, outcomes: Sequence[str], *, flip: Sequence[str] = (), treatment: str = "treat", control: object = None
) -> pd.Series:
    """The mean of several outcomes' z-scores, each by the control arm's mean and SD (Kling, Liebman and Katz 2007).

    `flip` lists those of `outcomes` for which lower is better. A unit with gaps gets the mean of the scores that it
    has, and one with none is missing. The result lines up with the rows of `data`.
    """
    outcomes, flip = ([names] if isinstance(names, str) else list(names) for names in (outcomes, flip))
    if not outcomes or len(set(outcomes)) < len(outcomes) or set(flip) - set(outcomes):
        raise InputError(f"List each outcome once, with those in flip= among them; got {outcomes} and flip={flip}.")
    index = data.index if isinstance(data, pd.DataFrame) else None
    frame = as_frame(data if index is None else data.reset_index(drop=True))
    controls = read_arms(frame, treatment, control).codes == 0
    values = pd.DataFrame({name: read_numbers(column(frame, name, "an outcome")) for name in outcomes}, frame.index)
    if flat := [name for name in outcomes if values.loc[controls, name].nunique() < 2]:
        raise InputError(f"{listing(flat)} does not vary in the control arm, so it has no z-score. Leave it out.")
    scores = (values - values[controls].mean()) / values[controls].std() * np.where(values.columns.isin(flip), -1, 1)
    result = scores.mean(axis=1).reindex(range(len(data))).rename("z_index")
    return result if index is None else result.set_axis(index)


def _by_name(formulas: Mapping[Any, str] | Sequence[str]) -> dict[Any, str]:
    if isinstance(formulas, str) or not formulas:
        raise InputError("Give a list of formulas, or a dict of them by outcome.")
    if isinstance(formulas, Mapping):
        return dict(formulas)
    found = {str(formula).partition("~")[0].strip(): formula for formula in formulas}
    if len(found) < len(formulas):
        raise InputError("Two formulas have the same outcome. Give them as a dict, with a name for each.")
    return found


def _for_each(formulas: dict[Any, str], given: Any, what: str, per_outcome: bool) -> list[Any]:
    if not per_outcome:
        return [given] * len(formulas)
    if missing := [name for name in formulas if name not in given]:
        raise InputError(f"{what} has no entry for the outcome {listing(missing)}; it has {listing(given.keys())}.")
    return [given[name] for name in formulas]
