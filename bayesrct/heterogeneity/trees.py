"""Honest forests on plain arrays (Wager and Athey 2018; Athey, Tibshirani and Wager 2019)."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
from scipy import special

from bayesrct.errors import InputError
from bayesrct.heterogeneity import kernels
from bayesrct.heterogeneity.kernels import BINS, ONE, WW, WY, W, Y

_BAGS_A_TASK = 10
_ROWS_A_TASK = 2048


def find_edges(x: np.ndarray) -> np.ndarray:
    """Return each column's cuts, padded with infinity: between all its values if they are few, else at quantiles."""
    edges = np.full((x.shape[1], BINS - 1), np.inf)
    for j in range(x.shape[1]):
        values, counts = np.unique(x[:, j], return_counts=True)
        below = np.arange(len(values) - 1)
        if len(values) > BINS:
            quantiles = np.searchsorted(np.cumsum(counts), np.arange(1, BINS) * len(x) / BINS)
            below = np.unique(np.minimum(quantiles, len(values) - 2))
        edges[j, : len(below)] = (values[below] + values[below + 1]) / 2
    return edges


def to_bins(x: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Replace each value by the number of its column's cuts below it."""
    bins = np.empty(x.shape, np.uint8)
    for j, cuts in enumerate(edges):
        bins[:, j] = np.searchsorted(cuts, x[:, j])
    return bins


@dataclass(frozen=True)
class Trees:
    """A forest as flat arrays, laid out as `kernels` describes."""

    roots: np.ndarray
    feature: np.ndarray
    threshold: np.ndarray
    child: np.ndarray
    moments: np.ndarray

    def check(self, n_features: int) -> None:
        """Refuse arrays that were cut or edited: the compiled loops follow them without checking bounds."""
        node, is_leaf = np.arange(len(self.child)), self.feature < 0
        whole = len(self.feature) == len(self.threshold) == len(node) and self.moments.shape[1] == 5
        if not (
            whole
            and len(self.roots) % 2 == 0
            and ((self.roots >= 0) & (self.roots < len(node))).all()
            and (self.feature < n_features).all()
            and (self.child >= np.where(is_leaf, 0, node + 1)).all()
            and (self.child < np.where(is_leaf, len(self.moments), len(node) - 1)).all()
        ):
            raise InputError("This result's trees are incomplete or were changed. Fit the forest again.")


@dataclass(frozen=True)
class Grown:
    """A forest, the blocks that each of its bags holds, and each feature's share of the splits near the roots."""

    trees: Trees
    in_bag: np.ndarray
    importance: np.ndarray


@dataclass(frozen=True)
class Grower:
    """Grows and reads forests on threads. Tasks and seeds are fixed beforehand, so threads change no number."""

    threads: int
    min_leaf: int = 5
    advance: Callable[[int], object] = lambda trees: None

    def grow(
        self,
        bins: np.ndarray,
        blocks: np.ndarray,
        y: np.ndarray,
        n_trees: int,
        rng: np.random.Generator,
        w: np.ndarray | None = None,
        weights: np.ndarray | None = None,
    ) -> Grown:
        """Grow a forest for the mean of `y`, or for its slope on the centred treatment `w`.

        `blocks` numbers from zero the groups of rows that stay whole in subsampling and in honesty.
        """
        order = np.argsort(blocks, kind="stable")
        starts = np.append(0, np.cumsum(np.bincount(blocks)))
        ones = np.ones(len(y))
        data = np.column_stack([ones if weights is None else weights, 0 * ones if w is None else w, y])[order]
        bins = np.ascontiguousarray(bins[order])
        tries = min(bins.shape[1], int(np.ceil(np.sqrt(bins.shape[1]))) + 20)
        seeds = rng.integers(2**64, size=(n_trees + 1) // 2, dtype=np.uint64)

        def task(first: int) -> tuple[np.ndarray, ...]:
            some = seeds[first : first + _BAGS_A_TASK]
            part = kernels.grow_bags(bins, data, starts, some, tries, self.min_leaf, w is not None)
            self.advance(2 * len(some))
            return part

        parts = self._map(task, range(0, len(seeds), _BAGS_A_TASK))
        n_nodes = n_leaves = 0
        for roots, feature, _, child, moments, _, _ in parts:
            roots += n_nodes
            child += np.where(feature < 0, n_leaves, n_nodes)
            n_nodes, n_leaves = n_nodes + len(feature), n_leaves + len(moments)
        *arrays, in_bag = (np.concatenate([part[k] for part in parts]) for k in range(6))
        return Grown(Trees(*arrays), in_bag, _importance(np.sum([part[6] for part in parts], axis=0)))

    def means_out_of_bag(self, grown: Grown, bins: np.ndarray, blocks: np.ndarray) -> np.ndarray:
        """Predict the outcome of each training row from the trees that never saw its block."""
        sums = self._read(grown.trees, bins, blocks, grown.in_bag, lambda leaves, sums: sums)
        return sums[:, Y] / sums[:, ONE]

    def effects(
        self, trees: Trees, bins: np.ndarray, blocks: np.ndarray | None = None, in_bag: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's effect and its standard error: out of bag if `blocks` and `in_bag` are given."""
        if blocks is None or in_bag is None:
            blocks, in_bag = np.full(len(bins), -1), np.zeros((0, 0), np.uint8)
        result = self._read(trees, bins, blocks, in_bag, lambda leaves, sums: _solve(leaves, sums, trees.moments))
        return result[:, 0], result[:, 1]

    def _read(
        self,
        trees: Trees,
        bins: np.ndarray,
        blocks: np.ndarray,
        in_bag: np.ndarray,
        finish: Callable[[np.ndarray, np.ndarray], np.ndarray],
    ) -> np.ndarray:
        bins = np.ascontiguousarray(bins)
        step = min(_ROWS_A_TASK, len(bins) // (2 * self.threads) + 1)

        def task(first: int) -> np.ndarray:
            rows = slice(first, first + step)
            return finish(*kernels.average_leaves(bins[rows], blocks[rows], in_bag, *vars(trees).values()))

        return np.concatenate(self._map(task, range(0, len(bins), step)))

    def _map[T](self, task: Callable[[int], T], items: Iterable[int]) -> list[T]:
        with ThreadPoolExecutor(self.threads) as pool:
            return list(pool.map(task, items))


def _importance(splits: np.ndarray) -> np.ndarray:
    """Average each feature's share of the splits at a depth, with weights that fall as the depth squared."""
    shares = splits / np.maximum(splits.sum(axis=1, keepdims=True), 1)
    score = np.arange(1, len(splits) + 1) ** -2.0 @ shares
    return score / (score.sum() or 1.0)


def _solve(leaves: np.ndarray, sums: np.ndarray, moments: np.ndarray) -> np.ndarray:
    """Solve each row's forest-weighted regression of y on w, and take its variance from the little bags."""
    with np.errstate(divide="ignore", invalid="ignore"):
        w, y = sums[:, W] / sums[:, ONE], sums[:, Y] / sums[:, ONE]
        spread = sums[:, WW] - w * sums[:, W]
        # Neighbours that are all of one arm say nothing about the effect.
        spread[spread <= 1e-6 * sums[:, WW]] = np.nan
        effect = (sums[:, WY] - y * sums[:, W]) / spread
        gradient = np.column_stack([w * y - effect * w**2, 2 * effect * w - y, -w, np.ones(len(w)), -effect])
        bags, product, square = kernels.bag_products(leaves, moments, gradient).T
        # Two trees of one bag covary by the half-sampling variance. With finitely many bags its estimate is noisy and
        # can be negative, so take the posterior mean under a flat prior on the positive numbers.
        estimate = product / bags
        noise = np.sqrt(np.maximum(square / bags - estimate**2, 0) / bags) + 1e-150
        variance = estimate + noise * np.sqrt(2 / np.pi) / special.erfcx(-estimate / noise / np.sqrt(2))
        return np.column_stack([effect, np.sqrt(np.maximum(variance, 0)) * 2 * bags / spread])
