"""Sample a model with its Bambi model's own `fit`."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

# Before PyMC: this imports it without leaving a log handler behind.
from bayesrct.engines.bambi.model import WrittenModel

# isort: split
from bayesrct.core.process import ignore_warnings
from bayesrct.core.progress import bars_are_off
from bayesrct.core.streams import Stream
from bayesrct.distributions.density import MIXTURES, as_mixture
from bayesrct.distributions.mixture import Mixture
from bayesrct.distributions.modes import Modes, combinations
from bayesrct.engines.bambi.inputs import Inputs
from bayesrct.engines.bambi.names import HIDDEN
from bayesrct.engines.draws import Draws, Settings
from bayesrct.engines.mixing import choose_modes, interleave
from bayesrct.engines.nuts import STATS
from bayesrct.engines.runs import THIN, Attempt, needs_longer_run
from bayesrct.models.bayesian_model import BayesianModel
from bayesrct.models.priors.links import parts_of

# A run with divergences is repeated with the next.
_ATTEMPTS = (Attempt(tune=700, target_accept=0.85), Attempt(1000, 0.95), Attempt(1500, 0.99))


def sample_bambi(model: BayesianModel, settings: Settings) -> Draws:
    """Draw from the posterior of any model as written.

    NUTS can't travel between the separate modes of a prior, so each has a fit, and they are mixed by their masses.
    """
    modes = by_mode(model)
    models = [WrittenModel(one, Inputs(model.spec)) for one, _ in modes]
    log_weights = [log_weight for _, log_weight in modes]
    draws = _mixed_fits(models, log_weights, settings, thin=1)
    if needs_longer_run((draws.part(part.name) for part in parts_of(model.spec)), draws.stats["diverging"]):
        return _mixed_fits(models, log_weights, settings, thin=THIN)
    return draws


def _mixed_fits(models: list[WrittenModel], log_weights: list[float], settings: Settings, thin: int) -> Draws:
    fits = [_fit(model, settings, thin) for model in models]
    points = [np.concatenate(fit["unconstrained_draw__"]) for fit in fits]
    chosen = choose_modes(points, list(map(_log_density, models, log_weights)), settings)
    mixed = {name: interleave([fit[name][chosen == mode] for mode, fit in enumerate(fits)], chosen) for name in fits[0]}
    return replace(models[0].read_draws(mixed), stats={ours: mixed[f"{name}__"] for name, ours in STATS.items()})


def by_mode(model: BayesianModel) -> list[tuple[BayesianModel, float]]:
    """The model under each combination of its priors' modes, with the log of that combination's prior mass."""
    known = {key: as_mixture(model.prior(key)) for key in model.priors if model.prior(key).name in MIXTURES}
    mixtures = {key: mixture for key, mixture in known.items() if mixture is not None}
    found = []
    for choice in combinations({key: Modes.of(mixture) for key, mixture in mixtures.items()}):
        priors = dict(model.priors)
        for key, log_weights in choice.items():
            whole = mixtures[key]
            mode = Mixture(np.exp(log_weights), whole.mu, whole.sigma, whole.alpha)
            priors[key] = replace(priors[key], distribution=mode.distribution)
        found.append((replace(model, priors=priors), sum(np.log(np.exp(one).sum()) for one in choice.values())))
    return found


def _fit(model: WrittenModel, settings: Settings, thin: int) -> dict[str, np.ndarray]:
    """Every `thin`-th draw of the variables and the sampler's statistics, whose names end in `__`."""
    built = model.backend.model
    # A start is moved by up to one, which is far too much for a coefficient whose unit is small.
    unitless = {one for one in built.free_RVs if built.rvs_to_transforms[one] or one.name.endswith(HIDDEN)}
    for attempt in _ATTEMPTS:
        with ignore_warnings():
            fit = model.fit(
                draws=thin * settings.draws,
                tune=attempt.tune,
                chains=settings.chains,
                random_seed=int(settings.rng(Stream.NUTS).integers(2**31)),
                inference_method="nutpie",
                nuts={"target_accept": attempt.target_accept, "adaptation": "low_rank"},
                compile_kwargs={"jitter_rvs": unitless},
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
    variables = {str(name): values.to_numpy()[:, ::thin] for name, values in fit["posterior"].data_vars.items()}
    kept = {f"{name}__": stats[name].to_numpy()[:, ::thin] for name in (*STATS, "unconstrained_draw")}
    # A divergence counts even where its draw is dropped.
    kept["diverging__"] = stats["diverging"].to_numpy().reshape(settings.chains, -1, thin).any(axis=-1)
    return variables | kept


def _log_density(model: WrittenModel, log_weight: float) -> Callable[[np.ndarray], np.ndarray]:
    """At each row of the sampler's points; minus infinity where it has none. One mode alone never needs it."""

    @cache
    def compiled() -> Any:
        with ignore_warnings():
            function = model.backend.model.logp_dlogp_function(ravel_inputs=True, compute_grads=False)
        function.set_extra_values({})
        return function

    def log_density(points: np.ndarray) -> np.ndarray:
        values = np.array([compiled()(point) for point in np.ascontiguousarray(points)])
        return np.where(np.isfinite(values), values + log_weight, -np.inf)

    return log_density
