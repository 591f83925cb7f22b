"""Sample a model with a link."""

import numpy as np

from bayesrct.engines.compiled.laplace import laplace_fit
from bayesrct.engines.compiled.layout import Layout
from bayesrct.engines.draws import Draws, Settings
from bayesrct.engines.peaks import combinations
from bayesrct.engines.runs import sample_densities
from bayesrct.priors.problem import Problem

# The coordinates are white already, so the first warm-up is short. Its successors follow divergences.
_WARM_UP = 150
_LATER_ATTEMPTS = ((400, 0.96), (1000, 0.99))
# With this many coordinates, their number keeps the steps small. With fewer, a higher target acceptance must.
_MANY_COORDINATES = 200


def sample_compiled(problem: Problem, settings: Settings) -> Draws:
    """Draw from the posterior."""
    layout = Layout(problem)
    peaks = layout.scalars.priors.peaks
    densities = []
    for choice in combinations(peaks):
        log_weights = layout.arrays["component_log_weight"].copy()
        for first, chosen in choice.items():
            log_weights[first : first + len(chosen)] += chosen - np.log(peaks[first].weights)
        densities.append(laplace_fit(layout, log_weights))
    target_accept = 0.8 if densities[0].size >= _MANY_COORDINATES else 0.9
    attempts = [(_WARM_UP, target_accept), *_LATER_ATTEMPTS]
    return sample_densities(densities, settings, unpack=densities[0].unpack, attempts=attempts, adaptation="diag")
