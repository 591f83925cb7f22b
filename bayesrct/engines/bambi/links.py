"""Solve for the intercept and the treatment's coefficients under a link, from the arms' means."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.gradient import DisconnectedType, disconnected_grad, disconnected_type
from pytensor.graph import Apply, Op
from pytensor.link.numba.dispatch.basic import numba_njit, register_funcify_default_op_cache_key

from bayesrct.core.compiling import fingerprint
from bayesrct.core.errors import InputError
from bayesrct.engines.bambi.means import arm_means
from bayesrct.engines.bambi.predictor import BambiPredictor
from bayesrct.engines.bambi.priors import evaluate
from bayesrct.engines.draws import Draws
from bayesrct.engines.numerics.link_integrals import solve_logit
from bayesrct.families.links import LOGIT
from bayesrct.models.population import UnitsInEachArm


def with_solved_terms(
    model: pm.Model, predictors: Sequence[BambiPredictor], solved: set[str]
) -> pm.Model:
    """The model in which the terms named in `solved` take the values that give the arms their
    means.

    Each part's means need those of the parts before it, and its effects need its control mean.
    """
    names = [term.name for predictor in predictors for term in predictor.common[:2]]
    if solved not in ({*names}, {*names[:-1]}):
        raise InputError(
            f"The priors of {names} are in outcome units, and go together. Set all of them on the "
            f"scale of the link, or that of {names[-1]!r} alone; or give them in outcome units to "
            "rct.Model(priors=)."
        )
    population = UnitsInEachArm.of(predictors[-1].spec)
    others = dict(model.named_vars)
    for term in (
        term for predictor in predictors for term in predictor.common if term.name in solved
    ):
        others[term.name] = pt.zeros(len(term.positions))
    found = {}
    # Each row's probability of a part's event in each arm, and each arm's mean loss.
    probabilities: dict[str, Any] = {}
    loss = None
    for predictor in predictors:
        part = predictor.part
        intercept, treatment = (term.name for term in predictor.common[:2])
        with model:
            means = arm_means(predictor.model, part, loss=loss, with_effects=treatment in solved)
        if part.sign < 0:
            loss = means

        arms = np.s_[:, : None if treatment in solved else 1]
        parameters = predictor.read(others, pt)
        eta, variance = (values[arms] for values in _by_arm(parameters, population))
        if part.family.link is LOGIT:
            outputs: Any = SolveLogit()(eta, variance, population.weights, means)
            level, probabilities[part.name] = outputs[:2]
        else:
            mass = population.weights[:, None]
            for name, happens in part.given.items():
                mass = mass * (probabilities[name] if happens else 1 - probabilities[name])[arms]
            if part.family.sigma_adds_to_mean:
                flat_sigma = evaluate(population.residual(), parameters.scales)
                sigma = flat_sigma.reshape((len(population.rows), -1))
                variance = variance + sigma[arms] ** 2
            level = _solve_log(eta + variance / 2, mass, means)
        found[intercept] = level[0]
        if treatment in solved:
            found[treatment] = (level[1:] if model[treatment].ndim else level[1]) - level[0]
    return pm.do(model, found)


def _solve_log(log_size: Any, mass: Any, means: Any) -> Any:
    """Each arm's level under the log link, at which the sum of
    `mass * exp(level + log_size)` over rows is its mean.
    """
    # An arm of zeros keeps its prior on sigma, whose tail would overflow. The shift cancels.
    shift = disconnected_grad(log_size.max(axis=0))
    return pt.log(means / (mass * pt.exp(log_size - shift)).sum(axis=0)) - shift


def _by_arm(parameters: Draws, population: UnitsInEachArm) -> tuple[Any, Any]:
    """Each row's predictor in each arm, less what is solved for, and the variance that sites add to
    it.

    Strata and clusters are the trial's own, so their effects count. Sites stand for a population.
    """
    spec = population.spec
    rows = population.rows
    eta = (
        population.x @ (parameters.coefficients[:, None] * population.mask(spec.columns))
        + population.offset[:, None]
    )
    variance = pt.zeros((len(rows), len(spec.arms)))
    for at, term in enumerate(spec.groups):
        z = population.z(term)
        if term.role == "site":
            spread = z * pt.stack([evaluate(sd, parameters.scales)[0] for sd in term.sd])
            correlation = parameters.correlations[at]
            variance = (
                spread * (spread if correlation is None else pt.dot(spread, correlation))
            ).sum(axis=-1)
            continue
        own = (parameters.effects_of(at)[term.group.codes[rows]][:, None, :] * z).sum(axis=-1)
        ratio = population.ratio(term)
        if ratio is not None and ratio.keys[0] in parameters.scales:
            by_arm = evaluate(ratio, parameters.scales)
            own = own * by_arm / by_arm[spec.arms.codes[rows]][:, None]
        eta = eta + own
    return eta, variance


class SolveLogit(Op):
    """`solve_logit`, with the gradient of its shifts and probabilities by the implicit
    function theorem.
    """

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
        by_shift, by_probability = (
            0.0 if isinstance(one.type, DisconnectedType) else one for one in cotangents[:2]
        )
        mean_slope = (weights * eta_slope).sum(axis=0)
        by_target = (by_shift + (by_probability * eta_slope).sum(axis=0)) / mean_slope
        # What raises a row's probability lowers the shift, so that the mean stays on its target.
        by_row = by_probability - weights * by_target
        return [by_row * eta_slope, by_row * variance_slope, disconnected_type(), by_target]


@register_funcify_default_op_cache_key(SolveLogit)
def _compile_solve_logit(op: SolveLogit, **_: Any) -> Any:
    @numba_njit
    def solve(
        eta: np.ndarray, variance: np.ndarray, weights: np.ndarray, target: np.ndarray
    ) -> Any:
        return solve_logit(eta, variance, weights, target)

    # The number is the version for PyTensor's cache, which can't see into the kernel.
    return solve, fingerprint("engines/numerics/link_integrals.py")
