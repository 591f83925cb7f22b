"""Read the left side `c(a, b)` into a formula for each outcome."""

import re

import pandas as pd

from bayesrct.core.errors import InputError, listing
from bayesrct.data.templates import formula_for

_PIECE = re.compile(r"`[^`]*`|'[^']*'|\"[^\"]*\"|.", re.DOTALL)
_NAMED = re.compile(r"(`[^`]+`|[\w.]+)\s*=(?!=)(.+)", re.DOTALL)
_EXAMPLE = "'c(profit, assets) ~ treat + {outcome}_lag'"


def has_several_outcomes(formula: object) -> bool:
    """Whether the left side is `c(...)`."""
    return isinstance(formula, str) and re.match(r"\s*c\s*\(", formula) is not None


def formulas_by_outcome(formula: str, frame: pd.DataFrame | None) -> dict[str, str]:
    """Each outcome's own formula, by its name.

    As in R, `c(profit = profit_2020)` gives an outcome a name, for which `{outcome}` then stands.
    """
    members, rest = _members(formula)
    before, tilde, right = rest.partition("~")
    if before.strip() or not tilde or not all(members):
        raise InputError(f"Can't read {formula.strip()!r}. Write it as in {_EXAMPLE}.")
    formulas = {}
    for member in members:
        named = _NAMED.fullmatch(member)
        name = _unquoted(named[1] if named else member)
        if name in formulas:
            raise InputError(f"The formula has the outcome {listing([name])} twice.")
        left = named[2] if named else ""
        formulas[name] = formula_for(name, f"{left} ~ {right}", frame)
    return formulas


def _members(formula: str) -> tuple[list[str], str]:
    """The arguments of the first call, and the text that follows it."""
    members = [""]
    depth = 0
    for piece in _PIECE.finditer(formula, formula.index("(") + 1):
        if piece[0] == ")" and depth == 0:
            return [member.strip() for member in members], formula[piece.end() :]
        depth += (piece[0] in ("(", "[")) - (piece[0] in (")", "]"))
        if piece[0] == "," and depth == 0:
            members.append("")
        else:
            members[-1] += piece[0]
    return [], ""


def _unquoted(name: str) -> str:
    return name[1:-1].strip() if re.fullmatch(r"`[^`]*`", name) else name
