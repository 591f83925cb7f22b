"""From the sampler's unbounded point to the values, the SDs and the sites'
correlations, with their log prior.
"""

import math

import numpy as np

from bayesrct.engines.collapsed.kernel.steps import step
from bayesrct.engines.collapsed.layout import (
    EARLIER,
    FIRST,
    LATER,
    LOWER,
    SECOND,
    START,
    STEP,
    THIRD,
    UPPER,
    Layout,
)
from bayesrct.engines.numerics.log_densities import log_prior


@step
def constrain(
    point: np.ndarray, layout: Layout, gradient: np.ndarray
) -> tuple[float, np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Returns the log prior, the values, their slopes in the point, the SDs, and the correlations'
    Cholesky factor.

    The log prior includes the Jacobian. `gradient` gets its derivatives.
    """
    args = layout.prior_args
    sampled = len(layout.prior_kind)
    value = layout.fixed.copy()
    slope = np.empty(sampled)
    total = 0.0
    for k in range(sampled):
        value[k], slope[k], gradient[k] = _bounded(
            point[k], args[k, LOWER], args[k, UPPER], args[k, START], args[k, STEP]
        )
        density, derivative = log_prior(
            layout.prior_kind[k], value[k], args[k, FIRST], args[k, SECOND], args[k, THIRD]
        )
        total += density + math.log(abs(slope[k]))
        gradient[k] += derivative * slope[k]

    sd = np.ones(len(layout.factors))
    for i in range(len(sd)):
        for k in range(layout.factors.shape[1]):
            sd[i] *= value[layout.factors[i, k]]

    # Each partial correlation is a tanh. It moves a share of its row's length from the diagonal to
    # its own place.
    varying = len(layout.site_column)
    cholesky = np.zeros((varying, varying))
    for i in range(varying):
        cholesky[i, i] = 1.0
    for k in range(len(layout.pair)):
        row = layout.pair[k, LATER]
        x = point[sampled + k]
        partial = math.tanh(x)
        cholesky[row, layout.pair[k, EARLIER]] = partial * cholesky[row, row]
        cholesky[row, row] /= math.cosh(x)
        total -= 2 * layout.pair_shape[k] * math.log(math.cosh(x))
        gradient[sampled + k] = -2 * layout.pair_shape[k] * partial
    return total, value, slope, sd, cholesky


@step
def _bounded(
    x: float, lower: float, upper: float, start: float, unit: float
) -> tuple[float, float, float]:
    """A value within its bounds, which is near `start` where x is 0; its slope in x;
    and the slope of its log slope.
    """
    if lower > -np.inf and upper < np.inf:
        odds = (start - lower) / (upper - start) * math.exp(x)
        value = lower + (upper - lower) / (1 + 1 / odds)
        return value, (upper - lower) / (2 + odds + 1 / odds), 2 / (1 + odds) - 1
    if lower > -np.inf or upper < np.inf:
        edge = lower if lower > -np.inf else upper
        # A plain log leaves a long flat tail where an SD may be zero. Bending it in shortens NUTS's
        # visits there.
        bend = math.log1p(math.exp(-x))
        bend_rate = 1 / (1 + math.exp(x))
        distance = (start - edge) * math.exp(x - bend * bend)
        speed = 1 + 2 * bend * bend_rate
        return (
            edge + distance,
            distance * speed,
            speed - 2 * bend_rate * (bend_rate + bend * (1 - bend_rate)) / speed,
        )
    return start + unit * x, unit, 0.0
