"""A review's priors: the usual defaults, with rules that speak of reported figures, and
then the user's.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from bayesrct.distributions.distribution import Distribution
from bayesrct.models.bayesian_model import BayesianModel
from bayesrct.models.priors.defaults import PriorInForce, default_priors
from bayesrct.models.reviews.estimate_level import ESTIMATE_SD_KEY
from bayesrct.models.reviews.observational import BIAS_KEY, BIAS_SD_KEY, under_users_priors
from bayesrct.models.reviews.selection import WEIGHTS_KEY
from bayesrct.models.reviews.table import Review
from bayesrct.models.specification import ReviewSpecification

_RULES_BY_ROLE = {
    "effect": "10 times the size of the reported figures",
    "intercept": "the mean control mean, give or take 5 times the size of the reported figures",
    "moderator": "10 times the size of the reported figures, per SD of the covariate",
}
_RULES_OF_SDS = {
    "sd(control_mean)": "the spread of the control means, with their median standard error",
    ESTIMATE_SD_KEY: "the SD of all the estimates, with their median standard error",
}
_RULES_OF_BIAS = {
    BIAS_KEY: "10 times the size of the reported figures, so that the trials alone set the effect",
    BIAS_SD_KEY: (
        "all of the observational studies' scatter, scaled by their spread; a prior of yours is on "
        "their scatter beyond the trials'"
    ),
}
_SELECTION = PriorInForce(
    Distribution("LogNormal", {"mu": -0.5, "sigma": 1.5}),
    rule=(
        "relative to the most significant results: from a thirtieth as likely to be published, to "
        "ten times"
    ),
)


def review_model(
    review: Review, spec: ReviewSpecification, given: Mapping[str, Any] | None
) -> BayesianModel:
    """The model of a review under the user's priors."""
    rules = {column.name: _RULES_BY_ROLE[column.role] for column in spec.columns} | _RULES_OF_SDS
    if review.kinds is not None:
        rules |= _RULES_OF_BIAS
    priors = {
        key: replace(prior, rule=rules.get(key, prior.rule))
        for key, prior in default_priors(spec).items()
    }
    if spec.selection is not None:
        priors[WEIGHTS_KEY] = _SELECTION
    if isinstance(given, Mapping):
        given = {
            key: prior for key, prior in given.items() if not _is_not_yet_needed(str(key), review)
        }
    model = BayesianModel(spec, priors).with_priors({} if given is None else given)
    return model if review.kinds is None else under_users_priors(model)


def _is_not_yet_needed(key: str, review: Review) -> bool:
    """So that one set of priors serves a review from its first study on."""
    if key in (BIAS_KEY, BIAS_SD_KEY):
        return review.options.randomised is not None and review.kinds is None
    if key == ESTIMATE_SD_KEY:
        return review.layout.estimate is not None and review.estimate is None
    is_between_studies = key in ("sd(effect)", "sd(control_mean)", "cor") or key.startswith(
        "sd(effect["
    )
    return is_between_studies and len(review.study) == 1
