"""Send units down trees that are laid out as `kernels` describes, and turn their leaves
into effects with errors.
"""

import numpy as np
from scipy import special

from bayesrct.core.compiling import compiled
from bayesrct.heterogeneity.kernels import ONE, WW, WY, W, Y

_compiled = compiled(nogil=True, error_model="numpy")


@_compiled
def sum_leaves(
    bins: np.ndarray,
    blocks: np.ndarray,
    in_bag: np.ndarray,
    roots: np.ndarray,
    feature: np.ndarray,
    threshold: np.ndarray,
    child: np.ndarray,
    moments: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's leaf in every tree and its moments summed over trees, skipping the bags
    that hold its block.

    A block of -1 is in no bag. A skipped tree has the leaf -1. Indices are unsigned, which spares a
    check of each.
    """
    n_rows = len(bins)
    leaves = np.full((len(roots), n_rows), -1, np.int32)
    sums = np.zeros((n_rows, 5))
    outside = np.empty(n_rows, np.uint32)
    for bag in range(len(roots) // 2):
        n_outside = 0
        for row in range(n_rows):
            block = blocks[row]
            is_inside = 0 if block < 0 else (in_bag[bag, block >> 3] >> (block & 7)) & 1
            outside[n_outside] = row
            n_outside += 1 - is_inside
        for tree in range(2 * bag, 2 * bag + 2):
            for row in outside[:n_outside]:
                node = np.uint32(roots[tree])
                while feature[node] >= 0:
                    goes_right = bins[row, np.uint16(feature[node])] > threshold[node]
                    node = np.uint32(child[node] + goes_right)
                leaves[tree, row] = child[node]
                for moment in range(5):
                    sums[row, moment] += moments[np.uint32(child[node]), moment]
    return leaves, sums


@_compiled
def _bag_products(leaves: np.ndarray, moments: np.ndarray, gradient: np.ndarray) -> np.ndarray:
    """For each row: the number of its bags, and the sums of `ab` and `(ab)^2` over them.

    `a` and `b` are the errors of a bag's two trees: their leaves' moments times the row's
    `gradient`.
    """
    result = np.zeros((len(gradient), 3))
    for tree in range(0, len(leaves), 2):
        for row in range(len(gradient)):
            if leaves[tree, row] < 0:
                continue
            a = 0.0
            b = 0.0
            for moment in range(5):
                a += gradient[row, moment] * moments[leaves[tree, row], moment]
                b += gradient[row, moment] * moments[leaves[tree + 1, row], moment]
            result[row, 0] += 1
            result[row, 1] += a * b
            result[row, 2] += (a * b) ** 2
    return result


def solve_effects(leaves: np.ndarray, sums: np.ndarray, moments: np.ndarray) -> np.ndarray:
    """For each row, the slope of the forest-weighted regression of y on w, and its
    error from the little bags.
    """
    with np.errstate(divide="ignore", invalid="ignore"):
        w = sums[:, W] / sums[:, ONE]
        y = sums[:, Y] / sums[:, ONE]
        variation_of_w = sums[:, WW] - w * sums[:, W]
        # Neighbours that are all of one arm say nothing about the effect.
        variation_of_w[variation_of_w <= 1e-6 * sums[:, WW]] = np.nan
        effect = (sums[:, WY] - y * sums[:, W]) / variation_of_w

        # The estimating equation, (w - mean w) (y - mean y - effect (w - mean w)), as a sum over
        # the five moments.
        gradient = np.column_stack(
            [w * y - effect * w**2, 2 * effect * w - y, -w, np.ones(len(w)), -effect]
        )
        n_bags, products, squares = _bag_products(leaves, moments, gradient).T

        # Two trees of one bag covary by the half-sampling variance. With finitely many bags its
        # estimate is noisy and can be negative, so take the posterior mean under a flat prior on
        # the positive numbers.
        covariance = products / n_bags
        noise = np.sqrt(np.maximum(squares / n_bags - covariance**2, 0) / n_bags) + 1e-150
        tail = special.erfcx(-covariance / noise / np.sqrt(2))
        variance = covariance + noise * np.sqrt(2 / np.pi) / tail
        se = np.sqrt(np.maximum(variance, 0)) * 2 * n_bags / variation_of_w
    return np.column_stack([effect, se])
