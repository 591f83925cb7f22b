"""The trial, read and checked once: every randomised row, with its outcome, arm, site,
stratum and cluster.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd

from bayesrct.core.errors import InputError, NotApplicableError, listing
from bayesrct.data.arms import read_arms
from bayesrct.data.covariates import read_outcome, read_pair
from bayesrct.data.expressions import is_winsorised
from bayesrct.data.factorial import Factorial
from bayesrct.data.frame import Grouping, column, read_labels
from bayesrct.data.ratings import refuse_missing_codes
from bayesrct.data.sequences import Sequences
from bayesrct.data.terms import COUNT_PAIRS, Formula, Variable
from bayesrct.data.units import Units
from bayesrct.data.waves import Completed, Waves
from bayesrct.data.weights import read_weights


@dataclass(frozen=True)
class Trial:
    """Who was assigned to what, and what came of it, over every row of the frame.

    Attributes
    ----------
    outcome
        NaN where it is missing. For `p(events, n)` and `cbind(events, others)`, the events; in a
        model, their share. For `Surv(time, event)`, the time; in a model, its pseudo-value.
    arms
        Arm 0 is the control, and -1 is no assignment.
    kept
        Marks the rows analysed: those with an assignment and an outcome. `grouping.take(kept)`
        gives their groups.
    units
        The frame's index.
    site, strata, cluster
        Those of the randomisation. A cluster code of -1 is a unit of a site that randomised
        individuals.
    size, cell_sd
        If the rows are cell summaries: the units that each stands for, and their SD.
    trials
        The number of trials that each row's events came from.
    offset
        The sum of the formula's `offset()` terms.
    weights
        The sampling weights, with a mean of one. A row of weight zero is not kept.
    takeup
        Whether each row received the treatment; NaN where that is not known.
    waves, follow_up
        Where rows are units at later waves: those, and the weights that make up for the waves that
        others missed.
    sequences
        Where the treatment changes over time: what each cluster was assigned in each period.
    completed
        Under `endpoint=` or `dropout=`, `outcome` holds stand-ins that allow for the lost, and this
        has what was seen.
    factorial
        The factors that were crossed to make the arms.
    covariates
        The formula's columns by name, kept only if rows were lost, to say who those were.
    counted_out
        A file of format 1 has the rows analysed alone, and of the others only these counts.
    """

    outcome: np.ndarray
    arms: Grouping
    kept: np.ndarray
    units: Units
    site: Grouping | None = None
    strata: Grouping | None = None
    cluster: Grouping | None = None
    size: np.ndarray | None = None
    cell_sd: np.ndarray | None = None
    trials: np.ndarray | None = None
    offset: np.ndarray | None = None
    weights: np.ndarray | None = None
    takeup: np.ndarray | None = None
    waves: Waves | None = None
    follow_up: np.ndarray | None = None
    factorial: Factorial | None = None
    covariates: dict[str, np.ndarray | Grouping] = field(default_factory=dict)
    sequences: Sequences | None = None
    completed: Completed | None = None
    counted_out: dict[str, int] | None = None

    @property
    def counts(self) -> np.ndarray:
        """How many units each row stands for."""
        return np.ones(len(self.kept)) if self.size is None else np.nan_to_num(self.size)

    @property
    def within(self) -> np.ndarray:
        """The sum of squares of each row's units around their mean."""
        return (
            np.zeros(len(self.kept))
            if self.cell_sd is None
            else (self.counts - 1) * self.cell_sd**2
        )

    @property
    def sampled(self) -> np.ndarray:
        """How much of the population each row was sampled to stand for."""
        return self.counts if self.weights is None else self.counts * self.weights

    @property
    def analysis_weights(self) -> np.ndarray:
        """How much each unit counts in an average over the rows analysed."""
        weights = np.ones(len(self.kept)) if self.weights is None else self.weights
        return weights if self.follow_up is None else weights * self.follow_up

    @property
    def lost(self) -> np.ndarray:
        """Mark the rows that were assigned to an arm, and have no outcome."""
        return (self.arms.codes >= 0) & np.isnan(self.outcome)

    @property
    def lost_without_weight(self) -> np.ndarray:
        """Mark the lost rows with no weight, as where weights were made for respondents alone."""
        return self.lost & (False if self.weights is None else self.weights == 0)

    @property
    def followed(self) -> np.ndarray:
        """Mark the rows analysed, and the waves that their units missed."""
        return self._in_any_wave(self.kept) & (self.arms.codes >= 0)

    @property
    def is_split(self) -> bool:
        """Whether a cluster holds several arms, as where one factor was randomised by
        village and one by person.
        """
        if self.factorial is None or self.cluster is None:
            return False
        return bool(self.cluster.take(self.kept).varies(self.arms.codes[self.kept]).any())

    @property
    def clusters_are_strata(self) -> bool:
        """Whether the arms are compared inside the groups by which errors are
        clustered, as in a crossover.
        """
        return (
            self.cluster is not None
            and self.strata is not None
            and self.cluster.name == self.strata.name
        )

    @property
    def offers(self) -> dict[int, int]:
        """For each arm that offers the treatment of `takeup`, the arm that it is compared with."""
        if self.factorial is None:
            return dict.fromkeys(range(1, len(self.arms)), 0)
        return self.factorial.without_offer()

    @property
    def is_imputed(self) -> bool:
        """Whether some of the outcomes analysed were not seen. The rest are then stand-ins too."""
        if self.completed is None:
            return False
        return bool(np.isnan(self.completed.observed[self.kept]).any())

    def require_sequences(self) -> Sequences:
        """The units' arms over time. A trial in which each keeps its arm is refused."""
        if self.sequences is None:
            raise NotApplicableError("This needs a rollout or a crossover, fitted with time=.")
        return self.sequences

    def require_cluster(self) -> Grouping:
        """The clusters, which every rollout, crossover and split plot has."""
        if self.cluster is None:
            raise NotApplicableError("This needs a trial with clusters.")
        return self.cluster

    def as_observed(self) -> "Trial":
        """The trial of the outcomes that were seen, with none imputed."""
        if self.completed is None:
            return self
        observed = self.completed.observed
        return replace(self, outcome=observed, kept=self.kept & ~np.isnan(observed), completed=None)

    def of_all_randomised(self) -> "Trial":
        """The trial that keeps the rows lost too, for questions about who they were. Their outcomes
        stay missing.

        It has weights only if all the lost do.
        """
        weights = None if self.lost_without_weight.any() else self.weights
        everyone = replace(self, weights=weights, follow_up=None)
        return replace(everyone, kept=(self.arms.codes >= 0) & (everyone.sampled > 0))

    def unplaced(self) -> tuple[str, np.ndarray] | None:
        """A column of the design that some lost rows lack, and those rows.

        Their arms' losses can't be compared.
        """
        if self.waves is not None and self.waves.baseline is not None:
            # A unit seen at the baseline alone may have had its arm written only in the later
            # waves.
            rows = (self.arms.codes < 0) & ~np.isnan(self.waves.baseline)
            if rows.any():
                return self.arms.name, rows
        site = np.zeros(len(self.kept), int) if self.site is None else self.site.codes
        for group in (self.site, self.strata, self.cluster):
            if group is not None:
                sites_with_labels = site[self.kept & (group.codes >= 0)]
                rows = (
                    self.lost & (group.codes < 0) & (np.isin(site, sites_with_labels) | (site < 0))
                )
                if rows.any():
                    return group.name, rows
        return None

    def as_cells(self, size: np.ndarray, cell_sd: np.ndarray) -> "Trial":
        """The trial whose rows are cells of these sizes and SDs. An empty cell is not analysed."""
        return replace(self, size=size, cell_sd=cell_sd, kept=self.kept & (size > 0))

    def take(self, rows: np.ndarray) -> "Trial":
        """The trial that analyses only the `rows` marked among those analysed now."""
        kept = self.kept.copy()
        kept[kept] = rows
        return replace(self, kept=kept)

    @property
    def analysed(self) -> "Trial":
        """The trial of the rows analysed alone.

        If that is every row, it shares this one's arrays.
        """
        return self if self.kept.all() else self._kept_alone

    @cached_property
    def _kept_alone(self) -> "Trial":
        def rows_of(values: np.ndarray | None) -> np.ndarray | None:
            return None if values is None else values[self.kept]

        def groups_of(group: Grouping | None) -> Grouping | None:
            return None if group is None else group.take(self.kept)

        return Trial(
            outcome=self.outcome[self.kept],
            arms=replace(self.arms, codes=self.arms.codes[self.kept]),
            kept=self.kept[self.kept],
            units=Units(self.units.names, tuple(level[self.kept] for level in self.units.levels)),
            site=groups_of(self.site),
            strata=groups_of(self.strata),
            cluster=groups_of(self.cluster),
            size=rows_of(self.size),
            cell_sd=rows_of(self.cell_sd),
            trials=rows_of(self.trials),
            offset=rows_of(self.offset),
            weights=rows_of(self.weights),
            takeup=rows_of(self.takeup),
            waves=None if self.waves is None else self.waves.take(self.kept),
            follow_up=rows_of(self.follow_up),
            factorial=self.factorial,
            sequences=None if self.sequences is None else self.sequences.take(self.kept),
            completed=None if self.completed is None else self.completed.take(self.kept),
            covariates={
                name: values.take(self.kept) if isinstance(values, Grouping) else values[self.kept]
                for name, values in self.covariates.items()
            },
        )

    def count_units(self, rows: np.ndarray) -> int:
        """The units that some rows hold. One that was followed over several waves counts once."""
        if self.waves is not None and self.waves.unit is not None:
            return len(np.unique(self.waves.unit.codes[rows]))
        return int(np.count_nonzero(rows) if self.size is None else self.size[rows].sum())

    @property
    def units_analysed(self) -> int:
        """The units that have a row analysed."""
        return self.count_units(self.kept)

    def left_out(self) -> dict[str, int]:
        """Count the units with no row analysed: by arm for a missing outcome, then those with no
        assignment.

        Any with an outcome and a weight of zero come last.
        """
        if self.counted_out is not None:
            return self.counted_out
        absent = ~self._in_any_wave(self.kept)
        weightless = absent & self._in_any_wave((self.arms.codes >= 0) & ~self.lost)
        lost = absent & ~weightless
        arms = [*enumerate(map(str, self.arms.labels)), (-1, "no assignment")]
        counts = {label: self.count_units(lost & (self.arms.codes == arm)) for arm, label in arms}
        if self.count_units(weightless):
            counts["weight of zero"] = self.count_units(weightless)
        return counts

    def _in_any_wave(self, rows: np.ndarray) -> np.ndarray:
        """Mark these rows, and the other waves of their units."""
        if self.waves is None or self.waves.unit is None:
            return rows
        unit = self.waves.unit.codes
        return np.bincount(unit, rows)[unit] > 0


def read_trial(
    formula: Formula,
    frame: pd.DataFrame,
    *,
    treatment: str = "treat",
    control: object = None,
    cluster: str | None = None,
    strata: str | None = None,
    weights: str | None = None,
    of_cells: bool = False,
    factorial: Factorial | None = None,
    missed: np.ndarray | None = None,
    outcomes: tuple[np.ndarray, np.ndarray | None] | None = None,
) -> Trial:
    """Read a trial with the groups that are declared. Pass it to `check_trial` once it has all its
    groups.

    Rows marked as `missed` stand for a wave that their unit missed, and have no outcome whatever
    the frame holds. `outcomes` take the place of what `read_outcomes` would read.
    """
    if factorial is None:
        arms = read_arms(frame, treatment, control, of_cells=of_cells)
    else:
        arms = factorial.arms_of(frame, treatment)
    if arms.name in formula.outcome.columns:
        raise InputError(f"The treatment {arms.name!r} can't be part of the outcome.")
    outcome, trials = outcomes or read_outcomes(formula, frame)
    if missed is not None:
        outcome = np.where(missed, np.nan, outcome)
    kept = ~np.isnan(outcome) & (arms.codes >= 0)
    sampling = None if weights is None else read_weights(frame, weights, kept)
    if sampling is not None:
        kept &= sampling > 0
    if is_winsorised(formula.outcome):
        if of_cells:
            raise InputError(
                f"{formula.outcome.name!r} needs each unit's own outcome, and each row is several "
                "units."
            )
        # The rows analysed alone set the cut.
        outcome[kept] = read_outcome(formula.outcome, frame[kept])
    return Trial(
        outcome=outcome,
        arms=arms,
        kept=kept,
        units=Units.of(frame.index),
        strata=None if strata is None else read_labels(column(frame, strata, "strata=")),
        cluster=None if cluster is None else read_labels(column(frame, cluster, "cluster=")),
        trials=trials,
        offset=_read_offset(formula.offsets, frame, kept) if formula.offsets else None,
        weights=sampling,
        factorial=factorial,
    )


def read_outcomes(formula: Formula, frame: pd.DataFrame) -> tuple[np.ndarray, np.ndarray | None]:
    """Each row's outcome, and its number of trials if the outcome is a pair of counts."""
    if formula.outcome.function in COUNT_PAIRS:
        return _read_counts(formula.outcome, frame)
    outcome = read_outcome(formula.outcome, frame)
    if formula.outcome.function is None:
        refuse_missing_codes(formula.outcome.name, outcome)
    return outcome, None


def _read_counts(pair: Variable, frame: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """The events and the trials. A row that lacks either, or has no trials, has no outcome."""
    events, trials = read_pair(pair, frame)
    known = ~np.isnan(events) & ~np.isnan(trials)
    invalid = known & ((events < 0) | (events > trials) | (events % 1 != 0) | (trials % 1 != 0))
    if invalid.any():
        raise InputError(
            f"{pair.name!r} needs whole numbers of events, from zero up to the number of trials, "
            f"but the rows {listing(frame.index[invalid])} have others. Correct them, or set them "
            "to missing."
        )
    return np.where(known & (trials > 0), events, np.nan), trials


def _read_offset(
    offsets: tuple[Variable, ...], frame: pd.DataFrame, kept: np.ndarray
) -> np.ndarray:
    """Only the rows analysed need one: a unit that was lost may have no exposure, whose
    log is undefined.
    """
    total = np.where(kept, 0.0, np.nan)
    for offset in offsets:
        values = read_outcome(offset, frame[kept])
        if np.isnan(values).any():
            raise InputError(
                f"offset({offset.name}) is missing in the rows "
                f"{listing(frame.index[kept][np.isnan(values)])}, which have an outcome. Fill it "
                "in, or drop those rows."
            )
        total[kept] += values
    return total


def check_trial(trial: Trial) -> Trial:
    """Refuse a design that can't be that of a randomised trial."""
    arms = trial.arms
    kept = trial.kept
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
    """Refuse rows without a label, unless a whole site goes without it."""
    unlabelled = kept & (group.codes < 0)
    where = ""
    if site is not None and (kept & ~unlabelled).any():
        unlabelled &= np.isin(site.codes, site.codes[kept & ~unlabelled])
        where = f" of the site {listing(site.labels[np.unique(site.codes[unlabelled])])}"
    if unlabelled.any():
        raise InputError(
            f"Column {group.name!r} is missing in {unlabelled.sum():,} rows{where} that have an "
            "outcome and an arm. Fill in their labels, or drop those rows. Among clusters, a unit "
            "randomised alone gets a label of its own."
        )


def _check_clusters(trial: Trial, cluster: Grouping) -> None:
    arms = trial.arms
    assigned = arms.codes >= 0
    clusters = cluster.take(assigned)
    mixed = clusters.varies(arms.codes[assigned])
    if (
        mixed.any()
        and trial.factorial is None
        and trial.sequences is None
        and not trial.clusters_are_strata
    ):
        raise InputError(
            f"The treatment {arms.name!r} varies inside the cluster "
            f"{listing(clusters.labels[mixed], 4)} of {cluster.name!r}. If it changes over time, "
            "as in a rollout or a crossover, name the periods with time=. If the clusters' labels "
            "repeat between strata, make them unique. If units were randomised inside them, pass "
            "the column as strata=, and keep it as cluster= too if the errors must be clustered "
            "by it."
        )
    clusters = cluster.take(trial.kept)
    arm_of_row = arms.codes[trial.kept]
    in_cluster = clusters.codes >= 0
    holds_arm = np.zeros((len(clusters), len(arms)), dtype=bool)
    holds_arm[clusters.codes[in_cluster], arm_of_row[in_cluster]] = True
    lone = holds_arm.sum(axis=0) + np.bincount(arm_of_row[~in_cluster], minlength=len(arms)) < 2
    if lone.any():
        raise InputError(
            f"The arm {listing(arms.labels[lone])} has only one cluster of {cluster.name!r}, so "
            "its effect can't be told from that cluster's own level. Each arm needs two clusters "
            "or more."
        )
    if trial.strata is not None:
        split = clusters.varies(trial.strata.codes[trial.kept])
        if split.any():
            raise InputError(
                f"The cluster {listing(clusters.labels[split], 4)} of {cluster.name!r} lies in "
                f"several strata of {trial.strata.name!r}. Make the clusters' labels unique, or "
                "use that column as a covariate."
            )
