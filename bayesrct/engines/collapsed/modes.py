"""A prior far from the data, which splits the posterior of the SDs into modes that NUTS can't travel between.

Either the data overrule the prior, or the prior holds and some SD grows to cover the gap: both arms' residual SD, one
arm's, or that of the sites. Each mode is found by optimisation and sampled alone, and bridge sampling weighs them.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy import optimize

from bayesrct.core.process import single_threaded
from bayesrct.engines.collapsed import kernel
from bayesrct.engines.collapsed.layout import Layout
from bayesrct.engines.peaks import masses
from bayesrct.models.specification import Specification

Run = tuple[np.ndarray, dict[str, np.ndarray]]

_MOST_MODES = 8
# How far below the highest mode, in log density, another may lie and still be sampled.
_DEEPEST = 30.0
_LEAST_DRAWS = 30


def find_modes(spec: Specification, layout: Layout, places: dict[str, np.ndarray]) -> np.ndarray:
    """The highest modes, as rows of unconstrained points. `places` are each scale's positions among the values."""
    size = len(layout.law) + len(layout.pair)
    sampled = {key: at for key, at in places.items() if at[0] < len(layout.law)}
    rows = {key: np.isin(np.arange(size), at) * 1.0 for key, at in sampled.items()}
    directions = list(rows.values())
    for scale in spec.scales:
        if scale.key in rows and scale.by == spec.arms.name:
            directions += [(np.arange(size) == at) * 1.0 for at in sampled[scale.key]]
        if scale.key in rows and (base := scale.key.replace("_ratio", "", 1)) != scale.key:
            # The first level alone: its SD grows, and the others' ratios to it shrink.
            directions.append(rows.get(base, rows.get("sigma", 0.0)) - rows[scale.key])

    def cost(x: np.ndarray) -> tuple[float, np.ndarray]:
        gradient = np.empty(size)
        value = kernel.log_density(x, layout, gradient)
        return (-value, -gradient) if np.isfinite(value + gradient.sum()) else (1e300, np.zeros(size))

    starts = [np.zeros(size), *(step * direction for direction in directions for step in (2.5, 5.0, 10.0))]
    with single_threaded():
        found = sorted((_climb(cost, start) for start in starts), key=lambda one: one.fun)
    modes: list[np.ndarray] = []
    for one in found:
        if one.fun <= found[0].fun + _DEEPEST and all(np.abs(one.x - mode).max() > 0.5 for mode in modes):
            modes.append(one.x)
    return np.array(modes[:_MOST_MODES])


def _climb(cost: Callable[[np.ndarray], tuple[float, np.ndarray]], start: np.ndarray) -> optimize.OptimizeResult:
    """Optimise in short stages, since a first step along a steep gradient would leap over the nearest mode."""
    for _ in range(30):
        best = optimize.minimize(cost, start, jac=True, method="L-BFGS-B", bounds=np.c_[start - 1, start + 1])
        if np.abs(best.x - start).max() < 0.99:
            break
        start = best.x
    return best


def mix_runs(
    modes: np.ndarray, runs: list[Run], density: Callable[[np.ndarray], np.ndarray], rng: np.random.Generator
) -> Run:
    """Draw from the runs' points, so that the region nearest to each mode has its posterior mass."""
    shape = runs[0][0].shape[:2]
    points = np.concatenate([run[0] for run in runs]).reshape(-1, modes.shape[1])

    def nearest(x: np.ndarray) -> np.ndarray:
        return np.argmin((modes**2).sum(axis=1) - 2 * x @ modes.T, axis=1)

    def inside(region: int, x: np.ndarray) -> np.ndarray:
        return np.where(nearest(x) == region, density(x), -np.inf)

    # A mode that its own chains left at once is part of its neighbour.
    counts = np.bincount(nearest(points), minlength=len(modes))
    modes = modes[counts >= min(_LEAST_DRAWS, int(counts.max()))]
    members = [np.flatnonzero(nearest(points) == region) for region in range(len(modes))]
    even = [points[own[np.linspace(0, len(own) - 1, shape[0] * shape[1]).astype(int)]] for own in members]
    shares = masses(even, [partial(inside, region) for region in range(len(modes))])
    regions, chosen = rng.choice(len(modes), shape, p=shares), np.empty(shape, dtype=int)
    for region, own in enumerate(members):
        chosen[regions == region] = own[np.linspace(0, len(own) - 1, (regions == region).sum()).astype(int)]
    stats = {name: np.concatenate([run[1][name] for run in runs]).ravel()[chosen] for name in runs[0][1]}
    return points[chosen], stats
