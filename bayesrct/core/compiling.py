"""Compile with numba, keeping the machine code on disk wherever that can be done."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numba
from numba.core import event
from tqdm import tqdm

from bayesrct.progress import progress_bar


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


class _ShowProgress(event.Listener):
    def __init__(self, bar: tqdm) -> None:
        self._bar = bar

    def on_start(self, _: event.Event) -> None:
        self._bar.update(0)

    def on_end(self, _: event.Event) -> None:
        self._bar.update()


@contextmanager
def showing_compilation() -> Iterator[None]:
    """Count the functions that numba compiles meanwhile, in a bar that appears only if there are any."""
    bar = progress_bar(None, "Compiling, once for this machine")
    with bar, event.install_listener("numba:compile", _ShowProgress(bar)):
        yield
