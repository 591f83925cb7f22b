"""Compile with numba, keeping the machine code on disk wherever that can be done."""

from collections.abc import Callable
from typing import Any

import numba


def compiled(compiler: Callable[..., Any] = numba.njit, *signature: Any, **options: Any) -> Callable[[Any], Any]:
    """Numba's decorator `compiler(*signature, **options)`, with its disk cache. Use it in place of `cache=True`.

    Numba refuses `cache=True` when none of its folders can be written to. Each process then compiles for itself.
    """

    def decorate(function: Callable[..., Any]) -> Any:
        try:
            return compiler(*signature, cache=True, **options)(function)
        except RuntimeError:
            return compiler(*signature, cache=False, **options)(function)

    return decorate
