"""A first, quick fit of how a study's estimates hang together.

It gives two things that are needed before sampling: the correlation of their errors, where the user
gave none, and the SD of their true effects, which sets how much a study's mean of them can be
trusted.
"""

from dataclasses import dataclass

import numpy as np
import scipy
from scipy import linalg, special

from bayesrct.design_based.groups import sum_by
from bayesrct.models.reviews.covariance import equal_correlation
from bayesrct.models.reviews.rotation import Rotation
from bayesrct.models.reviews.table import Review

# Between outcomes, a correlation of errors looks just like one of true effects, so the data can't
# give it.
RHO_OF_OUTCOMES = 0.5
# Of the logs of the SDs, and the logit of the correlation.
_BOUNDS = (-12.0, 5.0)


@dataclass(frozen=True)
class Within:
    """The banded `correlation` of a study's errors, the `sd` of its true effects, and
    any `rho` that was chosen.
    """

    correlation: np.ndarray | None
    sd: float = 0.0
    rho: float | None = None


def fit_within(review: Review, design: np.ndarray, typical_sd: np.ndarray) -> Within:
    """`design` has the rows' columns, and `typical_sd` the likely size of each effect's SD."""
    if not review.rows.has_several:
        return Within(correlation=None)
    correlation = review.correlation
    rho = None
    if correlation is None and review.outcome is not None:
        rho = RHO_OF_OUTCOMES
        correlation = equal_correlation(review.rows, rho)
    sd = 0.0
    if review.estimate is not None:
        sd, fitted_rho = _posterior_mode(review, correlation, design, typical_sd)
        if correlation is None:
            rho = round(min(fitted_rho, 0.99), 2)
            correlation = equal_correlation(review.rows, rho)
    # Independent errors need no rotation.
    is_independent = correlation is None or np.count_nonzero(correlation) == len(review.rows)
    return Within(correlation=None if is_independent else correlation, sd=sd, rho=rho)


def _posterior_mode(
    review: Review, correlation: np.ndarray | None, design: np.ndarray, typical_sd: np.ndarray
) -> tuple[float, float]:
    """The SD within studies and, without a `correlation`, that of the errors.

    The likelihood is the restricted one. The priors are the default half-t and a uniform, and the
    mode is that of the logs and the logit, which keeps it off the boundaries. So where the data say
    little, the correlation is near a half.
    """
    unit = typical_sd.mean()
    study = review.study.codes
    rotation = Rotation.of(study, review.se / unit, correlation, orthogonal=True)
    is_of_effect = review.estimand[:, None] == np.arange(1, len(typical_sd) + 1)
    of_study = rotation.matrix @ (is_of_effect * typical_sd / unit)
    columns = rotation.matrix @ _orthonormal_with_residual(design, review.value / unit)

    def cost(point: np.ndarray) -> float:
        between, within = np.exp(point[:2])
        rho = special.expit(point[2])
        of_rho = np.log(rho * (1 - rho))
        log_prior = (point[:2] - 2 * np.log1p(np.exp(2 * point[:2]) / 3)).sum() + of_rho
        shared_part = rho if correlation is None else 0.0
        variance = within**2 + (1 - shared_part) * rotation.sd**2
        loadings = np.column_stack([between * of_study, np.sqrt(shared_part) * rotation.sd])
        return -log_prior - _restricted_log_likelihood(columns, variance, loadings, study)

    mode = scipy.optimize.minimize(
        cost, np.array([-1.0, -1.0, 0.0]), method="L-BFGS-B", bounds=[_BOUNDS] * 3
    ).x
    return float(unit * np.exp(mode[1])), float(special.expit(mode[2]))


def _orthonormal_with_residual(design: np.ndarray, value: np.ndarray) -> np.ndarray:
    """A basis of the design's columns, then what it leaves of the values.

    Neither changes the restricted likelihood.
    """
    basis = linalg.orth(design / np.linalg.norm(design, axis=0))
    return np.column_stack([basis, value - basis @ (basis.T @ value)])


def _restricted_log_likelihood(
    columns: np.ndarray, variance: np.ndarray, loadings: np.ndarray, study: np.ndarray
) -> float:
    """Of the last column given the others, when a study's covariance is
    `diag(variance) + loadings @ loadings.T`.
    """
    rank = loadings.shape[1]
    both = np.column_stack([loadings, columns]) / np.sqrt(variance)[:, None]
    products = (both[:, :rank, None] * both[:, None, :]).reshape(len(both), -1)
    sums = sum_by(study, products).reshape(-1, rank, both.shape[1])
    # Woodbury's identity, study by study.
    inner = np.eye(rank) + sums[..., :rank]
    cross = sums[..., rank:]
    explained = np.einsum("sri,srj->ij", cross, np.linalg.solve(inner, cross))
    gram = both[:, rank:].T @ both[:, rank:] - explained
    squares = gram[-1, -1] - gram[-1, :-1] @ np.linalg.solve(gram[:-1, :-1], gram[:-1, -1])
    log_determinant = (
        np.log(variance).sum()
        + np.linalg.slogdet(inner)[1].sum()
        + np.linalg.slogdet(gram[:-1, :-1])[1]
    )
    return float(-(log_determinant + squares) / 2)
