"""From a formula and a frame to a `Specification`. Every refusal comes before any sampling."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bayesrct.core.errors import InputError, listing
from bayesrct.core.notes import Note, note
from bayesrct.data.column import Column
from bayesrct.data.covariates import Covariates
from bayesrct.data.frame import as_frame
from bayesrct.data.terms import Formula, Variable
from bayesrct.data.trial import Trial
from bayesrct.design_based.analysis.as_written import residual_squares
from bayesrct.design_based.analysis.over_time import with_adjusted_earlier_outcomes
from bayesrct.design_based.analysis.sample import Sample
from bayesrct.design_based.estimates import Estimates
from bayesrct.families import get_family
from bayesrct.families.baseline import BaselineFamily
from bayesrct.models.columns import ColumnSet, dropped_columns
from bayesrct.models.scales import residual_scales, ridge_scales, sd_of_effects
from bayesrct.models.specification import DesignSpecification, TrialSpecification
from bayesrct.models.terms import GroupTerm, Product, Scale, Sites
from bayesrct.models.trial.consequences import refuse_covariates_of_treated, refuse_own_interactions
from bayesrct.models.trial.frequentist import estimate_as_written, estimate_by_design
from bayesrct.models.trial.group_terms import group_terms, varying_term
from bayesrct.models.trial.lasso import choose_covariates
from bayesrct.models.trial.laying_out import lay_out, read_layout
from bayesrct.models.trial.layout import TrialLayout
from bayesrct.models.trial.options import Options
from bayesrct.models.trial.outcome import (
    baseline_scale,
    check_outcome,
    read_formula,
    with_unit_outcomes,
)
from bayesrct.models.trial.reading import read_design
from bayesrct.models.trial.roles import GroupingFactor
from bayesrct.models.trial.sigma import read_sigma_by


def specify(text: str, data: Any, options: Options) -> TrialSpecification:
    """Check the trial, turn it into arrays, and run its regression. Priors come later."""
    if options.needs_layout:
        return specify_layout(lay_out(text, data, options))
    frame = as_frame(data)
    formula = read_formula(text, frame, options.family)
    return _specify(formula, frame, options, *read_design(formula, frame, options))


def specify_layout(layout: TrialLayout) -> TrialSpecification:
    """The same, for long data or a factorial."""
    return _specify(layout.formula, layout.frame, layout.options, *read_layout(layout))


def plain_sample(formula: Formula, frame: pd.DataFrame, options: Options) -> Sample:
    """The rows and columns alone, of a trial that needs no layout and has no lasso."""
    trial, factors, _ = read_design(formula, frame, options)
    rows = frame if trial.kept.all() else frame[trial.kept]
    return _read_terms(formula, rows, trial, factors)[0]


def _read_terms(
    formula: Formula,
    rows: pd.DataFrame,
    trial: Trial,
    factors: list[GroupingFactor],
    unchosen: Sequence[Variable] = (),
) -> tuple[Sample, ColumnSet, list[GroupTerm], list[Note]]:
    """The sample, with the columns that all groups share and the terms that vary by group."""
    analysed = trial.analysed
    chosen = {name: one for name, one in trial.covariates.items() if name in formula.columns}
    trial = replace(trial, covariates=chosen)
    covariates = Covariates(rows, analysed.counts * analysed.analysis_weights, analysed.site)
    covariates.keep_for_questions(unchosen)
    # The columns whose coefficients all groups share, and then the terms such as (1|strata).
    common = ColumnSet(analysed.arms, covariates)
    common.add_terms([(), *formula.terms], centred=True)
    refuse_own_interactions(common)
    refuse_covariates_of_treated(common, analysed.counts, analysed)
    varying = [varying_term(factor, trial.kept, analysed.arms, covariates) for factor in factors]
    columns, x, notes = _finish_columns(common, analysed)
    covariates.finish()
    by_site = next((one for one in varying if one.role == "site"), None)
    sample = Sample(
        trial=trial,
        y=analysed.outcome,
        within=analysed.within,
        columns=columns,
        x=x,
        site_columns=() if by_site is None else by_site.columns,
        z=np.empty((len(x), 0)) if by_site is None else by_site.z,
    )
    return sample, common, varying, notes


def _specify(
    formula: Formula,
    frame: pd.DataFrame,
    options: Options,
    trial: Trial,
    factors: list[GroupingFactor],
    design_notes: list[Note],
) -> TrialSpecification:
    family = get_family(options.family)
    rows = frame if trial.kept.all() else frame[trial.kept]
    check_outcome(formula.outcome.name, trial.analysed.outcome, trial.analysed.within, family.name)
    unchosen: list[Variable] = []
    of_lasso: list[Note] = []
    if formula.lassos:
        formula, unchosen, of_lasso = choose_covariates(formula, rows, trial)
    sample, common, varying, notes = _read_terms(formula, rows, trial, factors, unchosen)
    covariates, columns, x = common.covariates, sample.columns, sample.x

    if trial.sequences is not None:
        sample = with_adjusted_earlier_outcomes(sample)

    # Ratings and survival times first need a number for each unit, to be averaged.
    recorded = None
    baseline = []
    if isinstance(family, BaselineFamily):
        recorded = family.read(formula.outcome, frame).take(trial.kept)
        recorded = family.with_horizon(recorded, sample.arms, options.horizon)
        sample = with_unit_outcomes(sample, family, recorded)
        baseline.append(baseline_scale(family, recorded))
        notes += family.reading_notes(recorded, sample.randomised())

    # A default fit needs the model as written too, for any later question about rows.
    sigma_by = read_sigma_by(rows, options, sample)
    scales: list[Scale] = []
    residual = Product.empty(len(x))
    if family.has_sigma:
        squares, df = residual_squares(sample)
        if family.is_linear:
            _refuse_exact_fit(formula.outcome.name, sample, squares.sum(), df.sum())
        scales, residual = residual_scales(sigma_by, sample, squares, df)

    # The estimates: the summary's `ols` columns, each site's `own`, and a default fit's data.
    found = None
    if options.follows_design:
        found = estimate_by_design(sample, options.family, options.takeup_column)
        benchmark, own = found.benchmark, found.own
    else:
        benchmark, own = estimate_as_written(sample)

    sd_by_arm = not family.has_sigma or any(factor is sample.arms for factor in sigma_by)
    groups, group_scales = group_terms(
        varying, sample, own, is_linear=family.is_linear, by_arm=sd_by_arm
    )
    scales += group_scales
    scales += ridge_scales(common.ridge_scales, columns, sample.sd, _typical_effect(sample, own))
    spec = TrialSpecification(
        formula=formula.text,
        family=options.family,
        outcome=formula.outcome.name,
        outcome_sd=sample.as_observed().sd,
        y=sample.y,
        columns=columns,
        x=x,
        groups=tuple(groups),
        scales=(*scales, *baseline),
        residual=residual,
        ols=benchmark,
        notes=(*of_lasso, *notes, *design_notes),
        sites=None if own is None else _sites(groups, sample, own),
        categories=tuple(covariates.categories.values()),
        transformed=covariates.transformed,
        trial=sample.trial,
        encoder=covariates.encoder,
        recorded=recorded,
    )
    return spec if found is None else DesignSpecification.of(spec, found.design, found.takeup)


def _finish_columns(
    common: ColumnSet, analysed: Trial
) -> tuple[tuple[Column, ...], np.ndarray, list[Note]]:
    """Add an indicator for each covariate that was filled in, and keep the columns that
    the data can tell apart.
    """
    covariates = common.covariates
    common.add(covariates.indicator_matrix(), moderates=False)
    columns, x, dropped = common.identified()
    notes = []
    if covariates.missing:
        missing = {name: analysed.count_units(rows) for name, rows in covariates.missing.items()}
        notes.append(filled_covariates(missing=missing))
    notes += common.notes
    for terms, arm, rows in common.uncompared:
        notes.append(subgroups_without_arm(terms=terms, units=analysed.count_units(rows), arm=arm))
    dropped = [name for name in dropped if not name.endswith(" (missing)")]
    if dropped:
        notes.append(dropped_columns(columns=dropped))
    return columns, x, notes


def _refuse_exact_fit(outcome: str, sample: Sample, squares: float, df: float) -> None:
    if df > 0.5 and squares < 1e-18 * sample.size.sum() * sample.sd**2:
        raise InputError(
            f"The terms reproduce the outcome {outcome!r} exactly. Is one of them a copy of it?"
        )


def _typical_effect(sample: Sample, own: Estimates | None) -> float:
    """How much effects vary: between the sites, or else by half the outcome's SD."""
    between_sites = 0.0
    if own is not None:
        between_sites = sd_of_effects(own.value[:, 1:].ravel(), own.se[:, 1:].ravel())
    return between_sites or sample.sd / 2


def _sites(groups: list[GroupTerm], sample: Sample, own: Estimates) -> Sites:
    term = next(term for term in groups if term.role == "site")
    return Sites(
        x=term.group.means(sample.x, sample.mass),
        z=term.group.means(term.z, sample.mass),
        average_z=np.array(
            [1.0 if one.role in ("intercept", "effect") else one.mean for one in term.columns]
        ),
        own=own,
    )


@note
def filled_covariates(*, missing: dict[str, int]) -> str:
    counts = ", ".join(f"{name} ({count:,})" for name, count in missing.items())
    return (
        "Units with a missing covariate are kept, with the value imputed and a missingness "
        f"indicator: {counts}."
    )


@note
def subgroups_without_arm(*, terms: list[str], units: float, arm: object) -> str:
    return (
        f"Under {listing(terms)}, {units:,.0f} units are in subgroups that lack the control or "
        f"the arm {listing([arm])}. They are taken to have the average effect of the others."
    )
