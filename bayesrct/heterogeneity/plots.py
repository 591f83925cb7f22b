"""Plots of who gains most: GATES, importance, CLAN and the gain from targeting."""

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from bayesrct.core.keywords import checks_keywords
from bayesrct.core.plot_style import COLOURS, GREY, Words, axes, finish, plain, row_axes
from bayesrct.core.words import Labels

_MARKERS = ("o", "s")


@checks_keywords
def plot_gates(
    gates: xr.Dataset,
    ate: xr.Dataset,
    ax: Axes | None = None,
    *,
    predictions: xr.DataArray | None = None,
    labels: Labels | None = None,
    units: str | None = None,
) -> Axes:
    """Draw each group's effect and interval over the band of the average effect.

    Parameters
    ----------
    gates, ate
        What `result.hte.gates()` and `result.hte.ate()` return.
    ax
        The axes to draw on. By default, new ones.
    predictions
        What `result.hte.cate()` returns, for a box plot of each group's predicted effects.
    labels, units : optional
        What to show for any name, as a dict; and the outcome's units, as text.

    Returns
    -------
    matplotlib.axes.Axes
        Points that climb from left to right mean that the prediction ranks units well.

    Examples
    --------
    >>> homes = rct.datasets.simulate_graduation(800, heterogeneity=3, seed=1)
    >>> quick = {"cluster": "branch", "n_trees": 50, "n_splits": 10, "seed": 1}
    >>> forest = rct.causal_forest("wealth ~ age + savings", homes, **quick)
    >>> rct.plots.plot_gates(forest.hte.gates(), forest.hte.ate()).get_ylabel()
    'Effect on wealth'
    """
    words = Words(labels, units)
    ax = axes(ax)
    n_groups = gates["group"].to_numpy().tolist().index("top-bottom")
    groups = gates.isel(group=slice(n_groups))
    x = np.arange(1, n_groups + 1)
    ax.axhspan(float(ate["lower"]), float(ate["upper"]), color=GREY, alpha=0.15, linewidth=0)
    ax.axhline(
        float(ate["estimate"]),
        color=GREY,
        linestyle="--",
        linewidth=1,
        label="Average effect, 95% interval",
    )
    if predictions is not None:
        _draw_boxes(ax, predictions.to_numpy(), x - 0.25)
    ax.vlines(x, groups["lower"], groups["upper"], color=COLOURS[0], linewidth=1.5)
    ax.plot(x, groups["estimate"], "o", color=COLOURS[0], label="Group's effect, 95% interval")
    if float(groups["lower"].min()) < 0 < float(groups["upper"].max()):
        ax.axhline(0, color="black", linewidth=0.6)
    ax.use_sticky_edges = False
    ax.set(
        xticks=x[:: n_groups // 20 + 1],
        xlim=(0.5, n_groups + 0.5),
        xlabel=f"Group by predicted effect on {words.name(gates.attrs['ranked_by'])} (1 = lowest)",
        ylabel=words.in_units(f"Effect on {words.name(gates.attrs['outcome'])}"),
    )
    return finish(ax, words)


@checks_keywords
def plot_importance(
    importance: xr.DataArray, ax: Axes | None = None, *, labels: Labels | None = None
) -> Axes:
    """Draw each covariate's share of the splits.

    Parameters
    ----------
    importance
        What `result.hte.importance()` returns, or its first few.
    ax
        The axes to draw on. By default, new ones.
    labels : dict, optional
        What to show for any name.

    Returns
    -------
    matplotlib.axes.Axes
        A bar for each covariate, in grey if the pilot forest did not keep it.

    Examples
    --------
    >>> homes = rct.datasets.simulate_graduation(800, heterogeneity=3, seed=1)
    >>> quick = {"cluster": "branch", "n_trees": 50, "n_splits": 10, "seed": 1}
    >>> forest = rct.causal_forest("wealth ~ age + savings", homes, **quick)
    >>> len(rct.plots.plot_importance(forest.hte.importance()).patches)
    2
    """
    words = Words(labels)
    rows = [words.term(name) for name in importance["covariate"].to_numpy()]
    ax = row_axes(ax, rows, "Share of splits, weighted by depth", row_height=0.25)
    y = np.arange(len(importance))
    selected = importance["selected"].to_numpy()
    ax.barh(
        y[selected], importance[selected], height=0.7, color=COLOURS[0], label="In the final forest"
    )
    if not selected.all():
        ax.barh(
            y[~selected],
            importance[~selected],
            height=0.7,
            color=GREY,
            alpha=0.5,
            label="In the pilot only",
        )
    ax.xaxis.set_major_formatter(_as_percentage)
    return finish(ax, words, legend=not selected.all())


@checks_keywords
def plot_clan(clan: xr.Dataset, ax: Axes | None = None, *, labels: Labels | None = None) -> Axes:
    """Draw how the top and bottom groups differ.

    Parameters
    ----------
    clan
        What `result.hte.clan()` or `result.hte.trade_off()` returns.
    ax
        The axes to draw on. By default, new ones.
    labels : dict, optional
        What to show for any name.

    Returns
    -------
    matplotlib.axes.Axes
        Each difference in SDs of its column. Points are hollow where no heterogeneity was found.

    Examples
    --------
    >>> homes = rct.datasets.simulate_graduation(800, heterogeneity=3, seed=1)
    >>> quick = {"cluster": "branch", "n_trees": 50, "n_splits": 10, "seed": 1}
    >>> forest = rct.causal_forest("wealth ~ age + savings", homes, **quick)
    >>> rct.plots.plot_clan(forest.hte.clan()).get_xlabel()
    'Top group less bottom group, in SDs (95% interval)'
    """
    words = Words(labels)
    if "outcome" not in clan.dims:
        is_found = "warning" not in clan.attrs
        clan = clan.assign(found=is_found).expand_dims(outcome=[clan.attrs["outcome"]])
    n_outcomes = clan.sizes["outcome"]
    rows = [words.term(name) for name in clan["covariate"].to_numpy()]
    xlabel = "Top group less bottom group, in SDs (95% interval)"
    ax = row_axes(ax, rows, xlabel, row_height=0.2 + 0.07 * n_outcomes)
    for at in range(n_outcomes):
        table = clan.isel(outcome=at)
        in_sds = table[["estimate", "lower", "upper"]] / table["sd"]
        y = np.arange(clan.sizes["covariate"]) + 0.3 * (at - (n_outcomes - 1) / 2)
        colour = COLOURS[at]
        face = colour
        label = words.name(table["outcome"].item())
        if not table["found"]:
            face = "white"
            label += " (no heterogeneity detected: don't interpret)"
        ax.hlines(y, in_sds["lower"], in_sds["upper"], color=colour, linewidth=1.5)
        ax.plot(
            in_sds["estimate"],
            y,
            _MARKERS[at],
            color=colour,
            markerfacecolor=face,
            markersize=5,
            label=label,
        )
    ax.grid(axis="y", color=GREY, alpha=0.15)
    return finish(ax, words)


@checks_keywords
def plot_targeting(
    targeting: xr.Dataset,
    ax: Axes | None = None,
    *,
    labels: Labels | None = None,
    units: str | None = None,
) -> Axes:
    """Draw the gain from treating each top share, beside treating at random and treating everyone.

    Parameters
    ----------
    targeting
        What `result.hte.targeting()` returns.
    ax
        The axes to draw on. Pass those of an earlier plot, of the same costs, to compare two
        rankings.
    labels, units : optional
        What to show for any name, as a dict; and the outcome's units, as text.

    Returns
    -------
    matplotlib.axes.Axes
        The further the curve bows above the dashed line, the more the ranking is worth.

    Examples
    --------
    >>> homes = rct.datasets.simulate_graduation(800, heterogeneity=3, seed=1)
    >>> quick = {"cluster": "branch", "n_trees": 50, "n_splits": 10, "seed": 1}
    >>> forest = rct.causal_forest("wealth ~ age + savings", homes, **quick)
    >>> ax = rct.plots.plot_targeting(forest.hte.targeting(cost=2.5))
    >>> ax = rct.plots.plot_targeting(
    ...     forest.hte.targeting(cost=2.5, rule="savings", lowest_first=True), ax=ax
    ... )
    >>> ax.get_legend().get_texts()[-1].get_text()
    'By savings, lowest first, 95% band'
    """
    words = Words(labels, units)
    ax = axes(ax)
    earlier_bands = len(ax.collections)
    if not earlier_bands:
        everyone = targeting["everyone"].item()
        ax.axhline(0, color="black", linewidth=0.6)
        # Straight, until a budget runs out.
        lottery = [np.append(0, targeting[name]) for name in ("treated", "at_random")]
        ax.plot(*lottery, color=GREY, linestyle="--", linewidth=1, label="At random")
        ax.plot(1, everyone, "s", color=GREY, label="Everyone", zorder=3)
    colour = COLOURS[earlier_bands % len(COLOURS)]
    ranked_by, comma, order = targeting.attrs["ranked_by"].partition(", ")
    label = (
        f"By {words.name(ranked_by)}{comma}{plain(order)}, {100 * targeting.attrs['level']:g}% band"
    )
    ax.fill_between(
        targeting["treated"],
        targeting["lower"],
        targeting["upper"],
        color=colour,
        alpha=0.15,
        linewidth=0,
    )
    ax.plot(targeting["treated"], targeting["gain"], color=colour, label=label)
    ax.xaxis.set_major_formatter(_as_percentage)
    ax.set(
        xlabel="Share treated", ylabel=words.in_units("Net gain for each member of the population")
    )
    return finish(ax, words)


def _draw_boxes(ax: Axes, predictions: np.ndarray, x: np.ndarray) -> None:
    """The quartiles and the range of the predictions, in as many groups of equal size
    as there are places `x`.
    """
    groups = np.array_split(np.sort(predictions[np.isfinite(predictions)]), len(x))
    lines = {"color": COLOURS[1]}
    ax.boxplot(
        groups,
        positions=x,
        widths=0.2,
        whis=(0, 100),
        manage_ticks=False,
        patch_artist=True,
        boxprops={"edgecolor": COLOURS[1], "facecolor": "white"},
        medianprops=lines,
        whiskerprops=lines,
        capprops=lines,
        label="Predicted effects: quartiles and range",
    )


def _as_percentage(share: float, position: float) -> str:
    return f"{100 * share:g}%"
