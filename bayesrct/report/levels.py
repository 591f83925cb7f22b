"""The summary's effects at each level of a moderator that has few.

The headline effect averages over the levels. If one of them is a baseline wave, that is not what
the reader expects.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from bayesrct.core.notes import Note, note
from bayesrct.data.column import Column
from bayesrct.data.frame import read_labels
from bayesrct.data.grouping import Grouping
from bayesrct.estimands.subgroups.means import moderating_categories, subgroup_means, subgroup_ols
from bayesrct.models.specification import Specification
from bayesrct.posterior.fit import Fit
from bayesrct.report.rows import Row

FEW_LEVELS = 8


class _Moderator(NamedTuple):
    """A column's levels.

    If the formula takes it `as_number`, they have no effects of their own in the posterior.
    """

    group: Grouping
    as_number: bool


def level_rows(fit: Fit, prob: float) -> Iterator[Row]:
    """Each arm's effect at each level of each such moderator."""
    spec = fit.spec
    for group, as_number in _moderators(spec):
        ols = subgroup_ols(spec, group, prob)
        means = None if as_number else subgroup_means(fit, group)
        for arm, arm_label in enumerate(spec.effect_labels):
            of_arm = f"{arm_label}, " if len(spec.effects) > 1 else ""
            for at, label in enumerate(group.labels):
                draws = None if means is None else means[:, :, at, arm + 1]
                yield Row(
                    name=f"effect[{of_arm}{group.name}={label}]", draws=draws, ols=ols[:, at, arm]
                )


def level_notes(fit: Fit) -> Iterator[Note]:
    """What the headline effect averages over."""
    counts = fit.spec.mass
    for group, as_number in _moderators(fit.spec):
        missing, *shares = (
            np.bincount(group.codes + 1, counts, len(group) + 1) / counts.sum()
        ).tolist()
        levels = [str(label) for label in group.labels]
        yield averaged_over_levels(
            column=group.name, levels=levels, shares=shares, missing=missing, as_number=as_number
        )


def _moderators(spec: Specification) -> list[_Moderator]:
    categories = moderating_categories(spec)
    in_ridge = {
        column.covariate for column in spec.columns if column.role == "moderator" and column.ridge
    }
    found = [
        _Moderator(group, as_number=False)
        for name, group in categories.items()
        if name not in in_ridge
    ]
    for column, values in zip(spec.columns, spec.x.T, strict=True):
        if not _is_plain_number(spec, column) or column.covariate in categories:
            continue
        if 2 < len(np.unique(values)) <= FEW_LEVELS:
            # Undo the centring, and the rounding errors that it left.
            original = (
                pd.Series(values + column.mean, name=column.covariate)
                .map("{:.10g}".format)
                .astype(float)
            )
            found.append(_Moderator(read_labels(original.round(10)), as_number=True))
    return [moderator for moderator in found if len(moderator.group) <= FEW_LEVELS]


def _is_plain_number(spec: Specification, column: Column) -> bool:
    """Whether this is the first arm's slope in a numeric moderator, outside any ridge."""
    if column.arm != 1 or column.role != "moderator" or column.ridge:
        return False
    is_whole_term = column.name == column.term or column.term.endswith(f":{column.covariate}")
    return is_whole_term and column.covariate in spec.encoder.names


@note
def averaged_over_levels(
    *, column: str, levels: list[str], shares: list[float], missing: float, as_number: bool
) -> str:
    parts = [f"{level} ({share:.0%})" for level, share in zip(levels, shares, strict=True)]
    if missing:
        parts.append(f"missing ({missing:.0%})")
    text = f"The effect averages over all rows, with {column} at {', '.join(parts)}."
    if as_number:
        text += (
            f" The formula takes it as a number; write C({column}) for a posterior at each level."
        )
    return text
