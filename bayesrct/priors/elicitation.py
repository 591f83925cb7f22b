"""From a sheet of experts' stones to one prior for each group."""

from typing import Any

import numpy as np
import pandas as pd

from bayesrct.core.keywords import checks_keywords
from bayesrct.errors import InputError, LimitError, listing
from bayesrct.priors.elicited import ElicitedPrior
from bayesrct.priors.panel import Panel, refuse_misspelt_groups, refuse_split_experts, refuse_summaries
from bayesrct.priors.sheets import read_sheet
from bayesrct.priors.stones import Stones

MAX_EDGES = 1_000


@checks_keywords
def elicit(stones: Any) -> dict[Any, ElicitedPrior]:
    """Pool experts' stones by group, with equal weight for each expert, and fit a prior to each group.

    The prior is the simplest of a normal, a skew-normal and two to five normals whose CDF is within 0.02 of the
    pooled stones at every bin edge. If none is, a warning and the prior itself say so.

    Parameters
    ----------
    stones : DataFrame
        Long, with the columns `expert`, `lower`, `upper` and `stones`, where a blank or infinite edge is an open end.
        Or wide, with a row for each expert and a column for each bin, headed like `<-10`, `-10 to 0`, `0-5%` or `50+`.
        Either may have a column `group`. Numbers are taken as written: see `ElicitedPrior.percent_to`.

    Returns
    -------
    dict of ElicitedPrior
        By group, or under "all" without that column.

    References
    ----------
    Iacovone, McKenzie and Meager, "Bayesian impact evaluation with informative priors", sections 3.2 to 3.4.
    """
    rows = read_sheet(stones)
    rows[["lower", "upper"]] = _tidy_edges(rows[["lower", "upper"]].to_numpy())
    panel = Panel.of(rows)
    refuse_split_experts(panel)
    refuse_misspelt_groups(panel)
    for _, own in rows.groupby(["group", "expert"], sort=False):
        _check(own)
    refuse_summaries(panel)
    widths = (rows["upper"] - rows["lower"]).loc[np.isfinite]
    if widths.empty:
        raise InputError("Every bin is open at one end, so the stones give the prior no scale. Add a closed bin.")
    rows["share"] = rows["stones"] / rows.groupby(["group", "expert"])["stones"].transform("sum")
    priors = {}
    for group, own in rows[rows["stones"] > 0].groupby("group", sort=False):
        expert, lower, upper, share = (own[name].to_numpy() for name in ("expert", "lower", "upper", "share"))
        priors[group] = ElicitedPrior.from_stones(Stones(expert, lower, upper, share, widths.median()), repr(group))
    return priors


def _tidy_edges(edges: np.ndarray) -> np.ndarray:
    """Make one edge of those that differ by rounding alone, like 0.3 and 0.1 * 3."""
    distinct = np.unique(edges[np.isfinite(edges)])
    if not len(distinct):
        return edges
    kept = distinct[np.r_[True, np.diff(distinct) > 1e-12 * np.abs(distinct).max()]]
    if len(kept) > MAX_EDGES:
        raise LimitError(f"The bins have {len(kept):,} distinct edges; the limit is {MAX_EDGES:,}. Round the edges.")
    return np.where(np.isfinite(edges), kept[np.searchsorted(kept, edges, side="right") - 1], edges)


def _check(rows: pd.DataFrame) -> None:
    expert = rows["name"].iloc[0]
    lower, upper, stones = rows.sort_values(["lower", "upper"])[["lower", "upper", "stones"]].to_numpy().T

    def refuse(bad: np.ndarray, fault: str, remedy: str) -> None:
        if bad.any():
            bins = listing([f"{a:g} to {b:g}" for a, b in zip(lower[bad], upper[bad], strict=True)], 4)
            raise InputError(f"Expert {listing([expert])} has {fault}: {bins}. {remedy}")

    refuse(
        lower >= upper,
        "a reversed or empty bin",
        "Its lower edge must be below its upper edge. If the file writes 1.000 for a thousand, read it with "
        "thousands='.' and decimal=','.",
    )
    refuse(np.isinf(lower) & np.isinf(upper), "a bin with no edge", "Fill in its lower or upper edge.")
    refuse(stones < 0, "negative stones", "A bin holds zero or more.")
    overlaps = lower[1:] < upper[:-1]
    refuse(
        np.r_[overlaps, False] | np.r_[False, overlaps],
        "overlapping or repeated bins",
        "List each expert's bins once, for one outcome at a time.",
    )
    if not stones.any():
        raise InputError(f"Expert {listing([expert])} placed no stones. Fill them in, or drop that expert's rows.")
