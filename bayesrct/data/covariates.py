"""Turn a formula's variables into numbers, with formulaic. No row is dropped: gaps are filled in and flagged."""

import ast
import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from bayesrct.core.process import ignore_warnings
from bayesrct.data.formula import Term, Variable, plain_variable, restore_names, term_name
from bayesrct.data.frame import Grouping, column, read_covariate, read_labels, read_numbers
from bayesrct.errors import InputError, LimitError, listing
from bayesrct.limits import MAX_COLUMNS, check_cells

CATEGORICAL = ("C", "factor")
_MISSING = "(missing)"
_BASES = ("bs", "cc", "cr", "cs", "poly")
_NUMPY = ("abs", "arcsinh", "asinh", "log1p", "sqrt")


@dataclass(frozen=True)
class Matrix:
    """Columns of numbers, with each one's name and the name of the term that it came from."""

    values: np.ndarray
    names: list[str]
    terms: list[str]


def read_outcome(outcome: Variable, frame: pd.DataFrame) -> np.ndarray:
    """Return the outcome for every row, with NaN where it is missing."""
    if outcome.function is None:
        return read_numbers(column(frame, outcome.name))
    inputs = pd.DataFrame(
        {plain_variable(frame, name).code: _as_column(read_covariate(column(frame, name))) for name in outcome.columns}
    )
    complete = inputs.notna().all(axis=1).to_numpy()
    values = _evaluate([(outcome,)], inputs[complete], frame).values
    if values.shape[1] != 1:
        raise InputError(f"The outcome {outcome.name!r} must be one column of numbers.")
    result = np.full(len(frame), np.nan)
    result[complete] = values[:, 0]
    return result


@dataclass
class Covariates:
    """The baseline columns of the rows analysed. Each is read once, and its gaps are recorded."""

    frame: pd.DataFrame
    weights: np.ndarray
    site: Grouping | None = None
    gaps: dict[str, np.ndarray] = field(default_factory=dict)
    indicators: dict[str, np.ndarray] = field(default_factory=dict)
    categories: dict[str, Grouping] = field(default_factory=dict)
    _read: dict[str, Any] = field(default_factory=dict)

    def matrix(self, terms: Sequence[Term]) -> Matrix:
        """Build these terms' columns, coded against an intercept that is left out."""
        terms = [tuple(self._prepare(variable) for variable in term) for term in terms]
        inputs = {}
        for variable in _variables(terms):
            for name in variable.columns:
                code = plain_variable(self.frame, name).code
                code = code if code in variable.code else _as_factor(code)
                if code not in self._read:
                    reader = read_covariate if code.startswith("col_") else read_labels
                    self._read[code] = self._fill(name, reader(column(self.frame, name)))
                inputs[code] = self._read[code]
        return _evaluate(terms, pd.DataFrame(inputs, index=range(len(self.frame)), copy=False), self.frame)

    def _prepare(self, variable: Variable) -> Variable:
        """Inside `C(x)`, read x as labels, whatever it looks like."""
        if variable.function in CATEGORICAL and len(variable.columns) == 1:
            code = plain_variable(self.frame, variable.columns[0]).code
            labelled = re.sub(rf"^\w+\({code}(?=[,)])", f"C({_as_factor(code)}", variable.code)
            return Variable(variable.name, labelled, variable.columns, variable.function)
        return variable

    def _fill(self, name: str, values: np.ndarray | Grouping) -> Any:
        labels = values.labels if isinstance(values, Grouping) else None
        numbers = np.where(values.codes < 0, np.nan, values.codes) if isinstance(values, Grouping) else values
        if np.isnan(numbers).all():
            raise InputError(f"The covariate {name!r} is missing in every row analysed. Remove it from the formula.")
        numbers = self._spread_over_sites(name, numbers)
        gaps = np.isnan(numbers)
        if gaps.any():
            self.gaps[name] = gaps
        if labels is not None:
            self.categories[name] = Grouping(name, np.where(gaps, -1, numbers).astype(np.int32), labels)
            categories = pd.Index([*labels, _MISSING] if gaps.any() else labels)
            return pd.Categorical.from_codes(np.where(gaps, len(labels), numbers).astype(int), categories)
        ends = np.unique([np.nanmin(numbers), np.nanmax(numbers)])
        if (gaps | (numbers == ends[0]) | (numbers == ends[-1])).all():
            codes = np.where(gaps, -1, numbers > ends[0]).astype(np.int8)
            self.categories[name] = Grouping(name, codes, read_labels(pd.Series(ends)).labels)
        if gaps.any():
            self.indicators[name] = gaps
        return np.where(gaps, np.average(numbers[~gaps], weights=self.weights[~gaps]), numbers)

    def _spread_over_sites(self, name: str, numbers: np.ndarray) -> np.ndarray:
        """A covariate of the sites is known for every row of a site, or the site is refused."""
        known = ~np.isnan(numbers)
        if self.site is None or known.all():
            return numbers
        sites = Grouping(name, np.where(known, self.site.codes, -1), self.site.labels)
        if sites.varies(numbers).any():
            return numbers
        absent = np.bincount(sites.codes[known], minlength=len(sites)) == 0
        if absent.any():
            raise InputError(
                f"The site covariate {name!r} is missing for {listing(sites.labels[absent])}. "
                "Fill it in, or drop the covariate or the site."
            )
        return sites.per_group(numbers)[self.site.codes]


def _as_factor(code: str) -> str:
    return code.replace("col_", "fac_")


def _as_column(values: np.ndarray | Grouping) -> Any:
    if isinstance(values, Grouping):
        return pd.Categorical.from_codes(values.codes, pd.Index(values.labels))
    return values


def _variables(terms: Iterable[Term]) -> list[Variable]:
    return list(dict.fromkeys(variable for term in terms for variable in term))


def _evaluate(terms: Sequence[Term], inputs: pd.DataFrame, frame: pd.DataFrame) -> Matrix:
    if not terms:
        return Matrix(np.empty((len(inputs), 0)), [], [])
    _check_width(terms, inputs)
    if all(len(term) == 1 and term[0].code in inputs and inputs[term[0].code].dtype == float for term in terms):
        # Plain numeric columns, the usual case, need no formula engine.
        names = [term_name(term) for term in terms]
        return Matrix(np.column_stack([inputs[term[0].code] for term in terms]), names, names)
    matrix = _materialise(terms, inputs)
    shown = {frozenset(variable.code for variable in term): term for term in terms}
    names, owners = [], []
    for encoded in matrix.model_spec.structure[1:]:
        term = shown[frozenset(ast.unparse(ast.parse(factor.expr)) for factor in encoded.term.factors)]
        for name in encoded.columns:
            name = re.sub(r"C\(fac_(\d+)_\)", r"col_\1_", name).replace("fac_", "col_").replace("[T.", "[")
            names.append(restore_names(name, frame))
            owners.append(term_name(term))
    values = np.asarray(matrix, dtype=float)[:, 1:]
    for name, undefined in zip(names, (~np.isfinite(values)).sum(axis=0), strict=True):
        if undefined:
            raise InputError(
                f"{name!r} is infinite or undefined in {undefined:,} rows, as the log of zero or of a negative number "
                "is. Use a transform that every value allows, such as asinh."
            )
    return Matrix(values, names, owners)


def _materialise(terms: Sequence[Term], inputs: pd.DataFrame, **functions: Any) -> Any:
    import formulaic

    # An explicit namespace: by default formulaic would read the caller's variables.
    context = {name: getattr(np, name) for name in _NUMPY} | functions
    text = " + ".join(["1", *(":".join(variable.code for variable in term) for term in terms)])
    try:
        with ignore_warnings(), np.errstate(all="ignore"):
            return formulaic.model_matrix(text, inputs, context=context, na_action="ignore", output="numpy")
    except (formulaic.errors.FormulaicError, ValueError, TypeError) as error:
        shown = " + ".join(term_name(term) for term in terms)
        hint = " Use functions, such as np.mean(x), and not methods." if isinstance(error.__cause__, NameError) else ""
        raise InputError(f"Can't evaluate {shown!r}: {error.__cause__ or error}.{hint}") from error


def _check_width(terms: Sequence[Term], inputs: pd.DataFrame) -> None:
    def width(variable: Variable) -> int:
        used = [inputs[code] for code in inputs if str(code) in variable.code]
        if variable.function is None or "fac_" in variable.code:
            return max(used[0].nunique() - 1, 1) if used[0].dtype == "category" else 1
        call = ast.parse(variable.code, mode="eval").body
        assert isinstance(call, ast.Call)
        if variable.function in CATEGORICAL and call.args:
            inner = Variable(variable.name, f"I({ast.unparse(call.args[0])})", variable.columns, "I")
            values = _materialise([(inner,)], inputs, I=lambda values: pd.factorize(pd.Series(values))[0])
            return max(int(np.asarray(values)[:, 1].max()), 1)
        sizes = [*call.args[1:], *(keyword.value for keyword in call.keywords if keyword.arg in ("df", "degree"))]
        whole = [size.value for size in sizes if isinstance(size, ast.Constant) and isinstance(size.value, int)]
        return max([1, *whole]) if variable.function in _BASES else 1

    widths = {term_name(term): math.prod(width(variable) for variable in term) for term in terms}
    widest = max(widths, key=lambda name: widths[name])
    if sum(widths.values()) > MAX_COLUMNS:
        raise LimitError(
            f"The formula makes {sum(widths.values()):,} columns, {widths[widest]:,} of them from {widest!r}; the "
            f"limit is {MAX_COLUMNS:,}. An identifier belongs in (1|group), strata= or cluster=."
        )
    check_cells(len(inputs) * sum(widths.values()), "The covariate matrix", "Use fewer covariates, or (1|group).")
