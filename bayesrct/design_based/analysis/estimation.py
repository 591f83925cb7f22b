"""What the randomisation says of a model's coefficients, site by site.

In each site, the design's regression predicts every unit's effect. Those predictions are projected
on the formula's moderators, which gives the site's average effect and its slopes. The control mean
is found in the same way.

An estimate's variance starts as CR2, and four steps can raise it. docs/reference/design.md gives
the reasons. In one trial without clusters, the start is HC2 and only the third step acts.

1. `overfit`: times 1 + k / (n - k), if the site relies on k slopes that were fitted to all n rows.
2. `shortfall`: times its true variance over CR2's expectation, if a few clusters dominate.
3. `ShrunkVariance`: towards the variance that pools the arms, as far as long tails (`excess`) make
   its own noisy.
4. `pool_variances`: with sites, towards the other sites', as far as they agree.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from bayesrct.core.errors import InputError, listing
from bayesrct.data.column import assign
from bayesrct.design_based.analysis.exposure import at_common_exposure
from bayesrct.design_based.analysis.results import DesignEstimates
from bayesrct.design_based.analysis.sample import Sample
from bayesrct.design_based.estimates import Estimates
from bayesrct.design_based.matrices import columns_at
from bayesrct.design_based.regression.adjustment import (
    UNITS_FOR_ARM_SLOPE,
    Regressors,
    ridge_penalty,
)
from bayesrct.design_based.regression.assignment import by_stratum_and_arm
from bayesrct.design_based.regression.components import Components
from bayesrct.design_based.regression.effects import DesignRegression
from bayesrct.design_based.regression.least_squares import Regression, qr_triangle
from bayesrct.design_based.regression.rank import independent_columns
from bayesrct.design_based.regression.variance import (
    ShrunkVariance,
    pool_correlations,
    pool_variances,
)

# An arm of a site needs this many people for its mean and for each slope.
_PEOPLE_FOR_MEAN = 4


@dataclass(frozen=True)
class SiteEstimates:
    """One site's estimates. `DesignEstimates` explains `quantity`, `x` and `z`."""

    quantity: np.ndarray
    x: np.ndarray
    z: np.ndarray
    influence: np.ndarray
    estimates: Estimates
    shortfall: np.ndarray | float
    components: Components


class Analysis:
    """The design's regression in every site of a sample. A trial without sites is one site.

    `predicted` is taken out of the outcome first. With `every_subgroup`, each moderator outside a
    ridge has its own slope in every site, however small.
    """

    def __init__(
        self, sample: Sample, predicted: np.ndarray | None = None, *, every_subgroup: bool = False
    ) -> None:
        self.sample = sample = at_common_exposure(sample)
        # The coefficients that no slope shared by all sites stands in for.
        self.unshared = _informed_columns(sample, every_subgroup)
        self.rows: Sequence[np.ndarray | slice] = (
            [slice(None)] if sample.site is None else sample.site_rows()
        )
        # A moderator has a slope in each arm, so the control's is estimated too.
        moderators = {
            one.covariate
            for one, own in zip(sample.columns, self.unshared, strict=True)
            if own and one.arm
        }
        of_control = [one.covariate in moderators and not one.arm for one in sample.columns]
        self.informed = self.unshared | of_control
        covariates = _covariates(sample, self.unshared)
        self.slopes, self.overfit = shared_slopes(sample, self.unshared, sample.y)
        y = sample.y
        if self.slopes.any():
            y = y - assign(sample.x, sample.columns, sample.arms.codes) @ self.slopes
        if predicted is not None:
            y = y.copy()
            for rows in self.rows:
                # What is left has no mean and no slope on a moderator, so the control means stay as
                # they are.
                line = Regression(
                    covariates.take(rows).moderators().values,
                    weights=sample.weights[rows],
                    size=sample.size[rows],
                )
                y[rows] -= line.residuals(predicted[rows])
        assignment = sample.assignment
        self.regressions = []
        # Whether each site leans on the shared slopes, since its own are absent or shrunk.
        self.borrows = []
        self._covariates = []
        for rows in self.rows:
            own = assignment if sample.site is None else assignment.take(rows)
            by_arm = own.counts_by_arm()
            # A slope from a few clusters leaves a small bias, which does not fall as many sites are
            # added up.
            fewest_clusters = round(by_arm[by_arm > 0].min())
            fits_no_slopes = own.clustered and fewest_clusters < len(self.rows)
            kept = covariates.moderators() if fits_no_slopes else covariates
            regression = DesignRegression(
                y[rows], sample.within[rows], own, kept.take(rows), summed=len(self.rows) > 1
            )
            self.regressions.append(regression)
            self._covariates.append(kept.take(rows) if by_arm[0] == 0 else None)
            self.borrows.append(bool(fits_no_slopes or regression.adjustment.shrunk.any()))

    def site_estimates(self) -> dict[int, SiteEstimates]:
        """The estimates of each site. One with no control compares its arms with its first."""
        found = {}
        for site, (rows, regression) in enumerate(zip(self.rows, self.regressions, strict=True)):
            if (covariates := self._covariates[site]) is not None:
                codes = regression.assignment.arms
                relabelled = replace(
                    regression.assignment, arms=np.where(codes == codes.min(), 0, codes)
                )
                other = DesignRegression(
                    regression.y, regression.within, relabelled, covariates, summed=True
                )
                if other.comparable(0).any():
                    found[site] = self._estimate(
                        rows, other, self.borrows[site], reference=codes.min()
                    )
            elif regression.comparable(0).any():
                found[site] = self._estimate(rows, regression, self.borrows[site])
        compared = np.concatenate([site.quantity for site in found.values()])
        arms = self.sample.arms
        if len(lacking := np.setdiff1d(np.arange(len(arms)), compared)):
            raise InputError(
                f"No stratum or site compares the arm {listing(arms.labels[lacking])} with the "
                "control, so its effect can't be told from their own levels. Check that arm's "
                "label, the strata, and covariates that mark it."
            )
        return found

    def _estimate(
        self,
        rows: np.ndarray | slice,
        regression: DesignRegression,
        borrows: bool,
        reference: int = 0,
    ) -> SiteEstimates:
        sample = self.sample
        values = sample.x_and_z[rows]
        columns = (*sample.columns, *sample.site_columns)
        owner = np.array([column.arm for column in columns])
        informed = np.append(self.informed, np.ones(len(sample.site_columns), dtype=bool))
        of_reference = informed & (owner == reference) & (owner > 0)
        quantities = []
        means = []
        influences = []
        # The control mean comes last, so that the effects' likelihoods stand alone.
        for arm in [*range(1, len(sample.arms)), 0]:
            weights = regression.target_weights(arm)
            if weights.any():
                own = np.flatnonzero(informed & (owner == arm))
                of_arm = values[:, own]
                kept, targets = _projection(of_arm, weights)
                mean = np.zeros((len(kept), len(columns)))
                mean[:, own] = targets.T @ of_arm
                mean[:, of_reference] = (-1 if arm else 1) * (targets.T @ values[:, of_reference])
                quantities.append(~own[kept] if reference else own[kept])
                means.append(mean)
                influences.append(regression.influence(arm, targets))
        x_and_z = np.concatenate(means)
        influence = np.concatenate([one.T for one in influences]).T
        # A site that fits its own slopes owes nothing to the shared ones.
        overfit = self.overfit if borrows or owner[~informed].any() else 1.0
        return SiteEstimates(
            quantity=np.concatenate(quantities),
            x=x_and_z[:, : len(sample.columns)],
            z=x_and_z[:, len(sample.columns) :],
            influence=influence,
            estimates=regression.estimates(influence).inflated(overfit),
            shortfall=regression.remaining_shortfall(influence),
            components=regression.components,
        )


def design_estimates(sample: Sample) -> DesignEstimates:
    """Those that a default fit would have, for a fit of the model as written."""
    analysis = Analysis(sample)
    return stack_estimates(analysis, analysis.site_estimates())


def stack_estimates(analysis: Analysis, sites: dict[int, SiteEstimates]) -> DesignEstimates:
    """Shrink the sites' variances, and lay their estimates out as the rows of one table."""
    found = list(sites.values())
    pooled = _pooled_components([site.components for site in found], analysis.sample.sd)
    kurtosis = np.median([site.components.kurtosis for site in found])
    shrunk = []
    design_variances = []
    for site in found:
        alike = replace(pooled, units=site.components.units, size=site.components.size)
        own = site.components
        if not own.df:
            own = alike
        elif own.between + own.inside <= 1e-18 * pooled.inside and len(found) > 1:
            # A small site that missed the rare values shows neither their variance nor their
            # kurtosis.
            own = replace(alike, kurtosis=kurtosis, df=own.df)
        shrunk.append(
            ShrunkVariance.of(site.estimates.inflated(site.shortfall), own, site.influence)
        )
        design_variances.append(alike.variance(site.influence))
    quantity = np.concatenate([site.quantity for site in found])
    design_variance = np.concatenate(design_variances)
    variance = np.concatenate([site.variance for site in shrunk])
    df = np.concatenate([site.estimates.df for site in found])

    if analysis.sample.site is None:
        # An outcome can be constant in both arms of a subgroup, which does not make its effect
        # certain.
        certain = variance <= 1e-12 * design_variance
        variance[certain] = design_variance[certain]
        df = np.nan_to_num(df, nan=1.0)
    else:
        excess = np.concatenate([site.excess for site in shrunk])
        columns = np.where(quantity < 0, ~quantity, quantity)
        for one in np.unique(columns):
            rows = columns == one
            # Rounded, so that a site with no events has a variance of exactly zero.
            relative = (variance[rows] / design_variance[rows]).round(14)
            variance[rows] = design_variance[rows] * pool_variances(
                relative, df[rows], excess[rows]
            )
        # The pooled variances already allow for their own uncertainty.
        df = np.full(len(df), np.inf)

    sizes = [len(site.quantity) for site in found]
    correlation = np.zeros((len(quantity), max(sizes)))
    for end, one in zip(np.cumsum(sizes), _correlations(found, shrunk), strict=True):
        correlation[end - len(one) : end, : len(one)] = one
    return DesignEstimates(
        informed=analysis.informed,
        slopes=analysis.slopes,
        site=np.repeat(list(sites), sizes),
        quantity=quantity,
        value=np.concatenate([site.estimates.value for site in found]),
        se=np.sqrt(variance),
        correlation=correlation,
        df=df,
        design_variance=design_variance,
        x=np.vstack([site.x for site in found]),
        z=np.vstack([site.z for site in found]),
    )


def _correlations(sites: list[SiteEstimates], shrunk: list[ShrunkVariance]) -> list[np.ndarray]:
    """Of each site's estimates, pooled among the sites that estimate the same quantities."""
    correlations = [one.correlation for one in shrunk]
    quantities = [tuple(site.quantity) for site in sites]
    for kind in set(quantities):
        alike = [at for at, own in enumerate(quantities) if own == kind]
        pooled = pool_correlations(
            np.array([correlations[at] for at in alike]),
            df=np.array([sites[at].estimates.df.min() for at in alike]),
            excess=np.array([shrunk[at].excess.max() for at in alike]),
        )
        for at, correlation in zip(alike, pooled, strict=True):
            correlations[at] = correlation
    return correlations


def _informed_columns(sample: Sample, every_subgroup: bool) -> np.ndarray:
    """Mark the coefficients that the design informs.

    That is all but the slopes of the units' plain covariates, and of more moderators than a typical
    site's arms can afford. Those come from one linear regression on all rows.
    """
    varying = {column.name for column in sample.site_columns}
    of_sites = np.array([sample.is_of_sites(values) for values in sample.x.T])
    of_units = [column for column, whole in zip(sample.columns, of_sites, strict=True) if not whole]
    moderators = sum(column.role == "moderator" and column.arm == 1 for column in of_units)
    randomised = smallest_arm(sample, sample.assignment.randomised())
    affords_ridge = randomised >= UNITS_FOR_ARM_SLOPE * (moderators + 1)
    plain = sum(
        column.role == "moderator" and column.arm == 1 and column.ridge is None
        for column in of_units
    )
    affords_plain = (
        every_subgroup
        or sample.site is None
        or smallest_arm(sample, sample.size) >= _PEOPLE_FOR_MEAN * (plain + 1)
    )
    informed = []
    for column, whole in zip(sample.columns, of_sites, strict=True):
        if column.name in varying or whole or column.role in ("intercept", "effect"):
            informed.append(True)
        else:
            is_affordable = affords_plain if column.ridge is None else affords_ridge
            informed.append(column.role == "moderator" and is_affordable)
    return np.array(informed)


def smallest_arm(sample: Sample, counts: np.ndarray) -> float:
    """The total of `counts` in the smallest arm of the median site."""
    sites = np.zeros(len(counts), int) if sample.site is None else sample.site.codes
    table = by_stratum_and_arm(sites, sample.arms.codes, counts, len(sample.arms))
    # A cluster's rows add up to one only to rounding.
    return float(np.median(np.where(table > 0, table, np.inf).min(axis=1)).round(6))


def _covariates(sample: Sample, informed: np.ndarray) -> Regressors:
    columns = (*sample.columns, *sample.site_columns)
    informed = np.append(informed, np.ones(len(sample.site_columns), dtype=bool))
    used = [
        at
        for at, column in enumerate(columns)
        if column.covariate and (informed[at] or not column.arm)
    ]
    values = columns_at(sample.x_and_z, used)
    term = np.unique([columns[at].term for at in used], return_inverse=True)[1]
    moderator = informed[used]
    shrunk = np.array([columns[at].ridge is not None for at in used], dtype=bool) & ~moderator
    return Regressors(values, term, moderator, shrunk)


def shared_slopes(
    sample: Sample, informed: np.ndarray, outcomes: np.ndarray
) -> tuple[np.ndarray, float]:
    """The plain covariates' slopes inside sites, and the factor by which fitting them shrinks a
    variance.

    Taken out of the outcome first, they serve a site that is too small to fit its own, and leave
    the sites' control means comparable. `outcomes` is one column, or several.
    """
    if sample.site is None or informed.all():
        return np.zeros((len(informed), *outcomes.shape[1:])), 1.0
    blocks = sample.blocks
    x = assign(sample.x, sample.columns, sample.arms.codes)
    shrunk = np.array([column.ridge is not None for column in sample.columns]) & ~informed
    levels = blocks.variance_levels()
    penalty = ridge_penalty(
        x, sample.y, shrunk, levels=levels, weights=np.ones(len(x)), blocks=blocks
    )
    regression = Regression(x, levels=levels, size=sample.size, penalty=penalty)
    fitted = min(sample.size @ (regression.basis**2).sum(axis=1), np.count_nonzero(~informed))
    left = max(sample.size.sum() - len(regression.level_mass) - fitted, 1.0)
    return (regression.coefficients(outcomes).T * ~informed).T, 1 + fitted / left


def _projection(values: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The columns that the weighted rows tell apart, and the rows' weights in the mean and in the
    slope on each.

    The first column is the constant.
    """
    shares = weights / weights.sum()
    counted = values if weights.all() else values[weights > 0]
    varies = np.flatnonzero((counted != counted[0]).any(axis=0))
    if not len(varies):
        return np.zeros(1, int), shares[:, None]
    centred = values.take(varies, axis=1)
    centred -= shares @ centred
    triangle = qr_triangle(centred, shares)
    independent = independent_columns(triangle)
    root = np.linalg.inv(qr_triangle(triangle[:, independent]))
    targets = np.ones((len(values), 1 + len(root)))
    targets[:, 1:] = centred.compress(independent, axis=1) @ root @ root.T
    targets *= shares[:, None]
    return np.append(0, varies[independent]), targets


def _pooled_components(sites: list[Components], outcome_sd: float) -> Components:
    """One variance and intracluster correlation for all sites."""
    measured = [
        site for site in sites if site.df and site.between + site.inside > 1e-18 * outcome_sd**2
    ]
    if not measured:
        # Where no arm's outcome varies, it is as if one unit of each had the other arm's.
        total_df = sum(site.df for site in sites)
        return replace(sites[0], between=0.0, inside=outcome_sd**2 * 4 / (total_df + 4))
    df = np.array([site.df for site in measured])
    totals = np.array([site.between + site.inside for site in measured])
    total = np.average(totals, weights=[site.size.sum() for site in measured])
    clustered = np.array([site.clustered for site in measured])
    correlation = 0.0
    if clustered.any():
        correlation = np.average(
            np.array([site.between for site in measured]) / totals, weights=df * clustered
        )
    return replace(sites[0], between=total * correlation, inside=total * (1 - correlation))
