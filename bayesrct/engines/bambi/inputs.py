"""The columns that the terms of a Bambi model stand for, over the rows of a specification."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bayesrct.core.errors import InputError
from bayesrct.data.column import Column
from bayesrct.data.grouping import Grouping
from bayesrct.families import get_family
from bayesrct.models.specification import Specification, TrialSpecification
from bayesrct.models.terms import GroupTerm

# The code of a row that belongs to no group. That of a group which the fit never saw is the number
# of groups.
NO_GROUP = -1
NEW_GROUP = "(a new group)"


@dataclass(frozen=True)
class Input:
    """An array over the model's rows. `read` makes the same from any frame that has the user's
    `columns`.

    `text` is the same array in Bambi's own formula language, if that can say it. An offset has its
    `name`.
    """

    values: Any
    columns: tuple[str, ...] = ()
    read: Callable[[pd.DataFrame], Any] | None = None
    text: str | None = None
    name: str = ""

    def of(self, frame: pd.DataFrame) -> Any:
        """The array for these rows."""
        assert self.read is not None
        return self.read(frame)

    def map(self, function: Callable[[np.ndarray], Any]) -> "Input":
        """The input that is this function of each row's value."""
        return Input(function(self.values), self.columns, lambda frame: function(self.of(frame)))


class Inputs:
    """What the terms need of each row, straight from a specification. No other frame can be read.

    `responses` has the columns on the left side of the formula.
    """

    def __init__(self, spec: Specification, rows: np.ndarray | slice = slice(None)) -> None:
        self.spec = spec
        # The rows of the specification that Bambi observes, in its order.
        self.rows = rows
        self.responses: dict[str, Any] = {}
        self._matrix = spec.matrix()[rows]

    def response(self) -> str:
        """The left side of the formula."""
        family = get_family(self.spec.family)
        return family.bambi_response(
            "outcome", self.spec.modelled[self.rows], self.spec.counts, add=self._add_response
        )

    def table(self, names: Iterable[str]) -> pd.DataFrame:
        """The frame from which Bambi makes the model, whose formula reads these columns."""
        return pd.DataFrame(self.responses)

    def observes(self, column: Column) -> bool:
        """Whether a column has a part in the means of the rows that Bambi observes."""
        return True

    def common(self, positions: list[int]) -> Input:
        """These columns of the design matrix."""
        return Input(self._matrix[:, positions])

    def varying(self, term: GroupTerm, position: int) -> Input:
        """One column of a group term, which is zero in rows that have no group."""
        return Input(
            (self.spec.matrix(term)[:, position] * (term.group.codes != NO_GROUP))[self.rows]
        )

    def codes(self, group: Grouping) -> Input:
        """Each row's position among a group's labels."""
        return Input(group.codes[self.rows])

    def factor(self, group: Grouping) -> Input:
        """Each row's group, by its label.

        A row that has none is put in the first, where its columns are zero.
        """
        labels = [str(label) for label in group.labels]

        def label(codes: np.ndarray) -> pd.Series:
            known = labels if codes.max() < len(labels) else [*labels, NEW_GROUP]
            return pd.Series(
                pd.Categorical.from_codes(np.maximum(codes, 0), pd.Index(known), ordered=True)
            )

        return self.codes(group).map(label)

    def levels(self, group: Grouping) -> Input:
        """A column for each level of a factor of sigma.

        A new site has the mean of the sites' log sigmas.
        """
        is_site = self.spec.site_term is not None and group.name == self.spec.site_term.group.name

        def indicators(codes: np.ndarray) -> np.ndarray:
            is_new = codes[:, None] == len(group)
            if is_new.any() and not is_site:
                raise InputError(
                    f"Column {group.name!r} has labels that the trial never saw, so they have no "
                    "sigma."
                )
            return np.where(is_new, 1 / len(group), codes[:, None] == np.arange(len(group)))

        return self.codes(group).map(indicators)

    def offset(self) -> Input | None:
        """What the formula adds to the linear predictor."""
        return None if self.spec.offset is None else Input(self.spec.offset[self.rows])

    def known_sd(self) -> Input | None:
        """The known factor in each row's SD: a standard error, or one over the root of
        a cell's size.
        """
        spec = self.spec
        if not get_family(spec.family).is_linear or (
            isinstance(spec, TrialSpecification) and not spec.is_of_cells
        ):
            return None
        return Input(spec.precision[self.rows] ** -0.5)

    def _add_response(self, name: str, values: Any) -> str:
        self.responses[name] = values
        return name
