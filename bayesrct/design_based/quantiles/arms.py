"""Each arm's quantiles and their uncertainty, from the randomisation alone.

The true quantile at a level lies at some *rank* of the arm's sample: the share of its units that
fell below it. That share is a mean of zeros and ones, so the design's regression gives its error,
with the strata, clusters, weights and covariates. A draw reads the arm's sorted outcomes at a drawn
rank, as Woodruff's (1952) interval does at its two ends. No density is estimated, so spikes, ties
and heavy tails need nothing of their own.
"""

from dataclasses import dataclass

import numpy as np

from bayesrct.design_based.groups import members, renumber, sum_by, with_singles
from bayesrct.design_based.random_errors import student_errors
from bayesrct.design_based.regression.components import Components
from bayesrct.design_based.regression.effects import DesignRegression
from bayesrct.design_based.regression.least_squares import UNIDENTIFIED

# An arm with fewer randomised units shows nothing of its own variance.
FEWEST_UNITS = 2


@dataclass(frozen=True)
class Support:
    """The floor and the ceiling that an outcome shows, which no quantile may pass;
    infinite where it shows none.
    """

    floor: float
    ceiling: float

    @classmethod
    def of(cls, y: np.ndarray) -> "Support":
        """An extreme that several units share is a limit.

        So is zero, for an outcome that keeps to one side of it.
        """
        return cls(floor=_floor(y), ceiling=-_floor(-y))


def _floor(y: np.ndarray) -> float:
    lowest = float(y.min())
    if (y == lowest).sum() > 1:
        return lowest
    return 0.0 if lowest >= 0 else -np.inf


@dataclass(frozen=True)
class SortedOutcomes:
    """One arm's outcomes in rising order, with the share of its weight that each and those before
    it make up.

    `share` is the arm's share of the randomised units.
    """

    values: np.ndarray
    cumulative: np.ndarray
    share: float
    support: Support

    def at(self, ranks: np.ndarray) -> np.ndarray:
        """The outcomes at these ranks: the sample's own values, but for the tails."""
        return self._with_tails(self.values[np.searchsorted(self.cumulative[:-1], ranks)], ranks)

    def smoothly_at(self, ranks: np.ndarray) -> np.ndarray:
        """The same, along straight lines that join the middles of the units' weights."""
        middles = self.cumulative - np.diff(self.cumulative, prepend=0) / 2
        return self._with_tails(np.interp(ranks, middles, self.values), ranks)

    def _with_tails(self, inside: np.ndarray, ranks: np.ndarray) -> np.ndarray:
        """Past the middle of the first or last unit's weight, the tail is exponential."""
        values = self.values
        count = len(values)
        in_tail = int(np.sqrt(count))
        lower_scale = np.mean(values[in_tail] - values[:in_tail])
        upper_scale = np.mean(values[-in_tail:] - values[-in_tail - 1])
        units_below = count * np.maximum(self.cumulative[0] / 2 - ranks, 0)
        units_above = count * np.maximum(ranks - (1 + self.cumulative[-2]) / 2, 0)
        extended = (
            inside - lower_scale * np.log1p(units_below) + upper_scale * np.log1p(units_above)
        )
        return extended.clip(self.support.floor, self.support.ceiling)


@dataclass(frozen=True)
class Comparison:
    """The control arm and one treated arm, with draws of the ranks of their quantiles, as (draw,
    level).

    The ranks' errors are Student's t, with `df` degrees of freedom.
    """

    control: SortedOutcomes
    treated: SortedOutcomes
    control_ranks: np.ndarray
    treated_ranks: np.ndarray
    df: float

    def quantiles(self) -> tuple[np.ndarray, np.ndarray]:
        """Draws of the control's quantiles and the treated arm's.

        Sorting the ranks keeps them from crossing.
        """
        control = self.control.at(np.sort(self.control_ranks))
        treated = self.treated.at(np.sort(self.treated_ranks))
        return control, treated


def compare_quantiles(
    y: np.ndarray,
    regression: DesignRegression,
    levels: np.ndarray,
    *,
    support: Support,
    count: int,
    rng: np.random.Generator,
) -> dict[int, Comparison]:
    """Compare each treated arm that the rows allow with the control, at rising
    `levels`, in `count` draws.
    """
    # Tied units are put in a random order, so that each rank belongs to one unit. Their outcomes
    # stay tied.
    order = np.lexsort((rng.random(len(y)), y))
    comparisons = {}
    for rows, arms in _compared_together(regression):
        ranks, outcomes = _rank(y, order, regression, rows, arms, support)
        influence = _influence_of_means(regression, rows, arms)
        drawn, df = _draw_ranks(ranks, regression, influence, rows, arms, levels, count, rng)
        for at, arm in enumerate(arms[1:], start=1):
            comparisons[arm] = Comparison(
                control=outcomes[0],
                treated=outcomes[at],
                control_ranks=drawn[:, 0],
                treated_ranks=drawn[:, at],
                df=df,
            )
    return comparisons


def _compared_together(regression: DesignRegression) -> list[tuple[np.ndarray, list[int]]]:
    """Each set of rows over which arms are compared, with the control and those arms.

    There is one set, unless some strata lack an arm.
    """
    assignment = regression.assignment
    randomised = assignment.randomised()
    sets: dict[bytes, tuple[np.ndarray, list[int]]] = {}
    for arm in range(1, assignment.n_arms):
        rows = regression.comparable(arm)
        units = np.bincount(assignment.arms, randomised * rows, assignment.n_arms).round()
        if min(units[0], units[arm]) >= FEWEST_UNITS:
            sets.setdefault(rows.tobytes(), (rows, [0]))[1].append(arm)
    return list(sets.values())


def _rank(
    y: np.ndarray,
    order: np.ndarray,
    regression: DesignRegression,
    rows: np.ndarray,
    arms: list[int],
    support: Support,
) -> tuple[np.ndarray, list[SortedOutcomes]]:
    """Each row's rank in its own arm, at the middle of its weight, and the outcomes of
    `arms` among `rows`.
    """
    assigned = regression.assignment.arms
    weights = regression.blocks.weights()
    units = regression.assignment.randomised() * rows
    ranks = np.empty(len(y))
    outcomes = {}
    for positions in members(renumber(2 * assigned + rows)[order]):
        own = order[positions]
        shares = weights[own] / weights[own].sum()
        cumulative = shares.cumsum()
        ranks[own] = cumulative - shares / 2
        if rows[own[0]]:
            outcomes[assigned[own[0]]] = SortedOutcomes(
                values=y[own],
                cumulative=cumulative,
                share=units[own].sum() / units.sum(),
                support=support,
            )
    return ranks, [outcomes[arm] for arm in arms]


def _influence_of_means(
    regression: DesignRegression, rows: np.ndarray, arms: list[int]
) -> np.ndarray:
    """Of each arm's mean over these rows, as (row, arm)."""
    weights = regression.assignment.mass * rows
    influence = np.hstack(
        [regression.influence(arm, weights[:, None] / weights.sum()) for arm in arms]
    )
    influence[:, 1:] += influence[:, :1]
    return influence


def _draw_ranks(
    ranks: np.ndarray,
    regression: DesignRegression,
    influence: np.ndarray,
    rows: np.ndarray,
    arms: list[int],
    levels: np.ndarray,
    count: int,
    rng: np.random.Generator,
) -> tuple[np.ndarray, float]:
    """Draws of the rank at which each arm's true quantiles lie, as (draw, arm, level),
    and their degrees of freedom.
    """
    in_arms = [rows & (regression.assignment.arms == arm) for arm in arms]
    below = (ranks[:, None] <= levels) * 1.0
    for own in in_arms:
        # Even at a level beyond its last unit, an arm must have one on each side to show a
        # variance.
        below[own & (ranks == ranks[own].min())] = 1.0
        below[own & (ranks == ranks[own].max())] = 0.0
    weights = regression.blocks.weights()
    plain = np.array([np.average(below[own], axis=0, weights=weights[own]) for own in in_arms])
    # Where covariates show that an arm drew too many low units, its true quantile lies at a higher
    # rank.
    imbalance = plain - influence.T @ below

    covariance, df = _covariance(below, ranks, regression, influence)
    errors = student_errors(covariance, df, count, rng).reshape(count, *plain.shape)
    # Whole units make up a share that is only near the level.
    to_level = np.sqrt(levels * (1 - levels) / (plain * (1 - plain)))
    return levels + to_level * (imbalance + errors), df


def _covariance(
    below: np.ndarray, ranks: np.ndarray, design: DesignRegression, influence: np.ndarray
) -> tuple[np.ndarray, float]:
    """The CR2 covariance of every arm's mean of every column, with the degrees of
    freedom of the arms' differences.
    """
    regression = design.regression
    sandwich = regression.sandwich
    units = design.assignment.clusters
    residuals = regression.residuals(below)
    adjusted, unseen = sandwich.adjust(influence)
    if design.assignment.clustered:
        components = Components.of(
            regression.residuals(ranks),
            size=regression.size,
            within=np.zeros(len(ranks)),
            units=units,
            levels=design.blocks.variance_levels(),
        )
        adjusted = adjusted * np.sqrt(regression.shortfall(influence, components))
    covariance = _score_products(adjusted, residuals, regression.clusters)
    if np.abs(unseen).max() > UNIDENTIFIED * np.abs(influence).max():
        covariance += _score_products(sandwich.standing_in(unseen), residuals, units)
    # Strata or covariates can tell exactly which units lie below a level. The quantile is then
    # somewhere between the last of them and the next, so its rank is still unsure by half a unit.
    half_unit = (influence**2).sum(axis=0).repeat(below.shape[1]) / 2
    np.fill_diagonal(covariance, np.maximum(np.diag(covariance), half_unit**2))
    df = sandwich.degrees_of_freedom(adjusted[:, 1:] - adjusted[:, :1])
    return covariance, max(float(df.min()), 1.0)


def _score_products(
    influence: np.ndarray, residuals: np.ndarray, clusters: np.ndarray
) -> np.ndarray:
    codes = with_singles(clusters)
    scores = np.hstack([sum_by(codes, residuals, of_arm) for of_arm in influence.T])
    return scores.T @ scores
