"""`fit.rct`: every question that a fit answers."""

from collections.abc import Callable
from typing import Any, Concatenate, overload

import xarray as xr

from bayesrct.api.result import Result
from bayesrct.checks.attrition import attrition, bounds, tipping_point
from bayesrct.checks.impossible_effects import impossible_mass
from bayesrct.checks.leave_out import leave_one_site_out
from bayesrct.checks.predictive import (
    as_written,
    predictive_check,
    with_log_likelihood,
    with_predictive,
)
from bayesrct.checks.randomisation import randomisation_test
from bayesrct.core.methods import as_method
from bayesrct.decisions.cost_benefit import cost_benefit
from bayesrct.decisions.cost_effectiveness import cost_effectiveness
from bayesrct.decisions.interim import predictive_probability
from bayesrct.decisions.prior_comparison import compare_priors, with_prior
from bayesrct.estimands.compliers import complier_effect, takeup
from bayesrct.estimands.contrasts import contrast, factor_effects, prob_best
from bayesrct.estimands.curves import effect_curve, effect_curve_summary
from bayesrct.estimands.distributions import category_effects, survival_curves
from bayesrct.estimands.effects import (
    effect,
    new_site,
    prob_below,
    prob_exceeds,
    site_effects,
    site_sd,
)
from bayesrct.estimands.individual.effects import individual_effects, share_who_gain
from bayesrct.estimands.margins import margins
from bayesrct.estimands.outcomes import outcome, pool_outcomes, site_correlation
from bayesrct.estimands.over_time import carry_over, exposure_effects
from bayesrct.estimands.quantiles.effects import (
    arm_quantiles,
    prob_no_harm,
    quantile_effects,
    quantile_pooling,
    quantile_summary,
)
from bayesrct.estimands.ratios import hazard_ratio, odds_ratio, rate_ratio, risk_ratio
from bayesrct.estimands.reviews.levels import estimate_effects, pooling_by_level
from bayesrct.estimands.reviews.observational import observational_bias
from bayesrct.estimands.reviews.ratios import ratio
from bayesrct.estimands.reviews.selection import selection_weights, without_selection
from bayesrct.estimands.ridge import ridge_coefficients, ridge_path
from bayesrct.estimands.sites.control_prior import control_prior
from bayesrct.estimands.sites.heterogeneity import heterogeneity, site_weights
from bayesrct.estimands.sites.new_sites import new_site_prior, new_sites
from bayesrct.estimands.sites.own_estimates import own_estimates, pooled_ols
from bayesrct.estimands.sites.pooling import compare_pooling, pooling
from bayesrct.estimands.subgroups.effects import subgroup_summary, subgroups
from bayesrct.estimands.transport.effect import transport, transport_summary
from bayesrct.estimands.waves import wave_differences, wave_effects
from bayesrct.posterior.fit import Fit
from bayesrct.report.page.report import report
from bayesrct.report.summary import summary


@overload
def _method[**P](
    function: Callable[Concatenate[Fit, P], xr.DataTree],
) -> Callable[Concatenate[Any, P], Result]: ...
@overload
def _method[**P, R](
    function: Callable[Concatenate[Fit, P], R],
) -> Callable[Concatenate[Any, P], R]: ...
def _method(function: Any) -> Any:
    """The method that asks a `@question`."""
    return as_method(function, function.ask)


class RCTAccessor:
    """The questions that a fit answers, as `fit.rct`. Start with ``fit.rct.summary()``."""

    def __init__(self, tree: xr.DataTree) -> None:
        self._tree = tree

    # The effect
    summary = _method(summary)
    effect = _method(effect)
    prob_exceeds = _method(prob_exceeds)
    prob_below = _method(prob_below)
    contrast = _method(contrast)
    prob_best = _method(prob_best)
    factor_effects = _method(factor_effects)

    # Priors and decisions
    with_prior = _method(with_prior)
    compare_priors = _method(compare_priors)
    ridge_coefficients = _method(ridge_coefficients)
    ridge_path = _method(ridge_path)
    cost_benefit = _method(cost_benefit)
    cost_effectiveness = _method(cost_effectiveness)
    predictive_probability = _method(predictive_probability)
    report = _method(report)

    # Several outcomes
    outcome = _method(outcome)
    pool_outcomes = _method(pool_outcomes)
    site_correlation = _method(site_correlation)

    # The trial as it was run
    takeup = _method(takeup)
    complier_effect = _method(complier_effect)
    wave_effects = _method(wave_effects)
    wave_differences = _method(wave_differences)
    exposure_effects = _method(exposure_effects)
    carry_over = _method(carry_over)
    attrition = _method(attrition)
    bounds = _method(bounds)
    tipping_point = _method(tipping_point)

    # Other families
    risk_ratio = _method(risk_ratio)
    odds_ratio = _method(odds_ratio)
    rate_ratio = _method(rate_ratio)
    hazard_ratio = _method(hazard_ratio)
    margins = _method(margins)
    category_effects = _method(category_effects)
    survival_curves = _method(survival_curves)

    # Sites
    site_effects = _method(site_effects)
    site_sd = _method(site_sd)
    new_site = _method(new_site)
    new_sites = _method(new_sites)
    new_site_prior = _method(new_site_prior)
    control_prior = _method(control_prior)
    own_estimates = _method(own_estimates)
    pooled_ols = _method(pooled_ols)
    pooling = _method(pooling)
    compare_pooling = _method(compare_pooling)
    heterogeneity = _method(heterogeneity)
    site_weights = _method(site_weights)
    leave_one_site_out = _method(leave_one_site_out)

    # Another population
    transport = _method(transport)
    transport_summary = _method(transport_summary)

    # Reviews
    ratio = _method(ratio)
    estimate_effects = _method(estimate_effects)
    pooling_by_level = _method(pooling_by_level)
    observational_bias = _method(observational_bias)
    selection_weights = _method(selection_weights)
    without_selection = _method(without_selection)

    # Beyond the mean
    subgroups = _method(subgroups)
    subgroup_summary = _method(subgroup_summary)
    effect_curve = _method(effect_curve)
    effect_curve_summary = _method(effect_curve_summary)
    quantile_effects = _method(quantile_effects)
    quantile_summary = _method(quantile_summary)
    quantile_pooling = _method(quantile_pooling)
    arm_quantiles = _method(arm_quantiles)
    prob_no_harm = _method(prob_no_harm)
    individual_effects = _method(individual_effects)
    share_who_gain = _method(share_who_gain)

    # Checks
    randomisation_test = _method(randomisation_test)
    impossible_mass = _method(impossible_mass)
    as_written = _method(as_written)
    predictive_check = _method(predictive_check)
    with_predictive = _method(with_predictive)
    with_log_likelihood = _method(with_log_likelihood)
