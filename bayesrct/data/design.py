"""The design of the trial, declared and checked once: arms, sites, strata, clusters and the rows kept."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from bayesrct.data.frame import Grouping, column, read_labels
from bayesrct.errors import InputError, LimitError, listing
from bayesrct.limits import MAX_ARMS

_NOT_ARMS = frozenset({".", "..", "?", "na", "n/a", "nan", "null", "#n/a"})


@dataclass(frozen=True)
class Design:
    """Who was assigned to what, over every row of the frame.

    Arm 0 is the control. `kept` marks the rows with both an assignment and an outcome; `grouping.take(kept)` gives
    the rows of the analysis. A cluster code of -1 is a unit of a site that randomised individuals.
    """

    arms: Grouping
    kept: np.ndarray
    site: Grouping | None = None
    strata: Grouping | None = None
    cluster: Grouping | None = None

    def left_out(self, sizes: np.ndarray | None = None) -> dict[str, int]:
        """Count the units left out: by arm for a missing outcome, then those with no assignment."""
        lost = ~self.kept
        weights = None if sizes is None else np.nan_to_num(sizes[lost])
        counts = np.bincount(self.arms.codes[lost] + 1, weights, len(self.arms) + 1)
        by_arm = {str(label): int(count) for label, count in zip(self.arms.labels, counts[1:], strict=True)}
        return {**by_arm, "no assignment": int(counts[0])}


def read_arms(frame: pd.DataFrame, treatment: str, control: object = None) -> Grouping:
    """Read the assignment column, with the control arm first."""
    arms = read_labels(column(frame, treatment, "treatment="), keep_marks=True)
    names = [str(label).casefold() for label in arms.labels]
    if marks := [label for label, name in zip(arms.labels, names, strict=True) if name in _NOT_ARMS]:
        raise InputError(f"Column {treatment!r} has {listing(marks)} among its arms. Set those cells to missing.")
    if len(arms) < 2:
        raise InputError(f"Column {treatment!r} has one arm only ({listing(arms.labels)}); a trial needs two or more.")
    if len(arms) > MAX_ARMS:
        raise LimitError(
            f"Column {treatment!r} has {len(arms):,} distinct values ({listing(arms.labels, 4)}); the limit is "
            f"{MAX_ARMS} arms. Give the column of random assignment as treatment=."
        )
    keys = [_arm_key(label) for label in arms.labels]
    if len(set(keys)) < len(keys):
        raise InputError(f"Column {treatment!r} spells one arm in several ways: {listing(arms.labels)}. Use one.")
    if control is None:
        if set(keys) != {0.0, 1.0}:
            raise InputError(
                f"Column {treatment!r} has the arms {listing(arms.labels)}. Say which is the control, with control=."
            )
        control = 0
    if _arm_key(control) not in keys:
        raise InputError(f"control={control!r} is not an arm of {treatment!r}, which has {listing(arms.labels)}.")
    first = keys.index(_arm_key(control))
    order = np.array([first, *(arm for arm in range(len(arms)) if arm != first)])
    return Grouping(arms.name, np.append(np.argsort(order), -1)[arms.codes], arms.labels[order])


def _arm_key(label: object) -> float | str:
    """Let 1, 1.0, "1" and True name the same arm."""
    text = str(label).strip().casefold()
    number = pd.to_numeric({"false": "0", "true": "1"}.get(text, text), errors="coerce")
    return text if pd.isna(number) else float(number)


def read_design(
    frame: pd.DataFrame,
    observed: np.ndarray,
    *,
    treatment: str = "treat",
    control: object = None,
    cluster: str | None = None,
    strata: str | None = None,
) -> Design:
    """Read and check the design of a trial without sites. `observed` marks the rows that have an outcome."""
    arms = read_arms(frame, treatment, control)
    blocks, clusters = (
        None if name is None else read_labels(column(frame, name, role))
        for name, role in ((strata, "strata="), (cluster, "cluster="))
    )
    return check_design(Design(arms, observed & (arms.codes >= 0), strata=blocks, cluster=clusters))


def check_design(design: Design) -> Design:
    """Refuse a design that can't be that of a randomised trial."""
    arms, kept = design.arms, design.kept
    absent = np.bincount(arms.codes[kept], minlength=len(arms)) == 0
    if absent.any():
        raise InputError(
            f"No row of the arm {listing(arms.labels[absent])} in {arms.name!r} has an outcome. "
            "Drop that arm's rows; two arms or more must remain."
        )
    if design.site is not None:
        check_labelled(design.site, kept, None)
    for group in (design.strata, design.cluster):
        if group is not None:
            check_labelled(group, kept, design.site)
    if design.cluster is not None:
        _check_clusters(design, design.cluster)
    return design


def check_labelled(group: Grouping, kept: np.ndarray, site: Grouping | None) -> None:
    """Refuse gaps in an identifier, unless a whole site goes without it."""
    gaps = kept & (group.codes < 0)
    where = ""
    if site is not None and (kept & ~gaps).any():
        gaps &= np.isin(site.codes, site.codes[kept & ~gaps])
        where = f" of the site {listing(site.labels[np.unique(site.codes[gaps])])}"
    if gaps.any():
        raise InputError(
            f"Column {group.name!r} is missing in {gaps.sum():,} rows{where} that have an outcome and an arm. "
            "Fill in their labels, or drop those rows."
        )


def _check_clusters(design: Design, cluster: Grouping) -> None:
    arms = design.arms
    assigned = arms.codes >= 0
    clusters = cluster.take(assigned)
    mixed = clusters.varies(arms.codes[assigned])
    if mixed.any():
        raise InputError(
            f"The treatment {arms.name!r} varies inside the cluster {listing(clusters.labels[mixed], 4)} of "
            f"{cluster.name!r}, so those clusters were not the unit of randomisation. If their labels repeat "
            "between strata, make them unique; if units were randomised inside them, pass the column as strata=."
        )
    clusters, arm_of_row = cluster.take(design.kept), arms.codes[design.kept]
    units = np.append(clusters.per_group(arm_of_row), arm_of_row[clusters.codes < 0])
    lone = np.bincount(units, minlength=len(arms)) < 2
    if lone.any():
        raise InputError(
            f"The arm {listing(arms.labels[lone])} has only one cluster of {cluster.name!r}, so its effect can't be "
            "told from that cluster's own level. Each arm needs two clusters or more."
        )
    if design.strata is not None:
        split = clusters.varies(design.strata.codes[design.kept])
        if split.any():
            raise InputError(
                f"The cluster {listing(clusters.labels[split], 4)} of {cluster.name!r} lies in several strata of "
                f"{design.strata.name!r}. Make the clusters' labels unique, or use that column as a covariate."
            )
