"""Linear predictors whose intercept and treatment coefficients are solved from the arms' means."""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import DisconnectedType, disconnected_grad, disconnected_type
from pytensor.graph import Apply, Op
from pytensor.link.numba.dispatch.basic import numba_njit, register_funcify_default_op_cache_key

from bayesrct.engines.general.laws import Laws
from bayesrct.engines.general.means import arm_means, signed_arm_means
from bayesrct.engines.general.predictor import Predictor
from bayesrct.engines.kernels import solve_logit
from bayesrct.engines.population import Population, guess_means
from bayesrct.engines.tree import part_prefix
from bayesrct.families.links import LOGIT
from bayesrct.priors.families import parts_of
from bayesrct.priors.problem import Problem


def linked_predictors(problem: Problem, laws: Laws) -> dict[str, Predictor]:
    """The linear predictor of each of the family's parts, by name."""
    population = Population.of(problem.spec)
    predictors = {}
    # Each row's probability of a part's event in each arm, and each arm's mean loss.
    chances: dict[str, Any] = {}
    loss = None
    for part in parts_of(problem.spec):
        own = problem.part(part)
        own_laws = Laws(part_prefix(part.name), laws.peaks)
        predictor = Predictor(own, own_laws, part.family.information(part.y, part.weights))
        solved = [0, *own.spec.effects]
        columns = len(own.spec.columns)
        predictor.add_coefficients([at for at in range(columns) if at not in solved], np.zeros(columns))
        eta, variance = _by_arm(predictor, population)
        guess = guess_means(part, own.spec.arms.codes)
        means = arm_means(own, own_laws, guess) if loss is None else signed_arm_means(own, own_laws, guess, loss) + loss
        if part.sign < 0:
            loss = means
        start = part.family.link.apply(guess)
        if part.family.link is LOGIT:
            found: Any = SolveLogit()(eta, variance, population.weights, means)
            level, chances[part.name] = found[:2]
        else:
            mass = population.weights[:, None]
            for name, happens in part.given.items():
                mass = mass * (chances[name] if happens else 1 - chances[name])
            log_size = eta + variance / 2
            shift = 0.0
            if part.family.sigma_adds_to_mean:
                log_size += predictor.evaluate(population.residual()).reshape(eta.shape) ** 2 / 2
                # An arm of zeros keeps its prior on sigma, whose tail would overflow. The shift cancels.
                shift = disconnected_grad(log_size.max(axis=0))
                start = np.full(len(guess), part.family.response(part.y[part.weights > 0]).mean())
            level = pt.log(means / (mass * pt.exp(log_size - shift)).sum(axis=0)) - shift
        _set_levels(predictor, level, start)
        predictors[part.name] = predictor
    return predictors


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
    spec, rows = predictor.spec, population.rows
    eta = variance = pt.zeros((len(rows), len(spec.arms)))
    if len(spec.columns) > len(spec.arms):
        eta = spec.x[rows] @ (predictor.coefficients[:, None] * population.mask(spec.columns))
    if spec.offset is not None:
        eta = eta + population.offset[:, None]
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
