"""A first, quick fit of how a study's estimates hang together.

It gives two things that are needed before sampling: the correlation of their errors, where the user
gave none, and the SD of their true effects, which sets how much a study's mean of them can be
trusted.
"""

from dataclasses import dataclass

import numpy as np
import scipy
from scipy import linalg, special

from bayesrct.core import stacks
from bayesrct.design_based.groups import products_by_group
from bayesrct.models.reviews.covariance import equal_correlation
from bayesrct.models.reviews.rotation import Rotation
from bayesrct.models.reviews.table import Review

# Between outcomes, a correlation of errors looks just like one of true effects, so the data can't
# give it.
RHO_OF_OUTCOMES = 0.5
# Of the logs of the SDs, and the logit of the correlation.
_BOUNDS = (-12.0, 5.0)
# Of central differences. Where errors differ greatly in size, a smaller one would show rounding.
_STEP = 1e-3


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
    likelihood = _RestrictedLikelihood(columns, np.column_stack([of_study, rotation.sd]), study)

    def costs(points: np.ndarray) -> np.ndarray:
        log_sds = points[:2]
        between, within = np.exp(log_sds)
        rho = special.expit(points[2])
        of_rho = np.log(rho * (1 - rho))
        log_prior = (log_sds - 2 * np.log1p(np.exp(2 * log_sds) / 3)).sum(axis=0) + of_rho
        shared_part = rho * (correlation is None)
        variance = within**2 + np.outer(rotation.sd**2, 1 - shared_part)
        sds = np.array([between] * len(typical_sd) + [np.sqrt(shared_part)]).T
        return -log_prior - likelihood.at(variance, sds)

    def cost_and_gradient(point: np.ndarray) -> tuple[float, np.ndarray]:
        found = costs(point[:, None] + _STEP * (np.eye(3, 7, 1) - np.eye(3, 7, 4)))
        return found[0], (found[1:4] - found[4:]) / (2 * _STEP)

    start = np.array([-1.0, -1.0, 0.0])
    mode = scipy.optimize.minimize(
        cost_and_gradient, start, jac=True, method="L-BFGS-B", bounds=[_BOUNDS] * 3
    ).x
    return float(unit * np.exp(mode[1])), float(special.expit(mode[2]))


def _orthonormal_with_residual(design: np.ndarray, value: np.ndarray) -> np.ndarray:
    """A basis of the design's columns, then what it leaves of the values.

    Neither changes the restricted likelihood.
    """
    basis = linalg.orth(design / np.linalg.norm(design, axis=0))
    return np.column_stack([basis, value - basis @ (basis.T @ value)])


class _RestrictedLikelihood:
    """Of the last column given the others, when each study has an effect along each of the
    `loadings`.
    """

    def __init__(self, columns: np.ndarray, loadings: np.ndarray, study: np.ndarray) -> None:
        self._columns = columns
        self._rank = loadings.shape[1]
        self._products = products_by_group(
            study, loadings, np.hstack([loadings, columns]), study.max() + 1
        )

    def at(self, variance: np.ndarray, sds: np.ndarray) -> np.ndarray:
        """Its log at some points, with the errors' `variance` as (row, point) and the effects'
        `sds` as (point, loading).
        """
        rank, columns = self._rank, self._columns
        precision = 1 / variance
        sums = (self._products @ precision).reshape(rank, rank + columns.shape[1], -1, len(sds))
        sums = sums.swapaxes(2, 3) * sds.T[:, None, :, None]
        # Woodbury's identity, study by study.
        root = stacks.cholesky_with_identity(sums[:, :rank] * sds.T[:, :, None])
        explained = stacks.total_square(stacks.solve_lower(root, sums[:, rank:]))
        gram = (columns.T * precision.T[:, None]) @ columns - explained
        of_design = np.linalg.solve(gram[:, :-1, :-1], gram[:, :-1, -1:])[..., 0]
        squares = gram[:, -1, -1] - np.vecdot(gram[:, -1, :-1], of_design)
        log_determinant = (
            np.log(variance).sum(axis=0)
            + 2 * np.log(root.diagonal()).sum(axis=(1, 2))
            + np.linalg.slogdet(gram[:, :-1, :-1])[1]
        )
        return -(log_determinant + squares) / 2
