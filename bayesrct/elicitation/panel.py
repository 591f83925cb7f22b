"""Check that each expert in a sheet is one person: not a slip in another's name, and not a total of
the others.

Experts weigh equally, so either would move the prior as much as a real expert does.
"""

import difflib
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from bayesrct.core.errors import InputError, listing

# Over fewer bins than this, a person's stones can match the others' by chance, to within rounding.
_TELLING_BINS = 5


@dataclass(frozen=True)
class ExpertPanel:
    """A row for each expert of each group, and a column for each interval between the sheet's
    edges.

    A bin's `stones` stand in its first interval. `listed` marks the intervals that an expert has a
    bin over.
    """

    group: np.ndarray
    name: np.ndarray
    stones: np.ndarray
    listed: np.ndarray
    lists_empty_bins: bool

    @classmethod
    def of(cls, rows: pd.DataFrame) -> Self:
        """From a row for each expert and bin. `name` is what the sheet calls the expert."""
        experts = rows.groupby(["group", "expert"], sort=False).ngroup().to_numpy()
        edges = np.unique(rows[["lower", "upper"]])
        starts = np.searchsorted(edges, rows["lower"])
        ends = np.searchsorted(edges, rows["upper"])
        stones = np.zeros((experts.max() + 1, len(edges)))
        listed = np.zeros(stones.shape, dtype=bool)
        for expert, start, end, count in zip(experts, starts, ends, rows["stones"], strict=True):
            stones[expert, start] += count
            listed[expert, start:end] = True
        first_rows = rows.drop_duplicates(["group", "expert"])
        return cls(
            group=first_rows["group"].to_numpy(),
            name=first_rows["name"].to_numpy(),
            stones=stones,
            listed=listed,
            lists_empty_bins=bool((rows["stones"] == 0).any()),
        )


def refuse_split_experts(panel: ExpertPanel) -> None:
    """Refuse two names that share out one person's bins between them.

    Likeness alone shows nothing, since Ana and Anna may both be on the panel. But then each lists
    her own bins, while a slip on some rows takes those bins from the right name.
    """
    totals = panel.stones.sum(axis=1).round(6).tolist()
    experts_with_total = Counter(totals)
    other_experts = len(totals) - 2
    whole_sheets = (
        {listed.tobytes() for listed in panel.listed} if panel.lists_empty_bins else set()
    )
    for first, second in _pairs_with_no_shared_bin(panel):
        same_group = panel.group[first] == panel.group[second]
        labels = (panel.name if same_group else panel.group)[[first, second]]

        fill_one_sheet = (panel.listed[first] | panel.listed[second]).tobytes() in whole_sheets
        joint_total = round(totals[first] + totals[second], 6)
        fill_one_budget = 0 < other_experts == experts_with_total[joint_total]
        is_usual_total = other_experts == 0 or experts_with_total[totals[first]] > 2
        have_full_budgets = totals[first] == totals[second] and is_usual_total
        if fill_one_sheet or fill_one_budget or (not have_full_budgets and _are_alike(*labels)):
            kind = "experts" if same_group else f"groups of {listing([panel.name[first]])}"
            raise InputError(
                f"The {kind} {listing(labels[:1])} and {listing(labels[1:])} look like one name "
                f"spelt in several ways: they have no bin in common, and hold {totals[first]:g} "
                f"and {totals[second]:g} stones. Use one spelling. If they are two, list the "
                "empty bins of each, with 0 stones."
            )


def _pairs_with_no_shared_bin(panel: ExpertPanel) -> Iterator[tuple[int, int]]:
    """Of the experts in one group, and of those with one name in two groups.

    One with no valid bin is in no pair.
    """
    has_bins = panel.listed.any(axis=1)
    for first in np.flatnonzero(has_bins).tolist():
        is_related = (panel.group == panel.group[first]) | (panel.name == panel.name[first])
        shares_a_bin = panel.listed[:, panel.listed[first]].any(axis=1)
        for second in np.flatnonzero(has_bins & is_related & ~shares_a_bin).tolist():
            if first < second:
                yield first, second


def refuse_misspelt_groups(panel: ExpertPanel) -> None:
    """Refuse a group of one expert whose name is one slip of the hand from a larger group's."""
    sizes = pd.Series(panel.group).value_counts()
    for lone in sizes.index[sizes == 1]:
        for larger in sizes.index[sizes > 1]:
            if _are_one_slip_apart(lone, larger):
                raise InputError(
                    f"The group {listing([lone])} has one expert, and looks like a slip for "
                    f"{listing([larger])}. Use one spelling. If they are two groups, give them "
                    "names that differ more."
                )


def refuse_summaries(panel: ExpertPanel) -> None:
    """Refuse an expert whose stones are the sum, the mean or the percentages of the
    group's or the sheet's.
    """
    groups = [np.flatnonzero(panel.group == group) for group in pd.unique(panel.group)]
    for members in [*groups, np.arange(len(panel.group))]:
        is_summary = _find_summaries(panel.stones[members])
        if is_summary.any():
            last = members[is_summary][-1]
            raise InputError(
                f"The stones of {listing([panel.name[last]])} are the total or the average of the "
                "other experts', so they would be counted twice. Drop them, or call them 'Total'. "
                "If they are one person's, scale them to another expert's number of stones: only "
                "their shares count."
            )


def _find_summaries(stones: np.ndarray) -> np.ndarray:
    """Mark each row that was computed from the others."""
    stones = stones[:, stones.any(axis=0)]
    count, bins = stones.shape
    totals = stones.sum(axis=1, keepdims=True)
    shares = stones / totals
    if count < 3 or np.allclose(shares, shares[0]):
        return np.zeros(count, dtype=bool)

    sum_of_others = stones.sum(axis=0) - stones
    pooled_by_stone = sum_of_others / sum_of_others.sum(axis=1, keepdims=True)
    pooled_by_expert = (shares.sum(axis=0) - shares) / (count - 1)
    has_fractions = (stones % 1 != 0).any(axis=1)
    has_own_total = (np.abs(totals.T / totals - 1) < 0.2).sum(axis=1) == 1
    is_unusual = has_own_total | (has_fractions & (has_fractions.sum() == 1))
    is_first_or_last = np.isin(np.arange(count), [0, count - 1])

    # Rounding to whole percents moves each share by up to 0.005, and their total by a percent or
    # two.
    may_be_rounded = (is_unusual | is_first_or_last) & (bins >= _TELLING_BINS)
    tolerance = np.where(may_be_rounded[:, None], 0.005 + 0.02 * shares, 1e-9)
    matches_stones = (np.abs(shares - pooled_by_stone) <= tolerance).all(axis=1)
    matches_experts = (np.abs(shares - pooled_by_expert) <= tolerance).all(axis=1)
    is_rounded_mean = (np.abs(stones - sum_of_others / (count - 1)) <= 0.5).all(axis=1)
    is_rounded_mean &= may_be_rounded & has_own_total
    is_sum = np.isclose(stones, sum_of_others).all(axis=1)

    # A person may well sit midway between the others, and counting such a row leaves the pooled
    # stones as they are.
    return is_sum | np.where(matches_experts, is_unusual, matches_stones | is_rounded_mean)


def _are_alike(first: Any, second: Any) -> bool:
    own, other = _differing_words(first, second)
    if not own or not other:
        return True
    if re.search(r"\d", own) and re.search(r"\d", other):
        return False
    return difflib.SequenceMatcher(None, own, other).ratio() >= 0.65


def _are_one_slip_apart(first: Any, second: Any) -> bool:
    """Whether one letter of a word was added, lost, changed, or swapped with the next."""
    own, other = _differing_words(first, second)
    if min(len(own), len(other)) < 4 or not (own + other).isalpha():
        return False
    while own and other and own[0] == other[0]:
        own = own[1:]
        other = other[1:]
    while own and other and own[-1] == other[-1]:
        own = own[:-1]
        other = other[:-1]
    is_swap = len(own) == 2 and own == other[::-1]
    return is_swap or max(len(own), len(other)) <= 1


def _differing_words(first: Any, second: Any) -> tuple[str, str]:
    """Each name without the words that both have, so that "expert A" and "expert B"
    have nothing in common.
    """
    first_words = words(first)
    second_words = words(second)
    own = [word for word in first_words if word not in second_words]
    other = [word for word in second_words if word not in first_words]
    return "".join(own), "".join(other)


def words(name: Any) -> list[str]:
    """A name's runs of letters and of digits, without case or accents."""
    decomposed = unicodedata.normalize("NFKD", str(name)).casefold()
    bare = "".join(character for character in decomposed if not unicodedata.combining(character))
    return re.findall(r"\d+|[^\W\d_]+", bare)
