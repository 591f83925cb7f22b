"""Quantile effects across sites: their mean over the population of sites, each site's own, and a new site's.

The mean is that of the sites' own effects at each level, in outcome units. A site is shrunk on the scale of its ranks,
and its outcomes are read afterwards. So sites of any scale can learn from each other, and each keeps its spikes.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import special

from bayesrct.design_based.quantiles import Comparison, SortedOutcomes, Support
from bayesrct.models.design.model import CAUTION
from bayesrct.models.design.site_scatter import SD_GRID, Population, draw_from_grid
from bayesrct.models.scales import sd_of_effects

# How many standard errors out a site's draws are read: for its error, and for its bias, which one large outcome upsets.
_REACH_FOR_ERROR = 1.6
_REACH_FOR_BIAS = 1.0
# A site's scale at a level is measured over ranks within this multiple of level x (1 - level).
_WINDOW = 0.5

Arms = tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True)
class OwnQuantiles:
    """One site alone. The arrays run along levels, after any axis of draws.

    Attributes
    ----------
    scale
        How fast its outcomes rise with their rank. An effect over this is a shift in rank.
    movable
        The share of its draws that differ from the middle one. It is zero inside a spike, which hides any shift.
    gap
        Draws of the error of the treated arm's rank less that of the control's.
    """

    comparison: Comparison
    control: np.ndarray
    effect: np.ndarray
    estimate: np.ndarray
    se: np.ndarray
    scale: np.ndarray
    movable: np.ndarray
    gap: np.ndarray

    @classmethod
    def of(cls, comparison: Comparison, levels: np.ndarray) -> "OwnQuantiles":
        """Summarise a site's draws."""
        control, treated = comparison.quantiles()
        effect = treated - control
        gap = comparison.treated_ranks - comparison.control_ranks
        gap = gap - gap.mean(axis=0)
        window = np.hypot(_WINDOW * levels * (1 - levels), gap.std(axis=0) / 2)
        rises = [arm.at(levels + window) - arm.at(levels - window) for arm in (comparison.control, comparison.treated)]
        control_estimate = unbiased_quantiles(comparison.control, comparison.control_ranks, levels, comparison.df)
        treated_estimate = unbiased_quantiles(comparison.treated, comparison.treated_ranks, levels, comparison.df)
        return cls(
            comparison=comparison,
            control=control,
            effect=effect,
            estimate=treated_estimate - control_estimate,
            se=_parabola(effect, comparison.df, _REACH_FOR_ERROR)[1],
            scale=np.mean(rises, axis=0) / (2 * window),
            movable=(effect != np.quantile(effect, 0.5, axis=0, method="nearest")).mean(axis=0),
            gap=gap,
        )

    @cached_property
    def gap_sd(self) -> np.ndarray:
        """The SD of `gap`, which is above zero so as to be divided by."""
        return np.maximum(self.gap.std(axis=0), 1e-12)

    def gap_at(self, effects: np.ndarray) -> np.ndarray:
        """The gap at which this site would show each of these effects, (draw, level): that of the same rank."""
        gaps = np.empty(effects.shape)
        for level, ordered in enumerate(np.sort(self.gap, axis=0).T):
            values, counts = np.unique(self.effect[:, level], return_counts=True)
            middles = (counts.cumsum() - counts / 2).astype(int)
            gaps[:, level] = np.interp(effects[:, level], values, ordered[middles])
        return gaps

    def moved(self, change: np.ndarray) -> Comparison:
        """The comparison with `change` added to each draw's gap. The arm whose rank is less certain moves more."""
        comparison = self.comparison
        treated_part = (comparison.treated_ranks * self.gap).mean(axis=0) / self.gap_sd**2
        return replace(
            comparison,
            treated_ranks=comparison.treated_ranks + treated_part * change,
            control_ranks=comparison.control_ranks - (1 - treated_part) * change,
        )


def unbiased_quantiles(outcomes: SortedOutcomes, ranks: np.ndarray, levels: np.ndarray, df: float) -> np.ndarray:
    """An arm's quantiles, without the two biases of a small sample's, which would not fall as sites are added up.

    Its rank errs, which adds to the quantile wherever the outcomes bend upwards. And its rank lies too near the middle:
    the kth of n units is on average at k / (n + 1).
    """
    centre, se, bend = _parabola(outcomes.at(ranks), df, _REACH_FOR_BIAS)
    _, se_of_rank, _ = _parabola(ranks, df, _REACH_FOR_BIAS)
    towards_middle = se * se_of_rank * (0.5 - levels) / (levels * (1 - levels))
    return centre - bend - towards_middle


def _parabola(draws: np.ndarray, df: float, reach: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The value, slope and bend of each column of draws, as a function of the Student's t that has the same rank."""
    scores = np.linspace(-reach, reach, 33)
    ordered = np.sort(draws, axis=0)[(special.stdtr(df, scores) * len(draws)).astype(int)]
    # Taking the median out first leaves a spike's value exact.
    median = ordered[len(ordered) // 2]
    centre, slope, bend = np.polynomial.polynomial.polyfit(scores, ordered - median, deg=2)
    return median + centre, slope, bend


@dataclass(frozen=True)
class PooledQuantiles:
    """One treated arm's comparisons in the sites that have them, with those sites' `weights` in the mean."""

    sites: list[OwnQuantiles]
    weights: np.ndarray
    population: Population
    support: Support

    @classmethod
    def of(
        cls, comparisons: list[Comparison], weights: np.ndarray, levels: np.ndarray, rng: np.random.Generator
    ) -> "PooledQuantiles":
        """Find the population's mean and SD."""
        sites = [OwnQuantiles.of(comparison, levels) for comparison in comparisons]
        weights = weights / weights.sum()
        estimates = np.array([site.estimate for site in sites])
        mean = weights @ estimates
        errors = np.zeros(sites[0].gap.shape)
        for weight, site in zip(weights, sites, strict=True):
            errors += weight * site.se * site.gap / site.gap_sd
        odds = np.divide(weights, 1 - weights, out=np.zeros(len(weights)), where=weights < 1)
        population = Population.of(
            mean,
            errors=errors,
            weights=np.broadcast_to(weights[:, None], estimates.shape),
            pulls=odds[:, None] * (estimates - mean),
            rng=rng,
        )
        return cls(sites=sites, weights=weights, population=population, support=comparisons[0].control.support)

    def average(self, rng: np.random.Generator) -> Arms:
        """Draws of each arm's quantiles, averaged over the population of sites."""
        # The Bayesian bootstrap (Rubin 1981), since control outcomes are far from normal between sites.
        shares = rng.dirichlet(len(self.sites) * self.weights, len(self.population.mean))
        control = np.zeros(self.population.mean.shape)
        for share, site in zip(shares.T, self.sites, strict=True):
            control += share[:, None] * site.control
        return _without_crossing(control, self.population.mean, self.support)

    def new_site(self, rng: np.random.Generator) -> Arms:
        """Draws of each arm's quantiles in a new site, which has the control outcomes and spikes of one of these."""
        population = self.population
        model_site = rng.integers(len(self.sites), size=len(population.mean))
        control = np.empty(population.mean.shape)
        in_spike = np.empty(control.shape, dtype=bool)
        for at, site in enumerate(self.sites):
            control[model_site == at] = site.control[model_site == at]
            in_spike[model_site == at] = site.effect[model_site == at] == 0
        # The sites outside a spike make up the whole of the mean and of the variance.
        outside = np.maximum(1 - in_spike.mean(axis=0), 1 / len(control))
        effect = population.mean / outside + population.sd / np.sqrt(outside) * population.normals(rng)
        return _without_crossing(control, np.where(in_spike, 0.0, effect), self.support)

    def each_site(self, rng: np.random.Generator) -> tuple[list[Comparison], np.ndarray]:
        """The sites' comparisons after partial pooling, and their pooling factors as (site, level)."""
        shifts = _Shifts.of(self.sites)
        mean, sd = shifts.draw_population(self.population, rng)
        comparisons = []
        factors = []
        for site, variance, movable in zip(self.sites, shifts.variance, shifts.movable, strict=True):
            # Moving each draw towards one from the prior gives a draw from the posterior.
            from_prior = site.gap_at(site.scale * (mean + CAUTION * sd * self.population.normals(rng)))
            shrinkage = movable * variance / (variance + (CAUTION * sd) ** 2)
            comparisons.append(site.moved(shrinkage * (from_prior - site.gap)))
            factors.append(movable * (variance / (variance + sd**2)).mean(axis=0))
        return comparisons, np.array(factors)


@dataclass(frozen=True)
class _Shifts:
    """The sites' effects as shifts in rank, which are normal between sites. Each array is (site, level)."""

    value: np.ndarray
    variance: np.ndarray
    movable: np.ndarray

    @classmethod
    def of(cls, sites: list[OwnQuantiles]) -> "_Shifts":
        scale = np.array([site.scale for site in sites])
        movable = np.array([site.movable for site in sites]) * (scale > 0)
        scale = np.where(scale > 0, scale, np.inf)
        # At the edge of a spike the effect barely varies, which does not make the shift certain.
        se = np.maximum([site.se for site in sites] / scale, [site.gap_sd / 2 for site in sites])
        # A site that alone is outside a spike has no other to learn from.
        movable *= np.count_nonzero(movable, axis=0) > 1
        # Medians are less noisy than the unbiased estimates, which matters more to one site.
        medians = np.array([np.median(site.effect, axis=0) for site in sites])
        return cls(value=medians / scale, variance=se**2, movable=movable)

    def draw_population(self, population: Population, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Draws of the shifts' mean and SD, as (draw, level). A site counts as far as it is movable."""
        counted = np.where(self.movable.any(axis=0), self.movable, 1.0)
        values = np.where(counted > 0, self.value, np.nan)
        typical = [sd_of_effects(*level) for level in zip(values.T, np.sqrt(self.variance).T, strict=True)]
        grid = SD_GRID[:, None] * typical

        mean, precision = self._given(grid, counted)
        log_likelihood = -np.log(precision) / 2
        for value, variance, weight in zip(self.value, self.variance, counted, strict=True):
            total = variance + grid**2
            log_likelihood -= weight * (np.log(total) + (value - mean) ** 2 / total) / 2
        sd = draw_from_grid(grid, log_likelihood, population.correlation, len(population.mean), rng)
        mean, precision = self._given(sd, counted)
        return mean + population.normals(rng) / np.sqrt(precision), sd

    def _given(self, sd: np.ndarray, counted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The estimate of the shifts' mean, and its precision, for each of these SDs."""
        precision = np.zeros(sd.shape)
        total = np.zeros(sd.shape)
        for value, variance, weight in zip(self.value, self.variance, counted, strict=True):
            own = weight / (variance + sd**2)
            precision += own
            total += own * value
        return total / precision, precision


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
