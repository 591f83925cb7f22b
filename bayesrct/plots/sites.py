"""Plots of evidence across sites, after the figures of Meager's working paper."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from scipy import stats

from bayesrct.core.keywords import checks_keywords
from bayesrct.engines.record import read_problem
from bayesrct.errors import InputError, LimitError, NotApplicableError, listing
from bayesrct.plots.style import COLOURS, GREY, axes, plain
from bayesrct.results.intervals import posterior_interval
from bayesrct.results.profiles import one_arm

Fits = xr.DataTree | Mapping[Any, xr.DataTree]

_POSTERIOR, _DATA = COLOURS[0], COLOURS[1]
_MARKERS = "osD^vPX"
_MOST_ROWS = 150
_EFFECT = "Effect, with 50% and 95% intervals"
_FACTORS = {"conventional": "Conventional", "brute_force": "Brute force", "generalized": "Generalized"}


@checks_keywords
def plot_sites(fit: xr.DataTree, ax: Axes | None = None, *, arm: object = None) -> Axes:
    """Draw a forest plot: each site's own estimate against its partially pooled one (Meager, Figures 3 and 4).

    Beneath them stand the average effect and a new site's. A site's own interval runs off the plot if it would dwarf
    the rest.
    """
    rct, at = fit.rct, _arm(fit, arm)
    sites = rct.site_effects().isel(at, missing_dims="ignore")
    count = sites.sizes["site"]
    ax = _rows(ax, [*sites["site"].to_numpy(), "Average", "New site"], _EFFECT)
    own = [rct.own_estimates(prob=prob).isel(at, missing_dims="ignore") for prob in (0.5, 0.95)]
    pooled = [_posterior(draws.isel(at, missing_dims="ignore")) for draws in (sites, rct.effect(), rct.new_site())]
    _intervals(ax, np.arange(count) - 0.16, own, _DATA, "s", "Own estimate")
    _intervals(ax, np.arange(count) + 0.16, pooled[0], _POSTERIOR, "o", "Partial pooling")
    for row, parts in enumerate(pooled[1:], start=count):
        _intervals(ax, row, parts, "black", "D")
    needed = np.hstack(
        [0, own[1]["mean"].fillna(0), *(parts[1][end] for parts in pooled for end in ("lower", "upper"))]
    )
    ax.set_xlim(*np.clip(ax.get_xlim(), needed.min() - np.ptp(needed) / 2, needed.max() + np.ptp(needed) / 2))
    ax.axhline(count - 0.5, color=GREY, linewidth=0.5)
    return _legend(ax)


@checks_keywords
def plot_outcomes(
    fits: Fits, ax: Axes | None = None, *, of: str = "effect", by_site: bool = False, arm: object = None
) -> Axes:
    """Draw several outcomes' effects against their full-pooling OLS estimates (Meager, Figures 1, 2, 8 and 9).

    `fits` is a dict by outcome, and `of` is ``"effect"`` or ``"new_site"``. `by_site` clusters the OLS errors by site.
    """
    fits, name = _named(fits), _choose({"effect": "Partial pooling", "new_site": "New site"}, of, "of")
    ax = _rows(ax, list(fits), _EFFECT)
    for row, fit in enumerate(fits.values()):
        at = _arm(fit, arm)
        draws = (fit.rct.effect() if of == "effect" else fit.rct.new_site()).isel(at, missing_dims="ignore")
        ols = [fit.rct.pooled_ols(prob, by_site=by_site).isel(at, missing_dims="ignore") for prob in (0.5, 0.95)]
        _intervals(ax, row - 0.16, _posterior(draws), _POSTERIOR, "o", "" if row else name)
        _intervals(ax, row + 0.16, ols, _DATA, "s", "" if row else "Full pooling (OLS)")
    return _legend(ax)


@checks_keywords
def plot_pooling(fits: Fits, ax: Axes | None = None, *, parameter: str = "effect", arm: object = None) -> Axes:
    """Draw the pooling factors of the effect or ``"control_mean"`` (Meager, Figures 6 and 7).

    One fit has a row for each site. A dict of fits has a row for each, with the mean over its sites.
    """

    def factors(fit: xr.DataTree) -> xr.Dataset:
        fit.rct.site_sd(parameter)  # refuses a parameter that the fit lacks
        return fit.rct.pooling().sel(parameter=parameter).isel(_arm(fit, arm), missing_dims="ignore")

    if isinstance(fits, xr.DataTree):
        found = factors(fits)
        labels = list(found["site"].to_numpy())
    else:
        found = xr.concat([factors(fit).mean("site") for fit in _named(fits).values()], "fit", data_vars="all")
        labels = list(fits)
    ax = _rows(ax, labels, f"Pooling of the {parameter.replace('_', ' ')}s (0: none, 1: full)")
    for k, (name, label) in enumerate(_FACTORS.items()):
        if found[name].ndim:
            ax.barh(np.arange(len(labels)) + 0.26 * (k - 1), found[name], 0.24, color=COLOURS[k], label=label)
        else:
            ax.axvline(float(found[name]), color=COLOURS[k], linestyle="--", label=f"{label} (all sites)")
    ax.set_xlim(0, 1)
    return _legend(ax)


@checks_keywords
def plot_new_site(fit: xr.DataTree, ax: Axes | None = None, *, threshold: float = 0.0, arm: object = None) -> Axes:
    """Draw the distribution of a new site's effect beside the average effect's, shaded below `threshold`."""
    at = _arm(fit, arm)
    new, average = (
        d.isel(at, missing_dims="ignore").to_numpy().ravel() for d in (fit.rct.new_site(), fit.rct.effect())
    )
    below = float(fit.rct.prob_below(threshold, of="new_site").isel(at, missing_dims="ignore"))
    if not np.ptp(new):
        raise NotApplicableError(f"The priors fix a new site's effect at {new[0]:g}, so it has no density to draw.")
    ends = np.quantile(new, [0.005, 0.995])
    x = np.union1d(np.linspace(ends[0], ends[1], 400), np.clip(threshold, *ends))
    ax = axes(ax)
    ax.plot(x, density := _density(new, x), color=_POSTERIOR, linewidth=2, label="New site")
    if np.ptp(average):
        ax.plot(x, _density(average, x), color=GREY, linestyle="--", label="Average effect")
    else:
        ax.axvline(average[0], color=GREY, linestyle="--", label="Average effect")
    label = f"P(new site < {threshold:g}) = {below:.2f}"
    ax.fill_between(x, density, where=(x <= threshold).tolist(), color=_POSTERIOR, alpha=0.2, linewidth=0, label=label)
    ax.set(xlabel="Effect", ylabel="Density", xlim=tuple(ends), ylim=(0, None))
    ax.legend(frameon=False)
    return ax


@checks_keywords
def plot_subgroups(fits: Fits, by: str, ax: Axes | None = None, *, of: str = "effect", arm: object = None) -> Axes:
    """Draw the effect in each subgroup of the column `by` (Meager, Figures 10 to 12).

    `of` is ``"effect"`` or ``"new_site"``, with a row for each of `fits`; or ``"sites"``, for one fit. A hollow marker
    is a prediction for a site that lacks the subgroup.
    """
    fits, name = _named(fits), _choose({"effect": "effect", "sites": "site_effect", "new_site": "new_site"}, of, "of")
    if of == "sites" and len(fits) > 1:
        raise InputError("of='sites' draws one fit. Call it once for each, with ax=.")
    for fit in fits.values() if of != "effect" else ():
        fit.rct.site_sd()  # refuses a fit without sites
    found = [fit.rct.subgroups(by).isel(_arm(fit, arm), missing_dims="ignore") for fit in fits.values()]
    found = [each.isel(subgroup=slice((each.sizes["subgroup"] + 1) // 2)) for each in found]
    levels = list(dict.fromkeys(level for each in found for level in each["subgroup"].to_numpy()))
    ax, shown = _rows(ax, list(found[0]["site"].to_numpy() if of == "sites" else fits), _EFFECT), set()
    for row, each in enumerate(found):
        for level in each["subgroup"].to_numpy():
            k, one = levels.index(level), each.sel(subgroup=level)
            y = (np.arange(one.sizes["site"]) if of == "sites" else row) + 0.64 * ((k + 0.5) / len(levels) - 0.5)
            colour, marker = COLOURS[k % len(COLOURS)], _MARKERS[k % len(_MARKERS)]
            parts = _posterior(one[name])
            _intervals(ax, y, parts, colour, marker, "" if level in shown else plain(f"{by} = {level}"))
            shown.add(level)
            if of == "sites":
                absent = ~one["observed"].to_numpy()
                ax.plot(parts[0]["mean"][absent], np.asarray(y)[absent], marker, color=colour, mfc="white", ms=5.5)
    return _legend(ax)


@checks_keywords
def plot_ridge(fits: Fits, ax: Axes | None = None, *, parameter: str = "effect") -> Axes:
    """Draw the sizes of the ridge coefficients' posterior means, largest first (Meager, Figures 13 and 14).

    A dict of fits gives a bar for each. `parameter` is as in `fit.rct.ridge_coefficients`.
    """
    means = {name: _block(fit.rct.ridge_coefficients(), parameter)["mean"] for name, fit in _named(fits).items()}
    sizes = pd.DataFrame(means).abs()
    sizes = sizes.loc[sizes.mean(axis=1).sort_values(ascending=False).index]
    label = f"Size of the coefficient on the {parameter.replace('_', ' ')}, per SD of the covariate"
    ax = _rows(ax, list(sizes.index), plain(label), 0.25 + 0.07 * len(means))
    for k, (name, values) in enumerate(sizes.items()):
        y = np.arange(len(sizes)) + 0.8 * ((k + 0.5) / len(means) - 0.5)
        ax.barh(y, values, 0.8 / len(means), color=COLOURS[k % len(COLOURS)], label=plain(name))
    return _legend(ax) if len(means) > 1 else ax


@checks_keywords
def plot_ridge_path(path: pd.DataFrame, ax: Axes | None = None, *, parameter: str = "effect") -> Axes:
    """Draw each coefficient's posterior mean against the ridge's scale. `path` is from `fit.rct.ridge_path`."""
    if not isinstance(path, pd.DataFrame) or path.columns.name != "scale":
        raise InputError("plot_ridge_path draws the result of fit.rct.ridge_path.")
    means, ax = _block(path, parameter).sort_index(axis=1), axes(ax)
    for k, (name, values) in enumerate(means.iterrows()):
        style: dict[str, Any] = {"color": GREY, "linewidth": 0.6}
        if k < 2 * len(COLOURS):
            style = {"color": COLOURS[k % len(COLOURS)], "linestyle": "-" if k < len(COLOURS) else "--"}
            style |= {"marker": _MARKERS[k % len(_MARKERS)], "markersize": 4, "label": plain(name)}
        ax.plot(means.columns, values, **style)
    ax.axhline(0, color=GREY, linewidth=0.8, zorder=0)
    ax.set(xscale="log", xlabel="Scale of the ridge", ylabel="Posterior mean, per SD of the covariate")
    ax.set_xticks(means.columns, [f"{scale:.3g}" for scale in means.columns])
    ax.minorticks_off()
    ax.legend(frameon=False, loc="center left", bbox_to_anchor=(1, 0.5))
    return ax


def _named(fits: Any) -> dict[Any, xr.DataTree]:
    if isinstance(fits, xr.DataTree):
        return {read_problem(fits).spec.outcome: fits}
    if not isinstance(fits, Mapping) or not fits or not all(isinstance(fit, xr.DataTree) for fit in fits.values()):
        raise InputError("Give a fit, or a dict of fits by name, such as {'profit': fit, 'revenues': other}.")
    return dict(fits)


def _choose(options: dict[str, str], chosen: str, name: str) -> str:
    if chosen not in options:
        raise InputError(f"{name}={chosen!r} is not one of {listing(options)}.")
    return options[chosen]


def _arm(fit: xr.DataTree, arm: object) -> dict[str, int]:
    """The place of a treated arm along the fit's own `arm`, which a selection may have reordered."""
    spec = read_problem(fit).spec
    at = one_arm(spec, arm)
    if "arm" not in fit["posterior"].dims:
        return {"arm": 0}
    return {"arm": list(fit["posterior"].indexes["arm"]).index(spec.arms.labels[1 + at])}


def _block(table: pd.DataFrame, parameter: str) -> pd.DataFrame:
    if parameter not in (names := table.index.unique("parameter")):
        raise NotApplicableError(f"No ridge acts on {parameter!r}. Set parameter= to {listing(names)}.")
    return pd.DataFrame(table.xs(parameter))


def _rows(ax: Axes | None, labels: Sequence[Any], xlabel: str, height: float = 0.38) -> Axes:
    if len(labels) > _MOST_ROWS:
        raise LimitError(
            f"{len(labels):,} rows are too many to read; the limit is {_MOST_ROWS}. Tabulate them instead."
        )
    ax = axes(ax, height=1.3 + height * len(labels))
    ax.set_yticks(np.arange(len(labels)), [plain(label) for label in labels])
    ax.set(ylim=(len(labels) - 0.5, -0.5), xlabel=xlabel)
    ax.axvline(0, color=GREY, linewidth=0.8, zorder=0)
    return ax


def _posterior(draws: xr.DataArray) -> list[xr.Dataset]:
    return [posterior_interval(draws, prob) for prob in (0.5, 0.95)]


def _intervals(ax: Axes, y: Any, parts: Sequence[xr.Dataset], colour: str, marker: str, label: str = "") -> None:
    for part, width in zip(parts, (3, 1.1), strict=True):
        ax.hlines(y, part["lower"].to_numpy(), part["upper"].to_numpy(), color=colour, linewidth=width)
    ax.plot(parts[0]["mean"].to_numpy(), y, marker, color=colour, markersize=5.5, label=label)


def _legend(ax: Axes) -> Axes:
    ax.legend(frameon=False, ncols=3, loc="lower center", bbox_to_anchor=(0.5, 1), borderaxespad=0)
    return ax


def _density(draws: np.ndarray, x: np.ndarray) -> np.ndarray:
    # The bandwidth follows the quartiles, since heavy tails would inflate an SD and flatten the peak.
    return stats.gaussian_kde(draws, 0.9 * stats.iqr(draws) / draws.std() * len(draws) ** -0.2)(x)
