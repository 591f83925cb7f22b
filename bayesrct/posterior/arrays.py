"""Draws as plain arrays, with or without an axis of chains."""

from collections.abc import Iterable

import numpy as np


def flat(draws: np.ndarray) -> np.ndarray:
    """Join the axes of chains and draws."""
    return draws.reshape(-1, *draws.shape[2:])


def stack_blocks(blocks: Iterable[np.ndarray], shape: tuple[int, ...]) -> np.ndarray:
    """One array (chain, draw, ...) from blocks of joined draws, without holding them all beside it."""
    values = np.empty(shape)
    start = 0
    for block in blocks:
        flat(values)[start : start + len(block)] = block
        start += len(block)
    return values
