"""Plots of priors: stones with their fit, and priors against what then happened."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from bayesrct.core.keywords import checks_keywords
from bayesrct.errors import InputError
from bayesrct.plots.style import COLOURS, GREY, axes, plain
from bayesrct.priors.derived import check_realised
from bayesrct.priors.elicited import ElicitedPrior
from bayesrct.priors.stones import Stones


@checks_keywords
def plot_stones(
    prior: ElicitedPrior, ax: Axes | None = None, *, cumulative: bool = False, experts: bool = False
) -> Axes:
    """Draw a group's pooled stones and the prior fitted to them.

    A bar's area is its share of the stones; an open bin is hatched, and drawn twice as wide as its neighbour.
    `cumulative` shows the CDFs, on which the fit is judged, and `experts` adds each expert's own prior.
    """
    if not isinstance(prior, ElicitedPrior):
        raise InputError(f"plot_stones draws one elicited prior, not a {type(prior).__name__}. Pick one group's.")
    ax = axes(ax)
    ends = prior.ppf([0.002, 0.998])
    if prior.stones is not None:
        edges = _bar_edges(prior.stones)
        ends = np.r_[ends, edges]
        if not cumulative:
            _bars(ax, prior.stones, edges)
    x = np.union1d(np.linspace(ends.min(), ends.max(), 400), prior.ppf(np.linspace(0.01, 0.99, 200)))
    for at, own in enumerate(prior.experts.values() if experts else ()):
        y = own.cdf(x) if cumulative else own.pdf(x)
        ax.plot(x, y, color=GREY, linewidth=0.6, alpha=0.6, label="" if at else "Each expert")
    ax.plot(x, prior.cdf(x) if cumulative else prior.pdf(x), color=COLOURS[0], linewidth=2, label=_family(prior))
    if cumulative and prior.elicited is not None:
        ax.plot(prior.elicited.index, prior.elicited, "o", color=COLOURS[1], markersize=4.5, label="Elicited")
    ax.set(xlabel="Elicited quantity", ylabel="Cumulative probability" if cumulative else "Density")
    ax.set_ylim(bottom=0)
    ax.legend(frameon=False, ncols=2 + (not experts), loc="lower center", bbox_to_anchor=(0.5, 1), borderaxespad=0)
    return ax


@checks_keywords
def plot_realised(priors: Any, realised: float, ax: Axes | None = None) -> Axes:
    """Draw each prior's median and 95% interval against the value that came about (Iacovone et al., Figure 1)."""
    check = check_realised(priors, realised)
    rows = np.arange(check.sizes["prior"])
    ax = axes(ax, height=1.4 + 0.4 * len(rows))
    ax.hlines(rows, check["lower"], check["upper"], color=COLOURS[0], linewidth=2)
    ax.plot(check["median"], rows, "o", color=COLOURS[0])
    ax.axvline(realised, color=COLOURS[1], linestyle="--")
    ax.text(
        realised, 1.01, f"Realised: {realised:g}", color=COLOURS[1], ha="center", transform=ax.get_xaxis_transform()
    )
    ax.set_yticks(rows, [plain(name) for name in check["prior"].to_numpy()])
    ax.set(ylim=(len(rows) - 0.5, -0.5), xlabel="Prior median and 95% interval")
    return ax


def _bar_edges(stones: Stones) -> np.ndarray:
    edges, (below, above) = stones.edges, stones.tails
    first = [edges[0] - 2 * below] if np.isinf(stones.lower).any() else []
    last = [edges[-1] + 2 * above] if np.isinf(stones.upper).any() else []
    return np.r_[first, edges, last]


def _bars(ax: Axes, stones: Stones, edges: np.ndarray) -> None:
    share, width = np.diff(np.r_[0, stones.cdf(edges[1:-1]), 1]), np.diff(edges)
    closed = (edges[:-1] >= stones.edges[0]) & (edges[1:] <= stones.edges[-1])
    for which, label, hatch in ((closed, "Pooled stones", ""), (~closed, "Open bin", "////")):
        if which.any():
            style: dict[str, Any] = {"color": "#CFDFEC", "edgecolor": "white", "hatch": hatch, "label": label}
            ax.bar(edges[:-1][which], (share / width)[which], width[which], align="edge", **style)


def _family(prior: ElicitedPrior) -> str:
    if len(prior.w) > 1:
        return f"Mixture of {len(prior.w)} {'skew-' * bool(prior.alpha.any())}normals"
    return "Skew-normal" if prior.alpha.any() else "Normal"
