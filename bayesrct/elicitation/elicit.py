"""From a sheet of experts' stones to one prior for each group."""

from typing import Any

import numpy as np
import pandas as pd

from bayesrct.core.errors import InputError, LimitError, listing
from bayesrct.core.keywords import checks_keywords
from bayesrct.elicitation.elicited import ElicitedPrior
from bayesrct.elicitation.panel import (
    ExpertPanel,
    refuse_misspelt_groups,
    refuse_split_experts,
    refuse_summaries,
)
from bayesrct.elicitation.sheets import read_sheet
from bayesrct.elicitation.stones import Stones

MAX_EDGES = 1_000


@checks_keywords
def elicit(stones: Any, *, outcome: str | None = None) -> dict[Any, ElicitedPrior]:
    """Pool experts' stones by group, with equal weight for each expert, and fit a prior to each
    group.

    The prior is the simplest of a normal, a skew-normal and two to five normals whose CDF is within
    0.02 of the pooled stones at every bin edge. If none is, a warning and the prior itself say so.

    Parameters
    ----------
    stones : DataFrame
        Long, with the columns `expert`, `lower`, `upper` and `stones`, where a blank or infinite
        edge is an open end. Or wide, with a row for each expert and a column for each bin, headed
        like `<-10`, `-10 to 0`, `0-5%` or `50+`. Either may have a column `group`. Numbers are
        taken as written: see `ElicitedPrior.percent_to`.
        A column `about` says what the experts were asked about, as in `rct.elicitation_page`, and
        the priors keep that. `rct.read_stones` returns such a sheet.
    outcome : str, optional
        Which rows to use, where the sheet's column `outcome` has several.

    Returns
    -------
    dict of ElicitedPrior
        By group, or under "all" without that column.

    References
    ----------
    Iacovone, McKenzie and Meager, "Bayesian impact evaluation with informative priors", sections
    3.2 to 3.4.

    Examples
    --------
    >>> sheet = pd.DataFrame({"expert": ["A", "B"], "<0": [2, 6], "0 to 5": [14, 12], "5+": [4, 2]})
    >>> prior = rct.elicit(sheet)["all"]
    >>> print(prior.cdf(0).round(1))  # 8 of the 40 stones lie below zero
    0.2
    """
    rows = _checked_rows(stones, outcome)
    widths = rows["upper"] - rows["lower"]
    closed_widths = widths[np.isfinite(widths)]
    if closed_widths.empty:
        raise InputError(
            "Every bin is open at one end, so the stones give the prior no scale. Add a closed bin."
        )
    expert_totals = rows.groupby(["group", "expert"])["stones"].transform("sum")
    rows["share"] = rows["stones"] / expert_totals

    priors = {}
    occupied = rows[rows["stones"] > 0]
    for group, own in occupied.groupby("group", sort=False):
        pooled = Stones(
            expert=own["expert"].to_numpy(),
            lower=own["lower"].to_numpy(),
            upper=own["upper"].to_numpy(),
            share=own["share"].to_numpy(),
            usual_width=closed_widths.median(),
        )
        priors[group] = ElicitedPrior.from_stones(
            pooled, name=repr(group), about=own["about"].iloc[0]
        )
    return priors


def _checked_rows(sheet: Any, outcome: str | None) -> pd.DataFrame:
    """A row for each expert and bin, once every expert is known to be one person with
    sound bins.
    """
    rows = read_sheet(sheet, outcome)
    rows[["lower", "upper"]] = _tidy_edges(rows[["lower", "upper"]].to_numpy())
    panel = ExpertPanel.of(rows)
    refuse_split_experts(panel)
    refuse_misspelt_groups(panel)
    for _, own in rows.groupby(["group", "expert"], sort=False):
        _check_expert(own)
    refuse_summaries(panel)
    return rows


def _tidy_edges(edges: np.ndarray) -> np.ndarray:
    """Make one edge of those that differ by rounding alone, like 0.3 and 0.1 * 3."""
    is_finite = np.isfinite(edges)
    if not is_finite.any():
        return edges
    distinct = np.unique(edges[is_finite])
    rounding = 1e-12 * np.abs(distinct).max()
    kept = distinct[np.diff(distinct, prepend=-np.inf) > rounding]
    if len(kept) > MAX_EDGES:
        raise LimitError(
            f"The bins have {len(kept):,} distinct edges; the limit is {MAX_EDGES:,}. Round the "
            "edges."
        )
    nearest_below = kept[np.searchsorted(kept, edges, side="right") - 1]
    return np.where(is_finite, nearest_below, edges)


def _check_expert(rows: pd.DataFrame) -> None:
    expert = listing([rows["name"].iloc[0]])
    in_order = rows.sort_values(["lower", "upper"])
    lower, upper, stones = in_order[["lower", "upper", "stones"]].to_numpy().T

    def refuse(is_faulty: np.ndarray, fault: str, remedy: str) -> None:
        if is_faulty.any():
            bins = [f"{lower[at]:g} to {upper[at]:g}" for at in np.flatnonzero(is_faulty)]
            raise InputError(f"Expert {expert} has {fault}: {listing(bins, 4)}. {remedy}")

    refuse(
        lower >= upper,
        fault="a reversed or empty bin",
        remedy=(
            "Its lower edge must be below its upper edge. If the file writes 1.000 for a "
            "thousand, read it with thousands='.' and decimal=','."
        ),
    )
    refuse(
        np.isinf(lower) & np.isinf(upper),
        fault="a bin with no edge",
        remedy="Fill in its lower or upper edge.",
    )
    refuse(stones < 0, fault="negative stones", remedy="A bin holds zero or more.")
    overlaps = lower[1:] < upper[:-1]
    overlaps_next = np.append(overlaps, False)
    overlaps_previous = np.insert(overlaps, 0, False)
    refuse(
        overlaps_next | overlaps_previous,
        fault="overlapping or repeated bins",
        remedy="List each expert's bins once, for one outcome at a time.",
    )
    if not stones.any():
        raise InputError(
            f"Expert {expert} placed no stones. Fill them in, or drop that expert's rows."
        )
