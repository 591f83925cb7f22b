"""Ratios: of the arms' average outcomes, of their odds, or of their hazards."""

import numpy as np
import xarray as xr

from bayesrct.core.errors import NotApplicableError
from bayesrct.core.streams import Stream
from bayesrct.design_based.pooling import pool, pool_under_prior
from bayesrct.design_based.random_errors import ranks_of
from bayesrct.distributions.distribution import Distribution
from bayesrct.estimands.further_draws import pull_of_prior
from bayesrct.models.specification import DesignSpecification
from bayesrct.posterior.common_ratio import CommonRatio
from bayesrct.posterior.fit import Fit
from bayesrct.posterior.given_effect import reported_draws
from bayesrct.posterior.questions import Needs, question, require_family

_STREAM = "common ratio"


@question(Needs.WHOLE_FIT)
def risk_ratio(fit: Fit, of: str = "effect") -> xr.DataArray:
    """Draws of the probability under treatment over that under control, in a Bernoulli or binomial
    fit.

    Parameters
    ----------
    of : {"effect", "sample", "compliers", "sites", "new_site"}
        Whose effect: the average, that over the trial's own units, the compliers', each site's, or
        a new site's.

    Returns
    -------
    DataArray along `chain` and `draw`
        One is no effect. At 1.2, treatment makes the event a fifth more likely.

    Examples
    --------
    Employment is 40% in the control arm, and 60% under treatment.

    >>> made_up = pd.DataFrame(
    ...     {"treat": [0, 1] * 500, "employed": [1, 1] * 200 + [0, 1] * 100 + [0, 0] * 200}
    ... )
    >>> fit = rct.fit("employed ~ treat", made_up, family="bernoulli", seed=1)
    >>> round(fit.rct.risk_ratio().median().item(), 1)
    1.5
    """
    require_family(fit, "A risk ratio", lambda family: "risk_ratio" in family.ratios)
    return _ratio(fit, "risk_ratio", of)


@question(Needs.WHOLE_FIT)
def odds_ratio(fit: Fit, of: str = "effect") -> xr.DataArray:
    """Draws of the odds ratio of the arms' average probabilities, or of the odds of a higher level.

    It needs a Bernoulli, binomial or ordinal fit.

    Parameters
    ----------
    of : {"effect", "sample", "compliers", "sites", "new_site"}
        Whose effect: the average, that over the trial's own units, the compliers', each site's, or
        a new site's.

    Returns
    -------
    DataArray along `chain` and `draw`
        One is no effect. It is the marginal odds ratio, which compares whole arms. With covariates
        or groups it is nearer to one than the exponential of a logit's coefficient. Of an ordinal
        outcome it is the ratio common to all splits of the scale, or their weighted mean if they
        differ.

    References
    ----------
    McCullagh (1980), "Regression models for ordinal data".

    Examples
    --------
    Employment is 40% in the control arm, and 60% under treatment.

    >>> made_up = pd.DataFrame(
    ...     {"treat": [0, 1] * 500, "employed": [1, 1] * 200 + [0, 1] * 100 + [0, 0] * 200}
    ... )
    >>> fit = rct.fit("employed ~ treat", made_up, family="bernoulli", seed=1)
    >>> 2.1 < fit.rct.odds_ratio().median().item() < 2.4
    True
    """
    require_family(fit, "An odds ratio", lambda family: "odds_ratio" in family.ratios)
    return _ratio(fit, "odds_ratio", of)


@question(Needs.WHOLE_FIT)
def rate_ratio(fit: Fit, of: str = "effect") -> xr.DataArray:
    """Draws of the mean under treatment over that under control, in a count or hurdle fit.

    Parameters
    ----------
    of : {"effect", "sample", "compliers", "sites", "new_site"}
        Whose effect: the average, that over the trial's own units, the compliers', each site's, or
        a new site's.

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
    if fit.family.is_signed(fit.spec.y):
        raise NotApplicableError(
            "A ratio says nothing of means that may be negative. Use effect()."
        )
    return _ratio(fit, "rate_ratio", of)


@question(Needs.WHOLE_FIT)
def hazard_ratio(fit: Fit, of: str = "effect") -> xr.DataArray:
    """Draws of the rate of events among those still at risk, under treatment over that under
    control.

    It needs a survival fit, and uses all the follow-up, past the horizon too.

    Parameters
    ----------
    of : {"effect", "sample", "sites", "new_site"}
        Whose effect: the average, that over the trial's own units, each site's, or a new site's.

    Returns
    -------
    DataArray along `chain` and `draw`
        One is no effect, and below one the treatment delays the event. It compares whole arms: the
        covariates sharpen it, and are not held fixed. Tied times are treated exactly. If hazards
        are not proportional it is an average over time, which depends on the length of follow-up;
        `effect` and `survival_curves` do not.

    References
    ----------
    Cox (1972), "Regression models and life-tables".

    Examples
    --------
    Simulated times, which the treatment doubles.

    >>> times = np.random.default_rng(0).exponential(size=400)
    >>> made_up = pd.DataFrame(
    ...     {"treat": [0] * 400 + [1] * 400, "years": np.append(times, 2 * times), "died": True}
    ... )
    >>> fit = rct.fit("Surv(years, died) ~ treat", made_up, family="survival", horizon=2, seed=1)
    >>> 0.45 < fit.rct.hazard_ratio().median().item() < 0.6
    True
    """
    require_family(fit, "A hazard ratio", lambda family: "hazard_ratio" in family.ratios)
    return _ratio(fit, "hazard_ratio", of)


def _ratio(fit: Fit, name: str, of: str) -> xr.DataArray:
    effect = fit.draws_of(of)
    is_of_means = fit.spec.recorded is None
    if not isinstance(fit.spec, DesignSpecification) or (is_of_means and of != "new_site"):
        control = fit.draws_of(of, "control_mean").variable
        treated = effect.variable + control
        ratio = treated / control
        if name == "odds_ratio":
            ratio = ratio * (1 - control) / (1 - treated)
        return effect.copy(data=ratio.values).rename(name)
    if of == "compliers":
        raise NotApplicableError(
            f"This ratio is of the effect of assignment, and takes no of={of!r}. Use effect()."
        )
    common = CommonRatio.of(fit.spec, name)
    if of in ("effect", "sample"):
        logs = common.log_draws(reported_draws(fit, of), fit.settings.rng(_STREAM), of)
    else:
        logs = _pooled_logs(fit, common, of)
    return effect.copy(data=np.exp(logs).reshape(effect.shape)).rename(name)


def _pooled_logs(fit: Fit, common: CommonRatio, of: str) -> np.ndarray:
    """Draws of each site's log ratio, or of a new site's, with a last axis of treated arms.

    The sites' own log ratios are pooled: where their control means differ manyfold, effects are not
    normal in outcome units. Their mean goes with the average effect's ratio, and moves as far as
    the user's prior moves that.
    """
    reported = reported_draws(fit)
    without_prior = reported - np.pad(pull_of_prior(fit, reported[:, 1:]), ((0, 0), (1, 0)))
    average, by_design = (
        common.log_draws(one, fit.settings.rng(_STREAM)) for one in (reported, without_prior)
    )
    rng = fit.settings.rng(Stream.NEW_SITE)
    # A prior on the site SD is on the link's scale. Only a risk's log is on another: it moves by 1
    # - p a logit.
    treated_mean = reported[:, 0].mean() + reported[:, 1:].mean(axis=0)
    per_link = 1 - treated_mean if common.name == "risk_ratio" else 1.0
    average, by_design = average / per_link, by_design / per_link
    logs, variances = common.logs_of_sites()
    by_arm = []
    for arm, (own, variance) in enumerate(
        zip((logs / per_link).T, (variances / per_link**2).T, strict=True)
    ):
        if np.isinf(variance).all():
            raise NotApplicableError(
                "No site has an event in this arm or its control, so none has a ratio."
            )
        if (sd_prior := _given_site_sd_prior(fit, arm + 1)) is not None:
            pooled = pool_under_prior(own, variance, sd_prior)
        else:
            # A log ratio's size does not go with the SD of its site's outcomes.
            pooled = pool(own, variance, outcome_sd=np.ones(len(own)))
        mean = pooled.quantiles(ranks_of(by_design[:, arm])) + average[:, arm] - by_design[:, arm]
        priors = pooled.site_priors(mean, rng)
        if of == "new_site":
            by_arm.append(rng.normal(mean, np.sqrt(priors.variance.mean(axis=1))))
        else:
            own_share = priors.variance / (priors.variance + variance)
            centre = priors.centre + own_share * (own - priors.centre)
            by_arm.append(rng.normal(centre, np.sqrt((1 - own_share) * priors.variance)))
    return per_link * np.stack(by_arm, axis=-1)


def _given_site_sd_prior(fit: Fit, arm: int) -> Distribution | None:
    """The user's prior on the SD of a treated arm's effect between sites, if they gave one."""
    term = fit.site_term
    for column, sd in zip(term.columns, term.sd, strict=True):
        if column.arm == arm and not column.covariate and fit.model.is_given(sd.keys[0]):
            return fit.model.prior(sd.keys[0])
    return None
