"""Recognise and read dates that are held as text."""

import calendar
import re

import numpy as np
import pandas as pd

from bayesrct.core.errors import InputError, listing

_MONTH = "|".join([*calendar.month_name[1:], *calendar.month_abbr[1:], "Sept"])
_YEAR = r"(?:19|20)\d\d"
_TIME = r"[ T]\d\d?:\d\d.*"
_DATES = (
    rf"{_YEAR}[-/.]\d\d?[-/.]\d\d?",
    rf"{_YEAR}-(?:0[1-9]|1[0-2])",
    rf"(?:0[1-9]|1[0-2])\.{_YEAR}",
    rf"\d\d?[-/.]\d\d?[-/.]{_YEAR}",
    r"\d\d?/\d\d?/\d\d",
    rf"\d\d?\W*(?:{_MONTH})\W*(?:19|20)?\d\d",
    rf"(?:{_MONTH})\W*(?:\d\d?\W+)?{_YEAR}",
)
# Each is the parts of a date, without their signs.
_FORMATS = (
    *("%Y %m %d", "%Y %m", "%m %Y", "%d %m %Y", "%m %d %Y", "%d %m %y", "%m %d %y"),
    *("%d %b %Y", "%d %b %y", "%b %d %Y", "%b %Y"),
)


def are_dates(text: pd.Series) -> pd.Series:
    """Mark the text that is written as a date, with or without a time of day."""
    return text.str.fullmatch(rf"(?:{'|'.join(_DATES)})(?:{_TIME})?", case=False)


def read_dates(name: str, labels: np.ndarray) -> np.ndarray:
    """The dates of labels that `are_dates`.

    Those that could have either the day or the month first are refused.
    """
    iso = pd.to_datetime(pd.Series(labels), format="ISO8601", errors="coerce", utc=True)
    if iso.notna().all():
        return iso.dt.tz_localize(None).to_numpy()
    parts = pd.Series(
        [" ".join(re.findall(r"\d+|(?<![a-z])[a-z]{3}", _without_time(label))) for label in labels]
    )
    attempts = (pd.to_datetime(parts, format=form, errors="coerce") for form in _FORMATS)
    readings = [dates.to_numpy() for dates in attempts if dates.notna().all() and dates.is_unique]
    if readings and all((dates == readings[0]).all() for dates in readings):
        return readings[0]
    cause = (
        "could have the day or the month first"
        if readings
        else "are not different days, all written in one way"
    )
    raise InputError(
        f"The dates {listing(labels, 4)} of {name!r} {cause}. Convert them first, as with "
        f"pd.to_datetime(data[{name!r}], format='%d/%m/%Y'), and give any baseline= as "
        "'2021-12-31'."
    )


def _without_time(label: str) -> str:
    return re.sub(_TIME, "", label).casefold()
