"""Tables for screens, papers and spreadsheets, in which users' labels stay text."""

import datetime
import html
import textwrap
from collections.abc import Callable
from typing import Any

import pandas as pd
import xarray as xr
from pandas.api import types

from bayesrct.core import escaping
from bayesrct.core.keywords import checks_keywords

Escape = Callable[[str], str]

_NO_MATHJAX = "tex2jax_ignore mathjax_ignore"


class Table(pd.DataFrame):
    """A DataFrame that prints `attrs["notes"]` beneath it, and whose text stays text in every export."""

    @property
    def _constructor(self) -> type["Table"]:
        return Table

    @property
    def _constructor_sliced(self) -> type["TableColumn"]:
        return TableColumn

    def __repr__(self) -> str:
        text = self.to_string(na_rep="", float_format=format_number)
        notes = [textwrap.fill(note, 110, subsequent_indent="  ") for note in self.attrs.get("notes", [])]
        return "\n".join([text, "", *notes]) if notes else text

    def _repr_html_(self) -> str:
        notes = "".join(f"<p>{html.escape(note)}</p>" for note in self.attrs.get("notes", []))
        return f'<div class="{_NO_MATHJAX}">{self.to_html()}{notes}</div>'

    def to_html(self, *args: Any, **options: Any) -> Any:  # type: ignore[override]
        """pandas' `to_html`, with classes that keep MathJax from reading a label's dollar signs."""
        defaults: dict[str, Any] = {"na_rep": "", "float_format": format_number, "classes": _NO_MATHJAX}
        return super().to_html(*args, **defaults | options)

    def to_latex(self, *args: Any, **options: Any) -> Any:  # type: ignore[override]
        """pandas' `to_latex`, with all text escaped. It needs LaTeX's booktabs package."""
        options = {"na_rep": "", "float_format": format_number} | options | {"escape": False}
        return _export(self, "to_latex", escaping.for_latex, args, options)

    def to_markdown(self, *args: Any, **options: Any) -> Any:  # type: ignore[override]
        """pandas' `to_markdown`, with all text escaped, and a column for each level of the index."""
        frame = _escaped(self, escaping.for_markdown)
        if frame.columns.nlevels > 1:
            frame.columns = pd.Index([", ".join(map(str, labels)) for labels in frame.columns])
        label_columns = 0
        if options.pop("index", True):
            label_columns = frame.index.nlevels
            names = ["" if name is None else name for name in frame.index.names]
            frame = frame.reset_index(names=names, allow_duplicates=True)
            # A label that is a number, such as a threshold of 1234.5, is never rounded.
            for at in range(label_columns):
                frame.isetitem(at, frame.iloc[:, at].astype(object).map(str).array)

        if "floatfmt" in options:
            # Otherwise tabulate would print the label "007" as 7.
            is_number = [types.is_numeric_dtype(dtype) for dtype in frame.dtypes]
            defaults: dict[str, Any] = {"disable_numparse": [at for at, number in enumerate(is_number) if not number]}
        else:
            frame = frame.astype(object).map(_markdown_cell)
            align = ["left"] * label_columns + ["right"] * self.shape[1]
            defaults = {"disable_numparse": True, "colalign": align}
        return frame.astype(object).to_markdown(*args, index=False, **defaults | options)

    def to_csv(self, *args: Any, **options: Any) -> Any:  # type: ignore[override]
        """pandas' `to_csv`, with an apostrophe before any text that a spreadsheet would take for a formula."""
        return _export(self, "to_csv", escaping.for_csv, args, options)

    def to_clipboard(self, *args: Any, **options: Any) -> Any:  # type: ignore[override, misc]
        """pandas' `to_clipboard`, with the apostrophes of `to_csv`."""
        return _export(self, "to_clipboard", escaping.for_csv, args, options)

    def to_excel(self, *args: Any, **options: Any) -> Any:  # type: ignore[override, misc]
        """pandas' `to_excel`, with an apostrophe before any text that would be written as a formula."""
        return _export(self, "to_excel", escaping.for_workbook, args, options)


class TableColumn(pd.Series):
    """One column or row of a `Table`, which exports as a table does."""

    @property
    def _constructor(self) -> type["TableColumn"]:
        return TableColumn

    @property
    def _constructor_expanddim(self) -> type[Table]:
        return Table

    # pandas' own `to_markdown` goes through `to_frame`, and these do not.
    def to_latex(self, *args: Any, **options: Any) -> Any:  # type: ignore[override]
        """As `Table.to_latex`."""
        return self.to_frame().to_latex(*args, **options)

    def to_csv(self, *args: Any, **options: Any) -> Any:  # type: ignore[override]
        """As `Table.to_csv`."""
        return self.to_frame().to_csv(*args, **options)

    def to_clipboard(self, *args: Any, **options: Any) -> Any:  # type: ignore[override, misc]
        """As `Table.to_clipboard`."""
        return self.to_frame().to_clipboard(*args, **options)

    def to_excel(self, *args: Any, **options: Any) -> Any:  # type: ignore[override, misc]
        """As `Table.to_excel`."""
        return self.to_frame().to_excel(*args, **options)


@checks_keywords
def as_table(result: pd.DataFrame | pd.Series | xr.Dataset | xr.DataArray) -> Table:
    """Any result as a DataFrame whose labels stay text in Markdown, LaTeX, HTML, CSV, Excel and the clipboard."""
    if isinstance(result, xr.DataArray) and result.ndim == 2:
        return Table(result.to_pandas())
    if isinstance(result, xr.DataArray):
        result = result.to_dataset(name=result.name or "value")
    if isinstance(result, xr.Dataset):
        result = result.reset_coords(drop=True)
        return Table(result.to_dataframe() if result.dims else result.expand_dims("row").to_dataframe())
    table = Table(result)
    table.attrs = result.attrs
    return table


def format_number(value: float) -> str:
    """Four significant digits, without exponents at the sizes that papers print."""
    return f"{value:,.0f}" if 1e3 <= abs(value) < 1e15 else f"{value:.4g}"


def _export(table: Table, method: str, escape: Escape, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
    """Call pandas' method on an escaped copy. Options that name columns must follow their escaped names."""
    if options.get("columns") is not None:
        options["columns"] = [_escaped_label(name, escape) for name in options["columns"]]
    if isinstance(options.get("formatters"), dict):
        options["formatters"] = {_escaped_label(name, escape): show for name, show in options["formatters"].items()}
    return getattr(_escaped(table, escape), method)(*args, **options)


def _escaped(table: Table, escape: Escape) -> pd.DataFrame:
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
    levels = [
        [_escaped_cell(label, escape) for label in index.get_level_values(level)] for level in range(index.nlevels)
    ]
    return pd.MultiIndex.from_arrays(levels, names=names) if index.nlevels > 1 else pd.Index(levels[0], name=names[0])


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


def _markdown_cell(cell: Any) -> str:
    if pd.isna(cell):
        return ""
    return format_number(cell) if isinstance(cell, float) else str(cell)
