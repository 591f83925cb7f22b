"""Generic ML's tests as Chernozhukov, Demirer, Duflo and Fernández-Val published them.

In each split, learners are trained on an auxiliary sample. BLP, GATES and CLAN are regressions on
the main sample, which is the rest. Every figure is a median over the splits.

They serve `generic_ml(recipe="published")`, and the results that bayesrct 0.1.0 saved.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import xarray as xr

from bayesrct.design_based.estimates import Estimates
from bayesrct.design_based.groups import distinct_rows, members, renumber
from bayesrct.design_based.regression.least_squares import regress
from bayesrct.design_based.subgroups.ranked import as_normal
from bayesrct.estimands.intervals import check_prob
from bayesrct.heterogeneity import result
from bayesrct.heterogeneity.design import Design
from bayesrct.heterogeneity.matching import common_units
from bayesrct.heterogeneity.tables import ROW, table_of, tail_probabilities


def _unit_weights(design: Design) -> np.ndarray:
    return np.ones(len(design.treated)) if design.weight is None else design.weight


def _regress_by_design(
    y: np.ndarray, x: np.ndarray, contrasts: np.ndarray, design: Design
) -> Estimates:
    weights = _unit_weights(design) * design.regression_weights()
    return regress(
        y, x, contrasts, weights=weights, strata=design.stratum, clusters=design.blocks()
    )


@dataclass(frozen=True)
class MainSample:
    """One split's test rows, with a `proxy` of their effects from a learner that never saw their
    outcomes.

    `baseline` is that learner's prediction of their untreated outcomes. `noise` is uniform, and
    breaks ties. `rows` are the test rows' positions among all units. A forest of 0.1.0 tests
    several folds in one split, each with its own learner, so proxies are compared inside folds
    only.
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
        weights = _unit_weights(self.design)
        for rows in members(self.fold):
            if np.ptp(self.proxy[rows]) > 1e-6 * self.y.std():
                mean = np.average(self.proxy[rows], weights=weights[rows])
                centred[rows] = self.proxy[rows] - mean
        return centred

    @property
    def is_degenerate(self) -> bool:
        """Whether the learner predicted one effect for everyone."""
        return not self.centred.any()

    def groups(self, n_groups: int) -> np.ndarray:
        """Sort each fold into groups of equal size, from the lowest predicted effect
        (0) to the highest.
        """
        groups = np.empty(len(self.proxy), int)
        for rows in members(self.fold):
            ranked = rows[np.lexsort((self.noise[rows], self.centred[rows]))]
            weights = _unit_weights(self.design)[ranked]
            weight_below = np.cumsum(weights) - weights / 2
            groups[ranked] = weight_below * n_groups // weights.sum()
        return groups

    def _effects_along(self, moderators: np.ndarray, contrasts: np.ndarray) -> Estimates:
        w = self.design.centred_treatment()
        x = np.column_stack([w[:, None] * moderators, self.centred, self.baseline])
        return _regress_by_design(self.y, x, contrasts, self.design)

    def blp(self) -> Estimates:
        """The average effect, and the slope of the effect on the proxy.

        Noise stands in for a constant proxy.
        """
        proxy = self.centred
        if self.is_degenerate:
            proxy = (self.noise - self.noise.mean()) * self.y.std()
        return self._effects_along(np.column_stack([np.ones(len(proxy)), proxy]), np.eye(2))

    def gates(self, contrasts: np.ndarray) -> Estimates:
        """Contrasts of the groups' average effects."""
        n_groups = contrasts.shape[1]
        return self._effects_along(np.eye(n_groups)[self.groups(n_groups)], contrasts)

    def criteria(self, n_groups: int) -> tuple[float, float]:
        """The variance of effects that the proxy explains, and the mean squared effect
        of the groups.
        """
        slope = self.blp().value[1]
        variance = np.average(self.centred**2, weights=_unit_weights(self.design))
        return slope**2 * variance, np.mean(self.gates(np.eye(n_groups)).value ** 2)

    def clan(self, values: np.ndarray, n_groups: int) -> tuple[Estimates, np.ndarray]:
        """Each column's difference between the top and bottom groups, and its means in the two."""
        groups = self.groups(n_groups)
        blocks = self.design.blocks()
        weights = _unit_weights(self.design)
        top = groups == n_groups - 1
        bottom = groups == 0
        values = values[self.rows]
        seen = ~np.isnan(values) & (top | bottom)[:, None]
        estimate, se, df, top_mean, bottom_mean = np.full((5, values.shape[1]), np.nan)
        # Columns that are missing in the same rows share one regression.
        _, patterns = distinct_rows(np.packbits(seen, axis=0).T)
        for columns in members(patterns):
            rows = seen[:, columns[0]]
            if not (top[rows].any() and bottom[rows].any()):
                continue
            some = values[np.ix_(rows, columns)]
            fit = regress(
                some,
                top[rows, None].astype(float),
                np.eye(1),
                weights=weights[rows],
                clusters=blocks[rows],
            )
            estimate[columns] = fit.value[:, 0]
            se[columns] = fit.se[:, 0]
            df[columns] = fit.df[0]
            top_mean[columns] = np.average(some, axis=0, weights=(weights * top)[rows])
            bottom_mean[columns] = np.average(some, axis=0, weights=(weights * bottom)[rows])
        return Estimates.independent(estimate, se, df), np.array([top_mean, bottom_mean])


@dataclass(frozen=True)
class SplitRegressions:
    """The tests of a result's outcome, on units ranked by a learner of `ranker`:
    itself, or another result.
    """

    tree: xr.DataTree
    ranker: xr.DataTree
    learner: str | None

    # The slope's two-sided test at 5% gives the verdict.
    significance = 0.025

    @property
    def price_of_splitting(self) -> int:
        """A median p-value is valid once it is doubled.

        Results of 0.1.0 were not, and keep their answers.
        """
        return 2 if result.is_published(self.tree) else 1

    @property
    def degenerate_splits(self) -> int:
        """The number of splits that were ranked at random."""
        return sum(split.is_degenerate for split in self._splits)

    @cached_property
    def _adjusted_outcome(self) -> np.ndarray:
        expected = result.values(self.tree, "units/expected")
        return result.values(self.tree, "units/outcome") - expected

    @cached_property
    def _splits(self) -> list[MainSample]:
        mine, theirs = common_units(self.tree, self.ranker)
        design = result.design_of(self.tree)
        noise = result.values(self.ranker, f"units/{result.NOISE}")
        proxies = result.predictions(self.ranker, "proxy", self.learner)
        # Another result's learners did not predict this outcome, so its own baseline stands in.
        y = self._adjusted_outcome
        baselines = np.zeros_like(proxies)
        if self.ranker is self.tree and "baseline" in self.tree["splits"].data_vars:
            y = result.values(self.tree, "units/outcome")
            baselines = result.predictions(self.tree, "baseline", self.learner)

        splits = []
        for at, their_fold in result.main_folds(self.ranker):
            fold = np.zeros(len(y), int)
            fold[mine] = their_fold[theirs]
            is_tested = their_fold[theirs] >= 0
            rows = mine[is_tested]
            ranked = theirs[is_tested]
            split = MainSample(
                rows=rows,
                y=y[rows],
                design=design.take(rows, fold),
                fold=renumber(fold[rows]),
                proxy=proxies[at, ranked].astype(float),
                baseline=baselines[at, ranked],
                noise=noise[ranked],
            )
            splits.append(split)
        return splits

    def ate(self, level: float) -> xr.Dataset:
        """The average effect of 0.1.0.

        With the outcome less (1 - p) mu1 + p mu0, this is the doubly robust form.
        """
        design = result.design_of(self.tree)
        w = design.centred_treatment()
        return table_of(
            _regress_by_design(self._adjusted_outcome, w[:, None], np.eye(1), design), level
        )

    def cate(self) -> np.ndarray:
        """The effects of 0.1.0: each median held-out prediction, centred on the average effect."""
        proxy = median(result.predictions(self.tree, "proxy", self.learner)).astype(float)
        return proxy - proxy.mean() + self.ate(level=0.95)["estimate"].item()

    def blp(self, level: float) -> xr.Dataset:
        """The average effect, and the slope of the effect on its prediction."""
        return self._medians([split.blp() for split in self._splits], level)

    def gates(self, contrasts: np.ndarray, level: float) -> xr.Dataset:
        """Contrasts of the groups' effects."""
        return self._medians([split.gates(contrasts) for split in self._splits], level)

    def joint_gates(self, n_groups: int) -> Estimates:
        """The groups' median effects with their mean covariance, as normal estimates."""
        fits = [as_normal(split.gates(np.eye(n_groups))) for split in self._splits]
        covariance = np.mean([fit.covariance for fit in fits], axis=0)
        return Estimates(median([fit.value for fit in fits]), covariance, df=fits[0].df)

    def ties(self, n_groups: int) -> np.ndarray:
        """The published recipe puts each unit in one group."""
        return np.eye(n_groups)

    def criteria(self, n_groups: int) -> tuple[float, float]:
        """The medians of the criteria by which learners are compared."""
        return tuple(median(np.array([split.criteria(n_groups) for split in self._splits])))

    def clan(self, values: np.ndarray, n_groups: int, level: float) -> xr.Dataset:
        """Each column's difference between the `top` and `bottom` groups, and its means
        in the two.
        """
        fits, means = zip(*(split.clan(values, n_groups) for split in self._splits), strict=True)
        top, bottom = median(means)
        return self._medians(fits, level).assign(top=(ROW, top), bottom=(ROW, bottom))

    def _medians(self, splits: Sequence[Estimates], level: float) -> xr.Dataset:
        return median_over_splits(splits, level, price=self.price_of_splitting)


def median(values: Sequence[np.ndarray] | np.ndarray) -> np.ndarray:
    """The median along the first axis, of the values that exist."""
    return np.ma.median(np.ma.masked_invalid(np.asarray(values)), axis=0).filled(np.nan)


def median_over_splits(splits: Sequence[Estimates], level: float, *, price: int) -> xr.Dataset:
    """Take medians over splits: of estimates, errors, interval ends, and of the one-sided p-values.

    The median interval misses at most `price` times as often as one split's, and p-values are
    multiplied by it.
    """
    check_prob(level, "level")
    level_of_split = 1 - (1 - level) / price
    lower, upper = median([np.array(split.interval(level_of_split)) for split in splits])
    tails = median([np.array(tail_probabilities(split)) for split in splits])
    columns = {
        "estimate": median([split.value for split in splits]),
        "se": median([split.se for split in splits]),
        "lower": lower,
        "upper": upper,
        "p_value": np.minimum(price * 2 * tails.min(axis=0), 1.0),
    }
    return xr.Dataset({name: (ROW, column) for name, column in columns.items()})
