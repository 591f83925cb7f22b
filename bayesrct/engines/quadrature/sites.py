"""The sites' effects given the scales: integrate them out, or draw them.

Each site's rows are first reduced to one row for each of its effects. Nothing large is then
subtracted from anything large, so sites may differ by any multiple of their errors.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from bayesrct.core import stacks
from bayesrct.core.streams import many_normals
from bayesrct.core.tall import row_blocks
from bayesrct.design_based.groups import products_by_group, sum_by
from bayesrct.engines.quadrature.parameters import Values
from bayesrct.models.normal_model import SiteEffects

# A column of a site with less than this share of its sum of squares left is a combination of the
# earlier ones.
_COLLINEAR = 1e-22
_PRODUCTS_AT_ONCE = 1_000_000


class ReducedRows:
    """In each site, the rows of `z` and the table are `basis @ triangle`, plus what is `left`.

    That is by Gram-Schmidt, in all sites at once, on rows times the root of their `precision`.
    """

    def __init__(self, effects: SiteEffects, table: np.ndarray, precision: np.ndarray) -> None:
        self._effects = effects
        site, varying = effects.site, effects.z.shape[1]
        left = np.hstack([effects.z, table]) * np.sqrt(precision)[:, None]
        squares = sum_by(site, left[:, :varying] ** 2)
        self._triangle = np.zeros((varying, left.shape[1], 1, effects.count))
        for at in range(varying):
            cross = sum_by(site, left[:, at:], left[:, at])
            length = np.sqrt(
                np.where(cross[:, 0] > _COLLINEAR * squares[:, at], cross[:, 0], np.inf)
            )
            along = cross / length[:, None]
            self._triangle[at, at:, 0, : len(along)] = along.T
            left[:, at] /= length[site]
            left[:, at + 1 :] -= left[:, [at]] * along[site, 1:]
        self._basis_and_left = left
        self._left = np.ascontiguousarray(left[:, varying:].T)

    @cached_property
    def as_given(self) -> "SiteRows":
        """At their own precision."""
        z, table = np.split(self._triangle, [len(self._triangle)], axis=1)
        return SiteRows(self._effects, z, table, (self._left @ self._left.T)[None])

    def reweighted(self, weights: np.ndarray) -> "SiteRows":
        """With each precision times its weight, as (row, node)."""
        varying, columns, _, count = self._triangle.shape
        within = np.zeros((weights.shape[1], len(self._left), len(self._left)))
        for rows in row_blocks(len(weights), _PRODUCTS_AT_ONCE // len(self._left) ** 2 + 1):
            left = self._left[:, rows]
            within += np.tensordot(weights[rows], left * left[:, None], (0, 2))
        sums = (self._site_products @ weights).reshape(varying, columns, count, weights.shape[1])
        sums = np.ascontiguousarray(sums.swapaxes(2, 3))
        for at in range(varying):
            # A column that a site lacks has no basis there.
            sums[at, at] += self._triangle[at, at] == 0
        root = stacks.cholesky(sums[:, :varying])
        of_left = stacks.solve_lower(root, sums[:, varying:])
        reduced = stacks.product(stacks.transposed(root), self._triangle)
        reduced[:, varying:] += of_left
        within -= stacks.total_square(of_left)
        return SiteRows(self._effects, reduced[:, :varying], reduced[:, varying:], within)

    @cached_property
    def _site_products(self) -> sparse.csc_array:
        """Takes the rows' weights to each site's weighted cross-product with its basis."""
        both = self._basis_and_left
        basis = both[:, : len(self._triangle)]
        return products_by_group(self._effects.site, basis, both, self._effects.count)


@dataclass(frozen=True)
class SiteRows:
    """In each site, `table @ contrast` is `z @ effects` plus standard normal errors. Both are
    stacks.

    `within` is the cross-product of what is left of the table, which no site's effects can explain.
    """

    effects: SiteEffects
    z: np.ndarray
    table: np.ndarray
    within: np.ndarray

    def integrate(self, values: Values) -> tuple[np.ndarray, np.ndarray]:
        """At each node, the table's cross-product and the log determinant that the
        sites' effects add.
        """
        if not len(self.z):
            return self.within, np.zeros(1)
        covariance = stacks.product(
            stacks.product(self.z, self._covariance(values)), stacks.transposed(self.z)
        )
        root = stacks.cholesky_with_identity(covariance)
        between = stacks.total_square(stacks.solve_lower(root, self.table))
        log_determinant = 2 * stacks.log_product(np.einsum("aa...->a...", root).prod(axis=0))
        return self.within + between, log_determinant

    def draw(
        self, values: Values, node: np.ndarray, contrast: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """The effects, as (draw, site, column), given each draw's `node` and coefficients."""
        if not len(self.z):
            return np.empty((len(node), self.effects.count, 0))
        loading = stacks.cholesky(self._covariance(values))
        seen = stacks.transposed(stacks.product(self.z, loading))
        root = stacks.cholesky_with_identity(stacks.product(seen, stacks.transposed(seen)))
        if self.table.shape[2] == 1:
            residuals = contrast @ self.table[:, :, 0]
        else:
            residuals = np.einsum("apds,dp->ads", self.table[:, :, node], contrast)

        # The effects are the loading times standard normals, whose posterior precision is
        # `root @ root.T`.
        gain = stacks.solve_lower(root, seen).take(node, axis=2)
        standard = np.einsum("abds,bds->ads", gain, residuals)
        standard += many_normals(standard.shape, rng)
        spread = stacks.solve_lower(root, stacks.transposed(loading))
        return np.moveaxis(np.einsum("abds,ads->bds", spread.take(node, axis=2), standard), 0, -1)

    def _covariance(self, values: Values) -> np.ndarray:
        """The stack of covariances of a site's effects."""
        effects = self.effects
        sd = np.array([values.scales[key] for key in effects.sds])
        correlation_root = values.correlation_root.transpose(1, 2, 0)
        loading = np.ascontiguousarray(sd[:, None] * correlation_root)[..., None]
        covariance = stacks.product(loading, stacks.transposed(loading))
        if effects.spread is not None:
            covariance = covariance.repeat(effects.count, axis=-1)
            for at in effects.noisy:
                covariance[at, at] += np.outer(
                    (sd[at] * values.scales[effects.ratio]) ** 2, effects.spread**2
                )
        return covariance
