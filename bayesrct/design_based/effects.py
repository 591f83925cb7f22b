"""The regression that a trial's design calls for, and any average of its predictions.

Each arm's predictions are right on average, in the whole trial and along every moderator, whatever the outcome's shape:
the weighted residuals sum to zero there, and the weights make each arm stand for the whole trial.
"""

from functools import cached_property

import numpy as np

from bayesrct.design_based.adjustment import Adjustment, Covariates, ridge_penalty
from bayesrct.design_based.blocks import Assignment, Blocks
from bayesrct.design_based.components import Components
from bayesrct.design_based.estimates import Estimates
from bayesrct.design_based.groups import sum_by
from bayesrct.design_based.regression import Regression


class DesignRegression:
    """The design's regression of one trial, or of one site. `summed` says that it will be averaged with other sites."""

    def __init__(
        self, y: np.ndarray, within: np.ndarray, assignment: Assignment, covariates: Covariates, *, summed: bool = False
    ) -> None:
        self.y = y
        self.within = within
        self.assignment = assignment
        self.blocks = Blocks.of(assignment)
        self.adjustment = Adjustment.of(covariates, self.blocks)
        self._corrects_ratios = assignment.clustered and (summed or self.blocks.own_levels.sum() > 1)

        # What a treated arm adds: a step in the strata that have no level for it, and its own slopes.
        needs_step = ~self.blocks.own_levels[assignment.strata]
        self._added = self.adjustment.values[:, self.adjustment.by_arm]
        if needs_step.any():
            self._added = np.column_stack([needs_step, self._added])
        self._treated = [arm for arm in np.unique(assignment.arms).tolist() if arm > 0]
        by_arm = [self._added * (assignment.arms == arm)[:, None] for arm in self._treated]
        x = np.hstack([self.adjustment.values, *by_arm])

        levels = self.blocks.levels()
        weights = self.blocks.weights()
        shrunk = np.pad(self.adjustment.shrunk, (0, x.shape[1] - len(self.adjustment.shrunk)))
        self.regression = Regression(
            x,
            levels=levels,
            weights=weights,
            size=assignment.size,
            clusters=self.blocks.error_clusters(x.shape[1]),
            penalty=ridge_penalty(x, y, shrunk, levels=levels, weights=weights, blocks=self.blocks),
        )

    def comparable(self, arm: int) -> np.ndarray:
        """Mark the rows whose effect of this arm the design identifies; for arm 0, their control outcome."""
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
        return self.assignment.size * self.assignment.stands_for * self.comparable(arm)

    def influence(self, arm: int, targets: np.ndarray) -> np.ndarray:
        """The influence of sums of the rows' predicted effects of `arm`, with the weights in each column of `targets`.

        For arm 0 they are sums of predicted control outcomes. Only comparable rows may have weight.
        """
        of_levels = self._by_level(arm, targets)
        if arm > 0:
            of_levels -= self._by_level(0, targets)
        contrasts = self._in_columns(arm, targets.T @ (self._added if arm else self.adjustment.values))
        influence = self.regression.influence(contrasts, of_levels)
        if self._corrects_ratios:
            influence += self.regression.on_residuals(self.blocks.ratio_correction()[:, None] * influence)
        return influence

    def estimates(self, influence: np.ndarray) -> Estimates:
        """The estimates with this influence, and their CR2 covariance.

        Where means of a few clusters are added up, CR2's shortfall adds up too, and is made good.
        """
        found = self.regression.estimates(self.y, influence, within=self.within, units=self.assignment.clusters)
        return found.inflated(self._shortfall(influence)) if self._corrects_ratios else found

    def remaining_shortfall(self, influence: np.ndarray) -> np.ndarray | float:
        """The factor by which the variances of `estimates` still fall short."""
        return 1.0 if self._corrects_ratios or not self.assignment.clustered else self._shortfall(influence)

    def _shortfall(self, influence: np.ndarray) -> np.ndarray:
        return self.regression.shortfall(influence, self.components)

    @cached_property
    def components(self) -> Components:
        """The residuals' variance, pooled over the arms."""
        return Components.of(
            self.regression.residuals(self.y),
            size=self.assignment.size,
            within=self.within,
            units=self.assignment.clusters,
            levels=self.blocks.variance_levels(),
        )

    def _in_columns(self, arm: int, values: np.ndarray) -> np.ndarray:
        """Put values of what an arm adds, or for arm 0 of the covariates, in their place among all the columns."""
        shared = self.adjustment.values.shape[1]
        width = self._added.shape[1]
        start = shared + width * self._treated.index(arm) if arm else 0
        result = np.zeros((len(values), shared + width * len(self._treated)))
        result[:, start : start + values.shape[1]] = values
        return result

    def _by_level(self, arm: int, targets: np.ndarray) -> np.ndarray:
        totals = sum_by(self.blocks.levels(arm), targets)
        return np.pad(totals, ((0, len(self.regression.level_mass) - len(totals)), (0, 0))).T
