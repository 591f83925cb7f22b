"""Write a user's text so that each kind of document shows it, and does not act on it."""

import datetime
import re
import unicodedata
from collections.abc import Callable
from typing import Any

import pandas as pd
from pandas.api import types

Escape = Callable[[str], str]

# pdfLaTeX stops at these characters, unless they are set as mathematics.
_GREEK = (
    "alpha beta gamma delta epsilon zeta eta theta iota kappa mu nu xi pi rho sigma tau upsilon "
    "phi chi psi omega"
)
_SYMBOLS = (
    {f"GREEK SMALL LETTER {name}": f"\\{name}" for name in _GREEK.split()}
    | {
        f"GREEK CAPITAL LETTER {name}": f"\\{name}"
        for name in ("Gamma", "Delta", "Theta", "Pi", "Sigma", "Phi", "Omega")
    }
    | {"GREEK SMALL LETTER LAMDA": r"\lambda", "MINUS SIGN": "-", "MULTIPLICATION SIGN": r"\times"}
    | {
        "LESS-THAN OR EQUAL TO": r"\leq",
        "GREATER-THAN OR EQUAL TO": r"\geq",
        "NOT EQUAL TO": r"\neq",
    }
    | {"ALMOST EQUAL TO": r"\approx", "INFINITY": r"\infty", "INCREMENT": r"\Delta"}
)
_LATEX = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "\\": r"\textbackslash{}",
        "|": r"\textbar{}",
    }
    | {"<": r"\textless{}", ">": r"\textgreater{}", "`": r"\textasciigrave{}"}
    | {unicodedata.lookup(name): f"${symbol}$" for name, symbol in _SYMBOLS.items()}
)
# Characters that print nothing, and that LaTeX and workbooks refuse.
_INVISIBLE = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f\u200b\ufeff]")
_OPENING_QUOTE = re.compile(r"""(?<![^\s(=])['"](?=\S)""")
# The sign of a number or of its exponent. The hyphen of "wave-2" or "18-24" is none.
_MINUS = re.compile(r"(?:(?<![^\s(\[=<>])|(?<=\de))-(?=[$£€]?\.?\d|inf\b)")
_STARTS_A_FORMULA = re.compile(r"\s*[-+=@]")
_SIGNED_NUMBER = re.compile(r"\s*[-+](?:[\d.,]*\d(?:[eE][-+]?\d+)?%?|inf)")


def for_latex(text: str) -> str:
    """Text for a cell of a LaTeX table."""
    text = _MINUS.sub("\N{MINUS SIGN}", _on_one_line(text))
    # An accent that is a character of its own is joined to its letter, and two hyphens are kept
    # from making a dash.
    text = unicodedata.normalize("NFC", text).translate(_LATEX)
    text = re.sub("-(?=-)", "-{}", text)
    text = _OPENING_QUOTE.sub(lambda quote: "`" if quote[0] == "'" else "``", text)
    # After a row's closing backslashes, LaTeX would read a leading bracket or star as an option.
    return "{}" + text if text.startswith(("[", "*")) else text


def for_markdown(text: str) -> str:
    """Text for a cell of a Markdown table."""
    return re.sub(r"([\\`*_\[\]<>|$&~])", r"\\\1", _on_one_line(text))


def for_csv(text: str) -> str:
    """Text that a spreadsheet will read as if it were typed.

    A leading apostrophe keeps it from being a formula.
    """
    is_formula = _STARTS_A_FORMULA.match(text) and not _SIGNED_NUMBER.fullmatch(text)
    return f"'{text}" if is_formula else text


def for_workbook(text: str) -> str:
    """Text for a workbook.

    Its cells have types, and pandas' writers make formulas only of these.
    """
    text = _INVISIBLE.sub("", text)
    return f"'{text}" if text.startswith(("=", "{=")) else text


def escaped_for_export(
    table: pd.DataFrame, options: dict[str, Any], escape: Escape
) -> tuple[pd.DataFrame, dict[str, Any]]:
    """An escaped copy, and pandas' options with `columns` following their escaped names."""
    if options.get("columns") is not None:
        options = options | {
            "columns": [_escaped_label(name, escape) for name in options["columns"]]
        }
    return escaped(table, escape), escaped_options(options, escape)


def escaped_options(options: dict[str, Any], escape: Escape) -> dict[str, Any]:
    """pandas' options, with the text that they add to a table escaped."""
    changed: dict[str, Any] = {}
    for name in ("header", "headers", "index_label", "na_rep", "missingval", "inf_rep"):
        given: Any = options.get(name)
        if types.is_list_like(given):
            changed[name] = [_escaped_cell(label, escape) for label in given]
        elif isinstance(given, str):
            changed[name] = escape(given)
    return options | changed


def latex_options(options: dict[str, Any]) -> dict[str, Any]:
    """The same for LaTeX, with its caption and whatever the user's formats write, such
    as a percent sign.
    """
    options = escaped_options(options, for_latex)
    caption = options.get("caption")
    if isinstance(caption, tuple):
        # The short caption stands in brackets, which one of its own would close.
        options["caption"] = (
            for_latex(caption[0]),
            *(f"{{{for_latex(short)}}}" for short in caption[1:]),
        )
    elif caption is not None:
        options["caption"] = for_latex(str(caption))
    if options.get("float_format") is not None:
        options["float_format"] = _escaping(options["float_format"])
    formatters = options.get("formatters")
    if isinstance(formatters, dict):
        options["formatters"] = {
            name: _escaping(formatter) for name, formatter in formatters.items()
        }
    elif formatters is not None:
        options["formatters"] = [_escaping(formatter) for formatter in formatters]
    return options


def _escaping(formatter: str | Callable[[Any], str]) -> Callable[[Any], str]:
    """A format whose numbers come out escaped. Cells of text have been escaped already."""

    def write(cell: Any) -> str:
        if not isinstance(formatter, str):
            text = str(formatter(cell))
        else:
            text = formatter.format(cell) if "{" in formatter else formatter % cell
        return text if isinstance(cell, str) else for_latex(text)

    return write


def escaped(table: pd.DataFrame, escape: Escape) -> pd.DataFrame:
    """A plain copy with its cells, labels and their names escaped.

    Numbers and dates keep their types.
    """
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
    if (
        is_missing
        or types.is_number(cell)
        or types.is_bool(cell)
        or isinstance(cell, datetime.date)
    ):
        return cell
    return escape(str(cell))


def _on_one_line(text: str) -> str:
    return " ".join(_INVISIBLE.sub(" ", text).split())
