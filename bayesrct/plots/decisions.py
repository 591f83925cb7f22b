"""Plots that lead from priors and data to a decision."""

import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from scipy import stats

from bayesrct.core.errors import InputError, listing
from bayesrct.core.keywords import checks_keywords
from bayesrct.core.plot_style import GREY, Words, axes, finish
from bayesrct.core.tall import rowwise
from bayesrct.core.words import Labels
from bayesrct.distributions.arguments import named
from bayesrct.distributions.density import frozen
from bayesrct.plots.common import (
    DATA,
    POSTERIOR,
    PRIOR,
    effect_on,
    nth_colour,
)
from bayesrct.posterior.fit import Fit
from bayesrct.posterior.refits import Refits, refits_of
from bayesrct.posterior.reweighting import EffectPosterior, Priors, Sampled

_MOST_UNITS = 1_000


@checks_keywords
def plot_update(
    fit: xr.DataTree,
    prior: Any = None,
    ax: Axes | None = None,
    *,
    arm: object = None,
    of: str = "effect",
    labels: Labels | None = None,
    units: str | None = None,
) -> Axes:
    """Draw the prior, the likelihood and the posterior of the effect.

    Parameters
    ----------
    fit : DataTree
    prior : ElicitedPrior or rct.Prior, optional
        By default the fit's own.
    ax : Axes, optional
        Where to draw. By default, in a new figure.
    arm : optional
        With several treated arms, the one to draw.
    of : {"effect", "compliers"}
        The effect of assignment, or the compliers' in a fit with ``takeup=``.
    labels, units : optional
        What to show for any name, as a dict; and the outcome's units, as text.

    Returns
    -------
    Axes
        The likelihood is drawn as the posterior under the default prior. The posterior lies nearer
        to whichever of the other two is narrower.

    References
    ----------
    Iacovone, McKenzie and Meager, "Bayesian impact evaluation with informative priors", Figure A8.

    Examples
    --------
    >>> firms = rct.datasets.simulate_colombia().firms
    >>> fit = rct.fit("products_2020 ~ treat + products_lag1", firms, seed=1)
    >>> ax = rct.plots.plot_update(fit, rct.Prior("Normal", mu=1, sigma=1))
    >>> [line.get_label() for line in ax.lines]
    ['Prior', 'Likelihood', 'Posterior']
    """
    words = Words(labels, units)
    refits = _refits_of_one_arm(fit, arm, of)
    priors = refits.own.priors if prior is None else refits.read(prior)
    before = frozen(priors[0])
    source = refits.own if prior is None else refits.source(priors)
    (data_alone,) = refits.base.posteriors(refits.default)
    (after,) = source.posteriors(priors)

    in_view = np.r_[_ends(data_alone), _ends(after)]
    prior_ends = before.ppf([0.002, 0.998])
    # A vague prior would leave the rest as spikes.
    if np.ptp(prior_ends) < 6 * np.ptp(in_view):
        in_view = np.r_[in_view, prior_ends]
    low, high = _ends(after)
    x = np.union1d(np.linspace(in_view.min(), in_view.max(), 300), np.linspace(low, high, 200))
    likelihood = _density(data_alone, refits.base, refits.default, x)
    posterior = _density(after, source, priors, x)

    ax = axes(ax)
    ax.plot(x, before.pdf(x), color=PRIOR, linewidth=2, label="Prior")
    ax.plot(x, likelihood, color=DATA, linestyle="--", label="Likelihood")
    ax.plot(x, posterior, color=POSTERIOR, linewidth=2, label="Posterior")
    ax.fill_between(x, posterior, color=POSTERIOR, alpha=0.12, linewidth=0)
    ax.set(
        xlabel=effect_on(refits.fit, words, end=_among(of)),
        ylabel="Density",
        xlim=(x[0], x[-1]),
        ylim=(0, None),
    )
    return finish(ax, words)


@checks_keywords
def plot_intervals(
    comparison: xr.Dataset,
    ax: Axes | None = None,
    *,
    labels: Labels | None = None,
    units: str | None = None,
) -> Axes:
    """Draw each prior's and posterior's median and 95% interval, above the OLS one.

    Parameters
    ----------
    comparison : Dataset
        From `fit.rct.compare_priors`, or one outcome of `rct.compare_outcomes`.
    ax : Axes, optional
        Where to draw. By default, in a new figure.
    labels, units : optional
        What to show for any name, as a dict; and the outcome's units, as text.

    Returns
    -------
    Axes
        Where the posteriors agree, the data have settled the matter. A prior far wider than the
        data's interval runs off the plot.

    References
    ----------
    Iacovone, McKenzie and Meager, "Bayesian impact evaluation with informative priors", Figures 4
    to 8.

    Examples
    --------
    >>> firms = rct.datasets.simulate_colombia().firms
    >>> fit = rct.fit("products_2020 ~ treat + products_lag1", firms, seed=1)
    >>> comparison = fit.rct.compare_priors(
    ...     {"default": None, "hopeful": rct.Prior("Normal", mu=1, sigma=1)}
    ... )
    >>> [label.get_text() for label in rct.plots.plot_intervals(comparison).get_yticklabels()]
    ['default', 'hopeful', 'OLS']
    """
    words = Words(labels, units)
    if not isinstance(comparison, xr.Dataset) or "prior_median" not in comparison:
        raise InputError("plot_intervals draws the result of fit.rct.compare_priors.")
    other_dims = [dim for dim in comparison["median"].dims if dim != "prior"]
    if other_dims:
        raise InputError(
            f"Pick one {listing(other_dims)} first, as in comparison.sel({other_dims[0]}=...)."
        )
    shown = comparison.isel(prior=comparison["median"].notnull())
    rows = np.arange(shown.sizes["prior"])
    widest_in_view = 12 * float((shown["upper"] - shown["lower"]).max())
    series = (
        ("Prior", rows - 0.14, PRIOR, "o", ("prior_lower", "prior_median", "prior_upper")),
        ("Posterior", rows + 0.14, POSTERIOR, "o", ("lower", "median", "upper")),
        ("OLS", np.array([len(rows)]), DATA, "s", ("ols_lower", "ols", "ols_upper")),
    )

    ax = axes(ax, height=1.9 + 0.5 * len(rows))
    in_view = []
    for label, y, colour, marker, names in series:
        lower, middle, upper = (np.atleast_1d(shown[name]) for name in names)
        ax.hlines(y, lower, upper, color=colour, linewidth=2)
        ax.plot(middle, y, marker, color=colour, markersize=5.5, label=label)
        is_narrow = upper - lower < widest_in_view
        in_view += [*lower[is_narrow], *middle[np.isfinite(middle)], *upper[is_narrow]]
    ax.axvline(0, color=GREY, linewidth=0.8, zorder=0)
    margin = 0.05 * np.ptp(in_view)
    ax.set_yticks(
        np.arange(len(rows) + 1), [words.name(name) for name in (*shown["prior"].to_numpy(), "OLS")]
    )
    ax.set(xlim=(min(in_view) - margin, max(in_view) + margin), ylim=(len(rows) + 0.5, -0.6))
    on_outcome = f" on {words.name(shown['outcome'].item())}" if "outcome" in shown.coords else ""
    ax.set_xlabel(f"{words.in_units(words.name('Effect') + on_outcome)}, with 95% interval")
    return finish(ax, words)


@checks_keywords
def plot_threshold(
    fit: xr.DataTree,
    priors: Mapping[Any, Any] | None = None,
    ax: Axes | None = None,
    *,
    threshold: float | None = None,
    lower_is_better: bool = False,
    arm: object = None,
    of: str = "effect",
    labels: Labels | None = None,
    units: str | None = None,
) -> Axes:
    """Draw the probability that the effect passes a threshold, against that threshold.

    Parameters
    ----------
    fit : DataTree
    priors : dict, optional
        By name, as for `fit.rct.compare_priors`, for a curve each. Without it the curve is the
        fit's own.
    ax : Axes, optional
        Where to draw. By default, in a new figure.
    threshold : float, optional
        The one that matters, to be marked by a line.
    lower_is_better : bool
        Draw the probability of an effect below the threshold.
    arm : optional
        With several treated arms, the one to draw.
    of : {"effect", "compliers"}
        The effect of assignment, or the compliers' in a fit with ``takeup=``.
    labels, units : optional
        What to show for any name, as a dict; and the outcome's units, as text.

    Returns
    -------
    Axes
        Readers find the effect that would justify the programme, and read off its probability.

    Examples
    --------
    >>> fit = rct.meta("estimate ~ 1 + (1|school)", rct.datasets.eight_schools(), seed=1)
    >>> rct.plots.plot_threshold(fit, threshold=5).get_ylabel()
    'Probability of an effect above it'
    """
    words = Words(labels, units)
    refits = _refits_of_one_arm(fit, arm, of)
    posteriors = {}
    if priors is None:
        draws = refits.own.effects[0]
        posteriors[""] = EffectPosterior.of_draws(draws, weight=np.full(len(draws), 1 / len(draws)))
    else:
        wanted = {name: refits.read(prior) for name, prior in named(priors).items()}
        for name, own in wanted.items():
            (posteriors[name],) = refits.source(own).posteriors(own)
    in_view = np.concatenate([_ends(posterior) for posterior in posteriors.values()])
    if threshold is not None:
        in_view = np.append(in_view, threshold)
    x = np.linspace(in_view.min(), in_view.max(), 400)

    ax = axes(ax)
    styles = itertools.cycle(("-", "--", "-.", ":"))
    for n, (name, posterior) in enumerate(posteriors.items()):
        y = posterior.cdf(x) if lower_is_better else 1 - posterior.cdf(x)
        ax.plot(x, y, color=nth_colour(n), linestyle=next(styles), label=words.name(name))
    if threshold is not None:
        ax.axvline(threshold, color=GREY, linewidth=0.8, zorder=0)
    side = "below" if lower_is_better else "above"
    xlabel = effect_on(refits.fit, words, start="Threshold: effect", end=_among(of))
    ax.set(xlabel=xlabel, ylabel=f"Probability of an effect {side} it")
    ax.set_ylim(-0.01, 1.01)
    return finish(ax, words, title=words.name("Prior"))


@checks_keywords
def plot_individual_effects(
    effects: xr.DataArray,
    ax: Axes | None = None,
    *,
    labels: Labels | None = None,
    units: str | None = None,
) -> Axes:
    """Draw the units' own effects, in order of their medians.

    Parameters
    ----------
    effects : DataArray
        From `fit.rct.individual_effects`.
    ax : Axes, optional
        Where to draw. By default, in a new figure.
    labels, units : optional
        What to show for any name, as a dict; and the outcome's units, as text.

    Returns
    -------
    Axes
        The bands are each unit's 50% and 95% intervals. Of more than 1,000 units, evenly spaced
        ones are drawn.

    References
    ----------
    Iacovone, McKenzie and Meager, "Bayesian impact evaluation with informative priors", Figure 9.

    Examples
    --------
    >>> firms = rct.datasets.simulate_colombia().firms
    >>> fit = rct.fit("products_2020 ~ treat + products_lag1", firms, seed=1)
    >>> ax = rct.plots.plot_individual_effects(fit.rct.individual_effects(rho=0.8))
    >>> ax.get_legend_handles_labels()[1]
    ['Median', '50% interval', '95% interval']
    """
    words = Words(labels, units)
    if not isinstance(effects, xr.DataArray) or "unit" not in effects.dims:
        raise InputError(
            "plot_individual_effects draws the result of fit.rct.individual_effects(rho)."
        )
    draws = effects.transpose(..., "unit").to_numpy().reshape(-1, effects.sizes["unit"])
    # Sorting is several times as quick as `np.median`.
    middle = [(len(draws) - 1) // 2, len(draws) // 2]
    medians = rowwise(lambda units: np.sort(units.copy())[:, middle].mean(axis=1), draws.T)
    order = np.argsort(medians)
    ranks = np.linspace(0, len(order) - 1, min(len(order), _MOST_UNITS)).round().astype(int)
    lowest, low, median, high, highest = np.quantile(
        draws[:, order[ranks]], [0.025, 0.25, 0.5, 0.75, 0.975], axis=0
    )
    x = ranks + 1

    ax = axes(ax)
    ax.plot(x, median, color=POSTERIOR, linewidth=1.8, label="Median")
    ax.fill_between(
        x, low, high, step="mid", color=POSTERIOR, alpha=0.35, linewidth=0, label="50% interval"
    )
    ax.fill_between(
        x,
        lowest,
        highest,
        step="mid",
        color=POSTERIOR,
        alpha=0.15,
        linewidth=0,
        label="95% interval",
    )
    ax.axhline(0, color=GREY, linewidth=0.8, zorder=0)
    ax.set(xlabel="Units, in order of their median effect", xlim=(1, len(order)))
    ax.set_ylabel(words.in_units(words.name("Individual effect")))
    return finish(ax, words)


def _refits_of_one_arm(tree: xr.DataTree, arm: object, of: str) -> Refits:
    fit = Fit.whole(tree)
    fit.one_arm(arm)  # refuses several
    return refits_of(fit, arm, of)


def _among(of: str) -> str:
    return " among compliers" if of == "compliers" else ""


def _ends(posterior: EffectPosterior) -> np.ndarray:
    """The range that is worth drawing."""
    return np.interp([0.001, 0.999], posterior.below, posterior.edges)


def _density(
    posterior: EffectPosterior, source: Sampled, priors: Priors, x: np.ndarray
) -> np.ndarray:
    if not source.integrates(priors):
        return stats.gaussian_kde(posterior.x, weights=posterior.weight)(x)
    edges = posterior.edges
    middles = (edges[1:] + edges[:-1]) / 2
    masses = posterior.weight.reshape(len(middles), -1).sum(axis=1)
    return np.interp(x, middles, masses / np.diff(edges))
