"""Carry a fit over to another prior on the effect, and tell when that can't be trusted.

A collapsed fit has, for each draw of the variance parameters, the effect's Gaussian likelihood with everything else
integrated out. Only those draws then need weights, which barely depend on the prior, and the effect itself is
integrated by quadrature. Any other fit reweights its draws of the effect.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr
from scipy import optimize, special
from scipy.interpolate import CubicHermiteSpline

from bayesrct.engines.record import read_problem
from bayesrct.engines.tree import SAMPLE
from bayesrct.families import get_family
from bayesrct.families.links import LOGIT
from bayesrct.priors.density import as_mixture, frozen, is_far
from bayesrct.priors.distribution import Distribution
from bayesrct.priors.families import chance_keys, log_possible
from bayesrct.priors.mixture import Mixture
from bayesrct.priors.quadrature import finer, nodes, panels

# One prior for each of the effects in question.
Priors = tuple[Distribution, ...]

_LEAST_EFFECTIVE_SHARE = 0.3
_LEAST_SHARED_DRAWS = 40


@dataclass(frozen=True)
class Posterior:
    """One effect's posterior, as weights on ordered points and the CDF at `edges`."""

    x: np.ndarray
    weight: np.ndarray
    edges: np.ndarray
    below: np.ndarray

    @classmethod
    def of_draws(cls, draws: np.ndarray, weight: np.ndarray) -> "Posterior":
        """From weighted draws."""
        order = np.argsort(draws)
        x, weight = draws[order], weight[order]
        return cls(x, weight, x, np.cumsum(weight) - weight / 2)

    def cdf(self, x: Any) -> np.ndarray:
        """The probability of an effect below `x`."""
        return np.interp(x, self.edges, self.below, left=0, right=1).clip(0, 1)

    def interval(self) -> np.ndarray:
        """The 2.5%, 50% and 97.5% points."""
        return np.interp([0.025, 0.5, 0.975], self.below, self.edges)

    def moments(self) -> tuple[float, float]:
        """The mean and SD."""
        mean = self.weight @ self.x
        return mean, np.sqrt(self.weight @ (self.x - mean) ** 2)


@dataclass(frozen=True)
class Sampled:
    """A fit under `priors`: a row of draws for each effect in question, and any draws of its Gaussian likelihood."""

    priors: Priors
    effects: np.ndarray
    likelihood: tuple[np.ndarray, np.ndarray] | None
    # The log of what priors are divided by, once their impossible effects are cut off.
    log_possible: Callable[[Priors], np.ndarray | float] = lambda priors: 0.0

    @classmethod
    def of(cls, tree: xr.DataTree, priors: Priors, arms: list[int]) -> "Sampled":
        """Read a fit. `arms` are positions among its treated arms."""
        effect = tree["posterior"].to_dataset()["effect"].transpose(..., *SAMPLE)
        likelihood = None
        if "effect_likelihood" in tree.children:
            mean, sd = (tree["effect_likelihood"].to_dataset()[name].transpose(*SAMPLE) for name in ("mean", "sd"))
            likelihood = mean.to_numpy().ravel(), sd.to_numpy().ravel()
        effects = effect.to_numpy().reshape(effect.sizes.get("arm", 1), -1)
        if get_family(tree.attrs["family"]).link is not LOGIT:
            return cls(priors, effects[arms], likelihood)
        problem = read_problem(tree)
        own = dict(enumerate(map(problem.prior, chance_keys(problem.spec))))

        def possible(changed: Priors) -> np.ndarray:
            return log_possible(list((own | dict(zip(arms, changed, strict=True))).values()), effects)

        return cls(priors, effects[arms], likelihood, possible)

    def integrates(self, priors: Priors) -> bool:
        """Whether the effect can be integrated out under these priors."""
        return self.likelihood is not None and as_mixture(priors[0]) is not None

    def log_ratio(self, priors: Priors, *, integrated: bool) -> np.ndarray:
        """Each draw's log weight for a change to `priors`. The weights average to the Bayes factor."""
        return self._score(priors, integrated) - self._score(self.priors, integrated)

    def reweights_to(self, priors: Priors) -> bool:
        """Whether these draws can stand in for a fit under `priors`."""
        if priors == self.priors:
            return True
        if self.likelihood is not None:
            # A far prior may hold by making an SD grow many times over: a mode that the other prior's draws never saw.
            estimate, se = (float(np.median(values)) for values in self.likelihood)
            if is_far(priors[0], estimate, se) or is_far(self.priors[0], estimate, se):
                return False
        integrated, draws = self.integrates(priors), self.effects.shape[1]
        log_ratio = self.log_ratio(priors, integrated=integrated)
        if not np.isfinite(log_ratio.max()):
            return False
        if np.sum(special.softmax(log_ratio) ** 2) * draws * _LEAST_EFFECTIVE_SHARE > 1:
            return False
        # Even weights prove nothing of where no draw fell, such as a second peak. A cap on the weights there does.
        return integrated or self._highest_ratio(priors) - special.logsumexp(log_ratio) < np.log(0.01)

    def log_bayes_factor(self, priors: Priors) -> float:
        """The log evidence for `priors` against the fit's own, where `reweights_to` holds."""
        log_ratio = self.log_ratio(priors, integrated=self.integrates(priors))
        return float(special.logsumexp(log_ratio) - np.log(len(log_ratio)))

    def posteriors(self, priors: Priors) -> list[Posterior]:
        """Each effect's posterior under `priors`, where `reweights_to` holds."""
        if self.likelihood is not None and self.integrates(priors):
            return [_integrated(frozen(priors[0]), *self.likelihood, -self._score(self.priors, True))]
        weight = special.softmax(self.log_ratio(priors, integrated=False))
        return [Posterior.of_draws(draws, weight) for draws in self.effects]

    def _score(self, priors: Priors, integrated: bool) -> np.ndarray:
        if integrated and self.likelihood is not None and (mixture := as_mixture(priors[0])) is not None:
            return mixture.noisy_logpdf(*self.likelihood)
        densities = [frozen(prior).logpdf(draws) for prior, draws in zip(priors, self.effects, strict=True)]
        return np.sum(densities, axis=0) - self.log_possible(priors)

    def _highest_ratio(self, priors: Priors) -> float:
        total = 0.0
        for new, old in zip(map(frozen, priors), map(frozen, self.priors), strict=True):
            x, _ = nodes(new, panels(new))
            total += np.max(new.logpdf(x) - old.logpdf(x))
        return total


def log_ratios(first: Sampled, second: Sampled) -> tuple[np.ndarray, np.ndarray]:
    """The log ratio of the second fit's prior to the first's, at the draws of each."""
    integrated = first.likelihood is not None and second.likelihood is not None
    forward = first.log_ratio(second.priors, integrated=integrated)
    return forward, -second.log_ratio(first.priors, integrated=integrated)


def bridge(first: Sampled, second: Sampled) -> float:
    """The second fit's log evidence over the first's (Meng and Wong 1996); NaN if their draws barely overlap."""
    at_first, at_second = log_ratios(first, second)
    if not np.isfinite(at_first.max()) or not np.isfinite(at_second.min()):
        return np.nan

    def shared(offset: float) -> np.ndarray:
        """The log of how many of each fit's draws could as well be the other's."""
        return np.array([special.logsumexp(special.log_expit(x)) for x in (at_first - offset, offset - at_second)])

    low, high = sorted((at_first.max(), at_second.min()))
    offset = optimize.brentq(lambda guess: np.subtract(*shared(guess)), low - 50, high + 50, maxiter=500)
    if shared(offset)[0] < np.log(_LEAST_SHARED_DRAWS):
        return np.nan
    return float(offset + np.log(len(at_second) / len(at_first)))


def _integrated(prior: Any, mean: np.ndarray, sd: np.ndarray, log_weight: np.ndarray) -> Posterior:
    """The prior times a weighted sum of Gaussian likelihoods."""
    centre, typical, sharp = np.median(mean), np.median(sd), np.quantile(sd, 0.02)
    steps = np.arange(-12.0, 13.0)
    more = [centre + sharp * np.sinh(np.linspace(-1, 1, 81) * np.arcsinh((np.ptp(mean) + 8 * sd.max()) / sharp))]
    if isinstance(prior, Mixture):
        # Under a conflict the posterior lies where neither the prior nor the likelihood has any weight.
        for sigma in (prior.sigma, prior.sigma / np.hypot(1, prior.alpha)):
            pull = sigma**2 / (sigma**2 + typical**2)
            more.append((prior.mu + pull * (centre - prior.mu) + np.sqrt(pull) * typical * steps[:, None]).ravel())
    edges = finer(panels(prior, *more), 8)
    x, log_mass = nodes(prior, edges)
    # The log likelihood is nearly quadratic, so a spline spares summing over every draw at every point.
    first, last = np.arcsinh((edges[[0, -1]] - centre) / sharp)
    knots = centre + sharp * np.sinh(np.linspace(first, last, 100))
    z = (mean - knots[:, None]) / sd
    terms = log_weight - np.log(sd) - z**2 / 2
    top = terms.max(axis=1)
    terms = np.exp(terms - top[:, None])
    total = terms.sum(axis=1)
    log_likelihood = CubicHermiteSpline(knots, top + np.log(total), (terms * z) @ (1 / sd) / total)
    weight = special.softmax(log_mass + log_likelihood(x))
    return Posterior(x.ravel(), weight.ravel(), edges, np.r_[0, np.cumsum(weight.sum(axis=1))])
