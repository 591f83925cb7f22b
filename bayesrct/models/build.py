"""From a formula, a frame and the declared design to a `Specification`. Every refusal comes before any sampling."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from bayesrct.data.covariates import Covariates
from bayesrct.data.frame import Grouping, as_frame, column, read_labels
from bayesrct.data.terms import COUNT_PAIRS, Formula, term_name
from bayesrct.data.trial import check_labelled, read_trial
from bayesrct.design_based.regression import Regression
from bayesrct.errors import InputError, listing
from bayesrct.families import get_family
from bayesrct.models.as_written import written_benchmark, written_regression, written_site_estimates
from bayesrct.models.columns import ColumnSet, split_treatment
from bayesrct.models.curvature import curvature
from bayesrct.models.design_benchmark import design_benchmark, own_estimates
from bayesrct.models.design_estimates import Analysis, stack_estimates
from bayesrct.models.exposure import at_common_exposure
from bayesrct.models.outcome import check_outcome, read_cells, read_formula, trials_as_cells
from bayesrct.models.roles import Factor, implied_strata_notes, read_factors
from bayesrct.models.sample import Sample
from bayesrct.models.scales import effect_spread, group_scales, residual_scales, ridge_scales
from bayesrct.models.specification import (
    Benchmark,
    Column,
    DesignEstimates,
    Estimates,
    GroupTerm,
    Product,
    Scale,
    Sites,
    Specification,
)


@dataclass(frozen=True)
class Options:
    """What the user declares beside the formula; `Model` documents each."""

    treatment: str = "treat"
    control: object = None
    cluster: str | None = None
    strata: str | None = None
    sigma_by: Sequence[str] | None = None
    family: str = "gaussian"
    n: str | None = None
    sd: str | None = None
    adjust_shares: bool = True


def specify(text: str, data: Any, options: Options) -> Specification:
    """Check the trial and turn it into arrays."""
    frame = as_frame(data)
    formula = read_formula(text, frame, options.family)
    cells = options.n is not None or formula.outcome.function in COUNT_PAIRS
    trial = read_trial(formula, frame, treatment=options.treatment, control=options.control, of_cells=cells)
    _check_formula(formula, trial.arms.name)
    size, spread = read_cells(frame, trial.outcome, options.n, options.sd, options.family)
    if trial.trials is not None:
        trial, size, spread = trials_as_cells(trial)
    if cells:
        trial = trial.with_sizes(size)
    trial, factors = read_factors(formula, frame, trial, size, options.cluster, options.strata)
    kept = trial.kept
    analysed = trial.analysed()
    arms = analysed.arms
    site = analysed.site
    rows = frame if kept.all() else frame[kept]
    covariates = Covariates(rows, size[kept], site)
    within = ((size - 1) * spread**2)[kept]
    check_outcome(formula.outcome.name, analysed.outcome, within, options.family)

    fixed = ColumnSet(arms, covariates)
    fixed.add_terms([(), *formula.terms], centred=True)
    fixed.refuse_consequences(analysed.cluster)
    varying = [_varying_columns(factor, arms, covariates) for factor in factors]
    notes = _add_indicators(fixed)
    columns, x, dropped = fixed.identified()
    notes += fixed.notes
    if options.strata is None:
        notes += implied_strata_notes(trial, factors, size)
    if dropped := [name for name in dropped if not name.endswith(" (missing)")]:
        notes.append(f"Left out, as constant or a combination of other columns: {listing(dropped)}.")

    by_site = [z for factor, (z, _) in zip(factors, varying, strict=True) if factor.role == "site"]
    sample = Sample(
        y=analysed.outcome,
        size=size[kept],
        within=within,
        arms=arms,
        columns=columns,
        x=x,
        site_columns=tuple(by_site[0].columns) if by_site else (),
        z=np.column_stack(by_site[0].values) if by_site else np.empty((len(x), 0)),
        site=site,
        strata=analysed.strata,
        cluster=analysed.cluster,
        trial=trial,
        offset=analysed.offset,
    )
    written = written_regression(sample)
    if get_family(options.family).is_linear:
        _refuse_exact_fit(formula.outcome.name, sample, written)
    sigma_by = _read_sigma_by(rows, options, sample)
    scales, residual = residual_scales(sigma_by, sample, written)
    if options.adjust_shares:
        del written
        estimates, benchmark, own = _estimate_by_design(sample, options.family)
    else:
        estimates = None
        benchmark = written_benchmark(at_common_exposure(sample), written)
        own = None if site is None else written_site_estimates(at_common_exposure(sample))
    if not get_family(options.family).has_sigma:
        scales, residual = [], Product((), np.empty((len(rows), 0), int))
    groups = []
    for factor, (z, blocks) in zip(factors, varying, strict=True):
        group = factor.group.take(kept)
        if get_family(options.family).is_linear and len(z.columns) == 1 and z.columns[0].role == "intercept":
            group = _without_lone_units(group, sample)
        if len(group):
            by_arm = not get_family(options.family).has_sigma or any(g is arms for g in sigma_by)
            term, added = _group_term(replace(factor, group=group), z, blocks, sample, own, by_arm)
            groups.append(term)
            scales += added
    effect_sd = 0.0 if own is None else effect_spread(own.value[:, 1:].ravel(), own.se[:, 1:].ravel())
    scales += ridge_scales(fixed.ridge_scales, columns, sample.sd(), effect_sd or sample.sd() / 2)
    return Specification(
        formula=text,
        family=options.family,
        outcome=formula.outcome.name,
        outcome_sd=sample.sd(),
        y=sample.y,
        arms=arms,
        columns=columns,
        x=x,
        groups=tuple(groups),
        scales=tuple(scales),
        residual=residual,
        ols=benchmark,
        units=analysed.units,
        left_out=trial.left_out(),
        notes=tuple(notes),
        sites=None if own is None else _sites(next(term for term in groups if term.role == "site"), sample, own),
        size=sample.size if cells else None,
        spread=spread[kept] if cells else None,
        categories=tuple(covariates.categories.values()),
        strata=analysed.strata,
        cluster=analysed.cluster,
        design=estimates,
        offset=analysed.offset,
        trial=trial,
        encoder=covariates.encoder,
    )


def _estimate_by_design(sample: Sample, family: str) -> tuple[DesignEstimates, Benchmark, Estimates | None]:
    """The design model's data, the estimates to show beside the posterior, and each site's own."""
    analysis = Analysis(sample)
    sites = analysis.site_estimates()
    estimates = stack_estimates(analysis, sites)
    own = own_estimates(analysis, sites)
    benchmark = design_benchmark(analysis, estimates, own)
    if (bend := curvature(analysis.sample, family)) is not None:
        analysis = Analysis(analysis.sample, bend)
        estimates = stack_estimates(analysis, analysis.site_estimates())
    return estimates, benchmark, None if sample.site is None else own


def _refuse_exact_fit(outcome: str, sample: Sample, regression: Regression) -> None:
    units = sample.size.sum()
    squares = sample.size @ regression.residuals(sample.y) ** 2 + sample.within.sum()
    has_residuals = units > len(regression.level_mass) + regression.basis.shape[1]
    if has_residuals and squares < 1e-18 * units * sample.sd() ** 2:
        raise InputError(f"The terms reproduce the outcome {outcome!r} exactly. Is one of them a copy of it?")


def _check_formula(formula: Formula, treatment: str) -> None:
    if (True, ()) not in [split_treatment(term, treatment) for term in formula.terms]:
        raise InputError(
            f"The formula needs the treatment as a term of its own, as in 'y ~ {treatment} + ...'. If {treatment!r} is "
            "not the column of random assignment, name that with treatment=."
        )


def _add_indicators(fixed: ColumnSet) -> list[str]:
    """Add an indicator for each covariate whose missing values were filled in."""
    notes = []
    covariates = fixed.covariates
    fixed.add(covariates.indicator_matrix(), moderates=False)
    if covariates.gaps:
        counts = [f"{name} ({int(covariates.weights @ gaps):,})" for name, gaps in covariates.gaps.items()]
        notes.append(f"Units with a missing covariate are kept, filled in and with an indicator: {', '.join(counts)}.")
    return notes


def _varying_columns(
    factor: Factor, arms: Grouping, covariates: Covariates
) -> tuple[ColumnSet, tuple[tuple[int, ...], ...]]:
    """The columns of a factor's `(terms | group)` parts, and which of them are correlated."""
    varying, blocks = ColumnSet(arms, covariates), []
    terms = [frozenset(term) for part in factor.parts for term in part.terms]
    if len(set(terms)) < len(terms):
        twice = next(term for term in terms if terms.count(term) > 1)
        raise InputError(
            f"The term {term_name(tuple(twice))!r} varies by {factor.group.name!r} twice. Start the later bracket with "
            "'0 +', or remove the repeat."
        )
    for part in factor.parts:
        start = len(varying.columns)
        varying.add_terms(part.terms, centred=False)
        if part.correlated and len(varying.columns) > start + 1:
            blocks.append(tuple(range(start, len(varying.columns))))
    if frozenset() not in terms and any(c.role == "covariate" and c.name != c.term for c in varying.columns):
        raise InputError(f"Categories that vary by {factor.group.name!r} need its intercept too. Remove the '0 +'.")
    return varying, tuple(blocks)


def _without_lone_units(group: Grouping, sample: Sample) -> Grouping:
    """Where every group of a site is one unit, their effects are just the residuals."""
    site = np.zeros(len(group.codes), int) if sample.site is None else sample.site.codes
    shared = (np.bincount(group.codes + 1, sample.size)[group.codes + 1] > 1) & (group.codes >= 0)
    codes = np.where(np.bincount(site, shared)[site] > 0, group.codes, -1)
    return replace(group, codes=codes).take(np.ones(len(codes), dtype=bool))


def _group_term(
    factor: Factor,
    varying: ColumnSet,
    blocks: tuple[tuple[int, ...], ...],
    sample: Sample,
    own: Estimates | None,
    by_arm: bool,
) -> tuple[GroupTerm, list[Scale]]:
    columns: tuple[Column, ...] = tuple(varying.columns)
    found = [group_scales(factor.group, factor.role, one, sample, own, by_arm) for one in columns]
    sd = tuple(product for _, product in found)
    z = np.column_stack(varying.values)
    term = GroupTerm(factor.group, factor.role, columns, z, sd, blocks, f"cor({factor.group.name})")
    return term, [scale for scales, _ in found for scale in scales]


def _sites(term: GroupTerm, sample: Sample, own: Estimates) -> Sites:
    average = np.array([1.0 if one.role in ("intercept", "effect") else one.centre for one in term.columns])
    return Sites(term.group.means(sample.x, sample.size), term.group.means(term.z, sample.size), average, own)


def _read_sigma_by(rows: pd.DataFrame, options: Options, sample: Sample) -> list[Grouping]:
    """The factors of the residual SD, with the arms last so that every other level shares their ratio."""
    names = [options.sigma_by] if isinstance(options.sigma_by, str) else options.sigma_by
    if isinstance(names, int | float):
        raise InputError(f"Give sigma_by= as a list of columns, or [] for one residual SD; not {names!r}.")
    if not get_family(options.family).has_sigma:
        if names:
            raise InputError(f"The family {options.family!r} has no sigma, so sigma_by= does not apply. Remove it.")
        return []
    if names is None:
        # Through a log link, each site has its own scale already.
        if sample.site is None or not get_family(options.family).is_linear:
            return [sample.arms]
        return [sample.site, sample.arms]
    factors = {}
    for name in names:
        values = column(rows, name, "sigma_by=")
        factor = sample.arms if values.name == sample.arms.name else read_labels(values)
        check_labelled(factor, np.ones(len(rows), dtype=bool), None)
        if len(factor) > sample.size.sum() / 2:
            raise InputError(f"sigma_by={name!r} has {len(factor):,} levels, too many to each have an SD. Group them.")
        if len(factor) > 1:
            factors[factor.name] = factor
    return sorted(factors.values(), key=lambda factor: factor is sample.arms)
