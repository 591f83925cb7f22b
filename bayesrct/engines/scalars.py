"""The scalar parameters behind a model's SDs and correlations, which every engine lays out in its own way."""

import itertools
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from bayesrct.data.frame import Grouping
from bayesrct.distributions.density import arguments
from bayesrct.models.bayesian_model import BayesianModel
from bayesrct.models.specification import GroupTerm, Product


class PartialCorrelation(NamedTuple):
    """Between two columns of a block of a group term. Its prior is Beta(shape, shape), stretched over -1 to 1."""

    block: int
    later: int
    earlier: int
    shape: float


def partial_correlations(model: BayesianModel, term: GroupTerm) -> list[PartialCorrelation]:
    """A term's LKJ prior, as independent priors on partial correlations (Lewandowski, Kurowicka and Joe 2009)."""
    partials = []
    for block, columns in enumerate(term.blocks):
        args = arguments(model.prior(term.cor_key))
        assert args is not None
        for earlier, later in itertools.combinations(range(len(columns)), 2):
            shape = args["eta"].item() + (len(columns) - 2 - earlier) / 2
            partials.append(PartialCorrelation(block, later=columns[later], earlier=columns[earlier], shape=shape))
    return partials


def distinct_factors(sd: Product, elements: Mapping[str, np.ndarray]) -> tuple[list[tuple[int, ...]], np.ndarray]:
    """The factors of each distinct SD of a product, and which of those SDs each item has.

    `elements` has, for each scale, the numbers by which an engine knows its elements.
    """
    distinct = group_equal_rows(sd.index)
    factors = []
    for index in distinct.per_group(sd.index):
        factors.append(tuple(int(elements[key][at]) for key, at in zip(sd.keys, index, strict=True) if at >= 0))
    return factors, distinct.codes


def group_equal_rows(rows: np.ndarray) -> Grouping:
    """Group equal rows, in sorted order. Hashing keeps this linear where `np.unique` would sort every row."""
    codes = np.zeros(len(rows), dtype=int)
    for column in rows.T:
        column_codes, labels = pd.factorize(column, sort=True)
        codes, _ = pd.factorize(codes * len(labels) + column_codes, sort=True)
    return Grouping("", codes, np.arange(codes.max() + 1))
