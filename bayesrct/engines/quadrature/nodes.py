"""Place the nodes of the quadrature, by adaptive importance sampling on a Latin hypercube.

A proposal is fitted to each mode of the posterior, in rounds (Cappé and others 2008). The weights
are exact whatever its fit, and show how good that is: nodes are added until their effective number
is the one wanted.
"""

from collections.abc import Callable

import numpy as np

from bayesrct.core.streams import Stream
from bayesrct.engines.draws import NODE, Settings
from bayesrct.engines.protocol import NoShortcutError
from bayesrct.engines.quadrature.proposal import (
    Bell,
    Density,
    Nodes,
    Proposal,
    normalised,
    resample,
    tempering_power,
)
from bayesrct.engines.quadrature.search import Search
from bayesrct.engines.quadrature.tempering import temper

# These set the work that is done, and not the answer.
_FEWEST_NODES = 500
_GOOD_EFFICIENCY = 0.6
_LEAST_EFFICIENCY = 0.03
_EFFICIENCY_TO_FIT = 0.2
_MOST_ROUNDS = 40
_MOST_MODES = 8
_LEAST_SHARE = 0.05
# The steps along each axis at which modes are looked for, in the points' coordinates.
_REACH = np.array([0.25, 0.5, 1, 1.5, 2, 3, 4, 5.5, 7, 10, 14])
# A peak is of another mode if it is this many widths away, and its log density no further below the
# highest than this.
_APART = 4
_DEPTH = 20


def draw_points(
    log_density: Callable[[np.ndarray], np.ndarray], widths: np.ndarray, settings: Settings
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Draws (chain, draw, coordinate) from a density, and their statistics by ArviZ's names.

    Raises `NoShortcutError` if no proposal is near it, for the caller to run NUTS.
    """
    rng = settings.rng(Stream.QUADRATURE)

    def density(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return log_density(points), np.empty((len(points), 0))

    nodes = find_nodes(
        density, widths, nodes_for(settings) if len(widths) else 1, rng, may_temper=False
    )
    drawn = nodes.take(choose_nodes(nodes, settings, rng))
    stats = {"diverging": np.zeros(drawn.origin.shape, bool), "lp": drawn.log_density}
    if len(widths):
        # With a fresh momentum, as NUTS would have, for ArviZ's plot of the energy.
        stats["energy"] = rng.chisquare(len(widths), drawn.origin.shape) / 2 - drawn.log_density
    return drawn.points, stats | {NODE: drawn.origin}


def nodes_for(settings: Settings) -> int:
    """The effective number of nodes. They are spread evenly, so fewer than the draws will do."""
    return max(settings.chains * settings.draws // 2, _FEWEST_NODES)


def choose_nodes(nodes: Nodes, settings: Settings, rng: np.random.Generator) -> np.ndarray:
    """The node of each (chain, draw), in random order."""
    chosen = resample(nodes.log_weight, settings.chains * settings.draws, rng)
    return rng.permutation(chosen).reshape(settings.chains, settings.draws)


def find_nodes(
    density: Density,
    widths: np.ndarray,
    wanted: int,
    rng: np.random.Generator,
    *,
    may_temper: bool = True,
) -> Nodes:
    """Nodes whose effective number is `wanted`.

    The density is guessed to lie around zero, give or take `widths`.
    """
    if wanted == 1:
        return Proposal([Bell(np.zeros(len(widths)), np.diag(widths))]).draw(density, 1, rng)
    proposal, nodes = _fit_proposal(density, widths, wanted, rng)
    while (missing := wanted - nodes.efficiency * len(nodes.points)) > 0:
        if nodes.efficiency < _LEAST_EFFICIENCY:
            if not may_temper:
                raise NoShortcutError("no proposal is near this posterior")
            return temper(density, proposal, 2 * wanted, rng)
        count = min(1.1 * missing / nodes.efficiency, 4 * wanted)
        nodes = nodes.joined(proposal.draw(density, int(count) + 100, rng))
    return nodes


def _fit_proposal(
    density: Density, widths: np.ndarray, wanted: int, rng: np.random.Generator
) -> tuple[Proposal, Nodes]:
    """A proposal that covers every mode, and its first nodes."""
    count = 160 + 60 * len(widths)
    search = Search(density)
    fitted = _fit_modes(search.at, widths, count, wanted, rng)
    log_masses = np.array([nodes.log_mass for _, nodes in fitted])
    masses = normalised(log_masses)
    kept = np.flatnonzero(masses > 1e-8)
    proposal = Proposal.of([fitted[at][0] for at in kept], masses[kept].clip(min=_LEAST_SHARE))
    search.try_exchanges(proposal.bells[0].centre, widths, count // 2, rng)
    proposal = search.defended(proposal, log_masses.max(), count // 4, rng)
    if len(proposal.bells) == 1:
        return proposal, fitted[kept[0]][1]
    return proposal, proposal.draw(density, count * len(kept), rng)


def _fit_modes(
    density: Density, widths: np.ndarray, count: int, wanted: int, rng: np.random.Generator
) -> list[tuple[Bell, Nodes]]:
    """A bell from the first guess, and from each distant peak that is seen from there or from
    another bell.

    A prior far from the data can make several modes. Either the data overrule it, or it holds and
    some SD grows to cover the distance.
    """
    fitted: list[tuple[Bell, Nodes]] = []
    visited: list[np.ndarray] = []
    zero = np.zeros(len(widths))
    peaks = [*_peaks_around(density, zero), (np.inf, zero)]
    while peaks and len(fitted) < _MOST_MODES:
        peaks.sort(key=lambda peak: peak[0])
        _, start = peaks.pop()
        # A peak says nothing of the coordinates that it leaves at the first guess.
        moved = start != 0
        if any((np.abs(start - point) < _APART * widths)[moved].all() for point in visited):
            continue
        fitted.append(_fit_bell(density, Bell(start, np.diag(widths)), count, wanted, rng))
        centre = fitted[-1][0].centre
        visited += [start, centre]
        if (np.abs(centre) > widths).any():
            peaks += _peaks_around(density, centre)
    return fitted


def _fit_bell(
    density: Density, bell: Bell, count: int, wanted: int, rng: np.random.Generator
) -> tuple[Bell, Nodes]:
    """Refit a bell to its own weighted nodes until it stops improving.

    Uneven weights are first tempered. A fit takes `count` nodes; a first guess that is good needs
    only those that are `wanted`.
    """
    nodes = Proposal([bell]).draw(density, min(count, int(wanted / _GOOD_EFFICIENCY)), rng)
    if len(nodes.points) < count and not nodes.efficiency > _GOOD_EFFICIENCY:
        nodes = Proposal([bell]).draw(density, count, rng)
    if not np.isfinite(nodes.log_weight).any():
        raise NoShortcutError("the posterior has no density near the estimates")
    for done in range(_MOST_ROUNDS):
        if nodes.efficiency > _GOOD_EFFICIENCY:
            break
        power = tempering_power(nodes.log_weight, _EFFICIENCY_TO_FIT)
        before = np.median(nodes.log_weight)
        bell = Bell.fitted(nodes.points, power * nodes.log_weight)
        nodes = Proposal([bell]).draw(density, count, rng)
        # The median log weight rises as a bell nears the density.
        if done and np.median(nodes.log_weight) < before + 0.1:
            break
    return bell, nodes


def _peaks_around(density: Density, point: np.ndarray) -> list[tuple[float, np.ndarray]]:
    """The peaks along each axis through a point, with their heights."""
    if not len(point):
        return []
    steps = np.concatenate([-_REACH[::-1], [0], _REACH])
    points = point + steps[:, None, None] * np.eye(len(point))
    heights = density(points.reshape(-1, len(point)))[0].reshape(len(steps), -1)
    inner = heights[1:-1]
    is_peak = (inner > heights[:-2]) & (inner >= heights[2:]) & (inner > heights.max() - _DEPTH)
    return list(zip(inner[is_peak], points[1:-1][is_peak], strict=True))
