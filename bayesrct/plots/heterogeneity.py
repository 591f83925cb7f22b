"""Plots of who gains most: GATES, importance and CLAN."""

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from bayesrct.core.keywords import checks_keywords
from bayesrct.plots.style import COLOURS, GREY, axes, plain


@checks_keywords
def plot_gates(gates: xr.Dataset, ate: xr.Dataset, ax: Axes | None = None) -> Axes:
    """Draw each group's effect and interval over the band of the average effect."""
    ax = axes(ax)
    groups = gates.isel(group=slice(list(gates["group"].values).index("top-bottom")))
    x = np.arange(1, groups.sizes["group"] + 1)
    ax.axhspan(float(ate["lower"]), float(ate["upper"]), color=GREY, alpha=0.15, linewidth=0)
    ax.axhline(float(ate["estimate"]), color=GREY, linestyle="--", linewidth=1, label="Average effect, 95% interval")
    ax.vlines(x, groups["lower"], groups["upper"], color=COLOURS[0], linewidth=1.5)
    ax.plot(x, groups["estimate"], "o", color=COLOURS[0], label="Group's effect, 95% interval")
    if float(groups["lower"].min()) < 0 < float(groups["upper"].max()):
        ax.axhline(0, color="black", linewidth=0.6)
    ax.use_sticky_edges = False
    ax.set(
        xticks=x[:: len(x) // 20 + 1],
        xlim=(0.5, len(x) + 0.5),
        xlabel=f"Group by predicted effect on {plain(gates.attrs['ranked_by'])} (1 = lowest)",
        ylabel=f"Effect on {plain(gates.attrs['outcome'])}",
    )
    # Inside the axes, in room of its own: above them it would cover a title, or the axis's multiplier such as 1e6.
    low, high = ax.get_ylim()
    ax.set_ylim(low, high + 0.1 * (high - low))
    ax.legend(frameon=False, loc="upper left", ncols=2, fontsize="small")
    return ax


@checks_keywords
def plot_importance(importance: xr.DataArray, ax: Axes | None = None) -> Axes:
    """Draw each covariate's share of the splits, in grey if the pilot forest did not keep it."""
    ax = _rows(ax, importance["covariate"].values, 0.25)
    y, selected = np.arange(len(importance)), importance["selected"].values
    ax.barh(y[selected], importance[selected], height=0.7, color=COLOURS[0], label="In the final forest")
    if not selected.all():
        ax.barh(y[~selected], importance[~selected], height=0.7, color=GREY, alpha=0.5, label="In the pilot only")
        ax.legend(frameon=False, loc="lower right")
    ax.xaxis.set_major_formatter(lambda share, _: f"{100 * share:g}%")
    ax.set_xlabel("Share of splits, weighted by depth")
    return ax


@checks_keywords
def plot_clan(clan: xr.Dataset, ax: Axes | None = None) -> Axes:
    """Draw a `clan` or `trade_off` table's differences in SDs, hollow where no heterogeneity was found."""
    if "outcome" not in clan.dims:
        clan = clan.assign(found="warning" not in clan.attrs).expand_dims(outcome=[clan.attrs["outcome"]])
    n_outcomes = clan.sizes["outcome"]
    ax = _rows(ax, clan["covariate"].values, 0.2 + 0.07 * n_outcomes)
    ax.axvline(0, color="black", linewidth=0.6)
    for k in range(n_outcomes):
        table = clan.isel(outcome=k)
        estimate, lower, upper = (table[name] / table["sd"] for name in ("estimate", "lower", "upper"))
        y, found = np.arange(len(estimate)) + 0.3 * (k - (n_outcomes - 1) / 2), bool(table["found"])
        label = plain(table["outcome"].item()) + ("" if found else " (no heterogeneity detected: don't interpret)")
        ax.hlines(y, lower, upper, color=COLOURS[k], linewidth=1.5)
        face = COLOURS[k] if found else "white"
        ax.plot(estimate, y, "os"[k], color=COLOURS[k], markerfacecolor=face, markersize=5, label=label)
    ax.grid(axis="y", color=GREY, alpha=0.15)
    ax.set_xlabel("Top group less bottom group, in SDs (95% interval)")
    columns = n_outcomes if clan["found"].all() else 1
    ax.legend(frameon=False, loc="lower left", bbox_to_anchor=(0, 1), ncols=columns, borderaxespad=0, fontsize="small")
    return ax


def _rows(ax: Axes | None, labels: np.ndarray, inches_a_row: float) -> Axes:
    ax = axes(ax, height=1.2 + inches_a_row * len(labels))
    ax.set_yticks(np.arange(len(labels)), [plain(label) for label in labels])
    ax.set_ylim(len(labels) - 0.4, -0.6)
    ax.tick_params(axis="y", length=0)
    return ax
