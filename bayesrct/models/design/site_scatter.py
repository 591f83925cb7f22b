"""The population of sites, for many effects at once: those at several quantiles, or in several subgroups.

As in the design model, the population's mean is informed by a weighted mean of the sites, whose weights owe nothing to
which sites had large outcomes. How the sites scatter around it tells of their SD, whose posterior is found on a grid.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from bayesrct.design_based.random_errors import correlated_normals, correlation_of
from bayesrct.models.design.estimates import Analysis, stack_estimates
from bayesrct.models.design.site_weights import weights_by_site
from bayesrct.models.sample import Sample
from bayesrct.models.scales import widening_for_few_sites
from bayesrct.models.specification import Specification

# Equally likely multiples of an SD's scale, under the design model's half t with three degrees of freedom.
SD_GRID = special.stdtrit(3, 0.5 + (np.arange(200) + 0.5) / 400)
# Few sites say little of how their effects go together, so the errors' correlations count as this many further sites.
PRIOR_SITES = 3


def weights_of_sites(spec: Specification) -> np.ndarray:
    """Each site's weight in each average effect, as (site, treated arm). A trial without sites is one site."""
    arms = range(1, len(spec.arms))
    if spec.site_term is None:
        return np.ones((1, len(arms)))
    design = spec.design
    if design is None:
        analysis = Analysis(Sample.of(spec))
        design = stack_estimates(analysis, analysis.site_estimates())
    return np.column_stack([weights_by_site(design, arm, len(spec.site_term.group)) for arm in arms])


@dataclass(frozen=True)
class Population:
    """Draws of the mean and of the SD between sites, as (draw, effect), and the effects' correlations between sites."""

    mean: np.ndarray
    sd: np.ndarray
    correlation: np.ndarray

    @classmethod
    def of(
        cls,
        estimate: np.ndarray,
        *,
        errors: np.ndarray,
        weights: np.ndarray,
        pulls: np.ndarray,
        rng: np.random.Generator,
    ) -> "Population":
        """From the weighted mean of the sites' estimates, and draws of the `errors` that it has from theirs.

        `weights` and `pulls` are (site, effect): each site's weight in the mean, and how far the mean would fall
        without that site.
        """
        count = len(errors)
        concentration = (weights**2).sum(axis=0)
        # A site's distance from the mean is smaller for its own part in that mean, which this undoes as HC2 does.
        left = 1 - 2 * weights + concentration
        scores = pulls * (1 - weights) / np.sqrt(np.maximum(left, 1e-12))
        scatter = (scores**2).sum(axis=0)
        sites = concentration**2 / (weights**4).sum(axis=0)
        df = np.where(np.count_nonzero(weights, axis=0) > 1, np.maximum(sites - 1, 1), 0)

        sampling = errors.T @ errors / count
        between = len(weights) - 1
        correlation = between * correlation_of(scores.T @ scores) + PRIOR_SITES * correlation_of(sampling)
        correlation /= between + PRIOR_SITES

        typical = np.sqrt((scatter + np.diag(sampling)) / concentration) * widening_for_few_sites(df + 1)
        grid = SD_GRID[:, None] * typical
        variance = np.where(typical > 0, np.diag(sampling) + concentration * grid**2, 1.0)
        sd = draw_from_grid(grid, -df / 2 * (np.log(variance) + scatter / variance), correlation, count, rng)
        luck_of_sites = np.sqrt(concentration) * sd * correlated_normals(correlation, count, rng)
        return cls(mean=estimate + errors + luck_of_sites, sd=sd, correlation=correlation)

    def normals(self, rng: np.random.Generator) -> np.ndarray:
        """A further site's distance from the mean in each draw, in SDs."""
        return correlated_normals(self.correlation, len(self.mean), rng)


def draw_from_grid(
    grid: np.ndarray, log_likelihood: np.ndarray, correlation: np.ndarray, count: int, rng: np.random.Generator
) -> np.ndarray:
    """Draws of each effect's SD from its column of the grid, for effects with this correlation between sites."""
    # The variances of normal variables have the square of their correlation.
    uniforms = special.ndtr(correlated_normals(correlation**2, count, rng))
    cumulative = special.softmax(log_likelihood, axis=0).cumsum(axis=0)
    draws = np.empty(uniforms.shape)
    for at in range(grid.shape[1]):
        draws[:, at] = grid[np.searchsorted(cumulative[:-1, at], uniforms[:, at]), at]
    return draws
