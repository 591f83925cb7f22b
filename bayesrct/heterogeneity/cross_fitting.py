"""Tests by repeated cross-fitting: each half of the trial is ranked by a learner of the other.

Estimates are means over the repetitions, so the seed hardly moves them. The two halves are not
independent, since each trained the other's learner, and neither are the repetitions. Yet the mean
has a simple bound on its variance.

Write one half's error as a sum of uncorrelated terms, one for each set J of blocks (Hoeffding's
decomposition). The error is a sum over the tested blocks, and each of those has mean zero given the
training half. So the term of J is zero unless exactly one of its blocks is tested, which happens in
|J| / 2^|J| of all splits: at most half. By Cauchy and Schwarz, the mean over all splits then has at
most half the variance of one split, whatever the learner. That is the usual variance of an estimate
from the whole trial. Drawing only R repetitions adds at most 1 / R of it.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import xarray as xr

from bayesrct.design_based.estimates import Estimates
from bayesrct.design_based.groups import members, sum_by
from bayesrct.design_based.subgroups.ranked import as_normal
from bayesrct.heterogeneity.ranking import Ranks
from bayesrct.heterogeneity.scores import Scores
from bayesrct.heterogeneity.tables import ROW, SIGNIFICANCE, table_of

# In SDs of the residuals: predictions that differ by less are constant, and get this much noise.
_CONSTANT = 1e-5
_NOISE = 1e-3
# A prime, whose multiples turn one set of uniform numbers into another for each repetition.
_RESHUFFLE = 7919


def mean_over_splits(estimates: Sequence[Estimates]) -> Estimates:
    """The mean of estimates that each used both halves, with the bound on its covariance."""
    covariance = np.mean([one.covariance for one in estimates], axis=0)
    return Estimates(
        value=np.mean([one.value for one in estimates], axis=0),
        covariance=covariance * (1 + 1 / len(estimates)),
        df=estimates[0].df,
    )


def centred_in_folds(values: np.ndarray, *, weights: np.ndarray, fold: np.ndarray) -> np.ndarray:
    """Each half has its own learner, so what those predict is compared inside halves only."""
    return values - (sum_by(fold, values, weights) / sum_by(fold, weights))[fold]


@dataclass(frozen=True)
class CrossFitting:
    """The scores, and as (repetition, unit) each unit's half and the `proxy` of its effect.

    `noise` is uniform, and ranks a half whose learner predicted one effect for all.
    """

    scores: Scores
    fold: np.ndarray
    proxy: np.ndarray
    noise: np.ndarray

    # Only a positive slope is evidence of heterogeneity, so its test is one-sided.
    significance = SIGNIFICANCE
    # The variance already allows for the splits, so p-values are not multiplied as medians' are.
    price_of_splitting = 1

    @property
    def _residual_sd(self) -> float:
        return float(self.scores.residual.std()) or 1.0

    @cached_property
    def is_degenerate(self) -> np.ndarray:
        """Mark each (repetition, half) in which the learner predicted one effect for all."""
        ranges = np.empty((len(self.fold), 2))
        for repetition, (fold, proxy) in enumerate(zip(self.fold, self.proxy, strict=True)):
            ranges[repetition] = [np.ptp(proxy[rows]) for rows in members(fold)]
        return ranges <= _CONSTANT * self._residual_sd

    @property
    def degenerate_splits(self) -> int:
        """The number of halves that were ranked at random."""
        return int(self.is_degenerate.sum())

    def predictions(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """For each repetition, each unit's half and its predicted effect."""
        noise_size = _NOISE * self._residual_sd
        for repetition, fold in enumerate(self.fold):
            noise = (self.noise * (1 + _RESHUFFLE * repetition)) % 1 - 0.5
            yield (
                fold,
                self.proxy[repetition] + self.is_degenerate[repetition][fold] * noise_size * noise,
            )

    def _groups(self, n_groups: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for fold, proxy in self.predictions():
            yield fold, Ranks.of(proxy, weights=self.scores.weights, fold=fold).in_groups(n_groups)

    @cached_property
    def _ate(self) -> Estimates:
        return self.scores.mean_of(np.ones((len(self.noise), 1)))

    def ate(self, level: float) -> xr.Dataset:
        """The average effect, which needs no split."""
        return table_of(self._ate, level)

    def cate(self) -> np.ndarray:
        """The mean of each unit's held-out predictions, centred on the average effect."""
        proxy = self.proxy.mean(axis=0, dtype=float)
        return proxy - self.scores.weights @ proxy + self._ate.value[0]

    @cached_property
    def _covariance_with_proxy(self) -> tuple[Estimates, float]:
        """The covariance of the effect with its prediction, and the variance of that prediction."""
        scores = self.scores
        covariances = []
        variances = []
        for fold, proxy in self.predictions():
            centred = centred_in_folds(proxy, weights=scores.weights, fold=fold)
            variance = scores.weights @ centred**2
            fitted = (
                scores.average
                + centred * (scores.weights @ (centred * scores.predicted)) / variance
            )
            covariances.append(scores.mean_of(centred[:, None], explained=fitted[:, None]))
            variances.append(variance)
        return mean_over_splits(covariances), float(np.mean(variances))

    def blp(self, level: float) -> xr.Dataset:
        """The average effect, and the slope of the effect on its prediction, over all splits."""
        covariance, variance = self._covariance_with_proxy
        estimates = Estimates.independent(
            value=np.append(self._ate.value, covariance.value / variance),
            se=np.append(self._ate.se, covariance.se / variance),
            df=self._ate.df[0],
        )
        return table_of(estimates, level)

    def effect_per_sd(self, *, ranked_by_other: bool) -> Estimates:
        """How much the effect rises for each SD of the prediction."""
        covariance, variance = self._covariance_with_proxy
        se = np.hypot(covariance.se, self._error_of_learning() if ranked_by_other else 0.0)
        sd = np.sqrt(variance)
        return Estimates.independent(covariance.value / sd, se / sd, covariance.df[0])

    def _error_of_learning(self) -> float:
        """How much the covariance of the prediction with the effect depends on who trained it.

        Another outcome's learner may follow this one's real moderators by chance, which is no sign
        that the two effects go together. As in `clan`, the SD between halves measures that chance.
        """
        scores = self.scores
        by_half = []
        for fold, proxy in self.predictions():
            centred = centred_in_folds(proxy, weights=scores.weights, fold=fold)
            products = sum_by(fold, centred * scores.predicted, scores.weights)
            by_half.append(products / sum_by(fold, scores.weights))
        return float(np.std(by_half, ddof=1))

    def group_effects(self, n_groups: int, named: np.ndarray | None = None) -> Estimates:
        """The effect in each ranked group, and then in any subgroups that `named` marks."""
        scores = self.scores
        named = np.empty((len(self.noise), 0)) if named is None else named
        of_named = named / (scores.weights @ named)
        estimates = []
        for _, groups in self._groups(n_groups):
            multipliers = np.column_stack([n_groups * groups, of_named])
            group_means = (scores.weights * scores.predicted) @ multipliers
            estimates.append(scores.mean_of(multipliers, explained=group_means))
        return mean_over_splits(estimates)

    def group_means(self, values: np.ndarray, n_groups: int) -> np.ndarray:
        """The mean of each of these (unit, column) values in each group."""
        weighted = n_groups * self.scores.weights[:, None] * values
        return np.mean([groups.T @ weighted for _, groups in self._groups(n_groups)], axis=0)

    def ties(self, n_groups: int) -> np.ndarray:
        """The share of units that each two groups have in common, since tied units are split."""
        weights = n_groups * self.scores.weights
        return np.mean([groups.T * weights @ groups for _, groups in self._groups(n_groups)], 0)

    def gates(self, contrasts: np.ndarray, level: float) -> xr.Dataset:
        """Contrasts of the groups' effects."""
        groups = self.group_effects(n_groups=contrasts.shape[1])
        variances = ((contrasts @ groups.covariance) * contrasts).sum(axis=1)
        estimates = Estimates.independent(
            contrasts @ groups.value, np.sqrt(variances.clip(0)), groups.df[0]
        )
        return table_of(estimates, level)

    def joint_gates(self, n_groups: int) -> Estimates:
        """The groups' effects with their covariance, as normal estimates."""
        return as_normal(self.group_effects(n_groups))

    def criteria(self, n_groups: int) -> tuple[float, float]:
        """The variance of effects that the prediction explains, and the mean squared
        effect of the groups.
        """
        covariance, variance = self._covariance_with_proxy
        explained = 0.0 if self.is_degenerate.all() else max(covariance.value[0], 0) ** 2 / variance
        return explained, float(np.mean(self.group_effects(n_groups).value ** 2))

    def clan(self, values: np.ndarray, n_groups: int, level: float) -> xr.Dataset:
        """Each column's difference between the `top` and `bottom` groups, and its means in the two.

        Who is in a group depends on the learner's noise as well as on who was sampled. The variance
        between halves holds both, and a half-sample varies around the whole sample as that does
        around the population.
        """
        seen = np.isfinite(values).astype(float)
        filled = np.nan_to_num(values)
        by_half = []
        for fold, groups in self._groups(n_groups):
            for half in (0, 1):
                ends = groups[:, [-1, 0]].T * self.scores.weights * (fold == half)
                with np.errstate(invalid="ignore"):
                    by_half.append((ends @ filled) / (ends @ seen))
        means = np.ma.masked_invalid(by_half)
        # A half counts for a column only if both of its groups have that column.
        differences = means[:, 0] - means[:, 1]
        estimate = differences.mean(axis=0).filled(np.nan)
        bottom = (means[:, 0] - differences).mean(axis=0).filled(np.nan)
        se = differences.std(axis=0, ddof=1).filled(np.nan)
        estimates = Estimates.independent(estimate, se, df=min(len(self.fold), self._ate.df[0]))
        return table_of(estimates, level).assign(top=(ROW, bottom + estimate), bottom=(ROW, bottom))
