"""Refuse an outcome that would change the units of means or estimates, and not those of the SDs
or errors that come with them.
"""

import ast

from bayesrct.core.errors import InputError
from bayesrct.data.expressions import function_name
from bayesrct.data.terms import Variable, alias

_SHIFTS = ("I", "center", "negative")
# Estimates of ratios, correlations and shares have their errors on these scales.
_TO_OWN_SCALE = ("log", "log1p", "log2", "log10", "arctanh", "atanh", "arcsin", "asin")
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
    """An estimate may be worked out, as a log or a difference is, but not multiplied.

    The errors of ratios are those of their logs.
    """
    node = ast.parse(outcome.code, mode="eval").body
    if of_ratios:
        node = _without_factors(node)
        if isinstance(node, ast.Call) and _function(node) == "exp":
            node, of_ratios = node.args[0], False
    node = node if of_ratios else _without_shifts(node)
    if len(outcome.columns) == 1:
        is_log = not of_ratios and _function(node) in _TO_OWN_SCALE
        keeps_units = is_log or isinstance(node, ast.Name)
    else:
        scalings = (ast.Pow,) if of_ratios else (ast.Mult, ast.Div, ast.Pow)
        is_scaled = isinstance(getattr(node, "op", None), scalings)
        keeps_units = not is_scaled and _function(node) not in _SCALINGS
    if not keeps_units:
        raise InputError(
            f"{outcome.name!r} would change the estimates' units and not those of their errors. "
            "Give both as columns in the same units."
        )


def _without_factors(node: ast.expr) -> ast.expr:
    """What is left of a ratio inside any reciprocal and constant factors, which shift its log."""
    match node:
        case ast.Call(args=[inner]) if _function(node) in ("I", "reciprocal"):
            return _without_factors(inner)
        case ast.BinOp(ast.Constant(), ast.Mult() | ast.Div(), inner):
            return _without_factors(inner)
        case ast.BinOp(inner, ast.Mult() | ast.Div(), ast.Constant()):
            return _without_factors(inner)
    return node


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
    return not isinstance(sign, ast.Mult) or ast.unparse(constant).lstrip("-") in ("1", "1.0")


def _function(node: ast.expr) -> str | None:
    return function_name(node) if isinstance(node, ast.Call) else None
