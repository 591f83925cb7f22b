"""Add to the formula and the frame what the user's declarations imply."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from bayesrct.core.errors import InputError
from bayesrct.data.factorial import Factorial, arms_column
from bayesrct.data.frame import as_frame
from bayesrct.data.takeup import offered_factor
from bayesrct.data.waves import read_times
from bayesrct.models.trial.declared import Declared, Options, refuse_combinations, with_arms
from bayesrct.models.trial.long_data import (
    treatment_changes,
    with_endpoint_rows,
    with_later_rows,
    with_sequences,
    with_wave_terms,
)
from bayesrct.models.trial.outcome import check_family_options, read_formula


def declare(text: str, data: Any, options: Options) -> Declared:
    """Check the declarations against each other, and add to the formula and the frame
    what they imply.
    """
    check_family_options(
        options.family,
        horizon=options.horizon,
        has_waves=options.time is not None,
        likelihood=options.likelihood,
    )
    refuse_combinations(options)
    frame = as_frame(data)
    # The formula may name the baseline, as in `treat * y_baseline`, before that column is made.
    awaited = [] if options.baseline is None else re.findall(r"[\w.]+_baseline\b", str(text))
    placeholders = {name: np.nan for name in awaited if name not in frame.columns}
    formula = read_formula(text, frame.assign(**placeholders), options.family)
    declared = Declared(formula=formula, frame=frame, options=options, treatment=options.factors[0])
    if options.time is not None:
        wave, times, earlier = read_times(frame, options.time, options.baseline)
        has_sequences = treatment_changes(declared, wave, earlier)
        if options.n is not None and (options.unit is not None or not has_sequences):
            raise InputError(
                "Waves can't be combined with cell summaries, which don't say how a unit's waves "
                "go together."
            )
        if has_sequences:
            return with_sequences(declared, wave, times, earlier)
        declared = with_later_rows(declared, wave, times, earlier)
    if len(options.factors) > 1:
        declared = _with_crossed_arms(declared)
    if declared.waves is None:
        return declared
    if options.endpoint is not None:
        declared = with_endpoint_rows(declared, declared.waves)
    return with_wave_terms(declared)


def _with_crossed_arms(declared: Declared) -> Declared:
    frame = declared.frame
    factorial = Factorial.of(frame, declared.options.factors, declared.options.control)
    name = arms_column(frame)
    arms = factorial.arms_of(frame, name)
    factorial.check(arms)
    takeup = declared.options.takeup
    if takeup is not None:
        offered = (
            next(iter(takeup))
            if isinstance(takeup, Mapping)
            else offered_factor(frame, takeup, factorial, arms)
        )
        factorial = replace(factorial, offered=offered)
    return replace(
        declared,
        formula=factorial.in_formula(declared.formula, name),
        frame=with_arms(frame, arms),
        treatment=name,
        factorial=factorial,
    )
