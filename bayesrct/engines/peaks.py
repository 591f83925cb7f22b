"""Priors with separate peaks, between which NUTS can't travel.

Each peak is sampled alone, and bridge sampling (Meng and Wong 1996) gives the posterior mass of each.
"""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import optimize, special

from bayesrct.errors import LimitError
from bayesrct.priors.mixture import Mixture

# Components are sampled together if their SDs are within this ratio, and their means within this many SDs.
_MOST_RATIO, _MOST_DISTANCE = 4.0, 2.5
# Stands for the log of zero, which has no gradient.
_OFF = -1e30
_MOST_RUNS = 36


@dataclass(frozen=True)
class Peaks:
    """A mixture's weights, and its components in sets that overlap enough for one run."""

    weights: np.ndarray
    members: list[list[int]]

    @classmethod
    def of(cls, mixture: Mixture) -> "Peaks":
        """Group a mixture's components, the heaviest first."""
        parts = [Mixture(1, *one) for one in zip(mixture.mu, mixture.sigma, mixture.alpha, strict=True)]
        mean, sd = np.array([(part.mean(), part.std()) for part in parts]).T
        wider, narrower = np.maximum.outer(sd, sd), np.minimum.outer(sd, sd)
        close = (wider < _MOST_RATIO * narrower) & (np.abs(mean - mean[:, None]) < _MOST_DISTANCE * wider)
        members: list[list[int]] = []
        for at in np.argsort(-mixture.w, kind="stable").tolist():
            if (home := next((one for one in members if close[at, one].all()), None)) is None:
                members.append([at])
            else:
                home.append(at)
        return cls(mixture.w, members)

    def each(self) -> list[np.ndarray]:
        """For each peak, log weights that switch off the others."""
        components = np.arange(len(self.weights))
        return [np.where(np.isin(components, one), np.log(self.weights), _OFF) for one in self.members]


def combinations[Key](peaks: Mapping[Key, Peaks]) -> list[dict[Key, np.ndarray]]:
    """For each way to pick one peak of every prior, the log weights that switch off the others."""
    runs = math.prod(len(one.members) for one in peaks.values())
    if runs > _MOST_RUNS:
        raise LimitError(
            f"The priors' separate peaks make {runs} combinations, each to be sampled alone; the limit is "
            f"{_MOST_RUNS}. Give fewer parameters a mixture."
        )
    choices = itertools.product(*(one.each() for one in peaks.values()))
    return [dict(zip(peaks, choice, strict=True)) for choice in choices]


def masses(points: Sequence[np.ndarray], densities: Sequence[Callable[[np.ndarray], np.ndarray]]) -> np.ndarray:
    """The share of each unnormalised log density in their sum, from draws (draw, parameter) of each."""
    own = [density(draws) for density, draws in zip(densities, points, strict=True)]
    rough = [lp.mean() + np.log(draws.std(axis=0)).sum() for lp, draws in zip(own, points, strict=True)]
    best = int(np.argmax(rough))
    log_mass = np.zeros(len(points))
    for at in set(range(len(points))) - {best}:
        shift, stretch = _warp(points[best], points[at])
        volume = np.log(stretch).sum()
        there = densities[at](shift + stretch * points[best]) + volume - own[best]
        back = own[at] + volume - densities[best]((points[at] - shift) / stretch)
        log_mass[at] = _bridge(there, back)
    return special.softmax(log_mass)


def _warp(source: np.ndarray, target: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Map one run's draws onto another's. Differences within noise are left, or thousands of them would add up."""
    mean, sd = source.mean(axis=0), source.std(axis=0)
    stretch, gap = target.std(axis=0) / sd, target.mean(axis=0) - mean
    noise = 6 / np.sqrt(len(source))
    moved = (np.abs(gap) > noise * sd) | (np.abs(np.log(stretch)) > noise)
    return np.where(moved, mean + gap - stretch * mean, 0.0), np.where(moved, stretch, 1.0)


def _bridge(there: np.ndarray, back: np.ndarray) -> float:
    """The log ratio of two normalising constants, from the log ratio of the densities at the draws of each."""
    there, back = np.clip(there, -1e12, 1e12), np.clip(back, -1e12, 1e12)

    def imbalance(log_ratio: float) -> float:
        first, second = special.log_expit(there - log_ratio), special.log_expit(log_ratio - back)
        return special.logsumexp(first) - special.logsumexp(second)

    return optimize.brentq(imbalance, -2e12, 2e12, xtol=1e-6, maxiter=500)
