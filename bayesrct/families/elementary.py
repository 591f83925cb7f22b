"""The functions that a family's `kernel` may call, beside those of `math`.

The compiled engine replaces them with versions that run on several rows at once. Families need not
import numba.
"""

import math

from scipy import special


def exp(x: float) -> float:
    """The exponential."""
    return math.exp(x)


def log(x: float) -> float:
    """The natural logarithm."""
    return math.log(x)


def digamma(x: float) -> float:
    """The derivative of the log of the gamma function, for a positive number."""
    return special.digamma(x)
