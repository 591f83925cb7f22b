"""Sample a PyMC model by NUTS: once for each mode of its priors, and again where a run
diverges or mixes slowly.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache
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
from bayesrct.engines.mcmc.mixing import choose_modes, interleave
from bayesrct.engines.mcmc.nuts import STATS
from bayesrct.engines.mcmc.runs import THIN, Attempt, needs_longer_run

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
    modes = by_mode(priors)
    models = [build(own) for own, _ in modes]
    densities = [
        _log_density(one.model, log_weight)
        for one, (_, log_weight) in zip(models, modes, strict=True)
    ]
    for thin in (1, THIN):
        fits = [_fit(one, settings, thin) for one in models]
        chosen = choose_modes(
            [np.concatenate(fit["unconstrained_draw__"]) for fit in fits], densities, settings
        )
        mixed = {
            name: interleave([fit[name][chosen == at] for at, fit in enumerate(fits)], chosen)
            for name in fits[0]
        }
        draws = replace(
            models[0].read(mixed), stats={ours: mixed[f"{name}__"] for name, ours in STATS.items()}
        )
        if not needs_longer_run(draws):
            break
    return draws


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


def _fit(sampled: PyMCModel, settings: Settings, thin: int) -> dict[str, np.ndarray]:
    """Every `thin`-th draw of the variables and the sampler's statistics, whose names
    end in `__`.
    """
    for attempt in _ATTEMPTS:
        with ignore_warnings():
            fit = sampled.fit(
                draws=thin * settings.draws,
                tune=attempt.tune,
                chains=settings.chains,
                random_seed=int(settings.rng(Stream.NUTS).integers(2**31)),
                nuts={"target_accept": attempt.target_accept, "adaptation": "low_rank"},
                idata_kwargs={"include_transformed": True},
                compute_convergence_checks=False,
                quiet=bars_are_off(),
            )
        stats = fit["sample_stats"]
        if stats["logp"].count() < settings.chains * thin * settings.draws:
            # nutpie swallows an interrupt, and hands back the draws so far.
            raise KeyboardInterrupt
        if not stats["diverging"].any():
            break
    variables = {
        str(name): values.to_numpy()[:, ::thin]
        for name, values in fit["posterior"].data_vars.items()
    }
    kept = {
        f"{name}__": stats[name].to_numpy()[:, ::thin] for name in (*STATS, "unconstrained_draw")
    }
    # A divergence counts even where its draw is dropped.
    kept["diverging__"] = (
        stats["diverging"].to_numpy().reshape(settings.chains, -1, thin).any(axis=-1)
    )
    return variables | kept


def _log_density(model: Any, log_weight: float) -> Callable[[np.ndarray], np.ndarray]:
    """At each row of the sampler's points; minus infinity where it has none.

    One mode alone never needs it.
    """

    @cache
    def compiled() -> Any:
        with ignore_warnings():
            function = model.logp_dlogp_function(ravel_inputs=True, compute_grads=False)
        function.set_extra_values({})
        return function

    def log_density(points: np.ndarray) -> np.ndarray:
        values = np.array([compiled()(point) for point in np.ascontiguousarray(points)])
        return np.where(np.isfinite(values), values + log_weight, -np.inf)

    return log_density
