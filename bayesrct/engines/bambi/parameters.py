"""All the parameters of a model, inside the PyMC model that is being built."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bayesrct.distributions.modes import Modes
from bayesrct.engines.bambi.links import linked_predictors
from bayesrct.engines.bambi.predictor import Predictor
from bayesrct.engines.bambi.reviews import log_prob_published
from bayesrct.engines.bambi.variables import Variables
from bayesrct.engines.draws import Draws
from bayesrct.families import get_family
from bayesrct.families.base import MAIN
from bayesrct.families.baseline import BaselineFamily
from bayesrct.models.bayesian_model import BayesianModel
from bayesrct.models.specification import within_squares


@dataclass(frozen=True)
class Parameters:
    """The model's linear predictors by the name of their part, and its priors' separate modes.

    `log_likelihood` is that of all the data, where those are more than the independent rows that Bambi observes.
    """

    model: pm.Model
    predictors: dict[str, Predictor]
    modes: dict[str, Modes]
    log_likelihood: Any = None

    @classmethod
    def of(cls, model: BayesianModel) -> "Parameters":
        """Add a model's variables to the current model."""
        variables = Variables()
        family = get_family(model.spec.family)
        if family.is_linear:
            predictors = {MAIN: gaussian_predictor(model, variables)}
        elif isinstance(family, BaselineFamily):
            # The baseline is centred on the data, so the predictor is near zero.
            predictor = Predictor(model, variables, family.information(model.spec.modelled, model.spec.counts))
            _add_terms(predictor, start=np.zeros(len(model.spec.columns)))
            predictors = {MAIN: predictor}
        else:
            predictors = linked_predictors(model, variables)
        return cls(model=pm.modelcontext(None), predictors=predictors, modes=variables.modes)

    def vector(self) -> Any:
        """All the parameters, end to end. Nothing is kept for each row."""
        return pt.concatenate([output for predictor in self.predictors.values() for output in predictor.outputs()])

    def unpack(self, values: np.ndarray) -> dict[str, Draws]:
        """Each part's draws, from values of `vector` that start with the axes (chain, draw)."""
        parts = {}
        for name, predictor in self.predictors.items():
            parts[name], values = predictor.read_outputs(values)
        return parts


def gaussian_predictor(model: BayesianModel, variables: Variables) -> Predictor:
    """The parameters of a model with the identity link."""
    spec = model.spec
    known_sd = 1.0 if spec.known_sd is None else spec.known_sd
    typical_sd = spec.residual.evaluate({scale.key: scale.typical for scale in spec.scales}) * known_sd
    predictor = Predictor(model, variables, information=spec.counts / typical_sd**2)
    _add_terms(predictor, start=_least_squares(predictor))
    if spec.size is not None:
        # Bambi observes each cell's mean. This is the likelihood of its units around that mean.
        sigma = predictor.evaluate(spec.residual) * known_sd
        squares = within_squares(spec.size, spec.cell_sd)
        log_likelihood = -((spec.size - 1) * pt.log(sigma) + squares / (2 * sigma**2)).sum()
        pm.Potential("cells(sd)", log_likelihood)
    if spec.selection is not None:
        pm.Potential("likelihood(publication)", log_prob_published(predictor))
    return predictor


def _add_terms(predictor: Predictor, start: np.ndarray) -> None:
    """Give every coefficient and group its own prior. `start` is a guess at the coefficients."""
    spec = predictor.spec
    predictor.add_coefficients(list(range(len(spec.columns))), start)
    coarsest = min(range(len(spec.groups)), key=lambda at: len(spec.groups[at].group), default=None)
    for at in range(len(spec.groups)):
        predictor.add_effects(at, start if at == coarsest else None)


def _least_squares(predictor: Predictor) -> np.ndarray:
    """A guess at the coefficients, which ignores the groups."""
    x = predictor.spec.matrix()
    root = np.sqrt(predictor.information)
    standardised = x * root[:, None] * predictor.errors
    coefficients = np.zeros(x.shape[1])
    # Twice, since the rounding of a mean of 1e9 swamps the other coefficients the first time.
    for _ in range(2):
        residuals = predictor.spec.y - x @ coefficients
        coefficients += np.linalg.lstsq(standardised, residuals * root, rcond=1e-6)[0] * predictor.errors
    return coefficients
