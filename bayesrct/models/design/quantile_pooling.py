"""Quantile effects across sites: their mean over the population of sites, each site's own, and a new site's.

At each level, the sites that lie outside a spike are pooled in outcome units. Those inside one have an effect that is
known. A site is shrunk on the scale of its ranks, and its outcomes are read afterwards, so each keeps its spikes.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from bayesrct.design_based.quantiles import Comparison, Support
from bayesrct.design_based.random_errors import correlated_normals, correlation_of
from bayesrct.design_based.variance import pool_variances
from bayesrct.models.design.pooling import Pooled, SitePriors, draw_means, pool
from bayesrct.models.design.site_quantiles import OwnQuantiles

Arms = tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True)
class PooledQuantiles:
    """One treated arm's comparisons in the sites that have them. Draws are (draw, level), and others (site, level).

    `shares` are draws of the sites' shares of the population. Those `outside` a spike have the sampling `variance`,
    and effects around `outside_mean`, with a hierarchy of `priors` for each level. `mean` and `sd` are over all sites.
    """

    sites: list[OwnQuantiles]
    shares: np.ndarray
    outside: np.ndarray
    variance: np.ndarray
    outside_mean: np.ndarray
    priors: list[SitePriors]
    correlation: np.ndarray
    mean: np.ndarray
    sd: np.ndarray
    support: Support

    @classmethod
    def of(
        cls, comparisons: list[Comparison], weights: np.ndarray, levels: np.ndarray, rng: np.random.Generator
    ) -> "PooledQuantiles":
        """`weights` are the sites' own in the design-based mean."""
        sites = [OwnQuantiles.of(comparison, levels) for comparison in comparisons]
        count = len(sites[0].gap)
        weights = weights / weights.sum()
        estimates = np.array([site.estimate for site in sites])
        outside = np.array([(site.movable > 0) & (site.scale > 0) for site in sites])
        # Where no site is outside the spike, those that might be are stood in for below.
        variance = np.full(estimates.shape, np.inf)
        pooled = {}
        for level in np.flatnonzero(outside.any(axis=0)):
            own = outside[:, level]
            variance[own, level], pooled[level] = _pool_level([sites[at] for at in np.flatnonzero(own)], levels, level)

        errors = sum(weight * site.errors for weight, site in zip(weights, sites, strict=True))
        pulls = weights[:, None] * (estimates - weights @ estimates)
        correlation = correlation_of(np.transpose(errors) @ errors / count + pulls.T @ pulls)
        outside_mean = np.zeros((count, len(levels)))
        if pooled:
            known = list(pooled)
            outside_mean[:, known] = draw_means(list(pooled.values()), correlation[np.ix_(known, known)], count, rng)

        # The Bayesian bootstrap (Rubin 1981), since control outcomes and spikes are far from normal between sites.
        shares = rng.dirichlet(len(sites) * weights, count)
        inside = np.where(outside, 0.0, estimates)
        share_outside = shares @ outside
        priors = []
        for level in range(len(levels)):
            if level in pooled:
                priors.append(pooled[level].site_priors(outside_mean[:, level], rng))
                continue
            # As many sites again might hold some that are outside, under a uniform prior on their share.
            share_outside[:, level] = rng.binomial(len(sites), rng.beta(1, len(sites) + 1, count)) / len(sites)
            outside_mean[:, level] = inside[:, level].mean() + _step_out(sites, levels[level]) * rng.normal(size=count)
            priors.append(SitePriors(np.zeros(count), *np.empty((2, count, 0))))

        of_inside = np.divide(
            1 - share_outside, shares @ ~outside, out=np.zeros(outside_mean.shape), where=~outside.all(0)
        )
        mean = share_outside * outside_mean + of_inside * (shares @ inside)
        outside_sd = np.column_stack([prior.sd for prior in priors])
        square = share_outside * (outside_mean**2 + outside_sd**2) + of_inside * (shares @ inside**2)
        sd = np.sqrt(np.maximum(square - mean**2, 0))
        support = comparisons[0].control.support
        return cls(sites, shares, outside, variance, outside_mean, priors, correlation, mean, sd, support)

    def average(self) -> Arms:
        """Draws of each arm's quantiles, averaged over the population of sites."""
        control = np.zeros(self.mean.shape)
        for share, site in zip(self.shares.T, self.sites, strict=True):
            control += share[:, None] * site.control
        return _without_crossing(control, self.mean, self.support)

    def new_site(self, rng: np.random.Generator) -> Arms:
        """Draws of each arm's quantiles in a new site, which has the control outcomes and spikes of one of these."""
        count = len(self.mean)
        model_site = rng.integers(len(self.sites), size=count)
        control, effect = np.empty((2, *self.mean.shape))
        for at, site in enumerate(self.sites):
            control[model_site == at] = site.control[model_site == at]
            effect[model_site == at] = site.effect[model_site == at]
        # Laplace's rule of succession gives the chance of leaving a spike that holds every site.
        is_unlike_all = rng.random((count, 1)) < 1 / (len(self.sites) + 2)
        is_outside = self.outside[model_site] | (is_unlike_all & ~self.outside.any(axis=0))
        sd = np.column_stack([prior.sd for prior in self.priors])
        of_outside = self.outside_mean + sd * correlated_normals(self.correlation, count, rng)
        return _without_crossing(control, np.where(is_outside, of_outside, effect), self.support)

    def each_site(self, rng: np.random.Generator) -> tuple[list[Comparison], np.ndarray]:
        """The sites' comparisons after partial pooling, and their pooling factors as (site, level)."""
        places = self.outside.cumsum(axis=0) - 1
        comparisons = []
        factors = []
        for at, site in enumerate(self.sites):
            centre, between, shrinkage = np.zeros((3, *self.mean.shape))
            # A site that alone is outside a spike has no other to learn from.
            for level in np.flatnonzero(self.outside[at] & (self.outside.sum(axis=0) > 1)):
                centre[:, level] = self.priors[level].centre[:, places[at, level]]
                between[:, level] = self.priors[level].variance[:, places[at, level]]
                variance = self.variance[at, level]
                shrinkage[:, level] = site.movable[level] * variance / (variance + between[:, level])
            # Moving each draw towards one from the prior gives a draw from the posterior.
            from_prior = site.gap_at(centre + np.sqrt(between) * correlated_normals(self.correlation, len(centre), rng))
            comparisons.append(site.moved(shrinkage * (from_prior - site.gap)))
            factors.append(shrinkage.mean(axis=0))
        return comparisons, np.array(factors)


def _pool_level(sites: list[OwnQuantiles], levels: np.ndarray, level: int) -> tuple[np.ndarray, Pooled]:
    """The variances of these sites' effects at one level, and their hierarchy."""
    # With few clusters the ranks' errors have long tails, so their SD is read from their middle.
    gap_sd = np.array([np.ptp(np.quantile(site.gap[:, level], special.ndtr([-1, 1]))) / 2 for site in sites]).clip(
        1e-12
    )
    # How fast outcomes rise with rank. At the edge of a spike the effect barely varies, which does not make it certain.
    rise = np.array([site.errors[:, level].std() for site in sites]) / gap_sd
    rise = np.maximum(rise, [(1 - site.movable[level]) * site.scale[level] / 2 for site in sites])
    # It is read from the units within 1.6 errors of each arm's rank, and its square has half their degrees of freedom.
    df = 1.6 * np.sqrt(8) * levels[level] * (1 - levels[level]) / gap_sd
    typical = np.mean(rise**2)
    rise = np.sqrt(typical * pool_variances(rise**2 / typical, df, np.zeros(len(df))))
    variance = (rise * gap_sd) ** 2
    return variance, pool(np.array([site.estimate[level] for site in sites]), variance, outcome_sd=rise)


def _step_out(sites: list[OwnQuantiles], level: float) -> float:
    """How far from a spike the outcomes that are not in it typically lie."""
    arms = [arm for site in sites for arm in (site.comparison.control, site.comparison.treated)]
    distances = np.concatenate([np.abs(arm.values - arm.at(np.array([level]))) for arm in arms])
    return float(np.median(distances[distances > 0])) if distances.any() else 0.0


def _without_crossing(control: np.ndarray, effect: np.ndarray, support: Support) -> Arms:
    """Each arm's quantiles, as near to the control's and to these effects as they can be without crossing.

    The levels with the surest effects are fixed first, so that a zero inside a spike stays. The control's quantiles
    give way before an effect does.
    """
    count, levels = control.shape
    # A further column at each end holds the outcome's limit.
    arms = np.empty((2, count, levels + 2))
    arms[..., 0] = support.floor
    arms[..., -1] = support.ceiling
    fixed = np.array([0, levels + 1])
    for level in np.argsort(effect.std(axis=0), kind="stable"):
        place = np.searchsorted(fixed, level + 1)
        lowest_control, lowest_treated = arms[..., fixed[place - 1]]
        highest_control, highest_treated = arms[..., fixed[place]]
        own = effect[:, level].clip(lowest_treated - highest_control, highest_treated - lowest_control)
        base = control[:, level].clip(lowest_treated - own, highest_treated - own).clip(lowest_control, highest_control)
        arms[0, :, level + 1] = base
        arms[1, :, level + 1] = (base + own).clip(lowest_treated, highest_treated)
        fixed = np.insert(fixed, place, level + 1)
    return arms[0, :, 1:-1], arms[1, :, 1:-1]
