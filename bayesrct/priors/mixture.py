"""Finite mixtures of skew-normals: the family of every elicited prior, which the engine integrates in closed form."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from bayesrct.errors import InputError
from bayesrct.priors.distribution import Distribution


class Mixture:
    """A weighted sum of skew-normals (Azzalini 1985), in PyMC's parameters.

    Parameters
    ----------
    w, mu, sigma, alpha : numbers, or lists with one value for each component
        Weight, location, scale and skew; a skew of zero is a normal. Weights are scaled to sum to one, and
        components of weight zero are left out.
    """

    def __init__(self, w: ArrayLike, mu: ArrayLike, sigma: ArrayLike, alpha: ArrayLike = 0.0) -> None:
        given = f"w={w!s}, mu={mu!s}, sigma={sigma!s}, alpha={alpha!s}"
        try:
            parts = np.array(np.broadcast_arrays(*map(np.atleast_1d, (w, mu, sigma, alpha))), dtype=float)
        except (TypeError, ValueError):
            raise InputError(f"A mixture needs one number of each kind for every component, but has {given}.") from None
        if parts.ndim != 2 or not np.isfinite(parts).all() or (parts[0] < 0).any() or parts[0].sum() <= 0:
            raise InputError(f"A prior needs finite numbers, and weights that are not negative, but has {given}.")
        weights, self.mu, self.sigma, self.alpha = parts[:, parts[0] > 0]
        if (self.sigma <= 0).any():
            raise InputError(f"A prior's sigma must be positive, but it has {given}.")
        self.w = weights / weights.sum()

    def __repr__(self) -> str:
        return str(self.distribution)

    @property
    def distribution(self) -> Distribution:
        """The same distribution as plain data, under the simplest name that describes it."""
        args = {"w": self.w.tolist(), "mu": self.mu.tolist(), "sigma": self.sigma.tolist()}
        name = "Normal"
        if self.alpha.any():
            name, args["alpha"] = "SkewNormal", self.alpha.tolist()
        if len(self.w) > 1:
            return Distribution(f"{name}Mixture", args)
        return Distribution(name, {key: values[0] for key, values in args.items() if key != "w"})

    def logpdf(self, x: ArrayLike) -> Any:
        """The log density, which stays accurate far into the tails."""
        return _log_density(self._standardise(x), self.w / self.sigma, self.alpha)

    def noisy_logpdf(self, x: np.ndarray, noise: np.ndarray) -> np.ndarray:
        """The log density of a draw plus normal noise, at each `x` with its own noise SD."""
        sigma, alpha = self._widened(noise[:, None])
        return _log_density((x[:, None] - self.mu) / sigma, self.w / sigma, alpha)

    def noisy(self, noise: float) -> "Mixture":
        """The distribution of a draw plus normal noise of this SD."""
        return Mixture(self.w, self.mu, *self._widened(noise))

    def pdf(self, x: ArrayLike) -> Any:
        """The density."""
        return np.exp(self.logpdf(x))

    def cdf(self, x: ArrayLike) -> Any:
        """The probability of a value below `x`."""
        z = self._standardise(x)
        return np.clip((special.ndtr(z) - 2 * special.owens_t(z, self.alpha)) @ self.w, 0, 1)

    def sf(self, x: ArrayLike) -> Any:
        """The probability of a value above `x`."""
        z = self._standardise(x)
        return np.clip((special.ndtr(-z) + 2 * special.owens_t(z, self.alpha)) @ self.w, 0, 1)

    def ppf(self, q: ArrayLike) -> Any:
        """The quantiles at the probabilities `q`. Where the CDF is flat at `q`, the middle of that stretch."""
        q = np.asarray(q, dtype=float)
        if not ((q >= 0) & (q <= 1)).all():
            raise InputError(f"Quantiles are asked for by probabilities between 0 and 1, not {q}.")
        inner = np.where((q > 0) & (q < 1), q, 0.5)
        slack = np.minimum(inner, 1 - inner) * 1e-13
        both = np.stack([inner - slack, inner + slack])
        # Every skew-normal lies between the two half-normals of its scale.
        low = np.min(self.mu + self.sigma * special.ndtri(inner / 2)[..., None], axis=-1)
        high = np.max(self.mu - self.sigma * special.ndtri((1 - inner) / 2)[..., None], axis=-1)
        for _ in range(60):
            middle = (low + high) / 2
            below = self.cdf(middle) < both
            low, high = np.where(below, middle, low), np.where(below, high, middle)
        return np.select([q == 0, q == 1], [-np.inf, np.inf], high.mean(axis=0))[()]

    def rvs(self, size: int | tuple[int, ...] | None = None, seed: int | np.random.Generator | None = None) -> Any:
        """Random draws."""
        rng = np.random.default_rng(seed)
        which = rng.choice(len(self.w), size=size, p=self.w)
        skewed = self.alpha[which] * np.abs(rng.standard_normal(size)) + rng.standard_normal(size)
        return self.mu[which] + self.sigma[which] * skewed / np.hypot(1, self.alpha[which])

    def mean(self) -> float:
        """The mean."""
        return float(self.w @ (self.mu + self._shift()))

    def std(self) -> float:
        """The standard deviation."""
        shift = self._shift()
        return float(np.sqrt(self.w @ (self.sigma**2 - shift**2 + (self.mu + shift - self.mean()) ** 2)))

    def median(self) -> float:
        """The median."""
        return float(self.ppf(0.5))

    def _widened(self, noise: float | np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        # A skew-normal plus normal noise is a wider, less skewed one.
        alpha = self.alpha * self.sigma / np.hypot(self.sigma, noise * np.hypot(1, self.alpha))
        return np.hypot(self.sigma, noise), alpha

    def _shift(self) -> np.ndarray:
        return self.sigma * self.alpha / np.hypot(1, self.alpha) * np.sqrt(2 / np.pi)

    def _standardise(self, x: ArrayLike) -> np.ndarray:
        # Clipped so that an infinite x never meets a skew of zero.
        return np.clip((np.asarray(x, dtype=float)[..., None] - self.mu) / self.sigma, -1e150, 1e150)


def _log_density(z: np.ndarray, height: np.ndarray, alpha: np.ndarray) -> Any:
    terms = np.log(height * np.sqrt(2 / np.pi)) - z**2 / 2 + special.log_ndtr(alpha * z)
    return np.logaddexp.reduce(terms, axis=-1)
