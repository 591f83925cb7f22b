"""The number of units that a prior is worth: its expected local-information ratio."""

from typing import Any

import numpy as np
from scipy import special

from bayesrct.core.errors import InputError, NotApplicableError
from bayesrct.core.keywords import checks_keywords
from bayesrct.distributions.arguments import curve, number
from bayesrct.distributions.quadrature import finer, panels


@checks_keywords
def prior_worth(
    prior: Any,
    *,
    outcome_sd: float | None = None,
    parameter: str | None = None,
    treated_share: float = 0.5,
) -> float:
    """The number of units that would tell a trial as much as this prior does.

    Parameters
    ----------
    prior : ElicitedPrior or rct.Prior
        In outcome units.
    outcome_sd : float, optional
        The outcome's SD within an arm. Leave it out for a prior on the control arm's rate of an
        event.
    parameter : {"effect", "control_mean"}, optional
        What the prior is on. By default the effect, unless it is from `control_prior`.
    treated_share : float
        The share assigned to treatment, for a prior on the effect.

    Returns
    -------
    float
        Units in both arms together, or controls for a prior on the control mean. They are
        independent units, without covariates: `rct.diagnose_design` counts those of your own
        design. On average, a trial of n units adds n to it.

    References
    ----------
    Neuenschwander, Weber, Schmidli and O'Hagan (2020), "Predictively consistent prior effective
    sample sizes".

    Examples
    --------
    >>> round(rct.prior_worth(rct.ElicitedPrior(w=1, mu=0.2, sigma=0.1), outcome_sd=1))
    400
    >>> round(rct.prior_worth(rct.Prior("Beta", alpha=11, beta=32), parameter="control_mean"))
    43
    """
    is_of_controls = getattr(prior, "about", None) == "control_mean"
    if parameter not in (None, "effect", "control_mean"):
        raise InputError(f"parameter= is 'effect' or 'control_mean', and not {parameter!r}.")
    if parameter is not None:
        is_of_controls = parameter == "control_mean"
    if outcome_sd is None and not is_of_controls:
        raise InputError("Give outcome_sd=, the outcome's SD within an arm.")
    if outcome_sd is None:
        return worth_of_rate(curve(prior))
    variance = number(outcome_sd, "outcome_sd", 0, strict=True) ** 2
    share = number(treated_share, "treated_share", 0, 1, strict=True)
    return worth(curve(prior), variance if is_of_controls else variance / (share * (1 - share)))


def worth(prior: Any, unit_variance: float) -> float:
    """Where an estimate from n units has the variance `unit_variance / n`."""
    x = _points(prior, -np.inf, np.inf)
    return float(unit_variance * _bends(x, prior.logpdf(x)) @ prior.pdf(x[1:-1]))


def worth_of_rate(prior: Any) -> float:
    """Where each unit has an event or none. On the log odds, Beta(a, b) is worth a + b."""
    possible = prior.cdf(1) - prior.cdf(0)
    if possible < 0.5:
        raise InputError("This is no prior on a rate from 0 to 1. For a mean, give outcome_sd=.")
    rate = _points(prior, 0.0, 1.0)
    # This is both the Jacobian and one unit's information, so it cancels from their ratio.
    variance = rate * (1 - rate)
    bends = _bends(special.logit(rate), prior.logpdf(rate) + np.log(variance))
    return float(bends @ prior.pdf(rate[1:-1]) / possible)


def _points(prior: Any, lowest: float, highest: float) -> np.ndarray:
    """Closely spaced values, inside the parameter's own range."""
    for end in prior.ppf([0, 1]):
        if lowest < end < highest and prior.pdf(end) > 0:
            raise NotApplicableError(
                f"This prior rules out all beyond {end:g}, which no number of units could do."
            )
    x = finer(np.unique(panels(prior).clip(lowest, highest)), 32)
    # Differences between points that nearly coincide would be all rounding.
    return x[1:-1][np.diff(x)[:-1] > 1e-6 * np.ptp(prior.ppf([0.25, 0.75]))]


def _bends(x: np.ndarray, log_density: np.ndarray) -> np.ndarray:
    """At each inner point, the local information times the width that the point stands for."""
    return -np.diff(np.diff(log_density) / np.diff(x))
