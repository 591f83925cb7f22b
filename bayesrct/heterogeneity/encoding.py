"""Screen the covariates and turn them into one matrix of features, the same for every method and for new data."""

import ast
import json
import re
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from bayesrct.data.covariates import CATEGORICAL, read_outcome
from bayesrct.data.formula import Term, Variable, alias, term_name
from bayesrct.data.frame import Grouping, column, read_covariate, read_labels, read_numbers
from bayesrct.errors import InputError, LimitError, listing
from bayesrct.limits import MAX_COLUMNS, check_cells

# A feature is a covariate's value, the indicator of its gaps, or (from zero up) the indicator of one of its levels.
VALUE, GAP = -2, -1
COLLINEAR = 0.99
_ROW_BY_ROW = ("I", "abs", "arcsinh", "asinh", "exp", "log", "log10", "log1p", "log2", "sqrt")
_ARITHMETIC = (ast.BinOp, ast.UnaryOp, ast.Compare, ast.operator, ast.unaryop, ast.cmpop, ast.Load)


@dataclass(frozen=True)
class Covariate:
    """How to read one covariate from any frame: a column, or arithmetic `code` on `columns`."""

    name: str
    columns: list[str]
    code: str | None = None
    levels: list[str] | None = None

    def read(self, frame: pd.DataFrame) -> np.ndarray:
        """Return numbers, or positions among `levels`, with NaN for gaps."""
        found = [column(frame, name, "a covariate") for name in self.columns]
        if self.code is not None:
            _check_row_by_row(self.name, ast.parse(self.code, mode="eval").body)
            variable = Variable(self.name, self.code, tuple(self.columns), "I")
            return read_outcome(variable, frame[self.columns])
        if self.levels is None:
            return read_numbers(found[0])
        groups = read_labels(found[0])
        labels = _as_text(groups)
        positions = pd.Index(self.levels).get_indexer(pd.Index(labels))
        if (positions < 0).any():
            raise InputError(
                f"Column {self.name!r} has {listing(np.array(labels)[positions < 0])}, which the trial never saw; its "
                f"levels are {listing(self.levels)}. Recode those rows, or set them to missing."
            )
        return np.append(positions, np.nan)[groups.codes]


def covariate_of(term: Term, frame: pd.DataFrame) -> Covariate:
    """Describe one term of the formula."""
    if len(term) > 1:
        raise InputError(
            f"The interaction {term_name(term)!r} is not needed: trees find interactions themselves. Join the "
            "covariates with '+', and write a product for a linear learner as I(a * b)."
        )
    variable = term[0]
    if variable.function is None or variable.function in CATEGORICAL:
        if len(variable.columns) != 1 or not re.fullmatch(r"col_\d+_|\w+\(col_\d+_(,.*)?\)", variable.code):
            raise InputError(f"Write {variable.name!r} as C(column), of one column of the data.")
        return covariate_of_column(frame, variable.columns[0], categorical=variable.function is not None)
    own = {alias(list(frame.columns).index(name)): alias(k) for k, name in enumerate(variable.columns)}
    return Covariate(variable.name, list(variable.columns), re.sub(r"col_\d+_", lambda m: own[m[0]], variable.code))


def covariate_of_column(frame: pd.DataFrame, name: str, categorical: bool = False) -> Covariate:
    """Describe a column, as categories if it holds text."""
    found = column(frame, name)
    values = read_labels(found) if categorical else read_covariate(found)
    return Covariate(
        str(found.name), [str(found.name)], None, _as_text(values) if isinstance(values, Grouping) else None
    )


def _as_text(groups: Grouping) -> list[str]:
    return [f"{label:.15g}" if isinstance(label, float) else str(label) for label in groups.labels]


def _check_row_by_row(name: str, node: ast.AST) -> None:
    """Allow plain arithmetic only. It means the same on new data, and a saved result can't smuggle code into it."""
    children = list(ast.iter_child_nodes(node))
    if isinstance(node, ast.Call):
        allowed, children = ast.unparse(node.func).removeprefix("np.") in _ROW_BY_ROW, children[1:]
    elif isinstance(node, ast.Name):
        allowed = re.fullmatch(r"col_\d+_", node.id) is not None
    else:
        allowed = isinstance(node, (ast.Constant, *_ARITHMETIC))
    if not allowed:
        raise InputError(
            f"Can't use {name!r} as a covariate: only arithmetic and the functions {', '.join(_ROW_BY_ROW)} carry "
            "over to new data. Give the column as it is (nothing needs scaling), or add the result to the data."
        )
    for child in children:
        _check_row_by_row(name, child)


@dataclass(frozen=True)
class Encoding:
    """The covariates that passed screening, and their features: (covariate, kind or level, value put in gaps)."""

    covariates: list[Covariate]
    features: list[tuple[int, int, float]]
    screened: dict[str, str]

    @property
    def owners(self) -> np.ndarray:
        """The covariate that each feature comes from."""
        return np.array([feature[0] for feature in self.features])

    def read(self, frame: pd.DataFrame) -> np.ndarray:
        """Read the covariates from a frame, by name."""
        return np.column_stack([covariate.read(frame) for covariate in self.covariates])

    def matrix(self, values: np.ndarray) -> np.ndarray:
        """Turn what `read` returns into features without gaps."""
        return np.column_stack([_feature(values[:, owner], kind, fill) for owner, kind, fill in self.features])

    def to_json(self) -> str:
        """The encoding as text, for a result's attributes."""
        return json.dumps(asdict(self))

    @classmethod
    def from_json(cls, text: str) -> "Encoding":
        """Undo `to_json`."""
        fields: dict[str, Any] = json.loads(text)
        return cls([Covariate(**item) for item in fields["covariates"]], fields["features"], fields["screened"])


def _feature(values: np.ndarray, kind: int, fill: float) -> np.ndarray:
    if kind == VALUE:
        return np.where(np.isnan(values), fill, values)
    return (np.isnan(values) if kind == GAP else values == kind).astype(float)


def rare_below(n_rows: int) -> float:
    """The number of rows that a level, or a covariate's gaps, must reach to get an indicator."""
    return float(np.clip(0.01 * n_rows, 2, 100))


def screen(covariates: list[Covariate], values: list[np.ndarray], treated: np.ndarray) -> Encoding:
    """Leave out the mostly missing, near-constant and collinear covariates. Outcomes play no part."""
    fewest = rare_below(len(treated))
    screened: dict[str, str] = {}
    features: list[tuple[int, int, float]] = []
    for owner, covariate in enumerate(covariates):
        gaps = np.isnan(values[owner])
        if gaps.mean() > 0.5:
            screened[covariate.name] = f"missing in {gaps.mean():.0%} of rows"
            continue
        seen = values[owner][~gaps]
        distinct, counts = np.unique(seen, return_counts=True)
        if covariate.levels is None:
            kinds = [VALUE] if len(seen) - counts.max() >= fewest else []
        else:
            by_size = np.argsort(counts, kind="stable")
            kinds = [int(distinct[k]) for k in by_size if min(counts[k], len(seen) - counts[k]) >= fewest]
        _refuse_copy(covariate.name, [_feature(seen, kind, 0.0) for kind in kinds], treated[~gaps])
        # A column of names is left out even if it has gaps: its labels would be stored, and refused in new data.
        if gaps.sum() >= fewest and (kinds or counts.max() >= fewest):
            kinds.append(GAP)
        if not kinds:
            screened[covariate.name] = "near-constant" if counts.max() >= fewest else "every level is rare"
        features += [(owner, kind, float(np.median(seen))) for kind in kinds]
    if not features:
        reasons = "; ".join(f"{name!r}: {reason}" for name, reason in screened.items())
        raise InputError(f"No covariate is left to look for heterogeneity in ({reasons or 'the formula has none'}).")
    if len(features) > MAX_COLUMNS:
        raise LimitError(
            f"The covariates make {len(features):,} columns, counting levels and indicators of gaps; the limit is "
            f"{MAX_COLUMNS:,}. Use fewer covariates, or merge small levels."
        )
    check_cells(len(treated) * len(features), "The covariate matrix", "Use fewer covariates.")
    x = np.column_stack([_feature(values[owner], kind, fill) for owner, kind, fill in features])
    copies = _copies(x)
    # Features are ordered by their content, so that the order of columns and the names of levels change no result.
    order = sorted(range(len(features)), key=lambda j: _fingerprint(x[:, j], treated))
    kept = [features[j] for j in order if j not in copies]
    owners = sorted({feature[0] for feature in kept})
    for j, original in copies.items():
        if features[j][0] not in owners:
            name = covariates[features[j][0]].name
            screened.setdefault(name, f"collinear with {covariates[features[original][0]].name}")
    return Encoding(
        [covariates[owner] for owner in owners], [(owners.index(o), kind, fill) for o, kind, fill in kept], screened
    )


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
