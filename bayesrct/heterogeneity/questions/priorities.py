"""The order in which units would be treated: by held-out predictions, or by a rule that
the user already has.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import xarray as xr

from bayesrct.core.errors import InputError
from bayesrct.design_based.estimates import Estimates
from bayesrct.heterogeneity.columns import read_number_column
from bayesrct.heterogeneity.cross_fitting import CrossFitting, mean_over_splits


def read_rule(
    tree: xr.DataTree, rule: str | None, data: Any, *, lowest_first: bool
) -> np.ndarray | None:
    """Each unit's priority under the user's own rule, if any. Those with no value come last."""
    if rule is None:
        if lowest_first:
            raise InputError(
                "lowest_first= turns round a rule=. If a lower outcome is good, make value= "
                "negative."
            )
        return None
    values = read_number_column(tree, rule, data, role="rule=")
    priority = -values if lowest_first else values
    return np.where(np.isnan(values), -np.inf, priority)


def over_rankings(
    estimate: Callable[[np.ndarray, np.ndarray], Estimates],
    cross_fitting: CrossFitting,
    *,
    by_rule: np.ndarray | None,
    priority_of: Callable[[np.ndarray], np.ndarray],
) -> Estimates:
    """Apply `estimate(fold, priority)`. `priority_of` turns predicted effects into priorities.

    A rule was not learnt from the trial, so it is tested once, on all of it.
    """
    if by_rule is not None:
        return estimate(np.zeros(len(by_rule), int), by_rule)
    return mean_over_splits(
        [estimate(fold, priority_of(proxy)) for fold, proxy in cross_fitting.predictions()]
    )
