"""The effect at each level of a moderator that has few, for the summary.

The headline effect averages over the levels. If one of them is a baseline wave, that is not what the reader expects.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import xarray as xr

from bayesrct.data.frame import Grouping, read_labels
from bayesrct.engines.record import read_problem
from bayesrct.engines.tree import read_draws
from bayesrct.models.specification import Specification
from bayesrct.results.subgroups import design_based_columns, moderating_categories, subgroup_means

FEW_LEVELS = 8


@dataclass(frozen=True)
class LevelEffect:
    """A row of the summary: its draws, unless the formula gives the level no effect of its own, and its OLS columns."""

    name: str
    draws: np.ndarray | None
    ols: np.ndarray


def effects_by_level(tree: xr.DataTree, prob: float) -> list[LevelEffect]:
    """Each arm's effect at each level of each such moderator."""
    spec = read_problem(tree).spec
    rows = []
    for group, has_own_effects in _moderators(spec):
        ols = np.stack(list(design_based_columns(spec, group, prob).values()), axis=-1)
        draws = subgroup_means(spec, read_draws(tree, spec), group) if has_own_effects else None
        for arm, arm_label in enumerate(spec.arms.labels[1:]):
            of_arm = f"{arm_label}, " if len(spec.arms) > 2 else ""
            for at, label in enumerate(group.labels):
                own = None if draws is None else draws[:, :, at, arm + 1]
                rows.append(LevelEffect(f"effect[{of_arm}{group.name}={label}]", own, ols[at, arm]))
    return rows


def level_notes(spec: Specification) -> list[str]:
    """What the headline effect averages over."""
    notes = []
    for group, has_own_effects in _moderators(spec):
        shares = np.bincount(group.codes + 1, spec.weights, len(group) + 1) / spec.weights.sum()
        parts = [f"{label} ({share:.0%})" for label, share in zip(group.labels, shares[1:], strict=True)]
        if shares[0]:
            parts.append(f"missing ({shares[0]:.0%})")
        note = f"The effect averages over all rows, with {group.name} at {', '.join(parts)}."
        if not has_own_effects:
            note += f" The formula takes it as a number; write C({group.name}) for a posterior at each level."
        notes.append(note)
    return notes


def _moderators(spec: Specification) -> list[tuple[Grouping, bool]]:
    """The moderators with few levels, and whether the formula gives each level its own effect."""
    if spec.known_sd is not None:
        return []
    categories = moderating_categories(spec)
    in_ridge = {column.covariate for column in spec.columns if column.role == "moderator" and column.ridge}
    found = [(group, True) for name, group in categories.items() if name not in in_ridge]
    for column, values in zip(spec.columns, spec.x.T, strict=True):
        is_number = column.name == column.term or column.term.endswith(f":{column.covariate}")
        if column.arm != 1 or column.role != "moderator" or column.ridge or not is_number:
            continue
        if (
            column.covariate in spec.encoder.names
            and column.covariate not in categories
            and 2 < len(np.unique(values)) <= FEW_LEVELS
        ):
            original = pd.Series(values + column.centre, name=column.covariate).map("{:.10g}".format).astype(float)
            found.append((read_labels(original.round(10)), False))
    return [(group, own) for group, own in found if len(group) <= FEW_LEVELS]
