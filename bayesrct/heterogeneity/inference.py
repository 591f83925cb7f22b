"""BLP, GATES and CLAN (Chernozhukov, Demirer, Duflo and Fernández-Val), for any honest prediction of the effects."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import stats

from bayesrct.design_based.estimates import Estimates
from bayesrct.design_based.regression import regress
from bayesrct.heterogeneity.assignment import Assignment


def average_effect(y: np.ndarray, assignment: Assignment) -> Estimates:
    """The average effect on `y`, with strata effects.

    Where `y` is the outcome less (1 - p) mu1 + p mu0, this is the augmented inverse-propensity (doubly robust) form.
    """
    w, weights = assignment.contrast()
    return regress(y, w[:, None], np.eye(1), weights=weights, strata=assignment.stratum, clusters=assignment.blocks())


@dataclass(frozen=True)
class HeldOut:
    """One split's test rows, with a `proxy` of their effects from a learner that never saw their outcomes.

    Each fold has its own learner, so proxies are compared inside folds only. `lots` are random numbers that break
    ties. `rows` are the test rows' positions among all units.
    """

    rows: np.ndarray
    y: np.ndarray
    assignment: Assignment
    fold: np.ndarray
    proxy: np.ndarray
    baseline: np.ndarray
    lots: np.ndarray

    @cached_property
    def centred(self) -> np.ndarray:
        """The proxy less its fold's mean: exactly zero in a fold where it is constant."""
        result = np.zeros(len(self.proxy))
        for rows in self._folds():
            if np.ptp(self.proxy[rows]) > 1e-6 * self.y.std():
                result[rows] = self.proxy[rows] - self.proxy[rows].mean()
        return result

    @property
    def degenerate(self) -> bool:
        """Whether the learner predicted one effect for everyone."""
        return not self.centred.any()

    def _folds(self) -> list[np.ndarray]:
        return [np.flatnonzero(self.fold == fold) for fold in np.unique(self.fold)]

    def groups(self, n_groups: int) -> np.ndarray:
        """Sort each fold into groups of equal size, from the lowest predicted effect (0) to the highest."""
        result = np.empty(len(self.proxy), int)
        for rows in self._folds():
            order = np.lexsort((self.lots[rows], self.centred[rows]))
            result[rows[order]] = (2 * np.arange(len(rows)) + 1) * n_groups // (2 * len(rows))
        return result

    def _effects_along(self, moderators: np.ndarray, contrasts: np.ndarray) -> Estimates:
        w, weights = self.assignment.contrast()
        x = np.column_stack([w[:, None] * moderators, self.centred, self.baseline])
        return regress(
            self.y, x, contrasts, weights=weights, strata=self.assignment.stratum, clusters=self.assignment.blocks()
        )

    def blp(self) -> Estimates:
        """The average effect, and the slope of the effect on the proxy. Noise stands in for a constant proxy."""
        proxy = (self.lots - self.lots.mean()) * self.y.std() if self.degenerate else self.centred
        return self._effects_along(np.column_stack([np.ones(len(proxy)), proxy]), np.eye(2))

    def gates(self, contrasts: np.ndarray) -> Estimates:
        """Contrasts of the groups' average effects."""
        n_groups = contrasts.shape[1]
        return self._effects_along(np.eye(n_groups)[self.groups(n_groups)], contrasts)

    def clan(self, values: np.ndarray, n_groups: int) -> tuple[Estimates, np.ndarray]:
        """Each column's difference between the top and bottom groups, and its means in the two. Gaps are skipped."""
        groups, blocks = self.groups(n_groups), self.assignment.blocks()
        top, bottom = groups == n_groups - 1, groups == 0
        values = values[self.rows]
        seen = ~np.isnan(values) & (top | bottom)[:, None]
        estimate, se, df, *means = np.full((5, values.shape[1]), np.nan)
        patterns = pd.factorize(np.array([pattern.tobytes() for pattern in seen.T], dtype=object))[0]
        for pattern in range(patterns.max() + 1):
            columns = np.flatnonzero(patterns == pattern)
            rows = seen[:, columns[0]]
            if (rows & top).any() and (rows & bottom).any():
                some = values[np.ix_(rows, columns)]
                fit = regress(some, top[rows, None] * 1.0, np.eye(1), clusters=blocks[rows])
                estimate[columns] = fit.value[:, 0]
                se[columns] = fit.se[:, 0]
                df[columns] = fit.df[0]
                means[0][columns], means[1][columns] = some[top[rows]].mean(axis=0), some[bottom[rows]].mean(axis=0)
        return Estimates(estimate, np.diag(se**2), df), np.array(means)


def median(values: Sequence[np.ndarray] | np.ndarray) -> np.ndarray:
    """The median along the first axis, of the values that exist."""
    return np.ma.median(np.ma.masked_invalid(np.asarray(values)), axis=0).filled(np.nan)


def over_splits(splits: Sequence[Estimates], level: float) -> dict[str, np.ndarray]:
    """Take medians over splits: of estimates, errors, interval ends, and of the one-sided p-values."""
    estimate = np.array([split.value for split in splits])
    se = np.array([split.se for split in splits])
    df = np.array([split.df for split in splits])
    margin = stats.t.ppf((1 + level) / 2, df) * se
    with np.errstate(divide="ignore", invalid="ignore"):
        t = np.where(estimate == 0, 0.0, estimate / se)
    return {
        "estimate": median(estimate),
        "se": median(se),
        "lower": median(estimate - margin),
        "upper": median(estimate + margin),
        "p_value": 2 * np.minimum(median(stats.t.sf(t, df)), median(stats.t.cdf(t, df))),
    }


def holm(p: np.ndarray) -> np.ndarray:
    """Holm's (1979) adjusted p-values, which bound the chance of any false finding."""
    order = np.argsort(p)
    adjusted = np.empty(len(p))
    adjusted[order] = np.maximum.accumulate(p[order] * (np.isfinite(p).sum() - np.arange(len(p))))
    return np.minimum(adjusted, 1.0)
