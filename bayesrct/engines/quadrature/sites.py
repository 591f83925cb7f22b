"""The sites' effects given the scales: integrate them out, or draw them.

Each site's rows are first reduced to one row for each of its effects. Nothing large is then
subtracted from anything large, so sites may differ by any multiple of their errors.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from bayesrct.engines.quadrature import stacks
from bayesrct.engines.quadrature.parameters import Values
from bayesrct.models.normal_model import SiteEffects

# A column of a site with less than this share of its sum of squares left is a combination of the
# earlier ones.
_COLLINEAR = 1e-22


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

    @classmethod
    def of(cls, effects: SiteEffects, table: np.ndarray, precision: np.ndarray) -> "SiteRows":
        """By Gram-Schmidt, in all sites at once.

        `precision` is that of each row, as (node, row).
        """
        rows, varying = effects.z.shape
        membership = sparse.csr_array(
            (np.ones(rows), (effects.site, np.arange(rows))), (effects.count, rows)
        )

        def site_sums(values: np.ndarray) -> np.ndarray:
            return (membership @ values.reshape(rows, -1)).reshape(effects.count, *values.shape[1:])

        # As (row, column, node).
        left = np.hstack([effects.z, table])[..., None] * np.sqrt(precision.T, order="C")[:, None]
        squares = site_sums(left[:, :varying] ** 2)
        reduced = np.zeros((varying, left.shape[1], len(precision), effects.count))
        for at in range(varying):
            column = left[:, [at]]
            cross = site_sums(column * left[:, at:])
            length = np.sqrt(
                np.where(cross[:, 0] > _COLLINEAR * squares[:, at], cross[:, 0], np.inf)
            )[:, None]
            reduced[at, at:] = np.moveaxis(cross / length, 0, -1)
            left[:, at + 1 :] -= column * (cross[:, 1:] / length**2)[effects.site]
        residuals = np.ascontiguousarray(left[:, varying:].T)
        return cls(effects, reduced[:, :varying], reduced[:, varying:], residuals @ residuals.mT)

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
        between = stacks.solve_lower(root, self.table).transpose(2, 1, 0, 3)
        between = between.reshape(*between.shape[:2], -1)
        log_determinant = 2 * np.log(np.einsum("aa...->a...", root).prod(axis=0)).sum(axis=-1)
        return self.within + between @ between.mT, log_determinant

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
        standard = np.einsum("abds,bds->ads", stacks.solve_lower(root, seen)[:, :, node], residuals)
        standard += rng.standard_normal(standard.shape)
        spread = stacks.solve_lower(root, stacks.transposed(loading))
        return np.moveaxis(np.einsum("abds,ads->bds", spread[:, :, node], standard), 0, -1)

    def _covariance(self, values: Values) -> np.ndarray:
        """The stack of covariances of a site's effects."""
        effects = self.effects
        sd = np.array([values.scales[key] for key in effects.sds])
        correlation_root = np.moveaxis(values.correlation_root, 0, -1)
        loading = np.ascontiguousarray(sd[:, None] * correlation_root)[..., None]
        covariance = stacks.product(loading, stacks.transposed(loading))
        if effects.spread is not None:
            covariance = covariance.repeat(effects.count, axis=-1)
            for at in effects.noisy:
                covariance[at, at] += np.outer(
                    (sd[at] * values.scales[effects.ratio]) ** 2, effects.spread**2
                )
        return covariance
