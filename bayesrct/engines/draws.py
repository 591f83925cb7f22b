"""What an engine is asked for, and what it returns."""

import numbers
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from bayesrct.errors import InputError, listing
from bayesrct.families.base import MAIN

ENGINES = ("auto", "collapsed", "compiled", "bambi")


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
        seed = np.random.default_rng().integers(2**31) if self.seed is None else self.seed
        for name, value, least in (("seed", seed, 0), ("draws", self.draws, 10), ("chains", self.chains, 1)):
            if not isinstance(value, numbers.Integral) or value < least:
                raise InputError(f"{name}= must be a whole number of at least {least}, not {value!r}.")
            object.__setattr__(self, name, int(value))

    def rng(self, stream: int) -> np.random.Generator:
        """One of the seed's independent streams."""
        return np.random.default_rng([self.seed or 0, stream])


@dataclass(frozen=True)
class Draws:
    """Draws of a specification's parameters. Every array starts with the axes (chain, draw).

    `coefficients` follows `spec.columns`, and `scales` has each scale's elements by key. `group_effects` (groups,
    columns) and `correlations` (columns, columns) follow `spec.groups`; the first is None for a term too large to keep,
    and the second for one without blocks. `effect_likelihood` is the mean and SD of the one effect's Gaussian
    likelihood given that draw's sampled parameters. `nonzero`, `negative` and `loss` are a hurdle's further parts.
    """

    coefficients: np.ndarray
    scales: dict[str, np.ndarray]
    group_effects: list[np.ndarray | None]
    correlations: list[np.ndarray | None]
    stats: dict[str, np.ndarray] = field(default_factory=dict)
    effect_likelihood: np.ndarray | None = None
    nonzero: "Draws | None" = None
    negative: "Draws | None" = None
    loss: "Draws | None" = None

    @classmethod
    def of_parts(cls, parts: Mapping[str, "Draws"]) -> "Draws":
        """Join the draws of a family's parts, given by name."""
        others: dict[str, Any] = {name: draws for name, draws in parts.items() if name != MAIN}
        return replace(parts[MAIN], **others)

    def part(self, name: str) -> "Draws":
        """The draws of one of the family's parts."""
        return self if name == MAIN else getattr(self, name)

    def take(self, index: tuple[int | slice, slice]) -> "Draws":
        """The parameters at some chains and draws."""
        parts: dict[str, Any] = {name: part.take(index) for name, part in vars(self).items() if isinstance(part, Draws)}
        return Draws(
            coefficients=self.coefficients[index],
            scales={key: values[index] for key, values in self.scales.items()},
            group_effects=[None if values is None else values[index] for values in self.group_effects],
            correlations=[None if values is None else values[index] for values in self.correlations],
            **parts,
        )
