"""Plots of who gains most: GATES, importance, CLAN and the gain from targeting."""

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from bayesrct.core.keywords import checks_keywords
from bayesrct.core.plot_style import COLOURS, GREY, axes, plain

_MARKERS = ("o", "s")


@checks_keywords
def plot_gates(gates: xr.Dataset, ate: xr.Dataset, ax: Axes | None = None) -> Axes:
    """Draw each group's effect and interval over the band of the average effect.

    Parameters
    ----------
    gates, ate
        What `result.hte.gates()` and `result.hte.ate()` return.
    ax
        The axes to draw on. By default, new ones.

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
    ax = axes(ax)
    n_groups = gates["group"].to_numpy().tolist().index("top-bottom")
    groups = gates.isel(group=slice(n_groups))
    x = np.arange(1, n_groups + 1)
    ax.axhspan(float(ate["lower"]), float(ate["upper"]), color=GREY, alpha=0.15, linewidth=0)
    ax.axhline(float(ate["estimate"]), color=GREY, linestyle="--", linewidth=1, label="Average effect, 95% interval")
    ax.vlines(x, groups["lower"], groups["upper"], color=COLOURS[0], linewidth=1.5)
    ax.plot(x, groups["estimate"], "o", color=COLOURS[0], label="Group's effect, 95% interval")
    if float(groups["lower"].min()) < 0 < float(groups["upper"].max()):
        ax.axhline(0, color="black", linewidth=0.6)
    ax.use_sticky_edges = False
    ax.set(
        xticks=x[:: n_groups // 20 + 1],
        xlim=(0.5, n_groups + 0.5),
        xlabel=f"Group by predicted effect on {plain(gates.attrs['ranked_by'])} (1 = lowest)",
        ylabel=f"Effect on {plain(gates.attrs['outcome'])}",
    )
    _legend_in_own_room(ax, ncols=2)
    return ax


@checks_keywords
def plot_importance(importance: xr.DataArray, ax: Axes | None = None) -> Axes:
    """Draw each covariate's share of the splits.

    Parameters
    ----------
    importance
        What `result.hte.importance()` returns, or its first few.
    ax
        The axes to draw on. By default, new ones.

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
    ax = _axes_of_rows(ax, importance["covariate"].to_numpy(), inches_a_row=0.25)
    y = np.arange(len(importance))
    selected = importance["selected"].to_numpy()
    ax.barh(y[selected], importance[selected], height=0.7, color=COLOURS[0], label="In the final forest")
    if not selected.all():
        ax.barh(y[~selected], importance[~selected], height=0.7, color=GREY, alpha=0.5, label="In the pilot only")
        ax.legend(frameon=False, loc="lower right")
    ax.xaxis.set_major_formatter(_as_percentage)
    ax.set_xlabel("Share of splits, weighted by depth")
    return ax


@checks_keywords
def plot_clan(clan: xr.Dataset, ax: Axes | None = None) -> Axes:
    """Draw how the top and bottom groups differ.

    Parameters
    ----------
    clan
        What `result.hte.clan()` or `result.hte.trade_off()` returns.
    ax
        The axes to draw on. By default, new ones.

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
    if "outcome" not in clan.dims:
        clan = clan.assign(found="warning" not in clan.attrs).expand_dims(outcome=[clan.attrs["outcome"]])
    n_outcomes = clan.sizes["outcome"]
    ax = _axes_of_rows(ax, clan["covariate"].to_numpy(), inches_a_row=0.2 + 0.07 * n_outcomes)
    ax.axvline(0, color="black", linewidth=0.6)
    for at in range(n_outcomes):
        table = clan.isel(outcome=at)
        in_sds = table[["estimate", "lower", "upper"]] / table["sd"]
        y = np.arange(clan.sizes["covariate"]) + 0.3 * (at - (n_outcomes - 1) / 2)
        colour = COLOURS[at]
        face = colour
        label = plain(table["outcome"].item())
        if not table["found"]:
            face = "white"
            label += " (no heterogeneity detected: don't interpret)"
        ax.hlines(y, in_sds["lower"], in_sds["upper"], color=colour, linewidth=1.5)
        ax.plot(in_sds["estimate"], y, _MARKERS[at], color=colour, markerfacecolor=face, markersize=5, label=label)
    ax.grid(axis="y", color=GREY, alpha=0.15)
    ax.set_xlabel("Top group less bottom group, in SDs (95% interval)")
    ncols = n_outcomes if clan["found"].all() else 1
    ax.legend(frameon=False, loc="lower left", bbox_to_anchor=(0, 1), ncols=ncols, borderaxespad=0, fontsize="small")
    return ax


@checks_keywords
def plot_targeting(targeting: xr.Dataset, ax: Axes | None = None) -> Axes:
    """Draw the gain from treating each top share, beside treating at random and treating everyone.

    Parameters
    ----------
    targeting
        What `result.hte.targeting()` returns.
    ax
        The axes to draw on. Pass those of an earlier plot, of the same costs, to compare two rankings.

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
    >>> ax = rct.plots.plot_targeting(forest.hte.targeting(cost=2.5, rule="savings", lowest_first=True), ax=ax)
    >>> ax.get_legend().get_texts()[-1].get_text()
    'By savings, lowest first, 95% band'
    """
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
    label = f"By {plain(targeting.attrs['ranked_by'])}, {100 * targeting.attrs['level']:g}% band"
    ax.fill_between(targeting["treated"], targeting["lower"], targeting["upper"], color=colour, alpha=0.15, linewidth=0)
    ax.plot(targeting["treated"], targeting["gain"], color=colour, label=label)
    ax.xaxis.set_major_formatter(_as_percentage)
    ax.set(xlabel="Share treated", ylabel="Net gain for each member of the population")
    ax.legend(frameon=False, loc="best", fontsize="small")
    return ax


def _axes_of_rows(ax: Axes | None, labels: np.ndarray, *, inches_a_row: float) -> Axes:
    ax = axes(ax, height=1.2 + inches_a_row * len(labels))
    ax.set_yticks(np.arange(len(labels)), [plain(label) for label in labels])
    ax.set_ylim(len(labels) - 0.4, -0.6)
    ax.tick_params(axis="y", length=0)
    return ax


def _legend_in_own_room(ax: Axes, *, ncols: int) -> None:
    """Inside the axes: above them it would cover a title, or the axis's multiplier such as 1e6."""
    low, high = ax.get_ylim()
    ax.set_ylim(low, high + 0.1 * (high - low))
    ax.legend(frameon=False, loc="upper left", ncols=ncols, fontsize="small")


def _as_percentage(share: float, position: float) -> str:
    return f"{100 * share:g}%"
