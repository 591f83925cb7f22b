"""Read the column of random assignment."""

import difflib
import itertools

import numpy as np
import pandas as pd

from bayesrct.core.errors import InputError, LimitError, listing
from bayesrct.core.limits import MAX_ARMS
from bayesrct.data.frame import column, read_labels
from bayesrct.data.grouping import Grouping

_NOT_ARMS = frozenset({".", "..", "?", "na", "n/a", "nan", "null", "#n/a"})
# A label is taken for a slip of another if it is this alike, and has at most this share of its
# rows.
_ALIKE = 0.7
_RARE = 0.05


def read_arms(
    frame: pd.DataFrame, treatment: str, control: object = None, *, of_cells: bool = False
) -> Grouping:
    """Read the assignment column, with the control arm first.

    With `of_cells`, a row stands for many units.
    """
    arms = read_labels(column(frame, treatment, "treatment="), keep_marks=True)
    names = [str(label).casefold() for label in arms.labels]
    marks = [label for label, name in zip(arms.labels, names, strict=True) if name in _NOT_ARMS]
    if marks:
        raise InputError(
            f"Column {treatment!r} has {listing(marks)} among its arms. Set those cells to missing."
        )
    if len(arms) < 2:
        raise InputError(
            f"Column {treatment!r} has one arm only ({listing(arms.labels)}); a trial needs two "
            "or more."
        )
    if len(arms) > MAX_ARMS:
        raise LimitError(
            f"Column {treatment!r} has {len(arms):,} distinct values ({listing(arms.labels, 4)}); "
            f"the limit is {MAX_ARMS} arms. Give the column of random assignment as treatment=."
        )
    keys = [_arm_key(label) for label in arms.labels]
    if len(set(keys)) < len(keys):
        raise InputError(
            f"Column {treatment!r} spells one arm in several ways: {listing(arms.labels)}. Use one."
        )
    if len(arms) > 2 and not of_cells:
        _refuse_mistyped(arms)
    if control is None:
        if set(keys) != {0.0, 1.0}:
            raise InputError(
                f"Column {treatment!r} has the arms {listing(arms.labels)}. Say which is the "
                "control, with control=."
            )
        control = 0
    if _arm_key(control) not in keys:
        raise InputError(
            f"control={control!r} is not an arm of {treatment!r}, which has {listing(arms.labels)}."
        )
    first = keys.index(_arm_key(control))
    order = np.array([first, *(arm for arm in range(len(arms)) if arm != first)])
    return Grouping(arms.name, np.append(np.argsort(order), -1)[arms.codes], arms.labels[order])


def arm_positions(values: pd.Series, arms: Grouping) -> np.ndarray:
    """Each row's position among a trial's arms, for rows that may not be the trial's own."""
    found = read_labels(values, keep_marks=True)
    keys = [_arm_key(label) for label in arms.labels]
    unknown = [label for label in found.labels if _arm_key(label) not in keys]
    if unknown or (found.codes < 0).any():
        raise InputError(
            f"Column {arms.name!r} must be one of the arms {listing(arms.labels)}, but has "
            f"{listing(unknown) if unknown else 'missing values'}."
        )
    return np.array([keys.index(_arm_key(label)) for label in found.labels])[found.codes]


def arm_position(label: object, arms: Grouping) -> int:
    """The position of the arm that a user names."""
    keys = [_arm_key(known) for known in arms.labels]
    if _arm_key(label) not in keys:
        raise InputError(
            f"{label!r} is not an arm of {arms.name!r}, which has {listing(arms.labels)}."
        )
    return keys.index(_arm_key(label))


def _arm_key(label: object) -> float | str:
    """Let 1, 1.0, "1" and True name the same arm."""
    text = str(label).strip().casefold()
    try:
        return float({"false": "0", "true": "1"}.get(text, text))
    except ValueError:
        return text


def _refuse_mistyped(arms: Grouping) -> None:
    """A slip of the keyboard makes a further arm of a row or two, and takes those rows
    from their own.
    """
    counts = np.bincount(arms.codes + 1)[1:]
    for rare, common in itertools.permutations(range(len(arms)), 2):
        if counts[rare] <= _RARE * counts[common] and _are_alike(
            arms.labels[rare], arms.labels[common]
        ):
            raise InputError(
                f"Column {arms.name!r} has {listing(arms.labels[[rare]])} in {counts[rare]:,} of "
                f"its rows, and {listing(arms.labels[[common]])} in {counts[common]:,}. Correct "
                "it if it is mistyped; if it is an arm, give it a label less like the other."
            )
    if (counts == 1).any() and counts.max() > 1:
        raise InputError(
            f"Among the arms of {arms.name!r} ({listing(arms.labels)}), "
            f"{listing(arms.labels[counts == 1])} has one row only. Correct it if it is mistyped, "
            "or drop that row."
        )


def _are_alike(first: object, second: object) -> bool:
    """Whether two labels are nearly the same word.

    Those that differ in their digits alone, as T1 and T2, are not.
    """
    words = [
        "".join(sign for sign in str(label).casefold() if not sign.isdigit())
        for label in (first, second)
    ]
    return (
        words[0] != words[1] and difflib.SequenceMatcher(a=words[0], b=words[1]).ratio() >= _ALIKE
    )
