"""Ratios: of the arms' average outcomes, or of the odds or hazards in a family with a baseline."""

import numpy as np
import xarray as xr

from bayesrct.core.errors import NotApplicableError
from bayesrct.core.streams import Stream
from bayesrct.posterior.as_written import written_fit
from bayesrct.posterior.fit import Fit
from bayesrct.posterior.model_ratio import log_ratios
from bayesrct.posterior.prediction import Outcomes, over_draws
from bayesrct.posterior.questions import Needs, question, require_family


@question(Needs.WHOLE_FIT)
def risk_ratio(fit: Fit, of: str = "effect") -> xr.DataArray:
    """Draws of the probability under treatment over that under control, in a Bernoulli or binomial fit.

    Parameters
    ----------
    of : {"effect", "compliers", "sites", "new_site"}
        Whose effect: the average, the compliers', each site's, or a new site's.

    Returns
    -------
    DataArray along `chain` and `draw`
        One is no effect. At 1.2, treatment makes the event a fifth more likely.

    Examples
    --------
    Employment is 40% in the control arm, and 60% under treatment.

    >>> made_up = pd.DataFrame({"treat": [0, 1] * 500, "employed": [1, 1] * 200 + [0, 1] * 100 + [0, 0] * 200})
    >>> fit = rct.fit("employed ~ treat", made_up, family="bernoulli", seed=1)
    >>> round(fit.rct.risk_ratio().median().item(), 1)
    1.5
    """
    require_family(fit, "A risk ratio", lambda family: "risk_ratio" in family.ratios)
    treated, control = arm_means(fit, of)
    return (treated / control).rename("risk_ratio")


@question(Needs.WHOLE_FIT)
def odds_ratio(fit: Fit, of: str = "effect") -> xr.DataArray:
    """Draws of the odds ratio of the arms' average probabilities, or of the odds of a higher level.

    It needs a Bernoulli, binomial or ordinal fit.

    Parameters
    ----------
    of : {"effect", "compliers", "sites", "new_site"}
        Whose effect: the average, the compliers', each site's, or a new site's.

    Returns
    -------
    DataArray along `chain` and `draw`
        One is no effect. Of a probability it is the marginal odds ratio, which with covariates or groups is nearer
        to one than the exponential of the treatment's coefficient. Of an ordinal outcome it is that exponential: it
        holds the covariates and groups fixed, is taken to be the same at every level, and ignores a prior on the
        effect.

    References
    ----------
    McCullagh (1980), "Regression models for ordinal data".

    Examples
    --------
    Employment is 40% in the control arm, and 60% under treatment.

    >>> made_up = pd.DataFrame({"treat": [0, 1] * 500, "employed": [1, 1] * 200 + [0, 1] * 100 + [0, 0] * 200})
    >>> fit = rct.fit("employed ~ treat", made_up, family="bernoulli", seed=1)
    >>> 2.1 < fit.rct.odds_ratio().median().item() < 2.4
    True
    """
    require_family(fit, "An odds ratio", lambda family: "odds_ratio" in family.ratios)
    if fit.spec.recorded is not None:
        return _of_model(fit, of).rename("odds_ratio")
    treated, control = arm_means(fit, of)
    treated_odds = treated / (1 - treated)
    control_odds = control / (1 - control)
    return (treated_odds / control_odds).rename("odds_ratio")


@question(Needs.WHOLE_FIT)
def rate_ratio(fit: Fit, of: str = "effect") -> xr.DataArray:
    """Draws of the mean under treatment over that under control, in a count or hurdle fit.

    Parameters
    ----------
    of : {"effect", "compliers", "sites", "new_site"}
        Whose effect: the average, the compliers', each site's, or a new site's.

    Returns
    -------
    DataArray along `chain` and `draw`
        One is no effect. At 1.2, treatment raises the mean by a fifth.

    Examples
    --------
    >>> made_up = pd.DataFrame({"treat": [0, 0, 1, 1] * 100, "visits": [1, 3, 1, 5] * 100})
    >>> fit = rct.fit("visits ~ treat", made_up, family="poisson", seed=1)
    >>> round(fit.rct.rate_ratio().median().item(), 1)
    1.5
    """
    require_family(fit, "A rate ratio", lambda family: "rate_ratio" in family.ratios)
    treated, control = arm_means(fit, of)
    if fit.family.is_signed(fit.spec.y):
        raise NotApplicableError("A ratio says nothing of means that may be negative. Use effect().")
    return (treated / control).rename("rate_ratio")


@question(Needs.WHOLE_FIT)
def hazard_ratio(fit: Fit, of: str = "effect") -> xr.DataArray:
    """Draws of the rate of events among those still at risk, under treatment over that under control.

    It needs a survival fit, and uses all the follow-up, past the horizon too.

    Parameters
    ----------
    of : {"effect", "sites", "new_site"}
        Whose effect: the average, each site's, or a new site's.

    Returns
    -------
    DataArray along `chain` and `draw`
        One is no effect, and below one the treatment delays the event. It holds the covariates and groups fixed, and
        ignores a prior on the effect. If hazards are not proportional it is an average over time, which depends on the
        length of follow-up; `effect` and `survival_curves` do not.

    References
    ----------
    Cox (1972), "Regression models and life-tables". Friedman (1982), "Piecewise exponential models for survival data
    with covariates".

    Examples
    --------
    Simulated times, which the treatment doubles.

    >>> times = np.random.default_rng(0).exponential(size=400)
    >>> made_up = pd.DataFrame({"treat": [0] * 400 + [1] * 400, "years": np.append(times, 2 * times), "died": True})
    >>> fit = rct.fit("Surv(years, died) ~ treat", made_up, family="survival", horizon=2, seed=1)
    >>> 0.45 < fit.rct.hazard_ratio().median().item() < 0.6
    True
    """
    require_family(fit, "A hazard ratio", lambda family: "hazard_ratio" in family.ratios)
    return _of_model(fit, of).rename("hazard_ratio")


def _of_model(fit: Fit, of: str) -> xr.DataArray:
    """The ratio of a family with a baseline."""
    effect = fit.draws_of(of)
    found = log_ratios(fit.spec, written_fit(fit).draws, fit.settings.rng(Stream.NEW_SITE))
    log_ratio = {"effect": found.average, "sites": found.sites, "new_site": found.new_site}.get(of)
    if log_ratio is None:
        raise NotApplicableError(f"This ratio is of the effect of assignment, and takes no of={of!r}. Use effect().")
    return effect.copy(data=np.exp(log_ratio[..., 1:]).reshape(effect.shape))


def arm_means(fit: Fit, of: str) -> tuple[xr.DataArray, xr.DataArray]:
    """Draws of the mean outcome under treatment, and under control."""
    control = fit.draws_of(of, "control_mean")
    effect = fit.draws_of(of)
    if of != "new_site" or fit.spec.design is None or not fit.family.bounds_mean(fit.spec.y):
        return effect + control, control
    means = _new_site_through_link(fit)
    treated = effect.copy(data=means[..., 1:].reshape(effect.shape))
    return treated, control.copy(data=means[..., 0])


def _new_site_through_link(fit: Fit) -> np.ndarray:
    """Draws of a new site's mean in each arm, which departs from the reported one as the family's sites do.

    A ratio needs this: where sites' control means differ manyfold, their effects are not normal in outcome units.
    """
    rng = fit.settings.rng(Stream.NEW_SITE)
    average, new_site = over_draws(
        fit.spec, written_fit(fit).draws, Outcomes.average, lambda block: block.new_site(rng)
    )
    control = np.atleast_3d(fit.draws_of("effect", "control_mean"))
    treated = control + np.atleast_3d(fit.draws_of("effect"))
    reported = np.concatenate([control, treated], axis=-1)
    link = fit.family.link
    departure = link.apply(new_site) - link.apply(average)
    return link.inverse(departure + link.apply(reported))
