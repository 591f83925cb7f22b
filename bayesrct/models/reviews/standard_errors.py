"""Standard errors from what papers report: errors, variances or confidence limits."""

import difflib
import re

import numpy as np
import pandas as pd
from scipy import special

from bayesrct.core.errors import InputError, listing
from bayesrct.core.notes import Note
from bayesrct.data.frame import column, read_numbers
from bayesrct.models.reviews import notes as wording
from bayesrct.models.reviews.options import ReviewOptions
from bayesrct.models.reviews.rows import StudyRows

# Headings, without their signs and capitals.
_SE_HEADINGS = (
    "se",
    "sei",
    "sete",
    "stderr",
    "stderror",
    "sterr",
    "standarderror",
    "sebeta",
    "bse",
)
_LIMIT_WORDS = ("ci", "lower", "upper", "low", "high", "lo", "hi", "lb", "ub")

# How much longer one side of an interval is than the other, as a share of its width. Exact, profile
# and bootstrap intervals lean a little. One side at twice the other is a slip, or else no standard
# error describes the interval.
_SLIGHT_LEAN = 0.05
_GROSS_LEAN = 1 / 3
_MAX_DECIMALS = 12
# Most reported ratios lie within this factor of one.
_NEAR_ONE = 2


def from_columns(frame: pd.DataFrame, options: ReviewOptions) -> np.ndarray:
    """Each row's standard error on the scale of the analysis, unchecked.

    It is NaN where there can be none.
    """
    with np.errstate(invalid="ignore", divide="ignore"):
        if options.variance is not None:
            return np.sqrt(read_numbers(column(frame, options.variance, "variance=")))
        if options.lower is None or options.upper is None:
            return read_numbers(column(frame, options.se or "se", "se="))
        lower = read_numbers(column(frame, options.lower, "lower="))
        upper = read_numbers(column(frame, options.upper, "upper="))
        width = np.log(upper) - np.log(lower) if options.ratio else upper - lower
    return width / (2 * special.ndtri((1 + options.confidence) / 2))


def read_standard_errors(
    rows: StudyRows, options: ReviewOptions, reported: np.ndarray
) -> tuple[np.ndarray, list[Note]]:
    """The checked standard errors of the `reported` estimates, or of their logs if they
    are ratios.
    """
    notes = []
    if options.variance is not None:
        variance = rows.numbers(options.variance, "variance=")
        rows.require(variance > 0, options.variance, variance, "positive variances")
    elif options.lower is not None:
        notes = _check_limits(rows, options, reported)
    else:
        name = "se" if options.se is None else options.se
        se = read_error_column(rows.frame, name, "se=", reported)
        rows.require(se > 0, name, se, "positive standard errors")
    return from_columns(rows.frame, options), notes


def read_error_column(
    frame: pd.DataFrame, name: str, keyword: str, estimate: np.ndarray
) -> np.ndarray:
    """The nearest heading to "se" is often "lower" or "upper", so only headings of
    standard errors are suggested.
    """
    if not isinstance(name, str) or name.strip() in frame.columns:
        return read_numbers(column(frame, name, keyword))
    candidates = {}
    for heading, values in frame.items():
        words = re.findall(r"[a-z]+", str(heading).casefold())
        is_named_so = "".join(words) in _SE_HEADINGS or any(word in _SE_HEADINGS for word in words)
        is_limit = any(word in _LIMIT_WORDS for word in words)
        if is_named_so and not is_limit and not _mirrors_a_column(values, frame, estimate):
            candidates[str(heading).casefold()] = heading
    nearest = difflib.get_close_matches(name.casefold(), candidates, n=1, cutoff=0.0)
    if nearest:
        hint = f"Did you mean {candidates[nearest[0]]!r}?"
    elif keyword == "se=":
        hint = "Name confidence limits with lower= and upper=, or variances with variance=."
    else:
        hint = (
            "From 95% confidence limits, the standard error is (upper - lower) / 3.92; from a "
            "variance, its root."
        )
    raise InputError(
        f"{name!r} ({keyword}) is not a column of the data. {hint} The columns are "
        f"{listing(frame.columns, 12)}."
    )


def _mirrors_a_column(values: pd.Series, frame: pd.DataFrame, estimate: np.ndarray) -> bool:
    """Whether another column lies as far on the other side of the estimates, as
    confidence limits do.
    """
    if not pd.api.types.is_numeric_dtype(values):
        return False
    distance = values.to_numpy(dtype=float, na_value=np.nan) - estimate
    others = (
        frame.select_dtypes("number").to_numpy(dtype=float, na_value=np.nan) - estimate[:, None]
    )
    return bool(
        distance.all()
        and np.isclose(-others, distance[:, None], rtol=0.05, atol=0).all(axis=0).any()
    )


def _check_limits(rows: StudyRows, options: ReviewOptions, reported: np.ndarray) -> list[Note]:
    """Refuse limits that can't be those of their estimates, and note those that lean a little."""
    assert options.lower is not None
    assert options.upper is not None
    lower = rows.numbers(options.lower, "lower=")
    upper = rows.numbers(options.upper, "upper=")
    rows.require(~np.isnan(lower), options.lower, lower, "a limit for every estimate")
    rows.require(upper > lower, options.upper, upper, f"limits above those in {options.lower!r}")
    if options.ratio:
        rows.require(
            lower > 0,
            options.lower,
            lower,
            "limits of ratios, which are above zero, and not of their logs",
        )

    figures = np.column_stack([lower, reported, upper])
    lean = _lean(figures, as_logs=bool(options.ratio))
    leans = lean > _SLIGHT_LEAN
    if not leans.any():
        return [wording.may_be_ratios()] if not options.ratio and _could_be_ratios(figures) else []
    cause = _wrong_scale(figures, leans, is_ratio=bool(options.ratio))
    wrong = leans
    if cause is None:
        wrong = lean > _GROSS_LEAN
        cause = (
            "The likely cause is a slip in one of the three figures, such as a lost sign or "
            "decimal point. If the paper prints them so, its interval is an exact or a bootstrap "
            "one: give standard errors with se=."
        )
    if wrong.any():
        shown = [f"{estimate:g} [{low:g}, {high:g}]" for low, estimate, high in figures[wrong][:3]]
        scale = ", as logs," if options.ratio else ""
        raise InputError(
            f"The limits{scale} are not symmetric about the estimate for {rows.named(wrong)}: "
            f"{'; '.join(shown)}. {cause}"
        )
    return [wording.leaning_limits(rows=rows.named(leans), as_logs=bool(options.ratio))]


def _could_be_ratios(figures: np.ndarray) -> bool:
    """Narrow limits are symmetric on both scales, so only their nearness to one gives
    ratios away.
    """
    lower, reported, _ = figures.T
    is_near_one = (lower > 0) & (reported > 1 / _NEAR_ONE) & (reported < _NEAR_ONE)
    return bool(is_near_one.all() and (_lean(figures, as_logs=True) <= _SLIGHT_LEAN).all())


def _wrong_scale(figures: np.ndarray, leans: np.ndarray, *, is_ratio: bool) -> str | None:
    """The likely cause of limits that lean, if it is the scale of the whole sheet."""
    lower, reported, upper = figures.T
    if (lower <= 0).any():
        return None
    if (reported <= 0).any() or (reported < lower).all():
        as_ratios = np.column_stack([lower, np.exp(reported.clip(max=100)), upper])
        if np.median(_lean(as_ratios, as_logs=True)) > _SLIGHT_LEAN:
            return None
        return (
            "The estimates look like logs, and the limits like ratios. Give the ratios "
            "themselves, with ratio=True."
        )
    leans_on_other_scale = _lean(figures, as_logs=not is_ratio) > _SLIGHT_LEAN
    if 2 * leans_on_other_scale.sum() >= leans.sum():
        return None
    if is_ratio:
        return (
            "They are symmetric as they stand, so they are likely differences, or logs already. "
            "Leave ratio= out."
        )
    return (
        "They are symmetric as logs, so the estimates are likely ratios, such as odds ratios. Add "
        "ratio=True."
    )


def _lean(figures: np.ndarray, *, as_logs: bool) -> np.ndarray:
    """How far each row of (lower, estimate, upper) leans, beyond what its rounding
    could explain.
    """
    slack = _half_of_last_digit(figures)[:, None]
    least = figures - slack
    most = figures + slack
    if as_logs:
        least = np.log(np.maximum(least, figures / 2))
        most = np.log(most)
        figures = np.log(figures)
    to_the_right = least[:, 0] + least[:, 2] - 2 * most[:, 1]
    to_the_left = 2 * least[:, 1] - most[:, 0] - most[:, 2]
    return np.maximum(to_the_right, to_the_left) / (figures[:, 2] - figures[:, 0])


def _half_of_last_digit(figures: np.ndarray) -> np.ndarray:
    """The most that rounding moved a row's figures.

    They lose their last zeros when read, so the longest one counts.
    """
    slack = np.zeros(len(figures))
    for decimals in range(_MAX_DECIMALS, -1, -1):
        is_round = np.isclose(figures, figures.round(decimals), rtol=1e-7, atol=0).all(axis=1)
        slack[is_round] = 0.5 * 10.0**-decimals
    return slack
