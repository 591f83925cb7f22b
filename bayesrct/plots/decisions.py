"""Plots that lead from priors and data to a decision."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.ticker import StrMethodFormatter
from scipy import stats

from bayesrct.core.keywords import checks_keywords
from bayesrct.errors import InputError, listing
from bayesrct.plots.style import COLOURS, GREY, axes, plain
from bayesrct.priors.arguments import named
from bayesrct.priors.density import frozen
from bayesrct.results.prior_comparison import Refits
from bayesrct.results.reweighting import Posterior, Sampled

_PRIOR, _POSTERIOR, _DATA = COLOURS[5], COLOURS[0], COLOURS[1]
_MOST_UNITS = 1_000


@checks_keywords
def plot_update(fit: xr.DataTree, prior: Any = None, ax: Axes | None = None, *, arm: object = None) -> Axes:
    """Draw the prior, the likelihood and the posterior of the effect (Iacovone et al., Figure A8).

    The prior is the fit's own unless one is given. The likelihood is drawn as the posterior under the default prior.
    """
    refits = _one_arm(fit, arm)
    priors = refits.own.priors if prior is None else refits.read(prior)
    before, default = frozen(priors[0]), refits.read(None)
    source = refits.own if prior is None else refits.source(priors)
    alone, after = refits.base.posteriors(default)[0], source.posteriors(priors)[0]
    ends = np.r_[_reach(alone), _reach(after)]
    # A vague prior would leave the rest as spikes.
    spread = before.ppf([0.002, 0.998])
    if np.ptp(spread) < 6 * np.ptp(ends):
        ends = np.r_[ends, spread]
    x = np.union1d(np.linspace(ends.min(), ends.max(), 300), np.linspace(ends[2], ends[3], 200))
    ax = axes(ax)
    ax.plot(x, before.pdf(x), color=_PRIOR, linewidth=2, label="Prior")
    ax.plot(x, _density(alone, refits.base, default, x), color=_DATA, linestyle="--", label="Likelihood")
    density = _density(after, source, priors, x)
    ax.plot(x, density, color=_POSTERIOR, linewidth=2, label="Posterior")
    ax.fill_between(x, density, color=_POSTERIOR, alpha=0.12, linewidth=0)
    ax.set(xlabel=_effect_label(refits), ylabel="Density", xlim=(x[0], x[-1]), ylim=(0, None))
    ax.legend(frameon=False)
    return ax


@checks_keywords
def plot_intervals(comparison: xr.Dataset, ax: Axes | None = None) -> Axes:
    """Draw each prior's and posterior's median and 95% interval above the OLS one (Iacovone et al., Figures 4 to 8).

    `comparison` comes from `fit.rct.compare_priors`, or is one outcome of `rct.compare_outcomes`. A prior far wider
    than the data's interval runs off the plot.
    """
    if not isinstance(comparison, xr.Dataset) or "prior_median" not in comparison:
        raise InputError("plot_intervals draws the result of fit.rct.compare_priors.")
    if others := [dim for dim in comparison["median"].dims if dim != "prior"]:
        raise InputError(f"Pick one {listing(others)} first, as in comparison.sel({others[0]}=...).")
    shown = comparison.isel(prior=comparison["median"].notnull())
    rows = np.arange(shown.sizes["prior"])
    ax = axes(ax, height=1.9 + 0.5 * len(rows))
    series = (
        ("Prior", rows - 0.14, _PRIOR, "o", ("prior_lower", "prior_median", "prior_upper")),
        ("Posterior", rows + 0.14, _POSTERIOR, "o", ("lower", "median", "upper")),
        ("OLS", np.array([len(rows)]), _DATA, "s", ("ols_lower", "ols", "ols_upper")),
    )
    ends = []
    for label, y, colour, marker, names in series:
        lower, middle, upper = (np.atleast_1d(shown[name]) for name in names)
        ax.hlines(y, lower, upper, color=colour, linewidth=2)
        ax.plot(middle, y, marker, color=colour, markersize=5.5, label=label)
        near = upper - lower < 12 * float((shown["upper"] - shown["lower"]).max())
        ends += [*lower[near], *middle[np.isfinite(middle)], *upper[near]]
    ax.axvline(0, color=GREY, linewidth=0.8, zorder=0)
    margin = 0.05 * np.ptp(ends)
    ax.set_yticks(np.arange(len(rows) + 1), [*map(plain, shown["prior"].to_numpy()), "OLS"])
    ax.set(xlim=(min(ends) - margin, max(ends) + margin), ylim=(len(rows) + 0.5, -0.6))
    ax.set_xlabel("Effect, with 95% interval")
    ax.legend(frameon=False, ncols=3, loc="lower center", bbox_to_anchor=(0.5, 1), borderaxespad=0)
    return ax


@checks_keywords
def plot_threshold(
    fit: xr.DataTree,
    priors: Mapping[Any, Any] | None = None,
    ax: Axes | None = None,
    *,
    threshold: float | None = None,
    lower_is_better: bool = False,
    arm: object = None,
) -> Axes:
    """Draw the probability that the effect passes a threshold, against that threshold: a curve for each prior.

    Without `priors` the curve is the fit's own. `threshold` marks the one that matters.
    """
    refits = _one_arm(fit, arm)
    if priors is None:
        draws = refits.own.effects[0]
        posteriors = {"": Posterior.of_draws(draws, np.full(len(draws), 1 / len(draws)))}
    else:
        wanted = {plain(name): refits.read(prior) for name, prior in named(priors).items()}
        posteriors = {name: refits.source(each).posteriors(each)[0] for name, each in wanted.items()}
    ends = np.concatenate([*map(_reach, posteriors.values()), [] if threshold is None else [threshold]])
    x = np.linspace(ends.min(), ends.max(), 400)
    ax = axes(ax)
    for at, (name, posterior) in enumerate(posteriors.items()):
        y = posterior.cdf(x) if lower_is_better else 1 - posterior.cdf(x)
        ax.plot(x, y, color=COLOURS[at % len(COLOURS)], linestyle=("-", "--", "-.", ":")[at % 4], label=name)
    if threshold is not None:
        ax.axvline(threshold, color=GREY, linewidth=0.8, zorder=0)
    side = "below" if lower_is_better else "above"
    ax.set(xlabel=f"Threshold: {_effect_label(refits, 'effect')}", ylabel=f"Probability of an effect {side} it")
    ax.set_ylim(-0.01, 1.01)
    if priors is not None:
        ax.legend(frameon=False, title="Prior")
    return ax


@checks_keywords
def plot_individual_effects(effects: xr.DataArray, ax: Axes | None = None) -> Axes:
    """Draw `fit.rct.individual_effects` in order of their medians (Iacovone et al., Figure 9).

    The bands are each unit's 50% and 95% intervals. Of more than 1,000 units, evenly spaced ones are drawn.
    """
    if not isinstance(effects, xr.DataArray) or "unit" not in effects.dims:
        raise InputError("plot_individual_effects draws the result of fit.rct.individual_effects(rho).")
    draws = effects.transpose(..., "unit").to_numpy().reshape(-1, effects.sizes["unit"])
    order = np.argsort(np.median(draws, axis=0))
    ranks = np.linspace(0, len(order) - 1, min(len(order), _MOST_UNITS)).round().astype(int)
    quantiles = np.quantile(draws[:, order[ranks]], [0.025, 0.25, 0.5, 0.75, 0.975], axis=0)
    ax = axes(ax)
    ax.plot(ranks + 1, quantiles[2], color=_POSTERIOR, linewidth=1.8, label="Median")
    for inner, alpha, label in ((1, 0.35, "50% interval"), (0, 0.15, "95% interval")):
        band = quantiles[inner], quantiles[-1 - inner]
        ax.fill_between(ranks + 1, *band, step="mid", color=_POSTERIOR, alpha=alpha, linewidth=0, label=label)
    ax.axhline(0, color=GREY, linewidth=0.8, zorder=0)
    ax.set(xlabel="Units, in order of their median effect", ylabel="Individual effect", xlim=(1, len(order)))
    ax.legend(frameon=False, loc="upper left")
    return ax


@checks_keywords
def plot_plan(plan: xr.Dataset, ax: Axes | None = None) -> Axes:
    """Draw the chance of a conclusive result against the sample size, from `rct.plan`."""
    if not isinstance(plan, xr.Dataset) or "prob_conclusive" not in plan:
        raise InputError("plot_plan draws the result of rct.plan.")
    ax, plan = axes(ax), plan.sortby("n")
    for name, label, colour, style in (
        ("prob_conclusive", "Conclusive either way", COLOURS[6], "-"),
        ("prob_pass", "Passes the threshold", _POSTERIOR, "--"),
        ("prob_fail", "Falls short of it", _DATA, "-."),
    ):
        ax.plot(plan["n"], plan[name], color=colour, linestyle=style, marker="o", markersize=3, label=label)
    ax.set(xlabel="Units in the trial", ylabel="Probability, before the trial", ylim=(0, 1.01))
    ax.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    ax.legend(frameon=False)
    return ax


def _one_arm(fit: xr.DataTree, arm: object) -> Refits:
    refits = Refits(fit, arm)
    if len(refits.arms) > 1:
        raise InputError(f"Say which arm to draw, with arm=: {listing(refits.problem.spec.arms.labels[1:])}.")
    return refits


def _effect_label(refits: Refits, start: str = "Effect") -> str:
    spec = refits.problem.spec
    return f"{start} on {plain(spec.outcome)}" if spec.known_sd is None else start


def _reach(posterior: Posterior) -> np.ndarray:
    return np.interp([0.001, 0.999], posterior.below, posterior.edges)


def _density(posterior: Posterior, source: Sampled, priors: Any, x: np.ndarray) -> np.ndarray:
    if not source.integrates(priors):
        return stats.gaussian_kde(posterior.x, weights=posterior.weight)(x)
    edges = posterior.edges
    return np.interp(
        x, (edges[1:] + edges[:-1]) / 2, posterior.weight.reshape(len(edges) - 1, -1).sum(1) / np.diff(edges)
    )
