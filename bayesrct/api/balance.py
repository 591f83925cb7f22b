"""The arms side by side: `balance`, before the treatment, and `wave_means`, over time."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from bayesrct.core.errors import InputError
from bayesrct.core.headings import variables_among
from bayesrct.core.keywords import checks_keywords, keywords_for
from bayesrct.core.notes import Note
from bayesrct.core.table import Table, labels_of
from bayesrct.data.baseline import baseline_rows, covariate_columns, listed_variables
from bayesrct.data.covariates import read_outcome
from bayesrct.data.formula import parse_formula
from bayesrct.data.frame import as_frame, column, label_positions, read_labels, unused_name
from bayesrct.data.sequences import changes_arm
from bayesrct.data.templates import formula_for
from bayesrct.data.terms import Formula
from bayesrct.data.trial import Trial
from bayesrct.data.waves import read_times
from bayesrct.design_based.randomisation.balance import Balance, spread
from bayesrct.design_based.randomisation.p_values import redraw_p_values
from bayesrct.design_based.randomisation.redraws import (
    RandomisedUnits,
    block_names,
    describe_redraws,
    redraw_generator,
    why_not_redrawn,
)
from bayesrct.design_based.randomisation.statistics import Measured, imbalance_statistics
from bayesrct.distributions.arguments import finite
from bayesrct.models.trial.laying_out import lay_out, read_layout
from bayesrct.models.trial.options import Options
from bayesrct.report import table_notes as wording


@checks_keywords
def balance(
    formula: str,
    data: Any,
    *,
    treatment: str | Sequence[str] = "treat",
    control: object = None,
    cluster: str | None = None,
    strata: str | None = None,
    weights: str | None = None,
    unit: str | None = None,
    time: str | None = None,
    baseline: object = None,
    percentiles: ArrayLike | None = None,
    labels: Mapping[Any, str] | None = None,
    draws: int = 10_000,
    seed: int = 0,
) -> Table:
    """The balance table: each covariate's mean by arm, its difference from the control, and a joint
    test.

    Parameters
    ----------
    formula : str
        The baseline covariates, such as ``"~ age + C(region)"``. For several sites, add
        ``(1 + treat | site)``.
    data : DataFrame
        Every unit that was randomised, or for balance after attrition, those that stayed.
    treatment, control, cluster, strata, weights
        The design, as for `rct.fit`.
    unit, time, baseline
        For long data, as for `rct.fit`. The baseline wave is compared, or without one the first.
    percentiles : list of numbers, optional
        Such as ``[10, 25, 50, 75, 90]``. Adds those of each covariate, with its mean and SD. ``[]``
        adds the last two.
    labels : dict, optional
        What to show for a covariate or an arm, by its name. Those in
        ``data.attrs["variable_labels"]`` are used too.
    draws, seed : int
        The number of assignments that the joint test draws, and their seed.

    Returns
    -------
    Table, with a row for each covariate and for each level of a category
        ``control_mean``, ``treated_mean``: each arm's mean, with strata weighted by their size.
        ``difference``, ``se``, ``p_value``: the design-based estimate. About one in twenty is below
        0.05 by chance.
        ``std_difference``: the difference in SDs. Beyond 0.25, results may depend on how the
        covariate is adjusted for.
        ``n``: the units that have the covariate.
        ``mean``, ``sd``, ``percentile[10]`` and so on: with `percentiles`, of all arms together.
        With several treated arms, each has its own columns, such as ``mean[cash]`` and
        ``difference[cash]``.
        The joint test is in the notes and in ``.attrs["joint_p_value"]``. If it is tiny, the design
        was not as declared, or a covariate was measured after the treatment.

    References
    ----------
    Hansen and Bowers (2008), "Covariate balance in simple, stratified and clustered comparative
    studies".
    Imbens and Rubin (2015), "Causal inference for statistics, social, and biomedical sciences",
    chapter 14.

    Examples
    --------
    >>> firms = rct.datasets.simulate_colombia().firms
    >>> table = rct.balance("~ products_lag1 + C(exports_lag1)", firms, strata="strata")
    >>> table.index.tolist()
    ['products_lag1', 'exports_lag1[0]', 'exports_lag1[1]']
    >>> table.attrs["joint_p_value"] > 0.05
    True
    """
    options = Options(**keywords_for(Options, locals()))
    shown_as = labels_of(data, labels)
    rng = redraw_generator(seed)
    frame = as_frame(data)
    trial, covariates = _read(formula, frame, options)
    arms = [str(label) for label in trial.arms.labels]
    rows = {
        name: _row(Balance.of(name, values, trial), arms) for name, values in covariates.items()
    }
    if percentiles is not None:
        percents = _read_percents(percentiles)
        rows = {
            name: rows[name] | _spread_row(values, trial, percents)
            for name, values in covariates.items()
        }
    joint_p_value, joint_note = _joint_test(covariates, trial, draws, rng)

    table = Table(pd.DataFrame.from_dict(rows, orient="index").rename_axis("covariate"))
    sizes = np.bincount(trial.arms.codes[trial.kept]).tolist()
    names = ["control", "treatment"] if set(arms) in ({"0", "1"}, {"False", "True"}) else arms
    names = [
        shown_as.get(arm, shown_as.get(name, name))
        for arm, name in zip(trial.arms.labels, names, strict=True)
    ]
    notes = [
        wording.arm_sizes(units=dict(zip(names, sizes, strict=True))),
        wording.balance_method(
            cluster=None if trial.cluster is None else trial.cluster.name,
            blocks=block_names(trial),
            weights=weights,
        ),
        *([] if percentiles is None else [wording.spread_columns()]),
        joint_note,
    ]
    table.attrs = {
        "notes": [str(note) for note in notes],
        "labels": shown_as,
        "variables": variables_among(table.columns, frame.columns),
        "beneath": {f"difference{suffix}": [f"se{suffix}"] for suffix in _suffixes(arms)},
        "joint_p_value": joint_p_value,
    }
    return table


@checks_keywords
def wave_means(
    outcome: str,
    data: Any,
    *,
    time: str,
    unit: str | None = None,
    baseline: object = None,
    treatment: str | Sequence[str] = "treat",
    control: object = None,
    cluster: str | None = None,
    strata: str | None = None,
    weights: str | None = None,
    labels: Mapping[Any, str] | None = None,
) -> Table:
    """Each arm's mean outcome at every wave, those before the treatment too.
    `rct.plots.plot_wave_means` draws them.

    Parameters
    ----------
    outcome : str
        A column, or a call on one.
    data : DataFrame
        Long, with a row for each unit at each wave.
    time, unit, baseline, treatment, control, cluster, strata, weights
        The design, as for `rct.fit`. For a trial in several sites, give those as the strata.
    labels : dict, optional
        What to show for the outcome, a wave or an arm, by its name.

    Returns
    -------
    Table, with a row for each wave in order of time
        The columns of `rct.balance`. They describe the units seen at each wave: for effects that
        allow for the baseline and for dropout, use `fit.rct.wave_effects`.

    References
    ----------
    Iacovone, McKenzie and Meager (2025), "Bayesian impact evaluation with informative priors",
    Figure 3 of the working paper.

    Examples
    --------
    >>> firms = rct.datasets.simulate_colombia().firms.reset_index()
    >>> years = {"products_lag1": 2018, "products_2019": 2019, "products_2020": 2020}
    >>> long = firms.rename(columns=years).melt(
    ...     ["firm", "treat"], list(years.values()), "year", "products"
    ... )
    >>> rct.wave_means("products", long, unit="firm", time="year", baseline=2018)["n"].to_dict()
    {2018: 200, 2019: 200, 2020: 200}
    """
    of_waves = Options(**keywords_for(Options, locals()))
    options = replace(of_waves, unit=None, time=None, baseline=None)
    shown_as = labels_of(data, labels)
    frame = as_frame(data)
    measured = unused_name(frame, "measured")
    formula = parse_formula(formula_for(outcome, "1", frame), frame)
    frame = frame.assign(**{measured: read_outcome(formula.outcome, frame)})
    wave, times, earlier = read_times(frame, time, baseline)
    factors = [str(column(frame, name, "treatment=").name) for name in options.factors]
    # A unit's arm may be written in any wave, and a baseline often codes everyone as untreated.
    units = None if unit is None else _baseline_wave(frame, formula, of_waves, factors)

    found = {}
    for at, label in enumerate(wave.labels):
        rows = frame[wave.codes == at]
        if rows[measured].isna().all():
            continue
        if units is not None:
            own = read_labels(column(rows, str(unit)))
            positions = label_positions(own.labels, among=units.index.to_numpy())[own.codes]
            rows = units.iloc[positions].assign(**{measured: rows[measured].to_numpy()})
        trial, values = _read(f"~ `{measured}`", rows.rename_axis(None), options)
        arms = [str(arm) for arm in trial.arms.labels]
        found[at] = _row(Balance.of(f"{outcome} at {label}", values[measured], trial), arms)
    if not found:
        raise InputError(f"The outcome {outcome!r} is missing in every row.")

    table = Table(list(found.values()), index=pd.Index(wave.labels[list(found)], name=wave.name))
    note = wording.means_by_wave(
        outcome=shown_as.get(outcome, outcome), cluster=cluster, blocks=block_names(trial)
    )
    table.attrs = {
        "notes": [str(note)],
        "labels": shown_as,
        "variables": variables_among(table.columns, frame.columns),
        "beneath": {f"difference{suffix}": [f"se{suffix}"] for suffix in _suffixes(arms)},
        "outcome": outcome,
        "arms": arms,
        "times": dict(zip(pd.Index(wave.labels), times.tolist(), strict=True)),
        "baseline_time": times[earlier - 1].item() if earlier else None,
    }
    return table


def _read_percents(percentiles: ArrayLike) -> np.ndarray:
    percents = np.ravel(finite(percentiles, "percentiles") if np.size(percentiles) else [])
    if ((percents < 0) | (percents > 100)).any() or (len(percents) and 0 < percents.max() < 1):
        raise InputError(
            f"Give percentiles= from 0 to 100, such as [25, 50, 75]; got {percentiles!r}."
        )
    return percents


def _spread_row(values: np.ndarray, trial: Trial, percents: np.ndarray) -> dict[str, float]:
    mean, sd, found = spread(values, trial.sampled, percents)
    return {"mean": mean, "sd": sd} | {
        f"percentile[{at:g}]": one for at, one in zip(percents, found, strict=True)
    }


def _read(text: str, frame: pd.DataFrame, options: Options) -> tuple[Trial, dict[str, np.ndarray]]:
    """The trial of everyone who was randomised, and each covariate in its rows."""
    factors = [str(column(frame, name, "treatment=").name) for name in options.factors]
    # A trial is read with an outcome, so it is given one that every row has.
    outcome = unused_name(frame, "randomised")
    with_outcome = (
        f"{outcome} ~ {' + '.join(f'`{name}`' for name in factors)} + {_right_side(text, factors)}"
    )
    formula = parse_formula(with_outcome, frame.assign(**{outcome: 0.0}))
    variables = listed_variables(formula.terms, factors)
    if options.time is not None:
        frame = _baseline_wave(frame, formula, options, factors)
        options = replace(options, unit=None, time=None, baseline=None)

    layout = lay_out(with_outcome, frame.assign(**{outcome: 0.0}), options)
    # A fit takes a category in which the arms differ as the strata. Here that difference is what is
    # to be shown.
    of_arms = tuple(
        term for term in layout.formula.terms if [one.name for one in term] == [layout.treatment]
    )
    trial, _, _ = read_layout(replace(layout, formula=replace(layout.formula, terms=of_arms)))
    return trial.analysed, covariate_columns(variables, layout.frame[trial.kept])


def _right_side(text: str, factors: list[str]) -> str:
    if not isinstance(text, str):
        raise InputError(
            f"Give the covariates as a formula, such as '~ age + C(region)'; got {text!r}."
        )
    left, tilde, right = text.partition("~")
    if tilde and left.strip(" `") not in ("", *factors):
        raise InputError(
            f"A balance table has no outcome. Start the formula with '~', and if {left.strip()!r} "
            "is the column of random assignment, name it with treatment=."
        )
    return (right if tilde else left).strip() or "1"


def _baseline_wave(
    frame: pd.DataFrame, formula: Formula, options: Options, factors: list[str]
) -> pd.DataFrame:
    declared = [
        str(column(frame, name).name)
        for name in (options.cluster, options.strata, options.weights)
        if name
    ]
    wave, _, earlier = read_times(frame, str(options.time), options.baseline)
    randomised = read_labels(column(frame, str(options.cluster or options.unit)))
    arms = (read_labels(column(frame, name)) for name in factors)
    if any(changes_arm(randomised, wave, one, wave.codes >= earlier) for one in arms):
        raise InputError(
            f"The treatment changes over {wave.name!r}, as in a rollout or a crossover, so a unit "
            "has no one arm. Make a column of each one's sequence, such as its first treated "
            "period, and give that as treatment=."
        )
    grouping = [name for group in formula.groups for name in group.by]
    return baseline_rows(
        frame,
        unit=options.unit,
        time=str(options.time),
        baseline=options.baseline,
        design={*factors, *declared, *grouping},
        covariates=formula.columns - {formula.outcome.name},
    )


def _joint_test(
    covariates: dict[str, np.ndarray], trial: Trial, draws: int, rng: np.random.Generator
) -> tuple[float, Note]:
    refusal = why_not_redrawn(trial)
    if refusal:
        return np.nan, wording.not_redrawn(what="joint test", reason=refusal)
    units = RandomisedUnits.of(trial)
    units.check_redraws(draws, keyword="draws", columns=len(covariates) * len(trial.arms))
    measured = [Measured.unadjusted(values, trial.sampled) for values in covariates.values()]
    p_value = float(redraw_p_values(imbalance_statistics(measured, units, redraws=draws, rng=rng)))
    text = wording.joint_balance(p_value=p_value, redraws=int(draws), how=describe_redraws(trial))
    return p_value, text


def _suffixes(arms: list[str]) -> list[str]:
    """What each treated arm adds to the names of its columns."""
    return [""] if len(arms) == 2 else [f"[{arm}]" for arm in arms[1:]]


def _row(found: Balance, arms: list[str]) -> dict[str, float]:
    row = {"control_mean": found.means[0]}
    for suffix, mean in zip(_suffixes(arms), found.means[1:], strict=True):
        row[f"mean{suffix}" if suffix else "treated_mean"] = mean
    for at, suffix in enumerate(_suffixes(arms)):
        row[f"difference{suffix}"] = found.difference[at]
        row[f"se{suffix}"] = found.se[at]
        row[f"std_difference{suffix}"] = found.std_difference[at]
        row[f"p_value{suffix}"] = found.p_value[at]
    return row | {"n": found.n}
