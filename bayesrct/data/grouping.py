"""A column of labels, as codes."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Grouping:
    """A labelled column: row `i` belongs to `labels[codes[i]]`, or to no group where
    its code is -1.
    """

    name: str
    codes: np.ndarray
    labels: np.ndarray

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, rows: np.ndarray) -> "Grouping":
        """Keep these rows, and the labels that still occur."""
        codes = self.codes[rows]
        used = self.marked(codes)
        if used.all():
            return Grouping(self.name, codes.astype(int, copy=False), self.labels)
        renumbered = np.append(np.cumsum(used) - 1, -1)
        return Grouping(self.name, renumbered[codes], self.labels[used])

    def per_group(self, values: np.ndarray) -> np.ndarray:
        """One row's value for each group, for values that are constant inside groups."""
        # The rows of no group go to a last place.
        result = np.zeros((len(self) + 1, *values.shape[1:]), values.dtype)
        result[self.codes] = values
        return result[:-1]

    def varies(self, values: np.ndarray) -> np.ndarray:
        """Whether `values` differ inside each group."""
        if not len(self):
            return np.zeros(0, dtype=bool)
        differs = self.per_group(values)[self.codes] != values
        return self.marked(self.codes.compress(differs))

    def marked(self, codes: np.ndarray) -> np.ndarray:
        """Mark the groups that these codes name."""
        marked = np.zeros(len(self) + 1, dtype=bool)
        marked[codes] = True
        return marked[:-1]

    def means(self, values: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Each group's weighted mean of every column of `values`. Every row must have a group."""
        result = np.empty((len(self), values.shape[1]))
        for j in range(values.shape[1]):
            result[:, j] = np.bincount(self.codes, values[:, j] * weights, len(self))
        return result / np.bincount(self.codes, weights, len(self))[:, None]

    def within(self, outer: "Grouping") -> "Grouping":
        """Make labels local to `outer`: village 1 of one site is not village 1 of another."""
        if not len(self) or not self.varies(outer.codes).any():
            return self
        labelled = (self.codes >= 0) & (outer.codes >= 0)
        pairs, inverse = np.unique(
            (outer.codes * len(self) + self.codes)[labelled], return_inverse=True
        )
        codes = np.full(len(self.codes), -1)
        codes[labelled] = inverse
        labels = [
            f"{outer.labels[pair // len(self)]}: {self.labels[pair % len(self)]}" for pair in pairs
        ]
        return Grouping(self.name, codes, np.array(labels))
