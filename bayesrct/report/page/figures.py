"""Numbers as a reader with no statistics sees them. templates/verdict.js writes them in
the same way.
"""

import decimal
import math

_THREE_DIGITS = decimal.Context(prec=3, rounding=decimal.ROUND_HALF_UP)
_ALL_DIGITS = decimal.Context(prec=12, rounding=decimal.ROUND_HALF_UP)


def whole_percent(probability: float) -> int:
    """Halves round up."""
    return math.floor(100 * probability + 0.5)


def percent(probability: float) -> str:
    """A probability, which is never shown as none or all."""
    whole = whole_percent(probability)
    if whole < 1:
        return "under 1%"
    return "over 99%" if whole > 99 else f"{whole}%"


def share(part: float) -> str:
    """A share that was observed, which may well be none or all."""
    return {0.0: "none", 1.0: "all"}.get(round(part, 12), percent(part))


def amount(number: float, *, exact: bool = False) -> str:
    """Three significant digits, or all that a user would type, with commas and a true
    minus sign.
    """
    context = _ALL_DIGITS if exact else _THREE_DIGITS
    rounded = context.create_decimal(repr(float(number))).normalize()
    return f"{rounded:z,f}".replace("-", "\N{MINUS SIGN}")


def signed(number: float, *, exact: bool = False) -> str:
    """A change, with its sign."""
    sign = "+" if number > 0 else ""
    return sign + amount(number, exact=exact)


def money(number: float, currency: str, *, exact: bool = False) -> str:
    """A sum, with its sign before its currency, and never one decimal alone."""
    sign = "\N{MINUS SIGN}" if number < 0 else ""
    digits = amount(abs(number), exact=exact)
    if digits[-2:-1] == ".":
        digits += "0"
    return f"{sign}{currency}{digits}"
