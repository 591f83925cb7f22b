"""Read a formula with Bambi's parser, formulae.

Names, calls and group terms are swapped for placeholders first. formulae then sees only the algebra of terms, and
can't drop a backtick, a bracket or a trailing word without notice.
"""

import ast
import itertools
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd
from formulae.parser import ParseError, Parser
from formulae.resolver import Resolver, ResolverError
from formulae.scanner import ScanError, Scanner
from formulae.terms import Intercept, Model

from bayesrct.data.frame import column
from bayesrct.errors import InputError, LimitError
from bayesrct.limits import MAX_COLUMNS

_NAME = r"[^\W\d][\w.]*"
_QUOTED = r"`[^`]*`|\"[^\"]*\"|'[^']*'"


@dataclass(frozen=True)
class Variable:
    """A column, or a call such as `np.log(x)`.

    `name` is what results show. `code` is a Python expression in which `alias(k)` stands for column k of the frame.
    """

    name: str
    code: str
    columns: tuple[str, ...]
    function: str | None = None


Term = tuple[Variable, ...]


@dataclass(frozen=True)
class GroupFormula:
    """One `(terms | group)`. The empty term is the intercept, and `by` has two columns for `a:b`."""

    by: tuple[str, ...]
    terms: tuple[Term, ...]
    correlated: bool


@dataclass(frozen=True)
class Formula:
    """A parsed formula. The intercept is implied, and is not among `terms`."""

    text: str
    outcome: Variable
    terms: tuple[Term, ...]
    groups: tuple[GroupFormula, ...]


def alias(position: int) -> str:
    """A name for a column that is safe in Python, formulae and formulaic alike."""
    return f"col_{position}_"


def term_name(term: Term) -> str:
    """The name of a term in results and prior keys."""
    return ":".join(variable.name for variable in term) or "1"


def plain_variable(frame: pd.DataFrame, name: str) -> Variable:
    """The variable that is just this column."""
    found = str(column(frame, name, "in the formula").name)
    return Variable(found, alias(list(frame.columns).index(found)), (found,))


def parse_formula(text: str, frame: pd.DataFrame, dot: Sequence[str] | None = None) -> Formula:
    """Parse `outcome ~ terms`, checking every name against the frame.

    `dot` lists the columns that `.` stands for, less those of the outcome; without it, `.` is refused.
    """
    if not isinstance(text, str) or len(sides := _split(" ".join(text.splitlines()), "~")) != 2:
        raise InputError(f"The formula must be text with one '~', such as 'y ~ treat + x'; got {text!r}.")
    _refuse_unquoted(text, frame)
    reader = _Reader(frame)
    left = reader.mask(sides[0]).strip()
    if left not in reader.variables:
        raise InputError(f"The outcome must be one column or one call, such as I(a - b); got {sides[0].strip()!r}.")
    outcome = reader.variables[left]
    reader.dot = None if dot is None else [name for name in dot if name not in outcome.columns]
    terms = reader.terms(sides[1])
    if () not in terms:
        raise InputError("The formula needs its intercept, which is the control arm's mean. Remove the '0' or '- 1'.")
    if any(outcome.code == variable.code for term in terms for variable in term):
        raise InputError(f"The outcome {outcome.name!r} is also on the right of the formula. Remove it there.")
    return Formula(text, outcome, tuple(term for term in terms if term), tuple(reader.groups))


class _Reader:
    def __init__(self, frame: pd.DataFrame) -> None:
        self.frame = frame
        self.dot: list[str] | None = None
        self.variables: dict[str, Variable] = {}
        self.groups: list[GroupFormula] = []

    def terms(self, text: str) -> tuple[Term, ...]:
        masked = self.mask(text)
        if odd := re.search(r"[^\w\s+\-*/:()]", masked):
            raise InputError(f"Can't read {odd.group()!r} in {text.strip()!r}. Put arithmetic inside I(...).")
        if power := re.search(r"\b(v\d+)\s*\*\s*\*|\(\s*(v\d+)\s*\)\s*\*\s*\*", masked):
            name = self.variables[power[1] or power[2]].name
            raise InputError(f"In a formula ** crosses terms, so {name}**2 is just {name}. Write I({name}**2).")
        _refuse_explosion(masked)
        try:
            parser = Parser(Scanner(f"outcome ~ {masked}").scan())
            model = Resolver(parser.parse()).resolve()
        except (ScanError, ParseError, ResolverError, IndexError, TypeError, ValueError, AttributeError) as error:
            raise InputError(f"Can't read {text.strip()!r} as a formula's terms.") from error
        if not parser.at_end() or not isinstance(model, Model):
            raise InputError(
                f"Can't read {text.strip()!r}: is a '+' missing, or a name with spaces not in `backticks`?"
            )
        terms: dict[frozenset[Variable], Term] = {}
        for term in model.common_terms:
            names = [] if isinstance(term, Intercept) else [part.name for part in getattr(term, "components", [term])]
            if names == ["group"]:
                continue
            if any(name not in self.variables for name in names):
                raise InputError(f"Can't read {text.strip()!r}: numbers and (1|group) terms can only be added.")
            terms.setdefault(frozenset(parts := tuple(self.variables[name] for name in names)), parts)
        return tuple(terms.values())

    def mask(self, text: str) -> str:
        pieces, at = [], 0
        while match := re.compile(rf"`[^`]*`|{_NAME}\s*\(|{_NAME}|\d[\w.]*|[(.]").search(text, at):
            token, end = match.group(), match.end()
            pieces.append(text[at : match.start()])
            if token.endswith("("):
                end = _closing(text, end - 1) + 1
                inside = text[match.end() : end - 1]
                token = self._bracket(inside) if token == "(" else self._keep(self._call(text[match.start() : end]))
            elif token == ".":
                if self.dot is None:
                    raise InputError("'.' is not allowed in this formula. Name the covariates.")
                names = [self._keep(plain_variable(self.frame, name)) for name in self.dot]
                token = f"({' + '.join(names) or 1})"
            elif not token.isdigit():
                token = self._keep(plain_variable(self.frame, _unquote(token)))
            pieces.append(token)
            at = end
        return " ".join([*pieces, text[at:]])

    def _keep(self, variable: Variable) -> str:
        known = {kept.code: key for key, kept in self.variables.items()}
        key = known.get(variable.code, f"v{len(self.variables)}")
        self.variables.setdefault(key, variable)
        return key

    def _bracket(self, inside: str) -> str:
        parts = _split(inside, "|")
        if len(parts) == 1:
            return f"({self.mask(inside)})"
        if parts[1:-1] not in ([], [""]):
            raise InputError(f"Can't read ({inside}): write (terms | group) or (terms || group).")
        terms = self.terms(parts[0])
        if not terms:
            raise InputError(f"({inside}) has no terms.")
        by: tuple[str, ...] = ()
        for level in _split(parts[-1], "/"):
            by += tuple(plain_variable(self.frame, _unquote(name.strip())).name for name in _split(level, ":"))
            self.groups.append(GroupFormula(by, terms, correlated=len(parts) == 2))
        return "group"

    def _call(self, source: str) -> Variable:
        names = {alias(position): name for position, name in enumerate(self.frame.columns)}

        def swap(match: re.Match[str]) -> str:
            token = match.group()
            after = source[match.end() :].lstrip()
            is_column = token.startswith("`") or (token in names.values() and not re.match(r"\(|=(?!=)", after))
            return plain_variable(self.frame, _unquote(token)).code if is_column else token

        try:
            call = ast.parse(re.sub(rf"{_QUOTED}|(?<![\w.]){_NAME}", swap, source), mode="eval").body
        except SyntaxError as error:
            raise InputError(f"Can't read the call {source!r}: {error.msg}.") from error
        if not isinstance(call, ast.Call):
            raise InputError(f"Can't read the call {source!r}.")
        if any(isinstance(node, ast.BitXor) for node in ast.walk(call)):
            raise InputError(f"In {source!r}, write a power with ** and not with ^.")
        functions = {id(node.func) for node in ast.walk(call) if isinstance(node, ast.Call)}
        used = [node.id for node in ast.walk(call) if isinstance(node, ast.Name) and id(node) not in functions]
        for name in used:
            if name not in names and name != "np":
                column(self.frame, name, "in the formula")
        code = ast.unparse(call)
        columns = tuple(dict.fromkeys(names[name] for name in used if name in names))
        return Variable(restore_names(code, self.frame), code, columns, ast.unparse(call.func))


def restore_names(code: str, frame: pd.DataFrame) -> str:
    """Put the user's column names back in place of their aliases."""
    return re.sub(r"col_(\d+)_", lambda match: str(frame.columns[int(match.group(1))]), code)


def _unquote(token: str) -> str:
    return token[1:-1] if len(token) > 1 and token[0] == token[-1] == "`" else token


def _blank_quotes(text: str) -> str:
    return re.sub(_QUOTED, lambda match: "\0" * len(match.group()), text)


def _depths(text: str) -> list[int]:
    depths, depth = [], 0
    for character in _blank_quotes(text):
        depth += (character == "(") - (character == ")")
        depths.append(depth)
    return depths


def _closing(text: str, opening: int) -> int:
    depths = _depths(text)
    if depths[opening] - 1 not in depths[opening:]:
        raise InputError(f"A bracket is not closed in {text.strip()!r}.")
    return depths.index(depths[opening] - 1, opening)


def _split(text: str, separator: str) -> list[str]:
    """Split outside brackets and quotes."""
    blanked, depths = _blank_quotes(text), _depths(text)
    cuts = [-1, *(at for at, found in enumerate(blanked) if found == separator and depths[at] == 0), len(text)]
    return [text[start + 1 : end] for start, end in itertools.pairwise(cuts)]


def _refuse_unquoted(text: str, frame: pd.DataFrame) -> None:
    """Unquoted, the column `b-foo` would read as b without foo."""
    bare = re.sub(r"`[^`]*`", " ", text)
    for name in frame.columns:
        needs_quotes = re.search(r"[^\W\d]", name) and not re.fullmatch(_NAME, name)
        if needs_quotes and re.search(rf"(?<![\w.'\"]){re.escape(name)}(?![\w.'\"])", bare):
            raise InputError(f"The column name {name!r} needs backticks in a formula: write `{name}`.")


def _refuse_explosion(masked: str) -> None:
    """Bound the number of terms before formulae spells them out, which takes exponential time."""
    counts = re.sub(r"\b(v\d+|group)\b", "one", masked)
    try:
        tree = ast.parse(counts.replace(":", "@").strip(), mode="eval").body
    except SyntaxError:
        return  # formulae gives the verdict on syntax

    def count(node: ast.expr) -> int:
        added = 0
        while isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add | ast.Sub):
            added += count(node.right) * isinstance(node.op, ast.Add)
            node = node.left
        if not isinstance(node, ast.BinOp):
            return added + 1
        left, right = count(node.left), count(node.right)
        if isinstance(node.op, ast.Pow):
            degree = node.right.value if isinstance(node.right, ast.Constant) else 1
            return added + sum(math.comb(left, size) for size in range(1, min(left, int(str(degree))) + 1))
        crossed = {ast.Mult: left * right + left + right, ast.MatMult: left * right}
        return added + crossed.get(type(node.op), left + right)  # type: ignore[arg-type]

    if (total := count(tree)) > MAX_COLUMNS:
        raise LimitError(f"The formula expands to {total:,} terms; the limit is {MAX_COLUMNS:,}. Use fewer terms.")
