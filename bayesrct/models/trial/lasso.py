"""Put the covariates that `lasso(...)` chooses in its place in the formula."""

from dataclasses import replace

import numpy as np
import pandas as pd

from bayesrct.core.notes import Note
from bayesrct.core.notes import terms as wording
from bayesrct.data.covariates import Covariates
from bayesrct.data.terms import LASSO, RIDGE, Formula, Term
from bayesrct.data.trial import Trial
from bayesrct.design_based.assignment import Assignment
from bayesrct.design_based.lasso import double_selection
from bayesrct.models.columns import split_treatment


def with_lasso_choice(formula: Formula, rows: pd.DataFrame, trial: Trial) -> tuple[Formula, list[Note]]:
    """The formula without `lasso(...)`, and a note of the choice. `rows` are those that the trial keeps."""
    lassos = [term for term in formula.terms if len(term) == 1 and term[0].function == LASSO]
    if not lassos:
        return formula, []
    for term in lassos:
        # It refuses a treatment among the candidates.
        split_treatment(term, trial.arms.name)
    written = [term for term in formula.terms if term not in lassos]
    members = dict.fromkeys(member for (lasso,) in lassos for member in lasso.members)
    offered = [(member,) for member in members if (member,) not in written]

    analysed = trial.analysed()
    assignment = Assignment.of(trial)
    covariates = Covariates(rows, assignment.mass, analysed.site)
    forced = covariates.matrix(_controls(written, trial.arms.name)).values
    forced = np.hstack([forced, covariates.indicator_matrix().values])
    chosen = []
    if offered:
        candidates = covariates.matrix(offered)
        is_chosen = double_selection(analysed.outcome, candidates.values, forced, assignment)
        # A category comes in whole if any of its levels does.
        names = set(np.array(candidates.terms)[is_chosen])
        chosen = [term for term in offered if term[0].name in names]
    note = wording.lasso_choice(chosen=[term[0].name for term in chosen], candidates=len(offered))
    return replace(formula, terms=tuple(sorted([*written, *chosen], key=len))), [note]


def _controls(terms: list[Term], treatment: str) -> list[Term]:
    """The covariates of these terms, moderators too. A ridge's are shrunk, so they don't stand in for a candidate."""
    rests = [split_treatment(term, treatment)[1] for term in terms]
    plain = [rest for rest in rests if rest and all(variable.function != RIDGE for variable in rest)]
    return list(dict.fromkeys(plain))
