"""Each study's log likelihood in a review, with its own effects, and its estimates',
integrated out.
"""

import numpy as np
from scipy import sparse

from bayesrct.engines.draws import Draws
from bayesrct.models.reviews import selection
from bayesrct.models.reviews.estimate_level import ESTIMATE_SD_KEY, has_estimate_level
from bayesrct.models.reviews.rotation import Rotation
from bayesrct.models.specification import ReviewSpecification
from bayesrct.posterior.arrays import flat
from bayesrct.posterior.averages import loading_of_sites

_BLOCK = 2_000_000


def study_log_likelihood(spec: ReviewSpecification, draws: Draws) -> np.ndarray:
    """As (study, draw), with the chains joined, and up to a constant for each study."""
    coefficients = flat(draws.coefficients)
    loading = flat(loading_of_sites(spec, draws))
    if spec.selection is not None:
        weights = flat(draws.scales[selection.WEIGHTS_KEY])
        mean = coefficients @ spec.matrix().T
        return selection.log_likelihood(
            spec.selection, weights, mean, loading[:, 0], spec.y, spec.known_sd
        ).T

    estimate_sd = (
        flat(draws.scales[ESTIMATE_SD_KEY])
        if has_estimate_level(spec)
        else np.zeros((len(loading), 1))
    )
    rotation = Rotation.of_model(spec)
    blocks = np.array_split(np.arange(len(loading)), loading.size * len(spec.y) // _BLOCK + 1)
    return np.hstack(
        [_gaussian(spec, rotation, coefficients[at], loading[at], estimate_sd[at]) for at in blocks]
    )


def _gaussian(
    spec: ReviewSpecification,
    rotation: Rotation,
    coefficients: np.ndarray,
    loading: np.ndarray,
    estimate_sd: np.ndarray,
) -> np.ndarray:
    """A study's rotated rows have a diagonal covariance, plus that of its effects, so
    Woodbury's identity applies.
    """
    term, _ = spec.require_sites()
    rows = len(spec.y)
    of_study = sparse.csr_array((np.ones(rows), (term.group.codes, np.arange(rows))))

    def totals(values: np.ndarray) -> np.ndarray:
        return (of_study @ values.reshape(rows, -1)).reshape(-1, *values.shape[1:])

    # The axes are (row, draw, the study's standard normals).
    sd = np.sqrt(rotation.sd[:, None] ** 2 + estimate_sd.T**2)
    residuals = rotation.matrix @ (spec.y[:, None] - spec.matrix() @ coefficients.T) / sd
    z = np.einsum("rq,dqk->rdk", rotation.matrix @ spec.matrix(term), loading) / sd[..., None]
    inner = np.eye(z.shape[-1]) + totals(z[..., None] * z[..., None, :])
    score = totals(z * residuals[..., None])
    explained = (score * np.linalg.solve(inner, score[..., None])[..., 0]).sum(axis=-1)
    return (explained - np.linalg.slogdet(inner)[1] - totals(residuals**2)) / 2 - totals(np.log(sd))
