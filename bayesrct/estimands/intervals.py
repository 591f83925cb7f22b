"""Means and central intervals, of draws and of frequentist estimates."""

from collections.abc import Sequence
from numbers import Real

import numpy as np
import xarray as xr

from bayesrct.core.errors import InputError
from bayesrct.design_based.estimates import Estimates
from bayesrct.posterior.fit import PARAMETERS, Fit
from bayesrct.posterior.tree import SAMPLE

INTERVAL_COLUMNS = ("mean", "sd", "lower", "upper")
OLS_COLUMNS = ("ols", "ols_se", "ols_lower", "ols_upper")


def check_prob(prob: float, keyword: str = "prob") -> None:
    """Refuse what can't be the probability of an interval."""
    if not (isinstance(prob, Real) and 0 < prob < 1):
        raise InputError(f"{keyword}= must lie between 0 and 1, such as 0.95, not {prob!r}.")


def tails(prob: float) -> tuple[float, float]:
    """The quantiles that bound a central interval."""
    check_prob(prob)
    return (1 - prob) / 2, (1 + prob) / 2


def posterior_quantile(draws: xr.DataArray, level: float) -> xr.DataArray:
    """One quantile, over chains and draws."""
    return draws.quantile(level, SAMPLE, skipna=False).drop_vars("quantile")


def posterior_interval(draws: xr.DataArray, prob: float) -> xr.Dataset:
    """The `mean`, `sd`, `lower` and `upper` of draws."""
    lower, upper = tails(prob)
    return xr.Dataset(
        {
            "mean": draws.mean(SAMPLE),
            "sd": draws.std(SAMPLE, ddof=1),
            "lower": posterior_quantile(draws, lower),
            "upper": posterior_quantile(draws, upper),
        }
    )


def estimate_columns(estimates: Estimates, prob: float) -> np.ndarray:
    """The value, standard error and ends of the interval, along a new first axis."""
    check_prob(prob)
    return np.stack([estimates.value, estimates.se, *estimates.interval(prob)])


def estimate_interval(
    fit: Fit, estimates: Estimates, prob: float, dims: Sequence[str] = (), parameter: str = "effect"
) -> xr.Dataset:
    """Like `posterior_interval`, for estimates whose axes are `dims` and then the
    control mean and each effect.
    """
    columns = estimate_columns(estimates, prob)[..., PARAMETERS[parameter]]
    return xr.Dataset(
        {
            name: fit.label(values, dims)
            for name, values in zip(INTERVAL_COLUMNS, columns, strict=True)
        }
    )
