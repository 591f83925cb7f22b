"""The rank-weighted average treatment effect (Yadlowsky, Fleming, Shah, Brunskill and Wager)."""

from typing import Any

import numpy as np
import xarray as xr

from bayesrct.core.errors import InputError, listing
from bayesrct.design_based.estimates import Estimates
from bayesrct.distributions.arguments import money_per_effect
from bayesrct.heterogeneity.inference import cross_fitting_of
from bayesrct.heterogeneity.questions.priorities import Priorities
from bayesrct.heterogeneity.ranking import Ranks
from bayesrct.heterogeneity.tables import ROW, one_sided_p, table_of

_MULTIPLIERS = {"autoc": Ranks.autoc_multiplier, "qini": Ranks.qini_multiplier}


def rate(
    tree: xr.DataTree,
    weighting: str,
    *,
    value: float,
    rule: str | None,
    lowest_first: bool,
    data: Any,
    learner: str | None,
    level: float,
) -> xr.Dataset:
    """See `result.hte.rate`."""
    multiplier_of = _MULTIPLIERS.get(str(weighting).casefold())
    if multiplier_of is None:
        raise InputError(f"weighting= must be one of {listing(_MULTIPLIERS)}; got {weighting!r}.")
    value = money_per_effect(value)
    cross_fitting = cross_fitting_of(tree, learner)
    priorities = Priorities.read(
        tree, cross_fitting, rule=rule, lowest_first=lowest_first, data=data
    )
    scores = cross_fitting.scores.net(value=value, cost=0.0)

    def of_ranking(fold: np.ndarray, priority: np.ndarray) -> Estimates:
        ranks = Ranks.of(priority, weights=scores.weights, fold=fold)
        return scores.mean_of(multiplier_of(ranks)[:, None])

    estimates = priorities.estimate(of_ranking, priority_of=lambda effect: value * effect)
    table = table_of(estimates, level).squeeze(ROW)
    return table.assign(p_value=one_sided_p(table))
