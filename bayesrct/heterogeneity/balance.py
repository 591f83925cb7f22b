"""Signs that a covariate was measured after treatment, or that the trial had clusters
or strata that were not given.
"""

import warnings

import numpy as np
from scipy import stats

from bayesrct.core.errors import PACKAGE_FOLDER, InputError, listing
from bayesrct.data.encoder import Encoder
from bayesrct.heterogeneity.design import Design
from bayesrct.heterogeneity.screening import owners_of

# Randomisation is ruled out as the cause of a pattern in one covariate if its probability is below
# this.
_IMPOSSIBLE = 1e-5
# The same for an imbalance in any of the covariates.
_UNLIKELY = 1e-3
_MAY_BE_BIASED = (
    "by more than randomisation explains, so the effects may be biased. Remove what was measured "
    "after treatment, and give the design's cluster= and strata=."
)


def refuse_consequences(columns: dict[str, np.ndarray], y: np.ndarray, design: Design) -> None:
    """Refuse the outcome under another name, and take-up.

    Adjusting for either takes the effect out of the outcome.
    """
    propensity = design.propensity()
    for name, column in columns.items():
        seen = ~np.isnan(column)
        if _same_order(column[seen], y[seen]):
            raise InputError(
                f"The covariate {name!r} puts the units in exactly the outcome's order, so it is "
                "the outcome in another form. Leave it out: only baseline covariates can be used."
            )
        _refuse_takeup(name, column, design, propensity)


def _refuse_takeup(name: str, column: np.ndarray, design: Design, propensity: np.ndarray) -> None:
    seen = ~np.isnan(column)
    of_controls = column[seen & (design.treated == 0)]
    if len(of_controls) == 0:
        pattern = "missing"
        differs = seen
    elif np.ptp(of_controls) == 0:
        pattern = "the same"
        differs = seen & (column != of_controls[0])
    else:
        return
    _, one_per_cluster = np.unique(design.cluster[differs], return_index=True)
    probability_all_treated = propensity[differs][one_per_cluster].prod()
    if probability_all_treated < _IMPOSSIBLE:
        raise InputError(
            f"The covariate {name!r} is {pattern} for every control unit, as take-up is, so it "
            "is not a baseline covariate. Leave it out. If whole groups were randomised, give "
            "them as cluster=."
        )


def _same_order(column: np.ndarray, y: np.ndarray) -> bool:
    if np.ptp(y) == 0:
        return False
    # Comparing each row with the first rules out nearly every column without sorting it.
    agreement = np.sign(column - column[0]) @ np.sign(y - y[0])
    if abs(agreement) < np.count_nonzero(y - y[0]):
        return False
    ranks = stats.rankdata(y)
    return np.array_equal(stats.rankdata(column), ranks) or np.array_equal(
        stats.rankdata(-column), ranks
    )


def warn_of_design(
    columns: dict[str, np.ndarray], encoder: Encoder, x: np.ndarray, design: Design
) -> str:
    """Warn if the design as given is not that of the data, and return the words; "" if it is.

    `columns` has screened covariates too.
    """
    markers = [name for name, column in columns.items() if _marks_clusters(column, design)]
    if markers:
        return _warn(
            f"Units that share a value of {listing(markers)} always share an arm, so they were "
            "assigned together. Unless those groups are given as cluster=, intervals are too "
            "narrow and heterogeneity may be spurious."
        )
    unbalanced = np.unique(owners_of(encoder)[_is_unbalanced(x, design)])
    return _warn_of_imbalance([encoder.codings[owner].name for owner in unbalanced])


def warn_of_columns(columns: dict[str, np.ndarray], design: Design) -> None:
    """Check columns that were no covariates, by their ranks and by where they are missing."""
    owners = []
    features = []
    for name, column in columns.items():
        ranks = stats.rankdata(column, nan_policy="omit")
        for feature in (
            np.nan_to_num(ranks, nan=np.nanmean(ranks)),
            np.isnan(column).astype(float),
        ):
            if np.ptp(feature) > 0:
                owners.append(name)
                features.append(feature)
    if features:
        is_unbalanced = _is_unbalanced(np.column_stack(features), design)
        _warn_of_imbalance(np.unique(np.array(owners)[is_unbalanced]).tolist())


def warn_of_adjustment(expected: np.ndarray, design: Design) -> str:
    """Check the outcome that the covariates predict, which adds up imbalances too small
    to show one by one.
    """
    if np.ptp(expected) > 0 and _is_unbalanced(expected[:, None], design).any():
        return _warn(
            f"The covariates predict outcomes that differ between the arms {_MAY_BE_BIASED}"
        )
    return ""


def _warn_of_imbalance(names: list[str]) -> str:
    return _warn(f"The arms differ in {listing(names)} {_MAY_BE_BIASED}") if names else ""


def _warn(words: str) -> str:
    """The words are returned too, since a result keeps them for its summary."""
    warnings.warn(words, skip_file_prefixes=(PACKAGE_FOLDER,))
    return words


def _is_unbalanced(x: np.ndarray, design: Design) -> np.ndarray:
    """Mark the features that differ between the arms by more than Hoeffding's bound allows.

    A t test would raise false alarms for a rare feature in a small arm.
    """
    w = design.centred_treatment()
    n_clusters = design.counts().sum(axis=1)[design.stratum]
    # Centring a stratum of m clusters takes 1 / m of their variance.
    inflation = np.sqrt(n_clusters / np.maximum(n_clusters - 1, 1))
    bound = np.log(2 * x.shape[1] / _UNLIKELY)
    is_unbalanced = np.empty(x.shape[1], bool)
    for at, feature in enumerate(x.T):
        scaled = (feature - feature[0]) / np.ptp(feature)
        centred = scaled - design.stratum_means(scaled)
        totals = np.bincount(design.cluster, centred * inflation)
        is_unbalanced[at] = 2 * (w @ centred) ** 2 > (totals @ totals + 1e-9) * bound
    return is_unbalanced


def _marks_clusters(column: np.ndarray, design: Design) -> bool:
    """Whether clusters that share a value always share an arm, too often for chance:
    they were assigned together.
    """
    _, first_rows = np.unique(design.cluster, return_index=True)
    is_constant_in_clusters = np.array_equal(
        column[first_rows][design.cluster], column, equal_nan=True
    )
    if not is_constant_in_clusters:
        return False
    first_rows = first_rows[~np.isnan(column[first_rows])]
    _, leaders, group = np.unique(column[first_rows], return_index=True, return_inverse=True)
    treated = design.treated[first_rows]
    if (treated[leaders][group] != treated).any():
        return False
    p = design.propensity()[first_rows]
    probability_all_follow = np.delete(np.maximum(p, 1 - p), leaders).prod()
    return bool(probability_all_follow < _IMPOSSIBLE)
