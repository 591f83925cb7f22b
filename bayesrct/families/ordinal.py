"""Ordered levels. The effect is on the mean score, and the model is the cumulative
logit (McCullagh 1980).
"""

import math
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from scipy import special

from bayesrct.core.errors import InputError, LimitError, listing
from bayesrct.core.limits import MAX_LEVELS
from bayesrct.core.notes import Note, note
from bayesrct.data.covariates import read_outcome
from bayesrct.data.frame import column, label_text, read_labels
from bayesrct.data.ratings import read_ordered, refuse_missing_codes
from bayesrct.data.terms import Variable
from bayesrct.distributions.distribution import Distribution
from bayesrct.families.base import Default, Fitted
from bayesrct.families.baseline import BaselineFamily, Randomised, Recorded, Tabulated, text_levels
from bayesrct.families.elementary import exp, log
from bayesrct.families.links import Link


class Ordinal(BaselineFamily):
    """A row is at or below a level with the probability `expit(cutpoint - eta)`.

    The model has the levels that someone reached. The cutpoint nearest the median is zero, and the
    baseline's parameters are the widths between neighbouring cutpoints.
    """

    name = "ordinal"
    link = Link(apply=special.logit, inverse=special.expit, largest_mean=np.inf, unit="log odds")
    is_discrete = True
    scale = "the log odds of a higher level"
    ratios: ClassVar[Mapping[str, str]] = {"odds_ratio": "odds ratio"}
    checked = ("mean", "sd", "median")
    baseline_key = "baseline(width)"
    bambi_mean = "p"
    bambi_baseline = "threshold"
    bambi_has_intercept = False
    # Odds ratios of five are not rare, and a narrower prior would pull them in a small trial.
    log_ratio_sd = 5.0
    latent_sd = np.pi / np.sqrt(3)

    # The data

    def read(self, outcome: Variable, frame: pd.DataFrame) -> Recorded:
        if outcome.function is None:
            values = column(frame, outcome.name)
            if isinstance(values.dtype, pd.CategoricalDtype) and values.cat.ordered:
                return Recorded(*read_ordered(values))
            _refuse_unordered(values)
        y = read_outcome(outcome, frame)
        if outcome.function is None:
            refuse_missing_codes(outcome.name, y, is_rating=True)
        levels = read_labels(pd.Series(y)).labels
        return Recorded(y=y, labels=levels, scores=levels.astype(float))

    def check(self, name: str, y: np.ndarray) -> None:
        levels = len(np.unique(y))
        if levels > MAX_LEVELS:
            raise LimitError(
                f"The outcome {name!r} has {levels:,} different values, and family='ordinal' "
                f"takes at most {MAX_LEVELS}. Round it or group it; or use family='gaussian', "
                "which gives the same effect."
            )

    def tabulate(self, recorded: Recorded, rows: Randomised, points: np.ndarray) -> Tabulated:
        def at_points(scores: np.ndarray) -> np.ndarray:
            return np.column_stack([scores[:, None] == points, scores])

        return Tabulated(
            values=at_points(recorded.y), unseen=at_points(self.steps(recorded.y)), unseen_units=0.5
        )

    def reading_notes(self, recorded: Recorded, rows: Randomised) -> list[Note]:
        if recorded.labels.dtype.kind != "U":
            return []
        return [scored_levels(labels=recorded.labels.tolist())]

    # The baseline

    def steps(self, y: np.ndarray) -> np.ndarray:
        return np.unique(y)

    def baseline_start(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        widths = np.diff(_pooled_cutpoints(y))
        if not len(widths):
            # Two levels have no width between cutpoints. A spare one, which nothing reads, keeps
            # the model's layout.
            widths = np.ones(1)
        return np.array([label_text(score) for score in self.steps(y)[1 : 1 + len(widths)]]), widths

    def baseline(self, y: np.ndarray, parameters: Any) -> Any:
        cutpoints = len(self.steps(y)) - 1
        is_below = np.arange(max(cutpoints - 1, 1))[:, None] < np.arange(cutpoints)
        return parameters @ (1.0 * is_below - is_below[:, [_middle_cutpoint(y)]])

    def mean(
        self,
        y: np.ndarray,
        parameters: np.ndarray,
        eta: np.ndarray,
        expit: Callable[..., np.ndarray],
    ) -> Any:
        scores = self.steps(y)
        pairs = zip(np.diff(scores), self.baseline(y, parameters).T, strict=True)
        return scores[0] + sum(rise * expit(eta - cutpoint) for rise, cutpoint in pairs)

    def baseline_prior(self, y: np.ndarray) -> Default:
        wide = Distribution("LogNormal", {"mu": math.log(4 / len(self.steps(y))), "sigma": 2.0})
        return wide, "the gaps between cutpoints in log odds: within a factor of 50 of 4 / levels"

    # Each row's distribution

    def log_likelihood(self, y: np.ndarray, weights: np.ndarray, fitted: Fitted) -> np.ndarray:
        level = np.searchsorted(fitted.steps, y)
        ends = np.pad(fitted.baseline, ((0, 0), (1, 1)), constant_values=(-np.inf, np.inf))
        lower = ends[:, level]
        upper = ends[:, level + 1]
        # The difference of two logistic probabilities, as a product, which keeps its digits in the
        # tails.
        log_width = np.log(-np.expm1(lower - upper))
        return (
            special.log_expit(upper - fitted.eta)
            + special.log_expit(fitted.eta - lower)
            + log_width
        )

    def replicate(
        self, weights: np.ndarray, fitted: Fitted, rng: np.random.Generator
    ) -> np.ndarray:
        latent = rng.logistic(fitted.eta)
        levels = [
            np.searchsorted(cutpoints, row)
            for cutpoints, row in zip(fitted.baseline, latent, strict=True)
        ]
        return fitted.steps[np.array(levels)]

    # The compiled engine

    def kinds(self, y: np.ndarray) -> np.ndarray:
        """Each row's level, the highest level, and the cutpoint that is zero."""
        level = np.searchsorted(self.steps(y), y)
        return np.column_stack(np.broadcast_arrays(level, level.max(), _middle_cutpoint(y)))

    @staticmethod
    def kernel(
        eta: np.ndarray,
        count: np.ndarray,
        total: np.ndarray,
        statistics: np.ndarray,
        parameters: np.ndarray,
        score: np.ndarray,
        slopes: np.ndarray,
    ) -> float:
        level = int(statistics[0])
        has_lower = level > 0
        has_upper = level < statistics[1]
        middle = int(statistics[2])
        lower = 0.0
        upper = 0.0
        for at in range(len(parameters)):
            lower += parameters[at] * (int(at < level - 1) - int(at < middle))
            upper += parameters[at] * (int(at < level) - int(at < middle))
        below_at_zero = math.exp(lower) if has_lower else 0.0
        above_at_zero = math.exp(-upper) if has_upper else 0.0

        log_likelihood = 0.0
        lower_slope = 0.0
        upper_slope = 0.0
        units = 0.0
        for row in range(len(eta)):
            odds_ratio = exp(eta[row])
            odds_below = below_at_zero / odds_ratio
            odds_above = above_at_zero * odds_ratio
            below = count[row] * odds_below / (1 + odds_below)
            above = count[row] * odds_above / (1 + odds_above)
            log_likelihood -= count[row] * log((1 + odds_below) * (1 + odds_above))
            score[row] = below - above
            lower_slope -= below
            upper_slope += above
            units += count[row]

        if has_lower and has_upper:
            width = parameters[level - 1]
            log_likelihood += units * math.log(-math.expm1(-width))
            slopes[level - 1] += units / math.expm1(width)
        for at in range(len(parameters)):
            slopes[at] += lower_slope * (int(at < level - 1) - int(at < middle))
            slopes[at] += upper_slope * (int(at < level) - int(at < middle))
        return log_likelihood

    # Bambi

    def bambi_family(self, y: np.ndarray) -> Any:
        return "cumulative"

    def bambi_response(
        self, name: str, y: np.ndarray, weights: np.ndarray, add: Callable[..., str]
    ) -> str:
        return add(
            name, pd.Categorical(y, categories=read_labels(pd.Series(y)).labels, ordered=True)
        )

    def bambi_observed(self, y: np.ndarray, weights: np.ndarray, trial_y: np.ndarray) -> np.ndarray:
        return pd.Index(self.steps(trial_y)).get_indexer(pd.Index(y))

    def information(self, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Whitehead's (1993) formula."""
        shares = np.unique(y, return_counts=True)[1] / len(y)
        return weights * (1 - np.sum(shares**3)) / 3


def _refuse_unordered(values: pd.Series) -> None:
    words = text_levels(values)
    if not words:
        return
    name = values.name
    raise InputError(
        f"The outcome {name!r} has the levels {listing(words)}, and nothing gives their order. "
        f"List them from lowest to highest: data[{name!r}] = pd.Categorical(data[{name!r}], "
        "categories=[...], ordered=True)."
    )


def _pooled_cutpoints(y: np.ndarray) -> np.ndarray:
    counts = np.unique(y, return_counts=True)[1]
    return special.logit(counts.cumsum()[:-1] / len(y))


def _middle_cutpoint(y: np.ndarray) -> int:
    return int(np.abs(_pooled_cutpoints(y)).argmin())


FAMILY = Ordinal()


@note
def scored_levels(*, labels: list[str]) -> str:
    return (
        f"The effect is on the mean score, where {labels[0]!r} counts as 1 and {labels[-1]!r} as "
        f"{len(labels)}."
    )
