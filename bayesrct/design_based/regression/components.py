"""The residuals' variance if it were alike everywhere: a part shared inside each
cluster, and each unit's own.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesrct.design_based.groups import (
    ClustersAndPeople,
    cluster_cross_product,
    sum_by,
    with_singles,
)
from bayesrct.design_based.matrices import cross_product

NORMAL_KURTOSIS = 3.0


@dataclass(frozen=True)
class Components:
    """The variance `between` and `inside` the randomised units, which are clusters or people.

    `kurtosis` is that of the randomised units' standardised means, which have `df` degrees of
    freedom. `units` gives each row's cluster, or -1 where its `size` people were randomised one by
    one. The first three are numbers, or have one for each of several outcomes. Results then start
    with an axis of those.
    """

    between: Any
    inside: Any
    kurtosis: Any
    df: float
    units: np.ndarray
    size: np.ndarray

    @classmethod
    def of(
        cls,
        residuals: np.ndarray,
        *,
        size: np.ndarray,
        within: np.ndarray,
        units: np.ndarray,
        levels: np.ndarray,
    ) -> "Components":
        """Estimate them by moments, around the mean of each of `levels`.

        `residuals` is one column, or several. The variances are NaN if none is left.
        """
        randomised = ClustersAndPeople(units, size)
        is_cluster, copies = randomised.is_cluster, randomised.copies
        # Any outcomes go first, so that the rows' own values broadcast against them.
        people, means, squares = size, residuals.T, within
        if is_cluster.any():
            codes = with_singles(units)
            people = sum_by(codes, size)
            means = sum_by(codes, residuals, size).T / people
            deviations = residuals - means.T[codes]
            squares = sum_by(codes, deviations**2, size).T + sum_by(codes, within)

        level = randomised.own(levels)
        # A level may have no rows.
        level_count = sum_by(level, copies).clip(min=np.finfo(float).tiny)
        means = means - (sum_by(level, means.T, copies).T / level_count).take(level, axis=-1)
        free = copies * (1 - 1 / level_count)[level]
        df = float(free.sum())
        if df < 0.5:
            return cls(np.nan, np.nan, NORMAL_KURTOSIS, 0.0, units, size)

        second = np.square(means, out=means)
        fourth = second**2
        if not is_cluster.all() and within.any():
            # Separate people in one row are spread normally around its mean, for all that a
            # summary says.
            in_row = np.where(is_cluster, 0.0, squares / people)
            fourth += 6 * second * in_row + NORMAL_KURTOSIS * in_row**2
            second += in_row
        total = second @ copies / df
        inside_df = (people - 1) @ is_cluster
        inside = squares @ is_cluster / inside_df if inside_df else total
        averaged = np.where(is_cluster, people, 1.0)
        between = np.maximum(total - inside * np.sum(free / averaged) / df, 0.0)

        informative = copies * (free > 0)
        with np.errstate(divide="ignore", invalid="ignore"):
            if inside_df:
                # The means of small clusters vary more, which is no sign of long tails.
                variance = between[..., None] + np.divide.outer(inside, averaged)
                second /= variance
                fourth /= variance**2
            kurtosis = informative.sum() * (fourth @ informative) / (second @ informative) ** 2
        kurtosis = np.where(total > 0, kurtosis, NORMAL_KURTOSIS)[()]
        return cls(between, inside, kurtosis, df, units, size)

    @property
    def clustered(self) -> bool:
        """Whether the randomised units are clusters."""
        return bool((self.units >= 0).any())

    def covariance(self, influence: np.ndarray) -> np.ndarray:
        """The covariance of estimates with this influence."""
        shared, own = self.design_factors(influence)
        return np.multiply.outer(self.between, shared) + np.multiply.outer(self.inside, own)

    def design_factors(self, influence: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """What a variance of one between the randomised units, and inside them, adds to
        that covariance.
        """
        own = cross_product(influence, influence, self.size)
        if not self.clustered:
            return own, own
        counts = np.where(self.units >= 0, self.size, np.sqrt(self.size))
        return cluster_cross_product(self.units, influence, counts), own

    def variance(self, influence: np.ndarray) -> np.ndarray:
        """The diagonal of that covariance."""
        shared, own = self.variance_factors(influence)
        return np.multiply.outer(self.between, shared) + np.multiply.outer(self.inside, own)

    def variance_factors(self, influence: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The diagonals of `design_factors`."""
        own = np.einsum("i,ij,ij->j", self.size, influence, influence)
        if not self.clustered:
            return own, own
        units = ClustersAndPeople(self.units, self.size)
        return units.copies @ units.total(influence) ** 2, own

    def relative_variance(self, influence: np.ndarray) -> np.ndarray:
        """The sampling variance of each contrast's robust variance, over its square."""
        units = ClustersAndPeople(self.units, self.size)
        copies = units.copies
        # A unit's part of the variance is `between * shared + inside * own`.
        shared, own = units.total(influence) ** 2, units.total(influence**2)
        times = np.multiply.outer
        total = (times(self.between, copies @ shared) + times(self.inside, copies @ own)) ** 2
        squares = (
            times(self.between**2, copies @ shared**2)
            + times(2 * self.between * self.inside, copies @ (shared * own))
            + times(self.inside**2, copies @ own**2)
        )
        noise = (np.asarray(self.kurtosis)[..., None] - 1) * squares
        return np.divide(noise, total, out=np.zeros(total.shape), where=total > 0)
