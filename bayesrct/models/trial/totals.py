"""Tell a table of totals, whose trials are separate people, from counts in units that
may have been assigned whole.
"""

import numpy as np
import pandas as pd

from bayesrct.core.errors import InputError, listing
from bayesrct.data.frame import column, read_labels
from bayesrct.data.terms import Formula, columns_of
from bayesrct.data.trial import Trial
from bayesrct.models.trial.roles import GroupingFactor


def require_totals(
    formula: Formula,
    frame: pd.DataFrame,
    trial: Trial,
    trials: np.ndarray,
    factors: list[GroupingFactor],
) -> None:
    """Refuse binomial rows that are in no cluster, unless they are each arm's totals in the cells
    of a table.

    The cells are the design's groups, or those crossed with the formula's covariates.
    """
    rows = trial.kept if trial.cluster is None else trial.kept & (trial.cluster.codes < 0)
    if (trials[rows] <= 1).all():
        return
    groups = [
        group.codes
        for group in (trial.site, trial.strata, *(one.group for one in factors))
        if group is not None
    ]
    names = columns_of(*formula.all_terms) - {trial.arms.name}
    covariates = [read_labels(column(frame, name), as_typed=True).codes for name in sorted(names)]
    if _is_table(trial, rows, groups) or _is_table(trial, rows, groups + covariates):
        return
    raise InputError(
        f"An arm has several rows of {formula.outcome.name!r} ({listing(frame.index[rows], 4)}), "
        "and the effect's error depends on what was randomised. If each row was assigned whole, "
        "as a ward or a patient is, give it an identifier and pass that as cluster=. If the "
        "people in the rows were assigned one by one, add up each arm's rows, or name what "
        "divides them as strata= or as a covariate."
    )


def _is_table(trial: Trial, rows: np.ndarray, margins: list[np.ndarray]) -> bool:
    """Whether no arm has two rows in a cell, and most cells compare arms, as those of a
    ward's own covariate don't.
    """
    keys = np.column_stack([rows, *margins])[rows]
    cells = np.unique(keys, axis=0, return_inverse=True)[1].ravel()
    table = pd.DataFrame({"cell": cells, "arm": trial.arms.codes[rows]})
    # A table may be split further by what came of the assignment.
    if trial.takeup is not None:
        table["takeup"] = trial.takeup[rows]
    if np.isin(trial.outcome[rows], (0, 1)).all():
        table["outcome"] = trial.outcome[rows]
    compares_arms = table.groupby("cell")["arm"].nunique() > 1
    return not table.duplicated().any() and 2 * compares_arms.sum() >= len(compares_arms)
