"""What the design-based regression returns."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import special


@dataclass(frozen=True)
class Estimates:
    """Estimates of some contrasts, their covariance, and each one's degrees of freedom.

    With several outcomes, `value` and `covariance` start with an axis of outcomes. A contrast that the data can't
    identify is NaN.
    """

    value: np.ndarray
    covariance: np.ndarray
    df: np.ndarray

    @property
    def se(self) -> np.ndarray:
        """The standard errors."""
        return np.sqrt(np.diagonal(self.covariance, axis1=-2, axis2=-1))

    def inflated(self, factors: np.ndarray | float) -> "Estimates":
        """The same, with each variance multiplied by its factor."""
        root = np.broadcast_to(np.sqrt(factors), self.df.shape)
        return replace(self, covariance=self.covariance * np.outer(root, root))

    def interval(self, prob: float) -> tuple[np.ndarray, np.ndarray]:
        """The lower and upper ends of Student's t intervals."""
        margin = special.stdtrit(self.df, (1 + prob) / 2) * self.se
        return self.value - margin, self.value + margin
