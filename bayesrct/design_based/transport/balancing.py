"""Entropy balancing: the weights nearest to the trial's own that give it another population's
means (Hainmueller 2012).
"""

import numpy as np
from scipy import special

_STEPS = 100
# In SDs of a covariate.
_BALANCED = 1e-8


def entropy_balance(
    values: np.ndarray, means: np.ndarray, mass: np.ndarray
) -> tuple[np.ndarray | None, np.ndarray]:
    """Weights that, times the rows' `mass`, give the columns of `values` these `means`.

    Their mean is one, and they are None if no weights can. Also each column's tilt: the slope of
    the log weight on it, per SD.
    """
    shares = mass / mass.sum()
    gaps = (values - means) / weighted_sd(values, shares)

    def dual(tilt: np.ndarray) -> float:
        return special.logsumexp(gaps @ tilt, b=shares)

    # Newton's method on the dual, whose gradient is the imbalance that is left.
    tilt = np.zeros(len(means))
    for _ in range(_STEPS):
        level = dual(tilt)
        # The dual is at least minus the weights' divergence, which is largest with one row alone.
        if level < np.log(shares.min()) - 1:
            break
        weights = np.exp(gaps @ tilt - level)
        imbalance = (shares * weights) @ gaps
        if np.abs(imbalance).max(initial=0) < _BALANCED:
            return weights, tilt
        centred = gaps - imbalance
        curvature = (centred.T * shares * weights) @ centred
        step = np.linalg.solve(curvature + 1e-12 * np.eye(len(tilt)), imbalance)
        while dual(tilt - step) > level + 1e-14:
            step /= 2
        tilt = tilt - step
    return None, tilt


def weighted_sd(values: np.ndarray, mass: np.ndarray) -> np.ndarray:
    """Of each column."""
    centred = values - np.average(values, axis=0, weights=mass)
    return np.sqrt(np.average(centred**2, axis=0, weights=mass))


def effective_size(weights: np.ndarray, size: np.ndarray) -> float:
    """Kish's number of equally weighted units that would give as precise a mean."""
    return float((size @ weights) ** 2 / (size @ weights**2))
