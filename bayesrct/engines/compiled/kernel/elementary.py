"""Compiled forms of `families.elementary`.

The C library's `exp` and `log` take one number at a time, and would be most of the cost of a
gradient. These have no calls or branches, so a loop over rows runs on several at once. They are
good to a few units in the last place.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numba.extending import overload

from bayesrct.families import elementary

# No reordering of sums, which would undo the rounding below.
_OPTIONS: Any = {
    "fastmath": {"contract"},
    "error_model": "numpy",
    "forceinline": True,
    "no_cfunc_wrapper": True,
}
# Adding this rounds a number to a whole one, which then stands in the lowest bits.
_ROUNDER = 1.5 * 2.0**52
# The log of two, in two parts, of which the first has few enough digits for its multiples to be
# exact.
_LOG_TWO_HIGH = 0.6931471803691238
_LOG_TWO_LOW = 1.9082149292705877e-10
_LOG_TWO = math.log(2)
_BITS_OF_ROOT_HALF = int(np.float64(0.5**0.5).view(np.int64))
_EXP_SERIES = np.array([1 / math.factorial(order) for order in range(12, -1, -1)])
_ARTANH_SERIES = 1 / np.arange(19.0, 0, -2)


@overload(elementary.exp, jit_options=_OPTIONS, strict=False)
def _exp(x: float) -> Callable[[float], float]:
    def exp(x: float) -> float:
        # exp(x) is a power of two, times the exponential of a small remainder.
        x = 708.0 if x > 708.0 else x
        x = -708.0 if x < -708.0 else x
        shifted = x * (1 / _LOG_TWO) + _ROUNDER
        power = shifted - _ROUNDER
        remainder = x - power * _LOG_TWO_HIGH - power * _LOG_TWO_LOW
        series = _EXP_SERIES[0]
        for at in range(1, 13):
            series = series * remainder + _EXP_SERIES[at]
        bits = (np.float64(shifted).view(np.int64) + 1023) << 52
        return series * np.int64(bits).view(np.float64)

    return exp


@overload(elementary.log, jit_options=_OPTIONS, strict=False)
def _log(x: float) -> Callable[[float], float]:
    def log(x: float) -> float:
        # A positive, finite x is a power of two, times a number near one.
        bits = np.float64(x).view(np.int64)
        power = (bits - _BITS_OF_ROOT_HALF) >> 52
        near_one = np.int64(bits - (power << 52)).view(np.float64)
        ratio = (near_one - 1) / (near_one + 1)
        series = _ARTANH_SERIES[0]
        for at in range(1, 10):
            series = series * (ratio * ratio) + _ARTANH_SERIES[at]
        return np.int32(power) * _LOG_TWO + 2 * ratio * series

    return log


@overload(elementary.digamma, jit_options=_OPTIONS, strict=False)
def _digamma(x: float) -> Callable[[float], float]:
    def digamma(x: float) -> float:
        # Step up to where the asymptotic series holds.
        steps = 0.0
        while x < 12:
            steps += 1 / x
            x += 1
        small = 1 / (x * x)
        series = small * (
            1 / 12 - small * (1 / 120 - small * (1 / 252 - small * (1 / 240 - small / 132)))
        )
        return math.log(x) - 0.5 / x - series - steps

    return digamma
