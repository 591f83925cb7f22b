"""Whether to adopt a programme, from draws of its effect."""

from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from bayesrct.core.errors import InputError, NotApplicableError
from bayesrct.distributions.arguments import curve, finite, is_prior, money_per_effect, number
from bayesrct.estimands.waves import analysed_waves, wave_effects
from bayesrct.posterior.fit import Fit
from bayesrct.posterior.questions import Needs, question
from bayesrct.posterior.record import has_model
from bayesrct.posterior.tree import SAMPLE

_LEAST_TAKEUP = 1e-9
_COST_QUANTILES = 4096
_FEWEST_COST_DRAWS = 50


class Gain(NamedTuple):
    """Draws of the effect that a decision rests on and of the share who get it, and the waves for which it counts."""

    effect: xr.DataArray
    takeup: xr.DataArray
    waves: float

    def benefit(self, value: float, cost_offered: float) -> xr.DataArray:
        """Draws of the money to set against the cost of one person."""
        return value * self.waves * self.effect - cost_offered / self.takeup


@question(Needs.DRAWS)
def cost_benefit(
    fit: Fit, cost: Any, value: float, of: str = "effect", *, cost_offered: float = 0.0, discount: float | None = None
) -> xr.Dataset:
    """Whether the programme pays, for a decision maker who is neutral to risk.

    Parameters
    ----------
    cost : number, prior, or array of draws
        In money, for as many units as `value` covers. An uncertain cost is independent of the effect.
    value : float
        Money for each unit of effect. Negative if a lower outcome is the good one.
    of : {"effect", "compliers", "sites", "new_site"}
        Whose effect: the average, the compliers', each site's, or a new site's. For compliers, `cost` is that of
        each person served, and the sums of money are for each further person whom the programme is expected to serve.
    cost_offered : float
        With ``of="compliers"``, the cost of each person offered the programme, whether or not they take it.
    discount : float, optional
        In a fit with waves, add up the benefit at every wave, discounted at this rate for each unit of ``time=`` since
        the baseline. Zero gives the plain sum. ``break_even`` is then an effect that would have to last all waves.

    Returns
    -------
    Dataset
        ``prob_pass``: the probability that the benefit exceeds the cost.
        ``break_even``: the effect that just pays the expected cost.
        ``expected_net_benefit``: adopt if it is positive.
        ``loss_if_adopted``, ``loss_if_rejected``: the expected regret of each choice.
        ``value_of_information``: the smaller of those, which is what perfect knowledge would be worth.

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
    if has_model(fit.tree) and fit.spec.ratio is not None:
        raise NotApplicableError(
            f"value is money for a unit of the outcome, and this review's effect is the log of the {fit.spec.ratio}. "
            "Fit the studies' counts or differences, or get a new trial's from new_site_prior(control_mean=)."
        )
    value = money_per_effect(value)
    cost_offered = number(cost_offered, "cost_offered", 0)
    costs = read_costs(cost)
    if cost_offered and of != "compliers":
        raise InputError("cost_offered= goes with of='compliers'. Otherwise cost is that of each person offered.")
    gain_of_one = gain_of(fit, of, discount)
    # A draw with more compliers has more of them gain, or lose.
    mean_takeup = gain_of_one.takeup.mean(SAMPLE)
    weight = gain_of_one.takeup / mean_takeup
    benefit = gain_of_one.benefit(value, cost_offered)

    # Every draw of the benefit meets every value of the cost, without an array of all the pairs.
    covered = np.searchsorted(costs, benefit.to_numpy())
    running_total = np.r_[0, np.cumsum(costs)]
    covered_total = running_total[covered]
    gain = (benefit * covered - covered_total) / len(costs)
    loss = (running_total[-1] - covered_total - benefit * (len(costs) - covered)) / len(costs)

    loss_if_adopted = (loss * weight).mean(SAMPLE)
    loss_if_rejected = (gain * weight).mean(SAMPLE)
    return xr.Dataset(
        {
            "prob_pass": benefit.copy(data=covered / len(costs)).mean(SAMPLE),
            "break_even": (costs.mean() + cost_offered / mean_takeup) / (value * gain_of_one.waves),
            "expected_net_benefit": (benefit * weight).mean(SAMPLE) - costs.mean(),
            "loss_if_adopted": loss_if_adopted,
            "loss_if_rejected": loss_if_rejected,
            "value_of_information": np.minimum(loss_if_adopted, loss_if_rejected),
        }
    )


def gain_of(fit: Fit, of: str, discount: float | None) -> Gain:
    """What one person gains, under `cost_benefit`'s keywords."""
    effect = fit.draws_of(of)
    takeup = fit.posterior["takeup"].clip(min=_LEAST_TAKEUP) if of == "compliers" else xr.ones_like(effect)
    if discount is None:
        return Gain(effect=effect, takeup=takeup, waves=1.0)
    effect, waves = _over_waves(fit, of, takeup, number(discount, "discount", 0, 1))
    return Gain(effect=effect, takeup=takeup, waves=waves)


def _over_waves(fit: Fit, of: str, takeup: xr.DataArray, rate: float) -> tuple[xr.DataArray, float]:
    """Draws of the waves' discounted mean effect, and the discounted number of waves."""
    if of not in ("effect", "compliers"):
        raise InputError("discount= goes with of='effect' or of='compliers', which are known wave by wave.")
    linear = Fit.whole(fit.tree)
    factors = xr.DataArray((1 + rate) ** -analysed_waves(linear).elapsed, dims="wave")
    by_wave = wave_effects(linear)
    departure = by_wave.weighted(factors).mean("wave") - by_wave.mean("wave")
    return fit.draws_of(of) + departure / takeup, float(factors.sum())


def read_costs(cost: Any) -> np.ndarray:
    """Equally likely values of the cost, in order."""
    if is_prior(cost):
        return curve(cost).ppf((np.arange(_COST_QUANTILES) + 0.5) / _COST_QUANTILES)
    costs = np.sort(finite(cost, "cost"), axis=None)
    if 1 < len(costs) < _FEWEST_COST_DRAWS:
        raise InputError(
            f"{len(costs)} costs could be scenarios or draws. For scenarios, call cost_benefit once with each; for an "
            f"uncertain cost, give a prior or {_FEWEST_COST_DRAWS} or more draws."
        )
    return costs
