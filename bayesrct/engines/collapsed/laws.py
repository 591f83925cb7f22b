"""Compiled functions of one number: the priors' log densities and the normal's tail."""

import math
from typing import Any

import numpy as np

from bayesrct.core import compiling
from bayesrct.engines.collapsed.layout import Law

_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "fastmath": {"reassoc", "contract"}}
# Only the functions that Python calls get the code that unpacks its objects, which takes long to compile.
entry_point = compiling.compiled(no_cfunc_wrapper=True, **_OPTIONS)
compiled = compiling.compiled(no_cpython_wrapper=True, no_cfunc_wrapper=True, **_OPTIONS)


@compiled
def log_ndtr(x: float) -> float:
    """The log of the standard normal CDF."""
    if x > -30:
        return math.log(0.5 * math.erfc(-x / math.sqrt(2)))
    return -0.5 * x * x - math.log(-x * math.sqrt(2 * math.pi)) + math.log1p((3 / (x * x) - 1) / (x * x))


@compiled
def mills_ratio(x: float) -> float:
    """The mean of a standard normal above `-x`."""
    return math.exp(-0.5 * x * x - log_ndtr(x)) / math.sqrt(2 * math.pi)


@compiled
def log_prior(law: int, value: float, a: float, b: float, c: float) -> tuple[float, float]:
    """A prior's log density, up to a constant, and its derivative."""
    if law == Law.FLAT:
        return 0.0, 0.0
    if law == Law.GAMMA:
        return (a - 1) * math.log(value) - b * value, (a - 1) / value - b
    if law == Law.INVERSE_GAMMA:
        return -(a + 1) * math.log(value) - b / value, (b / value - a - 1) / value
    if law == Law.INVERSE_CHI:
        return -(a + 1) * math.log(value) - a / (2 * value * value), (a / (value * value) - a - 1) / value
    if law == Law.LOG_NORMAL:
        z = (math.log(value) - a) / b
        return -0.5 * z * z - math.log(value), -(z / b + 1) / value
    z = (value - a) / b
    if law == Law.STUDENT:
        return -0.5 * (c + 1) * math.log1p(z * z / c), -(c + 1) * z / (c + z * z) / b
    if c == 0:
        return -0.5 * z * z, -z / b
    return -0.5 * z * z + log_ndtr(c * z), (c * mills_ratio(c * z) - z) / b


@compiled
def normal_above(low: float, rng: Any) -> float:
    """A standard normal above `low`, by rejection from a normal or, in the tail, an exponential (Robert 1995)."""
    while low < 0.5:
        found = rng.standard_normal()
        if found > low:
            return found
    while low < np.inf:
        step = -math.log(1 - rng.random()) / low
        if step * step < -2 * math.log(1 - rng.random()):
            return low + step
    return np.nan
