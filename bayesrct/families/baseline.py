"""Families whose linear predictor shifts a whole distribution: that of ordered levels, or of times
to an event.

The effect is the design's regression on one number for each unit, and owes nothing to the family's
model. That model has a *baseline* distribution of free shape, and gives a ratio of odds or of
hazards. All its priors are on the scale of the link.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd

from bayesrct.core.notes import Note
from bayesrct.data.frame import read_labels
from bayesrct.data.grouping import Grouping
from bayesrct.data.terms import Variable
from bayesrct.distributions.distribution import Distribution
from bayesrct.families.base import Default, Family


@dataclass(frozen=True)
class Recorded:
    """An outcome as it was recorded. `y` is what the family's model describes, with NaN where it is
    missing.

    For an ordinal outcome that is each row's score, and `scores` has that of each of the levels in
    `labels`. For a survival outcome it has two columns, the time and whether an event ended it, and
    there are no `labels`.
    """

    y: np.ndarray
    labels: np.ndarray
    scores: np.ndarray | None = None
    horizon: float | None = None

    @property
    def values(self) -> np.ndarray:
        """Each row's score or time."""
        return self.y if self.y.ndim == 1 else self.y[:, 0]

    @property
    def end(self) -> float:
        """The time up to which survival counts: the horizon, or else all the follow-up."""
        return float(self.values.max()) if self.horizon is None else self.horizon

    def take(self, rows: np.ndarray) -> "Recorded":
        """The same for some rows."""
        return replace(self, y=self.y[rows])


@dataclass(frozen=True)
class Randomised:
    """The rows analysed.

    `strata` lie inside sites, and `weights` make each arm stand for the whole trial.
    """

    arms: Grouping
    site: Grouping | None
    strata: np.ndarray
    weights: np.ndarray
    covariates: np.ndarray


class Tabulated(NamedTuple):
    """A distribution at some points, as columns whose means estimate it. The last column is the
    outcome itself.

    `values` has the trial's rows. `unseen` has those of units that an arm may lack by chance, such
    as one with a very early event. The variance of `unseen_units` of each is added, so that no arm
    is sure of what it never saw.
    """

    values: np.ndarray
    unseen: np.ndarray
    unseen_units: float


class BaselineFamily(Family):
    """A family with a baseline, whose parameters are positive numbers under the key
    `baseline_key`.
    """

    baseline_key: ClassVar[str]
    # Bambi's name for what `baseline` returns.
    bambi_baseline: ClassVar[str]
    # Otherwise Bambi's baseline holds the intercept.
    bambi_has_intercept: ClassVar[bool] = True
    # The SD of the prior on the log of the ratio.
    log_ratio_sd: ClassVar[float]
    # The SD of the latent error on the scale of the link; negative where a higher predictor lowers
    # the outcome.
    latent_sd: ClassVar[float]

    def outcome_per_link(self, y: np.ndarray) -> float:
        return float(y.std()) / self.latent_sd

    # The data

    def read(self, outcome: Variable, frame: pd.DataFrame) -> Recorded:
        """Read every row's outcome, or refuse it."""
        raise NotImplementedError

    def with_horizon(self, recorded: Recorded, arms: Grouping, horizon: float | None) -> Recorded:
        """Check the horizon against the rows analysed, in a family that has one."""
        return recorded

    def unit_outcomes(self, recorded: Recorded, rows: Randomised) -> np.ndarray:
        """The number for each row on which the design's regression is run."""
        return recorded.y

    def tabulate(self, recorded: Recorded, rows: Randomised, points: np.ndarray) -> Tabulated:
        """The outcome's distribution at some scores or times."""
        raise NotImplementedError

    def reading_notes(self, recorded: Recorded, rows: Randomised) -> list[Note]:
        """What the summary should say of how the outcome was read."""
        raise NotImplementedError

    def bounds_mean(self, y: np.ndarray) -> bool:
        return False

    # The baseline

    def steps(self, y: np.ndarray) -> np.ndarray:
        """The scores or times at which the baseline steps."""
        raise NotImplementedError

    def baseline_start(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A label for each of the baseline's parameters, and a guess at its value."""
        raise NotImplementedError

    def baseline(self, y: np.ndarray, parameters: Any) -> Any:
        """The cutpoints or the hazards, from an array or a PyTensor variable whose last
        axis is the parameters.
        """
        raise NotImplementedError

    def mean(
        self,
        y: np.ndarray,
        parameters: np.ndarray,
        eta: np.ndarray,
        expit: Callable[..., np.ndarray],
    ) -> Any:
        """Each row's expected outcome, as (row, draw), if it is not censored.

        `expit` averages over any noise.
        """
        raise NotImplementedError

    # Default priors

    def baseline_prior(self, y: np.ndarray) -> Default:
        """That of each of the baseline's parameters."""
        raise NotImplementedError

    def control_mean_prior(self, y: np.ndarray, arms: np.ndarray) -> Default:
        prior = Distribution("Normal", {"mu": 0.0, "sigma": 5.0})
        return prior, f"the control arm's level, in {self.link.unit}"

    def effect_prior(self, y: np.ndarray, arms: np.ndarray) -> Default:
        prior = Distribution("Normal", {"mu": 0.0, "sigma": self.log_ratio_sd})
        return prior, f"{self.log_ratio_sd:g} {self.link.unit}"

    # The compiled engine

    def start(self, count: np.ndarray, total: np.ndarray) -> np.ndarray:
        """The baseline is centred on the data, so the predictor is near zero."""
        return np.zeros(len(count))


def text_levels(values: pd.Series) -> list[str]:
    """The labels of a column of words; none if it holds numbers, or text that is mostly numbers."""
    labels = read_labels(values).labels
    if labels.dtype.kind != "U":
        return []
    text = pd.Series(labels)
    is_boolean = text.str.casefold().isin(["true", "false"])
    is_number = pd.to_numeric(text, errors="coerce").notna() | is_boolean
    return labels.tolist() if is_number.mean() <= 0.5 else []
