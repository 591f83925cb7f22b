"""A review of control arms alone, from which the next trial can borrow (Neuenschwander and others
2010).

Means are pooled as any estimates are. Counts are pooled as log odds, in each study's working
response: the normal likelihood that is closest to its binomial one, over the log odds that the
study could have (Opper and Archambeau 2009). The usual log odds, with a half added to each cell,
understate how much studies differ, and overstate a rare event's rate.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from bayesrct.core.errors import InputError
from bayesrct.core.notes import note
from bayesrct.data.covariates import read_pair
from bayesrct.data.formula import expand_formula
from bayesrct.data.frame import unused_name
from bayesrct.data.terms import COUNT_PAIRS
from bayesrct.design_based.pooling import GivenSds
from bayesrct.distributions.distribution import Distribution
from bayesrct.models.bayesian_model import BayesianModel
from bayesrct.models.priors.defaults import PriorInForce
from bayesrct.models.reviews.options import ReviewOptions
from bayesrct.models.reviews.priors import review_model
from bayesrct.models.reviews.studies import specify_studies
from bayesrct.models.reviews.table import Review, read_review
from bayesrct.models.specification import Specification

# What `ratio_of` calls a review of counts.
ODDS = "odds"
# The usual priors of the mean log odds and of their SD (Weber and others 2021).
_MEAN_SCALE = 2.0
_SD_SCALE = 1.0
_OF_LOG_ODDS = {
    "effect": PriorInForce(
        Distribution("Normal", {"mu": 0.0, "sigma": _MEAN_SCALE}), "log odds: a rate of 2% to 98%"
    ),
    "sd(effect)": PriorInForce(
        Distribution("HalfNormal", {"sigma": _SD_SCALE}), "log odds: studies may differ greatly"
    ),
}
_SD_GRID = np.arange(0.025, 5, 0.05) * _SD_SCALE
_ITERATIONS = 50


def model_of_control_arms(
    text: str, frame: pd.DataFrame, options: ReviewOptions, priors: Mapping[str, Any] | None
) -> tuple[pd.DataFrame, Review, BayesianModel]:
    """The sheet as it is analysed, what was read from it, and its model."""
    is_of_counts = options.family == "binomial"
    if is_of_counts:
        text, frame, options = _as_odds(text, frame)
    review = read_review(text, frame, options)
    if review.layout.study is None or len(review.study) < 2 or review.outcome is not None:
        raise InputError(
            "To learn how control arms differ, give one outcome from two or more studies, and "
            "name those in the formula: (1|study)."
        )
    spec = specify_studies(review)
    notes = [one for one in spec.notes if one.kind != "ratios_as_logs"]
    spec = replace(
        spec,
        ratio=ODDS if is_of_counts else None,
        notes=(control_arms(is_of_counts=is_of_counts), *notes),
    )
    model = review_model(review, spec, priors)
    if is_of_counts:
        defaults = {key: prior for key, prior in _OF_LOG_ODDS.items() if not model.is_given(key)}
        model = BayesianModel(spec, model.priors | defaults)
    return frame, review, model


def is_of_control_arms(spec: Specification) -> bool:
    """Whether this is a review with `controls_only=True`."""
    return any(one.kind == control_arms.__name__ for one in spec.notes)


@note
def control_arms(*, is_of_counts: bool) -> str:
    figure = "log odds of an event" if is_of_counts else "mean"
    own = " A study's own estimate is a normal match to its binomial likelihood."
    return (
        f"These are control arms alone: 'effect' stands for their {figure}, and is no effect of a "
        f"treatment.{own if is_of_counts else ''} fit.rct.control_prior() is a prior for the next "
        "trial's control arm."
    )


def _as_odds(text: str, frame: pd.DataFrame) -> tuple[str, pd.DataFrame, ReviewOptions]:
    """The formula, the sheet and the keywords of a review of the working responses."""
    outcome = expand_formula(text, frame).outcome
    if outcome.function not in COUNT_PAIRS:
        raise InputError("Write the control arms' counts as 'p(events, n) ~ 1 + (1|study)'.")
    events, size = read_pair(outcome, frame)
    is_given = ~(np.isnan(events) & np.isnan(size))
    is_count = (events % 1 == 0) & (size % 1 == 0) & (events >= 0) & (events <= size) & (size > 0)
    if (is_given & ~is_count).any() or not is_given.any():
        at = int(np.argmax(is_given & ~is_count))
        raise InputError(
            f"The row {frame.index[at]!r} has {events[at]:g} events of {size[at]:g}. Give whole "
            "numbers, with no more events than people, and add nothing to a zero."
        )
    log_odds, se = np.full((2, len(frame)), np.nan)
    log_odds[is_given], se[is_given] = _working_responses(events[is_given], size[is_given])
    odds_name, se_name = unused_name(frame, ODDS), unused_name(frame, "se")
    return (
        f"{odds_name} ~ {text.split('~', 1)[1].strip()}",
        frame.assign(**{odds_name: np.exp(log_odds), se_name: se}),
        ReviewOptions(se=se_name, ratio=True),
    )


def _working_responses(events: np.ndarray, size: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Log odds and standard errors with the binomial likelihood's mean slope and curvature.

    The means are over each study's posterior under the default priors, so that the user's priors
    don't change the data.
    """
    normals, weights = special.roots_hermitenorm(21)
    weights /= weights.sum()
    # Each study's likelihood is exp(score * log odds - information * log odds² / 2).
    information = 1 / (1 / (events + 0.5) + 1 / (size - events + 0.5))
    score = information * special.logit((events + 0.5) / (size + 1))
    for _ in range(_ITERATIONS):
        mean, sd = _studies_posteriors(score / information, 1 / information)
        rate = special.expit(mean[:, None] + sd[:, None] * normals)
        curvature = size * ((rate * (1 - rate)) @ weights)
        slope = events - size * (rate @ weights)
        # Half steps, since whole ones can swing about a study with no events.
        information = (information + curvature) / 2
        score = (score + slope + curvature * mean) / 2
    return score / information, information**-0.5


def _studies_posteriors(value: np.ndarray, variance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean and SD of each study's log odds in Rubin's model."""
    between = _SD_GRID[:, None] ** 2
    given = GivenSds.of(
        value, variance + between, np.ones((len(value), 1)), np.full(between.shape, _MEAN_SCALE)
    )
    probability = special.softmax(given.log_likelihood - (_SD_GRID / _SD_SCALE) ** 2 / 2)
    pooling = variance / (variance + between)
    means = value + pooling * (given.mean - value)
    variances = pooling * between + pooling**2 * given.covariance[:, 0]
    mean = probability @ means
    return mean, np.sqrt(probability @ (variances + (means - mean) ** 2))
