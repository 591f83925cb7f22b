"""What the randomisation implies: each unit's probability of treatment, what stays
whole, and how to split it.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from bayesrct.design_based.groups import per_group, with_singles
from bayesrct.design_based.regression.assignment import Assignment

# A stratum's mean counts for as much as the overall mean once it has this many rows.
_ROWS_FOR_HALF_WEIGHT = 10


def number_by_appearance(codes: np.ndarray) -> np.ndarray:
    """Number the distinct codes from zero, in order of first appearance, so that labels
    change no result.
    """
    return pd.factorize(codes)[0]


@dataclass(frozen=True)
class Design:
    """Arm, cluster and stratum of each row, numbered from zero. A unit randomised alone is its own
    cluster.

    `weight` is how much each row counts, where rows differ in that: its sampling weight, times what
    makes up for those of its stratum and arm who were lost.
    """

    treated: np.ndarray
    cluster: np.ndarray
    stratum: np.ndarray
    stated_propensity: np.ndarray | None = None
    weight: np.ndarray | None = None

    @classmethod
    def of(cls, assignment: Assignment) -> "Design":
        """The strata, clusters and weights that a fit gives the same rows."""
        # Rounded, so that the weights' scale leaves no trace in a learner's choices.
        weight = (assignment.stands_for * assignment.response).astype(np.float32).astype(float)
        return cls(
            treated=assignment.arms,
            cluster=with_singles(assignment.clusters),
            stratum=assignment.strata,
            weight=None if np.ptp(weight) == 0 else weight,
        )

    def take(self, rows: np.ndarray, fold: np.ndarray | None = None) -> "Design":
        """Keep these rows. With `fold`, each fold's part of a stratum becomes a
        stratum, so folds share nothing.
        """
        stratum = self.stratum
        if fold is not None:
            stratum = stratum * (int(fold.max()) + 1) + fold
        return Design(
            treated=self.treated[rows],
            cluster=number_by_appearance(self.cluster[rows]),
            stratum=number_by_appearance(stratum[rows]),
            stated_propensity=None
            if self.stated_propensity is None
            else self.stated_propensity[rows],
            weight=None if self.weight is None else self.weight[rows],
        )

    @property
    def cell(self) -> np.ndarray:
        """Number each row's arm of its stratum: the control of stratum `s` is `2 s`,
        and its treated arm `2 s + 1`.
        """
        return 2 * self.stratum + self.treated

    def counts(self) -> np.ndarray:
        """The number of control and of treated clusters in each stratum."""
        n_cells = 2 * (self.stratum.max() + 1)
        return np.bincount(per_group(self.cluster, self.cell), minlength=n_cells).reshape(-1, 2)

    def smaller_arm(self) -> np.ndarray:
        """The number of clusters in the smaller arm of each stratum."""
        return self.counts().min(axis=1)

    def propensity(self) -> np.ndarray:
        """The probability of treatment: as stated, or else the share of the stratum's
        clusters that were treated.
        """
        if self.stated_propensity is not None:
            return self.stated_propensity
        counts = self.counts()
        treated_share = counts[:, 1] / counts.sum(axis=1)
        return treated_share[self.stratum]

    def is_compared(self) -> np.ndarray:
        """Mark the rows whose stratum has both arms."""
        return self.smaller_arm()[self.stratum] > 0

    def centred_treatment(self) -> np.ndarray:
        """The treatment less its probability, w - p."""
        return self.treated - self.propensity()

    def regression_weights(self) -> np.ndarray:
        """The weights 1 / (p (1 - p)).

        A stratum of one arm compares nothing, and weighs nothing.
        """
        p = self.propensity()
        return np.divide(1.0, p * (1 - p), out=np.zeros(len(p)), where=self.is_compared())

    def population_shares(self) -> np.ndarray:
        """Each row's share of the population.

        Strata of one arm say nothing of effects, and are no part of it.
        """
        weight = self.is_compared() * (1.0 if self.weight is None else self.weight)
        return weight / weight.sum()

    def arm_weights(self) -> np.ndarray:
        """Each row's share of the population over the probability of its arm, so that
        either arm stands for it all.
        """
        p = self.propensity()
        return self.population_shares() / np.where(self.treated, p, 1 - p)

    def blocks(self) -> np.ndarray:
        """Number what stays whole: a cluster, or a stratum with fewer than two clusters
        in an arm, such as a pair.
        """
        stratum_stays_whole = self.smaller_arm()[self.stratum] < 2
        return number_by_appearance(np.where(stratum_stays_whole, -1 - self.stratum, self.cluster))

    def split(self, n_folds: int, rng: np.random.Generator) -> np.ndarray:
        """Split whole clusters into folds, so that a fold's part of a stratum has both
        arms in the stratum's shares.
        """
        smaller_arm = self.smaller_arm()
        n_parts = np.clip(smaller_arm, 1, n_folds)

        # Strata take the folds in turn. Those of one arm go last, so that they starve no fold of
        # comparisons.
        turn = np.argsort(rng.random(len(n_parts)) + (smaller_arm == 0))
        first_fold = np.empty(len(n_parts), int)
        first_fold[turn] = np.cumsum(n_parts[turn]) - n_parts[turn] + rng.integers(n_folds)

        # Each arm of a stratum lines up its clusters at random, and they go round that stratum's
        # folds.
        cell = per_group(self.cluster, self.cell)
        order = np.lexsort((rng.random(len(cell)), cell))
        place = np.empty(len(cell), int)
        place[order] = np.arange(len(cell)) - np.searchsorted(cell[order], cell[order])
        stratum = cell // 2
        fold = (first_fold[stratum] + place % n_parts[stratum]) % n_folds
        return fold[self.cluster].astype(np.int8)

    def stratum_means(self, values: np.ndarray) -> np.ndarray:
        """For each row, the mean of the values in its stratum."""
        return (np.bincount(self.stratum, values) / np.bincount(self.stratum))[self.stratum]

    def level(self, y: np.ndarray) -> tuple[np.ndarray, float]:
        """Return what a learner should not have to learn: each stratum's level, and a rough average
        effect.

        Levels are shrunk, because the mean of a small stratum holds much of its own units'
        covariates and effects.
        """
        w = self.centred_treatment()
        instrument = self.regression_weights() * (w - self.stratum_means(w))
        effect = float(instrument @ (y - self.stratum_means(y)) / (instrument @ w))
        rest = y - effect * w
        departures = np.bincount(self.stratum, rest - rest.mean())
        shrunk = departures / (np.bincount(self.stratum) + _ROWS_FOR_HALF_WEIGHT)
        return rest.mean() + shrunk[self.stratum], effect
