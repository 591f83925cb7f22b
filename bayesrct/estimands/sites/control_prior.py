"""What earlier control arms say of the next trial's, as a robust prior."""

from typing import Any

import numpy as np
from scipy import special

from bayesrct.core.errors import InputError
from bayesrct.distributions.arguments import number
from bayesrct.distributions.mixture import Mixture
from bayesrct.elicitation.elicited import ElicitedPrior
from bayesrct.elicitation.fitting import fit_mixture
from bayesrct.elicitation.targets import target_of_draws
from bayesrct.estimands.sites.new_sites import values_in_new_site
from bayesrct.families.links import LOGIT
from bayesrct.models.reviews.control_arms import ODDS, is_of_control_arms
from bayesrct.models.specification import ratio_of, trial_of
from bayesrct.posterior.fit import Fit
from bayesrct.posterior.questions import Needs, question

# Normals that add up to a density that is nearly flat from 0 to 1.
_ANY_RATE = Mixture(w=1, mu=[0.125, 0.375, 0.625, 0.875], sigma=0.125)


@question(Needs.WHOLE_FIT)
def control_prior(
    fit: Fit, covariates: Any = None, *, weight: float = 0.2, outcome_sd: float | None = None
) -> ElicitedPrior:
    """A robust prior on the next trial's control mean, from these studies' or sites' control arms.

    Parameters
    ----------
    covariates : dict or DataFrame, optional
        The new site's, as for `new_site_prior`.
    weight : float
        The probability that the earlier control arms are irrelevant. Any rate is then as likely as
        another, and a mean is known as well as one unit would tell it. With 0, nothing limits the
        false positives that a change in the control mean can cause.
    outcome_sd : float, optional
        The outcome's SD within an arm. A review of means needs it.

    Returns
    -------
    ElicitedPrior
        In outcome units. Pass it to `rct.fit` or `rct.diagnose_design` as
        ``priors={"Intercept": prior}``. Each says what it is worth, and what it costs in false
        positives.

    References
    ----------
    Schmidli and others (2014), "Robust meta-analytic-predictive priors in clinical trials with
    historical control information".

    Examples
    --------
    >>> made_up = pd.DataFrame({"study": list("ABCD"), "r": [23, 12, 19, 9], "n": [99, 44, 61, 39]})
    >>> earlier = rct.meta(
    ...     "p(r, n) ~ 1 + (1|study)", made_up, family="binomial", controls_only=True, seed=1
    ... )
    >>> round(earlier.rct.control_prior().median(), 1)
    0.3
    """
    weight = number(weight, "weight", 0, 1)
    parameter = "effect" if is_of_control_arms(fit.spec) else "control_mean"
    fit.require_sites(parameter)
    values = values_in_new_site(fit, covariates, parameter)
    is_of_odds = ratio_of(fit.spec) == ODDS
    if is_of_odds:
        values = special.expit(values)
    # A family with a link takes no skewed mixture on its control mean.
    borrowed = fit_mixture(target_of_draws(values), skewed=False)

    if is_of_odds or fit.family.link is LOGIT:
        vague = _ANY_RATE
    elif weight > 0:
        vague = Mixture(w=1, mu=borrowed.mean(), sigma=_outcome_sd(fit, outcome_sd))
    else:
        vague = borrowed
    return ElicitedPrior(
        w=np.append((1 - weight) * borrowed.w, weight * vague.w),
        mu=np.append(borrowed.mu, vague.mu),
        sigma=np.append(borrowed.sigma, vague.sigma),
        about="control_mean",
    )


def _outcome_sd(fit: Fit, given: float | None) -> float:
    if given is not None:
        return number(given, "outcome_sd", 0, strict=True)
    if trial_of(fit.spec) is None:
        raise InputError(
            "Give outcome_sd=, the outcome's SD within an arm. The vague part of the prior is "
            "worth one unit, and reported means don't say how much that is."
        )
    return fit.spec.sd_inside_sites
