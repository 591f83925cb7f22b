"""Plots of the coefficients under a ridge."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from bayesrct.core.errors import InputError, NotApplicableError, listing
from bayesrct.core.keywords import checks_keywords
from bayesrct.core.plot_style import COLOURS, GREY, axes, plain
from bayesrct.plots.common import Fits, legend_above, named_fits, nth_colour, nth_marker, offset_in_row, row_axes


@checks_keywords
def plot_ridge(fits: Fits, ax: Axes | None = None, *, parameter: str = "effect") -> Axes:
    """Draw the sizes of the ridge coefficients' posterior means, largest first.

    Parameters
    ----------
    fits : DataTree, or dict of them by name
        Each covariate has a bar for each fit.
    ax : Axes, optional
        Where to draw. By default, in a new figure.
    parameter : str
        As in the rows of `fit.rct.ridge_coefficients`.

    Returns
    -------
    Axes
        The bars show no uncertainty: read their order beside the SDs of `fit.rct.ridge_coefficients`.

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
    means = {name: _rows_of(fit.rct.ridge_coefficients(), parameter)["mean"] for name, fit in named_fits(fits).items()}
    sizes = pd.DataFrame(means).abs()
    largest_first = sizes.mean(axis=1).sort_values(ascending=False).index
    sizes = sizes.loc[largest_first]
    xlabel = f"Size of the coefficient on the {parameter.replace('_', ' ')}, per SD of the covariate"
    ax = row_axes(ax, list(sizes.index), plain(xlabel), row_height=0.25 + 0.07 * len(means))
    for n, (name, values) in enumerate(sizes.items()):
        y = np.arange(len(sizes)) + offset_in_row(n, len(means), height=0.8)
        ax.barh(y, values, height=0.8 / len(means), color=nth_colour(n), label=plain(name))
    if len(means) > 1:
        legend_above(ax)
    return ax


@checks_keywords
def plot_ridge_path(path: pd.DataFrame, ax: Axes | None = None, *, parameter: str = "effect") -> Axes:
    """Draw each coefficient's posterior mean against the ridge's scale.

    Parameters
    ----------
    path : DataFrame
        From `fit.rct.ridge_path`.
    ax : Axes, optional
        Where to draw. By default, in a new figure.
    parameter : str
        As in the rows of `path`.

    Returns
    -------
    Axes
        Where lines cross, the covariates' order rests on the scale. Past the first 14 they are grey.

    Examples
    --------
    >>> sites = rct.datasets.microcredit_estimates("profit").merge(rct.datasets.microcredit_sites())
    >>> fit = rct.meta("estimate ~ ridge(apr, loan_size, scale=1) + (1|site)", sites, seed=1)
    >>> rct.plots.plot_ridge_path(fit.rct.ridge_path([0.1, 3])).get_xlabel()
    'Scale of the ridge'
    """
    if not isinstance(path, pd.DataFrame) or path.columns.name != "scale":
        raise InputError("plot_ridge_path draws the result of fit.rct.ridge_path.")
    means = _rows_of(path, parameter).sort_index(axis=1)
    ax = axes(ax)
    for n, (name, values) in enumerate(means.iterrows()):
        ax.plot(means.columns, values, **_line_style(n, name))
    ax.axhline(0, color=GREY, linewidth=0.8, zorder=0)
    ax.set(xscale="log", xlabel="Scale of the ridge", ylabel="Posterior mean, per SD of the covariate")
    ax.set_xticks(means.columns, [f"{scale:.3g}" for scale in means.columns])
    ax.minorticks_off()
    ax.legend(frameon=False, loc="center left", bbox_to_anchor=(1, 0.5))
    return ax


def _line_style(n: int, name: object) -> dict[str, Any]:
    """Each colour serves twice, solid and then dashed. Further lines are left out of the legend."""
    if n >= 2 * len(COLOURS):
        return {"color": GREY, "linewidth": 0.6}
    return {
        "color": nth_colour(n),
        "linestyle": "-" if n < len(COLOURS) else "--",
        "marker": nth_marker(n),
        "markersize": 4,
        "label": plain(name),
    }


def _rows_of(table: pd.DataFrame, parameter: str) -> pd.DataFrame:
    names = table.index.unique("parameter")
    if parameter not in names:
        raise NotApplicableError(f"No ridge acts on {parameter!r}. Set parameter= to {listing(names)}.")
    return pd.DataFrame(table.xs(parameter))
