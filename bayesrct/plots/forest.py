"""The forest plot of a trial's sites, or of a review's studies."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib import rcParams
from matplotlib.axes import Axes

from bayesrct.core.keywords import checks_keywords
from bayesrct.core.plot_style import GREY, Words, finish, row_axes
from bayesrct.core.words import Labels
from bayesrct.models.specification import TrialSpecification, ratio_of
from bayesrct.plots.common import (
    DATA,
    INTERVALS,
    POSTERIOR,
    Intervals,
    OneArm,
    effect_on,
    label_as_ratios,
)
from bayesrct.posterior.fit import Fit

# How far each of two intervals stands from the middle of their row.
_APART = 0.21
_POINTS_BETWEEN_COLUMNS = 8
_FIGURES = ("mean", "lower", "upper")
# A cell of a column of figures: its height, text and colour.
Cell = tuple[float, str, str]


@checks_keywords
def plot_sites(
    fit: xr.DataTree,
    ax: Axes | None = None,
    *,
    arm: object = None,
    figures: bool = True,
    labels: Labels | None = None,
    units: str | None = None,
) -> Axes:
    """Draw a forest plot: each site's own estimate against its partially pooled one.

    Parameters
    ----------
    fit : DataTree
        Of several sites or studies.
    ax : Axes, optional
        Where to draw. By default, in a new figure.
    arm : optional
        With several treated arms, the one to draw.
    figures : bool
        Print each site's N, and each mean with its 95% interval, beside the plot.
    labels, units : optional
        What to show for any name, as a dict; and the outcome's units, as text.

    Returns
    -------
    Axes
        Thick lines are 50% intervals, and thin ones 95%. Beneath the sites stand the average effect
        and a new site's.
        N counts the units analysed in this arm and the control; reported estimates have none. A
        site's own interval ends in an arrow if it would dwarf the rest. A review of ratios has
        ratios on its axis and in its figures.

    References
    ----------
    Meager, "Understanding the impact of microcredit expansions", Figures 3 and 4.

    Examples
    --------
    >>> fit = rct.meta("estimate ~ 1 + (1|school)", rct.datasets.eight_schools(), seed=1)
    >>> ax = rct.plots.plot_sites(fit)
    >>> [label.get_text() for label in ax.get_yticklabels()][-3:]
    ['H', 'Average', 'New site']
    """
    words = Words(labels, units)
    whole = Fit.whole(fit)
    of_arm = OneArm(fit, arm)
    site_effects = of_arm(fit.rct.site_effects())
    sites = site_effects["site"].to_numpy()
    count = len(sites)
    own = Intervals(
        inner=of_arm(fit.rct.own_estimates(prob=0.5)),
        outer=of_arm(fit.rct.own_estimates(prob=0.95)),
    )
    own = Intervals(*(interval.sel(site=sites) for interval in own))
    series = [
        (own, np.arange(count) - _APART, DATA, "s", "Own estimate"),
        (
            Intervals.of_draws(site_effects),
            np.arange(count) + _APART,
            POSTERIOR,
            "o",
            "Partial pooling",
        ),
        (Intervals.of_draws(of_arm(fit.rct.effect())), np.array([count]), "black", "D", ""),
        (Intervals.of_draws(of_arm(fit.rct.new_site())), np.array([count + 1]), "black", "D", ""),
    ]

    rows = [words.name(name) for name in (*sites, "Average", "New site")]
    ax = row_axes(ax, rows, effect_on(whole, words) + INTERVALS, width=7.2 if figures else 6.4)
    for intervals, y, colour, marker, label in series:
        intervals.draw(ax, y, colour=colour, marker=marker, label=label)
    ax.axhline(count - 0.5, color=GREY, linewidth=0.5)

    in_view = [np.zeros(1), own.outer["mean"].fillna(0).to_numpy()]
    for posterior, *_ in series[1:]:
        in_view += [posterior.outer["lower"].to_numpy(), posterior.outer["upper"].to_numpy()]
    points = np.hstack(in_view)
    margin = np.ptp(points) / 2
    ax.set_xlim(*np.clip(ax.get_xlim(), points.min() - margin, points.max() + margin))
    for end, limit, arrow in zip(("lower", "upper"), ax.get_xlim(), "<>", strict=True):
        runs_off = (own.outer[end] < limit if end == "lower" else own.outer[end] > limit).to_numpy()
        for row in np.flatnonzero(runs_off):
            ax.plot(limit, row - _APART, arrow, color=DATA, markersize=5.5, clip_on=False)
    ratio = ratio_of(whole.spec)
    if ratio is not None:
        label_as_ratios(ax, ratio, INTERVALS)

    if figures:
        columns = {}
        if isinstance(whole.spec, TrialSpecification):
            sizes = _units_by_site(whole, whole.one_arm(arm) + 1)[sites]
            columns["N"] = [
                (row, f"{n:,.0f}", "black") for row, n in enumerate([*sizes, sizes.sum()])
            ]
        heights = np.concatenate([y for _, y, *_ in series])
        colours = [colour for _, y, colour, *_ in series for _ in y]
        values = np.vstack(
            [np.column_stack([one.outer[name] for name in _FIGURES]) for one, *_ in series]
        )
        heading, texts = (
            ("Mean", _figures(values)) if ratio is None else ("Ratio", _figures(np.exp(values)))
        )
        columns[f"{heading} [95%]"] = list(zip(heights, texts, colours, strict=True))
        _print_columns(
            ax, {words.name(heading): cells for heading, cells in columns.items()}, len(rows)
        )
    return finish(ax, words)


def _units_by_site(fit: Fit, arm: int) -> pd.Series:
    """Those analysed in one arm and the control.

    A unit that was seen at several waves counts once.
    """
    sample = fit.spec.sample
    site = fit.site_term.group
    counts = sample.size * np.isin(sample.arms.codes, [0, arm])
    waves = sample.trial.analysed.waves
    if waves is not None and waves.unit is not None:
        counts = counts * ~pd.Index(waves.unit.codes).duplicated()
    return pd.Series(np.bincount(site.codes, counts), index=site.labels)


def _figures(rows: np.ndarray) -> list[str]:
    """Each mean with its interval: to a twentieth of the median margin of error, and to
    at least its own.
    """
    # A ratio's interval is lopsided, and its shorter side counts.
    margins = np.diff(np.sort(rows), axis=1).min(axis=1)
    has_margin = margins > 0
    typical = np.median(margins[has_margin]) if has_margin.any() else 1.0
    smallest = np.minimum(typical / 20, np.where(has_margin, margins, np.inf))
    texts = []
    for (mean, lower, upper), decimals in zip(
        rows, np.maximum(-np.floor(np.log10(smallest)), 0), strict=True
    ):
        digits = f"z,.{int(decimals)}f"
        interval = "" if np.isnan(lower) else f" [{lower:{digits}}, {upper:{digits}}]"
        texts.append(
            "" if np.isnan(mean) else f"{mean:{digits}}{interval}".replace("-", "\N{MINUS SIGN}")
        )
    return texts


def _print_columns(ax: Axes, columns: dict[str, Sequence[Cell]], rows: int) -> None:
    """Columns of text to the right of the axes.

    Their headings take a row of their own, so that a title stays clear.
    """
    ax.set_ylim(rows - 0.5, -1.1)
    points_a_pixel = 72 / ax.figure.dpi
    row_height = ax.bbox.height * points_a_pixel / (rows + 0.6)
    size = np.clip(1.8 * _APART * row_height, 5, 0.8 * rcParams["font.size"])
    place: dict[str, Any] = {
        "xycoords": ax.get_yaxis_transform(),
        "textcoords": "offset points",
        "ha": "right",
        "va": "center",
    }
    right = 0.0
    for heading, cells in columns.items():
        texts = []
        for y, text, colour in [(-0.85, heading, "black"), *cells]:
            texts.append(
                ax.annotate(
                    text, (1, y), (0, 0), color=colour, size=size, annotation_clip=False, **place
                )
            )
        texts[0].set_fontweight("bold")
        widest = max(one.get_window_extent().width for one in texts)
        right += _POINTS_BETWEEN_COLUMNS + points_a_pixel * widest
        for one in texts:
            one.set_position((right, 0))
