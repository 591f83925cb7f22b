"""Sample a model with a link, once for each combination of its priors' modes."""

import numpy as np

from bayesrct.distributions.modes import combinations
from bayesrct.engines.compiled.laplace import laplace_fit
from bayesrct.engines.compiled.layout import CompiledLayout
from bayesrct.engines.draws import Draws, Settings
from bayesrct.engines.mcmc.mixing import Run, interleave
from bayesrct.engines.mcmc.nuts import Attempt
from bayesrct.engines.mcmc.runs import FULL_RUN, sample_densities

# The coordinates are white already, so the first warm-up is short. Its successors follow
# divergences.
_WARM_UP = 150
_LATER_ATTEMPTS = (Attempt(tune=400, target_accept=0.96), Attempt(tune=1000, target_accept=0.99))
# With this many coordinates, their number keeps the steps small. With fewer, a higher target
# acceptance must.
_MANY_COORDINATES = 200


def sample_compiled(layout: CompiledLayout, settings: Settings) -> Draws:
    """Draw from the posterior."""
    modes = layout.scalars.priors.modes
    densities = []
    for choice in combinations(modes):
        log_weights = layout.arrays["component_log_weight"].copy()
        for first, chosen in choice.items():
            log_weights[first : first + len(chosen)] += chosen - np.log(modes[first].weights)
        densities.append(laplace_fit(layout, log_weights))

    def read(runs: list[Run], chosen: np.ndarray) -> Draws:
        rows = [densities[at].quantities(run.points[chosen == at]) for at, run in enumerate(runs)]
        return Draws.of_parts(densities[0].unpack(interleave(rows, chosen)))

    attempts = [_first_attempt(densities[0].size, settings), *_LATER_ATTEMPTS]
    return sample_densities(densities, settings, attempts, read=read)


def _first_attempt(size: int, settings: Settings) -> Attempt:
    """For a posterior that is nearly a standard normal in `size` coordinates.

    Its steps shrink as the fourth root of that number (Beskos and others 2013), so half an orbit
    takes about twice that root. NUTS would often go on to the next power of two. That doubles the
    work, and its antithetic draws sharpen means and not intervals.
    """
    attempt = Attempt(_WARM_UP, target_accept=0.8 if size >= _MANY_COORDINATES else 0.9)
    depth = round(np.log2(2 * size**0.25))
    # Few coordinates are cheap, and need not be near normal. A short run would not be repeated.
    if depth <= 2 or settings.chains * settings.draws < FULL_RUN:
        return attempt
    return attempt._replace(depth=depth)
