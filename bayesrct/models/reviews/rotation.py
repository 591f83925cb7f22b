"""Turn a study's estimates into combinations whose errors are independent."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from bayesrct.core.tall import row_blocks
from bayesrct.design_based.groups import members_by_size
from bayesrct.models.reviews.covariance import as_sparse
from bayesrct.models.reviews.estimate_level import has_estimate_level
from bayesrct.models.specification import ReviewSpecification

# They stay in the processor's cache.
_DRAWS_AT_ONCE = 50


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
        sd = np.empty(len(se))
        for rows in members_by_size(study):
            size = rows.shape[1]
            # From the covariance's root, since its square would lose an error that is minute.
            root = relative_se[rows, None] * np.linalg.cholesky(correlation[rows, :size])
            axes, sd[rows], _ = np.linalg.svd(root)
            banded[rows, :size] = axes.mT / unit[rows][:, None]
        return cls(matrix=as_sparse(banded, study), sd=sd)

    @classmethod
    def of_model(cls, spec: ReviewSpecification) -> "Rotation":
        """That of a review's specification."""
        return cls.of(
            spec.study_codes,
            spec.known_sd,
            spec.error_correlation,
            orthogonal=has_estimate_level(spec),
        )

    def undo(self, effects: np.ndarray) -> None:
        """Turn draws (chain, draw, row) of orthogonally rotated rows' effects into those of the
        estimates, in place.
        """
        inverse = self.matrix.T
        for chain in effects:
            for draws in row_blocks(len(chain), _DRAWS_AT_ONCE):
                chain[draws] = (inverse @ chain[draws].T).T


def draw_errors(spec: ReviewSpecification, count: int, rng: np.random.Generator) -> np.ndarray:
    """Draws (draw, row) of a review's errors, with any correlation inside studies."""
    study = spec.study_codes
    rotation = Rotation.of(study, np.ones(len(study)), spec.error_correlation, orthogonal=True)
    independent = rng.standard_normal((count, len(study))) * rotation.sd
    return independent @ rotation.matrix * spec.known_sd
