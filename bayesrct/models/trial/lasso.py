"""Put the covariates that `lasso(...)` chooses in its place in the formula."""

from dataclasses import replace

import numpy as np
import pandas as pd

from bayesrct.core.errors import LimitError, listing
from bayesrct.core.limits import MAX_CANDIDATES, check_cells
from bayesrct.core.notes import Note, note
from bayesrct.data.covariates import Covariates
from bayesrct.data.terms import RIDGE, Formula, Term, Variable
from bayesrct.data.trial import Trial
from bayesrct.design_based.regression.assignment import Assignment
from bayesrct.design_based.regression.lasso import double_selection
from bayesrct.models.columns import split_treatment


def choose_covariates(
    formula: Formula, rows: pd.DataFrame, trial: Trial
) -> tuple[Formula, list[Variable], list[Note]]:
    """The formula without `lasso(...)`, the candidates that it left out, and a note of that.

    `rows` are those that the trial keeps.
    """
    lassos = formula.lassos
    for term in lassos:
        # It refuses a treatment among the candidates.
        split_treatment(term, trial.arms.name)
    written = [term for term in formula.terms if term not in lassos]
    members = dict.fromkeys(member for (lasso,) in lassos for member in lasso.members)
    offered = [member for member in members if (member,) not in written]
    _check_size(len(offered), len(rows))

    analysed = trial.analysed
    assignment = Assignment.of(trial)
    covariates = Covariates(rows, assignment.mass, analysed.site)
    forced = covariates.matrix(_controls(written, trial.arms.name)).values
    forced = np.hstack([forced, covariates.indicator_matrix().values])
    chosen = []
    if offered:
        blocks = []
        width = 0
        # One at a time, since a formula's limit on columns is not theirs.
        for member in offered:
            matrix = Covariates(rows, assignment.mass, analysed.site).matrix([(member,)])
            blocks.append(_with_every_level(matrix.values))
            width += blocks[-1].shape[1]
            _check_size(width, len(rows))
        is_chosen = double_selection(analysed.outcome, np.hstack(blocks), forced, assignment)
        # A category comes in whole if any of its levels does.
        owner = np.arange(len(offered)).repeat([block.shape[1] for block in blocks])
        chosen = [offered[at] for at in np.unique(owner[is_chosen])]
    terms = sorted([*written, *((member,) for member in chosen)], key=len)
    unchosen = [member for member in offered if member not in chosen]
    choice = lasso_choice(chosen=[member.name for member in chosen], candidates=len(offered))
    return replace(formula, terms=tuple(terms)), unchosen, [choice]


def _with_every_level(columns: np.ndarray) -> np.ndarray:
    """Give a category's reference level a dummy too, so that no choice turns on which it is."""
    rest = 1 - columns.sum(axis=1, keepdims=True)
    levels = np.hstack([rest, columns])
    return levels if columns.shape[1] > 1 and ((levels == 0) | (levels == 1)).all() else columns


def _check_size(columns: int, rows: int) -> None:
    if columns > MAX_CANDIDATES:
        raise LimitError(
            f"The lasso's candidates make more than {MAX_CANDIDATES:,} columns, the limit. Offer "
            "fewer."
        )
    check_cells(columns * rows, "The lasso's candidates", "Offer fewer.")


def _controls(terms: list[Term], treatment: str) -> list[Term]:
    """The covariates of these terms, moderators too.

    A ridge's are shrunk, so they don't stand in for a candidate.
    """
    rests = [split_treatment(term, treatment)[1] for term in terms]
    plain = [
        rest for rest in rests if rest and all(variable.function != RIDGE for variable in rest)
    ]
    return list(dict.fromkeys(plain))


@note
def lasso_choice(*, chosen: list[str], candidates: int) -> str:
    if not chosen:
        return f"Post-double selection by the lasso chose none of its {candidates:,} candidates."
    names = listing(chosen, most=len(chosen))
    return (
        f"Post-double selection by the lasso chose {len(chosen):,} of its {candidates:,} "
        f"candidates: {names}."
    )
