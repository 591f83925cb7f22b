"""Signs that a covariate was measured after treatment, or that the trial had clusters or strata that were not given."""

import numpy as np
from scipy import stats

from bayesrct.core.errors import InputError
from bayesrct.core.notes import Note
from bayesrct.core.notes import heterogeneity as notes
from bayesrct.data.encoder import Encoder
from bayesrct.heterogeneity.assignment import Assignment
from bayesrct.heterogeneity.screening import owners_of

# Randomisation is ruled out as the cause of a pattern in one covariate if its probability is below this.
_IMPOSSIBLE = 1e-5
# The same for an imbalance in any of the covariates.
_UNLIKELY = 1e-3


def refuse_consequences(columns: dict[str, np.ndarray], y: np.ndarray, assignment: Assignment) -> None:
    """Refuse the outcome under another name, and take-up. Adjusting for either takes the effect out of the outcome."""
    propensity = assignment.propensity()
    for name, column in columns.items():
        seen = ~np.isnan(column)
        if _same_order(column[seen], y[seen]):
            raise InputError(
                f"The covariate {name!r} puts the units in exactly the outcome's order, so it is the outcome in "
                "another form. Leave it out: only baseline covariates can be used."
            )
        _refuse_takeup(name, column, assignment, propensity)


def _refuse_takeup(name: str, column: np.ndarray, assignment: Assignment, propensity: np.ndarray) -> None:
    seen = ~np.isnan(column)
    of_controls = column[seen & (assignment.treated == 0)]
    if len(of_controls) == 0:
        pattern = "missing"
        differs = seen
    elif np.ptp(of_controls) == 0:
        pattern = "the same"
        differs = seen & (column != of_controls[0])
    else:
        return
    _, one_per_cluster = np.unique(assignment.cluster[differs], return_index=True)
    probability_all_treated = propensity[differs][one_per_cluster].prod()
    if probability_all_treated < _IMPOSSIBLE:
        raise InputError(
            f"The covariate {name!r} is {pattern} for every control unit, as take-up is, so it is no baseline "
            "covariate. Leave it out; if whole groups were randomised, give them as cluster=."
        )


def _same_order(column: np.ndarray, y: np.ndarray) -> bool:
    if np.ptp(y) == 0:
        return False
    # Comparing each row with the first rules out nearly every column without sorting it.
    agreement = np.sign(column - column[0]) @ np.sign(y - y[0])
    if abs(agreement) < np.count_nonzero(y - y[0]):
        return False
    ranks = stats.rankdata(y)
    return np.array_equal(stats.rankdata(column), ranks) or np.array_equal(stats.rankdata(-column), ranks)


def doubt_of_design(
    columns: dict[str, np.ndarray], encoder: Encoder, x: np.ndarray, assignment: Assignment
) -> Note | None:
    """Say why the design as given is not that of the data, if it is not. `columns` has screened covariates too."""
    markers = [name for name, column in columns.items() if _marks_clusters(column, assignment)]
    if markers:
        return notes.undeclared_clusters(covariates=markers)
    unbalanced = np.unique(owners_of(encoder)[_is_unbalanced(x, assignment)])
    if len(unbalanced):
        return notes.unbalanced_covariates(covariates=[encoder.codings[owner].name for owner in unbalanced])
    return None


def doubt_of_columns(columns: dict[str, np.ndarray], assignment: Assignment) -> Note | None:
    """Check columns that were no covariates, by their ranks and by where they are missing."""
    owners = []
    features = []
    for name, column in columns.items():
        ranks = stats.rankdata(column, nan_policy="omit")
        for feature in (np.nan_to_num(ranks, nan=np.nanmean(ranks)), np.isnan(column).astype(float)):
            if np.ptp(feature) > 0:
                owners.append(name)
                features.append(feature)
    if not features:
        return None
    unbalanced = np.unique(np.array(owners)[_is_unbalanced(np.column_stack(features), assignment)])
    return notes.unbalanced_covariates(covariates=unbalanced.tolist()) if len(unbalanced) else None


def doubt_of_adjustment(expected: np.ndarray, assignment: Assignment) -> Note | None:
    """Check the outcome that the covariates predict, which adds up imbalances too small to show one by one."""
    if np.ptp(expected) > 0 and _is_unbalanced(expected[:, None], assignment).any():
        return notes.unbalanced_predictions()
    return None


def _is_unbalanced(x: np.ndarray, assignment: Assignment) -> np.ndarray:
    """Mark the features that differ between the arms by more than Hoeffding's bound allows.

    A t test would raise false alarms for a rare feature in a small arm.
    """
    w = assignment.centred_treatment()
    n_clusters = assignment.counts().sum(axis=1)[assignment.stratum]
    # Centring a stratum of m clusters takes 1 / m of their variance.
    inflation = np.sqrt(n_clusters / np.maximum(n_clusters - 1, 1))
    bound = np.log(2 * x.shape[1] / _UNLIKELY)
    is_unbalanced = np.empty(x.shape[1], bool)
    for at, feature in enumerate(x.T):
        scaled = (feature - feature[0]) / np.ptp(feature)
        centred = scaled - assignment.stratum_means(scaled)
        totals = np.bincount(assignment.cluster, centred * inflation)
        is_unbalanced[at] = 2 * (w @ centred) ** 2 > (totals @ totals + 1e-9) * bound
    return is_unbalanced


def _marks_clusters(column: np.ndarray, assignment: Assignment) -> bool:
    """Whether clusters that share a value always share an arm, too often for chance: they were assigned together."""
    _, first_rows = np.unique(assignment.cluster, return_index=True)
    is_constant_in_clusters = np.array_equal(column[first_rows][assignment.cluster], column, equal_nan=True)
    if not is_constant_in_clusters:
        return False
    first_rows = first_rows[~np.isnan(column[first_rows])]
    _, leaders, group = np.unique(column[first_rows], return_index=True, return_inverse=True)
    treated = assignment.treated[first_rows]
    if (treated[leaders][group] != treated).any():
        return False
    p = assignment.propensity()[first_rows]
    probability_all_follow = np.delete(np.maximum(p, 1 - p), leaders).prod()
    return bool(probability_all_follow < _IMPOSSIBLE)
