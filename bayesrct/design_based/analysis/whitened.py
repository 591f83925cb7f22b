"""The design's estimates as the rows of a Gaussian model: independent, and each of variance one."""

from dataclasses import dataclass

import numpy as np
from scipy import linalg

from bayesrct.design_based.analysis.results import DesignEstimates
from bayesrct.design_based.groups import members

# Two robust variances are each noisy, so the slopes' part of an estimate's could come out as more
# than all of it.
_LEAST_OWN_SHARE = 0.05


@dataclass(frozen=True)
class WhitenedRows:
    """Values `y`, with the coefficients' columns `x` and the sites' own `z`.

    Each has Student's `df`. `quantity` is the column that it estimates, given the rows before it in
    its site, and is past the last for a row about the slopes.
    """

    y: np.ndarray
    x: np.ndarray
    z: np.ndarray
    site: np.ndarray
    df: np.ndarray
    quantity: np.ndarray

    @classmethod
    def of(cls, design: DesignEstimates, inflation: float = 1.0) -> "WhitenedRows":
        """Each site's estimates given the slopes' own, and then those.

        `inflation` multiplies the former's variance.
        """
        slopes = design.of_slopes
        x = design.x.copy()
        loading = np.empty((len(x), 0))
        if slopes is not None:
            x[:, ~design.informed] = slopes.unadjusted
            loading = slopes.loading
        table = np.column_stack([design.value + x @ design.slopes, x, design.z])
        of_slopes = np.zeros((loading.shape[1], table.shape[1]))
        if slopes is not None:
            of_slopes[:, 0] = slopes.value
            of_slopes[:, 1 + np.flatnonzero(~design.informed)] = slopes.x
        table -= loading @ of_slopes

        for rows in members(design.site):
            scale = np.outer(design.se[rows], design.se[rows])
            covariance = design.correlation[rows, : len(rows)] * scale
            covariance = inflation * _given_slopes(covariance, loading[rows])
            if design.basis is not None:
                table[rows] = design.basis @ table[rows]
                covariance = design.basis @ covariance @ design.basis.T
            if len(rows):
                table[rows] = linalg.solve_triangular(
                    np.linalg.cholesky(covariance), table[rows], lower=True
                )

        y, x, z = np.split(np.vstack([table, of_slopes]), [1, 1 + x.shape[1]], axis=1)
        added = (0, len(of_slopes))
        return cls(
            y=y[:, 0],
            x=x,
            z=z,
            site=np.pad(design.site, added),
            df=np.pad(design.df, added, constant_values=np.inf if slopes is None else slopes.df),
            quantity=np.pad(design.columns, added, constant_values=x.shape[1] + z.shape[1]),
        )

    def take(self, kept: np.ndarray) -> "WhitenedRows":
        """Some of the rows."""
        return WhitenedRows(**{name: values[kept] for name, values in vars(self).items()})


def _given_slopes(covariance: np.ndarray, loading: np.ndarray) -> np.ndarray:
    """What is left of a covariance once the slopes' errors, which enter by `loading`,
    are taken out.
    """
    if not loading.size:
        return covariance
    root = np.linalg.cholesky(covariance)
    shared = linalg.solve_triangular(root, loading, lower=True)
    explained, directions = np.linalg.eigh(shared @ shared.T)
    left = root @ directions * np.sqrt(np.maximum(1 - explained, _LEAST_OWN_SHARE))
    return left @ left.T
