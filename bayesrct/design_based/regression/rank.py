"""Which columns the rows can tell apart."""

import numpy as np

from bayesrct.design_based.regression.least_squares import COLLINEAR, qr_triangle


def independent_columns(x: np.ndarray, collinear: float = COLLINEAR) -> np.ndarray:
    """Mark the columns that are no combination of earlier ones."""
    rest = qr_triangle(x)
    floors = collinear * np.linalg.norm(rest, axis=0)
    keep = np.abs(rest.diagonal()) > floors
    if keep.all():
        return keep
    for at, floor in enumerate(floors):
        length = np.linalg.norm(rest[:, at])
        keep[at] = length > floor
        if keep[at]:
            direction = rest[:, at] / length
            rest[:, at:] -= np.outer(direction, direction @ rest[:, at:])
    return keep


def independent_in(gram: np.ndarray) -> np.ndarray:
    """The same, from the columns' cross-product, which has only half their digits."""
    norms = np.sqrt(np.diag(gram))
    norms = np.where(norms > 0, norms, np.inf)
    squares, directions = np.linalg.eigh(gram / np.outer(norms, norms))
    root = np.sqrt(squares.clip(0))[:, None] * directions.T
    return independent_columns(root * np.isfinite(norms), collinear=3e-6)
