"""Check the questions that a user wants to put to the experts."""

import difflib
import math
import numbers
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields
from itertools import pairwise
from typing import Any

import pandas as pd

from bayesrct.core.errors import InputError, LimitError, listing
from bayesrct.data.frame import is_missing

MAX_BINS = 50
MAX_STONES = 100
_EXAMPLE = (
    "{'outcome': 'exports', 'text': 'How much will exports change?', 'edges': [None, -10, 0, 10, "
    "20, None]}"
)


@dataclass(frozen=True)
class ElicitationQuestion:
    """One grid of the page.

    An open end of `edges` is None, and text that was not given is empty.
    """

    outcome: str
    text: str
    edges: list[float | None]
    stones: int
    units: str = ""
    details: str = ""
    below_zero: str = ""
    above_zero: str = ""


def read_questions(questions: Any, stones: int) -> list[ElicitationQuestion]:
    """Read a list of questions, a dict of them by outcome, or one alone.

    `stones` is for those that name no number.
    """
    read = []
    for position, given in enumerate(_as_list(questions), start=1):
        try:
            read.append(_read_question(given, stones))
        except InputError as error:
            raise type(error)(f"Question {position}: {error}") from None
    check_names([question.outcome for question in read], "The questions' outcomes")
    return read


def read_text(value: Any, name: str, *, required: bool = False) -> str:
    """Trimmed text. None counts as empty."""
    if value is not None and not isinstance(value, str):
        raise InputError(f"{name} must be text, not {type(value).__name__}.")
    text = (value or "").strip()
    if required and not text:
        raise InputError(f"{name} is missing or blank.")
    return text


def read_stone_count(stones: Any) -> int:
    """How many stones an expert has for one question."""
    if not _is_number(stones) or stones not in range(2, MAX_STONES + 1):
        raise InputError(f"stones must be a whole number from 2 to {MAX_STONES}, not {stones!r}.")
    return int(stones)


def check_names(names: list[str], what: str) -> None:
    """Refuse names that `rct.elicit` could not tell from one another, or from a blank."""
    labels = pd.Series(names, dtype="str")
    is_repeated = labels.str.casefold().duplicated(keep=False)
    if is_repeated.any():
        raise InputError(f"{what} must differ, but include {listing(labels[is_repeated])}.")
    is_blank = is_missing(labels)
    if is_blank.any():
        raise InputError(
            f"{what} include {listing(labels[is_blank])}, which stands for a missing value. "
            "Rename it."
        )


def refuse_unknown_keys(given: Iterable[Any], known: list[str], what: str) -> None:
    """Refuse the first key that is not known, suggesting the nearest."""
    for key in given:
        if key not in known:
            nearest = difflib.get_close_matches(str(key).casefold(), known, n=1)
            hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
            raise InputError(
                f"{key!r} is not a key of {what}.{hint} The keys are {', '.join(known)}."
            )


def is_collection(value: Any) -> bool:
    """Whether this holds items in an order, as a list or an array does and text, a set
    or a dict does not.
    """
    return isinstance(value, Iterable) and not isinstance(value, str | bytes | set | Mapping)


def _as_list(questions: Any) -> list[Any]:
    if isinstance(questions, Mapping):
        is_by_outcome = all(isinstance(question, Mapping) for question in questions.values())
        if is_by_outcome:
            questions = [
                {"outcome": outcome, **question} for outcome, question in questions.items()
            ]
        else:
            questions = [questions]
    listed = list(questions) if is_collection(questions) else []
    if not listed or not all(isinstance(question, Mapping) for question in listed):
        raise InputError(
            f"Give the questions as a list of one or more dicts, such as [{_EXAMPLE}]."
        )
    return listed


def _read_question(given: Mapping[str, Any], usual_stones: int) -> ElicitationQuestion:
    given = dict(given)
    if "name" in given and "outcome" not in given:
        given["outcome"] = given.pop("name")
    refuse_unknown_keys(
        given, known=[field.name for field in fields(ElicitationQuestion)], what="a question"
    )
    return ElicitationQuestion(
        outcome=read_text(given.get("outcome"), "'outcome'", required=True),
        text=read_text(given.get("text"), "'text'", required=True),
        edges=_read_edges(given.get("edges")),
        stones=read_stone_count(given.get("stones", usual_stones)),
        units=read_text(given.get("units"), "'units'"),
        details=read_text(given.get("details"), "'details'"),
        below_zero=read_text(given.get("below_zero"), "'below_zero'"),
        above_zero=read_text(given.get("above_zero"), "'above_zero'"),
    )


def _read_edges(given: Any) -> list[float | None]:
    edges = list(given) if is_collection(given) else []
    if len(edges) < 3:
        raise InputError(
            "'edges' must list the edges of two or more bins, such as [None, -10, 0, 10, None], "
            "where None is an open end."
        )
    if len(edges) - 1 > MAX_BINS:
        raise LimitError(
            f"'edges' makes {len(edges) - 1:,} bins; the limit is {MAX_BINS}. Widen those in the "
            "tails."
        )

    is_open_below = edges[0] is None or (_is_number(edges[0]) and edges[0] == -math.inf)
    is_open_above = edges[-1] is None or (_is_number(edges[-1]) and edges[-1] == math.inf)
    if is_open_below:
        edges.pop(0)
    if is_open_above:
        edges.pop()
    read: list[float | None] = list(_read_closed_edges(edges))
    if is_open_below:
        read.insert(0, None)
    if is_open_above:
        read.append(None)
    return read


def _read_closed_edges(edges: list[Any]) -> list[float]:
    for edge in edges:
        if not _is_number(edge) or not math.isfinite(edge):
            raise InputError(
                f"'edges' holds {edge!r}. Give numbers; only the first and last may be None or "
                "infinite."
            )
    if len(edges) < 2:
        raise InputError(
            "Every bin is open at one end, so the stones would give the prior no scale. Add an "
            "edge."
        )
    # To twelve digits of the largest, since np.arange(-0.3, 0.4, 0.1) has 5.6e-17 where it means
    # zero.
    largest = max(abs(edge) for edge in edges) or 1
    decimals = 11 - math.floor(math.log10(largest))
    # Adding zero turns -0.0 into 0.0.
    rounded = [round(float(edge), decimals) + 0.0 for edge in edges]
    for lower, upper in pairwise(rounded):
        if lower >= upper:
            raise InputError(f"'edges' must rise, but {lower:g} is followed by {upper:g}.")
    return rounded


def _is_number(value: Any) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool)
