"""Decide whether the collapsed engine is exact for a model, and how each term and prior
enters it.
"""

import math
from dataclasses import dataclass

import numpy as np

from bayesrct.data.grouping import Grouping
from bayesrct.distributions.density import arguments, as_mixture, fixed_value
from bayesrct.distributions.distribution import Distribution
from bayesrct.engines.numerics.prior_kinds import kernel_prior
from bayesrct.engines.protocol import NoShortcutError
from bayesrct.models.bayesian_model import BayesianModel
from bayesrct.models.specification import Specification

# Past these the Bambi engine is the quicker one.
_MAX_CROSSED_LEVELS = 120
_MAX_OPTIONS = 625
_INTEGRATED = ("Normal", "NormalMixture", "Flat", "DiracDelta")


@dataclass(frozen=True)
class Plan:
    """How the kernel takes each group term, by its position in `spec.groups`.

    `sloped` is the one term with slopes, whose groups are the kernel's sites. The `nested`
    intercepts, from the finest up, are its nodes. The `crossed` ones become columns of dummies.
    `effect` is the column whose prior is integrated as a mixture of skew-normals.
    """

    sloped: int | None
    nested: tuple[int, ...]
    crossed: tuple[int, ...]
    effect: int | None


def make_plan(model: BayesianModel) -> Plan:
    """Return the plan, or raise `NoShortcutError`."""
    spec = model.spec
    sloped = _sloped_term(spec)
    nested, crossed = _nested_and_crossed(spec, sloped)
    if sum(len(spec.groups[at].group) for at in crossed) > _MAX_CROSSED_LEVELS:
        raise NoShortcutError("large grouping factors are crossed")
    effect = _closed_form_effect(model)
    _check_priors(model, effect)
    return Plan(sloped=sloped, nested=tuple(nested), crossed=tuple(crossed), effect=effect)


def is_integrated(prior: Distribution) -> bool:
    """Whether a coefficient with this prior is integrated out."""
    return prior.name in _INTEGRATED and arguments(prior) is not None


def _sloped_term(spec: Specification) -> int | None:
    sloped = [at for at, term in enumerate(spec.groups) if not term.intercept_only]
    if not sloped:
        return None
    has_rows_outside = (spec.groups[sloped[0]].group.codes < 0).any()
    if len(sloped) > 1 or has_rows_outside:
        raise NoShortcutError("slopes vary by more than one factor")
    return sloped[0]


def _nested_and_crossed(spec: Specification, sloped: int | None) -> tuple[list[int], list[int]]:
    """Go up from the finest intercepts, and nest each term that holds the finer ones
    and lies inside the sites.
    """
    intercepts = [at for at in range(len(spec.groups)) if at != sloped]
    nested: list[int] = []
    crossed: list[int] = []
    for at in sorted(intercepts, key=lambda at: -len(spec.groups[at].group)):
        group = spec.groups[at].group
        is_inside_sites = sloped is None or _lies_in(group, spec.groups[sloped].group)
        if is_inside_sites and all(_lies_in(spec.groups[finer].group, group) for finer in nested):
            nested.append(at)
        else:
            crossed.append(at)
    return nested, crossed


def _lies_in(inner: Grouping, outer: Grouping) -> bool:
    return not inner.varies(outer.codes).any()


def _closed_form_effect(model: BayesianModel) -> int | None:
    """Of the effects whose priors are mixtures of skew-normals, the one that would be
    hardest to handle otherwise.
    """
    difficulty = {}
    for at in model.spec.effects:
        prior = model.prior(model.spec.columns[at].name)
        if as_mixture(prior) is not None:
            difficulty[at] = (not is_integrated(prior), "Mixture" in prior.name)
    return max(difficulty, key=lambda at: difficulty[at], default=None)


def _check_priors(model: BayesianModel, effect: int | None) -> None:
    spec = model.spec
    columns = [
        column for at, column in enumerate(spec.columns) if column.ridge is None and at != effect
    ]
    of_columns = [model.prior(column.name) for column in columns]
    not_integrated = [prior for prior in of_columns if not is_integrated(prior)]
    not_integrated += [model.prior(scale.key) for scale in spec.scales]
    for prior in not_integrated:
        if kernel_prior(prior) is None and fixed_value(prior) is None:
            raise NoShortcutError(f"of the prior {prior}")
    options = math.prod(
        np.size(prior.args["w"]) for prior in of_columns if prior.name == "NormalMixture"
    )
    if options > _MAX_OPTIONS:
        raise NoShortcutError("the mixture priors have too many combinations")
