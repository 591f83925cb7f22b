"""The ways in which a rule may split on each column, as codes for `tree_search`, and
the conditions that they mean.
"""

import itertools
import math
from dataclasses import dataclass, replace

import numpy as np

from bayesrct.heterogeneity.columns import BaselineColumn
from bayesrct.heterogeneity.rules import Condition
from bayesrct.heterogeneity.screening import rare_below

# A category of up to this many groups may be split in any way.
_MOST_GROUPS_FOR_SUBSETS = 6
_COARSE_CODES = 16
# Stata keeps numbers in single precision, where 0.2 is 0.200000003: within this share of what was
# written.
_SINGLE_PRECISION = 1e-7


@dataclass(frozen=True)
class Candidate:
    """One ordering of the units by the column at `position`, as `codes` and as fewer
    `coarse` ones.
    """

    position: int
    codes: np.ndarray
    coarse: np.ndarray

    @classmethod
    def of(cls, position: int, keys: np.ndarray) -> "Candidate":
        """From any numbers that give the order."""
        _, codes, counts = np.unique(keys, return_inverse=True, return_counts=True)
        coarse = codes
        if len(counts) > _COARSE_CODES:
            below = np.cumsum(counts) - counts
            coarse = (_COARSE_CODES * below // len(keys))[codes]
        return cls(
            position=position, codes=codes.astype(np.uint32), coarse=coarse.astype(np.uint32)
        )

    def conditions(
        self, column: BaselineColumn, threshold: int, rows: np.ndarray
    ) -> tuple[Condition, Condition]:
        """What it means to go left and to go right at this threshold, for a node that
        holds the marked `rows`.
        """
        goes_left = self.codes <= threshold
        missing = np.isnan(column.values)
        # In a column that was never missing, a missing value meets neither condition, as their
        # words say.
        left = Condition(column=self.position, takes_missing=bool((missing & goes_left).any()))
        right = Condition(column=self.position, takes_missing=bool((missing & ~goes_left).any()))
        if column.coding.levels is not None:
            left_levels = np.unique(column.values[goes_left & ~missing]).astype(int).tolist()
            right_levels = [
                code for code in range(len(column.coding.levels)) if code not in left_levels
            ]
            return replace(left, levels=left_levels), replace(right, levels=right_levels)

        on_left = column.values[rows & goes_left & ~missing]
        on_right = column.values[rows & ~goes_left & ~missing]
        if len(on_left) == 0:
            cut = -np.inf
        elif len(on_right) == 0:
            cut = np.inf
        else:
            cut = _roundest_between(on_left.max(), on_right.min())
        return replace(left, at_most=cut), replace(right, above=cut)


class Candidates:
    """Every candidate of some columns."""

    def __init__(self, columns: list[BaselineColumn]) -> None:
        self._fixed: list[Candidate] = []
        self._many_groups: dict[int, np.ndarray] = {}
        for position, column in enumerate(columns):
            if column.coding.levels is None:
                self._fixed += _of_numbers(position, column.values)
                continue
            groups = _groups(column.values)
            n_groups = groups.max() + 1
            largest_subset = n_groups // 2
            if n_groups > _MOST_GROUPS_FOR_SUBSETS:
                largest_subset = 1
                self._many_groups[position] = groups
            for size in range(1, largest_subset + 1):
                for subset in itertools.combinations(range(n_groups), size):
                    self._fixed.append(Candidate.of(position, ~np.isin(groups, subset)))

    def given(self, reward: np.ndarray, weights: np.ndarray) -> list[Candidate]:
        """All of them, for a search on the rows of positive weight.

        Many groups are ordered by their mean reward.
        """
        ordered = []
        for position, groups in self._many_groups.items():
            mass = np.bincount(groups, weights)
            means = np.divide(
                np.bincount(groups, weights * reward), mass, out=np.zeros(len(mass)), where=mass > 0
            )
            ordered.append(Candidate.of(position, means[groups]))
        return self._fixed + ordered


def _of_numbers(position: int, values: np.ndarray) -> list[Candidate]:
    """Missing values may go with the low ones or with the high ones."""
    missing = np.isnan(values)
    ends = (-np.inf, np.inf) if missing.any() else (-np.inf,)
    return [Candidate.of(position, np.where(missing, end, values)) for end in ends]


def _groups(levels: np.ndarray) -> np.ndarray:
    """Number a category's groups: each common level, the missing values, and the rare
    levels together.
    """
    missing = np.isnan(levels)
    codes = np.where(missing, 0, levels + 1).astype(int)
    is_rare = ~missing & (np.bincount(codes)[codes] < rare_below(len(codes)))
    _, groups = np.unique(np.where(is_rare, -1, codes), return_inverse=True)
    return groups


def _roundest_between(low: float, high: float) -> float:
    """The number with the fewest digits that is at least `low`, and below `high` as it
    was written.
    """
    first_digit = -int(np.floor(np.log10(max(abs(low), abs(high))))) - 1
    for digits in range(first_digit, first_digit + 16):
        for near in ((low + high) / 2, low):
            rounded = round(float(near), digits) + 0.0
            if low <= rounded < high and not math.isclose(rounded, high, rel_tol=_SINGLE_PRECISION):
                return rounded
    return float(low)
