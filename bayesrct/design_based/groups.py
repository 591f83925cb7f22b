"""Sums and means by group, on plain integer codes."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from scipy import sparse

from bayesrct.core.tall import BLOCK_ROWS, row_blocks, summed
from bayesrct.design_based.matrices import cross_product

# Below this many numbers, building a sparse matrix takes longer than the sums do.
_SMALL = 20_000
_SUMS_AT_ONCE = 8
# With fewer rows for each group in a block, adding up the blocks' sums is the larger cost.
_ROWS_FOR_SUM = 12


def sum_by(codes: np.ndarray, values: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    """Sum the rows of `values`, times any `weights`, by their codes, which count from zero."""
    if values.ndim == 1 and len(codes) < _SMALL:
        return np.bincount(codes, values if weights is None else weights * values)
    tables = (codes, values) if weights is None else (codes, values, weights)
    groups = codes.max(initial=-1) + 1
    return summed(partial(_sum_by, groups), *tables, least_rows=_ROWS_FOR_SUM * groups)


def _sum_by(
    groups: int, codes: np.ndarray, values: np.ndarray, weights: np.ndarray | None = None
) -> np.ndarray:
    if groups == 1 and weights is not None:
        return np.dot(weights, values)[None].astype(float)
    if values.ndim == 1:
        return np.bincount(codes, values if weights is None else weights * values, groups)
    rows, columns = values.shape
    if columns == 1:
        return _sum_by(groups, codes, values[:, 0], weights)[:, None]
    if values.size < _SMALL:
        values = values if weights is None else weights[:, None] * values
        cells = codes[:, None] * columns + np.arange(columns)
        return np.bincount(cells.ravel(), values.ravel(), groups * columns).reshape(groups, columns)
    weights = np.ones(rows) if weights is None else weights
    return sparse.csc_array((weights, codes, np.arange(rows + 1)), shape=(groups, rows)) @ values


def sums_by_each(
    codes: np.ndarray, values: np.ndarray, weights: np.ndarray
) -> Iterator[np.ndarray]:
    """`sum_by` under each column of `weights` in turn.

    With large groups, BLAS is far quicker at several columns at once.
    """
    groups = codes.max() + 1
    if min(len(codes) // groups, weights.shape[1]) < _SUMS_AT_ONCE:
        yield from (sum_by(codes, values, np.ascontiguousarray(own)) for own in weights.T)
        return
    by_size = [(rows, _rows_at(values, rows)) for rows in members_by_size(codes)]
    for start in range(0, weights.shape[1], _SUMS_AT_ONCE):
        own = weights[:, start : start + _SUMS_AT_ONCE]
        sums = np.zeros((own.shape[1], groups, values.shape[1]))
        for rows, of_rows in by_size:
            sums[:, codes[rows[:, 0]]] = (own[rows].mT @ of_rows).swapaxes(0, 1)
        yield from sums


def _rows_at(values: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Groups that follow each other, as a unit's waves do, need no copy."""
    first = rows[0, 0]
    if np.array_equal(rows.ravel(), np.arange(first, first + rows.size)):
        return values[first : first + rows.size].reshape(*rows.shape, values.shape[1])
    return values.take(rows, axis=0)


def products_by_group(
    codes: np.ndarray, first: np.ndarray, second: np.ndarray, groups: int
) -> sparse.csc_array:
    """The matrix that takes the rows' weights to each group's weighted `first.T @ second`.

    Its own rows run over (column of `first`, column of `second`, group).
    """
    products = (first[:, :, None] * second[:, None]).reshape(len(codes), -1)
    rows, pairs = products.shape
    places = np.arange(pairs) * groups + codes[:, None]
    starts = np.arange(rows + 1) * pairs
    return sparse.csc_array((products.ravel(), places.ravel(), starts), (pairs * groups, rows))


def cluster_cross_product(
    clusters: np.ndarray, values: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """The cross-product of the clusters' weighted sums of the rows of `values`.

    A row coded -1 is a cluster of its own.
    """
    if clusters.max() < 0:
        return cross_product(values, values, weights**2)
    totals = sum_by(with_singles(clusters), values, weights)
    return totals.T @ totals


def renumber(codes: np.ndarray) -> np.ndarray:
    """Codes that count from zero with no gap, in the same order. A code of -1 stays."""
    # The last place is that of -1.
    used = np.zeros(codes.max(initial=-1) + 2, dtype=bool)
    used[codes] = True
    if used[:-1].all():
        return codes.astype(int, copy=False)
    renumbered = used.cumsum() - 1
    renumbered[-1] = -1
    return renumbered[codes]


def with_singles(codes: np.ndarray) -> np.ndarray:
    """Codes in which each row coded -1 is a group of its own."""
    if (last := codes.max()) < 0:
        return np.arange(len(codes))
    own_group = last + np.cumsum(codes < 0)
    return np.where(codes < 0, own_group, codes)


class ClustersAndPeople:
    """The randomised units: clusters, and rows coded -1, whose `size` people are each one.

    `codes` has each row's unit, and `people` how many of that unit's people the row holds. Where
    there are no clusters the units are the rows, `codes` is None, and nothing is summed or copied.
    """

    def __init__(self, clusters: np.ndarray, size: np.ndarray) -> None:
        clustered = clusters >= 0
        self.codes = with_singles(clusters) if clustered.any() else None
        self.people = size if self.codes is None else np.where(clustered, size, 1.0)
        self.is_cluster = self.own(clustered)
        # A row of separate people is that many copies of one unit.
        self.copies = size if self.codes is None else self.own(np.where(clustered, 1.0, size))

    def own(self, values: np.ndarray) -> np.ndarray:
        """Each unit's value, for values of the rows that are constant inside units."""
        return values if self.codes is None else per_group(self.codes, values)

    def total(self, values: np.ndarray) -> np.ndarray:
        """The sum over each unit's people of the rows' values."""
        return values if self.codes is None else sum_by(self.codes, values, self.people)


def per_group(codes: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Each group's value, for values that are constant inside groups."""
    result = np.zeros((codes.max() + 1, *values.shape[1:]), values.dtype)
    result[codes] = values
    return result


def constant_inside(codes: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Mark the columns that are constant inside every group."""
    # Each group's rows are compared with one of them, so the first block can settle the matter.
    one_row = np.full(codes.max() + 2, -1)
    constant = np.ones(values.shape[1], dtype=bool)
    for block in row_blocks(len(codes)):
        own = codes[block]
        is_new = one_row[own] < 0
        one_row[own[is_new]] = block.start + np.flatnonzero(is_new)
        constant &= (values[one_row[own]] == values[block]).all(axis=0)
        if not constant.any():
            break
    return constant


def members(codes: np.ndarray) -> list[np.ndarray]:
    """The rows of each group. Every row must have one."""
    order = np.argsort(codes, kind="stable")
    return np.split(order, np.cumsum(np.bincount(codes))[:-1])


def members_by_size(codes: np.ndarray) -> list[np.ndarray]:
    """The same as arrays (group, row), each with groups of one size, and about a block of rows.

    Rows coded -1 are left out.
    """
    rows = np.flatnonzero(codes >= 0)
    rows = rows[np.argsort(codes[rows], kind="stable")]
    sizes = np.bincount(codes[rows])[codes[rows]]
    found = []
    for size in np.unique(sizes):
        groups = rows[sizes == size].reshape(-1, size)
        step = max(BLOCK_ROWS // size, 1)
        found += [groups[start : start + step] for start in range(0, len(groups), step)]
    return found


def distinct_rows(table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """One position of each distinct row of a table, and which of these each row is, in
    an order that nests.
    """
    # Rows sort many times faster as strings of bytes. Adding zero makes -0.0 the same bytes as 0.0.
    numbers = np.ascontiguousarray(table + 0.0)
    as_bytes = numbers.view(f"V{numbers.shape[1] * numbers.itemsize}").ravel()
    _, first, members = np.unique(as_bytes, return_index=True, return_inverse=True)
    return first, members
