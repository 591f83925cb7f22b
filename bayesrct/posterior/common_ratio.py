"""The odds ratio of an ordinal outcome, and the hazard ratio, from the design's estimates of the arms' distributions.

Each compares whole arms, as a risk ratio does: the covariates sharpen it, and are not held fixed. Each is one sum over
another, in the manner of Mantel and Haenszel, which stays finite where a level or a stretch of time is empty.

- The odds ratio sums the two cross-products of each split of the scale. With two levels it is the table's own.
- The hazard ratio sums each arm's hazard over stretches of time. A stretch's hazard is the fall in the log of survival,
  so events that are tied inside it are treated exactly. With the weights below it is Cox's where none is tied.
"""

from dataclasses import dataclass, replace

import numpy as np

from bayesrct.core.limits import check_cells
from bayesrct.families import get_family
from bayesrct.families.baseline import BaselineFamily, Tabulated
from bayesrct.models.design.derived import estimate
from bayesrct.models.sample import Sample
from bayesrct.models.specification import Specification
from bayesrct.posterior.given_effect import arm_values, given_effect, unseen_scores
from bayesrct.posterior.within_support import above_zero

# Of time. More would only weight the times a little more finely.
_STRETCHES = 30


def log_ratio_draws(spec: Specification, reported: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """As (draw, treated arm), given the fit's draws (draw, estimand)."""
    shapes = _Shapes.of(spec)
    draws = arm_values(given_effect(spec, shapes.table, reported, rng).draws)[..., :-1]
    centre = draws.mean(axis=0)
    if shapes.followed is not None:
        # Jeffreys's prior adds half an event to each arm, so that one with none is not sure that there can be none.
        draws -= (rng.gamma(0.5, size=draws.shape[:2]) / np.bincount(spec.arms.codes))[..., None]
    treated, control = shapes.sums(draws, centre, rows=slice(None))[:, :, None]
    return np.log(above_zero(treated) / above_zero(control))[:, 0]


def log_ratios_of_sites(spec: Specification) -> tuple[np.ndarray, np.ndarray]:
    """Each site's own estimate and its variance, as (site, treated arm). That is infinite where it has none."""
    shapes = _Shapes.of(spec)
    derived = estimate(shapes.sample, shapes.table.values)
    steps = 1e-6 * np.eye(derived.value[0].size).reshape(-1, *derived.value[0].shape)
    sums = []
    errors = []
    for site, rows in enumerate(shapes.sample.site_rows()):
        alone = (np.arange(len(derived.value)) == site)[:, None] * (derived.mass > 0)
        unseen = unseen_scores(shapes.sample, derived, alone, shapes.table)
        scores = np.vstack([derived.scores[site].reshape(-1, len(steps)), unseen])
        centre = arm_values(derived.value[site])[:, :-1]
        own = shapes.sums(centre, centre, rows)
        slopes = (shapes.sums(arm_values(derived.value[site] + steps)[..., :-1], centre, rows) - own[:, None]) / 1e-6
        sums.append(np.maximum(own, 0) * alone[site, 1:])
        errors.append(scores @ slopes)

    treated, control = np.stack(sums, axis=1)
    tiny = 1e-6 * (treated + control).sum(axis=0)
    common = (treated.sum(axis=0) + tiny) / (control.sum(axis=0) + tiny)
    treated /= common
    variance = np.array([((first / common - second) ** 2).sum(axis=0) for first, second in errors])
    # Haldane's half event is added on both sides of the common ratio, so that an empty arm leans towards that.
    is_known = (treated + control > 0) & (variance > 0)
    half_event = np.divide(variance, 2 * (treated + control), out=np.ones(variance.shape), where=is_known)
    treated += half_event
    control += half_event
    return np.log(common * treated / control), np.where(is_known, variance / (treated * control), np.inf)


@dataclass(frozen=True)
class _Shapes:
    """A `table` whose columns' means are the shares above each of `points`: scores, or times. Last is the outcome."""

    sample: Sample
    points: np.ndarray
    table: Tabulated
    followed: np.ndarray | None

    @classmethod
    def of(cls, spec: Specification) -> "_Shapes":
        family = get_family(spec.family)
        recorded = spec.recorded
        assert isinstance(family, BaselineFamily)
        assert recorded is not None
        sample = Sample.of(spec)
        if family.is_censored:
            time, event = recorded.y.T
            points = _ends_of_stretches(time, event)
        else:
            points = family.steps(recorded.y)[:-1]
        check_cells(len(spec.y) * len(spec.arms) * len(points), "The rows' distributions", "Use effect().")
        if not family.is_censored:
            table = family.tabulate(recorded, sample.randomised(), points)
            values, unseen = (np.column_stack([1 - one[:, :-1].cumsum(axis=1), one[:, -1]]) for one in table[:2])
            return cls(sample, points, table._replace(values=values, unseen=unseen), followed=None)

        # All the follow-up is used, and the outcome alone stops at the horizon.
        table = family.tabulate(replace(recorded, horizon=time.max()), sample.randomised(), points)
        table.values[:, -1] = spec.y
        table.unseen[:, -1] = np.minimum(table.unseen[:, -1], spec.y.dtype.type(recorded.horizon))
        return cls(sample, points, table._replace(unseen_units=0.5), followed=recorded.y)

    def sums(self, above: np.ndarray, centre: np.ndarray, rows: np.ndarray | slice) -> np.ndarray:
        """The ratio's numerator and denominator, as (2, ..., treated arm), from the shares above (..., arm, point).

        Their weights come from the estimate `centre` of those shares, and from these rows.
        """
        arms = self.sample.arms.codes[rows] == np.arange(len(centre))[:, None]
        mass = self.sample.mass[rows] / self.sample.mass[rows].mean()
        if self.followed is None:
            return _cross_products(above, centre, arms @ mass)
        time, event = self.followed[rows, :, None].swapaxes(0, 1)
        entered = time > np.append(-1, self.points[:-1])
        survived = (time > self.points) | ((time == self.points) & (event == 0))
        # The number at risk through a stretch. Half a survivor keeps a stretch that emptied an arm.
        at_risk = np.sqrt(((arms * mass) @ entered) * np.maximum((arms * mass) @ survived, 0.5))
        return _summed_hazards(above, centre.clip(0.5 / np.maximum(arms.sum(axis=1, keepdims=True), 1)), at_risk)


def _ends_of_stretches(time: np.ndarray, event: np.ndarray) -> np.ndarray:
    """Times of events, between which the root of the number at risk falls in equal steps."""
    ends = np.quantile(time, 1 - np.linspace(0, 1, _STRETCHES, endpoint=False) ** 2, method="inverted_cdf")
    event_times = np.unique(time[event == 1])
    return np.unique(event_times[np.maximum(np.searchsorted(event_times, ends, side="right") - 1, 0)])


def _cross_products(above: np.ndarray, centre: np.ndarray, units: np.ndarray) -> np.ndarray:
    """Each split counts by the share of units at the levels on either side of it, as in the proportional-odds score."""
    both = (units[0] * centre[0] + units[1:, None] * centre[1:]) / np.maximum(units[0] + units[1:, None], 1e-9)
    padded = np.pad(both, ((0, 0), (1, 1)), constant_values=(1, 0))
    weights = np.maximum(padded[:, :-2] - padded[:, 2:], 0) * _harmonic(units[0], units[1:, None])
    control = above[..., :1, :]
    treated = above[..., 1:, :]
    return (np.stack([treated * (1 - control), control * (1 - treated)]) * weights).sum(axis=-1)


def _summed_hazards(survival: np.ndarray, centre: np.ndarray, at_risk: np.ndarray) -> np.ndarray:
    """Cox's weights hold the ratio itself, so they are found by iteration."""

    def hazards(curves: np.ndarray) -> np.ndarray:
        # The log is taken to first order, since a draw in a curve's tail may fall below zero.
        return -np.diff(np.log(centre) + curves / centre - 1, prepend=0)

    estimated = hazards(centre)
    ratio = np.ones((len(centre) - 1, 1))
    for _ in range(5):
        weights = _harmonic(at_risk[0], ratio * at_risk[1:]) / ratio
        treated, control = (np.maximum((weights * one).sum(axis=1), 0) for one in (estimated[1:], estimated[0]))
        ratio = ((treated + 0.5) / (control + 0.5))[:, None]
    drawn = hazards(survival)
    return np.stack([(weights * drawn[..., 1:, :]).sum(axis=-1), (weights * drawn[..., :1, :]).sum(axis=-1)])


def _harmonic(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return first * second / np.maximum(first + second, 1e-9)
