"""Check the outcome against its family, and read the sizes and SDs of cell summaries."""

from dataclasses import replace

import numpy as np
import pandas as pd

from bayesrct.data.formula import expand_formula
from bayesrct.data.frame import column, read_numbers
from bayesrct.data.terms import COUNT_PAIRS, Formula
from bayesrct.data.trial import Trial
from bayesrct.errors import InputError, listing
from bayesrct.families import all_families, get_family


def check_outcome(name: str, y: np.ndarray, within: np.ndarray, family: str) -> None:
    """Refuse an outcome that its family can't describe, or that never varies."""
    is_constant = np.ptp(y) == 0 and not within.any()
    if is_constant and not get_family(family).outside_support(y).any():
        raise InputError(
            f"The outcome {name!r} is constant ({y[0]:g} in every row), so there is no effect to estimate."
        )
    # A row with spread inside it is the mean of several outcomes.
    get_family(family).check(name, y[within == 0])


def read_formula(text: str, frame: pd.DataFrame, family: str) -> Formula:
    """Parse a formula, and refuse an offset or a pair of counts that its family has no use for."""
    formula = expand_formula(text, frame)
    formula.require_intercept()
    families = all_families()
    if formula.offsets and not get_family(family).takes_offset:
        offset = formula.offsets[0].name
        of_rates = listing(name for name, other in families.items() if other.takes_offset)
        raise InputError(
            f"The family {family!r} takes no offset({offset}). Add {offset} as a covariate, make the outcome a rate "
            f"with I(y / exposure), or use one of the families {of_rates}."
        )
    if formula.outcome.function in COUNT_PAIRS and not get_family(family).takes_trials:
        of_pairs = listing(name for name, other in families.items() if other.takes_trials)
        raise InputError(
            f"The family {family!r} takes one column as its outcome, not {formula.outcome.name!r}. "
            f"Use family={of_pairs}, or give the share as I(events / n)."
        )
    return formula


def trials_as_cells(trial: Trial) -> tuple[Trial, np.ndarray, np.ndarray]:
    """Events among trials as cells of 0s and 1s: the trial with their shares as its outcome, their sizes, and SDs."""
    assert trial.trials is not None
    size = np.nan_to_num(trial.trials)
    share = trial.outcome / np.maximum(size, 1)
    spread = np.sqrt(np.nan_to_num(share * (1 - share)) * size / np.maximum(size - 1, 1))
    return replace(trial, outcome=share), size, spread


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
