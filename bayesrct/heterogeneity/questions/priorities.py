"""The order in which units would be treated: by held-out predictions, or by a rule that
the user already has.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from bayesrct.core.errors import InputError
from bayesrct.design_based.estimates import Estimates
from bayesrct.heterogeneity.columns import read_number_column
from bayesrct.heterogeneity.cross_fitting import CrossFitting, mean_over_splits


@dataclass(frozen=True)
class Priorities:
    """The splits, and each unit's priority under the user's own `rule` if there is one."""

    cross_fitting: CrossFitting
    rule: np.ndarray | None

    @classmethod
    def read(
        cls,
        tree: xr.DataTree,
        cross_fitting: CrossFitting,
        *,
        rule: str | None,
        lowest_first: bool,
        data: Any,
    ) -> "Priorities":
        """Units that a rule has no value for come last."""
        if rule is None:
            if lowest_first:
                raise InputError(
                    "lowest_first= turns round a rule=. If a lower outcome is good, make value= "
                    "negative."
                )
            return cls(cross_fitting=cross_fitting, rule=None)
        values = read_number_column(tree, rule, data, role="rule=")
        priority = -values if lowest_first else values
        return cls(cross_fitting=cross_fitting, rule=np.where(np.isnan(values), -np.inf, priority))

    def estimate(
        self,
        of_ranking: Callable[[np.ndarray, np.ndarray], Estimates],
        *,
        priority_of: Callable[[np.ndarray], np.ndarray],
    ) -> Estimates:
        """Apply `of_ranking(fold, priority)`. `priority_of` turns predicted effects into
        priorities.

        A rule was not learnt from the trial, so it is tested once, on all of it.
        """
        if self.rule is not None:
            return of_ranking(np.zeros(len(self.rule), int), self.rule)
        return mean_over_splits(
            [
                of_ranking(fold, priority_of(proxy))
                for fold, proxy in self.cross_fitting.predictions()
            ]
        )
