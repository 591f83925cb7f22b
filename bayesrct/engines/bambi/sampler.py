"""Sample a PyMC model by NUTS: once for each mode of its priors, and again where a run
diverges or mixes slowly.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from scipy import special

from bayesrct.core.process import ignore_warnings
from bayesrct.core.progress import bars_are_off
from bayesrct.core.streams import Stream
from bayesrct.distributions.density import MIXTURES, as_mixture
from bayesrct.distributions.distribution import Distribution
from bayesrct.distributions.mixture import Mixture
from bayesrct.distributions.modes import Modes, combinations
from bayesrct.engines.draws import Draws, Settings
from bayesrct.engines.mcmc.mixing import Run, mix
from bayesrct.engines.mcmc.nuts import STATS, Attempt
from bayesrct.engines.mcmc.runs import sample_densities

# A run with divergences is repeated with the next.
_ATTEMPTS = (Attempt(tune=700, target_accept=0.85), Attempt(1000, 0.95), Attempt(1500, 0.99))


class PyMCModel(NamedTuple):
    """A PyMC `model`. `fit` takes the keywords of `pm.sample`, and `read` the arrays of
    its draws by name.
    """

    model: Any
    fit: Callable[..., xr.DataTree]
    read: Callable[[dict[str, np.ndarray]], Draws]


def sample[Key](
    priors: Mapping[Key, Distribution],
    build: Callable[[dict[Key, Distribution]], PyMCModel],
    settings: Settings,
) -> Draws:
    """Draw from the posterior of the model that `build` makes of some priors.

    NUTS can't travel between the separate modes of a prior, so each has a fit, and they are mixed
    by their masses.
    """
    modes = [_Mode(build(own), log_mass) for own, log_mass in by_mode(priors)]

    def read(runs: list[Run], chosen: np.ndarray) -> Draws:
        return modes[0].pymc.read(mix([run.variables for run in runs], chosen))

    return sample_densities(modes, settings, _ATTEMPTS, read=read)


def by_mode[Key](priors: Mapping[Key, Distribution]) -> list[tuple[dict[Key, Distribution], float]]:
    """The priors under each combination of their modes, with the log of that
    combination's prior mass.
    """
    known = {key: as_mixture(prior) for key, prior in priors.items() if prior.name in MIXTURES}
    mixtures = {key: mixture for key, mixture in known.items() if mixture is not None}
    found = []
    for choice in combinations({key: Modes.of(mixture) for key, mixture in mixtures.items()}):
        own = dict(priors)
        log_mass = 0.0
        for key, log_weights in choice.items():
            whole = mixtures[key]
            own[key] = Mixture(np.exp(log_weights), whole.mu, whole.sigma, whole.alpha).distribution
            log_mass += special.logsumexp(log_weights)
        found.append((own, log_mass))
    return found


@dataclass(frozen=True)
class _Mode:
    """The model under one combination of its priors' modes, which has this log prior mass."""

    pymc: PyMCModel
    log_mass: float

    def run(self, settings: Settings, attempt: Attempt) -> Run:
        with ignore_warnings():
            fit = self.pymc.fit(
                draws=settings.draws,
                tune=attempt.tune,
                chains=settings.chains,
                random_seed=int(settings.rng(Stream.NUTS).integers(2**31)),
                nuts={"target_accept": attempt.target_accept, "adaptation": "low_rank"},
                idata_kwargs={"include_transformed": True},
                compute_convergence_checks=False,
                quiet=bars_are_off(),
            )
        stats = fit["sample_stats"]
        if stats["logp"].count() < settings.chains * settings.draws:
            # nutpie swallows an interrupt, and hands back the draws so far.
            raise KeyboardInterrupt
        return Run(
            points=stats["unconstrained_draw"].to_numpy(),
            stats={ours: stats[name].to_numpy() for name, ours in STATS.items()},
            variables={
                str(name): one.to_numpy() for name, one in fit["posterior"].data_vars.items()
            },
        )

    def log_density(self, points: np.ndarray) -> np.ndarray:
        """At each row of the sampler's points; minus infinity where it has none."""
        values = np.array([self._logp(point) for point in np.ascontiguousarray(points)])
        return np.where(np.isfinite(values), values + self.log_mass, -np.inf)

    @cached_property
    def _logp(self) -> Any:
        """Compiled on first use, since one mode alone never needs it."""
        with ignore_warnings():
            function = self.pymc.model.logp_dlogp_function(ravel_inputs=True, compute_grads=False)
        function.set_extra_values({})
        return function
