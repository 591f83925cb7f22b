"""The copula that joins the outcomes' own posteriors.

The errors of all the estimates are simulated together, and each outcome's own draws are put in the
order of its simulated errors (Iman and Conover 1982). That leaves every margin as it was. The
errors share one Student's scale, so that a weighted sum of effects has the tails of its own fit.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from bayesrct.design_based.analysis.across_outcomes import (
    ErrorParts,
    error_correlations,
    nearest_correlation,
)
from bayesrct.design_based.analysis.site_correlation import site_correlations
from bayesrct.design_based.estimates import MOST_DF
from bayesrct.design_based.random_errors import (
    correlated_normals,
    correlation_of,
    rank_correlation,
    symmetric_root,
)
from bayesrct.models.specification import DesignSpecification
from bayesrct.posterior.arrays import flat
from bayesrct.posterior.sampling import DesignFit


class SiteErrors(NamedTuple):
    """The errors of `each` site, as (draw, site, effect), and a `new` site's departure.

    `between` has quantiles of the correlations across sites.
    """

    each: np.ndarray
    new: np.ndarray
    between: np.ndarray


@dataclass(frozen=True)
class Errors:
    """Simulated errors of the effects, which run by outcome and then by treated arm.

    Those of the `average` effects are (draw, effect), with this `correlation` and Student's `df`.
    """

    average: np.ndarray
    correlation: np.ndarray
    df: float
    sites: SiteErrors | None = None

    def carried(self, before: np.ndarray, after: np.ndarray) -> "Errors":
        """The sites' errors, once priors have moved the draws of the averages from `before`."""
        if self.sites is None or after is before:
            return self
        spread = _spread(self.average)
        change = (after - before) / _spread(before)
        standard = self.average / spread
        # Directions in which the averages hardly vary hold only the copula's rounding.
        each = self.sites.each
        slopes = np.linalg.pinv(standard, rtol=0.05) @ each.reshape(len(standard), -1)
        return replace(
            self,
            average=self.average + change * spread,
            sites=self.sites._replace(each=each + (change @ slopes).reshape(each.shape)),
        )


def site_labels(specs: Sequence[DesignSpecification]) -> pd.Index | None:
    """The sites that have any outcome, in the order of the outcome that most of them have."""
    labels = [spec.site_term.group.labels for spec in specs if spec.site_term is not None]
    if not labels:
        return None
    return pd.Index(np.concatenate(sorted(labels, key=len, reverse=True))).unique()


def simulate_errors(fits: Sequence[DesignFit], rng: np.random.Generator) -> Errors:
    """As many as each fit has draws."""
    specs = [fit.model.spec.as_design() for fit in fits]
    sites = site_labels(specs)
    within = error_correlations([ErrorParts.of(spec.sample, spec.family) for spec in specs], sites)
    count = len(flat(fits[0].draws.coefficients))
    if sites is not None:
        return _errors_of_sites(fits, sites, within, count, rng)
    df = min(spec.design.df[np.isin(spec.design.quantity, spec.effects)].min() for spec in specs)
    errors = correlated_normals(within[0], count, rng) * _student_scale(df, count, rng)
    return Errors(errors, within[0], df)


def _student_scale(df: float, count: int, rng: np.random.Generator) -> np.ndarray | float:
    return np.sqrt(df / rng.chisquare(df, (count, 1))) if df < MOST_DF else 1.0


def _errors_of_sites(
    fits: Sequence[DesignFit],
    sites: pd.Index,
    within: np.ndarray,
    count: int,
    rng: np.random.Generator,
) -> Errors:
    """Simulate the sites and their estimates, and pool each effect alone, as Rubin's model does.

    The errors of that pooling go together as the posteriors do (compare Chen, Cai, Hong and Jackson
    2016).
    """
    estimate, se = np.concatenate([_site_estimates(fit, sites) for fit in fits], axis=-1)
    # Each outcome's draws come from the same seed.
    site_sds = [rng.permutation(_site_sd(fit)) for fit in fits]
    between = site_correlations(estimate, se, within, np.hstack(site_sds))
    across = nearest_correlation(between.mean(axis=0))
    sd = np.median(np.hstack(site_sds), axis=0)

    precision = 1 / (se**2 + sd**2)
    weights = precision / precision.sum(axis=0)
    own_share = sd**2 * precision
    se = np.where(np.isfinite(se), se, 0)
    truth = sd * correlated_normals(across, count * len(sites), rng).reshape(count, len(sites), -1)
    noise = se * np.stack([correlated_normals(one, count, rng) for one in within], axis=1)
    average = ((truth + noise) * weights).sum(axis=1)
    of_sites = own_share * (truth + noise) + (1 - own_share) * average[:, None] - truth

    covariance = np.einsum("sj,sk,sjk->jk", weights * se, weights * se, within)
    covariance += (weights * sd).T @ (weights * sd) * across
    df = max(np.count_nonzero(precision, axis=0).min() - 1, 3)
    scale = np.broadcast_to(_student_scale(df, count, rng), (count, 1))
    return Errors(
        average=average * scale,
        correlation=correlation_of(covariance),
        df=df,
        sites=SiteErrors(
            each=of_sites * scale[..., None],
            new=sd * correlated_normals(across, count, rng) * scale,
            between=between,
        ),
    )


def _site_sd(fit: DesignFit) -> np.ndarray:
    assert fit.estimands.site_sd is not None
    return flat(fit.estimands.site_sd)[:, 1:]


def _site_estimates(fit: DesignFit, sites: pd.Index) -> np.ndarray:
    """The estimates less what moderators explain, then their errors, as (2, site, treated arm)."""
    spec = fit.model.spec.as_design()
    design = spec.design
    slopes = flat(fit.draws.coefficients).mean(axis=0) * design.informed
    slopes[[0, *spec.effects]] = 0
    place = sites.get_indexer(pd.Index(spec.require_sites()[0].group.labels))
    found = np.zeros((2, len(sites), len(spec.effects)))
    found[1] = np.inf
    for arm, column in enumerate(spec.effects):
        rows = design.quantity == column
        value = design.value[rows] - design.x[rows] @ slopes
        found[:, place[design.site[rows]], arm] = value, design.se[rows]
    return found


def in_order_of(errors: np.ndarray, draws: np.ndarray) -> np.ndarray:
    """One outcome's `draws`, as (draw, treated arm), each arm's in the order of its `errors`.

    The arms go together as they do in the draws.
    """
    if draws.shape[1] > 1:
        errors = with_correlation_of(errors, draws)
    ordered = np.empty(draws.shape)
    np.put_along_axis(ordered, errors.argsort(axis=0), np.sort(draws, axis=0), axis=0)
    return ordered


def with_correlation_of(errors: np.ndarray, draws: np.ndarray) -> np.ndarray:
    """The `errors`, turned to go together as the `draws` do."""
    found, wanted = (symmetric_root(rank_correlation(one)) for one in (errors, draws))
    return errors / _spread(errors) @ np.linalg.pinv(found, rtol=1e-6) @ wanted


def _spread(draws: np.ndarray) -> np.ndarray:
    lower, upper = np.quantile(draws, [0.1, 0.9], axis=0)
    return np.where(upper > lower, upper - lower, 1.0)
