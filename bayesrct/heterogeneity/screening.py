"""Choose the features that the forest and generic ML learn from. Outcomes play no part."""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import stats

from bayesrct.core.errors import InputError, LimitError
from bayesrct.core.limits import MAX_COLUMNS, check_cells
from bayesrct.data.covariates import fit_coding
from bayesrct.data.encoder import Coding, Encoder, Factor, Feature
from bayesrct.data.terms import RIDGE, Term, term_name

COLLINEAR = 0.99


def read_term(term: Term, frame: pd.DataFrame) -> tuple[Coding, np.ndarray]:
    """Learn how to read one covariate.

    Also return its numbers, or its positions among its levels, NaN if missing.
    """
    if len(term) > 1:
        raise InputError(
            f"The interaction {term_name(term)!r} is not needed: trees find interactions "
            "themselves. Join the covariates with '+', and write a product for a linear learner "
            "as I(a * b)."
        )
    if term[0].function != RIDGE:
        coding, observed, _ = fit_coding(term[0], frame)
        if observed.shape[1] == 1:
            return coding, observed[:, 0]
    raise InputError(
        f"{term_name(term)!r} makes several columns, and is not needed: learners find curves and "
        "choose among covariates themselves. Give each column as it is."
    )


def owners_of(encoder: Encoder) -> np.ndarray:
    """The position of the covariate that each feature comes from."""
    return np.array([feature.factors[0].coding for feature in encoder.features])


def feature_matrix(encoder: Encoder, observed: np.ndarray) -> np.ndarray:
    """The features, from a (row, covariate) array.

    Any covariate may be missing, even if it never was in the trial.
    """
    by_coding = [values[:, None] for values in observed.T]
    return np.ascontiguousarray(encoder.matrix(by_coding, n_rows=len(observed)))


def rare_below(n_rows: int) -> float:
    """The number of rows that a level, or a covariate's missing values, must reach to
    get an indicator.
    """
    return float(np.clip(0.01 * n_rows, 2, 100))


def screen(
    covariates: list[tuple[Coding, np.ndarray]], treated: np.ndarray
) -> tuple[Encoder, dict[str, str]]:
    """Leave out the mostly missing, near-constant and collinear covariates.

    Return the rest's encoder, and why.
    """
    screened: dict[str, str] = {}
    codings = [coding for coding, _ in covariates]
    factors: list[Factor] = []
    for owner, (coding, values) in enumerate(covariates):
        missing = np.isnan(values)
        if missing.mean() > 0.5:
            screened[coding.name] = f"missing in {missing.mean():.0%} of rows"
            continue
        codings[owner] = replace(coding, fill=(float(np.median(values[~missing])),))
        own, reason = _common_factors(owner, coding, values, treated)
        if not own:
            screened[coding.name] = reason
        factors += own
    _check_width(len(factors), n_rows=len(treated), screened=screened)

    x = np.empty((len(treated), len(factors)))
    for at, factor in enumerate(factors):
        _, values = covariates[factor.coding]
        x[:, at] = factor.values(codings[factor.coding], values[:, None])
    copies = _copies(x)
    # Features are ordered by their content, so that the order of columns and the names of levels
    # change no result.
    order = sorted(range(len(factors)), key=lambda at: _fingerprint(x[:, at], treated))
    kept = [factors[at] for at in order if at not in copies]
    owners = {factor.coding for factor in kept}
    for copy, original in copies.items():
        if factors[copy].coding not in owners:
            name = codings[factors[copy].coding].name
            screened.setdefault(name, f"collinear with {codings[factors[original].coding].name}")
    return _encoder_of(kept, codings), screened


def _check_width(n_features: int, n_rows: int, screened: dict[str, str]) -> None:
    if n_features == 0:
        reasons = "; ".join(f"{name!r}: {reason}" for name, reason in screened.items())
        raise InputError(
            "No covariate is left to look for heterogeneity in "
            f"({reasons or 'the formula has none'})."
        )
    if n_features > MAX_COLUMNS:
        raise LimitError(
            f"The covariates make {n_features:,} columns, counting levels and indicators of "
            f"missing values; the limit is {MAX_COLUMNS:,}. Use fewer covariates, or merge small "
            "levels."
        )
    check_cells(n_rows * n_features, "The covariate matrix", "Use fewer covariates.")


def _encoder_of(factors: list[Factor], codings: list[Coding]) -> Encoder:
    """The encoder with a feature for each factor, and only the codings that those read."""
    owners = sorted({factor.coding for factor in factors})
    features = []
    for factor in factors:
        coding = codings[factor.coding]
        renumbered = replace(factor, coding=owners.index(factor.coding))
        features.append(Feature(name=factor.name(coding), term=coding.name, factors=(renumbered,)))
    return Encoder(codings=tuple(codings[owner] for owner in owners), features=tuple(features))


def _common_factors(
    owner: int, coding: Coding, values: np.ndarray, treated: np.ndarray
) -> tuple[list[Factor], str]:
    """A covariate's value, levels and missing values, where enough rows have them; and
    the reason if none do.
    """
    fewest = rare_below(len(treated))
    missing = np.isnan(values)
    seen = values[~missing]
    distinct, counts = np.unique(seen, return_counts=True)
    factors = []
    if coding.levels is not None:
        for at in np.argsort(counts, kind="stable"):
            if min(counts[at], len(seen) - counts[at]) >= fewest:
                factors.append(Factor(owner, "level", int(distinct[at])))
    elif len(seen) - counts.max() >= fewest:
        factors.append(Factor(owner, "value"))
    for factor in factors:
        _refuse_treatment(coding.name, factor.values(coding, seen[:, None]), treated[~missing])

    has_common_value = counts.max() >= fewest
    # A column of names is left out even if some are missing: its labels would be stored, and
    # refused in new data.
    if missing.sum() >= fewest and (factors or has_common_value):
        factors.append(Factor(owner, "missing"))
    return factors, "near-constant" if has_common_value else "every level is rare"


def _fingerprint(feature: np.ndarray, treated: np.ndarray) -> tuple[int, int]:
    ranks = stats.rankdata(feature, "dense")
    return int(ranks.sum()), int(ranks @ treated)


def _refuse_treatment(name: str, feature: np.ndarray, treated: np.ndarray) -> None:
    differs = feature != feature[0]
    in_other_arm = treated != treated[0]
    if (differs == in_other_arm).all() and np.ptp(feature[differs]) == 0:
        raise InputError(
            f"The covariate {name!r} is the treatment, or a copy of it. Remove it from the "
            "formula, which lists baseline covariates only."
        )


def _copies(x: np.ndarray) -> dict[int, int]:
    """Map each column that repeats an earlier one, in values and in ranks, to that one."""
    with np.errstate(invalid="ignore"):
        alike = np.abs(np.atleast_2d(np.corrcoef(x, rowvar=False))) > COLLINEAR
    copies: dict[int, int] = {}
    for later, earlier in np.argwhere(np.tril(alike, -1)).tolist():
        if later in copies or earlier in copies:
            continue
        # One shared outlier can correlate the values of two unrelated columns, but not their ranks.
        if abs(stats.spearmanr(x[:, later], x[:, earlier]).statistic) > COLLINEAR:
            copies[later] = earlier
    return copies
