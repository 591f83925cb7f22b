"""Impute each unit's outcome in the other arm from that arm's own distribution, through a Gaussian
copula.

Each arm's outcome is a rising function of a latent one, which is the regression's fit plus a normal
residual. The function is read off that arm's data, by matching quantiles. A unit's two latent
residuals have the correlation `rho`. So imputed outcomes are values that the arm really has: zeros
and ones for a binary outcome, zeros and a long tail for profits. For a normal outcome the function
is the identity, and this is the usual bivariate normal.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import ndimage, special

from bayesrct.core.compiling import compiled

_GRID = 2048
# The latent grid reaches this many residual SDs beyond the fitted values.
_REACH = 7
# An arm whose outcome never varies is given this probability of the other arm's values, so that it
# can have an effect.
_UNSEEN_SHARE = 1e-6


@dataclass(frozen=True)
class Marginal:
    """One arm's outcome is `values[k]` where its latent one lies between `cuts[k]` and
    `cuts[k + 1]`.
    """

    values: np.ndarray
    cuts: np.ndarray
    sd: float

    @classmethod
    def of(
        cls,
        y: np.ndarray,
        fitted: np.ndarray,
        weights: np.ndarray,
        others: np.ndarray,
        least_sd: float,
    ) -> "Marginal":
        """From an arm's outcomes, fitted values and weights.

        `others` are the outcomes of the whole trial.
        """
        values, positions = np.unique(y, return_inverse=True)
        shares = np.bincount(positions, weights) / weights.sum()
        if len(values) == 1:
            values, counts = np.unique(others, return_counts=True)
            shares = _UNSEEN_SHARE * counts / len(others) + (1 - _UNSEEN_SHARE) * (values == y[0])
        sd = max(float(np.std(y - fitted)), least_sd)
        edges, below = _latent_cdf(fitted, weights, sd)
        cuts = np.interp(np.cumsum(shares)[:-1], below, edges)
        return cls(values=values, cuts=np.r_[-np.inf, cuts, np.inf], sd=sd)

    def residual_range(self, y: np.ndarray, fitted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The standard latent residuals between which each of this arm's units has its outcome."""
        at = np.searchsorted(self.values, y)
        return (self.cuts[at] - fitted) / self.sd, (self.cuts[at + 1] - fitted) / self.sd

    def shift_for(self, fitted: np.ndarray, weights: np.ndarray, means: np.ndarray) -> np.ndarray:
        """The shifts of these fitted values under which the units' expected outcomes
        have each of `means`.
        """
        edges, below = _latent_cdf(fitted, weights, self.sd)
        lowest, highest = self.cuts[[1, -2]] - edges[[-1, 0]]
        # The shifts crowd around zero, which is where the data put them.
        finest = self.sd / 20
        shifts = finest * np.sinh(
            np.linspace(np.arcsinh(lowest / finest), np.arcsinh(highest / finest), 201)
        )
        steps = np.diff(self.values)
        expected = [
            self.values[0] + steps @ (1 - np.interp(self.cuts[1:-1] - one, edges, below))
            for one in shifts
        ]
        return np.interp(means, expected, shifts)


@dataclass(frozen=True)
class Cell:
    """The units `rows` of one arm of one site, with that arm's distribution and the other's.

    `shifts` has one for each draw, which is added to their latent outcomes in the other arm.
    """

    rows: np.ndarray
    own: Marginal
    other: Marginal
    shifts: np.ndarray


class Imputation:
    """The effects of all the units.

    `sign` is 1 where a unit's other arm is the treated one, and -1 elsewhere.
    """

    def __init__(
        self, cells: list[Cell], *, y: np.ndarray, fitted: np.ndarray, sign: np.ndarray
    ) -> None:
        self.y = y
        self.fitted = fitted
        self.sign = sign
        self.cell = np.empty(len(y), int)
        low, high = np.empty((2, len(y)))
        for at, cell in enumerate(cells):
            self.cell[cell.rows] = at
            low[cell.rows], high[cell.rows] = cell.own.residual_range(
                y[cell.rows], fitted[cell.rows]
            )
        self.own_residual = _CutNormal.between(low, high)
        self.shifts = np.column_stack([cell.shifts for cell in cells])
        self.other_sd = np.array([cell.other.sd for cell in cells])[self.cell]
        self.tables = _Tables(
            rows=np.concatenate([cell.rows for cell in cells]),
            row_starts=np.cumsum([0, *(len(cell.rows) for cell in cells)]),
            values=np.concatenate([cell.other.values for cell in cells]),
            cuts=np.concatenate([cell.other.cuts[:-1] for cell in cells]),
            value_starts=np.cumsum([0, *(len(cell.other.values) for cell in cells)]),
        )

    def effects(
        self,
        expected: np.ndarray,
        noise: np.ndarray,
        rho: np.ndarray,
        draws: slice,
        rng: np.random.Generator,
    ) -> np.ndarray:
        """Some `draws` of the units' effects, given the regression's `expected` ones
        and standard normal `noise`.
        """
        other_residual = (
            rho * self.own_residual.at(rng.random(expected.shape)) + np.sqrt(1 - rho**2) * noise
        )
        shifts = self.shifts[draws].take(self.cell, axis=1)
        latent = self.fitted + self.sign * expected + shifts + self.other_sd * other_residual
        return self.sign * (_outcomes_at(latent, self.tables) - self.y)


class _Tables(NamedTuple):
    """Cell after cell: its units, and the other arm's values with the cut below each."""

    rows: np.ndarray
    row_starts: np.ndarray
    values: np.ndarray
    cuts: np.ndarray
    value_starts: np.ndarray


@compiled(nogil=True)
def _outcomes_at(latent: np.ndarray, tables: _Tables) -> np.ndarray:
    """The value above the last cut that lies below each latent outcome, as (draw, unit)."""
    outcomes = np.empty(latent.shape)
    for cell in range(len(tables.row_starts) - 1):
        rows = tables.rows[tables.row_starts[cell] : tables.row_starts[cell + 1]]
        in_cell = slice(tables.value_starts[cell], tables.value_starts[cell + 1])
        values = tables.values[in_cell]
        for draw in range(len(latent)):
            found = _last_cuts_below(latent[draw].take(rows), tables.cuts[in_cell])
            for at, row in enumerate(rows):
                outcomes[draw, row] = values[found[at]]
    return outcomes


@compiled(nogil=True)
def _last_cuts_below(latent: np.ndarray, cuts: np.ndarray) -> np.ndarray:
    """It halves every range at once, where `searchsorted` stalls on each comparison."""
    found = np.zeros(len(latent), np.uintp)
    left = len(cuts)
    while left > 1:
        half = np.uintp(left // 2)
        for at in range(len(latent)):
            found[at] += half * np.uintp(cuts[found[at] + half] < latent[at])
        left -= left // 2
    return found


def _latent_cdf(
    fitted: np.ndarray, weights: np.ndarray, sd: float
) -> tuple[np.ndarray, np.ndarray]:
    """A grid, and the probability below each point of a fitted value plus a normal residual."""
    edges = np.linspace(fitted.min() - _REACH * sd, fitted.max() + _REACH * sd, _GRID + 1)
    counts = np.histogram(fitted, edges, weights=weights)[0] / weights.sum()
    mass = ndimage.gaussian_filter1d(
        counts, sd / (edges[1] - edges[0]), mode="constant", truncate=_REACH
    )
    return edges, np.r_[0, np.cumsum(mass)] / mass.sum()


@dataclass(frozen=True)
class _CutNormal:
    """Standard normals, each cut to a range.

    Ranges above zero are mirrored, where the CDF keeps its digits.
    """

    mirror: np.ndarray
    start: np.ndarray
    width: np.ndarray

    @classmethod
    def between(cls, low: np.ndarray, high: np.ndarray) -> "_CutNormal":
        mirror = np.where(low > 0, -1.0, 1.0)
        start = special.ndtr(mirror * low)
        return cls(mirror=mirror, start=start, width=special.ndtr(mirror * high) - start)

    def at(self, uniform: np.ndarray) -> np.ndarray:
        return self.mirror * special.ndtri(self.start + self.width * uniform).clip(-30, 30)
