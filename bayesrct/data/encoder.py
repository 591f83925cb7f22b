"""The one encoder: fitted once to a trial's rows, it turns any frame into the same columns of
numbers.

A `Coding` says how to read one variable, and a `Feature` is one column: a product of `Factor`s of
those variables.
All of it is plain data. `data.covariates` fits it.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any, Literal

import numpy as np
import pandas as pd

from bayesrct.core.errors import InputError, listing
from bayesrct.data.expressions import Categories, evaluate
from bayesrct.data.frame import column, is_missing, label_positions, read_labels, read_numbers
from bayesrct.data.terms import CATEGORY, Variable, alias

MISSING_LEVEL = "(missing)"


@dataclass(frozen=True)
class Coding:
    """How to read one variable from any frame.

    Attributes
    ----------
    levels
        A category's labels as text. None for numbers.
    contrasts
        A row for each level and a column for each contrast, unless the levels are coded by
        indicators.
    suffixes
        What each column of numbers, or each contrast, adds to the variable's name.
    fill
        What stands in for a missing number, in each of its columns.
    has_missing
        Whether it was missing in any row of the fit.
    state
        What transforms such as `scale` and `poly` learnt from those rows.
    """

    variable: Variable
    levels: tuple[str, ...] | None = None
    contrasts: tuple[tuple[float, ...], ...] | None = None
    suffixes: tuple[str, ...] = ("",)
    fill: tuple[float, ...] = (0.0,)
    has_missing: bool = False
    state: dict[str, Any] = field(default_factory=dict)

    @property
    def name(self) -> str:
        """The variable's name."""
        return self.variable.name

    @property
    def stem(self) -> str:
        """The start of its features' names: `C(region)` makes `region[north]`, as `region` does."""
        return (
            self.variable.columns[0]
            if self.variable.code == f"{CATEGORY}({alias(0)})"
            else self.name
        )

    def read(self, frame: pd.DataFrame) -> np.ndarray:
        """A (row, column) array of numbers, or one column of positions among `levels`.

        Missing values are NaN.
        """
        if self.variable.function is None:
            values = column(frame, self.variable.columns[0], "a covariate")
        else:
            result = evaluate(self.variable, frame, self.state, learn=False)
            if isinstance(result, Categories):
                values = result.values
            elif self.levels is None:
                return result.values
            else:
                values = pd.Series(result.values[:, 0], name=self.name)
        if self.levels is None:
            return read_numbers(values)[:, None]
        groups = read_labels(values)
        positions = label_positions(groups.labels, among=self.levels)
        if (positions < 0).any():
            raise InputError(
                f"Column {self.stem!r} must be one of {listing(self.levels)}, but has "
                f"{listing(groups.labels[positions < 0])}, which the trial never saw. Recode "
                "those rows."
            )
        return np.append(positions, np.nan)[groups.codes, None]


@dataclass(frozen=True)
class Factor:
    """One column of numbers from the coding at position `coding`.

    It is the variable's column `index` (a `"value"`), the indicator of its level `index`, its
    contrast `index`, or the indicator that it is missing.
    """

    coding: int
    kind: Literal["value", "level", "contrast", "missing"]
    index: int = 0

    def name(self, coding: Coding) -> str:
        """Its part of a feature's name."""
        if self.kind in ("value", "contrast"):
            return coding.stem + coding.suffixes[self.index]
        if coding.levels is None:
            return f"{coding.stem} {MISSING_LEVEL}"
        level = MISSING_LEVEL if self.kind == "missing" else coding.levels[self.index]
        return f"{coding.stem}[{level}]"

    def values(self, coding: Coding, observed: np.ndarray) -> np.ndarray:
        """Its values, from what `coding.read` returned."""
        if self.kind == "level":
            return (observed[:, 0] == self.index).astype(float)
        missing = np.isnan(observed[:, 0])
        if self.kind == "missing":
            return missing.astype(float)
        if self.kind == "value":
            values = observed[:, self.index]
            return np.where(missing, coding.fill[self.index], values) if missing.any() else values
        by_level = np.append(np.array(coding.contrasts)[:, self.index], 0.0)
        return by_level[np.where(missing, -1, observed[:, 0]).astype(int)]


@dataclass(frozen=True)
class Feature:
    """One column of a design matrix: the product of its `factors`.

    `less` lists products, each with its coefficient, that are taken off it. That is done where
    rounding would lose what is the feature's own, as with the cube of a year beside the year and
    its square.
    """

    name: str
    term: str
    factors: tuple[Factor, ...]
    less: tuple[tuple[float, tuple[Factor, ...]], ...] = ()

    @property
    def codings(self) -> list[int]:
        """The positions of the codings that it reads."""
        factors = [*self.factors, *(factor for _, product in self.less for factor in product)]
        return list(dict.fromkeys(factor.coding for factor in factors))


@dataclass(frozen=True)
class Encoder:
    """Turns a frame into features, exactly as it turned the rows of the fit.

    A model's `Column.covariate` is the name of its feature. `select` and `term` give the encoder of
    some features only. `site_values` has, for each covariate of the sites that had missing values,
    its value by label of the column `site`.
    """

    codings: tuple[Coding, ...] = ()
    features: tuple[Feature, ...] = ()
    site: str | None = None
    site_values: dict[str, dict[str, float | str]] = field(default_factory=dict)

    @property
    def names(self) -> list[str]:
        """The features' names, which are all different."""
        return [feature.name for feature in self.features]

    @property
    def used(self) -> list[int]:
        """The positions of the codings that the features read."""
        return list(
            dict.fromkeys(position for feature in self.features for position in feature.codings)
        )

    @property
    def columns(self) -> list[str]:
        """The user's columns that the features read."""
        return list(
            dict.fromkeys(name for at in self.used for name in self.codings[at].variable.columns)
        )

    def sources(self, names: Iterable[str]) -> set[str]:
        """The user's columns and the calls that these features are made from.

        Names of no feature are passed over.
        """
        chosen = self.select(set(names) & set(self.names))
        return {*chosen.columns, *(self.codings[at].name for at in chosen.used)}

    def select(self, names: Iterable[str]) -> "Encoder":
        """The encoder of these features, in this order."""
        by_name = {feature.name: feature for feature in self.features}
        return replace(self, features=tuple(by_name[name] for name in names))

    def encode(self, frame: pd.DataFrame) -> np.ndarray:
        """The (row, feature) matrix of any frame, in the user's units and not centred.

        Missing values are treated as in the fit. Where the fit had none, and so has no rule for
        them, they are refused.
        """
        frame = self._with_site_values(frame)
        observed = {position: self.codings[position].read(frame) for position in self.used}
        for position, values in observed.items():
            missing = np.isnan(values[:, 0])
            if missing.any() and not self.codings[position].has_missing:
                raise InputError(
                    f"{self.codings[position].name!r} is missing in the rows "
                    f"{listing(frame.index[missing])}, and was in none of the trial's. Fill it "
                    "in, or drop those rows."
                )
        return self.matrix(observed, n_rows=len(frame))

    def matrix(
        self, observed: dict[int, np.ndarray] | Sequence[np.ndarray], n_rows: int
    ) -> np.ndarray:
        """The (row, feature) matrix, from what each coding read."""

        def product(factors: tuple[Factor, ...]) -> np.ndarray | float:
            values = [one.values(self.codings[one.coding], observed[one.coding]) for one in factors]
            return reduce(np.multiply, values) if values else 1.0

        matrix = np.empty((n_rows, len(self.features)), order="F")
        for position, feature in enumerate(self.features):
            matrix[:, position] = product(feature.factors)
            for coefficient, factors in feature.less:
                matrix[:, position] -= coefficient * product(factors)
        return matrix

    def _with_site_values(self, frame: pd.DataFrame) -> pd.DataFrame:
        if self.site is None or self.site not in frame.columns:
            return frame
        for name in set(self.site_values) & set(self.columns):
            sites = read_labels(column(frame, self.site))
            positions = label_positions(sites.labels, among=list(self.site_values[name]))
            by_site = np.array([*self.site_values[name].values(), None], dtype=object)
            frame = fill_column(frame, name, by_site[np.append(positions, -1)[sites.codes]])
        return frame


def fill_column(frame: pd.DataFrame, name: str, fill: np.ndarray) -> pd.DataFrame:
    """A copy of the frame in which a column's missing values are taken from `fill`,
    which has a value for each row.
    """
    values = column(frame, name, "a covariate")
    filled = pd.Series(
        np.where(is_missing(values), fill, values.to_numpy(dtype=object)), index=frame.index
    )
    result = frame.copy(deep=False)
    result[name] = (
        filled.astype("category") if values.dtype == "category" else filled.infer_objects()
    )
    return result
