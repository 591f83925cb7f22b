"""How the strata and clusters of a randomisation enter the regression.

Each unit is weighted by one over its arm's share of its stratum, so that every arm stands for the
whole trial. Beyond that, a stratum takes one of three forms.

- With enough randomised units in each arm, each arm has a level of its own: Neyman's blocked
  estimator.
- A smaller stratum of people has one level, as with a dummy.
- Smaller strata of clusters share one level. A dummy for each would take weight from the large
  clusters, and bias the effect wherever size goes with the outcome or the effect. People of unequal
  weights are treated alike.

Where an arm has one randomised unit in a stratum, as in a matched pair, the variance can come only
from how strata differ, so its errors are clustered by stratum (Pashley and Miratrix 2021; de
Chaisemartin and Ramirez-Cuellar 2024).

Where a cluster holds several arms, those can't have levels of their own. Many strata then share one
level, with errors clustered by stratum, and a few have a dummy each.
"""

from dataclasses import dataclass

import numpy as np

from bayesrct.design_based.groups import per_group, renumber, sum_by, with_singles
from bayesrct.design_based.regression.assignment import STRATA_TO_CLUSTER, Assignment

# Both forms are unbiased for people. With fewer in an arm, a level for each arm would cost
# covariates much precision.
PEOPLE_FOR_OWN_LEVEL = 10
CLUSTERS_FOR_OWN_LEVEL = 2


@dataclass(frozen=True)
class Blocks:
    """An assignment as the regression takes it.

    `level_table` has the level of each stratum in each arm, and `shares` a unit's probability of
    each arm. A stratum with `own_levels` needs no column for its arms. One that is `lone` is a
    single cluster of errors.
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
        needed = CLUSTERS_FOR_OWN_LEVEL if assignment.has_unequal_units else PEOPLE_FOR_OWN_LEVEL
        own_levels = (compared & (fewest >= needed)) | (n_strata == 1)
        lone = (fewest == 1) & ~own_levels
        shares_level = ~own_levels & assignment.has_unequal_units
        if assignment.is_split:
            own_levels = np.zeros(n_strata, dtype=bool)
            lone |= n_strata >= STRATA_TO_CLUSTER
            shares_level = lone
        if assignment.errors_by_stratum:
            own_levels = shares_level = np.zeros(n_strata, dtype=bool)
            lone = ~own_levels

        cells = np.arange(n_strata * n_arms).reshape(n_strata, n_arms)
        table = np.where(own_levels[:, None], cells, cells[:, :1])
        complete = present[:, present.any(axis=0)].all(axis=1)
        table[complete & shares_level] = cells.size
        # An arm that a stratum lacks gets one of its other levels, which no estimate reads.
        first_present = np.take_along_axis(table, present.argmax(axis=1)[:, None], axis=1)
        table = renumber(np.where(present, table, first_present).ravel()).reshape(table.shape)
        totals = counts.sum(axis=1)
        if assignment.is_split:
            # A cluster counts once in each arm that it holds, and once in the total.
            totals = np.bincount(per_group(with_singles(assignment.clusters), assignment.strata))
        shares = counts / totals[:, None]
        return cls(assignment, shares, table, own_levels, lone)

    def levels(self, arm: int | None = None) -> np.ndarray:
        """Each row's level: in its own arm, or in `arm`."""
        if arm is None:
            return self.level_table.take(self.assignment.cells)
        return self.level_table[:, arm][self.assignment.strata]

    def weights(self) -> np.ndarray:
        """One over the share of each row's arm in its stratum.

        Counts of clusters don't show the people lost.
        """
        assignment = self.assignment
        return assignment.stands_for * assignment.response / self.shares.take(assignment.cells)

    def error_clusters(self) -> np.ndarray:
        """The groups by which errors are clustered; -1 for separate units."""
        strata = self.assignment.strata
        clusters = self.assignment.clusters
        if not self.lone.any():
            return clusters
        return np.where(self.lone[strata], clusters.max() + 1 + strata, clusters)

    def variance_levels(self) -> np.ndarray:
        """The groups inside which the randomised units' residuals differ by chance alone."""
        cells = np.arange(self.shares.size).reshape(self.shares.shape)
        table = np.where(self.own_levels[:, None], cells, cells[:, :1])
        return renumber(table.take(self.assignment.cells))

    def holds(self, arm: int) -> np.ndarray:
        """Mark the rows whose stratum holds both the control and this arm."""
        return (self.shares[:, [0, arm]] > 0).all(axis=1)[self.assignment.strata]

    def needs_ratio_correction(self, *, summed: bool) -> bool:
        """Whether the biases of `ratio_correction` add up, over strata or over `summed`
        sites, or differ by arm.
        """
        assignment = self.assignment
        if not assignment.has_unequal_units or assignment.errors_by_stratum:
            return False
        is_compared = (self.shares[:, 0] > 0) & self.shares[:, 1:].any(axis=1)
        shares = self.shares[self.lone & (self.shares > 0).all(axis=1)]
        return bool(
            summed or (~self.lone & is_compared).sum() > 1 or (shares != shares[:, :1]).any()
        )

    def ratio_correction(self) -> np.ndarray:
        """How much more each row's residual must count to take out the bias of a mean of a few
        unequal clusters.

        That mean is a ratio, and leans towards the mean over clusters. The bias is small beside its
        own error, but it does not fall as strata or sites are added up.
        """
        assignment = self.assignment
        cell = renumber(self.levels() * assignment.n_arms + assignment.arms)
        mass = assignment.size * self.weights()
        pool = self.levels(0)
        people = sum_by(pool, assignment.mass)[pool]
        inside_stratum = self._mickey(cell, mass, people)
        across_strata = self._leaving_strata_out(cell, mass, people)
        return np.where(self.lone[assignment.strata], across_strata, inside_stratum)

    def _mickey(self, cell: np.ndarray, mass: np.ndarray, people: np.ndarray) -> np.ndarray:
        """Mickey's (1959) form of the jackknife, which is exact for clusters drawn at
        random from one stratum.
        """
        assignment = self.assignment
        codes = assignment.randomised_units()
        cell = per_group(codes, cell)
        cell_mass = sum_by(cell, sum_by(codes, mass))[cell]
        part = sum_by(codes, mass) / cell_mass
        odds = np.divide(part, 1 - part, out=np.zeros_like(part), where=part < 1)
        excess = odds - sum_by(cell, part * odds)[cell]

        drawn = np.bincount(cell)[cell]
        population = drawn / per_group(codes, self.shares.take(assignment.cells))
        whole = population * per_group(codes, people)
        factor = (population - drawn + 1) * cell_mass / whole - 1 / drawn
        return (factor * excess)[codes]

    def _leaving_strata_out(
        self, cell: np.ndarray, mass: np.ndarray, people: np.ndarray
    ) -> np.ndarray:
        """For strata that share a level: the people whom an arm over- or undercounts in one get the
        others' mean.

        That mean owes nothing to this stratum's assignment, so the result has no bias.
        """
        assignment = self.assignment
        strata = assignment.strata
        in_stratum = assignment.cells
        counted = sum_by(in_stratum, mass)[in_stratum]
        overcount = counted - sum_by(strata, assignment.mass)[strata]
        total = sum_by(cell, mass)[cell]
        elsewhere = total - counted
        has_others = elsewhere > 1e-9 * total
        return (
            total
            / people
            * np.divide(overcount, elsewhere, out=np.zeros(len(mass)), where=has_others)
        )
