"""The points that a fitted prior's CDF must pass through, from stones, quantiles or draws."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import scipy
from numpy.typing import ArrayLike
from scipy import special

from bayesrct.core.errors import InputError
from bayesrct.distributions.arguments import finite
from bayesrct.distributions.mixture import Mixture
from bayesrct.elicitation.stones import Stones

# How far a fitted CDF may lie from the pooled stones at a bin edge.
TOLERANCE = 0.02
# Where a whole distribution is matched: closely spaced in the tails, which decide a conflict with
# the data.
LEVELS = np.round(special.ndtr(np.linspace(-2.6, 2.6, 27)), 4)
_QUARTERS = [0.25, 0.5, 0.75]


@dataclass(frozen=True)
class CdfTarget:
    """The CDF should be within `tolerance` of `p` at each `x`, and is drawn gently to `guide_p` at
    `guide_x`.

    The guide settles what the points leave open: the shape inside a bin, and beyond the last edge.
    `narrowest` is the width of the finest detail, which limits how sharp a component may be.
    """

    x: np.ndarray
    p: np.ndarray
    tolerance: np.ndarray
    guide_x: np.ndarray
    guide_p: np.ndarray
    narrowest: float

    def errors(self, mixture: Mixture) -> np.ndarray:
        """How far the mixture's CDF lies from each point, in tolerances."""
        return np.abs(mixture.cdf(self.x) - self.p) / self.tolerance

    def largest_error(self, mixture: Mixture) -> float:
        """The largest of the errors. Below one, the mixture fits."""
        return float(self.errors(mixture).max())


def target_of_stones(stones: Stones) -> CdfTarget:
    """The pooled share of stones below each bin edge. The guide is a smooth curve through them."""
    edges = stones.edges
    share_below = stones.cdf(edges)
    lower_tail, upper_tail = stones.tails
    tail_steps = np.array([0.5, 1.5, 3.0, 6.0])
    left = edges[0] - lower_tail * tail_steps[::-1]
    right = edges[-1] + upper_tail * tail_steps
    curve = scipy.interpolate.PchipInterpolator(
        np.r_[left, edges, right], np.r_[stones.cdf(left), share_below, stones.cdf(right)]
    )
    guide_x = np.r_[left, _points_between(edges, _QUARTERS), right]
    narrowest = min(np.min(stones.upper - stones.lower), lower_tail, upper_tail)
    return CdfTarget(
        x=edges,
        p=share_below,
        tolerance=np.full(len(edges), TOLERANCE),
        guide_x=guide_x,
        guide_p=curve(guide_x),
        narrowest=float(narrowest),
    )


def target_of_quantiles(quantiles: Mapping[float, float]) -> CdfTarget:
    """A user's quantiles, by probability.

    A few are met almost exactly, and many a little less so.
    """
    if not hasattr(quantiles, "items"):
        raise InputError(
            "Give quantiles as a dict of probability: value, such as {0.025: -1, 0.975: 9.6}."
        )
    pairs = finite(list(quantiles.items()), "quantiles").reshape(-1, 2)
    levels, values = pairs[np.argsort(pairs[:, 0])].T
    if len(levels) < 2 or levels[0] <= 0 or levels[-1] >= 1 or (np.diff(values) <= 0).any():
        raise InputError(
            "A prior needs two or more quantiles, keyed by probabilities strictly between 0 and 1 "
            f"(0.975, not 97.5), whose values rise with the probability. Got {dict(quantiles)}."
        )
    return _through(values, levels, closeness=0.002 if len(levels) <= 5 else 0.01)


def target_of_draws(draws: ArrayLike) -> CdfTarget:
    """The draws' quantiles, to within their Monte Carlo error, at levels with two or
    more draws beyond them.
    """
    values = finite(draws, "draws").ravel()
    draws_beyond = np.minimum(LEVELS, 1 - LEVELS) * len(values)
    levels = LEVELS[draws_beyond >= 2]
    quantiles = np.quantile(values, levels)
    if len(values) < 50 or (np.diff(quantiles) <= 0).any():
        raise InputError(
            f"A prior needs 50 or more draws of a continuous quantity; these are {len(values):,} "
            f"draws with {len(np.unique(values)):,} distinct values."
        )
    return _through(quantiles, levels, closeness=np.clip(2 / np.sqrt(len(values)), 0.01, 0.04))


def _through(values: np.ndarray, levels: np.ndarray, closeness: float) -> CdfTarget:
    """The guide is a straight line on normal probability paper, wherever the quantiles
    allow one.
    """
    z = special.ndtri(levels)
    slope = np.diff(values) / np.diff(z)
    inner_z = _points_between(z, _QUARTERS if len(z) < 10 else [0.5])
    inner_x = scipy.interpolate.PchipInterpolator(z, values)(inner_z)
    return CdfTarget(
        x=values,
        p=levels,
        tolerance=closeness * np.sqrt(levels * (1 - levels)),
        guide_x=np.r_[values[0] - slope[0], inner_x, values[-1] + slope[-1]],
        guide_p=special.ndtr(np.r_[z[0] - 1, inner_z, z[-1] + 1]),
        narrowest=slope.min(),
    )


def _points_between(edges: np.ndarray, fractions: list[float]) -> np.ndarray:
    """The points at these fractions of the way from each edge to the next."""
    return (edges[:-1, None] + np.diff(edges)[:, None] * fractions).ravel()
