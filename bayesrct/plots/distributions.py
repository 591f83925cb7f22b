"""Plots of ordinal and survival outcomes."""

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from bayesrct.core.keywords import checks_keywords
from bayesrct.core.plot_style import Words, axes, finish, row_axes
from bayesrct.core.words import Labels
from bayesrct.estimands.intervals import posterior_interval
from bayesrct.plots.common import (
    INTERVALS,
    POSTERIOR,
    Intervals,
    OneArm,
    arm_label,
    nth_colour,
)
from bayesrct.posterior.fit import Fit

_LINE_STYLES = ("--", "-", "-.", ":")


@checks_keywords
def plot_category_effects(
    fit: xr.DataTree, ax: Axes | None = None, *, arm: object = None, labels: Labels | None = None
) -> Axes:
    """Draw the effect on the share of units at each level of an ordinal outcome.

    Parameters
    ----------
    fit : DataTree
        With ``family="ordinal"``.
    ax : Axes, optional
        Where to draw. By default, in a new figure.
    arm : optional
        With several treated arms, the one to draw.
    labels : dict, optional
        What to show for any name.

    Returns
    -------
    Axes
        A row for each level, the highest at the top. The treatment moves units from those left of
        zero to those right of it. Thick lines are 50% intervals, and thin ones 95%.

    Examples
    --------
    >>> made_up = pd.DataFrame({"treat": [0, 1] * 200, "stars": [1, 2, 2, 3, 3, 3, 1, 1] * 50})
    >>> ax = rct.plots.plot_category_effects(
    ...     rct.fit("stars ~ treat", made_up, family="ordinal", seed=1)
    ... )
    >>> [label.get_text() for label in ax.get_yticklabels()]
    ['3', '2', '1']
    """
    words = Words(labels)
    effects = OneArm(fit, arm)(fit.rct.category_effects()).isel(category=slice(None, None, -1))
    rows = [words.name(level) for level in effects["category"].to_numpy()]
    ax = row_axes(ax, rows, "Effect on the share of units" + INTERVALS)
    Intervals.of_draws(effects).draw(ax, np.arange(len(rows)), colour=POSTERIOR, marker="o")
    ax.set_ylabel(words.name(Fit(fit).spec.outcome))
    return finish(ax, words)


@checks_keywords
def plot_survival(
    fit: xr.DataTree,
    ax: Axes | None = None,
    *,
    prob: float = 0.95,
    labels: Labels | None = None,
    units: str | None = None,
) -> Axes:
    """Draw each arm's survival curve, up to the horizon.

    Parameters
    ----------
    fit : DataTree
        With ``family="survival"``.
    ax : Axes, optional
        Where to draw. By default, in a new figure.
    prob : float
        The probability of the bands, at each time on its own.
    labels, units : optional
        What to show for any name, as a dict; and the units of time, as text.

    Returns
    -------
    Axes
        The control's curve is dashed. The area between it and another arm's is that arm's effect.
        Two bands can overlap where the curves clearly differ, so judge by the effect.

    Examples
    --------
    >>> made_up = pd.DataFrame({"treat": [0, 1] * 200, "years": [1, 2, 2, 3, 3, 5, 5, 5] * 50})
    >>> fit = rct.fit(
    ...     "Surv(years, years < 5) ~ treat", made_up, family="survival", horizon=4, seed=1
    ... )
    >>> rct.plots.plot_survival(fit).get_legend_handles_labels()[1]
    ['treat = 0', 'treat = 1']
    """
    words = Words(labels, units)
    curves = posterior_interval(fit.rct.survival_curves(), prob)
    time = curves["time"].to_numpy()
    treatment = Fit(fit).spec.arms.name
    ax = axes(ax)
    for n, label in enumerate(curves["arm"].to_numpy()):
        own = curves.isel(arm=n)
        style = _LINE_STYLES[n % len(_LINE_STYLES)]
        ax.plot(
            time, own["mean"], style, color=nth_colour(n), label=arm_label(treatment, label, words)
        )
        ax.fill_between(
            time, own["lower"], own["upper"], color=nth_colour(n), alpha=0.15, linewidth=0
        )
    ax.set(
        xlabel=words.in_units(words.name("Time")),
        ylabel="Probability of no event yet",
        xlim=(0, time[-1]),
        ylim=(0, 1.02),
    )
    return finish(ax, words)
