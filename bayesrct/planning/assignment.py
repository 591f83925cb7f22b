"""`assign`: draw a trial's assignment, in a way that can be registered and drawn again."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from bayesrct.core.errors import InputError
from bayesrct.core.keywords import checks_keywords
from bayesrct.data.frame import as_frame, column, read_numbers, unused_name
from bayesrct.design_based.randomisation.lottery import LastingShuffler, draw_arms
from bayesrct.distributions.arguments import finite
from bayesrct.engines.draws import Settings
from bayesrct.planning.arms import Arms
from bayesrct.planning.scheme import Scheme, block_size, column_names, label_codes, row_codes

BLOCK = "block"
START = "start"


@checks_keywords
def assign(
    data: Any,
    *,
    arms: int | Sequence[Any] | Mapping[str, Any] | None = None,
    shares: float | Sequence[float] | Mapping[Any, Any] | None = None,
    strata: str | Sequence[str] | None = None,
    cluster: str | None = None,
    unit: str | None = None,
    match: str | Sequence[str] | None = None,
    match_size: int | None = None,
    rollout: Sequence[Any] | None = None,
    time: str | None = None,
    treatment: str | Sequence[str] = "treat",
    seed: int | None = None,
) -> pd.DataFrame:
    """Assign a trial's units to its arms at random.

    Every unit has the same probability of each arm, even if it is left over in its stratum. Each
    arm's count is within one of its share, in every stratum and in the whole trial. A seed gives
    the same assignment in any order of the rows, and in later releases.

    Parameters
    ----------
    data : DataFrame
        pandas or polars. It is never changed.
    arms : list, int or dict, optional
        The arms' labels with the control first, or their number. By default, 0 and 1. For a
        factorial, a dict with those of each factor.
    shares : number, list or dict, optional
        The treated share of two arms, or each arm's share, or a ratio such as ``[2, 1, 1]``. For a
        factorial, a dict with those of each factor. By default, equal.
    strata : str or list of str, optional
        The columns inside whose combinations the arms are drawn.
    cluster : str, optional
        The column whose groups are assigned whole.
    unit : str, optional
        The column that identifies each unit. Without it or `cluster`, a row is known by all that it
        holds, so adding or correcting any column changes the draw.
    match : str or list of str, optional
        Covariates on which to form matched sets, inside any strata. Clusters match on their means.
    match_size : int, optional
        The units in each set: 4 for quadruples. By default the fewest that fit the shares, which
        for two equal arms is a pair.
    rollout : list, optional
        In place of `arms`, the periods in which units may start. For some never to start, end it
        with ``float("inf")``.
    time : str, optional
        For a rollout on long data, the column of periods, as numbers.
    treatment : str or list of str
        The name of the new column, or the names of a factorial's. One that exists is replaced.
    seed : int, optional
        The number to register. Without it one is drawn, and kept in ``attrs["seed"]``.

    Returns
    -------
    DataFrame
        A copy of the rows that are not wholly empty, with the column ``treat``. With `match`, or
        several `strata`, it has ``block`` too: give that to `fit` as ``strata=``. A rollout has
        ``start``, and with `time` also ``treat``, which is 1 from the start on.

    References
    ----------
    Cox (1987), "A constructive procedure for unbiased controlled rounding".

    Examples
    --------
    >>> firms = rct.datasets.simulate_colombia().firms
    >>> paired = rct.assign(firms, match=["products_lag1", "products_lag2"], seed=2027)
    >>> paired.groupby("block")["treat"].sum().unique().tolist()
    [1]
    """
    frame = as_frame(data)
    seed = Settings(seed).seed
    if rollout is not None and arms is not None:
        raise InputError("The arms of a rollout are its starting periods. Remove arms=.")
    if time is not None and (rollout is None or (unit is None and cluster is None)):
        raise InputError(
            "time= is for a rollout, and needs rollout= and either cluster= or unit=. Otherwise "
            "unit= alone keeps each unit's rows in one arm."
        )
    start = unused_name(frame, START)
    plan = Arms.of(treatment, arms, shares) if rollout is None else Arms.of(start, rollout, shares)
    strata, match = column_names(strata, "strata="), column_names(match, "match=")
    size = block_size(plan, match, match_size)
    if used := {*strata, *match, cluster, unit} & set(plan.factors):
        raise InputError(
            f"The assignment would replace the column {used.pop()!r}, on which it depends. Name "
            "another with treatment=."
        )

    scheme = Scheme.of(frame, _units(frame, plan, cluster, unit), strata)
    if len(scheme.blocks) < len(plan):
        raise InputError(f"{len(scheme.blocks)} units or clusters can't fill {len(plan)} arms.")
    if match:
        scheme = scheme.matched(frame, match, size)
    if np.bincount(scheme.blocks).max() == 1:
        raise InputError(
            "Every stratum has one unit or cluster, so none could compare the arms. Use coarser "
            "strata=, or give a covariate with many values as match=."
        )
    drawn = draw_arms(scheme.blocks, plan.ratio, LastingShuffler(seed or 0))

    added = plan.columns(drawn[scheme.unit])
    if time is not None:
        added[str(treatment)] = has_started(frame, time, added[start])
    if match or len(strata) > 1:
        added[unused_name(frame, BLOCK)] = scheme.blocks[scheme.unit] + 1
    assigned = frame.assign(**added)
    assigned.attrs = {**frame.attrs, "seed": seed}
    return assigned


def has_started(frame: pd.DataFrame, time: str, start: np.ndarray) -> np.ndarray:
    """One for each row whose period is its `start` or later, and otherwise zero."""
    periods = finite(read_numbers(column(frame, time, "time=")), f"the periods in {time!r}")
    if start.dtype.kind not in "iuf":
        raise InputError(f"Give rollout= as numbers, like the periods in {time!r}.")
    return (periods >= start).astype(int)


def _units(frame: pd.DataFrame, arms: Arms, cluster: str | None, unit: str | None) -> np.ndarray:
    """Each row's randomised unit."""
    if cluster is not None:
        return label_codes(frame, cluster, "cluster=")
    if unit is not None:
        return label_codes(frame, unit, "unit=")
    # Without an earlier draw's column, so that running a cell again draws the same.
    return row_codes(frame.drop(columns=list(arms.factors), errors="ignore"))
