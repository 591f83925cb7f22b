"""Put rows in an order that depends on what they hold, so that the frame's order and
labels change no result.
"""

import numpy as np
import pandas as pd

from bayesrct.heterogeneity.design import Design


def order_by_content(keys: list[np.ndarray], design: Design) -> np.ndarray:
    """Sort rows by `keys`, and equal rows by what their stratum and cluster hold."""
    rank = _dense_rank(keys)
    of_cluster = _signature(design.cluster, rank)
    of_stratum = _signature(design.stratum, of_cluster)
    return np.lexsort((design.cluster, of_cluster, design.stratum, of_stratum, rank))


def _dense_rank(keys: list[np.ndarray]) -> np.ndarray:
    """Each row's place among the distinct rows."""
    order = np.lexsort(keys)
    differs_from_previous = np.zeros(len(order), bool)
    for key in keys:
        differs_from_previous[1:] |= np.diff(key[order]) != 0
    return np.cumsum(differs_from_previous)[np.argsort(order)]


def _signature(groups: np.ndarray, content: np.ndarray) -> np.ndarray:
    """For each row, a hash of its group's content, whatever the order of that content."""
    sums = np.zeros(groups.max() + 1, np.uint64)
    np.add.at(sums, groups, pd.util.hash_array(content + 1))
    return sums[groups]
