"""The arms' mean outcomes as parameters, so that a prior on the average effect is exact in every family.

The effect has the prior that it was given, cut to what is possible. The control mean has its own, normalised over the
values that the effect leaves possible, so that the cut does not tilt the effect's.
"""

from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.logprob.transforms import Transform

from bayesrct.core.errors import InputError
from bayesrct.distributions.density import MIXTURES, arguments, fixed_value, frozen, support
from bayesrct.distributions.distribution import Distribution
from bayesrct.engines.bambi.variables import Variables, mixture_logp, normal_update
from bayesrct.families import get_family
from bayesrct.families.bernoulli import CHANGE_IN_CHANCE
from bayesrct.families.links import LOGIT
from bayesrct.models.bayesian_model import BayesianModel
from bayesrct.models.priors.links import in_order
from bayesrct.models.specification import Specification

_TINY = 1e-12


def arm_means(model: BayesianModel, variables: Variables, guess: np.ndarray) -> Any:
    """The vector of the arms' means. `guess` is where the data put them."""
    spec = model.spec
    keys = [spec.columns[at].name for at in spec.effects]
    name = variables.name("means(arms)")
    prior = _JointPrior(model, guess)
    coordinates = _Midpoint(prior, spec, guess)
    log_weights = []
    for at in prior.free:
        if prior.of_effects[at].name in MIXTURES:
            log_weights.append(variables.log_weights(f"{name}_{at}", prior.distributions[at]))
        else:
            log_weights.append(np.zeros(1))
    value = pm.CustomDist(
        name,
        coordinates.start(),
        *log_weights,
        logp=lambda value, start, *log_weights: prior.logp(value, log_weights),
        random=lambda *_, rng, size: prior.random(rng, size),
        support_point=lambda rv, size, start, *_: coordinates.backward(start),
        signature="(n)" + "".join(f",(k{at})" for at in prior.free) + "->(n)",
        default_transform=coordinates,
        dims=variables.dims("means(arms)", part=["control mean", *(f"effect of {keys[at]}" for at in prior.free)]),
    )
    effects = prior.effects(value)
    for key, effect in zip(keys, effects, strict=True):
        pm.Deterministic(variables.name(f"average_effect({key})"), effect)
    control_mean = value[0]
    return pt.stack([control_mean, *(control_mean + effect for effect in effects)])


def signed_arm_means(model: BayesianModel, variables: Variables, gain: np.ndarray, loss: Any) -> Any:
    """The arms' means where no arm's can be below minus its mean `loss`. The data put their mean gains near `gain`."""
    spec = model.spec
    estimates = spec.ols.estimates
    min_error = spec.y.std() / np.sqrt(len(spec.y))
    effects = [pt.zeros(())]
    for arm, at in enumerate(spec.effects, start=1):
        key = spec.columns[at].name
        error = np.fmax(estimates.se[arm], min_error)
        effect = variables.coefficient(f"effect({key})", model.prior(key), start=estimates.value[arm], scale=error)
        effects.append(pm.Deterministic(variables.name(f"average_effect({key})"), effect))

    # The control mean is above this floor by the lowest of the arms' mean gains.
    floor = (-pt.stack(effects) - loss).max()
    prior = model.prior(spec.columns[0].name)
    distribution = frozen(prior)

    def logp(excess: Any, floor: Any) -> Any:
        return pm.logp(_pymc(prior), floor + excess) - pm.logccdf(_pymc(prior), floor)

    def random(floor: Any, rng: np.random.Generator, size: Any) -> np.ndarray:
        return _draw_between(distribution, floor, np.inf, rng, size) - floor

    lowest_gain = pm.CustomDist(
        variables.name("lowest_gain(arms)"),
        floor,
        logp=logp,
        random=random,
        support_point=lambda *_: pt.as_tensor(gain.min(), dtype="float64"),
        default_transform=pm.distributions.transforms.log,
    )
    return floor + lowest_gain + pt.stack(effects)


class _Range(NamedTuple):
    """The lowest and the highest of some effects, the control arm's zero among them."""

    low: Any
    high: Any

    def including(self, effect: Any) -> "_Range":
        return _Range(low=pt.minimum(self.low, effect), high=pt.maximum(self.high, effect))


class _JointPrior:
    """The prior of a vector of the control mean and then the effects that are `free`, each given those before it."""

    def __init__(self, model: BayesianModel, guess: np.ndarray) -> None:
        spec = model.spec
        self.is_probability = get_family(spec.family).link is LOGIT
        self.of_control_mean = model.prior(spec.columns[0].name)
        self.of_effects = [model.prior(spec.columns[at].name) for at in spec.effects]
        self._smallest_mean = _TINY * guess.min()
        values = {at: fixed_value(prior) for at, prior in enumerate(self.of_effects)}
        self._fixed = {at: value.item() for at, value in values.items() if value is not None}
        with_control = [0.0, *self._fixed.values()]
        if self.is_probability and np.ptp(with_control) >= 1:
            raise InputError(f"Effects fixed at {[*self._fixed.values()]} put one arm's probability outside 0 to 1.")
        self.fixed_range = _Range(low=np.min(with_control), high=np.max(with_control))
        self.free = [at for at in in_order(self.of_effects) if at not in self._fixed]
        self.distributions = {at: frozen(self.of_effects[at]) for at in self.free}

    def effects(self, value: Any) -> list[Any]:
        """Every treated arm's effect."""
        effects = {at: pt.as_tensor(np.float64(fixed)) for at, fixed in self._fixed.items()}
        effects |= {at: value[..., place] for place, at in enumerate(self.free, start=1)}
        return [effects[at] for at in range(len(self.of_effects))]

    def logp(self, value: Any, log_weights: tuple[Any, ...]) -> Any:
        """The log prior, up to the constant by which users' priors are cut."""
        total = 0.0
        so_far = self.fixed_range
        for place, at in enumerate(self.free, start=1):
            prior = self.of_effects[at]
            effect = value[..., place]
            if prior.name in MIXTURES:
                total += mixture_logp(effect, self.distributions[at], log_weights[place - 1])
            else:
                total += pm.logp(_pymc(prior), effect)
            if self.is_probability and prior == CHANGE_IN_CHANCE and len(self.of_effects) > 1:
                total -= _log_mass(prior, lower=so_far.high - 1, upper=so_far.low + 1)
            so_far = so_far.including(effect)

        control = _pymc(self.of_control_mean)
        total += pm.logp(control, value[..., 0])
        # Just inside the ends, where a CDF may have no gradient.
        lower = pt.maximum(-so_far.low, self._smallest_mean)
        if not self.is_probability:
            return total - pm.logccdf(control, lower)
        upper = pt.minimum(1 - so_far.high, 1 - _TINY)
        return total - _log_mass(self.of_control_mean, lower=lower, upper=upper)

    def random(self, rng: np.random.Generator, size: Any) -> np.ndarray:
        """Draws of the prior."""
        largest = 1 if self.is_probability else np.inf
        low, high = self.fixed_range
        effects = []
        for distribution in self.distributions.values():
            effect = _draw_between(distribution, high - largest, low + largest, rng, size)
            effects.append(effect)
            low = np.minimum(low, effect)
            high = np.maximum(high, effect)
        control_mean = _draw_between(frozen(self.of_control_mean), -low, largest - high, rng, size)
        return np.stack([control_mean, *effects], axis=-1)


class _Midpoint(Transform):
    """The sampler's view of the vector of a `_JointPrior`.

    Its first coordinate is the midpoint of the lowest and highest arms on the scale of the link. That is free whatever
    the effects, and smooth where one changes sign. For two probabilities it is half the log of the odds product of
    Richardson, Robins and Wang (2017). The others are the effects, standardised or stretched from their bounds.
    """

    name = "midpoint"
    ndim_supp = 1

    def __init__(self, prior: _JointPrior, spec: Specification, guess: np.ndarray) -> None:
        self._prior = prior
        self._guess = guess
        self._guessed_midpoint = float(np.log(self._odds_or_mean(guess)).mean())
        self._quantiles = {at: np.ravel(one.ppf([0.16, 0.5, 0.84])) for at, one in prior.distributions.items()}
        self._errors = _rough_errors(spec, guess, is_probability=prior.is_probability)

    def start(self) -> np.ndarray:
        """The sampler's coordinates near the posterior."""
        start = [self._guessed_midpoint]
        for at in self._prior.free:
            lower, upper = self._support(at)
            centre, error = self._rough_posterior(at, growth=1.0)
            room = min(centre - lower, upper - centre)
            if np.isfinite(upper - lower):
                share = np.clip((centre - lower) / (upper - lower), 0.02, 0.98)
                start.append(np.log(share / (1 - share)))
            elif room < np.inf:
                start.append(np.log(max(room, error)))
            else:
                start.append(0.0)
        return np.array(start)

    def forward(self, value: Any, *inputs: Any) -> Any:
        control_mean = value[..., 0]
        means = pt.stack([control_mean, *(control_mean + effect for effect in self._prior.effects(value))])
        lowest = pt.log(self._odds_or_mean(means.min(axis=0)))
        highest = pt.log(self._odds_or_mean(means.max(axis=0)))
        midpoint = (lowest + highest) / 2
        point = [midpoint]
        so_far = self._prior.fixed_range
        for place, at in enumerate(self._prior.free, start=1):
            point.append(self._coordinate(at, value[..., place], midpoint, so_far))
            so_far = so_far.including(value[..., place])
        return pt.stack(point, axis=-1)

    def backward(self, value: Any, *inputs: Any) -> Any:
        return self._from_point(value)[0]

    def log_jac_det(self, value: Any, *inputs: Any) -> Any:
        return self._from_point(value)[1]

    def _from_point(self, point: Any) -> tuple[Any, Any]:
        """The vector at the sampler's coordinates, and the log Jacobian, which is triangular."""
        midpoint = point[..., 0]
        effects = []
        log_volume = 0.0
        so_far = self._prior.fixed_range
        for place, at in enumerate(self._prior.free, start=1):
            effect, log_slope = self._effect(at, point[..., place], midpoint, so_far)
            effects.append(effect)
            log_volume = log_volume + log_slope
            so_far = so_far.including(effect)

        # The lowest mean is the root of a quadratic, given the span of the means and the product of the two ends.
        product = pt.exp(2 * midpoint)
        span = so_far.high - so_far.low
        if self._prior.is_probability:
            root = pt.sqrt((span * (1 - product)) ** 2 + 4 * product)
            lowest = 2 * product * (1 - span) / (span + product * (2 - span) + root)
            slopes = [mean * (1 - mean) for mean in (lowest, lowest + span)]
        else:
            lowest = 2 * product / (span + pt.sqrt(span**2 + 4 * product))
            slopes = [lowest, lowest + span]
        log_volume = log_volume + pt.log(2 / (1 / slopes[0] + 1 / slopes[1]))
        return pt.stack([lowest - so_far.low, *effects], axis=-1), log_volume

    def _effect(self, at: int, x: Any, midpoint: Any, so_far: _Range) -> tuple[Any, Any]:
        """An effect at its coordinate, and the log of its slope in that."""
        lower, upper = self._bounds(at, so_far)
        if lower is None and upper is None:
            centre, error = self._rough_posterior(at, growth=pt.exp(midpoint - self._guessed_midpoint))
            return centre + error * x, pt.log(error)
        if lower is None:
            return upper - pt.exp(x), x
        if upper is None:
            return lower + pt.exp(x), x
        return lower + (upper - lower) * pt.sigmoid(x), pt.log(upper - lower) + x - 2 * pt.softplus(x)

    def _coordinate(self, at: int, effect: Any, midpoint: Any, so_far: _Range) -> Any:
        """The inverse of `_effect`."""
        lower, upper = self._bounds(at, so_far)
        if lower is None and upper is None:
            centre, error = self._rough_posterior(at, growth=pt.exp(midpoint - self._guessed_midpoint))
            return (effect - centre) / error
        if lower is None:
            return pt.log(upper - effect)
        if upper is None:
            return pt.log(effect - lower)
        return pt.log((effect - lower) / (upper - effect))

    def _odds_or_mean(self, mean: Any) -> Any:
        """What the link takes the log of."""
        return mean / (1 - mean) if self._prior.is_probability else mean

    def _rough_posterior(self, at: int, growth: Any) -> tuple[Any, Any]:
        """An effect's mean and SD where the arms' means are `growth` times their guess.

        Data speak of ratios, so what they say of a difference grows with the means: a funnel, unless it is followed.
        """
        below, median, above = self._quantiles[at]
        estimate = growth * (self._guess[at + 1] - self._guess[0])
        return normal_update(estimate, growth * self._errors[at], prior_mean=median, prior_sd=(above - below) / 2)

    def _support(self, at: int) -> tuple[float, float]:
        lower, upper = (float(np.squeeze(end)) for end in support(self._prior.of_effects[at]))
        if self._prior.is_probability:
            return max(lower, -1), min(upper, 1)
        return lower, upper

    def _bounds(self, at: int, so_far: _Range) -> tuple[Any, Any]:
        """An effect's bounds, given the range of those before it; None where it has none."""
        lower, upper = map(np.float64, self._support(at))
        if self._prior.is_probability:
            return pt.maximum(lower, so_far.high - 1), pt.minimum(upper, so_far.low + 1)
        return (lower if lower > -np.inf else None), (upper if upper < np.inf else None)


def _rough_errors(spec: Specification, guess: np.ndarray, *, is_probability: bool) -> np.ndarray:
    """Roughly each effect's standard error."""
    root_of_units = np.sqrt(spec.counts.sum())
    if is_probability:
        sd = np.sqrt(np.mean(guess * (1 - guess)))
        errors = np.full(len(spec.effects), 2 * sd / root_of_units)
    else:
        errors = np.fmax(spec.ols.estimates.se[1:], 2 * spec.y.std() / root_of_units)
    if spec.site_term is None:
        return errors
    return np.hypot(errors, 0.4 * guess.mean() / np.sqrt(len(spec.site_term.group)))


def _draw_between(distribution: Any, lower: Any, upper: Any, rng: np.random.Generator, size: Any) -> np.ndarray:
    return distribution.ppf(rng.uniform(distribution.cdf(lower), distribution.cdf(upper), size))


def _pymc(prior: Distribution) -> Any:
    """The prior as an unnamed PyMC variable, without the bounds that are infinite."""
    args = arguments(prior) or {}
    finite = {key: np.squeeze(value) for key, value in args.items() if np.isfinite(value).all()}
    return getattr(pm, prior.name).dist(**finite)


def _log_mass(prior: Distribution, *, lower: Any, upper: Any) -> Any:
    return pm.math.logdiffexp(pm.logcdf(_pymc(prior), upper), pm.logcdf(_pymc(prior), lower))
