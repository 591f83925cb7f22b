"""Test statistics under the trial's own assignment and under redrawn ones.

Each is a function of the randomised units' totals of residuals, from a regression that does not see
the assignment.
If the treatment changed nothing, those totals are the same in every redraw, so the tests are exact
(Rosenbaum 2002).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from bayesrct.design_based.groups import renumber, sum_by
from bayesrct.design_based.randomisation.redraws import AlikeStrata, RandomisedUnits
from bayesrct.design_based.regression.adjustment import (
    UNITS_FOR_SHARED_SLOPE,
    penalty_by_likelihood,
)
from bayesrct.design_based.regression.least_squares import Regression

# A residual that is less than this share of the outcome's range is rounding error.
_ROUNDING = 1e-10


@dataclass(frozen=True)
class Measured:
    """A variable in those `rows` of the frame that have it, with their weights and the covariates
    `x` to adjust for.

    The slopes of the columns marked as `shrunk` are under a ridge.
    """

    rows: np.ndarray
    y: np.ndarray
    weights: np.ndarray
    x: np.ndarray
    shrunk: np.ndarray

    @classmethod
    def unadjusted(cls, values: np.ndarray, weights: np.ndarray) -> "Measured":
        """From a value and a weight for each of the frame's rows."""
        rows = np.flatnonzero(~np.isnan(values) & (weights > 0))
        return cls(
            rows,
            values[rows],
            weights[rows],
            x=np.empty((len(rows), 0)),
            shrunk=np.empty(0, dtype=bool),
        )

    def residual_totals(self, units: RandomisedUnits, arms: Sequence[int]) -> np.ndarray:
        """Each unit's weighted total of residuals, from a regression on the strata and covariates
        in these arms.

        A row that lacks the variable adds nothing.
        """
        used = np.isin(units.arms[units.of_row[self.rows]], arms)
        unit = units.of_row[self.rows[used]]
        y = self.y[used]
        x = self.x[used]
        weights = self.weights[used]
        levels = renumber(units.strata[unit])
        # Too many free slopes would fit the effect away, and leave the test no power.
        is_crowded = x.shape[1] * UNITS_FOR_SHARED_SLOPE > len(y) - levels.max() - 1
        shrunk = (self.shrunk | is_crowded) & (np.ptp(x, axis=0) > 0)
        penalty = penalty_by_likelihood(
            x,
            y,
            shrunk,
            levels=levels,
            weights=weights,
            size=np.ones(len(y)),
            n_randomised=len(np.unique(unit)),
        )
        residuals = Regression(x, levels=levels, weights=weights, penalty=penalty).residuals(y)
        residuals[np.abs(residuals) <= _ROUNDING * np.ptp(y)] = 0.0
        return np.bincount(unit, weights * residuals, len(units.arms))


def effect_statistics(
    outcomes: Sequence[Measured], units: RandomisedUnits, *, redraws: int, rng: np.random.Generator
) -> np.ndarray:
    """Studentised differences from the control, as (draw, outcome, treated arm). Draw 0 is the
    trial's own.

    An arm is redrawn with the control alone, so that its test does not assume that the other arms
    did nothing.
    All outcomes share each redraw.
    """
    alike = units.alike_strata()
    by_arm = []
    for arm in range(1, units.arms.max() + 1):
        totals = np.column_stack(
            [outcome.residual_totals(units, arms=[0, arm]) for outcome in outcomes]
        )
        difference = np.zeros((redraws + 1, len(outcomes)))
        variance = np.zeros((redraws + 1, len(outcomes)))
        for strata in alike:
            if 0 not in strata.arms or arm not in strata.arms:
                continue
            compared = strata.between(arm)
            # The units of other arms count too in the weight of their stratum.
            values = totals[compared.units] * len(strata.arms)
            own_difference, own_variance = _differences(values, compared, redraws, rng)
            difference += own_difference
            variance += own_variance
        # Where neither arm varies, the difference is as extreme as can be, and not undefined.
        variance = np.maximum(variance, _ROUNDING * (totals**2).sum(axis=0))
        by_arm.append(
            np.divide(
                difference, np.sqrt(variance), out=np.zeros_like(difference), where=variance > 0
            )
        )
    return np.stack(by_arm, axis=-1)


def _differences(
    values: np.ndarray, strata: AlikeStrata, redraws: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """The sum of the strata's differences in means, and of their variances, as (draw, outcome).

    `values` is (stratum, position, outcome). The variance is Neyman's. Where an arm has one unit,
    it is the square of the stratum's difference.
    """
    n_control, n_treated = np.bincount(strata.arms)
    # Centred, the controls' total is minus that of the treated.
    values = values - values.mean(axis=1, keepdims=True)
    squares = values**2
    all_squares = squares.sum(axis=(0, 1))
    to_difference = 1 / n_treated + 1 / n_control

    def of_assignments(arms: np.ndarray) -> np.ndarray:
        is_treated = arms.astype(float)
        treated_total = is_treated @ values
        squared_totals = (treated_total**2).sum(axis=0)
        difference = to_difference * treated_total.sum(axis=0)
        if min(n_control, n_treated) == 1:
            return np.stack([difference, to_difference**2 * squared_totals], axis=1)
        treated_squares = (is_treated @ squares).sum(axis=0)
        control_squares = all_squares - treated_squares
        among_treated = (treated_squares - squared_totals / n_treated) / (n_treated - 1)
        among_controls = (control_squares - squared_totals / n_control) / (n_control - 1)
        variance = among_treated / n_treated + among_controls / n_control
        return np.stack([difference, variance], axis=1)

    found = strata.redrawn(of_assignments, redraws, rng, columns=values.shape[2])
    return found[:, 0], found[:, 1]


def imbalance_statistics(
    covariates: Sequence[Measured],
    units: RandomisedUnits,
    *,
    redraws: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """How far apart the arms are in all covariates together, in each draw. Draw 0 is the trial's
    own.

    It is the Mahalanobis distance of Hansen and Bowers (2008), summed over the arms.
    """
    n_arms = units.arms.max() + 1
    totals = np.column_stack(
        [covariate.residual_totals(units, arms=range(n_arms)) for covariate in covariates]
    )
    scores = _whitened(totals, units.strata)

    def arm_totals(values: np.ndarray, arms: np.ndarray) -> np.ndarray:
        return np.stack([(1.0 * (arms == arm) @ values).sum(axis=0) for arm in range(n_arms)], 1)

    by_arm = np.zeros((redraws + 1, n_arms, scores.shape[1]))
    for strata in units.alike_strata():
        of_strata = partial(arm_totals, scores[strata.units])
        by_arm += strata.redrawn(of_strata, redraws, rng, columns=scores.shape[1])
    return (by_arm**2).sum(axis=2) @ (1 / np.bincount(units.arms))


def _whitened(totals: np.ndarray, strata: np.ndarray) -> np.ndarray:
    """Centre the columns inside strata, and make them nearly uncorrelated.

    Wholly uncorrelated, as many columns as units would be equally far apart under every assignment.
    So their correlation is shrunk, and more so where there are few units for each.
    """
    centred = totals - (sum_by(strata, totals) / np.bincount(strata)[:, None])[strata]
    norms = np.linalg.norm(centred, axis=0)
    varies = norms > _ROUNDING * np.linalg.norm(totals, axis=0)
    directions, lengths, _ = np.linalg.svd(centred[:, varies] / norms[varies], full_matrices=False)
    df = max(len(strata) - strata.max() - 1, 1)
    return directions * lengths / np.sqrt(lengths**2 + varies.sum() / df)
