"""Read sampling weights."""

import numpy as np
import pandas as pd

from bayesrct.core.errors import InputError, listing
from bayesrct.data.frame import column, read_numbers

# Weights on any scale then give the very same numbers, and so the same draws.
_DECIMALS = 10


def read_weights(frame: pd.DataFrame, name: str, kept: np.ndarray) -> np.ndarray:
    """Each row's weight, with a mean of one over the rows analysed that have any.

    Only the rows that are `kept` need one. The others, which were lost, are given zero where they
    have none.
    """
    weights = read_numbers(column(frame, name, "weights="))
    negative = weights < 0
    if negative.any():
        raise InputError(
            f"The sampling weights {name!r} are negative in the rows "
            f"{listing(frame.index[negative])}. Correct them; a weight of zero leaves a row out."
        )
    missing = kept & np.isnan(weights)
    if missing.any():
        raise InputError(
            f"The sampling weights {name!r} are missing in the rows "
            f"{listing(frame.index[missing])}, which have an outcome. Fill them in; a weight of "
            "zero leaves a row out."
        )
    counted = kept & (weights > 0)
    if not counted.any():
        raise InputError(
            f"The sampling weights {name!r} are zero in every row that has an outcome."
        )
    relative = weights / weights[counted].mean()
    return np.nan_to_num(relative).round(_DECIMALS)
