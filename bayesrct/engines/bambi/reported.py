"""The parameters that a fit reports, inside one PyMC model.

With a design model there are two sets of parameters, each with its own likelihood. What the design informs is taken
from the design model, and the rest from the outcome model, just as `by_design` does with their draws.
"""

import copy
import itertools
from dataclasses import replace
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bayesrct.design_based.groups import sum_by
from bayesrct.engines.bambi.names import HIDDEN
from bayesrct.engines.bambi.parameters import Parameters, gaussian_predictor
from bayesrct.engines.bambi.predictor import Predictor
from bayesrct.engines.bambi.reviews import log_density_of_errors
from bayesrct.engines.bambi.variables import Variables
from bayesrct.families.base import MAIN
from bayesrct.models.bayesian_model import BayesianModel
from bayesrct.models.design.model import DesignModel
from bayesrct.models.design.rows_model import model_of_rows


def reported_parameters(model: BayesianModel) -> Parameters:
    """Add a model's variables to the current model, with those that a user looks for and that are no term."""
    spec = model.spec
    if spec.design is not None:
        return _with_design(model)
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


class _OwnVariables(Variables):
    """The variables of one of two models. All but the SDs that are `reported` are hidden, under the model's name."""

    def __init__(self, model: str, reported: set[str]) -> None:
        super().__init__()
        self._model = model
        self._reported = {Variables.scale_key(key) for key in reported}

    def name(self, key: str) -> str:
        name = super().name(key)
        if key in self._reported or key.startswith("cor("):
            return name
        return f"{self._model}_{name.removesuffix(HIDDEN)}{HIDDEN}"


def _with_design(model: BayesianModel) -> Parameters:
    spec = model.spec
    design_model = DesignModel.of(model)
    of_design = {scale.key for scale in design_model.model.spec.scales if scale.role != "sigma"}
    of_rows = {scale.key for scale in spec.scales} - of_design
    design = gaussian_predictor(design_model.model, _OwnVariables("design_model", reported=of_design))
    outcome = gaussian_predictor(model_of_rows(model), _OwnVariables("outcome_model", reported=of_rows))

    reported = copy.copy(outcome)
    informed = design.coefficients[: len(design_model.informed)]
    reported.coefficients = outcome.coefficients[design_model.informed].set(informed)
    reported.scales = {key: design.scales.get(key, values) for key, values in outcome.scales.items()}
    reported.effects = list(outcome.effects)
    reported.factors = list(outcome.factors)
    for at, term in enumerate(spec.groups):
        if term.role == "site":
            own = len(term.columns)
            effects = _site_effects(design_model, design, reported.coefficients, term.group.name)
            reported.effects[at] = [effects[:, column] for column in range(own)]
            reported.factors[at] = None if design.factors[0] is None else design.factors[0][:own, :own]
    _add_correlations(reported)
    log_likelihood = _log_likelihood(design) + _log_likelihood(outcome)
    return Parameters(model=pm.modelcontext(None), predictors={MAIN: reported}, modes={}, log_likelihood=log_likelihood)


def _log_likelihood(predictor: Predictor) -> Any:
    """Of all the rows of a Gaussian model."""
    spec = predictor.spec
    mean = spec.matrix() @ predictor.coefficients + sum(map(predictor.group_part, range(len(spec.groups))))
    if spec.error_correlation is not None:
        return log_density_of_errors(spec, spec.y - mean)
    known_sd = 1.0 if spec.known_sd is None else spec.known_sd
    sigma = predictor.evaluate(spec.residual) * known_sd / np.sqrt(spec.counts)
    return pm.logp(pm.Normal.dist(mean, sigma), spec.y).sum()


def _site_effects(model: DesignModel, design: Predictor, coefficients: Any, name: str) -> Any:
    """Each site's effects (site, column): normal, given the population's mean and SDs and the site's own estimates.

    They must tell the population nothing, since the design model has counted those estimates already. So the sampler
    moves their standardised errors, whose density is the standard normal. Drawn forward, as in a check of the priors,
    those errors are such that the effects have their prior.
    """
    (term,) = model.model.spec.groups
    rows = model.site_rows
    sites, varying = model.prior_stretch.shape
    z = rows.z * model.prior_stretch[rows.site]

    def totals(values: np.ndarray) -> np.ndarray:
        products = z[:, :, None] * values[:, None, :]
        return sum_by(rows.site, products.reshape(len(z), -1)).reshape(sites, varying, -1)

    loading = design.loading(0)
    scores = totals(rows.y[:, None])[..., 0] - (totals(rows.x) * coefficients).sum(axis=-1)
    root = pt.linalg.cholesky(np.eye(varying) + loading.T @ totals(z) @ loading)
    pull = pt.linalg.solve_triangular(root, scores @ loading, lower=True, b_ndim=1)

    def from_prior(pull: np.ndarray, root: np.ndarray, rng: np.random.Generator, size: Any) -> np.ndarray:
        standard = rng.standard_normal(pull.shape if size is None else (*size, sites, varying))
        return (root.mT @ standard[..., None])[..., 0] - pull

    key = f"error(effects|{name}){HIDDEN}"
    errors = pm.CustomDist(
        design.variables.name(key),
        pull,
        root,
        logp=lambda value, *_: pm.logp(pm.Normal.dist(), value).sum(axis=(-2, -1)),
        random=from_prior,
        support_point=lambda *_: pt.zeros((sites, varying)),
        signature="(s,q),(s,q,q)->(s,q)",
        dims=design.variables.dims(key, site=np.arange(sites), term=[column.name for column in term.columns]),
    )
    standard = pt.linalg.solve_triangular(root.mT, pull + errors, lower=False, b_ndim=1)
    return model.prior_stretch * (standard @ loading.T)


def _add_correlations(predictor: Predictor) -> None:
    """The sampler moves partial correlations, which are hidden."""
    for term, factor in zip(predictor.spec.groups, predictor.factors, strict=True):
        pairs = [pair for block in term.blocks for pair in itertools.combinations(block, 2)]
        if pairs:
            labels = [f"{term.columns[first].name}, {term.columns[second].name}" for first, second in pairs]
            key = term.cor_key
            values = (factor @ factor.T)[tuple(np.transpose(pairs))]
            pm.Deterministic(predictor.variables.name(key), values, dims=predictor.variables.dims(key, pair=labels))
