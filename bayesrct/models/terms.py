"""The terms of a regression beyond its coefficients: its SDs, and the effects of its groups."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from bayesrct.data.column import Column
from bayesrct.data.grouping import Grouping
from bayesrct.design_based.estimates import Estimates
from bayesrct.design_based.groups import distinct_rows

GroupRole = Literal["site", "strata", "cluster", "other"]
ScaleRole = Literal[
    "sigma", "ratio", "strata", "cluster", "control_mean", "effect", "slope", "ridge", "baseline"
]


@dataclass(frozen=True)
class Scale:
    """A positive parameter: one number, or one for each of `labels`, which are levels of the column
    `by`.

    `typical` is its size in these data, for default priors and starting points. `fixed` is a value
    from the formula.
    """

    key: str
    role: ScaleRole
    typical: np.ndarray
    by: str | None = None
    labels: np.ndarray | None = None
    fixed: float | None = None

    @property
    def names(self) -> list[str]:
        """A name for each element."""
        return [self.key] if self.labels is None else [f"{self.key}[{one}]" for one in self.labels]


@dataclass(frozen=True)
class Product:
    """An SD for each row or group: item `i` multiplies element `index[i, k]` of the
    scale `keys[k]`; -1 skips one.
    """

    keys: tuple[str, ...]
    index: np.ndarray

    @classmethod
    def shared(cls, key: str, items: int) -> "Product":
        """The same SD for every item."""
        return cls((key,), np.zeros((items, 1), dtype=int))

    @classmethod
    def empty(cls, items: int) -> "Product":
        """An SD of one, for a family that has none or rows whose SDs are known."""
        return cls((), np.empty((items, 0), dtype=int))

    @cached_property
    def distinct(self) -> tuple["Product", np.ndarray]:
        """The distinct ones among the items' SDs, and which of these each item has."""
        first, members = distinct_rows(np.column_stack([np.zeros(len(self.index)), self.index]))
        return Product(self.keys, self.index[first]), members

    def evaluate(
        self, scales: dict[str, np.ndarray], items: slice | np.ndarray | None = None
    ) -> np.ndarray:
        """The SDs of all items or some, along the last axis, from draws of the scales
        with their elements last.
        """
        chosen = self if items is None else Product(self.keys, self.index[items])
        # Many items share a few SDs, so each is multiplied out once.
        distinct, members = chosen.distinct
        result = np.ones(len(distinct.index))
        for key, index in zip(self.keys, distinct.index.T, strict=True):
            result = result * np.where(index >= 0, scales[key][..., index], 1.0)
        return result.take(members, axis=-1)


@dataclass(frozen=True)
class GroupTerm:
    """All the varying effects of one grouping factor. Rows whose group code is -1 have none.

    `sd` has one entry for each column, with the groups as its items. Each of `blocks` lists columns
    whose effects are correlated, under the prior `cor_key`.
    """

    group: Grouping
    role: GroupRole
    columns: tuple[Column, ...]
    z: np.ndarray
    sd: tuple[Product, ...]
    blocks: tuple[tuple[int, ...], ...] = ()
    cor_key: str = ""

    @property
    def intercept_only(self) -> bool:
        """Whether this is a plain `(1|group)`."""
        return (
            len(self.columns) == 1
            and self.columns[0].role == "intercept"
            and bool((self.z == 1).all())
        )


@dataclass(frozen=True)
class Sites:
    """Each site's mean of the columns of `x` and of the site term's `z`, and its own estimates (NaN
    where it has none).

    `own` runs along the control mean, then each effect. A new site is predicted at `average_z`.
    """

    x: np.ndarray
    z: np.ndarray
    average_z: np.ndarray
    own: Estimates
