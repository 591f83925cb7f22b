"""What the differences between sites add to the error of a curve."""

from dataclasses import dataclass

import numpy as np

from bayesrct.design_based.regression.sandwich import EXACT_FIT


@dataclass(frozen=True)
class BetweenSites:
    """How the sites that have any of the basis differ: in their own average effects, and in the
    `shapes` around those, as (site, treated arm, column).

    Where few sites have some values of a covariate, the curve there follows those sites' averages,
    and their residuals hide how unsure that leaves it. So the `averages` (site, treated arm) are
    measured on all sites, with residuals enlarged as in HC2. `weights` are theirs in each
    coefficient, and `shares` in the mean of all, scaled so that the latter have a length of one.
    """

    shapes: np.ndarray
    averages: np.ndarray
    weights: np.ndarray
    shares: np.ndarray

    @classmethod
    def of(cls, grams: np.ndarray, residuals: np.ndarray, inverses: np.ndarray) -> "BetweenSites":
        """From each site's cross-product of the basis and its sums of residuals along it, and the
        inverse of all sites' cross-product, for each treated arm.
        """
        shapes = np.matvec(inverses, residuals)
        averages, scaled_shares = np.zeros((2, *shapes.shape[:2]))
        scaled_weights = np.zeros(shapes.shape)
        for arm, inverse in enumerate(inverses):
            by_column = grams[:, arm].sum(axis=-1)
            has = by_column.any(axis=1)
            if has.sum() < 2:
                continue
            totals = by_column[has].sum(axis=1)
            shares = totals / totals.sum()
            weights = by_column[has] @ inverse
            departures = residuals[has, arm].sum(axis=1) / totals
            # The share of its variance that each departure keeps: from the curve, and from a mean.
            of_curve, of_mean = (
                ((np.eye(len(totals)) - hat) ** 2).sum(axis=1)
                for hat in (by_column[has] @ weights.T / totals[:, None], shares)
            )
            enlarged = departures * np.sqrt(of_mean / np.maximum(of_curve, EXACT_FIT))
            # A site that the curve fits exactly shows nothing, so the others stand in for it.
            enlarged /= np.sqrt(np.mean(of_curve > EXACT_FIT) or 1)
            shapes[has, arm] -= weights * departures[:, None]
            averages[has, arm] = shares * enlarged
            scaled_weights[has, arm] = weights / np.linalg.norm(shares)
            scaled_shares[has, arm] = shares / np.linalg.norm(shares)
        shapes -= shapes.mean(axis=0)
        averages -= averages.mean(axis=0)
        return cls(shapes, averages, scaled_weights, scaled_shares)

    def pulls(self) -> np.ndarray:
        """Each site's on each coefficient, were that the only one."""
        return self.shapes + self.averages[..., None] * np.linalg.norm(self.weights, axis=0)

    def covariance(self) -> np.ndarray:
        """As (treated arm, column, treated arm, column).

        Coefficients share the error of the averages only as far as they rest on the same sites.
        """
        in_common = np.einsum("sa,sai->ai", self.shares, self.weights)
        apart = self.weights - self.shares[..., None] * in_common
        together = self.shapes + self.averages[..., None] * in_common
        of_averages = (self.averages.T @ self.averages)[:, None, :, None]
        return np.tensordot(together, together, (0, 0)) + of_averages * np.tensordot(
            apart, apart, (0, 0)
        )
