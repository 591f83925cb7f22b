"""The design-based estimates that stand beside a posterior: the trial's, each site's, and the subgroups'."""

from dataclasses import replace

import numpy as np

from bayesrct.data.frame import Grouping
from bayesrct.design_based import estimates as design_based
from bayesrct.design_based.regression import Regression
from bayesrct.models.as_written import describe_errors
from bayesrct.models.design_estimates import Analysis, SiteEstimates, stack_estimates
from bayesrct.models.sample import Sample
from bayesrct.models.site_weights import site_weights
from bayesrct.models.specification import Benchmark, Column, DesignEstimates, Estimates


def own_estimates(analysis: Analysis, sites: dict[int, SiteEstimates]) -> Estimates:
    """Each site's control mean and effects, at its own covariates; NaN where it lacks an arm."""
    sample = analysis.sample
    value = np.full((len(analysis.rows), len(sample.arms)), np.nan)
    se = value.copy()
    df = value.copy()
    for site, found in sites.items():
        main = found.quantity < len(sample.arms)
        value[site, found.quantity[main]] = found.estimates.value[main]
        se[site, found.quantity[main]] = found.estimates.se[main]
        df[site, found.quantity[main]] = found.estimates.df[main]
    if sample.site is not None:
        owner = np.eye(len(sample.arms))[[column.arm for column in sample.columns]]
        value += (sample.site.means(sample.x, sample.size) * analysis.slopes) @ owner
    return Estimates(value, se, df)


def design_benchmark(analysis: Analysis, design: DesignEstimates, own: Estimates) -> Benchmark:
    """The trial's estimates; with sites, the mean of theirs, whose error comes from how they differ."""
    sample = analysis.sample
    arms = range(len(sample.arms))
    if sample.site is None:
        assert own.df is not None
        return Benchmark(Estimates(own.value[0], own.se[0]), own.df[0, 1:], _describe(analysis))
    means = []
    for arm in arms:
        rows = design.quantity == arm
        sites = design.site[rows]
        means.append(
            _across_sites(
                own.value[sites, arm], np.zeros_like(sites), sites, site_weights(design, arm)[rows], np.eye(1)
            )
        )
    estimates = Estimates(np.concatenate([one.value for one in means]), np.concatenate([one.se for one in means]))
    method = f"the mean of the sites' own estimates, with HC2 errors from how those of {sample.site.name} differ"
    return Benchmark(estimates, np.concatenate([one.df for one in means[1:]]), method)


def subgroup_estimates(sample: Sample, group: Grouping) -> list[design_based.Estimates]:
    """For each treated arm, its effect in each subgroup, then each later subgroup's less the first's."""
    dummies = (group.codes[:, None] == np.arange(len(group))) * 1.0
    columns = [Column(group.name, group.name, "moderator", arm=1, covariate=group.name)] * len(group)
    sample = replace(sample, columns=(*sample.columns, *columns), x=np.hstack([sample.x, dummies]))
    analysis = Analysis(sample, every_subgroup=True)
    design = None if sample.site is None else stack_estimates(analysis, analysis.site_estimates())
    return [_in_subgroups(analysis, design, dummies, arm) for arm in range(1, len(sample.arms))]


def _in_subgroups(
    analysis: Analysis, design: DesignEstimates | None, dummies: np.ndarray, arm: int
) -> design_based.Estimates:
    each = np.eye(dummies.shape[1])
    contrasts = np.vstack([each, each[1:] - each[0]])
    values = []
    for site, (rows, regression) in enumerate(zip(analysis.rows, analysis.regressions, strict=True)):
        weights = regression.target_weights(arm)
        targets = weights[:, None] * dummies[rows]
        totals = targets.sum(axis=0)
        seen = np.flatnonzero(totals)
        if not len(seen):
            continue
        influence = regression.influence(arm, targets[:, seen] / totals[seen])
        if design is None:
            complete = ~contrasts[:, totals == 0].any(axis=1)
            return regression.estimates(np.where(complete, influence @ contrasts[:, seen].T, np.nan))
        estimates = (regression.assignment.size * regression.y) @ influence
        # A site counts as it does in the average effect, and less for a subgroup that it has little of.
        values += [(site, at, value, totals[at] / totals.sum()) for at, value in zip(seen, estimates, strict=True)]
    if design is None or not values:
        return _unknown(len(contrasts))
    site_codes, subgroup, estimate, share = map(np.array, zip(*values, strict=True))
    own_rows = design.quantity == arm
    site_weight = np.bincount(design.site[own_rows], site_weights(design, arm)[own_rows], len(analysis.rows))
    return _across_sites(estimate, subgroup, site_codes, site_weight[site_codes] * share, contrasts)


def _across_sites(
    values: np.ndarray, kinds: np.ndarray, sites: np.ndarray, weights: np.ndarray, contrasts: np.ndarray
) -> design_based.Estimates:
    """Contrasts of the weighted means of each kind of estimate, with errors clustered by site."""
    regression = Regression(np.eye(contrasts.shape[1])[kinds], weights=weights, clusters=sites)
    # A mean is the constant plus its own dummy's coefficient.
    influence = regression.influence(contrasts, of_levels=contrasts.sum(axis=1, keepdims=True))
    return regression.estimates(values, influence)


def _unknown(count: int) -> design_based.Estimates:
    return design_based.Estimates(np.full(count, np.nan), np.full((count, count), np.nan), np.full(count, np.nan))


def _describe(analysis: Analysis) -> str:
    sample = analysis.sample
    (regression,) = analysis.regressions
    adjustment = regression.adjustment
    parts = ["the difference in means"]
    if adjustment.shrunk.any():
        parts = ["regression with the covariates' slopes shrunk"]
    elif len(adjustment.by_arm) and adjustment.by_arm.all():
        parts = ["Lin's regression, with each arm's own slopes"]
    elif len(adjustment.by_arm):
        parts = ["regression with shared slopes where an arm has too few units for its own"]
    if sample.strata is not None:
        parts.append(f"blocked by {sample.strata.name}")
    parts.append(describe_errors(sample, regression.blocks.lone))
    return "; ".join(parts)
