"""Draws of each arm's distribution of an ordinal or survival outcome, which assume no shape.

The design's regression is run on a column for each level or time.
"""

import numpy as np

from bayesrct.core.errors import LimitError
from bayesrct.core.limits import MAX_CURVE_STEPS, check_cells
from bayesrct.families import get_family
from bayesrct.families.baseline import BaselineFamily
from bayesrct.models.specification import Specification
from bayesrct.posterior.given_effect import given_effect


def survival_draws(
    spec: Specification, times: np.ndarray, reported: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Each arm's curve at rising times, as (draw, arm, time)."""
    check_cells(
        reported.size * len(times),
        "The curves' draws",
        "Ask for fewer times, or fit with fewer draws=.",
    )
    # A curve steps only at an event, and just after zero, where an event that was not seen could
    # have been.
    time, event = spec.require_recorded().y.T
    step = np.searchsorted(np.sort(time[event == 1]), times, side="right") + (times > 0)
    _, first, position = np.unique(step, return_index=True, return_inverse=True)
    if len(first) * len(spec.arms) > MAX_CURVE_STEPS:
        raise LimitError(
            f"At these times the arms' curves take {len(first) * len(spec.arms):,} steps in all; "
            f"the limit is {MAX_CURVE_STEPS:,}. Ask for at most "
            f"{MAX_CURVE_STEPS // len(spec.arms):,} times."
        )
    steps = distribution_draws(spec, times[first], reported, rng)
    steps[:, 1:] += steps[:, :1]
    curves = steps.clip(0, 1).take(position, axis=-1)
    # Sorting keeps a curve's area, and never takes it further from a falling one (Chernozhukov and
    # others 2009).
    curves.sort(axis=-1)
    return curves[..., ::-1]


def distribution_draws(
    spec: Specification, points: np.ndarray, reported: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """As (draw, estimand, point), given `reported` (draw, estimand): the control arm,
    then each treated arm less it.
    """
    family = get_family(spec.family)
    assert isinstance(family, BaselineFamily)
    check_cells(
        len(spec.y) * len(spec.arms) * len(points),
        "The rows' distributions",
        "Ask for fewer points.",
    )
    sample = spec.sample
    table = family.tabulate(spec.require_recorded(), sample.randomised(), points)
    return given_effect(spec, table, reported, rng)[..., :-1]
