"""The randomisation test of a rollout or a crossover, which deals the sequences out again.

Sequences are exchanged inside strata, between units that were seen in the same periods.
"""

import numpy as np

from bayesrct.core.limits import check_cells
from bayesrct.data.sequences import Sequences
from bayesrct.design_based.groups import renumber
from bayesrct.design_based.randomisation.statistics import Measured
from bayesrct.design_based.regression.least_squares import Regression
from bayesrct.design_based.regression.periods import earlier_means

_BATCH = 200_000


def sequence_statistics(
    outcome: Measured, sequences: Sequences, *, redraws: int, rng: np.random.Generator
) -> np.ndarray:
    """Studentised differences from the control, as (draw, treated arm). Draw 0 is the trial's own.

    `sequences` has the rows of `outcome`.
    """
    levels = renumber(sequences.cells)
    adjusting = outcome.x[:, ~outcome.shrunk]
    residuals = Regression(adjusting, levels=levels, weights=outcome.weights).residuals(outcome.y)
    totals, mass = np.zeros((2, *sequences.arms.shape))
    np.add.at(totals, (sequences.unit, sequences.period), outcome.weights * residuals)
    np.add.at(mass, (sequences.unit, sequences.period), outcome.weights)
    if sequences.is_rollout:
        values, contrasts = _inside_periods(sequences, totals, mass)
    else:
        values, contrasts = _inside_units(sequences, totals, mass)

    pattern = np.column_stack(
        [sequences.blocks, mass > 0, sequences.arms < 0, np.isnan(sequences.means)]
    )
    alike = np.unique(pattern, axis=0, return_inverse=True)[1].ravel()
    order = np.argsort(alike, kind="stable")
    units = np.arange(len(order))
    statistics = np.empty((redraws + 1, len(contrasts)))
    batch = max(_BATCH // len(order), 1)
    for arm, contrast in enumerate(contrasts):
        distinct, own = np.unique(contrast[order], axis=0, return_inverse=True)
        check_cells(
            len(order) * len(distinct),
            "The units' scores under each sequence",
            "Use fewer periods.",
        )
        scores = values[order] @ distinct.T
        statistics[0, arm] = _studentised(scores[units, own.ravel()])
        for start in range(1, redraws + 1, batch):
            count = min(batch, redraws + 1 - start)
            dealt = np.argsort(alike[order] + rng.random((count, len(order))), axis=1)
            statistics[start : start + count, arm] = _studentised(scores[units, own.ravel()[dealt]])
    return statistics


def _studentised(scores: np.ndarray) -> np.ndarray:
    spread = np.linalg.norm(scores, axis=-1)
    return scores.sum(axis=-1) / np.where(spread > 0, spread, 1.0)


def _inside_units(
    sequences: Sequences, totals: np.ndarray, mass: np.ndarray
) -> tuple[np.ndarray, list[np.ndarray]]:
    """Each unit's totals around its own mean, and for each arm the weights that compare
    it with the control.
    """
    own_mass = np.maximum(mass.sum(axis=1, keepdims=True), np.finfo(float).tiny)
    own_mean = totals.sum(axis=1, keepdims=True) / own_mass
    in_arm = [(sequences.arms == arm) & (mass > 0) for arm in range(sequences.arms.max() + 1)]
    control, *treated = (
        marks / np.maximum(marks.sum(axis=1, keepdims=True), 1) for marks in in_arm
    )
    contrasts = [
        (one - control) * (one.any(axis=1) & control.any(axis=1))[:, None] for one in treated
    ]
    return totals - mass * own_mean, contrasts


def _inside_periods(
    sequences: Sequences, totals: np.ndarray, mass: np.ndarray
) -> tuple[np.ndarray, list[np.ndarray]]:
    """Each unit's totals and then its earlier means, with their weights in the
    rollout's estimate.
    """
    periods = np.arange(totals.shape[1])
    analysed = mass > 0
    counts = np.maximum(sequences.counts(), 1)[sequences.blocks]
    treated = analysed * (sequences.arms > 0) * counts.sum(axis=2) / counts[..., 1]
    untreated = analysed * (sequences.arms == 0) * counts.sum(axis=2) / counts[..., 0]

    # The slope is fitted without the arms, so it is the same in every redraw.
    earlier = earlier_means(sequences, among=np.ones(totals.shape, dtype=bool))
    slope = (earlier * totals).sum() / ((earlier**2 * analysed).sum() or np.inf)
    starts = sequences.start[:, None] == periods
    of_earlier = starts * treated.sum(axis=1, keepdims=True)
    for block in np.unique(sequences.blocks):
        own = sequences.blocks == block
        shares = treated[own].T @ starts[own]
        of_earlier[own] -= untreated[own] @ (
            shares / np.maximum(shares.sum(axis=1, keepdims=True), 1)
        )
    return np.hstack([totals, slope * earlier]), [np.hstack([treated - untreated, -of_earlier])]
