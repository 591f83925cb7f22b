"""The arms' mean outcomes as parameters, so that a prior on the average effect is exact in every family.

The effect has the prior that it was given, cut to what is possible. The control mean has its own, normalised over the
values that the effect leaves possible, so that the cut does not tilt the effect's.
"""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.transforms import Interval
from pymc.logprob.transforms import Transform

from bayesrct.engines.general.laws import MIXTURES, Laws, Standardise, combine, fixed_value, mixture_logp
from bayesrct.errors import InputError
from bayesrct.priors.density import arguments, frozen, support
from bayesrct.priors.distribution import Distribution
from bayesrct.priors.families import CHANGE_IN_CHANCE, in_order
from bayesrct.priors.problem import Problem

_TINY = 1e-12


def arm_means(problem: Problem, laws: Laws, guess: np.ndarray) -> Any:
    """The vector of the arms' means. `guess` is where the data put them."""
    spec, chance = problem.spec, problem.spec.family == "bernoulli"
    keys = [spec.columns[at].name for at in spec.effects]
    priors = [problem.prior(key) for key in keys]
    error = spec.y.std() * 2 / np.sqrt(len(spec.y))
    effects, low, high = [pt.zeros(())] * len(spec.arms), pt.zeros(()), pt.zeros(())
    fixed = [0.0, *(value.item() for prior in priors if (value := fixed_value(prior)) is not None)]
    if chance and np.ptp(fixed) >= 1:
        raise InputError(f"The effects fixed at {fixed[1:]} would put one arm's probability outside 0 to 1.")
    for at in in_order(priors):
        name, start = laws.name(f"average_effect({keys[at]})"), guess[at + 1] - guess[0]
        if (value := fixed_value(priors[at])) is not None:
            effect = pt.as_tensor(value.item(), dtype="float64")
        else:
            effect = _effect(name, priors[at], laws, start, error, (high - 1, low + 1) if chance else None)
        effects[at + 1], low, high = effect, pt.minimum(low, effect), pt.maximum(high, effect)
    name, prior = laws.name("mean(control)"), problem.prior(spec.columns[0].name)
    return _control_mean(name, prior, low, high, guess, chance) + pt.stack(effects)


def _effect(
    name: str, prior: Distribution, laws: Laws, start: float, error: float, possible: tuple[Any, Any] | None
) -> Any:
    """One arm's average effect, between the bounds `possible` if it is a change in probability."""
    law = frozen(prior)
    below, middle, above = np.ravel(law.ppf([0.16, 0.5, 0.84]))
    start, error = combine(start, error, middle, (above - below) / 2)
    lowest, highest = (float(np.squeeze(end)) for end in support(prior))
    if not lowest < start < highest:
        start = middle
    lower, upper = pt.as_tensor(lowest, dtype="float64"), pt.as_tensor(highest, dtype="float64")
    if possible is not None:
        lower, upper = pt.maximum(lower, possible[0]), pt.minimum(upper, possible[1])
    bounded = [possible is not None or np.isfinite(end) for end in (lowest, highest)]

    def logp(value: Any, lower: Any, upper: Any, log_weights: Any) -> Any:
        if prior.name in MIXTURES:
            return mixture_logp(value, law, log_weights)
        density = pm.logp(_pymc(prior), value)
        return density - _log_mass(prior, lower, upper) if possible and prior == CHANGE_IN_CHANCE else density

    def support_point(rv: Any, size: Any, lower: Any, upper: Any, _: Any) -> Any:
        margin = (upper - lower) / 50 if all(bounded) else 0.0
        return pt.clip(np.float64(start), lower + margin, upper - margin)

    def bounds(*inputs: Any) -> tuple[Any, ...]:
        return tuple(end if kept else None for end, kept in zip(inputs[-3:-1], bounded, strict=True))

    return pm.CustomDist(
        name,
        lower,
        upper,
        laws.log_weights(name, law) if prior.name in MIXTURES else np.zeros(1),
        logp=logp,
        random=lambda lower, upper, _, rng, size: _draw(law, lower, upper, rng, size),
        support_point=support_point,
        signature="(),(),(k)->()",
        default_transform=Interval(bounds_fn=bounds) if any(bounded) else Standardise(start, error),
    )


def _control_mean(name: str, prior: Distribution, low: Any, high: Any, guess: np.ndarray, chance: bool) -> Any:
    """The control arm's mean, given the lowest and highest of the arms' effects, its own zero included."""
    law, transform = frozen(prior), _Midpoint(chance)
    start = float(np.log(guess / (1 - guess) if chance else guess).mean())

    def logp(value: Any, low: Any, high: Any) -> Any:
        # Just inside the ends, where a CDF may have no gradient.
        lower = pt.maximum(-low, _TINY * guess.min())
        possible = (
            _log_mass(prior, lower, pt.minimum(1 - high, 1 - _TINY)) if chance else pm.logccdf(_pymc(prior), lower)
        )
        return pm.logp(_pymc(prior), value) - possible

    return pm.CustomDist(
        name,
        low,
        high,
        logp=logp,
        random=lambda low, high, rng, size: _draw(law, -low, 1 - high if chance else np.inf, rng, size),
        support_point=lambda rv, size, low, high: transform.backward(pt.as_tensor(np.float64(start)), low, high),
        default_transform=transform,
    )


class _Midpoint(Transform):
    """Let the sampler move the midpoint of the lowest and highest arms on the scale of the link.

    It is free whatever the effect, and smooth where that changes sign. For two probabilities it is half the log of the
    odds product of Richardson, Robins and Wang (2017).
    """

    name = "midpoint"
    ndim_supp = 0

    def __init__(self, chance: bool) -> None:
        self.chance = chance

    def forward(self, value: Any, *inputs: Any) -> Any:
        low, high = inputs[-2:]
        return sum(pt.log(mean / (1 - mean) if self.chance else mean) for mean in (value + low, value + high)) / 2

    def backward(self, value: Any, *inputs: Any) -> Any:
        return self._lowest(value, inputs[-1] - inputs[-2]) - inputs[-2]

    def log_jac_det(self, value: Any, *inputs: Any) -> Any:
        gap = inputs[-1] - inputs[-2]
        lowest = self._lowest(value, gap)
        slopes = [mean * (1 - mean) if self.chance else mean for mean in (lowest, lowest + gap)]
        return np.log(2) - pt.log(1 / slopes[0] + 1 / slopes[1])

    def _lowest(self, midpoint: Any, gap: Any) -> Any:
        product = pt.exp(2 * midpoint)
        if not self.chance:
            return 2 * product / (gap + pt.sqrt(gap**2 + 4 * product))
        root = pt.sqrt((gap * (1 - product)) ** 2 + 4 * product)
        return 2 * product * (1 - gap) / (gap + product * (2 - gap) + root)


def _pymc(prior: Distribution) -> Any:
    args = {key: np.squeeze(value) for key, value in (arguments(prior) or {}).items() if np.isfinite(value).all()}
    return getattr(pm, prior.name).dist(**args)


def _log_mass(prior: Distribution, lower: Any, upper: Any) -> Any:
    return pm.math.logdiffexp(pm.logcdf(_pymc(prior), upper), pm.logcdf(_pymc(prior), lower))


def _draw(law: Any, lower: Any, upper: Any, rng: np.random.Generator, size: Any) -> Any:
    return law.ppf(rng.uniform(law.cdf(lower), law.cdf(upper), size))
