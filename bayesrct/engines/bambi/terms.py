"""The terms of a Bambi model as plain data, and their columns over the rows of a specification."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bayesrct.data.frame import Grouping
from bayesrct.models.specification import GroupTerm, Specification

# The code of a row that belongs to no group. That of a group which the fit never saw is the number of groups.
NO_GROUP = -1


@dataclass(frozen=True)
class Input:
    """An array over the model's rows. `read` makes the same from any frame that has the user's `columns`."""

    values: np.ndarray
    columns: tuple[str, ...] = ()
    read: Callable[[pd.DataFrame], np.ndarray] | None = None

    def of(self, frame: pd.DataFrame) -> np.ndarray:
        """The array for these rows."""
        assert self.read is not None
        return self.read(frame)

    def map(self, function: Callable[[np.ndarray], np.ndarray]) -> "Input":
        """The input that is this function of each row's value."""
        return Input(function(self.values), self.columns, lambda frame: function(self.of(frame)))


@dataclass(frozen=True)
class Common:
    """A term with one coefficient, or one for each of `labels`. Without `x` it is the intercept.

    `value` makes the coefficients from the model's `Parameters`, and `prior` is what the printed model shows.
    """

    name: str
    prior: str
    value: Callable[[Any], Any]
    x: Input | None = None
    labels: Sequence[str] | None = None


@dataclass(frozen=True)
class Varying:
    """A term with an effect for each group: that of the column `z`, or without it the group's own level."""

    name: str
    factor: str
    labels: Sequence[str]
    codes: Input
    prior: str
    value: Callable[[Any], Any]
    z: Input | None = None


@dataclass(frozen=True)
class Terms:
    """The terms of one parameter of the likelihood, with the intercept first."""

    common: Sequence[Common]
    varying: Sequence[Varying] = ()
    offset: Input | None = None


def outcome_and_units(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Split the values of `Inputs.outcome`. A survival outcome has two columns."""
    return values[:, 0] if values.shape[1] == 2 else values[:, :-1], values[:, -1]


class Inputs:
    """What the terms need of each row, straight from a specification. No other frame can be read."""

    def __init__(self, spec: Specification) -> None:
        self.spec = spec
        # The rows of the specification that Bambi observes, in its order.
        self.rows: np.ndarray | slice = slice(None)
        self._matrix = spec.matrix()

    def outcome(self) -> Input:
        """Each row's outcome, and its number of units."""
        return Input(np.column_stack([self.spec.modelled, self.spec.counts])[self.rows])

    def common(self, positions: list[int]) -> Input:
        """These columns of the design matrix."""
        return Input(self._matrix[:, positions][self.rows])

    def varying(self, term: GroupTerm, position: int) -> Input:
        """One column of a group term."""
        return Input(self.spec.matrix(term)[self.rows, position])

    def codes(self, group: Grouping) -> Input:
        """Each row's position among a group's labels."""
        return Input(group.codes[self.rows])

    def offset(self) -> Input | None:
        """What the formula adds to the linear predictor."""
        return None if self.spec.offset is None else Input(self.spec.offset[self.rows])

    def known_sd(self) -> Input | None:
        """The known factor in each row's SD: a standard error, or one over the root of a cell's size."""
        spec = self.spec
        if spec.size is None and spec.known_sd is None:
            return None
        known = 1.0 if spec.known_sd is None else spec.known_sd
        return Input((known / np.sqrt(spec.counts))[self.rows])
