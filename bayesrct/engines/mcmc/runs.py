"""The one driver of NUTS: run it on each mode, repeat the runs that fail, and mix them
by posterior mass.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Protocol

import numpy as np

from bayesrct.engines.convergence import MAX_ELEMENTS, MAX_RHAT, MIN_ESS, rhat_and_ess
from bayesrct.engines.draws import Draws, Settings
from bayesrct.engines.mcmc.mixing import Run, choose_modes, mix
from bayesrct.engines.mcmc.nuts import FULL_DEPTH, Attempt

# A run of at least this many draws that has not converged is repeated, longer and thinned.
FULL_RUN = 2000
_THIN = 3


class Density(Protocol):
    """A density that NUTS can sample."""

    def run(self, settings: Settings, attempt: Attempt) -> Run:
        """Sample it once."""

    def log_density(self, points: np.ndarray) -> np.ndarray:
        """At each row of `points`, up to a constant that all the modes of a model share."""


def sample_points(density: Density, settings: Settings, attempts: Sequence[Attempt]) -> Run:
    """Sample one density, in its own coordinates."""
    driver = _Driver([density], settings, attempts)
    driver.run([0])
    return driver.runs[0]


def sample_densities(
    densities: Sequence[Density],
    settings: Settings,
    attempts: Sequence[Attempt],
    *,
    read: Callable[[list[Run], np.ndarray], Draws],
) -> Draws:
    """Sample the sum of some densities, one for each mode.

    `read` takes each mode's run, and the mode that is chosen to supply each (chain, draw).
    """
    driver = _Driver(densities, settings, attempts)

    def sample(modes: Sequence[int], thin: int) -> Draws:
        stats = driver.run(modes, thin)
        return replace(read(list(driver.runs.values()), driver.chosen), stats=stats)

    draws = sample(range(len(densities)), thin=1)
    # Whole trajectories cost less than a longer run, so they are tried first.
    for thin in (1, _THIN) if driver.attempts[0].depth < FULL_DEPTH else (_THIN,):
        if not _needs_longer_run(draws):
            break
        driver.attempts[0] = driver.attempts[0]._replace(depth=FULL_DEPTH)
        draws = sample(np.unique(driver.chosen).tolist(), thin)
    return draws


class _Driver:
    """The latest of `runs` on each mode, and the mode that is `chosen` to supply each
    (chain, draw). `attempts` are those left, the present one first.
    """

    def __init__(
        self, densities: Sequence[Density], settings: Settings, attempts: Sequence[Attempt]
    ) -> None:
        self._densities = densities
        self._settings = settings
        self.attempts = list(attempts)
        self.runs: dict[int, Run] = {}

    def run(self, modes: Sequence[int], thin: int = 1) -> dict[str, np.ndarray]:
        """Sample these modes, and return the sampler's statistics at the chosen draws.

        Each mode that supplies a divergent draw is repeated with the next attempt.
        """
        longer = replace(self._settings, draws=thin * self._settings.draws)
        while True:
            for mode in modes:
                self.runs[mode] = self._densities[mode].run(longer, self.attempts[0]).thinned(thin)
            self.chosen = choose_modes(
                points=[np.concatenate(run.points) for run in self.runs.values()],
                log_densities=[density.log_density for density in self._densities],
                settings=self._settings,
            )
            stats = mix([run.stats for run in self.runs.values()], self.chosen)
            modes = np.unique(self.chosen[stats["diverging"]]).tolist()
            if not modes or len(self.attempts) == 1:
                return stats
            self.attempts.pop(0)


def _needs_longer_run(draws: Draws) -> bool:
    """Whether a full run without divergences mixes too slowly in any of a model's parts."""
    diverging = draws.stats["diverging"]
    if diverging.size < FULL_RUN or diverging.any():
        return False
    for part in (draws, *draws.parts.values()):
        for values in (part.coefficients, *part.scales.values()):
            for element in range(min(values.shape[-1], MAX_ELEMENTS)):
                rhat, ess = rhat_and_ess(values[..., element])
                if rhat >= MAX_RHAT or ess < MIN_ESS:
                    return True
    return False
