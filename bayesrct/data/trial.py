"""The trial, read and checked once: every randomised row, with its outcome, arm, site, stratum and cluster."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from bayesrct.data.arms import read_arms
from bayesrct.data.covariates import read_outcome
from bayesrct.data.frame import Grouping, column, read_labels
from bayesrct.data.terms import COUNT_PAIRS, Formula, Variable
from bayesrct.data.units import Units
from bayesrct.errors import InputError, listing


@dataclass(frozen=True)
class Trial:
    """Who was assigned to what, and what came of it, over every row of the frame.

    Attributes
    ----------
    outcome
        NaN where it is missing. For `p(events, n)` and `cbind(events, others)`, the events; in a model, their share.
    arms
        Arm 0 is the control, and -1 is no assignment.
    kept
        Marks the rows analysed: those with an assignment and an outcome. `grouping.take(kept)` gives their groups.
    units
        The frame's index.
    site, strata, cluster
        Those of the randomisation. A cluster code of -1 is a unit of a site that randomised individuals.
    size
        The units that each row stands for, if the rows are cell summaries.
    trials
        The number of trials that each row's events came from.
    offset
        The sum of the formula's `offset()` terms.
    """

    outcome: np.ndarray
    arms: Grouping
    kept: np.ndarray
    units: Units
    site: Grouping | None = None
    strata: Grouping | None = None
    cluster: Grouping | None = None
    size: np.ndarray | None = None
    trials: np.ndarray | None = None
    offset: np.ndarray | None = None

    def with_sizes(self, size: np.ndarray) -> "Trial":
        """The trial whose rows are cells of these sizes. An empty cell is not analysed."""
        return replace(self, size=size, kept=self.kept & (size > 0))

    def analysed(self) -> "Trial":
        """The trial of the rows analysed alone. If that is every row, it shares this one's arrays."""
        if self.kept.all():
            return self

        def rows_of(values: np.ndarray | None) -> np.ndarray | None:
            return None if values is None else values[self.kept]

        def groups_of(group: Grouping | None) -> Grouping | None:
            return None if group is None else group.take(self.kept)

        return Trial(
            outcome=self.outcome[self.kept],
            arms=self.arms.take(self.kept),
            kept=self.kept[self.kept],
            units=Units(self.units.names, tuple(level[self.kept] for level in self.units.levels)),
            site=groups_of(self.site),
            strata=groups_of(self.strata),
            cluster=groups_of(self.cluster),
            size=rows_of(self.size),
            trials=rows_of(self.trials),
            offset=rows_of(self.offset),
        )

    def left_out(self) -> dict[str, int]:
        """Count the units left out: by arm for a missing outcome, then those with no assignment."""
        lost = ~self.kept
        weights = None if self.size is None else self.size[lost]
        counts = np.bincount(self.arms.codes[lost] + 1, weights, len(self.arms) + 1)
        by_arm = {str(label): int(count) for label, count in zip(self.arms.labels, counts[1:], strict=True)}
        return {**by_arm, "no assignment": int(counts[0])}


def read_trial(
    formula: Formula,
    frame: pd.DataFrame,
    *,
    treatment: str = "treat",
    control: object = None,
    cluster: str | None = None,
    strata: str | None = None,
    of_cells: bool = False,
) -> Trial:
    """Read a trial with the groups that are declared. Pass it to `check_trial` once it has all its groups."""
    arms = read_arms(frame, treatment, control, of_cells=of_cells)
    if arms.name in formula.outcome.columns:
        raise InputError(f"The treatment {arms.name!r} can't be part of the outcome.")
    trials = None
    if formula.outcome.function in COUNT_PAIRS:
        outcome, trials = _read_counts(formula.outcome, frame)
    else:
        outcome = read_outcome(formula.outcome, frame)
    kept = ~np.isnan(outcome) & (arms.codes >= 0)
    return Trial(
        outcome=outcome,
        arms=arms,
        kept=kept,
        units=Units.of(frame.index),
        strata=None if strata is None else read_labels(column(frame, strata, "strata=")),
        cluster=None if cluster is None else read_labels(column(frame, cluster, "cluster=")),
        trials=trials,
        offset=_read_offset(formula.offsets, frame, kept) if formula.offsets else None,
    )


def _read_counts(pair: Variable, frame: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """The events and the trials. A row that lacks either, or has no trials, has no outcome."""
    events = read_outcome(pair.members[0], frame)
    trials = read_outcome(pair.members[1], frame)
    if pair.function == "cbind":
        trials = events + trials
    known = ~np.isnan(events) & ~np.isnan(trials)
    invalid = known & ((events < 0) | (events > trials) | (events % 1 != 0) | (trials % 1 != 0))
    if invalid.any():
        raise InputError(
            f"{pair.name!r} needs whole numbers of events, from zero up to the number of trials, but the rows "
            f"{listing(frame.index[invalid])} have others. Correct them, or set them to missing."
        )
    return np.where(known & (trials > 0), events, np.nan), trials


def _read_offset(offsets: tuple[Variable, ...], frame: pd.DataFrame, kept: np.ndarray) -> np.ndarray:
    """Only the rows analysed need one: a unit that was lost may have no exposure, whose log is undefined."""
    total = np.where(kept, 0.0, np.nan)
    for offset in offsets:
        values = read_outcome(offset, frame[kept])
        if np.isnan(values).any():
            raise InputError(
                f"offset({offset.name}) is missing in the rows {listing(frame.index[kept][np.isnan(values)])}, which "
                "have an outcome. Fill it in, or drop those rows."
            )
        total[kept] += values
    return total


def check_trial(trial: Trial) -> Trial:
    """Refuse a design that can't be that of a randomised trial."""
    arms, kept = trial.arms, trial.kept
    absent = np.bincount(arms.codes[kept], minlength=len(arms)) == 0
    if absent.any():
        raise InputError(
            f"No row of the arm {listing(arms.labels[absent])} in {arms.name!r} has an outcome. "
            "Drop that arm's rows; two arms or more must remain."
        )
    if trial.site is not None:
        check_labelled(trial.site, kept, None)
    for group in (trial.strata, trial.cluster):
        if group is not None:
            check_labelled(group, kept, trial.site)
    if trial.cluster is not None:
        _check_clusters(trial, trial.cluster)
    return trial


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


def _check_clusters(trial: Trial, cluster: Grouping) -> None:
    arms = trial.arms
    assigned = arms.codes >= 0
    clusters = cluster.take(assigned)
    mixed = clusters.varies(arms.codes[assigned])
    if mixed.any():
        raise InputError(
            f"The treatment {arms.name!r} varies inside the cluster {listing(clusters.labels[mixed], 4)} of "
            f"{cluster.name!r}, so those clusters were not the unit of randomisation. If their labels repeat "
            "between strata, make them unique; if units were randomised inside them, pass the column as strata=."
        )
    clusters, arm_of_row = cluster.take(trial.kept), arms.codes[trial.kept]
    units = np.append(clusters.per_group(arm_of_row), arm_of_row[clusters.codes < 0])
    lone = np.bincount(units, minlength=len(arms)) < 2
    if lone.any():
        raise InputError(
            f"The arm {listing(arms.labels[lone])} has only one cluster of {cluster.name!r}, so its effect can't be "
            "told from that cluster's own level. Each arm needs two clusters or more."
        )
    if trial.strata is not None:
        split = clusters.varies(trial.strata.codes[trial.kept])
        if split.any():
            raise InputError(
                f"The cluster {listing(clusters.labels[split], 4)} of {cluster.name!r} lies in several strata of "
                f"{trial.strata.name!r}. Make the clusters' labels unique, or use that column as a covariate."
            )
