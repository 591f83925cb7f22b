"""Subgroups that a prior's key names, such as `"female"` or `"region[north]"`."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from bayesrct.core.errors import InputError, listing
from bayesrct.data.frame import label_text
from bayesrct.design_based.groups import sum_by
from bayesrct.heterogeneity import result
from bayesrct.heterogeneity.columns import BaselineColumn, read_baseline_columns

_WITH_LEVEL = re.compile(r"(.+?)\s*\[(.+)\]")


@dataclass(frozen=True)
class NamedSubgroup:
    """Marks of the units `inside` and `outside` it. Those whose value is missing are neither."""

    inside: np.ndarray
    outside: np.ndarray
    meaning: str


def read_subgroup(tree: xr.DataTree, key: str, data: Any) -> NamedSubgroup:
    """The subgroup of one key. Both it and the rest must allow a comparison of the arms."""
    with_level = None if key in result.covariates_of(tree) else _WITH_LEVEL.fullmatch(key)
    name, level = (key, None) if with_level is None else with_level.groups()
    if data is None and name not in result.covariates_of(tree):
        raise InputError(
            f"The prior key {key!r} is not 'sd(effect)', 'effect' or one of the covariates "
            f"{listing(result.covariates_of(tree))}. For the subgroups of another column, pass "
            "the frame too, as data=."
        )
    (column,) = read_baseline_columns(tree, name, data)
    value, label = _value_inside(column, level)
    inside = column.values == value
    outside = ~inside & ~np.isnan(column.values)

    design = result.design_of(tree)
    for side in (inside, outside):
        has_some = sum_by(design.cluster, 1.0 * (side & design.is_compared())) > 0
        arms = sum_by(design.cluster, 1.0 * design.treated)[has_some] > 0
        if min(arms.sum(), (~arms).sum()) < 2:
            raise InputError(
                f"The difference {key!r} can't be estimated: the subgroup and the rest each need "
                "two or more randomised units or clusters in each arm."
            )
    meaning = f"the effect where {name} is {label}, less the effect where it is not"
    return NamedSubgroup(inside=inside, outside=outside, meaning=meaning)


def _value_inside(column: BaselineColumn, level: str | None) -> tuple[float, str]:
    """The column's value in the subgroup, and its label."""
    name = column.coding.name
    values = np.unique(column.values[~np.isnan(column.values)])
    levels = column.coding.levels
    labels = [label_text(value if levels is None else levels[int(value)]) for value in values]
    if level is None:
        if len(values) == 2 and levels is None:
            return values[1], labels[1]
        if levels is None:
            raise InputError(
                f"A prior on {name!r} needs two subgroups, and it has {len(values):,} values. Make "
                "a column that is true in the subgroup, and pass the frame as data=."
            )
        raise InputError(
            f"Say which level of {name!r} is set against the rest, as in '{name}[{labels[-1]}]'."
        )
    for value, label in zip(values, labels, strict=True):
        if label.casefold() == level.strip().casefold():
            return value, label
    raise InputError(f"{level!r} is not a level of {name!r}; those are {listing(labels)}.")
