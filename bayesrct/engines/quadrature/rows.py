"""What the rows say of the coefficients given the scales, with the sites' effects
integrated out.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from bayesrct.core import stacks
from bayesrct.core.streams import many_normals
from bayesrct.core.tall import row_blocks
from bayesrct.engines.quadrature.parameters import Values
from bayesrct.engines.quadrature.sites import ReducedRows, SiteRows
from bayesrct.models.normal_model import NormalModel

# The draws times rows that stay in the processor's cache. With fewer, threads wait for Python.
_CACHE_CELLS = 125_000


@dataclass(frozen=True)
class Likelihood:
    """At each node, minus twice the log likelihood is `contrast @ cross @ contrast +
    log_determinant`.
    """

    cross: np.ndarray
    log_determinant: np.ndarray
    sites: SiteRows


class Rows:
    """The model's rows, whose residuals are `table @ contrast`: the table has columns
    of `x`, and lastly `y`.
    """

    def __init__(self, model: NormalModel, table: np.ndarray) -> None:
        self._model = model
        self._table = table
        precision = model.se**-2.0
        squares = []
        for errors in model.student:
            standard = table[errors.rows] / model.se[errors.rows, None]
            squares.append(standard.T @ standard)
            precision[errors.rows] = 0
        columns = table.shape[1]
        self._student_squares = np.reshape(squares, (len(squares), columns**2))
        self._student_rows = np.array([len(errors.rows) for errors in model.student])
        self._sites = ReducedRows(model.sites, table, precision)

        varying = model.sites.z.shape[1]
        weighted_rows = 0 if model.row_sd is None else len(table)
        rows_held = model.sites.count * varying + weighted_rows
        self.numbers_per_node = 2 * columns**2 + rows_held * (2 * varying + columns)

    def likelihood(self, values: Values) -> Likelihood:
        """At some nodes."""
        model = self._model
        sites = self._sites.as_given
        log_determinant = -np.log(values.error_precision) @ self._student_rows
        if model.row_sd is not None:
            weights = self._error_shares(values.scales[model.row_sd])
            sites = self._sites.reweighted(weights)
            log_determinant -= stacks.log_product(weights.T)
        of_sites, log_determinant_of_sites = sites.integrate(values)
        cross = np.dot(values.error_precision, self._student_squares).reshape(
            -1, *of_sites.shape[1:]
        )
        cross += of_sites
        return Likelihood(cross, log_determinant + log_determinant_of_sites, sites)

    def _error_shares(self, row_sd: np.ndarray) -> np.ndarray:
        """The share of each row's variance that is error and not its own effect, as (row, node)."""
        error = self._model.se[:, None] ** 2
        variance = error + row_sd**2
        return np.divide(error, variance, out=variance)

    def draw_own_effects(
        self,
        row_sd: np.ndarray,
        contrast: np.ndarray,
        of_sites: np.ndarray,
        rng: np.random.Generator,
    ) -> Iterator[tuple[slice, np.ndarray]]:
        """Each row's own effect, as (draw, row), for a block of draws at a time.

        Those are draws of its SD, of the coefficients and of the sites' effects.
        """
        model = self._model
        for draws in row_blocks(len(row_sd), _CACHE_CELLS // len(model.se) + 1):
            effects = contrast[draws] @ self._table.T
            for at, z in enumerate(model.sites.z.T):
                of_site = of_sites[draws, :, at].take(model.sites.site, axis=1)
                effects -= np.multiply(of_site, z, out=of_site)
            variance = row_sd[draws, None] ** 2
            kept = variance + model.se**2
            np.divide(variance, kept, out=kept)
            effects *= kept
            noise = many_normals(kept.shape, rng)
            noise *= np.sqrt(kept, dtype=np.float32)
            effects += np.multiply(noise, model.se, out=kept)
            yield draws, effects
