"""Sample the design model, and bring its draws to outcome units. `hierarchy` goes on for sites."""

from dataclasses import dataclass, replace

import numpy as np

from bayesrct.design_based.analysis.whitened import WhitenedRows
from bayesrct.engines.choice import run_design_model
from bayesrct.engines.draws import Draws, Settings
from bayesrct.models.bayesian_model import BayesianModel
from bayesrct.models.design_model import DesignModel
from bayesrct.posterior.arrays import flat


@dataclass(frozen=True)
class DesignDraws:
    """Draws of a design `model`, whose data were `rows`.

    `raw` is as the engine gave them. In `draws` the coefficients and scales are in outcome units,
    and the columns that the model lacks are zero.
    """

    model: DesignModel
    rows: WhitenedRows
    raw: Draws
    draws: Draws


def sample_one_trial(model: BayesianModel, settings: Settings) -> Draws:
    """A trial without sites.

    Its strata and clusters act through the estimates, and have no draws.
    """
    found = sample_estimates(model, settings, with_control_means=True)
    nothing: list[np.ndarray | None] = [None] * len(model.spec.groups)
    return replace(found.draws, group_effects=nothing, correlations=nothing)


def sample_estimates(
    model: BayesianModel, settings: Settings, *, with_control_means: bool
) -> DesignDraws:
    """Given the design's estimates, whose variance allows for any priors on the slopes."""
    design = model.spec.as_design().design
    rows = WhitenedRows.of(design)
    found = sample_rows(model, rows, settings, with_control_means=with_control_means)
    if design.of_slopes is None or not _has_slope_priors(model):
        return found
    # A robust variance is that of the residuals, which grow where a prior holds a slope from its
    # estimate.
    slopes = flat(found.draws.coefficients).mean(axis=0)[~design.informed]
    rows = WhitenedRows.of(design, design.of_slopes.inflation(slopes))
    return sample_rows(model, rows, settings, with_control_means=with_control_means)


def sample_rows(
    model: BayesianModel, rows: WhitenedRows, settings: Settings, *, with_control_means: bool
) -> DesignDraws:
    """Given the estimates as these independent rows."""
    columns = model.spec.columns
    small = DesignModel.of(model, rows, with_control_means=with_control_means)
    raw = run_design_model(small.model, settings)
    coefficients = np.zeros((*raw.coefficients.shape[:2], len(columns)))
    coefficients[..., small.columns] = raw.coefficients[..., : len(small.columns)]
    coefficients *= [small.units[column.ridge or column.name] for column in columns]
    scales = {
        key: abs(small.units[key]) * values
        for key, values in raw.scales.items()
        if key in small.units
    }
    draws = replace(raw, coefficients=coefficients, scales=scales)
    return DesignDraws(small, rows, raw, draws)


def _has_slope_priors(model: BayesianModel) -> bool:
    spec = model.spec.as_design()
    slopes = [spec.columns[at] for at in np.flatnonzero(~spec.design.informed)]
    keys = {column.ridge or column.name for column in slopes}
    has_fixed_ridge = any(one.key in keys and one.fixed is not None for one in spec.scales)
    return has_fixed_ridge or any(map(model.is_given, keys))
