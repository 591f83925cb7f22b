"""The design's regression of take-up, beside that of the outcome.

Assignment is an instrument for the treatment received. If it acts only through take-up, and keeps
no one from the treatment, its effect is the share of compliers times their effect (Angrist, Imbens
and Rubin 1996).
"""

import numpy as np

from bayesrct.core.errors import InputError
from bayesrct.data.takeup import arm_name
from bayesrct.data.trial import Trial
from bayesrct.design_based.analysis.benchmark import across_sites
from bayesrct.design_based.analysis.design_weights import weights_by_site
from bayesrct.design_based.analysis.estimation import Analysis
from bayesrct.design_based.analysis.results import DesignEstimates
from bayesrct.design_based.estimates import Estimates
from bayesrct.design_based.groups import renumber, sum_by

# The places, in a site's joint estimates, of the effects of assignment on the outcome, on take-up,
# and on minus the outcome of the untreated. The last is the share of compliers times their mean
# without the treatment.
EFFECT, TAKEUP, UNTREATED = range(3)
_SURELY_NEGATIVE = -4.0
_LEAST_KNOWN = 5


def joint_estimates(analysis: Analysis, design: DesignEstimates, own: Estimates) -> Estimates:
    """Those three effects and their covariance, as (site, treated arm, effect); NaN where a site
    lacks the arm.

    In a factorial they are against the arm without the factor offered, and NaN in the arms that
    lack it.
    """
    sample = analysis.sample
    assert sample.trial.takeup is not None
    takeup = sample.trial.takeup[sample.trial.kept]
    received = _fill_in(analysis, takeup)
    untreated = _fill_in(analysis, sample.y * (takeup - 1))
    # How far each outcome moves with a unit's departure from its row's mean.
    loading = np.column_stack(
        [np.ones(len(takeup)), np.zeros(len(takeup)), np.nan_to_num(takeup - 1)]
    )

    shape = (len(analysis.rows), len(sample.arms) - 1, 3)
    value = np.full(shape, np.nan)
    covariance = np.full((*shape, 3), np.nan)
    df = np.full(shape, np.nan)
    for row in np.flatnonzero((design.quantity > 0) & (design.quantity < len(sample.arms))):
        site = design.site[row]
        arm = design.quantity[row]
        other = sample.trial.offers.get(arm)
        if other is None or np.isnan(own.value[site, other]):
            continue
        rows = analysis.rows[site]
        regression = analysis.regressions[site]
        outcomes = np.column_stack([regression.y, received[rows], untreated[rows]])
        influence = (
            regression.average(arm) - regression.average(other)
            if other
            else regression.average(arm)
        )
        found = regression.joint(influence, outcomes, loading[rows])
        value[site, arm - 1] = found.value
        value[site, arm - 1, EFFECT] = own.value[site, arm] - (
            own.value[site, other] if other else 0
        )
        covariance[site, arm - 1] = np.nan_to_num(found.covariance)
        df[site, arm - 1] = found.df if other else design.df[row]
        if not other:
            # Where the design widened the effect's error, so is the compliers'.
            covariance[site, arm - 1, EFFECT, EFFECT] = (
                np.fmax(found.se[EFFECT], design.se[row]) ** 2
            )
    return Estimates(value=value, covariance=covariance, df=df)


def two_stage(analysis: Analysis, design: DesignEstimates, own: Estimates) -> Estimates:
    """For each treated arm, take-up and the two-stage least squares estimate, with the
    design's own errors.
    """
    joint = joint_estimates(analysis, design, own)
    trial = analysis.sample.trial
    found = np.full((3, len(trial.arms) - 1, 2), np.nan)
    for arm, other in trial.offers.items():
        sites, weights = _compared_sites(design, joint, arm)
        value = joint.value[sites, arm - 1]
        covariance = joint.covariance[sites, arm - 1]
        if not other:
            covariance[:, EFFECT, EFFECT] = own.se[sites, arm] ** 2
        effect, takeup, _ = weights @ value
        takeup_se = np.sqrt(weights**2 @ covariance[:, TAKEUP, TAKEUP])
        _refuse_defiers(trial, arm, takeup, takeup_se)

        # The error of the ratio is that of the effect on its residual, the outcome less the ratio
        # times take-up.
        ratio = effect / takeup if abs(takeup) > 1e-12 else np.nan
        contrast = np.array([1.0, -ratio, 0.0])
        if analysis.sample.site is None:
            residual_se = np.sqrt(np.maximum(contrast @ covariance[0] @ contrast, 0))
            takeup_df = ratio_df = joint.df[0, arm - 1, EFFECT] if other else own.df[0, arm]
        else:
            residual = across_sites(
                value @ contrast, np.zeros_like(sites), sites, weights, np.eye(1)
            )
            residual_se = residual.se[0]
            takeup_df = np.inf
            ratio_df = residual.df[0]
        found[:, arm - 1] = [
            [takeup, ratio],
            [takeup_se, residual_se / abs(takeup or np.nan)],
            [takeup_df, ratio_df],
        ]
    return Estimates.independent(*found)


def _compared_sites(
    design: DesignEstimates, joint: Estimates, arm: int
) -> tuple[np.ndarray, np.ndarray]:
    """The sites that have joint estimates of an arm, and their weights."""
    is_known = ~np.isnan(joint.value[:, arm - 1, TAKEUP])
    weights = weights_by_site(design, arm, len(joint.value)) * is_known
    sites = np.flatnonzero(weights)
    return sites, weights[sites] / weights.sum()


def _refuse_defiers(trial: Trial, arm: int, takeup: float, se: float) -> None:
    if takeup < min(_SURELY_NEGATIVE * se, -1e-9):
        raise InputError(
            f"Take-up is lower in {arm_name(trial, arm)} than in "
            f"{arm_name(trial, trial.offers[arm])}, by {-takeup:.0%}. The takeup= column must be "
            "1 for those who received the treatment: reverse its coding."
        )


def _fill_in(analysis: Analysis, values: np.ndarray) -> np.ndarray:
    """Values for every row, whose mean and its error in each arm of each stratum are those of the
    rows that have one.

    So the effect of assignment keeps the rows whose take-up is not known.
    """
    known = ~np.isnan(values)
    if known.all():
        return values
    sample = analysis.sample
    cells = sample.arms.codes
    if sample.site is not None:
        cells = renumber(sample.site.codes * len(sample.arms) + cells)
    # Strata with enough known values speak for their own unknown ones, as long as some are left for
    # the other strata.
    in_stratum = renumber(sample.assignment.strata * len(sample.arms) + sample.arms.codes)
    has_enough = sum_by(in_stratum, sample.size * known)[in_stratum] >= _LEAST_KNOWN
    finer = renumber(np.where(has_enough, cells.max() + 1 + in_stratum, cells))
    if sum_by(finer, 1.0 * known).all():
        cells = finer
    mass = sample.size * sample.blocks.weights()
    known_mass = sum_by(cells, mass * known)
    mean = (sum_by(cells, mass * np.nan_to_num(values)) / known_mass)[cells]
    share_known = (known_mass / sum_by(cells, mass))[cells]
    return mean + np.nan_to_num(values - mean) / share_known
