"""Read a bin from its heading in a wide sheet: `<-10`, `-10 to 0`, `0-5%`, `50+`."""

import math
import re
import unicodedata

from bayesrct.errors import InputError

_LONGEST = 80
_NUMBER = r"([-+]?(?:\d[\d.,]*|\.\d+)(?:e[-+]?\d+)?)"
_UNITS = re.compile(r"%|[$€£]|percentage points?|per ?cent|p\.p\.|pp\b")
_SYMBOLS = str.maketrans({"\u2212": "-", "\u2010": "-", "\u2013": "-", "\u2014": "-", "≤": "<", "≥": ">"})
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


def read_heading(heading: str) -> tuple[float, float] | None:
    """Return a bin's edges, as written and with infinity for an open end; None for a heading with no digit.

    A heading that could mean two bins is refused.
    """
    text = unicodedata.normalize("NFKC", heading).casefold().translate(_SYMBOLS)
    if not re.search(r"\d", text):
        return None
    text = " ".join(_UNITS.sub("", text).split())
    if len(text) > _LONGEST:
        raise _refusal(f"{heading[:40]}...", "is too long to be a bin")
    if text.count(",") == 1 and ";" not in text and text[0] in "[(":
        text = text.replace(",", ";")
    if found := _BELOW.fullmatch(text):
        return -math.inf, _value(found[1] or found[2], heading)
    if found := _ABOVE.fullmatch(text):
        return _value(found[1] or found[2], heading), math.inf
    if found := _INTERVAL.fullmatch(text):
        lower = _value(found[1], heading) if found[1] else -math.inf
        upper = _value(found[2], heading) if found[2] else math.inf
    elif found := _RANGE.fullmatch(text):
        lower, upper = _value(found[1], heading), _value(found[3], heading)
        if found[2] in ("-", " -") and found[3][0] not in "+-" and lower < 0 < upper != -lower:
            raise _refusal(heading, f"is ambiguous: it could end at {upper:g} or at {-upper:g}")
    elif re.fullmatch(_NUMBER, text):
        raise _refusal(heading, "is ambiguous: one number could be a bin's start, middle or end")
    else:
        raise _refusal(heading, "is no bin that can be read (a spreadsheet may have made a date of it)")
    if lower >= upper:
        raise _refusal(heading, "is reversed or empty: its first number must be the smaller")
    return lower, upper


def _value(text: str, heading: str) -> float:
    if re.fullmatch(r"[-+]?[1-9]\d{0,2},\d{3}", text):
        raise _refusal(heading, f"is ambiguous: the comma in {text} could mark thousands or decimals")
    if re.fullmatch(r"[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d+)?", text):
        text = text.replace(",", "")
    try:
        value = float(text.replace(",", "."))
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise _refusal(heading, f"holds {text}, which is no number")
    return value


def _refusal(heading: str, cause: str) -> InputError:
    return InputError(
        f"The heading {heading!r} {cause}. Write bins like '<-10', '-10 to -5', '0 to 2.5' or '1000+', "
        "and drop the columns that are no bins."
    )
