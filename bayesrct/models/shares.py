"""How the randomised units were shared between the arms, inside the groups of a factor."""

import numpy as np
from scipy import special

from bayesrct.data.frame import Grouping
from bayesrct.data.trial import Trial


def equal_shares_p_value(trial: Trial, group: Grouping, size: np.ndarray) -> float:
    """Pearson's test that every group's units, or clusters, had the same chance of each arm."""
    counts = assigned_counts(trial, group, size)
    counts = counts[counts.any(axis=1)]
    expected = np.outer(counts.sum(axis=1), counts.sum(axis=0)) / counts.sum()
    freedom = (len(counts) - 1) * (len(trial.arms) - 1)
    return float(special.chdtrc(freedom, ((counts - expected) ** 2 / expected).sum())) if freedom else 1.0


def assigned_counts(trial: Trial, strata: Grouping, size: np.ndarray) -> np.ndarray:
    """Count what was randomised, clusters or units, by stratum and arm."""
    rows = (trial.arms.codes >= 0) & (strata.codes >= 0)
    weight = np.nan_to_num(size)
    if trial.cluster is not None:
        codes = trial.cluster.codes
        members = np.bincount(codes[rows] + 1, minlength=len(trial.cluster) + 1)[codes + 1]
        # A row with no label is a unit of a site without clusters, or a row left out whose cluster is unknown.
        clustered = np.isin(strata.codes, strata.codes[codes >= 0])
        weight = np.where(codes >= 0, 1 / np.maximum(members, 1), weight * ~clustered)
    arms = len(trial.arms)
    cells = strata.codes[rows] * arms + trial.arms.codes[rows]
    return np.bincount(cells, weight[rows], len(strata) * arms).reshape(-1, arms).round()
