"""Form pairs, or larger blocks, of units with similar covariates.

Users register what a seed draws, so all the arithmetic that picks a block is on whole numbers,
which no library or processor rounds differently.
"""

import math

import numpy as np

from bayesrct.core.errors import LimitError
from bayesrct.design_based.groups import members

# A covariate's SD is this many steps.
_STEPS = 10_000
# The work goes with the square of a stratum's units: this many take about ten seconds.
MAX_MATCHED = 50_000


def matched_blocks(covariates: np.ndarray, strata: np.ndarray, size: int) -> np.ndarray:
    """A block for each unit, inside its stratum. Any units left over join the stratum's last block.

    The unit furthest from the centre takes its nearest neighbours, and so on inwards, as in
    microaggregation. With one covariate, that pairs the units in its order.
    """
    if (np.bincount(strata).astype(float) ** 2).sum() > MAX_MATCHED**2:
        raise LimitError(
            f"match= takes as much work as {MAX_MATCHED:,} units in one stratum need, and this is "
            "more. Match inside smaller strata=."
        )
    points = np.array([_standardised(values) for values in covariates.T])
    blocks = np.empty(len(strata), dtype=int)
    count = 0
    for units in members(strata):
        own = points[:, units]
        centre = own.sum(axis=1, keepdims=True) // len(units)
        furthest_first = np.argsort(-((own - centre) ** 2).sum(axis=0), kind="stable")
        units, own = units[furthest_first], own[:, furthest_first]
        while len(units) >= 2 * size:
            distance = ((own - own[:, :1]) ** 2).sum(axis=0)
            is_left = np.ones(len(units), dtype=bool)
            for _ in range(size):
                nearest = distance.argmin()
                is_left[nearest] = False
                distance[nearest] = np.iinfo(np.int64).max
            blocks[units[~is_left]] = count
            count += 1
            units, own = units[is_left], own.compress(is_left, axis=1)
        blocks[units] = count
        count += 1
    return blocks


def _standardised(values: np.ndarray) -> np.ndarray:
    """A missing value is put at the mean."""
    known = values[~np.isnan(values)]
    mean = math.fsum(known) / len(known)
    sd = math.sqrt(math.fsum((known - mean) * (known - mean)) / len(known))
    return np.rint(np.nan_to_num((values - mean) / (sd or np.inf)) * _STEPS).astype(np.int64)
