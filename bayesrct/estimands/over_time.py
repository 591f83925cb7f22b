"""How a rollout's effect builds with exposure, and whether a crossover's treatment carries over."""

import numpy as np
import xarray as xr
from scipy import special

from bayesrct.core.errors import NotApplicableError
from bayesrct.design_based.analysis.over_time import carry_over_estimates, exposure_estimates
from bayesrct.design_based.analysis.sample import Sample
from bayesrct.design_based.estimates import Estimates
from bayesrct.design_based.randomisation.p_values import t_p_values
from bayesrct.estimands.intervals import check_prob
from bayesrct.models.specification import DesignSpecification, trial_of
from bayesrct.posterior.fit import Fit
from bayesrct.posterior.questions import Needs, question
from bayesrct.posterior.tree import SAMPLE


@question(Needs.WHOLE_FIT)
def exposure_effects(fit: Fit) -> xr.DataArray:
    """Draws of a rollout's effect after each number of periods of treatment.

    Returns
    -------
    DataArray along `chain`, `draw` and `exposure`
        Exposure 1 is the period in which treatment starts. The coordinate ``share`` has each one's
        weight in `effect`, which is their weighted mean in every draw. Long exposures are seen only
        in the clusters that started early, and only in late periods.

    References
    ----------
    Roth and Sant'Anna (2023), "Efficient estimation for staggered rollout designs".

    Examples
    --------
    >>> clinics = pd.DataFrame({"clinic": np.arange(120) // 5, "quarter": np.arange(120) % 5})
    >>> clinics["treat"] = clinics["quarter"] > clinics["clinic"] % 4
    >>> clinics["y"] = np.random.default_rng(1).normal(clinics["treat"])
    >>> fit = rct.fit("y ~ treat", clinics, cluster="clinic", time="quarter", seed=1)
    >>> fit.rct.exposure_effects()["exposure"].values.tolist()
    [1, 2, 3]
    """
    sample = _sample_of(
        fit, is_rollout=True, needed="a rollout, whose treatment starts in different periods"
    )
    if not isinstance(fit.spec, DesignSpecification):
        raise NotApplicableError(
            "The model as written has one effect at every exposure. Remove likelihood='model'."
        )
    lengths, shares, estimates = exposure_estimates(sample)
    effect = fit.draws_of().to_numpy()
    draws = parts_given_mean(estimates, shares, effect, fit.settings.rng("exposure"))
    effects = fit.label(draws[..., None], (*SAMPLE, "exposure"), exposure=lengths)
    return effects.assign_coords(share=("exposure", shares)).rename("exposure_effect")


@question(Needs.WHOLE_FIT)
def carry_over(fit: Fit, prob: float = 0.95) -> xr.Dataset:
    """Whether a crossover's treatment still acts in the period after it. `effect` assumes that it
    does not.

    Parameters
    ----------
    prob : float
        The probability of the interval.

    Returns
    -------
    Dataset, along `arm` if several arms were treated
        ``estimate``, ``se``, ``lower``, ``upper``, ``p_value``: the effect of having had the arm in
        the period before, in place of the control. The priors play no part. With two periods it
        compares people with each other, so its interval is wide, and `effect` is too low by half of
        the true carry-over.

    Examples
    --------
    >>> visits = pd.DataFrame({"patient": np.arange(80) // 2, "period": np.arange(80) % 2})
    >>> visits["treat"] = (visits["patient"] + visits["period"]) % 2
    >>> visits["y"] = np.random.default_rng(1).normal(visits["treat"])
    >>> fit = rct.fit("y ~ treat", visits, unit="patient", time="period", seed=1)
    >>> list(fit.rct.carry_over())
    ['estimate', 'se', 'lower', 'upper', 'p_value']
    """
    check_prob(prob)
    found = carry_over_estimates(
        _sample_of(fit, is_rollout=False, needed="a crossover, whose units change arms")
    )
    lower, upper = found.interval(prob)
    columns = {
        "estimate": found.value,
        "se": found.se,
        "lower": lower,
        "upper": upper,
        "p_value": t_p_values(found),
    }
    return xr.Dataset({name: fit.label(values) for name, values in columns.items()})


def parts_given_mean(
    parts: Estimates, shares: np.ndarray, mean: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Draws of some effects from their Student's t distributions, given draws of their mean under
    `shares`.

    So they follow a prior on that mean as far as they go with it. The parts are a new last axis.
    """
    variances, directions = np.linalg.eigh(parts.covariance)
    root = directions * np.sqrt(variances.clip(0))
    errors = rng.standard_normal((*mean.shape, len(shares))) @ root.T
    # One quantile for all keeps the parts' errors together, whatever the degrees of freedom of
    # each.
    quantile = rng.random((*mean.shape, 1))
    draws = parts.value + errors * np.sqrt(parts.df / special.chdtri(parts.df, quantile))
    with_mean = parts.covariance @ shares
    return draws + (mean - draws @ shares)[..., None] * with_mean / (shares @ with_mean)


def _sample_of(fit: Fit, *, is_rollout: bool, needed: str) -> Sample:
    trial = trial_of(fit.spec)
    if trial is None or trial.sequences is None or trial.sequences.is_rollout != is_rollout:
        raise NotApplicableError(
            f"This needs {needed}, fitted with time= and with cluster= or unit=."
        )
    return fit.spec.sample
