"""Default priors. Each follows the scale of the data, so none depends on the units, and none on another prior."""

from dataclasses import dataclass

import numpy as np

from bayesrct.core.errors import InputError
from bayesrct.distributions.distribution import Distribution
from bayesrct.families import get_family
from bayesrct.models.priors.links import family_priors
from bayesrct.models.priors.takeup import takeup_defaults
from bayesrct.models.specification import Column, Scale, Specification


@dataclass(frozen=True)
class PriorInForce:
    """A parameter's prior, with the rule that chose it."""

    distribution: Distribution
    rule: str


def default_priors(spec: Specification) -> dict[str, PriorInForce]:
    """A prior for every parameter, by its key. Coefficients under a ridge have none of their own."""
    priors = _of_parameters(spec)
    for key, prior in takeup_defaults(spec).items():
        if key in priors:
            raise InputError(
                f"With takeup=, {key!r} is the key of a prior, and so can't name a term. Rename its column."
            )
        priors[key] = PriorInForce(*prior)
    return priors


def _of_parameters(spec: Specification) -> dict[str, PriorInForce]:
    if not get_family(spec.family).is_linear:
        priors = {key: PriorInForce(*prior) for key, prior in family_priors(spec).items()}
        return priors if spec.design is None else priors | _of_design_model(spec)
    priors = {column.name: _coefficient(column, spec) for column in spec.columns if column.ridge is None}
    priors |= {scale.key: _scale(scale) for scale in spec.scales}
    lkj = PriorInForce(Distribution("LKJ", {"eta": 2.0}), "mildly against extreme correlations")
    return priors | {term.cor_key: lkj for term in spec.groups if term.blocks}


def _of_design_model(spec: Specification) -> dict[str, PriorInForce]:
    """The design's likelihood needs no help from a prior on the scale of the means, which would pull a noisy one."""
    roles = ["intercept"]
    if np.isinf(get_family(spec.family).link.largest_mean):
        roles.append("effect")
    return {column.name: _coefficient(column, spec) for column in spec.columns if column.role in roles}


def _coefficient(column: Column, spec: Specification) -> PriorInForce:
    if column.role == "intercept":
        mean = float(spec.ols.estimates.value[0])
        normal = Distribution("Normal", {"mu": mean, "sigma": 5 * spec.outcome_sd})
        return PriorInForce(normal, "the control arm's mean, give or take 5 outcome SDs")
    # Nearly collinear terms, such as a year and its square, need large coefficients that almost cancel.
    own_sd = column.sd / column.inflation
    normal = Distribution("Normal", {"mu": 0.0, "sigma": 10 * spec.outcome_sd / own_sd})
    if column.role == "effect":
        return PriorInForce(normal, "10 outcome SDs")
    return PriorInForce(normal, "10 outcome SDs per SD of the covariate, given the others")


def _scale(scale: Scale) -> PriorInForce:
    def times(factor: float) -> float | list[float]:
        return np.squeeze(factor * scale.typical).tolist()

    if scale.fixed is not None:
        return PriorInForce(Distribution("DiracDelta", {"c": scale.fixed}), "fixed in the formula")
    half_t = Distribution("HalfStudentT", {"nu": 3.0, "sigma": times(1)})
    local = ", site by site" if scale.by else ""
    distribution, rule = {
        "sigma": (Distribution("InverseGamma", {"alpha": 1.0, "beta": times(1)}), "wide, around the OLS residual SD"),
        "ratio": (Distribution("LogNormal", {"mu": 0.0, "sigma": 1.0}), "a ratio to the first level, within 7-fold"),
        "strata": (Distribution("HalfNormal", {"sigma": times(0.5)}), f"half the outcome's SD{local}"),
        "cluster": (Distribution("HalfNormal", {"sigma": times(1)}), f"the outcome's SD{local}"),
        "control_mean": (half_t, "the outcome's SD"),
        "effect": (half_t, "the SD of the sites' own effects and errors, wider with few sites"),
        "slope": (half_t, "the outcome's SD per SD of the covariate"),
        "ridge": (half_t, "the SD that the ridge acts on, over the root of its number of covariates"),
    }[scale.role]
    return PriorInForce(distribution, rule)
