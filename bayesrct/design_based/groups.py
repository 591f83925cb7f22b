"""Sums and means by group, on plain integer codes."""

import numpy as np
from scipy import sparse

# Below this many numbers, building a sparse matrix takes longer than the sums do.
_SMALL = 20_000


def sum_by(codes: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Sum the rows of `values` by their codes, which count from zero."""
    if values.ndim == 1:
        return np.bincount(codes, values)
    rows, columns = values.shape
    groups = codes.max() + 1
    if values.size < _SMALL:
        cells = codes[:, None] * columns + np.arange(columns)
        return np.bincount(cells.ravel(), values.ravel(), groups * columns).reshape(groups, columns)
    return sparse.csc_array((np.ones(rows), codes, np.arange(rows + 1)), shape=(groups, rows)) @ values


def renumber(codes: np.ndarray) -> np.ndarray:
    """Codes that count from zero with no gap, in the same order. A code of -1 stays."""
    used = np.bincount(codes + 1)[1:] > 0
    return np.append(np.cumsum(used) - 1, -1)[codes]


def with_singles(codes: np.ndarray) -> np.ndarray:
    """Codes in which each row coded -1 is a group of its own."""
    own_group = codes.max() + np.cumsum(codes < 0)
    return np.where(codes < 0, own_group, codes)


def per_group(codes: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Each group's value, for values that are constant inside groups."""
    result = np.zeros((codes.max() + 1, *values.shape[1:]), values.dtype)
    result[codes] = values
    return result


def members(codes: np.ndarray) -> list[np.ndarray]:
    """The rows of each group. Every row must have one."""
    order = np.argsort(codes, kind="stable")
    return np.split(order, np.cumsum(np.bincount(codes))[:-1])
