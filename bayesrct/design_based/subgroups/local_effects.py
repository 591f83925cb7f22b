"""Effects in the cells of several covariates, or along a curve, whatever moderators the formula
has.

The design's regression is given the further columns as moderators, and predicts each unit's effect.
Those predictions are projected on a *basis*: a dummy for each cell, or a spline. The coefficients
are the effects wanted.
"""

from dataclasses import dataclass, replace

import numpy as np

from bayesrct.design_based.analysis.benchmark import with_moderators
from bayesrct.design_based.analysis.design_weights import weights_by_site
from bayesrct.design_based.analysis.estimation import Analysis, design_estimates
from bayesrct.design_based.analysis.results import DesignEstimates
from bayesrct.design_based.analysis.sample import Sample
from bayesrct.design_based.estimates import MOST_DF
from bayesrct.design_based.pooling import draw_means, pool
from bayesrct.design_based.random_errors import correlation_of, student_errors
from bayesrct.design_based.regression.components import Components
from bayesrct.design_based.regression.effects import DesignRegression
from bayesrct.design_based.regression.variance import LEAST_POOLED_SHARE, ShrunkVariance
from bayesrct.design_based.subgroups.between_sites import BetweenSites


def without_moderators(sample: Sample) -> Sample:
    """The same rows without the formula's moderators, so that no unit is left out for a
    subgroup that lacks an arm.
    """
    kept = [at for at, column in enumerate(sample.columns) if column.role != "moderator"]
    plain = [at for at, column in enumerate(sample.site_columns) if not column.covariate]
    return replace(
        sample,
        columns=tuple(sample.columns[at] for at in kept),
        x=sample.x[:, kept],
        site_columns=tuple(sample.site_columns[at] for at in plain),
        z=sample.z[:, plain],
    )


def weights_of_sites(sample: Sample, design: DesignEstimates | None) -> np.ndarray:
    """Each site's design weight in each average effect, as (site, treated arm).

    A trial without sites is one site.
    """
    arms = range(1, len(sample.arms))
    if sample.site is None:
        return np.ones((1, len(arms)))
    design = design or design_estimates(sample)
    return np.column_stack([weights_by_site(design, arm, len(sample.site)) for arm in arms])


@dataclass(frozen=True)
class Moments:
    """One site's part in the projection.

    Attributes
    ----------
    gram
        The weighted cross-product of the basis, as (treated arm, column, column).
    sums
        The weighted sums of the predicted effects times each column, as (treated arm, column).
    influence
        That of those sums, as (row, treated arm, column).
    """

    regression: DesignRegression
    gram: np.ndarray
    sums: np.ndarray
    influence: np.ndarray

    @classmethod
    def of(
        cls, regression: DesignRegression, basis: np.ndarray, site_weights: np.ndarray
    ) -> "Moments":
        gram = np.zeros((len(site_weights), basis.shape[1], basis.shape[1]))
        influence = np.zeros((len(basis), *gram.shape[:2]))
        for at, site_weight in enumerate(site_weights):
            weights = regression.target_weights(at + 1)
            if weights.any():
                targets = site_weight * weights[:, None] / weights.sum() * basis
                gram[at] = targets.T @ basis
                influence[:, at] = regression.influence(at + 1, targets)
        sums = np.tensordot(regression.assignment.size * regression.y, influence, axes=1)
        return cls(regression=regression, gram=gram, sums=sums, influence=influence)


class LocalEffects:
    """The coefficients of `basis`, whose rows sum to one, or are zero for a unit that is left out.

    `moderators` are what each site's regression is given, and may be coarser than the basis in a
    small site. `estimate` and `identified` are (treated arm, column).
    """

    def __init__(
        self,
        sample: Sample,
        design: DesignEstimates | None,
        *,
        basis: np.ndarray,
        moderators: np.ndarray,
    ) -> None:
        self.sample = sample
        self._outcome_variance = self.sample.sd**2
        analysis = Analysis(
            with_moderators(without_moderators(self.sample), moderators), every_subgroup=True
        )
        self.sites = []
        by_site = weights_of_sites(sample, design)
        for rows, regression, weights in zip(
            analysis.rows, analysis.regressions, by_site, strict=True
        ):
            self.sites.append(Moments.of(regression, basis[rows], weights))
        self.gram = np.sum([site.gram for site in self.sites], axis=0)
        self.inverse = np.linalg.pinv(self.gram, rtol=1e-11, hermitian=True)
        self.identified = np.isclose(np.diagonal(self.inverse @ self.gram, axis1=1, axis2=2), 1)
        self.estimate = _times(self.inverse, np.sum([site.sums for site in self.sites], axis=0))

    @property
    def shares(self) -> np.ndarray:
        """Each coefficient's weight in the average effect."""
        return self.gram.sum(axis=-1)

    def covariance_with_averages(self) -> np.ndarray:
        """In a trial without sites: of the errors in the fit's own control mean and average
        effects, and then in the identified coefficients.
        """
        (site,) = self.sites
        (whole,) = Analysis(self.sample).regressions
        averages = [whole.average(arm) for arm in range(len(self.sample.arms))]
        influence = np.hstack([*averages, self._influence(site)])
        robust, alike = self._covariances(site.regression, influence)
        return robust + LEAST_POOLED_SHARE * alike

    def draws(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """As (draw, treated arm, column), with NaN for those not identified."""
        draws = np.full((count, *self.estimate.shape), np.nan)
        if self.sample.site is None:
            errors = self._errors_of_trial(count, rng)
            draws[:, self.identified] = self.estimate[self.identified] + errors
        else:
            draws[:, self.identified] = self._over_sites(count, rng)
        return draws

    def _influence(self, site: Moments) -> np.ndarray:
        """Of a site's rows on the identified coefficients."""
        return _times(self.inverse, site.influence)[:, self.identified]

    def _errors_of_trial(self, count: int, rng: np.random.Generator) -> np.ndarray:
        (site,) = self.sites
        regression = site.regression
        influence = self._influence(site)
        shortfall = regression.remaining_shortfall(influence)
        estimates = regression.estimates(influence).inflated(shortfall)
        components = self.components(regression)
        shrunk = ShrunkVariance.of(estimates, components, influence)
        sd = np.sqrt(_never_certain(shrunk.variance, components.variance(influence)))
        df = np.nan_to_num(estimates.df, nan=1.0).clip(1, MOST_DF)
        return student_errors(shrunk.correlation * np.outer(sd, sd), df, count, rng)

    def _over_sites(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """A small site has no whole curve of its own, so each stands in by its pull on
        the design-based mean.
        """
        robust, alike = np.sum(
            [self._covariances(site.regression, self._influence(site)) for site in self.sites], 0
        )
        np.fill_diagonal(robust, _never_certain(np.diag(robust), np.diag(alike)))
        informative = [site for site in self.sites if site.gram.any()]
        grams = np.array([site.gram for site in informative])
        residuals = np.array([site.sums for site in informative]) - np.matvec(grams, self.estimate)
        between = BetweenSites.of(grams, residuals, self.inverse)
        pulls = between.pulls()[:, self.identified]
        sites = len(pulls)
        pooled = []
        for estimate, noise, own in zip(
            self.estimate[self.identified], np.diag(robust), pulls.T, strict=True
        ):
            pooled.append(
                pool(
                    estimate + sites * own, np.full(sites, sites * noise), outcome_sd=np.ones(sites)
                )
            )
        covariance = between.covariance()[self.identified][:, self.identified]
        return draw_means(pooled, correlation_of(robust + covariance), count, rng)

    def _covariances(
        self, regression: DesignRegression, influence: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """A site's robust covariance, and the one that it would have if its outcomes
        varied alike everywhere.
        """
        robust = np.nan_to_num(regression.estimates(influence).covariance)
        return robust, self.components(regression).covariance(influence)

    def components(self, regression: DesignRegression) -> Components:
        """A site's own; or, if it has no residuals to show them, those of the outcome
        over all sites.
        """
        own = regression.components
        overall = self._outcome_variance
        return (
            own
            if own.between + own.inside > 1e-18 * overall
            else replace(own, between=0.0, inside=overall)
        )


def _never_certain(variance: np.ndarray, pooled: np.ndarray) -> np.ndarray:
    """An outcome can be constant in both arms of a cell, which does not make its effect certain."""
    return np.where(variance > 1e-12 * pooled, variance, pooled)


def _times(matrices: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Multiply values (..., treated arm, column) by each arm's matrix."""
    return np.einsum("aij,...aj->...ai", matrices, values, optimize=True)
