"""The gain from treating the top share of a ranking."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from bayesrct.core.errors import InputError
from bayesrct.design_based.estimates import Estimates
from bayesrct.distributions.arguments import finite, money_per_effect, number
from bayesrct.estimands.intervals import check_prob
from bayesrct.heterogeneity.columns import read_costs
from bayesrct.heterogeneity.inference import cross_fitting_of
from bayesrct.heterogeneity.questions.priorities import over_rankings, read_rule
from bayesrct.heterogeneity.ranking import Ranks
from bayesrct.heterogeneity.scores import Scores

_STEPS = 20
MAX_SHARES = 101


def targeting(
    tree: xr.DataTree,
    *,
    cost: float | str = 0.0,
    value: float = 1.0,
    budget: float | None = None,
    shares: float | Sequence[float] | None = None,
    rule: str | None = None,
    lowest_first: bool = False,
    data: Any = None,
    learner: str | None = None,
    level: float = 0.95,
) -> xr.Dataset:
    """The gain from treating the top share of a ranking, measured on rows that did not make the
    ranking.

    Parameters
    ----------
    cost
        What treating one unit costs: a number, or a column that has a cost for every unit, the
        controls too.
    value
        The money that one unit of effect is worth. It is negative if a lower outcome is the
        good one.
    budget
        The money to spend for each member of the population, treated or not. Units are then
        ranked by benefit for each unit of cost, and not by benefit less cost, and treatment
        stops where the money runs out.
    shares
        The shares to offer treatment to. By default 0, 0.05, and so on up to 1.
    rule, lowest_first
        A column to rank by, in place of the predictions: highest first, or lowest. Missing
        values come last.
    data
        The frame of the fit, for a `cost` or `rule` that was no covariate.
    learner
        One of generic ML's learners.
    level
        The coverage of the intervals, each for its own share.

    Returns
    -------
    xarray.Dataset
        Along `share`, net of costs and for each member of the population: the `gain` over
        treating no one, with `se`, `lower` and `upper`; the gain from a lottery with the same
        places and budget, `at_random`; and their difference, `advantage`, with its own error
        and interval. `treated` is the share that the budget reaches, `spent` its cost, and
        `everyone` the gain from treating all. The curve's highest point flatters, since it was
        picked as such.

    References
    ----------
    Sverdrup, Wu, Athey and Wager, "Qini curves for multi-armed treatment rules".

    Examples
    --------
    >>> homes = rct.datasets.simulate_graduation(800, heterogeneity=3, seed=1)
    >>> quick = {"cluster": "branch", "n_trees": 50, "n_splits": 10, "seed": 1}
    >>> forest = rct.causal_forest("wealth ~ age + savings", homes, **quick)
    >>> half = forest.hte.targeting(cost=2.5).sel(share=0.5)
    >>> bool(half.advantage_lower > 0), float(half.spent.round(2))
    (True, 1.25)
    """
    check_prob(level, "level")
    value = money_per_effect(value)
    cross_fitting = cross_fitting_of(tree, learner)
    costs = read_costs(tree, cost, data)
    if budget is not None:
        budget = number(budget, "budget", least=0, strict=True)
        if not costs.any():
            raise InputError("A budget needs a cost. Give cost=, the cost of treating one unit.")
    by_rule = read_rule(tree, rule, data, lowest_first=lowest_first)
    scores = cross_fitting.scores.net(value=value, cost=costs)
    programme = _Programme(
        scores=scores, costs=costs, value=value, budget=budget, shares=_read_shares(shares)
    )

    estimates = over_rankings(
        programme.figures, cross_fitting, by_rule=by_rule, priority_of=programme.priority_of
    )
    lower, upper = estimates.interval(level)
    # Each is (figure, share), with the figures in the order of `_Programme.figures`.
    point, se, lower, upper = np.reshape(
        [estimates.value, estimates.se, lower, upper], (4, -1, len(programme.shares))
    )
    gain, advantage, treated, spent = point
    columns = {
        "gain": gain,
        "se": se[0],
        "lower": lower[0],
        "upper": upper[0],
        "at_random": gain - advantage,
        "advantage": advantage,
        "advantage_se": se[1],
        "advantage_lower": lower[1],
        "advantage_upper": upper[1],
        "treated": treated,
        "spent": spent,
    }
    table = xr.Dataset(
        {name: ("share", column) for name, column in columns.items()},
        coords={"share": programme.shares},
    )
    table["everyone"] = scores.mean_of(np.ones((len(costs), 1))).value[0]
    ranked_by = "predicted gain"
    if rule is not None:
        ranked_by = f"{rule}, {'lowest' if lowest_first else 'highest'} first"
    limit = "" if budget is None else f" Both stop at a budget of {budget:g} for each member."
    note = (
        "Gains are net of costs, for each member of the population. They come from treating the "
        f"top share by {ranked_by}, or a share drawn at random.{limit} Each {100 * level:g}% "
        "interval is for its own share."
    )
    return table.assign_attrs(
        outcome=tree.attrs["outcome"], ranked_by=ranked_by, level=level, notes=note
    )


def _read_shares(shares: Any) -> np.ndarray:
    if shares is None:
        return np.arange(_STEPS + 1) / _STEPS
    found = np.unique(finite(shares, "shares"))
    if found[0] < 0 or found[-1] > 1 or len(found) > MAX_SHARES:
        raise InputError(
            f"shares= takes up to {MAX_SHARES} numbers from 0 to 1, such as [0.1, 0.25]; got "
            f"{shares!r}."
        )
    return found


@dataclass(frozen=True)
class _Programme:
    """The programme and its limits. `scores` are of its net benefit."""

    scores: Scores
    costs: np.ndarray
    value: float
    budget: float | None
    shares: np.ndarray

    def priority_of(self, effect: np.ndarray) -> np.ndarray:
        """Where places are scarce, the net benefit.

        Where money is, the benefit for each unit of cost.
        """
        benefit = self.value * effect
        if self.budget is None:
            return benefit - self.costs
        if_free = np.where(benefit > 0, np.inf, -np.inf)
        return np.divide(benefit, self.costs, out=if_free, where=self.costs > 0)

    def figures(self, fold: np.ndarray, priority: np.ndarray) -> Estimates:
        """For each share in turn: the gains; their advantages over chance; the shares
        treated; the money spent.
        """
        weights = self.scores.weights
        is_treated = Ranks.of(priority, weights=weights, fold=fold).in_top(self.shares)
        if self.budget is not None:
            spending = Ranks.of(priority, weights=weights, fold=fold, amount=self.costs)
            is_treated = np.minimum(is_treated, spending.in_top(np.array([self.budget])))
        treated = weights @ is_treated
        spent = (weights * self.costs) @ is_treated
        # A lottery has the same places and the same money.
        at_random = (
            self.shares
            if self.budget is None
            else self.shares.clip(max=self.budget / (weights @ self.costs))
        )
        # Rounding must not leave an advantage, with an error of its own, where everyone is treated.
        gains = self.scores.mean_of(np.hstack([is_treated, (is_treated - at_random).round(12)]))
        return Estimates.independent(
            value=np.concatenate([gains.value, treated, spent]),
            se=np.append(gains.se, np.zeros(2 * len(self.shares))),
            df=gains.df[0],
        )
