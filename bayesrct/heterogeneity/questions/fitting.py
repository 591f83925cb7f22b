"""What the fit did with the covariates and the learners."""

import numpy as np
import pandas as pd
import xarray as xr

from bayesrct.core.errors import NotApplicableError
from bayesrct.core.table import TableColumn
from bayesrct.heterogeneity import result
from bayesrct.heterogeneity.inference import held_out_tests
from bayesrct.heterogeneity.questions.gates import DEFAULT_GROUPS

_CRITERIA = ("blp_criterion", "gates_criterion", "degenerate_splits")


def importance(tree: xr.DataTree) -> xr.DataArray:
    """See `result.hte.importance`."""
    shares = tree["covariates"].to_dataset().set_coords("selected")["importance"]
    return shares.isel(covariate=np.argsort(-shares.to_numpy(), kind="stable"))


def screened(tree: xr.DataTree) -> pd.Series:
    """See `result.hte.screened`."""
    reasons = TableColumn(result.screened_of(tree), name="reason", dtype="str")
    return reasons.rename_axis("covariate")


def learners(tree: xr.DataTree) -> xr.Dataset:
    """See `result.hte.learners`."""
    if result.is_forest(tree):
        raise NotApplicableError(
            "A causal forest has no learners to compare. Use generic_ml for that."
        )
    stored = tree["splits"].to_dataset()
    table = stored[list(_CRITERIA)].drop_attrs() if result.takes_medians(tree) else criteria(tree)
    return table.assign(best=("learner", np.arange(table.sizes["learner"]) == best_learner(table)))


def criteria(tree: xr.DataTree) -> xr.Dataset:
    """The figures by which each learner is compared with the others."""
    rows = []
    for name in result.learners_of(tree):
        tests = held_out_tests(tree, name)
        rows.append((*tests.criteria(DEFAULT_GROUPS), tests.degenerate_splits))
    index = pd.Index(result.learners_of(tree), name="learner")
    return pd.DataFrame(rows, index=index, columns=list(_CRITERIA)).to_xarray()


def best_learner(table: xr.Dataset) -> int:
    """The position of the learner that explains most of the variance of effects."""
    return int(np.argmax(table["blp_criterion"].fillna(0).to_numpy()))
