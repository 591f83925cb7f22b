"""Turn a study's estimates into combinations whose errors are independent, as every
engine wants its rows.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from bayesrct.models.reviews.covariance import as_sparse, block, study_rows
from bayesrct.models.reviews.estimate_level import has_estimate_level
from bayesrct.models.specification import ReviewSpecification


@dataclass(frozen=True)
class Rotation:
    """`matrix @ estimates` has independent errors, with the SDs `sd`.

    It mixes only the rows of one study.
    """

    matrix: sparse.csr_array
    sd: np.ndarray

    @classmethod
    def of(
        cls, study: np.ndarray, se: np.ndarray, correlation: np.ndarray | None, *, orthogonal: bool
    ) -> "Rotation":
        """The principal axes of each study's errors.

        An `orthogonal` rotation leaves independent effects of the estimates independent, with the
        same SD. Otherwise the rows are standardised first, which loses no digits to outcomes in
        very different units.
        """
        if correlation is None:
            return cls(matrix=sparse.eye_array(len(se), format="csr"), sd=se)
        unit = np.ones(len(se)) if orthogonal else se
        relative_se = se / unit
        banded = np.zeros_like(correlation)
        variances = []
        for rows in study_rows(study):
            covariance = block(correlation, rows) * np.outer(relative_se[rows], relative_se[rows])
            eigenvalues, axes = np.linalg.eigh(covariance)
            block(banded, rows)[:] = axes.T / unit[rows]
            # Rounding can leave the smallest at zero or below.
            variances.append(np.maximum(eigenvalues, np.finfo(float).eps * eigenvalues[-1]))
        return cls(matrix=as_sparse(banded, study), sd=np.sqrt(np.concatenate(variances)))

    @classmethod
    def of_model(cls, spec: ReviewSpecification) -> "Rotation":
        """That of a review's specification."""
        return cls.of(
            study_codes(spec),
            spec.known_sd,
            spec.error_correlation,
            orthogonal=has_estimate_level(spec),
        )


def study_codes(spec: ReviewSpecification) -> np.ndarray:
    """Each row's study. A review with correlated errors and no term for studies has only one."""
    return (
        np.zeros(len(spec.y), dtype=int) if spec.site_term is None else spec.site_term.group.codes
    )


def draw_errors(spec: ReviewSpecification, count: int, rng: np.random.Generator) -> np.ndarray:
    """Draws (draw, row) of a review's correlated errors."""
    assert spec.error_correlation is not None
    study = study_codes(spec)
    roots = np.zeros_like(spec.error_correlation)
    for rows in study_rows(study):
        block(roots, rows)[:] = np.linalg.cholesky(block(spec.error_correlation, rows))
    return (as_sparse(roots, study) @ rng.standard_normal((len(study), count))).T * spec.known_sd


def with_independent_errors(spec: ReviewSpecification, rotation: Rotation) -> ReviewSpecification:
    """The model of the rotated rows, for an engine. Its parameters are the same, but for the
    estimates' own effects.

    A rotated row mixes outcomes, so no column is confined to the rows of one.
    """
    groups = []
    for term in spec.groups:
        if term.role == "site":
            columns = tuple(replace(column, arm=0) for column in term.columns)
            term = replace(term, columns=columns, z=rotation.matrix @ spec.matrix(term))
        groups.append(term)
    return replace(
        spec,
        y=rotation.matrix @ spec.y,
        x=rotation.matrix @ spec.matrix(),
        known_sd=rotation.sd,
        columns=tuple(replace(column, arm=0) for column in spec.columns),
        groups=tuple(groups),
        error_correlation=None,
    )
