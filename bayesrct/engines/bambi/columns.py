"""The user's columns as a Bambi model holds them, and what Bambi's own formula language
can say of them.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

from bayesrct.data.frame import column, is_missing, read_numbers
from bayesrct.data.grouping import Grouping
from bayesrct.engines.bambi.formula import quoted
from bayesrct.engines.bambi.inputs import Input
from bayesrct.engines.bambi.names import is_ordinary
from bayesrct.models.specification import Specification, TrialSpecification


class Columns:
    """Of the `rows` analysed, among which `of_groups` hold the labels of groups."""

    def __init__(self, spec: Specification, rows: pd.DataFrame, of_groups: set[str]) -> None:
        self._rows = rows
        self._arms = spec.arms if isinstance(spec, TrialSpecification) else None
        codings = [coding for coding in spec.encoder.codings if coding.variable.is_column]
        self._numbers = {coding.variable.columns[0] for coding in codings if coding.levels is None}
        labelled = {coding.variable.columns[0] for coding in codings} | {
            scale.by for scale in spec.scales
        }
        self._labelled = of_groups | (labelled - self._numbers)

    def held(self, name: str) -> pd.Series:
        """A column in a dtype from which `bambi.interpret` picks sensible values."""
        values = column(self._rows, name)
        if self._arms is not None and name == self._arms.name:
            # As a number, Bambi would compare its commonest value less one with that plus one.
            return pd.Series(_by_label(self._arms, self._arms.codes), values.index)
        is_number = types.is_numeric_dtype(values) or name in self._numbers
        if name in self._labelled or types.is_bool_dtype(values) or not is_number:
            return (
                values.mask(is_missing(values))
                .astype("category")
                .cat.remove_unused_categories()
                .cat.as_ordered()
            )
        is_whole = isinstance(values.dtype, np.dtype) and values.dtype.kind in "iu"
        return values if is_whole else pd.Series(read_numbers(values), values.index)

    def in_formula(self, name: str) -> np.ndarray | pd.Categorical:
        """A column as the formula reads it."""
        if self._arms is not None and name == self._arms.name:
            return treatment_column(self._arms, self._arms.codes)
        held = self.held(name)
        return held.array if isinstance(held.array, pd.Categorical) else held.to_numpy()

    def as_product(self, x: Input, name: str, *, centred: bool) -> Input:
        """With its text, such as `treat:center(age)`, if the column of this name is a
        product of plain numbers.
        """
        if name.replace("`", "") != ":".join(x.columns) or x.values.size != len(self._rows):
            return x
        factors = {}
        for own in x.columns:
            is_treatment = self._arms is not None and own == self._arms.name
            values = self.in_formula(own)
            if not isinstance(values, np.ndarray) or np.isnan(values).any() or not is_ordinary(own):
                return x
            if not is_treatment and not types.is_numeric_dtype(self._rows[own]):
                return x
            if centred and not is_treatment:
                factors[f"center({quoted(own)})"] = values - values.mean()
            else:
                factors[quoted(own)] = values
        product = np.prod(list(factors.values()), axis=0)
        # With weights, or over sites, the mean is not Bambi's.
        is_same = np.allclose(x.values.ravel(), product, rtol=0, atol=1e-12 * np.ptp(product))
        return replace(x, text=":".join(factors)) if is_same else x

    def as_factor(self, x: Input) -> Input:
        """With its text, if its one column has just these groups' labels."""
        if len(x.columns) != 1 or not is_ordinary(x.columns[0]):
            return x
        found = self.held(x.columns[0]).cat
        has_labels = list(map(str, found.categories)) == list(x.values.cat.categories)
        is_same = has_labels and np.array_equal(found.codes, x.values.cat.codes)
        return replace(x, text=quoted(x.columns[0])) if is_same else x


def treatment_column(arms: Grouping, codes: np.ndarray) -> Any:
    """The treatment as the formula reads it: numbers if it is 0 and 1, and otherwise labels, with
    the control's first.
    """
    return codes if arms.labels.tolist() == [0, 1] else _by_label(arms, codes)


def _by_label(arms: Grouping, codes: np.ndarray) -> pd.Categorical:
    return pd.Categorical.from_codes(codes, pd.Index(arms.labels), ordered=True)
