"""Sequential Monte Carlo (Del Moral, Doucet and Jasra 2006), for a posterior that no proposal is near.

That takes dozens of scales, such as the correlations of many arms' effects. Nodes from the proposal are carried to the
posterior in steps. Each step weights them, resamples them, and moves them until they have left where they were.
"""

from dataclasses import replace

import numpy as np

from bayesrct.engines.quadrature.proposal import Bell, Density, Nodes, Proposal, resample, tempering_power

_EFFICIENCY_OF_STEP = 0.5
_MOST_MOVES = 40
# Moves stop once no coordinate has a higher correlation than this with its value before them.
_LEFT_BEHIND = 0.5
_ACCEPTANCE = 0.3


def temper(density: Density, proposal: Proposal, count: int, rng: np.random.Generator) -> Nodes:
    """Nodes of equal weight. Those that were copies of one node at the last step share their `origin`."""
    nodes = proposal.draw(density, count, rng)
    left = 1.0
    stride = 0.5
    while left > 0:
        step = tempering_power(nodes.log_weight, _EFFICIENCY_OF_STEP, most=left)
        left -= step
        bell = Bell.fitted(nodes.points, step * nodes.log_weight)
        chosen = resample(step * nodes.log_weight, count, rng)
        nodes = nodes.take(chosen)
        before = nodes.points - nodes.points.mean(axis=0)
        for _ in range(_MOST_MOVES):
            nodes, accepted = _move(nodes, density, proposal, left, bell, stride, rng)
            stride = min(stride * np.exp(accepted - _ACCEPTANCE), 1.0)
            if (np.mean(before * nodes.points, axis=0) < _LEFT_BEHIND * np.mean(before**2, axis=0)).all():
                break
    return replace(nodes, log_weight=np.zeros(count), origin=chosen)


def _move(
    nodes: Nodes, density: Density, proposal: Proposal, left: float, bell: Bell, stride: float, rng: np.random.Generator
) -> tuple[Nodes, float]:
    """One Metropolis step, and the share accepted, on the density over this power, `left`, of the weights.

    The step is Crank and Nicolson's, which leaves the bell's normal as it is, and so suits any number of coordinates
    (Cotter and others 2013).
    """
    count = len(nodes.points)
    old = bell.standardised(nodes.points)
    new = np.sqrt(1 - stride**2) * old + stride * rng.standard_normal(old.shape)
    points = bell.centre + new @ bell.root.T
    log_density, held = density(points)
    log_proposal = proposal.log_density(points)
    moved = Nodes(points, held, log_density, log_density - log_proposal, nodes.origin)

    with np.errstate(invalid="ignore"):
        log_ratio = log_density - nodes.log_density - left * (moved.log_weight - nodes.log_weight)
    log_ratio += ((new**2).sum(axis=1) - (old**2).sum(axis=1)) / 2
    accepted = log_ratio > -rng.standard_exponential(count)
    return nodes.joined(moved).take(np.arange(count) + count * accepted), float(accepted.mean())
