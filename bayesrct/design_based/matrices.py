"""Products of matrices that have a row for each row of a trial."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from bayesrct.core.tall import BLOCK_ROWS, rowwise, summed

_FEW_COLUMNS = 16


def cross_product(
    first: np.ndarray, second: np.ndarray, weights: np.ndarray | None = None
) -> np.ndarray:
    """`first.T @ diag(weights) @ second`."""
    if weights is None:
        return summed(lambda first, second: np.dot(first.T, second), first, second)
    if len(first) > BLOCK_ROWS and weights.min() == weights.max():
        return weights[0] * cross_product(first, second)
    if first.shape[1] > second.shape[1]:
        return cross_product(second, first, weights).T
    # NumPy is slow along short rows, so a few columns are first laid end to end.
    order: Literal["C", "K"] = "C" if first.shape[1] < _FEW_COLUMNS else "K"

    def product(first: np.ndarray, second: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return np.dot(np.multiply(first.T, weights, order=order), second)

    return summed(product, first, second, weights)


def columns_at(table: np.ndarray, positions: Sequence[int]) -> np.ndarray:
    """These columns. If they lie side by side, as is usual, none is copied."""
    start = positions[0] if len(positions) else 0
    if list(positions) == list(range(start, start + len(positions))):
        view = table[:, start : start + len(positions)]
        view.flags.writeable = False
        return view
    return rowwise(lambda rows: rows.take(positions, axis=1), table)


def lengths(columns: np.ndarray) -> np.ndarray:
    """The root of each column's sum of squares."""
    return np.sqrt(summed(lambda rows: np.einsum("ij,ij->j", rows, rows), columns))


def less_by_group(
    values: np.ndarray, codes: np.ndarray, of_groups: np.ndarray, *, overwrite: bool = False
) -> np.ndarray:
    """Each row of `values`, less its group's row."""
    return rowwise(
        lambda values, codes: values - of_groups.take(codes, axis=0),
        values,
        codes,
        out=values if overwrite else None,
    )
