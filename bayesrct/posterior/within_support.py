"""Keep the arms' means among those that a family allows.

The design's likelihood knows no bounds, so in an arm with few events some draws of its mean fall
below zero. The control mean's draws are bent away from such a bound, which keeps ratios finite. The
effect's draws stay as they are, unless they change a probability by one or more.
"""

import numpy as np

from bayesrct.posterior.averages import Estimands


def within_support(estimands: Estimands, largest: float) -> Estimands:
    """The same estimands, with every arm's mean between 0 and `largest`."""
    average, sites, new_site = estimands.average, estimands.sites, estimands.new_site
    return Estimands(
        average=possible_means(average, largest),
        sites=None if sites is None else possible_means(sites, largest),
        site_sd=estimands.site_sd,
        new_site=None if new_site is None else possible_means(new_site, largest),
    )


def possible_means(values: np.ndarray, largest: float) -> np.ndarray:
    """Bring the arms' means between 0 and `largest`.

    The last axis has the control mean, and then each effect.
    """
    control_mean = values[..., :1]
    effects = values[..., 1:]
    lowest = np.minimum(effects.min(axis=-1, keepdims=True), 0)
    highest = np.maximum(effects.max(axis=-1, keepdims=True), 0)
    span = highest - lowest
    shrinkage = _shrinkage(span, largest)

    lowest_mean = above_zero(control_mean + lowest)
    if np.isfinite(largest):
        # Share the room that the effects leave between the two ends.
        headroom = above_zero(largest - control_mean - highest)
        lowest_mean *= (largest - span * shrinkage) / (lowest_mean + headroom)
    return np.concatenate([lowest_mean - lowest * shrinkage, effects * shrinkage], axis=-1)


def _shrinkage(span: np.ndarray, largest: float) -> np.ndarray:
    """No two arms can differ by more than the largest mean.

    This factor reflects a wider span back below it.
    """
    too_wide = span > largest
    reflected = largest * np.abs((span[too_wide] / largest + 1) % 2 - 1)
    shrinkage = np.ones(span.shape)
    shrinkage[too_wide] = reflected / span[too_wide]
    return shrinkage


def above_zero(draws: np.ndarray) -> np.ndarray:
    """A hyperbola that is near the draws themselves wherever they lie a few of their
    SDs above zero.
    """
    return (draws + np.hypot(draws, draws.std(axis=(0, 1)))) / 2
