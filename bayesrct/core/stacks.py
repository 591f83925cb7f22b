"""Linear algebra on many small matrices at once. A stack has the axes (row, column, node, site).

LAPACK takes far longer to start on a small matrix than to finish it, so these loop over the rows
instead.
"""

import numpy as np

# With more columns than this, LAPACK and BLAS are the quicker.
FEW = 4


def product(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Of each pair of matrices."""
    return first * second if len(second) == 1 else np.einsum("ab...,bc...->ac...", first, second)


def transposed(stack: np.ndarray) -> np.ndarray:
    """Each matrix's transpose."""
    return stack.swapaxes(0, 1)


def total_square(stack: np.ndarray) -> np.ndarray:
    """The sum over the sites of `matrix.T @ matrix`, as (node, column, column)."""
    if stack.shape[1] <= FEW:
        return np.einsum("apns,aqns->npq", stack, stack)
    by_node = stack.swapaxes(1, 2)
    # BLAS multiplies two small matrices in half the time that it takes to square one.
    return (by_node @ by_node.copy().mT).sum(axis=0)


def log_product(values: np.ndarray) -> np.ndarray:
    """Along the last axis. A log takes far longer than a product, so eight share one."""
    whole = values.shape[-1] // 8 * 8
    eights = values[..., :whole].reshape(*values.shape[:-1], 8, whole // 8).prod(axis=-2)
    return np.log(eights).sum(axis=-1) + np.log(values[..., whole:]).sum(axis=-1)


def cholesky(stack: np.ndarray) -> np.ndarray:
    """The lower factors. Where a matrix is singular, a column of its factor is zero."""
    root = np.zeros(stack.shape)
    for at in range(len(stack)):
        left = (
            stack[at:, at] - np.einsum("ab...,b...->a...", root[at:, :at], root[at, :at])
            if at
            else stack[:, 0]
        )
        length = np.sqrt(np.maximum(left[0], 0, out=root[at, at]), out=root[at, at])
        np.divide(left[1:], length, out=root[at + 1 :, at], where=length > 0)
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
        left = stack[at]
        if at:
            np.einsum("b...,bc...->c...", root[at, :at], solved[:at], out=solved[at])
            left = np.subtract(left, solved[at], out=solved[at])
        np.multiply(left, 1 / root[at, at], out=solved[at])
    return solved
