"""Lee's (2009) bounds on the effect among the units who would have an outcome in either arm.

If assignment moves everyone's response the same way, the arm that responds more holds those units and some others. The
others are at worst its highest outcomes, or its lowest, and trimming each end gives a bound.

With q the point of trimming, a trimmed total is the total of `min(y - q, 0)` plus a constant, and does not change with
q to first order. So each bound is a difference between the arms in the mean of a known column, and the design's
regression gives its error, with clusters, strata and weights.
"""

from dataclasses import dataclass

import numpy as np
from scipy import optimize, special

from bayesrct.design_based.assignment import Assignment
from bayesrct.design_based.blocks import Blocks
from bayesrct.design_based.differences import arm_differences
from bayesrct.design_based.groups import members, renumber, sum_by

# The tail of fewer outcomes than this is too short, and its bound too narrow. Smaller cells are trimmed together.
LEAST_IN_CELL = 20


@dataclass(frozen=True)
class Bounds:
    """The two bounds and their standard errors, and the share of the outcomes in the trimmed arms that was trimmed."""

    value: np.ndarray
    se: np.ndarray
    df: float
    trimmed: float

    def interval(self, prob: float) -> tuple[float, float]:
        """Imbens and Manski's (2004) interval, which covers the effect wherever between the bounds it lies."""
        width = (self.value[1] - self.value[0]) / max(self.se.max(), np.finfo(float).tiny)

        def shortfall(critical: float) -> float:
            return special.stdtr(self.df, critical + width) - special.stdtr(self.df, -critical) - prob

        critical = optimize.brentq(shortfall, -10, special.stdtrit(self.df, (1 + prob) / 2) + 1)
        return self.value[0] - critical * self.se[0], self.value[1] + critical * self.se[1]


def lee_bounds(y: np.ndarray, assignment: Assignment, arm: int, *, cells: np.ndarray, waves: np.ndarray) -> Bounds:
    """For every randomised row, with NaN as the outcome of the lost.

    Each of `cells` is trimmed by its own share, in whichever arm responds more there. The result is the mean of
    the bounds of the `waves`.
    """
    blocks = Blocks.of(assignment)
    compared = blocks.holds(arm) & np.isin(assignment.arms, (0, arm))
    treated = assignment.arms == arm
    mass = blocks.weights() * compared
    seen = ~np.isnan(y) & compared

    bounds = []
    trimmed = np.zeros(2)
    scores = np.zeros((len(y), 2))
    for wave in members(waves):
        parts = np.zeros((len(wave), 2))
        is_whole = np.zeros(len(wave), dtype=bool)
        totals = np.zeros(2)
        always_seen = 0.0
        for cell in members(_large_enough(cells[wave], seen[wave], treated[wave])):
            rows = wave[cell]
            found = _trim(y[rows], mass[rows], treated[rows])
            parts[cell] = found.parts
            is_whole[cell] = found.is_whole
            totals += found.totals
            always_seen += found.always_seen
            trimmed += found.trimmed, found.trimmed + found.always_seen
        bounds.append(totals / always_seen)
        # The number always seen is estimated too, from the arm that is left whole.
        sign = np.where(treated[wave], 1.0, -1.0)
        share_of_rows = always_seen / (mass.sum() / 2)
        scores[wave] = (parts - np.outer(sign * is_whole, bounds[-1])) / share_of_rows
    scores /= len(bounds)
    errors = [arm_differences(column, assignment) for column in scores.T]
    return Bounds(
        value=np.mean(bounds, axis=0),
        se=np.array([one.se[arm] for one in errors]),
        df=float(errors[0].df[arm]),
        trimmed=float(trimmed[0] / trimmed[1]),
    )


@dataclass(frozen=True)
class _Trimmed:
    """One cell's part in the two bounds: each row's, and the `totals` over the units who are `always_seen`.

    `is_whole` marks the outcomes of the arm that was not trimmed.
    """

    parts: np.ndarray
    is_whole: np.ndarray
    totals: np.ndarray
    always_seen: float
    trimmed: float


def _trim(y: np.ndarray, mass: np.ndarray, treated: np.ndarray) -> _Trimmed:
    seen = ~np.isnan(y) & (mass > 0)
    arm = treated.astype(int)
    by_arm = np.bincount(arm, mass, 2)
    shares = mass / np.maximum(by_arm, np.finfo(float).tiny)[arm]
    response = np.bincount(arm, shares * seen, 2)
    units = mass.sum() / 2
    if response.min() == 0:
        return _Trimmed(np.zeros((len(y), 2)), np.zeros(len(y), dtype=bool), np.zeros(2), always_seen=0.0, trimmed=0.0)

    in_fuller = seen & (arm == response.argmax())
    left = response.min() / response.max()
    high, low = np.quantile(y[in_fuller], [left, 1 - left], weights=mass[in_fuller], method="inverted_cdf")
    without_top = np.where(in_fuller, np.minimum(y, high), y) - high
    without_bottom = np.where(in_fuller, np.maximum(y, low), y) - low
    parts = np.where(seen[:, None], np.column_stack([without_top, without_bottom]), 0.0)
    if response.argmax() == 0:
        # Trimming the control's top raises the effect.
        parts = parts[:, ::-1]
    return _Trimmed(
        parts=parts,
        is_whole=seen & ~in_fuller,
        totals=units * np.where(treated, shares, -shares) @ parts,
        always_seen=units * response.min(),
        trimmed=units * np.ptp(response),
    )


def _large_enough(cells: np.ndarray, seen: np.ndarray, treated: np.ndarray) -> np.ndarray:
    """Codes in which the cells with few outcomes in an arm are one, joined to the smallest other if still too few."""
    cells = renumber(cells + 1)
    outcomes = np.column_stack([seen & treated, seen & ~treated]) * 1.0
    fewest = sum_by(cells, outcomes).min(axis=1)
    is_small = fewest < LEAST_IN_CELL
    if not is_small.all() and outcomes[is_small[cells]].sum(axis=0).min() < LEAST_IN_CELL and is_small.any():
        is_small |= fewest == fewest[~is_small].min()
    return renumber(np.where(is_small[cells], 0, cells + 1))
