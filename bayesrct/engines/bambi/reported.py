"""The parameters that a fit reports, inside one PyMC model."""

import itertools
from dataclasses import replace
from typing import Any

import numpy as np
import pymc as pm

from bayesrct.engines.bambi.parameters import Parameters
from bayesrct.engines.bambi.predictor import Predictor
from bayesrct.engines.bambi.reviews import log_density_of_errors
from bayesrct.families.base import MAIN
from bayesrct.models.bayesian_model import BayesianModel


def reported_parameters(model: BayesianModel) -> Parameters:
    """Add a model's variables to the current model, with those that a user looks for and that are no term."""
    spec = model.spec
    parameters = Parameters.of(model)
    for predictor in parameters.predictors.values():
        _add_correlations(predictor)
    if spec.trial is None and spec.columns[0].role == "intercept":
        predictor = parameters.predictors[MAIN]
        pm.Deterministic(spec.columns[0].name, predictor.coefficients[0])
        return replace(parameters, log_likelihood=_log_likelihood(predictor))
    if spec.error_correlation is not None:
        return replace(parameters, log_likelihood=_log_likelihood(parameters.predictors[MAIN]))
    return parameters


def _log_likelihood(predictor: Predictor) -> Any:
    """Of all the rows of a Gaussian model."""
    spec = predictor.spec
    mean = spec.matrix() @ predictor.coefficients + sum(map(predictor.group_part, range(len(spec.groups))))
    if spec.error_correlation is not None:
        return log_density_of_errors(spec, spec.y - mean)
    known_sd = 1.0 if spec.known_sd is None else spec.known_sd
    sigma = predictor.evaluate(spec.residual) * known_sd / np.sqrt(spec.counts)
    return pm.logp(pm.Normal.dist(mean, sigma), spec.y).sum()


def _add_correlations(predictor: Predictor) -> None:
    """The sampler moves partial correlations, which are hidden."""
    for term, factor in zip(predictor.spec.groups, predictor.factors, strict=True):
        pairs = [pair for block in term.blocks for pair in itertools.combinations(block, 2)]
        if pairs:
            labels = [f"{term.columns[first].name}, {term.columns[second].name}" for first, second in pairs]
            key = term.cor_key
            values = (factor @ factor.T)[tuple(np.transpose(pairs))]
            pm.Deterministic(predictor.variables.name(key), values, dims=predictor.variables.dims(key, pair=labels))
