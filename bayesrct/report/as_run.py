"""The summary's rows and notes on take-up, factors, attrition and waves."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from bayesrct.core.errors import listing
from bayesrct.core.notes import Note, note
from bayesrct.data.factorial import Factorial
from bayesrct.data.trial import Trial
from bayesrct.data.waves import Waves
from bayesrct.design_based.analysis.as_written import written_contrasts
from bayesrct.design_based.analysis.benchmark import contrast_estimates
from bayesrct.design_based.attrition.losses import differences_in_loss, shares_lost
from bayesrct.design_based.estimates import Estimates
from bayesrct.estimands.contrasts import factor_effects
from bayesrct.estimands.intervals import estimate_columns
from bayesrct.estimands.over_time import carry_over
from bayesrct.models.specification import DesignSpecification
from bayesrct.posterior.fit import Fit
from bayesrct.report.rows import Row, rows_of

# Staiger and Stock's (1997) rule of thumb. It decides only whether there is a note.
_WEAK_F = 10
_OF_SITES = {
    "complier_effect_site_sd": "site SD of complier effect",
    "new_site_complier_effect": "new site complier effect",
}


def takeup_rows(fit: Fit, prob: float) -> Iterator[Row]:
    """Take-up and the compliers' effect, beside the first stage and two-stage least squares."""
    ols = estimate_columns(_two_stage(fit.spec.as_design()), prob)
    for at, (variable, name) in enumerate(
        {"takeup": "take-up", "complier_effect": "complier effect"}.items()
    ):
        for row, columns in zip(
            rows_of(name, fit.posterior[variable]), ols[..., at].T, strict=True
        ):
            yield replace(row, ols=columns)
    for variable, name in _OF_SITES.items():
        if variable in fit.posterior:
            yield from rows_of(name, fit.posterior[variable])


def _two_stage(spec: DesignSpecification) -> Estimates:
    """Of the arms that offer the treatment."""
    return spec.require_takeup().two_stage.take(np.array(list(spec.trial.offers)) - 1)


def factor_rows(fit: Fit, factorial: Factorial, prob: float) -> Iterator[Row]:
    """A factorial's main effects and interactions."""
    contrasts = factorial.contrasts()
    estimate = (
        contrast_estimates if isinstance(fit.spec, DesignSpecification) else written_contrasts
    )
    ols = estimate_columns(estimate(fit.spec.sample, contrasts.to_numpy()), prob)
    draws = factor_effects(fit)
    main_effects = sum(len(factor) - 1 for factor in factorial.factors)
    for at, name in enumerate(contrasts.index):
        kind = "main effect" if at < main_effects else "interaction"
        yield Row(name=f"{kind}[{name}]", draws=draws.isel(factor=at).to_numpy(), ols=ols[:, at])


def units_note(trial: Trial) -> Note:
    """How many units were analysed, and how many were left out."""
    return units_analysed(
        units=float(trial.units_analysed), treatment=trial.arms.name, left_out=trial.left_out()
    )


def takeup_notes(spec: DesignSpecification, received: np.ndarray) -> Iterator[Note]:
    """What the compliers' effect rests on."""
    unknown = spec.trial.count_units(spec.trial.kept & np.isnan(received))
    factor = None if spec.trial.factorial is None else spec.trial.factorial.offered
    yield complier_assumptions(column=spec.require_takeup().column, unknown=unknown, factor=factor)
    first_stage = _two_stage(spec)
    f_statistic = np.min((first_stage.value[:, 0] / np.maximum(first_stage.se[:, 0], 1e-12)) ** 2)
    if f_statistic < _WEAK_F:
        yield weak_takeup(f_statistic=float(f_statistic))


def attrition_notes(trial: Trial, prob: float) -> Iterator[Note]:
    """The shares lost, whenever any unit is."""
    if trial.sequences is not None:
        if trial.lost.any():
            yield missing_over_time(rows=int(trial.lost.sum()))
        return
    trial = trial.as_observed()
    if trial.lost_without_size.any():
        yield attrition_not_counted(rows=int(trial.lost_without_size.sum()))
        return
    unplaced = trial.unplaced()
    if unplaced is None and not (trial.lost & trial.of_all_randomised().kept).any():
        return
    waves = (
        {}
        if trial.waves is None
        else {str(label): at for at, label in enumerate(trial.waves.wave.labels)}
    )
    by_wave = [trial]
    if trial.waves is not None:
        by_wave = [_in_rows(trial, trial.waves.wave.codes == at) for at in waves.values()]
    lost = np.column_stack([shares_lost(one) for one in by_wave])
    shares = dict(zip(map(str, trial.arms.labels), lost.tolist(), strict=True))
    if unplaced is not None:
        column, rows = unplaced
        yield attrition_not_compared(
            shares=shares, waves=list(waves), column=column, rows=int(rows.sum())
        )
        return
    found = differences_in_loss(by_wave[-1])
    differences = np.column_stack([found.value, *found.interval(prob)])[1:]
    yield attrition_by_arm(shares=shares, waves=list(waves), differences=differences.tolist())


def _in_rows(trial: Trial, rows: np.ndarray) -> Trial:
    """The trial in which only the `rows` of one wave count as assigned."""
    arms = replace(trial.arms, codes=np.where(rows, trial.arms.codes, -1))
    return replace(trial, arms=arms, kept=trial.kept & rows, waves=None)


def wave_notes(fit: Fit, waves: Waves, prob: float) -> Iterator[Note]:
    """Which waves count, and for whom."""
    trial = fit.spec.as_trial().trial
    if trial.sequences is not None:
        if not trial.sequences.is_rollout:
            found = (
                carry_over(fit, prob)[["estimate", "lower", "upper"]]
                .to_dataarray()
                .to_numpy()
                .reshape(3, -1)
            )
            yield carried_over(
                arms=list(map(str, fit.spec.effect_labels)), estimates=found.T.tolist()
            )
        return
    if any(note.kind == "at_endpoint" for note in fit.spec.notes):
        return
    waves = waves.take(trial.kept)
    followed = None if waves.unit is None else len(waves.unit)
    has_missed_waves = followed is not None and len(fit.spec.y) < followed * len(waves.wave)
    yield outcomes_by_wave(
        waves=[str(label) for label in waves.wave.labels],
        has_baseline=waves.baseline is not None,
        outcomes=int(trial.as_observed().kept.sum()),
        followed=followed,
        is_weighted=has_missed_waves and trial.follow_up is not None,
    )


@note
def complier_assumptions(*, column: str, unknown: int, factor: str | None) -> str:
    assigned = "assignment" if factor is None else f"the factor {factor!r}"
    text = (
        f"Take-up is read from {column!r}. The complier effect assumes that {assigned} acts only "
        "through take-up, and its OLS columns are two-stage least squares."
    )
    if unknown:
        text += (
            f" Take-up is missing for {unknown:,} units, who are taken to be like the rest of "
            "their arm."
        )
    return text


@note
def weak_takeup(*, f_statistic: float) -> str:
    return (
        f"TAKE-UP IS WEAK (first-stage F = {f_statistic:.1f}). The complier effect's interval "
        "allows for that, and the 2SLS interval does not. Read its interval and probabilities, "
        "since its mean and SD follow its long tails."
    )


@note
def attrition_by_arm(
    *, shares: dict[str, list[float]], waves: list[str], differences: list[list[float]]
) -> str:
    """Each of `differences` is a treated arm's share less the control's, with the ends
    of its interval.
    """
    gaps = ", ".join(
        f"{100 * value:.1f} ({100 * lower:.1f} to {100 * upper:.1f})"
        for value, lower, upper in differences
    )
    when = " at the last wave" if len(waves) > 1 else ""
    return (
        f"{_shares_lost(shares, waves)}. The difference from the control{when} is {gaps} "
        "percentage points. See attrition(), bounds() and tipping_point()."
    )


@note
def attrition_not_compared(
    *, shares: dict[str, list[float]], waves: list[str], column: str, rows: int
) -> str:
    return (
        f"{_shares_lost(shares, waves)}. THE ARMS' LOSSES CAN'T BE COMPARED, since {rows:,} rows "
        f"without an outcome lack {column!r}. Fill it in for attrition() and bounds()."
    )


@note
def attrition_not_counted(*, rows: int) -> str:
    return f"Attrition is unknown, since {rows:,} rows have neither an outcome nor a size."


def _shares_lost(shares: dict[str, list[float]], waves: list[str]) -> str:
    """Each arm has a share for each wave, or just one."""
    by_arm = [
        f"{', '.join(f'{share:.1%}' for share in own)} of arm {arm}" for arm, own in shares.items()
    ]
    if len(waves) > 1:
        return f"Attrition at the waves {', '.join(waves)}: {'; '.join(by_arm)}"
    return f"Attrition: {', '.join(by_arm)}"


@note
def outcomes_by_wave(
    *, waves: list[str], has_baseline: bool, outcomes: int, followed: int | None, is_weighted: bool
) -> str:
    text = f"There are {outcomes:,} outcomes at the waves {listing(waves)}"
    if has_baseline:
        text += ", with the baseline as a covariate."
    else:
        text += ". ALL COUNT AS AFTER THE TREATMENT. If one came before it, name it with baseline=."
    if followed is None:
        text += " Without unit=, each row counts as a different unit."
    elif is_weighted:
        text += (
            f" Those seen at each wave are weighted for dropout, to stand for all {followed:,} "
            "units followed up."
        )
    return text


@note
def units_analysed(*, units: float, treatment: str, left_out: dict[str, int]) -> str:
    """`left_out` has a count for each arm, one for the rows that lack something else,
    and any of weight zero.
    """
    counts = dict(left_out)
    weightless = counts.pop("weight of zero", 0)
    text = f"{units:,.0f} units."
    if any(counts.values()):
        *by_arm, (reason, others) = counts.items()
        lost = ", ".join(f"{arm}: {count:,}" for arm, count in by_arm)
        text += f" Left out for a missing outcome, by {treatment} ({lost})."
        if others:
            text += f" Left out with {reason}: {others:,}."
    if weightless:
        text += f" Left out for a weight of zero: {weightless:,}."
    return text if any(left_out.values()) else f"{text} None left out."


@note
def carried_over(*, arms: list[str], estimates: list[list[float]]) -> str:
    """Each of `estimates` has the ends of its interval."""
    by_arm = [
        f"{value:.3g} ({lower:.3g} to {upper:.3g}) for arm {arm}"
        for arm, (value, lower, upper) in zip(arms, estimates, strict=True)
    ]
    return (
        "The effect assumes no carry-over into the next period, which is estimated at "
        f"{', '.join(by_arm)}."
    )


@note
def missing_over_time(*, rows: int) -> str:
    return (
        f"In the periods analysed, {rows:,} rows have no outcome. They are left out, as if "
        "missing at random."
    )
