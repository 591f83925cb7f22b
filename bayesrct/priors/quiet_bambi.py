"""Bambi, imported without the log handlers and warning filters that it and PyMC install for the whole process."""

import logging
import warnings

_loggers = {logger: (logger.level, list(logger.handlers)) for logger in map(logging.getLogger, ("bambi", "pymc"))}
with warnings.catch_warnings(action="ignore"):
    import bambi
    from bambi import Prior
for _logger, (_level, _handlers) in _loggers.items():
    _logger.setLevel(_level)
    _logger.handlers = _handlers

__all__ = ["Prior", "bambi"]
