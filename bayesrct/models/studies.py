"""From a table of reported estimates to a `Specification`: equations 2.1, 2.2 and 2.5 of Meager's working paper.

Each estimate is a row of arm 1 with a known SD, and each control mean a row of arm 0.
"""

import difflib
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from bayesrct.data.covariates import Covariates, read_outcome
from bayesrct.data.formula import parse_formula
from bayesrct.data.frame import Grouping, column, read_labels, read_numbers, tidy_text
from bayesrct.data.terms import Formula
from bayesrct.data.units import Units
from bayesrct.errors import InputError, listing
from bayesrct.models.columns import ColumnSet
from bayesrct.models.scales import effect_spread, ridge_scales
from bayesrct.models.specification import (
    Benchmark,
    Column,
    Estimates,
    GroupTerm,
    Product,
    Scale,
    Sites,
    Specification,
)

_CONTROL_MEAN = Column("control_mean", "control_mean", "intercept")
_EFFECT = Column("effect", "effect", "effect", arm=1)
# What people and meta-analysis programs call the row under the studies.
_TOTAL = re.compile(
    r"((grand|weighted|[id][-+][vl]|m-h) )?"
    r"((sub)?totals?|overall|pooled|combined|average|mean|summary|meta-analysis|all( studies| sites| trials)?"
    r"|(random|fixed|common|equal)[- ]effects?|(re|fe|ee|ce) model)"
    r"( (effects?|estimates?|mean|average|model|results?))* ?(\(.*\))?:?",
    re.IGNORECASE,
)
# Headings of standard errors, without their signs and capitals.
_SE_HEADINGS = ("se", "sei", "sete", "stderr", "stderror", "sterr", "standarderror", "sebeta", "bse")


@dataclass(frozen=True)
class Reported:
    """The columns that stand beside the estimates; `meta` documents each."""

    se: str = "se"
    control_mean: str | None = None
    control_se: str | None = None
    covariance: str | None = None


def specify_studies(text: str, frame: pd.DataFrame, reported: Reported) -> Specification:
    """Check the studies and turn them into arrays."""
    formula = parse_formula(text, frame)
    estimate = read_outcome(formula.outcome, frame)
    kept = ~np.isnan(estimate)
    if not kept.any():
        raise InputError(f"The estimate {formula.outcome.name!r} is missing in every row.")
    everyone = _read_studies(formula, frame, kept)
    order = np.flatnonzero(kept)[np.argsort(everyone.codes[kept])]
    rows, study = frame.iloc[order], everyone.take(order)
    own, slope = _read_estimates(rows, study, estimate[order], reported)
    has_mean, joint = ~np.isnan(own.value[:, 0]), reported.control_mean is not None
    if joint and not formula.groups and len(study) > 1:
        raise InputError(
            "The joint model needs (1|study) in the formula. Without it the studies would share one control mean, and "
            "their differences would leak into the effect. For one shared effect, add priors={'sd(effect)': 0}."
        )
    main = (_CONTROL_MEAN, _EFFECT) if joint else (_EFFECT,)
    covariates = Covariates(rows, np.ones(len(study)), study)
    moderators, values, fixed_ridges, notes = _moderators(formula, covariates, [one.name for one in main])
    by_study = np.column_stack([np.ones((len(study), len(main))), values])

    # Taking `slope` times its control mean from an estimate leaves an error that is independent of that mean's.
    mean, mean_se = np.nan_to_num(own.value[:, 0]), np.nan_to_num(own.se[:, 0])
    source = np.r_[np.arange(len(study)), np.flatnonzero(has_mean)]
    x = by_study[source]
    if joint:
        x[: len(study), 0] = -slope
    spreads = {one.name: effect_spread(own.value[:, one.arm], own.se[:, one.arm]) for one in main}
    scales = ridge_scales(fixed_ridges, moderators, spreads["effect"], spreads["effect"])
    groups, sites = [], None
    if formula.groups and len(study) > 1:
        varying = [
            Scale(f"sd({one.name})", "effect" if one.arm else "control_mean", np.array([spreads[one.name]]))
            for one in main
        ]
        sd = tuple(Product.shared(scale.key, len(study)) for scale in varying)
        blocks = ((0, 1),) if joint and formula.groups[0].correlated else ()
        groups = [GroupTerm(replace(study, codes=source), "site", main, x[:, : len(main)], sd, blocks, "cor")]
        sites = Sites(by_study, by_study[:, : len(main)], np.ones(len(main)), own)
        scales = varying + scales
    elif len(study) > 1:
        notes.append("Without (1|study) in the formula, the studies are taken to share one effect: full pooling.")
    else:
        notes.append("One study: this is its own effect, and it says nothing of how effects vary between studies.")
    if not kept.all():
        lost = [everyone.labels[code] for code in everyone.codes[~kept] if code >= 0]
        notes.append(f"Left out for a missing estimate: {(~kept).sum():,} of the rows ({listing(lost)}).")
    if (twins := pd.DataFrame({"value": own.value[:, 1], "se": own.se[:, 1]}).duplicated(keep=False).to_numpy()).any():
        notes.append(
            f"The same estimate and standard error stand in several rows ({listing(study.labels[twins])}). If one "
            "study is listed twice, it is counted twice: drop a row."
        )
    if joint and not has_mean.all():
        notes.append(f"No control mean for {listing(study.labels[~has_mean])}: only the effect is used.")
    # The default priors must cover the estimates' distance from zero, and the control means' from each other.
    reach = np.sqrt(np.mean(own.value[:, 1] ** 2 + own.se[:, 1] ** 2))
    return Specification(
        formula=text,
        family="gaussian",
        outcome=formula.outcome.name,
        outcome_sd=float(max(reach, np.ptp(mean[has_mean]) + mean_se.max()) if joint else reach),
        y=np.r_[own.value[:, 1] - slope * mean, mean[has_mean]],
        arms=Grouping("treat", (np.arange(len(source)) < len(study)).astype(int), np.arange(2)),
        columns=(*main, *moderators),
        x=x,
        groups=tuple(groups),
        scales=tuple(scales),
        residual=Product((), np.empty((len(source), 0), int)),
        ols=_full_pooling(own, values[:, [one.ridge is None for one in moderators]]),
        units=Units.of(rows.index[source]),
        left_out={},
        notes=tuple(notes),
        sites=sites,
        known_sd=np.r_[np.sqrt(own.se[:, 1] ** 2 - (slope * mean_se) ** 2), mean_se[has_mean]],
        categories=tuple(group.take(source) for group in covariates.categories.values()),
        encoder=covariates.encoder,
    )


def _read_studies(formula: Formula, frame: pd.DataFrame, kept: np.ndarray) -> Grouping:
    """The study of each row, under the frame's index if the formula names none."""
    if not formula.groups:
        # No column is declared to name the studies, so look in any that could.
        for names in (frame.index.to_flat_index().to_series(), *(values for _, values in frame.items())):
            if (text := tidy_text(names[kept]).dropna()).is_unique and len(text) > 2:
                _refuse_totals(str(names.name or "the index"), text)
        return Grouping("study", np.arange(len(frame)), frame.index.to_flat_index().to_numpy())
    part = formula.groups[0]
    if len(formula.groups) > 1 or len(part.by) > 1 or part.terms != ((),):
        raise InputError(
            "rct.meta takes one group term, (1|study), with a row for each study. Add covariates as plain terms, or "
            "use rct.fit for microdata and cell summaries."
        )
    study = read_labels(column(frame, part.by[0]))
    if (gaps := kept & (study.codes < 0)).any():
        raise InputError(f"Column {study.name!r} is missing in the rows {listing(frame.index[gaps])}. Name each study.")
    if kept.sum() > 1:
        _refuse_totals(study.name, study.take(kept).labels)
    if (repeated := np.bincount(study.codes[kept], minlength=len(study)) > 1).any():
        raise InputError(
            f"Column {study.name!r} has several estimates for {listing(study.labels[repeated])}, which would count as "
            "independent evidence. Keep one row for each study (one outcome, one arm), or label separate trials apart."
        )
    return study


def _refuse_totals(name: str, labels: Iterable[object]) -> None:
    if totals := [label for label in labels if _TOTAL.fullmatch(" ".join(str(label).split()))]:
        raise InputError(
            f"The row {listing(totals)} of {name!r} looks like a summary of the others, which would count them "
            "twice. Drop it, or rename it if it is a study."
        )


def as_reported(spec: Specification, y: np.ndarray) -> np.ndarray:
    """Rows' values, along the last axis, with the part of each estimate that its control mean explains put back."""
    if spec.known_sd is None or spec.columns[0] != _CONTROL_MEAN:
        return y
    study = np.zeros(len(spec.y), int) if spec.site_term is None else spec.site_term.group.codes
    means = np.flatnonzero(spec.arms.codes == 0)
    # The estimates come first, in the studies' order.
    result = y.copy()
    result[..., study[means]] -= spec.x[study[means], 0] * y[..., means]
    return result


def _read_estimates(
    rows: pd.DataFrame, study: Grouping, estimate: np.ndarray, reported: Reported
) -> tuple[Estimates, np.ndarray]:
    """The control means and effects, and the slope of each effect's error on its control mean's."""

    def require(name: str, values: np.ndarray, valid: np.ndarray, wanted: str) -> None:
        if not valid.all():
            raise InputError(
                f"Column {name!r} must hold {wanted}, but has {listing(values[~valid])} for the {study.name} "
                f"{listing(study.labels[~valid])}. Correct it, or drop that row."
            )

    if (reported.control_mean is None) != (reported.control_se is None) or (
        reported.covariance is not None and reported.control_mean is None
    ):
        raise InputError("The joint model needs both control_mean= and control_se=; covariance= goes with those two.")
    se = _read_standard_errors(rows, reported.se, "se=", estimate)
    require(reported.se, se, se > 0, "positive standard errors")
    mean, mean_se, slope = np.full(len(rows), np.nan), np.full(len(rows), np.nan), np.zeros(len(rows))
    if reported.control_mean is not None and reported.control_se is not None:
        mean = read_numbers(column(rows, reported.control_mean, "control_mean="))
        absent = np.isnan(mean)
        if absent.all():
            raise InputError(f"Column {reported.control_mean!r} is missing for every study. Leave control_mean= out.")
        mean_se = np.where(absent, np.nan, _read_standard_errors(rows, reported.control_se, "control_se=", mean))
        require(reported.control_se, mean_se, absent | (mean_se > 0), "positive standard errors")
        if reported.covariance is not None:
            covariance = read_numbers(column(rows, reported.covariance, "covariance="))
            wanted = "covariances smaller in size than the product of the two standard errors"
            require(reported.covariance, covariance, absent | (np.abs(covariance) < se * mean_se), wanted)
            slope = np.where(absent, 0.0, covariance / mean_se**2)
    return Estimates(np.column_stack([mean, estimate]), np.column_stack([mean_se, se])), slope


def _read_standard_errors(rows: pd.DataFrame, name: str, keyword: str, estimate: np.ndarray) -> np.ndarray:
    """The nearest heading to "se" is often "lower" or "upper", so only headings of standard errors are suggested."""
    if not isinstance(name, str) or name.strip() in rows.columns:
        return read_numbers(column(rows, name, keyword))
    candidates = {}
    for heading, values in rows.items():
        words = re.findall(r"[a-z]+", str(heading).casefold())
        is_named_so = "".join(words) in _SE_HEADINGS or any(word in _SE_HEADINGS for word in words)
        is_limit = any(word in ("ci", "lower", "upper", "low", "high", "lo", "hi", "lb", "ub") for word in words)
        if is_named_so and not is_limit and not _mirrors_a_column(values, rows, estimate):
            candidates[str(heading).casefold()] = heading
    nearest = difflib.get_close_matches(name.casefold(), candidates, n=1, cutoff=0.0)
    if nearest:
        hint = f"Did you mean {candidates[nearest[0]]!r}?"
    else:
        hint = "From 95% confidence limits, the standard error is (upper - lower) / 3.92; from a variance, its root."
    raise InputError(
        f"{name!r} ({keyword}) is not a column of the data. {hint} The columns are {listing(rows.columns, 12)}."
    )


def _mirrors_a_column(values: pd.Series, rows: pd.DataFrame, estimate: np.ndarray) -> bool:
    """Whether another column lies as far on the other side of the estimates, as confidence limits do."""
    if not pd.api.types.is_numeric_dtype(values):
        return False
    distance = values.to_numpy(dtype=float, na_value=np.nan) - estimate
    others = rows.select_dtypes("number").to_numpy(dtype=float, na_value=np.nan) - estimate[:, None]
    return bool(distance.all() and np.isclose(-others, distance[:, None], rtol=0.05, atol=0).all(axis=0).any())


def _moderators(
    formula: Formula, covariates: Covariates, taken: list[str]
) -> tuple[list[Column], np.ndarray, dict[str, float | None], list[str]]:
    """The covariates of the effect, centred over studies: columns, values, the ridges' scales, and notes."""
    found = ColumnSet(Grouping("", np.zeros(len(covariates.frame), int), np.zeros(1)), covariates)
    found.add_terms([(), *formula.terms], centred=True)
    columns, values, dropped = found.identified()
    moderators = []
    for one in columns[1:]:
        if one.name in (*taken, "cor"):
            one = replace(one, name=f"effect:{one.name}", term=f"effect:{one.term}")
        moderators.append(replace(one, role="moderator", arm=1))
    notes = list(found.notes)
    if dropped:
        notes.append(f"Left out, as constant or a combination of other columns: {listing(dropped)}.")
    return moderators, values[:, 1:], found.ridge_scales, notes


def _full_pooling(own: Estimates, covariates: np.ndarray) -> Benchmark:
    """Least squares weighted by the known precisions, beside the plain mean of the control means."""
    design = np.column_stack([np.ones(len(covariates)), covariates / covariates.std(axis=0)])
    influence = np.linalg.pinv(design / own.se[:, 1:])[0]
    known = ~np.isnan(own.value[:, 0])
    mean, mean_se = np.nan, np.nan
    if known.any():
        mean, mean_se = own.value[known, 0].mean(), np.linalg.norm(own.se[known, 0]) / known.sum()
    effect, se = influence @ (own.value[:, 1] / own.se[:, 1]), np.linalg.norm(influence)
    method = "the reported estimates weighted by their precisions, which is full pooling"
    return Benchmark(Estimates(np.array([mean, effect]), np.array([mean_se, se])), np.inf, method)
