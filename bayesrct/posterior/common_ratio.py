"""Ratios from the design's estimates of the arms' distributions: of odds, of hazards or of means.

Each compares whole arms: the covariates sharpen it, and are not held fixed. Each is one sum over
another, in the manner of Mantel and Haenszel, which stays finite where a level or an interval of
time is empty.

- The odds ratio sums the two cross-products of each split of the scale. With two levels it is the
  table's own.
- The hazard ratio sums each arm's hazard over intervals of time. Each one's hazard is the fall in
  log survival, so events that are tied inside it are treated exactly. The intervals are weighted as
  in Cox's estimate.
"""

from dataclasses import dataclass, replace

import numpy as np

from bayesrct.core.limits import check_cells
from bayesrct.design_based.analysis.derived import estimate
from bayesrct.design_based.analysis.exposure import at_common_exposure
from bayesrct.design_based.analysis.sample import Sample
from bayesrct.families import get_family
from bayesrct.families.baseline import BaselineFamily, Tabulated
from bayesrct.models.specification import Specification
from bayesrct.posterior.given_effect import arm_values, given_effect, unseen_scores
from bayesrct.posterior.within_support import above_zero

# Of time. More would only weight the times a little more finely.
_INTERVALS = 30
_STEP = 1e-6


@dataclass(frozen=True)
class CommonRatio:
    """The ratio called `name`, such as ``"odds_ratio"``.

    The means of the `table`'s columns are the shares above each of `points`, which are scores or
    times. Outside the ordinal and survival families there is one such column, the outcome. The last
    column is the outcome in any family.
    """

    name: str
    spec: Specification
    sample: Sample
    points: np.ndarray
    table: Tabulated

    @classmethod
    def of(cls, spec: Specification, name: str) -> "CommonRatio":
        """Of a fit that follows the design."""
        family = get_family(spec.family)
        sample = at_common_exposure(spec.sample)
        recorded = spec.recorded
        if recorded is None:
            one_event = 1.0 if family.is_discrete else sample.y[sample.y > 0].mean()
            unseen = np.array([[0, 0], [one_event, one_event]])
            return cls(
                name, spec, sample, np.zeros(1), Tabulated(np.tile(sample.y, (2, 1)).T, unseen, 0.5)
            )

        assert isinstance(family, BaselineFamily)
        points = (
            _ends_of_intervals(*recorded.y.T)
            if family.is_censored
            else family.steps(recorded.y)[:-1]
        )
        check_cells(
            len(spec.y) * len(spec.arms) * len(points), "The rows' distributions", "Use effect()."
        )
        if family.is_censored:
            # All the follow-up is used, and the outcome alone stops at the horizon.
            whole = replace(recorded, horizon=recorded.values.max())
            values, unseen, _ = family.tabulate(whole, sample.randomised(), points)
            values[:, -1] = spec.y
            unseen[:, -1] = np.minimum(unseen[:, -1], recorded.end)
        else:
            values, unseen, _ = family.tabulate(recorded, sample.randomised(), points)
            for at_levels in (values, unseen):
                at_levels[:, :-1] = 1 - at_levels[:, :-1].cumsum(axis=1)
        return cls(name, spec, sample, points, Tabulated(values, unseen, unseen_units=0.5))

    def log_draws(
        self, reported: np.ndarray, rng: np.random.Generator, of: str = "effect"
    ) -> np.ndarray:
        """As (draw, treated arm), given the fit's draws (draw, estimand)."""
        draws = arm_values(given_effect(self.spec, self.table, reported, rng, of))[..., :-1]
        centre = draws.mean(axis=0)
        if self.name == "hazard_ratio":
            # Jeffreys's prior adds half an event to each arm, so that one with none is not sure
            # that there can be none.
            half_event = rng.gamma(0.5, size=draws.shape[:2]) / np.bincount(self.sample.arms.codes)
            draws -= half_event[..., None]
        treated, control = self._sums(draws, centre, rows=slice(None))[:, :, None]
        return np.log(above_zero(treated) / above_zero(control))[:, 0]

    def logs_of_sites(self) -> tuple[np.ndarray, np.ndarray]:
        """Each site's own estimate and its variance, as (site, treated arm).

        That is infinite where it has none.
        """
        derived = estimate(self.sample, self.table.values)
        steps = _STEP * np.eye(derived.value[0].size).reshape(-1, *derived.value[0].shape)
        sums = []
        errors = []
        for site, rows in enumerate(self.sample.site_rows()):
            alone = (np.arange(len(derived.value)) == site)[:, None] * (derived.mass > 0)
            unseen = unseen_scores(self.sample, derived, alone, self.table)
            centre = arm_values(derived.value[site])[:, :-1]
            own = self._sums(centre, centre, rows)
            stepped = self._sums(arm_values(derived.value[site] + steps)[..., :-1], centre, rows)
            sums.append(np.maximum(own, 0) * alone[site, 1:])
            scores = np.vstack([derived.scores[site].reshape(-1, len(steps)), unseen])
            errors.append(scores @ (stepped - own[:, None]) / _STEP)
        treated, control = np.stack(sums, axis=1)
        return _with_half_events(treated, control, errors)

    def _sums(self, above: np.ndarray, centre: np.ndarray, rows: np.ndarray | slice) -> np.ndarray:
        """The ratio's numerator and denominator, as (2, ..., treated arm), from the shares above
        (..., arm, point).

        Their weights come from the estimate `centre` of those shares, and from these rows.
        """
        sample = self.sample
        in_arm = sample.arms.codes[rows] == np.arange(len(centre))[:, None]
        mass = in_arm * sample.size[rows] * sample.weights[rows] / sample.weights[rows].mean()
        units = mass.sum(axis=1, keepdims=True)
        if self.name == "odds_ratio":
            return _cross_products(above, centre, units)
        if self.name != "hazard_ratio":
            return _weighted_sums(
                above[..., 1:, :], above[..., :1, :], _harmonic(units[0], units[1:])
            )
        time, event = self.spec.require_recorded().y[rows, :, None].swapaxes(0, 1)
        entered = time > np.append(-1, self.points[:-1])
        survived = (time > self.points) | ((time == self.points) & (event == 0))
        # The number at risk through an interval. Half a survivor keeps an interval that emptied an
        # arm.
        at_risk = np.sqrt((mass @ entered) * np.maximum(mass @ survived, 0.5))
        return _summed_hazards(above, np.maximum(centre, 0.5 / np.maximum(units, 1)), at_risk)


def _with_half_events(
    treated: np.ndarray, control: np.ndarray, errors: list[np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """The log ratios of the sites' sums, and their variances, from the independent parts of those
    sums' `errors`.

    Haldane's half event is added on both sides of the ratio of all sites, so that an empty arm
    leans towards that.
    """
    totals = np.array([treated.sum(axis=0), control.sum(axis=0)])
    variances = np.sum([(error**2).sum(axis=(0, 1)) for error in errors], axis=0)
    common = np.divide(*(totals + variances / (2 * totals.sum(axis=0))))
    treated = treated / common
    variance = np.array([((first / common - second) ** 2).sum(axis=0) for first, second in errors])
    # A count's variance over its mean is one event.
    is_known = (treated + control > 0) & (variance > 0)
    half_event = np.divide(
        variance, 2 * (treated + control), out=np.ones(variance.shape), where=is_known
    )
    treated = treated + half_event
    control = control + half_event
    log_ratio = np.log(common * treated / control)
    return log_ratio, np.where(is_known, variance / (treated * control), np.inf)


def _ends_of_intervals(time: np.ndarray, event: np.ndarray) -> np.ndarray:
    """Times of events, between which the root of the number at risk falls in equal steps."""
    ends = np.quantile(
        time, 1 - np.linspace(0, 1, _INTERVALS, endpoint=False) ** 2, method="inverted_cdf"
    )
    event_times = np.unique(time[event == 1])
    return np.unique(
        event_times[np.maximum(np.searchsorted(event_times, ends, side="right") - 1, 0)]
    )


def _cross_products(above: np.ndarray, centre: np.ndarray, units: np.ndarray) -> np.ndarray:
    """Each split counts by the share of units at the levels on either side of it, as in
    the proportional-odds score.
    """
    both = (units[0] * centre[0] + units[1:] * centre[1:]) / np.maximum(units[0] + units[1:], 1e-9)
    padded = np.pad(both, ((0, 0), (1, 1)), constant_values=(1, 0))
    weights = np.maximum(padded[:, :-2] - padded[:, 2:], 0) * _harmonic(units[0], units[1:])
    control = above[..., :1, :]
    treated = above[..., 1:, :]
    return _weighted_sums(treated * (1 - control), control * (1 - treated), weights)


def _summed_hazards(survival: np.ndarray, centre: np.ndarray, at_risk: np.ndarray) -> np.ndarray:
    """Cox's weights hold the ratio itself, so they are found by iteration."""

    def hazards(curves: np.ndarray) -> np.ndarray:
        # The log is taken to first order, since a draw in a curve's tail may fall below zero.
        return -np.diff(np.log(centre) + curves / centre - 1, prepend=0)

    estimated = hazards(centre)
    ratio = np.ones((len(centre) - 1, 1))
    for _ in range(5):
        weights = _harmonic(at_risk[0], ratio * at_risk[1:]) / ratio
        treated, control = np.maximum(_weighted_sums(estimated[1:], estimated[:1], weights), 0)
        ratio = ((treated + 0.5) / (control + 0.5))[:, None]
    drawn = hazards(survival)
    return _weighted_sums(drawn[..., 1:, :], drawn[..., :1, :], weights)


def _weighted_sums(treated: np.ndarray, control: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return np.stack([(weights * treated).sum(axis=-1), (weights * control).sum(axis=-1)])


def _harmonic(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return first * second / np.maximum(first + second, 1e-9)
