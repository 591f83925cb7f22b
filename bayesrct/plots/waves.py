"""The effect over time."""

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from bayesrct.core.keywords import checks_keywords
from bayesrct.core.plot_style import GREY, axes, plain
from bayesrct.estimands.intervals import posterior_interval
from bayesrct.estimands.waves import analysed_waves, wave_effects
from bayesrct.plots.common import nth_colour
from bayesrct.posterior.fit import Fit


@checks_keywords
def plot_waves(fit: xr.DataTree, ax: Axes | None = None, *, prob: float = 0.95) -> Axes:
    """Draw each arm's effect at each wave after the baseline, with its interval.

    Parameters
    ----------
    fit : DataTree
        Of long data, fitted with ``time=``.
    ax : Axes, optional
        Where to draw. By default, in a new figure.
    prob : float
        The probability of the intervals.

    Returns
    -------
    Axes
        Waves are spaced by their times. The intervals are each wave's own: for whether two waves differ, use
        `fit.rct.wave_differences`.

    Examples
    --------
    >>> firms = rct.datasets.simulate_colombia().firms.reset_index(names="id")
    >>> long = firms.melt(["id", "treat"], ["products_2019", "products_2020"], "year", "products")
    >>> fit = rct.fit("products ~ treat", long, unit="id", time="year", seed=1)
    >>> rct.plots.plot_waves(fit).get_xlabel()
    'year'
    """
    linear = Fit.whole(fit)
    waves = analysed_waves(linear)
    found = posterior_interval(wave_effects(linear), prob)
    labels = linear.spec.effect_labels
    step = np.diff(waves.elapsed).min() if len(waves.elapsed) > 1 else 1.0

    ax = axes(ax)
    for at, label in enumerate(labels):
        own = found.isel(arm=at, missing_dims="ignore")
        x = waves.elapsed + 0.3 * step * (at - (len(labels) - 1) / 2) / len(labels)
        ax.vlines(x, own["lower"], own["upper"], color=nth_colour(at), linewidth=2)
        ax.plot(x, own["mean"], "o-", color=nth_colour(at), linewidth=1, label=plain(label))
    ax.axhline(0, color=GREY, linewidth=0.8, zorder=0)
    ax.set_xticks(waves.elapsed, [plain(label) for label in found.get_index("wave").astype(str)])
    ax.set_xlabel(plain(waves.wave.name))
    ax.set_ylabel(f"Effect on {plain(linear.spec.outcome)}, with {prob:.0%} interval")
    if len(labels) > 1:
        ax.legend(frameon=False)
    return ax
