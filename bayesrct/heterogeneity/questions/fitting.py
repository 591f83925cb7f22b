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
    """Each covariate's share of the splits near the trees' roots, largest first.

    Returns
    -------
    xarray.DataArray
        Along `covariate`; `selected` marks those in the final forest. The splits are the pilot
        forest's, or for generic ML those of a forest that imitates its predictions. It is no
        test: noise gets its share too, and a covariate with many values more than a binary one.

    Examples
    --------
    >>> homes = rct.datasets.simulate_graduation(800, heterogeneity=3, seed=1)
    >>> quick = {"cluster": "branch", "n_trees": 50, "n_splits": 10, "seed": 1}
    >>> forest = rct.causal_forest("wealth ~ age + savings", homes, **quick)
    >>> forest.hte.importance().covariate.values.tolist()
    ['age', 'savings']
    """
    shares = tree["covariates"].to_dataset().set_coords("selected")["importance"]
    return shares.isel(covariate=np.argsort(-shares.to_numpy(), kind="stable"))


def screened(tree: xr.DataTree) -> pd.Series:
    """The covariates that were left out before fitting.

    Returns
    -------
    pandas.Series
        Each one's reason: it was mostly missing, near-constant, or a copy of another.

    Examples
    --------
    >>> homes = rct.datasets.simulate_graduation(400, seed=1).assign(year=2007)
    >>> quick = {"cluster": "branch", "n_trees": 50, "n_splits": 10, "seed": 1}
    >>> forest = rct.causal_forest("wealth ~ age + year", homes, **quick)
    >>> forest.hte.screened().to_dict()
    {'year': 'near-constant'}
    """
    reasons = TableColumn(result.screened_of(tree), name="reason", dtype="str")
    return reasons.rename_axis("covariate")


def learners(tree: xr.DataTree) -> xr.Dataset:
    """Compare generic ML's learners.

    Returns
    -------
    xarray.Dataset
        Along `learner`. `blp_criterion` is the variance of effects that the prediction
        explains, and `best` marks the largest. `gates_criterion` is the mean squared effect of
        five groups. `degenerate_splits` counts the splits in which the learner predicted one
        effect for all.

    References
    ----------
    Chernozhukov, Demirer, Duflo and Fernández-Val, NBER working paper 24678.

    Examples
    --------
    >>> from sklearn.dummy import DummyRegressor
    >>> from sklearn.linear_model import Ridge
    >>> homes = rct.datasets.simulate_graduation(800, heterogeneity=3, seed=1)
    >>> options = {"cluster": "branch", "n_splits": 2, "seed": 1, "n_jobs": 1}
    >>> result = rct.generic_ml(
    ...     "wealth ~ age", homes, learners=[DummyRegressor(), Ridge()], **options
    ... )
    >>> result.hte.learners().best.to_pandas().to_dict()
    {'DummyRegressor': False, 'Ridge': True}
    """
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
