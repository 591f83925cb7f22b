"""Mix draws from the separate modes of a posterior, so that each mode has its posterior mass."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from bayesrct.core.streams import Stream
from bayesrct.distributions.modes import masses
from bayesrct.engines.draws import Settings

# The log density at each row of points.
LogDensity = Callable[[np.ndarray], np.ndarray]

# A mode with fewer draws near it was left by its own chains at once, and so is part of its
# neighbour.
_MIN_DRAWS = 30


@dataclass(frozen=True)
class Run:
    """A sampler's points (chain, draw, coordinate), and its statistics (chain, draw) by
    ArviZ's names. PyMC also gives the draws of its model's `variables`.
    """

    points: np.ndarray
    stats: dict[str, np.ndarray]
    variables: dict[str, np.ndarray] = field(default_factory=dict)

    def thinned(self, thin: int) -> "Run":
        """Every `thin`-th draw. A divergence counts even where its draw is dropped."""
        stats = {name: values[:, ::thin] for name, values in self.stats.items()}
        diverging = self.stats["diverging"].reshape(len(self.points), -1, thin)
        stats["diverging"] = diverging.any(axis=-1)
        variables = {name: values[:, ::thin] for name, values in self.variables.items()}
        return Run(self.points[:, ::thin], stats, variables)


def choose_modes(
    points: Sequence[np.ndarray], log_densities: Sequence[LogDensity], settings: Settings
) -> np.ndarray:
    """The mode that supplies each (chain, draw), from each mode's own density and rows
    of draws from it.
    """
    shape = (settings.chains, settings.draws)
    if len(points) == 1:
        return np.zeros(shape, dtype=int)
    return settings.rng(Stream.MODES).choice(len(points), shape, p=masses(points, log_densities))


def interleave(rows_by_mode: Sequence[np.ndarray], chosen: np.ndarray) -> np.ndarray:
    """Put the rows that each mode supplies in the places for which it was chosen, along
    the axes (chain, draw).
    """
    first = rows_by_mode[0]
    mixed = np.empty(chosen.shape + first.shape[1:], dtype=first.dtype)
    for mode, rows in enumerate(rows_by_mode):
        mixed[chosen == mode] = rows
    return mixed


def mix(by_mode: Sequence[dict[str, np.ndarray]], chosen: np.ndarray) -> dict[str, np.ndarray]:
    """Named arrays (chain, draw, ...), with each draw taken from the mode chosen for it."""
    return {
        name: interleave([own[name][chosen == mode] for mode, own in enumerate(by_mode)], chosen)
        for name in by_mode[0]
    }


def mix_regions(
    runs: Sequence[Run], modes: np.ndarray, log_density: LogDensity, settings: Settings
) -> Run:
    """Mix runs of one density that started at these modes.

    A chain may leave its mode, so the runs are pooled, and each mode gets the region of the points
    nearest to it.
    """
    points = np.concatenate([run.points for run in runs]).reshape(-1, modes.shape[1])
    counts = np.bincount(_nearest(modes, points), minlength=len(modes))
    modes = modes[counts >= min(_MIN_DRAWS, int(counts.max()))]
    regions = _nearest(modes, points)
    members = [np.flatnonzero(regions == region) for region in range(len(modes))]

    def log_density_in(region: int, rows: np.ndarray) -> np.ndarray:
        return np.where(_nearest(modes, rows) == region, log_density(rows), -np.inf)

    chosen = choose_modes(
        points=[points[_evenly_spaced(own, settings.chains * settings.draws)] for own in members],
        log_densities=[partial(log_density_in, region) for region in range(len(modes))],
        settings=settings,
    )
    supplied = [_evenly_spaced(own, np.sum(chosen == region)) for region, own in enumerate(members)]
    kept = interleave(supplied, chosen)
    stats = {
        name: np.concatenate([run.stats[name] for run in runs]).ravel()[kept]
        for name in runs[0].stats
    }
    return Run(points=points[kept], stats=stats)


def _nearest(modes: np.ndarray, points: np.ndarray) -> np.ndarray:
    return np.argmin((modes**2).sum(axis=1) - 2 * points @ modes.T, axis=1)


def _evenly_spaced(values: np.ndarray, count: int) -> np.ndarray:
    return values[np.linspace(0, len(values) - 1, count).astype(int)]
