"""The compiled loops that grow honest trees on binned covariates.

A tree is a run of nodes in flat arrays. A node with `feature >= 0` sends a unit to the node `child`
if its bin is at most `threshold`, and to `child + 1` otherwise. In a leaf, `feature` is -1 and
`child` is a row of `moments`.

Trees come in pairs that share one half-sample of blocks: the "little bags" of Athey, Tibshirani and
Wager (2019). A node gives each of its rows the influence r that it has on the node's estimate, and
takes the split that maximises (the sum on the left of r less its mean)^2 / (n_left n_right). That
is their gradient tree, of section 2.3.

`score_forest` calls these functions too. Numba notices a change only in the file of the function
that it cached, so after editing this file, touch that one.
"""

from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic

from bayesrct.core.compiling import compiled

BINS = 256
IMPORTANCE_DEPTH = 4
# The columns of `moments`: a leaf's means of the weight, and of the weight times w, y, wy and ww.
ONE, W, Y, WY, WW = range(5)
_SMALLEST_SHARE = 0.05
WORDS = BINS // 64

_compiled = compiled(nogil=True, error_model="numpy")


@intrinsic
def _lowest_bit(typing_context: Any, word: Any) -> Any:
    """The position of the lowest bit that is set, in one instruction."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], context.get_constant(types.boolean, False))

    return word(word), emit


@_compiled
def shuffle(values: np.ndarray, count: int, state: np.ndarray) -> None:
    """Put a random `count` of the values first.

    The generator is SplitMix64, so that each bag has its own stream.
    """
    for place in range(count):
        state[0] += np.uint64(0x9E3779B97F4A7C15)
        random = state[0]
        random = (random ^ (random >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        random = (random ^ (random >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        # The top 31 bits, as a share of the values that are left.
        other = place + ((np.int64(random >> np.uint64(33)) * (len(values) - place)) >> 31)
        drawn = values[other]
        values[other] = values[place]
        values[place] = drawn


@_compiled
def rows_of(blocks: np.ndarray, starts: np.ndarray, rows: np.ndarray) -> int:
    """Write the rows of these blocks into `rows`, and count them."""
    count = 0
    for block in blocks:
        for row in range(starts[block], starts[block + 1]):
            rows[count] = row
            count += 1
    return count


@_compiled
def sums(rows: np.ndarray, data: np.ndarray) -> tuple[float, float, float, float, float]:
    """The sums over these rows of the weight, and of the weight times w, y, wy and ww."""
    mass = sum_w = sum_y = sum_wy = sum_ww = 0.0
    for row in rows:
        weight = data[row, 0]
        w = data[row, 1]
        y = data[row, 2]
        mass += weight
        sum_w += weight * w
        sum_y += weight * y
        sum_wy += weight * w * y
        sum_ww += weight * w * w
    return mass, sum_w, sum_y, sum_wy, sum_ww


@_compiled
def influence_of(rows: np.ndarray, data: np.ndarray, causal: bool, influence: np.ndarray) -> float:
    """Write each row's influence on the node's estimate, and return the sum of their sizes.

    For a mean it is the row's weight times its residual. For an effect, it is that times w less its
    mean.
    """
    mass, sum_w, sum_y, sum_wy, sum_ww = sums(rows, data)
    mean_w = sum_w / mass
    mean_y = sum_y / mass
    effect = (sum_wy - sum_w * mean_y) / (sum_ww - sum_w * mean_w) if causal else 0.0
    total = 0.0
    for at, row in enumerate(rows):
        w = data[row, 1] - mean_w
        residual = data[row, 2] - mean_y - effect * w
        influence[at] = data[row, 0] * residual * (w if causal else 1.0)
        total += abs(influence[at])
    return total


@_compiled
def pack(
    rows: np.ndarray, data: np.ndarray, influence: np.ndarray, total: float, packed: np.ndarray
) -> int:
    """Write one integer for each row, and return the width in bits of a count.

    From the top, the integer holds the rounded influence, a count of the treated and a count of
    rows. A histogram then costs one addition a row, and its sums are exact, so ties between splits
    never hang on rounding.
    """
    bits = 1
    while len(rows) >> bits:
        bits += 1
    scale = (1 << min(61 - 2 * bits, 40)) / total
    for at, row in enumerate(rows):
        rounded = np.int64(np.rint(influence[at] * scale))
        is_treated = np.int64(data[row, 1] > 0)
        packed[at] = (rounded << (2 * bits)) + (is_treated << bits) + 1
    return bits


@compiled(nogil=True, inline="always")
def _fill_histogram(
    column: np.ndarray,
    rows: np.ndarray,
    packed: np.ndarray,
    histogram: np.ndarray,
    occupied: np.ndarray,
) -> None:
    """Add up the packed rows by bin, and set a bit in `occupied` for each bin that may
    hold some.
    """
    if len(rows) >= BINS:
        for word in range(WORDS):
            occupied[word] = -1
        for at in range(len(rows)):
            histogram[column[rows[at]]] += packed[at]
    else:
        # Most nodes are small, and visit only the bins that they fill.
        for at in range(len(rows)):
            code = column[rows[at]]
            histogram[code] += packed[at]
            occupied[code >> 6] |= 1 << (code & 63)


@_compiled
def best_split(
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
    """Return the feature and threshold that best separate the influences; the feature is -1 if no
    split is allowed.

    `histogram` and `occupied` are working space, which is zero before and after.
    """
    size = len(rows)
    count_mask = (1 << bits) - 1
    total = packed[:size].sum()
    treated = (total >> bits) & count_mask
    mean_influence = (total >> (2 * bits)) / size
    fewest_of_an_arm = min_leaf if causal else 0
    fewest_rows = max(min_leaf, int(_SMALLEST_SHARE * size))
    best_score = 0.0
    best_feature = -1
    best_threshold = 0
    if min(treated, size - treated) < 2 * fewest_of_an_arm:
        return best_feature, best_threshold

    for feature in candidates:
        _fill_histogram(bins[:, feature], rows, packed, histogram, occupied)
        left = 0
        previous_code = 0
        for word in range(WORDS):
            remaining = occupied[word]
            occupied[word] = 0
            while remaining:
                code = 64 * word + _lowest_bit(remaining)  # type: ignore[call-arg]
                remaining &= remaining - 1
                content = histogram[np.uint64(code)]
                if content == 0:
                    continue
                histogram[np.uint64(code)] = 0
                n_left = left & count_mask
                n_right = size - n_left
                excess = (left >> (2 * bits)) - mean_influence * n_left
                if excess * excess > best_score * (n_left * n_right):
                    treated_left = (left >> bits) & count_mask
                    treated_right = treated - treated_left
                    smallest_arm = min(
                        treated_left, n_left - treated_left, treated_right, n_right - treated_right
                    )
                    if smallest_arm >= fewest_of_an_arm and min(n_left, n_right) >= fewest_rows:
                        # The margin keeps the first of two features that part the rows alike.
                        best_score = excess * excess / (n_left * n_right) * (1 + 1e-9)
                        best_feature = feature
                        best_threshold = (previous_code + code) // 2
                left += content
                previous_code = code
    return best_feature, best_threshold


@_compiled
def partition(column: np.ndarray, rows: np.ndarray, threshold: int) -> int:
    """Put the rows that go left first, and count them.

    Every row is swapped, since a branch would cost more.
    """
    count = 0
    for at in range(len(rows)):
        row = rows[at]
        rows[at] = rows[count]
        rows[count] = row
        count += column[row] <= threshold
    return count


@_compiled
def grow_bags(
    bins: np.ndarray,
    data: np.ndarray,
    starts: np.ndarray,
    seeds: np.ndarray,
    tries: int,
    min_leaf: int,
    causal: bool,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Grow two honest trees for each seed. Each node tries `tries` features, drawn at random.

    `data` has the columns weight, centred treatment and centred outcome. Block `b` is the rows from
    `starts[b]` to `starts[b + 1]`. Returns the roots, the three node arrays, the leaves' moments, a
    bit for each bag and block that says whether the bag holds it, and the count of splits by depth
    and feature.
    """
    n_rows, n_features = bins.shape
    n_blocks = len(starts) - 1
    half = n_blocks // 2
    fewest_to_split = (4 if causal else 2) * min_leaf

    most_leaves = 2 * len(seeds) * (n_rows // min_leaf + 1)
    roots = np.empty(2 * len(seeds), np.int32)
    feature = np.empty(2 * most_leaves, np.int16)
    threshold = np.empty(2 * most_leaves, np.uint8)
    child = np.empty(2 * most_leaves, np.int32)
    moments = np.empty((most_leaves, 5), np.float32)
    in_bag = np.zeros((len(seeds), (n_blocks + 7) // 8), np.uint8)
    splits = np.zeros((IMPORTANCE_DEPTH, n_features), np.int64)
    n_nodes = 0
    n_leaves = 0

    choosers = np.empty(n_rows, np.uint32)
    fillers = np.empty(n_rows, np.uint32)
    influence = np.empty(n_rows)
    packed = np.empty(n_rows, np.int64)
    histogram = np.zeros(BINS, np.int64)
    occupied = np.zeros(WORDS, np.int64)

    for bag in range(len(seeds)):
        state = seeds[bag : bag + 1].copy()
        blocks = np.arange(n_blocks)
        features = np.arange(n_features)
        shuffle(blocks, half, state)
        for block in blocks[:half]:
            in_bag[bag, block >> 3] |= 1 << (block & 7)

        for tree in range(2 * bag, 2 * bag + 2):
            # Honesty: some blocks choose the splits, and the others fill the leaves.
            shuffle(blocks[:half], half // 2, state)
            n_choosers = rows_of(blocks[: half // 2], starts, choosers)
            n_fillers = rows_of(blocks[half // 2 : half], starts, fillers)
            roots[tree] = n_nodes
            # A node that waits to be split: its number, its depth, and its slices of `choosers` and
            # of `fillers`.
            waiting = [(n_nodes, 0, 0, n_choosers, 0, n_fillers)]
            n_nodes += 1

            while waiting:
                node, depth, start, stop, fill_start, fill_stop = waiting.pop()
                rows = choosers[start:stop]
                filling = fillers[fill_start:fill_stop]
                chosen = -1
                cut = 0
                if len(rows) >= fewest_to_split and len(filling) > 1:
                    total = influence_of(rows, data, causal, influence)
                    if 1e-10 * len(rows) < total < np.inf:
                        bits = pack(rows, data, influence, total, packed)
                        shuffle(features, tries, state)
                        chosen, cut = best_split(
                            bins,
                            rows,
                            packed,
                            bits,
                            features[:tries],
                            min_leaf,
                            causal,
                            histogram,
                            occupied,
                        )
                if chosen < 0:
                    feature[node] = -1
                    threshold[node] = 0
                    child[node] = n_leaves
                    for moment, value in enumerate(sums(filling, data)):
                        moments[n_leaves, moment] = value / len(filling)
                    n_leaves += 1
                    continue

                middle = start + partition(bins[:, chosen], rows, cut)
                fill_middle = fill_start + partition(bins[:, chosen], filling, cut)
                # A side that no row would fill is dropped, and the other takes the node's place.
                if fill_middle == fill_start:
                    waiting.append((node, depth, middle, stop, fill_start, fill_stop))
                elif fill_middle == fill_stop:
                    waiting.append((node, depth, start, middle, fill_start, fill_stop))
                else:
                    feature[node] = chosen
                    threshold[node] = cut
                    child[node] = n_nodes
                    if depth < IMPORTANCE_DEPTH:
                        splits[depth, chosen] += 1
                    waiting.append((n_nodes, depth + 1, start, middle, fill_start, fill_middle))
                    waiting.append((n_nodes + 1, depth + 1, middle, stop, fill_middle, fill_stop))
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
