"""The way up: integrate the nodes, the sites and the coefficients out of the likelihood, given the
SDs.

A *form* is the matrix of a quadratic form, of which the log likelihood is minus half.
"""

import math

import numpy as np

from bayesrct.engines.collapsed.kernel.elimination import eliminate
from bayesrct.engines.collapsed.kernel.steps import step
from bayesrct.engines.collapsed.layout import (
    ADDED_VALUE,
    CELL_SD,
    CELL_SITE,
    LOCATION,
    LOG_WEIGHT,
    NODE_PARENT,
    NODE_SD,
    NODE_SITE,
    PART_NODE,
    PART_SD,
    SCALE,
    SCALING_SD,
    SKEW,
    Layout,
)
from bayesrct.engines.numerics.log_densities import log_ndtr

# The rows of `prior`, which makes `theta` from standardised coefficients z as
# `prior[MEAN] + prior[SD] * z`.
MEAN, SD = range(2)
# The columns of `components`, the effect's posterior. With the probability WEIGHT, the effect is
# `CENTRE + CUT_SD * t + FREE_SD * e`, where t and e are standard normal, and t is above `-BOUND`.
WEIGHT, CENTRE, CUT_SD, FREE_SD, BOUND = range(5)
COMPONENT_COLUMNS = 5


@step
def integrate_groups(
    layout: Layout, sd: np.ndarray, cholesky: np.ndarray
) -> tuple[float, np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Integrate out the nodes and the sites.

    Returns the log of the integral's factor and the coefficients' form. Then what the way down
    needs: each node's weighted column sums and count, each site's eliminated form, and the loading.

    A node's intercept has variance v. If its rows have the weighted column sums s and count n,
    integrating it out takes `v / (1 + v n) * outer(s, s)` from the form, and passes s and n to its
    parent, shrunk by `1 / (1 + v n)`.
    """
    size = layout.cross.shape[1]
    varying = len(cholesky)
    log_factor = 0.0

    # A site's form is in its standardised effects, and then `theta`. Without sites only its upper
    # triangle is read.
    sites = layout.cell[-1, CELL_SITE] + 1
    site_forms = np.zeros((sites, varying + size, varying + size))
    for cell in range(len(layout.cell)):
        site = layout.cell[cell, CELL_SITE]
        sigma = sd[layout.cell[cell, CELL_SD]]
        log_factor -= layout.cell_count[cell] * math.log(sigma)
        precision = 1 / (sigma * sigma)
        for i in range(size):
            row = site_forms[site, varying + i, varying:]
            products = layout.cross[cell, i]
            for j in range(np.uint64(0 if varying else i), np.uint64(size)):
                row[j] += precision * products[j]

    node_sums = np.zeros((len(layout.node), size + 1))
    for part in range(len(layout.part)):
        precision = 1 / sd[layout.part[part, PART_SD]] ** 2
        for i in range(size + 1):
            node_sums[layout.part[part, PART_NODE], i] += precision * layout.part_sums[part, i]
    for node in range(len(node_sums)):
        site = layout.node[node, NODE_SITE]
        parent = layout.node[node, NODE_PARENT]
        variance = layout.node_share[node] * sd[layout.node[node, NODE_SD]] ** 2
        shrinkage = 1 / (1 + variance * node_sums[node, size])
        log_factor += 0.5 * layout.node_copies[node] * math.log(shrinkage)
        for i in range(size):
            scaled = variance * shrinkage * node_sums[node, i]
            row = site_forms[site, varying + i, varying:]
            sums = node_sums[node]
            for j in range(np.uint64(0 if varying else i), np.uint64(size)):
                row[j] -= scaled * sums[j]
        if parent >= 0:
            for i in range(size + 1):
                node_sums[parent, i] += shrinkage * node_sums[node, i]

    # A site's effects are `loading @ z`, with z standard normal. This stays exact as an SD goes to
    # zero.
    loading = np.empty((varying, varying))
    for i in range(varying):
        for k in range(varying):
            loading[i, k] = sd[layout.site_sd[i]] * cholesky[i, k]
    form = np.zeros((size, size))
    for site in range(sites):
        site_form = site_forms[site]
        _add_site_effects(site_form, loading, layout.site_column)
        log_factor += eliminate(site_form, varying)
        for i in range(size):
            for j in range(i, size):
                form[i, j] += site_form[varying + i, varying + j]
                form[j, i] = form[i, j]
    return log_factor, form, node_sums, site_forms, loading


@step
def _add_site_effects(site_form: np.ndarray, loading: np.ndarray, site_column: np.ndarray) -> None:
    """Fill the first rows of a site's form, those of its standardised effects, with
    their prior and likelihood.
    """
    varying = len(loading)
    size = len(site_form) - varying
    for k in range(varying):
        for i in range(k, varying):
            for j in range(size):
                site_form[k, varying + j] += (
                    loading[i, k] * site_form[varying + site_column[i], varying + j]
                )
        site_form[k, k] = 1.0
        for other in range(k, varying):
            for i in range(other, varying):
                site_form[k, other] += site_form[k, varying + site_column[i]] * loading[i, other]


@step
def integrate_coefficients(
    layout: Layout,
    form: np.ndarray,
    value: np.ndarray,
    sd: np.ndarray,
    option: int,
    standard_form: np.ndarray,
    prior: np.ndarray,
    components: np.ndarray,
) -> float:
    """The log of the integral over the coefficients, under one choice of their mixtures'
    components.

    It fills `prior`, `standard_form` (the eliminated form of the standardised coefficients) and
    `components`.
    """
    last = len(form) - 1
    for j in range(last):
        added = layout.coefficient[j, ADDED_VALUE]
        prior[MEAN, j] = layout.option_mean[option, j] + (value[added] if added >= 0 else 0.0)
        prior[SD, j] = layout.option_sd[option, j] * sd[layout.coefficient[j, SCALING_SD]]
    # The last element of `theta` is the constant 1.
    prior[MEAN, last] = 1.0
    prior[SD, last] = 0.0

    normal = normal_coefficients(form, components)
    standard_form[last, last] = 0.0
    for i in range(last + 1):
        total = 0.0
        for j in range(last + 1):
            total += form[i, j] * prior[MEAN, j]
        standard_form[last, last] += prior[MEAN, i] * total
        if i < last:
            for j in range(i, last):
                standard_form[i, j] = prior[SD, i] * prior[SD, j] * form[i, j]
            standard_form[i, i] += 1.0 if i < normal else 0.0
            standard_form[i, last] = prior[SD, i] * total
    log_normal = (
        layout.option_log_weight[option]
        + eliminate(standard_form, normal)
        - 0.5 * standard_form[last, last]
    )
    return log_normal + _integrate_effect(layout.effect_prior, standard_form, components)


@step
def normal_coefficients(form: np.ndarray, components: np.ndarray) -> int:
    """The number of coefficients with normal priors: all, or all but the effect if that
    has components.
    """
    return len(form) - 2 if len(components) else len(form) - 1


@step
def _integrate_effect(
    effect_prior: np.ndarray, standard_form: np.ndarray, components: np.ndarray
) -> float:
    """Integrate the effect's Gaussian likelihood against each skew-normal of its prior, and fill
    `components`.

    A skew-normal is a normal density times a normal CDF. The first is conjugate, and the second
    integrates to a CDF.
    """
    if len(components) == 0:
        return 0.0
    noise = 1 / standard_form[-2, -2]
    estimate = -standard_form[-2, -1] * noise
    largest = -np.inf
    for k in range(len(components)):
        mu = effect_prior[k, LOCATION]
        sigma = effect_prior[k, SCALE]
        skew = effect_prior[k, SKEW]
        total = sigma * sigma + noise
        shift = sigma * sigma / total * (estimate - mu)
        variance = sigma * sigma / total * noise
        skew_factor = math.sqrt(1 + skew * skew * noise / total)
        bound = skew * shift / sigma / skew_factor if skew != 0 else np.inf
        log_weight = effect_prior[k, LOG_WEIGHT] + 0.5 * (
            math.log(noise / total) - (estimate - mu) ** 2 / total
        )
        components[k, WEIGHT] = log_weight
        components[k, WEIGHT] += math.log(2) + log_ndtr(bound) if skew != 0 else 0.0
        components[k, CENTRE] = mu + shift
        components[k, CUT_SD] = variance * skew / sigma / skew_factor
        components[k, FREE_SD] = math.sqrt(variance) / skew_factor
        components[k, BOUND] = bound
        largest = max(largest, components[k, WEIGHT])

    # From log weights to weights that sum to one.
    mass = 0.0
    for k in range(len(components)):
        components[k, WEIGHT] = math.exp(components[k, WEIGHT] - largest)
        mass += components[k, WEIGHT]
    for k in range(len(components)):
        components[k, WEIGHT] /= mass
    return largest + math.log(mass) + 0.5 * estimate * estimate / noise
