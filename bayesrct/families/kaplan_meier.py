"""Pseudo-values: for each unit, a number that stands in for its censored outcome in any average.

A unit starts at its arm's Kaplan-Meier estimate. At each time that it is followed through, it gains
or loses what its survival or its event changes in that expectation, divided by its probability of
not having been censored yet. So a unit's mean is right wherever that probability is (Robins and
Rotnitzky 1992). Without censoring a pseudo-value is the outcome itself. Without covariates, their
mean in a large stratum's arm is its Kaplan-Meier estimate, and their variance is Greenwood's.

Censoring has a curve of its own in each arm of each large stratum or site. The covariates multiply
its hazard.
"""

from dataclasses import dataclass

import numpy as np

from bayesrct.families.baseline import Randomised

# With fewer rows, a curve of censoring would end too early too often, so the rows share one with
# others of their arm.
ROWS_FOR_OWN_CURVE = 20
# The prior SD of the log of the relative risk of censoring, over all covariates together, and its
# bound.
_RISK_SD = 0.7
_LARGEST_LOG_RISK = 2.5
# Log risks are rounded to this, so that many rows share each curve.
_RISK_STEP = 0.05
_MOST_STEPS = 50


def pseudo_values(y: np.ndarray, rows: Randomised, horizon: float, times: np.ndarray) -> np.ndarray:
    """Those of survival past each of `times`, and last of survival time up to the
    horizon, as (row, column).
    """
    values = np.empty((len(y), len(times) + 1))
    for arm in range(len(rows.arms)):
        own = np.flatnonzero(rows.arms.codes == arm)
        followed = _Followed.of(y[own], rows.weights[own], horizon)
        sites = np.zeros(len(own), int) if rows.site is None else rows.site.codes[own]
        cells = _censoring_cells(rows.strata[own], sites)
        log_risk = _log_risk_of_censoring(followed, cells, rows.covariates[own])
        values[own] = _in_one_arm(followed, cells, log_risk, horizon, times)
    return values


@dataclass(frozen=True)
class _Followed:
    """Some rows' follow-up to the horizon. Each row ends at the time `grid[end]`."""

    grid: np.ndarray
    end: np.ndarray
    has_event: np.ndarray
    is_censored: np.ndarray
    weights: np.ndarray

    @classmethod
    def of(cls, y: np.ndarray, weights: np.ndarray, horizon: float) -> "_Followed":
        time, event = y.T
        grid, end = np.unique(np.minimum(time, horizon), return_inverse=True)
        has_event = (event == 1) & (time <= horizon)
        is_censored = (event == 0) & (time < horizon)
        return cls(grid, end, has_event, is_censored, weights / weights.mean())

    def take(self, rows: np.ndarray) -> "_Followed":
        return _Followed(
            self.grid,
            self.end[rows],
            self.has_event[rows],
            self.is_censored[rows],
            self.weights[rows],
        )

    def event_hazard(self) -> np.ndarray:
        """At each time of the grid."""
        return _share(self._ending(self.has_event), self._at_risk(1.0))

    def censoring_hazard(self, risk: np.ndarray) -> np.ndarray:
        """Breslow's, for a relative risk of one.

        An event comes before any censoring at the same time.
        """
        at_risk = self._at_risk(risk) - self._ending(self.has_event * risk)
        return _share(self._ending(self.is_censored), at_risk)

    def _ending(self, values: np.ndarray | float) -> np.ndarray:
        return np.bincount(self.end, self.weights * values, len(self.grid))

    def _at_risk(self, risk: np.ndarray | float) -> np.ndarray:
        return self._ending(risk)[::-1].cumsum()[::-1]


def _in_one_arm(
    followed: _Followed, cells: np.ndarray, log_risk: np.ndarray, horizon: float, times: np.ndarray
) -> np.ndarray:
    grid = followed.grid
    hazard = followed.event_hazard()
    survival = np.cumprod(1 - hazard)
    area_after = (survival * np.diff(grid, append=horizon))[::-1].cumsum()[::-1]
    # What an event at each time costs one who would otherwise have survived it.
    time_lost = _share(area_after, survival)
    relative_loss = _share(np.ones(len(grid)), survival)
    # The number of the grid's times up to each of `times`.
    passed = np.searchsorted(grid, times, side="right")
    curve = np.append(1.0, survival)[passed]

    values = np.empty((len(cells), len(times) + 1))
    for cell in np.unique(cells):
        in_cell = np.flatnonzero(cells == cell)
        censoring = followed.take(in_cell).censoring_hazard(np.exp(log_risk[in_cell]))
        log_uncensored = np.log(np.maximum(1 - censoring, 1e-300)).cumsum()
        log_uncensored = np.append(0.0, log_uncensored[:-1])
        for level in np.unique(log_risk[in_cell]):
            rows = in_cell[log_risk[in_cell] == level]
            own = followed.take(rows)
            # No unit stands for more than its whole cell.
            largest = np.log(followed.weights[in_cell].sum() / followed.weights[in_cell].min())
            stands_for = np.exp(np.minimum(-np.exp(level) * log_uncensored, largest))
            values[rows, :-1] = curve * (
                1 - _losses(own, hazard, relative_loss * stands_for, passed)
            )
            lost = _losses(own, hazard, time_lost * stands_for, np.array([len(grid)]))
            values[rows, -1:] = grid[0] + area_after[0] - lost
    return values


def _losses(
    followed: _Followed, hazard: np.ndarray, cost: np.ndarray, passed: np.ndarray
) -> np.ndarray:
    """The cost of each row's event less its expected cost, over the first `passed`
    times, as (row, column).
    """
    end = followed.end[:, None]
    expected = np.append(0.0, np.cumsum(hazard * cost))[np.minimum(end + 1, passed)]
    return cost[end] * (followed.has_event[:, None] & (end < passed)) - expected


def _censoring_cells(strata: np.ndarray, sites: np.ndarray) -> np.ndarray:
    """For one arm's rows: a code for each large stratum, for each large rest of a site,
    and one for all others.
    """
    cells = np.where(
        np.bincount(strata)[strata] >= ROWS_FOR_OWN_CURVE, strata, strata.max() + 1 + sites
    )
    return np.where(np.bincount(cells)[cells] >= ROWS_FOR_OWN_CURVE, cells, -1)


def _log_risk_of_censoring(
    followed: _Followed, cells: np.ndarray, covariates: np.ndarray
) -> np.ndarray:
    """Cox's regression of censoring in one arm, with a baseline for each cell and a
    normal prior on the slopes.
    """
    covariates = covariates[:, np.ptp(covariates, axis=0) > 0]
    log_risk = np.zeros(len(cells))
    if not covariates.shape[1] or not followed.is_censored.any():
        return log_risk
    # Cut at three SDs, so that no outlier sets a weight.
    x = ((covariates - covariates.mean(axis=0)) / covariates.std(axis=0)).clip(-3, 3)
    by_cell = [np.flatnonzero(cells == cell) for cell in np.unique(cells)]
    for rows in by_cell:
        x[rows] -= x[rows].mean(axis=0)

    precision = x.shape[1] / _RISK_SD**2
    slopes = np.zeros(x.shape[1])
    expected = np.empty(len(x))
    for _ in range(_MOST_STEPS):
        for rows in by_cell:
            own = followed.take(rows)
            risk = np.exp(log_risk[rows])
            hazard = own.censoring_hazard(risk)
            expected[rows] = risk * (hazard.cumsum()[own.end] - own.has_event * hazard[own.end])
        gradient = (followed.weights * (followed.is_censored - expected)) @ x - precision * slopes
        # This information ignores the baselines, so the steps are a little short.
        of_prior = precision * np.eye(len(slopes))
        information = x.T @ ((followed.weights * expected)[:, None] * x) + of_prior
        step = np.linalg.solve(information, gradient)
        length = np.abs(x @ step).max()
        slopes += step / max(length, 1.0)
        log_risk = x @ slopes
        if length < _RISK_STEP / 10:
            break
    return _RISK_STEP * np.round(log_risk.clip(-_LARGEST_LOG_RISK, _LARGEST_LOG_RISK) / _RISK_STEP)


def _share(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    """Zero where nothing is left of the whole."""
    return np.divide(part, whole, out=np.zeros(len(part)), where=whole > 1e-12)
