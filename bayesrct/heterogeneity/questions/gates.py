"""GATES: the average effects in groups sorted by their predicted effect."""

from collections.abc import Mapping, Sequence

import numpy as np
import xarray as xr

from bayesrct.core.errors import InputError
from bayesrct.distributions.arguments import whole_number
from bayesrct.heterogeneity import result
from bayesrct.heterogeneity.inference import held_out_tests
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
    """Average effects in groups of equal size, sorted by their held-out prediction.

    Parameters
    ----------
    n_groups
        The number of groups.
    contrasts
        Rows beyond "top-bottom": pairs such as `[(4, 2)]` for group 4 less group 2, or weights
        by label, such as `{"top-rest": [-0.25, -0.25, -0.25, -0.25, 1]}`.
    by
        Another outcome's result on the same units. Its groups are used, which shows a
        trade-off: this outcome's effect on those who gain most and least in the other.
    learner
        One of generic ML's learners.
    level
        The coverage of the intervals.

    Returns
    -------
    xarray.Dataset
        `estimate`, `se`, `lower`, `upper` and `p_value` along `group`: from "1", predicted to
        gain least, up; then "top-bottom". They come from the groups' outcomes, so they are
        right even where the prediction is poor.

    References
    ----------
    Chernozhukov, Demirer, Duflo and Fernández-Val, NBER working paper 24678.

    Examples
    --------
    >>> homes = rct.datasets.simulate_graduation(800, heterogeneity=3, seed=1)
    >>> quick = {"cluster": "branch", "n_trees": 50, "n_splits": 10, "seed": 1}
    >>> forest = rct.causal_forest("wealth ~ age + savings", homes, **quick)
    >>> forest.hte.gates(3, contrasts=[(2, 1)]).group.values.tolist()
    ['1', '2', '3', 'top-bottom', '2-1']
    """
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
