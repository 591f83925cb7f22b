"""What the families with the log link share."""

import numpy as np

from bayesrct.distributions.distribution import Distribution
from bayesrct.families.base import Default, Family
from bayesrct.families.links import LOG


class LogLinear(Family):
    """A family with the log link.

    Its default priors treat two arms alike: their density falls with the larger mean.
    """

    link = LOG

    def control_mean_prior(self, y: np.ndarray, arms: np.ndarray) -> Default:
        exponential = Distribution("Exponential", {"lam": 1 / largest_mean(y, arms)})
        return exponential, "the control arm's mean, scaled by the largest arm's"

    def effect_prior(self, y: np.ndarray, arms: np.ndarray) -> Default:
        laplace = Distribution("Laplace", {"mu": 0.0, "b": largest_mean(y, arms)})
        return laplace, "the average effect, scaled by the largest arm's mean"


def largest_mean(y: np.ndarray, arms: np.ndarray) -> float:
    """The largest of the arms' mean absolute outcomes."""
    return float((np.bincount(arms, np.abs(y)) / np.bincount(arms)).max())
