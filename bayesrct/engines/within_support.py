"""Keep the arms' means among those that a family allows.

The design's likelihood knows no bounds, so in an arm with few events some draws of its mean fall below zero. The
control mean's draws are bent away from such a bound, which keeps ratios finite. The effect's draws stay as they are,
unless they change a probability by one or more.
"""

import numpy as np

from bayesrct.engines.estimands import Estimands
from bayesrct.families import get_family
from bayesrct.models.specification import Specification


def within_support(spec: Specification, estimands: Estimands) -> Estimands:
    """The same estimands, with every arm's mean possible."""
    family = get_family(spec.family)
    if family.is_signed(spec.y):
        return estimands
    largest = family.link.largest_mean
    return Estimands(
        average=_possible(estimands.average, largest),
        sites=None if estimands.sites is None else _possible(estimands.sites, largest),
        site_sd=estimands.site_sd,
        new_site=None if estimands.new_site is None else _possible(estimands.new_site, largest),
    )


def _possible(values: np.ndarray, largest: float) -> np.ndarray:
    """From and to a last axis of the control mean, then each effect."""
    effects = values[..., 1:]
    lowest = np.minimum(effects.min(axis=-1, keepdims=True), 0)
    highest = np.maximum(effects.max(axis=-1, keepdims=True), 0)
    # No two arms can differ by more than the largest mean, so such a gap is reflected back.
    gap = highest - lowest
    too_wide = gap > largest
    shrink = np.ones(gap.shape)
    shrink[too_wide] = largest * np.abs((gap[too_wide] / largest + 1) % 2 - 1) / gap[too_wide]

    lowest_mean = _above_zero(values[..., :1] + lowest)
    if np.isfinite(largest):
        headroom = _above_zero(largest - values[..., :1] - highest)
        lowest_mean *= (largest - gap * shrink) / (lowest_mean + headroom)
    return np.concatenate([lowest_mean - lowest * shrink, effects * shrink], axis=-1)


def _above_zero(draws: np.ndarray) -> np.ndarray:
    """A hyperbola that is near the draws themselves wherever they lie a few of their SDs above zero."""
    return (draws + np.hypot(draws, draws.std(axis=(0, 1)))) / 2
