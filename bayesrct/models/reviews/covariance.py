"""Read the sampling covariance of a study's estimates, in each of the forms that reviews keep it.

Each row's covariances with the rows of its own study are a row of a *banded* array, padded with
zeros to the size of the largest study. metafor's data sets keep them in the same way.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from bayesrct.core.errors import InputError
from bayesrct.core.limits import check_cells
from bayesrct.data.frame import column, read_labels, read_numbers
from bayesrct.data.grouping import Grouping
from bayesrct.design_based.groups import members_by_size
from bayesrct.models.reviews.rows import StudyRows

# Printed figures are rounded.
_TOLERANCE = 0.02
_MIN_EIGENVALUE = 1e-8
_KEEP_ROWS = (
    "Where a study lacks an estimate that covariance= allows for, keep its row, with the estimate "
    "missing."
)


def study_rows(codes: np.ndarray) -> Iterator[slice]:
    """The rows of each study, which stand together."""
    start = 0
    for size in np.bincount(codes).tolist():
        yield slice(start, start + size)
        start += size


def block(banded: np.ndarray, rows: slice) -> np.ndarray:
    """One study's square matrix, as a view."""
    return banded[rows, : rows.stop - rows.start]


def as_sparse(banded: np.ndarray, codes: np.ndarray) -> sparse.csr_array:
    """The whole block-diagonal matrix."""
    rows, places = np.nonzero(banded)
    first_of_study = np.searchsorted(codes, codes[rows])
    return sparse.csr_array(
        (banded[rows, places], (rows, first_of_study + places)), shape=(len(codes), len(codes))
    )


def has_variances(covariance: Any) -> bool:
    """Whether `covariance=` holds the variances too, as a matrix or a list of columns does."""
    return covariance is not None and not isinstance(covariance, str)


def equal_correlation(rows: StudyRows, rho: float) -> np.ndarray:
    """The banded correlation in which any two rows of a study have `rho`."""
    banded = _empty_band(rows.study)
    for own in members_by_size(rows.study.codes):
        size = own.shape[1]
        banded[own, :size] = np.where(np.eye(size), 1.0, rho)
    largest = banded.shape[1]
    if 1 + (largest - 1) * rho < _MIN_EIGENVALUE:
        raise InputError(
            f"A study's {largest} estimates can't all have the correlation rho={rho}. Give a "
            "higher one."
        )
    return banded


def shared_covariance(rows: StudyRows, name: str, se: np.ndarray) -> np.ndarray:
    """The banded covariance from one column, which holds that of any two rows of a study."""
    shared = rows.numbers(name, "covariance=")
    is_alone = np.bincount(rows.study.codes)[rows.study.codes] == 1
    shared = np.where(is_alone, 0.0, shared)
    rows.require(~np.isnan(shared), name, shared, "a covariance for every study with several rows")
    is_same = ~rows.study.varies(shared)[rows.study.codes]
    rows.require(
        is_same,
        name,
        shared,
        "one covariance for each study (or else give a list of columns, or a matrix)",
    )
    banded = _empty_band(rows.study)
    for own in study_rows(rows.study.codes):
        block(banded, own)[:] = shared[own.start]
        np.fill_diagonal(block(banded, own), se[own] ** 2)
    return banded


def full_covariance(
    rows: StudyRows, covariance: Any, sheet: pd.DataFrame, *, has_errors: bool
) -> np.ndarray:
    """The banded covariance from a list of columns, or from a matrix with a row for each of the
    `sheet`.

    `has_errors` says that the user gave standard errors too, against which its variances will be
    checked.
    """
    is_names = isinstance(covariance, list | tuple) and all(
        isinstance(name, str) for name in covariance
    )
    if is_names:
        return _from_columns(rows, covariance, sheet, has_errors=has_errors)
    if isinstance(covariance, pd.DataFrame):
        _refuse_other_order(covariance.index, sheet.index)
    matrix = as_matrix(covariance)
    if matrix.shape != (len(sheet), len(sheet)):
        raise InputError(
            f"covariance= is a matrix of shape {matrix.shape}, and the data has {len(sheet):,} "
            "rows. It needs a row and a column for each, in the same order."
        )
    matrix = matrix[np.ix_(rows.position, rows.position)]
    codes = rows.study.codes
    reaches_out = ((np.nan_to_num(matrix) != 0) & (codes[:, None] != codes)).any(axis=1)
    if reaches_out.any():
        raise InputError(
            f"covariance= links rows of different studies: {rows.named(reaches_out)}. Is the "
            "matrix in the order of the data's rows? If those studies share people, give them one "
            "label."
        )
    banded = _empty_band(rows.study)
    for own in study_rows(codes):
        block(banded, own)[:] = matrix[own, own]
    return banded


def _refuse_other_order(of_matrix: pd.Index, of_sheet: pd.Index) -> None:
    """A sheet that was sorted after its matrix was made.

    Either the labels or the positions could be meant.
    """
    if set(of_matrix) == set(of_sheet) and not of_matrix.equals(of_sheet):
        raise InputError(
            "covariance= has the labels of the data's rows, in another order. To match them by "
            "label, give V.loc[data.index, data.index]; by position, V.to_numpy()."
        )


def as_matrix(covariance: Any) -> np.ndarray:
    """A matrix that the user gave."""
    try:
        return np.asarray(covariance, dtype=float)
    except (TypeError, ValueError):
        raise InputError(
            "covariance= is the name of a column, a list of such names, or a square matrix."
        ) from None


def as_correlation(
    rows: StudyRows, banded: np.ndarray, se: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """Check a banded covariance, and split it into standard errors and a banded correlation.

    Any `se` that the user gave as well must agree with it. That catches a matrix in another order
    than the rows.
    """
    codes = rows.study.codes
    variance = np.concatenate([block(banded, own).diagonal() for own in study_rows(codes)])
    is_unusable = ~(variance > 0) | np.isnan(banded).any(axis=1)
    if is_unusable.any():
        raise InputError(
            f"covariance= lacks a value, or a positive variance, for {rows.named(is_unusable)}. "
            "Add it."
        )
    sd = np.sqrt(variance)
    disagrees = (
        np.zeros(len(sd), dtype=bool)
        if se is None
        else ~np.isclose(sd, se, rtol=5 * _TOLERANCE, atol=0)
    )
    if disagrees.any():
        raise InputError(
            "The variances in covariance= are not the squared standard errors of "
            f"{rows.named(disagrees)}. Is it in the order of the data's rows, and does it hold "
            f"covariances, and not correlations? {_KEEP_ROWS}"
        )

    correlation = np.zeros_like(banded)
    is_impossible = np.zeros(len(sd), dtype=bool)
    for own in study_rows(codes):
        given = block(banded, own) / np.outer(sd[own], sd[own])
        symmetric = (given + given.T) / 2
        is_lopsided = np.abs(given - symmetric).max() > _TOLERANCE
        is_impossible[own] = is_lopsided or np.linalg.eigvalsh(symmetric)[0] < _MIN_EIGENVALUE
        block(correlation, own)[:] = symmetric
    if is_impossible.any():
        raise InputError(
            "covariance= is not a symmetric, positive definite matrix for "
            f"{rows.named(is_impossible)}. Check the order of those rows, and that each "
            "covariance is smaller than the product of its two standard errors. If one estimate "
            "follows from the others, drop it."
        )
    return sd, correlation


def _empty_band(study: Grouping) -> np.ndarray:
    shape = (len(study.codes), int(np.bincount(study.codes).max()))
    check_cells(
        10 * shape[0] * shape[1],
        "The studies' covariances",
        "Average the largest study's estimates first.",
    )
    return np.zeros(shape)


def _from_columns(
    rows: StudyRows, names: Sequence[str], sheet: pd.DataFrame, *, has_errors: bool
) -> np.ndarray:
    """The kth column has each row's covariance with the kth row of its study in the sheet.

    A row without an estimate keeps its place, since the columns were written with it there.
    """
    study = read_labels(column(sheet, rows.study.name)).codes
    place = sheet.groupby(study).cumcount().to_numpy()[rows.position]
    is_beyond = place >= len(names)
    if is_beyond.any():
        raise InputError(
            f"covariance= names {len(names)} columns, but {rows.named(is_beyond)} has more rows. "
            "It needs a column for each row of the largest study."
        )
    values = np.column_stack(
        [read_numbers(column(rows.frame, name, "covariance=")) for name in names]
    )
    # If a study's first row was dropped, its second would take a covariance for its variance.
    study_size = sheet.groupby(study).size().loc[study[rows.position]].to_numpy()
    is_spare = np.arange(len(names)) >= study_size[:, None]
    lost_a_row = (is_spare & (np.nan_to_num(values) != 0)).any(axis=1)
    if lost_a_row.any() and not has_errors:
        raise InputError(
            "covariance= has values in more columns than there are rows for "
            f"{rows.named(lost_a_row)}, so it is not clear which is the variance. {_KEEP_ROWS}"
        )
    banded = _empty_band(rows.study)
    for own in study_rows(rows.study.codes):
        block(banded, own)[:] = values[own][:, place[own]]
    return banded
