"""Predictions under the identity link, where the mean of some rows' predictions is the
prediction at their mean.
"""

import numpy as np

from bayesrct.engines.draws import Draws
from bayesrct.models.specification import Specification
from bayesrct.posterior.averages import by_arm, loading_of_sites


def is_site_covariate(spec: Specification) -> np.ndarray:
    """Mark the columns of covariates that are constant inside every site."""
    marked = np.zeros(len(spec.columns), dtype=bool)
    term = spec.site_term
    if term is not None:
        for at, column in enumerate(spec.columns):
            marked[at] = bool(column.covariate) and not term.group.varies(spec.x[:, at]).any()
    return marked


def expected(spec: Specification, draws: Draws, x: np.ndarray) -> np.ndarray:
    """Draws of the control mean and the effects, along a last axis, for each row of columns `x`."""
    weights = by_arm(x, spec.columns, spec.n_estimands)
    return np.tensordot(draws.coefficients, weights, axes=(2, -2))


def loading_at(spec: Specification, draws: Draws, z: np.ndarray) -> np.ndarray:
    """What each standard normal of a site adds at each row of `z`, as (chain, draw, row, arm,
    normal).

    The norm over the last axis is the SD between sites.
    """
    term = spec.groups[spec.site_position]
    weights = by_arm(z, term.columns, spec.n_estimands)
    return np.einsum("rqa,cdqk->cdrak", weights, loading_of_sites(spec, draws), optimize=True)
