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
from scipy import ndimage

from bayesrct.core.compiling import compiled
from bayesrct.core.streams import many_normals
from bayesrct.estimands.individual.lookups import CutNormal, Steps, steps_at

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
        trial_sd: float,
    ) -> "Marginal":
        """From an arm's outcomes, fitted values and weights.

        `others` are the outcomes of the whole trial, and `trial_sd` is their residuals' SD.
        """
        values, positions = np.unique(y, return_inverse=True)
        shares = np.bincount(positions, weights) / weights.sum()
        sd = max(float(np.std(y - fitted)), 1e-3 * trial_sd)
        if len(values) == 1:
            sd = trial_sd
            values, counts = np.unique(others, return_counts=True)
            shares = _UNSEEN_SHARE * counts / len(others) + (1 - _UNSEEN_SHARE) * (values == y[0])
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

    `shifts` has one for each draw, which is added to their latent outcomes in the other arm. `sign`
    is 1 if that is the treated arm, and -1 if not.
    """

    rows: np.ndarray
    own: Marginal
    other: Marginal
    shifts: np.ndarray
    sign: float


class Imputation:
    """The effects of the units of one `cell`. The arrays are those of all the cells' units."""

    def __init__(
        self, cell: Cell, *, y: np.ndarray, fitted: np.ndarray, clusters: np.ndarray
    ) -> None:
        self._cell = cell
        rows = cell.rows
        self._clusters, members = np.unique(clusters[rows], return_inverse=True)
        # Unsigned positions spare numba its test for negative ones.
        self._units = _CellUnits(
            rows.astype(np.uintp), y[rows], fitted[rows], members.astype(np.uintp), cell.sign
        )
        self._own_residual = CutNormal.between(*cell.own.residual_range(y[rows], fitted[rows]))
        self._other = Steps.of(cell.other.cuts, cell.other.values)

    def impute(
        self,
        effects: np.ndarray,
        *,
        draws: slice,
        rho: np.ndarray,
        levels: np.ndarray,
        icc: float,
        rng: np.random.Generator,
    ) -> None:
        """In some `draws` of all the units' `effects`, replace these units' expected ones by their
        own.

        `levels` are standard normals as (draw, cluster), and `rho` has a number for each draw.
        """
        sd = self._cell.other.sd
        unexplained = sd * np.sqrt(1 - rho**2)
        of_clusters = np.sqrt(icc) * unexplained[:, None] * levels.take(self._clusters, axis=1)
        _impute(
            effects,
            self._units,
            self._other,
            self._own_residual.draw(len(effects), rng),
            sd * rho,
            self._cell.shifts[draws, None] + of_clusters,
            np.sqrt(1 - icc) * unexplained,
            many_normals((len(effects), len(self._units.rows)), rng),
        )


class _CellUnits(NamedTuple):
    rows: np.ndarray
    y: np.ndarray
    fitted: np.ndarray
    clusters: np.ndarray
    sign: float


@compiled(nogil=True, sources=("estimands/individual/lookups.py",))
def _impute(
    effects: np.ndarray,
    units: _CellUnits,
    other: Steps,
    own_residual: np.ndarray,
    slope: np.ndarray,
    of_clusters: np.ndarray,
    noise_sd: np.ndarray,
    noise: np.ndarray,
) -> None:
    """The latent outcome in the other arm is a regression on the unit's own residual."""
    rows, y, fitted, clusters, sign = units
    latent = np.empty(len(rows))
    for draw, of_draw in enumerate(effects):
        for at in range(len(rows)):
            latent[at] = (
                fitted[at]
                + sign * of_draw[rows[at]]
                + slope[draw] * own_residual[draw, at]
                + of_clusters[draw, clusters[at]]
                + noise_sd[draw] * noise[draw, at]
            )
        outcomes = steps_at(other, latent)
        for at in range(len(rows)):
            of_draw[rows[at]] = sign * (outcomes[at] - y[at])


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
