"""Read the levels of a rating, and refuse a survey's codes and labels for the answers
that it did not get.
"""

import numpy as np
import pandas as pd
from pandas.api import types

from bayesrct.core.errors import InputError, listing
from bayesrct.data.frame import label_positions, read_labels
from bayesrct.data.order import is_merely_alphabetical, numbering, numbers_in

# Such as 77, 88, 98, 99, 999 and 9998, with either sign.
_LONG_CODES = np.unique(
    [
        float(code)
        for digits in range(1, 7)
        for code in (
            "6" * digits + "6",
            "7" * digits + "7",
            "8" * digits + "8",
            *("9" * digits + last for last in "6789"),
        )
    ]
)
_NON_ANSWER = (
    r"[\W\d_]*(?:i )?(?:do ?n\W?t know|do not know|dk|not sure|unsure"
    r"|can\W?t (?:say|choose)|cannot say|no opinion"
    r"|refus(?:ed|al)|declined to|prefer not|no answer"
    r"|not (?:answered|asked|applicable|stated)|does not apply"
    r"|inapplicable|missing|unknown|no sabe|ns/nc|ne sait pas|não sabe|weiß nicht)\b"
)


def refuse_missing_codes(name: str, y: np.ndarray, *, is_rating: bool = False) -> None:
    """Refuse the usual codes for no answer, where they lie far beyond every other value.

    An amount may have a long tail. One that `is_rating` has none, and its codes may have a single
    digit. A count has none below zero either, where -7, -8 and -9 are codes.
    """
    y = y[~np.isnan(y)]
    is_code = np.abs(y) >= _LONG_CODES.min()
    is_code[is_code] = np.isin(np.abs(y[is_code]), _LONG_CODES)
    if is_code.all() or np.ptp(y[~is_code]) == 0:
        return
    is_code &= np.abs(y) > (2 if is_rating else 5) * np.abs(y[~is_code]).max()
    codes = np.unique(y[is_code])
    if (y == y.round()).all():
        short = _short_codes(np.unique(y[~is_code]))
        negative = short[short < 0]
        codes = np.union1d(
            codes, short if is_rating else negative if (negative <= -7).all() else []
        )
    if len(codes):
        scale = y[~np.isin(y, codes)]
        shown = codes.astype(int).tolist()
        raise InputError(
            f"The outcome {name!r} runs from {scale.min():g} to {scale.max():g}, but for "
            f"{listing(shown)}, which surveys use for no answer. Set that to missing: "
            f"data[{name!r}].replace({shown}, np.nan). If it is a true value, write the outcome "
            f"as I({name if name.isidentifier() else f'`{name}`'})."
        )


def _short_codes(values: np.ndarray) -> np.ndarray:
    """Of rising values: any of 7, 8 and 9 past the end of a scale, and any negative
    ones apart from its start.
    """
    runs = np.split(values, np.flatnonzero(np.diff(values) > 1) + 1)
    scale = next((run for run in runs if run[0] in (0, 1) and len(run) > 1), None)
    if scale is None:
        return np.empty(0)
    below = values[values < scale[0]]
    above = values[values > scale[-1]]
    # A scale from zero may run to ten, and a small trial may miss one of its levels.
    least_step = 3 if scale[0] == 0 else 2
    are_high_codes = np.isin(above, (7, 8, 9)).all() and (above >= scale[-1] + least_step).all()
    # A scale of -2, -1, 1 and 2 has no middle.
    are_low_codes = (below >= -9).all() and not np.array_equal(-below[::-1], scale)
    return np.concatenate([below if are_low_codes else [], above if are_high_codes else []])


def read_ordered(values: pd.Series) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """An ordered Categorical as each row's score, its levels, and their scores.

    Rising numbers are their own scores. Any other levels count from 1.
    """
    _refuse_labelled_codes(values)
    declared = read_labels(pd.Series(values.cat.categories, name=values.name))
    # Blank levels are missing values, and two that differ only in stray spaces are one.
    levels = declared.labels[pd.unique(declared.codes[declared.codes >= 0])]
    if levels.dtype.kind == "U":
        _refuse_non_answers(values, levels)
    if is_merely_alphabetical(values):
        levels = in_own_order(str(values.name), levels)

    numbers = pd.to_numeric(pd.Series(levels), errors="coerce").to_numpy(dtype=float)
    if np.isfinite(numbers).all():
        refuse_missing_codes(str(values.name), numbers, is_rating=True)
    if np.isfinite(numbers).all() and (np.diff(numbers) > 0).all():
        scores = numbers
        labels = read_labels(pd.Series(numbers)).labels
    else:
        scores = np.arange(1.0, len(levels) + 1)
        labels = levels.astype(str)
    by_code = np.append(scores[label_positions(declared.labels, among=levels)], np.nan)
    by_category = np.append(by_code[declared.codes], np.nan)
    return by_category[values.cat.codes.to_numpy()], labels, scores


def in_own_order(name: str, levels: np.ndarray) -> np.ndarray:
    """Levels that came in alphabetical order, in that of their numbers."""
    numbers = numbers_in(levels)
    if numbers is None:
        numbers = numbering(levels)
    if numbers is None:
        example = {str(level): f"{at} {level}" for at, level in enumerate(levels[:2], start=1)}
        raise InputError(
            f"The levels of {name!r} are in alphabetical order ({listing(levels)}), as Stata's "
            "encode leaves them, so their true order is not known. List them from lowest to "
            f"highest: data[{name!r}].cat.reorder_categories([...]). If this is their true order, "
            f"number every one: .cat.rename_categories({example})."
        )
    return levels[np.argsort(numbers)]


def _refuse_non_answers(values: pd.Series, levels: np.ndarray) -> None:
    """Between two answers, "Don't know" was put there as a midpoint.

    At either end, it would be scored as extreme.
    """
    is_answer = ~pd.Series(levels).str.match(_NON_ANSWER, case=False).to_numpy(dtype=bool)
    is_inside = np.maximum.accumulate(is_answer) & np.maximum.accumulate(is_answer[::-1])[::-1]
    if is_merely_alphabetical(values):
        is_inside = is_answer
    found = [
        label for label in values.dropna().unique() if str(label).strip() in levels[~is_inside]
    ]
    if found:
        raise InputError(
            f"The outcome {values.name!r} has {listing(found)} among its levels, which is not a "
            "point on a scale. Set it to missing: "
            f"data[{values.name!r}].cat.remove_categories({found}). If it is a level, rename it."
        )


def _refuse_labelled_codes(values: pd.Series) -> None:
    """Where Stata labels only some codes, their numbers are lost, and they may stand
    for missing values.
    """
    words = [label for label in values.cat.categories if isinstance(label, str)]
    if words and any(types.is_number(label) for label in values.cat.categories):
        raise InputError(
            f"The outcome {values.name!r} has numbers mixed with the labels {listing(words, 4)}, "
            "whose scores are not known. Use pd.read_stata(..., convert_categoricals=False), and "
            "set codes for missing values to NaN."
        )
