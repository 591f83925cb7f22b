"""Exact draws from a mixture of skew-normals times a normal likelihood."""

import numpy as np
from scipy import special

from bayesrct.distributions.mixture import Mixture, noisy_log_terms


def draw_updated(
    prior: Mixture, estimate: np.ndarray, se: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """A draw from the posterior for each estimate.

    A skew-normal is a normal plus a multiple of a half-normal (Azzalini 1985). So this draws the
    component, then its half-normal, and then the normal.
    """
    by_component = noisy_log_terms(prior, estimate, se)
    below = special.softmax(by_component, axis=1).cumsum(axis=1)[:, :-1]
    component = (below < rng.random((len(estimate), 1))).sum(axis=1)
    mu, sigma, alpha = prior.mu[component], prior.sigma[component], prior.alpha[component]
    normal_sd = sigma / np.hypot(1, alpha)
    skew = alpha * normal_sd

    variance = sigma**2 + se**2
    centre = skew * (estimate - mu) / variance
    spread = np.sqrt((normal_sd**2 + se**2) / variance)
    log_above = special.log_ndtr(centre / spread) - rng.standard_exponential(len(estimate))
    mean = mu + skew * (centre - spread * special.ndtri_exp(log_above))

    trust = normal_sd**2 / (normal_sd**2 + se**2)
    return (
        mean + trust * (estimate - mean) + np.sqrt(trust) * se * rng.standard_normal(len(estimate))
    )
