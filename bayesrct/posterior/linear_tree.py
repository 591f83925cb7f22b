"""The effects of a fit with a link, as the Gaussian fit that they come from."""

import xarray as xr

from bayesrct.models.design.linear_view import linear_model
from bayesrct.posterior import outcome_model
from bayesrct.posterior.record import GROUP, read_model, write_model

DESIGN_GROUP = "design_model"


def design_group(linear: xr.DataTree) -> xr.Dataset:
    """What a fit with a link keeps of its linear one."""
    group = linear["posterior"].to_dataset()
    own = linear[outcome_model.GROUP].to_dataset()
    return group.assign({name: own[name] for name in outcome_model.OF_SITES if name in own})


def effects_tree(tree: xr.DataTree) -> xr.DataTree:
    """The Gaussian fit with this fit's effects, which answers whatever asks for them by subgroup or by site."""
    if DESIGN_GROUP not in tree.children:
        return tree
    design = tree[DESIGN_GROUP].to_dataset()
    reported = tree["posterior"].to_dataset()
    estimands = [name for name in design.data_vars if str(name).endswith(("effect", "control_mean"))]
    groups = {
        "/": xr.Dataset(attrs=tree.attrs | {"family": "gaussian"}),
        "posterior": design.assign(reported[estimands].data_vars).drop_vars(outcome_model.OF_SITES, errors="ignore"),
        "sample_stats": tree["sample_stats"].to_dataset(),
        outcome_model.GROUP: design,
        GROUP: write_model(linear_model(read_model(tree))),
    }
    return xr.DataTree.from_dict(groups)
