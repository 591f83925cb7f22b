"""GATES: the average effects in groups sorted by their predicted effect."""

from collections.abc import Mapping, Sequence

import numpy as np
import xarray as xr

from bayesrct.core.errors import InputError
from bayesrct.heterogeneity import result
from bayesrct.heterogeneity.inference import held_out_tests
from bayesrct.heterogeneity.options import whole_number
from bayesrct.heterogeneity.tables import labelled

Contrasts = Sequence[tuple[int, int]] | Mapping[str, Sequence[float]]
DEFAULT_GROUPS = 5
_MOST_GROUPS = 100


def gates(
    tree: xr.DataTree,
    n_groups: int = DEFAULT_GROUPS,
    *,
    contrasts: Contrasts = (),
    by: xr.DataTree | None = None,
    learner: str | None = None,
    level: float = 0.95,
) -> xr.Dataset:
    """See `result.hte.gates`."""
    rows = _rows(read_n_groups(tree, n_groups), contrasts)
    table = held_out_tests(tree, learner, by).gates(np.array(list(rows.values())), level)
    ranker = tree if by is None else by
    table = labelled(table, "group", list(rows))
    return table.assign_attrs(outcome=tree.attrs["outcome"], ranked_by=ranker.attrs["outcome"])


def read_n_groups(tree: xr.DataTree, n_groups: int, most: int = _MOST_GROUPS) -> int:
    """Check that every fold has a unit for each group."""
    n_groups = whole_number("n_groups", n_groups, least=2)
    folds = result.values(tree, "splits/fold")
    fewest_tested = int((folds >= 0).sum(axis=1).min())
    units_in_a_fold = fewest_tested // (int(folds.max()) + 1)
    most = max(min(most, units_in_a_fold), DEFAULT_GROUPS)
    if n_groups > most:
        raise InputError(f"n_groups={n_groups} is too many here; the most is {most}.")
    return n_groups


def group_labels(n_groups: int) -> list[str]:
    """From "1", the group predicted to gain least."""
    return [str(group + 1) for group in range(n_groups)]


def _rows(n_groups: int, contrasts: Contrasts) -> dict[str, np.ndarray]:
    """The weights that each row of the table gives the groups, by its label."""
    groups = dict(zip(group_labels(n_groups), np.eye(n_groups), strict=True))
    rows = groups | {"top-bottom": groups[str(n_groups)] - groups["1"]}
    try:
        if isinstance(contrasts, Mapping):
            added = {
                str(label): np.array(weights, float).reshape(n_groups)
                for label, weights in contrasts.items()
            }
        else:
            added = {
                f"{first}-{second}": groups[str(first)] - groups[str(second)]
                for first, second in contrasts
            }
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"contrasts= takes pairs of groups from 1 to {n_groups}, such as [(2, 1)], or "
            f"{n_groups} weights by label; got {contrasts!r}."
        ) from error
    for label, weights in added.items():
        if label in rows or not np.isfinite(weights).all() or not weights.any():
            raise InputError(
                f"In contrasts=, {label!r} needs a label of its own and finite weights, not all "
                "zero."
            )
    return rows | added
