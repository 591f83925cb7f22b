"""Means and central intervals, of draws and of frequentist estimates."""

import math
from numbers import Real
from typing import Any

import xarray as xr
from scipy import special

from bayesrct.engines.tree import SAMPLE
from bayesrct.errors import InputError

OLS_COLUMNS = ("ols", "ols_se", "ols_lower", "ols_upper")


def tails(prob: float) -> tuple[float, float]:
    """The quantiles that bound a central interval."""
    if not (isinstance(prob, Real) and 0 < prob < 1):
        raise InputError(f"prob= must lie between 0 and 1, such as 0.95, not {prob!r}.")
    return (1 - prob) / 2, (1 + prob) / 2


def posterior_interval(draws: xr.DataArray, prob: float) -> xr.Dataset:
    """The `mean`, `sd`, `lower` and `upper` of draws."""
    lower, upper = (draws.quantile(level, SAMPLE, skipna=False).drop_vars("quantile") for level in tails(prob))
    return xr.Dataset({"mean": draws.mean(SAMPLE), "sd": draws.std(SAMPLE, ddof=1), "lower": lower, "upper": upper})


def estimate_interval(estimate: xr.DataArray, se: xr.DataArray, prob: float, df: Any = math.inf) -> xr.Dataset:
    """The same for an estimate with its standard error, from Student's t or by default the normal."""
    reach = special.stdtrit(df, tails(prob)[1]) * se
    return xr.Dataset({"mean": estimate, "sd": se, "lower": estimate - reach, "upper": estimate + reach})
