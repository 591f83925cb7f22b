"""Default priors. Each follows the scale of the data, so none depends on the units, and
none on another prior.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from bayesrct.core.errors import InputError
from bayesrct.data.column import Column
from bayesrct.design_based.pooling import site_sd_prior, spread_of_effects
from bayesrct.distributions.distribution import Distribution
from bayesrct.families import get_family
from bayesrct.families.base import Default
from bayesrct.models.priors.links import MILD_CORRELATIONS, family_priors
from bayesrct.models.priors.margins import intensive_defaults
from bayesrct.models.priors.takeup import takeup_defaults
from bayesrct.models.specification import (
    DesignSpecification,
    ReviewSpecification,
    Specification,
    design_keys,
    takeup_of,
)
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
    family = get_family(spec.family)
    is_by_design = isinstance(spec, DesignSpecification)
    priors = _in_outcome_units(spec, spec.scales) if family.is_linear else family_priors(spec)
    if is_by_design and not family.is_linear:
        # The design model is linear, whatever the family.
        keys = design_keys(spec)
        priors |= _in_outcome_units(spec, [scale for scale in spec.scales if scale.key in keys])
    if is_by_design and spec.site_term is not None:
        priors |= _inside_sites(spec.as_design()) | _between_sites(spec)

    takeup = takeup_of(spec)
    derived = {} if takeup is None else takeup_defaults(takeup)
    if family.has_margins:
        derived |= intensive_defaults(spec)
    if clashes := [key for key in derived if key in priors]:
        raise InputError(
            f"In this model {clashes[0]!r} is the key of a prior, and so can't name a term. Rename "
            "its column."
        )
    return {key: PriorInForce(*prior) for key, prior in (priors | derived).items()}


def _in_outcome_units(spec: Specification, scales: Sequence[Scale]) -> dict[str, Default]:
    """Those of a linear model's coefficients and correlations, and of these scales."""
    priors = {
        column.name: _coefficient(column, spec) for column in spec.columns if column.ridge is None
    }
    priors |= {scale.key: _scale(scale) for scale in scales}
    return priors | {term.cor_key: MILD_CORRELATIONS for term in spec.groups if term.blocks}


def _inside_sites(spec: DesignSpecification) -> dict[str, Default]:
    """In the design model, the priors that bear on the effects owe nothing to the sites' levels."""
    inside = replace(spec, outcome_sd=spec.sd_inside_sites)
    priors = {}
    is_ridge_of_slopes = {}
    for column, informed in zip(spec.columns, spec.design.informed, strict=True):
        if column.ridge is not None:
            is_ridge_of_slopes[column.ridge] = not (column.arm or informed)
        elif column.arm or not informed:
            priors[column.name] = _coefficient(column, inside)

    ratio = inside.outcome_sd / spec.outcome_sd
    for scale in spec.scales:
        if is_ridge_of_slopes.get(scale.key):
            priors[scale.key] = _scale(replace(scale, typical=ratio * scale.typical))
    return priors


def _between_sites(spec: Specification) -> dict[str, Default]:
    """The design model's priors on the SDs of effects between sites."""
    term, sites = spec.require_sites()
    rule = "scaled by the spread of the sites' estimates and by their standard errors"
    priors = {}
    for column, sd in zip(term.columns, term.sd, strict=True):
        own = np.s_[:, column.arm]
        if column.arm and (typical := spread_of_effects(sites.own.value[own], sites.own.se[own])):
            priors[sd.keys[0]] = site_sd_prior(typical / (column.sd or 1.0)), rule
    return priors


def _coefficient(column: Column, spec: Specification) -> Default:
    if column.role == "intercept":
        mean = float(spec.ols.estimates.value[0])
        normal = Distribution("Normal", {"mu": mean, "sigma": 5 * spec.outcome_sd})
        return normal, "the control arm's mean, give or take 5 outcome SDs"
    if column.role == "effect" and np.isfinite(span := _span(spec)):
        normal = Distribution("Normal", {"mu": 0.0, "sigma": span / 2})
        return normal, "half the outcome's range, which no effect can pass"
    # Nearly collinear terms, such as a year and its square, need large coefficients that almost
    # cancel.
    own_sd = column.sd / column.inflation
    normal = Distribution("Normal", {"mu": 0.0, "sigma": 10 * spec.outcome_sd / own_sd})
    if column.role == "effect":
        return normal, "10 outcome SDs"
    return normal, "10 outcome SDs per SD of the covariate, given the others"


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


def _scale(scale: Scale) -> Default:
    if scale.fixed is not None:
        return Distribution("DiracDelta", {"c": scale.fixed}), "fixed in the formula"
    typical = scale.typical.squeeze()
    half_t = Distribution("HalfStudentT", {"nu": 3.0, "sigma": typical.tolist()})
    local = ", site by site" if scale.by else ""
    return {
        "sigma": (
            Distribution("InverseGamma", {"alpha": 1.0, "beta": typical.tolist()}),
            "wide, around the OLS residual SD",
        ),
        "ratio": (
            Distribution("LogNormal", {"mu": 0.0, "sigma": 1.0}),
            "a ratio to the first level, probably from 1/7 to 7",
        ),
        "strata": (
            Distribution("HalfNormal", {"sigma": (typical / 2).tolist()}),
            f"half the outcome's SD{local}",
        ),
        "cluster": (
            Distribution("HalfNormal", {"sigma": typical.tolist()}),
            f"the outcome's SD{local}",
        ),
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
