"""From the sampler's point to the scalars, and their products.

A scalar's unbounded form is `centre + whitening @ point`. A logistic, an exponential or a
hyperbolic sine then takes it within its bounds, and the log of that map's slope joins the log
prior.
"""

import math
from typing import Any

import numpy as np

from bayesrct.engines.compiled.kernel.priors import log_mixture
from bayesrct.engines.compiled.kernel.steps import step


@step
def set_scalars(model: Any, value: Any, slope: Any, point: np.ndarray) -> float:
    """Returns their log prior, with the Jacobian of their bounds."""
    whitening = model.whitening
    sampled = len(whitening)
    total = 0.0
    for at in range(sampled):
        x = model.centre[at]
        for other in range(sampled):
            x += whitening[at, other] * point[other]
        value.unbounded[at] = x
        lower = model.lower[at]
        upper = model.upper[at]
        jacobian = 1.0
        if model.asinh_scale[at] > 0:
            jacobian = model.asinh_scale[at] * math.cosh(x)
            x = model.asinh_scale[at] * math.sinh(x)
            slope.unbounded[at] = x / jacobian
        elif lower > -np.inf and upper < np.inf:
            share = 1 / (1 + math.exp(-x))
            x = lower + (upper - lower) * share
            jacobian = (upper - lower) * share * (1 - share)
            slope.unbounded[at] = 1 - 2 * share
        elif lower > -np.inf or upper < np.inf:
            jacobian = math.exp(x) if lower > -np.inf else -math.exp(x)
            x = jacobian + (lower if lower > -np.inf else upper)
            slope.unbounded[at] = 1.0
        density, slope.scalar[at] = log_mixture(model, model.scalar_prior[at], x)
        total += density + math.log(abs(jacobian))
        value.scalar[at] = x
        value.jacobian[at] = jacobian
    for at in range(len(model.constants)):
        value.scalar[sampled + at] = model.constants[at]
    for at in range(len(model.factor)):
        value.product[at] = product_without(model, value, at, -1)
    return total


@step
def product_without(model: Any, value: Any, at: int, left_out: int) -> float:
    """A product with one factor replaced by its derivative, or the whole product if that is -1."""
    product = 1.0
    for position in range(model.factor.shape[1]):
        x = value.scalar[model.factor[at, position]]
        if model.complemented[at, position]:
            root = math.sqrt(1 - x * x)
            product *= -x / root if position == left_out else root
        elif position != left_out:
            product *= x
    return product


@step
def pull_scalars(model: Any, value: Any, slope: Any, gradient: np.ndarray) -> None:
    for at in range(len(model.factor)):
        for position in range(model.factor.shape[1]):
            slope.scalar[model.factor[at, position]] += slope.product[at] * product_without(
                model, value, at, position
            )
    whitening = model.whitening
    for at in range(len(whitening)):
        unbounded = slope.unbounded[at] + slope.scalar[at] * value.jacobian[at]
        for other in range(len(whitening)):
            gradient[other] += whitening[at, other] * unbounded
