"""CLAN: how the groups predicted to gain most and least differ, for one outcome or for two."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesrct.core.errors import InputError, LimitError, listing
from bayesrct.core.limits import MAX_COLUMNS
from bayesrct.design_based.randomisation.p_values import holm
from bayesrct.heterogeneity import result
from bayesrct.heterogeneity.columns import BaselineColumn, read_columns
from bayesrct.heterogeneity.inference import held_out_tests
from bayesrct.heterogeneity.questions.blp import slope_test
from bayesrct.heterogeneity.questions.gates import read_n_groups
from bayesrct.heterogeneity.screening import rare_below
from bayesrct.heterogeneity.tables import labelled

GROUPS_ALWAYS_DIFFER = (
    "Don't read CLAN as saying who gains most. The groups are made from the covariates, so they "
    "can differ in them even when every unit has the same effect."
)


def clan(
    tree: xr.DataTree,
    columns: str | Sequence[str] | None = None,
    data: Any = None,
    *,
    n_groups: int = 5,
    learner: str | None = None,
    level: float = 0.95,
) -> xr.Dataset:
    """Who is in the top group and who in the bottom: each column's mean in the two, and their
    difference.

    Parameters
    ----------
    columns
        By default, the covariates. A category gives a row for each level.
    data
        The frame of the fit, for any column that was no covariate.
    n_groups, learner, level
        As for `gates`.

    Returns
    -------
    xarray.Dataset
        Along `covariate`: the means `top` and `bottom`, and their difference as `estimate`,
        `se`, `lower`, `upper` and `p_value`. `p_adjusted` is Holm's over the columns shown, and
        `sd` is each column's SD. Read it only where heterogeneity was `found`. It describes the
        groups, and says nothing of what causes their effects.

    References
    ----------
    Chernozhukov, Demirer, Duflo and Fernández-Val, NBER working paper 24678.

    Examples
    --------
    >>> homes = rct.datasets.simulate_graduation(800, heterogeneity=3, seed=1)
    >>> quick = {"cluster": "branch", "n_trees": 50, "n_splits": 10, "seed": 1}
    >>> forest = rct.causal_forest("wealth ~ age + savings", homes, **quick)
    >>> bool(forest.hte.clan("wage_income", homes).estimate > 0)
    True
    """
    compared = _as_numbers(read_columns(tree, columns, data))
    tests = held_out_tests(tree, learner)
    table = tests.clan(compared.to_numpy(), read_n_groups(tree, n_groups), level)
    table = labelled(table, "covariate", list(compared))
    table["p_adjusted"] = ("covariate", holm(table["p_value"].to_numpy()))
    table["sd"] = ("covariate", _population_sds(compared, result.design_of(tree).weight))
    order = ["estimate", "se", "lower", "upper", "p_value", "p_adjusted", "top", "bottom", "sd"]
    table = table[order]
    table.attrs["outcome"] = tree.attrs["outcome"]
    if not slope_test(tests)["found"]:
        table.attrs["warning"] = f"No heterogeneity was detected. {GROUPS_ALWAYS_DIFFER}"
    return table


def trade_off(
    tree: xr.DataTree,
    other: xr.DataTree,
    columns: str | Sequence[str] | None = None,
    data: Any = None,
    *,
    n_groups: int = 5,
    level: float = 0.95,
) -> xr.Dataset:
    """Two outcomes' CLAN side by side.

    Parameters
    ----------
    other
        The result for another outcome.
    columns, data, n_groups, level
        As for `clan`. By default, the covariates that both results have.

    Returns
    -------
    xarray.Dataset
        The tables of `clan`, along `outcome`. Opposite signs mean that the two outcomes' top
        gainers are different people. `found` says for which outcome that can be read at all.
        `compare_gains` tests the trade-off.

    References
    ----------
    Chowdhury, Ceballos-Sierra and Sulaiman, "Grow the pie or have it?", Table A3.

    Examples
    --------
    >>> homes = rct.datasets.simulate_graduation(800, heterogeneity=3, seed=1)
    >>> quick = {"cluster": "branch", "n_trees": 50, "n_splits": 10, "seed": 1}
    >>> forest = rct.causal_forest("wealth ~ age + savings", homes, **quick)
    >>> spending = rct.causal_forest("expenditure ~ age + savings", homes, **quick)
    >>> np.sign(forest.hte.trade_off(spending).estimate.sel(covariate="age")).to_pandas().to_dict()
    {'wealth': 1.0, 'expenditure': -1.0}
    """
    both = (tree, result.checked(other))
    outcomes = [side.attrs["outcome"] for side in both]
    if outcomes[0] == outcomes[1]:
        outcomes = [f"{name} ({position})" for position, name in enumerate(outcomes, 1)]
    if columns is None:
        columns = [
            name for name in result.covariates_of(tree) if name in result.covariates_of(other)
        ]

    tables = []
    for side in both:
        table = clan(side, columns, data, n_groups=n_groups, level=level)
        tables.append(table.assign(found="warning" not in table.attrs).drop_attrs())
    return xr.concat(tables, pd.Index(outcomes, name="outcome"), join="inner")


def _population_sds(columns: pd.DataFrame, weights: np.ndarray | None) -> np.ndarray:
    if weights is None:
        return columns.std().to_numpy()
    values = np.ma.masked_invalid(columns.to_numpy())
    deviations = values - np.ma.average(values, axis=0, weights=weights)
    return np.ma.sqrt(np.ma.average(deviations**2, axis=0, weights=weights)).filled(np.nan)


def _as_numbers(columns: list[BaselineColumn]) -> pd.DataFrame:
    """The columns with NaN where they are missing.

    A category gives one indicator for each level.
    """
    numbers: dict[str, np.ndarray] = {}
    for column in columns:
        numbers |= (
            _indicators(column)
            if column.coding.levels is not None
            else {column.coding.name: column.values}
        )
    if not numbers:
        names = [column.coding.name for column in columns]
        raise InputError(f"{listing(names)} is missing for every unit that was analysed.")
    return pd.DataFrame(numbers)


def _indicators(column: BaselineColumn) -> dict[str, np.ndarray]:
    name = column.coding.name
    levels = column.coding.levels or ()
    missing = np.isnan(column.values)
    # The learners had no indicator for a rare level, and hundreds of them would swamp the adjusted
    # p-values.
    fewest = rare_below(len(missing)) if column.is_covariate else 1
    codes = np.flatnonzero(np.bincount(column.values[~missing].astype(int)) >= fewest)
    if len(codes) > MAX_COLUMNS:
        raise LimitError(
            f"{name!r} has {len(codes):,} levels; the limit is {MAX_COLUMNS}. Merge some."
        )
    return {
        f"{name}[{levels[code]}]": np.where(missing, np.nan, column.values == code)
        for code in codes
    }
