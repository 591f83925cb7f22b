"""The hierarchy of sites as a regression of their estimates, in each draw of its SDs.

Averaging what it gives, and not the draws themselves, takes the Monte Carlo noise out of a weight
or a small slope.
"""

from dataclasses import dataclass

import numpy as np

from bayesrct.design_based.pooling import GivenSds, NoiseTerms
from bayesrct.estimands.reviews.observational import sd_of_bias_prior, variance_of_studies
from bayesrct.models.reviews.observational import bias_position
from bayesrct.models.specification import DesignSpecification
from bayesrct.posterior.arrays import flat
from bayesrct.posterior.fit import PARAMETERS, Fit
from bayesrct.posterior.linear import is_site_covariate
from bayesrct.posterior.site_model import read_site_sds


@dataclass(frozen=True)
class SiteRegression:
    """Of one estimand. Its coefficients are the fit's `columns`, the average first, and then g and
    h of `pooling`.

    `pooling` and `predicted` are (draw, site): each site's mean is `pooling` of the way from its
    `estimate` to that.
    """

    columns: np.ndarray
    estimate: np.ndarray
    given: GivenSds
    coefficients: np.ndarray
    pooling: np.ndarray
    predicted: np.ndarray

    @classmethod
    def of(cls, fit: Fit, estimand: int) -> "SiteRegression":
        """`estimand` is 0 for the control mean, and then numbers the effects."""
        spec = fit.spec
        estimate, variance, noise = _estimates(fit, estimand)
        sd, slope_sd = _sds(fit, estimand)
        is_own = np.array([column.arm == estimand for column in spec.columns])
        is_main = np.array([not column.covariate for column in spec.columns])
        columns = np.flatnonzero(
            is_own & (is_main | (is_site_covariate(spec) & fit.in_outcome_units))
        )
        others = is_own & ~np.isin(np.arange(len(is_own)), columns) & fit.in_outcome_units
        draws = flat(fit.draws.coefficients)
        of_units = fit.sites.x[:, others] @ draws[:, others].mean(axis=0)

        prior_sd = np.full((len(sd), len(columns)), np.inf)
        for place, at in enumerate(columns):
            if (key := spec.columns[at].ridge) is not None:
                prior_sd[:, place] = flat(fit.draws.scales[key])[:, 0]
        total = variance + noise.between(sd, slope_sd)
        if (bias := bias_position(spec)) is not None:
            total = variance + flat(variance_of_studies(fit))
            prior_sd[:, columns == bias] = sd_of_bias_prior(fit)
        total[total == 0] = np.inf
        x = np.hstack([fit.sites.x[:, columns], noise.columns])
        given = GivenSds.of(
            estimate - of_units, total, x, np.column_stack([prior_sd, slope_sd, slope_sd])
        )

        # Given each draw of the average, so that a prior on it acts.
        by_arm = flat(np.atleast_3d(fit.draws_of("effect", _parameter(estimand))))
        average = by_arm[:, max(estimand - 1, 0)]
        slopes = given.covariance[:, 0] / given.covariance[:, 0, :1]
        coefficients = given.mean + slopes * (average - given.mean[:, 0])[:, None]
        pooling = np.divide(variance, total, out=np.ones(total.shape), where=np.isfinite(total))
        return cls(
            columns, estimate, given, coefficients, pooling, predicted=of_units + coefficients @ x.T
        )


def regressions_of(fit: Fit, parameter: str = "effect") -> list[SiteRegression]:
    """For the control mean, or for each treated arm's effect."""
    return [
        SiteRegression.of(fit, estimand)
        for estimand in range(fit.spec.n_estimands)[PARAMETERS[parameter]]
    ]


def _parameter(estimand: int) -> str:
    return "effect" if estimand else "control_mean"


def _estimates(fit: Fit, estimand: int) -> tuple[np.ndarray, np.ndarray, NoiseTerms]:
    """The sites' estimates, with the variances that the model gives them: infinite
    where a site has none.
    """
    own = fit.sites.own
    sites = len(own.value)
    estimate = np.nan_to_num(own.value[:, estimand])
    if not isinstance(fit.spec, DesignSpecification):
        return (
            estimate,
            np.nan_to_num(own.se[:, estimand] ** 2, nan=np.inf),
            NoiseTerms.of(np.ones(sites)),
        )
    design = fit.spec.design
    rows = design.quantity == estimand
    variance = np.full(sites, np.inf)
    variance[design.site[rows]] = design.se[rows] ** 2
    return estimate, variance, NoiseTerms.of(design.relative_sds(sites))


def _sds(fit: Fit, estimand: int) -> tuple[np.ndarray, np.ndarray]:
    if (stored := read_site_sds(fit.tree)) is not None:
        return flat(stored[0])[:, estimand], flat(stored[1])[:, estimand]
    sd = flat(np.atleast_3d(fit.site_sd(_parameter(estimand))))[:, max(estimand - 1, 0)]
    return sd, np.zeros(len(sd))
