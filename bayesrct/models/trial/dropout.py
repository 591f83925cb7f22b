"""Make a trial of its endpoint, with the outcomes of dropouts imputed, or else with
weights that make up for them.
"""

from dataclasses import replace

import numpy as np

from bayesrct.core.errors import InputError, listing
from bayesrct.core.notes import note
from bayesrct.data.covariates import Covariates
from bayesrct.data.frame import is_missing
from bayesrct.data.terms import columns_of
from bayesrct.data.trial import Trial
from bayesrct.data.waves import Completed
from bayesrct.design_based.attrition.imputation import Panel, completed_outcomes
from bayesrct.design_based.attrition.losses import is_missing_if_lost
from bayesrct.design_based.regression.assignment import Assignment, by_stratum_and_arm
from bayesrct.design_based.regression.blocks import Blocks
from bayesrct.models.columns import ColumnSet
from bayesrct.models.trial.lasso import choose_covariates
from bayesrct.models.trial.layout import TrialLayout


def with_dropout(layout: TrialLayout, trial: Trial, every_wave: Trial) -> Trial:
    """`trial` has the rows of the endpoint, and `every_wave` those of all waves after the baseline.

    Dropout at random needs no imputation, so where that can't be done, the weights of `every_wave`
    serve.
    """
    assumption = layout.options.dropout or "at_random"
    is_endpoint = np.ones(len(trial.kept), dtype=bool)
    if trial.waves is not None and every_wave.waves is not None:
        wave = every_wave.waves.wave
        is_endpoint = np.isin(wave.labels, trial.waves.wave.labels)[wave.codes]
    obstacle = _why_not_imputed(layout, every_wave)
    if obstacle and assumption != "at_random":
        raise InputError(f"dropout={assumption!r} imputes the outcomes of the lost. {obstacle}")
    if obstacle:
        if every_wave.follow_up is None:
            return trial
        weights = every_wave.follow_up[is_endpoint]
        return replace(
            trial, follow_up=weights / np.average(weights, weights=trial.sampled * trial.kept)
        )

    waves = 1 if every_wave.waves is None else len(every_wave.waves.wave)
    outcomes = np.where(every_wave.kept, every_wave.outcome, np.nan)
    outcomes[is_endpoint] = np.where(trial.kept, trial.outcome, np.nan)
    table = outcomes.reshape(-1, waves)
    everyone = trial.of_all_randomised()
    by_unit = everyone.kept.reshape(len(table), -1)
    units = by_unit.any(axis=1)
    if np.isnan(table[units]).any():
        first_rows = (by_unit & (by_unit.cumsum(axis=1) == 1)).ravel()
        table[units] = completed_outcomes(
            _panel(layout, trial, first_rows, table[units]), assumption
        )

    completed = Completed(assumption, observed=trial.outcome)
    if every_wave.waves is not None and not is_endpoint.all():
        course = table.repeat(by_unit.shape[1], axis=0)
        completed = replace(
            completed,
            course=course,
            labels=every_wave.waves.wave.labels,
            elapsed=every_wave.waves.elapsed,
        )
    return replace(everyone, outcome=table.ravel()[is_endpoint], completed=completed)


def _why_not_imputed(layout: TrialLayout, trial: Trial) -> str | None:
    options = layout.options
    if options.family != "gaussian":
        return (
            "It does so by their means, so leave family= out. The effect is then on the mean, "
            "whatever its shape."
        )
    if options.n is not None or (trial.waves is not None and trial.waves.unit is None):
        return "It needs a row for each unit, and with time=, the column that names them as unit=."
    if trial.lost_without_weight.any():
        return "Some of them have no sampling weight. Give the weights of the design, for everyone."
    if (unplaced := trial.unplaced()) is not None:
        return f"Some of them have no {unplaced[0]!r}. Fill it in from the randomisation's list."
    assigned = trial.arms.codes >= 0
    frame = (layout.every_wave or layout).frame
    for name in sorted(layout.formula.columns - set(layout.formula.outcome.columns)):
        is_baseline = name in layout.baselines.columns
        if not is_baseline and is_missing_if_lost(
            is_missing(frame[name])[assigned], trial.lost[assigned]
        ):
            return (
                f"They lack {name!r} far more often than the rest, so it changes between waves "
                "or was not measured at baseline. Give its value at baseline in every wave, or "
                "remove it."
            )
    if trial.site is not None:
        waves = 1 if trial.waves is None else len(trial.waves.wave)
        cells = trial.site.codes * waves + (0 if trial.waves is None else trial.waves.wave.codes)
        seen, wanted = (
            by_stratum_and_arm(
                cells[assigned], trial.arms.codes[assigned], rows[assigned], len(trial.arms)
            )
            > 0
            for rows in (trial.kept, trial.of_all_randomised().kept)
        )
        lacks_arm = (wanted & ~seen).any(axis=1)
        lacks_control = wanted.any(axis=1) & ~seen[:, 0]
        lacking = np.unique(np.flatnonzero(lacks_arm | lacks_control) // waves)
        if len(lacking):
            sites = listing(trial.site.labels[lacking], 4)
            return (
                f"The site {sites} lacks the outcomes of a whole arm. Join small sites, or give "
                "them as strata=."
            )
    return None


def _panel(layout: TrialLayout, trial: Trial, first_rows: np.ndarray, y: np.ndarray) -> Panel:
    """Each unit's design and covariates, from its row in `first_rows`."""
    units = replace(trial, kept=first_rows, waves=None)
    if (
        trial.waves is not None
        and trial.waves.unit is not None
        and layout.options.cluster == trial.waves.unit.name
    ):
        units = replace(units, cluster=None)
    analysed = units.analysed
    formula = layout.formula
    if formula.lassos:
        formula, _, _ = choose_covariates(formula, layout.frame[trial.kept], trial)
    # Every wave has its own regression, so the terms in time are there already.
    terms = [term for term in formula.all_terms if layout.options.time not in columns_of(term)]
    covariates = Covariates(layout.frame[first_rows], analysed.sampled, analysed.site)
    found = ColumnSet(analysed.arms, covariates)
    found.add_terms(list(dict.fromkeys([(), *terms])), centred=True)
    found.add(covariates.indicator_matrix(), moderates=False)

    # A moderator has a column for each arm, and often one as a covariate too.
    places = {column.covariate: at for at, column in enumerate(found.columns) if column.covariate}
    columns = [found.columns[at] for at in places.values()]
    return Panel(
        y=y,
        x=np.column_stack(found.values)[:, list(places.values())],
        moderator=np.array([column.role == "moderator" for column in columns], dtype=bool),
        shrunk=np.array([column.ridge is not None for column in columns], dtype=bool),
        site=np.zeros(len(y), int) if analysed.site is None else analysed.site.codes,
        blocks=Blocks.of(Assignment.of(analysed)),
    )


@note
def imputed(*, assumption: str, units: int) -> str:
    meaning = {
        "at_random": (
            "they went on like those of their arm with the same covariates and earlier outcomes"
        ),
        "jump_to_reference": "the treated lost all of their gain over the control on leaving",
        "copy_reference": (
            "the treated went on like controls with the same covariates and earlier outcomes"
        ),
        "copy_increments": "the treated kept the gain that they had on leaving, and gained no more",
    }
    variance = (
        "The error allows for imputing"
        if assumption == "at_random"
        else "The error is information-anchored"
    )
    return (
        f"The missing outcomes of {units:,} units are imputed under dropout={assumption!r}: "
        f"{meaning[assumption]}. {variance}."
    )
