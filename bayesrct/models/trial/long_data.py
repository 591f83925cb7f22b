"""Lay out long data: its baselines, its later waves, and any sequences of treatments."""

from dataclasses import replace

import numpy as np
import pandas as pd

from bayesrct.core.errors import InputError, listing
from bayesrct.core.notes import note
from bayesrct.data.arms import read_arms
from bayesrct.data.frame import column, label_text, read_labels, unused_name
from bayesrct.data.grouping import Grouping
from bayesrct.data.sequences import Sequences, changes_arm, read_sequences
from bayesrct.data.terms import COUNT_PAIRS, Formula, GroupFormula, Variable, columns_of
from bayesrct.data.waves import (
    Waves,
    changes_in_unit,
    find_waves,
    later_rows,
    refuse_repeats,
    with_known_values,
)
from bayesrct.models.trial.layout import TrialLayout, read_key, with_baselines
from bayesrct.models.trial.outcome import outcomes_of, read_cells


def _randomised(layout: TrialLayout) -> Grouping:
    """The clusters, or else the units."""
    options = layout.options
    if options.cluster is None:
        return read_key(layout.frame, _key_columns(layout))
    return read_key(
        layout.frame, _key_columns(replace(layout, options=replace(options, unit=None)))
    )


def treatment_changes(layout: TrialLayout, wave: Grouping, earlier: int) -> bool:
    """Whether the one treatment changes between the waves after the baseline."""
    factors = layout.options.factors
    randomised = _randomised(layout)
    if len(factors) > 1 and layout.options.unit is not None:
        # A factor may vary inside clusters, whose make-up changes as people miss waves.
        randomised = read_key(layout.frame, _key_columns(layout))
    for name in factors:
        arms = read_labels(column(layout.frame, name, "treatment="))
        if changes_arm(randomised, wave, arms, rows=wave.codes >= earlier):
            if len(factors) == 1:
                return True
            cells = replace(
                wave,
                codes=randomised.codes * len(wave) + wave.codes,
                labels=np.arange(len(randomised) * len(wave)),
            )
            assigned = (arms.codes >= 0) & (randomised.codes >= 0)
            if not cells.take(assigned).varies(arms.codes[assigned]).any():
                raise InputError(
                    f"The treatment {name!r} changes between the later waves, as in a rollout or "
                    "a crossover, and factorials of those are not covered. Give "
                    f"treatment={name!r}, and the others as moderators."
                )
    return False


def with_sequences(
    layout: TrialLayout, wave: Grouping, times: np.ndarray, earlier: int
) -> TrialLayout:
    """A rollout or a crossover.

    A rollout keeps the rows whose stratum and period hold both arms.
    """
    layout, key = _with_earlier_outcomes(layout, wave, earlier)
    options = layout.options
    formula = layout.formula
    frame = layout.frame
    if options.unit is not None:
        for name in _carried(layout, wave.name):
            if name != layout.treatment.strip():
                frame = with_known_values(frame, name, key)

    arms = read_arms(frame, layout.treatment, options.control, of_cells=options.n is not None)
    assigned = arms.codes >= 0
    outcome, trials = outcomes_of(formula, frame, options.family)
    size, _ = read_cells(frame, outcome, options.n, options.sd)
    if trials is not None:
        size = np.maximum(trials, 1)
        outcome = outcome / size
    randomised = _randomised(replace(layout, frame=frame))
    strata = (
        None
        if options.strata is None
        else read_labels(column(frame, options.strata, "strata=")).take(assigned)
    )
    sequences = read_sequences(
        randomised.take(assigned),
        replace(wave, codes=wave.codes[assigned]),
        replace(arms, codes=arms.codes[assigned]),
        strata,
        outcome=outcome[assigned],
        size=size[assigned],
    )
    _refuse_with_sequences(layout, sequences, wave, earlier)

    rows = assigned & (wave.codes >= earlier)
    terms = [*formula.terms, (Variable.of_categories(wave.name),)]
    if not sequences.is_rollout:
        terms += [(Variable.of_column(name),) for name in layout.baselines.columns]
    elif options.follows_design:
        # A dummy for each cluster would compare it with its own past, as two-way fixed effects do.
        terms = [
            term
            for term in terms
            if [variable.columns for variable in term] != [(randomised.name,)]
        ]
        rows[assigned] &= sequences.counts().all(axis=2).ravel()[sequences.cells]
        if not rows.any():
            raise InputError(
                f"No period of {wave.name!r} has both treated and untreated {randomised.name!r} "
                "in one stratum, so the effect can't be told from a trend."
            )
    periods = np.unique(wave.codes[rows])
    formula = replace(formula, terms=tuple(sorted(dict.fromkeys(terms), key=len)))
    described = randomised_sequences(
        is_rollout=sequences.is_rollout,
        by_design=options.follows_design,
        column=randomised.name,
        count=len(sequences.arms),
        periods=[label_text(label) for label in wave.labels[periods]],
        left_out=[label_text(label) for label in np.delete(wave.labels, periods)],
    )
    return replace(
        layout,
        formula=formula if len(periods) > 1 else _without_time(formula, wave.name),
        frame=frame[rows],
        options=replace(options, cluster=randomised.name),
        waves=Waves(
            wave.take(rows),
            times[periods] - times[0],
            None if options.unit is None else key.take(rows),
        ),
        sequences=sequences.take(rows[assigned]),
        notes=(described,),
    )


def _refuse_with_sequences(
    layout: TrialLayout, sequences: Sequences, wave: Grouping, earlier: int
) -> None:
    options = layout.options
    treatment = layout.treatment.strip()
    what = f"The treatment {treatment!r} changes over {wave.name!r}, as in a "
    what += "rollout." if sequences.is_rollout else "crossover."
    for keyword in ("takeup", "endpoint", "dropout"):
        if getattr(options, keyword) is not None:
            raise InputError(
                f"{what} {keyword}= is for trials in which each unit keeps its arm: remove it."
            )
    if sequences.is_rollout and (sequences.arms[:, :earlier] > 0).any():
        raise InputError(
            f"{what} Some are already treated at baseline={options.baseline!r}. Leave baseline= "
            "out."
        )
    for part in layout.formula.groups:
        if treatment in columns_of(*part.terms):
            raise InputError(
                f"{what} Its errors already allow for effects that differ, and sites are not "
                f"covered. Remove the treatment from (... | {':'.join(part.by)}). Give any sites "
                "as strata=."
            )
    for term in layout.formula.terms:
        if {treatment, wave.name} <= columns_of(term):
            instead = "exposure_effects()" if sequences.is_rollout else "carry_over()"
            raise InputError(
                f"{what} Write {treatment} + C({wave.name}) without their interaction, and see "
                f"{instead}."
            )


def with_later_rows(
    layout: TrialLayout, wave: Grouping, times: np.ndarray, earlier: int
) -> TrialLayout:
    """Keep the waves after the baseline, and add the outcome of each earlier one as a column."""
    layout, key = _with_earlier_outcomes(layout, wave, earlier)
    options = layout.options
    frame = layout.frame
    is_later = wave.codes >= earlier

    unit = None
    missed = None
    if options.unit is None:
        frame = frame[is_later]
        wave = wave.take(is_later)
    else:
        frame = _without_blank_start(frame, [*options.factors, options.takeup_column], is_later)
        carried = _carried(layout, wave.name)
        frame, unit, wave, is_own = later_rows(frame, key, wave, earlier, carried=carried)
        missed = ~is_own
        if missed.any():
            # A covariate that changes is not known at a missed wave. An older value would differ
            # between the arms as their losses do, and adjusting for it would bias the effect.
            changing = _changing_covariates(layout, key, wave.name)
            frame = frame.assign(**{name: frame[name].mask(missed).array for name in changing})
        _refuse_changing_arms(frame, unit, options.factors)
    waves = Waves(
        wave=wave,
        elapsed=times[earlier:] - times[max(earlier - 1, 0)],
        unit=unit,
        baseline=frame[layout.baselines.columns[-1]].to_numpy() if earlier else None,
    )
    return replace(layout, frame=frame, waves=waves, missed=missed)


def _with_earlier_outcomes(
    layout: TrialLayout, wave: Grouping, earlier: int
) -> tuple[TrialLayout, Grouping]:
    """The layout with a column for each baseline, and each row's unit, or else its cluster."""
    key_columns = _key_columns(layout)
    key = read_key(layout.frame, key_columns)
    if layout.options.unit is not None:
        refuse_repeats(layout.frame, key, wave)
    baselines = _baselines(layout, key, wave, earlier)
    frame = with_baselines(layout.frame, baselines, key_columns)
    return replace(layout, frame=frame, baselines=baselines, key_columns=key_columns), key


def _key_columns(layout: TrialLayout) -> tuple[str, ...]:
    """The column of units, or else of clusters.

    The sites' comes first, where each site has its own numbering.
    """
    options = layout.options
    frame = layout.frame
    own = (
        column(frame, str(options.cluster), "cluster=")
        if options.unit is None
        else column(frame, options.unit, "unit=")
    )
    for part in layout.formula.groups:
        has_slope = not columns_of(*part.terms).isdisjoint(options.factors)
        if has_slope and len(part.by) == 1:
            site = read_labels(column(frame, part.by[0]))
            labelled = site.codes >= 0
            if read_labels(own).take(labelled).varies(site.codes[labelled]).any():
                return site.name, str(own.name)
    return (str(own.name),)


def _baselines(layout: TrialLayout, key: Grouping, wave: Grouping, earlier: int) -> pd.DataFrame:
    """Each unit's outcome, or each cluster's mean, at each wave before the treatment."""
    outcome, trials = outcomes_of(layout.formula, layout.frame, layout.options.family)
    if trials is not None:
        outcome = outcome / np.maximum(trials, 1)
    variable = layout.formula.outcome
    stem = variable.name if variable.function is None else "outcome"
    columns = {}
    for at, label in enumerate(wave.labels[:earlier]):
        rows = (wave.codes == at) & (key.codes >= 0) & ~np.isnan(outcome)
        if not rows.any():
            raise InputError(
                f"The outcome {variable.name!r} is missing in all of the wave {listing([label])}. "
                "Drop that wave's rows, and leave baseline= out if no other is before the "
                "treatment."
            )
        name = f"{stem}_baseline" if at == earlier - 1 else f"{stem}_at_{label_text(label)}"
        means = pd.Series(outcome[rows]).groupby(key.codes[rows]).mean()
        columns[unused_name(layout.frame, name)] = means.reindex(range(len(key))).to_numpy()
    return pd.DataFrame(columns, index=pd.Index(key.labels, name=key.name))


def _without_blank_start(
    frame: pd.DataFrame, names: list[str | None], is_later: np.ndarray
) -> pd.DataFrame:
    """Where everyone is coded as untreated before the treatment, those rows say nothing
    of a unit's arm.
    """
    for name in filter(None, names):
        values = column(frame, name, "treatment=")
        if values[~is_later].nunique() == 1:
            frame = frame.assign(**{str(values.name): values.astype(object).where(is_later).array})
    return frame


def _carried(layout: TrialLayout, time: str) -> list[str]:
    """The columns that describe a unit, and so need to be written in only one of its waves."""
    options = layout.options
    formula = layout.formula
    design = [
        *options.factors,
        options.cluster,
        options.strata,
        options.takeup_column,
        options.weights,
    ]
    names = formula.columns | {
        str(column(layout.frame, name).name) for name in filter(None, design)
    }
    return sorted(names - columns_of((formula.outcome,), formula.offsets) - {time})


def _changing_covariates(layout: TrialLayout, unit: Grouping, time: str) -> list[str]:
    """The formula's covariates that differ between the waves of some unit."""
    options = layout.options
    frame = layout.frame
    names = columns_of(*layout.formula.terms)
    names -= {time, options.cluster, options.strata, options.weights, *options.factors}
    return [name for name in frame.columns if name in names and changes_in_unit(frame[name], unit)]


def _refuse_changing_arms(frame: pd.DataFrame, unit: Grouping, factors: list[str]) -> None:
    for name in factors:
        arms = read_labels(column(frame, name))
        assigned = arms.codes >= 0
        units = unit.take(assigned)
        changes = units.varies(arms.codes[assigned])
        if changes.any():
            raise InputError(
                f"The treatment {name!r} changes between the later waves of the unit "
                f"{listing(units.labels[changes])}. Give the arm that each was assigned to in all "
                "its rows; for treatment received, use takeup=."
            )


def with_endpoint_rows(layout: TrialLayout, waves: Waves) -> TrialLayout:
    """Keep the rows of the waves that the effect is about."""
    chosen = find_waves(waves.wave, layout.options.endpoint)
    rows = np.isin(waves.wave.codes, chosen)
    formula = layout.formula
    every_wave = replace(layout, options=replace(layout.options, endpoint=None, dropout=None))
    return replace(
        layout,
        formula=formula if len(chosen) > 1 else _without_time(formula, waves.wave.name),
        frame=layout.frame[rows],
        waves=replace(waves.take(rows), wave=waves.wave.take(rows), elapsed=waves.elapsed[chosen]),
        missed=None if layout.missed is None else layout.missed[rows],
        every_wave=with_wave_terms(every_wave),
        notes=(
            at_endpoint(
                column=waves.wave.name, waves=[label_text(one) for one in waves.wave.labels[chosen]]
            ),
        ),
    )


def _without_time(formula: Formula, time: str) -> Formula:
    """The formula for rows of one wave."""
    terms = (
        tuple(variable for variable in term if time not in variable.columns)
        for term in formula.terms
    )
    return replace(formula, terms=tuple(dict.fromkeys(term for term in terms if term)))


def with_wave_terms(layout: TrialLayout) -> TrialLayout:
    """Adjust for the baseline, give each wave its own level and effect, and tie a
    unit's rows together.
    """
    waves = layout.waves
    if waves is None:
        return layout
    formula = layout.formula
    options = layout.options
    baselines = [(Variable.of_column(name),) for name in layout.baselines.columns]
    terms = list(dict.fromkeys([*formula.terms, *baselines]))
    groups = formula.groups
    if len(waves.wave) > 1:
        wave = Variable.of_categories(waves.wave.name)
        written = [set(term) for term in terms]
        added = [(wave,), (Variable.of_column(layout.treatment.strip()), wave)]
        terms += [term for term in added if set(term) not in written]
    # A count of events is several trials of one unit, even at a single wave.
    has_repeats = len(waves.wave) > 1 or formula.outcome.function in COUNT_PAIRS
    if has_repeats and waves.unit is not None:
        by = (waves.unit.name,)
        if options.cluster is None:
            options = replace(options, cluster=waves.unit.name)
        elif all(group.by != by for group in groups):
            groups = (*groups, GroupFormula(by=by, terms=((),), correlated=True))
    formula = replace(formula, terms=tuple(sorted(terms, key=len)), groups=groups)
    return replace(layout, formula=formula, options=options)


@note
def randomised_sequences(
    *,
    is_rollout: bool,
    by_design: bool,
    column: str,
    count: int,
    periods: list[str],
    left_out: list[str],
) -> str:
    """`periods` are those analysed."""
    text = (
        f"A {'rollout' if is_rollout else 'crossover'} of {count:,} of {column!r}, whose "
        "sequences are taken as random."
    )
    if not by_design:
        return (
            f"{text} The model as written takes the effect to be the same however long the "
            "treatment has lasted."
        )
    if not is_rollout:
        return f"{text} Each is compared with itself, allowing for the periods."
    text += (
        f" The effect compares treated with untreated inside the periods {listing(periods)}, and "
        "averages over their outcomes, at the exposures that the treated then had: see "
        "exposure_effects()."
    )
    if left_out:
        text += f" The periods {listing(left_out)} have no comparison in it."
    return text


@note
def at_endpoint(*, column: str, waves: list[str]) -> str:
    where = "is that at" if len(waves) == 1 else "is the mean of those at"
    return f"The effect {where} the endpoint, {column} {', '.join(waves)}."
