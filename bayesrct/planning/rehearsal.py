"""Rehearse a trial many times, under several true effects, at one or more looks."""

import math
from dataclasses import dataclass

import numpy as np

from bayesrct.core.errors import InputError
from bayesrct.core.progress import progress_bar
from bayesrct.core.streams import generator
from bayesrct.models.specification import Specification
from bayesrct.planning.analysis import Analyst
from bayesrct.planning.population import Population
from bayesrct.planning.simulation import PlannedTrial, simulate
from bayesrct.posterior.integrated import Posteriors

# Where outcomes can be redrawn, the rehearsals share at least this many assignments.
_ASSIGNMENTS = 40
# The outcomes that one assignment's rehearsals hold at once.
_BATCH = 2_000_000
# Of the variance, so that a standard error is at most 5% too small.
_MOST_OVERFIT = 0.1


@dataclass(frozen=True)
class Rehearsals:
    """What each rehearsal found at each look.

    Attributes
    ----------
    posteriors
        Each field is as (look, scenario, rehearsal, outcome, treated arm).
    truth
        The effect of assignment, as (scenario, rehearsal, outcome, treated arm).
    enrolled
        The people so far, as (look, rehearsal).
    assignment
        Numbers the rehearsals that share one. They are not independent.
    """

    posteriors: Posteriors
    truth: np.ndarray
    enrolled: np.ndarray
    assignment: np.ndarray


def analyst_of(design: PlannedTrial, n: int, threshold: np.ndarray) -> Analyst:
    """Build the model of one simulated trial, so that any refusal comes before the rehearsals."""
    rng = generator(0, "first rehearsal")
    protocol = design.protocol
    # By chance a trial may have no events, or lose a whole arm.
    for attempts_left in reversed(range(5)):
        trials = simulate(design, n, 1, rng)
        frame = trials.frame(trials.untreated, 0)
        try:
            models = protocol.models(frame)
            break
        except InputError:
            if not attempts_left:
                raise
    for model in models:
        _refuse_overfit(design.population, model.spec, n)
    return Analyst(protocol, models, threshold)


def _refuse_overfit(population: Population, spec: Specification, n: int) -> None:
    """Copies repeat the covariates' chance fit, which takes about their share of the variance."""
    if not (copied := population.copied_share(n)):
        return
    trial = spec.as_trial().analysed
    # A rollout compares inside its clusters, so their chance fit hardly matters.
    strata, cluster = trial.strata, None if trial.sequences else trial.cluster
    by_name = {
        column.covariate: values
        for column, values in zip(spec.columns, spec.x.T, strict=True)
        if column.covariate
        and (strata is None or strata.name not in spec.encoder.sources([column.covariate]))
    }
    # A covariate of whole clusters is fitted to so many fewer units.
    costs = [
        1.0 if cluster is None or cluster.varies(values).any() else population.unit_size
        for values in by_name.values()
    ]
    if copied * sum(costs) / population.size > _MOST_OVERFIT:
        raise InputError(
            f"The data's {population.size / max(costs):,.0f} "
            f"{'people' if max(costs) == 1 else 'clusters'} are too few to show what {len(costs)} "
            f"covariates would explain among {n:,} people, and the power would be overstated. Use "
            "fewer covariates, or more data."
        )


def rehearse(
    design: PlannedTrial,
    analyst: Analyst,
    n: int,
    effects: np.ndarray,
    seed: int,
    looks: np.ndarray,
    drifts: np.ndarray | float = 0.0,
) -> Rehearsals:
    """Simulate trials of `n` people, and analyse each at these fractions of its enrolment.

    `effects` are those on a unit that takes the treatment, as (scenario, rehearsal, outcome,
    treated arm). `drifts` is added to each scenario's control mean. Every scenario has the same
    units, assignments and luck.
    """
    scenarios, count, outcomes, _ = effects.shape
    drifts = np.broadcast_to(drifts, scenarios)
    batch = 1
    if design.population.redraws_outcomes and analyst.is_quick:
        held = n * outcomes * (1 if design.is_shifted else scenarios)
        batch = min(math.ceil(count / _ASSIGNMENTS), math.ceil(_BATCH / held))
    rng = generator(seed, "rehearsals")
    found, enrolled = [], []
    with progress_bar(count, f"Rehearsing {n:,} units") as bar:
        for start in range(0, count, batch):
            own = effects[:, start : start + batch]
            trials = simulate(design, n, own.shape[1], rng)
            found.append([analyst.analyse(trials, own, drifts, look) for look in looks])
            enrolled.append([trials.people_in_first(look) for look in looks])
            bar.update(len(trials))
    assignment = np.arange(count) // batch
    return Rehearsals(
        posteriors=Posteriors(*np.concatenate(found, axis=3).swapaxes(0, 1)),
        truth=effects * design.compliance,
        enrolled=np.array(enrolled)[assignment].T,
        assignment=assignment,
    )
