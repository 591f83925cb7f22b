"""Draw an assignment: how many units of each stratum get each arm, and then which.

The second step is the one that the randomisation test repeats.
"""

import hashlib
import math
from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from bayesrct.design_based.randomisation.redraws import RandomisedUnits, Shuffler


class LastingShuffler:
    """Shuffles that depend on the seed alone, and on no library's version.

    NumPy may change what its generators draw. SHAKE-256 is a standard (FIPS 202), and can't change.
    Users register their seeds, so nothing here or in `draw_arms` may change what a seed draws.
    """

    def __init__(self, seed: int) -> None:
        self._seed = seed
        self._calls = 0

    def random(self, size: int) -> np.ndarray:
        """Uniform numbers from zero to one."""
        self._calls += 1
        message = f"bayesrct assignment {self._seed} {self._calls}".encode()
        bits = np.frombuffer(hashlib.shake_256(message).digest(8 * size), dtype=">u8")
        return (bits >> np.uint64(11)) / 2.0**53

    def permuted(self, x: np.ndarray, *, axis: int) -> np.ndarray:
        """Each slice along the axis, in an order of its own."""
        order = np.argsort(self.random(x.size).reshape(x.shape), axis=axis, kind="stable")
        return np.take_along_axis(x, order, axis=axis)


def draw_arms(strata: np.ndarray, ratio: Sequence[int], rng: Shuffler) -> np.ndarray:
    """An arm for each unit, whose probabilities are in this ratio. `strata` count from zero."""
    counts = _draw_counts(np.bincount(strata), ratio, rng)
    arms = np.empty(len(strata), dtype=int)
    in_order = np.repeat(np.tile(np.arange(len(ratio)), len(counts)), counts.ravel())
    arms[np.argsort(strata, kind="stable")] = in_order
    units = RandomisedUnits(of_row=np.arange(len(strata)), arms=arms, strata=strata)
    for alike in units.alike_strata():
        arms[alike.units] = alike.shuffled(1, rng)[:, 0]
    return arms


def _draw_counts(sizes: np.ndarray, ratio: Sequence[int], rng: Shuffler) -> np.ndarray:
    """The units by stratum and arm, by unbiased controlled rounding (Cox 1987).

    Each count, and each arm's total, is its expectation rounded up or down, and has that
    expectation exactly. So the units left over in a stratum have the same probabilities as any.
    """
    whole = sum(ratio)
    order = rng.permuted(np.arange(len(sizes)), axis=0)
    # Counts are held in parts of `whole`, so that the arithmetic is exact.
    parts = np.outer(sizes[order], ratio)
    # A last row makes each column's total a whole number, as each row's already is.
    parts = np.vstack([parts, -parts.sum(axis=0) % whole])
    # For each arm, the rows whose counts are not yet whole.
    open_rows = [np.flatnonzero(column % whole).tolist() for column in parts.T]
    table = parts.tolist()
    for uniform in rng.random(sum(map(len, open_rows))).tolist():
        cycle = _open_cycle(table, open_rows, whole)
        if not cycle:
            break
        # Adding and taking away in turn around a cycle keeps every total.
        signs = [1, -1] * (len(cycle) // 2)
        cells = list(zip(cycle, signs, strict=True))
        up = min(-sign * table[row][arm] % whole for (row, arm), sign in cells)
        down = min(sign * table[row][arm] % whole for (row, arm), sign in cells)
        step = up if uniform * (up + down) < down else -down
        for (row, arm), sign in cells:
            table[row][arm] += sign * step
            if table[row][arm] % whole == 0:
                _remove_from_end(open_rows[arm], row)
    counts = np.empty((len(sizes), len(ratio)), dtype=int)
    counts[order] = np.array(table[:-1]) // whole
    return counts


def _open_cycle(
    table: list[list[int]], open_rows: list[list[int]], whole: int
) -> list[tuple[int, int]]:
    """Cells that are not yet whole, each sharing a column or a row in turn with the next.

    No row or column has just one such cell, so a walk among them must come back on itself.
    """
    arm = next((arm for arm, rows in enumerate(open_rows) if rows), None)
    if arm is None:
        return []
    path: list[tuple[int, int]] = []
    left_at: dict[tuple[str, int], int] = {}
    row = -1
    while ("arm", arm) not in left_at:
        left_at["arm", arm] = len(path)
        row = next(other for other in reversed(open_rows[arm]) if other != row)
        path.append((row, arm))
        if ("row", row) in left_at:
            return path[left_at["row", row] :]
        left_at["row", row] = len(path)
        arm = next(other for other, part in enumerate(table[row]) if part % whole and other != arm)
        path.append((row, arm))
    return path[left_at["arm", arm] :]


def _remove_from_end(rows: list[int], row: int) -> None:
    """The walks stay among the last rows, so a search from the start would be slow."""
    del rows[next(at for at in reversed(range(len(rows))) if rows[at] == row)]


def whole_ratio(shares: np.ndarray) -> tuple[int, ...]:
    """Shares as the smallest whole numbers in the same ratio, to about a millionth."""
    largest = max(shares.tolist())
    fractions = [Fraction(share / largest).limit_denominator(10**6) for share in shares.tolist()]
    scale = min(math.lcm(*(one.denominator for one in fractions)), 10**9)
    return tuple(round(one * scale) for one in fractions)
