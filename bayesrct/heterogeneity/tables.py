"""The table in which estimates are reported."""

import numpy as np
import pandas as pd
import xarray as xr
from scipy import special

from bayesrct.core.decimals import as_text
from bayesrct.design_based.estimates import Estimates
from bayesrct.estimands.intervals import check_prob

ROW = "row"
WIDTH = 100
# The level at which a verdict in words calls something found.
SIGNIFICANCE = 0.05


def tail_probabilities(estimates: Estimates) -> tuple[np.ndarray, np.ndarray]:
    """The one-sided p-values against a true value of zero: for a positive one, and for
    a negative one.
    """
    with np.errstate(divide="ignore", invalid="ignore"):
        t = np.where(estimates.value == 0, 0.0, estimates.value / estimates.se)
    return special.stdtr(estimates.df, -t), special.stdtr(estimates.df, t)


def table_of(estimates: Estimates, level: float) -> xr.Dataset:
    """Estimates along `ROW`, with their errors, t intervals and two-sided p-values."""
    check_prob(level, "level")
    lower, upper = estimates.interval(level)
    columns = {
        "estimate": estimates.value,
        "se": estimates.se,
        "lower": lower,
        "upper": upper,
        "p_value": 2 * np.minimum(*tail_probabilities(estimates)),
    }
    return xr.Dataset({name: (ROW, column) for name, column in columns.items()})


def labelled(table: xr.Dataset, dim: str, labels: list | np.ndarray) -> xr.Dataset:
    """Name a table's rows."""
    return table.rename_dims({ROW: dim}).assign_coords({dim: labels})


def one_sided_p(row: xr.Dataset) -> float:
    """The p-value of one row, against a true value of zero or less."""
    half = row["p_value"].item() / 2
    return half if row["estimate"] > 0 else 1 - half


def format_table(rows: dict[str, xr.Dataset]) -> str:
    """A line for each estimate, with its 95% interval and p-value, rounded as every table is."""
    columns = ["estimate", "lower", "upper", "p_value"]
    table = pd.DataFrame({name: row[columns].to_pandas() for name, row in rows.items()}).T
    headings = ["estimate", "2.5%", "97.5%", "p"]
    return pd.DataFrame(as_text(table, missing=""), index=table.index, columns=headings).to_string()
