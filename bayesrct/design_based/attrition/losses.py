"""Who was lost: the share of each arm, and whether the arms lost different kinds of units."""

from typing import Any

import numpy as np
import pandas as pd

from bayesrct.core.limits import MAX_COLUMNS
from bayesrct.data.covariates import Covariates
from bayesrct.data.grouping import Grouping
from bayesrct.data.terms import Variable
from bayesrct.data.trial import Trial
from bayesrct.design_based.estimates import Estimates
from bayesrct.design_based.regression.assignment import Assignment
from bayesrct.design_based.regression.differences import arm_differences, arm_means, score_test

# In standard errors.
_BEYOND_CHANCE = 3.0


def is_missing_if_lost(missing: np.ndarray, lost: np.ndarray) -> bool:
    """Whether the lost lack a column far more often than the rest, as they would one
    that was measured later.
    """
    if lost.all() or not lost.any():
        return False
    difference = missing[lost].mean() - missing[~lost].mean()
    return bool(
        difference > _BEYOND_CHANCE * missing.std() * np.sqrt(1 / lost.sum() + 1 / (~lost).sum())
    )


def shares_lost(trial: Trial) -> np.ndarray:
    """Of each arm's units, or of the population that their weights describe."""
    everyone = trial.of_all_randomised()
    rows = everyone.kept
    return trial.arms.take(rows).means(1.0 * trial.lost[rows, None], everyone.sampled[rows])[:, 0]


def weight_of_lost(trial: Trial) -> np.ndarray:
    """How much the lost count in each arm's mean, in which a stratum counts by all its
    units and not by that arm's.
    """
    if trial.unplaced() is not None:
        return shares_lost(trial)
    return arm_means(1.0 * trial.lost, trial.of_all_randomised())


def differences_in_loss(trial: Trial) -> Estimates:
    """The control arm's share lost, then each treated arm's less that, compared inside strata."""
    everyone = trial.of_all_randomised()
    return arm_differences(1.0 * trial.lost[everyone.kept], Assignment.of(everyone))


def selection_p_value(trial: Trial) -> float:
    """Test that the covariates predict loss alike in all arms."""
    everyone = trial.of_all_randomised()
    rows = everyone.analysed
    frame = pd.DataFrame({name: _as_column(values) for name, values in rows.covariates.items()})
    # A column that no lost unit has was not measured at baseline.
    names = [
        name
        for name in rows.covariates
        if frame[name][rows.lost].notna().any() and _fits(frame[name])
    ]
    if not names:
        return np.nan
    covariates = Covariates(frame, rows.sampled)
    x = covariates.matrix([(Variable.of_column(name),) for name in names]).values
    x = np.hstack([x, covariates.indicator_matrix().values])
    x -= x.mean(axis=0)
    arms = 1.0 * (rows.arms.codes[:, None] == np.arange(1, len(rows.arms)))
    by_arm = np.hstack([x * arm[:, None] for arm in arms.T])
    return score_test(1.0 * rows.lost, by_arm, np.hstack([arms, x]), Assignment.of(everyone))


def _as_column(values: np.ndarray | Grouping) -> Any:
    if isinstance(values, Grouping):
        return pd.Categorical.from_codes(
            values.codes, pd.Index([f"level {at}" for at in range(len(values))])
        )
    return values


def _fits(values: pd.Series) -> bool:
    return (
        not isinstance(values.dtype, pd.CategoricalDtype)
        or len(values.cat.categories) <= MAX_COLUMNS
    )
