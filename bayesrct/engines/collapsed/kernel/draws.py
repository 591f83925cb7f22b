"""Exact draws of all that was integrated out: the coefficients, then each site given
them, then each node.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from bayesrct.engines.collapsed.kernel.elimination import draw_eliminated
from bayesrct.engines.collapsed.kernel.integrals import (
    BOUND,
    CENTRE,
    COMPONENT_COLUMNS,
    CUT_SD,
    FREE_SD,
    MEAN,
    SD,
    WEIGHT,
    integrate_coefficients,
    integrate_groups,
    normal_coefficients,
)
from bayesrct.engines.collapsed.kernel.parameters import constrain
from bayesrct.engines.collapsed.kernel.steps import entry_point, step
from bayesrct.engines.collapsed.layout import NODE_PARENT, NODE_SD, NODE_SITE, Layout


class Drawn(NamedTuple):
    """The arrays that `draw` fills. They start as zeros, and their first axis is the draw."""

    value: np.ndarray
    cholesky: np.ndarray
    theta: np.ndarray
    site_effects: np.ndarray
    # With no room for them, the nodes are not drawn.
    node_effects: np.ndarray
    # The mean and SD of the effect's Gaussian likelihood.
    effect_likelihood: np.ndarray


@entry_point
def draw(points: np.ndarray, layout: Layout, rng: Any, out: Drawn) -> None:
    """Make one draw at each of the sampler's points."""
    size = layout.cross.shape[1]
    varying = len(layout.site_column)
    options = len(layout.option_mean)
    standard_form = np.empty((size, size))
    prior = np.empty((2, size))
    components = np.empty((len(layout.effect_prior), COMPONENT_COLUMNS))
    standard = np.empty(size)
    # A site's standardised effects, then the shared `theta`.
    in_site = np.empty(varying + size)
    site_theta = np.empty((out.site_effects.shape[1], size))
    # Each node's intercept with its ancestors'. The last, which stays zero, serves the nodes that
    # have no parent.
    node_total = np.zeros(len(layout.node) + 1)
    unused_gradient = np.empty(points.shape[1])

    for at in range(len(points)):
        _, value, _, sd, cholesky = constrain(points[at], layout, unused_gradient)
        _, form, node_sums, site_forms, loading = integrate_groups(layout, sd, cholesky)
        for k in range(len(value)):
            out.value[at, k] = value[k]

        # Each option replaces the one chosen so far, with its share of their total mass.
        chosen = np.int64(0)
        if options > 1:
            log_total = -np.inf
            for option in range(options):
                log_own = integrate_coefficients(
                    layout, form, value, sd, option, standard_form, prior, components
                )
                log_total = np.logaddexp(log_total, log_own)
                if rng.random() < math.exp(log_own - log_total):
                    chosen = np.int64(option)

        # The coefficients.
        integrate_coefficients(layout, form, value, sd, chosen, standard_form, prior, components)
        standard[-1] = 1.0
        if len(components):
            out.effect_likelihood[at, 0] = -standard_form[-2, -1] / standard_form[-2, -2]
            out.effect_likelihood[at, 1] = 1 / math.sqrt(standard_form[-2, -2])
            standard[-2] = _draw_effect(components, rng)
        draw_eliminated(standard_form, normal_coefficients(form, components), standard, rng)
        for j in range(size):
            out.theta[at, j] = prior[MEAN, j] + prior[SD, j] * standard[j]
            in_site[varying + j] = out.theta[at, j]

        # The sites.
        for site in range(len(site_forms)):
            draw_eliminated(site_forms[site], varying, in_site, rng)
            for j in range(size):
                site_theta[site, j] = out.theta[at, j]
            for i in range(varying):
                for k in range(varying):
                    out.cholesky[at, i, k] = cholesky[i, k]
                    out.site_effects[at, site, i] += loading[i, k] * in_site[k]
                site_theta[site, layout.site_column[i]] += out.site_effects[at, site, i]

        # The nodes, parents first.
        for node in range(out.node_effects.shape[1] - 1, -1, -1):
            inherited = node_total[layout.node[node, NODE_PARENT]]
            variance = sd[layout.node[node, NODE_SD]] ** 2
            variance /= 1 + variance * node_sums[node, size]
            pull = node_sums[node, size] * inherited
            for j in range(size):
                pull += node_sums[node, j] * site_theta[layout.node[node, NODE_SITE], j]
            out.node_effects[at, node] = (
                math.sqrt(variance) * rng.standard_normal() - variance * pull
            )
            node_total[node] = inherited + out.node_effects[at, node]


@step
def _draw_effect(components: np.ndarray, rng: Any) -> float:
    """Pick a component by its weight, and draw from it."""
    k = 0
    left = rng.random() - components[0, WEIGHT]
    while left > 0 and k < len(components) - 1:
        k += 1
        left -= components[k, WEIGHT]
    effect = components[k, CENTRE] + components[k, CUT_SD] * _normal_above(
        -components[k, BOUND], rng
    )
    return effect + components[k, FREE_SD] * rng.standard_normal()


@step
def _normal_above(lower: float, rng: Any) -> float:
    """A standard normal above `lower`, by rejection from a normal or, in the tail, an
    exponential (Robert 1995).
    """
    while lower < 0.5:
        proposal = rng.standard_normal()
        if proposal > lower:
            return proposal
    while lower < np.inf:
        excess = -math.log(1 - rng.random()) / lower
        if excess * excess < -2 * math.log(1 - rng.random()):
            return lower + excess
    return np.nan
