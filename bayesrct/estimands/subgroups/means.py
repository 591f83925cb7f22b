"""Each subgroup's columns, its average effect, and its design-based estimate."""

from dataclasses import replace

import numpy as np

from bayesrct.data.column import Column
from bayesrct.data.grouping import Grouping
from bayesrct.design_based.analysis.benchmark import subgroup_estimates
from bayesrct.estimands.intervals import estimate_columns
from bayesrct.models.reviews.observational import KIND
from bayesrct.models.specification import ReviewSpecification, Specification
from bayesrct.posterior.fit import Fit
from bayesrct.posterior.linear import expected, is_site_covariate
from bayesrct.posterior.profiles import subgroup_effects


def moderating_categories(spec: Specification) -> dict[str, Grouping]:
    """By name, the columns with labels or two values that the effect depends on."""
    columns = list(spec.columns)
    if spec.site_term is not None:
        columns += spec.site_term.columns
    moderators = spec.encoder.sources(
        [column.covariate for column in columns if column.role == "moderator"]
    )
    everyone = np.ones(len(spec.y), dtype=bool)
    found = {}
    for category in spec.categories:
        if category.name in moderators:
            coded = replace(category, codes=category.codes.astype(int))
            found[category.name] = coded.take(everyone)
    return found


def subgroup_means(fit: Fit, group: Grouping) -> np.ndarray:
    """Draws of each subgroup's control mean and effects, as (chain, draw, subgroup,
    arm); NaN without a comparison.
    """
    if fit.in_outcome_units:
        means = expected(fit.spec, fit.draws, subgroup_columns(fit.spec, group))
    else:
        means = subgroup_effects(fit.spec, fit.draws, group.codes)
    return np.where(has_comparison(fit.spec, group), means, np.nan)


def subgroup_ols(spec: Specification, group: Grouping, prob: float) -> np.ndarray:
    """The design-based estimates, as (one of `OLS_COLUMNS`, subgroup or difference,
    treated arm).
    """
    by_arm = subgroup_estimates(spec.sample, group)
    return np.stack([estimate_columns(estimates, prob) for estimates in by_arm], axis=-1)


def has_comparison(spec: Specification, group: Grouping) -> np.ndarray:
    """Whether each group has rows of both an arm and the control, as (group, arm)."""
    # The extra row takes the units that are in no group.
    present = np.zeros((len(group) + 1, spec.n_estimands), dtype=bool)
    present[group.codes, spec.row_effects] = True
    present = present[:-1]
    if isinstance(spec, ReviewSpecification):
        # A reported estimate is a comparison in itself.
        return present
    return present & present[:, :1]


def subgroup_columns(spec: Specification, group: Grouping) -> np.ndarray:
    """The subgroups' columns.

    The sites' covariates are at the mean over sites: all, or those that form a subgroup.
    """
    x = column_means(spec.x, spec.columns, group, spec.mass)
    if spec.site_term is None or spec.sites is None:
        return x
    site = spec.site_term.group
    if site.varies(group.codes).any():
        return np.where(is_site_covariate(spec), 0.0, x)
    group_of_sites = replace(group, codes=site.per_group(group.codes))
    over_sites = column_means(spec.sites.x, spec.columns, group_of_sites, np.ones(len(site)))
    return np.where(is_site_covariate(spec), over_sites, x)


def column_means(
    values: np.ndarray, columns: tuple[Column, ...], group: Grouping, weights: np.ndarray
) -> np.ndarray:
    """Each group's mean of the columns; NaN for the covariates of an empty group."""
    rows = group.codes >= 0
    with np.errstate(invalid="ignore"):
        means = replace(group, codes=group.codes[rows]).means(values[rows], weights[rows])
    is_covariate = [bool(column.covariate) for column in columns]
    means = np.where(is_covariate, means, 1.0)
    # A review's subgroup has the effect that trials would find in it.
    is_of_kind = [column.term == KIND for column in columns]
    return np.where(is_of_kind, [column.mean for column in columns], means)


def with_differences(values: np.ndarray, axis: int = 0) -> np.ndarray:
    """The subgroups' values, then those of each later subgroup less the first's."""
    first, later = np.split(values, [1], axis=axis)
    return np.concatenate([values, later - first], axis=axis)
