"""The step model of publication bias (Hedges 1992; Vevea and Hedges 1995).

A study's probability of being published depends only on the interval in which its one-sided p-value
falls. The most significant interval has a weight of one, and each later one has a weight relative
to that.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import special

from bayesrct.core.errors import InputError, LimitError
from bayesrct.core.notes import Note
from bayesrct.models.bayesian_model import BayesianModel
from bayesrct.models.reviews import notes as wording
from bayesrct.models.reviews.table import Review
from bayesrct.models.specification import Selection
from bayesrct.models.terms import Scale

WEIGHTS_KEY = "selection"
_MAX_STEPS = 6


def read_selection(review: Review) -> tuple[Selection, Scale, Note]:
    """The steps and their side, the parameter that holds the weights, and a note on them."""
    steps = _read_steps(review.options.selection)
    alternative = review.options.alternative
    selection = Selection(steps=steps, sign=-1 if alternative == "less" else 1)
    counts = np.bincount(intervals(selection, review.value, review.se), minlength=len(steps) + 1)
    if alternative is None:
        _refuse_wrong_side(review, steps[0], above=counts[0])
    labels = [f"p > {step:g}" for step in steps]
    for at, end in enumerate(steps[1:]):
        labels[at] = f"{steps[at]:g} < p <= {end:g}"
    scale = Scale(
        key=WEIGHTS_KEY, role="ratio", typical=np.ones(len(steps)), labels=np.array(labels)
    )
    return (
        selection,
        scale,
        wording.selection(steps=steps.tolist(), sign=selection.sign, studies=counts.tolist()),
    )


def cutoffs(selection: Selection) -> np.ndarray:
    """The z-value of each step, on the favoured side."""
    return -special.ndtri(selection.steps)


def intervals(selection: Selection, value: np.ndarray, se: np.ndarray) -> np.ndarray:
    """The interval of each estimate's p-value, from 0 for the most significant."""
    z = selection.sign * value / se
    return (z[..., None] < cutoffs(selection)).sum(axis=-1)


def prob_published(
    selection: Selection,
    weights: Any,
    mean: Any,
    sd: Any,
    se: np.ndarray,
    cdf: Callable[[Any], Any] = special.ndtr,
) -> Any:
    """The expected weight of a normal estimate with this `mean` and `sd`, which is tested against
    the error `se`.

    `weights[k]` is that of interval `k`, the first included. With PyTensor's normal `cdf` this
    builds its graph.
    """
    total = weights[len(selection.steps)]
    for at, cutoff in enumerate(cutoffs(selection)):
        prob_beyond = cdf((selection.sign * mean - cutoff * se) / sd)
        total = total + (weights[at] - weights[at + 1]) * prob_beyond
    return total


def log_likelihood(
    selection: Selection,
    weights: np.ndarray,
    mean: np.ndarray,
    site_sd: np.ndarray,
    value: np.ndarray,
    se: np.ndarray,
) -> np.ndarray:
    """The log density of each published estimate, as (draw, study), with its true effect integrated
    out.

    `weights` is (draw, step), `mean` is (draw, study) and `site_sd` is (draw, 1).
    """
    every_weight = np.column_stack([np.ones(len(weights)), weights])
    sd = np.sqrt(site_sd**2 + se**2)
    expected_weight = prob_published(selection, every_weight.T[..., None], mean, sd, se)
    own_weight = every_weight[:, intervals(selection, value, se)]
    return (
        np.log(own_weight / (expected_weight * sd * np.sqrt(2 * np.pi)))
        - ((value - mean) / sd) ** 2 / 2
    )


def prob_below(
    selection: Selection,
    weights: np.ndarray,
    mean: np.ndarray,
    site_sd: np.ndarray,
    value: np.ndarray,
    se: np.ndarray,
) -> np.ndarray:
    """The probability of a published estimate below each `value`.

    The arguments are those of `log_likelihood`.
    """
    every_weight = np.column_stack([np.ones(len(weights)), weights]).T[..., None]
    sd = np.sqrt(site_sd**2 + se**2)
    # Each step's weight counts only for what lies beyond both the step and the value, on the
    # favoured side.
    past_value = special.ndtr(selection.sign * (mean - value) / sd)
    beyond = prob_published(
        selection, every_weight, mean, sd, se, lambda z: np.minimum(special.ndtr(z), past_value)
    )
    beyond -= every_weight[-1] * (1 - past_value)
    share = beyond / prob_published(selection, every_weight, mean, sd, se)
    return 1 - share if selection.sign > 0 else share


def without_selection(model: BayesianModel) -> BayesianModel:
    """The same model and priors, of a literature in which every study was published."""
    scales = tuple(scale for scale in model.spec.scales if scale.key != WEIGHTS_KEY)
    notes = tuple(note for note in model.spec.notes if note.kind != wording.selection.__name__)
    priors = {key: prior for key, prior in model.priors.items() if key != WEIGHTS_KEY}
    return BayesianModel(
        replace(model.spec.as_review(), selection=None, scales=scales, notes=notes), priors
    )


def _read_steps(given: Any) -> np.ndarray:
    try:
        steps = np.atleast_1d(np.asarray(given, dtype=float))
    except (TypeError, ValueError):
        steps = np.empty(0)
    # metafor's users end their steps with 1.
    steps = np.unique(steps[steps != 1])
    if not len(steps) or not ((steps > 0) & (steps < 1)).all():
        raise InputError(
            "selection= is a list of one-sided p-values between 0 and 1, such as [0.025], and not "
            f"{given!r}."
        )
    if len(steps) > _MAX_STEPS:
        raise LimitError(
            f"selection= has {len(steps)} steps; the limit is {_MAX_STEPS}. Few reviews can "
            "inform three."
        )
    return steps


def _refuse_wrong_side(review: Review, step: float, above: int) -> None:
    """Where a lower outcome is the good one, the default side would correct the effect
    the wrong way.
    """
    opposite = Selection(steps=np.array([step]), sign=-1)
    below = np.count_nonzero(intervals(opposite, review.value, review.se) == 0)
    leans_down = below > above or (below == above and np.sum(review.value / review.se) < 0)
    if leans_down:
        raise InputError(
            f"These estimates lean below the null: {below} are significant on that side, and "
            f"{above} above. Say which results get published more easily, with alternative='less' "
            "or alternative='greater'."
        )
