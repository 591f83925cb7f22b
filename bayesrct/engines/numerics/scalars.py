"""A model's scalar parameters, and the SDs that are products of them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from bayesrct.data.grouping import Grouping
from bayesrct.models.terms import Product

# Each factor is a scalar, with whether it is complemented: the root of one less its square.
Factors = tuple[tuple[int, bool], ...]


class ScalarTable[Sampled]:
    """Numbers the scalars and their distinct products, as they are added.

    Sampled scalars count up from 0, and constants down from -1. `sampled` has what an engine needs
    to know of each.
    """

    def __init__(self) -> None:
        self.sampled: list[Sampled] = []
        self.constants: list[float] = []
        self._products: dict[Factors, int] = {}
        self._one = self.constant(1.0)

    def constant(self, value: float) -> int:
        """Add a scalar that is fixed."""
        self.constants.append(value)
        return -len(self.constants)

    def products(
        self, sd: Product, elements: Mapping[str, np.ndarray], times: Factors = ()
    ) -> np.ndarray:
        """The position of each item's SD, multiplied by further factors.

        `elements` has each scale's scalars.
        """
        distinct = group_equal_rows(sd.index)
        positions = []
        for index in distinct.per_group(sd.index):
            pairs = zip(sd.keys, index, strict=True)
            factors = tuple((int(elements[key][at]), False) for key, at in pairs if at >= 0)
            positions.append(self._products.setdefault(factors + times, len(self._products)))
        return np.array(positions, dtype=int)[distinct.codes]

    def position(self, scalars: Any) -> np.ndarray:
        """Where a kernel keeps these scalars once all have been added: the sampled ones first."""
        scalars = np.asarray(scalars, dtype=int)
        return np.where(scalars >= 0, scalars, len(self.sampled) - 1 - scalars)

    def factors(self) -> tuple[np.ndarray, np.ndarray]:
        """As (product, factor): the scalar's position, and whether it is complemented."""
        width = max(map(len, self._products))
        # Short products are filled up with ones.
        table = np.tile([self._one, False], (len(self._products), width, 1))
        for at, factors in enumerate(self._products):
            table[at, : len(factors)] = np.reshape(factors, (-1, 2))
        return self.position(table[..., 0]), table[..., 1]


def group_equal_rows(rows: np.ndarray) -> Grouping:
    """Group equal rows, in sorted order.

    Hashing keeps this linear where `np.unique` would sort every row.
    """
    codes = np.zeros(len(rows), dtype=int)
    for column in rows.T:
        column_codes, labels = pd.factorize(column, sort=True)
        codes, _ = pd.factorize(codes * len(labels) + column_codes, sort=True)
    return Grouping("", codes, np.arange(codes.max() + 1))
