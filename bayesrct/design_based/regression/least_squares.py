"""The one design-based regression: weighted least squares with absorbed levels, and CR2 or HC2
errors.

Every estimate is a weighted sum of the outcomes. Its weights, the *influence*, depend on the design
alone.
"""

from functools import cached_property, partial

import numpy as np
from scipy.linalg import lapack

from bayesrct.core.tall import row_blocks, rowwise, summed
from bayesrct.design_based.estimates import Estimates
from bayesrct.design_based.groups import (
    cluster_cross_product,
    per_group,
    renumber,
    sum_by,
    sums_by_each,
    with_singles,
)
from bayesrct.design_based.matrices import cross_product, lengths, less_by_group
from bayesrct.design_based.regression.components import Components
from bayesrct.design_based.regression.sandwich import Sandwich

# A column, scaled to length one, is a combination of the others if less than this is left of it.
COLLINEAR = 1e-8
# A contrast is identified if no more than this share of it lies along such combinations.
UNIDENTIFIED = 1e-6
# With this much left of every column, their cross-product loses only a few digits.
_WELL_APART = 0.03


class Regression:
    """A regression on `x` and a dummy for each of `levels`, ready for any outcome.

    Parameters
    ----------
    levels : codes from zero, with no gap
    weights : each unit's weight
    size : the number of units whose mean each row is
    clusters : codes of the groups whose errors may be correlated, each inside one level
        A separate unit has -1.
    penalty : a ridge penalty for each column
    overwrite : whether `x` may be overwritten, which saves a copy of a large trial's regressors
    """

    def __init__(
        self,
        x: np.ndarray,
        *,
        levels: np.ndarray | None = None,
        weights: np.ndarray | None = None,
        size: np.ndarray | None = None,
        clusters: np.ndarray | None = None,
        penalty: np.ndarray | None = None,
        overwrite: bool = False,
    ) -> None:
        rows, columns = x.shape
        self.levels = np.zeros(rows, int) if levels is None else levels
        self.weights = np.ones(rows) if weights is None else weights
        self.size = np.ones(rows) if size is None else size
        self.clusters = np.full(rows, -1) if clusters is None else renumber(clusters)
        self.mass = self.size * self.weights
        self.level_mass = sum_by(self.levels, self.mass)
        self.level_means = self._level_means(x)

        centred = less_by_group(x, self.levels, self.level_means, overwrite=overwrite)
        triangle = qr_triangle(centred, self.mass)
        norms = np.sqrt((triangle**2).sum(axis=0) + self.level_mass @ self.level_means**2)
        self._norms = np.where(norms > 0, norms, 1.0)
        self._is_shrunk = penalty is not None and bool(penalty.any())
        if penalty is not None and self._is_shrunk:
            triangle = np.vstack([triangle, np.diag(np.sqrt(penalty))])
        _, singular, rotation = np.linalg.svd(triangle / self._norms, full_matrices=False)
        rank = int((singular > COLLINEAR).sum())
        # `root @ root.T` is the inverse of the weighted cross-product, and `basis` is x made
        # orthonormal.
        self._root = rotation[:rank].T / singular[:rank] / self._norms[:, None]
        self._null = rotation[rank:].T / self._norms[:, None]
        spare = centred if rank == columns else None
        self.basis = rowwise(lambda rows: rows @ self._root, centred, out=spare)

    @property
    def is_full_rank(self) -> bool:
        """Whether every coefficient is identified."""
        return self._null.shape[1] == 0

    def coefficients(self, y: np.ndarray) -> np.ndarray:
        """The coefficients of `x`, for one outcome or several; the shortest set of them
        if columns are collinear.
        """
        return self._root @ (self.basis.T @ (self.mass * (y - y[0]).T).T)

    def leverage(self) -> np.ndarray:
        """How much each unit's own outcome counts in its fitted value."""
        of_level = 1 / self.level_mass

        def of_rows(basis: np.ndarray, levels: np.ndarray, weights: np.ndarray) -> np.ndarray:
            return weights * (np.einsum("ij,ij->i", basis, basis) + of_level[levels])

        return rowwise(of_rows, self.basis, self.levels, self.weights)

    def residuals(self, y: np.ndarray) -> np.ndarray:
        """The residuals of one outcome, or of each column of several."""
        outcomes = y.reshape(len(y), -1)
        left = rowwise(partial(_less_first, outcomes[0]), outcomes)
        left = less_by_group(left, self.levels, self._level_means(left), overwrite=True)
        if self.basis.size:
            along = cross_product(self.basis, left, self.mass)
            left = rowwise(lambda left, basis: left - basis @ along, left, self.basis, out=left)
        return left.reshape(y.shape)

    def identifies(
        self, contrasts: np.ndarray, level_means: np.ndarray, level_weight: np.ndarray | float
    ) -> np.ndarray:
        """Whether each row of `contrasts` is identified, together with some levels.

        Those levels' weights come to `level_weight` in size, and their weighted means of `x` to
        `level_means`.
        """
        if self.is_full_rank:
            return np.ones(len(contrasts), dtype=bool)
        stray = np.linalg.norm((contrasts - level_means) @ self._null, axis=1)
        of_level = level_weight / np.sqrt(self.mass.sum())
        length = np.linalg.norm(contrasts / self._norms, axis=1) + of_level
        return stray <= UNIDENTIFIED * length

    def influence(self, contrasts: np.ndarray, of_levels: np.ndarray | None = None) -> np.ndarray:
        """Each unit's weight in each contrast, as (row, contrast); NaN for a contrast that is not
        identified.

        A contrast is a row of `contrasts` times the coefficients, plus a row of `of_levels` times
        the levels' own.
        """
        if of_levels is None:
            of_levels = np.zeros((len(contrasts), len(self.level_mass)))
        level_means = of_levels @ self.level_means
        along_basis = (contrasts - level_means) @ self._root
        by_level = of_levels / self.level_mass

        def of_rows(basis: np.ndarray, levels: np.ndarray, weights: np.ndarray) -> np.ndarray:
            return ((along_basis @ basis.T + by_level.take(levels, axis=1)) * weights).T

        influence = rowwise(of_rows, self.basis, self.levels, self.weights)
        identified = self.identifies(contrasts, level_means, np.abs(of_levels).sum(axis=1))
        influence[:, ~identified] = np.nan
        return influence

    def through_levels(self, of_levels: np.ndarray) -> np.ndarray:
        """Each row's part, per unit of its weight, in these sums of the levels' mean outcomes."""
        return (of_levels / self.level_mass).take(self.levels, axis=1).T

    def on_residuals(self, weights: np.ndarray) -> np.ndarray:
        """The influence of sums of the residuals with these weights, as (row, sum)."""
        own = self.weights[:, None]
        return own * self.residuals(weights / own)

    def estimates(
        self,
        y: np.ndarray,
        influence: np.ndarray,
        *,
        within: np.ndarray | None = None,
        units: np.ndarray | None = None,
        residuals: np.ndarray | None = None,
    ) -> Estimates:
        """Estimate the contrasts for one outcome, or for each column of several.

        `within` is each row's sum of squares around its own mean, for all outcomes or for each.
        `units` are the randomised clusters, if they are smaller than those of the errors.
        `residuals` are those of `y`, if they are at hand.
        """
        identified = ~np.isnan(influence[0])
        if not identified.all():
            influence = np.nan_to_num(influence)
        outcomes = y.reshape(len(y), -1)
        within = np.zeros(len(y)) if within is None else within
        within = np.broadcast_to(within.reshape(len(y), -1), outcomes.shape)
        units = self.clusters if units is None else units

        residuals = (self.residuals(y) if residuals is None else residuals).reshape(outcomes.shape)

        def total(rows: np.ndarray, influence: np.ndarray, size: np.ndarray) -> np.ndarray:
            return cross_product(_less_first(outcomes[0], rows), influence, size)

        of_first = outcomes[0, :, None] * (self.size @ influence).round(10)
        value = summed(total, outcomes, influence, self.size) + of_first
        adjusted, unseen = self.sandwich.adjust(influence)
        df = self.sandwich.degrees_of_freedom(adjusted)
        covariance = self.score_covariances(adjusted, residuals, within)
        # A unit or cluster that fits itself exactly has no residual, so it is given the others'
        # variance.
        if (
            unseen.any()
            and (has_unseen := lengths(unseen) > UNIDENTIFIED * lengths(influence)).any()
        ):
            for at, (own, squares) in enumerate(zip(residuals.T, within.T, strict=True)):
                components = Components.of(
                    own, size=self.size, within=squares, units=units, levels=self.levels
                )
                covariance[at] += components.covariance(unseen * has_unseen)

        known = np.where(identified, 1.0, np.nan)
        measured = np.where(df > 0, known, np.nan)
        covariance *= measured[:, None] * measured
        if y.ndim == 1:
            return Estimates(value[0] * known, covariance[0], df * measured)
        return Estimates(value * known, covariance, df * measured)

    def shortfall(self, influence: np.ndarray, components: Components) -> np.ndarray:
        """Each contrast's variance over the mean of its CR2 estimate, if the errors have these
        components.

        CR2 is unbiased for independent errors. If a cluster's errors share a part, and that cluster
        outweighs the others of its level, its residuals show too little of that part.
        """
        if np.isnan(influence[0]).any():
            influence = np.nan_to_num(influence)
        adjusted, unseen = self.sandwich.adjust(influence)
        # People who were randomised one by one are each their own unit and cluster.
        unit = with_singles(components.units)
        clusters = with_singles(self.clusters)
        cluster = per_group(unit, clusters)
        level = per_group(unit, self.levels)
        # How much a step of one in each randomised unit moves the fit, along each column of U.
        step = sum_by(unit, self.sandwich.u, self.mass)
        step_products = step[:, :-1].T @ step[:, :-1]
        by_level = sum_by(level, step[:, -1:] * step)[per_group(clusters, self.levels)]
        seen = np.empty(influence.shape[1])
        weights = adjusted * self.size[:, None]
        of_units = sum_by(unit, weights).T
        for at, score in enumerate(sums_by_each(clusters, self.sandwich.u, weights)):
            own = of_units[at]
            through_x = score[:, :-1]
            through_level = score[:, -1]
            fitted = np.vdot(through_x.T @ through_x, step_products)
            fitted += through_level @ (
                2 * np.vecdot(by_level[:, :-1], through_x) + by_level[:, -1] * through_level
            )
            seen[at] = own @ (own - 2 * np.vecdot(score[cluster], step)) + fitted
        shared, separate = components.variance_factors(influence - unseen)
        with np.errstate(invalid="ignore", divide="ignore"):
            between = np.asarray(components.between)[..., None]
            inside = np.multiply.outer(components.inside, separate)
            ratio = (between * shared + inside) / (between * seen + inside)
        return np.where(np.isfinite(ratio) & (ratio > 0), ratio, 1.0)

    @cached_property
    def sandwich(self) -> Sandwich:
        """The covariance of the residuals, in the form that CR2 needs."""
        return Sandwich(
            self.basis,
            leverage=self.leverage(),
            levels=self.levels,
            level_mass=self.level_mass,
            weights=self.weights,
            size=self.size,
            clusters=self.clusters,
            is_shrunk=self._is_shrunk,
        )

    def _level_means(self, values: np.ndarray) -> np.ndarray:
        return sum_by(self.levels, values, self.mass) / self.level_mass[:, None]

    def score_covariances(
        self, adjusted: np.ndarray, residuals: np.ndarray, within: np.ndarray
    ) -> np.ndarray:
        """The robust covariance of contrasts with this influence, from each column of residuals
        as it is.
        """
        if self.clusters.max() < 0:
            return summed(_separate_covariances, adjusted, residuals, within, self.size)
        by_outcome = np.ascontiguousarray(residuals.T)
        of_separate = np.sqrt(self.size * by_outcome**2 + within.T)
        totals = np.where(self.clusters < 0, of_separate, self.size * by_outcome)
        return np.array([cluster_cross_product(self.clusters, adjusted, own) for own in totals])


def _separate_covariances(
    adjusted: np.ndarray, residuals: np.ndarray, within: np.ndarray, size: np.ndarray
) -> np.ndarray:
    """The units of a row that is no cluster each add their own squared residual."""
    squares = size * np.square(residuals.T, order="C") + within.T
    return np.array([cross_product(adjusted, adjusted, own) for own in squares])


def _less_first(first: np.ndarray, outcomes: np.ndarray) -> np.ndarray:
    """The first row's outcomes are taken out, so that a large mean costs no digits."""
    return np.subtract(outcomes, first, dtype=float, order="C")


def qr_triangle(x: np.ndarray, mass: np.ndarray | None = None) -> np.ndarray:
    """The square R of the QR decomposition of `x`, with each row times the root of its `mass`.

    That is the Cholesky factor of the cross-product, which is far quicker to find, but has half
    the digits where columns are nearly collinear.
    """
    rows, columns = x.shape
    if not columns:
        return np.empty((0, 0))
    gram = cross_product(x, x, mass)
    # The levels leave nothing of some columns, such as the constant.
    is_zero = np.diag(gram.diagonal() == 0)
    triangle, failed = lapack.dpotrf(gram + is_zero)
    if not failed and (triangle.diagonal() > _WELL_APART * np.sqrt(gram.diagonal())).all():
        return triangle - is_zero
    triangle = np.zeros((columns, columns))
    for block in row_blocks(rows):
        weighted = x[block] if mass is None else np.sqrt(mass[block, None]) * x[block]
        triangle = np.linalg.qr(np.vstack([triangle, weighted]), mode="r")
    return triangle


def regress(
    y: np.ndarray,
    x: np.ndarray,
    contrasts: np.ndarray,
    *,
    weights: np.ndarray | None = None,
    strata: np.ndarray | None = None,
    clusters: np.ndarray | None = None,
) -> Estimates:
    """Estimate contrasts of the coefficients of `x`, with a dummy for each stratum. Clusters lie
    inside strata.

    A contrast may stop short of the last columns, which are then controls. Rows of no weight are
    left out.
    """
    weights = np.ones(len(y)) if weights is None else weights
    used = weights > 0
    if clusters is not None:
        # A cluster of one row is a separate unit, which is much quicker to handle.
        clusters = np.where(
            np.bincount(clusters[used], minlength=clusters.max() + 1)[clusters] > 1, clusters, -1
        )
    regression = Regression(
        x[used],
        levels=None if strata is None else renumber(strata[used]),
        weights=weights[used],
        clusters=None if clusters is None else clusters[used],
    )
    contrasts = np.pad(contrasts, ((0, 0), (0, x.shape[1] - contrasts.shape[1])))
    return regression.estimates(y[used], regression.influence(contrasts))
