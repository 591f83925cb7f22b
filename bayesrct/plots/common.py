"""What the plots of fits share: their colours, rows of intervals, and reading `fits` and `arm=`."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.ticker import Locator, LogLocator, MaxNLocator

from bayesrct.core.errors import InputError, listing
from bayesrct.core.plot_style import COLOURS, Words
from bayesrct.estimands.intervals import posterior_interval
from bayesrct.models.specification import TrialSpecification, ratio_of
from bayesrct.posterior.fit import Fit
from bayesrct.posterior.record import has_outcomes

Fits = xr.DataTree | Mapping[Any, xr.DataTree]

POSTERIOR = COLOURS[0]
DATA = COLOURS[1]
PRIOR = COLOURS[5]
INTERVALS = ", with 50% and 95% intervals"
_MARKERS = "osD^vPX"


class Intervals(NamedTuple):
    """The 50% and 95% intervals of some quantities, each with `mean`, `lower` and `upper`."""

    inner: xr.Dataset
    outer: xr.Dataset

    @classmethod
    def of_draws(cls, draws: xr.DataArray) -> "Intervals":
        """The posterior's."""
        return cls(inner=posterior_interval(draws, 0.5), outer=posterior_interval(draws, 0.95))

    def draw(self, ax: Axes, y: Any, *, colour: str, marker: str, label: str = "") -> None:
        """A thick line, a thin one and a marker at the mean, at each height `y`."""
        for interval, width in ((self.inner, 3), (self.outer, 1.1)):
            ax.hlines(
                y,
                interval["lower"].to_numpy(),
                interval["upper"].to_numpy(),
                color=colour,
                linewidth=width,
            )
        ax.plot(self.inner["mean"].to_numpy(), y, marker, color=colour, markersize=5.5, label=label)


class OneArm:
    """Picks the treated arm that `arm=` names out of a fit's answers, by its label."""

    def __init__(self, tree: xr.DataTree, arm: object) -> None:
        fit = Fit(tree)
        self._label = fit.spec.effect_labels[fit.one_arm(arm)]

    def __call__[T: (xr.DataArray, xr.Dataset)](self, answer: T) -> T:
        return answer.sel(arm=self._label) if "arm" in answer.dims else answer


def nth_colour(n: int) -> str:
    """The palette's colours, in a cycle."""
    return COLOURS[n % len(COLOURS)]


def nth_marker(n: int) -> str:
    """Markers, in a cycle."""
    return _MARKERS[n % len(_MARKERS)]


def named_fits(fits: Fits) -> dict[Any, xr.DataTree]:
    """Fits by name. One alone is named by its outcome, and one of several is taken apart."""
    if isinstance(fits, xr.DataTree) and has_outcomes(fits):
        return {name: fits.rct.outcome(name) for name in Fit(fits).outcomes}
    if isinstance(fits, xr.DataTree):
        return {Fit(fits).spec.outcome: fits}
    by_name: dict[Any, Any] = dict(fits) if isinstance(fits, Mapping) else {}
    if not by_name or not all(isinstance(fit, xr.DataTree) for fit in by_name.values()):
        raise InputError(
            "Give a fit, or a dict of fits by name, such as {'profit': fit, 'revenues': other}."
        )
    return by_name


def read_of(of: str, drawn: Mapping[str, str]) -> str:
    """What `drawn` has for `of=`, which must be among those that a plot can draw."""
    if of not in drawn:
        raise InputError(f"of={of!r} is not one of {listing(drawn)}.")
    return drawn[of]


def effect_on(fit: Fit, words: Words, start: str = "Effect", end: str = "") -> str:
    """The title of an axis of effects.

    A column of estimates or of cells' means names no outcome, unless labelled.
    """
    spec = fit.spec
    if (ratio := ratio_of(spec)) is not None:
        return f"{start} (log {ratio})"
    is_named = spec.outcome in words.labels or (
        isinstance(spec, TrialSpecification) and not spec.is_of_cells
    )
    return words.in_units(
        f"{start} on {words.name(spec.outcome)}{end}" if is_named else f"{start}{end}"
    )


def arm_label(treatment: str, arm: object, words: Words) -> str:
    """An arm's name or label. A mere code is shown with its column, as in "treat = 1"."""
    if isinstance(arm, str) or str(arm) in words.labels:
        return words.arm(arm)
    return f"{words.name(treatment)} = {arm}"


def label_as_ratios(ax: Axes, name: str, end: str = "") -> None:
    """Mark an x axis of log ratios with round ratios. `name` is their kind."""
    limits = ax.get_xlim()
    low, high = np.exp(np.clip(limits, -100, 100))
    locator: Locator = MaxNLocator(6)
    if high > 5 * low:
        locator = LogLocator(subs=(1, 2, 5) if high < 500 * low else (1,), numticks=9)
    ratios = np.array([ratio for ratio in locator.tick_values(low, high) if low <= ratio <= high])
    ax.set_xticks(np.log(ratios), [f"{ratio:g}" for ratio in ratios])
    ax.set(xlim=limits, xlabel=f"{name.capitalize()} (log scale){end}")


def offset_in_row(n: int, count: int, height: float) -> float:
    """How far from a row's middle the nth of `count` series stands, when they share this height."""
    return height * ((n + 0.5) / count - 0.5)
