"""Read and check a review's sheet."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from bayesrct.core.errors import InputError, LimitError
from bayesrct.core.limits import MAX_ARMS
from bayesrct.core.notes import Note
from bayesrct.data.covariates import read_outcome
from bayesrct.data.grouping import Grouping
from bayesrct.data.rescaling import refuse_rescaled_estimates
from bayesrct.design_based.groups import distinct_rows
from bayesrct.models.reviews import covariance
from bayesrct.models.reviews import notes as wording
from bayesrct.models.reviews.layout import ReviewLayout, read_layout
from bayesrct.models.reviews.observational import Kinds, all_randomised, read_kinds
from bayesrct.models.reviews.options import ReviewOptions
from bayesrct.models.reviews.rows import (
    StudyRows,
    mark_repeats,
    read_estimate_level,
    read_rows,
    refuse_repeated_studies,
)
from bayesrct.models.reviews.standard_errors import read_standard_errors


@dataclass(frozen=True)
class Review:
    """A review's estimates and their standard errors, on the scale of the analysis, along its
    `rows`.

    `correlation` is the banded correlation of a study's errors, if the user gave it. `outcome` is
    None unless there are several. `estimate` is the level below the study, if the model has one.
    `kinds` tells trials from observational studies, if there are any of those.
    """

    layout: ReviewLayout
    options: ReviewOptions
    rows: StudyRows
    value: np.ndarray
    se: np.ndarray
    correlation: np.ndarray | None
    outcome: Grouping | None
    estimate: Grouping | None
    kinds: Kinds | None
    notes: tuple[Note, ...]

    @property
    def study(self) -> Grouping:
        """Each row's study."""
        return self.rows.study

    @property
    def estimand(self) -> np.ndarray:
        """The effect that each row estimates, numbered from 1."""
        return (
            np.ones(len(self.rows), dtype=int) if self.outcome is None else self.outcome.codes + 1
        )


def read_review(text: str, frame: pd.DataFrame, options: ReviewOptions) -> Review:
    """Check the sheet, and keep the rows that have an estimate."""
    layout = read_layout(text, frame)
    name = layout.formula.outcome.name
    refuse_rescaled_estimates(layout.formula.outcome, of_ratios=bool(options.ratio))
    if options.is_joint and options.covariance is not None and layout.formula.outcome.function:
        raise InputError(
            f"The covariance with the control mean would not change as the estimates do in "
            f"{name!r}. Give the estimates as a column."
        )
    reported = read_outcome(layout.formula.outcome, frame)
    if np.isnan(reported).all():
        raise InputError(f"The estimate {name!r} is missing in every row.")
    rows = read_rows(frame, layout.study, kept=~np.isnan(reported))
    reported = reported[rows.position]
    outcome = _read_outcomes(rows, layout)
    _refuse_what_cannot_combine(rows, layout, options, outcome)
    notes = list(rows.notes)

    value = reported
    if options.ratio:
        rows.require(
            reported > 0,
            name,
            reported,
            "ratios, which are above zero (for logs, write exp(...) around it)",
        )
        value = np.log(reported)
        notes.append(
            wording.ratios_as_logs(ratio=options.ratio_name, has_limits=options.lower is not None)
        )
    se, correlation, on_errors = _read_errors(rows, frame, options, reported)
    notes += on_errors

    estimate = None
    if layout.estimate is not None and mark_repeats(rows, outcome).any():
        estimate = read_estimate_level(rows, layout, layout.estimate, outcome)
    elif layout.estimate is not None:
        # Nothing would tell the two levels apart.
        notes.append(wording.one_estimate_each())
    elif correlation is None:
        refuse_repeated_studies(rows, outcome)
    kinds = None if options.randomised is None else read_kinds(rows, options.randomised, layout)
    if kinds is not None and (layout.study is None or len(rows.study) < 2 or outcome is not None):
        raise InputError(
            "randomised= takes one outcome from two or more studies, which are named in the "
            "formula: (1|study)."
        )
    if kinds is None and options.randomised is not None:
        notes.append(all_randomised())
    return Review(
        layout=layout,
        options=options,
        rows=rows,
        value=value,
        se=se,
        correlation=correlation,
        outcome=outcome,
        estimate=estimate,
        kinds=kinds,
        notes=(*notes, *_repeated_figures(rows, value, se)),
    )


def _read_outcomes(rows: StudyRows, layout: ReviewLayout) -> Grouping | None:
    if layout.outcome is None:
        return None
    outcome = rows.labels(layout.outcome, "outcome")
    if len(outcome) > MAX_ARMS:
        raise LimitError(
            f"Column {outcome.name!r} names {len(outcome):,} outcomes; the limit is {MAX_ARMS}."
        )
    return outcome if len(outcome) > 1 else None


def _refuse_what_cannot_combine(
    rows: StudyRows, layout: ReviewLayout, options: ReviewOptions, outcome: Grouping | None
) -> None:
    has_several = rows.has_several or outcome is not None
    if options.is_joint and has_several:
        raise InputError(
            f"The joint model takes one row for each {rows.study.name}, of one outcome. Leave out "
            "control_mean= and control_se=, or keep one row of each."
        )
    if options.selection is not None and has_several:
        raise InputError(
            f"A selection model takes one row for each {rows.study.name}, of one outcome: it "
            "can't tell which of a paper's p-values got it published. Keep each study's main "
            "estimate, or leave selection= out."
        )
    is_correlated = options.rho is not None or (
        options.covariance is not None and not options.is_joint
    )
    if is_correlated and layout.study is None:
        raise InputError(
            "covariance= and rho= are within studies. Name those in the formula: "
            "(1|study/estimate)."
        )
    if isinstance(options.covariance, str) and not options.is_joint and not has_several:
        raise InputError(
            "With one row for each study, covariance= is that of its estimate and its control "
            "mean, and the joint model needs both control_mean= and control_se=."
        )


def _read_errors(
    rows: StudyRows, frame: pd.DataFrame, options: ReviewOptions, reported: np.ndarray
) -> tuple[np.ndarray, np.ndarray | None, list[Note]]:
    """The standard errors, their banded correlation if the user gave it, and notes."""
    is_whole = covariance.has_variances(options.covariance) and not options.is_joint
    se = None
    notes: list[Note] = []
    if options.error_columns or not is_whole:
        se, notes = read_standard_errors(rows, options, reported)
    if se is None or is_whole:
        banded = covariance.full_covariance(
            rows, options.covariance, frame, has_errors=se is not None
        )
    elif not rows.has_several or (options.covariance is None and options.rho is None):
        return se, None, notes
    elif options.rho is not None:
        return (
            se,
            covariance.equal_correlation(rows, options.rho),
            [*notes, wording.given_correlation(rho=options.rho)],
        )
    else:
        banded = covariance.shared_covariance(rows, options.covariance, se)
    se, correlation = covariance.as_correlation(rows, banded, se)
    return se, correlation, notes


def _repeated_figures(rows: StudyRows, value: np.ndarray, se: np.ndarray) -> list[Note]:
    """Rows of one study may tie, but two studies with the same figures may be one."""
    first, figures = distinct_rows(np.column_stack([value, se]))
    in_several_studies = Grouping("", figures, first).varies(rows.study.codes)
    repeated = pd.unique(rows.study.codes[in_several_studies[figures]])
    if not len(repeated):
        return []
    return [wording.repeated_estimates(studies=rows.study.labels[repeated].tolist())]
