"""The sequence of arms that each cluster or person was assigned, where the treatment
changes over time.
"""

from dataclasses import dataclass, replace

import numpy as np

from bayesrct.core.errors import InputError, listing
from bayesrct.core.limits import check_cells
from bayesrct.data.grouping import Grouping

# Changes that are rarer than this are taken for slips or for treatment received, and not for a
# design.
_LEAST_SHARE = 0.2


@dataclass(frozen=True)
class Sequences:
    """Tables with a row for each cluster or person that was randomised, and a column for each
    period.

    Attributes
    ----------
    unit, period
        The place in those tables of each of the trial's rows.
    arms, means
        The arm, or -1 where it is not known; and the mean outcome, or NaN. They have every period,
        analysed or not.
    blocks
        The stratum inside which each sequence was drawn.
    is_rollout
        Whether the treatment starts and never stops. Otherwise the trial is a crossover.
    """

    unit: np.ndarray
    period: np.ndarray
    arms: np.ndarray
    means: np.ndarray
    blocks: np.ndarray
    is_rollout: bool

    def take(self, rows: np.ndarray) -> "Sequences":
        """The same tables, for some of the trial's rows."""
        return replace(self, unit=self.unit[rows], period=self.period[rows])

    @property
    def start(self) -> np.ndarray:
        """Each unit's first treated period; past the last period if it has none."""
        return _first(self.arms > 0)

    @property
    def exposure(self) -> np.ndarray:
        """For each row of a rollout, the periods of treatment so far, its own included."""
        return np.maximum(self.period - self.start[self.unit] + 1, 0)

    @property
    def cells(self) -> np.ndarray:
        """A code for each row's stratum and period."""
        return self.blocks[self.unit] * self.arms.shape[1] + self.period

    def counts(self) -> np.ndarray:
        """The units with an outcome, as (stratum, period, whether treated)."""
        unit, period = np.nonzero(~np.isnan(self.means))
        counts = np.zeros((self.blocks.max() + 1, self.arms.shape[1], 2))
        np.add.at(counts, (self.blocks[unit], period, np.sign(self.arms[unit, period])), 1)
        return counts


def changes_arm(unit: Grouping, wave: Grouping, arms: Grouping, rows: np.ndarray) -> bool:
    """Whether some unit has different arms in different waves, among these rows."""
    rows = rows & (arms.codes >= 0) & (unit.codes >= 0)
    if not rows.any():
        return False
    cells = np.unique(unit.codes[rows] * len(wave) + wave.codes[rows], return_inverse=True)[1]
    shares = np.bincount(cells, arms.codes[rows]) / np.bincount(cells)
    return bool(unit.take(rows).varies(shares[cells]).any())


def read_sequences(
    unit: Grouping,
    wave: Grouping,
    arms: Grouping,
    strata: Grouping | None,
    outcome: np.ndarray,
    size: np.ndarray,
) -> Sequences:
    """From rows that all have an arm. Each row's `outcome` is a mean of `size` people."""
    shape = (len(unit), len(wave))
    check_cells(shape[0] * shape[1], "The table of sequences", "Use fewer periods.")
    for group in filter(None, (unit, strata)):
        if (group.codes < 0).any():
            raise InputError(
                f"Column {group.name!r} is missing in {np.sum(group.codes < 0):,} rows that have "
                "an arm."
            )
    table = np.full(shape, -1)
    table[unit.codes, wave.codes] = arms.codes
    mixed = np.unique(unit.codes[table[unit.codes, wave.codes] != arms.codes])
    if len(mixed):
        raise InputError(
            f"The treatment {arms.name!r} varies inside one period of "
            f"{listing(unit.labels[mixed], 4)} in {unit.name!r}, which therefore had no one "
            "sequence. Give as cluster= what was randomised, with unique labels; if that was each "
            "person, give unit= alone."
        )
    if strata is not None and unit.varies(strata.codes).any():
        raise InputError(
            f"Some of {unit.name!r} lie in several strata of {strata.name!r}. Give as strata= the "
            "groups inside which the sequences were drawn. The periods are allowed for by time= "
            "alone."
        )
    seen = ~np.isnan(outcome)
    totals, people = np.zeros((2, *shape))
    np.add.at(totals, (unit.codes[seen], wave.codes[seen]), (size * outcome)[seen])
    np.add.at(people, (unit.codes[seen], wave.codes[seen]), size[seen])
    return Sequences(
        unit=unit.codes,
        period=wave.codes,
        arms=table,
        means=np.divide(totals, people, out=np.full(shape, np.nan), where=people > 0),
        blocks=np.zeros(len(unit), int) if strata is None else unit.per_group(strata.codes),
        is_rollout=_is_rollout(table, unit, arms),
    )


def _is_rollout(table: np.ndarray, unit: Grouping, arms: Grouping) -> bool:
    """Tell a rollout from a crossover, and refuse what is neither."""
    known = np.where(table >= 0, table, np.nan)
    rises = (known > np.fmin.accumulate(known, axis=1)).any(axis=1)
    falls = (known < np.fmax.accumulate(known, axis=1)).any(axis=1)
    if falls.any():
        repeated = (table >= 0).sum(axis=1) > 1
        goes_both_ways = min(rises.sum(), falls.sum()) >= _LEAST_SHARE * (rises | falls).sum()
        if goes_both_ways and (rises | falls)[repeated].mean() >= 0.5:
            return False
        odd = falls if falls.sum() <= rises.sum() or not rises.any() else rises
    else:
        if len(arms) > 2:
            raise InputError(
                f"A rollout has one treatment, and {arms.name!r} has the arms "
                f"{listing(arms.labels)}. Fit each treated arm's units with those that stay "
                "untreated."
            )
        start = _first(table > 0)
        treated = start < table.shape[1]
        odd = treated & (start != np.bincount(start[treated]).argmax())
        # One who missed the usual first period may have started in it.
        odd &= (table == 0).any(axis=1) | (start == 0)
        if not odd.any() or odd.sum() >= _LEAST_SHARE * treated.sum():
            return True
    raise InputError(
        f"The treatment {arms.name!r} changes between the later waves of "
        f"{listing(unit.labels[odd], 4)} in {unit.name!r}, as it would in neither a rollout nor a "
        "crossover. Give the arm that was assigned for each period, which in a parallel trial is "
        "the same in all; for treatment received, use takeup=."
    )


def _first(marks: np.ndarray) -> np.ndarray:
    return np.where(marks.any(axis=1), marks.argmax(axis=1), marks.shape[1])
