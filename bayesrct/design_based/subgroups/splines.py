"""The cubic spline on which the effect along a covariate is drawn.

It is chosen without the outcomes.
"""

from dataclasses import dataclass

import numpy as np

from bayesrct.design_based.analysis.sample import Sample
from bayesrct.design_based.groups import constant_inside, with_singles
from bayesrct.design_based.regression.assignment import Assignment

MOST_KNOTS = 20
# An arm needs this many units for each knot, in each site.
_UNITS_FOR_KNOT = 5
# Outside these quantiles of the covariate, few units inform the curve.
MIDDLE = (0.05, 0.95)


@dataclass(frozen=True)
class Spline:
    """A spline whose coefficients are its values at `points`.

    With two knots it is a line, and with four one cubic.
    """

    knots: np.ndarray
    points: np.ndarray

    @classmethod
    def of(cls, x: np.ndarray, count: int) -> "Spline":
        """With up to `count` knots, at equally spaced quantiles of `x`."""
        knots = np.unique(x)
        if len(knots) <= count:
            return cls(knots=knots, points=knots)
        # A value that many units share, such as zero, would otherwise take several of the knots.
        spread_out = (
            x if len(np.unique(np.quantile(x, np.linspace(0, 1, count)))) == count else knots
        )
        knots = np.quantile(spread_out, np.linspace(0, 1, count))
        # The curve is very uncertain at the extremes, so its errors are worked out further in.
        points = np.quantile(spread_out, np.linspace(0, 1, count).clip(*MIDDLE))
        return cls(knots=knots, points=points if (np.diff(points) > 0).all() else knots)

    def basis(self, x: np.ndarray) -> np.ndarray:
        """As (value, point). The row of a missing value is zero."""
        from scipy.interpolate import CubicSpline

        if len(self.knots) == 1:
            return ~np.isnan(x)[:, None] * 1.0
        by_knot = CubicSpline(self.knots, np.eye(len(self.knots)))
        return np.nan_to_num(by_knot(x)) @ np.linalg.inv(by_knot(self.points))


def default_knots(sample: Sample, x: np.ndarray) -> int:
    """A number that grows fast enough with the trial for a smooth curve's bias to stay
    small beside its error.
    """
    seen = ~np.isnan(x)
    if sample.is_of_sites(np.nan_to_num(x)):
        units = affordable = float(len(sample.site_rows()))
    else:
        units = _units_of_smallest_arm(sample.assignment.take(seen), x[seen])
        affordable = float(np.median([own for _, own in _site_units(sample, x)]))
    count = min(round(1.5 * units**0.25), affordable // _UNITS_FOR_KNOT, MOST_KNOTS)
    return max(int(count), 2)


def site_bases(sample: Sample, x: np.ndarray, count: int) -> np.ndarray:
    """Each row's values of a spline of its own site, which spans that site's range with
    the knots it can afford.
    """
    columns = np.zeros((len(x), count))
    for rows, units in _site_units(sample, x):
        knots = count if sample.site is None else np.clip(units // _UNITS_FOR_KNOT, 2, count)
        basis = Spline.of(x[rows], int(knots)).basis(x[rows])
        columns[rows, : basis.shape[1]] = basis
    return columns


def _site_units(sample: Sample, x: np.ndarray) -> list[tuple[np.ndarray, float]]:
    """For each site that has the covariate, the rows that do, and the units of its smallest arm."""
    found = []
    for rows in [np.arange(len(x))] if sample.site is None else sample.site_rows():
        seen = rows[~np.isnan(x[rows])]
        if len(seen):
            found.append((seen, _units_of_smallest_arm(sample.assignment.take(seen), x[seen])))
    return found


def _units_of_smallest_arm(assignment: Assignment, x: np.ndarray) -> float:
    """Clusters count where the covariate is one of theirs, and people otherwise."""
    is_of_clusters = constant_inside(with_singles(assignment.clusters), x[:, None]).item()
    units = assignment.randomised() if is_of_clusters else assignment.size
    by_arm = np.bincount(assignment.arms, units)
    return float(by_arm[by_arm > 0].min().round(6))
