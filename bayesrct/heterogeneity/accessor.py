"""`.hte`: the questions that a causal forest and generic ML both answer."""

import numbers
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy import stats

from bayesrct.core.keywords import methods_check_keywords
from bayesrct.data.frame import as_frame
from bayesrct.data.units import by_unit
from bayesrct.errors import InputError, NotApplicableError, listing
from bayesrct.heterogeneity import columns as clan_columns
from bayesrct.heterogeneity import inference, pooling, result, summary
from bayesrct.heterogeneity.sample import whole_number, workers
from bayesrct.table import TableColumn

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Contrasts = Sequence[tuple[int, int]] | Mapping[str, Sequence[float]]
_MOST_GROUPS = 100


@methods_check_keywords
class HTEAccessor:
    """Read a result of `causal_forest` or `generic_ml`.

    Effects are in the outcome's units. Tests have strata effects, CR2 errors by cluster (or by matched pair) and a t
    reference, and their p-values are two-sided. With generic ML, `learner=` picks another learner than the best.
    """

    def __init__(self, tree: xr.DataTree) -> None:
        self._result = tree

    @property
    def _tree(self) -> xr.DataTree:
        return _checked(self._result)

    def summary(self, *, learner: str | None = None) -> summary.Summary:
        """Say whether heterogeneity was found, with the main figures and what was left out."""
        tables = self.ate(), self.blp(learner=learner), self.gates(learner=learner)
        return summary.summarise(self._tree, _learner(self._tree, learner), *tables)

    def found(self, *, learner: str | None = None) -> bool:
        """Whether heterogeneity was found: the BLP slope is positive, with a p-value below 0.05."""
        return summary.found(self.blp(learner=learner))

    def cate(self, data: Any = None, *, learner: str | None = None) -> xr.DataArray:
        """Each unit's predicted effect, from trees or splits that never saw its cluster; or that of each row of `data`.

        Predictions always vary, if only by noise. `blp` tests whether the variation is real.
        """
        if data is not None:
            return self.predict(data)["estimate"].rename("cate")
        tree, chosen = self._tree, _learner(self._tree, learner)
        if tree.attrs["bayesrct_kind"] == "causal_forest":
            cate = result.values(tree, "units/cate")
        else:
            # The learners take no weights, so with unequal shares their level is off: the average effect sets it.
            proxy = inference.median(result.values(tree, "splits/proxy")[chosen]).astype(float)
            cate = proxy - proxy.mean() + float(self.ate()["estimate"])
        return xr.DataArray(cate.astype(float), by_unit(result.index_of(tree)), "unit", name="cate")

    def predict(self, data: Any = None, *, level: float = 0.95, n_jobs: int = -1) -> xr.Dataset:
        """A causal forest's effects with standard errors: out of bag, or for the rows of `data`, matched by name.

        The intervals cover the forest's smoothed effect, so they miss more often where the true effect peaks or
        jumps (Athey, Tibshirani and Wager 2019, section 4).
        """
        tree = self._tree
        if tree.attrs["bayesrct_kind"] != "causal_forest":
            raise NotApplicableError("Generic ML keeps no learner to predict with. Use causal_forest for that.")
        if data is None:
            index, effect, se = result.index_of(tree), *(result.values(tree, f"units/{v}") for v in ("cate", "cate_se"))
        else:
            from bayesrct.heterogeneity.forest import predict

            frame = as_frame(data)
            index, (effect, se) = frame.index, predict(tree, frame, workers(n_jobs))
        margin = stats.norm.ppf((1 + _level(level)) / 2) * se
        table = {"estimate": effect.copy(), "se": se.copy(), "lower": effect - margin, "upper": effect + margin}
        return xr.Dataset({name: ("unit", values) for name, values in table.items()}, by_unit(index))

    def importance(self) -> xr.DataArray:
        """Each covariate's share of the splits near the trees' roots, largest first; `selected` marks those kept.

        The splits are the pilot forest's, or for generic ML those of a forest that imitates the best learner. It is
        no test: noise gets its share too, and a covariate with many values more than a binary one.
        """
        covariates = self._tree["covariates"].to_dataset().set_coords("selected")
        return covariates["importance"].isel(covariate=np.argsort(-covariates["importance"].values, kind="stable"))

    def screened(self) -> pd.Series:
        """The covariates that were left out before fitting, each with its reason."""
        return TableColumn(result.screened_of(self._tree), name="reason", dtype="str").rename_axis("covariate")

    def learners(self) -> xr.Dataset:
        """Generic ML's comparison of learners. `best` has the largest `blp_criterion`, slope^2 x Var(proxy).

        `gates_criterion` is the mean squared effect of five groups. `degenerate_splits` counts the splits in which the
        learner predicted one effect for all.
        """
        splits = self._tree["splits"].to_dataset()
        if "blp_criterion" not in splits:
            raise NotApplicableError("A causal forest has no learners to compare. Use generic_ml for that.")
        best = np.arange(splits.sizes["learner"]) == splits.attrs["best"]
        return (
            splits[["blp_criterion", "gates_criterion", "degenerate_splits"]]
            .assign(best=("learner", best))
            .drop_attrs()
        )

    def ate(self, *, level: float = 0.95) -> xr.Dataset:
        """The doubly robust average effect, from all units, with the strata's effects and the design's propensities."""
        fit = inference.average_effect(result.adjusted_outcome(self._tree), result.assignment_of(self._tree))
        return xr.Dataset({name: values[0] for name, values in inference.over_splits([fit], _level(level)).items()})

    def blp(self, *, learner: str | None = None, level: float = 0.95) -> xr.Dataset:
        """The best linear predictor of the effect from its held-out prediction (Chernozhukov et al.).

        `ate` is the average effect. `het` is the slope: 0 if the prediction says nothing, 1 if it is calibrated.
        """
        return _table([test.blp() for test in self._tests(learner)], level, "term", ["ate", "het"])

    def gates(
        self,
        n_groups: int = 5,
        *,
        contrasts: Contrasts = (),
        by: xr.DataTree | None = None,
        learner: str | None = None,
        level: float = 0.95,
    ) -> xr.Dataset:
        """Average effects in groups of equal size, from the lowest held-out prediction ("1") to the highest.

        Parameters
        ----------
        contrasts
            Rows beyond "top-bottom": pairs such as `[(4, 2)]` for group 4 less group 2, or weights by label, such as
            `{"top-rest": [-0.25, -0.25, -0.25, -0.25, 1]}`.
        by
            Another outcome's result on the same units. Its groups are used, which shows a trade-off: this outcome's
            effect on those who gain most and least in the other.
        """
        rows = _contrasts(self._n_groups(n_groups), contrasts)
        fits = [test.gates(np.array(list(rows.values()))) for test in self._tests(learner, by)]
        ranker = self._tree if by is None else by
        table = _table(fits, level, "group", list(rows))
        return table.assign_attrs(outcome=self._tree.attrs["outcome"], ranked_by=ranker.attrs["outcome"])

    def pooled_gates(
        self,
        threshold: float | Sequence[float] = 0.0,
        *,
        n_groups: int = 5,
        scale: float | None = None,
        learner: str | None = None,
        level: float = 0.95,
    ) -> xr.Dataset:
        """The groups' effects partially pooled, and each one's posterior probability of exceeding `threshold`.

        The GATES estimates are normal around the groups' effects, with their full covariance, widened to match their
        t intervals. The effects are normal around a mean with a flat prior. Their SD, `between_sd`, has a half-normal
        prior of this `scale`: by default, the root of the estimates' variance plus their mean squared error.
        """
        n_groups, level = self._n_groups(n_groups), _level(level)
        thresholds = np.asarray(threshold)
        if thresholds.dtype.kind not in "iuf" or thresholds.ndim > 1 or not np.isfinite(thresholds).all():
            raise InputError(f"The threshold must be a number or a list of numbers; got {threshold!r}.")
        if scale is not None and not (isinstance(scale, numbers.Real) and 0 < scale < np.inf):
            raise InputError(f"scale= is a prior SD in the outcome's units, above zero; got {scale!r}.")
        fits = [test.gates(np.eye(n_groups)) for test in self._tests(learner)]
        estimate = inference.median([fit.value for fit in fits])
        widths = [stats.t.ppf(0.975, fit.df) / stats.norm.ppf(0.975) for fit in fits]
        covariance = np.mean([fit.covariance * np.outer(w, w) for fit, w in zip(fits, widths, strict=True)], axis=0)
        if not np.isfinite(covariance).all():
            raise InputError(f"The trial is too small to estimate the effects of {n_groups} groups. Use fewer.")
        scale = scale or float(np.sqrt(estimate.var(ddof=1) + np.diag(covariance).mean()))
        posterior = pooling.pool(estimate, covariance, scale)
        mean, sd = posterior.moments()
        table = xr.Dataset(
            {
                "unpooled": ("group", estimate),
                "mean": ("group", mean),
                "sd": ("group", sd),
                "lower": ("group", posterior.quantile((1 - level) / 2)),
                "upper": ("group", posterior.quantile((1 + level) / 2)),
                "prob_exceeds": (("threshold", "group"), [posterior.exceeds(t) for t in thresholds.ravel()]),
                "between_sd": posterior.weights @ posterior.between_sd,
            },
            coords={"group": [str(k + 1) for k in range(n_groups)], "threshold": thresholds.ravel()},
            attrs={"scale": scale},
        )
        return table if thresholds.ndim else table.squeeze("threshold")

    def clan(
        self,
        columns: str | Sequence[str] | None = None,
        data: Any = None,
        *,
        n_groups: int = 5,
        learner: str | None = None,
        level: float = 0.95,
    ) -> xr.Dataset:
        """Who is in the top group and who in the bottom: each column's mean in the two, and their difference.

        Read it only where heterogeneity was `found`. It describes the groups, and says nothing of what causes their
        effects. `p_adjusted` is Holm's over the columns shown, and `sd` is each column's SD. `columns` defaults to
        the covariates; for any other, pass the frame of the fit as `data`.
        """
        labels, values = clan_columns.describe(self._tree, columns, data)
        n_groups = self._n_groups(n_groups)
        fits, means = zip(*(test.clan(values, n_groups) for test in self._tests(learner)), strict=True)
        table, (top, bottom) = _table(fits, level, "covariate", labels), inference.median(means)
        extras = {
            "p_adjusted": inference.holm(table["p_value"].values),
            "top": top,
            "bottom": bottom,
            "sd": pd.DataFrame(values).std().to_numpy(),
        }
        table = table.assign({name: ("covariate", extra) for name, extra in extras.items()})
        table.attrs["outcome"] = self._tree.attrs["outcome"]
        if not self.found(learner=learner):
            table.attrs["warning"] = f"No heterogeneity was detected. {summary.CLAN_WARNING}"
        return table

    def trade_off(
        self,
        other: xr.DataTree,
        columns: str | Sequence[str] | None = None,
        data: Any = None,
        *,
        n_groups: int = 5,
        level: float = 0.95,
    ) -> xr.Dataset:
        """Two outcomes' CLAN side by side, along `outcome` (Chowdhury, Ceballos-Sierra and Sulaiman, Table A3).

        Opposite signs mean that the two outcomes' top gainers are different people. `found` says for which outcome
        that can be read at all. `gates(by=other)` tests the trade-off itself.
        """
        both = (self, HTEAccessor(_checked(other)))
        names = [side._tree.attrs["outcome"] for side in both]
        if names[0] == names[1]:
            names = [f"{name} ({k})" for k, name in enumerate(names, 1)]
        if columns is None:
            mine, theirs = (result.values(side._tree, "covariates/covariate").tolist() for side in both)
            columns = [name for name in mine if name in theirs]
        tables = [side.clan(columns, data, n_groups=n_groups, level=level).assign(found=side.found()) for side in both]
        shared = [name for name in tables[0]["covariate"].values if name in tables[1]["covariate"]]
        return xr.concat(
            [table.sel(covariate=shared).drop_attrs() for table in tables], pd.Index(names, name="outcome")
        )

    def plot_gates(
        self, n_groups: int = 5, *, by: xr.DataTree | None = None, learner: str | None = None, ax: "Axes | None" = None
    ) -> "Axes":
        """Plot the groups' effects around the average effect."""
        from bayesrct.plots.heterogeneity import plot_gates

        return plot_gates(self.gates(n_groups, by=by, learner=learner), self.ate(), ax)

    def plot_importance(self, most: int = 15, *, ax: "Axes | None" = None) -> "Axes":
        """Plot the covariates that the trees split on most."""
        from bayesrct.plots.heterogeneity import plot_importance

        return plot_importance(self.importance()[: whole_number("most", most, 1)], ax)

    def plot_clan(
        self,
        columns: str | Sequence[str] | None = None,
        data: Any = None,
        *,
        other: xr.DataTree | None = None,
        n_groups: int = 5,
        ax: "Axes | None" = None,
    ) -> "Axes":
        """Plot CLAN differences in SDs, beside those of an `other` outcome; by default, of the 15 most important."""
        from bayesrct.plots.heterogeneity import plot_clan

        if columns is None:
            shared = result.values(self._tree if other is None else _checked(other), "covariates/covariate")
            columns = [name for name in self.importance()["covariate"].values.tolist() if name in shared][:15]
        if other is not None:
            return plot_clan(self.trade_off(other, columns, data, n_groups=n_groups), ax)
        return plot_clan(self.clan(columns, data, n_groups=n_groups), ax)

    def _tests(self, learner: str | None, by: xr.DataTree | None = None) -> list[inference.HeldOut]:
        return result.held_out(self._tree, _learner(self._tree if by is None else _checked(by), learner), by)

    def _n_groups(self, n_groups: int) -> int:
        folds = result.values(self._tree, "splits/fold")
        most = min(_MOST_GROUPS, int((folds >= 0).sum(axis=1).min()) // (int(folds.max()) + 1))
        if whole_number("n_groups", n_groups, 2) > max(most, 5):
            raise InputError(f"n_groups={n_groups} is too many for this trial; the most is {max(most, 5)}.")
        return int(n_groups)


def _checked(tree: xr.DataTree) -> xr.DataTree:
    if not isinstance(tree, xr.DataTree) or tree.attrs.get("bayesrct_kind") not in ("causal_forest", "generic_ml"):
        raise NotApplicableError("This needs a result of causal_forest or generic_ml. Read a Bayesian fit with .rct.")
    return tree


def _learner(tree: xr.DataTree, learner: str | None) -> int:
    names = result.values(tree, "splits/learner").tolist()
    if learner is not None and learner not in names:
        raise InputError(f"learner={learner!r} is not one of this result's learners: {listing(names)}.")
    return int(tree["splits"].attrs["best"]) if learner is None else names.index(learner)


def _level(level: float) -> float:
    if not (isinstance(level, numbers.Real) and 0 < level < 1):
        raise InputError(f"level= must be between 0 and 1, such as 0.95; got {level!r}.")
    return level


def _table(fits: Sequence[inference.Estimates], level: float, dim: str, labels: list[str]) -> xr.Dataset:
    table = inference.over_splits(fits, _level(level))
    return xr.Dataset({name: (dim, values) for name, values in table.items()}, {dim: labels})


def _contrasts(n_groups: int, extra: Contrasts) -> dict[str, np.ndarray]:
    groups = dict(zip(map(str, range(1, n_groups + 1)), np.eye(n_groups), strict=True))
    try:
        if isinstance(extra, Mapping):
            added = {str(label): np.array(weights, float).reshape(n_groups) for label, weights in extra.items()}
        else:
            added = {f"{first}-{second}": groups[str(first)] - groups[str(second)] for first, second in extra}
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"contrasts= takes pairs of groups from 1 to {n_groups}, such as [(2, 1)], or {n_groups} weights by "
            f"label; got {extra!r}."
        ) from error
    rows = {**groups, "top-bottom": groups[str(n_groups)] - groups["1"]}
    for label, weights in added.items():
        if label in rows or not np.isfinite(weights).all() or not weights.any():
            raise InputError(f"In contrasts=, {label!r} needs a label of its own and finite weights, not all zero.")
    return rows | added
