"""Sample a problem's Bambi model with nutpie."""

import itertools
import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from bayesrct.engines.convergence import rhat_and_ess
from bayesrct.engines.draws import Draws, Settings
from bayesrct.engines.general.model import Translation
from bayesrct.engines.general.peaks import Peaks, masses
from bayesrct.engines.nuts import function_model, run_nuts
from bayesrct.errors import LimitError
from bayesrct.limits import check_cells
from bayesrct.models.specification import Specification
from bayesrct.priors.problem import Problem

if TYPE_CHECKING:
    from bayesrct.engines.general.density import Density

# Warm-up length and target acceptance. A run with divergences is repeated with the next, smaller steps.
_ATTEMPTS = ((500, 0.85), (700, 0.95), (1000, 0.99))
# A run of at least this many draws that has not converged is repeated, longer and thinned.
_FULL_RUN, _THIN = 2000, 3
_MOST_RUNS = 36


def sample_bambi(problem: Problem, settings: Settings) -> Draws:
    """Draw from the posterior of any model."""
    effects = sum(len(term.group) * len(term.columns) for term in problem.spec.groups)
    check_cells(2 * settings.chains * settings.draws * effects, "The draws", "Ask for fewer draws= or chains=.")
    return Compiled.of(Translation(problem, lean=True)).sample(settings)


@dataclass(frozen=True)
class Compiled:
    """A compiled model, the specification of each linear predictor, and the priors' peaks by their data's name."""

    density: "Density"
    specs: dict[str, Specification]
    peaks: dict[str, Peaks]

    @classmethod
    def of(cls, translation: Translation) -> "Compiled":
        """Compile a model, unless its priors would need too many runs."""
        parameters = translation.parameters
        if (runs := math.prod(len(peaks.members) for peaks in parameters.peaks.values())) > _MOST_RUNS:
            raise LimitError(
                f"The priors' separate peaks make {runs} combinations, each to be sampled alone; the limit is "
                f"{_MOST_RUNS}. Give fewer parameters a mixture."
            )
        specs = {name: predictor.spec for name, predictor in parameters.predictors.items()}
        return cls(parameters.density(), specs, parameters.peaks)

    def sample(self, settings: Settings) -> Draws:
        """Sample each combination of the priors' peaks, and mix the runs by their posterior masses."""
        choices = itertools.product(*(peaks.each() for peaks in self.peaks.values()))
        densities = [self.density.with_data(dict(zip(self.peaks, choice, strict=True))) for choice in choices]
        points, found = {}, {}
        pending, attempt, thin = np.arange(len(densities)), 0, 1
        while True:
            for at in pending.tolist():
                points[at], found[at] = _run(densities[at], settings, *_ATTEMPTS[attempt], thin)
            chosen = _choose(densities, list(points.values()), settings)
            stats = {name: _mix([run[name] for run in found.values()], chosen) for name in found[0]}
            parts = _unpack(self.density.quantities(_mix(list(points.values()), chosen)), self.specs, stats)
            if stats["diverging"].any() and attempt + 1 < len(_ATTEMPTS):
                pending, attempt = np.unique(chosen[stats["diverging"]]), attempt + 1
            elif thin == 1 and chosen.size >= _FULL_RUN and not stats["diverging"].any() and _mixes_slowly(parts):
                pending, thin = np.unique(chosen), _THIN
            else:
                return Draws.of_parts(parts)


def _run(
    density: "Density", settings: Settings, tune: int, target_accept: float, thin: int
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Every `thin`-th point of a longer run. A divergence counts even where its draw is dropped."""
    model, longer = function_model(density, density.start), replace(settings, draws=thin * settings.draws)
    variables, stats = run_nuts(model, longer, tune=tune, target_accept=target_accept, adaptation="low_rank")
    diverging = stats["diverging"].reshape(settings.chains, settings.draws, thin).any(axis=-1)
    return variables["point"][:, ::thin], {name: v[:, ::thin] for name, v in stats.items()} | {"diverging": diverging}


def _mixes_slowly(parts: dict[str, Draws]) -> bool:
    arrays = [array for part in parts.values() for array in (part.coefficients, *part.scales.values())]
    found = [rhat_and_ess(array[..., at]) for array in arrays for at in range(min(array.shape[-1], 20))]
    return any(rhat >= 1.01 or ess < 400 for rhat, ess in found)


def _choose(densities: list["Density"], points: list[np.ndarray], settings: Settings) -> np.ndarray:
    """The run that supplies each draw."""
    shape = (settings.chains, settings.draws)
    if len(points) == 1:
        return np.zeros(shape, dtype=int)
    shares = masses([np.concatenate(run) for run in points], [density.log_density for density in densities])
    return settings.rng(2).choice(len(points), shape, p=shares)


def _mix(arrays: list[np.ndarray], chosen: np.ndarray) -> np.ndarray:
    mixed = arrays[0].copy()
    for at, array in enumerate(arrays[1:], start=1):
        mixed[chosen == at] = array[chosen == at]
    return mixed


def _unpack(values: np.ndarray, specs: dict[str, Specification], stats: dict[str, np.ndarray]) -> dict[str, Draws]:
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
        parts[name] = Draws(coefficients, scales, effects, correlations, stats)
    return parts
