"""Change what the whole process shares, and put it back, from any number of threads at once.

`warnings.catch_warnings` and `threadpool_limits` restore what they found on entry. When two threads overlap, the second
finds the first one's change, and leaves it behind for good. Use this module in their place.
"""

import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from contextvars import ContextVar
from typing import Any

from threadpoolctl import ThreadpoolController


class _SharedContext:
    """A context that the first thread to arrive enters, and the last one to leave exits."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._holders = 0
        self._entered = ExitStack()

    @contextmanager
    def hold(self, make_context: Callable[[], AbstractContextManager[Any]]) -> Iterator[None]:
        with self._lock:
            if self._holders == 0:
                self._entered.enter_context(make_context())
            self._holders += 1
        try:
            yield
        finally:
            with self._lock:
                self._holders -= 1
                if self._holders == 0:
                    self._entered.close()


_warning_filters = _SharedContext()
_blas_limit = _SharedContext()
_ignored_here: ContextVar[tuple[type[Warning], ...]] = ContextVar("ignored_here", default=())


class _AsksTheThread(type):
    def __subclasscheck__(cls, category: type) -> bool:
        return issubclass(category, _ignored_here.get())


class _IgnoredHere(Warning, metaclass=_AsksTheThread):
    """As a filter's category, this matches only what the thread that warns has asked to ignore."""


@contextmanager
def keep_warning_filters() -> Iterator[None]:
    """Leave the warning filters as they were found, whatever libraries do to them meanwhile. Also a decorator."""
    with _warning_filters.hold(warnings.catch_warnings):
        warnings.simplefilter("ignore", _IgnoredHere)
        yield


@contextmanager
def ignore_warnings(category: type[Warning] = Warning) -> Iterator[None]:
    """Ignore this thread's warnings. Another thread's fit must still be able to say that it did not converge."""
    with keep_warning_filters():
        token = _ignored_here.set((*_ignored_here.get(), category))
        try:
            yield
        finally:
            _ignored_here.reset(token)


@contextmanager
def single_threaded() -> Iterator[None]:
    """Limit BLAS and OpenMP to one thread. BLAS has one limit for the process, and OpenMP one for each thread."""
    libraries = ThreadpoolController()
    blas = libraries.select(user_api="blas")
    openmp = libraries.select(user_api="openmp")
    with _blas_limit.hold(lambda: blas.limit(limits=1)), openmp.limit(limits=1):
        yield
