"""The best linear projection of the effect on named covariates (Semenova and Chernozhukov 2021)."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesrct.core.errors import InputError
from bayesrct.data.covariates import Covariates
from bayesrct.data.formula import parse_formula
from bayesrct.data.terms import Formula
from bayesrct.design_based.regression.rank import independent_columns
from bayesrct.heterogeneity import result
from bayesrct.heterogeneity.columns import OTHER_COLUMNS, read_baseline_columns, read_columns
from bayesrct.heterogeneity.inference import cross_fitting_of
from bayesrct.heterogeneity.matching import rows_analysed
from bayesrct.heterogeneity.tables import labelled, table_of
from bayesrct.models.columns import dropped_columns


def projection(
    tree: xr.DataTree, terms: str = ".", data: Any = None, *, level: float = 0.95
) -> xr.Dataset:
    """The best linear projection of the effect on some covariates.

    Parameters
    ----------
    terms
        The right side of a formula, such as `"age + female"` or `"C(region) * age"`. `.` is
        every covariate.
    data
        The frame of the fit, for any column that was no covariate.
    level
        The coverage of the intervals.

    Returns
    -------
    xarray.Dataset
        `estimate`, `se`, `lower`, `upper` and `p_value` along `term`: the coefficients that a
        regression would give if each unit's effect could be seen. The effect need not be
        linear. "Intercept" is the effect where every term is zero. Choose the terms before
        looking at `importance`, or the p-values are too small.

    References
    ----------
    Semenova and Chernozhukov (2021), The Econometrics Journal 24.

    Examples
    --------
    >>> homes = rct.datasets.simulate_graduation(800, heterogeneity=3, seed=1)
    >>> quick = {"cluster": "branch", "n_trees": 50, "n_splits": 10, "seed": 1}
    >>> forest = rct.causal_forest("wealth ~ age + savings", homes, **quick)
    >>> bool(forest.hte.projection("age + savings").lower.sel(term="age") > 0)
    True
    """
    scores = cross_fitting_of(tree).scores
    covariates = _covariates_as_given(tree)
    frame = covariates if data is None else rows_analysed(tree, data)
    dot = [name for name in covariates.columns if name in frame.columns]
    formula = _parse(terms, frame, dot=dot, has_data=data is not None)
    if data is not None:
        named = {name for term in formula.terms for variable in term for name in variable.columns}
        if named - set(covariates):
            read_baseline_columns(tree, sorted(named - set(covariates)), data)

    encoding = Covariates(frame, weights=np.ones(len(frame)))
    main = encoding.matrix(formula.terms)
    indicators = encoding.indicator_matrix()
    names = np.array(["Intercept", *main.names, *indicators.names])
    x = np.column_stack([np.ones(len(frame)), main.values, indicators.values])
    is_kept = independent_columns(x[scores.weights > 0])

    table = labelled(table_of(scores.projection(x[:, is_kept]), level), "term", names[is_kept])
    if not is_kept.all():
        table.attrs["warning"] = dropped_columns(columns=names[~is_kept].tolist()).text
    return table


def _covariates_as_given(tree: xr.DataTree) -> pd.DataFrame:
    """The columns that the result holds as they stood in the frame."""
    columns: dict[str, Any] = {}
    for column in read_columns(tree, None, None):
        coding = column.coding
        if coding.variable.columns != (coding.stem,):
            continue
        if coding.levels is None:
            columns[coding.stem] = column.values
        else:
            codes = np.nan_to_num(column.values, nan=-1).astype(int)
            columns[coding.stem] = pd.Categorical.from_codes(
                codes, categories=pd.Index(coding.levels)
            )
    return pd.DataFrame(columns, index=result.index_of(tree))


def _parse(terms: str, frame: pd.DataFrame, *, dot: list[str], has_data: bool) -> Formula:
    right_side = terms.strip().removeprefix("~") if isinstance(terms, str) else ""
    if not right_side or "~" in right_side:
        raise InputError(
            f"Give the covariates as text with no outcome, such as 'age + female'; got {terms!r}."
        )
    try:
        formula = parse_formula(f"I(0) ~ {right_side}", frame, dot=dot)
    except InputError as error:
        if has_data:
            raise
        raise InputError(f"{error} {OTHER_COLUMNS}") from error
    if formula.groups:
        raise InputError(
            "A projection takes covariates only. For an effect in each group, write C(group)."
        )
    return formula
