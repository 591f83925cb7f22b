"""Where a chart's marks go, in percent of its width. templates/parts.html draws them,
and keeps labels as text.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bayesrct.posterior.reweighting import INTERVAL_LEVELS
from bayesrct.report.page.figures import amount, signed

_BARS = 48


class Range(NamedTuple):
    """A row of a chart: a median and its 95% interval. `style` is a class of templates/page.css."""

    label: str
    lower: float
    middle: float
    upper: float
    style: str = ""

    @classmethod
    def of_draws(cls, label: str, draws: np.ndarray, style: str = "") -> "Range":
        """From draws, in the units shown."""
        lower, middle, upper = np.quantile(draws, INTERVAL_LEVELS)
        return cls(label=label, lower=lower, middle=middle, upper=upper, style=style)

    @property
    def estimate(self) -> str:
        """The median as text."""
        return self._text(self.middle)

    @property
    def ends(self) -> str:
        """The interval as text."""
        return f"{self._text(self.lower)} to {self._text(self.upper)}"

    def _text(self, number: float) -> str:
        """To two digits of the standard error, which is all that is known."""
        se = (self.upper - self.lower) / 4
        if not se > 0:
            return signed(number)
        decimals = 1 - int(np.floor(np.log10(se)))
        rounded = round(float(number), decimals)
        return (
            f"{rounded:+,.{max(decimals, 0)}f}".replace("-", "\N{MINUS SIGN}") if rounded else "0"
        )


@dataclass(frozen=True)
class Axis:
    """A scale that includes zero."""

    lowest: float
    highest: float

    @classmethod
    def around(cls, values: list[float]) -> "Axis":
        """With a margin on each side."""
        lowest = min([0.0, *values])
        highest = max([0.0, *values])
        margin = 0.06 * (highest - lowest) or 1.0
        return cls(lowest=float(lowest - margin), highest=float(highest + margin))

    def place(self, number: float) -> float:
        """From 0 to 100. A number beyond the scale is put at its end."""
        share = (number - self.lowest) / (self.highest - self.lowest)
        return round(100 * float(np.clip(share, 0, 1)), 2)

    @property
    def ticks(self) -> list[tuple[float, str]]:
        """The place and text of a few round numbers, clear of the ends."""
        from matplotlib.ticker import MaxNLocator

        numbers = MaxNLocator(nbins=6, steps=[1, 2, 2.5, 5, 10]).tick_values(
            self.lowest, self.highest
        )
        return [
            (self.place(number), amount(number))
            for number in numbers
            if 4 < self.place(number) < 96
        ]

    def histogram(self, draws: np.ndarray) -> str:
        """An SVG path in a box of 100 by 100, whose tallest bar nearly fills it."""
        counts, _ = np.histogram(draws, _BARS, range=(self.lowest, self.highest))
        tops = 100 - 92 * counts / counts.max(initial=1)
        rights = np.linspace(0, 100, _BARS + 1)[1:]
        steps = "".join(f"V{top:.0f}H{right:.1f}" for top, right in zip(tops, rights, strict=True))
        return f"M0 100{steps}V100Z"


@dataclass(frozen=True)
class Chart:
    """One arm's ranges."""

    title: str
    rows: list[Range]


@dataclass(frozen=True)
class Figure:
    """A chart for each treated arm, all on one axis. `hidden` counts the rows left out of each."""

    charts: list[Chart]
    title: str = ""
    hidden: int = 0

    @property
    def axis(self) -> Axis:
        """Wide enough for every row."""
        return Axis.around(
            [end for chart in self.charts for row in chart.rows for end in (row.lower, row.upper)]
        )
