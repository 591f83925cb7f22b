"""Partial pooling of the groups' effects, by quadrature over the SD between them.

This shares its regression with the sites' `pool`. Unlike sites, the groups have correlated
estimates, and their SD has a half-normal prior whose scale the user may give.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import optimize, special

from bayesrct.design_based.estimates import Estimates
from bayesrct.design_based.pooling import GivenSds

_NODES = 400


def as_normal(estimates: Estimates) -> Estimates:
    """Widen the errors, so that normal 95% intervals match the t intervals."""
    widening = special.stdtrit(estimates.df, 0.975) / special.ndtri(0.975)
    return replace(estimates.inflated(widening**2), df=np.full(len(widening), np.inf))


@dataclass(frozen=True)
class PooledGroups:
    """The posterior as a mixture of normals: one component, of probability `weights`,
    at each between-group SD.
    """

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


def pool_groups(groups: Estimates, scale: float) -> PooledGroups:
    """The effects are N(mu, sd^2), with mu flat and sd half-normal of this `scale`."""
    variances, axes = np.linalg.eigh(groups.covariance)
    variances = np.maximum(variances, 0)

    # Even steps in asinh(sd / error) resolve both the errors' scale and the prior's, however far
    # apart they are.
    error = min(np.sqrt(variances.mean()), scale)
    largest_sd = 6 * scale + 2 * np.ptp(groups.value)
    steps = (np.arange(_NODES) + 0.5) / _NODES * np.arcsinh(largest_sd / error)
    sd = error * np.sinh(steps)

    # Along the covariance's axes the estimates are independent, at every sd. Arrays are (sd, axis)
    # from here on.
    y = axes.T @ groups.value
    ones = axes.sum(axis=0)
    flat = np.full((_NODES, 1), np.inf)
    given = GivenSds.of(y, variances + sd[:, None] ** 2, ones[:, None], prior_sd=flat)
    residuals = y - given.mean * ones
    log_prior = -((sd / scale) ** 2) / 2
    log_step_width = np.log(np.cosh(steps))

    shrinkage = variances * given.precision
    variance_given_mu = (shrinkage * sd[:, None] ** 2) @ axes.T**2
    variance_from_mu = ((shrinkage * ones) @ axes.T) ** 2 * given.covariance[:, 0]
    return PooledGroups(
        between_sd=sd,
        weights=special.softmax(given.log_likelihood + log_prior + log_step_width),
        means=(y - shrinkage * residuals) @ axes.T,
        sds=np.sqrt(variance_given_mu + variance_from_mu),
    )
