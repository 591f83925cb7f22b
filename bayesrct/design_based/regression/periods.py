"""The weights and covariates with which the design's regression compares the arms of a rollout
inside each period.

A period's treated and untreated clusters are both random samples of their strata, so their
difference needs no model of trends or of how the effect builds. Outcomes from before each start
make it more precise (Roth and Sant'Anna 2023).
"""

import numpy as np

from bayesrct.data.sequences import Sequences
from bayesrct.design_based.groups import renumber, sum_by


def dummies(codes: np.ndarray) -> np.ndarray:
    """A column for each code that occurs, but the lowest."""
    return 1.0 * (codes[:, None] == np.unique(codes)[1:])


def period_weights(sequences: Sequences, mass: np.ndarray) -> np.ndarray:
    """One over the share of each row's arm in its stratum and period, scaled so that
    each arm has the period's mass.
    """
    treated = sequences.exposure > 0
    cells = renumber(sequences.cells)
    parts = 2 * cells + treated
    first_rows = np.unique(
        sequences.unit * sequences.arms.shape[1] + sequences.period, return_index=True
    )[1]
    weights = np.bincount(cells[first_rows])[cells] / np.bincount(parts[first_rows])[parts]
    period = sequences.period
    arm = 2 * period + treated
    return weights * sum_by(period, mass)[period] / sum_by(arm, mass * weights)[arm]


def earlier_means(sequences: Sequences, among: np.ndarray) -> np.ndarray:
    """Each unit's mean outcome before each period, as (unit, period); zero where it has none.

    It is centred inside each stratum on the units marked in `among`, which has the same shape.
    """
    seen = ~np.isnan(sequences.means)
    # Each period's own level goes first, so that a unit which missed one is not moved by the trend.
    departures = _centred(np.nan_to_num(sequences.means), seen & among, sequences.blocks)
    periods = seen.cumsum(axis=1) - seen
    means = (departures.cumsum(axis=1) - departures) / np.maximum(periods, 1)
    return _centred(means, among & (periods > 0), sequences.blocks)


def earlier_outcome(sequences: Sequences, mass: np.ndarray) -> np.ndarray:
    """One covariate of outcomes that no treatment has touched, whose mean differs between the arms
    by chance alone.

    A treated row has its unit's mean before its own start. An untreated row has its unit's mean
    before each start of those that it is compared with, in their proportions.
    """
    periods = sequences.arms.shape[1]
    earlier = earlier_means(sequences, among=sequences.start[:, None] >= np.arange(periods))
    treated = sequences.exposure > 0
    start = np.minimum(sequences.start[sequences.unit], periods - 1)
    cells = renumber(sequences.cells)
    shares = np.zeros((cells.max() + 1, periods))
    np.add.at(shares, (cells, start), mass * treated)
    shares /= np.maximum(shares.sum(axis=1, keepdims=True), np.finfo(float).tiny)
    of_untreated = sum(shares[cells, at] * earlier[sequences.unit, at] for at in range(periods))
    return np.where(treated, earlier[sequences.unit, start], of_untreated)


def exposure_contrasts(sequences: Sequences, mass: np.ndarray) -> np.ndarray:
    """How the treated rows differ in exposure.

    They leave the effect as it is, and its growth out of its error.
    """
    treated = sequences.exposure > 0
    columns = dummies(sequences.exposure)[:, 1:]
    mean_if_treated = np.average(columns[treated], axis=0, weights=mass[treated])
    return (columns - mean_if_treated) * treated[:, None]


def _centred(values: np.ndarray, used: np.ndarray, blocks: np.ndarray) -> np.ndarray:
    means = sum_by(blocks, values * used) / np.maximum(sum_by(blocks, 1.0 * used), 1)
    return (values - means[blocks]) * used
