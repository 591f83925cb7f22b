"""Choose what the sampler moves for each arm. The choice changes its speed, and never the posterior.

The likelihood is nearly normal in an arm's level on the scale of the link, so that is the usual coordinate, and the
prior on the means comes with their Jacobian. Where the prior says more than the data do, or has an edge, the sampler
moves the effect or the mean itself, and the level is solved from it.
"""

from dataclasses import dataclass

import numpy as np

from bayesrct.engines.compiled.kernel import BY_EFFECT, BY_LEVEL, BY_MEAN
from bayesrct.engines.compiled.priors import Scalars
from bayesrct.engines.population import Population, guess_means
from bayesrct.families.base import Part
from bayesrct.families.bernoulli import CHANGE_IN_CHANCE
from bayesrct.families.links import LOGIT
from bayesrct.priors.density import MIXTURES, as_mixture, fixed_value, frozen, support
from bayesrct.priors.distribution import Distribution
from bayesrct.priors.families import in_order
from bayesrct.priors.problem import USERS_RULE, Problem

# With fewer sizes than this in an arm, its sigma is so unsure that the prior on its mean shapes the posterior.
_FEW_SIZES = 30
# Among sites the mean is a poor coordinate, as it rests on their SD.
_FEW_SIZES_AMONG_SITES = 5
# A prior is narrow if its SD is under this many standard errors.
_NARROW = 0.5


@dataclass(frozen=True)
class Arms:
    """For each arm of one part: what the sampler moves and its scalar; and the prior of its mean or its effect.

    `proxies` are the scalars whose unbounded forms move as the levels do. The priors are taken in `order`, and the
    default ones on a probability are normalised.
    """

    coordinates: list[int]
    scalars: list[int]
    proxies: list[int]
    priors: list[int]
    order: list[int]
    is_normalised: list[bool]


def choose_arms(problem: Problem, part: Part, population: Population, scalars: Scalars) -> Arms:
    """Add the scalars of one part's arms."""
    spec = problem.spec
    keys = [spec.columns[at].name for at in (0, *spec.effects)]
    priors = [problem.prior(key) for key in keys]
    top = part.family.link.largest_mean
    is_chance = part.family.link is LOGIT
    means = guess_means(part, spec.arms.codes)
    levels = _guess_levels(part, population, means)
    units = np.bincount(spec.arms.codes, spec.weights)
    variance = means * (1 - means) if is_chance else np.full(len(means), part.y.var())
    errors = np.sqrt(variance / units + variance[0] / units[0])

    found = {}
    starts = [0.0]
    fixed = [0.0]
    for arm, prior in enumerate(priors[1:], start=1):
        lower, upper = (float(np.squeeze(end)) for end in support(prior))
        has_edge = lower > -top or upper < top
        is_given = problem.priors[keys[arm]].rule == USERS_RULE
        if (value := fixed_value(prior)) is not None:
            found[arm] = BY_EFFECT, scalars.constant(value.item())
            fixed.append(value.item())
            starts.append(value.item())
        elif has_edge or (is_given and _narrowest_sd(prior) < _NARROW * errors[arm]):
            law = frozen(prior)
            possible = np.ravel(law.cdf([-top, top]))
            low, start, high = np.ravel(law.ppf(np.interp([0.16, 0.5, 0.84], [0, 1], possible)))
            error = min(errors[arm], (high - low) / 2)
            found[arm] = BY_EFFECT, scalars.sample(start=start, error=error, lower=lower, upper=upper)
            starts.append(start)
    if found:
        # The control mean must leave room for those effects.
        room = top - np.ptp(starts)
        margin = min(means[0] if not is_chance else min(means[0], 1 - means[0]), room / 2)
        start = np.clip(means[0], margin - min(starts), top - max(starts) - margin)
        lower = 0.0 if part.family.is_signed(part.y) else -min(fixed)
        found[0] = BY_MEAN, scalars.sample(start=start, error=errors[0], lower=lower, upper=top - max(fixed))
    sizes = np.bincount(spec.arms.codes, part.weights)
    few = _FEW_SIZES if spec.site_term is None else _FEW_SIZES_AMONG_SITES
    for arm in range(len(priors)):
        if arm in found:
            continue
        if part.family.sigma_adds_to_mean and sizes[arm] < few:
            found[arm] = BY_MEAN, scalars.sample(start=means[arm], error=errors[arm], lower=0)
        else:
            found[arm] = BY_LEVEL, scalars.sample(start=levels[arm], error=1 / np.sqrt(sizes[arm] + 1))

    chosen = [found[arm] for arm in range(len(priors))]
    return Arms(
        coordinates=[coordinate for coordinate, _ in chosen],
        scalars=[scalar for _, scalar in chosen],
        proxies=[chosen[0][1] if coordinate == BY_EFFECT else scalar for coordinate, scalar in chosen],
        priors=[scalars.priors.add(prior) for prior in priors],
        order=[0, *(at + 1 for at in in_order(priors[1:]))],
        is_normalised=[is_chance and prior == CHANGE_IN_CHANCE for prior in priors],
    )


def _guess_levels(part: Part, population: Population, means: np.ndarray) -> np.ndarray:
    family = part.family
    if family.sigma_adds_to_mean:
        return np.full(len(means), family.response(part.y[part.weights > 0]).mean())
    return family.link.apply(means) - np.log(population.weights @ np.exp(population.offset))


def _narrowest_sd(prior: Distribution) -> float:
    if prior.name in MIXTURES and (mixture := as_mixture(prior)) is not None:
        # A skewed component falls off more steeply on its short side.
        return float(np.min(mixture.sigma / np.hypot(1, mixture.alpha)))
    return float(np.ptp(frozen(prior).ppf([0.16, 0.84])) / 2)
