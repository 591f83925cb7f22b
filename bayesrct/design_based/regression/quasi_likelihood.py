"""Fit a link to covariates by penalised quasi-likelihood, with Newton's method."""

from dataclasses import dataclass

import numpy as np

from bayesrct.families.links import Link

_MOST_STEPS = 50
_LONGEST_STEP = 2.0


@dataclass(frozen=True)
class LinkFit:
    """Each row's linear predictor `eta`, working weight and score, and the
    coefficients' covariance.
    """

    eta: np.ndarray
    weights: np.ndarray
    scores: np.ndarray
    covariance: np.ndarray


def fit_link(
    x: np.ndarray,
    y: np.ndarray,
    link: Link,
    *,
    size: np.ndarray,
    penalty: np.ndarray,
    start: np.ndarray,
) -> LinkFit:
    """`penalty` is the precision of a normal prior around zero on each coefficient."""
    coefficients = start.copy()
    for _ in range(_MOST_STEPS):
        eta = x @ coefficients
        fitted = link.inverse(eta)
        weights = size * link.slope(fitted)
        covariance = np.linalg.inv(x.T @ (weights[:, None] * x) + np.diag(penalty))
        scores = size * (y - fitted)
        step = covariance @ (x.T @ scores - penalty * coefficients)
        length = np.abs(x @ step).max()
        if length < 1e-10:
            break
        coefficients += step * min(_LONGEST_STEP / length, 1.0)
    return LinkFit(eta=eta, weights=weights, scores=scores, covariance=covariance)
