"""What a treatment does to units' outcomes, so that their mean moves by a given effect.

An outcome stays possible: a binary one stays binary, and a count stays a count. Outcomes are arrays
whose last axis has one number, or the two of `p(events, trials)` or `Surv(time, event)`.
"""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np
import scipy
from scipy import special

from bayesrct.families import get_family

_TINY = 1e-9


class Response(ABC):
    """Each is made from the untreated outcomes of the units that it suits, and their weights."""

    mean: float
    # The smallest and the largest effect that the outcome has room for.
    limits: tuple[float, float] = (-np.inf, np.inf)
    # Whether it moves units of the same outcome apart at random.
    has_ties = False

    @abstractmethod
    def treated(self, y: np.ndarray, effect: float, rng: np.random.Generator) -> np.ndarray:
        """The outcomes under treatment, as (row, part)."""


def response_of(y: np.ndarray, weights: np.ndarray, family: str, horizon: float | None) -> Response:
    """For an outcome of this family. One with two values stays so in any family."""
    known = ~np.isnan(y).any(axis=1)
    y, weights = y[known], weights[known]
    if get_family(family).is_censored:
        return _LongerTimes(y, weights, horizon or y[:, 0].max())
    if y.shape[1] == 2:
        return _MoreEvents(y, weights)
    if family in ("poisson", "negativebinomial"):
        return _HigherRate(y[:, 0], weights)
    if family == "ordinal" or len(np.unique(y)) == 2:
        return _HigherOdds(y[:, 0], weights)
    return (Shift if get_family(family).is_linear else _Multiple)(y[:, 0], weights)


def _inverse(effect_of: Callable[[float], float], most: float) -> Callable[[float], float]:
    """The parameter, within `most` of zero, that gives an effect. Rehearsals repeat a few."""

    @functools.lru_cache(maxsize=256)
    def parameter(effect: float) -> float:
        effect = np.clip(effect, effect_of(-most), effect_of(most))
        return float(scipy.optimize.brentq(lambda at: effect_of(at) - effect, -most, most))

    return parameter


class Shift(Response):
    """The effect is added to every outcome."""

    def __init__(self, y: np.ndarray, weights: np.ndarray) -> None:
        self.mean = float(np.average(y, weights=weights))

    def treated(self, y: np.ndarray, effect: float, rng: np.random.Generator) -> np.ndarray:
        return y + effect


class _Multiple(Response):
    """Every amount grows by one factor, so zeros stay zero."""

    def __init__(self, y: np.ndarray, weights: np.ndarray) -> None:
        self.mean = float(np.average(y, weights=weights))
        # A loss shrinks by the share by which a gain grows.
        self._size = float(np.average(np.abs(y), weights=weights))
        self.limits = (-self._size, self._size if (y < 0).any() else np.inf)

    def treated(self, y: np.ndarray, effect: float, rng: np.random.Generator) -> np.ndarray:
        return y + np.abs(y) * effect / self._size


class _HigherOdds(Response):
    """One odds ratio moves units up or down the outcome's levels."""

    has_ties = True

    def __init__(self, y: np.ndarray, weights: np.ndarray) -> None:
        self.mean = float(np.average(y, weights=weights))
        self._levels, codes = np.unique(y, return_inverse=True)
        self._below = np.append(0, np.bincount(codes, weights).cumsum() / weights.sum()).clip(max=1)
        self._cuts = special.logit(self._below[1:-1])
        self.limits = (self._effect(-50), self._effect(50))
        self._log_odds = _inverse(self._effect, 50)

    def _effect(self, log_odds: float) -> float:
        moved_up = self._below[1:-1] - special.expit(self._cuts - log_odds)
        return float(moved_up @ np.diff(self._levels))

    def treated(self, y: np.ndarray, effect: float, rng: np.random.Generator) -> np.ndarray:
        log_odds = self._log_odds(effect)
        level = np.searchsorted(self._levels, np.nan_to_num(y, nan=self._levels[0]))
        # Each unit's rank lies anywhere among those of its level.
        rank = self._below[level] + rng.random(y.shape) * np.diff(self._below)[level]
        moved = self._levels[np.searchsorted(self._cuts, special.logit(rank) + log_odds)]
        return np.where(np.isnan(y), np.nan, moved)


class _MoreEvents(Response):
    """Some trials without an event gain one, or some with an event lose it.

    The chance of that goes with the row's own rate, as far as keeps the rows' intraclass
    correlation.
    """

    def __init__(self, y: np.ndarray, weights: np.ndarray) -> None:
        events, trials = y.T
        self.mean = weights @ events / (weights @ trials)
        self.limits = (-self.mean, 1 - self.mean)
        self._variance = max(self.mean * (1 - self.mean), _TINY)
        excess = weights @ ((events - self.mean * trials) ** 2 / self._variance - trials)
        icc = excess / max(weights @ (trials * (trials - 1)), _TINY)
        self._prior_trials = 1 / np.clip(icc, _TINY, 1 - _TINY) - 1
        rates = self._rates(events, trials)
        self._extreme_rates = np.array([rates.min(), rates.max()])
        self._rate_of_events, self._rate_of_others = (
            (weights * part) @ rates / max(weights @ part, _TINY)
            for part in (events, trials - events)
        )

    def _rates(self, events: np.ndarray, trials: np.ndarray) -> np.ndarray:
        return (events + self._prior_trials * self.mean) / (trials + self._prior_trials)

    def treated(self, y: np.ndarray, effect: float, rng: np.random.Generator) -> np.ndarray:
        events, trials = np.nan_to_num(y).astype(int).T
        if effect > 0:
            sign, exposed, usual = 1, trials - events, self._rate_of_others
        else:
            sign, exposed, usual = -1, events, self._rate_of_events
        room = abs(self.limits[int(effect > 0)])
        chance = abs(effect) / room
        after = self.mean + effect
        sd_ratio = np.sqrt(max(after * (1 - after), 0) / self._variance)
        # No steeper than keeps every row's chance between zero and one.
        lowest, highest = np.sort(sign * (self._extreme_rates - usual))
        steepest = min(chance / max(-lowest, _TINY), (1 - chance) / max(highest, _TINY))
        slope = min((sd_ratio - (1 - chance)) / room, steepest)
        chances = chance + slope * sign * (self._rates(events, trials) - usual)
        return y + np.outer(sign * rng.binomial(exposed, chances.clip(0, 1)), [1, 0])


class _HigherRate(Response):
    """Each unit's rate grows by one factor.

    Rates are taken to be gamma, so a Poisson count stays Poisson, and a negative binomial one keeps
    its dispersion.
    """

    has_ties = True

    def __init__(self, y: np.ndarray, weights: np.ndarray) -> None:
        self.mean = float(np.average(y, weights=weights))
        excess = np.average((y - self.mean) ** 2, weights=weights) - self.mean
        self._shape = self.mean**2 / max(excess, 1e-9 * self.mean**2)
        self.limits = (-self.mean, np.inf)

    def treated(self, y: np.ndarray, effect: float, rng: np.random.Generator) -> np.ndarray:
        counts = np.nan_to_num(y).astype(int)
        if effect < 0:
            return y - rng.binomial(counts, -effect / self.mean)
        rate = rng.gamma(self._shape + counts) / (self._shape / self.mean + 1)
        return y + rng.poisson(rate * effect / self.mean)


class _LongerTimes(Response):
    """One factor lengthens every time to an event, and so the mean time up to the horizon.

    Censoring times move with the events', which keeps the two independent. Where times shorten,
    those who outlasted the follow-up go on to have events at the sample's mean rate.
    """

    def __init__(self, y: np.ndarray, weights: np.ndarray, horizon: float) -> None:
        times, at = np.unique(y[:, 0], return_inverse=True)
        at_risk = np.bincount(at, weights)[::-1].cumsum()[::-1]
        surviving = np.cumprod(1 - np.bincount(at, weights * y[:, 1]) / at_risk)
        self._horizon = horizon
        self._end = times[-1]
        self._wait = (weights @ y[:, 0]) / (weights @ y[:, 1] or np.finfo(float).eps)
        # Kaplan and Meier's share of events at each time, and then those after follow-up ended.
        later = self._end - self._wait * np.log((np.arange(200) + 0.5) / 200)
        self._times = np.append(times, later)
        self._shares = np.append(-np.diff(surviving, prepend=1), np.full(200, surviving[-1] / 200))
        self.mean = float(self._shares @ np.minimum(self._times, horizon))
        self.limits = (self._effect(-5), self._effect(5))
        self._log_factor = _inverse(self._effect, 5)

    def _effect(self, log_factor: float) -> float:
        before, after = np.minimum(np.outer([1, np.exp(log_factor)], self._times), self._horizon)
        return float(self._shares @ (after - before))

    def treated(self, y: np.ndarray, effect: float, rng: np.random.Generator) -> np.ndarray:
        factor = np.exp(self._log_factor(effect))
        time, event = y.T
        outlasted = (event == 0) & (time >= self._end)
        moved = factor * (time + outlasted * rng.exponential(self._wait, len(time)))
        is_seen = (event + outlasted) * (moved <= self._end)
        return np.column_stack([np.minimum(moved, self._end), is_seen])
