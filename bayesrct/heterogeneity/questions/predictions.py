"""Each unit's predicted effect."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy import special

from bayesrct.core.errors import NotApplicableError
from bayesrct.data.frame import as_frame
from bayesrct.data.units import by_unit
from bayesrct.estimands.intervals import check_prob
from bayesrct.heterogeneity import result
from bayesrct.heterogeneity.inference import whole_trial
from bayesrct.heterogeneity.options import workers
from bayesrct.heterogeneity.screening import feature_matrix
from bayesrct.heterogeneity.trees import Grower, to_bins


def cate(tree: xr.DataTree, data: Any = None, *, learner: str | None = None) -> xr.DataArray:
    """Each unit's predicted effect, from trees or splits that never saw its cluster.

    Parameters
    ----------
    data
        Other rows to predict for, with a causal forest. Columns are matched by name.
    learner
        One of generic ML's learners.

    Returns
    -------
    xarray.DataArray
        Along `unit`, which has the frame's index. Predictions always vary, if only by noise:
        `found` says whether the variation is real.

    Examples
    --------
    >>> homes = rct.datasets.simulate_graduation(800, heterogeneity=3, seed=1)
    >>> quick = {"cluster": "branch", "n_trees": 50, "n_splits": 10, "seed": 1}
    >>> forest = rct.causal_forest("wealth ~ age + savings", homes, **quick)
    >>> young, old = forest.hte.cate(pd.DataFrame({"age": [25, 55], "savings": 2.0})).values
    >>> bool(old > young)
    True
    """
    # A forest has no use for `learner`, but a wrong name must not pass.
    result.chosen_learners(tree, learner)
    if data is not None or result.is_forest(tree):
        return predict(tree, data)["estimate"].rename("cate")
    effects = whole_trial(tree, learner).cate()
    return xr.DataArray(effects, coords=by_unit(result.index_of(tree)), dims="unit", name="cate")


def predict(
    tree: xr.DataTree, data: Any = None, *, level: float = 0.95, n_jobs: int = -1
) -> xr.Dataset:
    """A causal forest's effects with their standard errors.

    Parameters
    ----------
    data
        The rows to predict for, with columns matched by name. By default the trial's own, out
        of bag.
    level
        The coverage of the intervals.
    n_jobs
        The number of threads. -1 uses every core.

    Returns
    -------
    xarray.Dataset
        `estimate`, `se`, `lower` and `upper` along `unit`. The intervals cover the forest's
        smoothed effect, so they miss more often where the true effect peaks or jumps.

    References
    ----------
    Athey, Tibshirani and Wager (2019), Annals of Statistics 47, section 4.

    Examples
    --------
    >>> homes = rct.datasets.simulate_graduation(800, heterogeneity=3, seed=1)
    >>> quick = {"cluster": "branch", "n_trees": 50, "n_splits": 10, "seed": 1}
    >>> forest = rct.causal_forest("wealth ~ age + savings", homes, **quick)
    >>> forest.hte.predict(homes.head(3)).to_pandas().shape
    (3, 4)
    """
    if not result.is_forest(tree):
        raise NotApplicableError(
            "Generic ML keeps no learner to predict with. Use causal_forest for that."
        )
    check_prob(level, "level")
    if data is None:
        index = result.index_of(tree)
        effect = result.values(tree, "units/cate").copy()
        se = result.values(tree, "units/cate_se").copy()
    else:
        frame = as_frame(data)
        index = frame.index
        effect, se = _effects_of_new_rows(tree, frame, threads=workers(n_jobs))
    margin = special.ndtri((1 + level) / 2) * se
    columns = {"estimate": effect, "se": se, "lower": effect - margin, "upper": effect + margin}
    return xr.Dataset(
        {name: ("unit", column) for name, column in columns.items()}, coords=by_unit(index)
    )


def _effects_of_new_rows(
    tree: xr.DataTree, frame: pd.DataFrame, *, threads: int
) -> tuple[np.ndarray, np.ndarray]:
    encoder = result.encoder_of(tree)
    observed = np.hstack([coding.read(frame) for coding in encoder.codings])
    x = feature_matrix(encoder, observed)[:, result.values(tree, "forest/features")]
    bins = to_bins(x, result.values(tree, "forest/edges"))
    effect, se = Grower(threads).effects(result.trees_of(tree), bins)
    attrs = tree["forest"].attrs
    return (effect + attrs["rough_effect"]) * attrs["scale"], se * attrs["scale"]
