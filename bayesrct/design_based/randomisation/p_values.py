"""P-values from estimates and from redrawn statistics, and their adjustments for many hypotheses.

Statistics have the draws along their first axis, and draw 0 is the trial's own.
"""

import numpy as np
from scipy import special

from bayesrct.design_based.estimates import Estimates

# Statistics that differ by less than this are tied, as those of an assignment and its mirror image
# are.
_TIE = 1e-9


def t_p_values(estimates: Estimates) -> np.ndarray:
    """Two-sided, against a true value of zero."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return 2 * special.stdtr(estimates.df, -np.abs(estimates.value) / estimates.se)


def redraw_p_values(statistics: np.ndarray) -> np.ndarray:
    """The share of the draws that are as far from zero as the trial's own, which counts
    as one of them.
    """
    sizes = np.abs(statistics)
    return _share_reaching(sizes, sizes[0])


def romano_wolf(statistics: np.ndarray) -> np.ndarray:
    """Romano and Wolf's (2016) stepdown p-values, which hold the familywise error over
    all the statistics.
    """
    sizes = np.abs(statistics).reshape(len(statistics), -1)
    smallest_first = np.argsort(sizes[0])
    sizes = sizes[:, smallest_first]
    # Each is compared with the largest among the hypotheses that would be left when its turn came.
    stepwise = _share_reaching(np.maximum.accumulate(sizes, axis=1), sizes[0])
    adjusted = np.empty(len(stepwise))
    adjusted[smallest_first] = np.maximum.accumulate(stepwise[::-1])[::-1]
    return adjusted.reshape(statistics.shape[1:])


def holm(p: np.ndarray) -> np.ndarray:
    """Holm's (1979) adjusted p-values, which bound the probability of any false finding."""
    order = np.argsort(p)
    tests_left = np.isfinite(p).sum() - np.arange(len(p))
    adjusted = np.empty(len(p))
    adjusted[order] = np.maximum.accumulate(p[order] * tests_left)
    return np.minimum(adjusted, 1.0)


def sharpened_q_values(p_values: np.ndarray) -> np.ndarray:
    """The lowest false discovery rate at which each is rejected by Benjamini, Krieger and
    Yekutieli's two stages.

    These are Anderson's (2008) q-values, found exactly and not on his grid. A missing p-value stays
    missing.
    """
    from scipy.stats import false_discovery_control

    known = ~np.isnan(p_values)
    one_stage = false_discovery_control(p_values[known])
    # The first stage rejects r hypotheses at the r-th of these levels. The second then counts only
    # the others as null.
    first_levels = np.append(0.0, np.sort(one_stage))
    share_null = np.linspace(1, 0, len(first_levels))
    level = np.maximum(first_levels, one_stage[:, None] * share_null).min(axis=1)
    # Both stages run at the level q / (1 + q), which is a half at q = 1.
    level = np.minimum(level, 0.5)
    q_values = np.full(p_values.shape, np.nan)
    q_values[known] = level / (1 - level)
    return q_values


def _share_reaching(sizes: np.ndarray, observed: np.ndarray) -> np.ndarray:
    return np.asarray((sizes >= observed * (1 - _TIE) - _TIE).mean(axis=0))
