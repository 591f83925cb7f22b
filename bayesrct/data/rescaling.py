"""Refuse an outcome that would change the units of means or estimates, and not those of the SDs
or errors that come with them.
"""

import ast

from bayesrct.core.errors import InputError
from bayesrct.data.expressions import function_name
from bayesrct.data.terms import Variable, alias

_SHIFTS = ("I", "center", "negative")
_SCALINGS = ("scale", "standardize", "multiply", "divide", "true_divide", "power")


def refuse_rescaled_means(outcome: Variable, n: str | None, sd: str | None) -> None:
    """A cell's mean may change its sign, gain a constant, or be a total over `n`."""
    aliases = [alias(at) for at, name in enumerate(outcome.columns) if name == (n or "").strip()]
    match _without_shifts(ast.parse(outcome.code, mode="eval").body):
        case ast.Name():
            return
        case ast.BinOp(ast.Name(), ast.Div(), ast.Name(size)) if size in aliases:
            return
    raise InputError(
        f"The cells' SDs in {sd!r} would not change as their means do in {outcome.name!r}. Give "
        "the mean and the SD as columns in the same units."
    )


def refuse_rescaled_estimates(outcome: Variable, *, of_ratios: bool) -> None:
    """An estimate may be worked out, as a log or a difference is, but not multiplied as a whole.

    The errors of ratios are those of their logs.
    """
    node = _without_shifts(ast.parse(outcome.code, mode="eval").body)
    if of_ratios and isinstance(node, ast.Call) and _function(node) == "exp":
        node, of_ratios = _without_shifts(node.args[0]), False
    scalings = (ast.Pow,) if of_ratios else (ast.Mult, ast.Div, ast.Pow)
    if _function(node) in _SCALINGS or isinstance(getattr(node, "op", None), scalings):
        raise InputError(
            f"{outcome.name!r} would change the estimates' units and not those of their errors. "
            "Give both as columns in the same units."
        )


def _without_shifts(node: ast.expr) -> ast.expr:
    """What is left inside any changes of sign and added constants."""
    match node:
        case ast.UnaryOp(ast.USub() | ast.UAdd(), inner):
            return _without_shifts(inner)
        case ast.Call(args=[inner]) if _function(node) in _SHIFTS:
            return _without_shifts(inner)
        case ast.BinOp(left, ast.Add() | ast.Sub() | ast.Mult() as sign, right):
            for one, other in ((left, right), (right, left)):
                constant = _without_shifts(one)
                if isinstance(constant, ast.Constant) and _leaves_spread(sign, one):
                    return _without_shifts(other)
    return node


def _leaves_spread(sign: ast.operator, constant: ast.expr) -> bool:
    return not isinstance(sign, ast.Mult) or ast.unparse(constant) in ("1", "-1")


def _function(node: ast.expr) -> str | None:
    return function_name(node) if isinstance(node, ast.Call) else None
