"""How the randomised units were shared between the arms, inside the groups of a factor."""

from dataclasses import replace

import numpy as np
from scipy import special

from bayesrct.data.grouping import Grouping
from bayesrct.data.trial import Trial
from bayesrct.design_based.groups import renumber, sum_by
from bayesrct.design_based.regression.assignment import by_stratum_and_arm


def equal_shares_p_value(trial: Trial, group: Grouping, given: Grouping | None = None) -> float:
    """Pearson's test that each arm was as probable in every group, inside those `given`.

    It counts clusters.
    """
    cells = group if given is None else crossed(given, group)
    counts = assigned_counts(trial, cells)
    outer = np.zeros(len(cells), int) if given is None else cells.per_group(given.codes)
    used = counts.any(axis=1)
    counts = counts[used]
    outer = renumber(outer[used])
    by_arm = sum_by(outer, counts)
    total = by_arm.sum(axis=1, keepdims=True)
    expected = counts.sum(axis=1, keepdims=True) * (by_arm / total)[outer]
    # Under randomisation the statistic's mean is n / (n - 1) times its degrees of freedom, which
    # tells in small strata.
    squares = (counts - expected) ** 2 * (1 - 1 / total)[outer]
    df = (np.bincount(outer) - 1) @ ((by_arm > 0).sum(axis=1) - 1)
    statistic = (squares[expected > 0] / expected[expected > 0]).sum()
    return float(special.chdtrc(df, statistic)) if df else 1.0


def crossed(outer: Grouping, inner: Grouping) -> Grouping:
    """The groups that share a label of both."""
    labelled = replace(inner, codes=np.where(outer.codes < 0, -1, inner.codes))
    return replace(labelled.within(outer), name=f"{outer.name}:{inner.name}")


def assigned_counts(trial: Trial, strata: Grouping) -> np.ndarray:
    """Count what was randomised, clusters or units, by stratum and arm."""
    rows = (trial.arms.codes >= 0) & (strata.codes >= 0)
    weight = trial.counts
    if trial.cluster is not None:
        codes = trial.cluster.codes
        members = np.bincount(codes[rows] + 1, minlength=len(trial.cluster) + 1)[codes + 1]
        # A row with no label is a unit of a site without clusters, or a row left out whose cluster
        # is unknown.
        clustered = np.isin(strata.codes, strata.codes[codes >= 0])
        weight = np.where(codes >= 0, 1 / np.maximum(members, 1), weight * ~clustered)
    counts = by_stratum_and_arm(
        strata.codes[rows], trial.arms.codes[rows], weight[rows], len(trial.arms)
    )
    return np.pad(counts.round(), ((0, len(strata) - len(counts)), (0, 0)))
