"""Sites that were not in the trial, and the prior that they give the next one."""

import numbers
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr
from scipy import special

from bayesrct.core.errors import InputError, NotApplicableError, listing
from bayesrct.core.limits import check_cells
from bayesrct.core.streams import Stream
from bayesrct.elicitation.elicited import ElicitedPrior
from bayesrct.estimands.reviews.ratios import as_differences
from bayesrct.estimands.sites.covariates import NewSites, read_sites, refuse_misspelt
from bayesrct.models.reviews.control_arms import is_of_control_arms
from bayesrct.models.reviews.estimate_level import ESTIMATE_SD_KEY, has_estimate_level
from bayesrct.models.specification import ratio_of, takeup_of
from bayesrct.posterior.fit import PARAMETERS, Fit
from bayesrct.posterior.linear import expected, loading_at
from bayesrct.posterior.profiles import predict_site
from bayesrct.posterior.questions import Needs, question
from bayesrct.posterior.tree import SAMPLE

# Equally likely values of a new site's standard normal, which fill its tails more evenly than draws
# would.
_NORMALS = special.ndtri((np.arange(100) + 0.5) / 100)


@question(Needs.WHOLE_FIT, keeps_order=True)
def new_sites(
    fit: Fit, sites: Any, parameter: str = "effect", *, seed: int | None = None
) -> xr.DataArray:
    """Draws of the effect in sites that were not in the trial.

    Parameters
    ----------
    sites : int, DataFrame or dict
        A number of sites with the trial's average covariates, or a table with a row for each. It
        needs every covariate of the sites that the answer depends on, in the original units. A
        covariate of units is given as the site's mean, or left at the trial's. Labels come from the
        sites' column, or else the index.
    parameter : {"effect", "control_mean"}
        The effect, or the mean outcome without treatment.
    seed : int, optional
        By default the fit's, so that a call can be repeated.

    Returns
    -------
    DataArray along `chain`, `draw` and `site`
        Within each draw, the sites of one call are independent draws from the population. They
        share its uncertainty.

    Examples
    --------
    The mean effect over five more schools is surer than the effect in one.

    >>> fit = rct.meta("estimate ~ 1 + (1|school)", rct.datasets.eight_schools(), seed=1)
    >>> five = fit.rct.new_sites(5)
    >>> five.mean("site").std().item() < five.isel(site=0).std().item()
    True
    """
    settings = fit.settings if seed is None else replace(fit.settings, seed=seed)
    rng = settings.rng(Stream.PREDICTION)
    prediction = _predict(fit, sites, parameter, rng)
    normals = rng.standard_normal((*prediction.mean.shape[:3], prediction.loading.shape[-1], 1))
    values = prediction.mean + (prediction.loading @ normals)[..., 0]
    labelled = fit.label(values, (*SAMPLE, "site"), site=prediction.labels)
    return labelled.rename(f"new_site_{parameter}")


@question(Needs.WHOLE_FIT)
def new_site_prior(
    fit: Fit, covariates: Any = None, *, arm: object = None, control_mean: float | None = None
) -> ElicitedPrior:
    """The distribution of a new site's effect, as a prior for its trial.

    Parameters
    ----------
    covariates : dict or DataFrame, optional
        The one new site's, as for `new_sites`. By default it has the trial's average covariates.
    arm : optional
        With several treated arms, or a review's several outcomes, the one whose effect is wanted.
    control_mean : float, optional
        The mean or the risk expected in the new control arm. A review of ratios needs it, since
        `rct.fit` takes a prior on the difference in means.

    Returns
    -------
    ElicitedPrior
        The meta-analytic-predictive prior, matched by a mixture. Pass it in `priors=`, or to
        `rct.plan`. It holds only if the new site is exchangeable with the old; `rct.robust` hedges
        against that.

    References
    ----------
    Neuenschwander and others (2010), "Summarizing historical information on controls in clinical
    trials".

    Examples
    --------
    >>> fit = rct.meta("estimate ~ 1 + (1|school)", rct.datasets.eight_schools(), seed=1)
    >>> prior = fit.rct.new_site_prior()
    >>> 6 < float(prior.mean()) < 10
    True
    """
    fit.require_sites()
    if is_of_control_arms(fit.spec):
        raise NotApplicableError("This review has control arms alone. Use control_prior().")
    at = fit.one_arm(arm)
    if control_mean is None and ratio_of(fit.spec) is not None:
        raise NotApplicableError(
            "This review's effect is a log ratio, and rct.fit takes a prior on a difference in "
            "means. Pass control_mean=, the mean or risk that you expect in the new control arm. "
            "For a prior on the log ratio itself, use "
            "rct.ElicitedPrior.from_draws(fit.rct.new_site())."
        )
    effects = values_in_new_site(fit, covariates, "effect", at)
    if control_mean is not None:
        effects = as_differences(fit, effects, control_mean)
    return _as_prior(fit, effects)


def values_in_new_site(fit: Fit, covariates: Any, parameter: str, at: int = 0) -> np.ndarray:
    """Equally likely values of one new site's control mean, or of its effect in the arm `at`."""
    if covariates is None and not fit.in_outcome_units:
        return np.atleast_3d(fit.draws_of("new_site", parameter))[..., at]
    sites = 1 if covariates is None else covariates
    prediction = _predict(fit, sites, parameter, fit.settings.rng(Stream.PREDICTION))
    if len(prediction.labels) > 1:
        raise InputError(
            f"A prior is for one site, but the covariates have {len(prediction.labels):,} rows. "
            "Pick one."
        )
    site_sd = np.linalg.norm(prediction.loading[..., at, :], axis=-1)
    return prediction.mean[..., at] + site_sd * _NORMALS


def _as_prior(fit: Fit, effects: np.ndarray) -> ElicitedPrior:
    prior = ElicitedPrior.from_draws(effects)
    if takeup_of(fit.spec) is not None:
        # Elsewhere everyone may have complied, or a review's estimates may be the compliers'.
        prior.about = "effect"
    return prior


@dataclass(frozen=True)
class _Prediction:
    """Draws of new sites' means, as (chain, draw, site, arm), and of what each of their
    standard normals adds.
    """

    mean: np.ndarray
    loading: np.ndarray
    labels: np.ndarray


def _predict(fit: Fit, sites: Any, parameter: str, rng: np.random.Generator) -> _Prediction:
    draws_per_site = fit.draws_of("new_site", parameter).size
    spec = fit.spec
    term = fit.site_term
    place = PARAMETERS[parameter]
    frame = read_sites(sites, term.group.name)
    cells = 2 * draws_per_site * len(frame) * (len(term.columns) + 2)
    check_cells(cells, "The new sites' draws", "Ask for fewer at a time.")

    arms = range(spec.n_estimands)
    if isinstance(sites, numbers.Integral):
        arms = range(0)
    elif fit.in_outcome_units:
        # Only through a link does the effect depend on the control arm's covariates too.
        arms = arms[place]
    table = NewSites(spec, frame)
    x = table.encode(spec.columns, arms, centred=True, by_unit=not fit.in_outcome_units)
    z = table.encode(term.columns, arms, centred=False, by_unit=not fit.in_outcome_units)
    given = frame.columns.drop(term.group.name, errors="ignore")
    refuse_misspelt(spec, given)
    if given.size and not table.used:
        raise InputError(
            f"In this fit the {parameter.replace('_', ' ')} depends on none of {listing(given)}. "
            "Add them to the formula, or give just the number of new sites."
        )

    labels = frame.index.to_flat_index().to_numpy()
    if fit.in_outcome_units:
        mean = expected(spec, fit.draws, x)[..., place]
        loading = loading_at(spec, fit.draws, z)[..., place, :]
        if has_estimate_level(spec):
            # A new trial gives one estimate of each effect, which has a departure of its own.
            identity = np.eye(len(spec.effects))
            of_estimates = fit.draws.scales[ESTIMATE_SD_KEY][..., None, None] * identity
            loading = np.concatenate(
                [loading, np.broadcast_to(of_estimates, loading.shape)], axis=-1
            )
        return _Prediction(mean=mean, loading=loading, labels=labels)
    # Through a link a site's normals don't add up, so the sites are drawn here, and nothing is left
    # to add.
    by_site = [
        predict_site(spec, fit.draws, own_x, own_z, rng) for own_x, own_z in zip(x, z, strict=True)
    ]
    drawn = np.stack(by_site, axis=2)[..., place]
    return _Prediction(mean=drawn, loading=np.zeros((*drawn.shape, 1)), labels=labels)
