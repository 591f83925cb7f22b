"""The parts of a review's likelihood that Bambi has no formula for: correlated errors, and selection."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bayesrct.engines.bambi.predictor import Predictor
from bayesrct.models.reviews.rotation import Rotation
from bayesrct.models.reviews.selection import WEIGHTS_KEY, intervals, prob_published
from bayesrct.models.specification import Specification


def log_density_of_errors(spec: Specification, errors: Any) -> Any:
    """Of all the estimates' correlated errors, up to a constant."""
    rotation = Rotation.of_model(spec)
    entries = rotation.matrix.tocoo()
    rotated = pt.zeros(len(spec.y))[entries.row].inc(entries.data * errors[entries.col])
    return pm.logp(pm.Normal.dist(0, rotation.sd), rotated).sum()


def log_prob_published(predictor: Predictor) -> Any:
    """What selection adds to the log likelihood: each estimate's weight, over the weight expected of such a study."""
    spec = predictor.spec
    assert spec.selection is not None
    assert spec.known_sd is not None
    weights = pt.concatenate([np.ones(1), predictor.scales[WEIGHTS_KEY]])
    site_sd = 0.0 if spec.site_term is None else predictor.evaluate(spec.site_term.sd[0])
    expected_weight = prob_published(
        spec.selection,
        weights,
        mean=spec.matrix() @ predictor.coefficients,
        sd=pt.sqrt(site_sd**2 + spec.known_sd**2),
        se=spec.known_sd,
        cdf=pm.math.invprobit,
    )
    own_weight = weights[intervals(spec.selection, spec.y, spec.known_sd)]
    return pt.log(own_weight / expected_weight).sum()
