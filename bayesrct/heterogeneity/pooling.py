"""Partial pooling of correlated estimates, by quadrature over the SD between them."""

from dataclasses import dataclass

import numpy as np
from scipy import optimize, special

_NODES = 400


@dataclass(frozen=True)
class Pooled:
    """The posterior as a mixture of normals: one component, of chance `weights`, at each between-group SD."""

    between_sd: np.ndarray
    weights: np.ndarray
    means: np.ndarray
    sds: np.ndarray

    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        """Each group's posterior mean and SD."""
        mean = self.weights @ self.means
        return mean, np.sqrt(self.weights @ (self.sds**2 + (self.means - mean) ** 2))

    def exceeds(self, threshold: float) -> np.ndarray:
        """Each group's chance of an effect above the threshold."""
        return self.weights @ special.ndtr((self.means - threshold) / self.sds)

    def quantile(self, share: float) -> np.ndarray:
        """Each group's posterior quantile."""
        mean, sd = self.moments()

        def miss(z: float, k: int) -> float:
            return 1 - share - self.exceeds(mean[k] + z * sd[k])[k]

        return mean + sd * [optimize.brentq(miss, -1e3, 1e3, args=(k,)) for k in range(len(mean))]


def pool(estimate: np.ndarray, covariance: np.ndarray, scale: float) -> Pooled:
    """Fit estimate ~ N(effects, covariance), effects ~ N(mu, sd^2), with mu flat and sd half-normal(scale)."""
    variances, axes = np.linalg.eigh(covariance)
    variances = np.maximum(variances, 0)
    # Even steps in asinh(sd / error) resolve both the errors' scale and the prior's, however far apart they are.
    error = min(np.sqrt(variances.mean()), scale)
    steps = (np.arange(_NODES) + 0.5) / _NODES * np.arcsinh((6 * scale + 2 * np.ptp(estimate)) / error)
    sd = error * np.sinh(steps)

    # Along the covariance's axes the estimates are independent, at every sd.
    y, ones = axes.T @ estimate, axes.sum(axis=0)
    precision = 1 / (variances + sd[:, None] ** 2)
    mu_precision = precision @ ones**2
    mu = precision @ (ones * y) / mu_precision
    residuals = y - mu[:, None] * ones
    deviance = (precision * residuals**2 - np.log(precision)).sum(axis=1) + np.log(mu_precision) + (sd / scale) ** 2
    shrinkage = variances * precision
    variance = (shrinkage * sd[:, None] ** 2) @ axes.T**2 + ((shrinkage * ones) @ axes.T) ** 2 / mu_precision[:, None]
    weights = special.softmax(np.log(np.cosh(steps)) - deviance / 2)
    return Pooled(sd, weights, (y - shrinkage * residuals) @ axes.T, np.sqrt(variance))
