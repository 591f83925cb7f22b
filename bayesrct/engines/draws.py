"""What an engine is asked for, and what it returns."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from bayesrct.core.errors import InputError, NotApplicableError, listing
from bayesrct.core.limits import check_cells
from bayesrct.core.streams import generator
from bayesrct.distributions.arguments import whole_number
from bayesrct.families.base import MAIN

ENGINES = ("auto", "collapsed", "compiled", "bambi")
# Among the statistics of draws by quadrature, those whose names start so say which node each draw
# is of.
NODE = "node"


@dataclass(frozen=True)
class Settings:
    """How to sample. Without a seed one is drawn, and kept in the result."""

    seed: int | None = None
    draws: int = 1000
    chains: int = 4
    engine: str = "auto"

    def __post_init__(self) -> None:
        if self.engine not in ENGINES:
            raise InputError(f"engine={self.engine!r} is not one of {listing(ENGINES)}.")
        if self.seed is None:
            object.__setattr__(self, "seed", np.random.default_rng().integers(2**31))
        for name, minimum in {"seed": 0, "draws": 10, "chains": 1}.items():
            object.__setattr__(self, name, whole_number(name, getattr(self, name), least=minimum))

    def rng(self, stream: int | str) -> np.random.Generator:
        """One of the seed's independent streams."""
        return generator(self.seed or 0, stream)


def check_draws(settings: Settings, *, values_per_draw: int) -> None:
    """Refuse draws that would not fit in memory."""
    check_cells(
        settings.chains * settings.draws * values_per_draw,
        "The draws",
        "Ask for fewer draws= or chains=.",
    )


def part_prefix(part: str) -> str:
    """What starts the names of the variables of one of a family's parts."""
    return "" if part == MAIN else f"{part}_"


@dataclass(frozen=True)
class Draws:
    """Draws of a specification's parameters. Every array starts with the axes (chain, draw).

    `coefficients` follows `spec.columns`, and `scales` has each scale's elements by key.
    `group_effects` (groups, columns) and `correlations` (columns, columns) follow `spec.groups`;
    the first is None for a term too large to keep, and the second for one without blocks.
    `effect_likelihood` is the mean and SD of the one effect's Gaussian likelihood given that draw's
    sampled parameters. `engine` names the one that drew them. `parts` has a family's further
    parts, such as a hurdle's, by name.
    """

    coefficients: np.ndarray
    scales: dict[str, np.ndarray]
    group_effects: list[np.ndarray | None]
    correlations: list[np.ndarray | None]
    stats: dict[str, np.ndarray] = field(default_factory=dict)
    effect_likelihood: np.ndarray | None = None
    engine: str = ""
    parts: dict[str, "Draws"] = field(default_factory=dict)

    @classmethod
    def of_parts(cls, parts: Mapping[str, "Draws"]) -> "Draws":
        """Join the draws of a family's parts, given by name."""
        others = {name: draws for name, draws in parts.items() if name != MAIN}
        return replace(parts[MAIN], parts=others)

    def part(self, name: str) -> "Draws":
        """The draws of one of the family's parts."""
        return self if name == MAIN else self.parts[name]

    def effects_of(self, at: int) -> np.ndarray:
        """The effects of one group term. A fit that did not keep them is refused."""
        effects = self.group_effects[at]
        if effects is None:
            raise NotApplicableError(
                "This fit was too large to keep its groups' effects. Fit with fewer draws=."
            )
        return effects

    def correlation_of(self, at: int) -> np.ndarray:
        """The correlations between one group term's columns, which are zero if it has no blocks."""
        correlation = self.correlations[at]
        if correlation is None:
            *draws, _, columns = self.effects_of(at).shape
            return np.tile(np.eye(columns), (*draws, 1, 1))
        return correlation

    def block(self, positions: slice) -> "Draws":
        """Some draws, counted chain after chain, with one leading axis."""
        chains, length = self.coefficients.shape[:2]
        return self.take(np.divmod(np.arange(*positions.indices(chains * length)), length))

    def take(self, index: tuple[Any, Any]) -> "Draws":
        """The parameters at some chains and draws."""
        return Draws(
            coefficients=self.coefficients[index],
            scales={key: values[index] for key, values in self.scales.items()},
            group_effects=[
                None if values is None else values[index] for values in self.group_effects
            ],
            correlations=[
                None if values is None else values[index] for values in self.correlations
            ],
            parts={name: part.take(index) for name, part in self.parts.items()},
        )
