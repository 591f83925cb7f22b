"""Lay out waves and factorials, and read the trial that comes of it. A plain trial skips this."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from bayesrct.core.errors import InputError
from bayesrct.core.notes import Note
from bayesrct.data.factorial import Factorial, arms_column
from bayesrct.data.frame import as_frame
from bayesrct.data.takeup import offered_factor
from bayesrct.data.trial import Trial
from bayesrct.data.waves import read_times
from bayesrct.design_based.attrition.follow_up import follow_up_weights
from bayesrct.models.trial.dropout import imputed, with_dropout
from bayesrct.models.trial.layout import TrialLayout, with_arms
from bayesrct.models.trial.long_data import (
    treatment_changes,
    with_endpoint_rows,
    with_later_rows,
    with_sequences,
    with_wave_terms,
)
from bayesrct.models.trial.options import Options
from bayesrct.models.trial.outcome import read_formula
from bayesrct.models.trial.reading import read_design
from bayesrct.models.trial.roles import GroupingFactor


def lay_out(text: str, data: Any, options: Options) -> TrialLayout:
    """Add to the formula and the frame what any waves and factors imply."""
    frame = as_frame(data)
    # The formula may name the baseline, as in `treat * y_baseline`, before that column is made.
    awaited = [] if options.baseline is None else re.findall(r"[\w.]+_baseline\b", str(text))
    placeholders = {name: np.nan for name in awaited if name not in frame.columns}
    formula = read_formula(text, frame.assign(**placeholders), options.family)
    layout = TrialLayout(formula=formula, frame=frame, options=options)
    if options.time is not None:
        wave, times, earlier = read_times(frame, options.time, options.baseline)
        has_sequences = treatment_changes(layout, wave, earlier)
        if options.n is not None and (options.unit is not None or not has_sequences):
            raise InputError(
                "Waves can't be combined with cell summaries, which don't say how a unit's waves "
                "go together."
            )
        if has_sequences:
            return with_sequences(layout, wave, times, earlier)
        layout = with_later_rows(layout, wave, times, earlier)
    if len(options.factors) > 1:
        layout = _with_crossed_arms(layout)
    if layout.waves is not None and options.endpoint is not None:
        layout = with_endpoint_rows(layout, layout.waves)
    return with_wave_terms(layout)


def read_layout(layout: TrialLayout) -> tuple[Trial, list[GroupingFactor], list[Note]]:
    """As `read_design`, with the waves, and with weights or imputations for those who left."""
    formula, frame, options = layout.formula, layout.frame, layout.options
    trial, factors, notes = read_design(
        formula,
        frame,
        options,
        factorial=layout.factorial,
        missed=layout.missed,
        sequences=layout.sequences,
    )
    notes = [*layout.notes, *notes]
    if layout.waves is not None:
        trial = replace(trial, waves=layout.waves)
        if options.follows_design and layout.sequences is None and layout.every_wave is None:
            trial = replace(trial, follow_up=follow_up_weights(trial, layout.waves, formula, frame))
    if options.endpoint is not None or options.dropout is not None:
        every_wave = trial if layout.every_wave is None else read_layout(layout.every_wave)[0]
        trial = with_dropout(layout, trial, every_wave)
    if trial.completed is not None and trial.is_imputed:
        lost = trial.count_units(trial.kept & trial.as_observed().lost)
        notes.append(imputed(assumption=trial.completed.assumption, units=lost))
    return trial, factors, notes


def _with_crossed_arms(layout: TrialLayout) -> TrialLayout:
    frame = layout.frame
    factorial = Factorial.of(frame, layout.options.factors, layout.options.control)
    name = arms_column(frame)
    arms = factorial.arms_of(frame, name)
    factorial.check(arms)
    takeup = layout.options.takeup
    if takeup is not None:
        offered = (
            next(iter(takeup))
            if isinstance(takeup, Mapping)
            else offered_factor(frame, takeup, factorial, arms)
        )
        factorial = replace(factorial, offered=offered)
    return replace(
        layout,
        formula=factorial.in_formula(layout.formula, name),
        frame=with_arms(frame, arms),
        options=replace(layout.options, treatment=name, takeup=layout.options.takeup_column),
        factorial=factorial,
    )
