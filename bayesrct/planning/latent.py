"""Keep the clusters' correlation in a treated arm whose outcomes are levels or counts.

A response moves tied units at random, and so would make treated clusters more alike than the
controls. Each unit therefore has a latent normal score, as in a probit model, and keeps its rank.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from bayesrct.design_based.groups import sum_by
from bayesrct.design_based.random_errors import normal_scores

_MOST_EXPLAINED = 0.99


@dataclass(frozen=True)
class LatentScores:
    """Each row's score is a normal of this `mean` and `sd`, cut to the range of its outcome.

    `below` and `above` are that normal's CDF at the range's ends.
    """

    mean: np.ndarray
    sd: float
    below: np.ndarray
    above: np.ndarray

    @classmethod
    def of(cls, y: np.ndarray, weights: np.ndarray, cluster: np.ndarray) -> "LatentScores | None":
        """Given the outcomes of the others in its cluster. None if those say nothing."""
        counted = ~np.isnan(y) & (weights > 0)
        level = np.unique(np.where(counted, y, y[counted][0]), return_inverse=True)[1]
        cuts, expected = normal_scores(level, counted)
        expected *= counted

        others = sum_by(cluster, 1.0 * counted)[cluster] - counted
        of_others = (sum_by(cluster, expected)[cluster] - expected) / np.maximum(others, 1)
        if expected @ of_others <= 0:
            return None
        # A level holds only this share of its score's variance, and so of any covariance.
        reliability = np.mean(expected[counted] ** 2)
        slope = expected @ of_others / (reliability * counted @ of_others**2)
        mean = slope * of_others
        sd = np.sqrt(1 - min(np.mean(mean[counted] ** 2), _MOST_EXPLAINED))
        below, above = (special.ndtr((cuts[level + end] - mean) / sd) for end in (0, 1))
        return cls(mean, sd, below, above)

    def draw(self, rows: np.ndarray, trials: int, rng: np.random.Generator) -> np.ndarray:
        """For some rows, as (trial, row)."""
        share = rng.uniform(self.below[rows], self.above[rows], (trials, len(rows)))
        return self.mean[rows] + self.sd * special.ndtri(share)


def in_own_ranks(moved: np.ndarray, order: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Share out the `moved` outcomes again, so that they rise along the rows in `order`."""
    rising = order[np.argsort(moved[order])]
    middles = weights[order].cumsum() - weights[order] / 2
    shared = moved.copy()
    shared[order] = moved[rising[weights[rising].cumsum().searchsorted(middles)]]
    return shared
