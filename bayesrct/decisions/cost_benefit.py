"""Whether to adopt a programme, from draws of its effect."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from bayesrct.core.errors import InputError, NotApplicableError, listing
from bayesrct.distributions.arguments import curve, finite, is_prior, money_per_effect, number
from bayesrct.estimands.waves import analysed_waves, wave_effects
from bayesrct.models.specification import ratio_of
from bayesrct.posterior.fit import Fit
from bayesrct.posterior.questions import Needs, question
from bayesrct.posterior.record import has_model
from bayesrct.posterior.tree import SAMPLE

_LEAST_TAKEUP = 1e-9
_COST_QUANTILES = 4096
_FEWEST_COST_DRAWS = 50


class Gain(NamedTuple):
    """Draws of the effect that a decision rests on and of the share who get it, and the
    waves for which it counts.
    """

    effect: xr.DataArray
    takeup: xr.DataArray
    waves: float

    def benefit(self, value: float, cost_offered: float) -> xr.DataArray:
        """Draws of the money to set against the cost of one person."""
        return value * self.waves * self.effect - cost_offered / self.takeup

    def along_arms(self) -> "Gain":
        """The same with the dimension `arm`, even if there is only one."""
        if "arm" in self.effect.dims:
            return self
        return self._replace(
            effect=self.effect.expand_dims("arm"), takeup=self.takeup.expand_dims("arm")
        )


@question(Needs.DRAWS)
def cost_benefit(
    fit: Fit,
    cost: Any,
    value: float,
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
    value : float
        Money for each unit of effect. Negative if a lower outcome is the good one.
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
    value = money_per_effect(value)
    cost_offered = number(cost_offered, "cost_offered", 0)
    if cost_offered and of != "compliers":
        raise InputError(
            "cost_offered= goes with of='compliers'. Otherwise cost is that of each person offered."
        )
    return decide(gain_of(fit, of, discount), read_costs(fit, cost), value, cost_offered)


def decide(gain: Gain, costs: list[np.ndarray], value: float, cost_offered: float) -> xr.Dataset:
    """`cost_benefit`, once its keywords are read."""
    if "arm" not in gain.effect.dims:
        return _against_control(gain.along_arms(), costs, value, cost_offered).isel(arm=0)
    found = _against_control(gain, costs, value, cost_offered)

    # Arms that draw in different shares can be compared only for each person offered.
    expected = found["expected_net_benefit"] * gain.takeup.mean(SAMPLE)
    found["adopt"] = _is_best(expected)
    # Each draw meets one value of each cost. The chance of paying is exact, and caps what that
    # pairing gives.
    shape = [gain.effect.sizes[dim] for dim in SAMPLE]
    paired = xr.DataArray(
        [np.resize(own_costs, shape) for own_costs in costs], dims=("arm", *SAMPLE)
    )
    net = gain.takeup * (gain.benefit(value, cost_offered) - paired)
    found["prob_best"] = np.minimum(_is_best(net).mean(SAMPLE), found["prob_pass"])
    return found.transpose(..., "arm")


def _is_best(net: xr.DataArray) -> xr.DataArray:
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
        benefit.copy(data=np.array(part)) for part in zip(*by_arm, strict=True)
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


def gain_of(fit: Fit, of: str, discount: float | None) -> Gain:
    """What one person gains, under `cost_benefit`'s keywords."""
    effect = fit.draws_of(of)
    takeup = (
        fit.posterior["takeup"].clip(min=_LEAST_TAKEUP)
        if of == "compliers"
        else xr.ones_like(effect)
    )
    if discount is None:
        return Gain(effect=effect, takeup=takeup, waves=1.0)
    effect, waves = _over_waves(fit, of, takeup, number(discount, "discount", 0, 1))
    return Gain(effect=effect, takeup=takeup, waves=waves)


def _over_waves(fit: Fit, of: str, takeup: xr.DataArray, rate: float) -> tuple[xr.DataArray, float]:
    """Draws of the waves' discounted mean effect, and the discounted number of waves."""
    if of not in ("effect", "compliers", "new_site"):
        raise InputError(
            "discount= goes with of='effect', 'compliers' or 'new_site', which are known wave by "
            "wave."
        )
    whole = Fit.whole(fit.tree)
    waves = analysed_waves(whole)
    if of == "new_site" and not _sites_share_a_course(whole, waves.wave.name):
        raise NotApplicableError(
            "discount= with of='new_site' needs an effect that changes over the waves by the same "
            f"amount in every site. Keep {waves.wave.name!r} out of the sites' term, and leave "
            "likelihood= at its default."
        )
    factors = xr.DataArray((1 + rate) ** -waves.elapsed, dims="wave")
    by_wave = wave_effects(whole).sel(wave=waves.wave.labels)
    departure = by_wave.weighted(factors).mean("wave") - by_wave.mean("wave")
    return fit.draws_of(of) + departure / takeup, float(factors.sum())


def _sites_share_a_course(fit: Fit, time: str) -> bool:
    """Whether a site's effect lies as far from the average at every wave."""
    moderators = [
        column.covariate for column in fit.site_term.columns if column.role == "moderator"
    ]
    return fit.is_linear and time not in fit.spec.encoder.sources(moderators)


def read_costs(fit: Fit, cost: Any) -> list[np.ndarray]:
    """Each treated arm's equally likely costs, in a random order that is always the same."""
    effect = fit.posterior["effect"]
    rng = np.random.default_rng(0)
    if not isinstance(cost, Mapping):
        return [rng.permutation(_equally_likely(cost))] * effect.sizes.get("arm", 1)
    labels = np.atleast_1d(effect["arm"]) if "arm" in effect.coords else fit.spec.effect_labels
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
