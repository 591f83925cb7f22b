"""The rank-weighted average treatment effect (Yadlowsky, Fleming, Shah, Brunskill and Wager)."""

from typing import Any

import numpy as np
import xarray as xr

from bayesrct.core.errors import InputError, listing
from bayesrct.design_based.estimates import Estimates
from bayesrct.distributions.arguments import money_per_effect
from bayesrct.heterogeneity.inference import cross_fitting_of
from bayesrct.heterogeneity.questions.priorities import over_rankings, read_rule
from bayesrct.heterogeneity.ranking import Ranks
from bayesrct.heterogeneity.tables import ROW, one_sided_p, table_of

_MULTIPLIERS = {"autoc": Ranks.autoc_multiplier, "qini": Ranks.qini_multiplier}


def rate(
    tree: xr.DataTree,
    weighting: str = "autoc",
    *,
    value: float = 1.0,
    rule: str | None = None,
    lowest_first: bool = False,
    data: Any = None,
    learner: str | None = None,
    level: float = 0.95,
) -> xr.Dataset:
    """Test whether a ranking beats chance, by the rank-weighted average treatment effect.

    Parameters
    ----------
    weighting
        "autoc" averages, over all shares, how far the top share's mean effect exceeds the
        average effect. It is the better test if a few gain much. "qini" weights each share by
        its size, and suits gradual differences.
    value, rule, lowest_first, data, learner
        As for `targeting`.
    level
        The coverage of the interval.

    Returns
    -------
    xarray.Dataset
        `estimate`, `se`, `lower` and `upper`, and the one-sided `p_value`. Zero is a ranking no
        better than chance, and a negative estimate one that is worse.

    References
    ----------
    Yadlowsky, Fleming, Shah, Brunskill and Wager, "Evaluating treatment prioritization rules
    via rank-weighted average treatment effects".

    Examples
    --------
    >>> homes = rct.datasets.simulate_graduation(800, heterogeneity=3, seed=1)
    >>> quick = {"cluster": "branch", "n_trees": 50, "n_splits": 10, "seed": 1}
    >>> forest = rct.causal_forest("wealth ~ age + savings", homes, **quick)
    >>> (
    ...     bool(forest.hte.rate().p_value < 0.05),
    ...     bool(forest.hte.rate(rule="age", lowest_first=True).p_value < 0.05),
    ... )
    (True, False)
    """
    multiplier_of = _MULTIPLIERS.get(str(weighting).casefold())
    if multiplier_of is None:
        raise InputError(f"weighting= must be one of {listing(_MULTIPLIERS)}; got {weighting!r}.")
    value = money_per_effect(value)
    cross_fitting = cross_fitting_of(tree, learner)
    by_rule = read_rule(tree, rule, data, lowest_first=lowest_first)
    scores = cross_fitting.scores.net(value=value, cost=0.0)

    def of_ranking(fold: np.ndarray, priority: np.ndarray) -> Estimates:
        ranks = Ranks.of(priority, weights=scores.weights, fold=fold)
        return scores.mean_of(multiplier_of(ranks)[:, None])

    estimates = over_rankings(
        of_ranking, cross_fitting, by_rule=by_rule, priority_of=lambda effect: value * effect
    )
    table = table_of(estimates, level).squeeze(ROW)
    return table.assign(p_value=one_sided_p(table))
