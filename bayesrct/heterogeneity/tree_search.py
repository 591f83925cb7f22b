"""The treatment tree of a given depth with the largest total reward, found exactly (Athey and Wager
2021).

Each candidate for a split is a row of `codes`: whole numbers from zero, one for each unit. A split
sends the units with a code up to its threshold to the left. A leaf treats its units if their
rewards add up to more than zero.

A tree of depth two is a root with the best tree of depth one on either side. For a set of units
with the total reward S, and the sums P of those up to each threshold of a candidate, that tree is
worth max(max P, S - min P). The search moves the root's threshold along, and keeps that maximum up
to date for each candidate.

Rewards are rounded to integers, so that their sums are exact and ties never hang on rounding.
"""

from dataclasses import dataclass

import numpy as np

from bayesrct.core.compiling import compiled
from bayesrct.heterogeneity.trees import map_on_threads

_compiled = compiled(nogil=True)
# What one search from Python costs, in the steps of `work`.
_STEPS_A_CALL = 100_000


@dataclass(frozen=True)
class Leaf:
    """Units that are all treated, or all left alone. `reward` is that of those treated."""

    reward: int
    treats: bool


@dataclass(frozen=True)
class Split:
    """Units with a code up to `threshold` go left."""

    candidate: int
    threshold: int
    left: "Leaf | Split"
    right: "Leaf | Split"

    @property
    def reward(self) -> int:
        """The total reward of the units treated."""
        return self.left.reward + self.right.reward


def best_tree(
    codes: np.ndarray, reward: np.ndarray, *, rows: np.ndarray, depth: int, threads: int = 1
) -> Leaf | Split:
    """The best tree for the marked rows.

    Among equals it is the shallowest, then the one on the earliest candidate.
    """
    scale = 2**50 / (np.abs(reward[rows]).sum() or 1.0)
    rounded = np.rint(reward[rows] * scale).astype(np.int64)
    return _best(codes.compress(rows, axis=1), rounded, depth, threads)


def treats(tree: Leaf | Split, codes: np.ndarray) -> np.ndarray:
    """Mark the units that the tree treats."""
    if isinstance(tree, Leaf):
        return np.full(codes.shape[1], tree.treats)
    goes_left = codes[tree.candidate] <= tree.threshold
    return np.where(goes_left, treats(tree.left, codes), treats(tree.right, codes))


def candidates_of(tree: Leaf | Split) -> set[int]:
    """The candidates that the tree splits on."""
    if isinstance(tree, Leaf):
        return set()
    return {tree.candidate} | candidates_of(tree.left) | candidates_of(tree.right)


def work(codes: np.ndarray, *, depth: int) -> float:
    """Roughly the number of steps that the search takes, each of a nanosecond or two."""
    n_candidates, n_units = codes.shape
    n_codes = codes.max(axis=1).astype(float) + 1
    if depth == 1:
        return n_candidates * n_units + _STEPS_A_CALL
    by_table = np.outer(n_codes, n_codes)
    by_prefix_tree = 2 * n_units * np.log2(n_codes)
    two_levels = (n_units + np.minimum(by_table, by_prefix_tree)).sum() + _STEPS_A_CALL
    return float(two_levels * (4 * n_codes.sum()) ** (depth - 2))


def _best(codes: np.ndarray, reward: np.ndarray, depth: int, threads: int) -> Leaf | Split:
    if depth == 0 or (reward >= 0).all() or (reward <= 0).all():
        total = int(reward.sum())
        return Leaf(reward=max(total, 0), treats=total > 0)

    def split_at(candidate: int, threshold: int) -> Split:
        left = codes[candidate] <= threshold
        return Split(
            candidate=candidate,
            threshold=threshold,
            left=_best(codes.compress(left, axis=1), reward[left], depth - 1, threads),
            right=_best(codes.compress(~left, axis=1), reward[~left], depth - 1, threads),
        )

    best = _best(codes, reward, depth - 1, threads)
    if depth <= 2:
        roots = [_best_root(codes, reward, depth, threads)]
    else:
        roots = [(at, int(code)) for at, row in enumerate(codes) for code in np.unique(row)[:-1]]
    for candidate, threshold in roots:
        split = split_at(candidate, threshold)
        if split.reward > best.reward:
            best = split
    return best


def _best_root(codes: np.ndarray, reward: np.ndarray, depth: int, threads: int) -> tuple[int, int]:
    n_codes = codes.max(axis=1).astype(np.int64) + 1

    def search(roots: np.ndarray) -> np.ndarray:
        return _best_thresholds(codes, n_codes, reward, roots, depth == 2)

    shares = np.array_split(np.arange(len(codes)), threads if depth == 2 else 1)
    rewards, thresholds = np.concatenate(map_on_threads(search, shares, threads=len(shares))).T
    candidate = int(np.argmax(rewards))
    return candidate, int(thresholds[candidate])


@_compiled
def _best_thresholds(
    codes: np.ndarray,
    n_codes: np.ndarray,
    reward: np.ndarray,
    roots: np.ndarray,
    splits_again: bool,
) -> np.ndarray:
    """For each root, the reward of its best threshold, and that threshold."""
    n_units = len(reward)
    total = reward.sum()
    found = np.empty((len(roots), 2), np.int64)
    for at, root in enumerate(roots):
        # The best reward on either side of each threshold, to begin with that of a leaf.
        by_code = np.zeros(n_codes[root], np.int64)
        for unit in range(n_units):
            by_code[codes[root, unit]] += reward[unit]
        up_to = np.cumsum(by_code)
        left = np.maximum(up_to, 0)
        right = np.maximum(total - up_to, 0)

        if splits_again:
            order, starts = _sort(codes[root], n_codes[root])
            for child in range(len(codes)):
                if n_codes[root] * n_codes[child] <= n_units * np.log2(n_codes[child]):
                    _improve_by_table(
                        codes[root], codes[child], n_codes[child], reward, left, right
                    )
                else:
                    _improve_by_prefix_tree(
                        order, starts, codes[child], n_codes[child], reward, left, right
                    )
        threshold = np.argmax(left + right)
        found[at, 0] = left[threshold] + right[threshold]
        found[at, 1] = threshold
    return found


@_compiled
def _sort(codes: np.ndarray, n_codes: int) -> tuple[np.ndarray, np.ndarray]:
    """The units in order of their codes, and the place where each code starts."""
    counts = np.zeros(n_codes + 1, np.int64)
    for code in codes:
        counts[code + 1] += 1
    starts = np.cumsum(counts)
    place = starts.copy()
    order = np.empty(len(codes), np.uint32)
    for unit, code in enumerate(codes):
        order[place[code]] = unit
        place[code] += 1
    return order, starts


@_compiled
def _improve_by_table(
    root: np.ndarray,
    child: np.ndarray,
    n_child: int,
    reward: np.ndarray,
    left: np.ndarray,
    right: np.ndarray,
) -> None:
    """Raise `left` and `right` to what a split on `child` gives, from the table of
    rewards by both codes.
    """
    table = np.zeros((len(left), n_child), np.int64)
    for unit in range(len(reward)):
        table[root[unit], child[unit]] += reward[unit]
    # Make each cell the sum of those up to both its codes.
    for threshold in range(len(left)):
        running = 0
        for code in range(n_child):
            running += table[threshold, code]
            table[threshold, code] = running + (table[threshold - 1, code] if threshold else 0)

    for threshold in range(len(left)):
        left_total = table[threshold, -1]
        right_total = table[-1, -1] - left_total
        best_left = left[threshold]
        best_right = right[threshold]
        for code in range(n_child):
            left_part = table[threshold, code]
            right_part = table[-1, code] - left_part
            best_left = max(best_left, left_part, left_total - left_part)
            best_right = max(best_right, right_part, right_total - right_part)
        left[threshold] = best_left
        right[threshold] = best_right


@_compiled
def _improve_by_prefix_tree(
    order: np.ndarray,
    starts: np.ndarray,
    child: np.ndarray,
    n_child: int,
    reward: np.ndarray,
    left: np.ndarray,
    right: np.ndarray,
) -> None:
    """The same where that table would be large: add the units one by one, from each end
    of the root's order.
    """
    width = 1
    while width < n_child:
        width *= 2
    nodes = np.zeros((2 * width, 3), np.int64)
    for threshold in range(len(left)):
        for unit in order[starts[threshold] : starts[threshold + 1]]:
            _add(nodes, width + child[unit], reward[unit])
        left[threshold] = max(left[threshold], nodes[1, 1], nodes[1, 0] - nodes[1, 2])
    nodes[:] = 0
    for threshold in range(len(right) - 2, -1, -1):
        for unit in order[starts[threshold + 1] : starts[threshold + 2]]:
            _add(nodes, width + child[unit], reward[unit])
        right[threshold] = max(right[threshold], nodes[1, 1], nodes[1, 0] - nodes[1, 2])


@compiled(nogil=True, inline="always")
def _add(nodes: np.ndarray, leaf: int, reward: int) -> None:
    """Add a reward to a leaf of a binary tree over the codes, whose root is node 1.

    A node holds the sum of its codes' rewards, and the highest and lowest of their running sums.
    """
    one = np.uint64(1)
    node = np.uint64(leaf)
    total = nodes[node, 0] + reward
    highest = max(total, 0)
    lowest = min(total, 0)
    while True:
        nodes[node, 0] = total
        nodes[node, 1] = highest
        nodes[node, 2] = lowest
        if node == one:
            break
        first = node & ~one
        second = node | one
        highest = max(nodes[first, 1], nodes[first, 0] + nodes[second, 1])
        lowest = min(nodes[first, 2], nodes[first, 0] + nodes[second, 2])
        total = nodes[first, 0] + nodes[second, 0]
        node >>= one
