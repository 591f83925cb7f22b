"""Progress bars that show in terminals and notebooks only, and only for long work."""

import os
import sys

from tqdm import tqdm


def progress_bar(total: int | None, description: str) -> tqdm:
    """Return a bar, to use as a context manager, that appears after a second and is cleared at the end."""
    # A notebook's stream is no terminal, and `disable=None` would hide the bar there.
    disable = True if os.environ.get("TQDM_DISABLE") else False if "ipykernel" in sys.modules else None
    return tqdm(total=total, desc=description, delay=1.0, leave=False, disable=disable)
