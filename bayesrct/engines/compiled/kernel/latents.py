"""The latents: effects whose priors are normal, given the scalars.

A latent is `inherited + sd * z`, where z has a standard normal prior, and `inherited` comes from
the latents that it is correlated with. With the Laplace fit's normal likelihood, z has the
posterior SD `width = (1 + information * sd^2)^-0.5`, and the mean `sd * width^2 * surprise`.
"""

import math
from typing import Any

import numpy as np

from bayesrct.engines.compiled.kernel.steps import step
from bayesrct.families.elementary import log


@step
def set_latents(model: Any, value: Any, point: np.ndarray) -> float:
    """Returns their log prior, with the Jacobian.

    The sampler moves each latent's distance from its approximate posterior mean, given its SD and
    all that comes before it, in posterior SDs (Tan 2021). Those distances are nearly independent
    standard normals, whether groups are large or small, so there is no funnel. The approximation
    shapes the coordinates, and never the posterior.
    """
    linear = value.linear
    standard = value.standard
    product = value.product
    distance = value.distance
    width = value.width
    surprise = value.surprise
    information = model.information
    latent_sd = model.latent_sd
    latent_place = model.latent_place
    loading_start = model.loading_start
    coupling_start = model.coupling_start
    coupling_place = model.coupling_place
    coupling = model.coupling
    pull = model.pull
    latents = len(distance)
    for at in range(len(model.copied_place)):
        linear[model.copied_place[at]] = value.scalar[model.copied_scalar[at]]
    for at in range(len(model.proxy_place)):
        linear[model.proxy_place[at]] = value.unbounded[model.proxy_scalar[at]]
    own_point = point[len(model.whitening) :]
    for at in range(latents):
        width[at] = product[latent_sd[at]]
    log_volume = 0.0
    for at in range(latents):
        distance[at] = own_point[at]
        width[at] = 1 / math.sqrt(1 + information[at] * width[at] * width[at])
        log_volume += log(width[at])
    for scalar in range(len(model.drifting)):
        drift = model.drift[scalar]
        moved = point[model.drifting[scalar]]
        for at in range(latents):
            distance[at] += drift[at] * moved
    squares = 0.0
    for at in range(latents):
        inherited = 0.0
        for entry in range(loading_start[at], loading_start[at + 1]):
            inherited += (
                product[model.loading_product[entry]] * standard[model.loading_latent[entry]]
            )
        unexplained = pull[at] - information[at] * inherited
        for entry in range(coupling_start[at], coupling_start[at + 1]):
            unexplained -= coupling[entry] * linear[coupling_place[entry]]
        sd = product[latent_sd[at]]
        z = width[at] * (sd * width[at] * unexplained + distance[at])
        standard[at] = z
        surprise[at] = unexplained
        linear[latent_place[at]] = inherited + sd * z
        squares += z * z
    standard[latents] = 1.0
    return log_volume - squares / 2


@step
def pull_latents(model: Any, value: Any, slope: Any, gradient: np.ndarray) -> None:
    standard = value.standard
    product = value.product
    distance = value.distance
    width = value.width
    surprise = value.surprise
    linear_slope = slope.linear
    standard_slope = slope.standard
    product_slope = slope.product
    information = model.information
    latent_sd = model.latent_sd
    latent_place = model.latent_place
    loading_start = model.loading_start
    coupling_start = model.coupling_start
    coupling_place = model.coupling_place
    coupling = model.coupling
    own_gradient = gradient[len(model.whitening) :]
    for at in range(len(distance) - 1, -1, -1):
        sd = product[latent_sd[at]]
        shrinkage = width[at] * width[at]
        by_effect = linear_slope[latent_place[at]]
        by_standard = standard_slope[at] + by_effect * sd - standard[at]
        by_log_width = 1 + by_standard * (
            2 * sd * shrinkage * surprise[at] + width[at] * distance[at]
        )
        through_width = (
            by_standard * surprise[at] - by_log_width * information[at] * sd
        ) * shrinkage
        by_sd = by_effect * standard[at] + through_width
        by_surprise = by_standard * sd * shrinkage
        by_inherited = by_effect - information[at] * by_surprise
        own_gradient[at] = by_standard * width[at]
        product_slope[latent_sd[at]] += by_sd
        for entry in range(coupling_start[at], coupling_start[at + 1]):
            linear_slope[coupling_place[entry]] -= coupling[entry] * by_surprise
        for entry in range(loading_start[at], loading_start[at + 1]):
            product_slope[model.loading_product[entry]] += (
                by_inherited * standard[model.loading_latent[entry]]
            )
            standard_slope[model.loading_latent[entry]] += (
                by_inherited * product[model.loading_product[entry]]
            )
    for at in range(len(model.copied_place)):
        slope.scalar[model.copied_scalar[at]] += linear_slope[model.copied_place[at]]
    for at in range(len(model.proxy_place)):
        slope.unbounded[model.proxy_scalar[at]] += linear_slope[model.proxy_place[at]]
    for scalar in range(len(model.drifting)):
        drift = model.drift[scalar]
        total = 0.0
        for at in range(len(drift)):
            total += drift[at] * own_gradient[at]
        gradient[model.drifting[scalar]] += total
