"""The tests of a result that bayesrct 0.1.0 saved, which must give the answers that it gave then.

Such a result holds splits of its own kind, and no scores. BLP, GATES and CLAN come from a regression in each split, and
medians over splits, as in Chernozhukov, Demirer, Duflo and Fernández-Val.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import xarray as xr

from bayesrct.design_based.estimates import Estimates
from bayesrct.design_based.regression import regress
from bayesrct.heterogeneity import result
from bayesrct.heterogeneity.design import Design
from bayesrct.heterogeneity.matching import common_units
from bayesrct.heterogeneity.options import check_level
from bayesrct.heterogeneity.pooling import as_normal
from bayesrct.heterogeneity.tables import ROW, table_of, tail_probabilities


def _regress_by_design(y: np.ndarray, x: np.ndarray, contrasts: np.ndarray, design: Design) -> Estimates:
    weights = design.regression_weights()
    return regress(y, x, contrasts, weights=weights, strata=design.stratum, clusters=design.blocks())


@dataclass(frozen=True)
class MainSample:
    """One split's test rows, with a `proxy` of their effects from a learner that never saw their outcomes.

    Each fold has its own learner, so proxies are compared inside folds only. `lots` are random numbers that break
    ties. `rows` are the test rows' positions among all units.
    """

    rows: np.ndarray
    y: np.ndarray
    design: Design
    fold: np.ndarray
    proxy: np.ndarray
    baseline: np.ndarray
    noise: np.ndarray

    @cached_property
    def centred(self) -> np.ndarray:
        """The proxy less its fold's mean: exactly zero in a fold where it is constant."""
        centred = np.zeros(len(self.proxy))
        for rows in self._folds():
            if np.ptp(self.proxy[rows]) > 1e-6 * self.y.std():
                centred[rows] = self.proxy[rows] - self.proxy[rows].mean()
        return centred

    @property
    def is_degenerate(self) -> bool:
        """Whether the learner predicted one effect for everyone."""
        return not self.centred.any()

    def _folds(self) -> list[np.ndarray]:
        return [np.flatnonzero(self.fold == fold) for fold in np.unique(self.fold)]

    def groups(self, n_groups: int) -> np.ndarray:
        """Sort each fold into groups of equal size, from the lowest predicted effect (0) to the highest."""
        groups = np.empty(len(self.proxy), int)
        for rows in self._folds():
            order = np.lexsort((self.noise[rows], self.centred[rows]))
            groups[rows[order]] = (2 * np.arange(len(rows)) + 1) * n_groups // (2 * len(rows))
        return groups

    def _effects_along(self, moderators: np.ndarray, contrasts: np.ndarray) -> Estimates:
        w = self.design.centred_treatment()
        x = np.column_stack([w[:, None] * moderators, self.centred, self.baseline])
        return _regress_by_design(self.y, x, contrasts, self.design)

    def blp(self) -> Estimates:
        """The average effect, and the slope of the effect on the proxy. Noise stands in for a constant proxy."""
        proxy = self.centred
        if self.is_degenerate:
            proxy = (self.noise - self.noise.mean()) * self.y.std()
        return self._effects_along(np.column_stack([np.ones(len(proxy)), proxy]), np.eye(2))

    def gates(self, contrasts: np.ndarray) -> Estimates:
        """Contrasts of the groups' average effects."""
        n_groups = contrasts.shape[1]
        return self._effects_along(np.eye(n_groups)[self.groups(n_groups)], contrasts)

    def clan(self, values: np.ndarray, n_groups: int) -> tuple[Estimates, np.ndarray]:
        """Each column's difference between the top and bottom groups, and its means in the two."""
        groups = self.groups(n_groups)
        blocks = self.design.blocks()
        top = groups == n_groups - 1
        bottom = groups == 0
        values = values[self.rows]
        seen = ~np.isnan(values) & (top | bottom)[:, None]
        estimate, se, df, top_mean, bottom_mean = np.full((5, values.shape[1]), np.nan)
        # Columns that are missing in the same rows share one regression.
        patterns, _ = pd.factorize(np.array([pattern.tobytes() for pattern in seen.T], dtype=object))
        for pattern in range(patterns.max() + 1):
            columns = np.flatnonzero(patterns == pattern)
            rows = seen[:, columns[0]]
            if not (top[rows].any() and bottom[rows].any()):
                continue
            some = values[np.ix_(rows, columns)]
            fit = regress(some, top[rows, None].astype(float), np.eye(1), clusters=blocks[rows])
            estimate[columns] = fit.value[:, 0]
            se[columns] = fit.se[:, 0]
            df[columns] = fit.df[0]
            top_mean[columns] = some[top[rows]].mean(axis=0)
            bottom_mean[columns] = some[bottom[rows]].mean(axis=0)
        return Estimates.independent(estimate, se, df), np.array([top_mean, bottom_mean])


@dataclass(frozen=True)
class SplitRegressions:
    """The tests of a result's outcome, on units ranked by one learner of `ranker`: itself, or another result."""

    tree: xr.DataTree
    ranker: xr.DataTree
    learner: int

    # The slope's two-sided test at 5% gave the verdict.
    significance = 0.025

    @property
    def degenerate_splits(self) -> int:
        """The number of generic ML's splits that were ranked by lot."""
        if result.is_forest(self.ranker):
            return 0
        return int(result.values(self.ranker, "splits/degenerate_splits")[self.learner])

    @cached_property
    def _adjusted_outcome(self) -> np.ndarray:
        return result.values(self.tree, "units/outcome") - result.values(self.tree, "units/expected")

    @cached_property
    def _splits(self) -> list[MainSample]:
        mine, theirs = common_units(self.tree, self.ranker)
        design = result.design_of(self.tree)
        noise = result.values(self.ranker, f"units/{result.NOISE}")
        folds = result.values(self.ranker, "splits/fold")
        proxies = result.values(self.ranker, "splits/proxy")[self.learner]
        y = self._adjusted_outcome
        baselines = np.zeros_like(proxies)
        if self.ranker is self.tree and "baseline" in self.tree["splits"].data_vars:
            y = result.values(self.tree, "units/outcome")
            baselines = result.values(self.tree, "splits/baseline")[self.learner]

        splits = []
        for their_fold, proxy, baseline in zip(folds, proxies, baselines, strict=True):
            fold = np.zeros(len(y), int)
            fold[mine] = their_fold[theirs]
            is_tested = their_fold[theirs] >= 0
            rows = mine[is_tested]
            ranked = theirs[is_tested]
            split = MainSample(
                rows=rows,
                y=y[rows],
                design=design.take(rows, fold),
                fold=fold[rows],
                proxy=proxy[ranked].astype(float),
                baseline=baseline[ranked],
                noise=noise[ranked],
            )
            splits.append(split)
        return splits

    def ate(self, level: float) -> xr.Dataset:
        """The average effect. With the outcome less (1 - p) mu1 + p mu0, this is the doubly robust form."""
        design = result.design_of(self.tree)
        w = design.centred_treatment()
        return table_of(_regress_by_design(self._adjusted_outcome, w[:, None], np.eye(1), design), level)

    def cate(self) -> np.ndarray:
        """The median held-out prediction. The learners take no weights, so the average effect sets its level."""
        proxy = median(result.values(self.tree, "splits/proxy")[self.learner]).astype(float)
        return proxy - proxy.mean() + self.ate(level=0.95)["estimate"].item()

    def blp(self, level: float) -> xr.Dataset:
        """The average effect, and the slope of the effect on its prediction."""
        return median_over_splits([split.blp() for split in self._splits], level)

    def gates(self, contrasts: np.ndarray, level: float) -> xr.Dataset:
        """Contrasts of the groups' effects."""
        return median_over_splits([split.gates(contrasts) for split in self._splits], level)

    def joint_gates(self, n_groups: int) -> Estimates:
        """The groups' median effects with their mean covariance, as normal estimates."""
        fits = [as_normal(split.gates(np.eye(n_groups))) for split in self._splits]
        covariance = np.mean([fit.covariance for fit in fits], axis=0)
        return Estimates(median([fit.value for fit in fits]), covariance, df=fits[0].df)

    def clan(self, values: np.ndarray, n_groups: int, level: float) -> xr.Dataset:
        """Each column's difference between the `top` and `bottom` groups, and its means in the two."""
        fits, means = zip(*(split.clan(values, n_groups) for split in self._splits), strict=True)
        top, bottom = median(means)
        return median_over_splits(fits, level).assign(top=(ROW, top), bottom=(ROW, bottom))


def median(values: Sequence[np.ndarray] | np.ndarray) -> np.ndarray:
    """The median along the first axis, of the values that exist."""
    return np.ma.median(np.ma.masked_invalid(np.asarray(values)), axis=0).filled(np.nan)


def median_over_splits(splits: Sequence[Estimates], level: float) -> xr.Dataset:
    """Take medians over splits: of estimates, errors, interval ends, and of the one-sided p-values."""
    check_level(level)
    lower, upper = median([np.array(split.interval(level)) for split in splits])
    tails = median([np.array(tail_probabilities(split)) for split in splits])
    columns = {
        "estimate": median([split.value for split in splits]),
        "se": median([split.se for split in splits]),
        "lower": lower,
        "upper": upper,
        "p_value": 2 * tails.min(axis=0),
    }
    return xr.Dataset({name: (ROW, column) for name, column in columns.items()})
