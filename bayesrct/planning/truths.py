"""The true effects under which a trial is rehearsed."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from bayesrct.core.errors import InputError
from bayesrct.core.streams import generator
from bayesrct.distributions.arguments import curve, finite, is_prior, number
from bayesrct.planning.rule import by_label
from bayesrct.planning.simulation import PlannedTrial

MAX_EFFECTS = 100


def is_curve(effect: Any) -> bool:
    """Whether `effect=` is several numbers."""
    return not is_prior(effect) and not isinstance(effect, Mapping) and np.ndim(effect) > 0


def has_prior(effect: Any) -> bool:
    """Whether any of `effect=` is a prior."""
    return any(map(has_prior, effect.values())) if isinstance(effect, Mapping) else is_prior(effect)


def true_effects(
    design: PlannedTrial, effect: Any, threshold: np.ndarray, trials: int, seed: int
) -> np.ndarray:
    """As (scenario, rehearsal, outcome, treated arm).

    In scenario 0 each effect of assignment is at its threshold, so any success is false. With no
    `effect`, that is the only one.
    """
    outcomes = [outcome.name for outcome in design.protocol.outcomes]
    arms = design.protocol.analysed_arms.labels[1:].tolist()
    limits = np.array([response.limits for response in design.population.responses])
    scenarios = [] if effect is None else [effect]
    if is_curve(effect):
        scenarios = finite(effect, "effect").tolist()
        if np.ndim(scenarios) > 1 or len(set(scenarios)) != len(scenarios[:MAX_EFFECTS]):
            raise InputError(
                f"Give effect= as a flat list of up to {MAX_EFFECTS} distinct numbers."
            )
    effects = np.empty((1 + len(scenarios), trials, len(outcomes), len(arms)))
    effects[0] = threshold[:, None] / design.compliance
    rng = generator(seed, "true effects")
    for scenario, given in enumerate(scenarios, start=1):
        # One prior for several effects gives them one value. A dict's are independent.
        shared = None if isinstance(given, Mapping) else _draws(given, trials, rng)
        by_outcome = by_label(given, outcomes, "effect", 0) if len(outcomes) > 1 else [given]
        for outcome, of_outcome in enumerate(by_outcome):
            for arm, own in enumerate(by_label(of_outcome, arms, "effect", 0)):
                draws = _draws(own, trials, rng) if shared is None else shared
                # A prior's tail may pass what the outcome has room for, as a probability's does.
                effects[scenario, :, outcome, arm] = (
                    draws.clip(*limits[outcome]) if is_prior(own) else draws
                )
    for name, own, (least, most) in zip(outcomes, np.moveaxis(effects, 2, 0), limits, strict=True):
        if own.min() < least or own.max() > most:
            raise InputError(
                f"The outcome {name!r} has room for effects from {least:.3g} to {most:.3g}. Give "
                "effect= and threshold= in its own units: for a probability, 0.05 is five points."
            )
    return effects


def _draws(given: Any, trials: int, rng: np.random.Generator) -> np.ndarray:
    if not is_prior(given):
        return np.full(trials, number(given, "effect"))
    return np.ravel(curve(given).ppf(rng.random(trials)))
