"""The covariates that a balance table compares: one column of numbers for each of its rows."""

import numpy as np
import pandas as pd

from bayesrct.core.errors import InputError, LimitError
from bayesrct.core.limits import MAX_COLUMNS, check_cells
from bayesrct.data.covariates import fit_coding
from bayesrct.data.frame import column, is_missing, read_labels
from bayesrct.data.grouping import Grouping
from bayesrct.data.terms import POOLS, Term, Variable, term_name
from bayesrct.data.waves import read_times, refuse_repeats


def listed_variables(terms: tuple[Term, ...], treatments: list[str]) -> list[Variable]:
    """The covariates of these terms.

    The treatment, which a formula copied from a fit has, is passed over.
    """
    variables: list[Variable] = []
    for term in terms:
        rest = [variable for variable in term if set(treatments).isdisjoint(variable.columns)]
        if len(rest) > 1:
            raise InputError(
                f"To compare the arms on {term_name(term)!r}, write the product as I(a * b)."
            )
        for variable in rest:
            variables += variable.members if variable.function in POOLS else [variable]
    if not variables:
        raise InputError("The formula names no covariate. List them, as in '~ age + C(region)'.")
    return list(dict.fromkeys(variables))


def covariate_columns(variables: list[Variable], frame: pd.DataFrame) -> dict[str, np.ndarray]:
    """Each number, and an indicator for every level of each category. Missing values stay NaN."""
    columns: dict[str, np.ndarray] = {}
    for variable in variables:
        coding, observed, _ = fit_coding(variable, frame)
        width = len(columns) + len(coding.suffixes if coding.levels is None else coding.levels)
        if width > MAX_COLUMNS:
            raise LimitError(
                f"With {variable.name!r} the table has {width:,} rows; the limit is "
                f"{MAX_COLUMNS:,}."
            )
        check_cells(width * len(frame), "The covariate matrix", "Use fewer covariates.")
        if not coding.levels:
            for suffix, values in zip(coding.suffixes, observed.T, strict=True):
                columns[coding.stem + suffix] = values
            continue
        positions = observed[:, 0]
        for at, level in enumerate(coding.levels):
            columns[f"{coding.stem}[{level}]"] = np.where(
                np.isnan(positions), np.nan, positions == at
            )
    return columns


def baseline_rows(
    frame: pd.DataFrame,
    *,
    unit: str | None,
    time: str,
    baseline: object,
    design: set[str],
    covariates: set[str],
) -> pd.DataFrame:
    """From long data, the rows of the baseline wave, or without `baseline` of the first.

    With `unit`, every unit has one. Its `design` columns come from its last wave that has them,
    since a baseline often codes everyone as untreated. A covariate that never changes inside a unit
    may be written in any wave.
    """
    wave, _, earlier = read_times(frame, time, baseline)
    is_baseline = wave.codes == max(earlier - 1, 0)
    if unit is None:
        return frame[is_baseline]
    units = read_labels(column(frame, unit, "unit="))
    refuse_repeats(frame, units, wave)
    columns = {}
    for name in design:
        values = column(frame, name)
        is_blank_start = earlier > 0 and values[wave.codes < earlier].nunique() == 1
        usable = ~is_missing(values) & ((wave.codes >= earlier) | (not is_blank_start))
        columns[name] = _of_units(values, units, usable, wave.codes)
    for name in covariates - design:
        values = column(frame, name)
        is_known = ~is_missing(values)
        changes = units.take(is_known).varies(pd.factorize(values[is_known])[0]).any()
        columns[name] = _of_units(
            values, units, is_known & is_baseline if changes else is_known, wave.codes
        )
    return pd.DataFrame(columns).set_axis(pd.Index(units.labels))


def _of_units(
    values: pd.Series, units: Grouping, usable: np.ndarray, waves: np.ndarray
) -> pd.Series:
    """Each unit's value in the last of its usable rows; missing if it has none."""
    rows = np.flatnonzero(usable)
    rows = rows[np.argsort(waves[rows], kind="stable")]
    found = values.iloc[rows].set_axis(units.codes[rows])
    return found[~found.index.duplicated(keep="last")].reindex(range(len(units)))
