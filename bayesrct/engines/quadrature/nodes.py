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
# A point this near the highest in log density may weigh at most this many average nodes.
_DEPTH_TO_COVER = 8
_LARGEST_WEIGHT = 20
_DEFENSIVE_SHARE = 0.1
_DEFENSIVE_WIDTH = 1.5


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
    seen = []

    def recorded(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        log_density, held = density(points)
        seen.append((points, log_density))
        return log_density, held

    fitted = _fit_modes(recorded, widths, count, wanted, rng)
    log_masses = np.array([nodes.log_mass for _, nodes in fitted])
    masses = normalised(log_masses)
    kept = np.flatnonzero(masses > 1e-8)
    proposal = Proposal.of([fitted[at][0] for at in kept], masses[kept].clip(min=_LEAST_SHARE))
    # As a bell narrows on one mode it can leave another behind, such as that in which one SD takes
    # the place of a second. Its own nodes would never show that, so a defensive bell (Hesterberg
    # 1995) goes wherever the search met much of the density and the proposal has little.
    while len(proposal.bells) < _MOST_MODES:
        missed = _highest_missed(proposal, seen, log_masses.max())
        if missed is None:
            break
        bell = Bell(missed, _DEFENSIVE_WIDTH * proposal.bells[0].root)
        shares = np.append(proposal.shares, _DEFENSIVE_SHARE)
        proposal = Proposal.of([*proposal.bells, bell], shares)
        # Its nodes may find higher ground still.
        recorded(bell.draw(count // 4, rng))
    if len(proposal.bells) == 1:
        return proposal, fitted[kept[0]][1]
    return proposal, proposal.draw(density, count * len(kept), rng)


def _highest_missed(
    proposal: Proposal, seen: list[tuple[np.ndarray, np.ndarray]], log_mass: float
) -> np.ndarray | None:
    """Of the points `seen`, with their log densities, any that would outweigh many nodes."""
    points, log_density = map(np.concatenate, zip(*seen, strict=True))
    high = np.flatnonzero(log_density > log_density.max() - _DEPTH_TO_COVER)
    log_weight = log_density[high] - proposal.log_density(points[high]) - log_mass
    missed = high[log_weight > np.log(_LARGEST_WEIGHT)]
    return points[missed[log_density[missed].argmax()]] if len(missed) else None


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
