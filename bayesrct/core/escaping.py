"""Write a user's text so that each kind of document shows it, and does not act on it."""

import datetime
import re
from collections.abc import Callable
from typing import Any

import pandas as pd
from pandas.api import types

Escape = Callable[[str], str]

_LATEX = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {"~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "\\": r"\textbackslash{}", "|": r"\textbar{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}"}
)
_STARTS_A_FORMULA = re.compile(r"\s*[-+=@]")
_SIGNED_NUMBER = re.compile(r"\s*[-+](?:[\d.,]*\d(?:[eE][-+]?\d+)?%?|inf)")


def for_latex(text: str) -> str:
    """Text for a cell of a LaTeX table."""
    text = _on_one_line(text).translate(_LATEX)
    # After a row's closing backslashes, LaTeX would read a leading bracket or star as an option.
    return "{}" + text if text.startswith(("[", "*")) else text


def for_markdown(text: str) -> str:
    """Text for a cell of a Markdown table."""
    return re.sub(r"([\\`*_\[\]<>|$&~])", r"\\\1", _on_one_line(text))


def for_csv(text: str) -> str:
    """Text that a spreadsheet will read as if it were typed. A leading apostrophe keeps it from being a formula."""
    is_formula = _STARTS_A_FORMULA.match(text) and not _SIGNED_NUMBER.fullmatch(text)
    return f"'{text}" if is_formula else text


def for_workbook(text: str) -> str:
    """Text for a workbook. Its cells have types, and pandas' writers make formulas only of these."""
    return f"'{text}" if text.startswith(("=", "{=")) else text


def escaped_for_export(
    table: pd.DataFrame, options: dict[str, Any], escape: Escape
) -> tuple[pd.DataFrame, dict[str, Any]]:
    """An escaped copy, and pandas' options with `columns` following their escaped names."""
    if options.get("columns") is not None:
        options = options | {"columns": [_escaped_label(name, escape) for name in options["columns"]]}
    return escaped(table, escape), options


def escaped(table: pd.DataFrame, escape: Escape) -> pd.DataFrame:
    """A plain copy with its cells, labels and their names escaped. Numbers and dates keep their types."""
    frame = pd.DataFrame(table, copy=True)
    for at, dtype in enumerate(frame.dtypes):
        if not types.is_numeric_dtype(dtype) and dtype.kind not in "mM":
            cells = [_escaped_cell(cell, escape) for cell in frame.iloc[:, at]]
            frame.isetitem(at, pd.array(cells, dtype=object))
    frame.index = _escaped_index(frame.index, escape)
    frame.columns = _escaped_index(frame.columns, escape)
    return frame


def _escaped_index(index: pd.Index, escape: Escape) -> pd.Index:
    names = [_escaped_cell(name, escape) for name in index.names]
    levels = []
    for level in range(index.nlevels):
        levels.append([_escaped_cell(label, escape) for label in index.get_level_values(level)])
    if index.nlevels == 1:
        return pd.Index(levels[0], name=names[0])
    return pd.MultiIndex.from_arrays(levels, names=names)


def _escaped_label(label: Any, escape: Escape) -> Any:
    if isinstance(label, tuple):
        return tuple(_escaped_cell(part, escape) for part in label)
    return _escaped_cell(label, escape)


def _escaped_cell(cell: Any, escape: Escape) -> Any:
    """Whatever is no number or date is printed as text, as an interval or a list of labels is."""
    is_missing = types.is_scalar(cell) and pd.isna(cell)
    if is_missing or types.is_number(cell) or types.is_bool(cell) or isinstance(cell, datetime.date):
        return cell
    return escape(str(cell))


def _on_one_line(text: str) -> str:
    return " ".join(text.split())
