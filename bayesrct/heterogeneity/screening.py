"""Choose the features that the forest and generic ML learn from. Outcomes play no part."""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import stats

from bayesrct.data.covariates import fit_coding
from bayesrct.data.encoder import Coding, Encoder, Factor, Feature
from bayesrct.data.terms import RIDGE, Term, term_name
from bayesrct.errors import InputError, LimitError
from bayesrct.limits import MAX_COLUMNS, check_cells

COLLINEAR = 0.99


def read_term(term: Term, frame: pd.DataFrame) -> tuple[Coding, np.ndarray]:
    """Learn how to read one covariate. Also return its numbers, or its positions among its levels, NaN if missing."""
    if len(term) > 1:
        raise InputError(
            f"The interaction {term_name(term)!r} is not needed: trees find interactions themselves. Join the "
            "covariates with '+', and write a product for a linear learner as I(a * b)."
        )
    if term[0].function != RIDGE:
        coding, observed, _ = fit_coding(term[0], frame)
        if observed.shape[1] == 1:
            return coding, observed[:, 0]
    raise InputError(
        f"{term_name(term)!r} makes several columns, and is not needed: learners find curves and choose among "
        "covariates themselves. Give each column as it is."
    )


def owners_of(encoder: Encoder) -> np.ndarray:
    """The position of the covariate that each feature comes from."""
    return np.array([feature.factors[0].coding for feature in encoder.features])


def feature_matrix(encoder: Encoder, observed: np.ndarray) -> np.ndarray:
    """The features, from a (row, covariate) array. Any covariate may be missing, even if it never was in the trial."""
    return np.ascontiguousarray(encoder.matrix(list(observed.T[:, :, None]), n_rows=len(observed)))


def rare_below(n_rows: int) -> float:
    """The number of rows that a level, or a covariate's gaps, must reach to get an indicator."""
    return float(np.clip(0.01 * n_rows, 2, 100))


def screen(codings: list[Coding], values: list[np.ndarray], treated: np.ndarray) -> tuple[Encoder, dict[str, str]]:
    """Leave out the mostly missing, near-constant and collinear covariates. Return the rest's encoder, and why."""
    screened: dict[str, str] = {}
    codings = list(codings)
    factors: list[Factor] = []
    for owner, coding in enumerate(codings):
        missing = np.isnan(values[owner])
        if missing.mean() > 0.5:
            screened[coding.name] = f"missing in {missing.mean():.0%} of rows"
            continue
        codings[owner] = replace(coding, fill=(float(np.median(values[owner][~missing])),))
        own, reason = _common_factors(owner, coding, values[owner], treated)
        if not own:
            screened[coding.name] = reason
        factors += own
    if not factors:
        reasons = "; ".join(f"{name!r}: {reason}" for name, reason in screened.items())
        raise InputError(f"No covariate is left to look for heterogeneity in ({reasons or 'the formula has none'}).")
    if len(factors) > MAX_COLUMNS:
        raise LimitError(
            f"The covariates make {len(factors):,} columns, counting levels and indicators of gaps; the limit is "
            f"{MAX_COLUMNS:,}. Use fewer covariates, or merge small levels."
        )
    check_cells(len(treated) * len(factors), "The covariate matrix", "Use fewer covariates.")
    x = np.column_stack([one.values(codings[one.coding], values[one.coding][:, None]) for one in factors])
    copies = _copies(x)
    # Features are ordered by their content, so that the order of columns and the names of levels change no result.
    order = sorted(range(len(factors)), key=lambda j: _fingerprint(x[:, j], treated))
    kept = [factors[j] for j in order if j not in copies]
    owners = sorted({factor.coding for factor in kept})
    for copy, original in copies.items():
        if factors[copy].coding not in owners:
            name = codings[factors[copy].coding].name
            screened.setdefault(name, f"collinear with {codings[factors[original].coding].name}")
    features = [
        Feature(
            name=factor.name(codings[factor.coding]),
            term=codings[factor.coding].name,
            factors=(replace(factor, coding=owners.index(factor.coding)),),
        )
        for factor in kept
    ]
    return Encoder(codings=tuple(codings[owner] for owner in owners), features=tuple(features)), screened


def _common_factors(owner: int, coding: Coding, values: np.ndarray, treated: np.ndarray) -> tuple[list[Factor], str]:
    """A covariate's value, levels and missing values, where enough rows have them; and the reason if none do."""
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
    _refuse_copy(coding.name, [factor.values(coding, seen[:, None]) for factor in factors], treated[~missing])
    # A column of names is left out even if it has gaps: its labels would be stored, and refused in new data.
    if missing.sum() >= fewest and (factors or counts.max() >= fewest):
        factors.append(Factor(owner, "missing"))
    return factors, "near-constant" if counts.max() >= fewest else "every level is rare"


def _fingerprint(feature: np.ndarray, treated: np.ndarray) -> tuple[int, int]:
    ranks = stats.rankdata(feature, "dense")
    return int(ranks.sum()), int(ranks @ treated)


def _refuse_copy(name: str, features: list[np.ndarray], treated: np.ndarray) -> None:
    for feature in features:
        differs = feature != feature[0]
        if (differs == (treated != treated[0])).all() and np.ptp(feature[differs]) == 0:
            raise InputError(
                f"The covariate {name!r} is the treatment, or a copy of it. Remove it from the formula, which lists "
                "baseline covariates only."
            )


def _copies(x: np.ndarray) -> dict[int, int]:
    """Map each column that repeats an earlier one, in values and in ranks, to that one."""
    with np.errstate(invalid="ignore"):
        alike = np.abs(np.atleast_2d(np.corrcoef(x, rowvar=False))) > COLLINEAR
    copies: dict[int, int] = {}
    for later, earlier in np.argwhere(np.tril(alike, -1)).tolist():
        # One shared outlier can correlate the values of two unrelated columns, but not their ranks.
        fresh = later not in copies and earlier not in copies
        if fresh and abs(stats.spearmanr(x[:, later], x[:, earlier]).statistic) > COLLINEAR:
            copies[later] = earlier
    return copies
