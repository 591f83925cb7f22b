"""The regression that a trial's design calls for, and any average of its predictions.

Each arm's predictions are right on average, in the whole trial and along every moderator, whatever
the outcome's shape: the weighted residuals sum to zero there, and the weights make each arm stand
for the whole trial.

Every estimate is a weighted sum of the rows' outcomes. Its *influence* is the rows' part in that
sum, from which its value and its robust variance both follow.
"""

import copy
from functools import cached_property

import numpy as np

from bayesrct.core.tall import rowwise
from bayesrct.design_based.estimates import Estimates
from bayesrct.design_based.groups import sum_by
from bayesrct.design_based.matrices import cross_product
from bayesrct.design_based.regression.adjustment import Adjustment, Regressors, ridge_penalty
from bayesrct.design_based.regression.assignment import Assignment
from bayesrct.design_based.regression.blocks import Blocks
from bayesrct.design_based.regression.components import Components
from bayesrct.design_based.regression.least_squares import Regression


class DesignRegression:
    """The design's regression of one trial, or of one site.

    `summed` says that it will be averaged with other sites.
    """

    def __init__(
        self,
        y: np.ndarray,
        within: np.ndarray,
        assignment: Assignment,
        covariates: Regressors,
        *,
        summed: bool = False,
    ) -> None:
        self.y = y
        self.within = within
        self.assignment = assignment
        self.blocks = Blocks.of(assignment)
        self.adjustment = Adjustment.of(covariates, self.blocks)
        self._corrects_ratios = self.blocks.needs_ratio_correction(summed=summed)

        # What a treated arm adds: a step in the strata that have no level for it, and its own
        # slopes.
        needs_step = ~self.blocks.own_levels[assignment.strata]
        self._added = self.adjustment.values
        if not self.adjustment.by_arm.all():
            self._added = self._added[:, self.adjustment.by_arm]
        if needs_step.any():
            self._added = np.column_stack([needs_step, self._added])
        self._treated = [
            arm for arm, units in enumerate(assignment.counts_by_arm()) if arm and units
        ]
        x = rowwise(self._regressors, self.adjustment.values, self._added, assignment.arms)

        levels = self.blocks.levels()
        weights = self.blocks.weights()
        shrunk = np.zeros(x.shape[1], dtype=bool)
        shrunk[self._columns_of(0)] = self.adjustment.shrunk
        penalty = ridge_penalty(x, y, shrunk, levels=levels, weights=weights, blocks=self.blocks)
        self.regression = Regression(
            x,
            levels=levels,
            weights=weights,
            size=assignment.size,
            clusters=self.blocks.error_clusters(),
            penalty=penalty,
            overwrite=True,
        )

    def for_outcomes(self, outcomes: np.ndarray) -> "DesignRegression":
        """The same regression on each column of other outcomes, under any penalty that it has."""
        other = copy.copy(self)
        other.y = outcomes
        vars(other).pop("residuals", None)
        vars(other).pop("components", None)
        return other

    def comparable(self, arm: int) -> np.ndarray:
        """Mark the rows whose effect of this arm the design identifies; for arm 0,
        their control outcome.
        """
        rows = self.blocks.holds(arm)
        if not rows.any() or self.regression.is_full_rank:
            return rows
        level_means = self.regression.level_means[self.blocks.levels(arm)]
        if arm > 0:
            level_means = level_means - self.regression.level_means[self.blocks.levels(0)]
        contrasts = self._in_columns(arm, self._added if arm else self.adjustment.values)
        return rows & self.regression.identifies(contrasts, level_means, level_weight=1.0)

    def target_weights(self, arm: int) -> np.ndarray:
        """How much each row counts in an average effect of this arm."""
        return self.assignment.mass * self.comparable(arm)

    def average(self, arm: int) -> np.ndarray:
        """The influence of an arm's average effect, as one column; for arm 0, of the
        control mean.
        """
        weights = self.target_weights(arm)
        if not weights.any():
            return np.full((len(weights), 1), np.nan)
        return self.influence(arm, weights[:, None] / weights.sum())

    def influence(self, arm: int, targets: np.ndarray) -> np.ndarray:
        """The influence of sums of the rows' predicted effects of `arm`, with the weights in each
        column of `targets`.

        For arm 0 they are sums of predicted control outcomes. Only comparable rows may have weight.
        """
        by_stratum = sum_by(self.assignment.strata, targets)
        of_levels = self._by_level(arm, by_stratum)
        if arm > 0:
            of_levels -= self._by_level(0, by_stratum)
        values = self._added if arm else self.adjustment.values
        contrasts = self._in_columns(arm, cross_product(targets, values))
        influence = self.regression.influence(contrasts, of_levels)
        if self._corrects_ratios:
            in_ratios = self._through_ratios(influence, of_levels)
            correction = self.blocks.ratio_correction()[:, None] * in_ratios
            influence += self.regression.on_residuals(correction)
        return influence

    def _through_ratios(self, influence: np.ndarray, of_levels: np.ndarray) -> np.ndarray:
        """The part of an influence that has the bias of a stratum's own means.

        A slope is one ratio over all strata, so it takes on a stratum's bias only by that stratum's
        share of the arm.
        """
        regression = self.regression
        arms = self.assignment.arms
        share_of_arm = (
            regression.level_mass[regression.levels] / sum_by(arms, regression.mass)[arms]
        )
        share = np.where(self.blocks.own_levels[self.assignment.strata], share_of_arm, 1.0)
        through_levels = regression.weights[:, None] * regression.through_levels(of_levels)
        return through_levels + share[:, None] * (influence - through_levels)

    def estimates(self, influence: np.ndarray) -> Estimates:
        """The estimates with this influence, and their CR2 covariance.

        Where means of a few clusters are added up, CR2's shortfall adds up too, and is made good.
        """
        return self._estimates(influence, self.y, self.within, self.residuals)

    def joint(self, influence: np.ndarray, outcomes: np.ndarray, loading: np.ndarray) -> Estimates:
        """One contrast's estimates on each of several outcomes, with their covariance.

        Inside a row of several units, each outcome is its `loading` times the regression's own,
        plus a constant.
        """
        count = outcomes.shape[1]
        scale = np.sqrt(
            outcomes.var(axis=0) + (self.within / self.assignment.size) @ loading**2 / len(outcomes)
        )
        scale[scale == 0] = 1.0
        # The variance of each sum of two outcomes gives their covariance.
        first, second = np.triu_indices(count)
        sums = (np.eye(count)[:, first] + np.eye(count)[:, second]) / scale[:, None]
        found = self._estimates(
            influence, outcomes @ sums, self.within[:, None] * (loading @ sums) ** 2
        )
        of_sums = np.empty((count, count))
        of_sums[first, second] = of_sums[second, first] = found.covariance[:, 0, 0]
        variance = np.diag(of_sums) / 4
        covariance = (of_sums - variance - variance[:, None]) / 2
        value = found.value[first == second, 0] / 2
        return Estimates(value * scale, covariance * np.outer(scale, scale), found.df.repeat(count))

    def _estimates(
        self,
        influence: np.ndarray,
        y: np.ndarray,
        within: np.ndarray,
        residuals: np.ndarray | None = None,
    ) -> Estimates:
        found = self.regression.estimates(
            y, influence, within=within, units=self.assignment.clusters, residuals=residuals
        )
        return found.inflated(self._shortfall(influence)) if self._corrects_ratios else found

    def remaining_shortfall(self, influence: np.ndarray) -> np.ndarray | float:
        """The factor by which the variances of `estimates` still fall short."""
        return 1.0 if self._corrects_ratios else self._shortfall(influence)

    def _shortfall(self, influence: np.ndarray) -> np.ndarray:
        if not self.assignment.clustered:
            return np.ones(influence.shape[1])
        return self.regression.shortfall(influence, self.components)

    @cached_property
    def residuals(self) -> np.ndarray:
        """Of its own outcomes."""
        return self.regression.residuals(self.y)

    @cached_property
    def components(self) -> Components:
        """The residuals' variance, pooled over the arms."""
        return Components.of(
            self.residuals,
            size=self.assignment.size,
            within=self.within,
            units=self.assignment.clusters,
            levels=self.blocks.variance_levels(),
        )

    def _regressors(self, shared: np.ndarray, added: np.ndarray, arms: np.ndarray) -> np.ndarray:
        return np.hstack([shared, *(added * (arms == arm)[:, None] for arm in self._treated)])

    def _in_columns(self, arm: int, values: np.ndarray) -> np.ndarray:
        """Put values of what an arm adds, or for arm 0 of the covariates, in their
        place among all the columns.
        """
        width = self.adjustment.values.shape[1] + self._added.shape[1] * len(self._treated)
        result = np.zeros((len(values), width))
        result[:, self._columns_of(arm)] = values
        return result

    def _columns_of(self, arm: int) -> slice:
        shared = self.adjustment.values.shape[1]
        if arm == 0:
            return slice(shared)
        start = shared + self._added.shape[1] * self._treated.index(arm)
        return slice(start, start + self._added.shape[1])

    def _by_level(self, arm: int, by_stratum: np.ndarray) -> np.ndarray:
        totals = sum_by(self.blocks.level_table[:, arm], by_stratum)
        of_all = np.zeros((by_stratum.shape[1], len(self.regression.level_mass)))
        of_all[:, : len(totals)] = totals.T
        return of_all
