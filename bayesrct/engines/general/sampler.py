"""Sample a problem's Bambi model with nutpie."""

import math
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from bayesrct.engines.draws import Draws, Settings
from bayesrct.engines.general.model import Translation
from bayesrct.engines.peaks import combinations
from bayesrct.engines.runs import sample_densities
from bayesrct.models.specification import Specification
from bayesrct.priors.problem import Problem

if TYPE_CHECKING:
    from bayesrct.engines.general.density import Density

# Warm-up length and target acceptance.
_ATTEMPTS = ((500, 0.85), (700, 0.95), (1000, 0.99))


def sample_bambi(problem: Problem, settings: Settings) -> Draws:
    """Draw from the posterior of any model."""
    return Compiled.of(Translation(problem, lean=True)).sample(settings)


@dataclass(frozen=True)
class Compiled:
    """A compiled model, the specification of each linear predictor, and the data that pick each peak of the priors."""

    density: "Density"
    specs: dict[str, Specification]
    peaks: list[dict[str, np.ndarray]]

    @classmethod
    def of(cls, translation: Translation) -> "Compiled":
        """Compile a model, unless its priors would need too many runs."""
        parameters = translation.parameters
        peaks = combinations(parameters.peaks)
        specs = {name: predictor.spec for name, predictor in parameters.predictors.items()}
        return cls(parameters.density(), specs, peaks)

    def sample(self, settings: Settings) -> Draws:
        """Sample each combination of the priors' peaks, and mix the runs by their posterior masses."""
        densities = [self.density.with_data(choice) for choice in self.peaks]
        unpack = partial(_unpack, specs=self.specs)
        return sample_densities(densities, settings, unpack=unpack, attempts=_ATTEMPTS, adaptation="low_rank")


def _unpack(values: np.ndarray, specs: dict[str, Specification]) -> dict[str, Draws]:
    """Split the vector that `Predictor.outputs` lays out."""
    used = 0

    def take(*shape: int) -> np.ndarray:
        nonlocal used
        used += math.prod(shape)
        return values[..., used - math.prod(shape) : used].reshape(*values.shape[:2], *shape)

    parts = {}
    for name, spec in specs.items():
        coefficients = take(len(spec.columns))
        scales = {scale.key: take(len(scale.typical)) for scale in spec.scales}
        effects: list[np.ndarray | None] = []
        correlations: list[np.ndarray | None] = []
        for term in spec.groups:
            size = len(term.columns)
            effects.append(take(size, len(term.group)).swapaxes(-1, -2))
            factor = take(size, size) if term.blocks else None
            correlations.append(None if factor is None else factor @ factor.swapaxes(-1, -2))
        parts[name] = Draws(coefficients, scales, effects, correlations)
    return parts
