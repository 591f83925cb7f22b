"""Weighted nodes, and the distributions from which they are drawn."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from bayesrct.design_based.random_errors import systematic_sample

# Gives the log density at each row of some points, and the further values that each then holds.
Density = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]

# This share of the nodes come from a Student's t, whose tails keep the weights bounded (Hesterberg
# 1995).
_HEAVY_SHARE = 0.2
_HEAVY_DF = 3


@dataclass(frozen=True)
class Nodes:
    """Points, with their log densities and importance weights.

    Those with the same `origin` may be dependent.
    """

    points: np.ndarray
    held: np.ndarray
    log_density: np.ndarray
    log_weight: np.ndarray
    origin: np.ndarray

    @property
    def efficiency(self) -> float:
        """The effective number of nodes, over their number."""
        return efficiency(self.log_weight)

    @property
    def log_mass(self) -> float:
        """The log of the density's integral, as far as these nodes see it."""
        return float(np.logaddexp.reduce(self.log_weight) - np.log(len(self.points)))

    def take(self, index: np.ndarray) -> "Nodes":
        """Some of the nodes."""
        return Nodes(**{name: values[index] for name, values in vars(self).items()})

    def joined(self, other: "Nodes") -> "Nodes":
        """With further independent nodes from the same proposal."""
        both = {
            name: np.concatenate([values, vars(other)[name]]) for name, values in vars(self).items()
        }
        return Nodes(**both | {"origin": np.arange(len(both["origin"]))})


@dataclass(frozen=True)
class Bell:
    """A normal with the covariance `root @ root.T`, mixed with a Student's t of that scale."""

    centre: np.ndarray
    root: np.ndarray

    @classmethod
    def fitted(cls, points: np.ndarray, log_weight: np.ndarray) -> "Bell":
        """To weighted points.

        Correlations shrink as far as they could be noise (Schäfer and Strimmer 2005).
        """
        weights = normalised(log_weight)
        centre = weights @ points
        covariance = (points - centre).T * weights @ (points - centre)
        sd = np.sqrt(np.diag(covariance)).clip(min=1e-12)
        identity = np.eye(len(sd))
        correlation = covariance / np.outer(sd, sd) * (1 - identity)
        noise = len(sd) * (len(sd) - 1) * (weights @ weights)
        kept = max(1 - noise / max(np.sum(correlation**2), 1e-12), 0.0)
        return cls(centre, sd[:, None] * np.linalg.cholesky(identity + kept * correlation))

    def standardised(self, points: np.ndarray) -> np.ndarray:
        """The points in units of the bell."""
        return (points - self.centre) @ np.linalg.inv(self.root).T

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Points that are spread evenly along each axis."""
        heavy = round(_HEAVY_SHARE * count)
        size = len(self.centre)
        radius = np.sqrt(_HEAVY_DF / rng.chisquare(_HEAVY_DF, (heavy, 1)))
        standard = np.vstack(
            [_latin_normals(count - heavy, size, rng), radius * _latin_normals(heavy, size, rng)]
        )
        return self.centre + standard @ self.root.T

    def log_density(self, points: np.ndarray) -> np.ndarray:
        """At each row."""
        size = len(self.centre)
        standard = self.standardised(points)
        squares = np.einsum("ni,ni->n", standard, standard)
        normal = -squares / 2 - size / 2 * np.log(2 * np.pi)
        power = (_HEAVY_DF + size) / 2
        constant = (
            special.gammaln(power)
            - special.gammaln(_HEAVY_DF / 2)
            - size / 2 * np.log(_HEAVY_DF * np.pi)
        )
        heavy = constant - power * np.log1p(squares / _HEAVY_DF)
        mixed = np.logaddexp(np.log(1 - _HEAVY_SHARE) + normal, np.log(_HEAVY_SHARE) + heavy)
        return mixed - np.log(np.diag(self.root)).sum()


@dataclass(frozen=True)
class Proposal:
    """A bell for each mode of the posterior, with its share of the nodes."""

    bells: Sequence[Bell]
    shares: Sequence[float] = (1.0,)

    @classmethod
    def of(cls, bells: Sequence[Bell], weights: np.ndarray) -> "Proposal":
        """With shares in proportion to these weights."""
        return cls(bells, list(weights / weights.sum()))

    def draw(self, density: Density, count: int, rng: np.random.Generator) -> Nodes:
        """About `count` nodes, weighted to the density."""
        parts = zip(self.bells, self.shares, strict=True)
        points = np.vstack([bell.draw(round(share * count), rng) for bell, share in parts])
        log_density, held = density(points)
        return Nodes(
            points,
            held,
            log_density,
            log_density - self.log_density(points),
            np.arange(len(points)),
        )

    def log_density(self, points: np.ndarray) -> np.ndarray:
        """At each row."""
        parts = zip(self.bells, self.shares, strict=True)
        return np.logaddexp.reduce(
            [np.log(share) + bell.log_density(points) for bell, share in parts], axis=0
        )


def normalised(log_weight: np.ndarray) -> np.ndarray:
    """Weights that sum to one."""
    weights = np.exp(log_weight - log_weight.max())
    return weights / weights.sum()


def efficiency(log_weight: np.ndarray) -> float:
    """Kish's effective number of weighted points, over their number."""
    weights = normalised(log_weight)
    return float(1 / (weights @ weights) / len(weights))


def tempering_power(log_weight: np.ndarray, least_efficiency: float, most: float = 1.0) -> float:
    """The highest power of the weights, up to `most`, that leaves them this efficient;
    to within a fifth.
    """
    finite = log_weight[np.isfinite(log_weight)]
    power = most
    while efficiency(power * finite) < least_efficiency:
        power *= 0.8
    return power


def resample(log_weight: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """The positions of `count` nodes, in order, each as often as its weight asks."""
    return systematic_sample(normalised(log_weight), count, rng)


def _latin_normals(count: int, size: int, rng: np.random.Generator) -> np.ndarray:
    """Standard normals, of which each column has one in each of `count` equally likely
    intervals (McKay 1979).
    """
    intervals = rng.permuted(np.tile(np.arange(count), (size, 1)), axis=1).T
    return special.ndtri((intervals + rng.random(intervals.shape)) / max(count, 1))
