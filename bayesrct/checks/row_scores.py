"""How well a fit predicts each row from the others: leave-one-out cross-validation, by importance
sampling.

ArviZ smooths one row's weights at a time, which takes minutes in a large trial. But there most rows
hardly move the posterior, and smoothing leaves their even weights as they are. So only the other
rows go to ArviZ.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from bayesrct.checks.predictive import with_log_likelihood
from bayesrct.core.streams import Stream
from bayesrct.posterior.arrays import flat
from bayesrct.posterior.blocks import map_blocks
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

    tree = with_log_likelihood(fit)
    log_likelihood = flat(tree["log_likelihood"]["outcome"].to_numpy())
    draws, rows = log_likelihood.shape
    blocks = map_blocks(
        lambda block, _: _unsmoothed(log_likelihood[:, block]),
        count=rows,
        width=draws,
        rng=fit.settings.rng(Stream.PREDICTION),
    )
    in_sample, held_out, efficiency = np.hstack(blocks)

    uneven = np.argsort(efficiency)[: max(np.count_nonzero(efficiency < _EVEN), _FEWEST_SMOOTHED)]
    smoothed = arviz_stats.loo(tree.isel(row=uneven), pointwise=True)
    held_out[uneven] = smoothed.elpd_i
    pareto_k = np.zeros(rows)
    pareto_k[uneven] = smoothed.pareto_k
    return replace(
        smoothed,
        elpd=held_out.sum(),
        se=np.sqrt(rows * held_out.var(ddof=1)),
        p=(in_sample - held_out).sum(),
        n_data_points=rows,
        elpd_i=xr.DataArray(held_out, dims="row"),
        pareto_k=xr.DataArray(pareto_k, dims="row"),
        log_weights=None,
    )


def _unsmoothed(log_likelihood: np.ndarray) -> np.ndarray:
    """Each row's log density with itself in the fit and without; and what a draw is
    worth under its weights.
    """
    lowest = log_likelihood.min(axis=0)
    highest = log_likelihood.max(axis=0)
    in_sample = highest + np.log(np.exp(log_likelihood - highest).mean(axis=0))
    weights = np.exp(lowest - log_likelihood)
    mean_weight = weights.mean(axis=0)
    return np.array(
        [in_sample, lowest - np.log(mean_weight), mean_weight**2 / (weights**2).mean(axis=0)]
    )
