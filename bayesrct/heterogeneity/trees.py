"""Honest forests on plain arrays (Wager and Athey 2018; Athey, Tibshirani and Wager 2019)."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from bayesrct.core.errors import InputError
from bayesrct.heterogeneity.kernels import BINS, ONE, Y, grow_bags
from bayesrct.heterogeneity.leaves import solve_effects, sum_leaves

_BAGS_A_TASK = 10
_ROWS_A_TASK = 2048


def find_edges(x: np.ndarray, n_bins: int = BINS) -> np.ndarray:
    """Return each column's cuts, padded with infinity: between all its values if they
    are few, else at quantiles.
    """
    edges = np.full((x.shape[1], n_bins - 1), np.inf)
    for at, column in enumerate(x.T):
        values, counts = np.unique(column, return_counts=True)
        below = np.arange(len(values) - 1)
        if len(values) > n_bins:
            quantiles = np.searchsorted(np.cumsum(counts), np.arange(1, n_bins) * len(x) / n_bins)
            below = np.unique(np.minimum(quantiles, len(values) - 2))
        edges[at, : len(below)] = (values[below] + values[below + 1]) / 2
    return edges


def to_bins(x: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Replace each value by the number of its column's cuts below it."""
    bins = np.empty(x.shape, np.uint8)
    for at, cuts in enumerate(edges):
        bins[:, at] = np.searchsorted(cuts, x[:, at])
    return bins


def map_on_threads[Item, Result](
    task: Callable[[Item], Result], items: Iterable[Item], *, threads: int
) -> list[Result]:
    """Each item's result, in order."""
    if threads == 1:
        return [task(item) for item in items]
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(task, items))


@dataclass(frozen=True)
class Trees:
    """A forest as flat arrays, laid out as `kernels` describes."""

    roots: np.ndarray
    feature: np.ndarray
    threshold: np.ndarray
    child: np.ndarray
    moments: np.ndarray

    def check(self, n_features: int) -> None:
        """Refuse arrays that were cut or edited: the compiled loops follow them without
        checking bounds.
        """
        if not self._is_sound(n_features):
            raise InputError(
                "This result's trees are incomplete or were changed. Fit the forest again."
            )

    def _is_sound(self, n_features: int) -> bool:
        n_nodes = len(self.child)
        if not len(self.feature) == len(self.threshold) == n_nodes:
            return False
        if self.moments.shape[1] != 5 or len(self.roots) % 2:
            return False
        is_leaf = self.feature < 0
        lowest_child = np.where(is_leaf, 0, np.arange(n_nodes) + 1)
        highest_child = np.where(is_leaf, len(self.moments) - 1, n_nodes - 2)
        roots_exist = ((self.roots >= 0) & (self.roots < n_nodes)).all()
        children_exist = ((self.child >= lowest_child) & (self.child <= highest_child)).all()
        return bool(roots_exist and children_exist and (self.feature < n_features).all())


@dataclass(frozen=True)
class Grown:
    """A forest, the blocks that each of its bags holds, and its count of splits near
    the roots by depth and feature.
    """

    trees: Trees
    in_bag: np.ndarray
    splits: np.ndarray

    @classmethod
    def joined(cls, parts: list["Grown"]) -> "Grown":
        """One forest of all these forests' trees."""
        roots = []
        children = []
        n_nodes = 0
        n_leaves = 0
        for part in parts:
            roots.append(part.trees.roots + n_nodes)
            children.append(
                part.trees.child
                + np.where(part.trees.feature < 0, n_leaves, n_nodes).astype(np.int32)
            )
            n_nodes += len(part.trees.feature)
            n_leaves += len(part.trees.moments)
        trees = Trees(
            roots=np.concatenate(roots),
            feature=np.concatenate([part.trees.feature for part in parts]),
            threshold=np.concatenate([part.trees.threshold for part in parts]),
            child=np.concatenate(children),
            moments=np.concatenate([part.trees.moments for part in parts]),
        )
        in_bag = np.concatenate([part.in_bag for part in parts])
        return cls(
            trees=trees, in_bag=in_bag, splits=np.sum([part.splits for part in parts], axis=0)
        )

    def importance(self) -> np.ndarray:
        """Average each feature's share of the splits at a depth, with weights that fall
        as the depth squared.
        """
        shares = self.splits / np.maximum(self.splits.sum(axis=1, keepdims=True), 1)
        depths = np.arange(1, len(shares) + 1)
        score = depths**-2.0 @ shares
        return score / (score.sum() or 1.0)


@dataclass(frozen=True)
class Grower:
    """Grows and reads forests on threads. Tasks and seeds are fixed beforehand, so threads change
    no number.

    `advance` is told the number of trees whenever some are done.
    """

    threads: int
    min_leaf: int = 5
    advance: Callable[[int], object] = lambda trees: None

    def grow(
        self,
        bins: np.ndarray,
        blocks: np.ndarray,
        y: np.ndarray,
        *,
        n_trees: int,
        rng: np.random.Generator,
        w: np.ndarray | None = None,
        weights: np.ndarray | None = None,
    ) -> Grown:
        """Grow a forest for the mean of `y`, or for its slope on the centred treatment `w`.

        `blocks` numbers from zero the groups of rows that stay whole in subsampling and in honesty.
        """
        is_causal = w is not None
        if w is None:
            w = np.zeros(len(y))
        if weights is None:
            weights = np.ones(len(y))
        order = np.argsort(blocks, kind="stable")
        starts = np.append(0, np.cumsum(np.bincount(blocks)))
        data = np.column_stack([weights, w, y])[order]
        bins = np.ascontiguousarray(bins[order])
        n_features = bins.shape[1]
        tries = min(n_features, int(np.ceil(np.sqrt(n_features))) + 20)
        seeds = rng.integers(2**64, size=(n_trees + 1) // 2, dtype=np.uint64)

        def grow_some(first: int) -> Grown:
            some = seeds[first : first + _BAGS_A_TASK]
            *arrays, in_bag, splits = grow_bags(
                bins, data, starts, some, tries, self.min_leaf, is_causal
            )
            self.advance(2 * len(some))
            return Grown(trees=Trees(*arrays), in_bag=in_bag, splits=splits)

        return Grown.joined(
            map_on_threads(grow_some, range(0, len(seeds), _BAGS_A_TASK), threads=self.threads)
        )

    def means(
        self,
        trees: Trees,
        bins: np.ndarray,
        blocks: np.ndarray | None = None,
        in_bag: np.ndarray | None = None,
    ) -> np.ndarray:
        """Predict each row's outcome: out of bag if `blocks` and `in_bag` are given."""
        sums = self._read(trees, bins, blocks, in_bag, finish=lambda leaves, sums: sums)
        return sums[:, Y] / sums[:, ONE]

    def effects(
        self,
        trees: Trees,
        bins: np.ndarray,
        blocks: np.ndarray | None = None,
        in_bag: np.ndarray | None = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's effect and its standard error: out of bag if `blocks` and
        `in_bag` are given.
        """

        def solve(leaves: np.ndarray, sums: np.ndarray) -> np.ndarray:
            return solve_effects(leaves, sums, trees.moments)

        effect, se = self._read(trees, bins, blocks, in_bag, finish=solve).T
        return effect, se

    def _read(
        self,
        trees: Trees,
        bins: np.ndarray,
        blocks: np.ndarray | None,
        in_bag: np.ndarray | None,
        finish: Callable[[np.ndarray, np.ndarray], np.ndarray],
    ) -> np.ndarray:
        """Apply `finish` to what `sum_leaves` returns, for a few rows at a time."""
        if blocks is None or in_bag is None:
            blocks = np.full(len(bins), -1)
            in_bag = np.zeros((0, 0), np.uint8)
        bins = np.ascontiguousarray(bins)
        step = min(_ROWS_A_TASK, len(bins) // (2 * self.threads) + 1)
        arrays = (trees.roots, trees.feature, trees.threshold, trees.child, trees.moments)

        def read_some(first: int) -> np.ndarray:
            rows = slice(first, first + step)
            leaves, sums = sum_leaves(bins[rows], blocks[rows], in_bag, *arrays)
            return finish(leaves, sums)

        return np.concatenate(
            map_on_threads(read_some, range(0, len(bins), step), threads=self.threads)
        )
