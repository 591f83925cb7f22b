"""The groups' effects, pooled without regard to their order."""

import numbers
from collections.abc import Sequence

import numpy as np
import xarray as xr

from bayesrct.core.errors import InputError
from bayesrct.design_based.subgroups.ranked import pool_groups, spread_of_groups
from bayesrct.distributions.distribution import Distribution
from bayesrct.heterogeneity.inference import held_out_tests
from bayesrct.heterogeneity.options import check_level
from bayesrct.heterogeneity.questions.gates import group_labels, read_n_groups


def pooled_gates(
    tree: xr.DataTree,
    threshold: float | Sequence[float],
    *,
    n_groups: int,
    scale: float | None,
    learner: str | None,
    level: float,
) -> xr.Dataset:
    """See `result.hte.pooled_gates`."""
    n_groups = read_n_groups(tree, n_groups)
    check_level(level)
    thresholds = np.asarray(threshold)
    if (
        thresholds.dtype.kind not in "iuf"
        or thresholds.ndim > 1
        or not np.isfinite(thresholds).all()
    ):
        raise InputError(f"The threshold must be a number or a list of numbers; got {threshold!r}.")
    if scale is not None and not (isinstance(scale, numbers.Real) and 0 < scale < np.inf):
        raise InputError(f"scale= is a prior SD in the outcome's units, above zero; got {scale!r}.")

    tests = held_out_tests(tree, learner)
    groups = tests.joint_gates(n_groups)
    if not np.isfinite(groups.covariance).all():
        raise InputError(
            f"The trial is too small to estimate the effects of {n_groups} groups. Use fewer."
        )
    if scale is None:
        scale = spread_of_groups(groups.value, groups.se)
    prior = Distribution("HalfNormal", {"sigma": scale})
    posterior = pool_groups(groups, prior, ordered=False, ties=tests.ties(n_groups))
    mean, sd = posterior.moments()
    table = xr.Dataset(
        {
            "unpooled": ("group", groups.value),
            "mean": ("group", mean),
            "sd": ("group", sd),
            "lower": ("group", posterior.quantile((1 - level) / 2)),
            "upper": ("group", posterior.quantile((1 + level) / 2)),
            "prob_exceeds": (
                ("threshold", "group"),
                [posterior.exceeds(one) for one in thresholds.ravel()],
            ),
            "between_sd": posterior.weights @ posterior.between_sd,
        },
        coords={"group": group_labels(n_groups), "threshold": thresholds.ravel()},
        attrs={"scale": scale},
    )
    return table if thresholds.ndim else table.squeeze("threshold")
