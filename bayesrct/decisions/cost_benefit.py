"""Whether to adopt a programme, from draws of its effect."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from bayesrct.core.errors import InputError, NotApplicableError, listing
from bayesrct.decisions.gains import Gain, gain_of, in_money, read_values
from bayesrct.distributions.arguments import curve, finite, is_prior, money_per_effect, number
from bayesrct.models.specification import ratio_of
from bayesrct.posterior.fit import Fit
from bayesrct.posterior.questions import Needs, question
from bayesrct.posterior.record import has_model
from bayesrct.posterior.tree import SAMPLE

_COST_QUANTILES = 4096
_FEWEST_COST_DRAWS = 50


@question(Needs.DRAWS)
def cost_benefit(
    fit: Fit,
    cost: Any,
    value: float | Mapping[str, float],
    of: str = "effect",
    *,
    cost_offered: float = 0.0,
    discount: float | None = None,
) -> xr.Dataset:
    """Whether the programme pays, for a decision maker who is neutral to risk.

    Parameters
    ----------
    cost : number, prior, array of draws, or dict of those by treated arm
        In money, for as many units as `value` covers. An uncertain cost is independent of the
        effect, and those of a dict are independent of each other.
    value : float, or dict by outcome
        Money for each unit of effect. Negative if a lower outcome is the good one. With several
        outcomes the benefit is the sum over those named, draw by draw.
    of : {"effect", "sample", "compliers", "sites", "new_site"}
        Whose effect: the average, that over the trial's own units, the compliers', each site's, or
        a new site's. Or the draws of `transport`, for another population's. For compliers, `cost`
        is that of each person served, and the sums of money are for each further person whom the
        programme is expected to serve.
    cost_offered : float
        With ``of="compliers"``, the cost of each person offered the programme, whether or not they
        take it.
    discount : float, optional
        In a fit with waves, add up the benefit at every wave, discounted at this rate for each unit
        of ``time=`` since the baseline. Zero gives the plain sum. ``break_even`` is then an effect
        that would have to last all waves.

    Returns
    -------
    Dataset
        ``prob_pass``: the probability that the benefit exceeds the cost.
        ``break_even``: the effect that just pays the expected cost.
        ``expected_net_benefit``: adopt if it is positive.
        ``loss_if_adopted``, ``loss_if_rejected``: the expected regret of each choice.
        ``value_of_information``: the smaller of those, which is what perfect knowledge would be
        worth.

        Those set each arm against the control. With several arms, two more choose among them all,
        by the gain for each person offered:
        ``adopt``: true of the arm with the largest expected gain, and of none if it is best to do
        nothing.
        ``prob_best``: the probability that the arm beats every other, and doing nothing, which has
        the rest.

        With several outcomes, ``benefit`` is each one's part of the expected benefit, and
        ``break_even`` is the effect on each that would just pay if the others were as expected.

    References
    ----------
    Raiffa and Schlaifer (1961), "Applied Statistical Decision Theory".

    Examples
    --------
    Suppose that coaching costs 500 a pupil, and that a point is worth 100.

    >>> fit = rct.meta("estimate ~ 1 + (1|school)", rct.datasets.eight_schools(), seed=1)
    >>> decision = fit.rct.cost_benefit(cost=500, value=100)
    >>> decision["break_even"].item()
    5.0
    >>> decision["expected_net_benefit"].item() > 0
    True
    """
    if has_model(fit.tree) and (ratio := ratio_of(fit.spec)) is not None:
        raise NotApplicableError(
            "value is money for a unit of the outcome, and this review's effect is the log of the "
            f"{ratio}. Fit the studies' counts or differences, or get a new trial's from "
            "new_site_prior(control_mean=)."
        )
    cost_offered = number(cost_offered, "cost_offered", 0)
    if cost_offered and of != "compliers":
        raise InputError(
            "cost_offered= goes with of='compliers'. Otherwise cost is that of each person offered."
        )
    costs = read_costs(fit, cost)
    if not isinstance(value, Mapping) and "outcome" not in fit.posterior.dims:
        return decide(gain_of(fit, of, discount), costs, money_per_effect(value), cost_offered)
    values = read_values(fit, value)
    gains = {name: gain_of(fit, of, discount, name) for name in values}
    return decide_over(gains, costs, values, cost_offered)


def decide_over(
    gains: Mapping[str, Gain],
    costs: list[np.ndarray],
    values: Mapping[str, float],
    cost_offered: float,
) -> xr.Dataset:
    """The same for several outcomes, with each one's part in it."""
    total = in_money(gains.values(), values.values())
    found = decide(total, costs, 1.0, cost_offered)
    names = xr.DataArray(list(values), dims="outcome")
    weight = total.takeup / total.takeup.mean(SAMPLE)
    means = xr.concat([(one.effect * weight).mean(SAMPLE) for one in gains.values()], names)
    worth = names.copy(data=[values[name] * gains[name].waves for name in values])
    found["benefit"] = worth * means
    of_others = found["benefit"].sum("outcome") - found["benefit"]
    found["break_even"] = (found["break_even"] - of_others) / worth.where(worth != 0)
    return found


def decide(gain: Gain, costs: list[np.ndarray], value: float, cost_offered: float) -> xr.Dataset:
    """`cost_benefit`, once its keywords are read."""
    if "arm" not in gain.effect.dims:
        return _against_control(gain.along_arms(), costs, value, cost_offered).isel(arm=0)
    found = _against_control(gain, costs, value, cost_offered)

    # Arms that draw in different shares can be compared only for each person offered.
    expected = found["expected_net_benefit"] * gain.takeup.mean(SAMPLE)
    found["adopt"] = is_best(expected)
    # The chance of paying is exact, and caps what one pairing of draws and costs gives.
    paired = paired_costs(costs, gain.effect)
    net = gain.takeup * (gain.benefit(value, cost_offered) - paired)
    found["prob_best"] = np.minimum(is_best(net).mean(SAMPLE), found["prob_pass"])
    return found.transpose(..., "arm")


def paired_costs(costs: list[np.ndarray], draws: xr.DataArray) -> xr.DataArray:
    """One value of each arm's cost for each of the `draws`."""
    shape = [draws.sizes[dim] for dim in SAMPLE]
    return xr.DataArray([np.resize(own, shape) for own in costs], dims=("arm", *SAMPLE))


def is_best(net: xr.DataArray) -> xr.DataArray:
    """Mark the arm that gains most, if it gains at all."""
    position = xr.DataArray(np.arange(net.sizes["arm"]), dims="arm")
    return (net > 0) & (position == net.argmax("arm", skipna=False))


def _against_control(
    gain: Gain, costs: list[np.ndarray], value: float, cost_offered: float
) -> xr.Dataset:
    # A draw with more compliers has more of them gain, or lose.
    mean_takeup = gain.takeup.mean(SAMPLE)
    weight = gain.takeup / mean_takeup
    benefit = gain.benefit(value, cost_offered).transpose("arm", ...)
    mean_cost = xr.DataArray([own.mean() for own in costs], dims="arm")
    by_arm = [
        _against_costs(draws, own) for draws, own in zip(benefit.to_numpy(), costs, strict=True)
    ]
    passes, surplus, loss = (
        # A site may lack an outcome.
        benefit.copy(data=np.array(part)).where(benefit.notnull())
        for part in zip(*by_arm, strict=True)
    )

    loss_if_adopted = (loss * weight).mean(SAMPLE)
    loss_if_rejected = (surplus * weight).mean(SAMPLE)
    return xr.Dataset(
        {
            "prob_pass": passes.mean(SAMPLE),
            "break_even": (mean_cost + cost_offered / mean_takeup) / (value * gain.waves),
            "expected_net_benefit": (benefit * weight).mean(SAMPLE) - mean_cost,
            "loss_if_adopted": loss_if_adopted,
            "loss_if_rejected": loss_if_rejected,
            "value_of_information": np.minimum(loss_if_adopted, loss_if_rejected),
        }
    )


def _against_costs(
    benefit: np.ndarray, costs: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each draw of the benefit: the share of the costs that it covers, its mean
    surplus and its mean shortfall.
    """
    # Every draw meets every value of the cost, without an array of all the pairs.
    costs = np.sort(costs)
    covered = np.searchsorted(costs, benefit)
    running_total = np.r_[0, np.cumsum(costs)]
    covered_total = running_total[covered]
    surplus = benefit * covered - covered_total
    shortfall = running_total[-1] - covered_total - benefit * (len(costs) - covered)
    return covered / len(costs), surplus / len(costs), shortfall / len(costs)


def read_costs(fit: Fit, cost: Any) -> list[np.ndarray]:
    """Each treated arm's equally likely costs, in a random order that is always the same."""
    effect = fit.posterior["effect"]
    rng = np.random.default_rng(0)
    if not isinstance(cost, Mapping):
        return [rng.permutation(_equally_likely(cost))] * effect.sizes.get("arm", 1)
    has_labels = "arm" in effect.coords
    labels = np.atleast_1d(effect["arm"]) if has_labels else fit.with_arms().spec.effect_labels
    arms = [str(label) for label in labels]
    given = {str(label).strip(): own for label, own in cost.items()}
    unknown = [label for label in given if label not in arms]
    if unknown:
        raise InputError(
            f"In cost=, {listing(unknown)} is not a treated arm; those are {listing(arms)}."
        )
    if not len(cost) == len(given) == len(arms):
        raise InputError(f"cost= needs one entry for each treated arm: {listing(arms)}.")
    by_arm = {arm: rng.permutation(_equally_likely(given[arm])) for arm in sorted(arms)}
    return [by_arm[arm] for arm in arms]


def _equally_likely(cost: Any) -> np.ndarray:
    if is_prior(cost):
        return curve(cost).ppf((np.arange(_COST_QUANTILES) + 0.5) / _COST_QUANTILES)
    costs = finite(cost, "cost").ravel()
    if len(costs) == 1:
        return costs
    if len(costs) < _FEWEST_COST_DRAWS:
        raise InputError(
            f"{len(costs)} costs could be scenarios, arms or draws. For scenarios, call "
            "cost_benefit once with each; for arms, give a dict; for an uncertain cost, give a "
            f"prior or {_FEWEST_COST_DRAWS} or more draws."
        )
    # A few draws are repeated, so that two arms' costs meet in many pairs.
    return np.tile(costs, max(1, _COST_QUANTILES // len(costs)))
