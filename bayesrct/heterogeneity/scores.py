"""Doubly robust scores, and the one estimator that every table is made from.

Each figure is a population mean of a *multiplier* times the effect. For the average effect the
multiplier is one; for a group's effect, its indicator over its share; for the gain from a rule,
whether the rule treats the unit. The mean is estimated as that of the multiplier times the
predicted effect, plus the trial's effect on the multiplier times the residual. Randomisation alone
centres that second part, so a poor prediction costs precision and causes no bias.

The second part compares the arms' cluster totals (Middleton and Aronow 2015). Comparing means
inside small strata would give too little weight to large clusters, or to units with large sampling
weights.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bayesrct.design_based.estimates import Estimates
from bayesrct.design_based.groups import per_group, renumber, sum_by
from bayesrct.design_based.regression.least_squares import Regression, regress
from bayesrct.heterogeneity.design import Design

_ROUNDING = 1e-10


def _leverage_correction(
    *, treated: np.ndarray, mass: np.ndarray, variance: np.ndarray
) -> np.ndarray:
    """Residuals were centred on each arm's mean, which a heavy cluster draws towards itself. These
    factors undo that.

    `variance` is that of each cluster's total if units' errors are independent and alike. CR2 makes
    good what clusters of equal mass would lose, so that part is left to it.
    """
    share = mass / sum_by(treated, mass)[treated]
    of_others = sum_by(treated, variance)[treated] - variance
    after_centring = (1 - share) ** 2 * variance + share**2 * of_others
    kept_if_equal = 1 - 1 / np.bincount(treated)[treated]
    return np.sqrt(kept_if_equal * variance / after_centring)


class ArmComparison:
    """The design-based regression of cluster totals on the treatment, set up once for
    any number of outcomes.
    """

    def __init__(self, design: Design) -> None:
        self._cluster = design.cluster
        self._is_compared = per_group(design.cluster, design.is_compared())

        def of_clusters(values: np.ndarray) -> np.ndarray:
            return per_group(design.cluster, values)[self._is_compared]

        blocks = design.blocks()
        self._blocks = renumber(of_clusters(blocks))
        is_alone = np.bincount(self._blocks)[self._blocks] == 1
        self._regression = Regression(
            of_clusters(design.centred_treatment())[:, None],
            levels=renumber(of_clusters(design.stratum)),
            weights=of_clusters(design.regression_weights()),
            clusters=np.where(is_alone, -1, self._blocks),
        )
        # Totals are of weights that add up to one, so the effect on their mean is too small by
        # their number.
        self._influence = len(self._blocks) * self._regression.influence(np.eye(1))
        self._adjusted, _ = self._regression.sandwich.adjust(self._influence)

        arm_weights = design.arm_weights()
        self._inflation = _leverage_correction(
            treated=of_clusters(design.treated),
            mass=sum_by(design.cluster, arm_weights)[self._is_compared],
            variance=sum_by(design.cluster, arm_weights**2)[self._is_compared],
        )[:, None]

        # A few heavy clusters leave fewer degrees of freedom than their number, as the regression
        # on rows shows.
        w = design.treated[:, None].astype(float)
        by_rows = regress(np.zeros(len(w)), w, np.eye(1), weights=arm_weights, clusters=blocks)
        self.df = float(
            np.fmin(by_rows.df, self._regression.sandwich.degrees_of_freedom(self._adjusted))[0]
        )

    def effects(self, outcomes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The effects on the sums of these (row, outcome) values, and their CR2 covariance."""
        totals = sum_by(self._cluster, outcomes)[self._is_compared]
        residuals = self._regression.residuals(self._inflation * totals)
        errors = sum_by(self._blocks, self._adjusted * residuals)
        return self._influence[:, 0] @ totals, errors.T @ errors


@dataclass(frozen=True)
class Scores:
    """Each unit's `predicted` effect, and the `residual` of its outcome from what was
    predicted for its own arm.
    """

    design: Design
    predicted: np.ndarray
    residual: np.ndarray

    @classmethod
    def of(cls, y: np.ndarray, design: Design, *, moderation: np.ndarray | float = 0.0) -> "Scores":
        """From outcomes less their baseline, and a held-out prediction of how each
        effect departs from the average.
        """
        rest = y - moderation * design.centred_treatment()
        weights = design.arm_weights()
        arm_means = sum_by(design.treated, weights * rest) / sum_by(design.treated, weights)
        predicted = np.full(len(y), arm_means[1] - arm_means[0]) + moderation
        return cls(design=design, predicted=predicted, residual=rest - arm_means[design.treated])

    def net(self, *, value: float, cost: np.ndarray | float) -> "Scores":
        """The scores of the net benefit: the effect times its value, less the cost."""
        return replace(
            self, predicted=value * self.predicted - cost, residual=value * self.residual
        )

    @cached_property
    def weights(self) -> np.ndarray:
        """Each unit's share of the population."""
        return self.design.population_shares()

    @property
    def average(self) -> float:
        """The average effect."""
        return float(self.weights @ self.predicted)

    def values(self) -> np.ndarray:
        """The scores themselves: for each unit, a noisy but unbiased measure of its effect."""
        design = self.design
        return (
            self.predicted
            + self.residual * design.centred_treatment() * design.regression_weights()
        )

    @cached_property
    def _comparison(self) -> ArmComparison:
        return ArmComparison(self.design)

    @cached_property
    def _blocks(self) -> np.ndarray:
        return self.design.blocks()

    def mean_of(
        self, multipliers: np.ndarray, *, explained: np.ndarray | float | None = None
    ) -> Estimates:
        """The population mean of the effect times each column of the (row, figure) `multipliers`.

        Another sample would hold other units, and that adds to the error as far as their predicted
        effects depart from what the figure has `explained` of them: by default the average, and for
        a group's effect the group's mean.
        """
        weighted = self.weights[:, None] * multipliers
        correction, covariance = self._comparison.effects(weighted * self.residual[:, None])

        unexplained = multipliers * (
            self.predicted[:, None] - (self.average if explained is None else explained)
        )
        by_block = sum_by(self._blocks, unexplained - self.weights @ unexplained, self.weights)
        # Where the outcome has no noise at all, rounding must not pass for evidence.
        rounding = _ROUNDING * np.abs(self.predicted) @ np.abs(weighted)
        return Estimates(
            value=self.predicted @ weighted + correction,
            covariance=covariance + by_block.T @ by_block + np.diag(rounding**2),
            df=np.full(multipliers.shape[1], self._comparison.df),
        )

    def projection(self, x: np.ndarray) -> Estimates:
        """The coefficients of the least-squares fit of the effect to the columns of
        `x`, in the population.
        """
        root_weights = np.sqrt(self.weights)[:, None]
        inverse_triangle = np.linalg.inv(np.linalg.qr(root_weights * x, mode="r"))
        multipliers = (x @ inverse_triangle) @ inverse_triangle.T
        fitted = x @ ((self.weights * self.predicted) @ multipliers)
        return self.mean_of(multipliers, explained=fitted[:, None])
