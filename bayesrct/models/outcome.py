"""Check the outcome against its family, and read the sizes and SDs of cell summaries."""

import numpy as np
import pandas as pd

from bayesrct.data.frame import column, read_numbers
from bayesrct.errors import InputError, listing

HURDLE = "hurdle_lognormal"
FAMILIES = ("gaussian", "bernoulli", "poisson", "negativebinomial", HURDLE)
# Those with a `sigma`: the residual SD, the overdispersion, and the SD of the log of nonzero outcomes.
WITH_SIGMA = ("gaussian", "negativebinomial", HURDLE)


def check_outcome(name: str, y: np.ndarray, within: np.ndarray, family: str) -> None:
    """Refuse an outcome that its family can't describe."""
    if family not in FAMILIES:
        raise InputError(f"family={family!r} is not one of {listing(FAMILIES)}.")
    if family == "bernoulli":
        bad, wanted, remedy = (y != 0) & (y != 1), "only 0 and 1", "Recode them, or set them to missing"
    elif family == HURDLE:
        bad, wanted, remedy = y < 0, "no negative values", "Set them to missing if they are codes"
    else:
        bad = (family != "gaussian") & ((y < 0) | (y % 1 != 0))
        wanted, remedy = "whole numbers from zero up", "Correct them, or set them to missing"
    if bad.any():
        raise InputError(
            f"Under family={family!r} the outcome {name!r} must hold {wanted}, but has "
            f"{listing(int(value) if value % 1 == 0 else value for value in np.unique(y[bad]))} in {bad.sum():,} of "
            f"its rows. {remedy}; or use family='gaussian'."
        )
    if np.ptp(y) == 0 and not within.any():
        raise InputError(
            f"The outcome {name!r} is constant ({y[0]:g} in every row), so there is no effect to estimate."
        )
    if family == HURDLE and len(sizes := np.unique(y[y > 0])) < 2:
        raise InputError(
            f"The outcome {name!r} has one value above zero ({sizes[0]:g}), and a log-normal needs several. "
            "Code it as 0 and 1, with family='bernoulli'."
        )


def read_cells(
    frame: pd.DataFrame, means: np.ndarray, n: str | None, sd: str | None, family: str
) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's number of units and their SD: one and zero for microdata."""
    if n is None and sd is None:
        return np.ones(len(frame)), np.zeros(len(frame))
    if n is None or sd is None or family != "gaussian":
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
