"""Compare the arms on any column, as the design calls for and with no covariates."""

from dataclasses import replace

import numpy as np
from scipy import special

from bayesrct.data.trial import Trial
from bayesrct.design_based.estimates import Estimates
from bayesrct.design_based.groups import ClustersAndPeople, renumber
from bayesrct.design_based.regression.adjustment import Regressors
from bayesrct.design_based.regression.assignment import Assignment
from bayesrct.design_based.regression.blocks import Blocks
from bayesrct.design_based.regression.effects import DesignRegression
from bayesrct.design_based.regression.least_squares import Regression
from bayesrct.design_based.regression.rank import independent_columns


def arm_means(values: np.ndarray, trial: Trial) -> np.ndarray:
    """Each arm's mean, weighted to stand for the whole trial.

    `values` has one for each of its rows, or NaN.
    """
    kept = trial.kept & ~np.isnan(values)
    assignment = Assignment.of(replace(trial, outcome=values, kept=kept))
    mass = assignment.size * Blocks.of(assignment).weights()
    return trial.arms.take(kept).means(values[kept, None], mass)[:, 0]


def arm_differences(values: np.ndarray, assignment: Assignment) -> Estimates:
    """The control arm's mean, then each treated arm's difference from it, over these rows' own
    units.

    NaN for an arm that no stratum compares with the control.
    """
    rows = len(values)
    regression = DesignRegression(values, np.zeros(rows), assignment, Regressors.none(rows))
    return regression.estimates(
        np.hstack([regression.average(arm) for arm in range(assignment.n_arms)])
    )


def score_test(
    y: np.ndarray, tested: np.ndarray, controls: np.ndarray, assignment: Assignment
) -> float:
    """The p-value of the hypothesis that the columns `tested` add nothing to `controls` in
    predicting `y`.

    It is the robust score test (Wooldridge 1991), with the design's weights and clusters. Unlike
    Wald's, it does not reject too often with many columns or rare events. NaN if there is nothing
    to test.
    """
    blocks = Blocks.of(assignment)
    regression = Regression(
        controls, levels=assignment.strata, weights=blocks.weights(), size=assignment.size
    )
    own_part = regression.residuals(tested) if tested.size else tested
    has_own_part = np.linalg.norm(own_part, axis=0) > 1e-8 * np.linalg.norm(tested, axis=0)
    if not has_own_part.any() or np.ptp(y) == 0:
        return np.nan
    scores = (regression.weights * regression.residuals(y))[:, None] * own_part[:, has_own_part]
    # A row of separate people stands for as many equal scores.
    units = ClustersAndPeople(renumber(blocks.error_clusters()), assignment.size)
    root_copies = np.sqrt(units.copies)
    scores = root_copies[:, None] * units.total(scores)
    scores = scores[:, independent_columns(scores)]
    if not 0 < scores.shape[1] < units.copies.sum():
        return np.nan
    statistic = np.sum((root_copies @ np.linalg.qr(scores)[0]) ** 2)
    return float(special.chdtrc(scores.shape[1], statistic))
