"""Progress bars that show in terminals and notebooks only, and only for long work."""

import os
import sys

from tqdm import tqdm


def progress_bar(total: int | None, description: str) -> tqdm:
    """Return a bar, to use as a context manager, that appears after a second and is
    cleared at the end.
    """
    return tqdm(total=total, desc=description, delay=1.0, leave=False, disable=_is_disabled())


def bars_are_off() -> bool:
    """For a library that draws its own."""
    with progress_bar(None, "") as bar:
        return bool(bar.disable)


def _is_disabled() -> bool | None:
    """None leaves it to tqdm, which shows a bar only in a terminal."""
    if os.environ.get("TQDM_DISABLE"):
        return True
    # A notebook's stream is no terminal.
    if "ipykernel" in sys.modules:
        return False
    return None
