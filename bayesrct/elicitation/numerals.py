"""Read the numbers of a sheet that may mark its thousands: 1.000 is one in London, and
a thousand in Bogotá.
"""

import re
from collections.abc import Iterable

DECIMAL_MARKS = (".", ",")
_NAMES = {".": "point", ",": "comma"}
# Spaces and apostrophes can only mark thousands.
_SPACED = re.compile(r"(?<![\d.,])[1-9]\d{0,2}(?:[ '\u2019\u00a0\u202f]\d{3})+(?!\d)")


def without_spaced_thousands(text: str) -> str:
    """Write 10 000 and 10'000 as 10000, wherever they occur."""
    return _SPACED.sub(lambda number: re.sub(r"\D", "", number[0]), text)


def read_numeral(text: str, decimal: str) -> float | None:
    """The number that `text` is under this decimal mark, with the other mark for
    thousands; None if it is none.
    """
    thousands = "," if decimal == "." else "."
    whole = rf"(?:[1-9]\d{{0,2}}(?:[{thousands}]\d{{3}})+|\d+)"
    number = rf"[-+]?(?:{whole}(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:[eE][-+]?\d+)?"
    if not re.fullmatch(number, text):
        return None
    return float(text.replace(thousands, "").replace(decimal, "."))


def readings(text: str) -> set[float]:
    """Every number that `text` could be."""
    values = (read_numeral(text, decimal) for decimal in DECIMAL_MARKS)
    return {value for value in values if value is not None}


def shown_decimal_mark(numerals: Iterable[str]) -> str | None:
    """The decimal mark that some numbers give away, as 0.5 and 1,000,000 do; None if
    they show neither or both.
    """
    numbers = [text for text in numerals if readings(text)]
    fitting = [
        mark
        for mark in DECIMAL_MARKS
        if all(read_numeral(text, mark) is not None for text in numbers)
    ]
    return fitting[0] if len(fitting) == 1 else None


def ambiguity(text: str) -> str:
    """Why a number with two readings can't be read."""
    mark = "." if "." in text else ","
    return f"the {_NAMES[mark]} in {text} could mark thousands or decimals"
