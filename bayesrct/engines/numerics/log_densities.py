"""Compiled functions of one number: the priors' log densities and the normal's tail."""

import math
from typing import Any

from bayesrct.core.compiling import compiled
from bayesrct.engines.numerics.prior_kinds import PriorKind

# For every kernel. Sums may be reordered, which lets loops run on several numbers at once.
KERNEL_OPTIONS: dict[str, Any] = {
    "nogil": True,
    "error_model": "numpy",
    "fastmath": {"reassoc", "contract"},
}
# For a function that only compiled code calls. The code that would unpack Python's objects takes
# long to compile.
NO_WRAPPERS: dict[str, Any] = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}

_step = compiled(sources=("engines/numerics",), **KERNEL_OPTIONS, **NO_WRAPPERS)


@_step
def log_ndtr(x: float) -> float:
    """The log of the standard normal CDF. Far below zero it follows the asymptotic series."""
    if x > -30:
        return math.log(0.5 * math.erfc(-x / math.sqrt(2)))
    return (
        -0.5 * x * x
        - math.log(-x * math.sqrt(2 * math.pi))
        + math.log1p((3 / (x * x) - 1) / (x * x))
    )


@_step
def mills_ratio(x: float) -> float:
    """The mean of a standard normal above `-x`."""
    return math.exp(-0.5 * x * x - log_ndtr(x)) / math.sqrt(2 * math.pi)


@_step
def log_prior(kind: int, x: float, a: float, b: float, c: float) -> tuple[float, float]:
    """A prior's log density at `x`, up to a constant, and its derivative.

    `PriorKind` names the arguments a, b, c.
    """
    if kind == PriorKind.FLAT:
        return 0.0, 0.0
    if kind == PriorKind.GAMMA:
        return (a - 1) * math.log(x) - b * x, (a - 1) / x - b
    if kind == PriorKind.INVERSE_GAMMA:
        return -(a + 1) * math.log(x) - b / x, (b / x - a - 1) / x
    if kind == PriorKind.LOG_NORMAL:
        z = (math.log(x) - a) / b
        return -0.5 * z * z - math.log(x), -(z / b + 1) / x
    z = (x - a) / b
    if kind == PriorKind.STUDENT:
        return -0.5 * (c + 1) * math.log1p(z * z / c), -(c + 1) * z / (c + z * z) / b
    if c == 0:
        return -0.5 * z * z, -z / b
    return -0.5 * z * z + log_ndtr(c * z), (c * mills_ratio(c * z) - z) / b
