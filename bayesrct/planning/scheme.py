"""Who is randomised together, and among whom: the units and the blocks of a frame's rows."""

import contextlib
import math
import numbers
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal, InvalidOperation
from typing import Any

import numpy as np
import pandas as pd

from bayesrct.core.errors import InputError, listing
from bayesrct.data.frame import column, read_covariate, read_labels
from bayesrct.data.grouping import Grouping
from bayesrct.design_based.groups import members, per_group
from bayesrct.planning.arms import Arms
from bayesrct.planning.matching import matched_blocks


@dataclass(frozen=True)
class Scheme:
    """Each row's randomised `unit`, and each unit's block: its stratum, or its matched set."""

    unit: np.ndarray
    blocks: np.ndarray

    @classmethod
    def of(cls, frame: pd.DataFrame, unit: np.ndarray, strata: Sequence[str]) -> "Scheme":
        """The blocks are every combination of the columns `strata`."""
        blocks = np.zeros(len(frame), dtype=int)
        for name in strata:
            codes = label_codes(frame, name, "strata=")
            if (split := per_group(unit, codes)[unit] != codes).any():
                raise InputError(
                    f"The rows {listing(frame.index[np.isin(unit, unit[split])], 4)} share a "
                    f"cluster or a unit, but lie in several strata of {name!r}. Correct the "
                    "strata, or make the clusters' labels unique."
                )
            blocks = np.unique(blocks * (codes.max() + 1) + codes, return_inverse=True)[1]
        return cls(unit, per_group(unit, blocks))

    def matched(self, frame: pd.DataFrame, names: Sequence[str], size: int) -> "Scheme":
        """Split the blocks into sets of units that are alike. A cluster has its rows' means."""
        covariates = np.hstack([_as_numbers(frame, name) for name in names])
        if len(self.blocks) == len(frame):
            means = per_group(self.unit, covariates)
        else:
            means = np.array([list(map(_mean, covariates[rows].T)) for rows in members(self.unit)])
        return Scheme(self.unit, matched_blocks(means, self.blocks, size))


def column_names(given: Any, role: str) -> list[str]:
    """A keyword that takes no column, one or several."""
    names = [] if given is None else [given] if isinstance(given, str) else given
    if not isinstance(names, list | tuple | pd.Index) or not all(isinstance(x, str) for x in names):
        raise InputError(f"Give {role} as the name of a column, or as a list of names.")
    # Sorted, so that their order can't change what a seed draws.
    return sorted({name.strip() for name in names})


def block_size(arms: Arms, match: Sequence[str], given: Any) -> int:
    """The units in a matched set: by default, the fewest that can be split in the arms' shares."""
    if given is None:
        return sum(arms.ratio)
    if not match:
        raise InputError("match_size= needs match=, the covariates to match on.")
    if not isinstance(given, numbers.Integral) or given < len(arms):
        raise InputError(
            f"match_size= must be a whole number of at least {len(arms)}, the number of arms; not "
            f"{given!r}."
        )
    return int(given)


def label_codes(frame: pd.DataFrame, name: str, role: str) -> np.ndarray:
    """Codes in an order that owes nothing to the rows' order or the column's type."""
    groups = read_labels(column(frame, name, role))
    if (groups.codes < 0).any():
        raise InputError(
            f"Column {name!r} ({role}) is missing in the rows "
            f"{listing(frame.index[groups.codes < 0])}. Fill it in, or drop those rows."
        )
    return _in_lasting_order(groups)


def row_codes(frame: pd.DataFrame) -> np.ndarray:
    """Number the rows in the order of all that they hold, and those that are the same by index."""
    columns = [_ranks(cells) for _, cells in frame.items()]
    by_name = np.argsort([name.casefold() for name in frame.columns], kind="stable")
    keys = [*(columns[at] for at in by_name), _ranks(frame.index.to_flat_index().to_series())]
    return np.argsort(np.lexsort(keys[::-1]))


def _in_lasting_order(groups: Grouping) -> np.ndarray:
    texts = [_lasting_text(label) for label in groups.labels]
    ranks = np.argsort(np.argsort(texts, kind="stable"))
    return np.where(groups.codes < 0, -1, ranks[groups.codes])


def _ranks(cells: pd.Series) -> np.ndarray:
    try:
        codes, distinct = pd.factorize(cells)
    except TypeError:  # Cells that hold lists.
        codes, distinct = pd.factorize(cells.map(repr))
    texts = [*map(_lasting_text, distinct), ""]
    return np.unique(texts, return_inverse=True)[1][codes]


def _lasting_text(value: Any) -> str:
    """A value as text that is the same however a file or a dtype held it."""
    if isinstance(value, np.datetime64):
        value = pd.Timestamp(value)
    text = unicodedata.normalize("NFC", str(value)).strip().casefold()
    text = {"false": "0", "true": "1"}.get(text, text).removesuffix(" 00:00:00")
    with contextlib.suppress(InvalidOperation, ValueError, OverflowError):
        number = Decimal(text)
        # A file may round a fraction's last digits, but every digit of an identifier counts.
        is_whole = number.adjusted() < 40 and number == number.to_integral_value()
        return str(int(number)) if is_whole else f"{float(number):.12g}"
    return text


def _as_numbers(frame: pd.DataFrame, name: str) -> np.ndarray:
    """One column of numbers, or a dummy for each category."""
    values = read_covariate(column(frame, name, "match="))
    if isinstance(values, Grouping):
        if len(values) > 50:
            raise InputError(
                f"Column {name!r} (match=) has {len(values):,} categories. Give it as strata=."
            )
        dummies = values.codes[:, None] == np.arange(len(values))
        values = np.where(values.codes[:, None] < 0, np.nan, dummies)
    if np.isnan(values).all():
        raise InputError(f"Column {name!r} (match=) has no values.")
    return values.reshape(len(frame), -1)


def _mean(values: np.ndarray) -> float:
    """`fsum` is exact, and so the same in any order of the rows."""
    known = values[~np.isnan(values)]
    return math.fsum(known) / len(known) if len(known) else np.nan
