"""Write a user's text so that each kind of document shows it, and does not act on it."""

import re

_LATEX = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {"~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "\\": r"\textbackslash{}", "|": r"\textbar{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}"}
)
_STARTS_A_FORMULA = re.compile(r"\s*[-+=@]")
_SIGNED_NUMBER = re.compile(r"\s*[-+](?:[\d.,]*\d(?:[eE][-+]?\d+)?%?|inf)")


def for_latex(text: str) -> str:
    """Text for a cell of a LaTeX table."""
    escaped = _on_one_line(text).translate(_LATEX)
    # After a row's closing backslashes, LaTeX would read a leading bracket or star as an option.
    return "{}" + escaped if escaped.startswith(("[", "*")) else escaped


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


def _on_one_line(text: str) -> str:
    return " ".join(text.split())
