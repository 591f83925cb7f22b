"""Whether to adopt a programme, from draws of its effect."""

from typing import Any

import numpy as np
import xarray as xr

from bayesrct.errors import InputError
from bayesrct.priors.arguments import curve, finite, is_prior, number


def money_per_effect(value: Any) -> float:
    """Check `value`, whose sign says which direction of effect is good."""
    found = number(value, "value")
    if found == 0:
        raise InputError("value, the money that one unit of effect is worth, can't be zero.")
    return found


def cost_benefit(effect: xr.DataArray, cost: Any, value: float) -> xr.Dataset:
    """Weigh `value * effect` against an independent cost, over `chain` and `draw`. See `fit.rct.cost_benefit`."""
    value, costs = money_per_effect(value), _costs(cost)
    running = np.r_[0, np.cumsum(costs)]
    benefit = value * effect
    # Every draw of the benefit meets every value of the cost, without an array of all the pairs.
    covered = np.searchsorted(costs, benefit.to_numpy())
    gain = (benefit * covered - running[covered]) / len(costs)
    loss = (running[-1] - running[covered] - benefit * (len(costs) - covered)) / len(costs)
    sample = ("chain", "draw")
    net = benefit.mean(sample) - costs.mean()
    if_adopted, if_rejected = loss.mean(sample), gain.mean(sample)
    return xr.Dataset(
        {
            "prob_pass": benefit.copy(data=covered / len(costs)).mean(sample),
            "break_even": xr.full_like(net, costs.mean() / value),
            "expected_net_benefit": net,
            "loss_if_adopted": if_adopted,
            "loss_if_rejected": if_rejected,
            "value_of_information": np.minimum(if_adopted, if_rejected),
        }
    )


def _costs(cost: Any) -> np.ndarray:
    """Equally likely values of the cost, in order."""
    if is_prior(cost):
        return curve(cost).ppf((np.arange(4096) + 0.5) / 4096)
    costs = np.sort(finite(cost, "cost"), axis=None)
    if 1 < len(costs) < 50:
        raise InputError(
            f"{len(costs)} costs could be scenarios or draws. For scenarios, call cost_benefit once with each; for an "
            "uncertain cost, give a prior or 50 or more draws."
        )
    return costs
