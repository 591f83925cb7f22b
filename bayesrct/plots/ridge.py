"""Plots of the coefficients under a ridge."""

from typing import Any

import pandas as pd
from matplotlib.axes import Axes

from bayesrct.core.errors import InputError, NotApplicableError, listing
from bayesrct.core.keywords import checks_keywords
from bayesrct.core.plot_style import COLOURS, GREY, Words, axes, finish, plain, row_axes
from bayesrct.core.words import Labels, quantity_words
from bayesrct.plots.common import (
    INTERVALS,
    Fits,
    Intervals,
    named_fits,
    nth_colour,
    nth_marker,
    offset_in_row,
)


@checks_keywords
def plot_ridge(
    fits: Fits,
    ax: Axes | None = None,
    *,
    parameter: str = "effect",
    labels: Labels | None = None,
    units: str | None = None,
) -> Axes:
    """Draw each ridge coefficient's posterior mean and intervals, from the largest in size down.

    Parameters
    ----------
    fits : DataTree, or dict of them by name
        Each covariate has a point for each fit.
    ax : Axes, optional
        Where to draw. By default, in a new figure.
    parameter : str
        As in the rows of `fit.rct.ridge_coefficients`.
    labels, units : optional
        What to show for any name, as a dict; and the outcome's units, as text.

    Returns
    -------
    Axes
        Thick lines are 50% intervals, and thin ones 95%. Where they dwarf the gaps between the
        means, the order of the covariates is no finding.

    References
    ----------
    Meager, "Understanding the impact of microcredit expansions", Figures 13 and 14.

    Examples
    --------
    >>> sites = rct.datasets.microcredit_estimates("profit").merge(rct.datasets.microcredit_sites())
    >>> fit = rct.meta("estimate ~ ridge(apr, loan_size, scale=1) + (1|site)", sites, seed=1)
    >>> sorted(label.get_text() for label in rct.plots.plot_ridge(fit).get_yticklabels())
    ['apr', 'loan_size']
    """
    words = Words(labels, units)
    intervals = {}
    for name, fit in named_fits(fits).items():
        inner, outer = (
            _rows_of(fit.rct.ridge_coefficients(prob), parameter).to_xarray()
            for prob in (0.5, 0.95)
        )
        intervals[name] = Intervals(inner, outer)
    sizes = pd.DataFrame(
        {name: one.inner["mean"].to_series() for name, one in intervals.items()}
    ).abs()
    covariates = sizes.mean(axis=1).sort_values(ascending=False).index

    rows = [words.term(covariate) for covariate in covariates]
    ax = row_axes(
        ax, rows, _per_sd(parameter, words) + INTERVALS, row_height=0.22 + 0.1 * len(intervals)
    )
    for n, (name, own) in enumerate(intervals.items()):
        offset = offset_in_row(n, len(intervals), height=0.75)
        y = covariates.get_indexer(own.inner.get_index("covariate")) + offset
        own.draw(ax, y, colour=nth_colour(n), marker=nth_marker(n), label=words.name(name))
    return finish(ax, words, legend=len(intervals) > 1)


@checks_keywords
def plot_ridge_path(
    path: pd.DataFrame,
    ax: Axes | None = None,
    *,
    parameter: str = "effect",
    labels: Labels | None = None,
    units: str | None = None,
) -> Axes:
    """Draw each coefficient's posterior mean against the ridge's scale.

    Parameters
    ----------
    path : DataFrame
        From `fit.rct.ridge_path`.
    ax : Axes, optional
        Where to draw. By default, in a new figure.
    parameter : str
        As in the rows of `path`.
    labels, units : optional
        What to show for any name, as a dict; and the outcome's units, as text.

    Returns
    -------
    Axes
        Where lines cross, the covariates' order rests on the scale. Past the first 14 they are
        grey.

    Examples
    --------
    >>> sites = rct.datasets.microcredit_estimates("profit").merge(rct.datasets.microcredit_sites())
    >>> fit = rct.meta("estimate ~ ridge(apr, loan_size, scale=1) + (1|site)", sites, seed=1)
    >>> rct.plots.plot_ridge_path(fit.rct.ridge_path([0.1, 3])).get_xlabel()
    'Scale of the ridge'
    """
    words = Words(labels, units)
    if not isinstance(path, pd.DataFrame) or path.columns.name != "scale":
        raise InputError("plot_ridge_path draws the result of fit.rct.ridge_path.")
    means = _rows_of(path, parameter).sort_index(axis=1)
    ax = axes(ax)
    for n, (name, values) in enumerate(means.iterrows()):
        ax.plot(means.columns, values, **_line_style(n, words.term(name)))
    ax.axhline(0, color=GREY, linewidth=0.8, zorder=0)
    ax.set(xscale="log", xlabel="Scale of the ridge", ylabel=_per_sd(parameter, words))
    ax.set_xticks(means.columns, [f"{scale:.3g}" for scale in means.columns])
    ax.minorticks_off()
    return finish(ax, words)


def _per_sd(parameter: str, words: Words) -> str:
    name = plain(quantity_words(parameter.replace("control_mean", "control mean"), words.labels))
    return words.in_units(f"{name}: change per SD of the covariate")


def _line_style(n: int, label: str) -> dict[str, Any]:
    """Each colour serves twice, solid and then dashed. Further lines are left out of the legend."""
    if n >= 2 * len(COLOURS):
        return {"color": GREY, "linewidth": 0.6}
    return {
        "color": nth_colour(n),
        "linestyle": "-" if n < len(COLOURS) else "--",
        "marker": nth_marker(n),
        "markersize": 4,
        "label": label,
    }


def _rows_of(table: pd.DataFrame, parameter: str) -> pd.DataFrame:
    names = table.index.unique("parameter")
    if parameter not in names:
        raise NotApplicableError(
            f"No ridge acts on {parameter!r}. Set parameter= to {listing(names)}."
        )
    return pd.DataFrame(table.xs(parameter))
