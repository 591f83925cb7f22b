"""The frequentist estimates that stand beside a fit's: each site alone, and all sites as one."""

import xarray as xr

from bayesrct.core.errors import NotApplicableError
from bayesrct.design_based.analysis.as_written import (
    clustered_by_site,
    written_benchmark,
    written_regression,
)
from bayesrct.estimands.intervals import estimate_interval
from bayesrct.models.specification import DesignSpecification, ReviewSpecification
from bayesrct.posterior.fit import Fit
from bayesrct.posterior.questions import Needs, question


@question(Needs.WHOLE_FIT)
def own_estimates(fit: Fit, parameter: str = "effect", prob: float = 0.95) -> xr.Dataset:
    """Each site analysed alone: its OLS or reported estimate.

    Parameters
    ----------
    parameter : {"effect", "control_mean"}
        The effect, or the mean outcome without treatment.
    prob : float
        The probability of the intervals.

    Returns
    -------
    Dataset along `site`
        The estimate ``mean``, its standard error ``sd``, and its confidence interval from ``lower``
        to ``upper``. They are NaN for a site that lacks an arm.

    Examples
    --------
    >>> fit = rct.meta("estimate ~ 1 + (1|school)", rct.datasets.eight_schools(), seed=1)
    >>> fit.rct.own_estimates().sel(site="A").to_pandas().round(1).to_dict()
    {'mean': 28.0, 'sd': 15.0, 'lower': -1.4, 'upper': 57.4}
    """
    fit.require_sites(parameter)
    return estimate_interval(fit, fit.sites.own, prob, dims=["site"], parameter=parameter)


@question(Needs.WHOLE_FIT)
def pooled_ols(fit: Fit, prob: float = 0.95, *, by_site: bool = False) -> xr.Dataset:
    """The full-pooling OLS estimate of the effect, with site dummies.

    Parameters
    ----------
    prob : float
        The probability of the intervals.
    by_site : bool
        Cluster the errors by site. Otherwise they are HC2, or CR2 where clusters were randomised.

    Returns
    -------
    Dataset
        The estimate ``mean``, its standard error ``sd``, and its confidence interval from ``lower``
        to ``upper``. Without `by_site`, the interval allows for no difference between the sites'
        effects.

    Examples
    --------
    >>> fit = rct.meta("estimate ~ 1 + (1|school)", rct.datasets.eight_schools(), seed=1)
    >>> round(fit.rct.pooled_ols()["mean"].item(), 1)
    7.7
    """
    spec = fit.spec
    ols = spec.ols
    if by_site:
        if spec.site_term is None or isinstance(spec, ReviewSpecification):
            raise NotApplicableError(
                "by_site=True needs a fit of several sites' microdata or cell summaries."
            )
        ols = clustered_by_site(spec.sample, spec.site_term.group)
    elif isinstance(spec, DesignSpecification) and spec.site_term is not None:
        rows = spec.sample
        ols = written_benchmark(rows, written_regression(rows))
    return estimate_interval(fit, ols.estimates, prob)
