"""Run NUTS on a density for each peak of the priors, repeat the runs that fail, and mix them by posterior mass."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np

from bayesrct.engines.convergence import rhat_and_ess
from bayesrct.engines.draws import Draws, Settings
from bayesrct.engines.nuts import run_nuts
from bayesrct.engines.peaks import masses

# A run of at least this many draws that has not converged is repeated, longer and thinned.
_FULL_RUN = 2000
_THIN = 3


class Density(Protocol):
    """What an engine gives for each peak. Points are rows."""

    def nutpie_model(self) -> Any:
        """The density for nutpie."""

    def log_density(self, points: np.ndarray) -> np.ndarray:
        """Up to a constant that all peaks share."""

    def quantities(self, points: np.ndarray) -> np.ndarray:
        """The model's parameters, as one row for each point."""


@dataclass(frozen=True)
class _Run:
    points: np.ndarray
    stats: dict[str, np.ndarray]


def sample_densities(
    densities: Sequence[Density],
    settings: Settings,
    *,
    unpack: Callable[[np.ndarray], Mapping[str, Draws]],
    attempts: Sequence[tuple[int, float]],
    adaptation: str,
) -> Draws:
    """Sample the sum of some densities. `unpack` turns their quantities into each part's draws.

    `attempts` has warm-up lengths and target acceptances. A run with divergences is repeated with the next.
    """
    runs = {}
    pending = np.arange(len(densities))
    attempt = 0
    thin = 1
    while True:
        tune, target_accept = attempts[attempt]
        for at in pending.tolist():
            runs[at] = _run(
                densities[at], settings, thin, tune=tune, target_accept=target_accept, adaptation=adaptation
            )
        chosen = _choose(densities, list(runs.values()), settings)
        stats = {
            name: _mix([run.stats[name][chosen == at] for at, run in runs.items()], chosen) for name in runs[0].stats
        }
        if stats["diverging"].any() and attempt + 1 < len(attempts):
            pending = np.unique(chosen[stats["diverging"]])
            attempt += 1
            continue
        parts = unpack(_mix([densities[at].quantities(run.points[chosen == at]) for at, run in runs.items()], chosen))
        may_lengthen = thin == 1 and chosen.size >= _FULL_RUN and not stats["diverging"].any()
        if not may_lengthen or not _mixes_slowly(parts):
            return replace(Draws.of_parts(parts), stats=stats)
        pending = np.unique(chosen)
        thin = _THIN


def _run(density: Density, settings: Settings, thin: int, **options: Any) -> _Run:
    """Every `thin`-th point of a longer run. A divergence counts even where its draw is dropped."""
    longer = replace(settings, draws=thin * settings.draws)
    variables, stats = run_nuts(density.nutpie_model(), longer, **options)
    kept = {name: values[:, ::thin] for name, values in stats.items()}
    kept["diverging"] = stats["diverging"].reshape(settings.chains, settings.draws, thin).any(axis=-1)
    return _Run(points=variables["point"][:, ::thin], stats=kept)


def _mixes_slowly(parts: Mapping[str, Draws]) -> bool:
    arrays = [array for part in parts.values() for array in (part.coefficients, *part.scales.values())]
    found = (rhat_and_ess(array[..., at]) for array in arrays for at in range(min(array.shape[-1], 20)))
    return any(rhat >= 1.01 or ess < 400 for rhat, ess in found)


def _choose(densities: Sequence[Density], runs: Sequence[_Run], settings: Settings) -> np.ndarray:
    """The run that supplies each draw."""
    shape = (settings.chains, settings.draws)
    if len(runs) == 1:
        return np.zeros(shape, dtype=int)
    shares = masses([np.concatenate(run.points) for run in runs], [density.log_density for density in densities])
    return settings.rng(2).choice(len(runs), shape, p=shares)


def _mix(chosen_rows: Sequence[np.ndarray], chosen: np.ndarray) -> np.ndarray:
    """Put the rows that each run supplies in their places, along the axes (chain, draw)."""
    mixed = np.empty(chosen.shape + chosen_rows[0].shape[1:], dtype=chosen_rows[0].dtype)
    for at, rows in enumerate(chosen_rows):
        mixed[chosen == at] = rows
    return mixed
