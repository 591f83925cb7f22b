"""Plots of evidence across sites, after the figures of Meager's working paper."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from scipy import stats

from bayesrct.core.errors import InputError, NotApplicableError
from bayesrct.core.keywords import checks_keywords
from bayesrct.core.plot_style import GREY, Words, axes, finish, plain, row_axes
from bayesrct.core.words import Labels
from bayesrct.estimands.subgroups.effects import column_names, is_crossed, without_differences
from bayesrct.plots.common import (
    DATA,
    INTERVALS,
    POSTERIOR,
    Fits,
    Intervals,
    OneArm,
    effect_on,
    named_fits,
    nth_colour,
    nth_marker,
    offset_in_row,
    read_of,
)
from bayesrct.posterior.fit import Fit

_FACTORS = {
    "conventional": "Conventional",
    "brute_force": "Brute force",
    "generalized": "Generalized",
}
# How far each of two intervals stands from the middle of their row.
_APART = 0.16


@checks_keywords
def plot_outcomes(
    fits: Fits,
    ax: Axes | None = None,
    *,
    of: str = "effect",
    by_site: bool = False,
    arm: object = None,
    labels: Labels | None = None,
    units: str | None = None,
) -> Axes:
    """Draw several outcomes' effects against their full-pooling OLS estimates.

    Parameters
    ----------
    fits : DataTree, or dict of them by outcome
    ax : Axes, optional
        Where to draw. By default, in a new figure.
    of : {"effect", "new_site"}
        The average effect, or a new site's.
    by_site : bool
        Cluster the OLS errors by site.
    arm : optional
        With several treated arms, the one to draw.
    labels, units : optional
        What to show for any name, as a dict; and the outcome's units, as text.

    Returns
    -------
    Axes
        A row for each outcome, with 50% and 95% intervals. The more the sites differ, the wider the
        posterior's are than those of OLS.

    References
    ----------
    Meager, "Understanding the impact of microcredit expansions", Figures 1, 2, 8 and 9.

    Examples
    --------
    >>> estimates = {
    ...     name: rct.datasets.microcredit_estimates(name) for name in ("profit", "revenues")
    ... }
    >>> fits = {
    ...     name: rct.meta("estimate ~ 1 + (1|site)", table, seed=1)
    ...     for name, table in estimates.items()
    ... }
    >>> ax = rct.plots.plot_outcomes(fits)
    >>> [label.get_text() for label in ax.get_yticklabels()]
    ['profit', 'revenues']
    """
    words = Words(labels, units)
    fits = named_fits(fits)
    name = read_of(of, {"effect": "Partial pooling", "new_site": "New site"})
    ax = row_axes(
        ax, [words.name(outcome) for outcome in fits], words.in_units("Effect") + INTERVALS
    )
    for row, fit in enumerate(fits.values()):
        of_arm = OneArm(fit, arm)
        posterior = Intervals.of_draws(of_arm(Fit.whole(fit).draws_of(of)))
        ols = Intervals(
            inner=of_arm(fit.rct.pooled_ols(0.5, by_site=by_site)),
            outer=of_arm(fit.rct.pooled_ols(0.95, by_site=by_site)),
        )
        posterior.draw(ax, row - _APART, colour=POSTERIOR, marker="o", label="" if row else name)
        ols.draw(
            ax, row + _APART, colour=DATA, marker="s", label="" if row else "Full pooling (OLS)"
        )
    return finish(ax, words)


@checks_keywords
def plot_pooling(
    fits: Fits,
    ax: Axes | None = None,
    *,
    parameter: str = "effect",
    arm: object = None,
    labels: Labels | None = None,
) -> Axes:
    """Draw the factors of `fit.rct.pooling` as bars.

    Parameters
    ----------
    fits : DataTree, or dict of them by name
        One fit has a row for each site. A dict of fits has a row for each, with the mean over its
        sites.
    ax : Axes, optional
        Where to draw. By default, in a new figure.
    parameter : {"effect", "control_mean"}
        The effect, or the mean outcome without treatment.
    arm : optional
        With several treated arms, the one to draw.
    labels : dict, optional
        What to show for any name.

    Returns
    -------
    Axes
        The longer a bar, the more a site's answer is borrowed from the other sites.

    References
    ----------
    Meager, "Understanding the impact of microcredit expansions", Figures 6 and 7.

    Examples
    --------
    >>> fit = rct.meta("estimate ~ 1 + (1|school)", rct.datasets.eight_schools(), seed=1)
    >>> rct.plots.plot_pooling(fit).get_xlabel()
    'Pooling of the effects (0: none, 1: full)'
    """
    words = Words(labels)

    def factors_of(fit: xr.DataTree) -> xr.Dataset:
        Fit.whole(fit).require_sites(parameter)
        return OneArm(fit, arm)(fit.rct.pooling().sel(parameter=parameter))

    if isinstance(fits, xr.DataTree):
        factors = factors_of(fits)
        rows = list(factors["site"].to_numpy())
    else:
        means = [factors_of(fit).mean("site") for fit in named_fits(fits).values()]
        factors = xr.concat(
            [mean.drop_vars("arm", errors="ignore") for mean in means], "fit", data_vars="all"
        )
        rows = list(fits)
    xlabel = f"Pooling of the {parameter.replace('_', ' ')}s (0: none, 1: full)"
    ax = row_axes(ax, [words.name(row) for row in rows], xlabel)
    for n, (name, label) in enumerate(_FACTORS.items()):
        if factors[name].ndim:
            y = np.arange(len(rows)) + offset_in_row(n, len(_FACTORS), height=0.78)
            ax.barh(y, factors[name], height=0.24, color=nth_colour(n), label=label)
        else:
            ax.axvline(
                float(factors[name]),
                color=nth_colour(n),
                linestyle="--",
                label=f"{label} (all sites)",
            )
    ax.set_xlim(0, 1)
    return finish(ax, words)


@checks_keywords
def plot_new_site(
    fit: xr.DataTree,
    ax: Axes | None = None,
    *,
    threshold: float = 0.0,
    arm: object = None,
    labels: Labels | None = None,
    units: str | None = None,
) -> Axes:
    """Draw the distribution of a new site's effect beside the average effect's.

    Parameters
    ----------
    fit : DataTree
        Of several sites or studies.
    ax : Axes, optional
        Where to draw. By default, in a new figure.
    threshold : float
        In outcome units.
    arm : optional
        With several treated arms, the one to draw.
    labels, units : optional
        What to show for any name, as a dict; and the outcome's units, as text.

    Returns
    -------
    Axes
        The shaded area is the probability that a new site's effect is below the threshold.

    Examples
    --------
    >>> fit = rct.meta("estimate ~ 1 + (1|school)", rct.datasets.eight_schools(), seed=1)
    >>> ax = rct.plots.plot_new_site(fit, threshold=5)
    >>> [line.get_label() for line in ax.lines]
    ['New site', 'Average effect']
    """
    words = Words(labels, units)
    of_arm = OneArm(fit, arm)
    new_site = of_arm(fit.rct.new_site()).to_numpy().ravel()
    average = of_arm(fit.rct.effect()).to_numpy().ravel()
    prob_below = float(of_arm(fit.rct.prob_below(threshold, of="new_site")))
    if not np.ptp(new_site):
        raise NotApplicableError(
            f"The priors fix a new site's effect at {new_site[0]:g}, so it has no density to draw."
        )
    low, high = np.quantile(new_site, [0.005, 0.995])
    x = np.union1d(np.linspace(low, high, 400), np.clip(threshold, low, high))
    density = _density(new_site, x)

    ax = axes(ax)
    ax.plot(x, density, color=POSTERIOR, linewidth=2, label="New site")
    if np.ptp(average):
        ax.plot(x, _density(average, x), color=GREY, linestyle="--", label="Average effect")
    else:
        ax.axvline(average[0], color=GREY, linestyle="--", label="Average effect")
    label = f"P(new site < {threshold:g}) = {prob_below:.2f}"
    ax.fill_between(
        x,
        density,
        where=(x <= threshold).tolist(),
        color=POSTERIOR,
        alpha=0.2,
        linewidth=0,
        label=label,
    )
    ax.set(xlabel=effect_on(Fit(fit), words), ylabel="Density", xlim=(low, high), ylim=(0, None))
    return finish(ax, words)


@checks_keywords
def plot_subgroups(
    fits: Fits,
    by: str | Sequence[str],
    ax: Axes | None = None,
    *,
    of: str = "effect",
    arm: object = None,
    labels: Labels | None = None,
    units: str | None = None,
) -> Axes:
    """Draw the effect in each subgroup of a column, or in each combination of several.

    Parameters
    ----------
    fits : DataTree, or dict of them by name
    by : str or list of str
        A column with labels or two values, which the formula interacts with the treatment; or
        several covariates, whose combinations then have a row each, with a series for each fit.
    ax : Axes, optional
        Where to draw. By default, in a new figure.
    of : {"effect", "sites", "new_site"}
        The average effect or a new site's, with a row for each fit; or each site's, for one fit.
    arm : optional
        With several treated arms, the one to draw.
    labels, units : optional
        What to show for any name, as a dict; and the outcome's units, as text.

    Returns
    -------
    Axes
        With 50% and 95% intervals. A hollow marker is a prediction for a site that lacks the
        subgroup.

    References
    ----------
    Meager, "Understanding the impact of microcredit expansions", Figures 10 to 12.

    Examples
    --------
    >>> firms = rct.datasets.simulate_colombia().firms
    >>> fit = rct.fit("products_2020 ~ treat * exports_lag1", firms, seed=1)
    >>> ax = rct.plots.plot_subgroups(fit, "exports_lag1")
    >>> ax.get_legend_handles_labels()[1]
    ['exports_lag1 = 0', 'exports_lag1 = 1']
    """
    words = Words(labels, units)
    fits = named_fits(fits)
    variable = read_of(of, {"effect": "effect", "sites": "site_effect", "new_site": "new_site"})
    by_site = of == "sites"
    if by_site and len(fits) > 1:
        raise InputError("of='sites' draws one fit. Call it once for each, with ax=.")
    answers = []
    for fit in fits.values():
        if of != "effect":
            Fit.whole(fit).require_sites()
        answers.append(without_differences(OneArm(fit, arm)(fit.rct.subgroups(by))))
    first, *others = fits.values()
    xlabel = (words.in_units("Effect") if others else effect_on(Fit(first), words)) + INTERVALS
    if is_crossed(answers[0]):
        return _plot_crossed(dict(zip(fits, answers, strict=True)), variable, ax, xlabel, words)
    levels = list(
        dict.fromkeys(level for answer in answers for level in answer["subgroup"].to_numpy())
    )
    names = list(answers[0]["site"].to_numpy()) if by_site else list(fits)
    column = column_names(by)[0]

    ax = row_axes(
        ax, [words.name(name) for name in names], xlabel, row_height=max(0.38, 0.14 * len(levels))
    )
    in_legend = set()
    for row, answer in enumerate(answers):
        rows = np.arange(len(names)) if by_site else np.array(row)
        for level in answer["subgroup"].to_numpy():
            n = levels.index(level)
            subgroup = answer.sel(subgroup=level)
            y = rows + offset_in_row(n, len(levels), height=0.64)
            # A level is labelled as in "female[1]".
            label = plain(
                words.labels.get(
                    f"{column}[{level}]", f"{words.labels.get(column, column)} = {level}"
                )
            )
            label = "" if level in in_legend else label
            in_legend.add(level)
            intervals = Intervals.of_draws(subgroup[variable])
            intervals.draw(ax, y, colour=nth_colour(n), marker=nth_marker(n), label=label)
            if by_site:
                absent = ~subgroup["observed"].to_numpy()
                predicted = intervals.inner["mean"][absent]
                ax.plot(
                    predicted,
                    y[absent],
                    nth_marker(n),
                    color=nth_colour(n),
                    mfc="white",
                    markersize=5.5,
                )
    if by_site and not answers[0]["observed"].all():
        ax.plot(
            [], [], "o", color=GREY, mfc="white", markersize=5.5, label="Predicted from the rest"
        )
    return finish(ax, words)


def _density(draws: np.ndarray, x: np.ndarray) -> np.ndarray:
    # The bandwidth follows the quartiles, since heavy tails would inflate an SD and flatten the
    # mode.
    bandwidth = 0.9 * stats.iqr(draws) / draws.std() * len(draws) ** -0.2
    return stats.gaussian_kde(draws, bandwidth)(x)


def _plot_crossed(
    answers: dict[Any, xr.Dataset], variable: str, ax: Axes | None, xlabel: str, words: Words
) -> Axes:
    """A row for each combination, since they are too many for a legend; and a series
    for each fit, or each site.
    """
    series = {name: answer[variable] for name, answer in answers.items()}
    if variable == "site_effect":
        (draws,) = series.values()
        series = {site: draws.sel(site=site) for site in draws["site"].to_numpy()}
    labels = list(
        dict.fromkeys(label for draws in series.values() for label in draws["subgroup"].to_numpy())
    )
    ax = row_axes(
        ax, [words.arm(label) for label in labels], xlabel, row_height=max(0.38, 0.12 * len(series))
    )
    for n, (name, draws) in enumerate(series.items()):
        rows = np.array([labels.index(label) for label in draws["subgroup"].to_numpy()])
        y = rows + offset_in_row(n, len(series), height=0.64)
        Intervals.of_draws(draws).draw(
            ax, y, colour=nth_colour(n), marker=nth_marker(n), label=words.name(name)
        )
    return finish(ax, words, legend=len(series) > 1)
