"""The groups' effects, pooled without regard to their order."""

import numbers
from collections.abc import Sequence

import numpy as np
import xarray as xr

from bayesrct.core.errors import InputError
from bayesrct.design_based.subgroups.ranked import pool_groups, spread_of_groups
from bayesrct.distributions.distribution import Distribution
from bayesrct.estimands.intervals import check_prob
from bayesrct.heterogeneity.inference import held_out_tests
from bayesrct.heterogeneity.questions.gates import group_labels, read_n_groups


def pooled_gates(
    tree: xr.DataTree,
    threshold: float | Sequence[float] = 0.0,
    *,
    n_groups: int = 5,
    scale: float | None = None,
    learner: str | None = None,
    level: float = 0.95,
) -> xr.Dataset:
    """The groups' effects partially pooled, and each one's posterior probability of exceeding a
    threshold.

    The GATES estimates are normal around the groups' effects, with their full covariance,
    widened to match their t intervals. The effects are normal around a mean with a flat prior.
    `posterior` also allows for the groups' order, and takes priors.

    Parameters
    ----------
    threshold
        One effect or several, in the outcome's units.
    n_groups, learner, level
        As for `gates`.
    scale
        That of the half-normal prior on the SD between groups. By default, the root of the
        estimates' variance plus their mean squared error.

    Returns
    -------
    xarray.Dataset
        Along `group`: the `unpooled` estimate; the posterior's `mean`, `sd`, `lower` and
        `upper`; and `prob_exceeds`. `between_sd` is the posterior mean of the SD between
        groups.

    Examples
    --------
    >>> homes = rct.datasets.simulate_graduation(800, heterogeneity=3, seed=1)
    >>> quick = {"cluster": "branch", "n_trees": 50, "n_splits": 10, "seed": 1}
    >>> forest = rct.causal_forest("wealth ~ age + savings", homes, **quick)
    >>> bool(forest.hte.pooled_gates(2.0).prob_exceeds.sel(group="5") > 0.95)
    True
    """
    n_groups = read_n_groups(tree, n_groups)
    check_prob(level, "level")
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
