"""Sample several outcomes of one trial.

    posterior = (each outcome's own posterior under default priors on its effects)
                * (the copula of their errors) * (the user's priors on the effects)

So under default priors each margin is that outcome's own fit, and a prior on one outcome informs
the others as far as their errors go together.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import xarray as xr

from bayesrct.core.errors import InputError
from bayesrct.core.progress import progress_bar
from bayesrct.engines.choice import run_design_model
from bayesrct.engines.convergence import record_worst
from bayesrct.engines.draws import Draws, Settings, check_draws
from bayesrct.models.bayesian_model import BayesianModel
from bayesrct.models.specification import design_keys
from bayesrct.posterior.arrays import flat
from bayesrct.posterior.fit import Fit
from bayesrct.posterior.outcomes.dependence import Errors, in_order_of, simulate_errors
from bayesrct.posterior.outcomes.layout import build_joint_tree
from bayesrct.posterior.outcomes.priors import FLAT, JointLikelihood
from bayesrct.posterior.sampling import DesignFit, sample, values_per_draw


@dataclass(frozen=True)
class _Margin:
    """An outcome's own fit, and that under default priors on its effects."""

    own: DesignFit
    by_default: DesignFit
    model: BayesianModel

    @classmethod
    def of(cls, model: BayesianModel, settings: Settings) -> "_Margin":
        own = DesignFit.of(model, settings)
        model = own.on_effects
        if not any(map(model.is_given, model.spec.effect_keys)):
            return cls(own, own, model)
        # Those that the design model lacks act, if at all, through the priors that they imply.
        kept = design_keys(model.spec) - set(model.spec.effect_keys)
        plain = model.with_defaults([key for key in model.priors if key not in kept])
        return cls(own, DesignFit.of(plain, settings), model)


def each_alone[K](models: Mapping[K, BayesianModel], settings: Settings) -> Iterator[tuple[K, Fit]]:
    """Each model's own fit, for tables that set priors side by side and so must not join them."""
    with progress_bar(len(models), "Outcomes") as bar:
        for name, model in models.items():
            yield name, Fit(sample(model, settings))
            bar.update()


def sample_outcomes(
    models: Mapping[str, BayesianModel],
    settings: Settings,
    pooled: Mapping[str, float] | None = None,
) -> xr.DataTree:
    """The joint posterior. The `pooled` outcomes, each times its sign, are shrunk together."""
    pooled = dict(pooled or {})
    for name in pooled:
        if models[name].without_beliefs_on_effects().priors != models[name].priors:
            raise InputError(
                f"Pooling gives each effect its prior, so {name!r} can't have one of yours too. "
                "Leave it out of the pooling, or drop its prior."
            )
    each = sum(values_per_draw(model.spec) for model in models.values())
    check_draws(settings, values_per_draw=each)
    rng = settings.rng("outcomes")
    margins = [_Margin.of(model, settings) for model in models.values()]
    errors = simulate_errors([one.by_default for one in margins], rng)
    by_outcome = np.split(errors.average, len(margins), axis=1)
    by_default = np.hstack(
        [
            in_order_of(own, _effects(margin.by_default))
            for own, margin in zip(by_outcome, margins, strict=True)
        ]
    )
    runs = [(_effects(one.own), one.own.draws) for one in margins]

    informed = [
        name
        for name, margin in zip(models, margins, strict=True)
        if name in pooled or margin.own is not margin.by_default
    ]
    effects = by_default
    if informed:
        units = [pooled.get(name, 0) * model.spec.sd_inside_sites for name, model in models.items()]
        is_informed = np.isin(list(models), informed)
        effects, run = _under_priors(by_default, errors, margins, is_informed, units, settings)
        runs.append((effects, run))

    fits = dict(zip(models, (one.own for one in margins), strict=True))
    tree = build_joint_tree(fits, effects, errors.carried(by_default, effects), informed, pooled)
    record_worst(tree, [(_by_chain(values, settings), run) for values, run in runs])
    return tree


def _under_priors(
    by_default: np.ndarray,
    errors: Errors,
    margins: Sequence[_Margin],
    is_informed: np.ndarray,
    units: Sequence[float],
    settings: Settings,
) -> tuple[np.ndarray, Draws]:
    """Draws of all the effects, and the run of the engine that gave those with priors."""
    likelihood = JointLikelihood.of(by_default, errors.correlation, errors.df)
    arms = by_default.shape[1] // len(margins)
    informed = np.repeat(is_informed, arms)
    models = [one.model for one, is_own in zip(margins, is_informed, strict=True) if is_own]
    if len(models) == 1:
        # No other outcome has anything to tell it.
        own = margins[int(is_informed.argmax())].own
        wanted, run = _effects(own), own.draws
    else:
        priors = [
            model.prior(key) if model.is_given(key) else FLAT
            for model in models
            for key in model.spec.effect_keys
        ]
        # Each arm's effects have a mean and an SD of their own.
        related = np.kron(np.array(units)[:, None], np.eye(arms))[:, : arms * any(units)]
        small, to_effects = likelihood.model(informed, priors, related)
        run = run_design_model(small, settings)
        wanted = flat(run.coefficients) @ to_effects.T
    return likelihood.given(by_default, informed, wanted), run


def _effects(fit: DesignFit) -> np.ndarray:
    """As (draw, treated arm)."""
    return flat(fit.estimands.average)[:, 1:]


def _by_chain(values: np.ndarray, settings: Settings) -> np.ndarray:
    return values.reshape(settings.chains, settings.draws, -1)
