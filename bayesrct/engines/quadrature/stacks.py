"""Linear algebra on many small matrices at once. A stack has the axes (row, column, node, site).

LAPACK takes far longer to start on a small matrix than to finish it, so these loop over the rows
instead.
"""

import numpy as np


def product(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Of each pair of matrices."""
    return np.einsum("ab...,bc...->ac...", first, second)


def transposed(stack: np.ndarray) -> np.ndarray:
    """Each matrix's transpose."""
    return stack.swapaxes(0, 1)


def cholesky(stack: np.ndarray) -> np.ndarray:
    """The lower factors. Where a matrix is singular, a column of its factor is zero."""
    root = np.zeros(stack.shape)
    for at in range(len(stack)):
        left = (
            stack[at:, at] - np.einsum("ab...,b...->a...", root[at:, :at], root[at, :at])
            if at
            else stack[:, 0]
        )
        root[at:, at] = left / np.sqrt(np.where(left[0] > 0, left[0], np.inf))
    return root


def cholesky_with_identity(square: np.ndarray) -> np.ndarray:
    """Add the identity to each matrix, in place, and return the lower factors."""
    for at in range(len(square)):
        square[at, at] += 1
    return cholesky(square)


def solve_lower(root: np.ndarray, stack: np.ndarray) -> np.ndarray:
    """`inverse(root) @ stack`."""
    solved = np.empty((*stack.shape[:2], *root.shape[2:]))
    for at in range(len(root)):
        left = (
            stack[at] - np.einsum("b...,bc...->c...", root[at, :at], solved[:at])
            if at
            else stack[0]
        )
        np.divide(left, root[at, at], out=solved[at])
    return solved
