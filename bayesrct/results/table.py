"""A DataFrame that shows its notes beneath it."""

import html
import textwrap

import pandas as pd


class Table(pd.DataFrame):
    """A DataFrame whose `attrs["notes"]` are printed with it. Anything derived from it is a plain DataFrame."""

    def __repr__(self) -> str:
        notes = [textwrap.fill(note, 110, subsequent_indent="  ") for note in self.attrs["notes"]]
        return "\n".join([self.to_string(na_rep="", float_format=format_number), "", *notes])

    def _repr_html_(self) -> str:
        notes = "".join(f"<p>{html.escape(note)}</p>" for note in self.attrs["notes"])
        table = self.to_html(na_rep="", float_format=format_number)
        # The classes keep MathJax from reading a label's dollar signs.
        return f'<div class="tex2jax_ignore mathjax_ignore">{table}{notes}</div>'


def format_number(value: float) -> str:
    """Four significant digits, without exponents at the sizes that papers print."""
    return f"{value:,.0f}" if 1e3 <= abs(value) < 1e15 else f"{value:.4g}"
