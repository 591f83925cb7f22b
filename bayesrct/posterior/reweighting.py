"""Carry a fit over to another prior on the effect, and tell when that can't be trusted.

Many a fit has, for each draw of the variance parameters, the effect's Gaussian likelihood with
everything else integrated out. Only those draws then need weights, which barely depend on the
prior, and the effect itself is integrated by quadrature. Any other fit reweights its draws of the
effect.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy
from scipy import special

from bayesrct.distributions.density import as_mixture, frozen, is_far
from bayesrct.distributions.distribution import Distribution
from bayesrct.distributions.mixture import Mixture
from bayesrct.distributions.quadrature import finer, nodes, panels
from bayesrct.families.links import LOGIT
from bayesrct.models.priors.links import chance_keys, log_possible
from bayesrct.posterior.fit import Fit
from bayesrct.posterior.tree import SAMPLE

# One prior for each of the effects in question.
Priors = tuple[Distribution, ...]

# A 95% interval's ends, and the median.
INTERVAL_LEVELS = (0.025, 0.5, 0.975)
# Draws are reweighted to another prior only while their effective number is this share of them.
LEAST_EFFECTIVE_SHARE = 0.3


@dataclass(frozen=True)
class EffectPosterior:
    """One effect's posterior, as weights on ordered points and the CDF at `edges`."""

    x: np.ndarray
    weight: np.ndarray
    edges: np.ndarray
    below: np.ndarray

    @classmethod
    def of_draws(cls, draws: np.ndarray, weight: np.ndarray) -> "EffectPosterior":
        """From weighted draws."""
        order = np.argsort(draws)
        x = draws[order]
        weight = weight[order]
        return cls(x=x, weight=weight, edges=x, below=np.cumsum(weight) - weight / 2)

    def cdf(self, x: Any) -> np.ndarray:
        """The probability of an effect below `x`."""
        return np.interp(x, self.edges, self.below, left=0, right=1).clip(0, 1)

    def interval(self) -> np.ndarray:
        """The 2.5%, 50% and 97.5% points."""
        return np.interp(INTERVAL_LEVELS, self.below, self.edges)

    def moments(self) -> tuple[float, float]:
        """The mean and SD."""
        mean = self.weight @ self.x
        return mean, np.sqrt(self.weight @ (self.x - mean) ** 2)


@dataclass(frozen=True)
class Sampled:
    """A fit under `priors`: a row of draws for each effect in question, and any draws
    of its Gaussian likelihood.
    """

    priors: Priors
    effects: np.ndarray
    likelihood: tuple[np.ndarray, np.ndarray] | None
    # The log of what priors are divided by, once their impossible effects are cut off.
    log_possible: Callable[[Priors], np.ndarray | float] = lambda priors: 0.0

    @classmethod
    def of(cls, fit: Fit, priors: Priors, arms: list[int]) -> "Sampled":
        """Read a fit. `arms` are positions among its treated arms."""
        likelihood = None
        if "effect_likelihood" in fit.tree.children:
            stored = fit.tree["effect_likelihood"].to_dataset().transpose(*SAMPLE)
            likelihood = (stored["mean"].to_numpy().ravel(), stored["sd"].to_numpy().ravel())
        effect = fit.posterior["effect"].transpose(..., *SAMPLE)
        effects = effect.to_numpy().reshape(effect.sizes.get("arm", 1), -1)
        if fit.family.link is not LOGIT:
            return cls(priors=priors, effects=effects[arms], likelihood=likelihood)
        own = [fit.model.prior(key) for key in chance_keys(fit.spec)]

        def possible(changed: Priors) -> np.ndarray:
            of_every_arm = list(own)
            for arm, prior in zip(arms, changed, strict=True):
                of_every_arm[arm] = prior
            return log_possible(of_every_arm, effects)

        return cls(
            priors=priors, effects=effects[arms], likelihood=likelihood, log_possible=possible
        )

    def integrates(self, priors: Priors) -> bool:
        """Whether the effect can be integrated out under these priors."""
        return self.likelihood is not None and as_mixture(priors[0]) is not None

    def log_ratio(self, priors: Priors, *, integrated: bool) -> np.ndarray:
        """Each draw's log weight for a change to `priors`.

        The weights average to the Bayes factor.
        """
        before = self._log_prior(self.priors, integrated=integrated)
        return self._log_prior(priors, integrated=integrated) - before

    def reweights_to(self, priors: Priors) -> bool:
        """Whether these draws can stand in for a fit under `priors`."""
        if priors == self.priors:
            return True
        if self.likelihood is not None:
            # A far prior may hold by making an SD grow many times over: a mode that the other
            # prior's draws never saw.
            estimate, se = (float(np.median(values)) for values in self.likelihood)
            if is_far(priors[0], estimate, se) or is_far(self.priors[0], estimate, se):
                return False
        integrated = self.integrates(priors)
        log_ratio = self.log_ratio(priors, integrated=integrated)
        if not np.isfinite(log_ratio.max()):
            return False
        effective_draws = 1 / np.sum(special.softmax(log_ratio) ** 2)
        if effective_draws < LEAST_EFFECTIVE_SHARE * len(log_ratio):
            return False
        # Even weights prove nothing of where no draw fell, such as a second mode. A cap on the
        # weights there does.
        return integrated or self._highest_ratio(priors) - special.logsumexp(log_ratio) < np.log(
            0.01
        )

    def log_bayes_factor(self, priors: Priors) -> float:
        """The log evidence for `priors` against the fit's own, where `reweights_to` holds."""
        log_ratio = self.log_ratio(priors, integrated=self.integrates(priors))
        return float(special.logsumexp(log_ratio) - np.log(len(log_ratio)))

    def posteriors(self, priors: Priors) -> list[EffectPosterior]:
        """Each effect's posterior under `priors`, where `reweights_to` holds."""
        if self.likelihood is not None and self.integrates(priors):
            mean, sd = self.likelihood
            log_weight = -self._log_prior(self.priors, integrated=True)
            return [_integrated(frozen(priors[0]), mean=mean, sd=sd, log_weight=log_weight)]
        weight = np.full(self.effects.shape[1], 1 / self.effects.shape[1])
        if priors != self.priors:
            weight = special.softmax(self.log_ratio(priors, integrated=False))
        return [EffectPosterior.of_draws(draws, weight) for draws in self.effects]

    def _log_prior(self, priors: Priors, *, integrated: bool) -> np.ndarray:
        """The log prior at each draw of the effects, or its integral against each
        draw's likelihood.
        """
        mixture = as_mixture(priors[0]) if integrated else None
        if mixture is not None and self.likelihood is not None:
            return mixture.noisy_logpdf(*self.likelihood)
        densities = [
            frozen(prior).logpdf(draws) for prior, draws in zip(priors, self.effects, strict=True)
        ]
        return np.sum(densities, axis=0) - self.log_possible(priors)

    def _highest_ratio(self, priors: Priors) -> float:
        """The largest log weight that a draw could have, wherever the new priors have mass."""
        total = 0.0
        for new, old in zip(map(frozen, priors), map(frozen, self.priors), strict=True):
            x, _ = nodes(new, panels(new))
            total += np.max(new.logpdf(x) - old.logpdf(x))
        return total


def _integrated(
    prior: Any, mean: np.ndarray, sd: np.ndarray, log_weight: np.ndarray
) -> EffectPosterior:
    """The prior times a weighted sum of Gaussian likelihoods."""
    centre = float(np.median(mean))
    sharpest = float(np.quantile(sd, 0.02))
    # Points crowd at the centre, as closely as the sharpest likelihoods need, and thin out towards
    # the tails.
    reach = np.arcsinh((np.ptp(mean) + 8 * sd.max()) / sharpest)
    points = [centre + sharpest * np.sinh(np.linspace(-1, 1, 81) * reach)]
    if isinstance(prior, Mixture):
        points += _points_of_compromise(prior, centre, se=float(np.median(sd)))
    edges = finer(panels(prior, *points), 8)
    x, log_mass = nodes(prior, edges)

    first, last = np.arcsinh((edges[[0, -1]] - centre) / sharpest)
    knots = centre + sharpest * np.sinh(np.linspace(first, last, 100))
    log_likelihood = _log_likelihood_spline(knots, mean, sd, log_weight)
    weight = special.softmax(log_mass + log_likelihood(x))
    below = np.r_[0, np.cumsum(weight.sum(axis=1))]
    return EffectPosterior(x=x.ravel(), weight=weight.ravel(), edges=edges, below=below)


def _points_of_compromise(prior: Mixture, estimate: float, se: float) -> list[np.ndarray]:
    """Points around each component's own posterior, which under a conflict lies far
    from both prior and data.
    """
    steps = np.arange(-12.0, 13.0)[:, None]
    points = []
    # A skewed component has a wide side and a narrow one.
    for sigma in (prior.sigma, prior.sigma / np.hypot(1, prior.alpha)):
        pull = sigma**2 / (sigma**2 + se**2)
        posterior_mean = prior.mu + pull * (estimate - prior.mu)
        points.append((posterior_mean + np.sqrt(pull) * se * steps).ravel())
    return points


def _log_likelihood_spline(
    knots: np.ndarray, mean: np.ndarray, sd: np.ndarray, log_weight: np.ndarray
) -> Callable[[np.ndarray], np.ndarray]:
    """The log likelihood is nearly quadratic, so a spline spares summing over every
    draw at every point.
    """
    log_height = log_weight - np.log(sd)
    values = []
    slopes = []
    # A few knots at a time stay in the processor's cache.
    for block in np.array_split(knots, 20):
        z = (mean - block[:, None]) / sd
        log_terms = log_height - z**2 / 2
        largest = log_terms.max(axis=1)
        # Terms that underflow are slow, and add nothing.
        terms = np.exp(np.maximum(log_terms - largest[:, None], -200))
        total = terms.sum(axis=1)
        values.append(largest + np.log(total))
        slopes.append((terms * z) @ (1 / sd) / total)
    return scipy.interpolate.CubicHermiteSpline(
        knots, np.concatenate(values), np.concatenate(slopes)
    )
