"""Partial pooling of correlated estimates, by quadrature over the SD between them."""

from dataclasses import dataclass

import numpy as np
from scipy import optimize, special

_NODES = 400


@dataclass(frozen=True)
class Pooled:
    """The posterior as a mixture of normals: one component, of probability `weights`, at each between-group SD."""

    between_sd: np.ndarray
    weights: np.ndarray
    means: np.ndarray
    sds: np.ndarray

    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        """Each group's posterior mean and SD."""
        mean = self.weights @ self.means
        return mean, np.sqrt(self.weights @ (self.sds**2 + (self.means - mean) ** 2))

    def exceeds(self, threshold: float) -> np.ndarray:
        """Each group's probability of an effect above the threshold."""
        return self.weights @ special.ndtr((self.means - threshold) / self.sds)

    def quantile(self, share: float) -> np.ndarray:
        """Each group's posterior quantile."""
        mean, sd = self.moments()

        def miss(z: float, group: int) -> float:
            return 1 - share - self.exceeds(mean[group] + z * sd[group])[group]

        z = [optimize.brentq(miss, -1e3, 1e3, args=(group,)) for group in range(len(mean))]
        return mean + sd * z


def pool(estimate: np.ndarray, covariance: np.ndarray, scale: float) -> Pooled:
    """Fit estimate ~ N(effects, covariance), effects ~ N(mu, sd^2), with mu flat and sd half-normal(scale)."""
    variances, axes = np.linalg.eigh(covariance)
    variances = np.maximum(variances, 0)

    # Even steps in asinh(sd / error) resolve both the errors' scale and the prior's, however far apart they are.
    error = min(np.sqrt(variances.mean()), scale)
    largest_sd = 6 * scale + 2 * np.ptp(estimate)
    steps = (np.arange(_NODES) + 0.5) / _NODES * np.arcsinh(largest_sd / error)
    sd = error * np.sinh(steps)

    # Along the covariance's axes the estimates are independent, at every sd. Arrays are (sd, axis) from here on.
    y = axes.T @ estimate
    ones = axes.sum(axis=0)
    precision = 1 / (variances + sd[:, None] ** 2)
    mu_precision = precision @ ones**2
    mu = precision @ (ones * y) / mu_precision
    residuals = y - mu[:, None] * ones

    misfit = (precision * residuals**2 - np.log(precision)).sum(axis=1)
    deviance = misfit + np.log(mu_precision) + (sd / scale) ** 2
    log_step_width = np.log(np.cosh(steps))

    shrinkage = variances * precision
    variance_given_mu = (shrinkage * sd[:, None] ** 2) @ axes.T**2
    variance_from_mu = ((shrinkage * ones) @ axes.T) ** 2 / mu_precision[:, None]
    return Pooled(
        between_sd=sd,
        weights=special.softmax(log_step_width - deviance / 2),
        means=(y - shrinkage * residuals) @ axes.T,
        sds=np.sqrt(variance_given_mu + variance_from_mu),
    )
