"""Take a pilot's own treatment effect out of its outcomes."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bayesrct.core.streams import generator
from bayesrct.data.grouping import Grouping
from bayesrct.models.specification import TrialSpecification
from bayesrct.planning.protocol import Outcome, arms_in, models_of
from bayesrct.planning.responses import response_of


@dataclass(frozen=True)
class Pilot:
    """Data whose rows already have `arms`, and each outcome's analysis of them."""

    arms: Grouping
    analyses: dict[str, TrialSpecification]
    horizon: float | None

    @classmethod
    def of(
        cls,
        formula: str,
        frame: pd.DataFrame,
        outcomes: tuple[Outcome, ...],
        factors: list[str],
        keywords: dict[str, Any],
    ) -> "Pilot":
        """`keywords` are those with which `fit` would analyse it."""
        pairs = zip(outcomes, models_of(formula, frame, **keywords), strict=True)
        analyses = {outcome.name: model.spec.as_trial() for outcome, model in pairs}
        return cls(arms_in(frame, factors, keywords["control"]), analyses, keywords["horizon"])

    def without_effect(self, outcome: Outcome, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """The outcomes as if no arm had been treated. Rows of no weight are left as they are.

        Each arm is left one standard error from the control, as chance alone would leave it. With
        no difference at all, a pilot of a few clusters would understate how much they vary.
        """
        estimates = self.analyses[outcome.name].ols.estimates
        excess = estimates.value - np.nan_to_num(estimates.se)
        y = y.copy()
        for arm in range(1, len(self.arms)):
            rows = (self.arms.codes == arm) & (weights > 0)
            response = response_of(y[rows], weights[rows], outcome.family, self.horizon)
            effect = np.clip(-excess[arm], *response.limits)
            y[rows] = response.treated(y[rows], effect, generator(arm, "pilot"))
        return y
