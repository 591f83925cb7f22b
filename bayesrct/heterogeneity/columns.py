"""The columns that a question names: the result's own covariates, or any column of the
frame it was fitted on.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from bayesrct.core.errors import InputError, listing
from bayesrct.data.encoder import Coding
from bayesrct.data.frame import column
from bayesrct.data.terms import Variable
from bayesrct.distributions.arguments import number
from bayesrct.heterogeneity import balance, result
from bayesrct.heterogeneity.matching import rows_analysed
from bayesrct.heterogeneity.screening import read_term

OTHER_COLUMNS = "To use any column that is no covariate, pass the frame too, as data=."


@dataclass(frozen=True)
class BaselineColumn:
    """Each unit's number, or its position among the coding's levels; NaN if it is missing."""

    coding: Coding
    values: np.ndarray
    is_covariate: bool


def read_columns(
    tree: xr.DataTree, names: str | Sequence[str] | None, data: Any
) -> list[BaselineColumn]:
    """The columns of these names, for the units analysed. None is every covariate."""
    covariates = {}
    observed = result.values(tree, "covariates/observed")
    for at, coding in enumerate(result.encoder_of(tree).codings):
        covariates[coding.name] = BaselineColumn(
            coding=coding, values=observed[:, at], is_covariate=True
        )
    if names is None:
        names = list(covariates)
    elif isinstance(names, str):
        names = [names]
    if len(names) == 0:
        raise InputError(
            "No column was named. Name one or more, or leave columns= out to use every covariate."
        )

    frame = None if data is None else rows_analysed(tree, data)
    columns = []
    for name in names:
        if name in covariates:
            columns.append(covariates[name])
        elif frame is not None:
            variable = Variable.of_column(str(column(frame, name).name))
            coding, values = read_term((variable,), frame)
            columns.append(BaselineColumn(coding=coding, values=values, is_covariate=False))
        else:
            raise InputError(
                f"{name!r} is not among this result's covariates ({listing(covariates)}). "
                f"{OTHER_COLUMNS}"
            )
    return columns


def read_baseline_columns(
    tree: xr.DataTree, names: str | Sequence[str] | None, data: Any
) -> list[BaselineColumn]:
    """The same, for columns that decide whom to treat. Those must be known before treatment."""
    columns = read_columns(tree, names, data)
    unchecked = {column.coding.name: column.values for column in columns if not column.is_covariate}
    for name, values in unchecked.items():
        if np.isnan(values).all():
            raise InputError(f"{name!r} is missing for every unit that was analysed.")
    design = result.design_of(tree)
    balance.refuse_consequences(unchecked, result.values(tree, "units/outcome"), design)
    balance.warn_of_columns(unchecked, design)
    return columns


def read_number_column(tree: xr.DataTree, name: str, data: Any, *, role: str) -> np.ndarray:
    """One baseline column of numbers or booleans."""
    if not isinstance(name, str):
        raise InputError(
            f"Give {role} as the name of a column, not as {type(name).__name__}. {OTHER_COLUMNS}"
        )
    (found,) = read_baseline_columns(tree, name, data)
    if found.coding.levels is not None:
        raise InputError(
            f"{role} needs a column of numbers, but {name!r} has {listing(found.coding.levels)}."
        )
    return found.values


def read_costs(tree: xr.DataTree, cost: float | str, data: Any) -> np.ndarray:
    """What treating each unit would cost, from one number or from a column."""
    index = result.index_of(tree)
    if np.ndim(cost) == 0 and not isinstance(cost, str):
        return np.full(len(index), number(cost, "cost", least=0))
    costs = read_number_column(tree, cost, data, role="cost=")  # type: ignore[arg-type]
    is_valid = costs >= 0
    if not is_valid.all():
        raise InputError(
            f"cost={cost!r} is missing or negative in the rows {listing(index[~is_valid])}. Every "
            "unit needs what treating it would cost, the controls too."
        )
    return costs
