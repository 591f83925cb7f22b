"""Times to an event, censored on the right.

The effect is on mean survival time up to a horizon (Royston and Parmar 2013). The model is
proportional hazards, with a baseline hazard that is constant inside each of several pieces of time
(Friedman 1982).
"""

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import xarray as xr

from bayesrct.core.errors import InputError, NotApplicableError, listing
from bayesrct.core.notes import Note, note
from bayesrct.data.covariates import read_outcome
from bayesrct.data.frame import column, read_labels
from bayesrct.data.grouping import Grouping
from bayesrct.data.terms import Variable
from bayesrct.distributions.distribution import Distribution
from bayesrct.families.base import Default, Fitted
from bayesrct.families.baseline import BaselineFamily, Randomised, Recorded, Tabulated, text_levels
from bayesrct.families.elementary import exp
from bayesrct.families.kaplan_meier import ROWS_FOR_OWN_CURVE, pseudo_values
from bayesrct.families.links import Link

_EVENTS_IN_PIECE = 10
_MOST_PIECES = 10
_FEW_FOLLOWED = 5
# Names that speak of having had no event. CDISC's CNSR is 1 for censoring, yet `cens` in some of
# R's data is the event.
_NAMES_OF_NO_EVENT = (
    r"cnsr|(?<!un)cens[ou]r|(?<![a-z])cens(?![a-z])|alive|surviv(ed|ing|or)|free$|^not?_"
)


class Survival(BaselineFamily):
    """A row's hazard is the baseline's times `exp(eta)`, over all its follow-up. `y` is its time
    and its event.

    The pieces hold equal numbers of events. The baseline's parameters are the hazard summed over
    each, relative to their geometric mean.
    """

    name = "survival"
    link = Link(apply=np.log, inverse=np.exp, largest_mean=np.inf, unit="log points of hazard")
    is_censored = True
    scale = "the log of the hazard"
    ratios: ClassVar[Mapping[str, str]] = {"hazard_ratio": "hazard ratio"}
    baseline_key = "baseline(hazard)"
    bambi_baseline = "hazard"
    # Under a wider prior, an arm with no events would be too sure of having none.
    log_ratio_sd = 2.5
    latent_sd = -np.pi / np.sqrt(6)

    # The data

    def read(self, outcome: Variable, frame: pd.DataFrame) -> Recorded:
        time = read_outcome(outcome.members[0], frame)
        if (time < 0).any():
            raise InputError(
                f"The time {outcome.members[0].name!r} is negative in the rows "
                f"{listing(frame.index[time < 0])}. Correct them, or set them to missing."
            )
        event = _read_events(outcome, frame)
        _refuse_blanks_for_censoring(outcome, time, event)
        y = np.column_stack([time, event])
        y[np.isnan(y).any(axis=1)] = np.nan
        return Recorded(y=y, labels=np.empty(0))

    def with_horizon(self, recorded: Recorded, arms: Grouping, horizon: float | None) -> Recorded:
        time, event = recorded.y.T
        by_arm = [arms.codes == arm for arm in range(len(arms))]
        # An arm in which no one was censored is known for as long as the trial ran.
        ends = np.array([time.max() if event[rows].all() else time[rows].max() for rows in by_arm])
        followed = _round_down(min(np.quantile(time[rows], 0.9, method="lower") for rows in by_arm))
        advice = f"Up to horizon={followed:g}, a tenth of every arm is still followed."
        if horizon is None:
            raise InputError(
                "family='survival' needs horizon=, since the effect is on mean survival time up "
                "to then. Choose a time that matters, in the units of the data, of at most "
                f"{ends.min():g}. {advice}"
            )
        if horizon > ends.min():
            raise InputError(
                f"horizon={horizon:g} is past the follow-up of the arm "
                f"{listing(arms.labels[[ends.argmin()]])}, which ends at {ends.min():g}. Nothing "
                f"is known of survival after that. {advice}"
            )
        if not event[time < horizon].any():
            raise InputError(
                f"No unit has an event before horizon={horizon:g}, so there is no effect to "
                "estimate. Check that it is in the units of the times, which run to "
                f"{time.max():g}, and that events are coded 1 or True."
            )
        return replace(recorded, horizon=float(horizon))

    def unit_outcomes(self, recorded: Recorded, rows: Randomised) -> np.ndarray:
        return self.tabulate(recorded, rows, points=np.empty(0)).values[:, -1]

    def tabulate(self, recorded: Recorded, rows: Randomised, points: np.ndarray) -> Tabulated:
        time, event = recorded.y.T
        event_times, events = np.unique(time[event == 1], return_counts=True)
        # A tie at the first event shows that time is counted in steps, so that none can come
        # earlier.
        earliest = event_times[0] if events[0] > 1 else np.nextafter(0, 1)
        earliest_event = np.append(points < earliest, earliest)
        survivor = np.append(np.ones(len(points)), recorded.end)
        values = pseudo_values(recorded.y, rows, recorded.end, points)
        return Tabulated(
            values=values, unseen=np.stack([earliest_event, survivor]), unseen_units=2.0
        )

    def reading_notes(self, recorded: Recorded, rows: Randomised) -> list[Note]:
        time, event = recorded.y.T
        is_followed = time >= recorded.end
        is_censored = ~is_followed & (event == 0)
        notes = [
            restricted_mean(
                horizon=recorded.end,
                events=int(event[time <= recorded.end].sum()),
                censored=int(is_censored.sum()),
            )
        ]
        arms = rows.arms
        few = (np.bincount(arms.codes, is_followed) < _FEW_FOLLOWED) & (
            np.bincount(arms.codes, is_censored) > 0
        )
        if few.any():
            notes.append(
                few_followed(arms=arms.labels[few].astype(str).tolist(), fewer_than=_FEW_FOLLOWED)
            )
        if rows.site is not None:
            early = _ending_early(rows.site.codes, arms, time, is_censored)
            if len(early):
                notes.append(sites_end_early(sites=rows.site.labels[early].astype(str).tolist()))
        else:
            # Many small strata end early by chance, and share their arm's curve of censoring, which
            # makes up for it.
            is_large = np.bincount(rows.strata) >= ROWS_FOR_OWN_CURVE * len(arms)
            early_strata = is_large[_ending_early(rows.strata, arms, time, is_censored)].sum()
            if early_strata:
                notes.append(strata_end_early(count=int(early_strata)))
        return notes

    # The baseline

    def steps(self, y: np.ndarray) -> np.ndarray:
        """The ends of the pieces, from zero."""
        time, event = y.T
        pieces = int(np.clip(event.sum() // _EVENTS_IN_PIECE, 1, _MOST_PIECES))
        inner = np.quantile(time[event == 1], np.arange(1, pieces) / pieces, method="inverted_cdf")
        return np.unique(np.r_[0.0, inner, time.max()])

    def baseline_start(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        pooled = self._pooled_hazard(y)
        labels = np.array([f"to {end:.12g}" for end in self.steps(y)[1:]])
        return labels, pooled / _geometric_mean(pooled)

    def baseline(self, y: np.ndarray, parameters: Any) -> Any:
        widths = np.diff(self.steps(y))
        centring = np.eye(len(widths)) - 1 / len(widths)
        return np.exp(np.log(parameters) @ centring) * (
            _geometric_mean(self._pooled_hazard(y)) / widths
        )

    def baseline_prior(self, y: np.ndarray) -> Default:
        wide = Distribution("LogNormal", {"mu": 0.0, "sigma": 2.0})
        return (
            wide,
            "the baseline cumulative hazard of each interval, within a factor of 50 of the others",
        )

    def _pooled_hazard(self, y: np.ndarray) -> np.ndarray:
        """Summed over each piece, with half an event added."""
        steps = self.steps(y)
        piece, share = _place(y[:, 0], steps)
        pieces = len(steps) - 1
        passed_through = len(y) - np.bincount(piece, minlength=pieces).cumsum()
        return (np.bincount(piece, y[:, 1], pieces) + 0.5) / (
            passed_through + np.bincount(piece, share, pieces)
        )

    # Each row's distribution

    def log_likelihood(self, y: np.ndarray, weights: np.ndarray, fitted: Fitted) -> np.ndarray:
        time, event = y.T
        piece, _ = _place(time, fitted.steps)
        summed = fitted.baseline @ _exposure(time, fitted.steps).T
        return (
            event * (fitted.eta + np.log(fitted.baseline[..., piece])) - np.exp(fitted.eta) * summed
        )

    def replicate(
        self, weights: np.ndarray, fitted: Fitted, rng: np.random.Generator
    ) -> np.ndarray:
        raise NotApplicableError(
            "A survival fit has no model of when units are censored, so it can't replicate the "
            "trial. The effect and survival_curves() assume no shape; if the curves cross, "
            "hazards are not proportional."
        )

    def measure(self, y: np.ndarray) -> str:
        return "a density of events and a probability of censored times"

    # The compiled engine

    def kinds(self, y: np.ndarray) -> np.ndarray:
        """Each row's last piece, whether an event ended it, and the typical hazard of a piece."""
        piece, _ = _place(y[:, 0], self.steps(y))
        return np.column_stack(
            np.broadcast_arrays(piece, y[:, 1], _geometric_mean(self._pooled_hazard(y)))
        )

    def response(self, y: np.ndarray) -> np.ndarray:
        """The share of its last piece that each row was followed through."""
        return _place(y[:, 0], self.steps(y))[1]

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
        piece = int(statistics[0])
        event = statistics[1]
        product = 1.0
        before = 0.0
        for at in range(len(parameters)):
            product *= parameters[at]
            before += parameters[at] if at < piece else 0.0
        scale = statistics[2] * product ** (-1 / len(parameters))
        before *= scale
        last = scale * parameters[piece]

        log_likelihood = 0.0
        events = 0.0
        risk_before = 0.0
        risk_in_last = 0.0
        for row in range(len(eta)):
            risk = exp(eta[row])
            score[row] = event * count[row] - risk * (count[row] * before + total[row] * last)
            log_likelihood += event * count[row] * eta[row]
            events += event * count[row]
            risk_before += risk * count[row]
            risk_in_last += risk * total[row]
        expected = risk_before * before + risk_in_last * last

        slopes[piece] += events / parameters[piece] - risk_in_last * scale
        for at in range(len(parameters)):
            slopes[at] -= risk_before * scale if at < piece else 0.0
            # Each parameter raises the geometric mean, by which all are divided.
            slopes[at] -= (events - expected) / (len(parameters) * parameters[at])
        return log_likelihood + events * math.log(last) - expected

    # Bambi

    def bambi_family(self, y: np.ndarray) -> Any:
        return _bambi_family(self.steps(y))

    def bambi_response(
        self, name: str, y: np.ndarray, weights: np.ndarray, add: Callable[..., str]
    ) -> str:
        return f"c({add('time', y[:, 0])}, {add('event', y[:, 1])})"

    def information(self, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return weights * y[:, 1].mean()


def _ending_early(
    groups: np.ndarray, arms: Grouping, time: np.ndarray, is_censored: np.ndarray
) -> np.ndarray:
    """The codes of the groups in which some arm's longest time is censored before the horizon."""
    last_rows = pd.Series(time).groupby([groups, arms.codes]).idxmax().to_numpy()
    return np.unique(groups[last_rows[is_censored[last_rows]]])


def _read_events(outcome: Variable, frame: pd.DataFrame) -> np.ndarray:
    """One for an event and zero for censoring.

    No other coding is guessed: R's event is 2, but a survey's is 1.
    """
    time, status = outcome.members
    is_column = status.function is None
    codes: list[Any] = text_levels(column(frame, status.name)) if is_column else []
    if not codes:
        event = read_outcome(status, frame)
        codes = read_labels(pd.Series(event)).labels.tolist()
    if not set(codes) <= {0, 1}:
        cause = (
            f"must be 1 or True for an event and 0 or False for censoring, but has {listing(codes)}"
        )
    elif is_column and re.search(_NAMES_OF_NO_EVENT, status.name.casefold()):
        cause = "is named as if 1 meant that there was no event"
    else:
        return event
    choices = " or ".join(f"Surv({time.name}, {status.name} == {code!r})" for code in codes[:4])
    raise InputError(f"The event {status.name!r} {cause}. Say which value is the event: {choices}.")


def _refuse_blanks_for_censoring(outcome: Variable, time: np.ndarray, event: np.ndarray) -> None:
    """Taking such rows as missing would leave only the units that had the event, and
    bias every mean.
    """
    time_name, event_name = (member.name for member in outcome.members)
    has_time = ~np.isnan(time)
    is_censored = event == 0
    if (is_censored & has_time).any():
        return
    if is_censored.any():
        raise InputError(
            f"The time {time_name!r} is missing for all {is_censored.sum():,} units without an "
            "event. Give each the time at which its follow-up ended. If they were never followed, "
            f"set {event_name!r} to missing too."
        )
    is_blank = has_time & np.isnan(event)
    if is_blank.any():
        raise InputError(
            f"No unit is censored, and the event {event_name!r} is missing for {is_blank.sum():,} "
            "that have a time. If a blank means no event, fill it with 0. If nothing is known of "
            f"them, set {time_name!r} to missing too."
        )


def _round_down(value: float) -> float:
    """To two significant digits."""
    if value <= 0:
        return 0.0
    unit = 10.0 ** (math.floor(math.log10(value)) - 1)
    return math.floor(value / unit + 1e-9) * unit


def _geometric_mean(values: np.ndarray) -> float:
    return float(np.exp(np.log(values).mean()))


def _place(time: np.ndarray, steps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The piece in which each time falls, and how much of that piece has passed by then."""
    piece = np.searchsorted(steps[1:-1], time)
    return piece, (time - steps[piece]) / np.diff(steps)[piece]


def _exposure(time: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """The time spent in each piece, as (row, piece). The last piece never ends."""
    return np.clip(time[:, None] - steps[:-1], 0, np.append(np.diff(steps)[:-1], np.inf))


def _draw_times(
    risk: np.ndarray, hazard: np.ndarray, steps: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Uncensored times. `hazard` has one more axis than `risk`, of the pieces."""
    summed = np.append(np.diff(steps)[:-1], np.inf) * hazard
    before = np.cumsum(np.insert(summed[..., :-1], 0, 0, axis=-1), axis=-1)
    wanted = (rng.standard_exponential(risk.shape) / risk)[..., None]
    return (np.clip(wanted - before, 0, summed) / hazard).sum(axis=-1)


def _bambi_family(steps: np.ndarray) -> Any:
    """Bambi has no piecewise hazard.

    In this one, `mu` is the relative risk and `hazard` is the baseline's.
    """
    from bayesrct.distributions.quiet_bambi import bambi

    def observe(
        name: str, mu: Any, hazard: Any, observed: np.ndarray, dims: tuple[str, ...]
    ) -> Any:
        import pymc as pm

        time, event = observed.T
        piece, _ = _place(time, steps)

        def logp(_: Any, mu: Any, hazard: Any) -> Any:
            hazard = hazard.ravel()
            return event * np.log(mu * hazard[piece]) - mu * (_exposure(time, steps) @ hazard)

        def random(
            mu: np.ndarray, hazard: np.ndarray, rng: np.random.Generator, size: Any
        ) -> np.ndarray:
            return _draw_times(np.broadcast_to(mu, size), hazard, steps, rng)

        options = {"signature": "(),(k)->()", "observed": time, "dims": dims[:1]}
        return pm.CustomDist(name, mu, hazard, logp=logp, random=random, **options)

    def hazards(model: Any, posterior: xr.Dataset) -> np.ndarray:
        return posterior[model.parameters["hazard"].alias].to_numpy()

    class PiecewiseHazard(bambi.Family):
        SUPPORTED_LINKS: ClassVar = {"mu": ["log"], "hazard": ["identity"]}

        def posterior_predictive(
            self, model: Any, posterior: xr.Dataset, random_seed: Any, **_: Any
        ) -> xr.DataArray:
            hazard = hazards(model, posterior)[..., None, :]
            times = _draw_times(
                posterior["mu"].to_numpy(), hazard, steps, np.random.default_rng(random_seed)
            )
            return posterior["mu"].copy(data=times)

        def log_likelihood(
            self, model: Any, posterior: xr.Dataset, data: Any, **_: Any
        ) -> xr.DataArray:
            y = (
                model.response_term.data
                if data is None
                else model.response_term.evaluate_new_data(data)
            )
            eta = np.log(posterior["mu"].to_numpy())
            fitted = Fitted(
                eta=eta, sigma=np.ones(1), steps=steps, baseline=hazards(model, posterior)
            )
            return posterior["mu"].copy(data=FAMILY.log_likelihood(y, np.ones(len(y)), fitted))

    likelihood = bambi.Likelihood(
        "PiecewiseExponential", params=["mu", "hazard"], parent="mu", dist=observe
    )
    return PiecewiseHazard("piecewise_hazard", likelihood, {"mu": "log", "hazard": "identity"})


FAMILY = Survival()


@note
def restricted_mean(*, horizon: float, events: int, censored: int) -> str:
    return (
        f"The effect is on mean survival time up to {horizon:g}. By then {events:,} units had the "
        f"event, and {censored:,} were censored."
    )


@note
def few_followed(*, arms: list[str], fewer_than: int) -> str:
    return (
        f"FEW WERE FOLLOWED TO THE HORIZON: under {fewer_than} in the arm {listing(arms)}, where "
        "others were censored. The end of its curve rests on them, and the interval may be too "
        "narrow. Choose an earlier horizon."
    )


@note
def sites_end_early(*, sites: list[str]) -> str:
    return (
        f"In the site {listing(sites)}, an arm's follow-up ends before the horizon. From then on "
        "it is taken to have the hazard of that arm in all sites."
    )


@note
def strata_end_early(*, count: int) -> str:
    return (
        f"In {count:,} of the strata, an arm's follow-up ends before the horizon. From then on it "
        "is taken to have the hazard of that arm in all strata. If they differ, choose an earlier "
        "horizon."
    )
