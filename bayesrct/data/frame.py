"""Read columns from a frame as users really keep it. Nothing here changes the user's frame."""

import difflib
import re
import string
import unicodedata
from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types
from pandas.io.stata import StataMissingValue  # type: ignore[attr-defined]

from bayesrct.core.errors import InputError, listing
from bayesrct.data.dates import are_dates
from bayesrct.data.grouping import Grouping

# A number with a decimal comma, thousands separators, a currency or a percent sign.
_NUMBER_LIKE = r"[-+\u2212]?[$€£]?\s?[-+]?[\d.,\s]*\d[.,]?\s?[%$€£]?"
_STATA_MARKS = frozenset({".", *(f".{letter}" for letter in string.ascii_lowercase)})
_MISSING_MARKS = _STATA_MARKS | {"..", "-", "--", "?", "na", "n/a", "nan", "null", "#n/a", "<na>"}
# A word processor curls apostrophes and lengthens hyphens.
_AS_ON_KEYBOARD = str.maketrans("\u2018\u2019\u2010\u2011\u2012\u2013\u2014", "''-----")
# Stata keeps the missing values of a double, and of a float, as numbers from these up.
_STATA_DOUBLE = 2.0**1023
_STATA_FLOAT = 2.0**127
_LONGEST_SCALE = 10


def as_pandas(data: Any) -> pd.DataFrame:
    """Return a pandas view of `data` with trimmed headings."""
    if not isinstance(data, pd.DataFrame):
        if not hasattr(data, "to_pandas"):
            raise InputError(
                f"The data must be a pandas or polars DataFrame, not {type(data).__name__}."
            )
        data = data.to_pandas()
    given = data.columns.tolist()
    headings = [str(name).strip() for name in given]
    return data if headings == given else data.set_axis(headings, axis="columns")


def as_frame(data: Any) -> pd.DataFrame:
    """Return a pandas view of `data` with trimmed headings and without its wholly empty rows."""
    frame = as_pandas(data)
    empty = np.ones(len(frame), dtype=bool)
    for _, cells in frame.items():
        if not _is_text(cells):
            empty &= pd.isna(cells.array)
        else:
            codes, distinct = pd.factorize(cells[empty])
            is_blank = tidy_text(pd.Series(distinct)).isna().to_numpy()
            empty[empty] = np.append(is_blank, True)[codes]
        if not empty.any():
            break
    if empty.all():
        raise InputError("The data has no rows.")
    return frame[~empty] if empty.any() else frame


def column(frame: pd.DataFrame, name: str, role: str = "") -> pd.Series:
    """Return the one column called `name`, or refuse, suggesting the nearest."""
    if not isinstance(name, str):
        raise InputError(
            f"Give {role or 'a column'} as the name of a column, not as {type(name).__name__}."
        )
    if name.strip() not in frame.columns:
        folded = {heading.casefold(): heading for heading in frame.columns}
        nearest = difflib.get_close_matches(name.casefold(), folded, n=1, cutoff=0.0)
        hint = f"Did you mean {folded[nearest[0]]!r}? " if nearest else ""
        if len(folded) == 1:
            hint = (
                "It has one column only: was the file read with the wrong sep=, or does it start "
                "with a title? "
            )
        elif 2 * sum(heading.startswith("unnamed: ") for heading in folded) >= len(folded):
            hint = (
                "Most columns have no name: if the file starts with a title, read it with "
                "skiprows=. "
            )
        raise InputError(
            f"{name!r}{f' ({role})' if role else ''} is not a column of the data. "
            f"{hint}The columns are {listing(frame.columns, 12)}."
        )
    found = frame[name.strip()]
    if isinstance(found, pd.DataFrame):
        raise InputError(
            f"The data has {found.shape[1]} columns called {name!r}. Rename or drop all but one."
        )
    return found


def unused_name(frame: pd.DataFrame, name: str) -> str:
    """A name for a column that the package adds: this one, with underscores after it if
    the user has it.
    """
    while name in frame.columns:
        name += "_"
    return name


def tidy_text(values: pd.Series) -> pd.Series:
    """Return the values as trimmed text, with blank cells missing."""
    text = (
        values.astype(object).astype("str").str.replace("\0", "").str.normalize("NFC").str.strip()
    )
    return text.mask(text == "")


def read_numbers(values: pd.Series) -> np.ndarray:
    """Return a column as floats, with NaN where it is missing.

    Text that is no number, and infinity, are refused.
    """
    values = _with_own_type(values)
    _refuse_dates(values)
    if _is_numeric(values):
        numbers = values.to_numpy(dtype=float, na_value=np.nan, copy=True)
    else:
        codes, distinct = pd.factorize(values)
        found = pd.Series(np.asarray(distinct, dtype=object), name=values.name).infer_objects()
        by_code = found.to_numpy(dtype=float) if _is_numeric(found) else _numbers_from_text(found)
        numbers = np.append(by_code, np.nan)[codes]
    if np.isinf(numbers).any():
        raise InputError(
            f"Column {values.name!r} is infinite (inf) in the rows "
            f"{listing(values.index[np.isinf(numbers)])}. Correct those values, or set them to "
            "missing."
        )
    if (numbers >= _STATA_FLOAT).any():
        is_missing_float = (numbers >= _STATA_FLOAT) & (numbers < 1.01 * _STATA_FLOAT)
        numbers[is_missing_float | (numbers >= _STATA_DOUBLE)] = np.nan
    return numbers


def _numbers_from_text(values: pd.Series) -> np.ndarray:
    # A figure copied from a paper has a true minus sign.
    text = tidy_text(values).str.replace("\u2212", "-")
    text = text.replace({r"(?i)^true$": "1", r"(?i)^false$": "0"}, regex=True)
    numbers = pd.to_numeric(text, errors="coerce").to_numpy(dtype=float, na_value=np.nan)
    unread = text[np.isnan(numbers) & text.notna().to_numpy()]
    if len(unread):
        raise InputError(
            f"Column {values.name!r} should hold numbers, but has the text "
            f"{listing(unread.unique())}. {_remedy(unread, text[~np.isnan(numbers)])}"
        )
    return numbers


def _remedy(unread: pd.Series, read: pd.Series) -> str:
    """How to turn this text into numbers.

    Advice on a comma is given only if the whole column bears it out.
    """
    is_mark = unread.str.casefold().isin(_MISSING_MARKS)
    if is_mark.all():
        return (
            "If that means missing, read the file with pd.read_csv(..., "
            f"na_values={unread.unique().tolist()})."
        )
    if not len(read) and not unread.str.contains(r"\d").any():
        return "Convert it first, for example with .map({'no': 0, 'yes': 1})."
    plain = "Write each as a plain number, such as 1250.5, or set it to missing."
    if not unread.str.contains(",").any():
        return plain
    figures = pd.concat([unread[~is_mark], read])
    styles = {
        "thousands=','": r"[-+]?(?:[1-9]\d{0,2}(?:,\d{3})+|\d*)(?:\.\d+)?",
        "decimal=','": r"[-+]?\d*(?:,\d+)?(?:[eE][-+]?\d+)?",
    }
    fitting = [keywords for keywords, style in styles.items() if figures.str.fullmatch(style).all()]
    if len(fitting) == 2:
        return (
            "The comma could separate thousands or decimals. Read the file with pd.read_csv(..., "
            "thousands=',') if '1,250' is 1250, or with decimal=',' if it is 1.25."
        )
    if (
        not fitting
        and figures.str.fullmatch(r"[-+]?(?:[1-9]\d{0,2}(?:\.\d{3})+|\d*)(?:,\d+)?").all()
    ):
        fitting = ["thousands='.', decimal=','"]
    return f"Read the file with pd.read_csv(..., {fitting[0]})." if fitting else plain


def read_labels(values: pd.Series, *, keep_marks: bool = False, as_typed: bool = False) -> Grouping:
    """Return a column as groups in sorted order, whatever its dtype. Two spellings of one label are
    refused.

    Marks such as "." are missing values, unless `keep_marks`. "3.0" joins "3", unless `as_typed`.
    """
    name = str(values.name)
    values = _with_own_type(values)
    if isinstance(values.dtype, np.dtype) and values.dtype.kind in "biuf":
        codes, numbers = pd.factorize(values.to_numpy(), sort=True)
        return Grouping(name, codes, _whole_if_possible(numbers))
    codes, distinct = pd.factorize(values)
    found = _with_own_type(pd.Series(np.asarray(distinct, dtype=object))).infer_objects()
    if _is_text(found):
        # Where files were stacked, one label can be both the number 1.0 and the text "1".
        found = tidy_text(found.map(_without_decimal) if found.dtype == object else found)
        if not keep_marks:
            found = found.mask(_marks_missing(found))
        if not as_typed:
            whole = found.str.replace(r"^(-?\d+)\.0{1,2}$", r"\1", regex=True)
            found = whole.where(whole.isin(found), found)
        _refuse_spellings(name, found, distinct, as_typed)
        labels = np.unique(np.array(found.dropna().tolist(), dtype=str))
        numbers = pd.to_numeric(labels.astype(object), errors="coerce")
        labels = labels[np.argsort(numbers, kind="stable")]
    else:
        found = pd.Series(_whole_if_possible(found.to_numpy()))
        labels = np.sort(found.to_numpy())
        if labels.dtype == object:
            # Intervals, periods and zoned times keep their order, as text that a file can hold.
            labels = labels.astype(str)
            found = pd.Series(found.to_numpy().astype(str))
    renumbered = np.append(pd.Index(labels).get_indexer(pd.Index(found)), -1)
    return Grouping(name, renumbered[codes], labels)


def read_covariate(values: pd.Series) -> np.ndarray | Grouping:
    """Return a covariate as numbers or as categories.

    Numbers that were read as text never become categories.
    """
    values = _with_own_type(values)
    if isinstance(values.dtype, pd.CategoricalDtype):
        _refuse_labelled_numbers(values)
        return read_labels(values)
    if _is_text(values):
        text = pd.Series(
            tidy_text(pd.Series(values.dropna().unique())).dropna().unique(), dtype="str"
        )
        text = text[~text.str.casefold().isin(_MISSING_MARKS)]
        if 2 * are_dates(text).sum() > len(text):
            raise _holds_dates(values)
        is_number_like = text.map(_is_number_like).astype(bool)
        numeric = pd.to_numeric(text, errors="coerce").notna() | is_number_like
        if len(text) and numeric.mean() <= 0.5:
            return read_labels(values)
    return read_numbers(values)


def read_values(values: pd.Series) -> np.ndarray | pd.Series:
    """Return a column as a call in a formula sees it: numbers as an array, and text as
    text, even if it is digits.
    """
    values = _with_own_type(values)
    _refuse_dates(values)
    categories = values.cat.categories if isinstance(values.dtype, pd.CategoricalDtype) else None
    if _is_numeric(values if categories is None else categories):
        return read_numbers(values)
    groups = read_labels(values, as_typed=True)
    text = pd.Categorical.from_codes(groups.codes, pd.Index(groups.labels).astype(str))
    if categories is not None and values.cat.ordered:
        in_order = tidy_text(
            pd.Series([_without_decimal(label) for label in categories], dtype=object)
        )
        text = text.set_categories(in_order.dropna().unique(), ordered=True)
    return pd.Series(text, name=values.name)


def is_missing(values: pd.Series) -> np.ndarray:
    """Mark the rows that have no value: empty, blank, or a mark such as "."."""
    values = _with_own_type(values)
    if _is_numeric(values):
        return np.isnan(read_numbers(values))
    return read_labels(values, as_typed=True).codes < 0


def label_text(label: object) -> str:
    """A label as text, the same whichever dtype held it."""
    if isinstance(label, np.datetime64):
        return str(pd.Timestamp(label))
    if isinstance(label, float | np.floating):
        return f"{float(str(label)):.15g}"
    return str(label)


def label_positions(labels: Iterable[object], among: Iterable[object]) -> np.ndarray:
    """The position of each label among others, or -1. The labels 3, "3" and "3.0" are one."""
    known = [label_text(label).strip() for label in among]
    position = {text.removesuffix(".0"): at for at, text in enumerate(known)}
    position |= {text: at for at, text in enumerate(known)}
    wanted = [label_text(label).strip() for label in labels]
    return np.array(
        [position.get(text, position.get(text.removesuffix(".0"), -1)) for text in wanted],
        dtype=int,
    )


def row_positions(values: pd.Series, among: Iterable[object], *, missing: int = -1) -> np.ndarray:
    """The position of each row's label among others, or -1; and `missing` where it has none."""
    found = read_labels(values)
    return np.append(label_positions(found.labels, among=among), missing)[found.codes]


def _with_own_type(values: pd.Series) -> pd.Series:
    """Give Python's numbers and dates their pandas dtype, and make Stata's missing
    values missing.
    """
    if isinstance(values.dtype, pd.CategoricalDtype):
        categories = values.cat.categories
        marks = (
            [label for label in categories if isinstance(label, StataMissingValue)]
            if _is_text(categories)
            else []
        )
        return values.cat.set_categories(categories.drop(marks).tolist()) if marks else values
    if values.dtype == object and types.infer_dtype(values).startswith("mixed"):
        values = values.mask(
            np.array([isinstance(value, StataMissingValue) for value in values], dtype=bool)
        )
    if values.dtype != object and not isinstance(values.dtype, pd.ArrowDtype):
        return values
    kind = types.infer_dtype(values)
    if kind == "date":
        return pd.to_datetime(values.astype(object)).dt.as_unit("us")
    if values.dtype != object or kind == "string":
        return values
    return values.astype("boolean") if kind == "boolean" else values.infer_objects()


def _refuse_dates(values: pd.Series) -> None:
    is_time = values.dtype == object and types.infer_dtype(values) in (
        "datetime",
        "time",
        "timedelta",
        "period",
    )
    if is_time or values.dtype.kind in "mM" or isinstance(values.dtype, pd.PeriodDtype):
        raise _holds_dates(values)


def _holds_dates(values: pd.Series) -> InputError:
    return InputError(
        f"Column {values.name!r} holds dates. For a trend, convert it to a number of days; for a "
        f"category of each date, write C({values.name})."
    )


def _refuse_labelled_numbers(values: pd.Series) -> None:
    """`pd.read_stata` makes an ordered Categorical of any column with value labels,
    even if only -99 has one.
    """
    categories = values.cat.categories.tolist()
    numbers = [label for label in categories if types.is_number(label) and not types.is_bool(label)]
    words = [label for label in categories if isinstance(label, str)]
    is_short_scale = len(numbers) <= 2 or all(
        label in range(_LONGEST_SCALE + 1) for label in numbers
    )
    if numbers and words:
        found = f"numbers mixed with the labels {listing(words, 4)}"
    elif values.cat.ordered and not is_short_scale:
        found = f"{len(numbers):,} numbers as ordered categories"
    else:
        return
    raise InputError(
        f"Column {values.name!r} has {found}, as a Stata column with labels on only some codes "
        "does. For the number, use pd.read_stata(..., convert_categoricals=False) and set codes "
        f"for missing values to NaN. For categories, write C({values.name})."
    )


def _marks_missing(text: pd.Series) -> pd.Series:
    """Among a column's distinct labels, mark those that stand for a missing value."""
    labels = set(text.dropna().tolist())
    marks = {label for label in labels if label.casefold() in _MISSING_MARKS}
    others = labels - marks
    if others and all(re.fullmatch("[A-Z]{2}", label) for label in others):
        # Among codes of countries or regions, NA is Namibia or North America.
        marks -= {"NA"}
    if "+" in others:
        marks -= {"-", "--"}
    return text.isin(marks)


def _whole_if_possible(labels: np.ndarray) -> np.ndarray:
    if labels.dtype.kind == "f" and (np.abs(labels) < 2**53).all() and (labels % 1 == 0).all():
        return labels.astype("int64")
    return labels.astype("int64") if labels.dtype.kind == "i" else labels


def _without_decimal(label: object) -> object:
    return (
        str(int(label)) if isinstance(label, float | np.floating) and label.is_integer() else label
    )


def _is_number_like(text: str) -> bool:
    return re.fullmatch(_NUMBER_LIKE, text) is not None


def _is_numeric(values: pd.Series | pd.Index) -> bool:
    return types.is_numeric_dtype(values.dtype) or values.dtype.kind == "b"


def _is_text(values: pd.Series | pd.Index) -> bool:
    return values.dtype == object or types.is_string_dtype(values.dtype)


def _folded(label: str, as_typed: bool) -> str:
    """What the spellings of one label have in common."""
    folded = " ".join(unicodedata.normalize("NFKC", label).casefold().split())
    folded = re.sub(r"(?<=\w)[.,;]$", "", folded.translate(_AS_ON_KEYBOARD))
    # A spreadsheet drops the zeros of "007" in some files and not in others.
    return folded if as_typed or not folded.isdigit() else folded.lstrip("0") or "0"


def _refuse_spellings(name: str, tidy: pd.Series, raw: Any, as_typed: bool) -> None:
    folded = {label: _folded(label, as_typed) for label in tidy.dropna().tolist()}
    counts = Counter(folded.values())
    if len(counts) < len(folded):
        clashing = [label for label, key in folded.items() if counts[key] > 1]
        spellings = np.asarray(raw, dtype=object)[tidy.isin(clashing).to_numpy()]
        raise InputError(
            f"Column {name!r} spells one label in several ways: {listing(spellings)}. Use one "
            f"spelling for each, with data[{name!r}].replace(...) or .str.strip().str.lower()."
        )
