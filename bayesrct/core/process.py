"""Change what the whole process shares, and put it back, from any number of threads at once.

`warnings.catch_warnings` and `threadpool_limits` restore what they found on entry. When two threads
overlap, the second finds the first one's change, and leaves it behind for good. Use this module in
their place.
"""

import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import cache, lru_cache

from threadpoolctl import ThreadpoolController

_ignored_here: ContextVar[tuple[type[Warning], ...]] = ContextVar("ignored_here", default=())
_blas_owner = threading.RLock()


class _AsksTheThread(type):
    def __subclasscheck__(cls, category: type) -> bool:
        return issubclass(category, _ignored_here.get())


class _IgnoredHere(Warning, metaclass=_AsksTheThread):
    """As a filter's category, this matches only what the thread that warns has asked to ignore."""


class _SavedFilters:
    """The first thread to enter saves the warning filters, and the last one to leave
    restores them.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._holders = 0
        self._saved = ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if self._holders == 0:
                self._saved.enter_context(
                    warnings.catch_warnings(action="ignore", category=_IgnoredHere)
                )
            self._holders += 1

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._holders -= 1
            if self._holders == 0:
                self._saved.close()


# Every public call runs inside this, since pandas and xarray use `catch_warnings` too, and overlap
# in the same way.
saved_warning_filters = _SavedFilters()


@contextmanager
def ignore_warnings(category: type[Warning] = Warning) -> Iterator[None]:
    """Ignore this thread's warnings.

    Another thread's fit must still be able to say that it did not converge.
    """
    with saved_warning_filters:
        # Ahead of any filter that was added since they were saved.
        warnings.simplefilter("ignore", _IgnoredHere)
        token = _ignored_here.set((*_ignored_here.get(), category))
        try:
            yield
        finally:
            _ignored_here.reset(token)


@cache
def cores() -> int:
    """How many this process may use."""
    import joblib

    return joblib.cpu_count()


@lru_cache(maxsize=1)
def _libraries(modules: int) -> ThreadpoolController:
    """Finding them takes longer than a small fit's algebra, and only an import can add one."""
    return ThreadpoolController()


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """NumPy and SciPy each have a BLAS, whose idle threads spin and take the other's cores.

    The limit is one for the process, which only the thread that set it can restore. So a thread
    that comes second leaves it alone.
    """
    with ExitStack() as stack:
        if _blas_owner.acquire(blocking=False):
            stack.callback(_blas_owner.release)
            blas = _libraries(len(sys.modules)).select(user_api="blas")
            stack.enter_context(blas.limit(limits=1))
        yield


@contextmanager
def single_threaded() -> Iterator[None]:
    """Limit OpenMP too, which has a limit for each thread."""
    with one_blas_thread(), _libraries(len(sys.modules)).select(user_api="openmp").limit(limits=1):
        yield
