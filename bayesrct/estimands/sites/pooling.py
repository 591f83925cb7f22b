"""How much the sites borrow from each other."""

import numpy as np
import xarray as xr

from bayesrct.core.notes import note
from bayesrct.design_based.estimates import Estimates
from bayesrct.estimands.intervals import estimate_interval, posterior_interval
from bayesrct.estimands.reviews.observational import variance_of_studies
from bayesrct.estimands.sites.own_estimates import own_estimates
from bayesrct.estimands.sites.regression import regressions_of
from bayesrct.models.bayesian_model import BayesianModel
from bayesrct.models.priors.links import in_both_parts
from bayesrct.models.reviews.observational import bias_position
from bayesrct.models.specification import DesignSpecification
from bayesrct.posterior.arrays import flat
from bayesrct.posterior.averages import by_arm
from bayesrct.posterior.fit import PARAMETERS, Fit
from bayesrct.posterior.linear import expected
from bayesrct.posterior.prediction import ExpectedOutcomes, contrasts_of, over_draws
from bayesrct.posterior.questions import Needs, question
from bayesrct.posterior.sampling import sample
from bayesrct.posterior.site_likelihood import has_site_likelihood, site_likelihoods
from bayesrct.posterior.tree import SAMPLE

_OF_AVERAGE = {
    "mean": "average",
    "sd": "average_sd",
    "lower": "average_lower",
    "upper": "average_upper",
}


@question(Needs.WHOLE_FIT)
def pooling(fit: Fit) -> xr.Dataset:
    """Pooling factors, from 0 (each site stands alone) to 1 (the sites are as one), for effects and
    control means.

    With site covariates, the population's mean is the one that they predict. A site with no
    estimate of its own is fully pooled.

    Returns
    -------
    Dataset along `parameter` and `site`
        ``conventional``: a site's sampling variance as a share of that plus the variance between
        sites (2.8). In a default fit it is averaged over draws, and is how far the site moved from
        its own estimate to ``predicted``.
        ``predicted``: what the hierarchy expects of the site, from its covariates and, by default,
        its outcomes' SD.
        ``brute_force``: how far a site's estimate moved from its own towards the population's mean
        (2.9).
        ``generalized``: Gelman and Pardoe's factor for all sites together (2.10).

    References
    ----------
    Meager, "Understanding the impact of microcredit expansions", section 2.3, whose equations are
    numbered above.
    Gelman and Pardoe (2006), "Bayesian measures of explained variance and pooling in multilevel
    (hierarchical) models".

    Examples
    --------
    >>> fit = rct.meta("estimate ~ 1 + (1|school)", rct.datasets.eight_schools(), seed=1)
    >>> factors = fit.rct.pooling().sel(parameter="effect")
    >>> factors["conventional"].min().item() > 0.5
    True
    """
    fit.require_sites()
    parameters = [name for name in PARAMETERS if name in fit.posterior]
    predictions = _site_predictions(fit)
    departures = _mean_departures(fit)
    factors = [_factors(fit, parameter, predictions, departures) for parameter in parameters]
    result = xr.concat(factors, "parameter", data_vars="all").assign_coords(parameter=parameters)
    return result.assign_attrs(notes=[str(pooling_factors())])


@question(Needs.WHOLE_FIT)
def compare_pooling(fit: Fit, prob: float = 0.95) -> xr.Dataset:
    """The effects under no, partial and full pooling, side by side.

    ``"none"`` is each site's own estimate, and ``"partial"`` is this fit. ``"full"`` is this model
    fitted again with no variation in the effect between sites, beyond what their covariates
    explain. In a model as written with a link, the sites then share their effect on the link's
    scale, so in outcome units it still differs with their levels.

    Parameters
    ----------
    prob : float
        The probability of the intervals.

    Returns
    -------
    Dataset along `pooling` and `site`
        ``mean``, ``sd``, ``lower``, ``upper``: each site's effect.
        ``average``, ``average_sd``, ``average_lower``, ``average_upper``: the average effect.
        Without pooling it is the plain mean of these sites' estimates, and its error allows for no
        other site.

    Examples
    --------
    >>> fit = rct.meta("estimate ~ 1 + (1|school)", rct.datasets.eight_schools(), seed=1)
    >>> none, partial, full = fit.rct.compare_pooling()["mean"].sel(site="A").to_numpy().tolist()
    >>> none > partial > full
    True
    """
    rows = [
        _side_by_side(
            own_estimates(fit, prob=prob), estimate_interval(fit, _plain_mean(fit.sites.own), prob)
        )
    ]
    pooled = Fit(sample(fully_pooled(fit.model), fit.settings))
    for one in (fit, pooled):
        sites = posterior_interval(one.draws_of("sites"), prob)
        average = posterior_interval(one.draws_of("effect"), prob)
        rows.append(_side_by_side(sites, average))
    table = xr.concat(rows, "pooling", data_vars="all")
    return table.assign_coords(pooling=["none", "partial", "full"])


def fully_pooled(model: BayesianModel) -> BayesianModel:
    """The same model with no variation in the treatment's coefficients between sites."""
    term, _ = model.spec.require_sites()
    keys = [sd.keys[0] for column, sd in zip(term.columns, term.sd, strict=True) if column.arm]
    return model.with_priors(dict.fromkeys(in_both_parts(model.spec, keys), 0))


def _side_by_side(sites: xr.Dataset, average: xr.Dataset) -> xr.Dataset:
    return sites.merge(average.rename(_OF_AVERAGE), compat="equals")


def _plain_mean(own: Estimates) -> Estimates:
    """The unweighted mean over the sites that have an estimate."""
    count = np.isfinite(own.value).sum(axis=0)
    with np.errstate(divide="ignore", invalid="ignore"):
        mean = np.nansum(own.value, axis=0) / count
        se = np.sqrt(np.nansum(own.se**2, axis=0)) / count
    return Estimates.independent(mean, se)


def _site_predictions(fit: Fit) -> np.ndarray:
    """Draws of each site's control mean and effects as its covariates alone predict them."""
    if fit.in_outcome_units:
        return expected(fit.spec, fit.draws, fit.sites.x)
    (means,) = over_draws(fit.spec, fit.draws, ExpectedOutcomes.site_predictions)
    return contrasts_of(means)


def _mean_departures(fit: Fit) -> np.ndarray | None:
    """The posterior mean of each site's distance from its prediction, by arm, where it
    has a closed form.
    """
    if not has_site_likelihood(fit.spec, fit.draws):
        return None
    blocks = site_likelihoods(fit.spec, fit.draws)
    total = sum(block.effects.sum(axis=0) for block in blocks)
    mean_effects = total / len(flat(fit.draws.coefficients))
    weights = by_arm(fit.sites.z, fit.site_term.columns, fit.spec.n_estimands)
    return np.einsum("sq,sqa->sa", mean_effects, weights)


def _factors(
    fit: Fit, parameter: str, predictions: np.ndarray, departures: np.ndarray | None
) -> xr.Dataset:
    place = PARAMETERS[parameter]
    own = own_estimates(fit, parameter)
    predicted = fit.label(predictions[..., place], (*SAMPLE, "site"))
    errors = fit.draws_of("sites", parameter) - predicted
    departure = (
        errors.mean(SAMPLE) if departures is None else fit.label(departures[:, place], ["site"])
    )

    sampling_variance = own["sd"] ** 2
    site_variance = (fit.site_sd(parameter) ** 2).mean(SAMPLE)
    if bias_position(fit.spec) is not None:
        site_variance = fit.label(variance_of_studies(fit).mean(axis=(0, 1))[:, None], ["site"])
    own_departure = own["mean"] - predicted.mean(SAMPLE)
    factors = {
        "conventional": sampling_variance / (sampling_variance + site_variance),
        "brute_force": (1 - departure / own_departure).clip(0, 1),
        "generalized": (1 - departure.var("site") / errors.var("site").mean(SAMPLE)).clip(0, 1),
    }
    if not isinstance(fit.spec, DesignSpecification):
        return xr.Dataset(factors).fillna(1.0).assign(predicted=predicted.mean(SAMPLE))
    regressions = regressions_of(fit, parameter)
    share = np.column_stack([one.pooling.mean(axis=0) for one in regressions])
    pull = np.column_stack([(one.pooling * one.predicted).mean(axis=0) for one in regressions])
    factors |= {
        "conventional": fit.label(share, ["site"]),
        "predicted": fit.label(pull / share, ["site"]),
    }
    return xr.Dataset(factors).fillna(1.0)


@note
def pooling_factors() -> str:
    return (
        "A pooling factor is 0 with no pooling, and 1 with full pooling. 'conventional' is the "
        "share of the way that a site is shrunk from its own estimate to 'predicted', which the "
        "hierarchy expects of it. 'brute_force' is how far it ended towards the mean over sites. "
        "'generalized' is Gelman and Pardoe's factor for all sites together."
    )
