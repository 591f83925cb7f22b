"""The scalar parameters behind a model's SDs, which every engine lays out in its own way."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from bayesrct.data.frame import Grouping
from bayesrct.models.terms import Product


def distinct_factors(
    sd: Product, elements: Mapping[str, np.ndarray]
) -> tuple[list[tuple[int, ...]], np.ndarray]:
    """The factors of each distinct SD of a product, and which of those SDs each item has.

    `elements` has, for each scale, the numbers by which an engine knows its elements.
    """
    distinct = group_equal_rows(sd.index)
    factors = []
    for index in distinct.per_group(sd.index):
        factors.append(
            tuple(int(elements[key][at]) for key, at in zip(sd.keys, index, strict=True) if at >= 0)
        )
    return factors, distinct.codes


def group_equal_rows(rows: np.ndarray) -> Grouping:
    """Group equal rows, in sorted order.

    Hashing keeps this linear where `np.unique` would sort every row.
    """
    codes = np.zeros(len(rows), dtype=int)
    for column in rows.T:
        column_codes, labels = pd.factorize(column, sort=True)
        codes, _ = pd.factorize(codes * len(labels) + column_codes, sort=True)
    return Grouping("", codes, np.arange(codes.max() + 1))
