"""The design's estimates for many trials that differ in their outcomes alone."""

from dataclasses import replace

import numpy as np

from bayesrct.data.terms import LASSO
from bayesrct.design_based.analysis.curvature import curvature
from bayesrct.design_based.analysis.estimation import Analysis
from bayesrct.design_based.analysis.sample import Sample
from bayesrct.design_based.regression.variance import ShrunkVariance
from bayesrct.families import get_family
from bayesrct.models.specification import DesignSpecification, Specification
from bayesrct.planning.protocol import Outcome
from bayesrct.posterior.integrated import effect_rows


def shares_regression(outcome: Outcome, spec: Specification) -> bool:
    """Whether the regression is of the outcome's own column, on terms that it does not choose."""
    if not isinstance(spec, DesignSpecification) or len(outcome.columns) > 1:
        return False
    trial = spec.trial
    has_lasso = any(one.function == LASSO for term in outcome.written.terms for one in term)
    return not has_lasso and all(
        part is None for part in (trial.site, trial.factorial, trial.waves, trial.sequences)
    )


def effect_estimates(sample: Sample, family: str, outcomes: np.ndarray) -> np.ndarray | None:
    """The `ArmEstimates` of each row of `outcomes`, as (field, trial, treated arm).

    They are NaN for a trial whose residuals show no variance, for which `fit` has further rules.
    None if the regression shrinks its slopes, since each outcome then chooses by how much.
    """
    analysis = Analysis(sample)
    (site,) = analysis.site_estimates().values()
    rows = effect_rows(site, len(sample.arms))
    if rows is None or analysis.regressions[0].adjustment.shrunk.any():
        return None
    if get_family(family).bounds_mean(sample.y):
        bends = [curvature(replace(sample, y=y), family) for y in outcomes]
        outcomes = outcomes - [np.zeros(len(sample.y)) if one is None else one for one in bends]
    regression = analysis.regressions[0].for_outcomes(outcomes.T)
    found = regression.estimates(site.influence)
    found = found.inflated(regression.remaining_shortfall(site.influence))
    shrunk = ShrunkVariance.of(found, regression.components, site.influence)
    variance = shrunk.variance
    pooled = regression.components.variance(site.influence)
    has_variance = (variance > 1e-9 * pooled) & (pooled > 1e-15 * outcomes.var(axis=1)[:, None])
    figures = np.array(np.broadcast_arrays(found.value, np.sqrt(variance), found.df))
    control = np.full(len(rows), np.argmax(site.quantity == 0))
    fields = [*figures[..., rows], *figures[..., control], shrunk.correlation[:, rows, control]]
    return np.where(has_variance[:, rows] & has_variance[:, control], fields, np.nan)
