"""Counts whose variance is their mean, through the log."""

from collections.abc import Callable, Iterator, Mapping
from typing import ClassVar

import numpy as np
from scipy import special

from bayesrct.core.notes import Note
from bayesrct.families.base import Fitted, Observed, overdispersion_notes
from bayesrct.families.elementary import exp
from bayesrct.families.log_linear import LogLinear


class Count(LogLinear):
    """A family of whole numbers."""

    takes_offset = True
    is_discrete = True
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

    def replicate(
        self, weights: np.ndarray, fitted: Fitted, rng: np.random.Generator
    ) -> np.ndarray:
        return rng.poisson(np.exp(fitted.eta)) * 1.0

    def notes(self, observed: Observed, fitted: Callable[[], Iterator[Fitted]]) -> list[Note]:
        means = (np.exp(block.eta) for block in fitted())
        moments = ((mean, mean) for mean in means)
        return overdispersion_notes(observed.y, moments, family="Poisson")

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
        log_likelihood = 0.0
        for row in range(len(eta)):
            expected = count[row] * exp(eta[row])
            log_likelihood += total[row] * eta[row] - expected
            score[row] = total[row] - expected
        return log_likelihood


FAMILY = Poisson()
