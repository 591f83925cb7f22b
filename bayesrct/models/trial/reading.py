"""Read a trial's rows into a `Trial` that has all of its design."""

import contextlib
from dataclasses import asdict, replace

import numpy as np
import pandas as pd

from bayesrct.core.errors import InputError
from bayesrct.core.notes import Note, note
from bayesrct.data.expressions import cuts_of, is_winsorised
from bayesrct.data.factorial import Factorial
from bayesrct.data.frame import column, read_covariate, read_labels
from bayesrct.data.grouping import Grouping
from bayesrct.data.read_trial import read_trial
from bayesrct.data.rescaling import refuse_rescaled_means
from bayesrct.data.sequences import Sequences
from bayesrct.data.takeup import read_takeup
from bayesrct.data.terms import COUNT_PAIRS, Formula
from bayesrct.data.trial import Trial
from bayesrct.models.columns import split_treatment
from bayesrct.models.trial.options import Options
from bayesrct.models.trial.outcome import outcomes_of, read_cells, trials_as_cells
from bayesrct.models.trial.roles import GroupingFactor, read_factors, role_notes
from bayesrct.models.trial.totals import require_totals
from bayesrct.models.trial.undeclared_time import refuse_undeclared_time


def read_design(
    formula: Formula,
    frame: pd.DataFrame,
    options: Options,
    *,
    factorial: Factorial | None = None,
    missed: np.ndarray | None = None,
    sequences: Sequences | None = None,
) -> tuple[Trial, list[GroupingFactor], list[Note]]:
    """Read and check who was assigned to what, and how: the trial, and its grouping factors.

    The keywords are those of a `TrialLayout`.
    """
    has_cells = options.n is not None or formula.outcome.function in COUNT_PAIRS
    trial = read_trial(
        formula,
        frame,
        treatment=options.factors[0],
        control=options.control,
        weights=options.weights,
        of_cells=has_cells,
        factorial=factorial,
        missed=missed,
        outcomes=outcomes_of(formula, frame, options.family),
    )
    _require_treatment(formula, trial.arms.name)
    if options.time is None:
        of_design = {name.strip() for name in (options.cluster, options.strata) if name}
        named = formula.columns | of_design
        # One column as both says that the treatment was drawn afresh inside its groups.
        blocks = set() if options.cluster and options.cluster == options.strata else named
        crossed = [] if factorial is None else [factor.name for factor in factorial.factors]
        refuse_undeclared_time(
            frame, trial.arms, named, (*formula.outcome.columns, *crossed), blocks
        )
    if options.n is not None or options.sd is not None:
        refuse_rescaled_means(formula.outcome, options.n, options.sd)
        trial = trial.as_cells(*read_cells(frame, trial.outcome, options.n, options.sd))
    elif trial.trials is not None:
        trial = trials_as_cells(trial, trial.trials)
    trial = replace(trial, sequences=sequences)
    trial, factors = read_factors(formula, frame, trial, options.cluster, options.strata)

    takeup = options.takeup_column
    if takeup is not None:
        _refuse_takeup_in_formula(formula, takeup.strip() if isinstance(takeup, str) else "")
        trial = replace(trial, takeup=read_takeup(frame, takeup, trial))
    if trial.trials is not None and options.follows_design:
        require_totals(formula, frame, trial, trial.trials, factors)
    if trial.lost.any():
        trial = replace(trial, covariates=_covariates_of_all(formula, frame, trial.arms.name))
    notes = role_notes(trial, factors, has_declared_strata=options.strata is not None)
    if is_winsorised(formula.outcome):
        for cuts in cuts_of(formula.outcome, frame[trial.kept]):
            notes.append(winsorised_outcome(outcome=formula.outcome.name, **asdict(cuts)))
    return trial, factors, notes


def _require_treatment(formula: Formula, treatment: str) -> None:
    if (True, ()) not in [split_treatment(term, treatment) for term in formula.terms]:
        raise InputError(
            f"The formula needs the treatment as a term of its own, as in 'y ~ {treatment} + "
            f"...'. If {treatment!r} is not the column of random assignment, name that with "
            "treatment=."
        )


def _refuse_takeup_in_formula(formula: Formula, takeup: str) -> None:
    if takeup in formula.columns:
        raise InputError(
            f"The take-up column {takeup!r} is in the formula too. Take-up was not randomised: "
            "keep the assignment in the formula, and name the treatment received with takeup= "
            "alone."
        )


def _covariates_of_all(
    formula: Formula, frame: pd.DataFrame, treatment: str
) -> dict[str, np.ndarray | Grouping]:
    """The formula's columns in every row, those that were lost too."""
    variables = [variable for term in formula.terms for variable in term]
    as_categories = {
        variable.columns[0] for variable in variables if variable.is_column and variable.function
    }
    names = dict.fromkeys(name for variable in variables for name in variable.columns)
    del names[treatment.strip()]
    covariates: dict[str, np.ndarray | Grouping] = {}
    for name in names:
        read = read_labels if name in as_categories else read_covariate
        # A call can use a column that is no covariate as it stands, and a lost row may hold
        # anything.
        with contextlib.suppress(InputError):
            covariates[name] = read(column(frame, name))
    return covariates


@note
def winsorised_outcome(
    *, outcome: str, lower: float | None, upper: float | None, below: int, above: int
) -> str:
    changes = []
    if lower is not None:
        changes.append(f"values below {lower:,.7g} are raised to it ({below:,} of them)")
    if upper is not None:
        changes.append(f"values above {upper:,.7g} are lowered to it ({above:,} of them)")
    if lower is None or upper is None:
        changes.append(f"the {'lower' if lower is None else 'upper'} end is left as it is")
    return (
        f"The effect is on the winsorised outcome, {outcome}, and leaves out any effect beyond "
        f"the cut. All arms share the cut: {', and '.join(changes)}."
    )
