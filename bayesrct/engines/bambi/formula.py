"""Write the terms of a Bambi formula.

Bambi's own language says `treat`, `center(age)` and `(1|strata)`. It can't fill missing values,
centre a category or take a weighted mean. Such a term is a call such as `centred(region)`, whose
function is in the `extra_namespace`.
"""

import re
from collections.abc import Callable
from functools import partial
from typing import Any

import pandas as pd

from bayesrct.engines.bambi.inputs import Input
from bayesrct.engines.bambi.names import column_name


def quoted(name: str) -> str:
    """A column as a formula names it."""
    name = column_name(name)
    return name if re.fullmatch(r"[A-Za-z][\w.]*", name) else f"`{name}`"


class Calls:
    """The `columns` that a formula's terms read, and the functions behind those that are calls.

    Bambi refuses a frame with missing values, so until `reads_frames` is set each call gives the
    trial's own values.
    """

    def __init__(self) -> None:
        self.columns: dict[str, None] = {}
        self.reads_frames = False
        self._calls: dict[tuple[str, tuple[str, ...], str], Input] = {}

    def write(self, function: str, x: Input, term: str) -> str:
        """The text for an input: Bambi's own, or a call on the columns that it reads,
        which says the term it makes.
        """
        self.columns |= dict.fromkeys(x.columns)
        if x.text is not None:
            return x.text
        names = tuple(map(column_name, x.columns))
        # Quotes would end the string, and Bambi reads bars and double underscores in a term's name.
        label = "" if term == ":".join(x.columns) else re.sub("['\"`|]|_(?=_)", "", term)
        while (function, names, label) in self._calls:
            label += "*"
        self._calls[function, names, label] = x
        arguments = [*map(quoted, x.columns), *([f"term='{label}'"] if label else [])]
        return f"{function}({', '.join(arguments)})"

    def namespace(self) -> dict[str, Callable[..., Any]]:
        """Each function by its name."""
        return {function: partial(self._evaluate, function) for function, _, _ in self._calls}

    def _evaluate(self, function: str, *columns: pd.Series, term: str = "") -> Any:
        x = self._calls[function, tuple(str(column.name) for column in columns), term]
        if not self.reads_frames:
            return x.values
        return x.of(pd.DataFrame(dict(zip(x.columns, columns, strict=True))))
