"""`plan`: what a two-arm trial is likely to settle, and its worth, if its variance is known."""

from typing import Any, NamedTuple

import numpy as np
import scipy
import xarray as xr
from numpy.typing import ArrayLike
from scipy import special

from bayesrct.core.errors import InputError
from bayesrct.core.keywords import checks_keywords
from bayesrct.core.readable import prints_as_tables
from bayesrct.distributions.arguments import curve, finite, money_per_effect, number
from bayesrct.distributions.quadrature import nodes, panels


@checks_keywords
@prints_as_tables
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
    """The probability that a trial ends conclusively, and the expected value of running it, at each
    sample size.

    Parameters
    ----------
    prior : ElicitedPrior or rct.Prior
        Beliefs about the effect. They predict the trial's result, and are also the prior of its
        analysis.
    n : number or list
        Units in both arms together: people or firms, not clusters.
    outcome_sd : float
        The outcome's SD within an arm, taken as known.
    threshold : float
        The effect at which adopting the programme breaks even.
    treated_share, r2 : float
        The share assigned to treatment, and the share of the outcome's variance that baseline data
        explain.
    cluster_size, icc : float
        Units in a cluster, and the intracluster correlation of what baseline data leave
        unexplained.
    certainty : float
        A result is conclusive if the posterior puts this probability on one side of the threshold.
    value : float
        Money for each unit of effect, over everyone whom the decision covers. Negative if a lower
        outcome is good.
    cost_per_unit : float
        The trial's cost for each unit in it.

    Returns
    -------
    Dataset along `n`
        `se` of the estimate; `prob_conclusive`, the sum of `prob_pass` and `prob_fail`;
        `value_of_trial`, the expected gain from deciding after the trial instead of now;
        `net_value`, that less the trial's cost; and `value_of_information`, the gain from learning
        the effect exactly, which no trial can beat.

    References
    ----------
    O'Hagan, Stevens and Campbell (2005), "Assurance in clinical trial design"; Raiffa and Schlaifer
    (1961), "Applied Statistical Decision Theory".

    Examples
    --------
    >>> prior = rct.Prior("Normal", mu=0.1, sigma=0.1)
    >>> design = rct.plan(prior, n=[200, 2000], outcome_sd=1)
    >>> design["se"].round(3).to_numpy().tolist()
    [0.141, 0.045]
    >>> design["prob_conclusive"].round(1).to_numpy().tolist()
    [0.3, 0.7]
    """
    beliefs = curve(prior)
    sizes = np.atleast_1d(finite(n, "n"))
    threshold = number(threshold, "threshold")
    value = money_per_effect(value)
    certainty = number(certainty, "certainty", 0.5, 1, strict=True)
    share = number(treated_share, "treated_share", 0, 1, strict=True)
    cluster_size = number(cluster_size, "cluster_size", 1)
    check_clusters(cluster_size, icc)
    design_effect = 1 + (cluster_size - 1) * number(icc or 0, "icc", 0, 1)
    smaller_arm = sizes * min(share, 1 - share)
    if sizes.ndim > 1 or (smaller_arm < cluster_size * (1 - 1e-9)).any():
        raise InputError(
            f"n counts the units in both arms, and each arm needs at least {cluster_size:g}. Give "
            f"one size or a flat list of sizes, not {n!s}."
        )
    unexplained = number(1 - number(r2, "r2", 0, 1), "1 - r2", 0, strict=True)
    variance = number(outcome_sd, "outcome_sd", 0, strict=True) ** 2 * unexplained
    trial_cost = number(cost_per_unit, "cost_per_unit", 0) * sizes
    _require_mean(beliefs)

    se = np.sqrt(variance * design_effect / (sizes * share * (1 - share)))
    forecasts = [_forecast(beliefs, one, threshold, certainty) for one in se]
    sure_above, sure_below, gain_from_trial, gain_from_truth = np.array(forecasts).T
    variables = {
        "se": se,
        "prob_conclusive": sure_above + sure_below,
        "prob_pass": sure_above if value > 0 else sure_below,
        "prob_fail": sure_below if value > 0 else sure_above,
        "value_of_trial": abs(value) * gain_from_trial,
        "net_value": abs(value) * gain_from_trial - trial_cost,
        "value_of_information": abs(value) * gain_from_truth,
    }
    return xr.Dataset(
        {name: ("n", values) for name, values in variables.items()}, coords={"n": np.atleast_1d(n)}
    )


def check_clusters(cluster_size: float, icc: Any) -> None:
    """Refuse either without the other, which would leave the clusters out of the variance."""
    if (icc is None) != (cluster_size == 1):
        raise InputError(
            "A clustered design needs both cluster_size= (above 1) and icc=, the intracluster "
            "correlation."
        )


def _require_mean(prior: Any) -> None:
    whole_range = np.ptp(prior.ppf([1e-9, 1 - 1e-9]))
    interquartile_range = np.ptp(prior.ppf([0.25, 0.75]))
    if whole_range > 1e7 * interquartile_range:
        raise InputError(
            "This prior's tails are too heavy for it to have a mean, so a trial has no expected "
            "value."
        )


class _Forecast(NamedTuple):
    """The probabilities of ending sure of each side of the threshold, and expected
    gains in units of the effect.
    """

    sure_above: float
    sure_below: float
    gain_from_trial: float
    gain_from_truth: float


def _forecast(prior: Any, se: float, threshold: float, certainty: float) -> _Forecast:
    """What the prior expects of a trial with this standard error, by quadrature over
    the true effect.
    """
    edges = panels(prior, threshold + se * np.arange(-16, 16.5, 0.5))
    x, log_mass = (values.ravel() for values in nodes(prior, edges))
    mass = np.exp(log_mass)
    # The true effect's distance above the threshold, in standard errors.
    excess = (x - threshold) / se

    def passing(score: np.ndarray) -> np.ndarray:
        """For each true effect, the probability of an estimate that makes the posterior
        mean of `score` positive.
        """

        def posterior_mean(estimate: float) -> float:
            return float(special.softmax(log_mass - (excess - estimate) ** 2 / 2) @ score)

        # A normal likelihood orders its posteriors, so one cut-off on the estimate decides,
        # whatever the prior.
        low = excess[0] - 10
        high = excess[-1] + 10
        if posterior_mean(low) > 0:
            return np.ones(len(x))
        if posterior_mean(high) <= 0:
            return np.zeros(len(x))
        cut_off = scipy.optimize.brentq(posterior_mean, low, high, maxiter=500)
        return special.ndtr(excess - cut_off)

    is_above = excess > 0
    deciding_now = max(mass @ excess, 0)
    deciding_after_trial = mass @ (excess * passing(excess))
    knowing_truth = mass @ np.maximum(excess, 0)
    return _Forecast(
        sure_above=mass @ passing(is_above - certainty),
        sure_below=mass @ (1 - passing(is_above - (1 - certainty))),
        gain_from_trial=se * max(deciding_after_trial - deciding_now, 0),
        gain_from_truth=se * (knowing_truth - deciding_now),
    )
