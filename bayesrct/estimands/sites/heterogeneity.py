"""How much the sites differ, and how much each counts, in the terms of meta-analysis."""

import numpy as np
import xarray as xr

from bayesrct.estimands.intervals import tails
from bayesrct.estimands.sites.own_estimates import own_estimates
from bayesrct.estimands.sites.regression import regressions_of
from bayesrct.posterior.fit import Fit
from bayesrct.posterior.questions import Needs, question
from bayesrct.posterior.tree import SAMPLE


@question(Needs.WHOLE_FIT)
def heterogeneity(fit: Fit, prob: float = 0.95) -> xr.Dataset:
    """How much the effect differs between sites. With site covariates, it is what those leave
    unexplained.

    Parameters
    ----------
    prob : float
        The probability of the intervals.

    Returns
    -------
    Dataset along `statistic`: the posterior's mean, median and interval
        ``site_sd``: the SD of the sites' true effects.
        ``i_squared``: its square, as a share of that plus a typical site's sampling variance. It
        rises as the trials grow, even where the site SD is too small to matter.
        ``new_site``: the effect in a further site, whose interval is the prediction interval.

    References
    ----------
    Higgins and Thompson (2002), "Quantifying heterogeneity in a meta-analysis".

    Examples
    --------
    Most of the differences between the schools' estimates are noise.

    >>> fit = rct.meta("estimate ~ 1 + (1|school)", rct.datasets.eight_schools(), seed=1)
    >>> fit.rct.heterogeneity()["i_squared"].sel(statistic="median").item() < 0.3
    True
    """
    sampling_variance = _typical_variance(own_estimates(fit)["sd"])
    site_sd = fit.site_sd()
    i_squared = site_sd**2 / (site_sd**2 + sampling_variance)
    draws = xr.Dataset(
        {"site_sd": site_sd, "i_squared": i_squared, "new_site": fit.draws_of("new_site")}
    )
    statistics = [draws.mean(SAMPLE)]
    for level in (0.5, *tails(prob)):
        statistics.append(draws.quantile(level, SAMPLE).drop_vars("quantile"))
    table = xr.concat(statistics, "statistic", data_vars="all")
    return table.assign_coords(statistic=["mean", "median", "lower", "upper"])


@question(Needs.WHOLE_FIT)
def site_weights(fit: Fit) -> xr.DataArray:
    """The weight of each site's own estimate in the average effect.

    In Rubin's model it is the site's share of 1 / (se² + site SD²), averaged over draws. Where
    effects go with the sites' covariates or with their outcomes' SDs, it also allows for that, and
    may be negative.

    Returns
    -------
    DataArray along `site`
        They sum to one. Under a wide prior, the posterior mean of the effect is the sum of the
        sites' estimates times these. A site with no estimate of its own has none.

    Examples
    --------
    School E has the smallest standard error.

    >>> fit = rct.meta("estimate ~ 1 + (1|school)", rct.datasets.eight_schools(), seed=1)
    >>> fit.rct.site_weights().idxmax().item()
    'E'
    """
    fit.require_sites()
    weights = [regression.given.weights.mean(axis=0) for regression in regressions_of(fit)]
    return fit.label(np.column_stack(weights), ["site"]).rename("weight")


def _typical_variance(se: xr.DataArray) -> xr.DataArray:
    """Higgins and Thompson's typical sampling variance, (k - 1) sum(w) / (sum(w)² -
    sum(w²)), for precisions w.
    """
    precision = se.where(se > 0) ** -2
    # The denominator as a sum over pairs, which spares it the cancellation.
    earlier = precision.shift(site=1).cumsum("site")
    pairs = 2 * (precision * earlier).sum("site")
    typical = (precision.count("site") - 1) * precision.sum("site") / pairs
    return typical.fillna(se.max("site") ** 2)
