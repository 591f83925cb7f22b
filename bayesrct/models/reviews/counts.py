"""Two-by-two tables. Each study's two arms become rows of a trial in several sites, with a binomial
likelihood.

That likelihood is exact for a cell of zero, so no study is dropped and nothing is added to a cell.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bayesrct.core.errors import InputError
from bayesrct.data.covariates import read_pair
from bayesrct.data.formula import expand_formula
from bayesrct.data.frame import column, read_numbers, unused_name
from bayesrct.data.terms import COUNT_PAIRS, Formula, Term, columns_of
from bayesrct.design_based.estimates import Estimates
from bayesrct.models.bayesian_model import BayesianModel
from bayesrct.models.reviews import notes as wording
from bayesrct.models.reviews.options import ReviewOptions
from bayesrct.models.reviews.rows import StudyRows, mark_repeats, read_rows
from bayesrct.models.specification import Specification
from bayesrct.models.trial.build import specify
from bayesrct.models.trial.options import Options

_SHAPE = (
    "For counts, give a row for each study, as in rct.meta('p(events, n) ~ 1 + (1|study)', sheet, "
    "family='binomial', control_events='events_control', control_n='n_control'); or a row for "
    "each arm, with the formula 'p(events, n) ~ treat + (1 + treat | study)'. For control "
    "arms alone, add controls_only=True."
)


def model_of_counts(
    text: str, frame: pd.DataFrame, options: ReviewOptions, priors: Mapping[str, Any] | None
) -> tuple[pd.DataFrame, BayesianModel]:
    """The rows of the trial that a sheet of counts stands for, and its model."""
    formula = expand_formula(text, frame)
    treatment = "treat"
    notes = [wording.counts()]
    if formula.outcome.function not in COUNT_PAIRS or len(formula.groups) != 1:
        raise InputError(_SHAPE)
    if options.control_events is not None:
        treatment = unused_name(frame.filter(list(formula.columns)), treatment)
        rows = _read_tables(formula, frame, options)
        text, frame = _by_arm(formula, rows, options, treatment)
        notes += rows.notes
        if len(rows) == 1:
            notes.append(wording.one_study())
        elif any(formula.terms):
            notes.append(wording.moderators_of_counts(treatment=treatment))
    elif treatment not in formula.columns:
        raise InputError(_SHAPE)

    # The design's likelihood is a normal approximation, which a handful of events does not bear.
    of_trial = Options(treatment=treatment, family="binomial", likelihood="model")
    spec = _with_errors_for_zero_cells(specify(text, frame, of_trial))
    if isinstance(priors, Mapping):
        keys = {"effect": treatment, "control_mean": "Intercept"}
        priors = {keys.get(key, key): prior for key, prior in priors.items()}
    return frame, BayesianModel.of(replace(spec, notes=(*spec.notes, *notes)), priors)


def _with_errors_for_zero_cells(spec: Specification) -> Specification:
    """A share of 0 or 1 has a plain standard error of zero, which would plot a small study as an
    exact one.

    Such a study's own estimate gets the error of Agresti and Caffo (2000). The likelihood never
    reads it.
    """
    if spec.sites is None or spec.site_term is None:
        return spec
    own = spec.sites.own
    cell = spec.site_term.group.codes * len(spec.arms) + spec.arms.codes
    size = np.bincount(cell, spec.counts, own.value.size).reshape(own.value.shape)
    events = np.bincount(cell, spec.counts * spec.y, own.value.size).reshape(size.shape).round()
    share = (events + 1) / (size + 2)
    variance = share * (1 - share) / (size + 2)
    variance[:, 1:] += variance[:, :1]
    has_zero = ((events == 0) | (events == size)).any(axis=1) & (size > 0).all(axis=1)
    adjusted = Estimates.independent(own.value, np.sqrt(variance))
    own = Estimates(
        value=own.value,
        covariance=np.where(has_zero[:, None, None], adjusted.covariance, own.covariance),
        df=np.where(has_zero[:, None], adjusted.df, own.df),
    )
    return replace(spec, sites=replace(spec.sites, own=own))


def _counts(formula: Formula, frame: pd.DataFrame, options: ReviewOptions) -> np.ndarray:
    """Events and sizes, as (study, arm, those two), with the control arm first."""
    assert options.control_events is not None
    assert options.control_n is not None
    events, size = read_pair(formula.outcome, frame)
    control_events = read_numbers(column(frame, options.control_events, "control_events="))
    control_size = read_numbers(column(frame, options.control_n, "control_n="))
    return np.column_stack([control_events, control_size, events, size]).reshape(-1, 2, 2)


def _read_tables(formula: Formula, frame: pd.DataFrame, options: ReviewOptions) -> StudyRows:
    """The checked rows that have any counts."""
    (studies,) = formula.groups
    if (
        len(studies.by) > 1
        or studies.terms != ((),)
        or formula.offsets
        or not formula.has_intercept
    ):
        raise InputError(_SHAPE)
    is_empty = np.isnan(_counts(formula, frame, options)).all(axis=(1, 2))
    rows = read_rows(frame, studies.by[0], kept=~is_empty)
    if rows.has_several:
        raise InputError(
            f"There are several tables of counts for {rows.named(mark_repeats(rows, None))}, "
            "whose control arm would count twice. Add up its treated arms, or label separate "
            "trials apart."
        )
    counts = _counts(formula, rows.frame, options)
    events = counts[..., 0]
    size = counts[..., 1]
    is_possible = (events >= 0) & (events <= size) & (size > 0)
    is_table = (counts % 1 == 0).all(axis=(1, 2)) & is_possible.all(axis=1)
    if not is_table.all():
        control, treated = (f"{some:g} of {total:g}" for some, total in counts[~is_table][0])
        raise InputError(
            f"The counts of {rows.named(~is_table)} are not a two-by-two table: the first has "
            f"{treated} treated, and {control} controls. Give whole numbers, with no more events "
            "than people, and add nothing to a zero."
        )
    return rows


def _by_arm(
    formula: Formula, rows: StudyRows, options: ReviewOptions, treatment: str
) -> tuple[str, pd.DataFrame]:
    """The formula and the rows of the trial. A moderator acts on the control arm's level too."""
    (studies,) = formula.groups
    counts = _counts(formula, rows.frame, options).reshape(-1, 2)
    used = {*studies.by, *columns_of(*formula.terms)}
    arms = rows.frame[sorted(used)].iloc[np.arange(len(rows)).repeat(2)].reset_index(drop=True)
    events = unused_name(arms, "events")
    size = unused_name(arms, "n")
    arms = arms.assign(
        **{treatment: np.tile([0, 1], len(rows)), events: counts[:, 0], size: counts[:, 1]}
    )

    if len(rows) == 1:
        return f"p({events}, {size}) ~ {treatment}", arms
    terms = [treatment]
    for term in formula.terms:
        terms += [_as_code(term), f"{treatment}:{_as_code(term)}"]
    bar = "|" if studies.correlated else "||"
    return (
        f"p({events}, {size}) ~ {' + '.join(terms)} + (1 + {treatment} {bar} "
        f"{_quoted(studies.by[0])})",
        arms,
    )


def _as_code(term: Term) -> str:
    return ":".join(
        _quoted(variable.name) if variable.function is None else variable.name for variable in term
    )


def _quoted(name: str) -> str:
    return name if name.isidentifier() else f"`{name}`"
