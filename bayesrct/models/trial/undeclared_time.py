"""Refuse a rollout or a crossover that was given without `time=`.

Its periods would be read as strata of separate people, or its clusters as blocks, and either gives
a wrong interval.
A crossover's trend would pass for an effect, unless its sequences are about equally common.
"""

import re
from functools import cache, partial
from typing import Any

import numpy as np
import pandas as pd

from bayesrct.core.errors import InputError
from bayesrct.core.limits import MAX_WAVES
from bayesrct.data.grouping import Grouping

_NAMES_OF_TIME = re.compile(
    r"time|period|wave|round|step|phase|year|quarter|month|week|day|date|visit|^t$", re.I
)
# A rollout's treated share rises by more than this. Few other columns pass, so few pairs are
# compared.
_LEAST_RISE = 0.2
# With fewer, a small table could have a rollout's shape by chance.
_FEWEST_SWITCHES = 3
_FEWEST_CELLS = 12


def refuse_undeclared_time(
    frame: pd.DataFrame, arms: Grouping, named: set[str], outcome: tuple[str, ...], blocks: set[str]
) -> None:
    """Look for groups that start treatment at different periods. `named` has the columns that the
    model names.

    The periods may be any column with a name or a type of time. Otherwise the model must name both
    columns. A crossover is looked for among the `blocks`, inside which the arms would be compared.
    """
    assigned = arms.codes >= 0
    treated = arms.codes[assigned] > 0
    columns = {
        str(name): values for name, values in frame.items() if name not in (arms.name, *outcome)
    }

    def codes_in(name: str, rows: np.ndarray) -> np.ndarray:
        cells: Any = columns[name].values[rows]
        # Lists and the like can't be compared as they are.
        if cells.dtype.kind == "O" and not pd.api.types.is_string_dtype(cells):
            cells = np.array(list(map(str, cells)), dtype=object)
        return pd.factorize(cells, use_na_sentinel=False)[0]

    codes_of = cache(partial(codes_in, rows=assigned))
    of_time = [
        name
        for name, values in columns.items()
        if _NAMES_OF_TIME.search(name) or values.dtype.kind in "Mm"
    ]
    # A staircase looks the same with its groups and periods exchanged, so the likelier periods are
    # tried first.
    # The first rows rule out most covariates, which spares counting the values of each.
    first = np.flatnonzero(assigned)[: 2 * MAX_WAVES]
    with_few = [name for name in named & set(columns) if codes_in(name, first).max() < MAX_WAVES]
    others = sorted(set(with_few) - set(of_time), key=lambda name: (codes_of(name).max(), name))
    for time in (*of_time, *others):
        period = codes_of(time)
        if period.max() >= MAX_WAVES:
            continue
        share = np.bincount(period, treated) / np.bincount(period)
        for group in sorted(blocks & set(columns) - {time}) if time in of_time else []:
            if _is_uneven_crossover(codes_of(group), period, treated):
                raise InputError(
                    f"The groups of {group!r} change arms over {time!r} in orders that are not "
                    "equally common, so a trend would pass for an effect. For a crossover, say so "
                    f"with time={time!r}, and give what was randomised as unit= or cluster=, as "
                    f"in unit={group!r}."
                )
        if np.ptp(share) < _LEAST_RISE:
            continue
        groups = [name for name in columns if name != time and (time in of_time or name in named)]
        for group in sorted(groups, key=lambda name: name not in named):
            if _is_staircase(codes_of(group), period, treated):
                raise InputError(
                    f"The groups of {group!r} start the treatment {arms.name!r} at different "
                    f"values of {time!r}, as in a stepped wedge or a wait list. Say so with "
                    f"time={time!r}, and give what was randomised as cluster= or unit=, as in "
                    f"cluster={group!r}."
                )


def _is_staircase(group: np.ndarray, period: np.ndarray, treated: np.ndarray) -> bool:
    """Whether each group has one arm in a period, and the periods have an order in
    which no group stops treatment.
    """
    if (cells := _switching_cells(group, period, treated)) is None:
        return False
    on, off = cells
    # Whether some group is untreated in one period and treated in another, which puts the first
    # before the second.
    before = (1.0 * off).T @ on > 0
    is_staggered = (on.any(axis=0) & off.any(axis=0)).any()
    return bool(is_staggered and not (before & before.T).any())


def _is_uneven_crossover(group: np.ndarray, period: np.ndarray, treated: np.ndarray) -> bool:
    """Whether groups change arms both ways, and a trend could move their comparison by
    half of its error.
    """
    if (cells := _switching_cells(group, period, treated)) is None:
        return False
    on, off = cells
    before = (1.0 * off).T @ on > 0
    shares = on.sum(axis=0) / (on | off).sum(axis=0)
    return bool((before & before.T).any() and np.ptp(shares) * np.sqrt(len(on)) > 0.5)


def _switching_cells(
    group: np.ndarray, period: np.ndarray, treated: np.ndarray
) -> tuple[np.ndarray, np.ndarray] | None:
    """Mark the treated and the untreated cells, as (group, period).

    None unless each has one arm, and many change.
    """
    shape = (group.max() + 1, period.max() + 1)
    if shape[0] * shape[1] > 3 * len(group):
        return None
    cell = group * shape[1] + period
    rows = np.bincount(cell, minlength=shape[0] * shape[1]).reshape(shape)
    treated_rows = np.bincount(cell, treated, minlength=rows.size).reshape(shape)
    on = treated_rows > 0
    off = treated_rows < rows
    if (on & off).any() or np.count_nonzero(rows) < max(_FEWEST_CELLS, rows.size / 3):
        return None
    switches = np.count_nonzero(on.any(axis=1) & off.any(axis=1))
    return (on, off) if switches >= max(_FEWEST_SWITCHES, shape[0] / 4) else None
