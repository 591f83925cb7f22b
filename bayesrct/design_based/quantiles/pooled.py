"""Quantile effects across sites: their mean over the population of sites, each site's own, and a
new site's.

At each level, a site's effect is a shift in rank times how fast its outcomes rise with their rank.
The shifts are pooled, since in the tails those rises differ manyfold between sites. A site inside a
spike has an effect that is known. Each site is shrunk on the scale of its ranks, and its outcomes
are read afterwards, so it keeps its spikes.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from bayesrct.design_based.pooling import Pooled, SitePriors, draw_means, pool
from bayesrct.design_based.quantiles.arms import Comparison, Support
from bayesrct.design_based.quantiles.sites import OwnQuantiles
from bayesrct.design_based.random_errors import correlated_normals, correlation_of
from bayesrct.design_based.regression.variance import pool_variances

Arms = tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True)
class _Level:
    """The sites that are outside any spike at one level.

    Their effects are their shifts times their `rise`.
    """

    sites: np.ndarray
    rise: np.ndarray
    shift: np.ndarray
    variance: np.ndarray
    pooled: Pooled

    @classmethod
    def of(
        cls, all_sites: list[OwnQuantiles], outside: np.ndarray, level: int, rank: float
    ) -> "_Level":
        places = np.flatnonzero(outside)
        sites = [all_sites[at] for at in places]
        # With few clusters the ranks' errors have long tails, so their SD is read from their
        # middle.
        gap_sd = np.array(
            [np.ptp(np.quantile(site.gap[:, level], special.ndtr([-1, 1]))) / 2 for site in sites]
        )
        gap_sd = gap_sd.clip(min=1e-12)
        # At the edge of a spike the effect barely varies, which does not make it certain.
        rise = np.array([site.errors[:, level].std() for site in sites]) / gap_sd
        least = [(1 - site.movable[level]) * site.scale[level] / 2 for site in sites]
        rise = np.maximum(rise, least).clip(min=1e-300)
        # It is read from the units within 1.6 errors of each arm's rank. Its square has half their
        # degrees of freedom.
        df = 1.6 * np.sqrt(8) * rank * (1 - rank) / gap_sd
        typical = np.mean(rise**2)
        rise = np.sqrt(typical * pool_variances(rise**2 / typical, df, np.zeros(len(df))))
        shift = np.array([site.estimate[level] for site in sites]) / rise
        return cls(places, rise, shift, gap_sd**2, pool(shift, gap_sd**2, outcome_sd=rise))

    def effects(self, mean: np.ndarray, prior: SitePriors, rng: np.random.Generator) -> np.ndarray:
        """Draws of the effect in the population's sites that are like each of these,
        given the shifts' `mean`.
        """
        own_share = prior.variance / (prior.variance + self.variance)
        shifts = prior.centre + own_share * (self.shift - prior.centre)
        shifts += np.sqrt(own_share * self.variance) * rng.standard_normal(shifts.shape)
        return self.rise * (shifts - shifts.mean(axis=1, keepdims=True) + mean[:, None])


@dataclass(frozen=True)
class PooledQuantiles:
    """One treated arm's comparisons in the sites that have them. Draws are (draw, level).

    `shares` are draws of the sites' shares of the population. A level where some site is outside a
    spike has an entry in `levels`, with draws of its `priors`. At the others, a site outside would
    have the effect `beyond`. `mean` and `sd` are those of the effect over all sites.
    """

    sites: list[OwnQuantiles]
    shares: np.ndarray
    levels: dict[int, _Level]
    priors: dict[int, SitePriors]
    beyond: np.ndarray
    correlation: np.ndarray
    mean: np.ndarray
    sd: np.ndarray
    support: Support

    @classmethod
    def of(
        cls, comparisons: list[Comparison], ranks: np.ndarray, rng: np.random.Generator
    ) -> "PooledQuantiles":
        """At these quantiles."""
        sites = [OwnQuantiles.of(comparison, ranks) for comparison in comparisons]
        count = len(sites[0].gap)
        estimates = np.array([site.estimate for site in sites])
        outside = np.array([(site.movable > 0) & (site.scale > 0) for site in sites])
        known = np.flatnonzero(outside.any(axis=0))
        levels = {at: _Level.of(sites, outside[:, at], at, ranks[at]) for at in known.tolist()}

        pulls = np.zeros(estimates.shape)
        for at, level in levels.items():
            pulls[level.sites, at] = level.shift - level.shift.mean()
        errors = np.sum([site.gap for site in sites], axis=0)
        correlation = correlation_of(errors.T @ errors / count + pulls.T @ pulls)
        mean_shift, beyond, mean, square = np.zeros((4, count, len(ranks)))
        if levels:
            pooled = [level.pooled for level in levels.values()]
            mean_shift[:, known] = draw_means(pooled, correlation[np.ix_(known, known)], count, rng)

        # The Bayesian bootstrap (Rubin 1981), since the sites' scales and spikes are far from
        # normal.
        shares = rng.dirichlet(np.ones(len(sites)), count)
        priors = {}
        for at, rank in enumerate(ranks):
            effects = np.tile(estimates[:, at], (count, 1))
            if at in levels:
                priors[at] = levels[at].pooled.site_priors(mean_shift[:, at], rng)
                effects[:, levels[at].sites] = levels[at].effects(
                    mean_shift[:, at], priors[at], rng
                )
            mean[:, at] = np.vecdot(shares, effects)
            square[:, at] = np.vecdot(shares, effects**2)
            if at not in levels:
                # As many sites again might hold some that are outside, under a uniform prior on
                # their share.
                share = rng.binomial(len(sites), rng.beta(1, len(sites) + 1, count)) / len(sites)
                beyond[:, at] = _step_out(sites, rank) * rng.standard_normal(count)
                mean[:, at] += share * beyond[:, at]
                square[:, at] += share * beyond[:, at] ** 2
        sd = np.sqrt(np.maximum(square - mean**2, 0) * len(sites) / max(len(sites) - 1, 1))
        support = comparisons[0].control.support
        return cls(sites, shares, levels, priors, beyond, correlation, mean, sd, support)

    def average(self) -> Arms:
        """Draws of each arm's quantiles, averaged over the population of sites."""
        control = np.zeros(self.mean.shape)
        for share, site in zip(self.shares.T, self.sites, strict=True):
            control += share[:, None] * site.control
        return _without_crossing(control, self.mean, self.support)

    def new_site(self, rng: np.random.Generator) -> Arms:
        """Draws of each arm's quantiles in a new site, which has the control outcomes
        and spikes of one of these.
        """
        count = len(self.mean)
        like = rng.integers(len(self.sites), size=count)
        control, effect = np.empty((2, *self.mean.shape))
        for at, site in enumerate(self.sites):
            control[like == at] = site.control[like == at]
            effect[like == at] = site.effect[like == at]
        # Laplace's rule of succession gives the chance of leaving a spike that holds every site.
        effect += self.beyond * (rng.random((count, 1)) < 1 / (len(self.sites) + 2))
        normals = correlated_normals(self.correlation, count, rng)
        for at, level in self.levels.items():
            draws = np.flatnonzero(np.isin(like, level.sites))
            places = np.searchsorted(level.sites, like[draws])
            prior = self.priors[at]
            shift = (
                prior.centre[draws, places]
                + np.sqrt(prior.variance[draws, places]) * normals[draws, at]
            )
            effect[draws, at] = level.rise[places] * shift
        return _without_crossing(control, effect, self.support)

    def each_site(self, rng: np.random.Generator) -> tuple[list[Comparison], np.ndarray]:
        """The sites' comparisons after partial pooling, and their pooling factors as
        (site, level).
        """
        comparisons = []
        factors = []
        for number, site in enumerate(self.sites):
            from_prior, shrinkage = np.zeros((2, *self.mean.shape))
            normals = correlated_normals(self.correlation, len(self.mean), rng)
            for at, level in self.levels.items():
                # A site that alone is outside a spike has no other to learn from.
                if number in level.sites and len(level.sites) > 1:
                    place = np.searchsorted(level.sites, number)
                    between = self.priors[at].variance[:, place]
                    shift = self.priors[at].centre[:, place] + np.sqrt(between) * normals[:, at]
                    from_prior[:, at] = level.rise[place] * shift
                    shrinkage[:, at] = (
                        site.movable[at] * level.variance[place] / (level.variance[place] + between)
                    )
            # Moving each draw towards one from the prior gives a draw from the posterior.
            comparisons.append(site.moved(shrinkage * (site.gap_at(from_prior) - site.gap)))
            factors.append(shrinkage.mean(axis=0))
        return comparisons, np.array(factors)


def _step_out(sites: list[OwnQuantiles], level: float) -> float:
    """How far from a spike the outcomes that are not in it typically lie."""
    arms = [arm for site in sites for arm in (site.comparison.control, site.comparison.treated)]
    distances = np.concatenate([np.abs(arm.values - arm.at(np.array([level]))) for arm in arms])
    return float(np.median(distances[distances > 0])) if distances.any() else 0.0


def _without_crossing(control: np.ndarray, effect: np.ndarray, support: Support) -> Arms:
    """Each arm's quantiles, as near to the control's and to these effects as they can be without
    crossing.

    The levels with the surest effects are fixed first, so that a zero inside a spike stays. The
    control's quantiles give way before an effect does.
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
        own = effect[:, level].clip(
            lowest_treated - highest_control, highest_treated - lowest_control
        )
        base = (
            control[:, level]
            .clip(lowest_treated - own, highest_treated - own)
            .clip(lowest_control, highest_control)
        )
        arms[0, :, level + 1] = base
        arms[1, :, level + 1] = (base + own).clip(lowest_treated, highest_treated)
        fixed = np.insert(fixed, place, level + 1)
    return arms[0, :, 1:-1], arms[1, :, 1:-1]
