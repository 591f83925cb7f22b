"""Read the outcome as its family does, check it, and read the sizes and SDs of cell summaries."""

from dataclasses import replace

import numpy as np
import pandas as pd

from bayesrct.core.errors import InputError, listing
from bayesrct.data.formula import expand_formula
from bayesrct.data.frame import column, read_numbers
from bayesrct.data.read_trial import read_outcomes
from bayesrct.data.terms import COUNT_PAIRS, SURVIVAL, Formula
from bayesrct.data.trial import Trial
from bayesrct.design_based.analysis.sample import Sample
from bayesrct.families import all_families, get_family
from bayesrct.families.baseline import BaselineFamily, Recorded
from bayesrct.models.terms import Scale
from bayesrct.models.trial.options import censored_families


def check_outcome(name: str, y: np.ndarray, within: np.ndarray, family: str) -> None:
    """Refuse an outcome that its family can't describe, or that never varies."""
    is_constant = np.ptp(y) == 0 and not within.any()
    if is_constant and not get_family(family).outside_support(y).any():
        raise InputError(
            f"The outcome {name!r} is constant ({y[0]:g} in every row), so there is no effect to "
            "estimate."
        )
    # A row whose units differ is the mean of several outcomes.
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
            f"The family {family!r} takes no offset({offset}). Add {offset} as a covariate, make "
            f"the outcome a rate with I(y / exposure), or use one of the families {of_rates}."
        )
    if formula.outcome.function in COUNT_PAIRS and not get_family(family).takes_trials:
        of_pairs = listing(name for name, other in families.items() if other.takes_trials)
        raise InputError(
            f"The family {family!r} takes one column as its outcome, not {formula.outcome.name!r}. "
            f"Use family={of_pairs}, or give the share as I(events / n)."
        )
    is_censored = formula.outcome.function == SURVIVAL
    if is_censored and not get_family(family).is_censored:
        raise InputError(
            f"The outcome {formula.outcome.name!r} needs family={censored_families()}, with "
            "horizon=."
        )
    if get_family(family).is_censored and not is_censored:
        raise InputError(
            f"Under family={family!r}, write the outcome as Surv(time, event), where event is 1 "
            "or True if the event happened at that time, and 0 or False if follow-up ended first."
        )
    return formula


def outcomes_of(
    formula: Formula, frame: pd.DataFrame, family: str
) -> tuple[np.ndarray, np.ndarray | None]:
    """As `read_outcomes`, and an ordinal outcome's scores or a survival outcome's times."""
    own = get_family(family)
    if isinstance(own, BaselineFamily):
        return own.read(formula.outcome, frame).values, None
    return read_outcomes(formula, frame)


def with_unit_outcomes(sample: Sample, family: BaselineFamily, recorded: Recorded) -> Sample:
    """The sample, and its trial, with the numbers on which the design's regression is run."""
    y = family.unit_outcomes(recorded, sample.randomised())
    outcome = sample.trial.outcome.copy()
    outcome[sample.trial.kept] = y
    return replace(sample, y=y, trial=replace(sample.trial, outcome=outcome))


def baseline_scale(family: BaselineFamily, recorded: Recorded) -> Scale:
    """The parameters of the family's baseline."""
    labels, start = family.baseline_start(recorded.y)
    return Scale(key=family.baseline_key, role="baseline", typical=start, labels=labels)


def trials_as_cells(trial: Trial, trials: np.ndarray) -> Trial:
    """Events among `trials` as cells of 0s and 1s, whose outcome is their share."""
    size = np.nan_to_num(trials)
    share = trial.outcome / np.maximum(size, 1)
    cell_sd = np.sqrt(np.nan_to_num(share * (1 - share)) * size / np.maximum(size - 1, 1))
    return replace(trial, outcome=share).as_cells(trials, cell_sd)


def read_cells(
    frame: pd.DataFrame, means: np.ndarray, n: str | None, sd: str | None
) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's number of units and their SD: one and zero for microdata."""
    if n is None or sd is None:
        return np.ones(len(frame)), np.zeros(len(frame))
    size = read_numbers(column(frame, n, "n="))
    cell_sd = np.where(size <= 1, 0.0, read_numbers(column(frame, sd, "sd=")))

    def require(name: str, values: np.ndarray, valid: np.ndarray, wanted: str) -> None:
        invalid = ~np.isnan(means) & ~valid
        if invalid.any():
            raise InputError(
                f"Column {name!r} must hold {wanted} for every cell, but has "
                f"{listing(values[invalid])} in the rows {listing(frame.index[invalid])}."
            )

    require(n, size, (size >= 0) & (size % 1 == 0), "a whole number of units")
    require(sd, cell_sd, cell_sd >= 0, "an SD of zero or more")
    return size, np.nan_to_num(cell_sd)
