"""Check the outcome against its family, and read the sizes and SDs of cell summaries."""

import numpy as np
import pandas as pd

from bayesrct.data.frame import column, read_numbers
from bayesrct.errors import InputError, listing
from bayesrct.families import get_family


def check_outcome(name: str, y: np.ndarray, within: np.ndarray, family: str) -> None:
    """Refuse an outcome that its family can't describe, or that never varies."""
    is_constant = np.ptp(y) == 0 and not within.any()
    if is_constant and not get_family(family).outside_support(y).any():
        raise InputError(
            f"The outcome {name!r} is constant ({y[0]:g} in every row), so there is no effect to estimate."
        )
    get_family(family).check(name, y)


def read_cells(
    frame: pd.DataFrame, means: np.ndarray, n: str | None, sd: str | None, family: str
) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's number of units and their SD: one and zero for microdata."""
    if n is None and sd is None:
        return np.ones(len(frame)), np.zeros(len(frame))
    if n is None or sd is None or not get_family(family).is_linear:
        raise InputError("Cell summaries need both n= and sd=, and the Gaussian family.")
    size, spread = read_numbers(column(frame, n, "n=")), read_numbers(column(frame, sd, "sd="))
    used = ~np.isnan(means)
    spread = np.where(size <= 1, 0.0, spread)
    for name, values, valid, wanted in (
        (n, size, (size >= 0) & (size % 1 == 0), "a whole number of units"),
        (sd, spread, spread >= 0, "an SD of zero or more"),
    ):
        if (bad := used & ~valid).any():
            raise InputError(
                f"Column {name!r} must hold {wanted} for every cell, but has {listing(values[bad])} in the rows "
                f"{listing(frame.index[bad])}."
            )
    return np.nan_to_num(size), np.nan_to_num(spread)
