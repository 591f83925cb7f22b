"""Steady a robust variance that rests on a few large residuals.

With a skewed or rare outcome, a small arm often misses the large values. Its mean and its variance are then both too
low, and the interval is narrow just when it is wrong. So an estimated variance is drawn towards what the other arms, or
the other sites, suggest: the more so, the less the data say of it.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from bayesrct.design_based.components import Components
from bayesrct.design_based.estimates import Estimates

# How far a contrast's variance is taken to stray from the pooled one, as a relative variance.
PRIOR_VARIANCE = 0.25
# The pooled correlations always count a little, which keeps the covariance invertible.
LEAST_POOLED_SHARE = 0.01
MOST_GRID_DF = 50


@dataclass(frozen=True)
class Steadied:
    """Variances and their correlations. `df` is what the variances are worth, given the residuals' kurtosis."""

    variance: np.ndarray
    correlation: np.ndarray
    df: np.ndarray

    @classmethod
    def of(cls, estimates: Estimates, components: Components, influence: np.ndarray) -> "Steadied":
        """Raise each variance towards the one that pools the arms. Normal residuals leave it much as it is."""
        robust = np.nan_to_num(estimates.covariance)
        pooled = np.nan_to_num(components.covariance(influence))
        # Student's t already allows for this much uncertainty in the variance; NaN where there is no estimate of it.
        allowed = 2 / estimates.df
        excess = np.maximum(components.relative_variance(influence) - allowed, 0)
        pooled_share = np.nan_to_num(excess / (excess + PRIOR_VARIANCE), nan=1.0)
        variance = np.diag(robust) + pooled_share * np.maximum(np.diag(pooled - robust), 0)

        share = max(pooled_share.max(), LEAST_POOLED_SHARE)
        blend = (1 - share) * robust + share * pooled
        if not (np.diag(pooled) > 0).all():
            blend = components.design_factors(influence)[1]
        sd = np.sqrt(np.diag(blend))
        return cls(variance, blend / np.outer(sd, sd), np.nan_to_num(2 / (allowed + excess)))


def pool_variances(variance: np.ndarray, df: np.ndarray) -> np.ndarray:
    """The posterior geometric means of several sites' variances, given relative to a pooled one.

    Each is a scaled chi-squared on its `df`, and their logs are normal between sites. Sites that truly differ keep
    their own variances, and a site with no events or no degrees of freedom gets one like the others'.
    """
    measured = (variance > 0) & (df > 0)
    if not measured.any():
        return np.ones(len(variance))
    lowest = min(np.log(variance[measured]).min(), 0)
    highest = max(np.log(variance[measured]).max(), 0)
    grid = np.linspace(lowest - 4, highest + 4, 200)
    centres = np.linspace(lowest - 1, highest + 1, 41)[:, None, None]
    sds = np.geomspace(0.1, 1 + (highest - lowest) / 2, 12)[:, None]
    priors = special.softmax(-(((grid - centres) / sds) ** 2) / 2, axis=-1).reshape(-1, len(grid))

    grid_df = np.minimum(df, MOST_GRID_DF)
    likelihood = special.softmax(-grid_df[:, None] / 2 * (grid + variance[:, None] / np.exp(grid)), axis=1)
    evidence = np.maximum(likelihood @ priors.T, 1e-300)
    prior_weights = special.softmax(np.log(evidence).sum(axis=0))
    posterior = likelihood * ((prior_weights / evidence) @ priors)
    pooled = np.exp(posterior @ grid)

    # A variance that is known better than the grid can show moves that much less.
    pull = np.divide(grid_df, df, out=np.ones(len(df)), where=measured)
    return pooled**pull * variance ** (1 - pull)
