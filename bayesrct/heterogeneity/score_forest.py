"""The small random forest that ranks one half of a trial, from the doubly robust scores of the
other.

It need not be honest, since it is tested on rows that it never saw. Scores are mostly noise, so a
split counts in full only where the evidence for it is strong. Otherwise the root's counts in full,
the next level's by half, and so on, and the tree soon stops (hierarchical shrinkage: Agarwal, Tan,
Ronen, Singh and Yu 2022).
"""

import numpy as np

from bayesrct.core.compiling import compiled
from bayesrct.design_based.groups import sum_by
from bayesrct.heterogeneity import kernels
from bayesrct.heterogeneity.kernels import BINS, ONE, WORDS, W, Y
from bayesrct.heterogeneity.training import Features

_TREES = 40
_MIN_LEAF = 8
_MOST_TRIES = 50
# Every tree has the first levels. It goes on, up to the last, only below a split that has some
# evidence.
_LEVELS_ALWAYS = 2
_MOST_LEVELS = 6
# Squared z statistics. The best of some hundreds of splits of pure noise has about 9.
_SOME_EVIDENCE = 12.0
_STRONG_EVIDENCE = 25.0


def random_forest(known: Features, scores: np.ndarray, new: Features, seed: int) -> np.ndarray:
    """The `Learner` that predicts how far the new rows' scores lie from the mean."""
    whitened = _whitened(scores, known.cluster)
    variance = np.mean((known.weights * whitened) ** 2) / np.mean(known.weights) ** 2
    order = np.argsort(known.cluster, kind="stable")
    data = np.column_stack([known.weights, scores, whitened])[order]
    starts = np.append(0, np.cumsum(np.bincount(known.cluster)))
    state = np.array([seed], np.uint64)
    return _mean_of_trees(
        np.asfortranarray(known.bins[order]),
        data,
        starts,
        np.asfortranarray(new.bins),
        variance,
        state,
    )


def _whitened(scores: np.ndarray, cluster: np.ndarray) -> np.ndarray:
    """Take out part of each cluster's mean, as a random-effects regression does, so that rows are
    uncorrelated.

    Otherwise the covariates of clusters would win most splits, by fitting the noise that a cluster
    shares.
    """
    sizes = np.bincount(cluster)
    if len(sizes) == len(scores):
        return scores
    means = sum_by(cluster, scores) / sizes
    within = ((scores - means[cluster]) ** 2).sum() / (len(scores) - len(sizes))
    between = scores.var() - within
    if within <= 0 or between <= 0:
        return scores
    share_removed = 1 - np.sqrt(within / (within + sizes * between))
    return scores - (share_removed * means)[cluster]


@compiled(nogil=True, error_model="numpy")
def _mean_of_trees(
    bins: np.ndarray,
    data: np.ndarray,
    starts: np.ndarray,
    new_bins: np.ndarray,
    variance: float,
    state: np.ndarray,
) -> np.ndarray:
    """Grow each tree on half the clusters, and add up the shrunk steps from its root to each new
    row's leaf.

    `data` has the weight, the score, and the whitened score. The last chooses the splits, and has
    this `variance`.
    """
    n_rows, n_features = bins.shape
    clusters = np.arange(len(starts) - 1)
    features = np.arange(n_features)
    half = (len(clusters) + 1) // 2
    tries = min(n_features, _MOST_TRIES)
    drawn = np.empty(n_rows, np.uint32)
    new = np.arange(len(new_bins)).astype(np.uint32)
    influence = np.empty(n_rows)
    packed = np.empty(n_rows, np.int64)
    histogram = np.zeros(BINS, np.int64)
    occupied = np.zeros(WORDS, np.int64)
    total = np.zeros(len(new_bins))

    for _ in range(_TREES):
        kernels.shuffle(clusters, half, state)
        n_drawn = kernels.rows_of(clusters[:half], starts, drawn)
        # A node that waits to be split: its depth, and its slices of `drawn` and of `new`.
        waiting = [(0, 0, n_drawn, 0, len(new))]
        while waiting:
            depth, start, stop, new_start, new_stop = waiting.pop()
            rows = drawn[start:stop]
            size = kernels.influence_of(rows, data, False, influence)
            if len(rows) < 2 * _MIN_LEAF or not 1e-10 * len(rows) < size < np.inf:
                continue
            bits = kernels.pack(rows, data, influence, size, packed)
            kernels.shuffle(features, tries, state)
            feature, cut = kernels.best_split(
                bins, rows, packed, bits, features[:tries], _MIN_LEAF, False, histogram, occupied
            )
            if feature < 0:
                continue

            n_left = kernels.partition(bins[:, feature], rows, cut)
            left = kernels.sums(rows[:n_left], data)
            right = kernels.sums(rows[n_left:], data)
            whitened_step = left[Y] / left[ONE] - right[Y] / right[ONE]
            evidence = whitened_step**2 / (variance * (1 / n_left + 1 / (len(rows) - n_left)))
            credibility = evidence**2 / (evidence**2 + _STRONG_EVIDENCE**2)
            step = (credibility + (1 - credibility) * 0.5**depth) * (
                left[W] / left[ONE] - right[W] / right[ONE]
            )
            left_share = left[ONE] / (left[ONE] + right[ONE])

            new_middle = new_start + kernels.partition(
                new_bins[:, feature], new[new_start:new_stop], cut
            )
            for row in new[new_start:new_middle]:
                total[row] += step * (1 - left_share)
            for row in new[new_middle:new_stop]:
                total[row] -= step * left_share
            if depth + 1 < _LEVELS_ALWAYS or (
                evidence > _SOME_EVIDENCE and depth + 1 < _MOST_LEVELS
            ):
                waiting.append((depth + 1, start, start + n_left, new_start, new_middle))
                waiting.append((depth + 1, start + n_left, stop, new_middle, new_stop))
    return total / _TREES
