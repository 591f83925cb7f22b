"""Costs and effects that one trial measured, at each price that a payer might put on the effect."""

from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from bayesrct.core.errors import InputError, NotApplicableError
from bayesrct.core.limits import check_cells
from bayesrct.decisions.cost_benefit import is_best, paired_costs, read_costs
from bayesrct.decisions.gains import gain_of
from bayesrct.distributions.arguments import finite
from bayesrct.estimands.intervals import tails
from bayesrct.estimands.outcomes import read_outcomes
from bayesrct.posterior.fit import Fit
from bayesrct.posterior.questions import Needs, question
from bayesrct.posterior.tree import SAMPLE

PRICE = "willingness_to_pay"
_QUADRANTS = {
    "better and cheaper": (True, False),
    "better and dearer": (True, True),
    "worse and cheaper": (False, False),
    "worse and dearer": (False, True),
}


@question(Needs.DRAWS)
def cost_effectiveness(
    fit: Fit,
    cost: str,
    effect: str,
    willingness_to_pay: ArrayLike | None = None,
    *,
    of: str = "effect",
    extra_cost: Any = 0.0,
    lower_is_better: bool = False,
    discount: float | None = None,
    prob: float = 0.95,
) -> xr.Dataset:
    """Whether a treatment is worth what it adds to costs, where the trial measured both.

    Parameters
    ----------
    cost, effect : str
        Two outcomes of a fit such as ``"c(c, e) ~ treat"``: each person's costs, and their health
        or other result.
    willingness_to_pay : number or list, optional
        Money for each unit of the effect. By default, 51 values from zero to well past those at
        which the choice could turn.
    of : {"effect", "sample", "compliers", "sites", "new_site"}
        Whose costs and effects.
    extra_cost : number, prior, array of draws, or dict of those by treated arm
        What treating one person costs beyond the outcome `cost`, such as the programme's own price.
    lower_is_better : bool
        For an outcome such as deaths. The effect is then the number averted.
    discount : float, optional
        In a fit with waves, add both outcomes up over the waves, as `cost_benefit` does. Without it
        both are means over the waves.
    prob : float
        The probability of the intervals.

    Returns
    -------
    Dataset along `willingness_to_pay`, and `arm` if several arms were treated
        ``net_benefit``, with ``_lower`` and ``_upper``: the incremental net monetary benefit.
        ``prob_cost_effective``: its probability above zero, which is the acceptability curve.
        ``value_of_information``: the expected value of perfect information, for each person.
        ``incremental_cost``, ``incremental_effect``, each with ``_lower`` and ``_upper``.
        ``icer``: the ratio of those two means. A ratio has no sound interval where the effect may
        be zero, so read that of the net benefit.
        ``prob_quadrant``: the probability of each `quadrant` of the plane.

        Those set each arm against the control, but the value of information is that of the choice
        among all. With several arms, three more are about that choice:
        ``prob_best``: the probability that the arm beats every other and the control, which has the
        rest.
        ``adopt``: true of the arm with the largest expected net benefit, and of none if that is the
        control. With `prob_best` it gives the acceptability frontier.
        ``best_from``: the least willingness to pay at which the arm is adopted, which is its ICER
        against the next cheaper choice on the frontier. NaN if it is dominated, or extendedly so.

    References
    ----------
    Stinnett and Mullahy (1998), "Net health benefits".
    Fenwick, Claxton and Sculpher (2001), "Representing uncertainty: the role of cost-effectiveness
    acceptability curves".

    Examples
    --------
    A simulated treatment adds 500 to costs, and 0.05 to quality-adjusted life years.

    >>> rng = np.random.default_rng(1)
    >>> trial = pd.DataFrame({"treat": np.arange(400) % 2})
    >>> trial["c"] = rng.gamma(4, 250, 400) + 500 * trial.treat
    >>> trial["e"] = rng.normal(0.7, 0.1, 400) + 0.05 * trial.treat
    >>> fit = rct.fit("c(c, e) ~ treat", trial, seed=1)
    >>> found = fit.rct.cost_effectiveness(cost="c", effect="e", willingness_to_pay=[0, 30_000])
    >>> found["prob_cost_effective"].round(1).to_numpy().tolist()
    [0.0, 1.0]
    """
    levels = tails(prob)
    costs, effects = plane(fit, cost, effect, of, extra_cost, lower_is_better, discount)
    price = _read_prices(willingness_to_pay, costs, effects)
    check_cells(price.size * effects.size, "The net benefits", f"Give fewer values of {PRICE}=.")
    net = price * effects - costs
    expected = net.mean(SAMPLE)
    is_known = effects.notnull().all(SAMPLE) & costs.notnull().all(SAMPLE)

    found = _with_interval("net_benefit", net, levels)
    found["prob_cost_effective"] = (net > 0).mean(SAMPLE).where(is_known)
    # The control's net benefit is zero.
    with_knowledge = _largest(net).clip(min=0).mean(SAMPLE)
    found["value_of_information"] = (with_knowledge - _largest(expected).clip(min=0)).clip(min=0)
    if "arm" in net.dims:
        found["prob_best"] = is_best(net).mean(SAMPLE).where(is_known)
        found["adopt"] = is_best(expected)

    found |= _with_interval("incremental_cost", costs, levels)
    found |= _with_interval("incremental_effect", effects, levels)
    found["icer"] = found["incremental_cost"] / found["incremental_effect"]
    if "arm" in net.dims:
        found["best_from"] = _best_from(found["incremental_cost"], found["incremental_effect"])
    shares = [
        (((effects > 0) == is_better) & ((costs > 0) == is_dearer)).mean(SAMPLE)
        for is_better, is_dearer in _QUADRANTS.values()
    ]
    quadrant = xr.DataArray(list(_QUADRANTS), dims="quadrant")
    found["prob_quadrant"] = xr.concat(shares, quadrant).where(is_known)
    return xr.Dataset(found, attrs={"cost": cost, "effect": effect}).transpose(PRICE, ...)


def plane(
    fit: Fit,
    cost: str,
    effect: str,
    of: str,
    extra_cost: Any,
    lower_is_better: bool,
    discount: float | None,
) -> tuple[xr.DataArray, xr.DataArray]:
    """Draws of the incremental cost and of the incremental effect, of which more is better."""
    if "outcome" not in fit.posterior.dims:
        raise NotApplicableError(
            "This needs costs and effects in one fit, as from rct.fit('c(cost, qalys) ~ treat', "
            "data). Where the trial did not measure costs, use cost_benefit()."
        )
    if len(read_outcomes([cost, effect], fit.outcomes)) < 2:
        raise InputError(f"cost= and effect= are two different outcomes; got {cost!r} twice.")
    costs, effects = (gain_of(fit, of, discount, name).benefit(1.0) for name in (cost, effect))
    if of == "compliers" and "arm" in costs.dims:
        raise NotApplicableError(
            "Each arm has its own compliers, so arms are compared for each person offered. Leave "
            "of= at its default, or pick one arm, as in fit.sel(arm=...)."
        )
    extra = paired_costs(read_costs(fit, extra_cost), costs)
    costs = costs + (extra if "arm" in costs.dims else extra.squeeze("arm"))
    return costs, -effects if lower_is_better else effects


def _read_prices(given: Any, costs: xr.DataArray, effects: xr.DataArray) -> xr.DataArray:
    if given is None:
        typical_cost, typical_effect = (np.nanmedian(np.abs(one)) for one in (costs, effects))
        reach = 4 * typical_cost / typical_effect if typical_cost and typical_effect else 1.0
        round_numbers = np.array([1, 2, 5, 10]) * 10 ** np.floor(np.log10(reach))
        given = np.arange(51) * round_numbers[round_numbers >= reach][0] / 50
    prices = finite(given, PRICE)
    if prices.ndim > 1 or (prices < 0).any():
        raise InputError(
            f"{PRICE} is a sum of money, or a list of them, and none can be negative. If less of "
            "the outcome is good, pass lower_is_better=True."
        )
    prices = np.unique(prices)
    return xr.DataArray(prices, {PRICE: prices})


def _with_interval(
    name: str, draws: xr.DataArray, levels: tuple[float, float]
) -> dict[str, xr.DataArray]:
    lower, upper = draws.quantile(levels, SAMPLE, skipna=False).drop_vars("quantile")
    return {name: draws.mean(SAMPLE), f"{name}_lower": lower, f"{name}_upper": upper}


def _largest(net: xr.DataArray) -> xr.DataArray:
    return net.max("arm") if "arm" in net.dims else net


def _best_from(costs: xr.DataArray, effects: xr.DataArray) -> xr.DataArray:
    """An arm beats each less effective choice above the ratio of their differences, and each more
    effective one below it.
    """

    def less_each_choice(means: xr.DataArray) -> xr.DataArray:
        with_control = means.drop_vars("arm").pad(arm=(1, 0), constant_values=0)
        return means - with_control.rename(arm="other")

    dearer, better = less_each_choice(costs), less_each_choice(effects)
    ratio = dearer / better
    start = ratio.where(better > 0, 0).max("other").clip(min=0)
    end = ratio.where(better < 0, np.inf).min("other")
    has_cheaper_equal = ((better == 0) & (dearer > 0)).any("other")
    return start.where((start < end) & ~has_cheaper_equal & (costs + effects).notnull())
