"""Ratios: of the arms' average outcomes, or of the odds or hazards in a family with a baseline."""

import numpy as np
import xarray as xr
from scipy import special

from bayesrct.core.errors import NotApplicableError
from bayesrct.core.streams import Stream
from bayesrct.posterior.common_ratio import log_ratio_draws, log_ratios_of_sites
from bayesrct.posterior.fit import Fit
from bayesrct.posterior.given_effect import reported_draws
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
        One is no effect. It is the marginal odds ratio, which compares whole arms. With covariates or groups it is
        nearer to one than the exponential of a logit's coefficient. Of an ordinal outcome it is the ratio common to
        all splits of the scale, or their weighted mean if they differ.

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
        return _of_distributions(fit, of).rename("odds_ratio")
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
        One is no effect, and below one the treatment delays the event. It compares whole arms: the covariates sharpen
        it, and are not held fixed. Tied times are treated exactly. If hazards are not proportional it is an average
        over time, which depends on the length of follow-up; `effect` and `survival_curves` do not.

    References
    ----------
    Cox (1972), "Regression models and life-tables".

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
    return _of_distributions(fit, of).rename("hazard_ratio")


def _of_distributions(fit: Fit, of: str) -> xr.DataArray:
    """The ratio of an ordinal or a survival outcome."""
    effect = fit.draws_of(of)
    if of not in ("effect", "sites", "new_site"):
        raise NotApplicableError(f"This ratio is of the effect of assignment, and takes no of={of!r}. Use effect().")
    rng = fit.settings.rng("common ratio")
    log_ratio = log_ratio_draws(fit.spec, reported_draws(fit), rng)
    if of != "effect":
        sites, new_site = _pooled(*log_ratios_of_sites(fit.spec), log_ratio - log_ratio.mean(axis=0), rng)
        log_ratio = sites if of == "sites" else new_site
    return effect.copy(data=np.exp(log_ratio).reshape(effect.shape))


def _pooled(
    own: np.ndarray, variance: np.ndarray, errors: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Rubin's model of the sites' log ratios, whose mean has these errors: each site's draws, and a new site's."""
    grid = 0.5 * special.ndtri(0.5 + (np.arange(200) + 0.5) / 400)
    precision = 1 / (variance + grid[:, None, None] ** 2)
    total = precision.sum(axis=1)
    centre = (precision * own).sum(axis=1) / total
    fit_of_sites = np.log(np.where(precision > 0, precision, 1)) - precision * (own - centre[:, None]) ** 2
    weights = special.softmax((fit_of_sites.sum(axis=1) - np.log(total)) / 2, axis=0)
    at = (weights.cumsum(axis=0)[:-1, None] < rng.random(errors.shape)).sum(axis=0)
    mean = np.take_along_axis(centre, at, axis=0) + errors
    between = grid[at][:, None] ** 2
    own_share = between / (between + variance)
    sites = mean[:, None] + own_share * (own - mean[:, None])
    sites += np.sqrt((1 - own_share) * between) * rng.standard_normal(sites.shape)
    return sites, mean + grid[at] * rng.standard_normal(mean.shape)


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
    average, new_site = over_draws(fit.spec, fit.draws, Outcomes.average, lambda block: block.new_site(rng))
    control = np.atleast_3d(fit.draws_of("effect", "control_mean"))
    treated = control + np.atleast_3d(fit.draws_of("effect"))
    reported = np.concatenate([control, treated], axis=-1)
    link = fit.family.link
    departure = link.apply(new_site) - link.apply(average)
    return link.inverse(departure + link.apply(reported))
