"""Draws as plain arrays, with or without an axis of chains."""

import numpy as np


def flat(draws: np.ndarray) -> np.ndarray:
    """Join the axes of chains and draws."""
    return draws.reshape(-1, *draws.shape[2:])
