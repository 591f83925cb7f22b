"""Lay a table out for a document or a spreadsheet. pandas then writes it."""

import itertools
import re
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

from bayesrct.core import escaping
from bayesrct.core.decimals import NO_NUMBER, as_text, decimals_of, format_number, has_panels
from bayesrct.core.headings import with_labels
from bayesrct.core.panels import with_panels

# The index of a table made from single numbers, which has no label to show.
ONLY_ROW = "row"
# With any of these options, the user says how numbers are written.
_NUMBER_OPTIONS = ("float_format", "formatters", "floatfmt", "decimal")
_WIDEST_COLUMN = 50
_TABLE_STYLE = "border-collapse: collapse; border-top: 2px solid"
_PADDING = "padding: 0.15em 0.6em"


def laid_out(
    table: pd.DataFrame,
    options: dict[str, Any],
    escape: escaping.Escape,
    *,
    on_screen: bool = False,
) -> tuple[pd.DataFrame, dict[str, Any]]:
    """A plain frame of what a document shows, and pandas' options for it.

    Its `attrs["is_number"]` marks the columns of numbers, and `attrs["parts"]` says what each row
    of panels is.
    """
    options = dict(options)
    table = _chosen_columns(table, options.pop("columns", None))
    if not on_screen and table.index.name == ONLY_ROW and len(table) == 1:
        options.setdefault("index", False)
    is_number = np.array([types.is_numeric_dtype(dtype) for dtype in table.dtypes], dtype=bool)
    is_number |= (decimals_of(table) != NO_NUMBER).any(axis=0)
    if any(options.get(name) is not None for name in _NUMBER_OPTIONS):
        defaults: dict[str, Any] = {"na_rep": "", "float_format": format_number}
        options = defaults | options
        shown = table
    else:
        shown = pd.DataFrame(
            as_text(table, options.get("na_rep", "")), table.index, table.columns, dtype=object
        )
        shown.attrs = table.attrs
        if not on_screen:
            shown = _with_errors_beneath(shown)
    is_shown = table.columns.isin(shown.columns)
    is_number = is_number[is_shown]
    if types.is_list_like(options.get("header")) and len(options["header"]) == len(is_shown):
        options["header"] = list(itertools.compress(options["header"], is_shown))

    frame = with_labels(shown, headings=not on_screen)
    parts: list[str] = []
    if has_panels(table) and shown is not table and not on_screen:
        frame, parts = with_panels(frame, table.index)
    # As text, a label such as a threshold of 1234.5 is never rounded.
    frame = escaping.escaped(frame.rename(index=str, columns=str), escape)
    for name in ("formatters", "col_space"):
        if isinstance(options.get(name), dict):
            pairs = zip(shown.columns, frame.columns, strict=True)
            options[name] = {
                heading: options[name][own] for own, heading in pairs if own in options[name]
            }
    frame.attrs = {"is_number": is_number.tolist(), "parts": parts}
    return frame, options


def notes_paragraph(table: pd.DataFrame) -> str:
    """The notes as a paper prints them, or "" if there are none."""
    notes = table.attrs.get("notes", [])
    return f"Notes: {' '.join(map(str, notes))}" if notes else ""


def with_one_heading_row(frame: pd.DataFrame) -> pd.DataFrame:
    """Join the levels of the columns' labels."""
    if frame.columns.nlevels == 1:
        return frame
    return frame.set_axis([", ".join(map(str, labels)) for labels in frame.columns], axis="columns")


def with_name_in_corner(frame: pd.DataFrame, options: dict[str, Any]) -> pd.DataFrame:
    """Put the name of the rows in line with the headings. pandas would give it a line
    of its own.
    """
    if frame.index.nlevels > 1 or frame.columns.names != [None] or not options.get("index", True):
        return frame
    return frame.set_axis(frame.columns.rename(frame.index.name), axis="columns").rename_axis(None)


def styled(html: str) -> str:
    """Rules and alignment for pandas' HTML, written into each tag so that they survive pasting."""
    html = html.replace("<table", f'<table style="{_TABLE_STYLE}"', 1)
    head, tag, body = html.partition("<tbody>")
    head = head.replace("<thead>", '<thead style="border-bottom: 1px solid">')
    head = head.replace("<th>", f'<th style="{_PADDING}">')
    body = re.sub(
        "<th(?=[ >])", f'<th style="{_PADDING}; text-align: left; font-weight: normal"', body
    )
    return head + tag + body.replace("<td>", f'<td style="{_PADDING}; text-align: right">')


def fitted_to_page(latex: str) -> str:
    """Centre a floating table, and shrink one that is wider than the text.

    Without graphicx it keeps its size.
    """
    if not latex.startswith(r"\begin{table}"):
        return latex
    opening = (
        "\\smallskip\n"
        "\\providecommand{\\resizebox}[3]{#3}\n"
        "{\\centering\\resizebox{\\ifdim\\width>\\linewidth\\linewidth\\else\\width\\fi}{!}{%\n"
    )
    latex = latex.replace(r"\begin{tabular}", opening + r"\begin{tabular}", 1)
    return latex.replace("\\end{tabular}\n", "\\end{tabular}}\\par}\n", 1)


def write_sheet(table: pd.DataFrame, writer: pd.ExcelWriter, options: dict[str, Any]) -> None:
    """Write a table and its notes to a workbook. Each number has a cell of its own."""
    defaults: dict[str, Any] = {
        "sheet_name": "Sheet1",
        "startrow": 0,
        "startcol": 0,
        "index": True,
        "header": True,
    }
    options = defaults | escaping.escaped_options(options, escaping.for_workbook)
    table = _chosen_columns(table, options.pop("columns", None))
    frame = escaping.escaped(
        with_one_heading_row(with_labels(table, headings=True)), escaping.for_workbook
    )
    frame.to_excel(writer, **options)
    first_row = options["startrow"] + (options["header"] is not False)
    first_column = options["startcol"] + (frame.index.nlevels if options["index"] else 0)

    notes = pd.DataFrame(
        [escaping.for_workbook(str(note)) for note in table.attrs.get("notes", [])]
    )
    if len(notes):
        place = {"sheet_name": options["sheet_name"], "startcol": options["startcol"]}
        notes.to_excel(
            writer, header=False, index=False, startrow=first_row + len(frame) + 1, **place
        )
    if writer.engine == "openpyxl":
        sheet = writer.sheets[options["sheet_name"]]
        _widen_columns(
            sheet,
            rows=range(options["startrow"], first_row + len(frame)),
            start=options["startcol"],
        )
        if options.get("float_format") is None:
            _show_decimals(sheet, decimals_of(table), first_row, first_column)


def _chosen_columns(table: pd.DataFrame, columns: Any) -> pd.DataFrame:
    return table if columns is None else table[list(columns)]


def _with_errors_beneath(text: pd.DataFrame) -> pd.DataFrame:
    """Move each standard error, in parentheses, and each interval, in brackets, to a
    line below its estimate.
    """
    beneath = {}
    for name, others in text.attrs.get("beneath", {}).items():
        if all(one in text.columns for one in (name, *others)):
            beneath[name] = others
    # Under two levels of headings, as after `unstack`, a name stands for several columns.
    if not beneath or not text.columns.is_unique or text.columns.nlevels > 1:
        return text
    upper = text.drop(columns=[other for others in beneath.values() for other in others])
    lower = pd.DataFrame("", upper.index, upper.columns, dtype=object)
    for name, others in beneath.items():
        pattern = "({})" if len(others) == 1 else "[{}, {}]"
        lower[name] = [
            pattern.format(*cells) if all(cells) else "" for cells in text[list(others)].to_numpy()
        ]

    cells = np.stack([upper.to_numpy(), lower.to_numpy()], axis=1).reshape(
        2 * len(upper), upper.shape[1]
    )
    labels = upper.index.to_frame().astype(object).iloc[np.arange(len(upper)).repeat(2)]
    labels.iloc[1::2] = ""
    index = pd.MultiIndex.from_frame(labels, names=upper.index.names)
    stacked = pd.DataFrame(
        cells, index if index.nlevels > 1 else index.get_level_values(0), upper.columns
    )
    stacked.attrs = text.attrs
    return stacked


def _widen_columns(sheet: Any, rows: range, start: int) -> None:
    from openpyxl.utils import get_column_letter

    for cells in sheet.iter_cols(min_col=start + 1, min_row=rows.start + 1, max_row=rows.stop):
        longest = max((len(cell.value) for cell in cells if isinstance(cell.value, str)), default=0)
        dimensions = sheet.column_dimensions[get_column_letter(cells[0].column)]
        dimensions.width = max(dimensions.width, min(longest + 2, _WIDEST_COLUMN))


def _show_decimals(sheet: Any, decimals: np.ndarray, first_row: int, first_column: int) -> None:
    for row, column in np.argwhere(decimals != NO_NUMBER).tolist():
        cell = sheet.cell(first_row + row + 1, first_column + column + 1)
        cell.number_format = f"#,##0.{'0' * decimals[row, column]}".removesuffix(".")
