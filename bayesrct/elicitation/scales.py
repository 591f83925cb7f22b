"""What a percent change of an outcome does to its log, or to its inverse hyperbolic sine."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from bayesrct.core.errors import InputError
from bayesrct.distributions.arguments import finite
from bayesrct.elicitation.stones import Stones

Conversion = Callable[[np.ndarray], np.ndarray]


def log_change(percent: np.ndarray) -> np.ndarray:
    """The change in the log. A fall of 100% or more is minus infinity."""
    with np.errstate(divide="ignore"):
        return np.log1p(np.maximum(percent / 100, -1))


def asinh_change(baseline: ArrayLike) -> Conversion:
    """The function from a percent change to the mean change in asinh, over units with
    these baseline values.
    """
    values = finite(pd.Series(np.ravel(baseline)).dropna(), "baseline")
    if (values < 0).any() or not values.any():
        raise InputError(
            "A percent change needs a baseline that is never negative, and not always zero."
        )
    positive = values[values > 0]

    def mean_change(percent: float) -> float:
        changes = np.arcsinh(positive * (1 + percent / 100)) - np.arcsinh(positive)
        return changes.sum() / len(values)

    def convert(percent: np.ndarray) -> np.ndarray:
        distinct, position = np.unique(percent, return_inverse=True)
        return np.array([mean_change(each) for each in distinct])[position]

    return convert


def converted_stones(stones: Stones, convert: Conversion, scale: str) -> Stones:
    """Stones in bins of percent, moved to the same bins on another scale."""
    lower = convert(stones.lower)
    upper = convert(stones.upper)
    has_no_edge = np.isinf(lower) & np.isinf(upper)
    if (stones.upper <= -100).any() or has_no_edge.any():
        raise _impossible_fall(scale, remedy="Check the stones in the lowest bin.")
    usual_bin = convert(np.array([0, stones.usual_width]))
    return stones.moved(lower, upper, usual_width=float(np.ptp(usual_bin)))


def converted_quantiles(cdf: pd.Series, convert: Conversion, scale: str) -> dict[float, float]:
    """The quantiles, on another scale, of a CDF that is indexed by percent."""
    percent = cdf.index.to_numpy()
    if percent[0] <= -100:
        raise _impossible_fall(
            scale,
            remedy="If it is a robust prior, change the scale first and make it robust after.",
        )
    return dict(zip(cdf, convert(percent), strict=True))


def _impossible_fall(scale: str, remedy: str) -> InputError:
    return InputError(
        f"This prior has weight on falls of more than 100%, which have no meaning on the {scale} "
        f"scale. {remedy}"
    )
