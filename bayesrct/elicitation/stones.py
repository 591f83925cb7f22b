"""Experts' stones in bins, pooled with equal weight for each expert."""

from dataclasses import dataclass, replace

import numpy as np


@dataclass(frozen=True)
class Stones:
    """One entry for each expert and occupied bin. `share` is the bin's part of that expert's
    stones.

    An open end is infinite. `usual_width` is that of the sheet's median bin, which sets the tails'
    length when every stone lies in an open bin.
    """

    expert: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    share: np.ndarray
    usual_width: float

    def of(self, expert: object) -> "Stones":
        """One expert's stones."""
        own = self.expert == expert
        return replace(
            self,
            expert=self.expert[own],
            lower=self.lower[own],
            upper=self.upper[own],
            share=self.share[own],
        )

    def moved(self, lower: np.ndarray, upper: np.ndarray, usual_width: float) -> "Stones":
        """The same stones in bins with other edges, which may come in reverse order."""
        return replace(
            self,
            lower=np.minimum(lower, upper),
            upper=np.maximum(lower, upper),
            usual_width=usual_width,
        )

    @property
    def edges(self) -> np.ndarray:
        """The finite edges, in order."""
        edges = np.union1d(self.lower, self.upper)
        return edges[np.isfinite(edges)]

    @property
    def tails(self) -> tuple[float, float]:
        """How far stones in the lower and upper open bins lie beyond the edge, on
        average: the nearest bin's width.
        """
        is_closed = np.isfinite(self.upper - self.lower)
        if not is_closed.any():
            return self.usual_width, self.usual_width
        lower = self.lower[is_closed]
        upper = self.upper[is_closed]
        width = upper - lower
        lowest_width = width[lower == lower.min()].max()
        highest_width = width[upper == upper.max()].max()
        return float(lowest_width), float(highest_width)

    def cdf(self, x: np.ndarray) -> np.ndarray:
        """The pooled share of stones below each `x`: even inside a bin, and exponential
        in an open one.
        """
        bins, bin_of_entry = np.unique(
            np.column_stack([self.lower, self.upper]), axis=0, return_inverse=True
        )
        shares = np.bincount(bin_of_entry, weights=self.share)
        lower_tail, upper_tail = self.tails
        total = np.zeros(len(x))
        for (lower, upper), share in zip(bins, shares, strict=True):
            if np.isinf(lower):
                part_below = np.exp(np.minimum(x - upper, 0) / lower_tail)
            elif np.isinf(upper):
                part_below = -np.expm1(np.minimum(lower - x, 0) / upper_tail)
            else:
                part_below = np.clip((x - lower) / (upper - lower), 0, 1)
            total += share * part_below
        return total / self.share.sum()
