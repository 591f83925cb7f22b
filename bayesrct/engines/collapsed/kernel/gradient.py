"""The way down: second moments of all that was integrated out, and from them the gradient.

By Fisher's identity, the gradient of the log marginal likelihood is the posterior mean of the
gradient of the log joint density. That is quadratic in the coefficients and effects, so their
second moments are all it needs.
`by_log_sd` collects the derivatives in the log of each SD, and `by_loading` those in the sites'
loading.
"""

import math

import numpy as np

from bayesrct.engines.collapsed.kernel.elimination import extend_moments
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
    normal_coefficients,
)
from bayesrct.engines.collapsed.kernel.steps import step
from bayesrct.engines.collapsed.layout import (
    CELL_SD,
    CELL_SITE,
    NODE_PARENT,
    NODE_SD,
    NODE_SITE,
    PART_NODE,
    PART_SD,
    SCALING_SD,
    Layout,
)
from bayesrct.engines.numerics.log_densities import mills_ratio


@step
def coefficient_moments(
    layout: Layout, form: np.ndarray, value: np.ndarray, sd: np.ndarray, by_log_sd: np.ndarray
) -> tuple[float, np.ndarray]:
    """The log of the integral over the coefficients, and the second moments of `theta`.

    `by_log_sd` must be zero, and gets the part that comes through the coefficients' priors. It and
    the moments are running means over the options, weighted by their integrals.
    """
    size = len(form)
    standard_form = np.empty((size, size))
    standard = np.empty((size, size))
    prior = np.empty((2, size))
    components = np.empty((len(layout.effect_prior), COMPONENT_COLUMNS))
    normal = normal_coefficients(form, components)
    moments = np.zeros((size, size))
    log_total = -np.inf
    for option in range(len(layout.option_mean)):
        log_own = integrate_coefficients(
            layout, form, value, sd, option, standard_form, prior, components
        )
        log_total = np.logaddexp(log_total, log_own) if option else log_own
        share = math.exp(log_own - log_total)

        # The second moments of the standardised coefficients.
        standard[-1, -1] = 1.0
        if len(components):
            effect_mean, effect_square = _effect_moments(components)
            standard[-2, -1] = standard[-1, -2] = effect_mean
            standard[-2, -2] = effect_square
        extend_moments(standard_form, normal, standard)

        for i in range(len(by_log_sd)):
            by_log_sd[i] *= 1 - share
        for i in range(size):
            if i < normal:
                by_log_sd[layout.coefficient[i, SCALING_SD]] += share * (standard[i, i] - 1)
            for j in range(size):
                mean = prior[MEAN, j] + prior[SD, j] * standard[-1, j]
                with_standard = prior[MEAN, j] * standard[i, -1] + prior[SD, j] * standard[i, j]
                moment = prior[MEAN, i] * mean + prior[SD, i] * with_standard
                moments[i, j] += share * (moment - moments[i, j])
    return log_total, moments


@step
def _effect_moments(components: np.ndarray) -> tuple[float, float]:
    """The posterior mean of the effect, and of its square."""
    first = 0.0
    second = 0.0
    for k in range(len(components)):
        cut_sd = components[k, CUT_SD]
        mills = mills_ratio(components[k, BOUND]) if cut_sd != 0 else 0.0
        mean = components[k, CENTRE] + cut_sd * mills
        variance = components[k, FREE_SD] ** 2
        variance += cut_sd**2 * (1 - mills * (mills + components[k, BOUND])) if cut_sd != 0 else 0.0
        first += components[k, WEIGHT] * mean
        second += components[k, WEIGHT] * (variance + mean * mean)
    return first, second


@step
def site_moments(
    site_column: np.ndarray, site_forms: np.ndarray, loading: np.ndarray, moments: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each site's second moments of its own `theta`, which includes its effects; and
    `by_loading`.
    """
    size = len(moments)
    varying = len(loading)
    by_site = np.empty((len(site_forms), size, size))
    by_loading = np.zeros((varying, varying))
    # The moments of a site's standardised effects and the shared `theta`; and those of its effects
    # with both.
    joint = np.empty((varying + size, varying + size))
    with_effects = np.empty((varying, varying + size))
    for i in range(size):
        for j in range(size):
            joint[varying + i, varying + j] = moments[i, j]
    for site in range(len(site_forms)):
        site_form = site_forms[site]
        extend_moments(site_form, varying, joint)
        for i in range(size):
            for j in range(size):
                by_site[site, i, j] = moments[i, j]
        for i in range(varying):
            column = site_column[i]
            at = varying + column
            for j in range(varying + size):
                with_effects[i, j] = 0.0
                for k in range(i + 1):
                    with_effects[i, j] += loading[i, k] * joint[k, j]
            for j in range(size):
                by_site[site, column, j] += with_effects[i, varying + j]
                by_site[site, j, column] += with_effects[i, varying + j]
            for k in range(varying):
                for j in range(varying, varying + size):
                    by_loading[i, k] -= site_form[min(at, j), max(at, j)] * joint[k, j]
                for other in range(varying):
                    other_at = varying + site_column[other]
                    by_site[site, column, site_column[other]] += (
                        with_effects[i, k] * loading[other, k]
                    )
                    by_loading[i, k] -= (
                        site_form[min(at, other_at), max(at, other_at)] * loading[other, k]
                    )
    return by_site, by_loading


@step
def add_rows_gradient(
    layout: Layout,
    sd: np.ndarray,
    node_sums: np.ndarray,
    by_site: np.ndarray,
    by_log_sd: np.ndarray,
) -> None:
    """Add the derivatives in the logs of the residual SDs and the nodes' SDs.

    For an SD of n terms, that is the expected sum of their squares, in units of the SD, less n.
    """
    size = by_site.shape[1]
    for cell in range(len(layout.cell)):
        squares = 0.0
        for i in range(size):
            for j in range(size):
                squares += layout.cross[cell, i, j] * by_site[layout.cell[cell, CELL_SITE], i, j]
        at = layout.cell[cell, CELL_SD]
        by_log_sd[at] += squares / sd[at] ** 2 - layout.cell_count[cell]

    # A node's intercept, with its ancestors', is `mean @ theta` plus noise of the variance `noise`.
    # `joint` has twice its moments with `theta`, and then that of its square. The last rows serve
    # the nodes that have no parent.
    nodes = len(node_sums)
    mean = np.zeros((nodes + 1, size))
    noise = np.zeros(nodes + 1)
    joint = np.zeros((nodes + 1, size + 1))
    pull = np.empty(size)
    for node in range(nodes - 1, -1, -1):
        site = layout.node[node, NODE_SITE]
        parent = layout.node[node, NODE_PARENT]
        at = layout.node[node, NODE_SD]
        count = node_sums[node, size]
        variance = layout.node_share[node] * sd[at] ** 2
        shrinkage = 1 / (1 + variance * count)
        squares = count * count * noise[parent]
        for i in range(size):
            pull[i] = node_sums[node, i] + count * mean[parent, i]
        noise[node] = shrinkage * (shrinkage * noise[parent] + variance * layout.node_copies[node])
        joint[node, size] = noise[node]
        for i in range(size):
            total = 0.0
            for j in range(size):
                total += by_site[site, i, j] * pull[j]
            squares += pull[i] * total
            mean[node, i] = mean[parent, i] - variance * shrinkage * pull[i]
            joint[node, i] = joint[parent, i] - 2 * variance * shrinkage * total
            joint[node, size] += 0.5 * mean[node, i] * joint[node, i]
        by_log_sd[at] += (
            variance * shrinkage * (shrinkage * squares - layout.node_copies[node] * count)
        )

    # What the intercepts add to the squares of the residuals.
    for part in range(len(layout.part)):
        squares = 0.0
        for i in range(size + 1):
            squares += layout.part_sums[part, i] * joint[layout.part[part, PART_NODE], i]
        at = layout.part[part, PART_SD]
        by_log_sd[at] += squares / sd[at] ** 2
