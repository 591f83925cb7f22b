"""Read a fit by its labels, whatever `sel`, `isel` or thinning has done to it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesrct.core.errors import NotApplicableError, listing
from bayesrct.models.specification import Specification
from bayesrct.posterior.tree import SAMPLE, parameter_labels, tree_of


def with_draws_aligned(tree: xr.DataTree) -> xr.DataTree:
    """The fit with every variable starting at (chain, draw), and the same draws in
    every group as in its posterior.
    """
    if tree.name == "posterior":
        tree = xr.DataTree.from_dict({"posterior": tree.to_dataset()})
    if "posterior" not in tree.children or "effect" not in tree["posterior"].variables:
        raise NotApplicableError(
            ".rct needs a result of rct.fit or rct.meta. For who gains most, use .hte."
        )
    if "draw" not in tree["posterior"].dims:
        raise NotApplicableError(
            "This fit is reduced to one draw, or to a summary of its draws. Ask the whole fit."
        )
    drawn = _groups_of_draws(tree)
    groups = {name: _with_sample_axes(group) for name, group in drawn.items()}
    for dim in SAMPLE:
        wanted = groups["posterior"].get_index(dim)
        groups = {name: _in_order(group, dim, wanted, name) for name, group in groups.items()}
    return _with_groups(tree, drawn, groups)


def in_fit_order(tree: xr.DataTree, spec: Specification, only: Sequence[str] = ()) -> xr.DataTree:
    """The same, with its sites, arms and parameters, or `only` some of those, whole and in the
    order of the model's arrays.
    """
    labels = {dim: own for dim, own in parameter_labels(spec).items() if dim in only or not only}
    drawn = _groups_of_draws(tree)
    groups = dict(drawn)
    for name in groups:
        for dim, wanted in labels.items():
            # The draws of very many strata or clusters are never kept.
            if dim in groups[name].coords or (name == "posterior" and "group_" not in dim):
                groups[name] = _in_order(groups[name], dim, wanted, name)
    return _with_groups(tree, drawn, groups)


def in_order_of(answer: Any, selected: xr.DataTree) -> Any:
    """An answer about the whole fit, with its sites and arms in the order that they
    have in `selected`.
    """
    if not isinstance(answer, xr.DataArray | xr.Dataset):
        return answer
    for dim in ("site", "arm"):
        if dim in answer.indexes and dim in selected["posterior"].indexes:
            wanted = selected["posterior"].indexes[dim]
            own = answer.indexes[dim]
            if not own.equals(wanted) and len(own) == len(wanted) and own.isin(wanted).all():
                answer = answer.sel({dim: wanted})
    return answer


def _with_sample_axes(group: xr.Dataset) -> xr.Dataset:
    # Those that ArviZ is not to plot are kept as coordinates.
    hidden = [
        name
        for name, coord in group.coords.variables.items()
        if "draw" in coord.dims and name != "draw"
    ]
    if hidden:
        group = group.reset_coords(hidden)
    if "chain" not in group.dims:
        group = group.expand_dims("chain")
    if any(group.variables[name].dims[:2] != SAMPLE for name in group.data_vars):
        group = group.transpose(*SAMPLE, ...)
    return group


def _in_order(group: xr.Dataset, dim: str, labels: Any, name: str) -> xr.Dataset:
    if dim in group.dims and np.array_equal(group.get_index(dim), labels):
        return group
    wanted = pd.Index(labels)
    own = (
        group.get_index(dim)
        if dim in group.dims
        else pd.Index(np.atleast_1d(group.coords.get(dim, [])))
    )
    lacking = wanted.difference(own, sort=False)
    if len(lacking) or dim not in group.dims or not own.is_unique:
        fault = (
            f"lacks the {dim} {listing(lacking)}"
            if len(lacking)
            else f"does not have each {dim} once"
        )
        raise NotApplicableError(
            f"This fit's {name} {fault}, and the question needs them all. Ask the whole fit and "
            f"select from its answer, as in fit.rct.pooling().sel({dim}=...); or fit again to the "
            "rows wanted."
        )
    return group.sel({dim: wanted})


def _groups_of_draws(tree: xr.DataTree) -> dict[str, xr.Dataset]:
    return {name: node.to_dataset() for name, node in tree.children.items() if "draw" in node.dims}


def _with_groups(
    tree: xr.DataTree, old: dict[str, xr.Dataset], new: dict[str, xr.Dataset]
) -> xr.DataTree:
    """The tree itself if no group has changed, since making another takes as long as a fit."""
    if all(new[name] is group for name, group in old.items()):
        return tree
    groups = {
        name: new[name] if name in new else node.to_dataset()
        for name, node in tree.children.items()
    }
    return tree_of(groups, tree.attrs)
