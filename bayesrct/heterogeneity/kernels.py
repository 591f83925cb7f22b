"""The compiled loops that grow honest trees on binned covariates and send units down them.

A tree is a run of nodes in flat arrays. A node with `feature >= 0` sends a unit to the node `child` if its bin is at
most `threshold`, and to `child + 1` otherwise. In a leaf, `feature` is -1 and `child` is a row of `moments`.
Trees come in pairs that share one half-sample of blocks: the "little bags" of Athey, Tibshirani and Wager (2019).
"""

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from bayesrct.core.compiling import compiled

BINS = 256
IMPORTANCE_DEPTH = 4
# The columns of `moments`: a leaf's means of the weight, and of the weight times w, y, wy and ww.
ONE, W, Y, WY, WW = range(5)
_SMALLEST_SHARE = 0.05

_compiled = compiled(nogil=True, error_model="numpy")


@_compiled
def _shuffle(values: np.ndarray, count: int, state: np.ndarray) -> None:
    """Put a random `count` of the values first. The generator is SplitMix64, so that each bag has its own stream."""
    for i in range(count):
        state[0] += np.uint64(0x9E3779B97F4A7C15)
        z = state[0]
        z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        j = i + ((np.int64(z >> np.uint64(33)) * (len(values) - i)) >> 31)
        values[i], values[j] = values[j], values[i]


@_compiled
def _rows_of(blocks: np.ndarray, starts: np.ndarray, rows: np.ndarray) -> int:
    count = 0
    for block in blocks:
        for row in range(starts[block], starts[block + 1]):
            rows[count] = row
            count += 1
    return count


@_compiled
def _sums(rows: np.ndarray, data: np.ndarray) -> tuple[float, float, float, float, float]:
    one = sw = sy = swy = sww = 0.0
    for row in rows:
        weight, w, y = data[row, 0], data[row, 1], data[row, 2]
        one += weight
        sw += weight * w
        sy += weight * y
        swy += weight * w * y
        sww += weight * w * w
    return one, sw, sy, swy, sww


@_compiled
def _label(rows: np.ndarray, data: np.ndarray, causal: bool, influence: np.ndarray, packed: np.ndarray) -> int:
    """Give each row its influence on the node's estimate, and return the width in bits of a count (0: don't split).

    One integer holds the rounded influence, a count of the treated and a count of rows. A histogram then costs one
    addition a row, and its sums are exact, so ties between splits never hang on rounding.
    """
    one, sw, sy, swy, sww = _sums(rows, data)
    mean_w, mean_y = sw / one, sy / one
    effect = (swy - sw * mean_y) / (sww - sw * mean_w) if causal else 0.0
    total = 0.0
    for i, row in enumerate(rows):
        w = data[row, 1] - mean_w
        influence[i] = data[row, 0] * (data[row, 2] - mean_y - effect * w) * (w if causal else 1.0)
        total += abs(influence[i])
    if not 1e-10 * len(rows) < total < np.inf:
        return 0
    bits = 1
    while len(rows) >> bits:
        bits += 1
    scale = (1 << min(61 - 2 * bits, 40)) / total
    for i, row in enumerate(rows):
        packed[i] = (np.int64(np.rint(influence[i] * scale)) << (2 * bits)) + (np.int64(data[row, 1] > 0) << bits) + 1
    return bits


@_compiled
def _best_split(
    bins: np.ndarray,
    rows: np.ndarray,
    packed: np.ndarray,
    bits: int,
    candidates: np.ndarray,
    min_leaf: int,
    causal: bool,
    histogram: np.ndarray,
    occupied: np.ndarray,
) -> tuple[int, int]:
    """Return the feature and threshold that best separate the influences, or -1 if no split is allowed."""
    size, mask = len(rows), (1 << bits) - 1
    total = 0
    for i in range(size):
        total += packed[i]
    treated, mean = (total >> bits) & mask, (total >> (2 * bits)) / size
    per_arm = min_leaf if causal else 0
    smallest = max(min_leaf, int(_SMALLEST_SHARE * size))
    best, best_feature, best_threshold = 0.0, -1, 0
    if min(treated, size - treated) < 2 * per_arm:
        return best_feature, best_threshold
    for feature in candidates:
        column = bins[:, feature]
        if size >= BINS:
            for word in range(BINS // 64):
                occupied[word] = -1
            for i in range(size):
                histogram[column[rows[i]]] += packed[i]
        else:
            # Most nodes are small, and visit only the bins that they fill.
            for i in range(size):
                code = column[rows[i]]
                histogram[code] += packed[i]
                occupied[code >> 6] |= 1 << (code & 63)
        left = previous = 0
        for word in range(BINS // 64):
            remaining = occupied[word]
            occupied[word] = 0
            while remaining:
                code = 64 * word + trailing_zeros(remaining)  # type: ignore[call-arg]
                remaining &= remaining - 1
                content = histogram[np.uint64(code)]
                if content == 0:
                    continue
                histogram[np.uint64(code)] = 0
                count = left & mask
                gap = (left >> (2 * bits)) - mean * count
                if gap * gap > best * (count * (size - count)):
                    ones = (left >> bits) & mask
                    fewest = min(ones, count - ones, treated - ones, size - count - treated + ones)
                    if fewest >= per_arm and min(count, size - count) >= smallest:
                        # The margin keeps the first of two features that part the rows alike.
                        best = gap * gap / (count * (size - count)) * (1 + 1e-9)
                        best_feature, best_threshold = feature, (previous + code) // 2
                left += content
                previous = code
    return best_feature, best_threshold


@_compiled
def _partition(column: np.ndarray, rows: np.ndarray, threshold: int) -> int:
    count = 0
    for i in range(len(rows)):
        row = rows[i]
        rows[i] = rows[count]
        rows[count] = row
        count += column[row] <= threshold
    return count


@_compiled
def grow_bags(
    bins: np.ndarray, data: np.ndarray, starts: np.ndarray, seeds: np.ndarray, tries: int, min_leaf: int, causal: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Grow two honest trees for each seed.

    `data` has the columns weight, centred treatment and centred outcome. Block `b` is the rows from `starts[b]` to
    `starts[b + 1]`. Returns the roots, the three node arrays, the leaves' moments, a bit for each bag and block that
    says whether the bag holds it, and the count of splits by depth and feature.
    """
    n, n_features = bins.shape
    n_blocks = len(starts) - 1
    most_leaves = 2 * len(seeds) * (n // min_leaf + 1)
    roots = np.empty(2 * len(seeds), np.int32)
    feature, child = np.empty(2 * most_leaves, np.int16), np.empty(2 * most_leaves, np.int32)
    threshold = np.empty(2 * most_leaves, np.uint8)
    moments = np.empty((most_leaves, 5), np.float32)
    in_bag = np.zeros((len(seeds), (n_blocks + 7) // 8), np.uint8)
    splits = np.zeros((IMPORTANCE_DEPTH, n_features), np.int64)
    choosers, fillers = np.empty(n, np.uint32), np.empty(n, np.uint32)
    influence, packed = np.empty(n), np.empty(n, np.int64)
    histogram, occupied = np.zeros(BINS, np.int64), np.zeros(BINS // 64, np.int64)
    n_nodes = n_leaves = 0
    half = n_blocks // 2
    for bag in range(len(seeds)):
        state = seeds[bag : bag + 1].copy()
        blocks, features = np.arange(n_blocks), np.arange(n_features)
        _shuffle(blocks, half, state)
        for block in blocks[:half]:
            in_bag[bag, block >> 3] |= 1 << (block & 7)
        for tree in range(2 * bag, 2 * bag + 2):
            # Honesty: some blocks choose the splits, and the others fill the leaves.
            _shuffle(blocks[:half], half // 2, state)
            n_choosers = _rows_of(blocks[: half // 2], starts, choosers)
            n_fillers = _rows_of(blocks[half // 2 : half], starts, fillers)
            roots[tree] = n_nodes
            stack = [(n_nodes, 0, 0, n_choosers, 0, n_fillers)]
            n_nodes += 1
            while stack:
                node, depth, start, stop, first, last = stack.pop()
                rows, filling = choosers[start:stop], fillers[first:last]
                chosen, cut = -1, 0
                if len(rows) >= (4 if causal else 2) * min_leaf and len(filling) > 1:
                    bits = _label(rows, data, causal, influence, packed)
                    if bits:
                        _shuffle(features, tries, state)
                        chosen, cut = _best_split(
                            bins, rows, packed, bits, features[:tries], min_leaf, causal, histogram, occupied
                        )
                if chosen < 0:
                    feature[node], threshold[node], child[node] = -1, 0, n_leaves
                    for k, value in enumerate(_sums(filling, data)):
                        moments[n_leaves, k] = value / len(filling)
                    n_leaves += 1
                    continue
                middle = start + _partition(bins[:, chosen], rows, cut)
                centre = first + _partition(bins[:, chosen], filling, cut)
                # A side that no row would fill is dropped, and the other takes the node's place.
                if centre == first:
                    stack.append((node, depth, middle, stop, first, last))
                elif centre == last:
                    stack.append((node, depth, start, middle, first, last))
                else:
                    feature[node], threshold[node], child[node] = chosen, cut, n_nodes
                    if depth < IMPORTANCE_DEPTH:
                        splits[depth, chosen] += 1
                    stack.append((n_nodes, depth + 1, start, middle, first, centre))
                    stack.append((n_nodes + 1, depth + 1, middle, stop, centre, last))
                    n_nodes += 2
    return (
        roots,
        feature[:n_nodes].copy(),
        threshold[:n_nodes].copy(),
        child[:n_nodes].copy(),
        moments[:n_leaves].copy(),
        in_bag,
        splits,
    )


@_compiled
def average_leaves(
    bins: np.ndarray,
    blocks: np.ndarray,
    in_bag: np.ndarray,
    roots: np.ndarray,
    feature: np.ndarray,
    threshold: np.ndarray,
    child: np.ndarray,
    moments: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's leaf in every tree and its moments summed over trees, skipping the bags that hold its block.

    A block of -1 is in no bag. A skipped tree has the leaf -1.
    """
    n = len(bins)
    leaves = np.full((len(roots), n), -1, np.int32)
    sums = np.zeros((n, 5))
    outside = np.empty(n, np.uint32)
    for bag in range(len(roots) // 2):
        count = 0
        for row in range(n):
            outside[count] = row
            count += 1 if blocks[row] < 0 else 1 - ((in_bag[bag, blocks[row] >> 3] >> (blocks[row] & 7)) & 1)
        for tree in range(2 * bag, 2 * bag + 2):
            for row in outside[:count]:
                node = np.uint32(roots[tree])
                while feature[node] >= 0:
                    node = np.uint32(child[node] + (bins[row, np.uint16(feature[node])] > threshold[node]))
                leaves[tree, row] = child[node]
                for k in range(5):
                    sums[row, k] += moments[np.uint32(child[node]), k]
    return leaves, sums


@_compiled
def bag_products(leaves: np.ndarray, moments: np.ndarray, gradient: np.ndarray) -> np.ndarray:
    """For each row: the number of its bags, and the sums of `ab` and `(ab)^2` over them.

    `a` and `b` are the errors of a bag's two trees: their leaves' moments times the row's `gradient`.
    """
    result = np.zeros((len(gradient), 3))
    for tree in range(0, len(leaves), 2):
        for row in range(len(gradient)):
            if leaves[tree, row] >= 0:
                a = b = 0.0
                for k in range(5):
                    a += gradient[row, k] * moments[leaves[tree, row], k]
                    b += gradient[row, k] * moments[leaves[tree + 1, row], k]
                result[row, 0] += 1
                result[row, 1] += a * b
                result[row, 2] += (a * b) ** 2
    return result
