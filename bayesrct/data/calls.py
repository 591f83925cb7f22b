"""Read the names and calls in a formula's text.

Names and quoted text are first swapped for placeholders. formulaic's parser and Python's then see
only syntax, so any column name or label is safe in a formula.
"""

import ast
import copy
import itertools
from dataclasses import dataclass, field, replace

import pandas as pd

from bayesrct.core.errors import InputError
from bayesrct.data.expressions import CONSTANTS, CONTRASTS, is_function
from bayesrct.data.frame import column
from bayesrct.data.terms import CATEGORY, LASSO, OFFSET, PAIRS, POOLS, RIDGE, Variable, alias
from bayesrct.data.winsorising import WINSORIZE

_QUOTES = "`'\""
_KEYWORDS = ("and", "or", "not", "in")
_SYNONYMS = {
    "factor": CATEGORY,
    "as.factor": CATEGORY,
    "as.numeric": "numeric",
    "is.na": "isnan",
    "prop": "p",
    "proportion": "p",
    "winsorise": WINSORIZE,
}


@dataclass
class Names:
    """The names and quoted text of one formula, by placeholder.

    Without a frame, any name may be a column.
    """

    frame: pd.DataFrame | None
    words: dict[str, str] = field(default_factory=dict)
    backticked: set[str] = field(default_factory=set)
    strings: dict[str, str] = field(default_factory=dict)

    def mask(self, text: str) -> str:
        """Swap every name and quoted text for its placeholder."""
        masked = []
        unquoted = []
        start = 0
        while start < len(text):
            end = _end_of_piece(text, start)
            piece = text[start:end]
            if piece[0] in _QUOTES:
                unquoted.append("'")
                masked.append(f" {self._keep_quoted(piece)} ")
            elif _is_name(piece) and (piece not in _KEYWORDS or self._is_column(piece)):
                unquoted.append(piece)
                masked.append(self._keep_word(piece))
                if text[end:].lstrip().startswith("("):
                    end = text.index("(", end)
            else:
                unquoted.append(piece)
                masked.append(" " if piece.isspace() else piece)
            start = end
        self._refuse_unquoted("".join(unquoted))
        return "".join(masked)

    def shown(self, masked: str) -> str:
        """A piece of masked text as the user wrote it, for messages."""
        for placeholder, string in self.strings.items():
            masked = masked.replace(f" {placeholder} ", repr(string)).replace(
                placeholder, repr(string)
            )
        for placeholder, word in self.words.items():
            masked = masked.replace(placeholder, word)
        return masked.strip()

    def column(self, placeholder: str) -> Variable:
        """The column that a placeholder names."""
        if placeholder not in self.words:
            raise InputError(
                f"Can't read {self.shown(placeholder)} as a term. Put a column's name in "
                "`backticks`."
            )
        name = self.words[placeholder].strip()
        if self.frame is not None and not (self._is_column(name) and self.frame.columns.is_unique):
            column(self.frame, name, "in the formula")
        return Variable.of_column(name)

    def call(self, masked: str) -> Variable:
        """The variable that a call makes. As in R, `^` is a power and `%in%` tests membership."""
        source = masked.replace("^", "**").replace("%in%", " in ")
        try:
            node = ast.parse(source, mode="eval").body
        except (SyntaxError, ValueError) as error:
            raise InputError(f"Can't read the call {self.shown(masked)!r}.") from error
        if not isinstance(node, ast.Call):
            raise InputError(f"Can't read {self.shown(masked)!r}. Put arithmetic inside I(...).")
        variable = self._variable(node)
        if variable.function == RIDGE:
            return self._with_ridge_members(variable, node)
        if variable.function == LASSO:
            if not node.args or node.keywords:
                raise InputError(
                    f"Can't read {variable.name!r}: write lasso(a, b, c). It sets its own penalty."
                )
            return with_members(variable, self._members(variable, node))
        if variable.function in (OFFSET, *PAIRS):
            wanted = 1 if variable.function == OFFSET else 2
            if len(node.args) != wanted or node.keywords:
                raise InputError(
                    f"Can't read {variable.name!r}: write offset(x), p(events, n), cbind(a, b) or "
                    "Surv(time, event)."
                )
            return replace(
                variable, members=tuple(self._variable(argument) for argument in node.args)
            )
        return variable

    def _variable(self, node: ast.expr) -> Variable:
        if isinstance(node, ast.Name):
            return self.column(node.id)
        if not isinstance(node, ast.Call):
            node = ast.Call(ast.Name(self._keep_word("I")), [node], [])
        name = ast.unparse(_Restorer(self, columns=None).visit(copy.deepcopy(node)))
        columns: list[str] = []
        call = _Restorer(self, columns).visit(copy.deepcopy(node))
        function = ast.unparse(call.func)
        if (
            self._is_column(function)
            and not is_function(function)
            and function not in (*POOLS, OFFSET, *PAIRS)
        ):
            raise InputError(f"Can't read {name!r}: is a '+' missing after {function!r}?")
        return Variable(
            name=name, code=ast.unparse(call), columns=tuple(columns), function=function
        )

    def _with_ridge_members(self, ridge: Variable, node: ast.Call) -> Variable:
        options = {
            self.words.get(str(option.arg)): getattr(option.value, "value", None)
            for option in node.keywords
        }
        scale = options.get("scale")
        valid_scale = isinstance(scale, int | float) and scale > 0
        if not node.args or set(options) - {"scale"} or (options and not valid_scale):
            raise InputError(
                f"Can't read {ridge.name!r}: write ridge(a, b), or ridge(a, b, scale=0.5) with a "
                "positive scale."
            )
        scaled = replace(ridge, scale=None if scale is None else float(scale))
        return with_members(scaled, self._members(ridge, node))

    def _members(self, pool: Variable, node: ast.Call) -> tuple[Variable, ...]:
        for argument in node.args:
            if isinstance(argument, ast.BinOp) and isinstance(
                argument.op, ast.Add | ast.Sub | ast.Mult
            ):
                raise InputError(
                    f"In {pool.name!r}, +, - and * could join terms or be arithmetic. Separate "
                    f"covariates with commas, as in {pool.function}(a, b), and put arithmetic "
                    "inside I(...)."
                )
        return tuple(dict.fromkeys(self._variable(argument) for argument in node.args))

    def _is_column(self, name: str) -> bool:
        return self.frame is not None and name in self.frame.columns

    def _keep_word(self, word: str) -> str:
        placeholder = f"_name{len(self.words)}_"
        self.words[placeholder] = word
        return placeholder

    def _keep_quoted(self, piece: str) -> str:
        if piece[0] == "`":
            placeholder = self._keep_word(piece[1:-1])
            self.backticked.add(placeholder)
            return placeholder
        placeholder = f"_text{len(self.strings)}_"
        self.strings[placeholder] = (
            piece[1:-1].replace("\\" + piece[0], piece[0]).replace("\\\\", "\\")
        )
        return placeholder

    def is_constant(self, placeholder: str) -> bool:
        """Whether a name inside a call is a constant such as `np.pi`, and no column."""
        word = self.words[placeholder]
        known = word in CONSTANTS or word in CONTRASTS
        return known and placeholder not in self.backticked and not self._is_column(word)

    def _refuse_unquoted(self, unquoted: str) -> None:
        """Unquoted, the column `b-foo` would read as b without foo."""
        padded = f" {unquoted} "
        for name in [] if self.frame is None else self.frame.columns.tolist():
            if (
                name not in unquoted
                or _is_name(name)
                or not any(character.isalpha() for character in name)
            ):
                continue
            for before, after in itertools.pairwise(padded.split(name)):
                if not _is_word(before[-1:]) and not _is_word(after[:1]):
                    raise InputError(
                        f"The column name {name!r} needs backticks in a formula: write `{name}`."
                    )


def with_members(pool: Variable, members: tuple[Variable, ...]) -> Variable:
    """A ridge or a lasso of these covariates."""
    columns = dict.fromkeys(name for member in members for name in member.columns)
    return replace(pool, code=str(pool.function), columns=tuple(columns), members=members)


class _Restorer(ast.NodeTransformer):
    """Put names and text back.

    With a list of `columns`, fill that list, and write each column as its alias.
    """

    def __init__(self, names: Names, columns: list[str] | None) -> None:
        self.names = names
        self.columns = columns

    def visit_Call(self, node: ast.Call) -> ast.Call:
        function = self.names.shown(ast.unparse(node.func))
        if self.columns is not None:
            function = _SYNONYMS.get(function, function)
        arguments = [self.visit(argument) for argument in node.args]
        options = [
            ast.keyword(self.names.shown(str(one.arg)), self.visit(one.value))
            for one in node.keywords
        ]
        return ast.Call(ast.Name(function), arguments, options)

    def visit_Name(self, node: ast.Name) -> ast.expr:
        if node.id in self.names.strings:
            return ast.Constant(self.names.strings[node.id])
        if node.id in self.names.words and self.names.is_constant(node.id):
            return ast.Name(self.names.words[node.id])
        name = self.names.column(node.id).name
        if self.columns is None:
            return ast.Name(name)
        if name not in self.columns:
            self.columns.append(name)
        return ast.Name(alias(self.columns.index(name)))


def split_sum(text: str) -> list[str]:
    """The parts of a formula's right side that "+" joins outside any brackets or quotes."""
    parts = [""]
    depth = 0
    start = 0
    while start < len(text):
        end = _end_of_piece(text, start)
        piece = text[start:end]
        depth += (piece == "(") - (piece == ")")
        if piece == "+" and depth == 0:
            parts.append("")
        else:
            parts[-1] += piece
        start = end
    return [part.strip() for part in parts if part.strip()]


def _is_word(text: str) -> bool:
    """Whether this is a run of letters, digits, dots and underscores."""
    return bool(text) and all(
        character == "." or character.isalnum() or f"_{character}".isidentifier()
        for character in text
    )


def _is_name(text: str) -> bool:
    return _is_word(text) and text[0] != "." and not text[0].isdigit()


def _end_of_piece(text: str, start: int) -> int:
    """Where the quoted text, word or single sign that begins at `start` ends."""
    first = text[start]
    end = start + 1
    if first in _QUOTES:
        while end < len(text) and text[end] != first:
            is_escape = text[end] == "\\" and first != "`"
            end += 2 if is_escape else 1
        if end >= len(text):
            raise InputError(f"A quote ({first}) is not closed in {text.strip()!r}.")
        return end + 1
    if text.startswith("%in%", start):
        return start + len("%in%")
    while _is_word(first) and _is_word(text[end : end + 1]):
        end += 1
    return end
