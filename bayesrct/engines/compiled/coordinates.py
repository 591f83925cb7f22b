"""Choose what the sampler moves for each arm. The choice changes its speed, and never the
posterior.

The likelihood is nearly normal in an arm's level on the scale of the link, so that is the usual
coordinate, and the prior on the means comes with their Jacobian. Where the prior says more than the
data do, or has an edge, the sampler moves the effect or the mean itself, and the level is solved
from it.
"""

from typing import NamedTuple

import numpy as np

from bayesrct.distributions.density import MIXTURES, as_mixture, fixed_value, frozen, support
from bayesrct.distributions.distribution import Distribution
from bayesrct.engines.compiled.kernel.blocks import BY_EFFECT, BY_LEVEL, BY_MEAN
from bayesrct.engines.compiled.priors import Scalars
from bayesrct.families.base import Part
from bayesrct.families.baseline import BaselineFamily
from bayesrct.families.bernoulli import CHANGE_IN_CHANCE
from bayesrct.families.links import LOGIT
from bayesrct.models.bayesian_model import USERS_RULE, BayesianModel
from bayesrct.models.population import UnitsInEachArm, guess_levels, guess_means
from bayesrct.models.priors.links import in_order
from bayesrct.models.specification import Specification

# With fewer sizes than this in an arm, its sigma is so unsure that the prior on its mean shapes the
# posterior.
_FEW_SIZES = 30
# Among sites the mean is a poor coordinate, as it rests on their SD.
_FEW_SIZES_AMONG_SITES = 5
# A prior is narrow if its SD is under this many standard errors.
_NARROW = 0.5


class _Choice(NamedTuple):
    """What the sampler moves for one arm, and the scalar that holds it."""

    coordinate: int
    scalar: int


def choose_arms(
    model: BayesianModel, part: Part, population: UnitsInEachArm, scalars: Scalars
) -> dict[str, list[int]]:
    """Add the scalars of one part's arms, and return the kernel's arrays of those arms.

    An arm's proxy is the scalar whose unbounded form moves as its level does. The default priors
    on a probability are normalised.
    """
    spec = model.spec
    priors = [model.prior(spec.columns[at].name) for at in (0, *spec.effects)]
    if isinstance(part.family, BaselineFamily):
        # The baseline is centred on the data, and the priors are on the levels themselves.
        errors = np.bincount(spec.arms.codes, part.family.information(part.y, part.weights)) ** -0.5
        by_arm = [
            _Choice(BY_LEVEL, scalars.sample(start=0.0, error=min(error, 1.0))) for error in errors
        ]
    else:
        errors = _errors_of_means(spec, part)
        by_arm = _choose_for_means(model, part, population, errors, scalars)
    control = by_arm[0]
    return {
        "coordinate": [choice.coordinate for choice in by_arm],
        "arm_scalar": [choice.scalar for choice in by_arm],
        "proxy_scalar": [
            control.scalar if choice.coordinate == BY_EFFECT else choice.scalar for choice in by_arm
        ],
        "arm_prior": [
            scalars.priors.add_normalised(priors[0]),
            *(scalars.priors.add(priors[arm], error=errors[arm]) for arm in range(1, len(priors))),
        ],
        "arm_order": [0, *(at + 1 for at in in_order(priors[1:]))],
        "is_normalised": [
            part.family.link is LOGIT and prior == CHANGE_IN_CHANCE for prior in priors
        ],
    }


def _errors_of_means(spec: Specification, part: Part) -> np.ndarray:
    """The standard error of each arm's difference from the control."""
    means = guess_means(part, spec.arms.codes)
    units = np.bincount(spec.arms.codes, spec.counts)
    is_probability = part.family.link is LOGIT
    variance = means * (1 - means) if is_probability else np.full(len(means), part.y.var())
    return np.sqrt(variance / units + variance[0] / units[0])


def _choose_for_means(
    model: BayesianModel,
    part: Part,
    population: UnitsInEachArm,
    errors: np.ndarray,
    scalars: Scalars,
) -> list[_Choice]:
    """For each arm of a part whose priors are on the arms' means."""
    spec = model.spec
    means = guess_means(part, spec.arms.codes)
    choices = _choose_by_prior(model, part, means[0], errors, scalars)

    levels = guess_levels(part, means)
    if not part.family.sigma_adds_to_mean:
        levels = levels - np.log(population.weights @ np.exp(population.offset))
    sizes = np.bincount(spec.arms.codes, part.weights)
    few = _FEW_SIZES if spec.site_term is None else _FEW_SIZES_AMONG_SITES
    for arm in range(len(spec.arms)):
        if arm in choices:
            continue
        if part.family.sigma_adds_to_mean and sizes[arm] < few:
            choices[arm] = _Choice(
                BY_MEAN, scalars.sample(start=means[arm], error=errors[arm], lower=0)
            )
        else:
            choices[arm] = _Choice(
                BY_LEVEL, scalars.sample(start=levels[arm], error=1 / np.sqrt(sizes[arm] + 1))
            )
    return [choices[arm] for arm in range(len(spec.arms))]


def _choose_by_prior(
    model: BayesianModel, part: Part, mean: float, errors: np.ndarray, scalars: Scalars
) -> dict[int, _Choice]:
    """Move the effects whose priors are fixed, narrow or have an edge.

    If there are any, move the control mean too, which the data put near `mean`.
    """
    spec = model.spec
    largest = part.family.link.largest_mean
    choices = {}
    # Of effects, the control arm's zero among them.
    starts = [0.0]
    fixed = [0.0]
    for arm, at in enumerate(spec.effects, start=1):
        key = spec.columns[at].name
        prior = model.prior(key)
        value = fixed_value(prior)
        lower, upper = (float(np.squeeze(end)) for end in support(prior))
        has_edge = lower > -largest or upper < largest
        is_given = model.priors[key].rule == USERS_RULE
        if value is not None:
            choices[arm] = _Choice(BY_EFFECT, scalars.constant(value.item()))
            fixed.append(value.item())
            starts.append(value.item())
        elif has_edge or (is_given and _narrowest_sd(prior) < _NARROW * errors[arm]):
            median, sd = _median_and_sd(prior, largest)
            scalar = scalars.sample(
                start=median, error=min(errors[arm], sd), lower=lower, upper=upper
            )
            choices[arm] = _Choice(BY_EFFECT, scalar)
            starts.append(median)
    if choices:
        # The control mean must leave room for those effects.
        room = largest - np.ptp(starts)
        margin = min(mean, largest - mean, room / 2)
        scalar = scalars.sample(
            start=np.clip(mean, margin - min(starts), largest - max(starts) - margin),
            error=errors[0],
            lower=0.0 if part.family.is_signed(part.y) else -min(fixed),
            upper=largest - max(fixed),
        )
        choices[0] = _Choice(BY_MEAN, scalar)
    return choices


def _median_and_sd(prior: Distribution, largest: float) -> tuple[float, float]:
    """Of an effect's prior, cut to what is possible.

    The SD is half the width of its central 68%.
    """
    distribution = frozen(prior)
    possible = np.ravel(distribution.cdf([-largest, largest]))
    low, median, high = np.ravel(distribution.ppf(np.interp([0.16, 0.5, 0.84], [0, 1], possible)))
    return median, (high - low) / 2


def _narrowest_sd(prior: Distribution) -> float:
    mixture = as_mixture(prior) if prior.name in MIXTURES else None
    if mixture is not None:
        # A skewed component falls off more steeply on its short side.
        return float(np.min(mixture.sigma / np.hypot(1, mixture.alpha)))
    return float(np.ptp(frozen(prior).ppf([0.16, 0.84])) / 2)
