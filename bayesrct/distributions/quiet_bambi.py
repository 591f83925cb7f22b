"""Bambi, imported without the log handlers and warning filters that it and PyMC install for the
whole process.

Import this before PyMC or PyTensor, which can't be imported at all without a folder to write to.
"""

import atexit
import logging
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from bayesrct.core.process import ignore_warnings

_FLAGS = "PYTENSOR_FLAGS"


@contextmanager
def _keep_loggers(*names: str) -> Iterator[None]:
    loggers = [logging.getLogger(name) for name in names]
    found = [(logger, logger.level, list(logger.handlers)) for logger in loggers]
    yield
    for logger, level, handlers in found:
        logger.setLevel(level)
        logger.handlers = handlers


def _can_write(folder: Path) -> bool:
    try:
        folder.mkdir(exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:
        return False
    return True


@contextmanager
def _folder_for_pytensor() -> Iterator[None]:
    """Where PyTensor's usual folder can't be written to, offer it one that lasts as
    long as the process.
    """
    users_flags = os.environ.get(_FLAGS, "")
    if "base_compiledir" in users_flags or _can_write(Path(os.path.expanduser("~/.pytensor"))):
        yield
        return
    folder = tempfile.mkdtemp(prefix="bayesrct-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    os.environ[_FLAGS] = f"base_compiledir={folder},{users_flags}"
    try:
        yield
    finally:
        del os.environ[_FLAGS]
        if users_flags:
            os.environ[_FLAGS] = users_flags


with _keep_loggers("bambi", "pymc"), ignore_warnings(), _folder_for_pytensor():
    import bambi
    from bambi import Prior

__all__ = ["Prior", "bambi"]
