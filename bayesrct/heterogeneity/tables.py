"""The table in which estimates are reported."""

import numpy as np
import xarray as xr
from scipy import special

from bayesrct.design_based.estimates import Estimates
from bayesrct.heterogeneity.options import check_level

ROW = "row"
WIDTH = 100


def tail_probabilities(estimates: Estimates) -> tuple[np.ndarray, np.ndarray]:
    """The one-sided p-values against a true value of zero: for a positive one, and for a negative one."""
    with np.errstate(divide="ignore", invalid="ignore"):
        t = np.where(estimates.value == 0, 0.0, estimates.value / estimates.se)
    return special.stdtr(estimates.df, -t), special.stdtr(estimates.df, t)


def table_of(estimates: Estimates, level: float) -> xr.Dataset:
    """Estimates along `ROW`, with their errors, t intervals and two-sided p-values."""
    check_level(level)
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
    """A line for each estimate, with its interval and p-value."""
    lines = [f"{'':<30}{'estimate':>10}  {'95% interval':^24} {'p':>6}"]
    for name, row in rows.items():
        estimate, lower, upper = (three_digits(row[part].item()) for part in ("estimate", "lower", "upper"))
        p_value = row["p_value"].item()
        p_text = "<0.001" if p_value < 0.001 else f"{p_value:.3f}"
        lines.append(f"{name:<30}{estimate:>10}  {lower:>10} to {upper:<10} {p_text:>6}")
    return "\n".join(lines)


def three_digits(value: float) -> str:
    """Three significant digits or more, with no exponent at the sizes of money."""
    return f"{value:,.0f}" if 100 <= abs(value) < 1e7 else f"{value:#.3g}"
