"""Tables for screens, papers and spreadsheets, in which users' labels stay text."""

import html
import numbers
import re
import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
import xarray as xr
from pandas.api import types

from bayesrct.core import escaping
from bayesrct.core.decimals import format_number as format_number
from bayesrct.core.decimals import has_panels
from bayesrct.core.errors import InputError
from bayesrct.core.headings import with_labels
from bayesrct.core.keywords import checks_keywords
from bayesrct.core.panels import html_of_panels, latex_of_panels
from bayesrct.core.table_layout import (
    ONLY_ROW,
    fitted_to_page,
    laid_out,
    notes_paragraph,
    styled,
    with_name_in_corner,
    with_one_heading_row,
    write_sheet,
)
from bayesrct.core.words import read_labels

_NO_MATHJAX = "tex2jax_ignore mathjax_ignore"


class Table(pd.DataFrame):
    """A DataFrame that is ready to paste, and whose text stays text in every export.

    Programs index it by its own names. LaTeX, HTML, Markdown and Excel show readable labels, fixed
    decimals and notes. These follow `attrs`: "notes" is a list, "labels" has the user's label for
    any name, "decimals" is a number, and "beneath" has, for a column, its error or the two ends of
    its interval, which are printed in the line below it. "variables" lists names whose label is
    that of the user's variable, and not of the column that is spelt like it.
    """

    @property
    def _constructor(self) -> type["Table"]:
        return Table

    @property
    def _constructor_sliced(self) -> type["TableColumn"]:
        return TableColumn

    def __repr__(self) -> str:
        text = with_labels(self, headings=False).to_string(na_rep="", float_format=format_number)
        notes = [
            textwrap.fill(note, 110, subsequent_indent="  ") for note in self.attrs.get("notes", [])
        ]
        return "\n".join([text, "", *notes]) if notes else text

    def _repr_html_(self) -> str:
        if has_panels(self):
            return self.to_html()
        # On the screen, columns keep the names by which they are indexed.
        frame, _ = laid_out(self, {}, str, on_screen=True)
        notes = "".join(f"<p>{html.escape(note)}</p>" for note in self.attrs.get("notes", []))
        return f'<div class="{_NO_MATHJAX}">{frame.to_html()}{notes}</div>'

    def to_html(self, buf: Any = None, *, encoding: str | None = None, **options: Any) -> Any:  # type: ignore[override]
        """pandas' `to_html`, with the notes as its last row.

        Its classes keep MathJax from reading dollar signs.
        """
        frame, options = laid_out(self, options, str)
        defaults: dict[str, Any] = {"classes": _NO_MATHJAX, "border": 0}
        text = styled(with_name_in_corner(frame, options).to_html(**defaults | options))
        text = html_of_panels(text, frame.attrs["parts"])
        if notes := notes_paragraph(self):
            width = frame.shape[1] + frame.index.nlevels * options.get("index", True)
            # With no width of its own, a long note does not widen the table.
            style = "text-align: left; border-top: 2px solid; max-width: 0"
            row = (
                f'<tr><td colspan="{width}" '
                f'style="{style}"><small>{html.escape(notes)}</small></td></tr>'
            )
            text = f"{text.removesuffix('</table>')}  <tfoot>{row}</tfoot>\n</table>"
        return _write(text, buf, encoding)

    def to_latex(self, buf: Any = None, *, encoding: str | None = None, **options: Any) -> Any:  # type: ignore[override]
        """pandas' `to_latex`, with all text escaped and the notes beneath. It needs LaTeX's
        booktabs package.

        With a `caption` the table is centred and, if graphicx is loaded, made small enough for the
        page.
        With ``escape=False``, a `caption`, a `header` and what a format writes are LaTeX of your
        own, left as written.
        """
        if re.search(r"[%#\\{}~]", options.get("label") or ""):
            raise InputError(
                f"label={options['label']!r} is a key for \\ref, and can't hold any of % # \\ {{ "
                "} ~."
            )
        frame, options = laid_out(self, options, escaping.for_latex)
        if options.get("escape") is not False:
            options = escaping.latex_options(options)
        parts = frame.attrs["parts"]
        labels = "l" * frame.index.nlevels if options.get("index", True) else ""
        of_numbers = "c" if parts else "r"
        of_columns = "".join(
            of_numbers if is_number else "l" for is_number in frame.attrs["is_number"]
        )
        alignment = labels + of_columns
        defaults: dict[str, Any] = {
            "column_format": alignment,
            "multirow": False,
            "multicolumn_format": "c",
        }
        options = defaults | options | {"escape": False}
        if types.is_list_like(options.get("header")):
            # pandas would read the braces of LaTeX in these as fields to fill in.
            options["header"] = [
                str(label).replace("{", "{{").replace("}", "}}") for label in options["header"]
            ]
        text = with_name_in_corner(frame, options).to_latex(buf=None, **options)
        text = fitted_to_page(latex_of_panels(text, parts))
        if notes := notes_paragraph(self):
            paragraph = (
                f"\\par\\smallskip\n{{\\footnotesize\\noindent {escaping.for_latex(notes)}\\par}}\n"
            )
            # With a caption the table floats, and its notes must float with it.
            body = text.removesuffix("\\end{table}\n")
            text = body + paragraph + text[len(body) :]
        return _write(text, buf, encoding)

    def to_markdown(self, buf: Any = None, *, mode: str = "wt", **options: Any) -> Any:  # type: ignore[override]
        """pandas' `to_markdown`, with all text escaped, a column for each level of the
        index, and the notes beneath.
        """
        frame, options = laid_out(self, options, escaping.for_markdown)
        options = escaping.escaped_options(options, escaping.for_markdown)
        is_number = frame.attrs["is_number"]
        frame = with_one_heading_row(frame)
        if options.pop("index", True):
            is_number = [False] * frame.index.nlevels + is_number
            names = ["" if name is None else name for name in frame.index.names]
            frame = frame.reset_index(names=names, allow_duplicates=True)
        # Otherwise tabulate would print the label "007" as 7.
        is_text = [not types.is_numeric_dtype(dtype) for dtype in frame.dtypes]
        defaults: dict[str, Any] = {
            "disable_numparse": [at for at, text in enumerate(is_text) if text],
            "colalign": ["right" if number else "left" for number in is_number],
        }
        options.pop("na_rep", None)
        options.pop("float_format", None)
        text = frame.astype(object).to_markdown(
            index=False, **(defaults if len(frame) else {}) | options
        )
        if notes := notes_paragraph(self):
            text += f"\n\n{escaping.for_markdown(notes)}"
        return _write(text, buf, encoding=None, mode=mode)

    def to_csv(self, *args: Any, **options: Any) -> Any:  # type: ignore[override]
        """pandas' `to_csv`, for programs: with the table's own names, all its digits, and no notes.

        Text that a spreadsheet would take for a formula gets an apostrophe before it.
        """
        frame, options = escaping.escaped_for_export(self, options, escaping.for_csv)
        return frame.to_csv(*args, **options)

    def to_clipboard(self, *args: Any, **options: Any) -> Any:  # type: ignore[override, misc]
        """pandas' `to_clipboard`, with the apostrophes of `to_csv`."""
        frame, options = escaping.escaped_for_export(self, options, escaping.for_csv)
        return frame.to_clipboard(*args, **options)

    def to_excel(self, excel_writer: Any, **options: Any) -> None:  # type: ignore[override, misc]
        """pandas' `to_excel`, with the notes beneath.

        Numbers keep all their digits, and show fixed decimals.
        """
        if isinstance(excel_writer, pd.ExcelWriter):
            write_sheet(self, excel_writer, options)
            return
        of_writer = {
            name: options.pop(name)
            for name in ("storage_options", "engine_kwargs")
            if name in options
        }
        with pd.ExcelWriter(
            excel_writer, engine=options.pop("engine", "openpyxl"), **of_writer
        ) as writer:
            write_sheet(self, writer, options)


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
def as_table(
    result: pd.DataFrame | pd.Series | xr.Dataset | xr.DataArray,
    *,
    labels: Mapping[Any, str] | None = None,
    decimals: int | None = None,
    notes: str | Sequence[str] | None = None,
) -> Table:
    """Turn any result into a table that is ready to paste.

    Parameters
    ----------
    result : DataFrame, Series, Dataset or DataArray
        A Dataset gives a column for each variable. A DataArray with two dimensions gives rows by
        columns.
    labels : dict, optional
        What to show for any row, column, covariate or arm, by its name. The table is still indexed
        by the names.
    decimals : int, optional
        For every number but counts and probabilities. By default, enough to show each standard
        error.
    notes : str or list of str, optional
        To print beneath the table, in place of its own. ``[]`` prints none.

    Returns
    -------
    Table
        A DataFrame. Its `to_latex`, `to_html`, `to_markdown` and `to_excel` show readable labels,
        fixed decimals and the notes. Labels stay text in those, in CSV and in the clipboard.

    Examples
    --------
    >>> effects = pd.Series({"both": 0.25, "cash": 0.1}, name="effect")
    >>> print(rct.as_table(effects, labels={"both": "Cash & training"}).to_latex())
    \\begin{tabular}{lr}
    ...
    Cash \\& training & 0.25 \\\\
    cash & 0.10 \\\\
    ...
    """
    table = _as_frame(result)
    table.attrs = dict(result.attrs)
    if isinstance(table.attrs.get("notes"), str):
        table.attrs["notes"] = [table.attrs["notes"]]
    if labels is not None:
        table.attrs["labels"] = table.attrs.get("labels", {}) | read_labels(labels)
    if decimals is not None:
        if not isinstance(decimals, numbers.Integral) or not 0 <= int(decimals) <= 15:
            raise InputError(f"decimals= must be a whole number from 0 to 15, not {decimals!r}.")
        table.attrs["decimals"] = int(decimals)
    if notes is not None:
        table.attrs["notes"] = [notes] if isinstance(notes, str) else [str(note) for note in notes]
    return table


def labels_of(data: Any, labels: Mapping[Any, str] | None) -> dict[Any, str]:
    """The labels of a frame's variables, kept in `attrs["variable_labels"]`, and over
    them those of `labels=`.
    """
    of_frame = getattr(data, "attrs", {}).get("variable_labels", {})
    return read_labels(of_frame) | read_labels(labels)


def _as_frame(result: pd.DataFrame | pd.Series | xr.Dataset | xr.DataArray) -> Table:
    if isinstance(result, xr.DataArray) and result.ndim == 2:
        return Table(result.to_pandas())
    if isinstance(result, xr.DataArray):
        result = result.to_dataset(name=result.name or "value")
    if isinstance(result, xr.Dataset):
        result = result.reset_coords(drop=True)
        if not result.dims:
            result = result.expand_dims(ONLY_ROW)
        return Table(result.to_dataframe())
    if not isinstance(result, pd.DataFrame | pd.Series):
        raise InputError(
            "as_table takes a DataFrame, Series, Dataset or DataArray, not a "
            f"{type(result).__name__}."
        )
    return Table(result)


def _write(text: str, target: Any, encoding: str | None, mode: str = "wt") -> str | None:
    """Write to a path or an open file, or without one return the text, as pandas' exports do."""
    if target is None:
        return text
    if hasattr(target, "write"):
        target.write(text)
    else:
        with Path(target).expanduser().open(mode, encoding=encoding or "utf-8") as file:
            file.write(text)
    return None
