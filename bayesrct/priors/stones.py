"""Experts' stones in bins, pooled with equal weight for each expert."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.interpolate import PchipInterpolator

from bayesrct.priors.fitting import Target

TOLERANCE = 0.02


@dataclass(frozen=True)
class Stones:
    """One entry for each expert and occupied bin. `share` is the bin's part of that expert's stones.

    An open end is infinite. `spare_width` is the sheet's usual bin, which sets the tails' length when every stone
    lies in an open bin.
    """

    expert: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    share: np.ndarray
    spare_width: float

    def of(self, expert: object) -> "Stones":
        """One expert's stones."""
        own = self.expert == expert
        return Stones(self.expert[own], self.lower[own], self.upper[own], self.share[own], self.spare_width)

    def moved(self, lower: np.ndarray, upper: np.ndarray, spare_width: float) -> "Stones":
        """The same stones in bins with other edges, which may come in reverse order."""
        return replace(self, lower=np.minimum(lower, upper), upper=np.maximum(lower, upper), spare_width=spare_width)

    @property
    def edges(self) -> np.ndarray:
        """The finite edges, in order."""
        edges = np.unique(np.r_[self.lower, self.upper])
        return edges[np.isfinite(edges)]

    @property
    def tails(self) -> tuple[float, float]:
        """How far stones in the lower and upper open bins lie beyond the edge, on average: the nearest bin's width."""
        closed = np.isfinite(self.upper - self.lower)
        if not closed.any():
            return self.spare_width, self.spare_width
        lower, upper = self.lower[closed], self.upper[closed]
        return float((upper - lower)[lower == lower.min()].max()), float((upper - lower)[upper == upper.max()].max())

    def cdf(self, x: np.ndarray) -> np.ndarray:
        """The pooled share of stones below each `x`: even inside a bin, and exponential in an open one."""
        bins, which = np.unique(np.c_[self.lower, self.upper], axis=0, return_inverse=True)
        below, above = self.tails
        total = np.zeros(len(x))
        for (lower, upper), share in zip(bins, np.bincount(which, self.share), strict=True):
            if np.isinf(lower):
                total += share * np.exp(np.minimum(x - upper, 0) / below)
            elif np.isinf(upper):
                total -= share * np.expm1(np.minimum(lower - x, 0) / above)
            else:
                total += share * np.clip((x - lower) / (upper - lower), 0, 1)
        return total / self.share.sum()

    def target(self) -> Target:
        """What a fitted prior must pass through."""
        edges, (below, above) = self.edges, self.tails
        p = self.cdf(edges)
        steps = np.array([0.5, 1.5, 3.0, 6.0])
        left, right = edges[0] - below * steps[::-1], edges[-1] + above * steps
        curve = PchipInterpolator(np.r_[left, edges, right], np.r_[self.cdf(left), p, self.cdf(right)])
        inside = (edges[:-1, None] + np.diff(edges)[:, None] * [0.25, 0.5, 0.75]).ravel()
        guide = np.r_[left, inside, right]
        narrowest = min(np.min(self.upper - self.lower), below, above)
        return Target(edges, p, np.full(len(p), TOLERANCE), guide, curve(guide), float(narrowest))
