"""Draw an elicited prior over the stones that it was fitted to."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from bayesrct.core.plot_style import COLOURS, GREY, Words, axes, finish
from bayesrct.distributions.mixture import Mixture
from bayesrct.elicitation.stones import Stones

_BAR_COLOUR = "#CFDFEC"


def draw_prior(
    prior: Mixture,
    *,
    stones: Stones | None,
    elicited: pd.Series | None,
    experts: Sequence[Mixture],
    cumulative: bool,
    ax: Axes | None,
) -> Axes:
    """Draw the densities over the stones, or the CDFs through the `elicited` points."""
    ax = axes(ax)
    x = _grid(prior, stones)

    def height(mixture: Mixture) -> np.ndarray:
        return mixture.cdf(x) if cumulative else mixture.pdf(x)

    if stones is not None and not cumulative:
        _draw_bars(ax, stones)
    label = "Each expert"
    for expert in experts:
        ax.plot(x, height(expert), color=GREY, linewidth=0.6, alpha=0.6, label=label)
        label = ""
    ax.plot(x, height(prior), color=COLOURS[0], linewidth=2, label=_family_name(prior))
    if elicited is not None and cumulative:
        ax.plot(elicited.index, elicited, "o", color=COLOURS[1], markersize=4.5, label="Elicited")

    ax.set(xlabel="Elicited quantity", ylabel="Cumulative probability" if cumulative else "Density")
    ax.set_ylim(bottom=0)
    return finish(ax, Words())


def _grid(prior: Mixture, stones: Stones | None) -> np.ndarray:
    """Points that span the prior and the bars, and are closest where the prior has most weight."""
    span = prior.ppf([0.002, 0.998])
    if stones is not None:
        span = np.concatenate([span, _bar_edges(stones)])
    even = np.linspace(span.min(), span.max(), 400)
    return np.union1d(even, prior.ppf(np.linspace(0.01, 0.99, 200)))


def _bar_edges(stones: Stones) -> np.ndarray:
    """The bins' edges, with an open bin twice as wide as its neighbour."""
    edges = stones.edges
    lower_tail, upper_tail = stones.tails
    if np.isinf(stones.lower).any():
        edges = np.insert(edges, 0, edges[0] - 2 * lower_tail)
    if np.isinf(stones.upper).any():
        edges = np.append(edges, edges[-1] + 2 * upper_tail)
    return edges


def _draw_bars(ax: Axes, stones: Stones) -> None:
    edges = _bar_edges(stones)
    left = edges[:-1]
    width = np.diff(edges)
    share = np.diff(stones.cdf(edges[1:-1]), prepend=0, append=1)
    is_closed = (left >= stones.edges[0]) & (edges[1:] <= stones.edges[-1])
    for bins, label, hatch in [(is_closed, "Pooled stones", ""), (~is_closed, "Open bin", "////")]:
        if bins.any():
            ax.bar(
                left[bins],
                height=share[bins] / width[bins],
                width=width[bins],
                align="edge",
                color=_BAR_COLOUR,
                edgecolor="white",
                hatch=hatch,
                label=label,
            )


def _family_name(prior: Mixture) -> str:
    component = "skew-normal" if prior.alpha.any() else "normal"
    if len(prior.w) == 1:
        return component.capitalize()
    return f"Mixture of {len(prior.w)} {component}s"
