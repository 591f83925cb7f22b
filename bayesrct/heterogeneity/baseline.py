"""Predict each unit's outcome from other blocks alone, which takes noise out of every test."""

import numpy as np
from scipy import optimize

from bayesrct.design_based.groups import per_group, sum_by
from bayesrct.heterogeneity.design import Design
from bayesrct.heterogeneity.trees import Grower

# With fewer clusters in an arm, a stratum's level would be mostly noise.
_CLUSTERS_FOR_LEVEL = 5
_RIDGE_SPLITS = 8
# Forests and ridges shrink, so a prediction may deserve more than its face value, but not much
# more.
_LARGEST_COEFFICIENT = 2.0


def fit_baseline(
    x: np.ndarray,
    bins: np.ndarray,
    y: np.ndarray,
    design: Design,
    *,
    grower: Grower,
    n_trees: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """The best blend of the stratum's level, a regression forest and a ridge
    regression, up to a constant.
    """
    # With the average effect left in, covariates that mark a cluster would let the predictions
    # learn its arm.
    _, rough_effect = design.level(y)
    y = y - rough_effect * design.centred_treatment()
    y = y - y.mean()
    level = _level_of_others(y, design)

    blocks = design.blocks()
    grown = grower.grow(bins, blocks, y - level, n_trees=n_trees, rng=rng)
    forest = grower.means(grown.trees, bins, blocks, grown.in_bag)
    ridge = _held_out_ridge(x, y - level, design, rng)

    predictions = np.column_stack([level, forest, ridge])
    predictions -= predictions.mean(axis=0)
    return predictions @ _blend(predictions, y, design)


def calibrated_moderation(cate: np.ndarray, y: np.ndarray, design: Design) -> np.ndarray:
    """Held-out effects less their mean, shrunk as far as that helps to predict `y`, the
    outcome less its baseline.
    """
    departures = np.nan_to_num(cate - np.nanmean(cate))
    w = design.centred_treatment()
    level, rough_effect = design.level(y)
    (slope,) = _blend((w * departures)[:, None], y - level - rough_effect * w, design)
    return slope * departures


def _blend(predictions: np.ndarray, y: np.ndarray, design: Design) -> np.ndarray:
    """The coefficients of weighted least squares, none of them negative."""
    root_weights = np.sqrt(design.population_shares())
    fit = optimize.lsq_linear(
        root_weights[:, None] * predictions,
        root_weights * y,
        bounds=(0, _LARGEST_COEFFICIENT),
        method="bvls",
    )
    return fit.x


def _level_of_others(y: np.ndarray, design: Design) -> np.ndarray:
    """(1 - p) times the mean of the stratum's other treated clusters, plus p times that of its
    other controls.

    Its expectation is the same whichever arm the unit is in (Wu and Gagnon-Bartsch 2018), which a
    plain mean's is not.
    """
    counts = design.counts()
    if len(counts) == 1:
        return np.zeros(len(y))
    cluster_means = sum_by(design.cluster, y) / np.bincount(design.cluster)
    cell = per_group(design.cluster, design.cell)
    totals = np.bincount(cell, cluster_means, counts.size).reshape(counts.shape)

    is_own_arm = np.eye(2)[design.treated]
    others_total = totals[design.stratum] - is_own_arm * cluster_means[design.cluster, None]
    n_others = counts[design.stratum] - is_own_arm
    control_mean, treated_mean = (others_total / np.maximum(n_others, 1)).T
    p = design.propensity()
    has_level = design.smaller_arm()[design.stratum] >= _CLUSTERS_FOR_LEVEL
    return np.where(has_level, (1 - p) * treated_mean + p * control_mean, 0.0)


def _held_out_ridge(
    x: np.ndarray, y: np.ndarray, design: Design, rng: np.random.Generator
) -> np.ndarray:
    """Each unit's mean prediction from the other half. Trees fit straight lines poorly."""
    x = (x - x.mean(axis=0)) / x.std(axis=0)
    # The penalty of a prior under which the covariates explain half the variance.
    penalty = x.shape[1] * np.eye(x.shape[1])
    total = np.zeros(len(y))
    for _ in range(_RIDGE_SPLITS):
        fold = design.split(2, rng)
        for half in (0, 1):
            known = x[fold != half]
            known -= known.mean(axis=0)
            slopes = np.linalg.solve(known.T @ known + penalty, known.T @ y[fold != half])
            # One outlier among the covariates must not make a wild prediction.
            total[fold == half] += (x[fold == half] @ slopes).clip(y.min(), y.max())
    return total / _RIDGE_SPLITS
