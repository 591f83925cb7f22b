"""One seed gives each use of random numbers a stream of its own, so that no use changes
another's draws.
"""

import zlib
from enum import IntEnum

import numpy as np


class Stream(IntEnum):
    """The streams of a fit. Their numbers fix the draws of every seed, so never change one."""

    NUTS = 0
    NEW_SITE = 1
    MODES = 2
    CONTROL_MEANS = 3
    SITE_EFFECTS = 5
    QUADRATURE = 6
    INDIVIDUAL_EFFECTS = 20
    PREDICTION = 30
    # Each chain adds its own number.
    CONDITIONAL_DRAWS = 100


def generator(seed: int, stream: int | str) -> np.random.Generator:
    """The random numbers of one stream: a `Stream`, or any name of a new estimand's own."""
    number = zlib.crc32(stream.encode()) if isinstance(stream, str) else int(stream)
    return np.random.default_rng([seed, number])
