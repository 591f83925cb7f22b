"""The rows of a review's sheet that have an estimate, in the order of their studies."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from bayesrct.core.errors import InputError, listing
from bayesrct.core.notes import Note
from bayesrct.data.frame import column, label_text, read_labels, read_numbers, tidy_text
from bayesrct.data.grouping import Grouping
from bayesrct.models.reviews import notes as wording
from bayesrct.models.reviews.layout import ReviewLayout

# What people and meta-analysis programs call the row under the studies.
_TOTAL = re.compile(
    r"((grand|weighted|[id][-+][vl]|m-h) )?"
    r"((sub)?totals?|overall|pooled|combined|average|mean|summary|meta-analysis"
    r"|all( studies| sites| trials)?"
    r"|(random|fixed|common|equal)[- ]effects?|(re|fe|ee|ce) model)"
    r"( (effects?|estimates?|mean|average|model|results?))* ?(\(.*\))?:?",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class StudyRows:
    """Rows of a sheet, with each one's `study` and its `position` in the sheet.

    A study's rows keep their order.
    """

    frame: pd.DataFrame
    position: np.ndarray
    study: Grouping
    notes: tuple[Note, ...]

    def __len__(self) -> int:
        return len(self.frame)

    @property
    def has_several(self) -> bool:
        """Whether any study has more than one row."""
        return len(self) > len(self.study)

    def numbers(self, name: str, keyword: str) -> np.ndarray:
        """The column that a keyword names."""
        return read_numbers(column(self.frame, name, keyword))

    def labels(self, name: str, what: str) -> Grouping:
        """A column of labels, which every row must have."""
        group = read_labels(column(self.frame, name))
        if (group.codes < 0).any():
            raise InputError(
                f"Column {name!r} is missing for {self.named(group.codes < 0)}. Name each {what}."
            )
        return group

    def named(self, marked: np.ndarray) -> str:
        """Some rows, for a message: by their studies, and by the frame's index where a
        study has several.
        """
        studies = self.study.labels[np.unique(self.study.codes[marked])]
        text = f"the {self.study.name} {listing(studies)}"
        return f"{text} (rows {listing(self.frame.index[marked])})" if self.has_several else text

    def require(self, valid: np.ndarray, name: str, values: np.ndarray, wanted: str) -> None:
        """Refuse a column unless it is `valid` in every row."""
        if not valid.all():
            raise InputError(
                f"Column {name!r} must hold {wanted}, but has {listing(values[~valid])} for "
                f"{self.named(~valid)}. Correct it, or drop that row."
            )


def read_rows(frame: pd.DataFrame, study: str | None, kept: np.ndarray) -> StudyRows:
    """The rows that are `kept`.

    Without a column of studies, each row is one, under the frame's index.
    """
    every_study = (
        _each_row_a_study(frame, kept) if study is None else _read_studies(frame, study, kept)
    )
    position = np.flatnonzero(kept)[np.argsort(every_study.codes[kept], kind="stable")]
    notes = []
    if not kept.all():
        lost = every_study.codes[~kept]
        labels = every_study.labels[pd.unique(lost[lost >= 0])]
        notes.append(wording.missing_estimates(rows=len(lost), studies=labels.tolist()))
    return StudyRows(
        frame=frame.iloc[position],
        position=position,
        study=every_study.take(position),
        notes=tuple(notes),
    )


def read_estimate_level(
    rows: StudyRows, layout: ReviewLayout, factors: tuple[str, ...], outcome: Grouping | None
) -> Grouping:
    """Each row as a group of its own, labelled by its study and by the term's other `factors`."""
    # In `estimate ~ (1|study/estimate)` the column holds the figures, which may tie, and no labels.
    names = [
        name for name in factors if name not in (layout.study, *layout.formula.outcome.columns)
    ]
    parts = [rows.labels(name, "estimate") for name in names]
    if outcome is not None:
        parts.append(outcome)
    keys = pd.DataFrame(
        {at: part.labels[part.codes] for at, part in enumerate([rows.study, *parts])}
    )
    if not names:
        keys["place"] = keys.groupby(list(keys.columns)).cumcount() + 1
    repeated = keys.duplicated(keep=False).to_numpy()
    if repeated.any():
        raise InputError(
            f"Column {names[-1]!r} has one label in several rows of {rows.named(repeated)}. In "
            f"(1|{layout.study}/{names[-1]}) it must tell a study's estimates apart: number them, "
            "or drop a copy."
        )
    texts = (map(label_text, keys[name].tolist()) for name in keys)
    labels = [": ".join(row) for row in zip(*texts, strict=True)]
    return Grouping(name=":".join(factors), codes=np.arange(len(rows)), labels=np.array(labels))


def mark_repeats(rows: StudyRows, outcome: Grouping | None) -> np.ndarray:
    """Mark the rows whose study has another estimate of the same outcome."""
    study = rows.study.codes
    cells = study if outcome is None else study * len(outcome) + outcome.codes
    return np.bincount(cells)[cells] > 1


def refuse_repeated_studies(rows: StudyRows, outcome: Grouping | None) -> None:
    """Refuse two rows of a study on one outcome, in a model that would take them for
    one effect measured twice.
    """
    repeated = mark_repeats(rows, outcome)
    if not repeated.any():
        return
    name = rows.study.name
    terms = "1" if outcome is None else f"0 + {outcome.name}"
    studies = rows.study.labels[np.unique(rows.study.codes[repeated])]
    raise InputError(
        f"Column {name!r} has several estimates for {listing(studies)}, which would count as "
        f"independent evidence. Write ({terms}|{name}/estimate), or label separate trials apart."
    )


def _each_row_a_study(frame: pd.DataFrame, kept: np.ndarray) -> Grouping:
    index = frame.index.to_flat_index()
    # No column is declared to name the studies, so look in any that could.
    for names in (index.to_series(), *(values for _, values in frame.items())):
        text = tidy_text(names[kept]).dropna()
        if text.is_unique and len(text) > 2:
            _refuse_totals(str(names.name or "the index"), text)
    return Grouping(name="study", codes=np.arange(len(frame)), labels=index.to_numpy())


def _read_studies(frame: pd.DataFrame, name: str, kept: np.ndarray) -> Grouping:
    study = read_labels(column(frame, name))
    unnamed = kept & (study.codes < 0)
    if unnamed.any():
        raise InputError(
            f"Column {study.name!r} is missing in the rows {listing(frame.index[unnamed])}. Name "
            "the study in each row."
        )
    if kept.sum() > 1:
        _refuse_totals(study.name, study.take(kept).labels)
    return study


def _refuse_totals(name: str, labels: Iterable[object]) -> None:
    totals = [label for label in labels if _TOTAL.fullmatch(" ".join(str(label).split()))]
    if totals:
        raise InputError(
            f"The row {listing(totals)} of {name!r} looks like a summary of the others, which "
            "would count them twice. Drop it, or rename it if it is a study."
        )
