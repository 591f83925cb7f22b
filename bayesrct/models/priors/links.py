"""Priors outside the Gaussian family.

The keys of the treatment and of the intercept stay in outcome units: they are the average effect
and the control arm's mean. All others are on the scale of the link. Each further part of a family
is a model of its own, whose keys carry its name, as in `nonzero(key)`. The effect on the
probability of a nonzero outcome is `extensive`.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from bayesrct.core.errors import InputError
from bayesrct.data.column import Column
from bayesrct.distributions.density import arguments, fixed_value, frozen, support
from bayesrct.distributions.distribution import Distribution
from bayesrct.families import get_family
from bayesrct.families.base import MAIN, Default, Part
from bayesrct.families.baseline import BaselineFamily
from bayesrct.families.bernoulli import CHANGE_IN_CHANCE
from bayesrct.families.hurdle import NONZERO
from bayesrct.families.links import LOGIT
from bayesrct.models.priors.takeup import has_density
from bayesrct.models.specification import Specification
from bayesrct.models.terms import Product, Scale

EXTENSIVE = "extensive"
MILD_CORRELATIONS = Distribution("LKJ", {"eta": 2.0}), "mildly against extreme correlations"
# Those whose CDF PyMC knows: the control mean's prior is normalised over what each effect leaves
# possible.
_PRIORS_OF_A_PROBABILITY = (
    "Beta",
    "Uniform",
    "Normal",
    "NormalMixture",
    "TruncatedNormal",
    "HalfNormal",
    "LogNormal",
    "Exponential",
)
_PRIORS_OF_A_MEAN = ("Gamma", *_PRIORS_OF_A_PROBABILITY[2:])
_COVARIATE_SD = 2.5


def parts_of(spec: Specification) -> tuple[Part, ...]:
    """The model's linear predictors, each after those that it depends on. The main one is last."""
    return get_family(spec.family).parts(spec.modelled, spec.counts)


def part_spec(spec: Specification, part: Part) -> Specification:
    """One part as a model of its own."""
    if part.name == MAIN:
        return spec
    whole = spec.as_trial()
    own = replace(
        whole, family=part.family.name, y=part.y, trial=replace(whole.analysed, size=part.weights)
    )
    if part.family.has_sigma:
        return own
    scales = tuple(scale for scale in spec.scales if scale.key not in spec.residual.keys)
    return replace(own, scales=scales, residual=Product.empty(len(spec.y)))


def part_key(spec: Specification, part: str, key: str) -> str:
    """The whole model's key for a parameter of one of its parts."""
    if part == MAIN:
        return key
    effects = {spec.columns[at].name: spec.columns[at].arm for at in spec.effects}
    if part != NONZERO or key not in effects:
        return f"{part}({key})"
    return EXTENSIVE if len(spec.arms) == 2 else f"{EXTENSIVE}[{spec.arms.labels[effects[key]]}]"


def in_both_parts(spec: Specification, keys: Sequence[str]) -> list[str]:
    """These keys, and their counterparts in each further part of the model."""
    return [part_key(spec, part.name, key) for part in reversed(parts_of(spec)) for key in keys]


def split_key(spec: Specification, key: str) -> tuple[Part, str]:
    """The part that a key belongs to, and the key without that part's name around it."""
    *others, main = parts_of(spec)
    for part in others:
        if key.startswith(f"{part.name}("):
            return part, key[len(part.name) + 1 : -1]
    return main, key


def family_priors(spec: Specification) -> dict[str, Default]:
    """The default prior of every parameter, with its rule."""
    priors = part_priors(spec)
    for part in parts_of(spec)[:-1]:
        for key, prior in part_priors(part_spec(spec, part)).items():
            whole_key = part_key(spec, part.name, key)
            if whole_key in priors:
                raise InputError(
                    f"The term {whole_key!r} has the name of one of the family's parameters. "
                    "Rename its column."
                )
            priors[whole_key] = prior
    return priors


def part_priors(spec: Specification) -> dict[str, Default]:
    """The default priors of one linear predictor."""
    unit, name = get_family(spec.family).link_unit(spec.y)
    priors = {
        column.name: _coefficient(column, spec, unit, name)
        for column in spec.columns
        if column.ridge is None
    }
    priors |= {scale.key: _scale(scale, spec, unit, name) for scale in spec.scales}
    return priors | {term.cor_key: MILD_CORRELATIONS for term in spec.groups if term.blocks}


def _coefficient(column: Column, spec: Specification, unit: float, name: str) -> Default:
    family = get_family(spec.family)
    if column.role == "intercept":
        return family.control_mean_prior(spec.y, spec.arms.codes)
    if column.role == "effect":
        return family.effect_prior(spec.y, spec.arms.codes)
    normal = Distribution(
        "Normal", {"mu": 0.0, "sigma": _COVARIATE_SD * unit * column.inflation / column.sd}
    )
    return normal, f"{_COVARIATE_SD} {name} per SD of the covariate"


def _scale(scale: Scale, spec: Specification, unit: float, name: str) -> Default:
    if scale.fixed is not None:
        return Distribution("DiracDelta", {"c": scale.fixed}), "fixed in the formula"
    if scale.key.startswith(("sigma_ratio(", "sd_ratio(")):
        prior = Distribution("LogNormal", {"mu": 0.0, "sigma": 0.5})
        return prior, "a ratio to the first level, probably from 1/3 to 3"
    family = get_family(spec.family)
    if scale.key == "sigma":
        return family.sigma_prior(spec.y)
    if isinstance(family, BaselineFamily) and scale.key == family.baseline_key:
        return family.baseline_prior(spec.modelled)
    size = {"control_mean": 1.5, "strata": 1.0, "cluster": 1.0}.get(scale.role, 0.5)
    rule = f"{size:g} {name}"
    if scale.role == "ridge":
        block = [column for column in spec.columns if column.ridge == scale.key]
        size /= np.sqrt(len(block))
        rule = f"{rule}, divided by the square root of the ridge's number of columns"
    for term in spec.groups:
        for column, product in zip(term.columns, term.sd, strict=True):
            if product.keys[0] == scale.key and column.role in ("covariate", "moderator"):
                size /= column.sd or 1.0
                rule = f"{rule} per SD of the covariate"
    return Distribution("HalfNormal", {"sigma": float(size * unit)}), rule


def chance_keys(spec: Specification) -> list[str]:
    """The keys whose prior is on a change in a probability, which can't pass one in size."""
    logits = [part.name for part in parts_of(spec) if part.family.link is LOGIT]
    return [part_key(spec, part, spec.columns[at].name) for part in logits for at in spec.effects]


def is_proper(prior: Distribution) -> bool:
    """Whether a prior is one number, or has a known density."""
    return fixed_value(prior) is not None or has_density(prior)


def impossible_mass(prior: Distribution) -> float:
    """How much of a prior on a change in probability lies outside (-1, 1)."""
    if prior.name == "DiracDelta":
        return float(np.abs(prior.args["c"]).max() >= 1)
    distribution = frozen(prior)
    return float(np.squeeze(distribution.cdf(-1) + distribution.sf(1)))


def family_fault(spec: Specification, key: str, prior: Distribution) -> str | None:
    """Why a prior can't go on the average effect or the control mean; None if it can,
    or the key is another.
    """
    # Beside a baseline, they go to the design model alone, which is linear.
    if get_family(spec.family).is_linear or spec.recorded is not None:
        return None
    if key in in_both_parts(spec, [spec.columns[at].name for at in spec.effects]):
        return _effect_fault(prior, of_chance=key in chance_keys(spec))
    part, own_key = split_key(spec, key)
    return _control_mean_fault(prior, part) if own_key == spec.columns[0].name else None


def _effect_fault(prior: Distribution, *, of_chance: bool) -> str | None:
    if not is_proper(prior):
        return (
            "the average effect needs an elicited prior, or a proper one such as Normal(mu=, "
            "sigma=) or StudentT"
        )
    if of_chance and impossible_mass(prior) > 1 - 1e-9:
        return (
            "a probability can't change by one or more; if the prior is in percent, use "
            "prior.rescale(0.01)"
        )
    return None


def _control_mean_fault(prior: Distribution, part: Part) -> str | None:
    if part.family.is_signed(part.y):
        if prior.name == "Normal" and arguments(prior) is not None:
            return None
        return (
            "it is the control arm's mean, in outcome units, which may be negative; use "
            "Normal(mu=, sigma=)"
        )
    is_chance = part.family.link is LOGIT
    names = _PRIORS_OF_A_PROBABILITY if is_chance else _PRIORS_OF_A_MEAN
    top = part.family.link.largest_mean
    lowest, highest = support(prior)
    if prior.name not in names or arguments(prior) is None or lowest > 0 or highest < top:
        return (
            f"it is the control arm's {'probability' if is_chance else 'mean'}, in outcome units, "
            f"and needs one of {', '.join(names)} that allows every value from 0 to {top:g}"
        )
    if np.diff(frozen(prior).cdf([0, top]))[0] < 0.5:
        return (
            f"it is the control arm's mean in outcome units, from 0 to {top:g}, and not on the "
            "scale of the link"
        )
    return None


def in_order(priors: Sequence[Distribution]) -> list[int]:
    """The order in which arms' changes in probability are drawn: fixed ones, users' priors, then
    default ones.

    No two arms can differ by one or more. Each default prior is normalised over what the earlier
    arms leave possible, so that it can't tilt a user's.
    """
    return sorted(
        range(len(priors)),
        key=lambda at: (priors[at].name != "DiracDelta", priors[at] == CHANGE_IN_CHANCE),
    )


def log_possible(priors: Sequence[Distribution], effects: np.ndarray) -> np.ndarray:
    """The log of what the arms' priors on changes in probability are divided by, at
    draws (arm, draw) of these.
    """
    total, low, high = np.zeros((3, effects.shape[1]))
    for at in in_order(priors):
        if priors[at] == CHANGE_IN_CHANCE:
            total = total + np.log(
                frozen(priors[at]).cdf(low + 1) - frozen(priors[at]).cdf(high - 1)
            )
        else:
            total = total + np.log1p(-impossible_mass(priors[at]))
        low = np.minimum(low, effects[at])
        high = np.maximum(high, effects[at])
    return total
