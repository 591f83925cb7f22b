"""What every plot shares: axes, colours and the handling of users' text."""

import matplotlib.pyplot as plt
from matplotlib.axes import Axes

# Okabe and Ito's palette, which survives colour blindness and greyscale print.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
GREY = "#6E6E6E"


def axes(ax: Axes | None, width: float = 6.4, height: float = 4.0) -> Axes:
    """Return the user's axes, or new ones of this size in inches."""
    if ax is None:
        _, ax = plt.subplots(figsize=(width, height), layout="constrained")
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def plain(label: object) -> str:
    """Keep a user's label as text: matplotlib reads `$` as mathematics, and legends skip a leading `_`."""
    text = str(label).replace("$", r"\$")
    return f" {text}" if text.startswith("_") else text
