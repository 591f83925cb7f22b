"""One seed gives each use of random numbers a stream of its own, so that no use changes
another's draws.
"""

import math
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


def many_normals(shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
    """Standard normals in single precision, for the noise of each row in each draw.

    Box and Muller's (1958) transform runs in vector instructions, over three times as fast as
    NumPy's normals. It reaches 5.8 SDs, which leaves out one in a hundred million.
    """
    count = math.prod(shape)
    uniform, turn = rng.random((2, (count + 1) // 2), dtype=np.float32)
    radius = np.sqrt(-2 * np.log(1 - uniform))
    angle = 2 * np.pi * turn
    pairs = np.concatenate([radius * np.cos(angle), radius * np.sin(angle)])
    return pairs[:count].reshape(shape)
