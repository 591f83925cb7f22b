"""What an engine is asked for, and what it returns."""

import numbers
from dataclasses import dataclass, field

import numpy as np

from bayesrct.errors import InputError, listing

ENGINES = ("auto", "collapsed", "bambi")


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
    likelihood given that draw's sampled parameters. `nonzero` is a hurdle's model of the chance of a nonzero outcome.
    """

    coefficients: np.ndarray
    scales: dict[str, np.ndarray]
    group_effects: list[np.ndarray | None]
    correlations: list[np.ndarray | None]
    stats: dict[str, np.ndarray] = field(default_factory=dict)
    effect_likelihood: np.ndarray | None = None
    nonzero: "Draws | None" = None
