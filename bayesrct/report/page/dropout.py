"""Attrition: what the page says of it, and how far it could move each effect."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bayesrct.checks.attrition import attrition, bounds, tipping_point
from bayesrct.core.errors import InputError, NotApplicableError
from bayesrct.data.trial import Trial
from bayesrct.design_based.attrition.losses import shares_lost, weight_of_lost
from bayesrct.models.specification import trial_of
from bayesrct.posterior.fit import Fit
from bayesrct.posterior.tree import SAMPLE
from bayesrct.report.page.charts import Range
from bayesrct.report.page.terms import Terms, Vocabulary

# The lost may differ from the rest of their arm by this many SDs, in opposite directions in the two
# arms.
_PLAUSIBLE_SDS = 0.25
# Trimming a small share from one tail of a normal moves its mean by about that share of this many
# SDs.
_TAIL_SDS = 2.0


class LostCount(NamedTuple):
    """People with no result, out of those `assigned`, for each arm with the control first.

    None is weighted.
    """

    lost: np.ndarray
    assigned: np.ndarray


@dataclass(frozen=True)
class ArmsDropout:
    """One treated arm against the control.

    `shifts` are the least and the most that attrition could add to the effect of assignment, in
    outcome units. `bounds` (Lee's), their `interval` and the `tipping` point are in the units
    shown.
    """

    is_uneven: bool
    shifts: tuple[float, float]
    bounds: Range | None
    interval: Range | None
    tipping: float | None
    tipping_sds: float


@dataclass(frozen=True)
class Dropout:
    """`rounds` has the losses at each wave by its name, or at the only one.

    Followed units may have `missed_all`.
    """

    rounds: dict[str, LostCount]
    missed_all: LostCount | None
    arms: list[ArmsDropout]
    assumption: str


def dropout_of(
    fit: Fit, terms: Terms, names: Vocabulary, break_evens: list[float]
) -> Dropout | None:
    """None if no one was lost, or the fit does not know who was, or the lost had no one arm."""
    trial = trial_of(fit.spec)
    if trial is None or trial.sequences is not None:
        return None
    assumption = "at_random" if trial.completed is None else trial.completed.assumption
    trial = trial.as_observed()
    if not shares_lost(trial).any():
        return None
    control, *treated = weight_of_lost(trial)
    is_uneven = _is_uneven(fit)
    lee = _lee_bounds(fit)

    arms = []
    for arm, lost in enumerate(treated):
        room = _PLAUSIBLE_SDS * (lost + control) * fit.spec.sd_inside_sites
        if lee is None:
            room = max(room, _TAIL_SDS * abs(lost - control) * fit.spec.sd_inside_sites)
            shifts = (-room, room)
            extremes = interval = None
        else:
            lower_bound, upper_bound, lower, upper, estimate = lee[arm]
            shifts = (min(-room, lower_bound - estimate), max(room, upper_bound - estimate))
            extremes = Range("", *(names.scale * np.array([lower_bound, estimate, upper_bound])))
            interval = Range("", *(names.scale * np.array([lower, estimate, upper])))
        tipping = np.nan
        if not trial.lost_without_size.any():
            tipping = _tipping(fit, terms, arm, break_evens[arm])
        dropout = ArmsDropout(
            is_uneven=bool(is_uneven[arm]),
            shifts=(float(shifts[0]), float(shifts[1])),
            bounds=extremes,
            interval=interval,
            tipping=names.scale * tipping if np.isfinite(tipping) else None,
            tipping_sds=abs(tipping) / fit.spec.sd_inside_sites,
        )
        arms.append(dropout)
    return Dropout(
        rounds=_rounds(trial, names),
        missed_all=_missed_all(trial),
        arms=arms,
        assumption=assumption,
    )


def _rounds(trial: Trial, names: Vocabulary) -> dict[str, LostCount]:
    assigned = trial.arms.codes >= 0
    if trial.waves is None:
        return {"": _count(trial, assigned, trial.lost)}
    wave = trial.waves.wave
    return {
        names.of_level(wave.name, label): _count(trial, assigned & (wave.codes == at), trial.lost)
        for at, label in enumerate(wave.labels)
    }


def _missed_all(trial: Trial) -> LostCount | None:
    waves = trial.waves
    if waves is None or waves.unit is None or len(waves.wave) == 1:
        return None
    results = np.bincount(waves.unit.codes, ~trial.lost)[waves.unit.codes]
    # Every unit has a row at each wave, so those of the first count it once.
    return _count(trial, (trial.arms.codes >= 0) & (waves.wave.codes == 0), results == 0)


def _count(trial: Trial, rows: np.ndarray, lost: np.ndarray) -> LostCount:
    people = trial.counts

    def total(among: np.ndarray) -> np.ndarray:
        return (
            np.bincount(trial.arms.codes[among], people[among], len(trial.arms)).round().astype(int)
        )

    return LostCount(lost=total(rows & lost), assigned=total(rows))


def _is_uneven(fit: Fit) -> np.ndarray:
    """Whether each treated arm's losses are known to differ from the control's."""
    try:
        found = attrition(fit)
    except (InputError, NotApplicableError):
        # Some of the lost have no place in the design, or were not counted.
        return np.zeros(len(fit.spec.effects), dtype=bool)
    return np.ravel(np.fmin(found["p_value"], found["selection_p_value"])) < 0.05


def _lee_bounds(fit: Fit) -> np.ndarray | None:
    """For each treated arm, the two bounds, the ends of their interval, and the
    estimate on their population.
    """
    try:
        found = bounds(fit)
    except (InputError, NotApplicableError):
        # As where the lost lack a weight or a place in the design.
        return None
    figures = np.column_stack(
        [found[name] for name in ("lower_bound", "upper_bound", "lower", "upper", "estimate")]
    )
    return figures if np.isfinite(figures).all() else None


def _tipping(fit: Fit, terms: Terms, arm: int, break_even: float) -> float:
    """How far the treated arm's lost must be from its rest, and the control's the other
    way, to just break even.
    """
    if np.isnan(break_even):
        # The outcome has no value.
        return np.nan
    if fit.target is not None:
        # The lost are taken to move another population's effect as they move the trial's.
        gap = (fit.draws_of(terms.of) - fit.draws_of("effect")).mean(SAMPLE)
        break_even -= gap.to_numpy().ravel()[arm]
    found = tipping_point(
        fit, threshold=break_even, of="compliers" if terms.of == "compliers" else "effect"
    )
    return float(found["difference"].sel(lost="both").to_numpy().ravel()[arm])
