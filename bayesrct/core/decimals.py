"""How many decimals each cell of an exported table shows, and the cells as text."""

from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

from bayesrct.core.headings import are_quantities, stem_of

NO_NUMBER = -1
_P_VALUES = {"p_value", "p_adjusted", "p_randomisation", "p_romano_wolf", "q_value", "conflict_p"}
_PROBABILITIES = {"prob_exceeds", "prob_below", "prob_pass", "prob_conclusive", "p_worse"}
_COUNTS = {"n", "n_units", "n_clusters", "ess_bulk", "divergences", "extra_participants", "rank"}
_FIXED = dict.fromkeys([*_P_VALUES, *_PROBABILITIES, "r_hat", "std_difference"], 3) | dict.fromkeys(
    _COUNTS, 0
)
_ERRORS = {"sd", "se", "ols_se"}
# These columns are in the units of their row, so a row shows them all alike.
_OF_ROW = {
    *_ERRORS,
    *(
        "mean",
        "median",
        "lower",
        "upper",
        "posterior_mean",
        "prior_lower",
        "prior_median",
        "prior_upper",
        "shift",
    ),
    *(
        "effect",
        "estimate",
        "ols",
        "ols_lower",
        "ols_upper",
        "tsls",
        "tsls_se",
        "lower_bound",
        "upper_bound",
    ),
    *(
        "control_mean",
        "control_se",
        "treated_mean",
        "difference",
        "observed",
        "replicated",
        "top",
        "bottom",
    ),
    *(
        "expected_net_benefit",
        "loss_if_adopted",
        "loss_if_rejected",
        "value_of_information",
        "percentile",
    ),
}
# A 95% interval is about this many errors wide.
_ERRORS_IN_INTERVAL = 4


def format_number(value: float) -> str:
    """Four significant digits, without exponents at the sizes that papers print."""
    return f"{value:,.0f}" if 1e3 <= abs(value) < 1e15 else f"{value:.4g}"


def decimals_of(table: pd.DataFrame) -> np.ndarray:
    """The decimals of each cell, or `NO_NUMBER`.

    `attrs["decimals"]` sets those of all but counts and probabilities.
    """
    given = table.attrs.get("decimals")
    if has_panels(table):
        return _decimals_of_panels(table, given)
    if _is_transposed(table):
        return _decimals_by_column(table.T.infer_objects(), given).T
    return _decimals_by_column(table, given)


def as_text(table: pd.DataFrame, missing: str) -> np.ndarray:
    """Every cell as the text that a paper would print."""
    decimals = decimals_of(table)
    cells = table.to_numpy(dtype=object)
    is_transposed = _is_transposed(table)
    stems = [stem_of(name) for name in (table.index if is_transposed else table.columns)]
    text = np.empty(table.shape, dtype=object)
    for row, column in np.ndindex(table.shape):
        stem = stems[row if is_transposed else column]
        text[row, column] = _cell_text(
            cells[row, column], int(decimals[row, column]), stem, missing
        )
    return text


def has_panels(table: pd.DataFrame) -> bool:
    """Whether the table has a column for each outcome, and a row for each panel, term
    and statistic.
    """
    return list(table.index.names) == ["panel", "term", "statistic"] and table.columns.nlevels == 1


def _decimals_of_panels(table: pd.DataFrame, given: int | None) -> np.ndarray:
    """Each term's figures follow its own error.

    The rows at the foot, which have no term, follow the first's.
    """
    decimals = np.full(table.shape, NO_NUMBER)
    terms = pd.Index([row[:-1] for row in table.index]).factorize()[0]
    terms[table.index.get_level_values("term") == ""] = 0
    for term in np.unique(terms):
        rows = terms == term
        decimals[rows] = _decimals_by_column(table[rows].T.infer_objects(), given).T
    return decimals


def _is_transposed(table: pd.DataFrame) -> bool:
    if has_panels(table):
        return True
    return are_quantities(table.index) and not any(
        stem_of(name) in (*_FIXED, *_OF_ROW) for name in table.columns
    )


def _decimals_by_column(table: pd.DataFrame, given: int | None) -> np.ndarray:
    decimals = np.full(table.shape, NO_NUMBER)
    stems = [stem_of(name) for name in table.columns]
    values = np.full(table.shape, np.nan)
    of_row = []
    for at, (stem, dtype) in enumerate(zip(stems, table.dtypes, strict=True)):
        is_float = types.is_float_dtype(dtype)
        # Other whole numbers may be labels, such as years.
        if not is_float and not (types.is_integer_dtype(dtype) and stem in _COUNTS):
            continue
        column = table.iloc[:, at].to_numpy(dtype=float, na_value=np.nan)
        values[:, at] = np.where(np.isfinite(column), column, np.nan)
        if stem in _COUNTS:
            decimals[:, at] = 0
        elif stem in _FIXED:
            decimals[:, at] = _FIXED[str(stem)]
        elif given is not None:
            decimals[:, at] = given
        elif stem in _OF_ROW:
            of_row.append(at)
        else:
            decimals[:, at] = _decimals_of_column(values[:, at])
    if of_row:
        by_row = _decimals_of_rows(values[:, of_row], [stems[at] for at in of_row])
        decimals[:, of_row] = by_row[:, None]
    return decimals


def _decimals_of_column(values: np.ndarray) -> int:
    """Enough for all but the smallest quarter of the values."""
    sizes = np.abs(values[np.abs(values) > 0])
    if not len(sizes):
        return 0
    return _held(values, most=int(_needed(np.quantile(sizes, 0.25, method="lower"))))


def _decimals_of_rows(values: np.ndarray, stems: list[Any]) -> np.ndarray:
    """Enough for each row's smallest error.

    Without one, for what its interval implies, or for its largest value.
    """

    def columns(*wanted: str) -> np.ndarray:
        return values[:, [stem in wanted for stem in stems]]

    largest = np.nan_to_num(np.abs(values)).max(axis=1)
    errors = columns(*_ERRORS)
    if not errors.size and columns("lower").shape == columns("upper").shape:
        errors = (columns("upper") - columns("lower")) / _ERRORS_IN_INTERVAL
    # An error far below the value is that of rounding.
    smallest_error = errors.min(axis=1, where=errors > 1e-6 * largest[:, None], initial=np.inf)
    scale = np.minimum(smallest_error, largest)
    has_scale = scale > 0
    if not has_scale.any():
        return np.zeros(len(values), dtype=int)
    needed = _needed(np.where(has_scale, scale, scale.max()))
    return np.minimum(needed, _held(values, most=needed.max()))


def _needed(sizes: Any) -> np.ndarray:
    """The decimals that show three digits, or two below 0.1: 268, 26.8, 0.268, 0.027."""
    power = np.floor(np.log10(sizes)).astype(int)
    return np.maximum(np.where(power < -1, 1, 2) - power, 0)


def _held(values: np.ndarray, most: int) -> int:
    """The decimals that the values have, up to `most`.

    Zeros after a user's own rounding would claim more.
    """
    known = values[~np.isnan(values)]
    return next(
        (places for places in range(most) if np.allclose(known.round(places), known, 1e-12, 0)),
        most,
    )


def _cell_text(cell: Any, decimals: int, stem: object, missing: str) -> str:
    if types.is_scalar(cell) and pd.isna(cell):
        return missing
    if decimals == NO_NUMBER:
        return format_number(cell) if isinstance(cell, float) else str(cell)
    if stem in _P_VALUES and cell < 0.001:
        return "<0.001"
    # A posterior probability is never quite zero or one.
    if stem in _PROBABILITIES and not 0.001 <= cell <= 0.999:
        return "<0.001" if cell < 0.001 else ">0.999"
    return f"{cell:z,.{decimals}f}"
