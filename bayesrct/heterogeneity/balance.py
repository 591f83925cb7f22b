"""Signs that a covariate was measured after treatment, or that the trial had clusters or strata that were not given."""

import numpy as np
from scipy import stats

from bayesrct.data.encoder import Encoder
from bayesrct.errors import InputError, listing
from bayesrct.heterogeneity.assignment import Assignment
from bayesrct.heterogeneity.screening import owners_of

# The most that chance alone may explain of a pattern in one covariate, and of an imbalance in any of them.
_IMPOSSIBLE, _UNLIKELY = 1e-5, 1e-3
_BIASED = (
    "by more than randomisation explains, so the effects may be biased. Remove what was measured after treatment, "
    "and give the design's cluster= and strata=."
)


def refuse_consequences(columns: dict[str, np.ndarray], y: np.ndarray, assignment: Assignment) -> None:
    """Refuse the outcome under another name, and take-up. Adjusting for either takes the effect out of the outcome."""
    control, p = assignment.treated == 0, assignment.propensity()
    for name, column in columns.items():
        seen = ~np.isnan(column)
        if _same_order(column[seen], y[seen]):
            raise InputError(
                f"The covariate {name!r} puts the units in exactly the outcome's order, so it is the outcome in "
                "another form. Remove it from the formula, which lists baseline covariates only."
            )
        base = column[seen & control]
        if len(base) and np.ptp(base) > 0:
            continue
        differs = seen & (column != base[0]) if len(base) else seen
        if p[differs][np.unique(assignment.cluster[differs], return_index=True)[1]].prod() < _IMPOSSIBLE:
            raise InputError(
                f"The covariate {name!r} is {'the same' if len(base) else 'missing'} for every control unit, as "
                "take-up is, so it is no baseline covariate. Remove it from the formula; if whole groups were "
                "randomised, give them as cluster=."
            )


def doubts(columns: dict[str, np.ndarray], encoder: Encoder, x: np.ndarray, assignment: Assignment) -> str:
    """Say why the design as given is not that of the data, if it is not. `columns` has screened covariates too."""
    if markers := [name for name, column in columns.items() if _marks_clusters(column, assignment)]:
        return (
            f"Units that share a value of {listing(markers)} always share an arm, so they were assigned together. "
            "Unless those groups are given as cluster=, intervals are too narrow and heterogeneity may be spurious."
        )
    if unbalanced := [encoder.codings[owner].name for owner in _unbalanced(x, owners_of(encoder), assignment)]:
        return f"The arms differ in {listing(unbalanced)} {_BIASED}"
    return ""


def doubts_of_adjustment(expected: np.ndarray, assignment: Assignment) -> str:
    """Check the outcome that the covariates predict, which adds up imbalances too small to show one by one."""
    if np.ptp(expected) > 0 and _unbalanced(expected[:, None], np.zeros(1, int), assignment):
        return f"The covariates predict outcomes that differ between the arms {_BIASED}"
    return ""


def _unbalanced(x: np.ndarray, owners: np.ndarray, assignment: Assignment) -> list[int]:
    w, stratum = assignment.contrast()[0], assignment.stratum
    sizes, unbalanced = np.bincount(stratum), set()
    clusters = assignment.counts().sum(axis=1)[stratum]
    # Centring a stratum of m clusters takes 1 / m of their variance.
    inflation = np.sqrt(clusters / np.maximum(clusters - 1, 1))
    for owner, feature in zip(owners, x.T, strict=True):
        shifted = (feature - feature[0]) / np.ptp(feature)
        centred = shifted - (np.bincount(stratum, shifted) / sizes)[stratum]
        totals = np.bincount(assignment.cluster, centred * inflation)
        # Hoeffding's bound, since a t test raises false alarms for a rare feature in a small arm.
        if 2 * (w @ centred) ** 2 > (totals @ totals + 1e-9) * np.log(2 * len(owners) / _UNLIKELY):
            unbalanced.add(owner)
    return sorted(unbalanced)


def _marks_clusters(column: np.ndarray, assignment: Assignment) -> bool:
    """Whether clusters that share a value always share an arm, too often for chance: they were assigned together."""
    first = np.unique(assignment.cluster, return_index=True)[1]
    if not np.array_equal(column[first][assignment.cluster], column, equal_nan=True):
        return False
    first = first[~np.isnan(column[first])]
    _, leader, group = np.unique(column[first], return_index=True, return_inverse=True)
    treated = assignment.treated[first]
    if (treated[leader][group] != treated).any():
        return False
    p = assignment.propensity()[first]
    return bool(np.delete(np.maximum(p, 1 - p), leader).prod() < _IMPOSSIBLE)


def _same_order(column: np.ndarray, y: np.ndarray) -> bool:
    if np.ptp(y) == 0 or abs(np.sign(column - column[0]) @ np.sign(y - y[0])) < np.count_nonzero(y - y[0]):
        return False
    ranks = stats.rankdata(y)
    return any(np.array_equal(stats.rankdata(sign * column), ranks) for sign in (1, -1))
