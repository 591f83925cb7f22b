"""Each arm's mean outcome: the weighted mean over rows of the inverse link of
`level + eta + noise`.

Under the log link the noise integrates to `exp(sd^2 / 2)`, and under the logit the trapezoid rule
integrates it. Where the sampler moves an arm's mean or its effect, the level is solved from that.
"""

import math
from typing import Any

import numpy as np

from bayesrct.engines.compiled.kernel.blocks import (
    BY_EFFECT,
    BY_LEVEL,
)
from bayesrct.engines.compiled.kernel.rows import pull_noise, set_noise
from bayesrct.engines.compiled.kernel.steps import step
from bayesrct.families.elementary import exp


@step
def quadrature(largest_sd: float) -> tuple[int, float]:
    """The nodes on each side of zero, and their spacing, at which the trapezoid rule is
    good to about seven digits.
    """
    spacing = 1 / math.sqrt(1.1 + 0.9 * (largest_sd * largest_sd if largest_sd < 20 else 400.0))
    return int(6.4 / spacing), spacing


@step
def set_probabilities(model: Any, value: Any, part: int, arm: int, largest_sd: float) -> float:
    """Each row's probability at the arm's level, averaged over its noise. Returns their mean."""
    eta = value.eta[part, arm]
    probability = value.rows[part, arm]
    weights = model.weights
    noise_sd = value.noise_sd
    level = value.level[part, arm]
    mean = 0.0
    rise = 0.0
    if largest_sd == 0:
        for row in range(len(eta)):
            p = 1 / (1 + exp(-level - eta[row]))
            probability[row] = p
            mean += weights[row] * p
            rise += weights[row] * p * (1 - p)
    else:
        nodes, spacing = quadrature(largest_sd)
        for node in range(-nodes, nodes + 1):
            z = node * spacing
            mass = spacing * math.exp(-z * z / 2) / math.sqrt(2 * math.pi)
            is_first = node == -nodes
            for row in range(len(eta)):
                p = 1 / (1 + exp(-level - eta[row] - z * noise_sd[row]))
                probability[row] = mass * p + (0.0 if is_first else probability[row])
                mean += mass * weights[row] * p
                rise += mass * weights[row] * p * (1 - p)
    value.rise[part, arm] = rise
    return mean


@step
def pull_probabilities(
    model: Any, value: Any, slope: Any, part: int, arm: int, by_mean: float, by_rise: float
) -> None:
    """Pass back the slopes of the rows' probabilities, which it clears, and the given
    ones of their mean and rise.
    """
    eta = value.eta[part, arm]
    probability = value.rows[part, arm]
    eta_slope = slope.eta[part, arm]
    probability_slope = slope.rows[part, arm]
    weights = model.weights
    noise_sd = value.noise_sd
    sd_slope = slope.noise_sd
    level = value.level[part, arm]
    largest_sd = set_noise(model, value, part, arm)
    level_slope = 0.0
    if largest_sd == 0:
        for row in range(len(eta)):
            p = probability[row]
            change = (
                p
                * (1 - p)
                * (probability_slope[row] + weights[row] * (by_mean + by_rise * (1 - 2 * p)))
            )
            eta_slope[row] += change
            level_slope += change
    else:
        nodes, spacing = quadrature(largest_sd)
        for node in range(-nodes, nodes + 1):
            z = node * spacing
            mass = spacing * math.exp(-z * z / 2) / math.sqrt(2 * math.pi)
            for row in range(len(eta)):
                p = 1 / (1 + exp(-level - eta[row] - z * noise_sd[row]))
                change = (
                    mass
                    * p
                    * (1 - p)
                    * (probability_slope[row] + weights[row] * (by_mean + by_rise * (1 - 2 * p)))
                )
                eta_slope[row] += change
                sd_slope[row] += change * z
                level_slope += change
        pull_noise(model, value, slope, part, arm)
    slope.level[part, arm] += level_slope
    if model.coordinate[part, arm] != BY_LEVEL:
        for row in range(len(eta)):
            probability_slope[row] = 0.0


@step
def set_logit_mean(model: Any, value: Any, part: int, arm: int, wanted: float) -> float:
    """The mean at the arm's level; or, if it is solved, set the level by Newton's steps
    inside a bracket.
    """
    largest_sd = set_noise(model, value, part, arm)
    is_solved = model.coordinate[part, arm] != BY_LEVEL
    wanted_log_odds = math.log(wanted / (1 - wanted))
    level = wanted_log_odds if is_solved else value.level[part, arm]
    low = -700.0
    high = 700.0
    for _ in range(100):
        value.level[part, arm] = level
        mean = set_probabilities(model, value, part, arm, largest_sd)
        miss = math.log(mean / (1 - mean)) - wanted_log_odds
        if not is_solved or abs(miss) < 1e-9:
            return mean
        if miss < 0:
            low = level
        else:
            high = level
        level -= miss * mean * (1 - mean) / value.rise[part, arm]
        if not low < level < high:
            level = (low + high) / 2
    return np.nan


@step
def set_log_mean(model: Any, value: Any, part: int, arm: int, wanted: float) -> float:
    """The mean at the arm's level; or, if it is solved, set the level."""
    eta = value.eta[part, arm]
    size = value.rows[part, arm]
    weights = model.weights
    noise_sd = value.noise_sd
    largest_sd = set_noise(model, value, part, arm)
    # An arm of zeros keeps its prior on sigma, whose tail would overflow. The shift cancels.
    shift = largest_sd * largest_sd / 2
    for row in range(len(eta)):
        sd = noise_sd[row] if largest_sd > 0 else 0.0
        size[row] = weights[row] * exp(eta[row] + sd * sd / 2 - shift)
    for other in range(part):
        sign = model.given[part, other]
        probability = value.rows[other, arm]
        if sign != 0:
            for row in range(len(eta)):
                size[row] *= (1 - sign) / 2 + sign * probability[row]
    total = 0.0
    for row in range(len(eta)):
        total += size[row]
    value.rise[part, arm] = total
    if model.coordinate[part, arm] == BY_LEVEL:
        return math.exp(value.level[part, arm] + shift) * total
    value.level[part, arm] = math.log(wanted / total) - shift
    return wanted


@step
def pull_log_mean(
    model: Any, value: Any, slope: Any, part: int, arm: int, by_log_mean: float
) -> None:
    """Pass back the slope of the log of an arm's mean, to which each row adds its share."""
    size = value.rows[part, arm]
    eta_slope = slope.eta[part, arm]
    noise_sd = value.noise_sd
    sd_slope = slope.noise_sd
    by_size = by_log_mean / value.rise[part, arm]
    slope.level[part, arm] += by_log_mean
    for row in range(len(size)):
        eta_slope[row] += by_size * size[row]
    for other in range(part):
        sign = model.given[part, other]
        probability = value.rows[other, arm]
        probability_slope = slope.rows[other, arm]
        if sign != 0:
            for row in range(len(size)):
                factor = (1 - sign) / 2 + sign * probability[row]
                probability_slope[row] += (
                    by_size * sign * size[row] / (factor if factor > 0 else 1.0)
                )
    if set_noise(model, value, part, arm) > 0:
        for row in range(len(size)):
            sd_slope[row] = by_size * size[row] * noise_sd[row]
        pull_noise(model, value, slope, part, arm)


@step
def set_mean(model: Any, value: Any, part: int, arm: int) -> float:
    """Returns the log Jacobian of the mean, on which the prior is, in the level, if
    that is what the sampler moves.
    """
    coordinate = model.coordinate[part, arm]
    loss = value.mean[model.less[part], arm]
    wanted = value.scalar[model.arm_scalar[part, arm]]
    if coordinate == BY_EFFECT:
        wanted += value.mean[part, 0] + loss
    if model.is_logit[part]:
        if coordinate != BY_LEVEL and not 0 < wanted < 1:
            return -np.inf
        mean = set_logit_mean(model, value, part, arm, wanted)
        jacobian = value.rise[part, arm]
    else:
        mean = set_log_mean(model, value, part, arm, wanted)
        jacobian = mean
    value.mean[part, arm] = mean - loss
    return math.log(jacobian) if coordinate == BY_LEVEL else 0.0


@step
def pull_mean(model: Any, value: Any, slope: Any, part: int, arm: int) -> None:
    """A solved level passes its slope on by the implicit function theorem."""
    coordinate = model.coordinate[part, arm]
    less = model.less[part]
    by_mean = slope.mean[part, arm]
    mean = value.mean[part, arm] + value.mean[less, arm]
    rise = value.rise[part, arm]
    slope.mean[less, arm] -= by_mean
    if coordinate == BY_LEVEL:
        if model.is_logit[part]:
            pull_probabilities(model, value, slope, part, arm, by_mean, 1 / rise)
        else:
            pull_log_mean(model, value, slope, part, arm, by_mean * mean + 1)
        by_scalar = slope.level[part, arm]
    elif model.is_logit[part]:
        pull_probabilities(model, value, slope, part, arm, 0.0, 0.0)
        by_scalar = by_mean + slope.level[part, arm] / rise
        pull_probabilities(model, value, slope, part, arm, -slope.level[part, arm] / rise, 0.0)
    else:
        by_scalar = by_mean + slope.level[part, arm] / mean
        pull_log_mean(model, value, slope, part, arm, -slope.level[part, arm])
    slope.scalar[model.arm_scalar[part, arm]] += by_scalar
    if coordinate == BY_EFFECT:
        slope.mean[part, 0] += by_scalar
        slope.mean[less, arm] += by_scalar
