"""Linear predictors whose intercept and treatment coefficients are solved from the arms' means."""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import DisconnectedType, disconnected_grad, disconnected_type
from pytensor.graph import Apply, Op
from pytensor.link.numba.dispatch.basic import numba_njit, register_funcify_default_op_cache_key

from bayesrct.engines.general.laws import Laws
from bayesrct.engines.general.means import arm_means
from bayesrct.engines.general.predictor import Predictor
from bayesrct.engines.kernels import solve_logit
from bayesrct.engines.population import Population
from bayesrct.models.outcome import HURDLE
from bayesrct.models.specification import Specification
from bayesrct.priors.problem import Problem


def linked_predictors(problem: Problem, laws: Laws) -> list[Predictor]:
    """A family's linear predictor, and after it a hurdle's for the chance of a nonzero outcome."""
    population = Population.of(problem.spec)
    if problem.spec.family != HURDLE:
        return [_solved(problem, laws, population)[0]]
    nonzero, chance = _solved(problem.nonzero(), Laws("nonzero_", laws.peaks), population)
    return [_solved(problem, laws, population, chance)[0], nonzero]


def _solved(problem: Problem, laws: Laws, population: Population, chance: Any = None) -> tuple[Predictor, Any]:
    """Build one predictor. A Bernoulli one also returns each row's chance in each arm, which a hurdle's next takes."""
    spec, weights = problem.spec, population.weights
    predictor = Predictor(problem, laws, _information(spec))
    solved = [0, *spec.effects]
    predictor.add_coefficients([at for at in range(len(spec.columns)) if at not in solved], np.zeros(len(spec.columns)))
    eta, variance = _by_arm(predictor, population)
    # Half a unit at the overall mean keeps the guess off the ends where an arm's outcome is constant.
    overall = np.clip(spec.y.mean(), 0.001, 0.999) if spec.family == "bernoulli" else spec.y.mean()
    guess = (np.bincount(spec.arms.codes, spec.y) + overall / 2) / (np.bincount(spec.arms.codes) + 0.5)
    means = arm_means(problem, laws, guess)
    if spec.family == "bernoulli":
        found: Any = SolveLogit()(eta, variance, weights, means)
        level, chance = found[:2]
        start = np.log(guess / (1 - guess))
    else:
        mass, log_size, shift, start = weights[:, None], eta + variance / 2, 0.0, np.log(guess)
        if spec.family == HURDLE:
            mass = mass * chance
            log_size += predictor.evaluate(population.residual()).reshape(eta.shape) ** 2 / 2
            # An arm of zeros keeps its prior on sigma, whose tail would overflow. The shift cancels.
            shift = disconnected_grad(log_size.max(axis=0))
            start = np.full(len(guess), np.log(spec.y[spec.y > 0]).mean())
        level = pt.log(means / (mass * pt.exp(log_size - shift)).sum(axis=0)) - shift
    contrasts = np.eye(len(guess)) - np.outer(np.arange(len(guess)) > 0, np.arange(len(guess)) == 0)
    predictor.coefficients = predictor.coefficients[solved].set((contrasts * level).sum(axis=1))
    centres = np.zeros(len(spec.columns))
    centres[solved] = contrasts @ start
    for at, term in enumerate(spec.groups):
        if term.role == "site":
            predictor.add_effects(at, centres)
    return predictor, chance


def _by_arm(predictor: Predictor, population: Population) -> tuple[Any, Any]:
    """Each row's predictor in each arm, less that arm's level, and the variance that sites add to it.

    Strata and clusters are the trial's own, so their effects are built here. Sites stand for a population.
    """
    spec, rows = predictor.spec, population.rows
    eta = variance = pt.zeros((len(rows), len(spec.arms)))
    if len(spec.columns) > len(spec.arms):
        eta = spec.x[rows] @ (predictor.coefficients[:, None] * population.mask(spec.columns))
    for at, term in enumerate(spec.groups):
        z = population.z(term)
        if term.role == "site":
            sd = pt.stack([predictor.evaluate(product)[0] for product in term.sd])
            factor = np.eye(len(term.columns)) if predictor.factors[at] is None else predictor.factors[at]
            loading = z.reshape(-1, len(term.columns)) @ (sd[:, None] * factor)
            variance = (loading**2).sum(axis=1).reshape(z.shape[:2])
            continue
        predictor.add_effects(at)
        codes = term.group.codes[rows]
        part = sum(effects[codes][:, None] * z[..., j] for j, effects in enumerate(predictor.effects[at]))
        if (ratio := population.ratio(term)) is not None:
            stretch = predictor.evaluate(ratio)
            part = part * stretch / stretch[spec.arms.codes[rows]][:, None]
        eta = eta + part
    return eta, variance


def _information(spec: Specification) -> np.ndarray:
    y = spec.y
    if spec.family == HURDLE:
        return (y > 0) / np.log(y[y > 0]).var()
    if spec.family == "bernoulli":
        # Covariates that predict well leave much less than the outcome's variance.
        return np.full(len(y), (y.var() + 1 / len(y)) / 6)
    mean = (y + y.mean() / 10) / 1.1
    return mean if spec.family == "poisson" else mean / (1 + mean / 2)


class SolveLogit(Op):
    """`solve_logit`, with the gradient of its shifts and chances by the implicit function theorem."""

    __props__ = ()

    def make_node(self, *inputs: Any) -> Apply:
        eta, *others = (pt.as_tensor(value).astype("float64") for value in inputs)
        return Apply(self, [eta, *others], [others[-1].type(), eta.type(), eta.type(), eta.type()])

    def perform(self, node: Apply, inputs: Any, output_storage: Any) -> None:
        for cell, value in zip(output_storage, solve_logit(*inputs), strict=True):
            cell[0] = value

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[at != 2, at != 2, False, False] for at in range(4)]

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Any]:
        weights, slope, curve = inputs[2][:, None], outputs[2], outputs[3]
        by_shift, by_chance = (0.0 if isinstance(one.type, DisconnectedType) else one for one in cotangents[:2])
        by_target = (by_shift + (by_chance * slope).sum(axis=0)) / (weights * slope).sum(axis=0)
        net = by_chance - weights * by_target
        return [net * slope, net * curve, disconnected_type(), by_target]


@register_funcify_default_op_cache_key(SolveLogit)
def _compile_solve_logit(op: SolveLogit, **_: Any) -> Any:
    @numba_njit
    def solve(eta: np.ndarray, variance: np.ndarray, weights: np.ndarray, target: np.ndarray) -> Any:
        return solve_logit(eta, variance, weights, target)

    # PyTensor's cache can't see into the kernel: raise this number when that changes.
    return solve, 2
