"""The summary's rows and notes on take-up, factors, attrition and waves."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from bayesrct.core.notes import Note
from bayesrct.core.notes import as_run as wording
from bayesrct.design_based.attrition import differences_in_loss, shares_lost
from bayesrct.estimands.contrasts import factor_effects
from bayesrct.estimands.intervals import estimate_columns
from bayesrct.models.design.as_written import written_contrasts
from bayesrct.models.design.benchmark import contrast_estimates
from bayesrct.models.sample import Sample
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
    if fit.spec.takeup is None:
        return
    ols = estimate_columns(fit.spec.takeup.two_stage, prob)
    for at, (variable, name) in enumerate({"takeup": "take-up", "complier_effect": "complier effect"}.items()):
        for row, columns in zip(rows_of(name, fit.posterior[variable]), ols[..., at].T, strict=True):
            yield replace(row, ols=columns)
    for variable, name in _OF_SITES.items():
        if variable in fit.posterior:
            yield from rows_of(name, fit.posterior[variable])


def factor_rows(fit: Fit, prob: float) -> Iterator[Row]:
    """A factorial's main effects and interactions."""
    trial = fit.spec.trial
    if trial is None or trial.factorial is None:
        return
    contrasts = trial.factorial.contrasts()
    estimate = written_contrasts if fit.spec.design is None else contrast_estimates
    ols = estimate_columns(estimate(Sample.of(fit.spec), contrasts.to_numpy()), prob)
    draws = factor_effects(fit)
    main_effects = sum(len(factor) - 1 for factor in trial.factorial.factors)
    for at, name in enumerate(contrasts.index):
        kind = "main effect" if at < main_effects else "interaction"
        yield Row(name=f"{kind}[{name}]", draws=draws.isel(factor=at).to_numpy(), ols=ols[:, at])


def takeup_notes(fit: Fit) -> Iterator[Note]:
    """What the compliers' effect rests on."""
    spec = fit.spec
    if spec.takeup is None or spec.trial is None or spec.trial.takeup is None:
        return
    unknown = spec.counts @ np.isnan(spec.trial.takeup[spec.trial.kept])
    yield wording.compliers(column=spec.takeup.column, unknown=int(unknown))
    first_stage = spec.takeup.two_stage
    f_statistic = np.min((first_stage.value[:, 0] / np.maximum(first_stage.se[:, 0], 1e-12)) ** 2)
    if f_statistic < _WEAK_F:
        yield wording.weak_takeup(f_statistic=float(f_statistic))


def attrition_notes(fit: Fit, prob: float) -> Iterator[Note]:
    """The shares lost, whenever any unit is."""
    trial = fit.spec.trial
    if trial is None:
        return
    unplaced = trial.unplaced()
    if unplaced is None and not (trial.lost & trial.of_all_randomised().kept).any():
        return
    shares = dict(zip(map(str, trial.arms.labels), shares_lost(trial).tolist(), strict=True))
    if unplaced is not None:
        yield wording.attrition_not_compared(shares=shares, column=unplaced[0], rows=int(unplaced[1].sum()))
        return
    found = differences_in_loss(trial)
    differences = np.column_stack([found.value, *found.interval(prob)])[1:]
    yield wording.attrition(shares=shares, differences=differences.tolist())


def wave_notes(fit: Fit) -> Iterator[Note]:
    """Which waves count, and for whom."""
    trial = fit.spec.trial
    if trial is None or trial.waves is None:
        return
    waves = trial.waves.take(trial.kept)
    followed = None if waves.unit is None else len(waves.unit)
    has_missed_waves = followed is not None and len(fit.spec.y) < followed * len(waves.wave)
    yield wording.waves(
        waves=[str(label) for label in waves.wave.labels],
        has_baseline=waves.baseline is not None,
        followed=followed,
        is_weighted=has_missed_waves and trial.follow_up is not None,
    )
