"""The estimates that a specification carries: the design model's data, and those shown
beside the posterior.
"""

from dataclasses import dataclass, replace

import numpy as np

from bayesrct.design_based.analysis.as_written import (
    written_benchmark,
    written_regression,
    written_site_estimates,
)
from bayesrct.design_based.analysis.benchmark import design_benchmark, own_estimates
from bayesrct.design_based.analysis.curvature import curvature
from bayesrct.design_based.analysis.estimation import Analysis, SiteEstimates, stack_estimates
from bayesrct.design_based.analysis.exposure import at_common_exposure
from bayesrct.design_based.analysis.factor_basis import in_factor_basis
from bayesrct.design_based.analysis.results import Benchmark, DesignEstimates
from bayesrct.design_based.analysis.sample import Sample
from bayesrct.design_based.analysis.slopes import slope_estimates
from bayesrct.design_based.estimates import Estimates
from bayesrct.models.specification import Takeup
from bayesrct.models.takeup.estimates import joint_estimates, two_stage


@dataclass(frozen=True)
class ByDesign:
    """The `design` model's data. `own` has each site's estimates, where there are sites."""

    benchmark: Benchmark
    own: Estimates | None
    design: DesignEstimates
    takeup: Takeup | None


def estimate_as_written(sample: Sample) -> tuple[Benchmark, Estimates | None]:
    """Least squares on the formula: in all the rows, and in any sites alone."""
    regression = written_regression(sample)
    sample = at_common_exposure(sample)
    own = None if sample.site is None else written_site_estimates(sample)
    return written_benchmark(sample, regression), own


def estimate_by_design(sample: Sample, family: str, takeup: str | None) -> ByDesign:
    """Run the design's regression, for the summary's `ols` columns and the design model's data.

    With a link it runs twice. The second run, which gives the design model's data, first takes out
    what the link's curve predicts beyond a line.
    """
    analysis, sites, design, own = _analyse(sample)
    benchmark = design_benchmark(analysis, design, own)
    instrumented = None if takeup is None else two_stage(analysis, design, own)

    sharpened = own
    bend = curvature(analysis.sample, family)
    if bend is not None:
        analysis, sites, design, sharpened = _analyse(analysis.sample, bend)
    found = None
    if takeup is not None and instrumented is not None:
        found = Takeup(
            column=takeup,
            joint=joint_estimates(analysis, design, sharpened),
            two_stage=instrumented,
            largest_effect=outcome_range(sample),
        )
    analysed, site_rows = analysis.sample, analysis.rows
    # Its regressions hold several copies of the covariates.
    del analysis
    design = replace(design, of_slopes=slope_estimates(analysed, site_rows, sites, design))
    return ByDesign(
        benchmark=benchmark, own=None if sample.site is None else own, design=design, takeup=found
    )


def _analyse(
    sample: Sample, predicted: np.ndarray | None = None
) -> tuple[Analysis, dict[int, SiteEstimates], DesignEstimates, Estimates]:
    analysis = Analysis(sample, predicted)
    sites = analysis.site_estimates()
    design = stack_estimates(analysis, sites)
    if sample.trial.factorial is not None and sample.site is None:
        design = in_factor_basis(sample.trial.factorial, analysis, sites[0], design)
    return analysis, sites, design, own_estimates(analysis, sites)


def outcome_range(sample: Sample) -> float:
    """How far apart two outcomes can be. The means of cells hide their units' range."""
    if sample.trial.trials is not None:
        return 1.0
    return float(np.ptp(sample.y) + 6 * np.sqrt(sample.within / sample.size).max())
