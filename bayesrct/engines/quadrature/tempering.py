"""Sequential Monte Carlo (Del Moral, Doucet and Jasra 2006), for a posterior that no proposal is
near.

That takes dozens of scales, such as the correlations of many arms' effects. Nodes from the proposal
are carried to the posterior in steps. Each step weights them, resamples them, and moves them until
they have left where they were.
"""

from dataclasses import replace

import numpy as np
from scipy import special

from bayesrct.engines.quadrature.proposal import (
    Bell,
    Density,
    Nodes,
    Proposal,
    resample,
    tempering_power,
)

_EFFICIENCY_OF_STEP = 0.5
_MOST_MOVES = 40
# The steps leave the tails thin. At the posterior, each round refits the bell and fills them in.
_ROUNDS_AT_LAST = 2
_MOST_MOVES_AT_LAST = 100
# Moves stop once no coordinate has a higher correlation than this with its value before them.
_LEFT_BEHIND = 0.5
_LEFT_BEHIND_AT_LAST = 0.1
_ACCEPTANCE = 0.3
_LOGISTIC_SD = np.pi / np.sqrt(3)


def temper(density: Density, proposal: Proposal, count: int, rng: np.random.Generator) -> Nodes:
    """Nodes of equal weight.

    Copies of one node share their `origin`, back to the last step whose moves left it behind. So a
    failure to move shows as a small effective sample size.
    """
    nodes = proposal.draw(density, count, rng)
    left = 1.0
    stride = 0.5
    has_moved = True
    last_rounds = 0
    while last_rounds < _ROUNDS_AT_LAST:
        step = tempering_power(nodes.log_weight, _EFFICIENCY_OF_STEP, most=left)
        left -= step
        last_rounds += left == 0
        bell = Bell.fitted(nodes.points, step * nodes.log_weight)
        chosen = resample(step * nodes.log_weight, count, rng)
        origin = chosen if has_moved else nodes.origin[chosen]
        nodes = before = nodes.take(chosen)
        for _ in range(_MOST_MOVES if left else _MOST_MOVES_AT_LAST):
            nodes, accepted = _move(nodes, density, proposal, left, bell, stride, rng)
            stride = min(stride * np.exp(accepted - _ACCEPTANCE), 1.0)
            most_correlation = _LEFT_BEHIND if left else _LEFT_BEHIND_AT_LAST
            has_moved = _correlation(before, nodes) < most_correlation
            if has_moved:
                break
        nodes = replace(nodes, origin=origin)
    return replace(nodes, log_weight=np.zeros(count))


def _correlation(before: Nodes, after: Nodes) -> float:
    """The highest that any coordinate has with its value before."""
    old, new = (np.hstack([nodes.points, nodes.held]) for nodes in (before, after))
    old = old - old.mean(axis=0)
    with np.errstate(invalid="ignore"):
        return float(np.max(np.sum(old * new, axis=0) / np.sum(old**2, axis=0)))


def _move(
    nodes: Nodes,
    density: Density,
    proposal: Proposal,
    left: float,
    bell: Bell,
    stride: float,
    rng: np.random.Generator,
) -> tuple[Nodes, float]:
    """One Metropolis step, and the share accepted, on the density over this power, `left`, of the
    weights.

    The step is Crank and Nicolson's, which suits any number of coordinates (Cotter and others
    2013). It leaves independent logistics with the bell's covariance as they are. Those have the
    tails of a scale's log, which steps that keep a normal would seldom reach.
    """
    count = len(nodes.points)
    old = bell.standardised(nodes.points) * _LOGISTIC_SD
    normals = -np.sign(old) * special.ndtri_exp(special.log_expit(-np.abs(old)))
    normals = np.sqrt(1 - stride**2) * normals + stride * rng.standard_normal(old.shape)
    new = special.log_ndtr(normals) - special.log_ndtr(-normals)
    points = bell.centre + new / _LOGISTIC_SD @ bell.root.T
    log_density, held = density(points)
    log_proposal = proposal.log_density(points)
    moved = Nodes(points, held, log_density, log_density - log_proposal, nodes.origin)

    with np.errstate(invalid="ignore"):
        log_ratio = log_density - nodes.log_density - left * (moved.log_weight - nodes.log_weight)
    log_ratio += 2 * (np.logaddexp(new / 2, -new / 2) - np.logaddexp(old / 2, -old / 2)).sum(axis=1)
    accepted = log_ratio > -rng.standard_exponential(count)
    return nodes.joined(moved).take(np.arange(count) + count * accepted), float(accepted.mean())
