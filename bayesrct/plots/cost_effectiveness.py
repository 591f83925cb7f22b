"""The plots of a cost-effectiveness analysis."""

from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.ticker import MaxNLocator, StrMethodFormatter

from bayesrct.core.errors import InputError, listing
from bayesrct.core.keywords import checks_keywords
from bayesrct.core.plot_style import GREY, Words, axes, finish
from bayesrct.core.words import Labels
from bayesrct.decisions.cost_effectiveness import PRICE, plane
from bayesrct.distributions.arguments import number
from bayesrct.plots.common import nth_colour, nth_marker
from bayesrct.posterior.fit import Fit
from bayesrct.posterior.labels import with_draws_aligned
from bayesrct.posterior.tree import SAMPLE

_MOST_POINTS = 1000
_STYLES = ("-", "--", "-.")


@checks_keywords
def plot_plane(
    fit: xr.DataTree,
    cost: str,
    effect: str,
    ax: Axes | None = None,
    *,
    willingness_to_pay: float | None = None,
    of: str = "effect",
    extra_cost: Any = 0.0,
    lower_is_better: bool = False,
    discount: float | None = None,
    labels: Labels | None = None,
    units: str | None = None,
) -> Axes:
    """Draw the cost-effectiveness plane: each arm's draws against the control, and their mean.

    Parameters
    ----------
    fit : DataTree
        Of several outcomes.
    cost, effect, of, extra_cost, lower_is_better, discount
        As for `fit.rct.cost_effectiveness`.
    ax : Axes, optional
        Where to draw. By default, in a new figure.
    willingness_to_pay : float, optional
        The slope of a line to draw through the origin.
    labels, units : optional
        What to show for any name, as a dict; and the currency, as text.

    Returns
    -------
    Axes
        Draws below the line are cost-effective. Up to 1,000 of each arm's are drawn.

    Examples
    --------
    >>> firms = rct.datasets.simulate_colombia().firms
    >>> fit = rct.fit("c(value_2020, products_2020) ~ treat", firms, seed=1)
    >>> rct.plots.plot_plane(fit, cost="value_2020", effect="products_2020").get_xlabel()
    'Incremental effect on products_2020'
    """
    words = Words(labels, units)
    aligned = Fit(with_draws_aligned(fit))
    costs, effects = plane(aligned, cost, effect, of, extra_cost, lower_is_better, discount)
    arms = _by_arm(xr.Dataset({"cost": costs, "effect": effects}), words, SAMPLE)
    slope = None if willingness_to_pay is None else number(willingness_to_pay, PRICE, 0)

    ax = axes(ax)
    for n, (label, draws) in enumerate(arms):
        x, y = (draws[name].transpose(*SAMPLE).to_numpy().ravel() for name in ("effect", "cost"))
        shown = slice(None, None, -(-len(x) // _MOST_POINTS))
        ax.scatter(x[shown], y[shown], s=6, color=nth_colour(n), alpha=0.3, linewidths=0)
        style: dict[str, Any] = {"color": nth_colour(n), "markeredgecolor": "black", "ms": 8}
        ax.plot(x.mean(), y.mean(), nth_marker(n), label=label or "Mean", **style)
    ax.axhline(0, color=GREY, linewidth=0.8, zorder=0)
    ax.axvline(0, color=GREY, linewidth=0.8, zorder=0)
    if slope is not None:
        label = f"Willingness to pay of {slope:,.10g}"
        ax.axline((0, 0), slope=slope, color="black", linestyle="--", linewidth=1, label=label)
    start = "Reduction in" if lower_is_better else "Incremental effect on"
    ax.set(xlabel=f"{start} {words.name(effect)}", ylabel=words.in_units("Incremental cost"))
    ax.locator_params("x", nbins=5)
    _as_money(ax.yaxis)
    return finish(ax, words)


@checks_keywords
def plot_acceptability(
    result: xr.Dataset,
    ax: Axes | None = None,
    *,
    labels: Labels | None = None,
    units: str | None = None,
) -> Axes:
    """Draw the cost-effectiveness acceptability curve.

    Parameters
    ----------
    result : Dataset
        From `fit.rct.cost_effectiveness`.
    ax : Axes, optional
        Where to draw. By default, in a new figure.
    labels, units : optional
        What to show for any name, as a dict; and the currency, as text.

    Returns
    -------
    Axes
        With several arms, each curve is a choice's probability of being the best. Circles mark the
        frontier: the choice with the largest expected net benefit, which may not be the likeliest.

    Examples
    --------
    >>> firms = rct.datasets.simulate_colombia().firms
    >>> fit = rct.fit("c(value_2020, products_2020) ~ treat", firms, seed=1)
    >>> result = fit.rct.cost_effectiveness(cost="value_2020", effect="products_2020")
    >>> rct.plots.plot_acceptability(result).get_ylabel()
    'Probability of being cost-effective'
    """
    words = Words(labels, units)
    arms = _curves(result, words)
    has_arms = "arm" in result.dims
    price = result[PRICE]

    ax = axes(ax)
    for n, (label, own) in enumerate(arms):
        curve = own["prob_best" if has_arms else "prob_cost_effective"]
        ax.plot(price, curve, color=nth_colour(n), linestyle=_STYLES[n % 3], label=label)
    if has_arms:
        of_control = 1 - result["prob_best"].sum("arm")
        adopted = (result["prob_best"] * result["adopt"]).sum("arm")
        frontier = adopted.where(result["adopt"].any("arm"), of_control)
        ax.plot(price, of_control, color=GREY, linestyle=":", label="Control")
        ax.plot(price, frontier, "ko", fillstyle="none", markersize=4, label="Frontier")
    ax.set_ylim(-0.01, 1.01)
    ax.set_ylabel(f"Probability of being {'the best' if has_arms else 'cost-effective'}")
    return _finish(ax, result, words)


@checks_keywords
def plot_net_benefit(
    result: xr.Dataset,
    ax: Axes | None = None,
    *,
    labels: Labels | None = None,
    units: str | None = None,
) -> Axes:
    """Draw each arm's incremental net benefit and its interval, against the willingness to pay.

    Parameters
    ----------
    result : Dataset
        From `fit.rct.cost_effectiveness`.
    ax : Axes, optional
        Where to draw. By default, in a new figure.
    labels, units : optional
        What to show for any name, as a dict; and the currency, as text.

    Returns
    -------
    Axes
        A line crosses zero at the ICER, and its band does so at the ends of the ICER's interval.

    Examples
    --------
    >>> firms = rct.datasets.simulate_colombia().firms
    >>> fit = rct.fit("c(value_2020, products_2020) ~ treat", firms, seed=1)
    >>> result = fit.rct.cost_effectiveness(cost="value_2020", effect="products_2020")
    >>> rct.plots.plot_net_benefit(result, units="USD").get_ylabel()
    'Incremental net benefit (USD)'
    """
    words = Words(labels, units)
    arms = _curves(result, words)
    ax = axes(ax)
    for n, (label, own) in enumerate(arms):
        colour = nth_colour(n)
        ends = own["net_benefit_lower"], own["net_benefit_upper"]
        ax.fill_between(own[PRICE], *ends, color=colour, alpha=0.15, linewidth=0)
        ax.plot(own[PRICE], own["net_benefit"], color=colour, linestyle=_STYLES[n % 3], label=label)
    ax.axhline(0, color=GREY, linewidth=0.8, zorder=0)
    ax.set_ylabel(words.in_units("Incremental net benefit"))
    _as_money(ax.yaxis)
    return _finish(ax, result, words)


@checks_keywords
def plot_value_of_information(
    result: xr.Dataset,
    ax: Axes | None = None,
    *,
    labels: Labels | None = None,
    units: str | None = None,
) -> Axes:
    """Draw the expected value of perfect information, against the willingness to pay.

    Parameters
    ----------
    result : Dataset
        From `fit.rct.cost_effectiveness`.
    ax : Axes, optional
        Where to draw. By default, in a new figure.
    labels, units : optional
        What to show for any name, as a dict; and the currency, as text.

    Returns
    -------
    Axes
        Times the number of people whom the choice affects, it caps what further research is worth.

    Examples
    --------
    >>> firms = rct.datasets.simulate_colombia().firms
    >>> fit = rct.fit("c(value_2020, products_2020) ~ treat", firms, seed=1)
    >>> result = fit.rct.cost_effectiveness(cost="value_2020", effect="products_2020")
    >>> len(rct.plots.plot_value_of_information(result).lines)
    1
    """
    words = Words(labels, units)
    _curves(result, words)
    ax = axes(ax)
    ax.plot(result[PRICE], result["value_of_information"], color=nth_colour(0))
    ax.set(ylabel=words.in_units("Value of perfect information per person"), ylim=(0, None))
    _as_money(ax.yaxis)
    return _finish(ax, result, words)


def _curves(result: xr.Dataset, words: Words) -> list[tuple[str, xr.Dataset]]:
    if not isinstance(result, xr.Dataset) or "prob_cost_effective" not in result:
        raise InputError("This plot draws the result of fit.rct.cost_effectiveness.")
    if result.sizes.get(PRICE, 1) < 2:
        raise InputError(f"A curve needs several values of {PRICE}.")
    return _by_arm(result, words, (PRICE, "quadrant"))


def _by_arm(
    figures: xr.Dataset, words: Words, drawn: tuple[str, ...]
) -> list[tuple[str, xr.Dataset]]:
    """Each treated arm's label and figures. One alone has no label."""
    if others := [dim for dim in figures.dims if dim not in ("arm", *drawn)]:
        raise InputError(f"Pick one {listing(others)} first, with .sel({others[0]}=...).")
    if "arm" not in figures.dims:
        return [("", figures)]
    return [(words.arm(arm), figures.sel(arm=arm)) for arm in figures["arm"].to_numpy()]


def _finish(ax: Axes, result: xr.Dataset, words: Words) -> Axes:
    unit = words.name(result.attrs.get("effect", "effect"))
    ax.set(xlabel=words.in_units(f"Willingness to pay for a unit of {unit}"))
    ax.set_xlim(np.min(result[PRICE].to_numpy()), np.max(result[PRICE].to_numpy()))
    _as_money(ax.xaxis)
    return finish(ax, words)


def _as_money(axis: Axis) -> None:
    axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 2.5, 5, 10]))
    axis.set_major_formatter(StrMethodFormatter("{x:,.10g}"))
