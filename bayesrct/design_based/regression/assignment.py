"""How the rows analysed were randomised, as plain codes and weights."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bayesrct.data.sequences import Sequences
from bayesrct.data.trial import Trial
from bayesrct.design_based.groups import per_group, renumber, sum_by, with_singles
from bayesrct.design_based.regression.periods import (
    dummies,
    earlier_outcome,
    exposure_contrasts,
    period_weights,
)

# Where clusters hold several arms, this many strata are the clusters of the errors. Fewer have a
# dummy each.
STRATA_TO_CLUSTER = 10


@dataclass(frozen=True)
class Assignment:
    """Each row's arm (0 is the control), stratum and cluster (-1 for none), and its number of
    units.

    Attributes
    ----------
    stands_for
        How much each unit counts in an average: its sampling weight, times what makes up for strata
        and waves that attrition thinned.
    response
        How much more a cluster's unit counts in its arm's mean, for those of its arm that are not
        there to count.
    weighted
        Whether people of one stratum have unequal weights. They then count as clusters of unequal
        sizes do.
    is_split
        Whether a cluster holds several arms, as where one factor was randomised by village and
        another by person.
    errors_by_stratum
        Whether each stratum has a dummy and is one cluster of errors, as a person is in a
        crossover.
    controls
        Columns that the design itself calls for, such as periods. The arms share their slopes,
        which are never shrunk.
    """

    arms: np.ndarray
    n_arms: int
    strata: np.ndarray
    clusters: np.ndarray
    size: np.ndarray
    stands_for: np.ndarray
    response: np.ndarray
    weighted: bool = False
    is_split: bool = False
    errors_by_stratum: bool = False
    controls: np.ndarray | None = None

    @classmethod
    def of(cls, trial: Trial) -> "Assignment":
        """Of the rows that a trial keeps. A site without strata is one stratum."""
        rows = trial.analysed
        if trial.clusters_are_strata:
            periods = None if rows.sequences is None else dummies(rows.sequences.period)
            blocked = cls.of(replace(trial, cluster=None, sequences=None))
            return replace(blocked, errors_by_stratum=True, controls=periods)
        if rows.sequences is not None:
            return _inside_periods(
                cls.of(replace(trial, strata=None, sequences=None)), rows.sequences
            )
        count = len(rows.outcome)
        strata = strata_codes(rows)
        size = np.ones(count) if rows.size is None else rows.size
        weights = rows.analysis_weights
        is_split = rows.is_split
        weights_vary = (
            rows.weights is not None and (per_group(strata, weights)[strata] != weights).any()
        )
        return cls(
            arms=rows.arms.codes,
            n_arms=len(rows.arms),
            strata=strata,
            clusters=np.full(count, -1) if rows.cluster is None else rows.cluster.codes,
            size=size,
            stands_for=weights * _for_broken_strata(trial, size * weights),
            response=_within_cluster(trial) if is_split else _response(trial),
            weighted=bool(weights_vary and (size == 1).all()),
            is_split=is_split,
        )

    def take(self, rows: np.ndarray | slice) -> "Assignment":
        """The same for some rows."""
        return replace(
            self,
            arms=self.arms[rows],
            strata=renumber(self.strata[rows]),
            clusters=renumber(self.clusters[rows]),
            size=self.size[rows],
            stands_for=self.stands_for[rows],
            response=self.response[rows],
            controls=None if self.controls is None else self.controls[rows],
        )

    @cached_property
    def cells(self) -> np.ndarray:
        """Each row's place in a table (stratum, arm)."""
        return self.strata * self.n_arms + self.arms

    @cached_property
    def clustered(self) -> bool:
        """Whether clusters were randomised."""
        return bool((self.clusters >= 0).any())

    @property
    def has_unequal_units(self) -> bool:
        """Whether the units that were randomised count unequally, as clusters and
        weighted people do.
        """
        return self.weighted or self.clustered

    @property
    def mass(self) -> np.ndarray:
        """How much each row counts in an average."""
        return self.size * self.stands_for

    def randomised_units(self) -> np.ndarray:
        """Codes of the rows that were assigned together: a cluster's rows of one arm,
        or a row that is in none.
        """
        return renumber(with_singles(self.clusters) * self.n_arms + self.arms)

    def randomised(self) -> np.ndarray:
        """The number of randomised units in each row, in which a cluster's rows of one
        arm add up to one.
        """
        if not self.clustered:
            return self.size
        codes = self.randomised_units()
        return np.where(self.clusters >= 0, 1 / np.bincount(codes)[codes], self.size)

    def counts(self) -> np.ndarray:
        """The randomised units by stratum and arm."""
        return self._randomised_by_cell.round()

    def counts_by_arm(self) -> np.ndarray:
        """The randomised units of each arm."""
        return self._randomised_by_cell.sum(axis=0)

    @cached_property
    def _randomised_by_cell(self) -> np.ndarray:
        return by_stratum_and_arm(self.strata, self.arms, self.randomised(), self.n_arms)


def strata_codes(trial: Trial) -> np.ndarray:
    """Each row's stratum, or its site where that has no strata; -1 if it has neither label."""
    strata = np.zeros(len(trial.kept), int) if trial.site is None else trial.site.codes
    if trial.strata is not None:
        strata = np.where(trial.strata.codes >= 0, strata.max() + 1 + trial.strata.codes, strata)
    return renumber(strata)


def by_stratum_and_arm(
    strata: np.ndarray, arms: np.ndarray, values: np.ndarray, n_arms: int
) -> np.ndarray:
    """The total of the rows' values, as (stratum, arm)."""
    cells = (strata.max(initial=0) + 1) * n_arms
    return np.bincount(strata * n_arms + arms, values, cells).reshape(-1, n_arms)


def _inside_periods(assignment: Assignment, sequences: Sequences) -> Assignment:
    """A rollout, whose strata and periods enter by weights and controls.

    The last of those is the earlier outcome.
    """
    response = period_weights(sequences, assignment.mass)
    mass = assignment.mass * response
    controls = [dummies(sequences.period)]
    blocks = renumber(sequences.blocks[sequences.unit])
    if blocks.max() + 1 < STRATA_TO_CLUSTER:
        controls.append(dummies(blocks))
    else:
        assignment = replace(assignment, clusters=blocks)
    controls += [exposure_contrasts(sequences, mass), earlier_outcome(sequences, mass)[:, None]]
    return replace(assignment, response=response, is_split=True, controls=np.hstack(controls))


def _for_broken_strata(trial: Trial, mass: np.ndarray) -> np.ndarray | float:
    """Let the strata of people that kept every arm stand for those that were assigned alike and
    lost one.

    A stratum with one treated unit loses that arm more often than one with two, so its kind would
    count too little.
    """
    if trial.strata is None or trial.cluster is not None or trial.kept.all():
        return 1.0
    strata = trial.strata.codes + 1
    arms = np.maximum(trial.arms.codes, 0)
    assigned = by_stratum_and_arm(
        strata, arms, (trial.arms.codes >= 0) * trial.counts, len(trial.arms)
    )
    seen = by_stratum_and_arm(strata, arms, trial.kept, len(trial.arms))
    own = strata[trial.kept]
    is_whole = ((seen > 0) == (assigned > 0)).all(axis=1)[own]
    kinds = np.unique(assigned, axis=0, return_inverse=True)[1].ravel()[own]
    if trial.site is not None:
        kinds = renumber(kinds * len(trial.site) + trial.site.codes[trial.kept])
    whole_mass = sum_by(kinds, mass * is_whole)[kinds]
    return np.divide(sum_by(kinds, mass)[kinds], whole_mass, out=np.ones(len(own)), where=is_whole)


def _response(trial: Trial) -> np.ndarray:
    """The share of a stratum's units that were followed up, over that share in the
    row's own arm.
    """
    if trial.strata is None or trial.cluster is None or trial.kept.all():
        return np.ones(np.count_nonzero(trial.kept))
    # A cluster that is wholly lost already shows in the count of clusters.
    in_cluster_seen = np.isin(trial.cluster.codes, trial.cluster.codes[trial.kept])
    assigned = trial.sampled * (trial.arms.codes >= 0) * in_cluster_seen
    followed = assigned * trial.followed
    strata = trial.strata.codes + 1
    cells = strata * (len(trial.arms) + 1) + trial.arms.codes + 1

    def share_followed(groups: np.ndarray) -> np.ndarray:
        own = groups[trial.kept]
        return sum_by(groups, followed)[own] / sum_by(groups, assigned)[own]

    in_cluster = trial.cluster.codes[trial.kept] >= 0
    return np.where(in_cluster, share_followed(strata) / share_followed(cells), 1.0)


def _within_cluster(trial: Trial) -> np.ndarray:
    """One over the share of its cluster that is in each row's arm, so that each arm stands for the
    whole cluster.

    It is a share of people. One of their sampling weights would pull each cluster's mean towards
    the unweighted one.
    """
    people = trial.followed * trial.counts
    clusters = with_singles(trial.require_cluster().codes)
    parts = clusters * (len(trial.arms) + 1) + trial.arms.codes + 1
    return sum_by(clusters, people)[clusters[trial.kept]] / sum_by(parts, people)[parts[trial.kept]]
