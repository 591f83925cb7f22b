"""Run the steps forwards for the log density, and backwards for its gradient."""

import math
from typing import Any

import numba
import numpy as np
from numba import float64, int64

from bayesrct.core.compiling import compiled
from bayesrct.engines.compiled.kernel.blocks import (
    BY_LEVEL,
    MODEL,
    STATE,
    Numbers,
)
from bayesrct.engines.compiled.kernel.latents import pull_latents, set_latents
from bayesrct.engines.compiled.kernel.likelihood import log_likelihood
from bayesrct.engines.compiled.kernel.means import pull_mean, set_mean
from bayesrct.engines.compiled.kernel.priors import log_prior_of_levels, log_prior_of_means
from bayesrct.engines.compiled.kernel.rows import pull_cells, pull_eta, set_cells, set_eta
from bayesrct.engines.compiled.kernel.scalars import pull_scalars, set_scalars
from bayesrct.engines.compiled.kernel.steps import OPTIONS, SOURCES
from bayesrct.engines.mcmc.nuts import DENSITY_SIGNATURE, DIVERGENT
from bayesrct.engines.numerics.numba_internals import caller

_EVALUATE = float64(Numbers, Numbers, int64[::1], int64[::1])
_as_model = MODEL.reader()
_as_state = STATE.reader()
_call_evaluate = caller(_EVALUATE)


@compiled(numba.njit, _EVALUATE, sources=SOURCES, **OPTIONS)
def evaluate(point: np.ndarray, gradient: np.ndarray, words: np.ndarray, work: np.ndarray) -> float:
    """The log density of the model in `words`, up to a constant. `work` gets the blocks `value` and
    `slope`.

    With an empty `gradient`, it stops once it has the parameters.
    """
    model = _as_model(words)
    length = model.state_length[0]
    slope_words = work[length:]
    for at in range(length):
        slope_words[at] = 0
    for at in range(len(model.state_header)):
        work[at] = model.state_header[at]
        slope_words[at] = model.state_header[at]
    value = _as_state(work)
    slope = _as_state(slope_words)
    parts, arms = value.level.shape

    total = set_scalars(model, value, slope, point)
    total += set_latents(model, value, point)
    has_parameters = True
    for arm in range(arms):
        value.mean[parts, arm] = 0.0
        for part in range(parts):
            value.level[part, arm] = value.scalar[model.arm_scalar[part, arm]]
            has_parameters &= model.coordinate[part, arm] == BY_LEVEL
    if has_parameters and len(gradient) == 0:
        return np.nan
    set_cells(model, value)
    for part in range(parts):
        set_eta(model, value, part)
        if len(model.baseline):
            total += log_prior_of_levels(model, value, slope)
        else:
            for arm in range(arms):
                total += set_mean(model, value, part, arm)
            total += log_prior_of_means(model, value, slope, part)
    if len(gradient) == 0:
        return np.nan
    for batch in range(len(model.batch_part)):
        total += log_likelihood(model, value, slope, batch)

    for part in range(parts - 1, -1, -1):
        for arm in range(arms - 1, -1, -1):
            if len(model.baseline):
                slope.scalar[model.arm_scalar[part, arm]] += slope.level[part, arm]
            else:
                pull_mean(model, value, slope, part, arm)
        pull_eta(model, slope, part)
    pull_cells(model, value, slope)
    for at in range(len(gradient)):
        gradient[at] = 0.0
    pull_latents(model, value, slope, gradient)
    pull_scalars(model, value, slope, gradient)
    checksum = total
    for at in range(len(gradient)):
        checksum += gradient[at]
    return total if math.isfinite(checksum) else -np.inf


@compiled(
    numba.cfunc,
    DENSITY_SIGNATURE,
    sources=(*SOURCES, "engines/mcmc/nuts.py"),
)
def log_density_callback(
    size: Any, point: Any, gradient: Any, log_density: Any, address: Any
) -> int:
    """`evaluate` as nutpie calls it, from several threads."""
    words = numba.carray(address, 1)
    model = _as_model(words)
    work = np.empty(2 * model.state_length[0], np.int64)
    arguments = (numba.carray(point, size), numba.carray(gradient, size), words, work)
    log_density[0] = _call_evaluate(model.functions[len(model.is_logit)], arguments)
    return 0 if log_density[0] > -np.inf else DIVERGENT
