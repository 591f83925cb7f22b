"""The keys of take-up and of the compliers' effect: their default priors, and which
others they can take.
"""

from bayesrct.core.errors import NotApplicableError
from bayesrct.distributions.density import frozen
from bayesrct.distributions.distribution import Distribution
from bayesrct.families.base import Default
from bayesrct.models.specification import Specification, Takeup, takeup_of

TAKEUP_KEY = "takeup"
COMPLIERS_KEY = "compliers"
TAKEUP_KEYS = (TAKEUP_KEY, COMPLIERS_KEY)
# Past this, the arms' implied priors have too many combinations for the fast engine.
_MOST_ARMS = 2


def takeup_defaults(takeup: Takeup) -> dict[str, Default]:
    """The compliers' effect follows from the effect of assignment and take-up, and is
    only kept within bounds.
    """
    largest = takeup.largest_effect
    within_range = Distribution("Uniform", {"lower": -largest, "upper": largest})
    return {
        TAKEUP_KEY: (
            Distribution("Uniform", {"lower": 0.0, "upper": 1.0}),
            "any share of compliers",
        ),
        COMPLIERS_KEY: (
            within_range,
            "the effect divided by take-up; held within the outcome's range if take-up may be zero",
        ),
    }


def has_density(prior: Distribution) -> bool:
    """Whether a prior is proper, and of a kind whose density is known."""
    try:
        frozen(prior)
    except NotApplicableError:
        return False
    return True


def takeup_fault(spec: Specification, key: str, prior: Distribution) -> str | None:
    """Why a prior can't go on take-up or the compliers' effect; None if it can, or the
    key is another.
    """
    if takeup_of(spec) is None or key not in TAKEUP_KEYS:
        return None
    if len(spec.effects) > _MOST_ARMS:
        return (
            f"it takes one only with up to {_MOST_ARMS} treated arms, so fit the rows of one arm "
            "and the control"
        )
    if not has_density(prior):
        return (
            "it needs an elicited prior, or a proper one such as Normal(mu=, sigma=) or "
            "Beta(alpha=, beta=)"
        )
    if key == TAKEUP_KEY and frozen(prior).cdf(1) - frozen(prior).cdf(0) < 0.5:
        return "take-up is a share from 0 to 1; if the prior is in percent, use prior.rescale(0.01)"
    return None
