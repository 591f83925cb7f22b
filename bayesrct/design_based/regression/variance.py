"""Empirical Bayes shrinkage of a robust variance that rests on a few large residuals.

With a skewed or rare outcome, a small arm often misses the large values. Its mean and its variance
are then both too low, and the interval is narrow just when it is wrong. So an estimated variance is
shrunk towards what the other arms, or the other sites, suggest: the more so, the less the data say
of it.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from bayesrct.design_based.estimates import Estimates
from bayesrct.design_based.regression.components import Components

# How far a contrast's variance is taken to stray from the pooled one, as a relative variance.
PRIOR_VARIANCE = 0.25
# The pooled correlations always count a little, which keeps the covariance invertible.
LEAST_POOLED_SHARE = 0.01


@dataclass(frozen=True)
class ShrunkVariance:
    """Variances and their correlations.

    `excess` is the relative variance that long tails add to each variance.
    """

    variance: np.ndarray
    correlation: np.ndarray
    excess: np.ndarray

    @classmethod
    def of(
        cls,
        estimates: Estimates,
        components: Components,
        influence: np.ndarray,
        *,
        least_pooled_share: float = 0.0,
    ) -> "ShrunkVariance":
        """Raise each variance towards the one that pools the arms.

        Normal residuals leave it much as it is. With several outcomes, all arrays start with those.
        """
        robust = _known(estimates.covariance)
        pooled = _known(components.covariance(influence))
        varies = (_diagonal(pooled) > 0).all(axis=-1)[..., None, None]
        noise = components.relative_variance(influence)
        robust = robust + _one_event(robust, pooled, varies, components.df, noise.max(axis=-1))
        # Student's t already allows for this much uncertainty in the variance; NaN where there is
        # no estimate of it.
        allowed = 2 / estimates.df
        excess = np.maximum(noise - allowed, 0)
        pooled_share = _known(excess / (excess + PRIOR_VARIANCE), otherwise=1.0)
        variance = _diagonal(robust) + pooled_share * np.maximum(_diagonal(pooled - robust), 0)

        least = max(least_pooled_share, LEAST_POOLED_SHARE)
        share = pooled_share.max(axis=-1, initial=least)[..., None, None]
        blend = (1 - share) * robust + share * pooled
        if not varies.all():
            blend = np.where(varies, blend, components.design_factors(influence)[1])
        sd = np.sqrt(_diagonal(blend))
        return cls(variance, blend / (sd[..., None] * sd[..., None, :]), _known(excess))


def _diagonal(matrices: np.ndarray) -> np.ndarray:
    return matrices.diagonal(axis1=-2, axis2=-1)


def _known(values: np.ndarray, otherwise: float = 0.0) -> np.ndarray:
    return np.where(np.isnan(values), otherwise, values)


def _one_event(
    robust: np.ndarray, pooled: np.ndarray, varies: np.ndarray, df: float, noise: np.ndarray
) -> np.ndarray:
    """The covariance that one event would add to contrasts with none, as in a subgroup
    whose outcomes are all zero.
    """
    count = robust.shape[-1]
    # With few units, a covariance lacks some directions whatever the outcomes are.
    if df < 5 * count:
        return np.zeros_like(robust)
    root = np.linalg.cholesky(np.where(varies, pooled, np.eye(count)))
    whitening = np.linalg.inv(root)
    relative, directions = np.linalg.eigh(whitening @ robust @ whitening.mT)
    unseen = root @ (directions * (relative < 1e-9)[..., None, :])
    return varies * np.minimum(2 * noise, 1.0)[..., None, None] * unseen @ unseen.mT


def pool_variances(variance: np.ndarray, df: np.ndarray, excess: np.ndarray) -> np.ndarray:
    """The posterior means of several sites' variances, which are given relative to a pooled one.

    The logs of the true variances are normal between sites, and each estimate's log is normal
    around its own. So sites that truly differ keep their own variances, and a site with no degrees
    of freedom gets one like the others'.
    """
    measured = df > 0
    if not measured.any():
        return np.ones(len(variance))
    half_df = df[measured] / 2
    noise = special.polygamma(1, half_df) + np.log1p(excess[measured])
    bias = special.digamma(half_df) - np.log(half_df)
    # A site with no events is given the variance of half an event.
    half_event = np.minimum((1 / half_df + excess[measured]) / 2, 1)
    observed = np.log(np.where(variance[measured] > 0, variance[measured], half_event)) - bias

    between = np.geomspace(0.1, 1 + np.ptp(observed), 30)[:, None] ** 2
    precision = 1 / (between + noise)
    total = precision.sum(axis=1, keepdims=True)
    centre = (precision * observed).sum(axis=1, keepdims=True) / total
    deviance = precision * (observed - centre) ** 2
    log_evidence = (np.log(precision) - deviance).sum(axis=1) - np.log(total[:, 0])

    own_share = np.zeros((len(between), len(variance)))
    own_share[:, measured] = between * precision
    departure = np.zeros(own_share.shape)
    departure[:, measured] = observed - centre
    mean = centre + own_share * departure
    uncertainty = (1 - own_share) * between + (1 - own_share) ** 2 / total
    return np.exp(special.softmax(log_evidence / 2) @ (mean + uncertainty / 2))


def pool_correlations(correlations: np.ndarray, df: np.ndarray, excess: np.ndarray) -> np.ndarray:
    """Shrink correlations (site, estimate, estimate) towards their mean, as far as they agree.

    One large outcome raises two estimates and their correlation together. Left alone, that would
    read as an error that they share, and pull down the pooled effect on a skewed outcome.
    """
    sites, count, _ = correlations.shape
    if sites < 2 or count < 2:
        return correlations
    mean = correlations.mean(axis=0)
    pairs = np.triu(np.ones((count, count), dtype=bool), 1)
    # A correlation is as noisy as the variances behind it, and less so near one.
    relative_variance = 2 / np.fmax(df, 1) + excess
    noise = relative_variance * np.mean((1 - correlations[:, pairs] ** 2) ** 2)
    between = max(correlations[:, pairs].var(axis=0, ddof=1).mean() - noise.mean(), 0)
    own_share = between / (between + noise)
    return mean + own_share[:, None, None] * (correlations - mean)
