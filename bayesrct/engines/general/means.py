"""The arms' mean outcomes as parameters, so that a prior on the average effect is exact in every family.

The effect has the prior that it was given, cut to what is possible. The control mean has its own, normalised over the
values that the effect leaves possible, so that the cut does not tilt the effect's.
"""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.logprob.transforms import Transform

from bayesrct.engines.general.laws import Laws, combine, mixture_logp
from bayesrct.errors import InputError
from bayesrct.families import get_family
from bayesrct.families.bernoulli import CHANGE_IN_CHANCE
from bayesrct.families.links import LOGIT
from bayesrct.priors.density import MIXTURES, arguments, fixed_value, frozen, support
from bayesrct.priors.distribution import Distribution
from bayesrct.priors.families import in_order
from bayesrct.priors.problem import Problem

_TINY = 1e-12


def arm_means(problem: Problem, laws: Laws, guess: np.ndarray) -> Any:
    """The vector of the arms' means. `guess` is where the data put them."""
    spec, joint = problem.spec, _Joint(problem, guess)
    keys, name = [spec.columns[at].name for at in spec.effects], laws.name("means(arms)")
    weights = [
        laws.log_weights(f"{name}_{at}", joint.laws[at]) if joint.priors[at].name in MIXTURES else np.zeros(1)
        for at in joint.free
    ]
    value = pm.CustomDist(
        name,
        joint.start(),
        *weights,
        logp=lambda value, _, *weights: joint.logp(value, weights),
        random=lambda *_, rng, size: joint.random(rng, size),
        support_point=lambda rv, size, start, *_: joint.backward(start),
        signature="(n)" + "".join(f",(k{at})" for at in joint.free) + "->(n)",
        default_transform=joint,
        dims=laws.dims("means(arms)", part=["control mean", *(f"effect of {keys[at]}" for at in joint.free)]),
    )
    effects = joint.effects(value)
    for key, effect in zip(keys, effects, strict=True):
        pm.Deterministic(laws.name(f"average_effect({key})"), effect)
    return pt.stack([value[0], *(value[0] + effect for effect in effects)])


def signed_arm_means(problem: Problem, laws: Laws, gain: np.ndarray, loss: Any) -> Any:
    """The arms' means where no arm's can be below minus its mean `loss`. The data put their mean gains near `gain`."""
    spec = problem.spec
    estimates = spec.ols.estimates
    least_error = spec.y.std() / np.sqrt(len(spec.y))
    effects = [pt.zeros(())]
    for arm, at in enumerate(spec.effects, start=1):
        key = spec.columns[at].name
        error = np.fmax(estimates.se[arm], least_error)
        effect = laws.coefficient(f"effect({key})", problem.prior(key), estimates.value[arm], error)
        effects.append(pm.Deterministic(laws.name(f"average_effect({key})"), effect))
    floor = (-pt.stack(effects) - loss).max()
    baseline = problem.prior(spec.columns[0].name)
    law = frozen(baseline)

    def logp(excess: Any, floor: Any) -> Any:
        return pm.logp(_pymc(baseline), floor + excess) - pm.logccdf(_pymc(baseline), floor)

    lowest_gain = pm.CustomDist(
        laws.name("lowest_gain(arms)"),
        floor,
        logp=logp,
        random=lambda floor, rng, size: law.ppf(rng.uniform(law.cdf(floor), 1, size)) - floor,
        support_point=lambda *_: pt.as_tensor(gain.min(), dtype="float64"),
        default_transform=pm.distributions.transforms.log,
    )
    return floor + lowest_gain + pt.stack(effects)


class _Joint(Transform):
    """The prior of the vector of the control mean and the effects that aren't fixed, and the sampler's view of it.

    The sampler's first coordinate is the midpoint of the lowest and highest arms on the scale of the link. That is
    free whatever the effects, and smooth where one changes sign. For two probabilities it is half the log of the odds
    product of Richardson, Robins and Wang (2017).
    """

    name = "midpoint"
    ndim_supp = 1

    def __init__(self, problem: Problem, guess: np.ndarray) -> None:
        spec = problem.spec
        self.chance, self.guess = get_family(spec.family).link is LOGIT, guess
        self.baseline = problem.prior(spec.columns[0].name)
        self.priors = [problem.prior(spec.columns[at].name) for at in spec.effects]
        self.fixed = {at: v.item() for at, prior in enumerate(self.priors) if (v := fixed_value(prior)) is not None}
        if self.chance and np.ptp([0, *self.fixed.values()]) >= 1:
            raise InputError(f"Effects fixed at {[*self.fixed.values()]} put one arm's probability outside 0 to 1.")
        self.free = [at for at in in_order(self.priors) if at not in self.fixed]
        self.laws = {at: frozen(self.priors[at]) for at in self.free}
        self.quantiles = {at: np.ravel(law.ppf([0.16, 0.5, 0.84])) for at, law in self.laws.items()}
        self.midpoint = float(np.log(guess / (1 - guess) if self.chance else guess).mean())
        sd = np.sqrt(np.mean(guess * (1 - guess))) if self.chance else spec.y.std()
        self.errors = np.fmax(spec.ols.estimates.se[1:] * (not self.chance), 2 * sd / np.sqrt(spec.weights.sum()))
        if spec.site_term is not None:
            self.errors = np.hypot(self.errors, 0.4 * guess.mean() / np.sqrt(len(spec.site_term.group)))

    def effects(self, value: Any) -> list[Any]:
        """Every treated arm's effect."""
        found = {at: value[..., place] for place, at in enumerate(self.free, start=1)}
        return [
            found[at] if at in found else pt.as_tensor(np.float64(self.fixed[at])) for at in range(len(self.priors))
        ]

    def start(self) -> np.ndarray:
        """The sampler's coordinates near the posterior."""
        start = [self.midpoint]
        for at in self.free:
            lower, upper = self._support(at)
            centre, error = self._centre(at, 1.0)
            if np.isfinite(upper - lower):
                share = np.clip((centre - lower) / (upper - lower), 0.02, 0.98)
                start.append(np.log(share / (1 - share)))
            else:
                room = min(centre - lower, upper - centre)
                start.append(np.log(max(room, error)) if room < np.inf else 0.0)
        return np.array(start)

    def logp(self, value: Any, weights: tuple[Any, ...]) -> Any:
        """The log prior, up to the constant by which users' priors are cut."""
        total, (low, high) = 0.0, self._fixed_range()
        for place, (at, log_weights) in enumerate(zip(self.free, weights, strict=True), start=1):
            prior, effect = self.priors[at], value[..., place]
            mixed = prior.name in MIXTURES
            total += mixture_logp(effect, self.laws[at], log_weights) if mixed else pm.logp(_pymc(prior), effect)
            if self.chance and prior == CHANGE_IN_CHANCE and len(self.priors) > 1:
                total -= _log_mass(prior, high - 1, low + 1)
            low, high = pt.minimum(low, effect), pt.maximum(high, effect)
        # Just inside the ends, where a CDF may have no gradient.
        lower, baseline = pt.maximum(-low, _TINY * self.guess.min()), _pymc(self.baseline)
        total += pm.logp(baseline, value[..., 0])
        if self.chance:
            return total - _log_mass(self.baseline, lower, pt.minimum(1 - high, 1 - _TINY))
        return total - pm.logccdf(baseline, lower)

    def random(self, rng: np.random.Generator, size: Any) -> np.ndarray:
        """Draws of the prior."""
        top, effects, (low, high) = 1 if self.chance else np.inf, [], self._fixed_range()
        for law in self.laws.values():
            effects.append(law.ppf(rng.uniform(law.cdf(high - top), law.cdf(low + top), size)))
            low, high = np.minimum(low, effects[-1]), np.maximum(high, effects[-1])
        law = frozen(self.baseline)
        return np.stack([law.ppf(rng.uniform(law.cdf(-low), law.cdf(top - high), size)), *effects], axis=-1)

    def forward(self, value: Any, *inputs: Any) -> Any:
        means = pt.stack([value[..., 0], *(value[..., 0] + effect for effect in self.effects(value))])
        ends = means.min(axis=0), means.max(axis=0)
        point = [sum(pt.log(mean / (1 - mean) if self.chance else mean) for mean in ends) / 2]
        low, high = self._fixed_range()
        for place, at in enumerate(self.free, start=1):
            effect, (lower, upper) = value[..., place], self._bounds(at, low, high)
            if lower is None and upper is None:
                centre, error = self._centre(at, pt.exp(point[0] - self.midpoint))
                point.append((effect - centre) / error)
            elif lower is None or upper is None:
                point.append(pt.log(upper - effect if lower is None else effect - lower))
            else:
                point.append(pt.log((effect - lower) / (upper - effect)))
            low, high = pt.minimum(low, effect), pt.maximum(high, effect)
        return pt.stack(point, axis=-1)

    def backward(self, value: Any, *inputs: Any) -> Any:
        return self._walk(value)[0]

    def log_jac_det(self, value: Any, *inputs: Any) -> Any:
        return self._walk(value)[1]

    def _walk(self, point: Any) -> tuple[Any, Any]:
        """The values at the sampler's coordinates, and the log Jacobian, which is triangular."""
        effects, volume, (low, high) = [], 0.0, self._fixed_range()
        for place, at in enumerate(self.free, start=1):
            x, (lower, upper) = point[..., place], self._bounds(at, low, high)
            if lower is None and upper is None:
                centre, error = self._centre(at, pt.exp(point[..., 0] - self.midpoint))
                effect, slope = centre + error * x, pt.log(error)
            elif lower is None or upper is None:
                effect, slope = upper - pt.exp(x) if lower is None else lower + pt.exp(x), x
            else:
                effect, slope = lower + (upper - lower) * pt.sigmoid(x), pt.log(upper - lower) + x - 2 * pt.softplus(x)
            effects.append(effect)
            volume, low, high = volume + slope, pt.minimum(low, effect), pt.maximum(high, effect)
        product, gap = pt.exp(2 * point[..., 0]), high - low
        if self.chance:
            root = pt.sqrt((gap * (1 - product)) ** 2 + 4 * product)
            lowest = 2 * product * (1 - gap) / (gap + product * (2 - gap) + root)
        else:
            lowest = 2 * product / (gap + pt.sqrt(gap**2 + 4 * product))
        slopes = [mean * (1 - mean) if self.chance else mean for mean in (lowest, lowest + gap)]
        return pt.stack([lowest - low, *effects], axis=-1), volume + pt.log(2 / (1 / slopes[0] + 1 / slopes[1]))

    def _centre(self, at: int, growth: Any) -> tuple[Any, Any]:
        """Roughly an effect's posterior mean and SD where the means are `growth` times their guess.

        Data speak of ratios, so what they say of a difference grows with the means: a funnel, unless it is followed.
        """
        below, middle, above = self.quantiles[at]
        return combine(
            growth * (self.guess[at + 1] - self.guess[0]), growth * self.errors[at], middle, (above - below) / 2
        )

    def _fixed_range(self) -> tuple[Any, Any]:
        return np.min([0.0, *self.fixed.values()]), np.max([0.0, *self.fixed.values()])

    def _support(self, at: int) -> tuple[float, float]:
        lower, upper = (float(np.squeeze(end)) for end in support(self.priors[at]))
        return (max(lower, -1), min(upper, 1)) if self.chance else (lower, upper)

    def _bounds(self, at: int, low: Any, high: Any) -> tuple[Any, Any]:
        """An effect's bounds, given the lowest and highest of those before it; None where it has none."""
        lower, upper = self._support(at)
        if self.chance:
            return pt.maximum(np.float64(lower), high - 1), pt.minimum(np.float64(upper), low + 1)
        return (np.float64(lower) if lower > -np.inf else None), (np.float64(upper) if upper < np.inf else None)


def _pymc(prior: Distribution) -> Any:
    args = {key: np.squeeze(value) for key, value in (arguments(prior) or {}).items() if np.isfinite(value).all()}
    return getattr(pm, prior.name).dist(**args)


def _log_mass(prior: Distribution, lower: Any, upper: Any) -> Any:
    return pm.math.logdiffexp(pm.logcdf(_pymc(prior), upper), pm.logcdf(_pymc(prior), lower))
