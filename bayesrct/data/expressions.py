"""Work out a call such as `np.log(x)` on a frame.

The call is interpreted, never run as Python. It can use only functions that work row by row, and
transforms that remember what they learnt from the trial. So it means the same on new rows, and a
saved file can't smuggle in code.
"""

import ast
import operator
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import pandas as pd

from bayesrct.core.errors import InputError, LimitError, listing
from bayesrct.core.limits import MAX_COLUMNS, check_cells
from bayesrct.data.frame import column, read_numbers, read_values
from bayesrct.data.order import is_merely_alphabetical
from bayesrct.data.ratings import in_own_order
from bayesrct.data.terms import CATEGORY, LASSO, Variable, alias
from bayesrct.data.winsorising import WINSORIZE, Cuts

CONSTANTS = {
    "True": True,
    "TRUE": True,
    "False": False,
    "FALSE": False,
    "None": None,
    "np.pi": np.pi,
    "np.e": np.e,
    "np.inf": np.inf,
    "np.nan": np.nan,
}
# By R's names and patsy's, to the name in formulaic's registry.
CONTRASTS = {
    "contr.treatment": "treatment",
    "Treatment": "treatment",
    "contr.SAS": "SAS",
    "contr.sum": "sum",
    "Sum": "sum",
    "contr.helmert": "helmert",
    "Helmert": "helmert",
    "contr.diff": "diff",
    "Diff": "diff",
    "contr.poly": "poly",
    "Poly": "poly",
}
_R_NAMES = {"ifelse": "where", "pmin": "minimum", "pmax": "maximum", "numeric": "positive"}
# Besides NumPy's universal functions, which all work row by row.
_ROW_BY_ROW = ("around", "clip", "digitize", "nan_to_num", "round")
_SUMMARIES = ("max", "mean", "median", "min", "percentile", "quantile", "std", "sum", "var")
_BASES = ("bs", "cc", "cr", "cs", "poly")
_STATEFUL = ("center", "scale", "standardize", WINSORIZE, *_BASES)
_ABOUT_MISSING = ("isnan", "isfinite", "nan_to_num")
_GIVE_VALUES = "Add its values under exactly that name, or fit again."
_ARITHMETIC: dict[type, Any] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.FloorDiv: np.floor_divide,
    ast.Mod: np.mod,
    ast.Pow: np.power,
    ast.BitAnd: np.logical_and,
    ast.BitOr: np.logical_or,
    ast.And: np.logical_and,
    ast.Or: np.logical_or,
    ast.USub: np.negative,
    ast.UAdd: np.positive,
    ast.Invert: np.logical_not,
    ast.Not: np.logical_not,
}
_COMPARISONS: dict[type, Any] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}


class UndefinedError(InputError):
    """A call has no value in the rows with these `labels`, though what it reads is there."""

    labels: pd.Index


@dataclass(frozen=True)
class Contrast:
    """A coding of categories, by its name in formulaic's registry, with its arguments."""

    name: str
    arguments: tuple[Any, ...] = ()
    options: tuple[tuple[str, Any], ...] = ()


@dataclass(frozen=True)
class Categories:
    """A column of labels, with what `C(...)` says of their order and coding."""

    values: pd.Series
    levels: list[Any] | None = None
    contrast: Contrast | None = None


@dataclass(frozen=True)
class Numbers:
    """A (row, column) array with NaN for missing values.

    A basis has several columns, told apart by `suffixes`.
    """

    values: np.ndarray
    suffixes: tuple[str, ...] = ("",)


def is_function(name: str) -> bool:
    """Whether a formula may know a function by this name."""
    of_formulas = ("I", "c", CATEGORY, "relevel", *_STATEFUL, *CONTRASTS, *_R_NAMES)
    return name in of_formulas or name in vars(np)


def evaluate(
    variable: Variable, frame: pd.DataFrame, state: dict[str, Any], *, learn: bool
) -> Numbers | Categories:
    """The values of a call. A row is missing if a column that the call reads is missing there.

    With `learn`, transforms such as `scale` write what they find into `state`; otherwise they read
    it from there.
    """
    if not variable.code:
        raise InputError(
            f"This fit does not hold how {variable.name!r} was computed. {_GIVE_VALUES}"
        )
    if variable.function == LASSO:
        raise InputError(
            f"Can't use {variable.name!r} here. It chooses the controls of a trial in rct.fit, as "
            "a term of its own: 'y ~ treat + lasso(a, b, c)'."
        )
    if not variable.columns:
        raise InputError(f"{variable.name!r} names no column of the data.")
    try:
        tree = ast.parse(variable.code, mode="eval").body
        with np.errstate(all="ignore"):
            if variable.is_column and isinstance(tree, ast.Call):
                labels = column(frame, variable.columns[0], "a covariate")
                return _Interpreter({alias(0): labels}, state, learn).visit(tree)
            return _evaluate_known_rows(variable, tree, frame, state, learn)
    except UndefinedError:
        raise
    except InputError as error:
        raise type(error)(f"In {variable.name!r}: {error}") from None
    except (SyntaxError, ValueError, TypeError, IndexError, OverflowError) as error:
        raise InputError(f"Can't evaluate {variable.name!r}: {str(error).rstrip('.')}.") from error


def is_winsorised(variable: Variable) -> bool:
    """Whether a call has `winsorize` in it."""
    return f"{WINSORIZE}(" in variable.code


def cuts_of(variable: Variable, frame: pd.DataFrame) -> list[Cuts]:
    """Where each `winsorize` of a call cuts these rows."""
    state: dict[str, Any] = {}
    evaluate(variable, frame, state, learn=True)
    return [Cuts(**learnt) for call, learnt in state.items() if call.startswith(WINSORIZE)]


def _evaluate_known_rows(
    variable: Variable, tree: ast.expr, frame: pd.DataFrame, state: dict[str, Any], learn: bool
) -> Numbers | Categories:
    inputs = {
        alias(at): read_values(column(frame, name, "a covariate"))
        for at, name in enumerate(variable.columns)
    }
    missing = {name: np.asarray(pd.isna(values)) for name, values in inputs.items()}
    known = np.ones(len(frame), dtype=bool)
    for name in set(inputs) - _tested_for_missing(tree):
        known &= ~missing[name]
    if learn and not known.any():
        raise InputError("Every row has a missing value. Remove it from the formula.")
    interpreter = _Interpreter(
        {name: values[known] for name, values in inputs.items()}, state, learn
    )
    result = interpreter.visit(tree)
    complete = ~np.any(list(missing.values()), axis=0)
    compared_nan = np.zeros(len(frame), dtype=bool)
    compared_nan[known] = interpreter.compared_nan & complete[known]
    # A call may ask for missing values, as np.where(x < 0, np.nan, x) does.
    asks_for_missing = any(
        isinstance(node, ast.Attribute) and node.attr == "nan" for node in ast.walk(tree)
    )
    if not asks_for_missing:
        _refuse_undefined(variable, frame.index[compared_nan])

    if _is_text(result):
        result = Categories(pd.Series(result))
    if isinstance(result, Categories):
        labels = (
            result.values.astype(object).set_axis(np.flatnonzero(known)).reindex(range(len(frame)))
        )
        return Categories(
            labels.mask(compared_nan).rename(variable.name), result.levels, result.contrast
        )
    if not isinstance(result, Numbers):
        result = Numbers(np.broadcast_to(_numbers(result), known.sum())[:, None])
    values = np.full((len(frame), len(result.suffixes)), np.nan)
    values[known] = result.values
    values[compared_nan] = np.nan
    undefined = np.isinf(values).any(axis=1)
    if not asks_for_missing:
        undefined |= np.isnan(values).any(axis=1) & complete
    _refuse_undefined(variable, frame.index[undefined])
    return Numbers(values, result.suffixes)


def _refuse_undefined(variable: Variable, rows: pd.Index) -> None:
    if len(rows):
        error = UndefinedError(
            f"{variable.name!r} is infinite or undefined in {len(rows):,} rows "
            f"({listing(rows, 4)}), as the log of zero or of a negative number is. Use a "
            "transform that every value allows, such as asinh."
        )
        error.labels = rows
        raise error


def _tested_for_missing(tree: ast.expr) -> set[str]:
    """The columns whose missing values the call deals with itself, as
    np.where(np.isnan(x), 0, x) does.
    """
    tests = [
        node
        for node in ast.walk(tree)
        if isinstance(node, ast.Call) and function_name(node) in _ABOUT_MISSING
    ]
    return {node.id for test in tests for node in ast.walk(test) if isinstance(node, ast.Name)}


def function_name(node: ast.Call) -> str:
    name = ast.unparse(node.func).removeprefix("np.")
    return _R_NAMES.get(name, name)


class _Interpreter(ast.NodeVisitor):
    """Numbers are arrays, and a column of text is a Series, which becomes numbers only
    where numbers are needed.
    """

    def __init__(self, inputs: dict[str, Any], state: dict[str, Any], learn: bool) -> None:
        self.inputs = inputs
        self.state = state
        self.learn = learn
        # NaN is neither above nor below anything, which would put its rows in a real group.
        self.compared_nan: Any = False

    def _note_nan(self, values: list[Any]) -> None:
        for value in values:
            if isinstance(value, np.ndarray) and value.dtype.kind == "f":
                self.compared_nan = self.compared_nan | np.isnan(value)

    def generic_visit(self, node: ast.AST) -> Any:
        raise InputError(
            "Only arithmetic, comparisons and functions can be used. Add the result to the data."
        )

    def visit_Constant(self, node: ast.Constant) -> Any:
        return node.value

    def visit_List(self, node: ast.List | ast.Tuple) -> list[Any]:
        return [self.visit(item) for item in node.elts]

    visit_Tuple = visit_List

    def visit_Name(self, node: ast.Name | ast.Attribute) -> Any:
        name = ast.unparse(node)
        if name in self.inputs:
            return self.inputs[name]
        if name in CONSTANTS:
            return CONSTANTS[name]
        if name in CONTRASTS:
            return Contrast(CONTRASTS[name])
        return self.generic_visit(node)

    visit_Attribute = visit_Name

    def visit_UnaryOp(self, node: ast.UnaryOp) -> Any:
        return self._operate(node.op, [node.operand])

    def visit_BinOp(self, node: ast.BinOp) -> Any:
        return self._operate(node.op, [node.left, node.right])

    def visit_BoolOp(self, node: ast.BoolOp) -> Any:
        operands = np.broadcast_arrays(*(_numbers(self.visit(operand)) for operand in node.values))
        return _ARITHMETIC[type(node.op)].reduce(operands)

    def _operate(self, sign: ast.AST, operands: list[ast.expr]) -> Any:
        if type(sign) not in _ARITHMETIC:
            return self.generic_visit(sign)
        return _ARITHMETIC[type(sign)](*(_numbers(self.visit(operand)) for operand in operands))

    def visit_Compare(self, node: ast.Compare) -> Any:
        sides = [node.left, *node.comparators]
        operators = [side.op for side in sides if isinstance(side, ast.BinOp)]
        if any(isinstance(one, ast.BitAnd | ast.BitOr) for one in operators):
            raise InputError("Put each comparison in brackets, as in (a > 1) & (b < 2).")
        values = [self.visit(side) for side in sides]
        self._note_nan(values)
        result = np.True_
        for sign, left, right in zip(node.ops, values, values[1:], strict=False):
            if self.learn and isinstance(sign, ast.In | ast.NotIn | ast.Eq | ast.NotEq):
                _refuse_absent_labels(left, right)
                _refuse_absent_labels(right, left)
            if isinstance(sign, ast.In | ast.NotIn):
                result = result & (_is_in(left, right) == isinstance(sign, ast.In))
            elif type(sign) in _COMPARISONS:
                result = result & _compare(_COMPARISONS[type(sign)], left, right)
            else:
                self.generic_visit(sign)
        return result

    def visit_Call(self, node: ast.Call) -> Any:
        name = function_name(node)
        arguments = [self.visit(argument) for argument in node.args]
        options = {str(option.arg): self.visit(option.value) for option in node.keywords}
        if any(option.startswith("_") or option == "out" for option in options):
            return self.generic_visit(node)
        if name == "I" and len(arguments) == 1 and not options:
            return arguments[0]
        if name == "c":
            return arguments
        if name == CATEGORY:
            return _categories(*arguments, **options)
        if name == "relevel":
            return _relevel(*arguments, **options)
        if name in CONTRASTS:
            return Contrast(CONTRASTS[name], tuple(arguments), tuple(options.items()))
        if name in ("isin", "digitize"):
            self._note_nan(arguments[:1])
        if name == "isin":
            return _is_in(*arguments, **options)
        if name == "where":
            return _where(*arguments, **options)
        if name == "isnan" and len(arguments) == 1:
            return np.asarray(pd.isna(arguments[0]))
        if name in _STATEFUL or name.removeprefix("nan") in _SUMMARIES:
            return self._remembering(name, ast.unparse(node), arguments, options)
        return _row_by_row(name, arguments, options)

    def _remembering(
        self, name: str, key: str, arguments: list[Any], options: dict[str, Any]
    ) -> Any:
        """Apply a function that depends on all the trial's rows, as it was applied to them."""
        if not self.learn and key not in self.state:
            raise InputError(f"This fit does not hold what {name}() learnt. {_GIVE_VALUES}")
        values = _numbers(arguments[0])
        if name == WINSORIZE:
            if self.learn:
                self.state[key] = asdict(Cuts.of(values, arguments[1:], options))
            return Cuts(**self.state[key]).apply(values)
        if name not in _STATEFUL:
            if self.learn:
                self.state[key] = np.asarray(
                    getattr(np, name)(values, *arguments[1:], **options)
                ).tolist()
            return np.asarray(self.state[key])

        from formulaic.transforms import TRANSFORMS

        if name in _BASES:
            _check_basis_size(
                len(values),
                [*arguments[1:2], options.get("df"), options.get("degree"), *arguments[3:4]],
            )
        saved = self.state.get(key, {})
        learnt = {
            item: np.asarray(value) if isinstance(value, list) else value
            for item, value in saved.items()
        }
        transform: Any = TRANSFORMS[name]
        result = transform(values, *arguments[1:], **options, _state=learnt)
        if self.learn:
            self.state[key] = {item: _as_plain_data(value) for item, value in learnt.items()}
        return _basis(result) if name in _BASES else np.asarray(result)


def _row_by_row(name: str, arguments: list[Any], options: dict[str, Any]) -> Any:
    function: Any = vars(np).get(name)
    if isinstance(function, np.ufunc) and function.signature is None and function.nout == 1:
        if len(arguments) != function.nin or options:
            raise InputError(f"{name}() takes {function.nin} argument(s), without names.")
        return function(*(_numbers(argument) for argument in arguments))
    if name in _ROW_BY_ROW:
        return function(_numbers(arguments[0]), *arguments[1:], **options)
    raise InputError(
        f"{name}() is not among the functions that a formula can use: NumPy's that work row by "
        f"row, summaries such as np.mean(x), C, I, {', '.join(_STATEFUL)}. Add the result to the "
        "data as a column."
    )


def _check_basis_size(n_rows: int, sizes: list[Any]) -> None:
    largest = max((size for size in sizes if isinstance(size, int | float)), default=1)
    if largest > MAX_COLUMNS:
        raise LimitError(f"The basis makes {largest:,} columns; the limit is {MAX_COLUMNS:,}.")
    check_cells(n_rows * int(largest), "The basis", "Use fewer degrees of freedom.")


def _basis(result: Any) -> Numbers:
    """formulaic gives a spline as a dict of columns, and a polynomial as an array."""
    if isinstance(result, dict):
        return Numbers(np.column_stack(list(result.values())), tuple(f"[{key}]" for key in result))
    values = np.asarray(result)
    is_named = hasattr(result, "__formulaic_metadata__")
    keys = result.__formulaic_metadata__.column_names if is_named else range(values.shape[1])
    return Numbers(values, tuple(f"[{key}]" for key in keys))


def _as_plain_data(value: Any) -> Any:
    if isinstance(value, dict):
        # A polynomial keeps its constants by degree, from zero up.
        value = [value[degree] for degree in range(len(value))]
    return np.asarray(value).tolist()


def _is_text(value: Any) -> bool:
    return isinstance(value, str | pd.Series) or (
        isinstance(value, np.ndarray) and value.dtype.kind in "OU"
    )


def _numbers(value: Any) -> np.ndarray:
    if isinstance(value, Categories):
        value = value.values
    if isinstance(value, pd.Series):
        return read_numbers(value)
    if isinstance(value, Numbers):
        raise InputError("A basis of several columns can't be used inside another call.")
    return np.asarray(value, dtype=float)


def _compare(test: Any, left: Any, right: Any) -> np.ndarray:
    """Compare text with text as it was typed, and anything with a number as numbers."""
    has_literal = isinstance(left, str) or isinstance(right, str)
    tests_equality = test in (operator.eq, operator.ne)
    if not (_is_text(left) and _is_text(right) and (has_literal or tests_equality)):
        return test(_numbers(left), _numbers(right))
    is_ordered = any(
        isinstance(side, pd.Series) and getattr(side.dtype, "ordered", False)
        for side in (left, right)
    )
    if is_ordered and not tests_equality:
        return np.asarray(test(_truly_ordered(left), _truly_ordered(right)))
    return test(np.asarray(left, dtype=object), np.asarray(right, dtype=object))


def _truly_ordered(side: Any) -> Any:
    if not isinstance(side, pd.Series) or not is_merely_alphabetical(side):
        return side
    return side.cat.reorder_categories(
        in_own_order(str(side.name), side.cat.categories.to_numpy(dtype=str))
    )


def _refuse_absent_labels(values: Any, wanted: Any) -> None:
    """A mistyped label matches no row, and would silently put them all on one side.

    A list may name some spare ones.
    """
    typed = [
        label
        for label in (wanted if isinstance(wanted, list) else [wanted])
        if isinstance(label, str)
    ]
    if not typed or not isinstance(values, pd.Series):
        return
    labels = [str(label) for label in values.dropna().unique()]
    absent = [label for label in typed if label not in labels]
    in_any_case = {label.casefold() for label in labels}
    slips = (
        absent
        if absent == typed
        else [label for label in absent if label.strip().casefold() in in_any_case]
    )
    if slips:
        raise InputError(
            f"No row of {values.name!r} is {listing(slips)}. Its labels are "
            f"{listing(sorted(labels))}."
        )


def _is_in(values: Any, choices: Any) -> np.ndarray:
    choices = choices if isinstance(choices, list) else [choices]
    return np.any([_compare(operator.eq, values, choice) for choice in choices], axis=0)


def _where(test: Any, yes: Any, no: Any) -> np.ndarray:
    if isinstance(yes, str) or isinstance(no, str) or (_is_text(yes) and _is_text(no)):
        return np.where(_numbers(test), np.asarray(yes, dtype=object), np.asarray(no, dtype=object))
    return np.where(_numbers(test), _numbers(yes), _numbers(no))


def _categories(data: Any, contrasts: Any = None, *, levels: Any = None) -> Categories:
    if not (contrasts is None or isinstance(contrasts, Contrast)) or not (
        levels is None or isinstance(levels, list)
    ):
        raise InputError("Write C(x), C(x, levels=['b', 'a']) or C(x, contr.treatment('b')).")
    if isinstance(data, Categories):
        return Categories(data.values, levels or data.levels, contrasts or data.contrast)
    return Categories(pd.Series(data), levels, contrasts)


def _relevel(data: Any, ref: Any) -> Categories:
    return _categories(data, Contrast("treatment", (ref,)))
