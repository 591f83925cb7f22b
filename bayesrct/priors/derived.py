"""Things to do with any prior: make it robust, and check it against what then happened."""

from typing import Any

import numpy as np
import xarray as xr

from bayesrct.core.keywords import checks_keywords
from bayesrct.priors.arguments import curve, named, number
from bayesrct.priors.elicited import ElicitedPrior, matching_mixture


@checks_keywords
def robust(prior: Any, weight: float = 0.1, *, sd: float | None = None) -> ElicitedPrior:
    """Mix a vague normal into a prior, so that data in conflict with it can overrule it.

    Parameters
    ----------
    prior : ElicitedPrior or rct.Prior
        One that is no normal, skew-normal or mixture of them is first matched by one.
    weight : float
        The probability that the prior is irrelevant.
    sd : float
        The vague part's SD, by default ten times the prior's. It is centred on the prior's mean.

    References
    ----------
    Schmidli et al. (2014), "Robust meta-analytic-predictive priors in clinical trials with historical control
    information".
    """
    weight, base = number(weight, "weight", 0, 1), matching_mixture(curve(prior))
    vague = 10 * base.std() if sd is None else number(sd, "sd", 0, strict=True)
    weights = np.r_[base.w * (1 - weight), weight]
    return ElicitedPrior(weights, np.r_[base.mu, base.mean()], np.r_[base.sigma, vague], np.r_[base.alpha, 0])


@checks_keywords
def check_realised(priors: Any, realised: float) -> xr.Dataset:
    """Set a value that is now known, such as take-up, against each group's prior for it.

    Returns
    -------
    Dataset along `prior`
        Each prior's `median`, and its 95% interval from `lower` to `upper`; whether that `covers` the value; and
        `prob_below`, the probability that it gave to anything lower. Near one, the group expected too little.

    References
    ----------
    Iacovone, McKenzie and Meager, "Bayesian impact evaluation with informative priors", Figure 1.
    """
    realised, priors = number(realised, "realised"), named(priors)
    curves = [curve(prior) for prior in priors.values()]
    lower, median, upper = np.array([each.ppf([0.025, 0.5, 0.975]) for each in curves]).T
    variables = {
        "median": median,
        "lower": lower,
        "upper": upper,
        "covers": (lower <= realised) & (realised <= upper),
        "prob_below": np.array([each.cdf(realised) for each in curves]),
    }
    coords = {"prior": list(priors), "realised": realised}
    return xr.Dataset({name: ("prior", values) for name, values in variables.items()}, coords)
