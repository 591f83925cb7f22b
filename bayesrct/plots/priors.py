"""Plots of priors: stones with their fit, and priors against what then happened."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from bayesrct.core.errors import InputError
from bayesrct.core.keywords import checks_keywords
from bayesrct.core.plot_style import COLOURS, Words, axes, finish
from bayesrct.core.words import Labels
from bayesrct.elicitation.derived import check_realised
from bayesrct.elicitation.elicited import ElicitedPrior


@checks_keywords
def plot_stones(
    prior: ElicitedPrior,
    ax: Axes | None = None,
    *,
    cumulative: bool = False,
    experts: bool = False,
    labels: Labels | None = None,
    units: str | None = None,
) -> Axes:
    """Draw a group's pooled stones and the prior fitted to them, as `prior.plot()` does.

    Parameters
    ----------
    prior : ElicitedPrior
        One group's prior, from `rct.elicit`.
    ax : Axes, optional
        Where to draw. By default, on a new figure.
    cumulative : bool
        Show the CDFs, on which the fit is judged.
    experts : bool
        Add each expert's own prior.
    labels, units : optional
        What to show for any of its words, such as "Elicited quantity", as a dict; and the units, as
        text.

    Returns
    -------
    Axes
        A bar's area is its share of the stones. An open bin is hatched, and drawn twice as wide as
        its neighbour.

    Examples
    --------
    >>> sheet = pd.DataFrame({"<0": [3], "0 to 5": [14], "5+": [3]})
    >>> ax = rct.plots.plot_stones(rct.elicit(sheet)["all"])
    """
    words = Words(labels, units)
    if not isinstance(prior, ElicitedPrior):
        raise InputError(
            f"plot_stones draws one elicited prior, not a {type(prior).__name__}. Pick one group's."
        )
    ax = prior.plot(ax, cumulative=cumulative, experts=experts)
    ax.set_xlabel(words.in_units(words.name("Elicited quantity")))
    return finish(ax, words)


@checks_keywords
def plot_realised(
    priors: Any,
    realised: float,
    ax: Axes | None = None,
    *,
    labels: Labels | None = None,
    units: str | None = None,
) -> Axes:
    """Draw each prior's median and 95% interval against the value that came about.

    Parameters
    ----------
    priors : dict
        Priors by name, as `rct.elicit` returns them.
    realised : float
        The value that is now known, in the priors' units.
    ax : Axes, optional
        Where to draw. By default, on a new figure.
    labels, units : optional
        What to show for any name, as a dict; and the priors' units, as text.

    Returns
    -------
    Axes
        A group whose interval misses the dashed line was surprised. `rct.check_realised` gives the
        numbers.

    References
    ----------
    Iacovone, McKenzie and Meager, "Bayesian impact evaluation with informative priors", Figure 1.

    Examples
    --------
    >>> take_up = {"firms": rct.ElicitedPrior(w=1, mu=0.58, sigma=0.1)}
    >>> ax = rct.plots.plot_realised(take_up, realised=0.83)
    """
    words = Words(labels, units)
    check = check_realised(priors, realised)
    names = [words.name(name) for name in check["prior"].to_numpy()]
    rows = np.arange(len(names))
    ax = axes(ax, height=1.4 + 0.4 * len(rows))
    ax.hlines(rows, check["lower"], check["upper"], color=COLOURS[0], linewidth=2)
    ax.plot(check["median"], rows, "o", color=COLOURS[0])
    ax.axvline(
        realised, color=COLOURS[1], linestyle="--", label=f"{words.name('Realised')}: {realised:g}"
    )
    ax.set_yticks(rows, names)
    ax.set(
        ylim=(len(rows) - 0.5, -0.5),
        xlabel=words.in_units(words.name("Prior median and 95% interval")),
    )
    return finish(ax, words)
