"""How the strata and clusters of a randomisation enter the regression.

Each unit is weighted by one over its arm's share of its stratum, so that every arm stands for the whole trial. Beyond
that, a stratum takes one of three forms.

- With enough randomised units in each arm, each arm has a level of its own: Neyman's blocked estimator.
- A smaller stratum of people has one level, as with a dummy.
- Smaller strata of clusters share one level. A dummy for each would take weight from the large clusters, and bias the
  effect wherever size goes with the outcome or the effect.

Where an arm has one randomised unit in a stratum, as in a matched pair, the variance can come only from how strata
differ, so its errors are clustered by stratum (Pashley and Miratrix 2021; de Chaisemartin and Ramirez-Cuellar 2024).
"""

from dataclasses import dataclass, replace

import numpy as np

from bayesrct.design_based.groups import per_group, renumber, sum_by, with_singles

# Both forms are unbiased for people. With fewer in an arm, a level for each arm would cost covariates much precision.
PEOPLE_FOR_OWN_LEVEL = 10
CLUSTERS_FOR_OWN_LEVEL = 2
# With fewer spare rows than this, binomial counts are a table of totals, whose trials are separate people.
ROWS_TO_CLUSTER = 10


@dataclass(frozen=True)
class Assignment:
    """Each row's arm (0 is the control), stratum and cluster (-1 for none), and its number of units.

    `response` is the share of its stratum's units that have an outcome, over that share in its own arm. The units of a
    row are `correlated` if they are the trials of one binomial count. Where attrition took a whole arm from some
    strata, a unit of a whole stratum `stands_for` more than itself.
    """

    arms: np.ndarray
    n_arms: int
    strata: np.ndarray
    clusters: np.ndarray
    size: np.ndarray
    response: np.ndarray
    correlated: bool = False
    stands_for: np.ndarray | float = 1.0

    def take(self, rows: np.ndarray | slice) -> "Assignment":
        """The same for some rows."""
        return replace(
            self,
            arms=self.arms[rows],
            strata=renumber(self.strata[rows]),
            clusters=renumber(self.clusters[rows]),
            size=self.size[rows],
            response=self.response[rows],
            stands_for=np.broadcast_to(self.stands_for, len(self.arms))[rows],
        )

    @property
    def clustered(self) -> bool:
        """Whether clusters were randomised."""
        return bool((self.clusters >= 0).any())

    def randomised(self) -> np.ndarray:
        """The number of randomised units in each row, in which a cluster's rows add up to one."""
        codes = with_singles(self.clusters)
        return np.where(self.clusters >= 0, 1 / np.bincount(codes)[codes], self.size)

    def counts(self) -> np.ndarray:
        """The randomised units by stratum and arm."""
        cells = (self.strata.max() + 1) * self.n_arms
        counts = np.bincount(self.strata * self.n_arms + self.arms, self.randomised(), cells)
        return counts.round().reshape(-1, self.n_arms)


@dataclass(frozen=True)
class Blocks:
    """An assignment as the regression takes it.

    `level_table` has the level of each stratum in each arm, and `shares` each arm's share of each stratum. A stratum
    with `own_levels` needs no column for its arms. One that is `lone` has a single randomised unit in some arm.
    """

    assignment: Assignment
    shares: np.ndarray
    level_table: np.ndarray
    own_levels: np.ndarray
    lone: np.ndarray

    @classmethod
    def of(cls, assignment: Assignment) -> "Blocks":
        """Give each stratum its form."""
        counts = assignment.counts()
        n_strata, n_arms = counts.shape
        present = counts > 0
        fewest = np.where(present, counts, np.inf).min(axis=1)
        compared = present[:, 0] & present[:, 1:].any(axis=1)
        needed = CLUSTERS_FOR_OWN_LEVEL if assignment.clustered else PEOPLE_FOR_OWN_LEVEL
        own_levels = (compared & (fewest >= needed)) | (n_strata == 1)

        cells = np.arange(n_strata * n_arms).reshape(n_strata, n_arms)
        table = np.where(own_levels[:, None], cells, cells[:, :1])
        if assignment.clustered:
            complete = present[:, present.any(axis=0)].all(axis=1)
            table[complete & ~own_levels] = cells.size
        # An arm that a stratum lacks gets one of its other levels, which no estimate reads.
        first_present = np.take_along_axis(table, present.argmax(axis=1)[:, None], axis=1)
        table = renumber(np.where(present, table, first_present).ravel()).reshape(table.shape)
        shares = counts / counts.sum(axis=1, keepdims=True)
        return cls(assignment, shares, table, own_levels, lone=(fewest == 1) & ~own_levels)

    def levels(self, arm: int | None = None) -> np.ndarray:
        """Each row's level: in its own arm, or in `arm`."""
        return self.level_table[self.assignment.strata, self.assignment.arms if arm is None else arm]

    def weights(self) -> np.ndarray:
        """One over the share of each row's arm in its stratum. Counts of clusters don't show the people lost."""
        assignment = self.assignment
        response = np.where(assignment.clusters >= 0, assignment.response, 1.0)
        return assignment.stands_for * response / self.shares[assignment.strata, assignment.arms]

    def error_clusters(self, columns: int = 0) -> np.ndarray:
        """The groups by which errors are clustered, in a regression on this many columns; -1 for separate units."""
        strata = self.assignment.strata
        clusters = self.assignment.clusters
        spare_rows = len(strata) - self.level_table.max() - 1 - columns
        if self.assignment.correlated and spare_rows >= ROWS_TO_CLUSTER:
            clusters = with_singles(clusters)
        return np.where(self.lone[strata], clusters.max() + 1 + strata, clusters)

    def variance_levels(self) -> np.ndarray:
        """The groups inside which the randomised units' residuals differ by chance alone."""
        strata = self.assignment.strata
        arms = np.where(self.own_levels[strata], self.assignment.arms, 0)
        return renumber(strata * self.assignment.n_arms + arms)

    def holds(self, arm: int) -> np.ndarray:
        """Mark the rows whose stratum holds both the control and this arm."""
        return (self.shares[:, [0, arm]] > 0).all(axis=1)[self.assignment.strata]

    def ratio_correction(self) -> np.ndarray:
        """How much more each row's residual must count to take out the bias of a mean of a few unequal clusters.

        That mean is a ratio, and leans towards the mean over clusters. The bias is small beside its own error, but it
        does not fall as strata or sites are added up. Mickey's (1959) form of the jackknife takes it out exactly.
        """
        assignment = self.assignment
        codes = with_singles(assignment.clusters)
        cell = per_group(codes, renumber(self.levels() * assignment.n_arms + assignment.arms))
        share = self.shares[assignment.strata, assignment.arms]
        mass = sum_by(codes, assignment.size * self.weights())
        cell_mass = sum_by(cell, mass)[cell]
        part = mass / cell_mass
        odds = np.divide(part, 1 - part, out=np.zeros_like(part), where=part < 1)
        excess = odds - sum_by(cell, part * odds)[cell]

        # Each cell's clusters were drawn from those of its stratum, or of all the strata that share its level.
        drawn = np.bincount(cell)[cell]
        population = sum_by(cell, per_group(codes, 1 / share))[cell]
        pool = self.levels(0)
        people = per_group(codes, sum_by(pool, assignment.size)[pool])
        factor = (population - drawn + 1) * cell_mass / (population * people) - 1 / drawn
        return (factor * excess)[codes]
