"""A prior as plain data: a PyMC distribution's name and arguments, which a saved fit can hold."""

from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Distribution:
    """A prior, in PyMC's names. Arguments are numbers, lists of numbers, or (for a hyperprior)
    distributions.

    Two names are the package's own. "SkewNormalMixture" has the lists `w`, `mu`, `sigma` and
    `alpha`, and "LKJ" has `eta`. A fixed value is "DiracDelta" with `c`.
    """

    name: str
    args: dict[str, Any]

    def __str__(self) -> str:
        arguments = ", ".join(f"{key}={_show(value)}" for key, value in self.args.items())
        return f"{self.name}({arguments})"

    def of_elements(self, kept: np.ndarray) -> "Distribution":
        """The prior of a vector's marked elements, each of which may have its own arguments."""
        own = {
            name: np.squeeze(np.array(value)[kept]).tolist()
            for name, value in self.args.items()
            if isinstance(value, list) and len(value) == len(kept) and "Mixture" not in self.name
        }
        return Distribution(self.name, self.args | own)


def _show(value: Any) -> str:
    if isinstance(value, Distribution):
        return str(value)
    if np.ndim(value) == 0:
        return f"{value:.4g}"
    if len(value) > 6:
        return f"{min(value):.4g} to {max(value):.4g}"
    return f"[{', '.join(map(_show, value))}]"
