"""Keep in a result what the hierarchy of sites has beyond the formula's parameters."""

from typing import Any

import numpy as np
import xarray as xr

from bayesrct.models.specification import Specification
from bayesrct.posterior.hierarchy import SiteModel
from bayesrct.posterior.tree import SAMPLE

GROUP = "site_model"


def site_model_group(found: SiteModel, posterior: xr.Dataset) -> xr.Dataset:
    """Labelled as the posterior is.

    `estimand` is 0 for the control mean, and then numbers the effects.
    """
    variables: dict[str, Any] = {
        "sd": ((*SAMPLE, "estimand"), found.sd),
        "slope_sd": ((*SAMPLE, "estimand"), found.slope_sd),
    }
    coords: dict[str, Any] = {dim: posterior[dim].variable for dim in SAMPLE}
    coords["estimand"] = np.arange(found.sd.shape[-1])
    if found.moderators:
        variables["site_slope"] = ((*SAMPLE, "site", "moderator"), found.slopes)
        variables["site_slope_loading"] = ((*SAMPLE, "moderator", "normal"), found.loading)
        coords |= {"site": posterior["site"].variable, "moderator": found.moderators}
        coords["normal"] = np.arange(found.loading.shape[-1])
    return xr.Dataset(variables, coords)


def read_site_sds(tree: xr.DataTree) -> tuple[np.ndarray, np.ndarray] | None:
    """Draws of the hierarchy's `sd` and `slope_sd`; None in Rubin's plain model."""
    if GROUP not in tree.children or "sd" not in tree[GROUP]:
        return None
    group = tree[GROUP].to_dataset().transpose(*SAMPLE, ...)
    return group["sd"].to_numpy(), group["slope_sd"].to_numpy()


def read_site_slopes(
    tree: xr.DataTree, spec: Specification
) -> tuple[list[int], np.ndarray, np.ndarray] | None:
    """The positions of the `SiteModel`'s moderators, then draws of its slopes and of
    their loading.
    """
    if GROUP not in tree.children or "site_slope" not in tree[GROUP]:
        return None
    group = tree[GROUP].to_dataset()
    names = [column.name for column in spec.columns]
    return (
        [names.index(name) for name in group["moderator"].to_numpy()],
        group["site_slope"].transpose(*SAMPLE, "site", "moderator").to_numpy(),
        group["site_slope_loading"].transpose(*SAMPLE, "moderator", "normal").to_numpy(),
    )
