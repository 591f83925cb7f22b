"""What the randomisation implies: each unit's chance of treatment, what must stay whole, and how to split the trial."""

from dataclasses import dataclass

import numpy as np

# A stratum's mean counts for as much as the overall mean once it has this many rows.
_ROWS_FOR_HALF_WEIGHT = 10


def renumber(codes: np.ndarray) -> np.ndarray:
    """Number the distinct codes from zero, in order of first appearance, so that labels change no result."""
    _, first, inverse = np.unique(codes, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(first))[inverse]


@dataclass(frozen=True)
class Assignment:
    """Arm, cluster and stratum of each row, numbered from zero. A unit randomised alone is its own cluster."""

    treated: np.ndarray
    cluster: np.ndarray
    stratum: np.ndarray
    stated_propensity: np.ndarray | None = None

    def take(self, rows: np.ndarray, fold: np.ndarray | None = None) -> "Assignment":
        """Keep these rows. With `fold`, each fold's part of a stratum becomes a stratum, so folds share nothing."""
        stratum = self.stratum if fold is None else self.stratum * (int(fold.max()) + 1) + fold
        stated = None if self.stated_propensity is None else self.stated_propensity[rows]
        return Assignment(self.treated[rows], renumber(self.cluster[rows]), renumber(stratum[rows]), stated)

    def counts(self) -> np.ndarray:
        """The number of control and of treated clusters in each stratum."""
        return np.bincount(self._cell_of_cluster(), minlength=2 * (self.stratum.max() + 1)).reshape(-1, 2)

    def _cell_of_cluster(self) -> np.ndarray:
        cells = np.empty(self.cluster.max() + 1, int)
        cells[self.cluster] = 2 * self.stratum + self.treated
        return cells

    def propensity(self) -> np.ndarray:
        """The chance of treatment: as stated, or else the share of the stratum's clusters that were treated."""
        if self.stated_propensity is not None:
            return self.stated_propensity
        counts = self.counts()
        return (counts[:, 1] / counts.sum(axis=1))[self.stratum]

    def contrast(self) -> tuple[np.ndarray, np.ndarray]:
        """Return w - p and the weight 1 / (p (1 - p)). A stratum of one arm compares nothing, and weighs nothing."""
        p = self.propensity()
        compares = (self.counts().min(axis=1) > 0)[self.stratum]
        return self.treated - p, np.divide(1.0, p * (1 - p), out=np.zeros(len(p)), where=compares)

    def blocks(self) -> np.ndarray:
        """Number what stays whole: a cluster, or a stratum with fewer than two clusters in an arm, such as a pair."""
        whole = (self.counts().min(axis=1) < 2)[self.stratum]
        return renumber(np.where(whole, -1 - self.stratum, self.cluster))

    def deal(self, n_folds: int, rng: np.random.Generator) -> np.ndarray:
        """Deal whole clusters into folds, so that a fold's part of a stratum has both arms in the stratum's shares."""
        cells, smaller_arm = self._cell_of_cluster(), self.counts().min(axis=1)
        parts = np.clip(smaller_arm, 1, n_folds)
        # Strata take the folds in turn. Those of one arm go last, so that they starve no fold of comparisons.
        turn = np.argsort(rng.random(len(parts)) + (smaller_arm == 0))
        first_fold = np.empty(len(parts), int)
        first_fold[turn] = np.cumsum(parts[turn]) - parts[turn] + rng.integers(n_folds)
        order = np.lexsort((rng.random(len(cells)), cells))
        place = np.empty(len(cells), int)
        place[order] = np.arange(len(cells)) - np.searchsorted(cells[order], cells[order])
        return ((first_fold[cells // 2] + place % parts[cells // 2]) % n_folds)[self.cluster].astype(np.int8)

    def level(self, y: np.ndarray) -> tuple[np.ndarray, float]:
        """Return what a learner should not have to learn: each stratum's level, and a rough average effect.

        Levels are shrunk, because the mean of a small stratum holds much of its own units' covariates and effects.
        """
        w, weights = self.contrast()
        sizes = np.bincount(self.stratum)
        within = weights * (w - (np.bincount(self.stratum, w) / sizes)[self.stratum])
        effect = float(within @ (y - (np.bincount(self.stratum, y) / sizes)[self.stratum]) / (within @ w))
        rest = y - effect * w
        shrunk = np.bincount(self.stratum, rest - rest.mean()) / (sizes + _ROWS_FOR_HALF_WEIGHT)
        return rest.mean() + shrunk[self.stratum], effect
