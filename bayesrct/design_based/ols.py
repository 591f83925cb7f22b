"""Design-based least squares: the estimate that a frequentist paper would print beside the posterior."""

from dataclasses import dataclass

import numpy as np

from bayesrct.data.frame import Grouping


@dataclass(frozen=True)
class LeastSquares:
    """Coefficients and their covariance, NaN for columns that the rows can't identify.

    `squares` is each row's sum of squared residuals, and `freedom` its share of the residual degrees of freedom.
    """

    coefficients: np.ndarray
    covariance: np.ndarray
    df: float
    squares: np.ndarray
    freedom: np.ndarray


def independent_columns(gram: np.ndarray, norms: np.ndarray | None = None) -> np.ndarray:
    """Mark the columns that are no combination of earlier ones, to the rounding of their squared lengths `norms`."""
    rest = gram.copy()
    floor = 1e-11 * (np.diag(gram) if norms is None else norms)
    keep = np.zeros(len(gram), dtype=bool)
    for j in range(len(gram)):
        keep[j] = rest[j, j] > floor[j]
        if keep[j]:
            rest[j + 1 :, j + 1 :] -= np.outer(rest[j + 1 :, j], rest[j, j + 1 :]) / rest[j, j]
    return keep


def least_squares(
    x: np.ndarray,
    y: np.ndarray,
    size: np.ndarray,
    within: np.ndarray | float = 0.0,
    absorb: Grouping | None = None,
    cluster: np.ndarray | None = None,
) -> LeastSquares:
    """Regress `y` on `x` and the dummies of `absorb`; a row is the mean of `size` units with squares `within`.

    Errors are HC2 (MacKinnon and White 1985). With `cluster` codes they are clustered, with Stata's correction, and
    rows coded -1 count as separate units.
    """
    norms = np.einsum("ij,ij,i->j", x, x, size)
    leverage = np.zeros(len(y))
    if absorb is not None:
        x = x - absorb.means(x, size)[absorb.codes]
        y = y - absorb.means(y[:, None], size)[absorb.codes, 0]
        leverage = 1 / np.bincount(absorb.codes, size)[absorb.codes]
    gram = (x.T * size) @ x
    keep = independent_columns(gram, norms)
    x, unit = x if keep.all() else x[:, keep], np.sqrt(np.outer(norms[keep], norms[keep]))
    influence = x @ (np.linalg.inv(gram[np.ix_(keep, keep)] / unit) / unit)
    estimate = (size * y) @ influence
    residual = y - x @ estimate
    squares = size * residual**2 + within
    slack = np.maximum(1 - leverage - np.einsum("ij,ij->i", influence, x), 0)
    df = float(size @ slack)
    # A unit that fits itself exactly has no residual, so it takes the others' variance.
    pooled = squares.sum() / df if df > 0.5 else np.nan
    meat = np.where(slack > 1e-8, squares / np.maximum(slack, 1e-8), size * pooled)
    if cluster is None or (cluster < 0).all():
        covariance = (influence.T * meat) @ influence
    else:
        alone = cluster < 0
        labels, codes = np.unique(cluster[~alone], return_inverse=True)
        scores = np.zeros((len(labels), x.shape[1]))
        np.add.at(scores, codes, (influence * (size * residual)[:, None])[~alone])
        count = len(labels) + size[alone].sum()
        # Dummies inside clusters cost no degrees of freedom.
        df += len(absorb) - 1 if absorb is not None and not absorb.varies(cluster).any() else 0
        correction = count / (count - 1) * (size.sum() - 1) / df if count > 1 and df > 0.5 else np.nan
        covariance = correction * scores.T @ scores + (influence[alone].T * meat[alone]) @ influence[alone]
        df = float(count - 1)
    coefficients, full = np.full(len(keep), np.nan), np.full((len(keep), len(keep)), np.nan)
    coefficients[keep], full[np.ix_(keep, keep)] = estimate, covariance
    return LeastSquares(coefficients, full, df, squares, size * slack)
