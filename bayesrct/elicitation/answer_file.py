"""The JSON file that an expert sends back.

The page fills in the blank form made here, and adds nothing to it.
"""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bayesrct.core.errors import InputError
from bayesrct.elicitation.about import read_about
from bayesrct.elicitation.questions import ElicitationQuestion

FORMAT = "bayesrct stones"
VERSION = 1
_MAX_BYTES = 1_000_000


@dataclass(frozen=True)
class Answer:
    """The `stones` in each bin of one question, out of `total`. An open end of `edges` is None."""

    outcome: str
    units: str
    edges: list[float | None]
    total: int
    stones: list[int]


@dataclass(frozen=True)
class AnswerFile:
    """One expert's answers. `sitting` is random, and stays the same until the page is started
    again.

    `about` is the effect that the page explained, if that is known.
    """

    path: Path
    questionnaire: str
    about: str | None
    expert: str
    group: str
    sitting: str
    answers: list[Answer]


def fingerprint(content: Any) -> str:
    """A short hash of anything that JSON can hold."""
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:12]


def blank_form(
    questionnaire: str, questions: list[ElicitationQuestion], about: str | None
) -> dict[str, Any]:
    """The file of an expert who has answered nothing."""
    answers = []
    for question in questions:
        empty_bins = [0] * (len(question.edges) - 1)
        answers.append(
            Answer(
                question.outcome, question.units, question.edges, question.stones, stones=empty_bins
            )
        )
    return {
        "format": FORMAT,
        "version": VERSION,
        "questionnaire": questionnaire,
        "checksum": _checksum(questionnaire, answers),
        "about": about,
        "expert": "",
        "group": "",
        "sitting": "",
        "answers": [vars(answer) for answer in answers],
    }


def looks_like_answers(path: Path) -> bool:
    """Whether a file in a folder is meant as answers: it is JSON, or it starts as
    answers do under another name.
    """
    if path.name.startswith(".") or not path.is_file():
        return False
    if ".json" in path.name.casefold():
        return True
    with path.open("rb") as file:
        # Without the zero bytes of UTF-16.
        start = file.read(200).replace(b"\0", b"")
    return f'"{FORMAT}"'.encode() in start


def read_answer_file(path: Path) -> AnswerFile:
    """Read a whole and complete file.

    A refusal's message says what is wrong, to follow the file's name.
    """
    content = _read_json(path)
    try:
        file = AnswerFile(
            path=path,
            questionnaire=_text(content["questionnaire"]),
            about=read_about(content.get("about")),
            expert=_text(content["expert"]),
            group=_text(content["group"]),
            sitting=_text(content["sitting"]),
            answers=[Answer(**answer) for answer in content["answers"]],
        )
        is_unchanged = content["checksum"] == _checksum(file.questionnaire, file.answers)
    except (KeyError, TypeError, ValueError, OverflowError):
        raise _damaged("a part of it is missing or changed") from None
    if not is_unchanged:
        raise _damaged("its questions or bins were changed")
    if not file.expert:
        raise InputError('is incomplete: it has no name. Write one after "expert" in the file.')
    for answer in file.answers:
        _check_stones(answer)
    return file


def _read_json(path: Path) -> dict[str, Any]:
    foreign = InputError("is not a file of answers from an elicitation page. Leave it out.")
    if path.stat().st_size > _MAX_BYTES:
        raise foreign
    if path.suffix.casefold() in (".html", ".htm"):
        raise InputError(
            "is a page, which holds no answers. Ask for the file that its last step downloads."
        )
    try:
        content = json.loads(path.read_bytes())
    except UnicodeDecodeError:
        raise _damaged("it is not UTF-8 text") from None
    except json.JSONDecodeError as error:
        raise _damaged(f"it is cut short or not valid JSON, at line {error.lineno}") from None
    if not isinstance(content, dict):
        raise foreign
    if content.get("format") != FORMAT:
        if {"checksum", "answers"} <= set(content):
            raise _damaged(f'its "format" should be "{FORMAT}"')
        raise foreign
    version = content.get("version")
    if isinstance(version, int) and version > VERSION:
        raise InputError(f"has format version {version}, from a newer bayesrct. Upgrade bayesrct.")
    return content


def _check_stones(answer: Answer) -> None:
    stones = answer.stones
    has_every_bin = isinstance(stones, list) and len(stones) == len(answer.edges) - 1
    if not has_every_bin or not all(_is_count(count) for count in stones):
        raise _damaged(f"{answer.outcome!r} does not have a whole number of stones in each bin")
    placed = sum(stones)
    if placed > answer.total:
        raise _damaged(f"{answer.outcome!r} has {placed:g} stones, of {answer.total:g}")
    if placed < answer.total:
        raise InputError(
            f"is incomplete: {answer.outcome!r} has {placed:g} of its {answer.total:g} stones. "
            "Ask the expert to place the rest and download it again."
        )


def _checksum(questionnaire: str, answers: list[Answer]) -> str:
    """Covers what the expert can't change.

    The stones are checked by their total, and a name may be corrected.
    """
    grids = []
    for answer in answers:
        # A browser writes 5.0 as 5.
        edges = [None if edge is None else float(edge) for edge in answer.edges]
        grids.append([answer.outcome, answer.units, edges, answer.total + 0.0])
    return fingerprint([questionnaire, grids])


def _is_count(value: Any) -> bool:
    return type(value) in (int, float) and value >= 0 and value % 1 == 0


def _text(value: Any) -> str:
    if not isinstance(value, str):
        raise TypeError(value)
    return " ".join(value.split())


def _damaged(cause: str) -> InputError:
    return InputError(f"is damaged: {cause}. Ask the expert to download it again.")
