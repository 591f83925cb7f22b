"""Finite mixtures of skew-normals: the family of every elicited prior, which the engine
integrates in closed form.
"""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from bayesrct.core.errors import InputError
from bayesrct.core.keywords import checks_keywords
from bayesrct.distributions.distribution import Distribution


class Mixture:
    """A weighted sum of skew-normals (Azzalini 1985), in PyMC's parameters.

    Parameters
    ----------
    w, mu, sigma, alpha : numbers, or lists with one value for each component
        Weight, location, scale and skew; a skew of zero is a normal. Weights are scaled to sum to
        one, and components of weight zero are left out.
    """

    def __init__(
        self, w: ArrayLike, mu: ArrayLike, sigma: ArrayLike, alpha: ArrayLike = 0.0
    ) -> None:
        def refusal(rule: str) -> InputError:
            return InputError(
                f"{rule}, but has w={w!s}, mu={mu!s}, sigma={sigma!s}, alpha={alpha!s}."
            )

        try:
            given = [np.atleast_1d(values) for values in (w, mu, sigma, alpha)]
            parameters = np.array(np.broadcast_arrays(*given), dtype=float)
        except (TypeError, ValueError):
            raise refusal("A mixture needs one number of each kind for every component.") from None
        weights = parameters[0]
        if (
            parameters.ndim != 2
            or not np.isfinite(parameters).all()
            or (weights < 0).any()
            or weights.sum() <= 0
        ):
            raise refusal("A prior needs finite numbers, and weights that are not negative.")
        weights, self.mu, self.sigma, self.alpha = parameters[:, weights > 0]
        if (self.sigma <= 0).any():
            raise refusal("A prior's sigma must be positive.")
        self.w = weights / weights.sum()

    def __repr__(self) -> str:
        return str(self.distribution)

    @property
    def distribution(self) -> Distribution:
        """The same distribution as plain data, under the simplest name that describes it.

        Examples
        --------
        >>> print(rct.ElicitedPrior(w=[3, 1], mu=[0, 2], sigma=1).distribution)
        NormalMixture(w=[0.75, 0.25], mu=[0, 2], sigma=[1, 1])
        """
        name = "Normal"
        args = {"mu": self.mu.tolist(), "sigma": self.sigma.tolist()}
        if self.alpha.any():
            name = "SkewNormal"
            args["alpha"] = self.alpha.tolist()
        if len(self.w) > 1:
            return Distribution(f"{name}Mixture", {"w": self.w.tolist()} | args)
        return Distribution(name, {key: values[0] for key, values in args.items()})

    def pdf(self, x: ArrayLike) -> Any:
        """The density.

        Parameters
        ----------
        x : number or array
            Where to evaluate it. The result has the same shape.

        Examples
        --------
        >>> rct.ElicitedPrior(w=1, mu=0, sigma=1).pdf([0, 1]).round(3)
        array([0.399, 0.242])
        """
        return np.exp(self.logpdf(x))

    def logpdf(self, x: ArrayLike) -> Any:
        """The log density, which stays accurate far into the tails.

        Parameters
        ----------
        x : number or array
            Where to evaluate it. The result has the same shape.

        Examples
        --------
        >>> print(rct.ElicitedPrior(w=1, mu=0, sigma=1).logpdf(100).round(1))
        -5000.9
        """
        terms = _log_terms(self._standardise(x), height=self.w / self.sigma, alpha=self.alpha)
        return np.logaddexp.reduce(terms, axis=-1)

    def cdf(self, x: ArrayLike) -> Any:
        """The probability of a value below `x`.

        Parameters
        ----------
        x : number or array
            In the prior's units. At 0, the result is the probability that the effect is negative.

        Examples
        --------
        >>> print(rct.ElicitedPrior(w=1, mu=1, sigma=1).cdf(0).round(2))
        0.16
        """
        z = self._standardise(x)
        by_component = special.ndtr(z) - 2 * special.owens_t(z, self.alpha)
        return np.clip(by_component @ self.w, 0, 1)

    def sf(self, x: ArrayLike) -> Any:
        """The probability of a value above `x`.

        Parameters
        ----------
        x : number or array
            In the prior's units. At 0, the result is the probability that the effect is positive.

        Examples
        --------
        >>> print(rct.ElicitedPrior(w=1, mu=1, sigma=1).sf(0).round(2))
        0.84
        """
        z = self._standardise(x)
        by_component = special.ndtr(-z) + 2 * special.owens_t(z, self.alpha)
        return np.clip(by_component @ self.w, 0, 1)

    def ppf(self, q: ArrayLike) -> Any:
        """The quantiles. Where the CDF is flat at `q`, the middle of that stretch.

        Parameters
        ----------
        q : number or array
            Probabilities, from 0 to 1.

        Examples
        --------
        >>> rct.ElicitedPrior(w=1, mu=1, sigma=1).ppf([0.025, 0.975]).round(2)
        array([-0.96,  2.96])
        """
        q = np.asarray(q, dtype=float)
        if not ((q >= 0) & (q <= 1)).all():
            raise InputError(f"Quantiles are asked for by probabilities between 0 and 1, not {q}.")
        inner = np.where((q > 0) & (q < 1), q, 0.5)
        # Levels just under and just over q find the two ends of a flat stretch.
        slack = np.minimum(inner, 1 - inner) * 1e-13
        levels = np.stack([inner - slack, inner + slack])
        # Bisect. Every skew-normal lies between the two half-normals of its scale.
        low = np.min(self.mu + self.sigma * special.ndtri(inner / 2)[..., None], axis=-1)
        high = np.max(self.mu - self.sigma * special.ndtri((1 - inner) / 2)[..., None], axis=-1)
        for _ in range(60):
            middle = (low + high) / 2
            is_below = self.cdf(middle) < levels
            low = np.where(is_below, middle, low)
            high = np.where(is_below, high, middle)
        quantiles = np.select([q == 0, q == 1], [-np.inf, np.inf], default=high.mean(axis=0))
        return quantiles[()]

    @checks_keywords
    def rvs(
        self,
        size: int | tuple[int, ...] | None = None,
        seed: int | np.random.Generator | None = None,
    ) -> Any:
        """Random draws.

        Parameters
        ----------
        size : int or tuple, optional
            The shape of the result. By default, one number.
        seed : int or Generator, optional
            Fixes the draws.

        Examples
        --------
        >>> rct.ElicitedPrior(w=1, mu=1, sigma=1).rvs(size=1000, seed=1).shape
        (1000,)
        """
        rng = np.random.default_rng(seed)
        component = rng.choice(len(self.w), size=size, p=self.w)
        alpha = self.alpha[component]
        half_normal = np.abs(rng.standard_normal(size))
        skewed = alpha * half_normal + rng.standard_normal(size)
        return self.mu[component] + self.sigma[component] * skewed / np.hypot(1, alpha)

    def mean(self) -> float:
        """The mean.

        Examples
        --------
        >>> rct.ElicitedPrior(w=[3, 1], mu=[0, 2], sigma=1).mean()
        0.5
        """
        means, _ = component_moments(self)
        return float(self.w @ means)

    def std(self) -> float:
        """The standard deviation.

        Examples
        --------
        >>> round(rct.ElicitedPrior(w=[3, 1], mu=[0, 2], sigma=1).std(), 2)
        1.32
        """
        means, within = component_moments(self)
        between = (means - self.w @ means) ** 2
        return float(np.sqrt(self.w @ (within + between)))

    def median(self) -> float:
        """The median.

        Examples
        --------
        >>> round(rct.ElicitedPrior(w=[3, 1], mu=[0, 2], sigma=1).median(), 2)
        0.38
        """
        return float(self.ppf(0.5))

    def noisy(self, noise: float) -> "Mixture":
        """The distribution of a draw plus normal noise: what the prior expects of an estimate.

        Parameters
        ----------
        noise : float
            The noise's SD, such as the estimate's standard error.

        Examples
        --------
        >>> rct.ElicitedPrior(w=1, mu=1, sigma=3).noisy(4)
        Normal(mu=1, sigma=5)
        """
        sigma, alpha = _widened(self.sigma, self.alpha, noise)
        return Mixture(w=self.w, mu=self.mu, sigma=sigma, alpha=alpha)

    def noisy_logpdf(self, x: np.ndarray, noise: np.ndarray) -> np.ndarray:
        """The log density of a draw plus normal noise, at each `x` with its own noise SD.

        Parameters
        ----------
        x, noise : arrays of one length
            Estimates, and their standard errors.

        Examples
        --------
        >>> rct.ElicitedPrior(w=1, mu=1, sigma=3).noisy_logpdf(
        ...     np.array([1, 1]), np.array([0, 4])
        ... ).round(2)
        array([-2.02, -2.53])
        """
        return np.logaddexp.reduce(noisy_log_terms(self, x, noise), axis=0)

    def _standardise(self, x: ArrayLike) -> np.ndarray:
        """Each x in each component's own units, with the components along a new last axis."""
        z = (np.asarray(x, dtype=float)[..., None] - self.mu) / self.sigma
        # Clipped so that an infinite x never meets a skew of zero.
        return np.clip(z, -1e150, 1e150)


def component_moments(prior: Mixture) -> tuple[np.ndarray, np.ndarray]:
    """Each component's mean and variance."""
    shift = prior.sigma * prior.alpha / np.hypot(1, prior.alpha) * np.sqrt(2 / np.pi)
    return prior.mu + shift, prior.sigma**2 - shift**2


def _widened(
    sigma: np.ndarray, alpha: np.ndarray, noise: float | np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """A skew-normal's scale and skew once noise is added, which makes it wider and less skewed."""
    ratio = (noise / sigma) ** 2
    return sigma * np.sqrt(1 + ratio), alpha / np.sqrt(1 + ratio * (1 + alpha**2))


def noisy_log_terms(prior: Mixture, x: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """The log of each component's part, as (component, x), in the density of a draw plus normal
    noise.
    """
    w, mu, sigma, alpha = np.array([prior.w, prior.mu, prior.sigma, prior.alpha])[..., None]
    sigma, alpha = _widened(sigma, alpha, noise)
    return _log_terms((x - mu) / sigma, height=w / sigma, alpha=alpha)


def _log_terms(z: np.ndarray, height: np.ndarray, alpha: np.ndarray) -> np.ndarray:
    """For each component, the log of 2 height phi(z) Phi(alpha z), where height is
    weight over scale.
    """
    log_skew = special.log_ndtr(alpha * z) if alpha.any() else np.log(0.5)
    return np.log(height * np.sqrt(2 / np.pi)) - z**2 / 2 + log_skew
