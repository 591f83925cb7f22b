"""The joint posterior of the effects on two outcomes."""

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from bayesrct.core.errors import InputError
from bayesrct.core.keywords import checks_keywords
from bayesrct.core.plot_style import GREY, Words, axes, finish
from bayesrct.core.words import Labels
from bayesrct.design_based.random_errors import correlation_of, symmetric_root
from bayesrct.estimands.outcomes import outcome
from bayesrct.plots.common import POSTERIOR, OneArm, read_of
from bayesrct.posterior.fit import Fit
from bayesrct.posterior.labels import with_draws_aligned

_TITLES = {"effect": "Effect", "sample": "Effect in the sample", "new_site": "New site's effect"}
_MOST_POINTS = 1500


@checks_keywords
def plot_joint(
    fit: xr.DataTree,
    x: str,
    y: str,
    ax: Axes | None = None,
    *,
    of: str = "effect",
    arm: object = None,
    labels: Labels | None = None,
) -> Axes:
    """Draw the effects on two outcomes against each other.

    Parameters
    ----------
    fit : DataTree
        Of several outcomes.
    x, y : str
        Two of them.
    ax : Axes, optional
        Where to draw. By default, in a new figure.
    of : {"effect", "sample", "new_site"}
        The average effects, those over the trial's own units, or a new site's.
    arm : optional
        With several treated arms, the one to draw.
    labels : dict, optional
        What to show for any name.

    Returns
    -------
    Axes
        Some of the draws, the ellipses that hold 50% and 95% of them, and in each corner the
        probability of that pair of signs.

    Examples
    --------
    >>> firms = rct.datasets.simulate_colombia().firms
    >>> fit = rct.fit("c(products_2020, countries_2020) ~ treat", firms, seed=1)
    >>> rct.plots.plot_joint(fit, "products_2020", "countries_2020").get_xlabel()
    'Effect on products_2020'
    """
    words = Words(labels)
    title = read_of(of, _TITLES)
    joint = Fit(with_draws_aligned(fit))
    first, _ = (outcome(joint, name) for name in (x, y))
    if x == y:
        raise InputError(f"Give two different outcomes; got {x!r} twice.")
    draws = OneArm(first, arm)(joint.draws_of(of)).sel(outcome=[x, y]).to_numpy().reshape(-1, 2)

    ax = axes(ax, 5.2, 4.8)
    ax.axhline(0, color=GREY, linewidth=0.8, zorder=0)
    ax.axvline(0, color=GREY, linewidth=0.8, zorder=0)
    ax.plot(*draws[:_MOST_POINTS].T, ".", color=POSTERIOR, alpha=0.25, markeredgewidth=0)
    for prob, style in ((0.5, "-"), (0.95, "--")):
        ax.plot(*_ellipse(draws, prob).T, style, color="black", linewidth=1.1, label=f"{prob:.0%}")
    # A few far draws would leave the rest in a corner, and every pair of signs needs its own.
    ends = np.quantile(draws, [0.002, 0.998], axis=0)
    low, high = np.minimum(ends[0], 0), np.maximum(ends[1], 0)
    margin = 0.15 * np.where(high > low, high - low, 1)
    limits = np.column_stack([low - margin, high + margin])
    ax.set(xlim=limits[0], xlabel=f"{title} on {words.name(x)}")
    ax.locator_params(nbins=5)
    ax.set(ylim=limits[1], ylabel=f"{title} on {words.name(y)}")

    for is_right in (False, True):
        for is_top in (False, True):
            share = ((draws > 0) == [is_right, is_top]).all(axis=1).mean()
            ax.text(
                0.98 if is_right else 0.02,
                0.98 if is_top else 0.02,
                f"{share:.1%}",
                transform=ax.transAxes,
                ha="right" if is_right else "left",
                va="top" if is_top else "bottom",
            )
    return finish(ax, words)


def _ellipse(draws: np.ndarray, prob: float) -> np.ndarray:
    """Points on the one that has the draws' shape, and holds this share of them."""
    centre, sd = draws.mean(axis=0), draws.std(axis=0)
    root = symmetric_root(correlation_of(np.cov(draws, rowvar=False)))
    standard = (draws - centre) / np.where(sd > 0, sd, 1) @ np.linalg.pinv(root, rtol=1e-6)
    radius = np.quantile(np.linalg.norm(standard, axis=1), prob)
    angle = np.linspace(0, 2 * np.pi, 200)
    return centre + radius * np.column_stack([np.cos(angle), np.sin(angle)]) @ root * sd
