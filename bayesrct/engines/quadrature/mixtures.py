"""A mixture of skew-normals times a normal likelihood: exact draws, and a normal like it."""

from typing import NamedTuple

import numpy as np
from scipy import special

from bayesrct.distributions.mixture import Mixture, component_moments, noisy_log_terms
from bayesrct.models.normal_model import NormalModel

# In log density. This sets the work that is done, and not the answer.
_OVERRULED = 3.0


class Updated:
    """A prior's posterior given each `estimate`, whose log density was `log_evidence`."""

    def __init__(self, prior: Mixture, estimate: np.ndarray, se: np.ndarray) -> None:
        self._prior, self._estimate, self._se = prior, estimate, se
        terms = noisy_log_terms(prior, estimate, se)
        highest = terms.max(axis=0)
        self._below = np.exp(terms - highest).cumsum(axis=0)
        self.log_evidence = highest + np.log(self._below[-1])

    def draw(self, rng: np.random.Generator, at: np.ndarray | slice = slice(None)) -> np.ndarray:
        """One draw for each estimate, or for those `at` some places.

        A skew-normal is a normal plus a multiple of a half-normal (Azzalini 1985). So this draws
        the component, then its half-normal, and then the normal.
        """
        prior, estimate, se = self._prior, self._estimate[at], self._se[at]
        below = self._below[:, at]
        component = (below[:-1] < below[-1] * rng.random(len(estimate))).sum(axis=0)
        mean = prior.mu[component]
        normal_sd = (prior.sigma / np.hypot(1, prior.alpha))[component]
        if prior.alpha.any():
            skew = prior.alpha[component] * normal_sd
            variance = prior.sigma[component] ** 2 + se**2
            centre = skew * (estimate - mean) / variance
            spread = np.sqrt((normal_sd**2 + se**2) / variance)
            log_above = special.log_ndtr(centre / spread) - rng.standard_exponential(len(estimate))
            mean += skew * (centre - spread * special.ndtri_exp(log_above))

        trust = normal_sd**2 / (normal_sd**2 + se**2)
        noise = np.sqrt(trust) * se * rng.standard_normal(len(estimate))
        return mean + trust * (estimate - mean) + noise


def normal_log_density(distance: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """At this distance from the mean."""
    return -(np.log(2 * np.pi * variance) + distance**2 / variance) / 2


class NormalTerm(NamedTuple):
    """The log density `score * x - precision * x**2 / 2`."""

    precision: np.ndarray
    score: np.ndarray


def normal_in_place_of(prior: Mixture, estimate: np.ndarray, se: np.ndarray) -> NormalTerm:
    """The normal prior that gives about the same posterior mean and variance (Minka 2001).

    So it is flat where a precise estimate overrules a prior with heavy tails.
    """
    share = special.softmax(noisy_log_terms(prior, estimate, se), axis=0)
    centre, variance = (moment[:, None] for moment in component_moments(prior))
    trust = variance / (variance + se**2)
    means = centre + trust * (estimate - centre)
    mean = np.sum(share * means, axis=0)
    spread = np.sum(share * (trust * se**2 + (means - mean) ** 2), axis=0)
    precision = (1 / spread - se**-2).clip(min=0)
    return NormalTerm(precision, score=mean * precision + (mean - estimate) / se**2)


def overruled(
    model: NormalModel, mixtures: dict[int, Mixture], mean: np.ndarray, sd: np.ndarray
) -> list[int]:
    """The coefficients whose `mixtures` the data overrule, even where all the other priors hold.

    Those explain their estimates far better than the normals of their `mean` and `sd` do. The worst
    goes first, since it distorts the others' estimates.
    """
    sd = sd.copy()
    holding = list(mixtures)
    while holding:
        fitted, error = (values[holding] for values in model.rough_fit(mean, sd))
        variance = sd[holding] ** 2
        noise = 1 / np.maximum(error**-2.0 - 1 / variance, 1e-12 / variance)
        distance = (fitted - mean[holding]) * (1 + noise / variance)
        rows = zip(holding, distance[:, None], np.sqrt(noise)[:, None], strict=True)
        under_own = [mixtures[at].noisy_logpdf(mean[at] + own, se) for at, own, se in rows]
        gain = np.concatenate(under_own) - normal_log_density(distance, variance + noise)
        if gain.max() < _OVERRULED:
            break
        sd[holding.pop(gain.argmax())] = np.inf
    return [at for at in mixtures if at not in holding]
