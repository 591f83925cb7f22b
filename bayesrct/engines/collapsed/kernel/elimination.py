"""Gaussian elimination on the density `exp(-z @ a @ z / 2)`, where `a` is kept in its upper
triangle.

Integrating out z[k] leaves the Schur complement in the later rows. Row k stays as it was then, and
gives the distribution of z[k] given the later variables: normal, with precision `a[k, k]`, and with
mean `-a[k, k+1:] @ z[k+1:] / a[k, k]`.

The inner loops count with unsigned integers. Numba then need not check for negative indices, and
vectorises them.
"""

import math
from typing import Any

import numpy as np

from bayesrct.engines.collapsed.kernel.steps import step

_BLOCK = 4


@step
def eliminate(a: np.ndarray, count: int) -> float:
    """Integrate out the first `count` variables, in place.

    Returns the log of the factor that the integral gives.
    """
    log_factor = 0.0
    size = np.uint64(len(a))
    in_blocks = count - count % _BLOCK
    for k in range(count):
        log_factor -= 0.5 * math.log(a[k, k])
        block_end = k - k % _BLOCK + _BLOCK if k < in_blocks else len(a)
        for i in range(k + 1, block_end):
            ratio = a[k, i] / a[k, k]
            for j in range(np.uint64(i), size):
                a[i, j] -= ratio * a[k, j]
        if k + 1 < block_end:
            continue
        # The later rows take a block of four variables in one pass, which is what makes many
        # columns quick.
        for i in range(block_end, len(a)):
            first = a[k - 3, i] / a[k - 3, k - 3]
            second = a[k - 2, i] / a[k - 2, k - 2]
            third = a[k - 1, i] / a[k - 1, k - 1]
            fourth = a[k, i] / a[k, k]
            for j in range(np.uint64(i), size):
                a[i, j] -= (
                    first * a[k - 3, j]
                    + second * a[k - 2, j]
                    + third * a[k - 1, j]
                    + fourth * a[k, j]
                )
    return log_factor


@step
def extend_moments(a: np.ndarray, count: int, moments: np.ndarray) -> None:
    """Extend the second moments of the remaining variables to those eliminated
    (Takahashi's recursion).
    """
    size = np.uint64(len(a))
    for k in range(count - 1, -1, -1):
        own = 1.0
        for i in range(k + 1, len(a)):
            total = 0.0
            for j in range(np.uint64(k + 1), size):
                total += a[k, j] * moments[i, j]
            moments[k, i] = moments[i, k] = -total / a[k, k]
            own -= a[k, i] * moments[k, i]
        moments[k, k] = own / a[k, k]


@step
def draw_eliminated(a: np.ndarray, count: int, z: np.ndarray, rng: Any) -> None:
    """Draw the first `count` elements of `z`, given the others."""
    for k in range(count - 1, -1, -1):
        total = rng.standard_normal() * math.sqrt(a[k, k])
        for j in range(k + 1, len(a)):
            total -= a[k, j] * z[j]
        z[k] = total / a[k, k]
