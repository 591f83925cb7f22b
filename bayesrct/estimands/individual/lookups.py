"""Two functions that are needed for every draw of every unit, and so are read from tables."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import special

from bayesrct.core.compiling import compiled

_BUCKETS_PER_STEP = 16
# Normal quantiles are read off a probability's first bits: its exponent, and eight more. Between
# those knots they are right to 1e-6. The furthest is 30 SDs out.
_LATER_BITS = 44
_LEAST, _HALF = 2.0**-655, 0.5
_FIRST_KNOT, _LAST_KNOT = np.array([_LEAST, _HALF]).view(np.int64) >> _LATER_BITS
_QUANTILES = special.ndtri((np.arange(_FIRST_KNOT, _LAST_KNOT + 2) << _LATER_BITS).view(float))


class Steps(NamedTuple):
    """The function that is `values[k]` above `cuts[k]` and up to `cuts[k + 1]`.

    The line is split into equal buckets, and `guide` has the first step to try in each (Chen and
    Asau 1974).
    """

    cuts: np.ndarray
    values: np.ndarray
    guide: np.ndarray
    start: float
    buckets_per_unit: float

    @classmethod
    def of(cls, cuts: np.ndarray, values: np.ndarray) -> "Steps":
        """The first and last `cuts` are infinite."""
        inner = cuts[1:-1]
        count = _BUCKETS_PER_STEP * len(values)
        start, end = (inner[0], inner[-1]) if len(inner) else (0.0, 0.0)
        per_unit = count / (end - start) if end > start else 0.0
        guide = np.searchsorted(np.floor((inner - start) * per_unit), np.arange(count + 1))
        return cls(cuts, values, guide.astype(np.uint32), float(start), float(per_unit))


@compiled(nogil=True)
def steps_at(steps: Steps, points: np.ndarray) -> np.ndarray:
    """The function's values."""
    cuts, values, guide, start, buckets_per_unit = steps
    above = cuts[1:]
    found = np.empty(len(points))
    for at, point in enumerate(points):
        bucket = min(np.fmax((point - start) * buckets_per_unit, 0.0), len(guide) - 1.0)
        step = np.uintp(guide[np.uint32(bucket)])
        # The first move is made without a branch, which the processor could not predict.
        step += np.uintp(above[step] < point)
        while above[step] < point:
            step += np.uintp(1)
        found[at] = values[step]
    return found


@dataclass(frozen=True)
class CutNormal:
    """Standard normals, each cut to a range.

    Ranges above zero are mirrored, where the CDF keeps its digits.
    """

    mirror: np.ndarray
    start: np.ndarray
    width: np.ndarray

    @classmethod
    def between(cls, low: np.ndarray, high: np.ndarray) -> "CutNormal":
        """One for each pair of ends."""
        mirror = np.where(low > 0, -1.0, 1.0)
        start = special.ndtr(mirror * low)
        return cls(mirror=mirror, start=start, width=special.ndtr(mirror * high) - start)

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """As (draw, range)."""
        uniform = rng.random((count, len(self.start)))
        return _to_quantiles(uniform, self.start, self.width, self.mirror, _QUANTILES)


@compiled(nogil=True)
def _to_quantiles(
    uniform: np.ndarray,
    start: np.ndarray,
    width: np.ndarray,
    mirror: np.ndarray,
    quantiles: np.ndarray,
) -> np.ndarray:
    """In place."""
    tails = np.empty(len(start))
    bits = tails.view(np.int64)
    for row in uniform:
        for at in range(len(row)):
            below = start[at] + width[at] * row[at]
            tails[at] = min(np.fmax(min(below, 1 - below), _LEAST), _HALF)
            row[at] = mirror[at] if below < _HALF else -mirror[at]
        for at in range(len(row)):
            knot = np.uint32((bits[at] >> _LATER_BITS) - _FIRST_KNOT)
            share = (bits[at] & (2**_LATER_BITS - 1)) / 2**_LATER_BITS
            row[at] *= quantiles[knot] + share * (quantiles[knot + 1] - quantiles[knot])
    return uniform
