"""Merge the groups that have the same counts, so that the density's cost does not grow with their
number.

Such groups enter only through the sum of their sums' outer products, which the triangular factor of
those sums has in fewer rows. Groups inside one parent are first split into their total, which stays
with the parent, and their departures from their mean, which don't depend on it.
"""

from typing import Any, NamedTuple

import numpy as np

from bayesrct.design_based.groups import members, sum_by
from bayesrct.engines.collapsed.layout import NODE_PARENT, PART_NODE, PART_SD, Layout, make_layout
from bayesrct.engines.numerics.scalars import group_equal_rows


class _AlikeNodes(NamedTuple):
    """Nodes whose parts have the same SDs.

    `sums` is (node, part, column), with the number of units last.
    """

    node: np.ndarray
    copies: np.ndarray
    share: np.ndarray
    sums: np.ndarray
    part_sd: np.ndarray


def share_patterns(layout: Layout) -> Layout:
    """A layout with the same density, which can't give each group's draws."""
    if not len(layout.node):
        return layout
    is_parent = np.isin(np.arange(len(layout.node)), layout.node[:, NODE_PARENT])
    leaves = []
    for alike in _alike_leaves(layout, is_parent):
        leaves += _merge(alike)
    leaf_count = sum(len(nodes.node) for nodes in leaves)
    # Parents follow the leaves, in their old order. The last place stands for no parent.
    place = np.append(leaf_count + np.cumsum(is_parent) - 1, -1)
    node = np.vstack([*(nodes.node for nodes in leaves), layout.node[is_parent]])
    node[:, NODE_PARENT] = place[node[:, NODE_PARENT]]

    parts_of_leaf = np.concatenate(
        [np.full(len(nodes.node), len(nodes.part_sd)) for nodes in leaves]
    )
    part_sd = np.concatenate([np.tile(nodes.part_sd, len(nodes.node)) for nodes in leaves])
    leaf_parts = np.column_stack([np.arange(leaf_count).repeat(parts_of_leaf), part_sd])
    of_parents = is_parent[layout.part[:, PART_NODE]]
    parent_parts = np.column_stack(
        [place[layout.part[of_parents, PART_NODE]], layout.part[of_parents, PART_SD]]
    )
    width = layout.part_sums.shape[1]
    ones = np.ones(is_parent.sum())
    changes: dict[str, Any] = {
        "node": node,
        "node_copies": np.concatenate([*(nodes.copies for nodes in leaves), ones]),
        "node_share": np.concatenate([*(nodes.share for nodes in leaves), ones]),
        "part": np.vstack([leaf_parts, parent_parts]),
        "part_sums": np.vstack(
            [*(nodes.sums.reshape(-1, width) for nodes in leaves), layout.part_sums[of_parents]]
        ),
    }
    return make_layout(**layout._asdict() | changes)


def _alike_leaves(layout: Layout, is_parent: np.ndarray) -> list[_AlikeNodes]:
    """The nodes without children, by their site, their SD, and their parts' SDs and counts."""
    owner = layout.part[:, PART_NODE]
    first_part = np.searchsorted(owner, np.arange(len(layout.node)))
    slot = np.arange(len(owner)) - first_part[owner]
    # For each node, the SD and the count of each of its parts.
    signature = np.full((len(layout.node), slot.max() + 1, 2), -1.0)
    signature[owner, slot] = np.column_stack([layout.part[:, PART_SD], layout.part_sums[:, -1]])
    keys = np.column_stack(
        [np.delete(layout.node, NODE_PARENT, axis=1), signature.reshape(len(layout.node), -1)]
    )

    leaves = np.flatnonzero(~is_parent)
    part_counts = np.bincount(owner, minlength=len(layout.node))
    found = []
    for rows in members(group_equal_rows(keys[leaves]).codes):
        alike = leaves[rows]
        parts = first_part[alike, None] + np.arange(part_counts[alike[0]])
        ones = np.ones(len(alike))
        part_sd = layout.part[parts[0], PART_SD]
        found.append(
            _AlikeNodes(
                layout.node[alike],
                copies=ones,
                share=ones,
                sums=layout.part_sums[parts],
                part_sd=part_sd,
            )
        )
    return found


def _merge(alike: _AlikeNodes) -> list[_AlikeNodes]:
    """One node for the total in each parent, and a few that stand for all the rest."""
    nested = alike.node[:, NODE_PARENT] >= 0
    if not nested.any():
        return [_compress(alike, alike.sums, copies=len(alike.node))]
    parents, family, children = np.unique(
        alike.node[nested, NODE_PARENT], return_inverse=True, return_counts=True
    )
    sums = alike.sums[nested]
    totals = sum_by(family, sums.reshape(len(sums), -1)).reshape(-1, *sums.shape[1:])
    node = alike.node[: len(parents)].copy()
    node[:, NODE_PARENT] = parents
    merged = [
        _AlikeNodes(
            node,
            copies=np.ones(len(parents)),
            share=1 / children,
            sums=totals,
            part_sd=alike.part_sd,
        )
    ]

    means = totals / children[:, None, None]
    sums[..., :-1] -= means[family, :, :-1]
    free = np.concatenate([alike.sums[~nested], sums[children[family] > 1]])
    if len(free):
        merged.append(_compress(alike, free, copies=len(alike.node) - len(parents)))
    return merged


def _compress(alike: _AlikeNodes, sums: np.ndarray, copies: int) -> _AlikeNodes:
    """Nodes without a parent that have the outer products of `sums`, and stand for
    `copies` groups in all.
    """
    if len(sums) > sums[0, :, :-1].size:
        factor = np.linalg.qr(sums[..., :-1].reshape(len(sums), -1), mode="r")
        sums = sums[: len(factor)].copy()
        sums[..., :-1] = factor.reshape(len(factor), sums.shape[1], -1)
    node = alike.node[: len(sums)].copy()
    node[:, NODE_PARENT] = -1
    copies_each = np.full(len(sums), copies / len(sums))
    return _AlikeNodes(
        node, copies=copies_each, share=np.ones(len(sums)), sums=sums, part_sd=alike.part_sd
    )
