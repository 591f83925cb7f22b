"""The curves of a trial that is yet to be run."""

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter, StrMethodFormatter

from bayesrct.core.errors import InputError, listing
from bayesrct.core.keywords import checks_keywords
from bayesrct.core.plot_style import GREY, Words, axes, finish, plain
from bayesrct.core.words import Labels
from bayesrct.decisions.diagnosed import BY_CONTROL_MEAN, MCSE, WITHOUT_PRIOR, check_diagnosis
from bayesrct.plots.common import DATA, POSTERIOR, nth_colour, nth_marker

_AXES = ("effect", "n", "control_mean")
_CURVES = {
    "power": "Power",
    "power_any": "At least one",
    "power" + WITHOUT_PRIOR: "Without the priors",
    "power" + BY_CONTROL_MEAN: "Power",
    "false_positive_rate" + BY_CONTROL_MEAN: "False positives",
}


@checks_keywords
def plot_power(
    diagnosis: xr.Dataset,
    ax: Axes | None = None,
    *,
    along: str | None = None,
    labels: Labels | None = None,
    units: str | None = None,
) -> Axes:
    """Draw how often a design succeeds, against the true effect, its size or the control mean.

    Parameters
    ----------
    diagnosis : Dataset
        From `rct.diagnose_design`.
    ax : Axes, optional
        Where to draw. By default, in a new figure.
    along : {"effect", "n", "control_mean"}, optional
        By default, the first of these that varies. A prior on the control mean gives the last.
    labels, units : optional
        What to show for any name, as a dict; and the units of the horizontal axis, as text.

    Returns
    -------
    Axes
        Each band is two Monte Carlo errors wide on each side. A dotted line marks any target.

    Examples
    --------
    >>> design = rct.diagnose_design("y ~ treat", n=128, effect=[0.2, 0.5], trials=200, seed=1)
    >>> rct.plots.plot_power(design).get_xlabel()
    'True effect'
    """
    words = Words(labels, units)
    check_diagnosis(diagnosis)
    varying = [dim for dim in _AXES if dim in diagnosis.dims]
    if not varying:
        raise InputError("A curve needs several values of effect= or n= in rct.diagnose_design.")
    along = along or varying[0]
    if along not in varying:
        raise InputError(f"along={along!r} is not one of {listing(varying)}.")
    diagnosis = diagnosis.sortby(along)

    ax = axes(ax)
    x = diagnosis[along].to_numpy()
    for name, title in _CURVES.items():
        if name not in diagnosis or along not in diagnosis[name].dims:
            continue
        rates, errors = (diagnosis[one].transpose(..., along) for one in (name, name + MCSE))
        for at in np.ndindex(rates.shape[:-1]):
            which = [_label(dim, rates[at][dim].item(), words) for dim in rates.dims[:-1]]
            label = ", ".join(which if name == "power" and which else [title, *which])
            n = len(ax.lines)
            ax.plot(x, rates[at], marker=nth_marker(n), ms=4, color=nth_colour(n), label=label)
            ends = rates[at] - 2 * errors[at], rates[at] + 2 * errors[at]
            ax.fill_between(x, *ends, color=nth_colour(n), alpha=0.15, linewidth=0)
    if "target" in diagnosis.attrs:
        ax.axhline(diagnosis.attrs["target"], color=GREY, linestyle=":", linewidth=1)
    titles = {"effect": "True effect", "control_mean": "True control mean"}
    if along == "n":
        _count_units(ax, words)
    else:
        ax.set_xlabel(words.in_units(words.name(titles[along])))
    ax.set(ylabel="Trials that succeed", ylim=(0, 1.01))
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    return finish(ax, words)


@checks_keywords
def plot_plan(
    plan: xr.Dataset,
    ax: Axes | None = None,
    *,
    labels: Labels | None = None,
    units: str | None = None,
) -> Axes:
    """Draw the probability of a conclusive result against the sample size.

    Parameters
    ----------
    plan : Dataset
        From `rct.plan`.
    ax : Axes, optional
        Where to draw. By default, in a new figure.
    labels, units : optional
        What to show for any of its words, as a dict; and what the units are, such as "firms".

    Returns
    -------
    Axes
        Where the top curve flattens, further units buy little.

    Examples
    --------
    >>> design = rct.plan(rct.Prior("Normal", mu=0.1, sigma=0.1), n=[200, 1000, 5000], outcome_sd=1)
    >>> rct.plots.plot_plan(design).get_xlabel()
    'Units in the trial'
    """
    words = Words(labels, units)
    if not isinstance(plan, xr.Dataset) or "prob_conclusive" not in plan:
        raise InputError("plot_plan draws the result of rct.plan.")
    plan = plan.sortby("n")
    ax = axes(ax)
    for name, label, colour, style in (
        ("prob_conclusive", "Conclusive either way", "black", "-"),
        ("prob_pass", "Passes the threshold", POSTERIOR, "--"),
        ("prob_fail", "Falls short of it", DATA, "-."),
    ):
        ax.plot(
            plan["n"],
            plan[name],
            color=colour,
            linestyle=style,
            marker="o",
            markersize=3,
            label=label,
        )
    _count_units(ax, words)
    ax.set(ylabel="Probability, before the trial", ylim=(0, 1.01))
    return finish(ax, words)


def _label(dim: object, label: object, words: Words) -> str:
    if dim == "outcome":
        return words.name(label)
    return words.arm(label) if dim == "arm" else f"{dim} = {label:,g}"


def _count_units(ax: Axes, words: Words) -> None:
    counted = plain(words.units or "units")
    ax.set_xlabel(f"{counted[0].upper()}{counted[1:]} in the trial")
    ax.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
