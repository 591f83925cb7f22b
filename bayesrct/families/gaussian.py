"""Normal outcomes, whose coefficients are in outcome units."""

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
        # In place, since there is a value for each row in each draw.
        deviance = y - fitted.eta
        deviance /= fitted.sigma
        deviance **= 2
        deviance += np.log(2 * np.pi * fitted.sigma**2)
        deviance *= -weights / 2
        return deviance

    def replicate(
        self, weights: np.ndarray, fitted: Fitted, rng: np.random.Generator
    ) -> np.ndarray:
        outcomes = many_normals(fitted.eta.shape, rng) * weights**-0.5
        outcomes *= fitted.sigma
        outcomes += fitted.eta
        return outcomes


FAMILY = Gaussian()
