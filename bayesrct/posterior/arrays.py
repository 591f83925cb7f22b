"""Draws as plain arrays, with or without an axis of chains."""

import numpy as np


def flat(draws: np.ndarray) -> np.ndarray:
    """Join the axes of chains and draws."""
    return draws.reshape(-1, *draws.shape[2:])


def predicted_change(values: np.ndarray, predictors: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """How far `values` move with `steps` in the `predictors`, by their regression over the draws.

    All three start with the axes (chain, draw). The steps may have their own numbers of those.
    """
    x = flat(predictors)
    y = values.reshape(len(x), -1)
    slopes = np.linalg.pinv(x - x.mean(axis=0), rtol=1e-10) @ (y - y.mean(axis=0))
    return (flat(steps) @ slopes).reshape(*steps.shape[:2], *values.shape[2:])
