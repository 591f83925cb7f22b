"""How much each site counts in the design-based mean over sites, which stands beside the posterior.

Weights from a site's own variance bias the mean wherever that variance rises with the estimate, as
it does for skewed and rare outcomes and for effects in proportion to a site's scale. These weights
use the variance that a site of its size and design would have if all outcomes were spread alike.
"""

import numpy as np

from bayesrct.design_based.analysis.results import DesignEstimates


def weights_by_site(design: DesignEstimates, arm: int, sites: int) -> np.ndarray:
    """The weight of each site in the mean effect of an arm; for arm 0, in the control mean.

    They sum to one, and are zero for a site that lacks the arm.
    """
    rows = design.quantity == arm
    variance = design.design_variance[rows]
    precision = 1 / (variance + _variance_between(design.value[rows], variance))
    return np.bincount(design.site[rows], precision / precision.sum(), sites)


def _variance_between(values: np.ndarray, variance: np.ndarray) -> float:
    """DerSimonian and Laird's (1986) estimate."""
    if len(values) < 2:
        return 0.0
    precision = 1 / variance
    scatter = precision @ (values - np.average(values, weights=precision)) ** 2
    scale = precision.sum() - precision @ precision / precision.sum()
    return max((scatter - (len(values) - 1)) / scale, 0.0)
