"""Read the column of treatment received."""

import numpy as np
import pandas as pd

from bayesrct.core.errors import InputError, listing
from bayesrct.data.factorial import Factorial
from bayesrct.data.frame import column, read_covariate
from bayesrct.data.grouping import Grouping
from bayesrct.data.trial import Trial

_ANSWERS = {
    "no": 0.0,
    "n": 0.0,
    "false": 0.0,
    "0": 0.0,
    "yes": 1.0,
    "y": 1.0,
    "true": 1.0,
    "1": 1.0,
}


def read_takeup(frame: pd.DataFrame, name: str, trial: Trial) -> np.ndarray:
    """One for each row that received the treatment, zero for one that did not, and NaN
    where that is not known.
    """
    values = column(frame, name, "takeup=")
    takeup = read_yes_or_no(values)
    invalid = ~np.isin(takeup, (0, 1)) & ~np.isnan(takeup)
    if invalid.any():
        raise InputError(
            f"The take-up column {name!r} must hold 0 or 1, but has "
            f"{listing(np.unique(takeup[invalid]), 4)} in the rows "
            f"{listing(frame.index[invalid])}. Recode it as whether each unit received the "
            "treatment."
        )
    known = trial.kept & ~np.isnan(takeup)
    _refuse_unknown_arms(name, trial, known)
    if np.ptp(takeup[known]) == 0:
        raise InputError(
            f"The take-up column {name!r} is constant: {takeup[known][0]:g} in all "
            f"{known.sum():,} rows analysed ({listing(frame.index[known], 4)}). Assignment then "
            "changed no one's treatment, and there are no compliers. Give the column of treatment "
            "received, or leave takeup= out."
        )
    for arm, other in trial.offers.items():
        if np.ptp(takeup[known & np.isin(trial.arms.codes, (other, arm))]) == 0:
            raise InputError(
                f"The take-up column {name!r} is constant over {arm_name(trial, other)} and "
                f"{arm_name(trial, arm)}, so that arm has no compliers. Leave its rows out."
            )
    return takeup


def arm_name(trial: Trial, arm: int) -> str:
    """An arm, as a message names it."""
    return f"the arm {listing(trial.arms.labels[[arm]])}" if arm else "the control"


def offered_factor(frame: pd.DataFrame, name: str, factorial: Factorial, arms: Grouping) -> str:
    """The one factor without which no one took the treatment."""
    took = (read_yes_or_no(column(frame, name, "takeup=")) == 1) & (arms.codes >= 0)
    needed = [factor.name for factor in factorial.factors if factor.codes[arms.codes[took]].all()]
    if len(needed) != 1:
        example = {factorial.factors[0].name: name}
        raise InputError(f"Say which factor {name!r} is the take-up of, as in takeup={example}.")
    return needed[0]


def read_yes_or_no(values: pd.Series) -> np.ndarray:
    """A column of numbers, booleans or the words yes and no, as numbers."""
    if not pd.api.types.is_numeric_dtype(values):
        # One answer in several letter cases is no ambiguity.
        values = values.astype(object).map(
            lambda cell: cell.casefold() if isinstance(cell, str) else cell
        )
    found = read_covariate(values)
    if not isinstance(found, Grouping):
        return found
    words = [str(label).casefold() for label in found.labels]
    if not set(words) <= _ANSWERS.keys():
        raise InputError(
            f"Column {values.name!r} must hold 0 and 1, or yes and no, but has "
            f"{listing(found.labels)}. Recode it."
        )
    by_label = np.array([_ANSWERS[word] for word in words])
    return np.append(by_label, np.nan)[found.codes]


def _refuse_unknown_arms(name: str, trial: Trial, known: np.ndarray) -> None:
    """Every arm of every site needs some units whose take-up is known."""
    arms = trial.arms
    sites = np.zeros(len(known), int) if trial.site is None else trial.site.codes
    cells = sites * len(arms) + arms.codes
    unknown = np.setdiff1d(cells[trial.kept], cells[known])
    if not len(unknown):
        return
    site, arm = np.divmod(unknown, len(arms))
    where = (
        "" if trial.site is None else f" of the site {listing(trial.site.labels[np.unique(site)])}"
    )
    raise InputError(
        f"The take-up column {name!r} is missing in all of the arm "
        f"{listing(arms.labels[np.unique(arm)])}{where}. If those units could not get the "
        f"treatment, fill it in with 0, as in data[{name!r}].fillna(0)."
    )
