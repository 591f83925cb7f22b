"""Impute each unit's outcome in the other arm from that arm's own distribution, through a Gaussian copula.

Each arm's outcome is a rising function of a latent one, which is the regression's fit plus a normal residual. The
function is read off that arm's data, by matching quantiles. A unit's two latent residuals have the correlation `rho`.
So imputed outcomes are values that the arm really has: zeros and ones for a binary outcome, zeros and a long tail for
profits. For a normal outcome the function is the identity, and this is the usual bivariate normal.
"""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage, special

from bayesrct.core.compiling import compiled

_GRID = 2048
# The latent grid reaches this many residual SDs beyond the fitted values.
_REACH = 7
# An arm whose outcome never varies is given this probability of the other arm's values, so that it can have an effect.
_UNSEEN_SHARE = 1e-6


@dataclass(frozen=True)
class Marginal:
    """One arm's outcome is `values[k]` where its latent one lies between `cuts[k]` and `cuts[k + 1]`."""

    values: np.ndarray
    cuts: np.ndarray
    sd: float

    @classmethod
    def of(
        cls, y: np.ndarray, fitted: np.ndarray, weights: np.ndarray, others: np.ndarray, least_sd: float
    ) -> "Marginal":
        """From an arm's outcomes, fitted values and weights. `others` are the outcomes of the whole trial."""
        values, positions = np.unique(y, return_inverse=True)
        shares = np.bincount(positions, weights) / weights.sum()
        if len(values) == 1:
            values, counts = np.unique(others, return_counts=True)
            shares = _UNSEEN_SHARE * counts / len(others) + (1 - _UNSEEN_SHARE) * (values == y[0])
        sd = max(float(np.std(y - fitted)), least_sd)
        edges, below = _latent_cdf(fitted, weights, sd)
        cuts = np.interp(np.cumsum(shares)[:-1], below, edges)
        return cls(values=values, cuts=np.r_[-np.inf, cuts, np.inf], sd=sd)

    def outcome(self, latent: np.ndarray) -> np.ndarray:
        """The outcomes at these latent values."""
        return self.values[_interval_of(latent.ravel(), self.cuts).reshape(latent.shape)]

    def residual_range(self, y: np.ndarray, fitted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The standard latent residuals between which each of this arm's units has its outcome."""
        at = np.searchsorted(self.values, y)
        return (self.cuts[at] - fitted) / self.sd, (self.cuts[at + 1] - fitted) / self.sd

    def shift_for(self, fitted: np.ndarray, weights: np.ndarray, means: np.ndarray) -> np.ndarray:
        """The shifts of these fitted values under which the units' expected outcomes have each of `means`."""
        edges, below = _latent_cdf(fitted, weights, self.sd)
        lowest, highest = self.cuts[[1, -2]] - edges[[-1, 0]]
        # The shifts crowd around zero, which is where the data put them.
        finest = self.sd / 20
        shifts = finest * np.sinh(np.linspace(np.arcsinh(lowest / finest), np.arcsinh(highest / finest), 201))
        steps = np.diff(self.values)
        expected = [self.values[0] + steps @ (1 - np.interp(self.cuts[1:-1] - one, edges, below)) for one in shifts]
        return np.interp(means, expected, shifts)


@dataclass(frozen=True)
class Imputation:
    """The units `rows` of one arm of one site, whose outcomes in the other arm are wanted.

    `sign` is 1 if the other arm is the treated one, and -1 if it is the control.
    """

    rows: np.ndarray
    sign: float
    y: np.ndarray
    fitted: np.ndarray
    residual_range: tuple[np.ndarray, np.ndarray]
    other: Marginal
    shifts: np.ndarray

    @classmethod
    def of(
        cls,
        rows: np.ndarray,
        sign: float,
        y: np.ndarray,
        fitted: np.ndarray,
        *,
        weights: np.ndarray,
        own: Marginal,
        other: Marginal,
        unit_effects: np.ndarray,
        mean_effects: np.ndarray,
    ) -> "Imputation":
        """`unit_effects` is each unit's posterior mean, and `mean_effects` is each draw's mean over these units.

        The other arm is shifted in each draw so that the imputed effects have that mean, whatever the prior.
        """
        shifts = other.shift_for(
            fitted + sign * unit_effects, weights, np.average(y, weights=weights) + sign * mean_effects
        )
        shifts += sign * (np.average(unit_effects, weights=weights) - mean_effects)
        residual_range = own.residual_range(y, fitted)
        return cls(rows=rows, sign=sign, y=y, fitted=fitted, residual_range=residual_range, other=other, shifts=shifts)

    def effects(
        self, expected: np.ndarray, noise: np.ndarray, rho: np.ndarray, draws: slice, rng: np.random.Generator
    ) -> np.ndarray:
        """Some `draws` of the units' effects, given the regression's `expected` ones and standard normal `noise`."""
        residual = _normal_between(*self.residual_range, rng.random(expected.shape))
        other_residual = rho * residual + np.sqrt(1 - rho**2) * noise
        latent = self.fitted + self.sign * expected + self.shifts[draws, None] + self.other.sd * other_residual
        return self.sign * (self.other.outcome(latent) - self.y)


@compiled()
def _interval_of(latent: np.ndarray, cuts: np.ndarray) -> np.ndarray:
    """The last cut below each value. It halves every range at once, where `searchsorted` stalls on each comparison."""
    found = np.zeros(len(latent), np.intp)
    left = len(cuts) - 1
    while left > 1:
        half = left // 2
        for at in range(len(latent)):
            found[at] += half * (cuts[found[at] + half] < latent[at])
        left -= half
    return found


def _latent_cdf(fitted: np.ndarray, weights: np.ndarray, sd: float) -> tuple[np.ndarray, np.ndarray]:
    """A grid, and the probability below each point of a fitted value plus a normal residual."""
    edges = np.linspace(fitted.min() - _REACH * sd, fitted.max() + _REACH * sd, _GRID + 1)
    counts = np.histogram(fitted, edges, weights=weights)[0] / weights.sum()
    mass = ndimage.gaussian_filter1d(counts, sd / (edges[1] - edges[0]), mode="constant", truncate=_REACH)
    return edges, np.r_[0, np.cumsum(mass)] / mass.sum()


def _normal_between(low: np.ndarray, high: np.ndarray, uniform: np.ndarray) -> np.ndarray:
    """Standard normals cut to these ranges. Ranges above zero are mirrored, where the CDF keeps its digits."""
    mirror = np.where(low > 0, -1.0, 1.0)
    start = special.ndtr(mirror * low)
    end = special.ndtr(mirror * high)
    return mirror * special.ndtri(start + (end - start) * uniform).clip(-30, 30)
