"""Tables for screens and papers, in which users' labels stay text."""

import html
import re
import textwrap
from collections.abc import Callable
from typing import Any

import pandas as pd
import xarray as xr

_LATEX = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {"~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "\\": r"\textbackslash{}", "|": r"\textbar{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "\n": " "}
)


class Table(pd.DataFrame):
    """A DataFrame that prints `attrs["notes"]` beneath it, and escapes its text in Markdown, LaTeX and HTML."""

    @property
    def _constructor(self) -> type["Table"]:
        return Table

    def __repr__(self) -> str:
        notes = [textwrap.fill(note, 110, subsequent_indent="  ") for note in self.attrs.get("notes", [])]
        return "\n".join([self.to_string(na_rep="", float_format=format_number), *[""] * bool(notes), *notes])

    def _repr_html_(self) -> str:
        notes = "".join(f"<p>{html.escape(note)}</p>" for note in self.attrs.get("notes", []))
        return f'<div class="tex2jax_ignore mathjax_ignore">{self.to_html()}{notes}</div>'

    def to_html(self, *args: Any, **options: Any) -> Any:  # type: ignore[override]
        """pandas' `to_html`, with classes that keep MathJax from reading a label's dollar signs."""
        defaults: dict[str, Any] = {
            "na_rep": "",
            "float_format": format_number,
            "classes": "tex2jax_ignore mathjax_ignore",
        }
        return super().to_html(*args, **defaults | options)

    def to_latex(self, *args: Any, **options: Any) -> Any:  # type: ignore[override]
        """pandas' `to_latex`, with all text escaped. It needs LaTeX's booktabs package."""
        # After a row's closing backslashes, LaTeX would read a leading bracket or star as an option.
        escaped = self._escaped(lambda text: re.sub(r"^(?=[\[*])", "{}", text.translate(_LATEX)))
        defaults: dict[str, Any] = {"na_rep": "", "float_format": format_number}
        options["escape"] = False
        return escaped.to_latex(*args, **defaults | options)

    def to_markdown(self, *args: Any, **options: Any) -> Any:  # type: ignore[override]
        """pandas' `to_markdown`, with all text escaped."""
        escaped = self._escaped(lambda text: re.sub(r"([\\`*_\[\]<>|$&~])", r"\\\1", " ".join(text.split())))
        if "floatfmt" not in options:
            escaped = escaped.map(lambda cell: _markdown_cell(cell) if isinstance(cell, float) else cell)
            align = ["left"] * options.get("index", True) + ["right"] * escaped.shape[1]
            options = {"disable_numparse": True, "colalign": align} | options
        return escaped.to_markdown(*args, **options)

    def _escaped(self, escape: Callable[[str], str]) -> pd.DataFrame:
        def cell(value: Any) -> Any:
            return escape(value) if isinstance(value, str) else value

        frame = pd.DataFrame(self).map(cell).rename(index=cell, columns=cell)
        return frame.rename_axis(index=[*map(cell, frame.index.names)], columns=[*map(cell, frame.columns.names)])


def as_table(result: pd.DataFrame | xr.Dataset | xr.DataArray) -> Table:
    """Any result as a DataFrame whose `to_markdown`, `to_latex` and `to_html` keep labels as text."""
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


def _markdown_cell(value: float) -> str:
    return "" if pd.isna(value) else format_number(value)
