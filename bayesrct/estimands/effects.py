"""The effect, in the trial, in each site and in a new one."""

import operator
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from bayesrct.core.errors import InputError
from bayesrct.estimands.outcomes import read_by_outcome
from bayesrct.posterior.fit import Fit
from bayesrct.posterior.questions import Needs, question
from bayesrct.posterior.tree import SAMPLE


@question(Needs.DRAWS)
def effect(fit: Fit, of: str = "effect") -> xr.DataArray:
    """Draws of the average effect, in outcome units.

    Without sites it is the mean over the trial's units. With sites it is the mean over the
    population of sites, at the trial's covariates.

    Parameters
    ----------
    of : {"effect", "sample", "compliers", "sites", "new_site"}
        Whose effect. With sites, ``"sample"`` is the mean over the trial's own units, or over the
        population that their weights describe: each site counts by its size.

    Returns
    -------
    DataArray along `chain` and `draw`, and `arm` if several arms were treated
        The draws' mean is the estimate, and their quantiles bound its interval.

    Examples
    --------
    >>> fit = rct.meta("estimate ~ 1 + (1|school)", rct.datasets.eight_schools(), seed=1)
    >>> draws = fit.rct.effect()
    >>> draws.dims
    ('chain', 'draw')
    >>> 6 < draws.mean().item() < 10
    True
    """
    return fit.draws_of(of)


@question(Needs.DRAWS)
def site_effects(fit: Fit, parameter: str = "effect") -> xr.DataArray:
    """Draws of each site's average effect, at that site's own covariates.

    Parameters
    ----------
    parameter : {"effect", "control_mean"}
        The effect, or the mean outcome without treatment.

    Returns
    -------
    DataArray along `chain`, `draw` and `site`
        Partially pooled: the noisier a site's own estimate, the more it borrows from the other
        sites.

    References
    ----------
    Rubin (1981), "Estimation in parallel randomized experiments".

    Examples
    --------
    School A's own estimate is 28, and the others pull it down.

    >>> fit = rct.meta("estimate ~ 1 + (1|school)", rct.datasets.eight_schools(), seed=1)
    >>> fit.rct.site_effects().sel(site="A").mean().item() < 15
    True
    """
    return fit.draws_of("sites", parameter)


@question(Needs.DRAWS)
def site_sd(fit: Fit, parameter: str = "effect") -> xr.DataArray:
    """Draws of the SD of the effect between sites with the same covariates.

    Parameters
    ----------
    parameter : {"effect", "control_mean"}
        The effect, or the mean outcome without treatment.

    Returns
    -------
    DataArray along `chain` and `draw`
        In outcome units. About 95% of sites have a true effect within two of these of the average.

    Examples
    --------
    >>> fit = rct.meta("estimate ~ 1 + (1|school)", rct.datasets.eight_schools(), seed=1)
    >>> 2 < fit.rct.site_sd().median().item() < 8
    True
    """
    return fit.site_sd(parameter)


@question(Needs.DRAWS)
def new_site(fit: Fit, parameter: str = "effect") -> xr.DataArray:
    """Draws of the effect in a site drawn afresh from the population of sites.

    Parameters
    ----------
    parameter : {"effect", "control_mean"}
        The effect, or the mean outcome without treatment.

    Returns
    -------
    DataArray along `chain` and `draw`
        What to expect where the programme has not been tried. It is less certain than the average
        effect, since sites differ.

    References
    ----------
    Meager, "Understanding the impact of microcredit expansions".

    Examples
    --------
    >>> fit = rct.meta("estimate ~ 1 + (1|school)", rct.datasets.eight_schools(), seed=1)
    >>> fit.rct.new_site().std().item() > fit.rct.effect().std().item()
    True
    """
    return fit.draws_of("new_site", parameter)


@question(Needs.DRAWS)
def prob_exceeds(
    fit: Fit, threshold: ArrayLike | Mapping[str, float] = 0.0, of: str = "effect"
) -> xr.DataArray:
    """The posterior probability of an effect above a threshold.

    Parameters
    ----------
    threshold : number, list, or dict by outcome
        In outcome units. In a review of ratios it is a log ratio, such as ``np.log(1.2)``. With
        several outcomes, a dict asks for all its thresholds at once.
    of : {"effect", "sample", "compliers", "sites", "new_site"}
        Whose effect: the average, that over the trial's own units, the compliers', each site's, or
        a new site's. Or the draws of `transport`, for another population's.

    Returns
    -------
    DataArray
        The share of draws above the threshold. A list of thresholds gives it the dimension
        `threshold`.

    Examples
    --------
    >>> fit = rct.meta("estimate ~ 1 + (1|school)", rct.datasets.eight_schools(), seed=1)
    >>> fit.rct.prob_exceeds(0).item() > 0.9
    True
    >>> fit.rct.prob_exceeds([0, 10], of="sites").dims
    ('site', 'threshold')
    """
    return _probability(fit, of, operator.gt, threshold).rename("prob_exceeds")


@question(Needs.DRAWS)
def prob_below(
    fit: Fit, threshold: ArrayLike | Mapping[str, float] = 0.0, of: str = "effect"
) -> xr.DataArray:
    """The posterior probability of an effect below a threshold.

    Parameters
    ----------
    threshold : number, list, or dict by outcome
        In outcome units. In a review of ratios it is a log ratio, such as ``np.log(1.2)``. With
        several outcomes, a dict asks for all its thresholds at once.
    of : {"effect", "sample", "compliers", "sites", "new_site"}
        Whose effect: the average, that over the trial's own units, the compliers', each site's, or
        a new site's. Or the draws of `transport`, for another population's.

    Returns
    -------
    DataArray
        The share of draws below the threshold. A list of thresholds gives it the dimension
        `threshold`.

    Examples
    --------
    Harm is likelier in one new school than on average.

    >>> fit = rct.meta("estimate ~ 1 + (1|school)", rct.datasets.eight_schools(), seed=1)
    >>> fit.rct.prob_below(0, of="new_site").item() > fit.rct.prob_below(0).item()
    True
    """
    return _probability(fit, of, operator.lt, threshold).rename("prob_below")


def _probability(fit: Fit, of: str, compare: Callable[..., Any], threshold: Any) -> xr.DataArray:
    draws = fit.draws_of(of)
    if isinstance(threshold, Mapping):
        given = read_by_outcome(fit, threshold, "threshold")
        draws = draws if "outcome" in draws.dims else draws.expand_dims("outcome")
        draws = draws.sel(outcome=list(given))
        limits = xr.DataArray(list(given.values()), dims="outcome")
    else:
        limits = read_thresholds(threshold)
    # A site may lack an outcome.
    holds = compare(draws, limits).where(draws.notnull())
    if isinstance(threshold, Mapping):
        holds = holds.min("outcome", skipna=False)
    return holds.mean(SAMPLE, skipna=False)


def read_thresholds(threshold: ArrayLike) -> xr.DataArray:
    """A user's threshold, or list of them along `threshold`."""
    try:
        values = np.asarray(threshold, dtype=float)
    except (TypeError, ValueError):
        values = np.array(np.nan)
    if values.ndim > 1 or np.isnan(values).any():
        raise InputError(f"The threshold must be a number or a list of numbers, not {threshold!r}.")
    dims = ["threshold"] if values.ndim else []
    return xr.DataArray(values, dims=dims, coords={"threshold": values})
