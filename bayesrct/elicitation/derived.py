"""Things to do with any prior: make it robust, and check it against what then happened."""

from typing import Any

import numpy as np
import xarray as xr

from bayesrct.core.keywords import checks_keywords
from bayesrct.core.readable import prints_as_tables
from bayesrct.distributions.arguments import curve, named, number
from bayesrct.elicitation.elicited import ElicitedPrior, matching_mixture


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

    Returns
    -------
    ElicitedPrior
        Close to the prior where that has its weight, with far heavier tails.

    References
    ----------
    Schmidli et al. (2014), "Robust meta-analytic-predictive priors in clinical trials with
    historical control information".

    Examples
    --------
    >>> prior = rct.ElicitedPrior(w=1, mu=2, sigma=0.5)
    >>> print(rct.robust(prior, weight=0.2).distribution)
    NormalMixture(w=[0.8, 0.2], mu=[2, 2], sigma=[0.5, 5])
    """
    weight = number(weight, "weight", least=0, most=1)
    base = matching_mixture(curve(prior))
    vague_sd = 10 * base.std() if sd is None else number(sd, "sd", least=0, strict=True)
    return ElicitedPrior(
        w=np.append(base.w * (1 - weight), weight),
        mu=np.append(base.mu, base.mean()),
        sigma=np.append(base.sigma, vague_sd),
        alpha=np.append(base.alpha, 0),
        about=getattr(prior, "about", None),
    )


@checks_keywords
@prints_as_tables
def check_realised(priors: Any, realised: float) -> xr.Dataset:
    """Set a value that is now known, such as take-up, against each group's prior for it.

    Parameters
    ----------
    priors : dict
        Priors by name, as `rct.elicit` returns them.
    realised : float
        The value, in the priors' units.

    Returns
    -------
    Dataset along `prior`
        Each prior's `median`, and its 95% interval from `lower` to `upper`; whether that `covers`
        the value; and `prob_below`, the probability that it gave to anything lower. Near one, the
        group expected too little.

    References
    ----------
    Iacovone, McKenzie and Meager, "Bayesian impact evaluation with informative priors", Figure 1.

    Examples
    --------
    >>> take_up = {"firms": rct.ElicitedPrior(w=1, mu=0.58, sigma=0.1)}
    >>> rct.check_realised(take_up, realised=0.83).to_pandas().round(2)
           median  lower  upper  covers  prob_below  realised
    prior
    firms    0.58   0.38   0.78   False        0.99      0.83
    """
    realised = number(realised, "realised")
    priors = named(priors)
    distributions = [curve(prior) for prior in priors.values()]
    quantiles = np.array([distribution.ppf([0.025, 0.5, 0.975]) for distribution in distributions])
    lower, median, upper = quantiles.T
    prob_below = np.array([distribution.cdf(realised) for distribution in distributions])
    return xr.Dataset(
        {
            "median": ("prior", median),
            "lower": ("prior", lower),
            "upper": ("prior", upper),
            "covers": ("prior", (lower <= realised) & (realised <= upper)),
            "prob_below": ("prior", prob_below),
        },
        coords={"prior": list(priors), "realised": realised},
    )
