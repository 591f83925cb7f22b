"""The summary of a fit of several outcomes: a row for each effect."""

import json
from collections.abc import Callable

import numpy as np
import pandas as pd

from bayesrct.core.errors import listing
from bayesrct.core.notes import Note, note
from bayesrct.core.table import Table
from bayesrct.engines.convergence import convergence_failure
from bayesrct.estimands.bands import simultaneous_band
from bayesrct.estimands.intervals import INTERVAL_COLUMNS, OLS_COLUMNS, estimate_columns, tails
from bayesrct.estimands.outcomes import effects_of, outcome
from bayesrct.posterior.arrays import flat
from bayesrct.posterior.fit import Fit
from bayesrct.posterior.outcomes.record import pooled_signs
from bayesrct.report import table_notes as wording

# The table and its first notes take the place of these.
_SAID_OF_ALL = ("model_fitted", "informed_by_outcomes")


def outcomes_summary(
    fit: Fit, prob: float, notes_of: Callable[[Fit, float], list[Note]]
) -> pd.DataFrame:
    """`notes_of` gives what one outcome's fit says of itself."""
    lower, upper = tails(prob)
    models = fit.models
    names = fit.outcomes
    specs = [models[name].spec for name in names]
    arms = specs[0].effect_labels
    draws = np.column_stack(
        [flat(effects_of(fit, name, models[name]).to_numpy()) for name in names]
    )

    interval = np.quantile(draws, [lower, upper], axis=0)
    band = simultaneous_band(draws, prob)
    posterior = [draws.mean(axis=0), draws.std(axis=0, ddof=1), *interval]
    ols = np.hstack([estimate_columns(spec.ols.estimates, prob)[:, 1:] for spec in specs])
    columns = {
        **dict(zip(INTERVAL_COLUMNS, posterior, strict=True)),
        "band_lower": np.minimum(band[0], interval[0]),
        "band_upper": np.maximum(band[1], interval[1]),
        **dict(zip(OLS_COLUMNS, ols, strict=True)),
        "n": np.repeat([spec.as_trial().trial.units_analysed for spec in specs], len(arms)),
    }
    index = pd.MultiIndex.from_product([names, arms], names=["outcome", "arm"])
    table = Table(columns, index=index if len(arms) > 1 else index.droplevel("arm"))

    notes = [convergence_failure(fit.tree), *_joint_notes(fit, prob, draws.shape[1])]
    own = {name: notes_of(Fit.whole(outcome(fit, name)), prob) for name in names}
    notes += each_once(
        {name: [one for one in own[name] if one.kind not in _SAID_OF_ALL] for name in names}
    )
    table.attrs = {"notes": [str(one) for one in notes if one]}
    return table


def each_once(notes: dict[str, list[Note]]) -> list[Note]:
    """The outcomes' own notes by kind. One that several share is said once."""
    kinds: dict[str, dict[str, list[str]]] = {}
    for name, own in notes.items():
        for one in own:
            kinds.setdefault(one.kind, {}).setdefault(one.text, []).append(name)
    return [
        wording.of_outcomes(outcomes=names if len(names) < len(notes) else [], text=text)
        for outcomes_by_text in kinds.values()
        for text, names in outcomes_by_text.items()
    ]


def _joint_notes(fit: Fit, prob: float, effects: int) -> list[Note]:
    pooled = pooled_signs(fit.tree)
    with_priors = [name for name in json.loads(fit.tree.attrs["informed"]) if name not in pooled]
    notes = [joint_posterior(prob=prob, effects=effects)]
    if with_priors:
        notes.append(priors_across_outcomes(outcomes=with_priors))
    if pooled:
        flipped = [name for name, sign in pooled.items() if sign < 0]
        notes.append(pooled_outcomes(outcomes=list(pooled), flipped=flipped))
    return notes


def informed_notes(fit: Fit) -> list[Note]:
    """For one outcome that was taken out of a fit of several."""
    return [informed_by_outcomes(outcomes=fit.informed_by)] if fit.informed_by else []


@note
def joint_posterior(*, prob: float, effects: int) -> str:
    return (
        f"The outcomes have one posterior. Each interval has a probability of {100 * prob:g}% on "
        f"its own, and the band has that for all {effects} effects at once."
    )


@note
def priors_across_outcomes(*, outcomes: list[str]) -> str:
    return (
        f"Your priors on {listing(outcomes)} inform the other outcomes too, as far as their errors "
        "go together."
    )


@note
def pooled_outcomes(*, outcomes: list[str], flipped: list[str]) -> str:
    reversed_signs = f", with the sign of {listing(flipped)} reversed" if flipped else ""
    return f"The effects on {listing(outcomes)} are shrunk together in SD units{reversed_signs}."


@note
def informed_by_outcomes(*, outcomes: list[str]) -> str:
    return (
        f"This outcome is from a fit of several. Its effect also draws on {listing(outcomes)}, "
        "through their priors or their pooling."
    )
