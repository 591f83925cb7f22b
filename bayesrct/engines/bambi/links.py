"""Linear predictors whose intercept and treatment coefficients are solved from the arms' means."""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import DisconnectedType, disconnected_grad, disconnected_type
from pytensor.graph import Apply, Op
from pytensor.link.numba.dispatch.basic import numba_njit, register_funcify_default_op_cache_key

from bayesrct.core.compiling import fingerprint
from bayesrct.engines.bambi.means import arm_means, signed_arm_means
from bayesrct.engines.bambi.predictor import Predictor
from bayesrct.engines.bambi.variables import Variables
from bayesrct.engines.draws import part_prefix
from bayesrct.engines.link_integrals import solve_logit
from bayesrct.families.base import Part
from bayesrct.families.links import LOGIT
from bayesrct.models.bayesian_model import BayesianModel
from bayesrct.models.population import Population, guess_levels, guess_means
from bayesrct.models.priors.links import parts_of


def linked_predictors(model: BayesianModel, variables: Variables) -> dict[str, Predictor]:
    """The linear predictor of each of the family's parts, by name."""
    population = Population.of(model.spec)
    predictors = {}
    # Each row's probability of a part's event in each arm, and each arm's mean loss.
    probabilities: dict[str, Any] = {}
    loss = None
    for part in parts_of(model.spec):
        predictor = _without_levels(model, part, variables)
        eta, variance = _by_arm(predictor, population)

        guess = guess_means(part, predictor.spec.arms.codes)
        if loss is None:
            means = arm_means(predictor.model, predictor.variables, guess)
        else:
            means = signed_arm_means(predictor.model, predictor.variables, guess, loss) + loss
        if part.sign < 0:
            loss = means

        if part.family.link is LOGIT:
            solved: Any = SolveLogit()(eta, variance, population.weights, means)
            level, probabilities[part.name] = solved[:2]
        else:
            mass = population.weights[:, None]
            for name, happens in part.given.items():
                mass = mass * (probabilities[name] if happens else 1 - probabilities[name])
            level = _solve_log(predictor, part, population, log_size=eta + variance / 2, mass=mass, means=means)
        _set_levels(predictor, level, start=guess_levels(part, guess))
        predictors[part.name] = predictor
    return predictors


def _without_levels(model: BayesianModel, part: Part, variables: Variables) -> Predictor:
    """A part's predictor with all its coefficients, but for the intercept and the treatment's."""
    own_variables = Variables(prefix=part_prefix(part.name), modes=variables.modes)
    predictor = Predictor(model.part(part), own_variables, information=part.family.information(part.y, part.weights))
    spec = predictor.spec
    unsolved = [at for at in range(1, len(spec.columns)) if at not in spec.effects]
    predictor.add_coefficients(unsolved, start=np.zeros(len(spec.columns)))
    return predictor


def _solve_log(
    predictor: Predictor, part: Part, population: Population, *, log_size: Any, mass: Any, means: Any
) -> Any:
    """Each arm's level under the log link, at which the sum of `mass * exp(level + log_size)` over rows is its mean."""
    shift = 0.0
    if part.family.sigma_adds_to_mean:
        sigma = predictor.evaluate(population.residual()).reshape(log_size.shape)
        log_size = log_size + sigma**2 / 2
        # An arm of zeros keeps its prior on sigma, whose tail would overflow. The shift cancels.
        shift = disconnected_grad(log_size.max(axis=0))
    return pt.log(means / (mass * pt.exp(log_size - shift)).sum(axis=0)) - shift


def _set_levels(predictor: Predictor, level: Any, start: np.ndarray) -> None:
    """Turn the arms' levels into the intercept and the treatment's coefficients, and add the sites around them."""
    spec = predictor.spec
    solved = [0, *spec.effects]
    contrasts = np.eye(len(start))
    contrasts[1:, 0] = -1
    predictor.coefficients = predictor.coefficients[solved].set((contrasts * level).sum(axis=1))
    centres = np.zeros(len(spec.columns))
    centres[solved] = contrasts @ start
    for at, term in enumerate(spec.groups):
        if term.role == "site":
            predictor.add_effects(at, centres)


def _by_arm(predictor: Predictor, population: Population) -> tuple[Any, Any]:
    """Each row's predictor in each arm, less that arm's level, and the variance that sites add to it.

    Strata and clusters are the trial's own, so their effects are built here. Sites stand for a population.
    """
    spec = predictor.spec
    rows = population.rows
    eta = variance = pt.zeros((len(rows), len(spec.arms)))
    if len(spec.columns) > len(spec.arms):
        eta = spec.x[rows] @ (predictor.coefficients[:, None] * population.mask(spec.columns))
    if spec.offset is not None:
        eta = eta + population.offset[:, None]
    for at, term in enumerate(spec.groups):
        z = population.z(term)
        if term.role == "site":
            loading = z.reshape(-1, len(term.columns)) @ predictor.loading(at)
            variance = (loading**2).sum(axis=1).reshape(z.shape[:2])
            continue
        predictor.add_effects(at)
        codes = term.group.codes[rows]
        part = sum(effects[codes][:, None] * z[..., j] for j, effects in enumerate(predictor.effects[at]))
        ratio = population.ratio(term)
        if ratio is not None:
            stretch = predictor.evaluate(ratio)
            part = part * stretch / stretch[spec.arms.codes[rows]][:, None]
        eta = eta + part
    return eta, variance


class SolveLogit(Op):
    """`solve_logit`, with the gradient of its shifts and probabilities by the implicit function theorem."""

    __props__ = ()

    def make_node(self, *inputs: Any) -> Apply:
        eta, *others = (pt.as_tensor(value).astype("float64") for value in inputs)
        return Apply(self, [eta, *others], [others[-1].type(), eta.type(), eta.type(), eta.type()])

    def perform(self, node: Apply, inputs: Any, output_storage: Any) -> None:
        for cell, value in zip(output_storage, solve_logit(*inputs), strict=True):
            cell[0] = value

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        """For each input, the outputs that have a gradient in it. None has one in the weights."""
        connected = [True, True, False, False]
        return [connected, connected, [False] * 4, connected]

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Any]:
        weights = inputs[2][:, None]
        _, _, eta_slope, variance_slope = outputs
        by_shift, by_probability = (0.0 if isinstance(one.type, DisconnectedType) else one for one in cotangents[:2])
        by_target = (by_shift + (by_probability * eta_slope).sum(axis=0)) / (weights * eta_slope).sum(axis=0)
        # What raises a row's probability lowers the shift, so that the mean stays on its target.
        by_row = by_probability - weights * by_target
        return [by_row * eta_slope, by_row * variance_slope, disconnected_type(), by_target]


@register_funcify_default_op_cache_key(SolveLogit)
def _compile_solve_logit(op: SolveLogit, **_: Any) -> Any:
    @numba_njit
    def solve(eta: np.ndarray, variance: np.ndarray, weights: np.ndarray, target: np.ndarray) -> Any:
        return solve_logit(eta, variance, weights, target)

    # The number is the version for PyTensor's cache, which can't see into the kernel.
    return solve, fingerprint("engines/link_integrals.py")
