"""The priors, each of which is a mixture of components.

The effects have their own priors. The control mean's is divided by its mass over the values that
keep every arm's mean possible, so that this cut does not tilt the priors of the effects.
"""

import math
from typing import Any

import numpy as np

from bayesrct.engines.compiled.kernel.steps import step
from bayesrct.engines.numerics.log_densities import log_ndtr, log_prior
from bayesrct.engines.numerics.prior_kinds import PriorKind


@step
def log_mixture(model: Any, prior: int, x: float) -> tuple[float, float]:
    """A prior's log density, up to a constant, and its derivative."""
    largest = -np.inf
    total = 0.0
    total_slope = 0.0
    for at in range(model.component_start[prior], model.component_start[prior + 1]):
        kind = model.component_kind[at]
        arguments = model.component_arguments
        if kind == PriorKind.LAPLACE:
            z = (x - arguments[at, 0]) / arguments[at, 1]
            density = -abs(z)
            slope = -math.copysign(1.0, z) / arguments[at, 1]
        elif kind == PriorKind.SYMMETRIC_BETA:
            density = (arguments[at, 0] - 1) * math.log(1 - x * x)
            slope = -2 * (arguments[at, 0] - 1) * x / (1 - x * x)
        else:
            density, slope = log_prior(
                kind, x, arguments[at, 0], arguments[at, 1], arguments[at, 2]
            )
        density += model.component_log_weight[at]
        if density > largest:
            rescale = math.exp(largest - density)
            total *= rescale
            total_slope *= rescale
            largest = density
        weight = math.exp(density - largest)
        total += weight
        total_slope += weight * slope
    return largest + math.log(total), total_slope / total


@step
def log_mass(model: Any, prior: int, lower: float, upper: float) -> tuple[float, float, float]:
    """The log of a prior's mass between two ends, up to a constant, and its derivative in each.

    The prior is flat, exponential, log-normal, or a mixture of normals.
    """
    first = model.component_start[prior]
    last = model.component_start[prior + 1]
    if last == first + 1:
        return _log_mass_of_component(model, first, lower, upper)
    total = 0.0
    lower_slope = 0.0
    upper_slope = 0.0
    for at in range(first, last):
        mass, at_lower, at_upper = _log_mass_of_component(model, at, lower, upper)
        # A component's log weight is that of its height.
        share = math.exp(mass + model.component_log_weight[at]) * model.component_arguments[at, 1]
        total += share
        lower_slope += share * at_lower
        upper_slope += share * at_upper
    return math.log(total), lower_slope / total, upper_slope / total


@step
def _log_mass_of_component(
    model: Any, at: int, lower: float, upper: float
) -> tuple[float, float, float]:
    kind = model.component_kind[at]
    location = model.component_arguments[at, 0]
    scale = model.component_arguments[at, 1]
    if kind == PriorKind.FLAT:
        return math.log(upper - lower), -1 / (upper - lower), 1 / (upper - lower)
    if kind == PriorKind.GAMMA:
        inside = -math.expm1(-scale * (upper - lower))
        return math.log(inside) - scale * lower, -scale / inside, scale * (1 - inside) / inside
    low = (lower - location) / scale
    high = (upper - location) / scale
    low_slope = 1 / scale
    high_slope = 1 / scale
    if kind == PriorKind.LOG_NORMAL:
        low = (math.log(lower + 1e-300) - location) / scale
        high = (math.log(upper) - location) / scale
        low_slope = 1 / (scale * lower) if lower > 0 else 0.0
        high_slope /= upper
    # Work in the lower tail, where the normal's mass keeps its digits.
    larger = log_ndtr(-low if low > 0 else high)
    smaller = log_ndtr(-high if low > 0 else low)
    mass = larger + math.log1p(-math.exp(smaller - larger))
    root = math.sqrt(2 * math.pi)
    low_slope *= -math.exp(-low * low / 2 - mass) / root
    high_slope *= math.exp(-high * high / 2 - mass) / root
    return mass, low_slope, high_slope


@step
def log_prior_of_means(model: Any, value: Any, slope: Any, part: int) -> float:
    """The prior of the effects, and that of the control mean, normalised over what they
    leave possible.
    """
    mean = value.mean
    mean_slope = slope.mean
    less = model.less[part]
    control = mean[part, 0]
    total = 0.0
    lowest = 0
    highest = 0
    for position in range(1, mean.shape[1]):
        arm = int(model.arm_order[part, position])
        prior = model.arm_prior[part, arm]
        density, effect_slope = log_mixture(model, prior, mean[part, arm] - control)
        total += density
        mean_slope[part, arm] += effect_slope
        mean_slope[part, 0] -= effect_slope
        if model.is_normalised[part, arm]:
            mass, lower_slope, upper_slope = log_mass(
                model, prior, mean[part, highest] - control - 1, mean[part, lowest] - control + 1
            )
            total -= mass
            mean_slope[part, highest] -= lower_slope
            mean_slope[part, lowest] -= upper_slope
            mean_slope[part, 0] += lower_slope + upper_slope
        if mean[part, arm] + mean[less, arm] < mean[part, lowest] + mean[less, lowest]:
            lowest = arm
        if mean[part, arm] > mean[part, highest]:
            highest = arm
    prior = model.arm_prior[part, 0]
    density, control_slope = log_mixture(model, prior, control)
    lower = control - mean[part, lowest] - mean[less, lowest]
    upper = control + 1 - mean[part, highest] if model.is_logit[part] else np.inf
    mass, lower_slope, upper_slope = log_mass(model, prior, lower, upper)
    mean_slope[part, 0] += control_slope - lower_slope - upper_slope
    mean_slope[part, lowest] += lower_slope
    mean_slope[less, lowest] += lower_slope
    mean_slope[part, highest] += upper_slope
    return total + density - mass


@step
def log_prior_of_levels(model: Any, value: Any, slope: Any) -> float:
    """Beside a baseline, the priors are on the control arm's level, and on each other
    arm's difference from it.
    """
    level = value.level[0]
    level_slope = slope.level[0]
    total, control_slope = log_mixture(model, model.arm_prior[0, 0], level[0])
    level_slope[0] += control_slope
    for arm in range(1, len(level)):
        density, effect_slope = log_mixture(model, model.arm_prior[0, arm], level[arm] - level[0])
        total += density
        level_slope[arm] += effect_slope
        level_slope[0] -= effect_slope
    return total
