"""How much each site counts in the mean over sites.

Weights from a site's own variance bias the mean wherever that variance rises with the estimate, as it does for skewed
and rare outcomes and for effects in proportion to a site's scale. These weights use the variance that a site of its
size and design would have if all outcomes were spread alike.
"""

import numpy as np

from bayesrct.models.specification import DesignEstimates


def site_weights(design: DesignEstimates) -> np.ndarray:
    """Each estimate's share of the mean of its quantity."""
    weights = np.empty(len(design.value))
    for quantity in np.unique(design.quantity):
        rows = design.quantity == quantity
        variance = design.design_variance[rows]
        precision = 1 / (variance + _variance_between(design.value[rows], variance))
        weights[rows] = precision / precision.sum()
    return weights


def _variance_between(values: np.ndarray, variance: np.ndarray) -> float:
    """DerSimonian and Laird's (1986) estimate."""
    if len(values) < 2:
        return 0.0
    precision = 1 / variance
    scatter = precision @ (values - np.average(values, weights=precision)) ** 2
    scale = precision.sum() - precision @ precision / precision.sum()
    return max((scatter - (len(values) - 1)) / scale, 0.0)
