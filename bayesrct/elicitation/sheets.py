"""Read a long or a wide sheet of stones into one row for each expert and bin."""

import re
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from bayesrct.core.errors import InputError, listing
from bayesrct.data.frame import (
    as_frame,
    column,
    is_missing,
    label_positions,
    read_labels,
    read_numbers,
    tidy_text,
)
from bayesrct.elicitation import numerals
from bayesrct.elicitation.about import read_about
from bayesrct.elicitation.headings import read_headings
from bayesrct.elicitation.panel import words

_LONG = ("lower", "upper", "stones")
_KNOWN = ("expert", "group", "about", *_LONG)
_QUESTIONS = ("outcome", "question")
# In any column, these mark a row of totals.
_TOTALS = ("total", "totals", "sum", "grand total")
# A name made of these words alone, with at least one of the first kind, is no person's and no
# bin's.
_SUMMARY_WORDS = {
    "total",
    "totals",
    "subtotal",
    "sum",
    "all",
    "overall",
    "pooled",
    "mean",
    "average",
    "avg",
    "median",
}
_FILLER_WORDS = {
    "grand",
    "sub",
    "of",
    "the",
    "row",
    "group",
    "panel",
    "expert",
    "experts",
    "stones",
}


def read_sheet(sheet: Any, outcome: Any = None) -> pd.DataFrame:
    """The columns `group`, `expert`, `name` (for messages), `lower`, `upper`, `stones` and `about`.

    Open ends are infinite.
    """
    frame = _without_totals(_with_known_columns(as_frame(sheet)))
    if outcome is not None:
        frame = _rows_about(outcome, frame)
    if frame.shape[1] == 1 and re.search(r"[;\t].*[;\t]", frame.columns[0]):
        raise InputError(
            f"The sheet has one column, {frame.columns[0]!r}. Read its file with the right sep=."
        )
    for name in frame.columns:
        if name.casefold() in _QUESTIONS:
            _refuse_several_outcomes(column(frame, name))
    rows = _read_long(frame) if frame.columns.isin(_LONG).any() else _read_wide(frame)
    return rows.assign(about=_about(frame))


def _about(frame: pd.DataFrame) -> str | None:
    """What the experts were asked about, if the sheet says."""
    if "about" not in frame.columns:
        return None
    given = [str(label).casefold() for label in read_labels(column(frame, "about")).labels]
    if len(given) > 1:
        raise InputError(
            f"Column 'about' has {listing(given)}, whose stones must not be pooled. Take one at a "
            "time."
        )
    return read_about(given[0]) if given else None


def _refuse_several_outcomes(values: pd.Series) -> None:
    outcomes = read_labels(values).labels
    if len(outcomes) > 1:
        raise InputError(
            f"Column {values.name!r} has {listing(outcomes)}, whose stones must not be pooled. "
            "Take one outcome at a time, as in rct.elicit(stones, "
            f"outcome={outcomes.tolist()[0]!r})."
        )


def _rows_about(outcome: Any, frame: pd.DataFrame) -> pd.DataFrame:
    headings = [name for name in frame.columns if name.casefold() in _QUESTIONS]
    if not headings:
        raise InputError(
            f"outcome={outcome!r} needs a column called 'outcome', which the sheet lacks."
        )
    outcomes = _labels(column(frame, headings[0]))
    is_wanted = label_positions(outcomes, among=[outcome]) == 0
    if not is_wanted.any():
        raise InputError(f"outcome={outcome!r} is not one of {listing(pd.unique(outcomes), 20)}.")
    return frame[is_wanted]


def _with_known_columns(frame: pd.DataFrame) -> pd.DataFrame:
    # A pivot or a groupby leaves these in the index.
    for level, heading in enumerate(frame.index.names):
        name = str(heading).strip().casefold()
        if name in _KNOWN and name not in frame.columns.str.casefold():
            frame = frame.assign(**{name: frame.index.get_level_values(level)})
    return frame.rename(columns=lambda name: name.casefold() if name.casefold() in _KNOWN else name)


def _without_totals(frame: pd.DataFrame) -> pd.DataFrame:
    """Drop the rows that say they are totals. Those that don't are found later, by their values."""
    is_total = np.zeros(len(frame), dtype=bool)
    text_columns = frame.reset_index(allow_duplicates=True).select_dtypes(exclude="number")
    for name, values in text_columns.items():
        says_total = tidy_text(values).str.casefold().isin(_TOTALS).to_numpy()
        if str(name).casefold() in (*_QUESTIONS, "units") and "expert" in frame.columns:
            # An expert may well be asked about an outcome that is called "total".
            is_total |= says_total & is_missing(column(frame, "expert"))
        elif name != "group":
            is_total |= says_total
    is_total |= [names_a_summary(name) for name in _names(frame)]
    if is_total.all():
        raise InputError("The sheet has a total, but no expert's stones.")
    return frame[~is_total]


def names_a_summary(name: Any) -> bool:
    """Whether a row or column of this name is taken for a total or an average, and left out."""
    found = set(words(name))
    return bool(found & _SUMMARY_WORDS) and found <= _SUMMARY_WORDS | _FILLER_WORDS


def _names(frame: pd.DataFrame) -> np.ndarray:
    """What the sheet calls each row: its `expert`, or else the distinct texts of its
    first column, or its index.
    """
    if "expert" in frame.columns:
        return column(frame, "expert").to_numpy()
    first = tidy_text(frame.iloc[:, 0])
    is_text = pd.to_numeric(first, errors="coerce").isna() & first.notna()
    if frame.columns[0] != "group" and is_text.all() and first.is_unique:
        return first.to_numpy()
    return frame.index.to_flat_index().to_numpy()


def _read_long(frame: pd.DataFrame) -> pd.DataFrame:
    experts = _labels(column(frame, "expert"))
    lower, upper = _read_edges(column(frame, "lower"), column(frame, "upper"))
    (stones,) = _read_stones([column(frame, "stones")])
    return pd.DataFrame(
        {
            "group": _groups(frame),
            "expert": experts,
            "name": experts,
            "lower": lower,
            "upper": upper,
            "stones": stones,
        }
    )


def _read_edges(lower: pd.Series, upper: pd.Series) -> tuple[np.ndarray, np.ndarray]:
    def read(decimal: str | None) -> tuple[np.ndarray, np.ndarray]:
        return _read_edge(lower, -np.inf, decimal), _read_edge(upper, np.inf, decimal)

    decimal = _decimal_mark([lower, upper])
    if decimal is None:
        # In "500" to "1.000", only one reading gives a bin.
        possible = [mark for mark in numerals.DECIMAL_MARKS if np.less(*read(mark)).all()]
        decimal = possible[0] if len(possible) == 1 else None
    return read(decimal)


def _read_edge(values: pd.Series, open_end: float, decimal: str | None) -> np.ndarray:
    is_open = pd.to_numeric(tidy_text(values), errors="coerce") == open_end
    edges = _read_cells(values.astype(object).mask(is_open), decimal)
    return np.where(np.isnan(edges), open_end, edges)


def _read_stones(columns: list[pd.Series]) -> list[np.ndarray]:
    decimal = _decimal_mark(columns)
    return [np.nan_to_num(_read_cells(values, decimal)) for values in columns]


def _decimal_mark(columns: list[pd.Series]) -> str | None:
    texts = []
    for values in columns:
        texts += [_numeral(cell) for cell in values if isinstance(cell, str)]
    return numerals.shown_decimal_mark(texts)


def _numeral(cell: str) -> str:
    return numerals.without_spaced_thousands(cell.strip()).replace("\u2212", "-")


def _read_cells(values: pd.Series, decimal: str | None) -> np.ndarray:
    """A column's numbers, of which some may be text with marks for thousands or decimals."""

    def read(cell: Any) -> Any:
        if not isinstance(cell, str):
            return cell
        text = _numeral(cell)
        readings = numerals.readings(text)
        if len(readings) < 2:
            return readings.pop() if readings else cell
        if decimal is None:
            raise InputError(
                f"Column {values.name!r} is ambiguous: {numerals.ambiguity(text)}. Convert it to "
                "numbers, for example with pd.read_csv(..., thousands='.', decimal=',')."
            )
        return numerals.read_numeral(text, decimal)

    return read_numbers(values.astype(object).map(read))


def _read_wide(frame: pd.DataFrame) -> pd.DataFrame:
    headings = [heading for heading in frame.columns if _heads_a_bin(frame, heading)]
    if not headings:
        raise InputError(
            "The sheet needs the columns expert, lower, upper and stones, or a column for each "
            "bin, headed like '<-10', '-10 to 0' or '50+'. Its columns are "
            f"{listing(frame.columns, 12)}."
        )
    if "expert" in frame.columns:
        experts = _labels(column(frame, "expert"))
    elif frame.index.is_unique:
        experts = frame.index.to_flat_index().to_numpy()
    else:
        experts = np.arange(len(frame))
    edges = _close_gaps(headings, np.array(read_headings(headings)))
    stones = np.column_stack(_read_stones([column(frame, heading) for heading in headings]))
    return pd.DataFrame(
        {
            "group": np.repeat(_groups(frame), len(headings)),
            "expert": np.repeat(experts, len(headings)),
            "name": np.repeat(_names(frame), len(headings)),
            "lower": np.tile(edges[:, 0], len(frame)),
            "upper": np.tile(edges[:, 1], len(frame)),
            "stones": stones.ravel(),
        }
    )


def _heads_a_bin(frame: pd.DataFrame, heading: str) -> bool:
    """Columns of text and of totals are passed over.

    Other numbers may be stones, so they are never dropped unasked.
    """
    if heading in ("expert", "group") or names_a_summary(heading):
        return False
    values = tidy_text(column(frame, heading)).dropna()
    if re.fullmatch(r"Unnamed: \d+|", heading):
        if values.empty or heading == frame.columns[0]:
            return False
        raise InputError(
            f"Column {heading!r} has no heading. If the sheet starts with a title, skip those rows."
        )
    if re.search(r"\d", heading):
        return True
    if any(numerals.readings(_numeral(cell)) for cell in values):
        raise InputError(
            f"Column {heading!r} holds numbers, but its heading is no bin. If they are stones, "
            "head it like '<0' or '0 to 5'; if they name the experts, call it 'expert'; if they "
            "are totals or anything else, drop it."
        )
    return False


def _close_gaps(headings: list[str], edges: np.ndarray) -> np.ndarray:
    """Join bins headed `0-4.9`, `5-9.9`.

    Under `0-4`, `5-9` the edge could lie anywhere from 4 to 5.
    """
    order = np.argsort(edges[:, 0], kind="stable")
    narrowest = np.diff(edges).min()
    for this, following in pairwise(order):
        gap = edges[following, 0] - edges[this, 1]
        pair = f"The headings {headings[this]!r} and {headings[following]!r}"
        rounding = 1e-9 * min(narrowest, abs(edges[following, 0]))
        if gap < -rounding or gap == -np.inf:
            raise InputError(
                f"{pair} overlap. Each value must belong to one bin; drop any column of totals."
            )
        if 0 < gap <= 0.05 * narrowest:
            edges[this, 1] = edges[following, 0]
        elif 0 < gap < 0.4 * narrowest:
            raise InputError(
                f"{pair} are ambiguous: the edge between them could lie anywhere from "
                f"{edges[this, 1]:g} to {edges[following, 0]:g}. Give neighbouring bins the same "
                "edge, like '0 to 5' and '5 to 10'."
            )
    return edges


def _groups(frame: pd.DataFrame) -> np.ndarray:
    return (
        _labels(column(frame, "group")) if "group" in frame.columns else np.full(len(frame), "all")
    )


def _labels(values: pd.Series) -> np.ndarray:
    found = read_labels(values)
    if (found.codes < 0).any():
        raise InputError(
            f"Column {values.name!r} is blank in the rows "
            f"{listing(values.index[found.codes < 0])}. Fill it in on every row; if the cells "
            "were merged, .ffill() does that."
        )
    # A slip in a name would quietly count one expert twice.
    bare = pd.Series(found.labels).astype("str").str.normalize("NFKC").str.rstrip(".,;")
    alike = bare.duplicated(keep=False).to_numpy()
    if alike.any():
        raise InputError(
            f"Column {values.name!r} spells one name in several ways: "
            f"{listing(found.labels[alike])}."
        )
    return found.labels[found.codes]
