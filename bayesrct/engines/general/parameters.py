"""All the parameters of a problem, inside the PyMC model that is being built."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bayesrct.engines.general.density import Density
from bayesrct.engines.general.laws import Laws
from bayesrct.engines.general.links import linked_predictors
from bayesrct.engines.general.predictor import Predictor
from bayesrct.engines.peaks import Peaks
from bayesrct.families import get_family
from bayesrct.families.base import MAIN
from bayesrct.models.specification import within_squares
from bayesrct.priors.problem import Problem


@dataclass(frozen=True)
class Parameters:
    """The model's linear predictors by the name of their part, and its priors' peaks.

    `log_likelihood` is that of all the data, where those are more than the rows that Bambi observes.
    """

    model: pm.Model
    predictors: dict[str, Predictor]
    peaks: dict[str, Peaks]
    log_likelihood: Any = None

    @classmethod
    def of(cls, problem: Problem) -> "Parameters":
        """Add a problem's variables to the current model."""
        laws = Laws()
        if get_family(problem.spec.family).is_linear:
            predictors = {MAIN: gaussian_predictor(problem, laws)}
        else:
            predictors = linked_predictors(problem, laws)
        return cls(pm.modelcontext(None), predictors, laws.peaks)

    def density(self) -> Density:
        """Compile the log density, and one vector of all parameters. Nothing is kept for each row."""
        outputs = [output for predictor in self.predictors.values() for output in predictor.outputs()]
        return Density.of(self.model, pt.concatenate(outputs))


def gaussian_predictor(problem: Problem, laws: Laws) -> Predictor:
    """The parameters of a model with the identity link."""
    spec = problem.spec
    known = 1.0 if spec.known_sd is None else spec.known_sd
    typical = spec.residual.evaluate({scale.key: scale.typical for scale in spec.scales}) * known
    predictor = Predictor(problem, laws, spec.weights / typical**2)
    root = np.sqrt(predictor.information)
    standardised = spec.matrix() * root[:, None] * predictor.errors
    start = np.zeros(len(spec.columns))
    # Twice, since the rounding of a mean of 1e9 swamps the other coefficients the first time.
    for _ in range(2):
        residuals = spec.y - spec.matrix() @ start
        start += np.linalg.lstsq(standardised, residuals * root, rcond=1e-6)[0] * predictor.errors
    predictor.add_coefficients(list(range(len(spec.columns))), start)
    coarsest = min(range(len(spec.groups)), key=lambda at: len(spec.groups[at].group), default=None)
    for at in range(len(spec.groups)):
        predictor.add_effects(at, start if at == coarsest else None)
    if spec.size is not None:
        sigma = predictor.evaluate(spec.residual) * known
        inside = (spec.size - 1) * pt.log(sigma) + within_squares(spec.size, spec.spread) / (2 * sigma**2)
        pm.Potential("cells(spread)", -inside.sum())
    return predictor
