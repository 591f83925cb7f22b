"""The log posterior of the sampler's coordinates, with everything else integrated out."""

import math

import numpy as np

from bayesrct.engines.collapsed.kernel.gradient import (
    add_rows_gradient,
    coefficient_moments,
    site_moments,
)
from bayesrct.engines.collapsed.kernel.integrals import (
    COMPONENT_COLUMNS,
    integrate_coefficients,
    integrate_groups,
)
from bayesrct.engines.collapsed.kernel.parameters import constrain
from bayesrct.engines.collapsed.kernel.steps import entry_point
from bayesrct.engines.collapsed.layout import ADDED_VALUE, EARLIER, LATER, Layout


@entry_point
def log_density(point: np.ndarray, layout: Layout, gradient: np.ndarray) -> float:
    """The log posterior at an unbounded point, up to a constant. Fills `gradient`."""
    log_prior, value, slope, sd, cholesky = constrain(point, layout, gradient)
    log_groups, form, node_sums, site_forms, loading = integrate_groups(layout, sd, cholesky)
    by_log_sd = np.zeros(len(sd))
    log_coefficients, moments = coefficient_moments(layout, form, value, sd, by_log_sd)
    by_site, by_loading = site_moments(layout.site_column, site_forms, loading, moments)
    add_rows_gradient(layout, sd, node_sums, by_site, by_log_sd)

    # The chain rule, from the loading to the sites' SDs and the partial correlations.
    sampled = len(slope)
    for i in range(len(loading)):
        for k in range(i + 1):
            by_log_sd[layout.site_sd[i]] += by_loading[i, k] * loading[i, k]
    for k in range(len(layout.pair)):
        row = layout.pair[k, LATER]
        column = layout.pair[k, EARLIER]
        at = sampled + k
        rest = 0.0
        for later in range(column + 1, row + 1):
            gradient[at] -= math.tanh(point[at]) * by_loading[row, later] * loading[row, later]
            rest += loading[row, later] ** 2
        gradient[at] += by_loading[row, column] * math.sqrt(rest) / math.cosh(point[at])

    # From the SDs to the values that are their factors.
    for i in range(len(sd)):
        for j in range(layout.factors.shape[1]):
            factor = layout.factors[i, j]
            if factor < sampled:
                gradient[factor] += by_log_sd[i] * slope[factor] / value[factor]

    # The coefficients that are sampled, since their priors can't be integrated.
    for i in range(len(form) - 1):
        at = layout.coefficient[i, ADDED_VALUE]
        if at >= 0:
            for j in range(len(form)):
                gradient[at] -= form[i, j] * moments[j, -1] * slope[at]
    return log_prior + log_groups + log_coefficients


@entry_point
def log_densities(points: np.ndarray, layout: Layout, values: np.ndarray) -> None:
    """Fill `values` with `log_density` at each row of `points`.

    Without a gradient it is quicker to compile.
    """
    size = layout.cross.shape[1]
    standard_form = np.empty((size, size))
    prior = np.empty((2, size))
    components = np.empty((len(layout.effect_prior), COMPONENT_COLUMNS))
    unused_gradient = np.empty(points.shape[1])
    for at in range(len(points)):
        log_prior, value, _, sd, cholesky = constrain(points[at], layout, unused_gradient)
        log_groups, form, _, _, _ = integrate_groups(layout, sd, cholesky)
        log_coefficients = -np.inf
        for option in range(len(layout.option_mean)):
            log_own = integrate_coefficients(
                layout, form, value, sd, option, standard_form, prior, components
            )
            log_coefficients = np.logaddexp(log_coefficients, log_own)
        values[at] = log_prior + log_groups + log_coefficients
