"""Link functions, which take a mean to the scale on which terms add up."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import special


@dataclass(frozen=True)
class Link:
    """A link, its inverse, the largest possible mean, and the words for one unit on its scale."""

    apply: Callable[[np.ndarray], np.ndarray]
    inverse: Callable[[np.ndarray], np.ndarray]
    largest_mean: float
    unit: str

    def slope(self, mean: np.ndarray) -> np.ndarray:
        """How fast the mean rises with the linear predictor, under the log or the logit."""
        return mean * (1 - mean / self.largest_mean)


IDENTITY = Link(apply=np.asarray, inverse=np.asarray, largest_mean=np.inf, unit="outcome units")
LOGIT = Link(apply=special.logit, inverse=special.expit, largest_mean=1.0, unit="log odds")
LOG = Link(apply=np.log, inverse=np.exp, largest_mean=np.inf, unit="log points")
