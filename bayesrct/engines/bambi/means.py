"""Priors in outcome units under a link: the arms' means are variables, and `links` solves for their
coefficients.

The effect has the prior that it was given, cut to what is possible. The control mean has its own,
normalised over the values that the effect leaves possible, so that the cut does not tilt the
effect's.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from bayesrct.distributions.quiet_bambi import Prior

# isort: split
import pymc as pm
import pytensor.tensor as pt

from bayesrct.core.errors import InputError
from bayesrct.distributions.density import MIXTURES, arguments, fixed_value, frozen, support
from bayesrct.distributions.distribution import Distribution
from bayesrct.engines.bambi.names import variable_name
from bayesrct.engines.bambi.priors import as_prior, mixture_logp, variable
from bayesrct.engines.draws import part_prefix
from bayesrct.families.base import Part
from bayesrct.families.bernoulli import CHANGE_IN_CHANCE
from bayesrct.families.links import LOGIT
from bayesrct.models.bayesian_model import BayesianModel
from bayesrct.models.population import guess_means
from bayesrct.models.priors.links import in_order

# Keeps a mean just inside its ends, where a CDF may have no gradient.
_TINY = 1e-12


def in_outcome_units(name: str, priors: Sequence[Distribution]) -> Prior:
    """The prior of a term that is solved for.

    Its variable holds the term's place until the other terms are built.
    """
    return Prior(name, dist=_placeholder, in_outcome_units=[as_prior(prior) for prior in priors])


def is_solved(prior: Any) -> bool:
    """Whether a term's prior is in outcome units."""
    return isinstance(prior, Prior) and prior.dist is _placeholder


def effect_name(part: Part, key: str) -> str:
    """The variable of an average effect."""
    return part_prefix(part.name) + variable_name(f"average_effect({key})")


def arm_means(model: BayesianModel, part: Part, *, loss: Any, with_effects: bool) -> Any:
    """Add the control mean and the effects to the current model.

    Return each arm's mean, plus its mean `loss`.
    """
    spec = model.spec
    is_probability = part.family.link is LOGIT
    effects = _effects(model, part) if with_effects else []
    shifts = pt.stack([pt.zeros(()), *effects]) + (
        0.0 if loss is None else loss[: 1 + len(effects)]
    )

    guess = guess_means(part, spec.arms.codes).min()
    lower = pt.maximum(-shifts.min(), _TINY * guess if loss is None else -np.inf)
    upper = pt.minimum(1 - shifts.max(), 1 - _TINY) if is_probability else None
    start = lower + guess if upper is None else lower + guess * (upper - lower)
    prior = model.prior(spec.columns[0].name)
    return (
        _cut(
            f"{part_prefix(part.name)}control_mean(outcome)",
            prior,
            lower,
            upper,
            start,
            normalised=True,
        )
        + shifts
    )


def _placeholder(name: str, in_outcome_units: list[Prior], dims: Any = None) -> Any:
    return pm.Flat(name, dims=dims)


def _effects(model: BayesianModel, part: Part) -> list[Any]:
    """No two arms' probabilities can differ by one or more, so each effect on one is
    bounded by those before it.
    """
    is_probability = part.family.link is LOGIT
    keys = model.spec.effect_keys
    priors = [model.prior(key) for key in keys]
    fixed = [value.item() for value in map(fixed_value, priors) if value is not None]
    if is_probability and np.ptp([0.0, *fixed]) >= 1:
        raise InputError(f"Effects fixed at {fixed} put one arm's probability outside 0 to 1.")
    effects: dict[int, Any] = {}
    for at in in_order(priors):
        name = effect_name(part, keys[at])
        prior = priors[at]
        if not is_probability or fixed_value(prior) is not None:
            effects[at] = variable(name, as_prior(prior))
            continue
        earlier = pt.stack([pt.zeros(()), *effects.values()])
        lowest, highest = map(np.squeeze, support(prior))
        lower = pt.maximum(earlier.max() - 1, lowest)
        upper = pt.minimum(earlier.min() + 1, highest)
        # A default prior is normalised, so that it can't tilt a user's.
        effects[at] = _cut(
            name, prior, lower, upper, (lower + upper) / 2, normalised=prior == CHANGE_IN_CHANCE
        )
    return [effects[at] for at in range(len(keys))]


def _cut(
    name: str, prior: Distribution, lower: Any, upper: Any, start: Any, *, normalised: bool
) -> Any:
    """A variable with this prior between bounds that other variables set. `upper` may be None."""
    distribution = frozen(prior)
    is_open = upper is None

    def logp(value: Any, lower: Any, upper: Any, _: Any) -> Any:
        if prior.name in MIXTURES:
            log_mass = log_mass_of_normals(distribution, lower, upper) if normalised else 0.0
            return mixture_logp(value, distribution) - log_mass
        args = {
            key: np.squeeze(one)
            for key, one in (arguments(prior) or {}).items()
            if np.isfinite(one).all()
        }
        uncut = getattr(pm, prior.name).dist(**args)
        if not normalised:
            return pm.logp(uncut, value)
        if is_open:
            return pm.logp(uncut, value) - pm.logccdf(uncut, lower)
        log_mass = pm.math.logdiffexp(pm.logcdf(uncut, upper), pm.logcdf(uncut, lower))
        return pm.logp(uncut, value) - log_mass

    def log_mass_of_normals(normals: Any, lower: Any, upper: Any) -> Any:
        above_lower = pm.math.invprobit((normals.mu - lower) / normals.sigma)
        above_upper = 0.0 if is_open else pm.math.invprobit((normals.mu - upper) / normals.sigma)
        return pt.log((normals.w * (above_lower - above_upper)).sum())

    def random(lower: Any, upper: Any, _: Any, rng: np.random.Generator, size: Any) -> np.ndarray:
        return distribution.ppf(rng.uniform(distribution.cdf(lower), distribution.cdf(upper), size))

    def bounds(rng: Any, size: Any, lower: Any, upper: Any, _: Any) -> tuple[Any, Any]:
        return lower, None if is_open else upper

    return pm.CustomDist(
        name,
        lower,
        np.inf if is_open else upper,
        start,
        logp=logp,
        random=random,
        support_point=lambda rv, size, lower, upper, start: start,
        default_transform=pm.distributions.transforms.Interval(bounds_fn=bounds),
    )
