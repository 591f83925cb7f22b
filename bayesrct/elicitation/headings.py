"""Read a bin from its heading in a wide sheet: `<-10`, `-10 to 0`, `0-5%`, `50+`."""

import math
import re
import unicodedata
from itertools import pairwise

from bayesrct.core.errors import InputError
from bayesrct.elicitation import numerals

_LONGEST = 80
_NUMBER = r"([-+]?(?:\d[\d.,]*|\.\d+)(?:e[-+]?\d+)?)"
_UNITS = re.compile(r"%|[$€£]|percentage points?|per ?cent|p\.p\.|pp\b")
_SYMBOLS = str.maketrans(
    {"\u2212": "-", "\u2010": "-", "\u2013": "-", "\u2014": "-", "≤": "<", "≥": ">"}
)
_BELOW = re.compile(
    rf"(?:<=?|less than|lower than|below|under|up to|at most) ?{_NUMBER}"
    rf"|{_NUMBER} ?(?:or|and) (?:less|lower|below|under|fewer)"
)
_ABOVE = re.compile(
    rf"(?:>=?|more than|greater than|higher than|above|over|at least) ?{_NUMBER}"
    rf"|{_NUMBER} ?(?:\+|(?:or|and) (?:more|higher|above|over|greater|up))"
)
_RANGE = re.compile(rf"(?:from |between )?{_NUMBER}( ?(?:to ?<?|and|-) ?){_NUMBER}")
_INTERVAL = re.compile(rf"[\[(] ?(?:-inf|{_NUMBER}) ?(?:, |;) ?(?:\+?inf|{_NUMBER}) ?[\])]")


def read_headings(headings: list[str]) -> list[tuple[float, float]]:
    """Return each bin's edges, with infinity for an open end. A heading that could mean two bins is
    refused.

    A number such as 1.000 is read as the sheet's other numbers and bins require.
    """
    numbers = []
    for heading in headings:
        numbers += [number.rstrip(".,") for number in re.findall(_NUMBER, _normalised(heading))]
    decimal = numerals.shown_decimal_mark(numbers)
    if decimal is None:
        possible = [mark for mark in numerals.DECIMAL_MARKS if _are_bins_in_order(headings, mark)]
        decimal = possible[0] if len(possible) == 1 else None
    return [_read_bin(heading, decimal) for heading in headings]


def _are_bins_in_order(headings: list[str], decimal: str) -> bool:
    try:
        bins = sorted(_read_bin(heading, decimal) for heading in headings)
    except InputError:
        return False
    return all(upper <= next_lower for (_, upper), (next_lower, _) in pairwise(bins))


def _normalised(heading: str) -> str:
    text = unicodedata.normalize("NFKC", heading).casefold().translate(_SYMBOLS)
    text = " ".join(_UNITS.sub("", text).split())
    if len(text) > _LONGEST:
        raise _refusal(f"{heading[:40]}...", "is too long to be a bin")
    if text.count(",") == 1 and ";" not in text and text[0] in "[(":
        text = text.replace(",", ";")
    return numerals.without_spaced_thousands(text)


def _read_bin(heading: str, decimal: str | None) -> tuple[float, float]:
    def value(number: str) -> float:
        return _value(number, decimal, heading)

    text = _normalised(heading)
    if found := _BELOW.fullmatch(text):
        return -math.inf, value(found[1] or found[2])
    if found := _ABOVE.fullmatch(text):
        return value(found[1] or found[2]), math.inf
    if found := _INTERVAL.fullmatch(text):
        lower = value(found[1]) if found[1] else -math.inf
        upper = value(found[2]) if found[2] else math.inf
    elif found := _RANGE.fullmatch(text):
        lower = value(found[1])
        upper = value(found[3])
        # In "-10-5" the hyphen may be the second number's sign. In "-5-5" that would leave no bin.
        hyphen_may_be_sign = found[2] in ("-", " -") and found[3][0] not in "+-"
        if hyphen_may_be_sign and lower < 0 < upper and upper != -lower:
            raise _refusal(heading, f"is ambiguous: it could end at {upper:g} or at {-upper:g}")
    elif re.fullmatch(_NUMBER, text):
        raise _refusal(heading, "is ambiguous: one number could be a bin's start, middle or end")
    else:
        raise _refusal(
            heading, "is no bin that can be read (a spreadsheet may have made a date of it)"
        )
    if lower >= upper:
        raise _refusal(heading, "is reversed or empty: its first number must be the smaller")
    return lower, upper


def _value(number: str, decimal: str | None, heading: str) -> float:
    readings = numerals.readings(number)
    if len(readings) < 2:
        value = next(iter(readings), None)
    elif decimal is None:
        raise _refusal(heading, f"is ambiguous: {numerals.ambiguity(number)}")
    else:
        value = numerals.read_numeral(number, decimal)
    if value is None or not math.isfinite(value):
        raise _refusal(heading, f"holds {number}, which is no number")
    return value


def _refusal(heading: str, cause: str) -> InputError:
    return InputError(
        f"The heading {heading!r} {cause}. Write bins like '<-10', '-10 to -5', '0 to 2.5' or "
        "'1000+', and drop the columns that are no bins."
    )
