"""Which columns the rows can tell apart."""

import numpy as np

from bayesrct.design_based.regression import COLLINEAR


def independent_columns(x: np.ndarray) -> np.ndarray:
    """Mark the columns that are no combination of earlier ones."""
    rest = np.linalg.qr(x, mode="r")
    floors = COLLINEAR * np.linalg.norm(rest, axis=0)
    keep = np.zeros(x.shape[1], dtype=bool)
    for at, floor in enumerate(floors):
        length = np.linalg.norm(rest[:, at])
        keep[at] = length > floor
        if keep[at]:
            direction = rest[:, at] / length
            rest[:, at:] -= np.outer(direction, direction @ rest[:, at:])
    return keep
