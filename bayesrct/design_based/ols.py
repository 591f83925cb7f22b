"""The rank of a cross-product."""

import numpy as np


def independent_columns(gram: np.ndarray, norms: np.ndarray | None = None) -> np.ndarray:
    """Mark the columns that are no combination of earlier ones, to the rounding of their squared lengths `norms`."""
    rest = gram.copy()
    floor = 1e-11 * (np.diag(gram) if norms is None else norms)
    keep = np.zeros(len(gram), dtype=bool)
    for j in range(len(gram)):
        keep[j] = rest[j, j] > floor[j]
        if keep[j]:
            rest[j + 1 :, j + 1 :] -= np.outer(rest[j + 1 :, j], rest[j, j + 1 :]) / rest[j, j]
    return keep
