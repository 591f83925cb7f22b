"""From a sheet of experts' stones to one prior for each group."""

import re
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from bayesrct.data.frame import as_frame, column, read_labels, read_numbers, tidy_text
from bayesrct.errors import InputError, LimitError, listing
from bayesrct.priors.elicited import ElicitedPrior
from bayesrct.priors.headings import read_heading
from bayesrct.priors.stones import Stones

MAX_EDGES = 1_000
_LONG = ("lower", "upper", "stones")
_QUESTIONS = ("outcome", "question")
_TOTALS = ("total", "totals", "sum", "grand total")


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
    frame = as_frame(stones)
    known = ("expert", "group", *_LONG)
    # A pivot or a groupby leaves these in the index.
    for level, heading in enumerate(frame.index.names):
        if (name := str(heading).strip().casefold()) in known and name not in frame.columns.str.casefold():
            frame = frame.assign(**{name: frame.index.get_level_values(level)})
    frame = frame.rename(columns=lambda name: name.casefold() if name.casefold() in known else name)
    labels = frame.reset_index(allow_duplicates=True).select_dtypes(exclude="number").items()
    totals = [tidy_text(values).str.casefold().isin(_TOTALS).to_numpy() for name, values in labels if name != "group"]
    frame = frame[~np.any([np.zeros(len(frame), bool), *totals], axis=0)]
    if frame.empty:
        raise InputError("The sheet has a total, but no expert's stones.")
    for name in frame.columns:
        if name.casefold() in _QUESTIONS and len(asked := read_labels(column(frame, name))) > 1:
            raise InputError(
                f"Column {name!r} has {listing(asked.labels)}, whose stones must not be pooled. Pass the rows for one "
                "outcome at a time."
            )
    rows = _read_long(frame) if frame.columns.isin(_LONG).any() else _read_wide(frame)
    rows[["lower", "upper"]] = _tidy_edges(rows[["lower", "upper"]].to_numpy())
    for (_, who), own in rows.groupby(["group", "expert"], sort=False):
        _check(who, own)
    widths = (rows["upper"] - rows["lower"]).loc[np.isfinite]
    if widths.empty:
        raise InputError("Every bin is open at one end, so the stones give the prior no scale. Add a closed bin.")
    rows["share"] = rows["stones"] / rows.groupby(["group", "expert"])["stones"].transform("sum")
    priors = {}
    for group, own in rows[rows["stones"] > 0].groupby("group", sort=False):
        expert, lower, upper, share = (own[name].to_numpy() for name in ("expert", "lower", "upper", "share"))
        priors[group] = ElicitedPrior.from_stones(Stones(expert, lower, upper, share, widths.median()), repr(group))
    return priors


def _read_long(frame: pd.DataFrame) -> pd.DataFrame:
    rows = pd.DataFrame({"group": _groups(frame), "expert": _labels(column(frame, "expert"))})
    for name, end in (("lower", -np.inf), ("upper", np.inf)):
        values = column(frame, name)
        is_open = pd.to_numeric(tidy_text(values), errors="coerce") == end
        edges = read_numbers(values.astype(object).mask(is_open))
        rows[name] = np.where(np.isnan(edges), end, edges)
    rows["stones"] = np.nan_to_num(read_numbers(column(frame, "stones")))
    return rows


def _read_wide(frame: pd.DataFrame) -> pd.DataFrame:
    bins = {}
    for heading in frame.columns:
        if heading in ("expert", "group") or heading.casefold() in _TOTALS:
            continue
        values = tidy_text(column(frame, heading)).dropna()
        if re.fullmatch(r"Unnamed: \d+|", heading):
            if values.empty or heading == frame.columns[0]:
                continue
            raise InputError(f"Column {heading!r} has no heading. If the sheet starts with a title, skip those rows.")
        if (edges := read_heading(heading)) is not None:
            bins[heading] = edges
        elif pd.to_numeric(values, errors="coerce").notna().any():
            raise InputError(
                f"Column {heading!r} holds numbers, but its heading is no bin. If they are stones, head it like "
                "'<0' or '0 to 5'; if they name the experts, call it 'expert'; otherwise drop it."
            )
    if not bins:
        raise InputError(
            "The sheet needs the columns expert, lower, upper and stones, or a column for each bin, headed like "
            f"'<-10', '-10 to 0' or '50+'. Its columns are {listing(frame.columns, 12)}."
        )
    experts = frame.index.to_flat_index().to_numpy() if frame.index.is_unique else np.arange(len(frame))
    if "expert" in frame.columns:
        experts = _labels(column(frame, "expert"))
    lower, upper = _close_gaps(bins).T
    counts = np.column_stack([read_numbers(column(frame, heading)) for heading in bins])
    return pd.DataFrame(
        {
            "group": np.repeat(_groups(frame), len(bins)),
            "expert": np.repeat(experts, len(bins)),
            "lower": np.tile(lower, len(frame)),
            "upper": np.tile(upper, len(frame)),
            "stones": np.nan_to_num(counts).ravel(),
        }
    )


def _close_gaps(bins: dict[str, tuple[float, float]]) -> np.ndarray:
    """Join bins headed `0-4.9`, `5-9.9`. Under `0-4`, `5-9` the edge could lie anywhere from 4 to 5."""
    headings, edges = list(bins), np.array(list(bins.values()))
    order = np.argsort(edges[:, 0], kind="stable")
    narrowest = np.diff(edges).min()
    for this, following in pairwise(order):
        gap = edges[following, 0] - edges[this, 1]
        pair = f"The headings {headings[this]!r} and {headings[following]!r}"
        if gap < -1e-9 * min(narrowest, abs(edges[following, 0])) or gap == -np.inf:
            raise InputError(f"{pair} overlap. Each value must belong to one bin.")
        if 0 < gap <= 0.05 * narrowest:
            edges[this, 1] = edges[following, 0]
        elif 0 < gap < 0.4 * narrowest:
            raise InputError(
                f"{pair} are ambiguous: the edge between them could lie anywhere from {edges[this, 1]:g} to "
                f"{edges[following, 0]:g}. Give neighbouring bins the same edge, like '0 to 5' and '5 to 10'."
            )
    return edges


def _groups(frame: pd.DataFrame) -> np.ndarray:
    return _labels(column(frame, "group")) if "group" in frame.columns else np.full(len(frame), "all")


def _labels(values: pd.Series) -> np.ndarray:
    found = read_labels(values)
    if (found.codes < 0).any():
        raise InputError(
            f"Column {values.name!r} is blank in the rows {listing(values.index[found.codes < 0])}. Fill it in on "
            "every row; if the cells were merged, .ffill() does that."
        )
    # A slip in a name would quietly count one expert twice.
    bare = pd.Series(found.labels).astype("str").str.normalize("NFKC").str.rstrip(".,;")
    if (alike := bare.duplicated(keep=False).to_numpy()).any():
        raise InputError(f"Column {values.name!r} spells one name in several ways: {listing(found.labels[alike])}.")
    return found.labels[found.codes]


def _tidy_edges(edges: np.ndarray) -> np.ndarray:
    """Make one edge of those that differ by rounding alone, like 0.3 and 0.1 * 3."""
    distinct = np.unique(edges[np.isfinite(edges)])
    if not len(distinct):
        return edges
    kept = distinct[np.r_[True, np.diff(distinct) > 1e-12 * np.abs(distinct).max()]]
    if len(kept) > MAX_EDGES:
        raise LimitError(f"The bins have {len(kept):,} distinct edges; the limit is {MAX_EDGES:,}. Round the edges.")
    return np.where(np.isfinite(edges), kept[np.searchsorted(kept, edges, side="right") - 1], edges)


def _check(expert: object, rows: pd.DataFrame) -> None:
    lower, upper, stones = (rows[name].to_numpy() for name in _LONG)
    order = np.lexsort((upper, lower))
    lower, upper, stones = lower[order], upper[order], stones[order]

    def refuse(bad: np.ndarray, fault: str, remedy: str) -> None:
        if bad.any():
            bins = listing([f"{a:g} to {b:g}" for a, b in zip(lower[bad], upper[bad], strict=True)], 4)
            raise InputError(f"Expert {listing([expert])} has {fault}: {bins}. {remedy}")

    refuse(lower >= upper, "a reversed or empty bin", "Its lower edge must be below its upper edge.")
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
