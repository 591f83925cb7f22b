"""Counts that vary more than their mean, through the log."""

import math

import numpy as np
from scipy import special

from bayesrct.distributions.distribution import Distribution
from bayesrct.families.base import Default, Fitted
from bayesrct.families.elementary import digamma, exp, log
from bayesrct.families.poisson import Count


class NegativeBinomial(Count):
    """A row has the mean `exp(eta)`, and the variance `mean + (sigma * mean) ** 2`."""

    name = "negativebinomial"
    has_sigma = True
    bambi_sigma = "alpha"
    bambi_sigma_power = -2.0

    def sigma_prior(self, y: np.ndarray) -> Default:
        prior = Distribution("HalfNormal", {"sigma": 1.5})
        return prior, "overdispersion: the variance is mean + (sigma * mean)^2"

    def log_likelihood(self, y: np.ndarray, weights: np.ndarray, fitted: Fitted) -> np.ndarray:
        size = fitted.sigma**-2.0
        log_odds = fitted.eta + 2 * np.log(fitted.sigma)
        log_ways = -special.betaln(y + 1, size) - np.log(y + size)
        return log_ways + y * special.log_expit(log_odds) + size * special.log_expit(-log_odds)

    def replicate(
        self, weights: np.ndarray, fitted: Fitted, rng: np.random.Generator
    ) -> np.ndarray:
        rate = rng.gamma(fitted.sigma**-2.0, np.exp(fitted.eta) * fitted.sigma**2)
        return rng.poisson(rate) * 1.0

    def statistics(self, response: np.ndarray, merged_mean: np.ndarray) -> np.ndarray:
        """Each distinct count above zero, followed by the number of rows that have it."""
        values, rows = np.unique(response[response > 0], return_counts=True)
        return np.column_stack([values, rows]).ravel()

    @staticmethod
    def kernel(
        eta: np.ndarray,
        count: np.ndarray,
        total: np.ndarray,
        statistics: np.ndarray,
        parameters: np.ndarray,
        score: np.ndarray,
        slopes: np.ndarray,
    ) -> float:
        sigma = parameters[0]
        # Below this floor the counts are Poisson to eight digits, and the gamma functions would
        # cancel to noise.
        dispersion = sigma * sigma + 1e-8
        size = 1 / dispersion
        log_likelihood = 0.0
        slope_in_size = 0.0
        for row in range(len(eta)):
            odds = dispersion * exp(eta[row])
            log_growth = log(1 + odds)
            trials = total[row] + count[row] * size
            expected = trials * odds / (1 + odds)
            log_likelihood += total[row] * eta[row] - trials * log_growth
            score[row] = total[row] - expected
            slope_in_size += expected * dispersion - count[row] * log_growth
        log_size = math.log(size)
        log_gamma_of_size = math.lgamma(size)
        digamma_of_size = digamma(size)
        for at in range(len(statistics) // 2):
            value = statistics[2 * at]
            rows = statistics[2 * at + 1]
            log_likelihood += rows * (
                math.lgamma(value + size) - log_gamma_of_size - value * log_size
            )
            slope_in_size += rows * (digamma(value + size) - digamma_of_size - value * dispersion)
        slopes[0] -= 2 * sigma * size * size * slope_in_size
        return log_likelihood

    def information(self, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
        mean = super().information(y, weights)
        return mean / (1 + mean / 2)


FAMILY = NegativeBinomial()
