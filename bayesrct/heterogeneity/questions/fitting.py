"""What the fit did with the covariates and the learners."""

import numpy as np
import pandas as pd
import xarray as xr

from bayesrct.core.errors import NotApplicableError
from bayesrct.core.table import TableColumn
from bayesrct.heterogeneity import result
from bayesrct.heterogeneity.inference import cross_fitting_of
from bayesrct.heterogeneity.questions.gates import DEFAULT_GROUPS

_CRITERIA = ("blp_criterion", "gates_criterion", "degenerate_splits")


def importance(tree: xr.DataTree) -> xr.DataArray:
    """See `result.hte.importance`."""
    shares = tree["covariates"].to_dataset().set_coords("selected")["importance"]
    return shares.isel(covariate=np.argsort(-shares.to_numpy(), kind="stable"))


def screened(tree: xr.DataTree) -> pd.Series:
    """See `result.hte.screened`."""
    return TableColumn(result.screened_of(tree), name="reason", dtype="str").rename_axis("covariate")


def learners(tree: xr.DataTree) -> xr.Dataset:
    """See `result.hte.learners`."""
    if result.is_forest(tree):
        raise NotApplicableError("A causal forest has no learners to compare. Use generic_ml for that.")
    if not result.is_cross_fitted(tree):
        table = tree["splits"].to_dataset()[list(_CRITERIA)].drop_attrs()
    else:
        rows = []
        for name in result.learners_of(tree):
            cross_fitting = cross_fitting_of(tree, name)
            rows.append((*cross_fitting.criteria(DEFAULT_GROUPS), cross_fitting.degenerate_splits))
        index = pd.Index(result.learners_of(tree), name="learner")
        table = pd.DataFrame(rows, index=index, columns=list(_CRITERIA)).to_xarray()
    best = np.argmax(table["blp_criterion"].fillna(0).to_numpy())
    return table.assign(best=("learner", np.arange(table.sizes["learner"]) == best))
