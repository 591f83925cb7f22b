"""Outcomes of 0 and 1, through the logit."""

from collections.abc import Mapping
from typing import ClassVar

import numpy as np
from scipy import special

from bayesrct.distributions.distribution import Distribution
from bayesrct.families.base import Default, Family, Fitted
from bayesrct.families.elementary import exp, log
from bayesrct.families.links import LOGIT

CHANGE_IN_CHANCE = Distribution("Normal", {"mu": 0.0, "sigma": 0.5})


class Bernoulli(Family):
    """A row is 1 with the probability `expit(eta)`."""

    name = "bernoulli"
    link = LOGIT
    is_discrete = True
    support = "only 0 and 1"
    remedy = "Recode them, or set them to missing"
    scale = "log odds"
    ratios: ClassVar[Mapping[str, str]] = {"risk_ratio": "risk ratio", "odds_ratio": "odds ratio"}
    checked: ClassVar[tuple[str, ...]] = ("mean",)
    bambi_mean = "p"

    def outside_support(self, y: np.ndarray) -> np.ndarray:
        return (y != 0) & (y != 1)

    def control_mean_prior(self, y: np.ndarray, arms: np.ndarray) -> Default:
        prior = Distribution("Uniform", {"lower": 0.0, "upper": 1.0})
        return prior, "every probability in the control arm is equally likely"

    def effect_prior(self, y: np.ndarray, arms: np.ndarray) -> Default:
        return CHANGE_IN_CHANCE, "the average change in probability, give or take a half"

    def log_likelihood(self, y: np.ndarray, weights: np.ndarray, fitted: Fitted) -> np.ndarray:
        return special.log_expit((2 * y - 1) * fitted.eta)

    def replicate(
        self, weights: np.ndarray, fitted: Fitted, rng: np.random.Generator
    ) -> np.ndarray:
        return (rng.random(fitted.eta.shape) < LOGIT.inverse(fitted.eta)) * 1.0

    def start(self, count: np.ndarray, total: np.ndarray) -> np.ndarray:
        overall = (total.sum() + 0.5) / (count.sum() + 1)
        return special.logit((total + 2 * overall) / (count + 2))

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
            log_odds = eta[row]
            # The odds of the less likely value never overflow.
            odds = exp(-abs(log_odds))
            probability = (1.0 if log_odds > 0 else odds) / (1 + odds)
            positive_part = log_odds if log_odds > 0 else 0.0
            log_likelihood += total[row] * log_odds - count[row] * (positive_part + log(1 + odds))
            score[row] = total[row] - count[row] * probability
        return log_likelihood

    def information(self, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
        share = np.average(y, weights=weights)
        # Covariates that predict well leave much less than the outcome's variance.
        return weights * (share * (1 - share) + 1 / weights.sum()) / 6


FAMILY = Bernoulli()
