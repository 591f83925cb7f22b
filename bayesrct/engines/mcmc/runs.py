"""The one driver of NUTS: run it on each mode, repeat the runs that fail, and mix them
by posterior mass.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol

import numpy as np

from bayesrct.engines.convergence import MAX_ELEMENTS, MAX_RHAT, MIN_ESS, rhat_and_ess
from bayesrct.engines.draws import Draws, Settings
from bayesrct.engines.mcmc.mixing import Run, choose_modes, interleave
from bayesrct.engines.mcmc.nuts import run_nuts

# A run of at least this many draws that has not converged is repeated, longer and thinned.
FULL_RUN = 2000
THIN = 3
_FULL_DEPTH = 10


class Attempt(NamedTuple):
    """The length of the warm-up, and the acceptance rate to which it tunes the step size.

    A trajectory may double `depth` times.
    """

    tune: int
    target_accept: float
    depth: int = _FULL_DEPTH


@dataclass(frozen=True)
class Tuning:
    """A run with divergences is repeated with the next of `attempts`.

    `adaptation` is nutpie's, of the mass matrix.
    """

    attempts: Sequence[Attempt]
    adaptation: str = "diag"


class NutsTarget(Protocol):
    """A density that NUTS can sample."""

    def nutpie_model(self) -> Any:
        """The density for nutpie."""

    def log_density(self, points: np.ndarray) -> np.ndarray:
        """At each row of `points`, up to a constant that all the modes of a model share."""


class Density(NutsTarget, Protocol):
    """A density whose points give all of a model's parameters."""

    def quantities(self, points: np.ndarray) -> np.ndarray:
        """The parameters, as one row for each point."""


def sample_points(target: NutsTarget, settings: Settings, tuning: Tuning) -> Run:
    """Sample one density, in its own coordinates."""
    driver = _Driver([target], settings, tuning)
    driver.run([0])
    return driver.runs[0]


def sample_densities(
    densities: Sequence[Density],
    settings: Settings,
    tuning: Tuning,
    *,
    unpack: Callable[[np.ndarray], Mapping[str, Draws]],
) -> Draws:
    """Sample the sum of some densities, one for each mode.

    `unpack` turns their quantities into each part's draws.
    """
    driver = _Driver(densities, settings, tuning)

    def mixed() -> Draws:
        rows = [
            densities[mode].quantities(run.points[driver.chosen == mode])
            for mode, run in driver.runs.items()
        ]
        stats = {name: driver.statistic(name) for name in driver.runs[0].stats}
        return replace(Draws.of_parts(unpack(interleave(rows, driver.chosen))), stats=stats)

    driver.run(range(len(densities)))
    draws = mixed()
    # Whole trajectories cost less than a longer run, so they are tried first.
    for thin in (1, THIN) if driver.attempts[0].depth < _FULL_DEPTH else (THIN,):
        if not needs_longer_run(draws):
            break
        driver.attempts[0] = driver.attempts[0]._replace(depth=_FULL_DEPTH)
        driver.run(np.unique(driver.chosen).tolist(), thin=thin)
        draws = mixed()
    return draws


class _Driver:
    """The latest of `runs` on each mode, and the mode that is `chosen` to supply each
    (chain, draw). `attempts` are those left, the present one first.
    """

    chosen: np.ndarray

    def __init__(self, targets: Sequence[NutsTarget], settings: Settings, tuning: Tuning) -> None:
        self._targets = targets
        self._settings = settings
        self._adaptation = tuning.adaptation
        self.attempts = list(tuning.attempts)
        self.runs: dict[int, Run] = {}

    def run(self, modes: Sequence[int], thin: int = 1) -> None:
        """Sample these modes. Repeat, with smaller steps, each that supplies a divergent draw."""
        while True:
            for mode in modes:
                self.runs[mode] = self._run_once(self._targets[mode], thin)
            self.chosen = choose_modes(
                points=[np.concatenate(run.points) for run in self.runs.values()],
                log_densities=[target.log_density for target in self._targets],
                settings=self._settings,
            )
            modes = np.unique(self.chosen[self.statistic("diverging")]).tolist()
            if not modes or len(self.attempts) == 1:
                return
            self.attempts.pop(0)

    def statistic(self, name: str) -> np.ndarray:
        """One of the sampler's statistics, at the draws that are chosen."""
        return interleave(
            [run.stats[name][self.chosen == mode] for mode, run in self.runs.items()], self.chosen
        )

    def _run_once(self, target: NutsTarget, thin: int) -> Run:
        """Every `thin`-th point of a longer run.

        A divergence counts even where its draw is dropped.
        """
        settings = self._settings
        attempt = self.attempts[0]
        points, stats = run_nuts(
            target.nutpie_model(),
            replace(settings, draws=thin * settings.draws),
            tune=attempt.tune,
            target_accept=attempt.target_accept,
            maxdepth=attempt.depth,
            adaptation=self._adaptation,
        )
        kept = {name: values[:, ::thin] for name, values in stats.items()}
        kept["diverging"] = (
            stats["diverging"].reshape(settings.chains, settings.draws, thin).any(axis=-1)
        )
        return Run(points=points[:, ::thin], stats=kept)


def needs_longer_run(draws: Draws) -> bool:
    """Whether a full run without divergences mixes too slowly in any of a model's parts."""
    diverging = draws.stats["diverging"]
    if diverging.size < FULL_RUN or diverging.any():
        return False
    for part in filter(None, (draws, draws.nonzero, draws.negative, draws.loss)):
        for values in (part.coefficients, *part.scales.values()):
            for element in range(min(values.shape[-1], MAX_ELEMENTS)):
                rhat, ess = rhat_and_ess(values[..., element])
                if rhat >= MAX_RHAT or ess < MIN_ESS:
                    return True
    return False
