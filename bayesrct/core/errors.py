"""The package's exceptions and warnings."""

from collections.abc import Iterable
from pathlib import Path

# A warning that skips the frames of this folder points at the line that the user wrote.
PACKAGE_FOLDER = str(Path(__file__).parents[1])


class BayesRCTError(Exception):
    """Root of every error that bayesrct raises on purpose."""


class InputError(BayesRCTError, ValueError):
    """The data, formula, prior or option can't be used as given. The message names the remedy."""


class LimitError(InputError):
    """The work asked for is past one of the stated limits."""


class NotApplicableError(BayesRCTError, ValueError):
    """The question has no answer for this kind of result."""


class ConvergenceWarning(UserWarning):
    """The sampler's draws can't be trusted."""


def listing(values: Iterable[object], most: int = 8) -> str:
    """Show the first few values in a message, quoting text so that stray spaces are visible."""
    items = list(values)
    shown = ", ".join(
        repr(str(item)) if isinstance(item, str) else str(item) for item in items[:most]
    )
    return shown if len(items) <= most else f"{shown} and {len(items) - most:,} more"
