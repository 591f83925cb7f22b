"""Attrition: what the page says of it, and how far it could move each effect."""

from dataclasses import dataclass

import numpy as np

from bayesrct.checks.attrition import attrition, bounds, tipping_point
from bayesrct.core.errors import NotApplicableError
from bayesrct.posterior.fit import Fit
from bayesrct.report.page.charts import Range
from bayesrct.report.page.terms import Names, Terms

# The lost may differ from the rest of their arm by this many SDs, in opposite directions in the two arms.
_PLAUSIBLE_SDS = 0.25
# Trimming a small share from one tail of a normal moves its mean by about that share of this many SDs.
_TAIL_SDS = 2.0


@dataclass(frozen=True)
class Dropout:
    """One treated arm against the control.

    `shifts` are the least and the most that attrition could add to the effect of assignment, in outcome units. `bounds`
    (Lee's), their `interval` and the `tipping` point are in the units shown.
    """

    lost: float
    lost_of_control: float
    is_uneven: bool
    shifts: tuple[float, float]
    bounds: Range | None
    interval: Range | None
    tipping: float
    tipping_sds: float


def dropout_by_arm(fit: Fit, terms: Terms, names: Names) -> list[Dropout]:
    """Empty if no one was lost, or the fit does not know who was."""
    try:
        found = attrition(fit)
    except NotApplicableError:
        return []
    control, *treated = found["lost"].to_numpy()
    if not found["lost"].any():
        return []
    is_uneven = np.ravel(np.fmin(found["p_value"], found["selection_p_value"])) < 0.05
    lee = _lee_bounds(fit)

    arms = []
    for arm, lost in enumerate(treated):
        room = _PLAUSIBLE_SDS * (lost + control) * fit.spec.outcome_sd
        if lee is None:
            room = max(room, _TAIL_SDS * abs(lost - control) * fit.spec.outcome_sd)
            shifts = (-room, room)
            extremes = interval = None
        else:
            lower_bound, upper_bound, lower, upper, estimate = lee[arm]
            shifts = (min(-room, lower_bound - estimate), max(room, upper_bound - estimate))
            extremes = Range("", *(names.scale * np.array([lower_bound, estimate, upper_bound])))
            interval = Range("", *(names.scale * np.array([lower, estimate, upper])))
        tipping = _tipping(fit, terms, arm)
        dropout = Dropout(
            lost=float(lost),
            lost_of_control=float(control),
            is_uneven=bool(is_uneven[arm]),
            shifts=(float(shifts[0]), float(shifts[1])),
            bounds=extremes,
            interval=interval,
            tipping=names.scale * tipping,
            tipping_sds=abs(tipping) / fit.spec.outcome_sd,
        )
        arms.append(dropout)
    return arms


def _lee_bounds(fit: Fit) -> np.ndarray | None:
    """For each treated arm, the two bounds, the ends of their interval, and the estimate on their population."""
    try:
        found = bounds(fit)
    except NotApplicableError:
        return None
    figures = np.column_stack([found[name] for name in ("lower_bound", "upper_bound", "lower", "upper", "estimate")])
    return figures if np.isfinite(figures).all() else None


def _tipping(fit: Fit, terms: Terms, arm: int) -> float:
    """How far the treated arm's lost must be from its rest, and the control's the other way, to just break even."""
    break_even = terms.decide(fit, arm)["break_even"]
    found = tipping_point(fit, threshold=break_even, of="compliers" if terms.of == "compliers" else "effect")
    return float(found["difference"].sel(lost="both").to_numpy().ravel()[arm])
