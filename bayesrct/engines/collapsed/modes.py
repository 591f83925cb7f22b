"""A prior far from the data, which splits the posterior of the SDs into modes that NUTS can't
travel between.

Either the data overrule the prior, or the prior holds and some SD grows to cover the distance: both
arms' residual SD, one arm's, or that of the sites. The search climbs from a start in each of those
directions.
"""

from collections.abc import Callable

import numpy as np
from scipy import optimize

from bayesrct.core.process import single_threaded
from bayesrct.engines.collapsed import kernel
from bayesrct.engines.collapsed.layout import Layout

_MAX_MODES = 8
# How far below the highest mode, in log density, another may lie and still be sampled.
_MAX_DEPTH = 30.0
# In the sampler's coordinates: how far out the searches start, and how far apart two modes must be.
_REACHES = (2.5, 5.0, 10.0)
_MIN_DISTANCE = 0.5


def find_modes(layout: Layout, directions: list[np.ndarray]) -> np.ndarray:
    """The highest modes, as rows of unbounded points."""

    def cost(point: np.ndarray) -> tuple[float, np.ndarray]:
        gradient = np.empty(layout.size)
        log_density = kernel.log_density(point, layout, gradient)
        if not np.isfinite(log_density + gradient.sum()):
            return 1e300, np.zeros(layout.size)
        return -log_density, -gradient

    starts = [np.zeros(layout.size)]
    for direction in directions:
        starts += [reach * direction for reach in _REACHES]
    with single_threaded():
        summits = [_climb(cost, start) for start in starts]
    summits.sort(key=lambda summit: summit.fun)

    modes: list[np.ndarray] = []
    for summit in summits:
        is_high = summit.fun <= summits[0].fun + _MAX_DEPTH
        is_new = all(np.abs(summit.x - mode).max() > _MIN_DISTANCE for mode in modes)
        if is_high and is_new:
            modes.append(summit.x)
    return np.array(modes[:_MAX_MODES])


def _climb(
    cost: Callable[[np.ndarray], tuple[float, np.ndarray]], start: np.ndarray
) -> optimize.OptimizeResult:
    """Optimise in short stages, since a first step along a steep gradient would leap
    over the nearest mode.
    """
    for _ in range(30):
        box = np.column_stack([start - 1, start + 1])
        best = optimize.minimize(cost, start, jac=True, method="L-BFGS-B", bounds=box)
        is_inside = np.abs(best.x - start).max() < 0.99
        if is_inside:
            break
        start = best.x
    return best
