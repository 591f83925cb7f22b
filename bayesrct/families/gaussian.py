"""Normal outcomes, whose coefficients are in outcome units."""

import math

import numpy as np

from bayesrct.core.streams import many_normals
from bayesrct.families.base import Family, Fitted
from bayesrct.families.links import IDENTITY


class Gaussian(Family):
    """A row is normal, and may be the mean of several units."""

    name = "gaussian"
    link = IDENTITY
    has_sigma = True
    bambi_sigma = "sigma"
    scale = "outcome units"

    def log_likelihood(self, y: np.ndarray, weights: np.ndarray, fitted: Fitted) -> np.ndarray:
        """That of a row's units, were they all at its mean."""
        z = (y - fitted.eta) / fitted.sigma
        return -weights * (np.log(np.sqrt(2 * np.pi) * fitted.sigma) + z**2 / 2)

    def replicate(
        self, weights: np.ndarray, fitted: Fitted, rng: np.random.Generator
    ) -> np.ndarray:
        outcomes = many_normals(fitted.eta.shape, rng) * weights**-0.5
        outcomes *= fitted.sigma
        outcomes += fitted.eta
        return outcomes

    def statistics(self, response: np.ndarray, merged_mean: np.ndarray) -> np.ndarray:
        """The sum of squares inside the merged rows."""
        return np.array([np.sum((response - merged_mean) ** 2)])

    def start(self, count: np.ndarray, total: np.ndarray) -> np.ndarray:
        return total / count

    @staticmethod
    def kernel(
        eta: np.ndarray,
        count: np.ndarray,
        total: np.ndarray,
        statistics: np.ndarray,
        sigma: float,
        score: np.ndarray,
    ) -> tuple[float, float]:
        precision = 1 / (sigma * sigma)
        squares = statistics[0]
        units = 0.0
        for row in range(len(eta)):
            excess = total[row] - count[row] * eta[row]
            score[row] = excess * precision
            squares += excess * excess / count[row]
            units += count[row]
        log_likelihood = -units * math.log(sigma) - squares * precision / 2
        return log_likelihood, (squares * precision - units) / sigma


FAMILY = Gaussian()
