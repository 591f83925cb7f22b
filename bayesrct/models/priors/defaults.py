"""Default priors. Each follows the scale of the data, so none depends on the units, and
none on another prior.
"""

from dataclasses import dataclass, replace

import numpy as np

from bayesrct.core.errors import InputError
from bayesrct.data.column import Column
from bayesrct.design_based.pooling import site_sd_prior, spread_of_effects
from bayesrct.distributions.distribution import Distribution
from bayesrct.families import get_family
from bayesrct.models.priors.links import family_priors
from bayesrct.models.priors.margins import intensive_defaults
from bayesrct.models.priors.takeup import takeup_defaults
from bayesrct.models.specification import DesignSpecification, ReviewSpecification, Specification
from bayesrct.models.terms import Scale


@dataclass(frozen=True)
class PriorInForce:
    """A parameter's prior, with the rule that chose it."""

    distribution: Distribution
    rule: str


def default_priors(spec: Specification) -> dict[str, PriorInForce]:
    """A prior for every parameter, by its key.

    Coefficients under a ridge have none of their own.
    """
    priors = _of_parameters(spec)
    for key, prior in (takeup_defaults(spec) | intensive_defaults(spec)).items():
        if key in priors:
            raise InputError(
                f"In this model {key!r} is the key of a prior, and so can't name a term. Rename "
                "its column."
            )
        priors[key] = PriorInForce(*prior)
    return priors


def _of_parameters(spec: Specification) -> dict[str, PriorInForce]:
    if get_family(spec.family).is_linear:
        priors = {
            column.name: _coefficient(column, spec)
            for column in spec.columns
            if column.ridge is None
        }
        priors |= {scale.key: _scale(scale) for scale in spec.scales}
        lkj = PriorInForce(Distribution("LKJ", {"eta": 2.0}), "mildly against extreme correlations")
        priors |= {term.cor_key: lkj for term in spec.groups if term.blocks}
    else:
        priors = {key: PriorInForce(*prior) for key, prior in family_priors(spec).items()}
    return priors | _of_design_model(spec) if isinstance(spec, DesignSpecification) else priors


def _of_design_model(spec: DesignSpecification) -> dict[str, PriorInForce]:
    """All in outcome units. Those that bear on the effects owe nothing to the sites' levels."""
    inside = replace(spec, outcome_sd=spec.sd_inside_sites)
    priors = {}
    of_levels = {}
    for column, informed in zip(spec.columns, spec.design.informed, strict=True):
        of_levels[column.ridge] = informed and not column.arm
        if column.ridge is None:
            priors[column.name] = _coefficient(column, spec if of_levels[None] else inside)
    for scale in spec.scales:
        if scale.role == "ridge":
            columns = [column for column in spec.columns if column.ridge == scale.key]
            ratio = (
                1.0
                if columns[0].arm or of_levels[scale.key]
                else inside.outcome_sd / spec.outcome_sd
            )
            priors[scale.key] = _scale(replace(scale, typical=ratio * scale.typical))
    return priors | _of_sites(spec)


def _of_sites(spec: Specification) -> dict[str, PriorInForce]:
    term = spec.site_term
    if term is None or spec.sites is None:
        return {}
    own = spec.sites.own
    scales = {scale.key: scale for scale in spec.scales}
    priors = {}
    for column, sd in zip(term.columns, term.sd, strict=True):
        key = sd.keys[0]
        priors[key] = _scale(scales[key])
        if column.arm and (
            typical := spread_of_effects(own.value[:, column.arm], own.se[:, column.arm])
        ):
            rule = "scaled by the spread of the sites' estimates and by their standard errors"
            priors[key] = PriorInForce(site_sd_prior(typical / (column.sd or 1.0)), rule)
    return priors


def _coefficient(column: Column, spec: Specification) -> PriorInForce:
    if column.role == "intercept":
        mean = float(spec.ols.estimates.value[0])
        normal = Distribution("Normal", {"mu": mean, "sigma": 5 * spec.outcome_sd})
        return PriorInForce(normal, "the control arm's mean, give or take 5 outcome SDs")
    if column.role == "effect" and np.isfinite(span := _span(spec)):
        normal = Distribution("Normal", {"mu": 0.0, "sigma": span / 2})
        return PriorInForce(normal, "half the outcome's range, which no effect can pass")
    # Nearly collinear terms, such as a year and its square, need large coefficients that almost
    # cancel.
    own_sd = column.sd / column.inflation
    normal = Distribution("Normal", {"mu": 0.0, "sigma": 10 * spec.outcome_sd / own_sd})
    if column.role == "effect":
        return PriorInForce(normal, "10 outcome SDs")
    return PriorInForce(normal, "10 outcome SDs per SD of the covariate, given the others")


def _span(spec: Specification) -> float:
    """The range of an outcome that has bounds: a probability, two values, a rating, or
    a time up to a horizon.
    """
    if spec.recorded is not None:
        return spec.recorded.horizon or float(np.ptp(spec.recorded.values))
    if isinstance(spec, ReviewSpecification):
        return np.inf
    has_two_values = not spec.is_of_cells and np.isin(spec.y, [spec.y.min(), spec.y.max()]).all()
    family = get_family(spec.family)
    return (
        float(np.ptp(spec.y)) if has_two_values and family.is_linear else family.link.largest_mean
    )


def _scale(scale: Scale) -> PriorInForce:
    def times(factor: float) -> float | list[float]:
        return np.squeeze(factor * scale.typical).tolist()

    if scale.fixed is not None:
        return PriorInForce(Distribution("DiracDelta", {"c": scale.fixed}), "fixed in the formula")
    half_t = Distribution("HalfStudentT", {"nu": 3.0, "sigma": times(1)})
    local = ", site by site" if scale.by else ""
    distribution, rule = {
        "sigma": (
            Distribution("InverseGamma", {"alpha": 1.0, "beta": times(1)}),
            "wide, around the OLS residual SD",
        ),
        "ratio": (
            Distribution("LogNormal", {"mu": 0.0, "sigma": 1.0}),
            "a ratio to the first level, probably from 1/7 to 7",
        ),
        "strata": (
            Distribution("HalfNormal", {"sigma": times(0.5)}),
            f"half the outcome's SD{local}",
        ),
        "cluster": (Distribution("HalfNormal", {"sigma": times(1)}), f"the outcome's SD{local}"),
        "control_mean": (half_t, "the outcome's SD"),
        "effect": (
            half_t,
            "scaled by the spread of the sites' estimates and by their standard errors; wider "
            "with few sites",
        ),
        "slope": (half_t, "the outcome's SD per SD of the covariate"),
        "ridge": (
            half_t,
            "the SD that the ridge acts on, divided by the square root of its number of covariates",
        ),
    }[scale.role]
    return PriorInForce(distribution, rule)
