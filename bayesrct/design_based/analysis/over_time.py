"""The design's estimates of a rollout's effect at each exposure, and of a crossover's
carry-over.
"""

from dataclasses import replace

import numpy as np

from bayesrct.design_based.analysis.estimation import Analysis
from bayesrct.design_based.analysis.exposure import at_common_exposure
from bayesrct.design_based.analysis.sample import Sample
from bayesrct.design_based.estimates import Estimates
from bayesrct.design_based.groups import renumber
from bayesrct.design_based.regression.adjustment import UNITS_FOR_SHARED_SLOPE
from bayesrct.design_based.regression.least_squares import Regression
from bayesrct.design_based.regression.periods import dummies


def with_adjusted_earlier_outcomes(sample: Sample) -> Sample:
    """Take the covariates' part out of each cluster's outcomes in a rollout's table of means.

    The regression adjusts for the covariates and for those means, and would count that part twice.
    """
    sequences, analysed = sample.trial.sequences, sample.trial.analysed.sequences
    plain = [column.role == "covariate" and not column.ridge for column in sample.columns]
    if sequences is None or analysed is None or not sequences.is_rollout or not any(plain):
        return sample
    x = sample.x[:, plain]
    cells = renumber(analysed.unit * analysed.arms.shape[1] + analysed.period)
    slopes = Regression(x, levels=cells, size=sample.size).coefficients(sample.y)
    units = len(sequences.means)
    totals = np.bincount(analysed.unit, sample.size * (x @ slopes), units)
    explained = totals / np.maximum(np.bincount(analysed.unit, sample.size, units), 1)
    sequences = replace(sequences, means=sequences.means - explained[:, None])
    return replace(sample, trial=replace(sample.trial, sequences=sequences))


def exposure_estimates(sample: Sample) -> tuple[np.ndarray, np.ndarray, Estimates]:
    """The exposures that have a comparison, the share of each in the average effect, and their
    effects.

    Each is the rollout's own regression, on the rows of that exposure and the untreated rows beside
    them. A long exposure may have too few clusters to fit a slope on their earlier outcomes, and
    then takes the whole trial's.
    """
    sample = at_common_exposure(sample)
    sequences = sample.trial.analysed.require_sequences()
    (whole,) = Analysis(sample).regressions
    exposure = sequences.exposure
    lengths = np.unique(exposure[exposure > 0])
    shares = np.bincount(exposure, whole.regression.mass)[lengths]

    plain = [not column.covariate or not column.arm for column in sample.columns]
    columns = tuple(column for column, kept in zip(sample.columns, plain, strict=True) if kept)
    slope = _slope_on_earlier_outcome(sample, whole.regression.weights)
    influence = np.zeros((len(exposure), len(lengths)))
    found = []
    for at, length in enumerate(lengths):
        has_exposure = np.isin(sequences.cells, sequences.cells[exposure == length])
        rows = np.isin(exposure, (0, length)) & has_exposure
        part = replace(sample.take(rows), columns=columns, x=sample.x[rows][:, plain])
        units = np.unique(sequences.unit[rows])
        if len(units) - len(np.unique(sequences.blocks[units])) - 1 < UNITS_FOR_SHARED_SLOPE:
            part = _less_earlier_outcome(part, slope)
        (regression,) = Analysis(part).regressions
        own = regression.average(1)
        influence[rows, at] = own[:, 0]
        found.append(regression.estimates(own).inflated(regression.remaining_shortfall(own)))
    value, se, df = (
        np.concatenate([getattr(one, name) for one in found]) for name in ("value", "se", "df")
    )

    # A few clusters can't show the covariance of many estimates, so the correlations are those of
    # equal variances.
    pooled = whole.components.covariance(np.nan_to_num(influence))
    pooled_se = np.sqrt(np.diag(pooled))
    scale = np.where(np.isfinite(se) & (se > 0), se / pooled_se, 1.0)
    estimates = Estimates(value, pooled * np.outer(scale, scale), np.nan_to_num(df, nan=1.0))
    return lengths, shares / shares.sum(), estimates


def _controls(sample: Sample) -> np.ndarray:
    """A rollout's own columns, of which the earlier outcome is the last."""
    assert sample.assignment.controls is not None
    return sample.assignment.controls


def _slope_on_earlier_outcome(sample: Sample, weights: np.ndarray) -> float:
    x = np.column_stack([sample.arms.codes, _controls(sample)])
    return float(Regression(x, weights=weights, size=sample.size).coefficients(sample.y)[-1])


def _less_earlier_outcome(sample: Sample, slope: float) -> Sample:
    """Take the earlier outcomes out by this slope, and leave none for the regression to
    adjust for.
    """
    sequences = sample.trial.require_sequences()
    trial = replace(sample.trial, sequences=replace(sequences, means=0 * sequences.means))
    return replace(sample, y=sample.y - slope * _controls(sample)[:, -1], trial=trial)


def carry_over_estimates(sample: Sample) -> Estimates:
    """For each treated arm, the effect of having had it in the period before, in place of the
    control.

    People are compared with themselves where the sequences allow it. Those of two periods don't.
    """
    sample = at_common_exposure(sample)
    sequences = sample.trial.analysed.require_sequences()
    before = np.pad(sequences.arms, ((0, 0), (1, 0)))[sequences.unit, sequences.period]
    treated = np.arange(1, len(sample.arms))
    covariates = [
        bool(column.covariate) and not column.arm and not column.ridge for column in sample.columns
    ]
    # An arm that is not known, in a period that was missed, has a column of its own.
    arms = [before[:, None] == treated, sample.arms.codes[:, None] == treated, before[:, None] < 0]
    x = np.hstack([*arms, dummies(sequences.period), sample.x[:, covariates]])
    unit = renumber(sequences.unit)

    def estimate(levels: np.ndarray | None) -> Estimates:
        regression = Regression(
            x, levels=levels, weights=sample.weights, size=sample.size, clusters=unit
        )
        return regression.estimates(
            sample.y, regression.influence(np.eye(len(treated), x.shape[1]))
        )

    inside = estimate(levels=unit)
    return inside if np.isfinite(inside.se).all() else estimate(levels=None)
