"""What a review's formula says of its sheet: which columns name the study, the estimate
and the outcome.
"""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd

from bayesrct.core.errors import InputError
from bayesrct.data.formula import expand_formula
from bayesrct.data.frame import column, read_covariate
from bayesrct.data.grouping import Grouping
from bayesrct.data.terms import CATEGORY, Formula, GroupFormula, Term

# In `(1|study/estimate)` this word needs no column: each row is an estimate.
_EACH_ROW = "estimate"

_WRONG_GROUPS = (
    "rct.meta takes one group term: (1|study); (1|study/estimate) for several estimates from a "
    "study; or (0 + outcome | study), with a column of labels, for several outcomes. Add "
    "covariates as plain terms, or use rct.fit for microdata and cell summaries."
)


@dataclass(frozen=True)
class ReviewLayout:
    """A review's formula, with the part that each of its columns plays. A part that it lacks is
    None.

    `estimate` has the columns that tell the estimates apart, and `moderators` are the terms without
    the outcome.
    """

    formula: Formula
    moderators: tuple[Term, ...]
    study: str | None = None
    estimate: tuple[str, ...] | None = None
    outcome: str | None = None
    is_correlated: bool = True


def with_row_numbers(text: str, frame: pd.DataFrame) -> pd.DataFrame:
    """The frame, with a column for the word `estimate` if the formula groups by it and
    the sheet has none.
    """
    if _EACH_ROW in frame.columns or not isinstance(text, str):
        return frame
    # The formula can't be parsed until its columns are there. Used anywhere else, the word must be
    # a real column.
    elsewhere, levels = re.subn(rf"/\s*{_EACH_ROW}\s*\)", "", text)
    if not levels or re.search(rf"\b{_EACH_ROW}\b", elsewhere):
        return frame
    return frame.assign(**{_EACH_ROW: np.arange(1, len(frame) + 1)})


def read_layout(text: str, frame: pd.DataFrame) -> ReviewLayout:
    """Parse a review's formula, and refuse one that is no model of reported estimates."""
    formula = expand_formula(text, frame)
    if len(formula.outcome.members) == 2:
        raise InputError(f"{formula.outcome.name!r} is a pair of counts. Add family='binomial'.")
    formula.refuse_offsets_and_pairs()
    if not formula.groups:
        _require_intercept(formula)
        return ReviewLayout(formula=formula, moderators=formula.terms)

    studies, *inner = formula.groups
    if len(studies.by) > 1 or len(inner) > 1:
        raise InputError(_WRONG_GROUPS)
    outcome = _outcome_of(studies, frame)
    if outcome is None:
        _require_intercept(formula)
    # `(0 + outcome | study/estimate)` repeats its terms for the estimates, each of which has one
    # outcome.
    if inner and inner[0].terms not in (((),), studies.terms):
        raise InputError(_WRONG_GROUPS)
    return ReviewLayout(
        formula=formula,
        moderators=_without_outcome(formula.terms, outcome),
        study=studies.by[0],
        estimate=inner[0].by if inner else None,
        outcome=outcome,
        is_correlated=studies.correlated,
    )


def _require_intercept(formula: Formula) -> None:
    if not formula.has_intercept:
        raise InputError(
            "The formula needs its intercept, which is the average effect. Remove the '0' or '- "
            "1'. For an effect on each of several outcomes, write 'y ~ 0 + outcome + (0 + outcome "
            "| study)'."
        )


def _outcome_of(studies: GroupFormula, frame: pd.DataFrame) -> str | None:
    """The column of `(0 + outcome | study)`, which metafor's users write as `(outcome | study)`."""
    slopes = [term for term in studies.terms if term]
    if not slopes:
        return None
    variable = slopes[0][0]
    if len(slopes) > 1 or len(slopes[0]) > 1 or not variable.is_column:
        raise InputError(_WRONG_GROUPS)
    name = variable.columns[0]
    has_labels = variable.function == CATEGORY or isinstance(
        read_covariate(column(frame, name)), Grouping
    )
    if not has_labels:
        raise InputError(
            f"{_WRONG_GROUPS} If the numbers in {name!r} stand for outcomes, write C({name})."
        )
    return name


def _without_outcome(terms: tuple[Term, ...], outcome: str | None) -> tuple[Term, ...]:
    """Each outcome has its own slope on every moderator, so `year` and `outcome:year`
    are one term.
    """
    moderators = []
    for term in terms:
        rest = tuple(variable for variable in term if outcome not in variable.columns)
        if rest and rest not in moderators:
            moderators.append(rest)
    return tuple(moderators)
