"""The trial, read and checked once: every randomised row, with its outcome, arm, site,
stratum and cluster.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from bayesrct.core.errors import NotApplicableError
from bayesrct.data.factorial import Factorial
from bayesrct.data.grouping import Grouping
from bayesrct.data.sequences import Sequences
from bayesrct.data.units import Units
from bayesrct.data.waves import Completed, Waves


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
    def lost_without_size(self) -> np.ndarray:
        """Mark the lost rows of a table that don't say how many units they held."""
        size = self.size if self.trials is None else self.trials
        return self.lost & (False if size is None else np.isnan(size))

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
        return int(np.count_nonzero(rows) if self.size is None else self.counts[rows].sum())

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
