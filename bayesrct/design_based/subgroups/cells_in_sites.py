"""How far each subgroup's effect lies from its site's average effect, pooled over the sites.

The fit has already pooled the sites' averages, on all their units. Adding these departures to its
draws keeps the subgroups in agreement with them.
"""

from dataclasses import dataclass

import numpy as np

from bayesrct.design_based.pooling import Pooled, draw_means, pool
from bayesrct.design_based.random_errors import correlated_normals, correlation_of
from bayesrct.design_based.regression.variance import pool_variances
from bayesrct.design_based.subgroups.local_effects import LocalEffects, Moments


@dataclass(frozen=True)
class CellsInSites:
    """The sites' estimates of each identified cell's departure, as (cell, site), and the hierarchy
    of each cell.

    `variance` is infinite where a site has no estimate. `correlation` is that of the cells' means.
    """

    estimate: np.ndarray
    variance: np.ndarray
    pooled: list[Pooled]
    correlation: np.ndarray

    @classmethod
    def of(cls, effects: LocalEffects) -> "CellsInSites":
        """For a basis of dummies."""
        sites = [_SiteCells.of(effects, site) for site in effects.sites]
        estimate, robust, df, excess = (
            np.column_stack([getattr(site, name) for site in sites])
            for name in ("estimate", "robust", "df", "excess")
        )
        alike = np.column_stack([np.diag(site.alike) for site in sites])
        outcome_sd = np.array([site.outcome_sd for site in sites])
        variance = np.full(estimate.shape, np.inf)
        pooled = []
        for cell, seen in enumerate(np.column_stack([site.seen for site in sites])):
            # A site's cell is often too small to show its own variance.
            own = (robust[cell, seen] / alike[cell, seen]).round(14)
            relative = np.ones(len(sites))
            relative[seen] = pool_variances(own, df[cell, seen], excess[cell, seen])
            variance[cell, seen] = (alike[cell] * relative)[seen]
            # The slope is on the SD that sets the weights, or it could not undo their bias.
            pooled.append(pool(estimate[cell], variance[cell], outcome_sd * np.sqrt(relative)))

        weights = np.array([one.weights for one in pooled])
        pulls = weights * (estimate - (weights * estimate).sum(axis=1, keepdims=True))
        sampling = sum(
            np.outer(own, own) * site.alike for own, site in zip(weights.T, sites, strict=True)
        )
        return cls(estimate, variance, pooled, correlation_of(sampling + pulls @ pulls.T))

    def means(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Draws of the departures in the population of sites, as (draw, cell)."""
        return draw_means(self.pooled, self.correlation, count, rng)

    def given(
        self, means: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Given draws of those: draws of the departures' SD between sites, and of them
        in a new site and in each.
        """
        priors = [
            pooled.site_priors(mean, rng) for pooled, mean in zip(self.pooled, means.T, strict=True)
        ]
        sd = np.column_stack([prior.sd for prior in priors])
        centre = np.stack([prior.centre for prior in priors], axis=1)
        between = np.stack([prior.variance for prior in priors], axis=1)
        own_share = between / (between + self.variance)
        sites = centre + own_share * (self.estimate - centre)
        sites += np.sqrt((1 - own_share) * between) * rng.standard_normal(sites.shape)
        return sd, means + sd * correlated_normals(self.correlation, len(means), rng), sites


@dataclass(frozen=True)
class _SiteCells:
    """One site's departures, their `robust` variances, and their covariance if its
    outcomes vary `alike` everywhere.
    """

    seen: np.ndarray
    estimate: np.ndarray
    robust: np.ndarray
    alike: np.ndarray
    df: np.ndarray
    excess: np.ndarray
    outcome_sd: float

    @classmethod
    def of(cls, effects: LocalEffects, site: Moments) -> "_SiteCells":
        regression = site.regression
        arms = np.nonzero(effects.identified)[0]
        weight = np.diagonal(site.gram, axis1=1, axis2=2)[effects.identified]
        seen = weight > 0
        of_cells = site.influence[:, effects.identified] / np.where(seen, weight, 1.0)
        averages = np.nan_to_num(
            np.hstack([regression.average(arm + 1) for arm in range(len(site.gram))])
        )
        influence = seen * (of_cells - averages[:, arms])

        found = regression.estimates(influence)
        components = effects.components(regression)
        # A site's only cell departs from it by exactly nothing, which is known to a small part of
        # the cell's error.
        alike = components.covariance(influence) + 1e-6 * components.covariance(of_cells)
        return cls(
            seen=seen,
            estimate=np.nan_to_num(found.value),
            robust=np.nan_to_num(found.se) ** 2,
            alike=alike,
            df=found.df,
            excess=np.fmax(components.relative_variance(influence) - 2 / found.df, 0),
            outcome_sd=float(np.sqrt(components.between + components.inside)),
        )
