"""Compile with numba, keeping the machine code on disk wherever that can be done."""

import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from types import FunctionType
from typing import Any

import numba
from numba.core import event
from tqdm import tqdm

from bayesrct.core.progress import progress_bar

_PACKAGE = Path(__file__).parents[1]


def compiled(
    compiler: Callable[..., Any] = numba.njit,
    *signature: Any,
    sources: tuple[str, ...] = (),
    **options: Any,
) -> Callable[[Any], Any]:
    """Numba's decorator `compiler(*signature, **options)`, with its disk cache. Use it in place of
    `cache=True`.

    Numba notices a change only in the file that defines a function. `sources` names the other files
    and folders of the package whose functions or constants it uses, so that it is compiled again
    when they change too.

    Numba refuses `cache=True` when none of its folders can be written to. Each process then
    compiles for itself.
    """

    def decorate(function: Any) -> Any:
        # The cache's files are named after the function. Numba would unpickle an older version's
        # before it saw that they were stale, and fail on any class that has since been renamed.
        version = fingerprint(function.__code__.co_filename, *sources)
        function = _renamed(function, f"{function.__qualname__}_{version:08x}")
        try:
            return compiler(*signature, cache=True, **options)(function)
        except RuntimeError:
            return compiler(*signature, cache=False, **options)(function)

    return decorate


@cache
def fingerprint(*sources: str) -> int:
    """A checksum of some files, and folders of Python files, given by their paths in
    the package.
    """
    checksum = 0
    for source in sources:
        path = _PACKAGE / source
        files = sorted(path.glob("*.py")) if path.is_dir() else [path]
        for file in files:
            checksum = zlib.crc32(file.read_bytes(), checksum)
    return checksum


def _renamed(function: FunctionType, name: str) -> FunctionType:
    copy = FunctionType(
        function.__code__, function.__globals__, None, function.__defaults__, function.__closure__
    )
    copy.__qualname__ = name
    copy.__doc__ = function.__doc__
    return copy


class _ShowProgress(event.Listener):
    def __init__(self, bar: tqdm) -> None:
        self._bar = bar

    def on_start(self, _: event.Event) -> None:
        self._bar.update(0)

    def on_end(self, _: event.Event) -> None:
        self._bar.update()


@contextmanager
def showing_compilation() -> Iterator[None]:
    """Count the functions that numba compiles meanwhile, in a bar that appears only if
    there are any.
    """
    bar = progress_bar(None, "Compiling, once for this machine")
    with bar, event.install_listener("numba:compile", _ShowProgress(bar)):
        yield
