"""Check the plain numbers that users pass."""

import reprlib
from typing import Any

import numpy as np

from bayesrct.errors import InputError


def finite(values: Any, name: str) -> np.ndarray:
    """Return one or more finite numbers as an array of floats, or refuse."""
    try:
        array = np.asarray(values, dtype=float)
    except (TypeError, ValueError):
        array = np.array(np.nan)
    if not array.size or not np.isfinite(array).all():
        raise InputError(f"Give {name} as finite numbers, with none missing, not as {reprlib.repr(values)}.")
    return array


def number(value: Any, name: str, least: float = -np.inf, most: float = np.inf, *, strict: bool = False) -> float:
    """Return one finite number between the bounds, which `strict` excludes, or refuse."""
    array = finite(value, name)
    if array.size != 1:
        raise InputError(f"Give {name} as one number, not {array.size}.")
    found = float(array.item())
    if not (least < found < most if strict else least <= found <= most):
        low = f"{'above' if strict else 'at least'} {least:g}"
        high = f" and {'below' if strict else 'at most'} {most:g}" if np.isfinite(most) else ""
        raise InputError(f"{name} must be {low}{high}, not {found:g}.")
    return found
