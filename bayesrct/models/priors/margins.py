"""The priors on a hurdle's two margins, and the prior on the effect that they imply.

`extensive` is the change d in the probability of a nonzero outcome, and `intensive` the change c in
the mean of those outcomes. With p and s the control arm's own, the effect is d s + c (p + d).
"""

import numpy as np

from bayesrct.distributions.density import fixed_value, frozen
from bayesrct.distributions.distribution import Distribution
from bayesrct.elicitation.fitting import fit_mixture
from bayesrct.elicitation.targets import target_of_draws
from bayesrct.families import get_family
from bayesrct.families.base import Default
from bayesrct.models.priors.links import EXTENSIVE, is_proper
from bayesrct.models.specification import DesignSpecification, Specification

INTENSIVE = "intensive"
# Two Fibonacci numbers, whose lattice covers a square evenly.
_POINTS, _STRIDE = 987, 610


def margin_keys(spec: Specification, margin: str | None = None) -> list[str]:
    """The key of a margin, or of both, for each treated arm.

    There are none unless this is the design model of a hurdle.
    """
    if not isinstance(spec, DesignSpecification) or not get_family(spec.family).has_margins:
        return []
    margins = [EXTENSIVE, INTENSIVE] if margin is None else [margin]
    if len(spec.effects) == 1:
        return margins
    return [f"{one}[{label}]" for one in margins for label in spec.effect_labels]


def intensive_defaults(spec: Specification) -> dict[str, Default]:
    """It follows from the effect and the extensive margin."""
    rule = "the change in the mean of nonzero outcomes, which follows from the other priors"
    return dict.fromkeys(margin_keys(spec, INTENSIVE), (Distribution("Flat", {}), rule))


def margin_fault(spec: Specification, key: str, prior: Distribution) -> str | None:
    """Why a prior can't go on a margin; None if it can, or the key is another."""
    if key in margin_keys(spec) and not is_proper(prior):
        return "it needs an elicited prior, a number, or a proper prior such as Normal(mu=, sigma=)"
    return None


def implied_prior(
    spec: Specification, extensive: Distribution, intensive: Distribution
) -> Distribution:
    """The prior on the effect, at the control arm's observed share and size."""
    is_control = spec.arms.codes == 0
    is_nonzero = spec.y != 0
    share = np.average(is_nonzero[is_control], weights=spec.mass[is_control])
    sized = is_nonzero & is_control if share else is_nonzero
    size = np.average(spec.y[sized], weights=spec.mass[sized])

    levels = (np.arange(_POINTS) + 0.5) / _POINTS
    chance = _quantiles(extensive, levels, between=(-share, 1 - share))
    change = _quantiles(intensive, levels[np.arange(_POINTS) * _STRIDE % _POINTS])
    effect = chance * size + change * (share + chance)
    if np.ptp(effect) == 0:
        return Distribution("DiracDelta", {"c": float(effect[0])})
    return fit_mixture(target_of_draws(effect)).distribution


def _quantiles(
    prior: Distribution, levels: np.ndarray, between: tuple[float, float] = (-np.inf, np.inf)
) -> np.ndarray:
    """Those of the part of a prior that lies between two bounds."""
    if (value := fixed_value(prior)) is not None:
        return np.full(len(levels), value)
    density = frozen(prior)
    lowest, highest = density.cdf(between)
    return density.ppf(lowest + levels * (highest - lowest)).clip(*between)
