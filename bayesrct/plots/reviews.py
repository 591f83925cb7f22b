"""The funnel plot of a review."""

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from scipy import special

from bayesrct.core.keywords import checks_keywords
from bayesrct.core.plot_style import GREY, Words, axes, finish
from bayesrct.core.words import Labels
from bayesrct.models.specification import ReviewSpecification, ratio_of, selection_of
from bayesrct.plots.common import DATA, POSTERIOR, OneArm, label_as_ratios
from bayesrct.posterior.fit import Fit

# The two-sided p-values between which each band lies, and how dark it is.
_BANDS = ((0.10, 0.05, 0.45), (0.05, 0.01, 0.2))


@checks_keywords
def plot_funnel(
    fit: xr.DataTree,
    ax: Axes | None = None,
    *,
    arm: object = None,
    labels: Labels | None = None,
    units: str | None = None,
) -> Axes:
    """Draw each estimate against its standard error, over the contours of statistical significance.

    Parameters
    ----------
    fit : DataTree
        Of a review, or of several sites.
    ax : Axes, optional
        Where to draw. By default, in a new figure.
    arm : optional
        With several outcomes or treated arms, the one to draw.
    labels, units : optional
        What to show for any name, as a dict; and the outcome's units, as text.

    Returns
    -------
    Axes
        The most precise estimates are at the top, and the rest should fan out evenly about the
        average effect. If the missing ones would lie in the white middle, where results are not
        significant, suspect publication bias. If they would lie outside it, small studies differ in
        some other way. A selection model shows both of its averages.

    References
    ----------
    Peters, Sutton, Jones, Abrams and Rushton (2008), "Contour-enhanced meta-analysis funnel plots
    help distinguish publication bias from other causes of asymmetry".

    Examples
    --------
    >>> fit = rct.meta("estimate ~ 1 + (1|school)", rct.datasets.eight_schools(), seed=1)
    >>> rct.plots.plot_funnel(fit).get_ylabel()
    'Standard error'
    """
    words = Words(labels, units)
    whole = Fit.whole(fit)
    estimate, se = _estimates(whole, whole.one_arm(arm) + 1)
    ax = axes(ax)
    deepest = 1.08 * se.max()
    for inner, outer, shade in _BANDS:
        near, far = -special.ndtri(np.array([inner, outer]) / 2) * deepest
        x = [0, -far, -near, 0, near, far]
        y = [0, deepest, deepest, 0, deepest, deepest]
        ax.fill(x, y, color=GREY, alpha=shade, linewidth=0, label=f"{outer:g} < p < {inner:g}")
    ax.plot(estimate, se, "o", color=DATA, markersize=4.5, label="Estimates")

    average = float(OneArm(fit, arm)(fit.rct.effect()).mean())
    if selection_of(whole.spec) is None:
        ax.axvline(average, color=POSTERIOR, label="Average")
    else:
        unadjusted = float(fit.rct.without_selection().rct.effect().mean())
        ax.axvline(average, color=POSTERIOR, label="Average, adjusted for selection")
        ax.axvline(unadjusted, color=POSTERIOR, linestyle="--", label="Average, unadjusted")
    ax.set(
        xlabel=words.in_units(words.name("Estimate")), ylabel="Standard error", ylim=(deepest, 0)
    )
    if (ratio := ratio_of(whole.spec)) is not None:
        label_as_ratios(ax, ratio)
        ax.set_ylabel("Standard error of the log")
    return finish(ax, words)


def _estimates(fit: Fit, effect: int) -> tuple[np.ndarray, np.ndarray]:
    """Every reported estimate of one effect, or else each site's own, with their
    standard errors.
    """
    spec = fit.spec
    has_control_means = spec.columns[0].role == "intercept"
    if isinstance(spec, ReviewSpecification) and not has_control_means:
        rows = spec.row_effects == effect
        return spec.y[rows], spec.known_sd[rows]
    own = fit.sites.own
    is_known = ~np.isnan(own.value[:, effect])
    return own.value[is_known, effect], own.se[is_known, effect]
