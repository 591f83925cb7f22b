"""The design-based estimates that stand beside a posterior: the trial's, each site's,
and the subgroups'.
"""

from dataclasses import replace

import numpy as np

from bayesrct.data.column import Column
from bayesrct.data.grouping import Grouping
from bayesrct.design_based.analysis.as_written import describe_errors
from bayesrct.design_based.analysis.design_weights import weights_by_site
from bayesrct.design_based.analysis.estimation import Analysis, SiteEstimates, stack_estimates
from bayesrct.design_based.analysis.results import Benchmark, DesignEstimates
from bayesrct.design_based.analysis.sample import Sample
from bayesrct.design_based.estimates import Estimates
from bayesrct.design_based.regression.least_squares import Regression


def own_estimates(analysis: Analysis, sites: dict[int, SiteEstimates]) -> Estimates:
    """Each site's control mean and effects, at its own covariates; NaN where it lacks an arm."""
    sample = analysis.sample
    value = np.full((len(analysis.rows), len(sample.arms)), np.nan)
    se = value.copy()
    df = value.copy()
    for site, found in sites.items():
        main = (found.quantity >= 0) & (found.quantity < len(sample.arms))
        value[site, found.quantity[main]] = found.estimates.value[main]
        se[site, found.quantity[main]] = found.estimates.se[main]
        df[site, found.quantity[main]] = found.estimates.df[main]
    if sample.site is not None:
        owner = np.eye(len(sample.arms))[[column.arm for column in sample.columns]]
        value += (sample.site.means(sample.x, sample.mass) * analysis.slopes) @ owner
    return Estimates.independent(value, se, df)


def design_benchmark(analysis: Analysis, design: DesignEstimates, own: Estimates) -> Benchmark:
    """The trial's estimates; with sites, the mean of theirs, whose error comes from how
    they differ.
    """
    sample = analysis.sample
    arms = range(len(sample.arms))
    if sample.site is None:
        return Benchmark(own.take(0), _describe(analysis))
    means = []
    for arm in arms:
        sites = design.site[design.quantity == arm]
        means.append(
            across_sites(
                own.value[sites, arm],
                np.zeros_like(sites),
                sites,
                weights_by_site(design, arm, len(own.value))[sites],
                np.eye(1),
            )
        )
    estimates = Estimates.independent(
        value=np.concatenate([one.value for one in means]),
        se=np.concatenate([one.se for one in means]),
        df=np.concatenate([one.df for one in means]),
    )
    method = (
        "the mean of the sites' own estimates. Standard errors allow for variation between sites"
    )
    return Benchmark(estimates, method)


def subgroup_estimates(sample: Sample, group: Grouping) -> list[Estimates]:
    """For each treated arm, its effect in each subgroup, then each later subgroup's
    less the first's.
    """
    dummies = (group.codes[:, None] == np.arange(len(group))) * 1.0
    analysis = Analysis(with_moderators(sample, dummies), every_subgroup=True)
    design = None if sample.site is None else stack_estimates(analysis, analysis.site_estimates())
    return [_in_subgroups(analysis, design, dummies, arm) for arm in range(1, len(sample.arms))]


def with_moderators(sample: Sample, values: np.ndarray) -> Sample:
    """The same rows with these further columns as one term of moderators, for the
    design's regression alone.
    """
    column = Column(name="(added)", term="(added)", role="moderator", arm=1, covariate="(added)")
    return replace(
        sample,
        columns=(*sample.columns, *[column] * values.shape[1]),
        x=np.hstack([sample.x, values]),
    )


def _in_subgroups(
    analysis: Analysis, design: DesignEstimates | None, dummies: np.ndarray, arm: int
) -> Estimates:
    each = np.eye(dummies.shape[1])
    contrasts = np.vstack([each, each[1:] - each[0]])
    values = []
    for site, (rows, regression) in enumerate(
        zip(analysis.rows, analysis.regressions, strict=True)
    ):
        weights = regression.target_weights(arm)
        targets = weights[:, None] * dummies[rows]
        totals = targets.sum(axis=0)
        seen = np.flatnonzero(totals)
        if not len(seen):
            continue
        influence = regression.influence(arm, targets[:, seen] / totals[seen])
        if design is None:
            complete = ~contrasts[:, totals == 0].any(axis=1)
            return regression.estimates(
                np.where(complete, influence @ contrasts[:, seen].T, np.nan)
            )
        estimates = (regression.assignment.size * regression.y) @ influence
        # A site counts as it does in the average effect, and less for a subgroup that it has little
        # of.
        values += [
            (site, at, value, totals[at] / totals.sum())
            for at, value in zip(seen, estimates, strict=True)
        ]
    if design is None or not values:
        return _unknown(len(contrasts))
    site_codes, subgroup, estimate, share = map(np.array, zip(*values, strict=True))
    site_weight = weights_by_site(design, arm, len(analysis.rows))
    return across_sites(estimate, subgroup, site_codes, site_weight[site_codes] * share, contrasts)


def across_sites(
    values: np.ndarray,
    kinds: np.ndarray,
    sites: np.ndarray,
    weights: np.ndarray,
    contrasts: np.ndarray,
) -> Estimates:
    """Contrasts of the weighted means of each kind of estimate, with errors clustered by site."""
    regression = Regression(np.eye(contrasts.shape[1])[kinds], weights=weights, clusters=sites)
    # A mean is the constant plus its own dummy's coefficient.
    influence = regression.influence(contrasts, of_levels=contrasts.sum(axis=1, keepdims=True))
    return regression.estimates(values, influence)


def _unknown(count: int) -> Estimates:
    return Estimates(
        np.full(count, np.nan), np.full((count, count), np.nan), np.full(count, np.nan)
    )


def _describe(analysis: Analysis) -> str:
    sample = analysis.sample
    (regression,) = analysis.regressions
    adjustment = regression.adjustment
    parts = ["the difference in means"]
    if adjustment.shrunk.any():
        parts = ["regression with the covariates' slopes shrunk"]
    elif len(adjustment.by_arm) and adjustment.by_arm.all():
        parts = ["Lin's regression, with each arm's own slopes"]
    elif adjustment.by_arm.any():
        parts = ["Lin's regression, with each arm's own slopes where it has enough units"]
    elif len(adjustment.by_arm):
        parts = ["regression with shared slopes, since an arm has too few units for its own"]
    if sample.trial.sequences is not None:
        parts = [
            "regression inside periods, on earlier outcomes"
            if sample.assignment.is_split
            else "regression on periods"
        ]
    if sample.trial.weights is not None:
        parts.append("with sampling weights")
    if sample.strata is not None:
        parts.append(f"blocked by {sample.strata.name}")
    parts.append(describe_errors(sample, regression.blocks.lone))
    return "; ".join(parts)


def contrast_estimates(sample: Sample, contrasts: np.ndarray) -> Estimates:
    """Of each row of `contrasts` times the treated arms' effects.

    With sites, over those that have every arm.
    """
    analysis = Analysis(sample)
    by_site = []
    for regression in analysis.regressions:
        influence = np.hstack([regression.average(arm) for arm in range(1, len(sample.arms))])
        by_site.append(regression.estimates(influence @ contrasts.T))
    if sample.site is None:
        return by_site[0]
    values = np.array([one.value for one in by_site])
    sites, kinds = np.nonzero(~np.isnan(values))
    if not len(sites):
        return _unknown(len(contrasts))
    design = stack_estimates(analysis, analysis.site_estimates())
    weights = np.mean(
        [weights_by_site(design, arm, len(values)) for arm in range(1, len(sample.arms))], axis=0
    )
    return across_sites(values[sites, kinds], kinds, sites, weights[sites], np.eye(len(contrasts)))
