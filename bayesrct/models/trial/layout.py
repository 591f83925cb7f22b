"""Long data or a factorial, in the shape of a plain trial."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from bayesrct.core.notes import Note
from bayesrct.data.factorial import Factorial
from bayesrct.data.frame import column, label_positions, label_text, read_labels
from bayesrct.data.grouping import Grouping
from bayesrct.data.sequences import Sequences
from bayesrct.data.terms import Formula
from bayesrct.data.waves import Waves
from bayesrct.models.trial.options import Options


@dataclass(frozen=True)
class TrialLayout:
    """The formula, frame and options of a trial, rewritten to have one column of arms and a row for
    each outcome after the baseline.

    `baselines` has the outcome at each earlier wave, by the unit or cluster in `key_columns`, under
    the names that it has in the formula. `missed` marks the rows that stand for a wave which their
    unit missed. With an endpoint, the rows are of that alone, and `every_wave` is the trial without
    it.
    """

    formula: Formula
    frame: pd.DataFrame
    options: Options
    factorial: Factorial | None = None
    waves: Waves | None = None
    baselines: pd.DataFrame = field(default_factory=pd.DataFrame)
    key_columns: tuple[str, ...] = ()
    missed: np.ndarray | None = None
    sequences: Sequences | None = None
    every_wave: "TrialLayout | None" = None
    notes: tuple[Note, ...] = ()

    @property
    def treatment(self) -> str:
        """The one column of arms."""
        return self.options.factors[0]

    def derive(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Another frame in the user's columns, with any of the columns made here that it lacks."""
        if self.factorial is not None and self.treatment not in frame.columns:
            frame = with_arms(frame, self.factorial.arms_of(frame, self.treatment))
        if not self.baselines.columns.isin(frame.columns).all():
            frame = with_baselines(frame, self.baselines, self.key_columns)
        return frame


def with_arms(frame: pd.DataFrame, arms: Grouping) -> pd.DataFrame:
    return frame.assign(**{arms.name: pd.Categorical.from_codes(arms.codes, pd.Index(arms.labels))})


def read_key(frame: pd.DataFrame, names: tuple[str, ...]) -> Grouping:
    *sites, own = (read_labels(column(frame, name)) for name in names)
    if not sites:
        return own
    site_text, own_text = (
        pd.Series([label_text(label) for label in group.labels], dtype="str")
        .reindex(group.codes)
        .reset_index(drop=True)
        for group in (sites[0], own)
    )
    return read_labels((site_text + ": " + own_text).rename(own.name))


def with_baselines(
    frame: pd.DataFrame, baselines: pd.DataFrame, key_columns: tuple[str, ...]
) -> pd.DataFrame:
    """The frame with the baseline outcomes of its units. One that the trial never saw has none."""
    key = read_key(frame, key_columns)
    by_label = label_positions(key.labels, among=baselines.index.to_numpy())
    positions = np.append(by_label, -1)[key.codes]
    values = baselines.reset_index(drop=True).reindex(positions)
    return frame.assign(**{name: values[name].to_numpy() for name in values.columns})
