"""Line a result's units up with those of another result, or with the rows of a frame."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesrct.core.errors import InputError
from bayesrct.data.encoder import Coding
from bayesrct.data.frame import as_frame
from bayesrct.data.terms import Variable
from bayesrct.data.units import Units
from bayesrct.heterogeneity import result

_OTHER_ROWS = (
    "data= does not hold the rows that were analysed{}. Pass the frame of the fit, with its own "
    "index."
)


def common_units(tree: xr.DataTree, other: xr.DataTree) -> tuple[np.ndarray, np.ndarray]:
    """The positions in each result of the units that both analysed.

    Results that disagree about those are refused.
    """
    if other is tree:
        everyone = np.arange(tree["units"].sizes["unit"])
        return everyone, everyone
    mine, theirs = _matched(tree, other)
    if len(mine) == 0 or not _same_design(tree, other, mine, theirs):
        raise InputError(
            "The two results are not of the same units and design. Fit both on the same frame, "
            "with the same treatment=, cluster= and strata=."
        )
    _check_covariates(tree, other, mine, theirs)
    return mine, theirs


def _matched(tree: xr.DataTree, other: xr.DataTree) -> tuple[np.ndarray, np.ndarray]:
    """Match by label, or by position in the frame where labels repeat."""
    my_index = result.index_of(tree)
    their_index = result.index_of(other)
    if my_index.is_unique and their_index.is_unique:
        positions = their_index.get_indexer(my_index)
        return np.flatnonzero(positions >= 0), positions[positions >= 0]
    my_rows = result.values(tree, "units/row")
    their_rows = result.values(other, "units/row")
    _, mine, theirs = np.intersect1d(my_rows, their_rows, return_indices=True)
    return mine, theirs


def _same_design(
    tree: xr.DataTree, other: xr.DataTree, mine: np.ndarray, theirs: np.ndarray
) -> bool:
    first = result.design_of(tree).take(mine)
    second = result.design_of(other).take(theirs)
    return np.array_equal(first.cell, second.cell) and np.array_equal(first.cluster, second.cluster)


def _check_covariates(
    tree: xr.DataTree, other: xr.DataTree, mine: np.ndarray, theirs: np.ndarray
) -> None:
    """Frames sorted differently inside clusters, and then renumbered, agree in their
    design but not in these.
    """
    my_values = result.values(tree, "covariates/observed")[mine]
    their_values = result.values(other, "covariates/observed")[theirs]
    their_readings = [
        (coding.name, coding.levels, coding.state) for coding in result.encoder_of(other).codings
    ]
    for at, coding in enumerate(result.encoder_of(tree).codings):
        reading = (coding.name, coding.levels, coding.state)
        if reading in their_readings and not _agree(
            my_values[:, at], their_values[:, their_readings.index(reading)]
        ):
            raise InputError(
                f"The two results give the same units other values of {coding.name!r}. Fit both "
                "on the same frame, with the same index."
            )


def rows_analysed(tree: xr.DataTree, data: Any) -> pd.DataFrame:
    """The frame's row for each of the result's units: by label, or by position where
    labels repeat.
    """
    frame = as_frame(data)
    index = result.index_of(tree)
    labels = Units.of(frame.index).index()
    rows = labels.get_indexer(index) if labels.is_unique else result.values(tree, "units/row")
    if rows.min() < 0 or rows.max() >= len(frame) or not labels[rows].equals(index):
        raise InputError(_OTHER_ROWS.format(""))
    frame = frame.iloc[rows]

    # A frame that was sorted and renumbered has the right labels on the wrong rows.
    codings = [Coding(Variable.of_column(tree.attrs["outcome"])), *result.encoder_of(tree).codings]
    stored = [result.values(tree, "units/outcome"), *result.values(tree, "covariates/observed").T]
    for coding, values in zip(codings, stored, strict=True):
        is_given = set(coding.variable.columns) <= set(frame.columns)
        if is_given and not _agree(coding.read(frame)[:, 0], values):
            raise InputError(_OTHER_ROWS.format(f": its {coding.name!r} has other values"))
    return frame


def _agree(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether two readings of a column are the same where both have a value, up to a
    file's rounding.
    """
    differences = np.abs(first - second)
    both = ~np.isnan(differences)
    if not both.any():
        return True
    return bool(differences[both].max() <= 1e-4 * second[both].std())
