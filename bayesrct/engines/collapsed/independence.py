"""Sample a few parameters by independence Metropolis-Hastings, which takes a tenth of the time that NUTS does.

Once the coefficients are integrated out, a handful of SDs are left, whose posterior is nearly Student's t. Proposals
come from a t that is fitted to it. The chain is exact whatever the fit; where the fit is poor, NUTS runs instead.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import optimize, special

from bayesrct.engines.draws import Settings

# The log density at each row of points.
Density = Callable[[np.ndarray], np.ndarray]

MOST_PARAMETERS = 10
# Tails this heavy outlast those of the posterior, so the weights stay bounded.
_PROPOSAL_DF = 5
_PILOT_DRAWS = 600
_PILOT_ROUNDS = 2
_WARM_UP = 20
# Each draw kept follows enough proposals to be worth this many independent ones.
_WANTED_WORTH = 0.75
_MOST_PROPOSALS_PER_DRAW = 6
# A proposal whose weight passes this many draws' worth would hold a chain for too long.
_LONGEST_STAY = 12
_STEP = 1e-3
_STREAM = 4


@dataclass(frozen=True)
class _Proposal:
    centre: np.ndarray
    root: np.ndarray

    def draw(self, count: int, density: Density, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Points, their log densities, and their log importance weights."""
        size = len(self.centre)
        standard = rng.standard_normal((count, size)) / np.sqrt(rng.chisquare(_PROPOSAL_DF, (count, 1)) / _PROPOSAL_DF)
        points = self.centre + standard @ self.root.T
        log_density = density(points)
        log_proposal = -(_PROPOSAL_DF + size) / 2 * np.log1p((standard**2).sum(axis=1) / _PROPOSAL_DF)
        return points, log_density, log_density - log_proposal


def sample_independently(
    density: Density, size: int, settings: Settings
) -> tuple[np.ndarray, dict[str, np.ndarray]] | None:
    """Points (chain, draw, parameter) and the sampler's statistics; None if no t is near enough to the posterior."""
    rng = settings.rng(_STREAM)
    fitted = _fit_proposal(density, size, rng)
    if fitted is None:
        return None
    proposal, efficiency = fitted
    thin = int(np.ceil(_WANTED_WORTH / efficiency))
    if thin > _MOST_PROPOSALS_PER_DRAW:
        return None

    length = (_WARM_UP + settings.draws) * thin
    points, log_density, log_weight = proposal.draw(settings.chains * length, density, rng)
    if special.softmax(log_weight).max() * len(points) > _LONGEST_STAY * thin:
        return None
    states = np.array(
        [start + _walk(log_weight[start : start + length], rng) for start in range(0, len(points), length)]
    )
    accepted = (states == np.arange(len(points)).reshape(states.shape)).reshape(settings.chains, -1, thin)
    kept = states[:, (_WARM_UP + 1) * thin - 1 :: thin]
    stats = {
        "diverging": np.zeros(kept.shape, dtype=bool),
        # With a fresh momentum, as NUTS would have, for ArviZ's plot of the energy.
        "energy": rng.chisquare(size, kept.shape) / 2 - log_density[kept],
        "lp": log_density[kept],
        "acceptance_rate": accepted[:, _WARM_UP:].mean(axis=-1),
    }
    return points[kept], stats


def _fit_proposal(density: Density, size: int, rng: np.random.Generator) -> tuple[_Proposal, float] | None:
    """A t at the mode, moved to the moments of weighted pilot draws; and what each of its draws is worth."""
    proposal = _at_mode(density, size)
    efficiency = 0.0
    for _ in range(_PILOT_ROUNDS):
        if proposal is None:
            return None
        points, _, log_weight = proposal.draw(_PILOT_DRAWS, density, rng)
        weights = special.softmax(log_weight)
        effective_draws = 1 / (weights @ weights)
        if not effective_draws > 5 * size:
            return None
        efficiency = effective_draws / _PILOT_DRAWS
        centre = weights @ points
        covariance = (points - centre).T @ (weights[:, None] * (points - centre))
        proposal = _Proposal(centre, 0.95 * np.linalg.cholesky(covariance))
    return None if proposal is None else (proposal, efficiency)


def _with_gradients(density: Density, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The log density at each point, and its gradient by central differences."""
    count, size = points.shape
    steps = _STEP * np.vstack([np.zeros(size), np.eye(size), -np.eye(size)])
    values = density((points[:, None] + steps).reshape(-1, size)).reshape(count, -1)
    with np.errstate(invalid="ignore"):
        return values[:, 0], (values[:, 1 : size + 1] - values[:, size + 1 :]) / (2 * _STEP)


def _at_mode(density: Density, size: int) -> _Proposal | None:
    def cost(point: np.ndarray) -> tuple[float, np.ndarray]:
        (value,), (gradient,) = _with_gradients(density, point[None])
        return (-value, -gradient) if np.isfinite(gradient).all() else (1e300, np.zeros(size))

    mode = optimize.minimize(cost, np.zeros(size), jac=True, method="L-BFGS-B", options={"gtol": 0.01}).x
    steps = 5 * _STEP * np.eye(size)
    curvature = (_with_gradients(density, mode - steps)[1] - _with_gradients(density, mode + steps)[1]) / (10 * _STEP)
    if not np.isfinite(curvature).all():
        return None
    precisions, directions = np.linalg.eigh((curvature + curvature.T) / 2)
    return _Proposal(mode, 1.2 * directions / np.sqrt(precisions)) if precisions.min() > 0 else None


def _walk(log_weight: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The proposal at which one chain stands after each step."""
    thresholds = (log_weight + rng.standard_exponential(len(log_weight))).tolist()
    weights = log_weight.tolist()
    states = []
    state = 0
    for step, threshold in enumerate(thresholds):
        if threshold > weights[state]:
            state = step
        states.append(state)
    return np.array(states)
