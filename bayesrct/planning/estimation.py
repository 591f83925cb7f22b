"""The design's estimates for many trials that differ in their outcomes alone."""

import copy
from dataclasses import replace

import numpy as np

from bayesrct.data.terms import LASSO
from bayesrct.design_based.analysis.curvature import curvature
from bayesrct.design_based.analysis.estimation import Analysis, stack_estimates
from bayesrct.design_based.analysis.sample import Sample
from bayesrct.models.specification import DesignSpecification, Specification
from bayesrct.planning.protocol import Outcome
from bayesrct.posterior.integrated import ArmEstimates, effect_rows


def shares_regression(outcome: Outcome, spec: Specification) -> bool:
    """Whether the regression is of the outcome's own column, on terms that it does not choose."""
    if not isinstance(spec, DesignSpecification) or len(outcome.columns) > 1:
        return False
    trial = spec.trial
    has_lasso = any(one.function == LASSO for term in outcome.written.terms for one in term)
    return not has_lasso and all(
        part is None for part in (trial.site, trial.factorial, trial.waves, trial.sequences)
    )


def effect_estimates(sample: Sample, family: str, outcomes: np.ndarray) -> ArmEstimates | None:
    """Each treated arm's effect on each row of `outcomes`, as `fit` would estimate it.

    None if the regression shrinks its slopes, since the outcome then chooses by how much.
    """
    analysis = Analysis(sample)
    (regression,) = analysis.regressions
    sites = analysis.site_estimates()
    rows = effect_rows(stack_estimates(analysis, sites), len(sample.arms))
    if rows is None or regression.adjustment.shrunk.any():
        return None
    found = []
    for y in outcomes:
        bend = curvature(replace(sample, y=y), family)
        own = copy.copy(regression)
        own.y = y if bend is None else y - bend
        del own.components
        influence = sites[0].influence
        site = replace(
            sites[0],
            estimates=own.estimates(influence),
            shortfall=own.remaining_shortfall(influence),
            components=own.components,
        )
        design = stack_estimates(analysis, {0: site})
        found.append(ArmEstimates.of(design, rows))
    return ArmEstimates(*np.swapaxes(found, 0, 1))
