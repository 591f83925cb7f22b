"""Read columns from a frame as users really keep it. Nothing here changes the user's frame."""

import difflib
import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

from bayesrct.errors import InputError, listing

# A number with a decimal comma, thousands separators, a currency or a percent sign.
_NUMBER_LIKE = r"[-+\u2212]?[$€£]?\s?[-+]?[\d.,\s]*\d[.,]?\s?[%$€£]?"
_MISSING_MARKS = frozenset({".", "..", "-", "--", "?", "na", "n/a", "nan", "null", "#n/a"})


@dataclass(frozen=True)
class Grouping:
    """A labelled column: row `i` belongs to `labels[codes[i]]`, or to no group where its code is -1."""

    name: str
    codes: np.ndarray
    labels: np.ndarray

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, rows: np.ndarray) -> "Grouping":
        """Keep these rows, and the labels that still occur."""
        codes = self.codes[rows]
        used = np.bincount(codes[codes >= 0], minlength=len(self)) > 0
        renumbered = np.append(np.cumsum(used) - 1, -1)
        return Grouping(self.name, renumbered[codes], self.labels[used])

    def per_group(self, values: np.ndarray) -> np.ndarray:
        """One row's value for each group, for values that are constant inside groups."""
        result = np.zeros((len(self), *values.shape[1:]), values.dtype)
        result[self.codes[self.codes >= 0]] = values[self.codes >= 0]
        return result

    def varies(self, values: np.ndarray) -> np.ndarray:
        """Whether `values` differ inside each group."""
        differs = (self.codes >= 0) & (self.per_group(values)[self.codes] != values)
        return np.bincount(self.codes[differs], minlength=len(self)) > 0

    def means(self, values: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Each group's weighted mean of every column of `values`. Every row must have a group."""
        result = np.empty((len(self), values.shape[1]))
        for j in range(values.shape[1]):
            result[:, j] = np.bincount(self.codes, values[:, j] * weights, len(self))
        return result / np.bincount(self.codes, weights, len(self))[:, None]

    def within(self, outer: "Grouping") -> "Grouping":
        """Make labels local to `outer`: village 1 of one site is not village 1 of another."""
        if not len(self) or not self.varies(outer.codes).any():
            return self
        labelled = (self.codes >= 0) & (outer.codes >= 0)
        pairs, inverse = np.unique((outer.codes * len(self) + self.codes)[labelled], return_inverse=True)
        codes = np.full(len(self.codes), -1)
        codes[labelled] = inverse
        labels = [f"{outer.labels[pair // len(self)]}: {self.labels[pair % len(self)]}" for pair in pairs]
        return Grouping(self.name, codes, np.array(labels))


def as_frame(data: Any) -> pd.DataFrame:
    """Return a pandas view of `data` with trimmed headings and without its wholly empty rows."""
    if not isinstance(data, pd.DataFrame):
        if not hasattr(data, "to_pandas"):
            raise InputError(f"The data must be a pandas or polars DataFrame, not {type(data).__name__}.")
        data = data.to_pandas()
    frame = data.rename(columns=lambda name: str(name).strip())
    empty = np.arange(len(frame))
    for position in range(frame.shape[1]):
        cells = frame.iloc[empty, position]
        empty = empty[(tidy_text(cells) if _is_text(cells) else cells).isna().to_numpy()]
    if len(empty) == len(frame):
        raise InputError("The data has no rows.")
    return frame.iloc[np.delete(np.arange(len(frame)), empty)] if len(empty) else frame


def column(frame: pd.DataFrame, name: str, role: str = "") -> pd.Series:
    """Return the one column called `name`, or refuse, suggesting the nearest."""
    if not isinstance(name, str):
        raise InputError(f"Give {role or 'a column'} as the name of a column, not as {type(name).__name__}.")
    found = np.flatnonzero(frame.columns == name.strip())
    if len(found) > 1:
        raise InputError(f"The data has {len(found)} columns called {name!r}. Rename or drop all but one.")
    if len(found) == 0:
        folded = {heading.casefold(): heading for heading in frame.columns}
        nearest = difflib.get_close_matches(name.casefold(), folded, n=1, cutoff=0.0)
        raise InputError(
            f"{name!r}{f' ({role})' if role else ''} is not a column of the data. "
            f"Did you mean {folded[nearest[0]]!r}? The columns are {listing(frame.columns, 12)}."
        )
    return frame.iloc[:, int(found[0])]


def tidy_text(values: pd.Series) -> pd.Series:
    """Return the values as trimmed text, with blank cells missing."""
    text = values.astype(object).astype("str").str.replace("\0", "").str.normalize("NFC").str.strip()
    return text.mask(text == "")


def read_numbers(values: pd.Series) -> np.ndarray:
    """Return a column as floats, with NaN for gaps. Text that is no plain number, and infinity, are refused."""
    if isinstance(values.dtype, pd.CategoricalDtype) or values.dtype == object:
        values = values.astype(object).convert_dtypes()
    if types.is_numeric_dtype(values) or types.is_bool_dtype(values):
        numbers = values.to_numpy(dtype=float, na_value=np.nan, copy=True)
    else:
        text = tidy_text(values)
        numbers = pd.to_numeric(text, errors="coerce").to_numpy(dtype=float, na_value=np.nan, copy=True)
        unread = text[np.isnan(numbers) & text.notna().to_numpy()]
        if len(unread):
            words = np.isnan(numbers).all() and not unread.str.contains(r"\d").any()
            remedy = ".map({'no': 0, 'yes': 1})" if words else "pd.read_csv(..., na_values='.', decimal=',')"
            raise InputError(
                f"Column {values.name!r} should hold numbers, but has the text {listing(unread.unique())}. "
                f"Convert it first, for example with {remedy}."
            )
    if np.isinf(numbers).any():
        raise InputError(
            f"Column {values.name!r} is infinite (inf) in the rows {listing(values.index[np.isinf(numbers)])}. "
            "Correct those values, or set them to missing."
        )
    return numbers


def read_labels(values: pd.Series) -> Grouping:
    """Return a column as groups in sorted order, whatever its dtype. Labels that differ only in case are refused."""
    codes, distinct = pd.factorize(values)
    found = pd.Series(np.asarray(distinct, dtype=object)).infer_objects()
    if _is_text(found):
        # Where files were stacked, one label can be both the number 1.0 and the text "1".
        found = tidy_text(found.map(_without_decimal) if found.dtype == object else found)
        _refuse_spellings(str(values.name), found, distinct)
        order = pd.DataFrame({"number": pd.to_numeric(found, errors="coerce"), "text": found})
        labels = np.array(order.dropna(subset="text").sort_values(["number", "text"])["text"].unique(), dtype=str)
    else:
        if types.is_float_dtype(found) and ((found % 1 == 0) & (found.abs() < 2**53)).all():
            found = found.astype("int64")
        labels = np.sort(found.to_numpy())
        if labels.dtype == object:
            # Intervals, periods and zoned times keep their order, as text that a file can hold.
            labels, found = labels.astype(str), pd.Series(found.to_numpy().astype(str))
    renumbered = np.append(pd.Index(labels).get_indexer(pd.Index(found)), -1)
    return Grouping(str(values.name), renumbered[codes], labels)


def read_covariate(values: pd.Series) -> np.ndarray | Grouping:
    """Return a covariate as numbers or as categories. Numbers that were read as text never become categories."""
    if isinstance(values.dtype, pd.CategoricalDtype):
        return read_labels(values)
    if types.is_datetime64_any_dtype(values) or types.is_timedelta64_dtype(values):
        raise InputError(f"Column {values.name!r} holds dates. Convert it to a number, or write C({values.name}).")
    if _is_text(values):
        text = pd.Series(tidy_text(pd.Series(values.dropna().unique())).dropna().unique(), dtype="str")
        text = text[~text.str.casefold().isin(_MISSING_MARKS)]
        numeric = pd.to_numeric(text, errors="coerce").notna() | text.map(_is_number_like).astype(bool)
        if len(text) and numeric.mean() <= 0.5 and not types.is_bool_dtype(values.dropna().infer_objects()):
            return read_labels(values)
    return read_numbers(values)


def _without_decimal(label: object) -> object:
    return str(int(label)) if isinstance(label, float | np.floating) and label.is_integer() else label


def _is_number_like(text: str) -> bool:
    return re.fullmatch(_NUMBER_LIKE, text) is not None


def _is_text(values: pd.Series) -> bool:
    return values.dtype == object or types.is_string_dtype(values.dtype)


def _refuse_spellings(name: str, tidy: pd.Series, raw: Any) -> None:
    folded = tidy.str.casefold().str.replace(r"\s+", " ", regex=True)
    clashes = folded[tidy.notna() & ~tidy.duplicated()].loc[lambda keys: keys.duplicated()]
    if len(clashes):
        spellings = np.asarray(raw, dtype=object)[folded.isin(clashes).to_numpy()]
        raise InputError(
            f"Column {name!r} spells one label in several ways: {listing(spellings)}. "
            f"Use one spelling for each, for example with data[{name!r}].str.strip().str.lower()."
        )
