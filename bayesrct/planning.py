"""What a trial is likely to settle, and what it is worth, before it is run."""

from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike
from scipy import optimize, special

from bayesrct.core.keywords import checks_keywords
from bayesrct.errors import InputError
from bayesrct.priors.arguments import curve, finite, number
from bayesrct.priors.quadrature import nodes, panels
from bayesrct.results.cost_benefit import money_per_effect


@checks_keywords
def plan(
    prior: Any,
    n: ArrayLike,
    *,
    outcome_sd: float,
    threshold: float = 0.0,
    treated_share: float = 0.5,
    r2: float = 0.0,
    cluster_size: float = 1.0,
    icc: float | None = None,
    certainty: float = 0.95,
    value: float = 1.0,
    cost_per_unit: float = 0.0,
) -> xr.Dataset:
    """The chance that a trial ends conclusively, and the expected value of running it, at each sample size.

    Parameters
    ----------
    prior : ElicitedPrior or rct.Prior
        Beliefs about the effect. They predict the trial's result, and are also the prior of its analysis.
    n : number or list
        Units in both arms together: people or firms, not clusters.
    outcome_sd : float
        The outcome's SD within an arm, taken as known.
    threshold : float
        The effect at which adopting the programme breaks even.
    treated_share, r2 : float
        The share assigned to treatment, and the share of the outcome's variance that baseline data explain.
    cluster_size, icc : float
        Units in a cluster, and the intracluster correlation of what baseline data leave unexplained.
    certainty : float
        A result is conclusive if the posterior puts this probability on one side of the threshold.
    value : float
        Money for each unit of effect, over everyone whom the decision covers. Negative if a lower outcome is good.
    cost_per_unit : float
        The trial's cost for each unit in it.

    Returns
    -------
    Dataset along `n`
        `se` of the estimate; `prob_conclusive`, the sum of `prob_pass` and `prob_fail`; `value_of_trial`, the expected
        gain from deciding after the trial instead of now; `net_value`, that less the trial's cost; and
        `value_of_information`, the gain from learning the effect exactly, which no trial can beat.

    References
    ----------
    O'Hagan, Stevens and Campbell (2005), "Assurance in clinical trial design"; Raiffa and Schlaifer (1961),
    "Applied Statistical Decision Theory".
    """
    beliefs, sizes = curve(prior), np.atleast_1d(finite(n, "n"))
    threshold, value = number(threshold, "threshold"), money_per_effect(value)
    certainty = number(certainty, "certainty", 0.5, 1, strict=True)
    share = number(treated_share, "treated_share", 0, 1, strict=True)
    cluster_size = number(cluster_size, "cluster_size", 1)
    if (icc is None) != (cluster_size == 1):
        raise InputError(
            "A clustered design needs both cluster_size= (above 1) and icc=, the intracluster correlation."
        )
    if sizes.ndim > 1 or (sizes * min(share, 1 - share) < cluster_size * (1 - 1e-9)).any():
        raise InputError(
            f"n counts the units in both arms, and each arm needs at least {cluster_size:g}. Give one size or a flat "
            f"list of sizes, not {n!s}."
        )
    unexplained = number(1 - number(r2, "r2", 0, 1), "1 - r2", 0, strict=True)
    variance = number(outcome_sd, "outcome_sd", 0, strict=True) ** 2 * unexplained
    design_effect = 1 + (cluster_size - 1) * number(0 if icc is None else icc, "icc", 0, 1)
    se = np.sqrt(variance * design_effect / (sizes * share * (1 - share)))
    far, near = (np.ptp(beliefs.ppf([tail, 1 - tail])) for tail in (1e-9, 0.25))
    if far > 1e7 * near:
        raise InputError("This prior's tails are too heavy for it to have a mean, so a trial has no expected value.")
    above, below, sample, perfect = np.array([_forecast(beliefs, each, threshold, certainty) for each in se]).T
    variables = {
        "se": se,
        "prob_conclusive": above + below,
        "prob_pass": above if value > 0 else below,
        "prob_fail": below if value > 0 else above,
        "value_of_trial": abs(value) * sample,
        "net_value": abs(value) * sample - number(cost_per_unit, "cost_per_unit", 0) * sizes,
        "value_of_information": abs(value) * perfect,
    }
    return xr.Dataset({name: ("n", values) for name, values in variables.items()}, {"n": np.atleast_1d(n)})


def _forecast(prior: Any, se: float, threshold: float, certainty: float) -> tuple[float, float, float, float]:
    """The chances of being sure that the effect is above and below, and the values of this and of perfect knowledge."""
    edges = panels(prior, threshold + se * np.arange(-16, 16.5, 0.5))
    x, log_mass = (values.ravel() for values in nodes(prior, edges))
    excess, mass = (x - threshold) / se, np.exp(log_mass)

    def passing(score: np.ndarray) -> np.ndarray:
        """For each true effect, the chance of an estimate that makes the posterior mean of `score` positive."""

        def posterior_mean(estimate: float) -> float:
            return float(special.softmax(log_mass - (excess - estimate) ** 2 / 2) @ score)

        # A normal likelihood orders its posteriors, so one cut-off on the estimate decides, whatever the prior.
        low, high = excess[0] - 10, excess[-1] + 10
        if posterior_mean(low) > 0 or posterior_mean(high) <= 0:
            return np.full(len(x), float(posterior_mean(low) > 0))
        return special.ndtr(excess - optimize.brentq(posterior_mean, low, high, maxiter=500))

    now = max(mass @ excess, 0)
    return (
        mass @ passing((excess > 0) - certainty),
        mass @ (1 - passing((excess > 0) - (1 - certainty))),
        se * max(mass @ (excess * passing(excess)) - now, 0),
        se * (mass @ np.maximum(excess, 0) - now),
    )
