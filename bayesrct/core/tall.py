"""Work on tables of many rows: a block at a time, so that it stays in the processor's cache, and
on all cores. The number of cores changes no result.
"""

import math
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from itertools import batched

import numpy as np

from bayesrct.core.process import cores

BLOCK_ROWS = 2048
_BLOCK_CELLS = 2**18
# The blocks are dealt out in this many shares. With fewer blocks, threads cost more than they save.
_SHARES = 4


def row_blocks(rows: int, step: int = BLOCK_ROWS) -> Iterator[slice]:
    """Slices of `step` rows each."""
    return (slice(start, start + step) for start in range(0, max(rows, 1), step))


def rowwise(
    step: Callable[..., np.ndarray], *tables: np.ndarray, out: np.ndarray | None = None
) -> np.ndarray:
    """`step(*tables)`, for a step that treats each row alone. It may be written over `out`."""
    if not (shares := _shares(tables)):
        return step(*tables)
    if out is None:
        first = step(*(table[:2] for table in tables))
        out = np.empty_like(first, shape=(len(tables[0]), *first.shape[1:]))

    def fill(blocks: tuple[slice, ...]) -> None:
        for block in blocks:
            out[block] = step(*(table[block] for table in tables))

    _on_all_cores(fill, shares)
    return out


def summed(step: Callable[..., np.ndarray], *tables: np.ndarray, least_rows: int = 0) -> np.ndarray:
    """`step(*tables)`, for a step that adds up over the rows.

    Multiply with `np.dot` there, since `@` keeps other threads waiting when its result is small.
    A step with a large result needs blocks of some `least_rows`.
    """
    if not (shares := _shares(tables, least_rows)):
        return step(*tables)

    def total(blocks: tuple[slice, ...]) -> np.ndarray | int:
        return sum(step(*(table[block] for table in tables)) for block in blocks)

    return np.sum(_on_all_cores(total, shares), axis=0)


def has_two_values(table: np.ndarray) -> np.ndarray:
    """Mark the columns with two values at most, besides NaN."""
    # The first rows rule out most columns.
    found = np.ones(table.shape[1], dtype=bool)
    for rows in [table[:BLOCK_ROWS], table] if len(table) > BLOCK_ROWS else [table]:
        columns = rows.T[found]
        lowest = np.fmin.reduce(columns, axis=1, keepdims=True)
        highest = np.fmax.reduce(columns, axis=1, keepdims=True)
        found[found] = ~((lowest < columns) & (columns < highest)).any(axis=1)
    return found


def _shares(tables: tuple[np.ndarray, ...], least_rows: int = 0) -> list[tuple[slice, ...]]:
    """The blocks of each share; none for tables that are best taken whole."""
    rows = len(tables[0])
    if rows < _SHARES * BLOCK_ROWS:
        return []
    cells = max(sum(table.size for table in tables), 1)
    blocks = list(row_blocks(rows, max(_BLOCK_CELLS * rows // cells, BLOCK_ROWS, least_rows)))
    return list(batched(blocks, math.ceil(len(blocks) / _SHARES))) if len(blocks) >= _SHARES else []


def _on_all_cores[Answer](
    work: Callable[[tuple[slice, ...]], Answer], shares: list[tuple[slice, ...]]
) -> list[Answer]:
    # This thread works too, since waking another takes as long as a block does.
    own = math.ceil(len(shares) / cores())
    with ThreadPoolExecutor(max(cores() - 1, 1)) as pool:
        # NumPy keeps its `errstate` in the context.
        others = [pool.submit(copy_context().run, work, share) for share in shares[own:]]
        return [*map(work, shares[:own]), *(future.result() for future in others)]
