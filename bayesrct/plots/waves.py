"""The effect over time, and the arms' means."""

import itertools

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes

from bayesrct.core.errors import InputError
from bayesrct.core.keywords import checks_keywords
from bayesrct.core.plot_style import GREY, Words, axes, finish, plain
from bayesrct.core.words import Labels, read_labels
from bayesrct.estimands.intervals import posterior_interval
from bayesrct.estimands.over_time import exposure_effects
from bayesrct.estimands.waves import analysed_waves, wave_effects, wave_times
from bayesrct.plots.common import (
    arm_label,
    effect_on,
    nth_colour,
    nth_marker,
)
from bayesrct.posterior.fit import Fit


@checks_keywords
def plot_waves(
    fit: xr.DataTree,
    ax: Axes | None = None,
    *,
    prob: float = 0.95,
    labels: Labels | None = None,
    units: str | None = None,
) -> Axes:
    """Draw each arm's effect at each wave after the baseline, with its interval.

    Parameters
    ----------
    fit : DataTree
        Of long data, fitted with ``time=``.
    ax : Axes, optional
        Where to draw. By default, in a new figure.
    prob : float
        The probability of the intervals.
    labels, units : optional
        What to show for any name, as a dict; and the outcome's units, as text.

    Returns
    -------
    Axes
        Waves are spaced by their times. The intervals are each wave's own: for whether two waves
        differ, use `fit.rct.wave_differences`.

    Examples
    --------
    >>> firms = rct.datasets.simulate_colombia().firms.reset_index(names="id")
    >>> long = firms.melt(["id", "treat"], ["products_2019", "products_2020"], "year", "products")
    >>> fit = rct.fit("products ~ treat", long, unit="id", time="year", seed=1)
    >>> rct.plots.plot_waves(fit).get_xlabel()
    'year'
    """
    words = Words(labels, units)
    whole = Fit.whole(fit)
    effects = wave_effects(whole).rename(wave="time")
    name = analysed_waves(whole).wave.name
    return _plot_course(whole, effects, wave_times(whole).to_numpy(), name, axes(ax), prob, words)


@checks_keywords
def plot_exposure(
    fit: xr.DataTree,
    ax: Axes | None = None,
    *,
    prob: float = 0.95,
    labels: Labels | None = None,
    units: str | None = None,
) -> Axes:
    """Draw a rollout's effect after each number of periods of treatment, with its interval.

    Parameters
    ----------
    fit : DataTree
        Of a rollout, fitted with ``time=``.
    ax : Axes, optional
        Where to draw. By default, in a new figure.
    prob : float
        The probability of the intervals.
    labels, units : optional
        What to show for any name, as a dict; and the outcome's units, as text.

    Returns
    -------
    Axes
        Of `fit.rct.exposure_effects`.

    Examples
    --------
    >>> clinics = pd.DataFrame({"clinic": np.arange(120) // 5, "quarter": np.arange(120) % 5})
    >>> clinics["treat"] = clinics["quarter"] > clinics["clinic"] % 4
    >>> clinics["y"] = np.random.default_rng(1).normal(clinics["treat"])
    >>> fit = rct.fit("y ~ treat", clinics, cluster="clinic", time="quarter", seed=1)
    >>> rct.plots.plot_exposure(fit).get_xlabel()
    'Periods of treatment'
    """
    words = Words(labels, units)
    whole = Fit.whole(fit)
    effects = exposure_effects(whole).drop_vars("share").rename(exposure="time")
    return _plot_course(
        whole, effects, effects["time"].to_numpy(), "Periods of treatment", axes(ax), prob, words
    )


def _plot_course(
    fit: Fit,
    effects: xr.DataArray,
    times: np.ndarray,
    name: str,
    ax: Axes,
    prob: float,
    words: Words,
) -> Axes:
    """`effects` are along `time`, whose labels are placed at `times`."""
    found = posterior_interval(effects, prob)
    arms = fit.spec.effect_labels
    step = np.diff(times).min() if len(times) > 1 else 1.0
    for at, arm in enumerate(arms):
        own = found.isel(arm=at, missing_dims="ignore")
        x = times + 0.3 * step * (at - (len(arms) - 1) / 2) / len(arms)
        ax.vlines(x, own["lower"], own["upper"], color=nth_colour(at), linewidth=2)
        label = arm_label(fit.spec.arms.name, arm, words)
        ax.plot(
            x, own["mean"], color=nth_colour(at), marker=nth_marker(at), linewidth=1, label=label
        )
    ax.axhline(0, color=GREY, linewidth=0.8, zorder=0)
    _mark_waves(ax, times, found.get_index("time").rename(name), words)
    ax.set_ylabel(f"{effect_on(fit, words)}, with {prob:.0%} interval")
    return finish(ax, words, legend=len(arms) > 1)


@checks_keywords
def plot_wave_means(
    means: pd.DataFrame,
    ax: Axes | None = None,
    *,
    labels: Labels | None = None,
    units: str | None = None,
) -> Axes:
    """Draw each arm's mean outcome over time, from before the treatment.

    Parameters
    ----------
    means : Table
        From `rct.wave_means`.
    ax : Axes, optional
        Where to draw. By default, in a new figure.
    labels, units : optional
        What to show for any name, as a dict, beside the table's own; and the outcome's units, as
        text.

    Returns
    -------
    Axes
        The dotted line marks the baseline. Up to it the arms should move together. A treated arm's
        bars are two standard errors of its gap from the control, so a gap that they span may well
        be chance.

    References
    ----------
    Iacovone, McKenzie and Meager (2025), "Bayesian impact evaluation with informative priors",
    Figure 3 of the working paper.

    Examples
    --------
    >>> firms = rct.datasets.simulate_colombia().firms.reset_index()
    >>> years = {"products_lag1": 2018, "products_2019": 2019, "products_2020": 2020}
    >>> long = firms.rename(columns=years).melt(
    ...     ["firm", "treat"], list(years.values()), "year", "products"
    ... )
    >>> means = rct.wave_means("products", long, unit="firm", time="year", baseline=2018)
    >>> rct.plots.plot_wave_means(means).get_legend_handles_labels()[1]
    ['Control', 'Treated', 'Two standard errors of the gap', 'Baseline']
    """
    if not isinstance(means, pd.DataFrame) or "times" not in means.attrs:
        raise InputError("plot_wave_means draws the result of rct.wave_means.")
    words = Words(means.attrs["labels"] | read_labels(labels), units)
    times = np.array([means.attrs["times"][wave] for wave in means.index])
    control, *treated = means.attrs["arms"]
    suffixes = [""] if len(treated) == 1 else [f"[{arm}]" for arm in treated]
    columns = [
        "control_mean",
        *(f"mean{suffix}" if suffix else "treated_mean" for suffix in suffixes),
    ]
    usual = dict.fromkeys(["0", "False"], "Control") | dict.fromkeys(["1", "True"], "Treated")

    ax = axes(ax)
    for n, (arm, column) in enumerate(zip([control, *treated], columns, strict=True)):
        label = usual.get(arm, arm) if len(treated) == 1 and arm not in words.labels else arm
        colour, style = (nth_colour(n - 1), "-") if n else (GREY, "--")
        ax.plot(
            times,
            means[column],
            style,
            color=colour,
            marker=nth_marker(n),
            markersize=4.5,
            label=words.arm(label),
        )
    for n, (column, suffix) in enumerate(zip(columns[1:], suffixes, strict=True)):
        ends = [means[column] + side * means[f"se{suffix}"] for side in (-2, 2)]
        label = "" if n else "Two standard errors of the gap"
        ax.vlines(
            times, ends[0], ends[1], color=nth_colour(n), linewidth=2.5, alpha=0.3, label=label
        )
    if means.attrs["baseline_time"] is not None:
        ax.axvline(
            means.attrs["baseline_time"],
            color="black",
            linewidth=0.8,
            linestyle=":",
            label="Baseline",
        )
    _mark_waves(ax, times, means.index, words)
    ax.set_ylabel(words.in_units(f"Mean of {words.name(means.attrs['outcome'])}"))
    return finish(ax, words)


def _mark_waves(ax: Axes, times: np.ndarray, waves: pd.Index, words: Words) -> None:
    """A tick for each wave. Their labels slant if they would run into each other."""
    # A wave's number may be an arm's too, so it is labelled as in "year[1]".
    named = (
        waves.astype(str)
        if waves.dtype.kind == "O"
        else [f"{waves.name}[{wave}]" for wave in waves.astype(str)]
    )
    ticks = [
        plain(words.labels.get(name, wave))
        for name, wave in zip(named, waves.astype(str), strict=True)
    ]
    ax.set_xticks(times, ticks)
    ax.set_xlabel(words.name(waves.name))
    boxes = [label.get_window_extent().padded(2) for label in ax.get_xticklabels()]
    if any(left.overlaps(right) for left, right in itertools.pairwise(boxes)):
        ax.tick_params(axis="x", labelrotation=45)
        for label in ax.get_xticklabels():
            label.set(ha="right", rotation_mode="anchor")
