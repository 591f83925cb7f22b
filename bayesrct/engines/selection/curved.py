"""Independence Metropolis-Hastings for a few parameters whose posterior bends, so that no single t
is near it.

Proposals come from a mixture of t distributions, fitted to weighted pilot draws in a few rounds
(Cappé, Douc, Guillin, Marin and Robert 2008). The mixture is then fixed, so the chain is exact
however well it fits.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from bayesrct.core.streams import Stream
from bayesrct.engines.collapsed.independence import PROPOSAL_DF, at_mode, run_chains
from bayesrct.engines.draws import Settings
from bayesrct.engines.mcmc.mixing import LogDensity, Run

_COMPONENTS = 5
_PILOT_DRAWS = 1500
_ROUNDS_PER_ATTEMPT = 3
_ATTEMPTS = 3
_EM_STEPS = 4
# One further component, wider than all the draws, keeps the weights bounded where the others have
# not looked.
_WIDE_SHARE = 0.15
_WIDENING = 1.5
# Each component's covariance is pulled towards that of all the draws, as if by this many of them.
_STEADYING_DRAWS = 5


@dataclass(frozen=True)
class _Mixture:
    """Multivariate t distributions with these `shares`, whose scale matrices are
    `roots @ roots.mT`.
    """

    shares: np.ndarray
    centres: np.ndarray
    roots: np.ndarray

    def draw(
        self, count: int, density: LogDensity, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Points, their log densities, and their log importance weights."""
        chosen = rng.choice(len(self.shares), count, p=self.shares)
        normal = rng.standard_normal((count, self.centres.shape[1]))
        standard = normal / np.sqrt(rng.chisquare(PROPOSAL_DF, (count, 1)) / PROPOSAL_DF)
        points = self.centres[chosen] + np.einsum("nij,nj->ni", self.roots[chosen], standard)
        log_density = density(points)
        return points, log_density, log_density - np.log(self.densities(points).sum(axis=0))

    def densities(self, points: np.ndarray) -> np.ndarray:
        """Each component's share times its density, up to a constant, as (component, point)."""
        standard = np.linalg.inv(self.roots) @ (points.T - self.centres[..., None])
        squares = (standard**2).sum(axis=1)
        heights = self.shares / np.abs(np.linalg.det(self.roots))
        return heights[:, None] * (1 + squares / PROPOSAL_DF) ** (
            -(PROPOSAL_DF + points.shape[1]) / 2
        )


def sample_curved(density: LogDensity, size: int, settings: Settings) -> Run | None:
    """Sample a density of `size` parameters with one mode; None if no mixture comes
    near enough to it.
    """
    rng = settings.rng(Stream.INDEPENDENCE_SAMPLER)
    start = at_mode(density, size)
    if start is None:
        return None
    proposal = _Mixture(
        shares=np.ones(1), centres=start.centre[None], roots=_WIDENING * start.root[None]
    )
    pilots = []
    for _ in range(_ATTEMPTS):
        for _ in range(_ROUNDS_PER_ATTEMPT):
            points, _, log_weight = proposal.draw(_PILOT_DRAWS, density, rng)
            weights = special.softmax(log_weight)
            effective_draws = 1 / (weights @ weights)
            # Every round so far counts, by what its draws are worth.
            pilots.append(np.column_stack([weights * effective_draws, points]))
            pooled = np.vstack(pilots)
            if not pooled[:, 0].sum() > 5 * size:
                return None
            proposal = _fitted(pooled[:, 1:], pooled[:, 0], rng)
        # A pilot is short, and so flatters the proposal.
        run = run_chains(proposal, 0.7 * effective_draws / _PILOT_DRAWS, density, settings, rng)
        if run is not None:
            return run
    return None


def _fitted(points: np.ndarray, worth: np.ndarray, rng: np.random.Generator) -> _Mixture:
    """A mixture that covers weighted points, by a few steps of EM from some of them.

    `worth` sums to their ESS.
    """
    mean = np.average(points, axis=0, weights=worth)
    covariance = np.atleast_2d(np.cov(points.T, aweights=worth, ddof=0))
    root = np.linalg.cholesky(covariance)
    mixture = _Mixture(
        shares=np.full(_COMPONENTS, 1 / _COMPONENTS),
        centres=rng.choice(points, _COMPONENTS, p=worth / worth.sum()),
        roots=np.tile(root / 2, (_COMPONENTS, 1, 1)),
    )
    for _ in range(_EM_STEPS):
        densities = mixture.densities(points)
        claims = worth * densities / densities.sum(axis=0)
        totals = claims.sum(axis=1)
        centres = claims @ points / totals[:, None]
        deviations = points - centres[:, None]
        squares = (deviations * claims[..., None]).mT @ deviations
        steadied = squares + _STEADYING_DRAWS * covariance
        covariances = steadied / (totals + _STEADYING_DRAWS)[:, None, None]
        mixture = _Mixture(
            shares=totals / totals.sum(),
            centres=centres,
            roots=0.9 * np.linalg.cholesky(covariances),
        )
    return _Mixture(
        shares=np.append((1 - _WIDE_SHARE) * mixture.shares, _WIDE_SHARE),
        centres=np.vstack([mixture.centres, mean]),
        roots=np.concatenate([mixture.roots, _WIDENING * root[None]]),
    )
