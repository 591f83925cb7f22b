"""Weighted least squares with strata effects, and errors that hold up with few clusters.

The covariance is Bell and McCaffrey's (2002) CR2, with their Satterthwaite degrees of freedom. A cluster's block of
the hat matrix has the rank of the regressors plus one, so nothing of the size of a cluster squared is ever formed.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse


@dataclass(frozen=True)
class Estimates:
    """Estimates and standard errors by (contrast, outcome), and the first outcome's covariance."""

    estimate: np.ndarray
    se: np.ndarray
    df: np.ndarray
    covariance: np.ndarray


def _adder(codes: np.ndarray) -> sparse.csr_array:
    """The matrix that sums rows by their code."""
    return sparse.csr_array((np.ones(len(codes)), (codes, np.arange(len(codes)))))


def regress(
    y: np.ndarray, x: np.ndarray, contrasts: np.ndarray, weights: np.ndarray, strata: np.ndarray, clusters: np.ndarray
) -> Estimates:
    """Estimate contrasts of the coefficients of `x`, for each column of `y`.

    Clusters lie inside strata. A contrast may stop short of the last columns of `x`, which are then controls.
    One that the data can't identify is NaN.
    """
    used = weights > 0
    y, x, weights = y[used], x[used], weights[used]
    strata, clusters = (np.unique(codes[used], return_inverse=True)[1] for codes in (strata, clusters))
    by_stratum, root = _adder(strata), np.sqrt(weights)[:, None]
    total = (by_stratum @ weights)[:, None]
    norms = np.linalg.norm(root * x, axis=0)
    norms[norms == 0] = 1.0
    y, x = (root * (a - (by_stratum @ (weights[:, None] * a) / total)[strata]) for a in (y - y[0], x / norms))

    basis, singular, rotation = np.linalg.svd(x, full_matrices=False)
    rank = int((singular > 1e-7).sum())
    basis, singular, rotation = basis[:, :rank], singular[:rank], rotation[:rank]
    wanted = np.pad(contrasts, ((0, 0), (0, x.shape[1] - contrasts.shape[1]))) / norms
    identified = np.linalg.norm(wanted - wanted @ rotation.T @ rotation, axis=1) < 1e-6 * np.linalg.norm(wanted, axis=1)
    directions = np.where(identified[:, None], wanted @ rotation.T / singular, 0.0)
    projected = basis.T @ y
    residuals = y - basis @ projected

    # The hat matrix is z z', where the last column of z counts only between rows of one stratum.
    z = np.column_stack([basis, root / np.sqrt(total[strata])])
    adjusted = _adjust(z, basis @ directions.T, np.pad(directions, ((0, 0), (0, 1))), clusters)
    by_cluster = _adder(clusters)
    stratum_of_cluster = np.empty(by_cluster.shape[0], int)
    stratum_of_cluster[clusters] = strata
    scores = np.stack([by_cluster @ (a[:, None] * residuals) for a in adjusted.T])
    df = np.array([_satterthwaite(a, z, by_cluster, stratum_of_cluster) for a in adjusted.T])
    known = np.where(identified & (df > 0), 1.0, np.nan)
    return Estimates(
        directions @ projected * known[:, None],
        np.sqrt((scores**2).sum(axis=1)) * known[:, None],
        df * known,
        scores[:, :, 0] @ scores[:, :, 0].T * np.outer(known, known),
    )


def _inverse_root(leverage: np.ndarray) -> np.ndarray:
    """(1 - leverage)^(-1/2), or zero where the fit is exact, as it is for a stratum that is one cluster."""
    return np.where(leverage < 1 - 1e-9, np.maximum(1 - leverage, 1e-9) ** -0.5, 0.0)


def _adjust(z: np.ndarray, influence: np.ndarray, directions: np.ndarray, clusters: np.ndarray) -> np.ndarray:
    """Multiply each cluster's rows of `influence`, which is `z @ directions.T`, by (I - z z')^(-1/2)."""
    adjusted = np.empty_like(influence)
    sizes = np.bincount(clusters)
    order = np.argsort(clusters, kind="stable")
    for size in np.unique(sizes):
        rows = order[sizes[clusters[order]] == size].reshape(-1, size)
        own = z[rows]
        # z z' and z' z have the same eigenvalues: decompose the smaller.
        small = size <= z.shape[1]
        leverage, vectors = np.linalg.eigh(own @ own.mT if small else own.mT @ own)
        root = (vectors * _inverse_root(leverage)[:, None]) @ vectors.mT
        adjusted[rows] = root @ influence[rows] if small else own @ (root @ directions.T)
    return adjusted


def _satterthwaite(a: np.ndarray, z: np.ndarray, by_cluster: sparse.csr_array, strata: np.ndarray) -> float:
    """tr(G)^2 / tr(G^2), where G[g, h] = a_g' (I - hat)[g, h] a_h."""
    own, shared = by_cluster @ a**2, by_cluster @ (a[:, None] * z)
    fitted = (shared**2).sum(axis=1)
    across, inside = shared[:, :-1], _adder(strata) @ (shared[:, -1:] * shared)
    square = own @ (own - 2 * fitted) + ((across.T @ across) ** 2).sum()
    square += 2 * (inside[:, :-1] ** 2).sum() + (inside[:, -1] ** 2).sum()
    return float((own - fitted).sum() ** 2 / square) if square > 0 else 0.0
