"""Quantile effects across sites: their mean over the population of sites, each site's own, and a new site's.

The mean is that of the sites' own effects at each level, in outcome units. A site is shrunk on the scale of its ranks,
and its outcomes are read afterwards. So sites of any scale can learn from each other, and each keeps its spikes.
"""

from dataclasses import dataclass

import numpy as np

from bayesrct.design_based.quantiles import Comparison, Support
from bayesrct.models.design.model import CAUTION
from bayesrct.models.design.site_quantiles import OwnQuantiles
from bayesrct.models.design.site_scatter import SD_GRID, Population, draw_from_grid
from bayesrct.models.scales import sd_of_effects

Arms = tuple[np.ndarray, np.ndarray]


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
            errors += weight * site.errors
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
        se = np.maximum([site.errors.std(axis=0) for site in sites] / scale, [site.gap_sd / 2 for site in sites])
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
