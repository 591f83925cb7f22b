"""Lay a trial of several waves out as a row for each unit at each later wave, with its baseline as
a covariate.

A wave that a unit missed gets a row without an outcome, so that it counts as attrition however the
file left it out.
"""

import re
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from bayesrct.core.errors import InputError, LimitError, listing
from bayesrct.core.limits import MAX_WAVES
from bayesrct.data.dates import are_dates, read_dates
from bayesrct.data.frame import column, is_missing, label_positions, read_labels
from bayesrct.data.grouping import Grouping
from bayesrct.data.order import is_merely_alphabetical, numbers_in

# The order of the usual names of waves.
_STAGES = {
    "baseline": 0,
    "base": 0,
    "pre": 0,
    "midline": 1,
    "mid": 1,
    "endline": 2,
    "end": 2,
    "post": 2,
    "followup": 3,
}
# Beside these words, a wave's number does not count on from the baseline.
_EARLIER = r"(?<![a-z])(?:pre|prior|before|lag|screen|run.?in)"


@dataclass(frozen=True)
class Waves:
    """Each row's later `wave`, in order of time, and its `unit` if units were followed.

    `elapsed` is each wave's time since the baseline, or else since the first wave: in the units of
    a column of numbers, in years for dates, and otherwise in waves. `baseline` is each row's
    outcome at the baseline, if there was one.
    """

    wave: Grouping
    elapsed: np.ndarray
    unit: Grouping | None = None
    baseline: np.ndarray | None = None

    def take(self, rows: np.ndarray) -> "Waves":
        """The same for some rows, which hold every wave."""
        return replace(
            self,
            wave=replace(self.wave, codes=self.wave.codes[rows]),
            unit=None if self.unit is None else self.unit.take(rows),
            baseline=None if self.baseline is None else self.baseline[rows],
        )


@dataclass(frozen=True)
class Completed:
    """What goes with outcomes that were completed under an `assumption` about dropout.

    `observed` is each row's own outcome, or NaN. If the rows are of an endpoint, `course` has the
    completed outcomes of each row's unit at every later wave, and those waves have `labels` and
    `elapsed` times.
    """

    assumption: str
    observed: np.ndarray
    course: np.ndarray | None = None
    labels: np.ndarray | None = None
    elapsed: np.ndarray | None = None

    def take(self, rows: np.ndarray) -> "Completed":
        """The same for some rows."""
        return replace(
            self,
            observed=self.observed[rows],
            course=None if self.course is None else self.course[rows],
        )


def read_times(
    frame: pd.DataFrame, time: str, baseline: object
) -> tuple[Grouping, np.ndarray, int]:
    """Each row's wave in order of time, each wave's time, and how many waves came
    before the treatment.
    """
    values = column(frame, time, "time=")
    wave = read_labels(values)
    if (wave.codes < 0).any():
        raise InputError(
            f"The wave {time!r} is missing in the rows {listing(frame.index[wave.codes < 0])}. "
            "Fill it in."
        )
    if len(wave) > MAX_WAVES:
        raise LimitError(
            f"Column {time!r} has {len(wave):,} distinct values ({listing(wave.labels, 4)}); the "
            f"limit is {MAX_WAVES} waves. Give the survey round, and not each interview's date."
        )
    at_baseline = None if baseline is None else find_wave(wave, baseline, "baseline")
    times = _times(values, wave, at_baseline)
    order = np.argsort(times)
    wave = Grouping(wave.name, np.argsort(order)[wave.codes], wave.labels[order])
    if at_baseline is None:
        if _stage(wave.labels[0]) == 0:
            raise InputError(
                f"The wave {listing(wave.labels[:1])} came before the treatment. Name it with "
                "baseline=."
            )
        return wave, times[order], 0
    earlier = int(np.count_nonzero(times <= times[at_baseline]))
    if earlier == len(wave):
        raise InputError(
            f"No wave of {time!r} comes after baseline={baseline!r}; the waves are "
            f"{listing(wave.labels)}."
        )
    return wave, times[order], earlier


def refuse_repeats(frame: pd.DataFrame, unit: Grouping, wave: Grouping) -> None:
    """Refuse a unit with no label, or with two rows in one wave."""
    if (unit.codes < 0).any():
        raise InputError(
            f"The unit {unit.name!r} is missing in the rows {listing(frame.index[unit.codes < 0])}."
        )
    cells = unit.codes * len(wave) + wave.codes
    repeated = np.bincount(cells)[cells] > 1
    if repeated.any():
        first = int(repeated.argmax())
        raise InputError(
            f"The unit {listing(unit.labels[[unit.codes[first]]])} of {unit.name!r} is twice in "
            f"the wave {listing(wave.labels[[wave.codes[first]]])}. The rows "
            f"{listing(frame.index[repeated])} repeat a unit in a wave: keep one of each, or make "
            "the labels unique across the trial."
        )


def later_rows(
    frame: pd.DataFrame, unit: Grouping, wave: Grouping, earlier: int, *, carried: list[str]
) -> tuple[pd.DataFrame, Grouping, Grouping, np.ndarray]:
    """A row for every unit at every later wave: the frame, its units and waves, and the rows that
    the file had.

    Each column that is `carried` takes its unit's value wherever it is missing, as long as it never
    changes inside a unit. So a covariate, an arm or a weight may be written once, in any wave.
    """
    later = len(wave) - earlier
    source = np.full((len(unit), len(wave)), -1)
    source[unit.codes, wave.codes] = np.arange(len(frame))
    own_row = source[:, earlier:].ravel()
    is_own = own_row >= 0
    units = np.arange(len(unit)).repeat(later)
    waves = np.tile(np.arange(later), len(unit))
    # A missed wave copies the last row that its unit has.
    last_row = source[np.arange(len(unit)), len(wave) - 1 - (source[:, ::-1] >= 0).argmax(axis=1)]
    rows = np.where(is_own, own_row, last_row[units])

    result = frame.iloc[rows].copy(deep=False)
    for name in carried:
        values = column(frame, name)
        result[name] = values.iloc[_known_rows(values, unit)[rows]].set_axis(result.index)
    row_of_wave = wave.per_group(np.arange(len(frame)))[earlier:]
    result[wave.name] = column(frame, wave.name).iloc[row_of_wave[waves]].set_axis(result.index)
    return (
        result,
        replace(unit, codes=units),
        Grouping(wave.name, waves, wave.labels[earlier:]),
        is_own,
    )


def changes_in_unit(values: pd.Series, unit: Grouping) -> bool:
    """Whether some unit has two different values of a column, among those that are known."""
    known = replace(unit, codes=np.where(is_missing(values), -1, unit.codes))
    return bool(known.varies(pd.factorize(values)[0]).any())


def with_known_values(frame: pd.DataFrame, name: str, unit: Grouping) -> pd.DataFrame:
    """The frame with a column that describes a unit written in all of that unit's rows."""
    values = column(frame, name)
    return frame.assign(**{name: values.iloc[_known_rows(values, unit)].array})


def _known_rows(values: pd.Series, unit: Grouping) -> np.ndarray:
    """For each row, the row to read this column from: its own, or another of its unit
    if its own is missing.
    """
    rows = np.arange(len(values))
    missing = is_missing(values)
    if not missing.any() or changes_in_unit(values, unit):
        return rows
    known = replace(unit, codes=np.where(missing, -1, unit.codes))
    has_value = np.isin(unit.codes, known.codes)
    return np.where(missing & has_value, known.per_group(rows)[unit.codes], rows)


def find_waves(wave: Grouping, endpoint: Any) -> np.ndarray:
    """The places of the wave, or list of waves, that was given as `endpoint=`."""
    given = list(endpoint) if pd.api.types.is_list_like(endpoint) else [endpoint]
    if not given:
        raise InputError(f"endpoint= needs a wave or more, of {listing(wave.labels)}.")
    return np.unique([find_wave(wave, label, "endpoint") for label in given])


def find_wave(wave: Grouping, given: object, keyword: str) -> int:
    """The place among the waves of the label that was given for a keyword."""
    wanted = given
    if wave.labels.dtype.kind == "M":
        wanted = pd.to_datetime(str(given), errors="coerce")
    if wave.labels.dtype.kind == "m":
        wanted = pd.to_timedelta(str(given), errors="coerce").to_numpy().astype(wave.labels.dtype)
    folded = [
        label.casefold() if isinstance(label, str) else label for label in (wanted, *wave.labels)
    ]
    position = int(label_positions(folded[:1], among=folded[1:])[0])
    if position < 0:
        raise InputError(
            f"{keyword}={given!r} is not a wave of {wave.name!r}, which has {listing(wave.labels)}."
        )
    return position


def _times(values: pd.Series, wave: Grouping, at_baseline: int | None) -> np.ndarray:
    """The time of each label, or its place in time."""
    labels = wave.labels
    if labels.dtype.kind in "Mm":
        return _in_years(labels)
    numbers = pd.to_numeric(pd.Series(labels), errors="coerce").to_numpy(dtype=float)
    is_dated = labels.dtype.kind == "U" and are_dates(pd.Series(labels)).all()
    if not np.isnan(numbers).any() and not is_dated:
        return numbers
    is_ordered = isinstance(values.dtype, pd.CategoricalDtype) and values.cat.ordered
    if is_ordered and not is_merely_alphabetical(values):
        return label_positions(labels, among=values.cat.categories).astype(float)
    if is_dated:
        return _in_years(read_dates(wave.name, labels))

    places = numbers_in(labels)
    if places is None:
        places = _places_of_names(labels, at_baseline)
    if len(labels) > 1 and (np.isnan(places).any() or len(set(places)) < len(places)):
        cause = (
            " Its categories are in alphabetical order, as Stata's encode leaves them."
            if is_ordered
            else ""
        )
        raise InputError(
            f"The order of the waves {listing(labels)} is not known.{cause} Give {wave.name!r} as "
            "numbers or dates, or as pd.Categorical(..., categories=[...], ordered=True) in an "
            "order that is not the alphabet's."
        )
    return np.argsort(np.argsort(places)).astype(float)


def _in_years(times: np.ndarray) -> np.ndarray:
    return (times - times[0]) / np.timedelta64(1, "D") / 365.25


def _places_of_names(labels: np.ndarray, at_baseline: int | None) -> np.ndarray:
    """Numbers that rise with time, from the usual names of waves and from which is the
    baseline; NaN where unknown.
    """
    places = np.array([_stage(label) for label in labels])
    if {"endline", "followup"} <= set(map(_plain, labels)) and _STAGES["midline"] not in places:
        # Some trials follow up after their endline, and others call their midline a follow-up.
        return np.full(len(labels), np.nan)
    if at_baseline is None or (places[at_baseline] > 0 and not np.isnan(places).any()):
        return places
    # The baseline is the last wave before the treatment, so another named like one, as "pre" is,
    # came earlier.
    places[places == 0] = -1
    places[at_baseline] = 0
    unnamed = np.isnan(places)
    if len(labels) == 2:
        places[unnamed] = 1
    elif not (places > 0).any() and not re.search(r"\d", labels[at_baseline]):
        # "week -2" and "week 6" count from the baseline. Years don't, and a dated baseline may lie
        # anywhere.
        counted = numbers_in(labels[unnamed])
        if counted is not None and not any(
            re.search(rf"\d{{4}}|{_EARLIER}", label, re.I) for label in labels[unnamed]
        ):
            places[unnamed] = counted
    return places


def _stage(label: object) -> float:
    return _STAGES.get(_plain(label), np.nan)


def _plain(label: object) -> str:
    return re.sub(r"[\W_]", "", str(label).casefold())
