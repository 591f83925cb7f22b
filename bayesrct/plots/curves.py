"""Plots of the effect along the outcome's quantiles, or along a covariate."""

from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from bayesrct.core.errors import InputError, listing
from bayesrct.core.keywords import checks_keywords
from bayesrct.core.plot_style import GREY, Words, axes, finish
from bayesrct.core.words import Labels
from bayesrct.estimands.bands import intervals_and_band
from bayesrct.estimands.curves import curve_along_points
from bayesrct.estimands.intervals import check_prob
from bayesrct.estimands.quantiles.effects import effects_along_quantiles
from bayesrct.plots.common import (
    DATA,
    POSTERIOR,
    OneArm,
    effect_on,
    nth_colour,
    nth_marker,
)
from bayesrct.posterior.fit import Fit

DECILES = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)


@checks_keywords
def plot_quantile_effects(
    fit: xr.DataTree,
    q: ArrayLike = DECILES,
    ax: Axes | None = None,
    *,
    of: str = "effect",
    site: object = None,
    arm: object = None,
    prob: float = 0.95,
    labels: Labels | None = None,
    units: str | None = None,
) -> Axes:
    """Draw the effect at each quantile, with its intervals and a band that holds for all of them at
    once.

    Parameters
    ----------
    fit : DataTree
    q : list
        The quantiles, each strictly between 0 and 1.
    ax : Axes, optional
        Where to draw. By default, in a new figure.
    of : {"effect", "sites", "new_site"}
        As for `quantile_effects`. ``"sites"`` draws a line for each, without intervals.
    site : optional
        One site to draw, with its intervals and band.
    arm : optional
        With several treated arms, the one to draw.
    prob : float
        The probability of each interval, and of the whole band.
    labels, units : optional
        What to show for any name, as a dict; and the outcome's units, as text.

    Returns
    -------
    Axes
        The line is the posterior median. If it rises, the treatment spreads the outcome out.

    Examples
    --------
    >>> firms = rct.datasets.simulate_colombia().firms
    >>> ax = rct.plots.plot_quantile_effects(rct.fit("value_2020 ~ treat", firms, seed=1))
    >>> ax.get_xlabel()
    'Quantile of value_2020'
    """
    words = Words(labels, units)
    check_prob(prob)
    whole = Fit.whole(fit)
    one_arm = OneArm(fit, arm)
    effects = effects_along_quantiles(whole, q, of if site is None else "sites")
    draws = one_arm(effects).sortby("quantile")
    if site is not None:
        draws = _one_site(draws, site)
    ax = _axes(
        ax, f"Quantile of {words.name(whole.spec.outcome)}", words.in_units("Treated less control")
    )
    if "site" in draws.dims:
        for n, median in enumerate(draws.median(["chain", "draw"]).transpose("site", "quantile")):
            label = words.name(median["site"].item())
            ax.plot(
                median["quantile"],
                median,
                color=nth_colour(n),
                marker=nth_marker(n),
                markersize=4,
                label=label,
            )
    else:
        _draw_curve(ax, draws, prob)
    return finish(ax, words)


@checks_keywords
def plot_effect_curve(
    fit: xr.DataTree,
    along: str,
    ax: Axes | None = None,
    *,
    at: ArrayLike | None = None,
    df: int | None = None,
    arm: object = None,
    prob: float = 0.95,
    labels: Labels | None = None,
    units: str | None = None,
) -> Axes:
    """Draw the effect along a continuous covariate, with its intervals and a band that holds for
    the whole curve.

    Parameters
    ----------
    fit : DataTree
    along, at, df
        As for `effect_curve`.
    ax : Axes, optional
        Where to draw. By default, in a new figure.
    arm : optional
        With several treated arms, the one to draw.
    prob : float
        The probability of each interval, and of the whole band.
    labels, units : optional
        What to show for any name, as a dict; and the outcome's units, as text.

    Returns
    -------
    Axes
        The dashed line is the average effect. While it stays inside the band, the bends may be
        noise.

    Examples
    --------
    >>> firms = rct.datasets.simulate_colombia().firms
    >>> fit = rct.fit("products_2020 ~ treat + products_lag1", firms, seed=1)
    >>> rct.plots.plot_effect_curve(fit, "products_lag1").get_xlabel()
    'products_lag1'
    """
    words = Words(labels, units)
    check_prob(prob)
    whole = Fit.whole(fit)
    one_arm = OneArm(fit, arm)
    draws = one_arm(curve_along_points(whole, along, at, df))
    ax = _axes(ax, words.term(along), effect_on(whole, words))
    _draw_curve(ax, draws.sortby(draws.dims[-1]), prob)
    ax.axhline(
        float(one_arm(whole.draws_of("effect")).mean()),
        color=DATA,
        linestyle="--",
        label="Average effect",
    )
    return finish(ax, words)


def _one_site(draws: xr.DataArray, site: object) -> xr.DataArray:
    labels = [str(label) for label in draws["site"].to_numpy()]
    if str(site).strip() not in labels:
        raise InputError(f"site={site!r} is not one of {listing(labels)}.")
    return draws.isel(site=labels.index(str(site).strip()))


def _axes(ax: Axes | None, xlabel: str, ylabel: str) -> Axes:
    ax = axes(ax)
    ax.set(xlabel=xlabel, ylabel=ylabel)
    ax.axhline(0, color=GREY, linewidth=0.8, zorder=0)
    return ax


def _draw_curve(ax: Axes, draws: xr.DataArray, prob: float) -> None:
    along = str(draws.dims[-1])
    found = intervals_and_band(draws, along, prob)
    x = np.asarray(found[along])
    shading: dict[str, Any] = {"color": POSTERIOR, "linewidth": 0}
    ax.fill_between(
        x,
        found["band_lower"],
        found["band_upper"],
        alpha=0.15,
        label=f"{100 * prob:g}% band",
        **shading,
    )
    ax.fill_between(
        x, found["lower"], found["upper"], alpha=0.3, label=f"{100 * prob:g}% intervals", **shading
    )
    ax.plot(x, found["median"], color=POSTERIOR, label="Posterior median")
