"""Priors with separate modes, between which NUTS can't travel.

Each mode is sampled alone, and bridge sampling (Meng and Wong 1996) gives the posterior mass of
each.
"""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import scipy
from scipy import special

from bayesrct.core.errors import LimitError
from bayesrct.distributions.density import as_mixture
from bayesrct.distributions.distribution import Distribution
from bayesrct.distributions.mixture import Mixture

# Components are sampled together if their SDs are within this ratio, and their means within this
# many SDs.
_MAX_RATIO = 4.0
_MAX_DISTANCE = 2.5
# Stands for the log of zero, which has no gradient.
_OFF = -1e30
_MAX_RUNS = 36
# Under a wider prior, in standard errors, NUTS crosses between its centre and the data.
_SPIKE = 0.2


@dataclass(frozen=True)
class Modes:
    """A mixture's weights, and its components in sets that overlap enough for one run."""

    weights: np.ndarray
    members: list[list[int]]

    @classmethod
    def of(cls, mixture: Mixture) -> "Modes":
        """Group a mixture's components, the heaviest first."""
        components = [
            Mixture(1, *one) for one in zip(mixture.mu, mixture.sigma, mixture.alpha, strict=True)
        ]
        mean = np.array([component.mean() for component in components])
        sd = np.array([component.std() for component in components])
        wider = np.maximum.outer(sd, sd)
        is_alike = wider < _MAX_RATIO * np.minimum.outer(sd, sd)
        is_near = np.abs(mean - mean[:, None]) < _MAX_DISTANCE * wider
        overlaps = is_alike & is_near

        members: list[list[int]] = []
        for at in np.argsort(-mixture.w, kind="stable").tolist():
            homes = [mode for mode in members if overlaps[at, mode].all()]
            if homes:
                homes[0].append(at)
            else:
                members.append([at])
        return cls(weights=mixture.w, members=members)

    def each(self) -> list[np.ndarray]:
        """For each mode, log weights that switch off the others."""
        components = np.arange(len(self.weights))
        return [
            np.where(np.isin(components, one), np.log(self.weights), _OFF) for one in self.members
        ]


def spike_and_tails(prior: Distribution, error: float) -> tuple[Mixture, Modes] | None:
    """A Student's t or Cauchy prior that is far narrower than the data's `error`, as two modes.

    Either it holds, or its tails let the data overrule it. None for any other prior.
    """
    if prior.name not in ("StudentT", "Cauchy") or max(map(np.size, prior.args.values())) > 1:
        return None
    mixture = as_mixture(prior)
    if mixture is None or mixture.sigma[mixture.w.argmax()] > _SPIKE * error:
        return None
    components = np.arange(len(mixture.w))
    in_spike = mixture.sigma < error
    if in_spike.all():
        return None
    return mixture, Modes(
        mixture.w, [components[in_spike].tolist(), components[~in_spike].tolist()]
    )


def combinations[Key](modes: Mapping[Key, Modes]) -> list[dict[Key, np.ndarray]]:
    """For each way to pick one mode of every prior, the log weights that switch off the others."""
    runs = math.prod(len(one.members) for one in modes.values())
    if runs > _MAX_RUNS:
        raise LimitError(
            f"The priors' separate modes make {runs} combinations, each to be sampled alone; the "
            f"limit is {_MAX_RUNS}. Give fewer parameters a mixture, or a very narrow prior with "
            "heavy tails."
        )
    choices = itertools.product(*(one.each() for one in modes.values()))
    return [dict(zip(modes, choice, strict=True)) for choice in choices]


def masses(
    points: Sequence[np.ndarray], densities: Sequence[Callable[[np.ndarray], np.ndarray]]
) -> np.ndarray:
    """The share of each unnormalised log density in their sum, from draws (draw,
    parameter) of each.
    """
    own = [density(draws) for density, draws in zip(densities, points, strict=True)]
    # Each density is compared with the one that has roughly the most mass: its height times its
    # draws' SDs.
    rough_mass = [
        height.mean() + np.log(draws.std(axis=0)).sum()
        for height, draws in zip(own, points, strict=True)
    ]
    best = int(np.argmax(rough_mass))
    log_mass = np.zeros(len(points))
    for at in range(len(points)):
        if at == best:
            continue
        shift, scale = _warp(points[best], points[at])
        log_volume = np.log(scale).sum()
        at_best_draws = densities[at](shift + scale * points[best]) + log_volume - own[best]
        at_own_draws = own[at] + log_volume - densities[best]((points[at] - shift) / scale)
        log_mass[at] = _bridge(at_best_draws, at_own_draws)
    return special.softmax(log_mass)


def _warp(source: np.ndarray, target: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The shift and scale that map one run's draws onto another's.

    Differences within noise are left, or thousands of them would add up.
    """
    mean = source.mean(axis=0)
    sd = source.std(axis=0)
    difference = target.mean(axis=0) - mean
    scale = target.std(axis=0) / sd
    noise = 6 / np.sqrt(len(source))
    is_moved = (np.abs(difference) > noise * sd) | (np.abs(np.log(scale)) > noise)
    shift = mean + difference - scale * mean
    return np.where(is_moved, shift, 0.0), np.where(is_moved, scale, 1.0)


def _bridge(at_first: np.ndarray, at_second: np.ndarray) -> float:
    """The log of a second density's mass over a first's, from the log of their ratio at
    the draws of each.
    """
    at_first = np.clip(at_first, -1e12, 1e12)
    at_second = np.clip(at_second, -1e12, 1e12)

    def imbalance(log_ratio: float) -> float:
        first = special.log_expit(at_first - log_ratio)
        second = special.log_expit(log_ratio - at_second)
        return special.logsumexp(first) - special.logsumexp(second)

    return scipy.optimize.brentq(imbalance, -2e12, 2e12, xtol=1e-6, maxiter=500)
