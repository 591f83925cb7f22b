"""Do long work a block at a time, so that memory stays small, and on all cores."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from bayesrct.core.process import cores, single_threaded
from bayesrct.core.progress import progress_bar

_BLOCK_CELLS = 500_000

# Takes a block, such as some draws counted chain after chain, and random numbers of its own.
type Work[Answer] = Callable[[slice, np.random.Generator], Answer]


def map_blocks[Answer](
    work: Work[Answer], *, count: int, width: int, rng: np.random.Generator
) -> list[Answer]:
    """The answers for each block of `count` items, which fill `width` cells each.

    The number of cores doesn't change them.
    """
    return list(each_block(work, count=count, width=width, rng=rng))


def each_block[Answer](
    work: Work[Answer],
    *,
    count: int,
    width: int,
    rng: np.random.Generator,
    cells: int = _BLOCK_CELLS,
) -> Iterator[Answer]:
    """The answers of `map_blocks` one by one, from blocks of about `cells` in all."""
    step = max(cells // width, 1)
    if count <= step:
        yield work(slice(0, count), rng)
        return
    blocks = [slice(start, min(start + step, count)) for start in range(0, count, step)]
    with (
        single_threaded(),
        ThreadPoolExecutor(cores()) as pool,
        progress_bar(len(blocks), "Drawing") as bar,
    ):
        for answer in pool.map(work, blocks, rng.spawn(len(blocks))):
            yield answer
            bar.update()


def fill_blocks(
    work: Work[np.ndarray],
    shape: tuple[int, int, int],
    rng: np.random.Generator,
    dtype: type = float,
) -> np.ndarray:
    """One array (chain, draw, row), from work that gives a block (draw, row) of it."""
    chains, length, rows = shape
    values: np.ndarray = np.empty((chains * length, rows), dtype)

    def fill(block: slice, own_rng: np.random.Generator) -> None:
        values[block] = work(block, own_rng)

    map_blocks(fill, count=len(values), width=rows, rng=rng)
    return values.reshape(shape)
