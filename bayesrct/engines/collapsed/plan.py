"""Decide whether the collapsed engine is exact for a problem, and how each term and prior enters it."""

import math
from dataclasses import dataclass

import numpy as np

from bayesrct.data.frame import Grouping
from bayesrct.engines.collapsed.layout import Law
from bayesrct.families import get_family
from bayesrct.priors.density import arguments, as_mixture, support
from bayesrct.priors.distribution import Distribution
from bayesrct.priors.problem import Problem

# Past these the general engine is the quicker one.
_MOST_CROSSED_LEVELS = 120
_MOST_OPTIONS = 625
_INTEGRATED = ("Normal", "NormalMixture", "Flat", "DiracDelta")


class NoShortcutError(Exception):
    """The collapsed engine is not exact for this problem. The message says why."""


@dataclass(frozen=True)
class Plan:
    """Positions in `spec.groups`: the one term with slopes, nested intercepts from the finest up, and the rest.

    `effect` is the column whose prior is integrated as a mixture of skew-normals.
    """

    top: int | None
    nested: tuple[int, ...]
    crossed: tuple[int, ...]
    effect: int | None


def make_plan(problem: Problem) -> Plan:
    """Return the plan, or raise `NoShortcutError`."""
    spec = problem.spec
    if not get_family(spec.family).is_linear:
        raise NoShortcutError(f"the family is {spec.family}")
    sloped = [at for at, term in enumerate(spec.groups) if not term.intercept_only]
    if len(sloped) > 1 or any((spec.groups[at].group.codes < 0).any() for at in sloped):
        raise NoShortcutError("slopes vary by more than one factor")
    nested: list[int] = []
    crossed: list[int] = []
    for at in sorted(set(range(len(spec.groups))) - set(sloped), key=lambda at: (-len(spec.groups[at].group), at)):
        group = spec.groups[at].group
        inside = all(_lies_in(group, spec.groups[top].group) for top in sloped)
        (nested if inside and all(_lies_in(spec.groups[k].group, group) for k in nested) else crossed).append(at)
    if sum(len(spec.groups[at].group) for at in crossed) > _MOST_CROSSED_LEVELS:
        raise NoShortcutError("large grouping factors are crossed")
    return Plan(sloped[0] if sloped else None, tuple(nested), tuple(crossed), _check_priors(problem))


def _lies_in(inner: Grouping, outer: Grouping) -> bool:
    return not inner.varies(outer.codes).any()


def _check_priors(problem: Problem) -> int | None:
    spec = problem.spec
    priors = {at: problem.prior(column.name) for at, column in enumerate(spec.columns) if column.ridge is None}
    mixtures = [at for at in spec.effects if as_mixture(priors[at]) is not None]
    # The effect with the hardest prior gets the closed form.
    effect = max(
        mixtures, key=lambda at: (priors[at].name not in _INTEGRATED, "Mixture" in priors[at].name), default=None
    )
    rest = [prior for at, prior in priors.items() if at != effect]
    sampled = [prior for prior in rest if prior.name not in _INTEGRATED or arguments(prior) is None]
    for prior in sampled + [problem.prior(scale.key) for scale in spec.scales]:
        if sampled_law(prior) is None and (prior.name != "DiracDelta" or arguments(prior) is None):
            raise NoShortcutError(f"of the prior {prior}")
    if math.prod(np.size(prior.args["w"]) for prior in rest if prior.name == "NormalMixture") > _MOST_OPTIONS:
        raise NoShortcutError("the mixture priors have too many combinations")
    return effect


def is_integrated(prior: Distribution) -> bool:
    """Whether a coefficient with this prior is integrated out."""
    return prior.name in _INTEGRATED


def sampled_law(prior: Distribution) -> tuple[Law, tuple[object, ...]] | None:
    """The kernel's law for a prior, with its bounds and three arguments; None if it has none."""
    args = arguments(prior)
    if args is None:
        return None
    match prior.name:
        case "Normal" | "HalfNormal" | "TruncatedNormal" | "SkewNormal":
            law, values = Law.SKEW_NORMAL, (args.get("mu", 0), args["sigma"], args.get("alpha", 0))
        case "StudentT" | "HalfStudentT":
            law, values = Law.STUDENT, (args.get("mu", 0), args["sigma"], args["nu"])
        case "Cauchy" | "HalfCauchy":
            law, values = Law.STUDENT, (args.get("alpha", 0), args["beta"], 1)
        case "Gamma" | "Exponential":
            law, values = Law.GAMMA, (args.get("alpha", 1), args.get("beta", args.get("lam")), 0)
        case "InverseGamma":
            law, values = Law.INVERSE_GAMMA, (args["alpha"], args["beta"], 0)
        case "InverseChi":
            law, values = Law.INVERSE_CHI, (args["nu"], 0, 0)
        case "LogNormal":
            law, values = Law.LOG_NORMAL, (args["mu"], args["sigma"], 0)
        case "Uniform" | "HalfFlat":
            law, values = Law.FLAT, (0, 0, 0)
        case _:
            return None
    return law, (*support(prior), *values)
