"""Sample a few parameters by independence Metropolis-Hastings, which takes a tenth of the time that
NUTS does.

Once the coefficients are integrated out, a handful of SDs are left, whose posterior is nearly a
skewed Student's t. Proposals come from one that is fitted to it. The chain is exact whatever the
fit; where the fit is poor, NUTS runs.
"""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from scipy import optimize, special

from bayesrct.core.streams import Stream
from bayesrct.design_based.random_errors import correlation_of, symmetric_root
from bayesrct.engines.draws import Settings
from bayesrct.engines.mcmc.mixing import LogDensity, Run

MAX_PARAMETERS = 12
# Tails this heavy outlast those of the posterior, so the weights stay bounded.
PROPOSAL_DF = 5
_SKEWED_DF = 4
# The skewed t is fitted to these quantiles, and then widened.
_TAIL = 0.05
_WIDENING = 1.2
_MOST_SKEW = 0.7
# The last round is left out if the fit is already good.
_PILOT_DRAWS = (600, 600, 1500)
_GOOD_EFFICIENCY = 0.7
_WARM_UP = 20
# Each draw kept follows enough proposals to be worth this many independent ones.
_WANTED_WORTH = 0.75
_MAX_PROPOSALS_PER_DRAW = 6
# A proposal whose weight passes this many draws' worth would hold a chain for too long.
_LONGEST_STAY = 12
# Of the finite differences.
_STEP = 1e-3


class IndependenceProposal(Protocol):
    """A distribution from which the sampler draws its proposals."""

    def draw(
        self, count: int, density: LogDensity, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Points, their log densities, and their log importance weights."""


@dataclass(frozen=True)
class StudentT:
    """A multivariate t, whose scale matrix is `root @ root.T`."""

    centre: np.ndarray
    root: np.ndarray

    def draw(
        self, count: int, density: LogDensity, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Points, their log densities, and their log importance weights."""
        size = len(self.centre)
        normal = rng.standard_normal((count, size))
        standard = normal / np.sqrt(rng.chisquare(PROPOSAL_DF, (count, 1)) / PROPOSAL_DF)
        points = self.centre + standard @ self.root.T
        log_density = density(points)
        log_proposal = -(PROPOSAL_DF + size) / 2 * np.log1p((standard**2).sum(axis=1) / PROPOSAL_DF)
        return points, log_density, log_density - log_proposal


@dataclass(frozen=True)
class _SkewedT:
    """`centre + root @ z`, where each z is `median + scale * t + skew * (sqrt(1 + t**2) - 1)` for a
    t of its own.

    The log of an SD has one long tail, along which the other parameters stay ordinary. A
    multivariate t has neither.
    """

    centre: np.ndarray
    root: np.ndarray
    median: np.ndarray
    scale: np.ndarray
    skew: np.ndarray

    @classmethod
    def fitted(cls, points: np.ndarray, weights: np.ndarray) -> "_SkewedT":
        """To weighted points."""
        centre = np.average(points, axis=0, weights=weights)
        covariance = np.atleast_2d(np.cov(points.T, aweights=weights, ddof=0))
        # The symmetric root keeps each z as near as it can be to one parameter.
        root = np.sqrt(np.diag(covariance))[:, None] * symmetric_root(correlation_of(covariance))
        z = np.linalg.solve(root, (points - centre).T)
        low, median, high = np.quantile(
            z, [_TAIL, 0.5, 1 - _TAIL], axis=1, weights=weights, method="inverted_cdf"
        )

        t = special.stdtrit(_SKEWED_DF, 1 - _TAIL)
        bend = np.hypot(1, t) - 1
        middle = (low + high) / 2
        scale = _WIDENING * (high - middle) / t
        skew = ((middle - median) / bend).clip(-_MOST_SKEW * scale, _MOST_SKEW * scale)
        return cls(centre=centre, root=root, median=middle - skew * bend, scale=scale, skew=skew)

    def draw(
        self, count: int, density: LogDensity, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Points, their log densities, and their log importance weights."""
        t = rng.standard_t(_SKEWED_DF, (count, len(self.centre)))
        bent = np.sqrt(1 + t**2)
        points = self.centre + (self.median + self.scale * t + self.skew * (bent - 1)) @ self.root.T
        log_density = density(points)
        log_jacobian = np.log(self.scale + self.skew * t / bent)
        log_proposal = -(_SKEWED_DF + 1) / 2 * np.log1p(t**2 / _SKEWED_DF) - log_jacobian
        return points, log_density, log_density - log_proposal.sum(axis=1)


def sample_independently(density: LogDensity, size: int, settings: Settings) -> Run | None:
    """Sample a density of `size` parameters; None if no t is near enough to it."""
    rng = settings.rng(Stream.INDEPENDENCE_SAMPLER)
    fitted = _fit_proposal(density, size, rng)
    if fitted is None:
        return None
    proposal, efficiency = fitted
    return run_chains(proposal, efficiency, density, settings, rng)


def run_chains(
    proposal: IndependenceProposal,
    efficiency: float,
    density: LogDensity,
    settings: Settings,
    rng: np.random.Generator,
) -> Run | None:
    """Sample with a proposal whose draws are each worth `efficiency` of an independent
    one; None if it is too poor.
    """
    thin = int(np.ceil(_WANTED_WORTH / efficiency))
    if thin > _MAX_PROPOSALS_PER_DRAW:
        return None

    length = (_WARM_UP + settings.draws) * thin
    points, log_density, log_weight = proposal.draw(settings.chains * length, density, rng)
    largest_weight = special.softmax(log_weight).max() * len(points)
    if largest_weight > _LONGEST_STAY * thin:
        return None
    # Each chain walks along its own segment of the proposals.
    proposed = np.arange(len(points)).reshape(settings.chains, length)
    states = np.array([own[_walk(log_weight[own], rng)] for own in proposed])
    accepted = (states == proposed).reshape(settings.chains, -1, thin)
    kept = states[:, (_WARM_UP + 1) * thin - 1 :: thin]
    stats = {
        "diverging": np.zeros(kept.shape, dtype=bool),
        # With a fresh momentum, as NUTS would have, for ArviZ's plot of the energy.
        "energy": rng.chisquare(points.shape[1], kept.shape) / 2 - log_density[kept],
        "lp": log_density[kept],
        "acceptance_rate": accepted[:, _WARM_UP:].mean(axis=-1),
    }
    return Run(points=points[kept], stats=stats)


def _fit_proposal(
    density: LogDensity, size: int, rng: np.random.Generator
) -> tuple[IndependenceProposal, float] | None:
    """From a t at the mode, a skewed one fitted to weighted pilot draws; and what each
    of its draws is worth.
    """
    proposal: IndependenceProposal | None = at_mode(density, size)
    if proposal is None:
        return None
    for round_number, count in enumerate(_PILOT_DRAWS):
        points, _, log_weight = proposal.draw(count, density, rng)
        weights = special.softmax(log_weight)
        efficiency = 1 / (count * weights @ weights)
        # Cut so, no one draw decides the fit (Ionides 2008).
        weights = weights.clip(max=count**-0.5)
        if not weights.sum() ** 2 / (weights @ weights) > 5 * size:
            return None
        proposal = _SkewedT.fitted(points, weights)
        if round_number > 0 and efficiency > _GOOD_EFFICIENCY:
            break
    return proposal, efficiency


def _with_gradients(density: LogDensity, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The log density at each point, and its gradient by central differences."""
    count, size = points.shape
    steps = _STEP * np.vstack([np.zeros(size), np.eye(size), -np.eye(size)])
    values = density((points[:, None] + steps).reshape(-1, size)).reshape(count, -1)
    above = values[:, 1 : size + 1]
    below = values[:, size + 1 :]
    with np.errstate(invalid="ignore"):
        return values[:, 0], (above - below) / (2 * _STEP)


def at_mode(density: LogDensity, size: int) -> StudentT | None:
    """A t a little wider than the Laplace approximation; None if the density does not
    curve down at its top.
    """

    def cost(point: np.ndarray) -> tuple[float, np.ndarray]:
        (value,), (gradient,) = _with_gradients(density, point[None])
        if not np.isfinite(gradient).all():
            return 1e300, np.zeros(size)
        return -value, -gradient

    mode = optimize.minimize(
        cost, np.zeros(size), jac=True, method="L-BFGS-B", options={"gtol": 0.01}
    ).x
    steps = 5 * _STEP * np.eye(size)
    _, gradients_below = _with_gradients(density, mode - steps)
    _, gradients_above = _with_gradients(density, mode + steps)
    curvature = (gradients_below - gradients_above) / (10 * _STEP)
    if not np.isfinite(curvature).all():
        return None
    precisions, directions = np.linalg.eigh((curvature + curvature.T) / 2)
    if precisions.min() <= 0:
        return None
    return StudentT(centre=mode, root=1.2 * directions / np.sqrt(precisions))


def _walk(log_weight: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The proposal at which one chain stands after each step.

    A proposal is accepted with the ratio of its weight to the current one's. Minus a uniform's log
    is exponential.
    """
    thresholds = (log_weight + rng.standard_exponential(len(log_weight))).tolist()
    weights = log_weight.tolist()
    states = []
    state = 0
    for step, threshold in enumerate(thresholds):
        if threshold > weights[state]:
            state = step
        states.append(state)
    return np.array(states)
