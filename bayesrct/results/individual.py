"""Each unit's own effect, by imputing the outcome that it would have had in the other arm.

The two potential outcomes are bivariate normal around the regression, with a correlation `rho` about which data say
nothing (Imbens and Rubin 2015, chapter 8; Iacovone, McKenzie and Meager, equation 5.1).
"""

from typing import Any

import numpy as np

from bayesrct.errors import InputError
from bayesrct.priors.arguments import curve, is_prior, number


def draw_rho(rho: Any, size: int, rng: np.random.Generator) -> np.ndarray:
    """One correlation for each posterior draw: the number given, or draws of the prior cut to [-1, 1]."""
    if not is_prior(rho):
        return np.full(size, number(rho, "rho", -1, 1))
    prior = curve(rho)
    low, high = prior.cdf([-1, 1])
    if high - low < 0.5:
        raise InputError(
            f"The prior on rho puts {1 - high + low:.0%} of its weight outside [-1, 1], where no correlation lies. "
            "If it was elicited in percent, pass prior.rescale(0.01)."
        )
    return np.clip(prior.ppf(rng.uniform(low, high, size)), -1, 1)


def missing_residual(
    residual: np.ndarray, own_sd: np.ndarray, other_sd: np.ndarray, rho: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The mean and SD of a unit's residual in the other arm, given the one in its own."""
    return rho * other_sd / own_sd * residual, np.sqrt(1 - rho**2) * other_sd
