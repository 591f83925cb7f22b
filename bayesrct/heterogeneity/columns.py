"""The columns that CLAN compares: the result's own covariates, or any column of the frame it was fitted on."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesrct.data.encoder import Coding
from bayesrct.data.frame import as_frame, column
from bayesrct.data.terms import Variable
from bayesrct.data.units import Units
from bayesrct.errors import InputError, LimitError, listing
from bayesrct.heterogeneity import result
from bayesrct.heterogeneity.screening import rare_below, read_term
from bayesrct.limits import MAX_COLUMNS


def describe(tree: xr.DataTree, names: str | Sequence[str] | None, data: Any) -> tuple[list[str], np.ndarray]:
    """Return labels and a (unit, column) matrix with NaN for gaps. A category gives one indicator for each level."""
    known = {covariate.name: (k, covariate) for k, covariate in enumerate(result.encoder_of(tree).codings)}
    wanted = list(known) if names is None else [names] if isinstance(names, str) else list(names)
    if not wanted:
        raise InputError("No column was named. Name one or more, or leave columns= out to compare every covariate.")
    frame = None if data is None else _rows_analysed(tree, as_frame(data))
    columns: dict[str, np.ndarray] = {}
    for name in wanted:
        if name in known:
            position, covariate = known[name]
            values = result.values(tree, "covariates/observed")[:, position]
        elif frame is not None:
            variable = Variable.of_column(str(column(frame, name).name))
            covariate, values = read_term((variable,), frame)
        else:
            raise InputError(
                f"{name!r} is not among this result's covariates ({listing(known)}). "
                "To compare any other column, pass the frame too, as data=."
            )
        if covariate.levels is None:
            columns[covariate.name] = values
            continue
        # The learners had no indicator for a rare level, and hundreds of them would swamp the adjusted p-values.
        counts = np.bincount(values[~np.isnan(values)].astype(int))
        codes = np.flatnonzero(counts >= (rare_below(len(values)) if name in known else 1))
        if len(codes) > MAX_COLUMNS:
            raise LimitError(f"{name!r} has {len(codes):,} levels; the limit is {MAX_COLUMNS}. Merge some.")
        for code in codes:
            columns[f"{covariate.name}[{covariate.levels[code]}]"] = np.where(np.isnan(values), np.nan, values == code)
    if not columns:
        raise InputError(f"{listing(wanted)} is missing for every unit that was analysed.")
    return list(columns), np.column_stack(list(columns.values()))


def _rows_analysed(tree: xr.DataTree, frame: pd.DataFrame) -> pd.DataFrame:
    """Line the frame up with the result's units: by label, or by position where labels repeat."""
    index, labels = result.index_of(tree), Units.of(frame.index).index()
    rows = labels.get_indexer(index) if labels.is_unique else result.values(tree, "units/row")
    refusal = "data= does not hold the rows that were analysed{}. Pass the frame of the fit, with its own index."
    if rows.min() < 0 or rows.max() >= len(frame) or not labels[rows].equals(index):
        raise InputError(refusal.format(""))
    frame, outcome = frame.iloc[rows], tree.attrs["outcome"]
    # A frame that was sorted and renumbered has the right labels on the wrong rows.
    stored = zip(
        [Coding(Variable.of_column(outcome)), *result.encoder_of(tree).codings],
        [result.values(tree, "units/outcome"), *result.values(tree, "covariates/observed").T],
        strict=True,
    )
    for covariate, values in stored:
        is_given = set(covariate.variable.columns) <= set(frame.columns)
        if is_given and not result.agree(covariate.read(frame)[:, 0], values):
            raise InputError(refusal.format(f": its {covariate.name!r} has other values"))
    return frame
