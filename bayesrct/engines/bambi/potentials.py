"""The parts of a Gaussian likelihood that Bambi has no formula for, each added to that
of Bambi's own rows.
"""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bayesrct.engines.bambi.predictor import BambiPredictor
from bayesrct.engines.bambi.priors import evaluate
from bayesrct.engines.draws import Draws
from bayesrct.models.reviews.rotation import Rotation
from bayesrct.models.reviews.selection import WEIGHTS_KEY, intervals, prob_published
from bayesrct.models.specification import ReviewSpecification, Selection


def add_potentials(predictor: BambiPredictor, observed: np.ndarray) -> None:
    """Add them to the current model. `observed` has the values of Bambi's rows."""
    spec = predictor.spec
    model = pm.modelcontext(None)
    if spec.is_of_cells:
        # Bambi observes each cell's mean. This is the likelihood of its units around that mean.
        sigma = model["sigma"] * np.sqrt(spec.counts)
        of_units = (spec.counts - 1) * pt.log(sigma) + spec.within / (2 * sigma**2)
        pm.Potential("likelihood(within cells)", -of_units.sum())
    if not isinstance(spec, ReviewSpecification):
        return
    if spec.selection is not None:
        published = _log_prob_published(spec, spec.selection, predictor.read(model.named_vars, pt))
        pm.Potential("likelihood(publication)", published)
    if spec.error_correlation is not None or len(observed) < len(spec.y):
        # Bambi has each estimate's own distribution. This is how they go with each other, and with
        # control means.
        alone = pm.logp(pm.Normal.dist(model["mu"], model["sigma"]), observed).sum()
        pm.Potential(
            "likelihood(dependence)",
            _log_joint_density(spec, predictor.read(model.named_vars, pt)) - alone,
        )


def _log_joint_density(spec: ReviewSpecification, parameters: Draws) -> Any:
    """Of all a review's rows, up to a constant."""
    errors = spec.y - spec.matrix() @ parameters.coefficients
    for at, term in enumerate(spec.groups):
        of_rows = parameters.effects_of(at)[term.group.codes]
        errors = errors - (of_rows * spec.matrix(term)).sum(axis=1)
    rotation = Rotation.of_model(spec)
    entries = rotation.matrix.tocoo()
    rotated = pt.zeros(len(spec.y))[entries.row].inc(entries.data * errors[entries.col])
    return pm.logp(pm.Normal.dist(0, rotation.sd), rotated).sum()


def _log_prob_published(spec: ReviewSpecification, selection: Selection, parameters: Draws) -> Any:
    """What selection adds to the log likelihood: each estimate's weight, over the
    weight expected of such a study.
    """
    weights = pt.concatenate([np.ones(1), parameters.scales[WEIGHTS_KEY]])
    site_sd = 0.0 if spec.site_term is None else evaluate(spec.site_term.sd[0], parameters.scales)
    expected_weight = prob_published(
        selection,
        weights,
        mean=spec.matrix() @ parameters.coefficients,
        sd=pt.sqrt(site_sd**2 + spec.known_sd**2),
        se=spec.known_sd,
        cdf=pm.math.invprobit,
    )
    own_weight = weights[intervals(selection, spec.y, spec.known_sd)]
    return pt.log(own_weight / expected_weight).sum()
