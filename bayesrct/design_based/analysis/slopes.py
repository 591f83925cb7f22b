"""What the rows say of the slopes that the design's regression only adjusts for, and how its
estimates lean on them.

An adjusted effect is the plain difference, less the covariates' imbalance times their slopes. So
its error is that imbalance times the slopes' error, plus an error of its own. Written so, a prior
or a ridge on the slopes acts on the effect, and under a wide prior the effect is as the design's
regression has it.
"""

from collections.abc import Sequence
from itertools import compress

import numpy as np
from scipy import linalg

from bayesrct.core.tall import rowwise
from bayesrct.data.column import Column, assign
from bayesrct.design_based.analysis.estimation import SiteEstimates
from bayesrct.design_based.analysis.results import DesignEstimates, SlopeEstimates
from bayesrct.design_based.analysis.sample import Sample
from bayesrct.design_based.groups import cluster_cross_product, per_group, renumber, sum_by
from bayesrct.design_based.matrices import columns_at, cross_product, lengths
from bayesrct.design_based.regression.adjustment import ridge_penalty
from bayesrct.design_based.regression.blocks import Blocks
from bayesrct.design_based.regression.components import Components
from bayesrct.design_based.regression.least_squares import COLLINEAR, Regression
from bayesrct.design_based.regression.variance import PRIOR_VARIANCE

# With fewer degrees of freedom, Student's t has no variance.
_FEWEST_DF = 3.0


def slope_estimates(
    sample: Sample,
    site_rows: Sequence[np.ndarray | slice],
    sites: dict[int, SiteEstimates],
    design: DesignEstimates,
) -> SlopeEstimates | None:
    """From one regression on all sites, in which each counts by its precision.

    None if there are no such slopes.
    """
    free = ~design.informed
    if not free.any():
        return None
    site = np.zeros(len(sample.y), int) if sample.site is None else sample.site.codes
    noise = design.relative_sds(len(site_rows))[site]
    blocks = sample.blocks
    weights = blocks.weights() / noise**2
    others = _assigned(sample.x, sample.arms.codes, sample.columns, ~free)

    def apart_from(levels: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """What these levels and the other coefficients leave of each column, and whether that
        is nothing but rounding.
        """
        on_others = Regression(others, levels=levels, weights=weights, size=sample.size)
        left = on_others.residuals(values)
        is_rounding = lengths(left) <= COLLINEAR * lengths(values)
        left[:, is_rounding] = 0
        return left, is_rounding

    levels = blocks.variance_levels()
    both = rowwise(
        lambda y, x, arms: np.column_stack([y, _assigned(x, arms, sample.columns, free)]),
        sample.y - sample.y.mean(),
        sample.x,
        sample.arms.codes,
    )
    x = both[:, 1:]
    inside, is_nothing = apart_from(levels, both)
    compared = inside[:, 1:]
    # A covariate of the strata has no slope inside them, so its slope is that between them.
    of_strata = is_nothing[1:]
    if of_strata.any():
        compared = compared.copy()
        compared[:, of_strata], _ = apart_from(
            renumber(site * len(sample.arms) + sample.arms.codes), x[:, of_strata]
        )
    regression = Regression(
        compared, weights=weights, size=sample.size, clusters=blocks.error_clusters()
    )

    def by_estimate(values: np.ndarray) -> np.ndarray:
        """The design's estimates, with each of these columns as the outcome."""
        own = [(site_rows[at], one.influence) for at, one in sites.items()]
        return np.vstack([cross_product(one, values[rows], sample.size[rows]) for rows, one in own])

    unadjusted = by_estimate(x)
    table = cross_product(regression.basis, both, regression.mass)
    # In a large trial this is the step that needs the most memory.
    del both, x

    y, x_inside = inside[:, 0], inside[:, 1:]
    plain = (
        Regression(x_inside, weights=weights, size=sample.size) if of_strata.any() else regression
    )
    spare = sample.size.sum() - levels.max() - 1 - plain.basis.shape[1]
    # With more slopes than units there are no residuals, and the outcome's own variance is a weak
    # guess at theirs.
    residuals = _enlarged_residuals(plain, y) if spare >= _FEWEST_DF else y
    covariance, df = _covariance(sample, levels, regression, residuals / noise, noise)
    root = np.linalg.cholesky(covariance)
    table = linalg.solve_triangular(root, table, lower=True) if len(root) else table

    within = weights**2 @ (sample.within * (sample.assignment.clusters < 0))
    shrunk = np.array([column.ridge is not None for column in sample.columns])[free] & ~of_strata
    if shrunk.any():
        # The design's own errors are those of its shrunk regression.
        penalty = ridge_penalty(x_inside, y, shrunk, levels=levels, weights=weights, blocks=blocks)
        residuals = _enlarged_residuals(
            Regression(x_inside, weights=weights, size=sample.size, penalty=penalty), y
        )
    squares = _squares(sample, inside, weights)
    squares[0, 0] += within
    of_residuals = _squares(sample, residuals[:, None], weights).item() + within
    return SlopeEstimates(
        value=table[:, 0],
        x=table[:, 1:],
        df=max(df * spare / (spare + plain.basis.shape[1] or 1), _FEWEST_DF),
        unadjusted=unadjusted,
        loading=by_estimate(regression.basis) @ root,
        squares=squares / (of_residuals or np.inf),
    )


def _assigned(
    x: np.ndarray, arms: np.ndarray, columns: tuple[Column, ...], marked: np.ndarray
) -> np.ndarray:
    """The marked columns, each in the rows of its own arm."""
    return assign(
        columns_at(x, np.flatnonzero(marked).tolist()), tuple(compress(columns, marked)), arms
    )


def _enlarged_residuals(regression: Regression, y: np.ndarray) -> np.ndarray:
    """As in HC2."""
    return regression.residuals(y) / np.sqrt(np.maximum(1 - regression.leverage(), COLLINEAR))


def _covariance(
    sample: Sample,
    levels: np.ndarray,
    regression: Regression,
    residuals: np.ndarray,
    noise: np.ndarray,
) -> tuple[np.ndarray, float]:
    """The robust covariance, and its degrees of freedom.

    A few units can't show the covariance of many slopes. So it is drawn towards the one of equal
    variances, as far as its own noise outweighs what a variance is taken to stray by (Ledoit and
    Wolf 2004).
    """
    within = sample.within / noise**2
    units = sample.assignment.clusters
    pooled = Components.of(residuals, size=sample.size, within=within, units=units, levels=levels)
    influence = rowwise(np.multiply, (regression.weights * noise)[:, None], regression.basis)
    outcome_sd = sample.sd
    if not pooled.between + pooled.inside > (COLLINEAR * outcome_sd) ** 2:
        return outcome_sd**2 * pooled.design_factors(influence)[1], pooled.df
    noise_of_robust = 2 * influence.shape[1] / pooled.df
    pooled_share = noise_of_robust / (noise_of_robust + PRIOR_VARIANCE)
    robust = regression.score_covariances(influence, residuals[:, None], within[:, None])[0]
    if (unseen := _unseen_by_clusters(influence, sample.blocks)) is not None:
        robust = robust + pooled.covariance(unseen)
    return (1 - pooled_share) * robust + pooled_share * pooled.covariance(influence), pooled.df


def _unseen_by_clusters(influence: np.ndarray, blocks: Blocks) -> np.ndarray | None:
    """The mean influence of each stratum that is one cluster of errors, as a pair is; None if no
    stratum is.

    Such a stratum's residuals add up to zero, so they show no error in the slope of a covariate
    that is constant inside it.
    """
    clusters = blocks.error_clusters()
    if clusters.max() < 0:
        return None
    levels = blocks.variance_levels()
    in_other_cluster = clusters != per_group(levels, clusters)[levels]
    is_one_cluster = (clusters >= 0) & (sum_by(levels, 1.0 * in_other_cluster) == 0)[levels]
    if not is_one_cluster.any():
        return None
    size = blocks.assignment.size
    means = sum_by(levels, influence, size)[levels] / sum_by(levels, size)[levels, None]
    return means * is_one_cluster[:, None]


def _squares(sample: Sample, values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The cross-product of the totals of clusters, and of separate people."""
    clusters = sample.assignment.clusters
    return cluster_cross_product(
        clusters, values, weights * np.where(clusters >= 0, sample.size, np.sqrt(sample.size))
    )
