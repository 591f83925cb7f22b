"""How well a fit predicts each row from the others: leave-one-out cross-validation, by importance
sampling.

ArviZ smooths one row's weights at a time, which takes minutes in a large trial. But there most rows
hardly move the posterior, and smoothing leaves their even weights as they are. So only the other
rows go to ArviZ.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from bayesrct.checks.predictive import rows_under, with_log_likelihood_of
from bayesrct.core.blocks import each_block
from bayesrct.core.streams import Stream
from bayesrct.posterior.as_written import written_fit
from bayesrct.posterior.fit import Fit

# Weights are even if they keep this share of the draws' worth. Of the rows, at least this many are
# smoothed.
_EVEN = 0.8
_FEWEST_SMOOTHED = 100


def row_scores(fit: Fit) -> Any:
    """What `arviz_stats.loo` gives, with each row's score.

    A row that needed no smoothing has a Pareto k of zero.
    """
    import arviz_stats

    fit = written_fit(fit)
    in_sample, held_out, efficiency = _unsmoothed(fit)
    rows = len(held_out)
    count = max(int(np.count_nonzero(efficiency < _EVEN)), _FEWEST_SMOOTHED)
    uneven, even = np.split(np.argsort(efficiency), [count])
    smoothed = arviz_stats.loo(with_log_likelihood_of(fit, uneven), pointwise=True)
    held_out[uneven] = smoothed.elpd_i
    pareto_k = np.zeros(rows)
    pareto_k[uneven] = smoothed.pareto_k
    return replace(
        smoothed,
        elpd=held_out.sum(),
        se=np.sqrt(rows * held_out.var(ddof=1)),
        p=smoothed.p + (in_sample[even] - held_out[even]).sum(),
        n_data_points=rows,
        elpd_i=xr.DataArray(held_out, dims="row"),
        pareto_k=xr.DataArray(pareto_k, dims="row"),
        log_weights=None,
    )


def _unsmoothed(fit: Fit) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each row's log density with itself in the fit and without; and what a draw is
    worth under its weights.

    Weights are relative to the first draw's. Any that overflow are worth nothing.
    """
    rows, members = rows_under(fit).distinct()
    (first,) = rows.at(slice(1)).log_likelihood()

    def totals(block: slice, _: np.random.Generator) -> np.ndarray:
        log_weights = first - rows.at(block).log_likelihood()
        with np.errstate(all="ignore"):
            weights = np.exp(log_weights, out=log_weights)
            squares = np.einsum("dr,dr->r", weights, weights)
            return np.array([(1 / weights).sum(axis=0), weights.sum(axis=0), squares])

    draws = math.prod(fit.draws.coefficients.shape[:2])
    rng = fit.settings.rng(Stream.PREDICTION)
    blocks = each_block(totals, count=draws, width=len(first), rng=rng)
    with np.errstate(all="ignore"):
        density, weight, square = sum(blocks, np.zeros((3, 1))) / draws
        efficiency = np.nan_to_num(weight**2 / square, posinf=0)
        in_sample, held_out = first + np.log(density), first - np.log(weight)
    return in_sample[members], held_out[members], efficiency[members]
