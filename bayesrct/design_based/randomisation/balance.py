"""Compare the arms on a baseline covariate, as the design calls for."""

from dataclasses import dataclass, replace

import numpy as np

from bayesrct.core.errors import InputError, listing
from bayesrct.data.trial import Trial
from bayesrct.design_based.groups import sum_by
from bayesrct.design_based.randomisation.p_values import t_p_values
from bayesrct.design_based.regression.assignment import Assignment
from bayesrct.design_based.regression.blocks import Blocks
from bayesrct.design_based.regression.differences import arm_differences

# A difference or an error that is less than this share of the covariate's range is rounding error.
_ROUNDING = 1e-9


@dataclass(frozen=True)
class Balance:
    """`means` has every arm, the control first.

    The other arrays have each treated arm against the control.
    """

    n: int
    means: np.ndarray
    difference: np.ndarray
    se: np.ndarray
    std_difference: np.ndarray
    p_value: np.ndarray

    @classmethod
    def of(cls, name: str, values: np.ndarray, trial: Trial) -> "Balance":
        """From a value for each of the trial's rows.

        One that lacks it counts as a unit that was lost does.
        """
        kept = trial.kept & ~np.isnan(values)
        is_absent = np.bincount(trial.arms.codes[kept], minlength=len(trial.arms)) == 0
        if is_absent.any():
            raise InputError(
                f"The covariate {name!r} is missing in all of the arm "
                f"{listing(trial.arms.labels[is_absent])}, so the arms can't be compared on it. "
                "Remove it from the formula."
            )
        assignment = Assignment.of(replace(trial, outcome=values, kept=kept))
        values = values[kept]
        weights = Blocks.of(assignment).weights()
        means = sum_by(assignment.arms, values, weights) / sum_by(assignment.arms, weights)
        variances = _variances(values - means[assignment.arms], assignment.arms, weights)
        pooled_sd = np.sqrt((variances[0] + variances[1:]) / 2)

        found = arm_differences(values, assignment)
        # The arms can't differ in what defines the strata, and there is nothing to test.
        rounding = _ROUNDING * (np.ptp(values) or np.inf)
        difference = np.where(np.abs(found.value) <= rounding, 0.0, found.value)[1:]
        is_fixed = (difference == 0) & ~(found.se[1:] > rounding)
        with np.errstate(divide="ignore", invalid="ignore"):
            std_difference = np.where(difference == 0, 0.0, difference / pooled_sd)
        return cls(
            n=len(values),
            means=means,
            difference=difference,
            se=np.where(is_fixed, np.nan, found.se[1:]),
            std_difference=std_difference,
            p_value=np.where(is_fixed, np.nan, t_p_values(found)[1:]),
        )


def spread(
    values: np.ndarray, weights: np.ndarray, percents: np.ndarray
) -> tuple[float, float, np.ndarray]:
    """The weighted mean, SD and percentiles of the values that are known.

    A percentile that falls between two values is their mean: Hyndman and Fan's (1996) second
    definition.
    """
    known = ~np.isnan(values)
    values = values[known]
    weights = weights[known]
    mean = float(np.average(values, weights=weights))
    sd = float(np.sqrt(np.cov(values, aweights=weights)))
    sides = np.clip(np.add.outer(percents, [-_ROUNDING, _ROUNDING]), 0, 100)
    found = [
        np.percentile(values, pair, weights=weights, method="inverted_cdf").mean() for pair in sides
    ]
    return mean, sd, np.array(found)


def _variances(deviations: np.ndarray, arms: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Each arm's, with Bessel's correction."""
    counts = np.bincount(arms)
    return (
        sum_by(arms, deviations**2, weights)
        / sum_by(arms, weights)
        * counts
        / np.maximum(counts - 1, 1)
    )
