"""What the design-based regression returns."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

# Past this a t likelihood is taken as normal.
MOST_DF = 1000


@dataclass(frozen=True)
class Estimates:
    """Estimates of some contrasts, their covariance, and each one's degrees of freedom.

    With several outcomes, sites or studies, `value` and `covariance` start with an axis of those. A
    contrast that the data can't identify is NaN. Infinite degrees of freedom take the error as
    known.
    """

    value: np.ndarray
    covariance: np.ndarray
    df: np.ndarray

    @classmethod
    def independent(
        cls, value: np.ndarray, se: np.ndarray, df: np.ndarray | float = np.inf
    ) -> "Estimates":
        """Estimates of which the standard errors alone are known, or wanted."""
        on_diagonal = np.eye(value.shape[-1], dtype=bool)
        covariance = np.where(on_diagonal, se[..., None] ** 2, 0.0)
        return cls(value=value, covariance=covariance, df=np.full(value.shape, df))

    def take(self, items: Any) -> "Estimates":
        """Those of some sites or studies: `items` indexes the axes before the last."""
        return Estimates(
            value=self.value[items], covariance=self.covariance[items], df=self.df[items]
        )

    @property
    def se(self) -> np.ndarray:
        """The standard errors."""
        return np.sqrt(np.diagonal(self.covariance, axis1=-2, axis2=-1))

    def inflated(self, factors: np.ndarray | float) -> "Estimates":
        """The same, with each variance multiplied by its factor."""
        root = np.sqrt(factors) * np.ones(self.value.shape[-1])
        covariance = self.covariance * (root[..., None] * root[..., None, :])
        return Estimates(self.value, covariance, self.df)

    def combined(self, weights: np.ndarray) -> "Estimates":
        """The weighted sums that the rows of `weights` give, at the fewest degrees of freedom."""
        covariance = weights @ self.covariance @ weights.T
        return Estimates(self.value @ weights.T, covariance, np.full(len(weights), self.df.min()))

    def interval(self, prob: float) -> tuple[np.ndarray, np.ndarray]:
        """The lower and upper ends of Student's t intervals."""
        margin = special.stdtrit(self.df, (1 + prob) / 2) * self.se
        return self.value - margin, self.value + margin
