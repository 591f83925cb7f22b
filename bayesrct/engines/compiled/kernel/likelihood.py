"""The log likelihood of the observations, by each family's own kernel."""

from typing import Any

from numba import float64

from bayesrct.engines.compiled.kernel.blocks import (
    SITE_SLOT,
    Numbers,
)
from bayesrct.engines.compiled.kernel.steps import step
from bayesrct.engines.numerics.numba_internals import caller

# Of `Family.kernel`.
LIKELIHOOD = float64(Numbers, Numbers, Numbers, Numbers, Numbers, Numbers, Numbers)
_call_likelihood = caller(LIKELIHOOD)


@step
def log_likelihood(model: Any, value: Any, slope: Any, batch: int) -> float:
    """That of one batch of observations. It passes its own slopes back."""
    part = model.batch_part[batch]
    arm = model.batch_arm[batch]
    start = model.batch_start[batch]
    stop = model.batch_start[batch + 1]
    rows = model.observed_row[start:stop]
    cells = model.observed_cell[start:stop]
    observed_eta = value.observed_eta[start:stop]
    score = slope.observed_eta[start:stop]
    eta = value.eta[part, arm]
    level = value.level[part, arm]
    for at in range(len(rows)):
        observed_eta[at] = level + eta[rows[at]]
    site = value.cell[part, arm, SITE_SLOT]
    for at in range(len(cells)):
        observed_eta[at] += site[cells[at]]
    statistics = model.statistics[model.statistics_start[batch] : model.statistics_start[batch + 1]]
    merged = (observed_eta, model.count[start:stop], model.total[start:stop], statistics)
    if len(model.baseline):
        own = slice(model.baseline[0], model.baseline[1])
        parameters, slopes = value.scalar[own], slope.scalar[own]
    else:
        own = slice(model.batch_sigma[batch], model.batch_sigma[batch] + 1)
        parameters, slopes = value.product[own], slope.product[own]
    total = _call_likelihood(model.functions[part], (*merged, parameters, score, slopes))
    eta_slope = slope.eta[part, arm]
    level_slope = 0.0
    for at in range(len(rows)):
        eta_slope[rows[at]] += score[at]
        level_slope += score[at]
    slope.level[part, arm] += level_slope
    site_slope = slope.cell[part, arm, SITE_SLOT]
    for at in range(len(cells)):
        site_slope[cells[at]] += score[at]
    return total
