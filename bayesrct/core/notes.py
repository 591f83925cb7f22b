"""Notes: what a result says of itself, beside its numbers.

Each is worded by a function under `@note`, beside the code that notices it. A note's `kind` and
`facts` are for programs, and its text is for people. The kind is the function's name, which saved
results keep.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Note:
    """One remark. It keeps its text, so that a saved result reads the same in any later release."""

    kind: str
    facts: dict[str, Any]
    text: str

    def __str__(self) -> str:
        return self.text


def note[**P](wording: Callable[P, str]) -> Callable[P, Note]:
    """Decorate a function that words a note from its facts, which are given by keyword
    as plain values.
    """

    @functools.wraps(wording)
    def record(*args: P.args, **facts: P.kwargs) -> Note:
        return Note(kind=wording.__name__, facts=facts, text=wording(*args, **facts))

    return record
