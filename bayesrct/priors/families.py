"""Priors outside the Gaussian family.

The keys of the treatment and of the intercept stay in outcome units: they are the average effect and the control arm's
mean. All others are on the scale of the link. A hurdle's chance of a nonzero outcome is a Bernoulli model of its own,
whose keys are `extensive` for the effect and `nonzero(key)` for the rest.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from bayesrct.errors import InputError, NotApplicableError
from bayesrct.models.cluster_size import SIZE_PRIOR, SIZE_TERM
from bayesrct.models.outcome import HURDLE
from bayesrct.models.specification import Column, Product, Scale, Specification
from bayesrct.priors.density import arguments, frozen, support
from bayesrct.priors.distribution import Distribution

EXTENSIVE = "extensive"
CHANGE_IN_CHANCE = Distribution("Normal", {"mu": 0.0, "sigma": 0.5})
# Those whose CDF PyMC knows: the control mean's prior is normalised over what each effect leaves possible.
_BASELINES = {
    "bernoulli": ("Beta", "Uniform", "Normal", "TruncatedNormal", "HalfNormal", "LogNormal", "Exponential"),
    "other": ("Gamma", "LogNormal", "Exponential", "Normal", "TruncatedNormal", "HalfNormal"),
}


def nonzero_spec(spec: Specification) -> Specification:
    """The Bernoulli model of whether a hurdle's outcome is above zero."""
    return replace(
        spec,
        family="bernoulli",
        y=(spec.y > 0) * 1.0,
        scales=tuple(scale for scale in spec.scales if scale.key not in spec.residual.keys),
        residual=Product((), np.empty((len(spec.y), 0), int)),
    )


def nonzero_key(spec: Specification, key: str) -> str:
    """A hurdle's key for a parameter of its Bernoulli model."""
    arm = next((column.arm for column in spec.columns if column.role == "effect" and column.name == key), None)
    if arm is None:
        return f"nonzero({key})"
    return EXTENSIVE if len(spec.arms) == 2 else f"{EXTENSIVE}[{spec.arms.labels[arm]}]"


def in_both_parts(spec: Specification, keys: Sequence[str]) -> list[str]:
    """These keys, and in a hurdle their counterparts for the chance of a nonzero outcome."""
    return [*keys, *(nonzero_key(spec, key) for key in keys if spec.family == HURDLE)]


def plain_key(spec: Specification, key: str) -> str:
    """The key without a hurdle's `nonzero()` around it."""
    return key[len("nonzero(") : -1] if spec.family == HURDLE and key.startswith("nonzero(") else key


def family_priors(spec: Specification) -> dict[str, tuple[Distribution, str]]:
    """The default prior of every parameter, with its rule."""
    unit, name = 1.0, "log odds" if spec.family == "bernoulli" else "log points"
    if spec.family == HURDLE:
        unit, name = float(np.log(spec.y[spec.y > 0]).std(ddof=1)), "SDs of the log of the nonzero outcomes"
    priors = {c.name: _coefficient(c, spec, unit, name) for c in spec.columns if c.ridge is None}
    priors |= {scale.key: _scale(scale, spec, unit, name) for scale in spec.scales}
    lkj = Distribution("LKJ", {"eta": 2.0}), "mildly against extreme correlations"
    priors |= {term.cor_key: lkj for term in spec.groups if term.blocks}
    if spec.family != HURDLE:
        return priors
    chance = {nonzero_key(spec, key): prior for key, prior in family_priors(nonzero_spec(spec)).items()}
    if clash := sorted(set(chance) & set(priors)):
        raise InputError(f"The term {clash[0]!r} has the name of one of the hurdle's parameters. Rename its column.")
    return priors | chance


def _coefficient(column: Column, spec: Specification, unit: float, name: str) -> tuple[Distribution, str]:
    if column.role not in ("intercept", "effect"):
        width = 2 * SIZE_PRIOR if column.term.endswith(SIZE_TERM) else 2.5
        normal = Distribution("Normal", {"mu": 0.0, "sigma": width * unit / column.spread})
        return normal, f"{width} {name} per SD of the covariate"
    if spec.family == "bernoulli":
        if column.role == "effect":
            return CHANGE_IN_CHANCE, "the average change in probability, give or take a half"
        return Distribution("Uniform", {"lower": 0.0, "upper": 1.0}), "the control arm's probability: any is as likely"
    # Together these give two arms' means independent exponential priors, so neither arm is favoured.
    size = float((np.bincount(spec.arms.codes, spec.y) / np.bincount(spec.arms.codes)).max())
    if column.role == "effect":
        return Distribution("Laplace", {"mu": 0.0, "b": size}), "the average effect, as large as the largest arm's mean"
    if spec.family == HURDLE and (lowest := _rarest_mean(spec)) < size:
        rule = "the lowest arm's mean: twice the smallest share above zero, times the largest mean above zero"
        return Distribution("Exponential", {"lam": 1 / lowest}), rule
    return Distribution("Exponential", {"lam": 1 / size}), "the control arm's mean, as large as the largest arm's"


def _rarest_mean(spec: Specification) -> float:
    """A generous guess at the mean of the arm with the most zeros.

    Zeros say nothing of sizes, so an arm with little else keeps its prior mean, which must not be another arm's.
    Normalised over what the effects leave possible, an exponential prior on the control mean is one on the lowest arm.
    """
    units, above, total = (np.bincount(spec.arms.codes, values) for values in (None, spec.y > 0, spec.y))
    return float(2 * ((above + 1) / (units + 2)).min() * (total / np.maximum(above, 1)).max())


def _scale(scale: Scale, spec: Specification, unit: float, name: str) -> tuple[Distribution, str]:
    if scale.fixed is not None:
        return Distribution("DiracDelta", {"c": scale.fixed}), "fixed in the formula"
    if scale.key.startswith(("sigma_ratio(", "sd_ratio(")):
        return Distribution("LogNormal", {"mu": 0.0, "sigma": 0.5}), "a ratio to the first level, within 3-fold"
    if scale.key == "sigma" and spec.family == HURDLE:
        wide = Distribution("InverseGamma", {"alpha": 2.0, "beta": unit})
        return wide, "wide, below the SD of the log of the nonzero outcomes"
    if scale.key == "sigma":
        return Distribution("HalfNormal", {"sigma": 1.5}), "overdispersion: the variance is mean + (sigma * mean)^2"
    size = {"control_mean": 1.5, "strata": 1.0, "cluster": 1.0}.get(scale.role, 0.5)
    rule = f"{size:g} {name}"
    if scale.role == "ridge":
        block = [column for column in spec.columns if column.ridge == scale.key]
        size, rule = size / np.sqrt(len(block)), f"{rule}, over the root of the ridge's number of columns"
    for term in spec.groups:
        for column, product in zip(term.columns, term.sd, strict=True):
            if product.keys[0] == scale.key and column.role in ("covariate", "moderator"):
                size, rule = size / (column.spread or 1.0), f"{rule} per SD of the covariate"
    return Distribution("HalfNormal", {"sigma": float(size * unit)}), rule


def chance_keys(spec: Specification) -> list[str]:
    """The keys whose prior is on a change in a probability, which can't pass one in size."""
    keys = [spec.columns[at].name for at in spec.effects]
    if spec.family == HURDLE:
        return [nonzero_key(spec, key) for key in keys]
    return keys if spec.family == "bernoulli" else []


def impossible_mass(prior: Distribution) -> float:
    """How much of a prior on a change in probability lies outside (-1, 1)."""
    if prior.name == "DiracDelta":
        return float(np.abs(prior.args["c"]).max() >= 1)
    law = frozen(prior)
    return float(np.squeeze(law.cdf(-1) + law.sf(1)))


def family_fault(spec: Specification, key: str, prior: Distribution) -> str | None:
    """Why a prior can't go on the average effect or the control mean; None if it can, or the key is another."""
    if spec.family == "gaussian":
        return None
    if key in chance_keys(spec) or key in [spec.columns[at].name for at in spec.effects]:
        try:
            if prior.name != "DiracDelta" or arguments(prior) is None:
                frozen(prior)
        except NotApplicableError:
            return "the average effect needs an elicited prior, or a proper one such as Normal(mu=, sigma=) or StudentT"
        if key in chance_keys(spec) and impossible_mass(prior) > 1 - 1e-9:
            return "a probability can't change by one or more; if the prior is in percent, use prior.rescale(0.01)"
    elif plain_key(spec, key) == spec.columns[0].name:
        chance = spec.family == "bernoulli" or key != plain_key(spec, key)
        names, top = (_BASELINES["bernoulli"], 1) if chance else (_BASELINES["other"], np.inf)
        lowest, highest = support(prior)
        if prior.name not in names or arguments(prior) is None or lowest > 0 or highest < top:
            return (
                f"it is the control arm's {'probability' if chance else 'mean'}, in outcome units, and needs one of "
                f"{', '.join(names)} that allows every value from 0 to {top}"
            )
        if np.diff(frozen(prior).cdf([0, top]))[0] < 0.5:
            return f"it is the control arm's mean in outcome units, from 0 to {top}, and not on the scale of the link"
    return None


def in_order(priors: Sequence[Distribution]) -> list[int]:
    """The order in which arms' changes in probability are drawn: fixed ones, users' priors, then default ones.

    No two arms can differ by one or more. Each default prior is normalised over what the earlier arms leave possible,
    so that it can't tilt a user's.
    """
    return sorted(range(len(priors)), key=lambda at: (priors[at].name != "DiracDelta", priors[at] == CHANGE_IN_CHANCE))


def log_possible(priors: Sequence[Distribution], effects: np.ndarray) -> np.ndarray:
    """The log of what the arms' priors on changes in probability are divided by, at draws (arm, draw) of these."""
    total, low, high = np.zeros((3, effects.shape[1]))
    for at in in_order(priors):
        if priors[at] == CHANGE_IN_CHANCE:
            total = total + np.log(frozen(priors[at]).cdf(low + 1) - frozen(priors[at]).cdf(high - 1))
        else:
            total = total + np.log1p(-impossible_mass(priors[at]))
        low, high = np.minimum(low, effects[at]), np.maximum(high, effects[at])
    return total
