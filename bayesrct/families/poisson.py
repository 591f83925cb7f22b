"""Counts whose variance is their mean, through the log."""

from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import numpy as np
from scipy import special

from bayesrct.families.base import Default, Family, Fitted
from bayesrct.families.elementary import exp
from bayesrct.families.links import LOG
from bayesrct.priors.distribution import Distribution


class LogLinear(Family):
    """A family with the log link. Together, its default priors give two arms' means independent exponential priors."""

    link = LOG

    def control_mean_prior(self, y: np.ndarray, arms: np.ndarray) -> Default:
        exponential = Distribution("Exponential", {"lam": 1 / largest_mean(y, arms)})
        return exponential, "the control arm's mean, as large as the largest arm's"

    def effect_prior(self, y: np.ndarray, arms: np.ndarray) -> Default:
        laplace = Distribution("Laplace", {"mu": 0.0, "b": largest_mean(y, arms)})
        return laplace, "the average effect, as large as the largest arm's mean"


def largest_mean(y: np.ndarray, arms: np.ndarray) -> float:
    """The largest of the arms' mean absolute outcomes."""
    return float((np.bincount(arms, np.abs(y)) / np.bincount(arms)).max())


class Count(LogLinear):
    """A family of whole numbers."""

    takes_offset = True
    support = "whole numbers from zero up"
    scale = "the log of the mean"
    ratios: ClassVar[Mapping[str, str]] = {"rate_ratio": "rate ratio"}

    def outside_support(self, y: np.ndarray) -> np.ndarray:
        return (y < 0) | (y % 1 != 0)

    def start(self, count: np.ndarray, total: np.ndarray) -> np.ndarray:
        overall = total.sum() / count.sum()
        return np.log((total + min(overall, 0.5)) / (count + 0.5))

    def information(self, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return (y + y.mean() / 10) / 1.1


class Poisson(Count):
    """A row is Poisson with the mean `exp(eta)`."""

    name = "poisson"

    def log_likelihood(self, y: np.ndarray, weights: np.ndarray, fitted: Fitted) -> np.ndarray:
        return y * fitted.eta - np.exp(fitted.eta) - special.gammaln(y + 1)

    def replicate(self, weights: np.ndarray, fitted: Fitted, rng: np.random.Generator) -> np.ndarray:
        return rng.poisson(np.exp(fitted.eta)) * 1.0

    def notes(self, y: np.ndarray, arms: np.ndarray, labels: np.ndarray, fitted: Callable[[], Any]) -> list[str]:
        # Squared residuals over the Poisson's variance are one if the model holds.
        ratios = []
        for block in fitted():
            mean = np.exp(block.eta)
            ratios.append(((y - mean) ** 2).sum(axis=1) / mean.sum(axis=1))
        dispersion = np.concatenate(ratios).mean()
        if dispersion <= 1.2 + 4 / np.sqrt(len(y)):
            return []
        return [
            f"THE COUNTS ARE OVERDISPERSED: their variance is {dispersion:.1f} times the Poisson's, so these "
            "intervals are too narrow. Fit with family='negativebinomial'."
        ]

    @staticmethod
    def kernel(
        eta: np.ndarray, count: np.ndarray, total: np.ndarray, statistics: np.ndarray, sigma: float, score: np.ndarray
    ) -> tuple[float, float]:
        log_likelihood = 0.0
        for row in range(len(eta)):
            expected = count[row] * exp(eta[row])
            log_likelihood += total[row] * eta[row] - expected
            score[row] = total[row] - expected
        return log_likelihood, 0.0


FAMILY = Poisson()
