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
    NumPy's normals. It reaches 6.7 SDs, which leaves out three in a hundred billion.
    """
    count = math.prod(shape)
    pairs = (count + 1) // 2
    bits = rng.bit_generator.random_raw(pairs).view(np.uint32).reshape(2, pairs)
    uniform, angle = normals = np.multiply(bits, 2.0**-32, dtype=np.float32)
    uniform += 2.0**-33
    angle *= 2 * np.pi
    radius = np.sqrt(-2 * np.log(uniform))
    np.cos(angle, out=normals[0])
    np.sin(angle, out=normals[1])
    normals *= radius
    return normals.ravel()[:count].reshape(shape)
