"""What every plot shares: axes, colours, the user's words, and a layout that fits any
cell of a grid.
"""

import math
import textwrap
from collections.abc import Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.text import Text
from matplotlib.transforms import ScaledTranslation

from bayesrct.core.errors import InputError, LimitError
from bayesrct.core.words import Labels, arm_words, read_labels, term_words

# Okabe and Ito's palette, which survives colour blindness and greyscale print.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
GREY = "#6E6E6E"
_MOST_ROWS = 150
_LONGEST_ROW_LABEL = 32
# Before a figure is laid out, matplotlib gives axes about this share of their cell of the grid.
_SHARE_OF_CELL = 0.8


class Words:
    """The text of a plot, from its `labels=` and `units=`. What it returns is safe to draw."""

    def __init__(self, labels: Labels | None = None, units: str | None = None) -> None:
        if units is not None and not isinstance(units, str):
            raise InputError(f"Give units= as text, such as 'USD a month'; got {units!r}.")
        # A site or an arm may be named by its number, or by that number as text.
        self.labels = {str(name): label for name, label in read_labels(labels).items()}
        self.units = units

    def name(self, name: object) -> str:
        """Of an outcome, a site, a prior, or one of the plot's own phrases."""
        return plain(self.labels.get(str(name), name))

    def term(self, name: object) -> str:
        """Of a covariate, which may be a level of one or an interaction."""
        return plain(term_words(str(name), self.labels))

    def arm(self, name: object) -> str:
        """Of an arm or a subgroup."""
        return plain(arm_words(str(name), self.labels))

    def in_units(self, text: str) -> str:
        """The title of an axis, with any units after it."""
        return f"{text} ({plain(self.units)})" if self.units else text


def axes(ax: Axes | None, width: float = 6.4, height: float = 4.2) -> Axes:
    """Return the user's axes, or new ones of this size in inches."""
    if ax is None:
        _, ax = plt.subplots(figsize=(width, height), layout="constrained")
    elif not isinstance(ax, Axes):
        raise InputError(
            f"ax= takes one matplotlib Axes, such as axes[0] of a grid; got a {type(ax).__name__}."
        )
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def row_axes(
    ax: Axes | None,
    labels: Sequence[str],
    xlabel: str,
    row_height: float = 0.38,
    width: float = 6.4,
) -> Axes:
    """Axes with a row for each label, from the top down, and a line at zero."""
    if len(labels) > _MOST_ROWS:
        raise LimitError(
            f"{len(labels):,} rows are too many to read; the limit is {_MOST_ROWS}. Tabulate them "
            "instead."
        )
    ax = axes(ax, width, height=1.3 + row_height * len(labels))
    ax.set_yticks(np.arange(len(labels)), [_filled(label, _LONGEST_ROW_LABEL) for label in labels])
    ax.tick_params(axis="y", length=0)
    ax.set(ylim=(len(labels) - 0.5, -0.5), xlabel=xlabel)
    ax.axvline(0, color=GREY, linewidth=0.8, zorder=0)
    return ax


def finish(ax: Axes, words: Words, *, legend: bool = True, title: str | None = None) -> Axes:
    """Wrap the axes' labels to their size, and put the legend beneath, where it covers
    neither data nor a title.
    """
    for label in (ax.xaxis.label, ax.yaxis.label):
        label.set_text(_relabelled(label.get_text(), words))
    _wrap(ax.yaxis.label, 0.9 * ax.bbox.height)
    # What is centred beneath the axes can reach into the narrower of their margins, and as far into
    # the other.
    with_margins = ax.get_tightbbox(for_layout_only=True, bbox_extra_artists=ax.texts) or ax.bbox
    lopsided = abs((ax.bbox.x0 - with_margins.x0) - (with_margins.x1 - ax.bbox.x1))
    room = np.clip(ax.bbox.width / _SHARE_OF_CELL - lopsided, ax.bbox.width / 2, ax.bbox.width)
    _wrap(ax.xaxis.label, room)

    handles, entries = ax.get_legend_handles_labels()
    if not legend or not handles:
        return ax
    depth = ax.bbox.y0 - (ax.xaxis.get_tightbbox() or ax.bbox).y0
    beneath = ax.transAxes + ScaledTranslation(0, -depth / ax.figure.dpi, ax.figure.dpi_scale_trans)
    place: dict[str, Any] = {
        "loc": "upper center",
        "bbox_to_anchor": (0.5, 0),
        "bbox_transform": beneath,
    }
    style: dict[str, Any] = {
        "frameon": False,
        "fontsize": "small",
        "columnspacing": 1.2,
        "borderaxespad": 0.2,
    }
    style["title_fontproperties"] = {"size": "small", "weight": "bold"}
    entries = [_relabelled(entry, words) for entry in entries]
    for columns in dict.fromkeys(
        math.ceil(len(handles) / rows) for rows in range(1, len(handles) + 1)
    ):
        drawn = ax.legend(handles, entries, ncols=columns, title=title, **place, **style)
        if drawn.get_window_extent().width <= room:
            return ax
    longest = max(text.get_window_extent().width for text in drawn.texts)
    for text in drawn.texts:
        _wrap(text, max(room - (drawn.get_window_extent().width - longest), room / 2))
    return ax


def plain(label: object) -> str:
    """Keep a user's label as text: matplotlib reads `$` as mathematics, and legends
    skip a leading `_`.
    """
    text = str(label).replace("$", r"\$")
    return f" {text}" if text.startswith("_") else text


def _relabelled(phrase: str, words: Words) -> str:
    return words.name(phrase) if phrase in words.labels else phrase


def _wrap(text: Text, room: float) -> None:
    """Break a text into lines of like length, each within `room` pixels."""
    box = text.get_window_extent()
    lines = math.ceil((box.height if text.get_rotation() else box.width) / room)
    if lines > 1:
        words = text.get_text()
        widths = range(len(words) // lines, len(words) + 1)
        text.set_text(
            next(
                filled for width in widths if (filled := _filled(words, width)).count("\n") < lines
            )
        )


def _filled(text: str, width: int) -> str:
    if len(text) <= width:
        return text
    return textwrap.fill(text, max(width, 1), break_long_words=False, break_on_hyphens=False)
