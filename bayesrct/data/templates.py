"""Turn one formula with `{outcome}` in it into a formula for each outcome."""

import re

import pandas as pd

from bayesrct.core.errors import InputError
from bayesrct.data.formula import expand_formula

PLACEHOLDER = "{outcome}"
# A name in backticks, or else a word with the placeholder in it.
_NAME = re.compile(r"`[^`]*`|[\w.]*\{outcome\}[\w.]*")


def formula_for(outcome: str, template: str, frame: pd.DataFrame | None) -> str:
    """The template's formula for one outcome.

    Without a left side, the outcome is a column or a call on one.
    """
    if not isinstance(template, str):
        raise InputError(
            f"Give the formula as text, such as 'treat + {PLACEHOLDER}_lag'; got {template!r}."
        )
    left, tilde, right = template.partition("~")
    if not tilde:
        right = template
    name = outcome.strip()
    if tilde and left.strip():
        left = _filled(left, name)
    elif "(" not in name or (frame is not None and name in frame.columns):
        left = _quoted(name)
    else:
        left = name
        name = expand_formula(f"{left} ~ 1", frame).outcome.columns[0]
    return f"{left.strip()} ~ {_filled(right, name).strip()}"


def _filled(text: str, outcome: str) -> str:
    def fill(match: re.Match[str]) -> str:
        name = match[0].replace(PLACEHOLDER, outcome)
        return name if match[0].startswith("`") else _quoted(name)

    return _NAME.sub(fill, text)


def _quoted(name: str) -> str:
    return name if name.isidentifier() else f"`{name}`"
