"""Parse a formula with formulaic, given R's operators and lme4's group terms, and
expand its terms as R does.
"""

import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from bayesrct.core.errors import InputError, LimitError
from bayesrct.core.limits import MAX_COLUMNS
from bayesrct.data.calls import Names, with_members
from bayesrct.data.terms import (
    CATEGORY,
    OFFSET,
    PAIRS,
    POOLS,
    SURVIVAL,
    Formula,
    GroupFormula,
    Term,
    Variable,
    term_name,
)

# R's order, loosest first. formulaic's own puts %in% level with *, and has no group terms.
_PRECEDENCE = {
    "~": 0,
    "|": 1,
    "||": 1,
    "+": 2,
    "-": 2,
    "*": 3,
    "/": 3,
    "in": 4,
    ":": 5,
    "^": 6,
    "**": 6,
}
_SIGNS = {"++": "+", "--": "+", "+-": "-", "-+": "-"}


def parse_formula(
    text: str, frame: pd.DataFrame | None = None, dot: Sequence[str] | None = None
) -> Formula:
    """Parse a formula as `expand_formula` does, and refuse one with no intercept, an
    offset or a pair of counts.
    """
    formula = expand_formula(text, frame, dot)
    formula.require_intercept()
    formula.refuse_offsets_and_pairs()
    return formula


def expand_formula(
    text: str, frame: pd.DataFrame | None = None, dot: Sequence[str] | None = None
) -> Formula:
    """Parse any `outcome ~ terms`. Nothing is evaluated.

    Parameters
    ----------
    frame
        If given, every name is checked against its columns.
    dot
        The columns that `.` stands for, less those of the outcome. Without it, `.` is refused.
    """
    wrong_shape = f"The formula must be text with one '~', such as 'y ~ treat + x'; got {text!r}."
    if not isinstance(text, str) or "~" not in text:
        raise InputError(wrong_shape)
    names = Names(frame)
    tree = _syntax_tree(names.mask(text), text)
    if _symbol(tree) != "~":
        raise InputError(wrong_shape)
    left, right = tree.args
    if _symbol(left) is not None or left.kind.value == "value":
        raise InputError(
            f"The outcome must be one column or one call, such as I(a - b); got {text!r}."
        )
    outcome = _Expander(names, text, dot=None).variable(left)
    others = None if dot is None else [name for name in dot if name not in outcome.columns]
    expansion = _Expander(names, text, dot=others).expand(right)

    offsets = [term for term in expansion.terms if len(term) == 1 and term[0].function == OFFSET]
    formula = Formula(
        text=text,
        outcome=outcome,
        terms=tuple(sorted((term for term in expansion.terms if term not in offsets), key=len)),
        groups=expansion.groups,
        offsets=tuple(term[0].members[0] for term in offsets),
        has_intercept=expansion.intercept is not False,
    )
    _check_places(formula)
    return formula


def _check_places(formula: Formula) -> None:
    outcomes = [formula.outcome]
    if formula.outcome.function == SURVIVAL:
        outcomes += formula.outcome.members
    for term in formula.all_terms:
        on_right = [*term, *(member for variable in term for member in variable.members)]
        for outcome in outcomes:
            if outcome in on_right:
                raise InputError(
                    f"The outcome {outcome.name!r} is also on the right of the formula. Remove it "
                    "there."
                )
        if any(variable.function in (OFFSET, *PAIRS) for variable in term):
            raise InputError(
                f"Can't use {term_name(term)!r}: an offset is added on its own, and a pair of "
                "columns is an outcome."
            )


def _syntax_tree(masked: str, text: str) -> Any:
    # Imported here, so that reading a saved result needs no parser.
    from formulaic.errors import FormulaicError
    from formulaic.parser.algos import tokenize, tokens_to_ast

    tokens = []
    try:
        for token in tokenize(masked):
            is_operator = token.kind is token.Kind.OPERATOR
            if is_operator and token.token[0] in "~|" and token.token[-1] in "+-":
                # The tokenizer runs signs together, as in `y ~ -1`.
                tokens.append(token.copy_with_attrs(token=token.token[:-1]))
                token.token = token.token[-1]
            if is_operator:
                token.token = _SIGNS.get(token.token, token.token)
            if is_operator and token.token not in _PRECEDENCE:
                raise InputError(
                    f"Can't read {token.token!r} in {text.strip()!r}. Put arithmetic inside I(...)."
                )
            tokens.append(token)
        return tokens_to_ast(tokens, _operators())
    except (FormulaicError, AttributeError) as error:
        raise InputError(
            f"Can't read {text.strip()!r}: is a '+', a term or a bracket missing, or a name with "
            "spaces not in `backticks`?"
        ) from error


@functools.cache
def _operators() -> Any:
    from formulaic.parser.types import Operator, OperatorResolver

    class Operators(OperatorResolver):
        @property
        def operators(self) -> list[Operator]:
            binary = [
                Operator(symbol, arity=2, precedence=precedence, associativity="left")
                for symbol, precedence in _PRECEDENCE.items()
            ]
            signs = [
                Operator(sign, arity=1, precedence=_PRECEDENCE[sign], fixity="prefix")
                for sign in "+-"
            ]
            return binary + signs

    return Operators()


def _symbol(node: Any) -> str | None:
    """The operator of a node of the syntax tree, or None for a name, call or number."""
    return node.operator.symbol if hasattr(node, "operator") else None


@dataclass(frozen=True)
class _Expansion:
    """What a part of a formula stands for.

    `intercept` is None where the part does not mention it.
    """

    terms: tuple[Term, ...] = ()
    groups: tuple[GroupFormula, ...] = ()
    intercept: bool | None = None


@dataclass(frozen=True)
class _Expander:
    names: Names
    text: str
    dot: Sequence[str] | None

    def variable(self, token: Any) -> Variable:
        if token.kind is token.Kind.PYTHON:
            return self.names.call(token.token)
        return self.names.column(token.token)

    def expand(self, node: Any) -> _Expansion:
        symbol = _symbol(node)
        if symbol is None:
            return self._leaf(node)
        if symbol in ("+", "-"):
            return self._sum(node)
        if symbol in ("|", "||"):
            return self._group(node)
        if symbol in ("^", "**"):
            return self._power(node)
        if symbol == "~":
            raise InputError(
                "The formula must be text with one '~', such as 'y ~ treat + x'; got "
                f"{self.text!r}."
            )
        return self._product(node)

    def _leaf(self, token: Any) -> _Expansion:
        if token.kind is not token.Kind.VALUE:
            return _Expansion(terms=((self.variable(token),),))
        if token.token in ("0", "1"):
            return _Expansion(intercept=token.token == "1")
        if token.token != ".":
            raise InputError(
                f"Can't read {token.token} in {self.text!r}. Put arithmetic inside I(...)."
            )
        if self.dot is None:
            raise InputError("'.' is not allowed in this formula. Name the covariates.")
        return _Expansion(terms=_distinct((Variable.of_column(name),) for name in self.dot))

    def _sum(self, node: Any) -> _Expansion:
        # A loop, since a sum of hundreds of terms is too deep for recursion.
        parts = []
        while node is not None and _symbol(node) in ("+", "-"):
            parts.append((_symbol(node), node.args[-1]))
            node = node.args[0] if len(node.args) == 2 else None
        if node is not None:
            parts.append(("+", node))
        terms: tuple[Term, ...] = ()
        groups: tuple[GroupFormula, ...] = ()
        intercept = None
        for sign, operand in reversed(parts):
            part = self.expand(operand)
            if part.intercept is not None:
                intercept = part.intercept == (sign == "+")
            if sign == "+":
                terms = _distinct([*terms, *part.terms])
                groups = tuple(dict.fromkeys([*groups, *part.groups]))
            else:
                terms = _without(terms, part.terms)
                groups = tuple(group for group in groups if group not in part.groups)
        return _Expansion(terms=terms, groups=groups, intercept=intercept)

    def _operand(self, node: Any) -> _Expansion:
        part = self.expand(node)
        if part.groups or not part.terms:
            raise InputError(
                f"Can't read {self.text!r}: numbers and (1|group) terms can only be added."
            )
        return part

    def _product(self, node: Any) -> _Expansion:
        left = self._operand(node.args[0])
        right = self._operand(node.args[1])
        symbol = _symbol(node)
        if symbol == ":":
            terms = _crossed(left.terms, right.terms)
        elif symbol == "*":
            terms = _distinct([*left.terms, *right.terms, *_crossed(left.terms, right.terms)])
        elif symbol == "/":
            terms = _distinct([*left.terms, *_crossed([_joined(left.terms)], right.terms)])
        else:
            terms = _crossed(left.terms, [_joined(right.terms)])
        return _Expansion(
            terms=terms, intercept=left.intercept if right.intercept is None else right.intercept
        )

    def _power(self, node: Any) -> _Expansion:
        base = self._operand(node.args[0])
        exponent = node.args[1]
        if len(base.terms) == 1:
            name = term_name(base.terms[0])
            raise InputError(
                f"In a formula ** and ^ cross terms, so {name}**2 is just {name}. Write "
                f"I({name}**2)."
            )
        if (
            _symbol(exponent) is not None
            or not exponent.token.isdecimal()
            or int(exponent.token) < 1
        ):
            raise InputError(
                f"In {self.text!r}, ** and ^ cross terms, and need a whole number after them."
            )
        terms = base.terms
        for _ in range(min(int(exponent.token), len(base.terms)) - 1):
            terms = _crossed(base.terms, terms)
        return _Expansion(terms=terms, intercept=base.intercept)

    def _group(self, node: Any) -> _Expansion:
        varying = self.expand(node.args[0])
        factors = self.expand(node.args[1])
        terms = tuple(sorted(varying.terms, key=len))
        if varying.intercept is not False:
            terms = ((), *terms)
        if (
            varying.groups
            or factors.groups
            or not factors.terms
            or not terms
            or factors.intercept is not None
        ):
            raise InputError(
                f"Can't read a group term of {self.text!r}: write (terms | group) or (terms || "
                "group)."
            )
        groups = []
        for factor in factors.terms:
            is_plain = [one.is_column and one.function in (None, CATEGORY) for one in factor]
            if not all(is_plain):
                raise InputError(
                    f"A group must be a column, not {term_name(factor)!r}. Add it to the data."
                )
            by = tuple(variable.columns[0] for variable in factor)
            groups.append(GroupFormula(by=by, terms=terms, correlated=_symbol(node) == "|"))
        return _Expansion(groups=tuple(groups))


def _distinct(terms: Iterable[Term]) -> tuple[Term, ...]:
    """Keep the first spelling of each term: `a:b` and `b:a` are one."""
    first: dict[frozenset[Variable], Term] = {}
    for term in terms:
        first.setdefault(frozenset(term), term)
        if len(first) > MAX_COLUMNS:
            raise LimitError(
                f"The formula expands to more than {MAX_COLUMNS:,} terms, the limit. Use fewer "
                "terms."
            )
    return tuple(first.values())


def _joined(terms: Iterable[Term]) -> Term:
    """The interaction of every variable in these terms."""
    return tuple(dict.fromkeys(variable for term in terms for variable in term))


def _crossed(left: Sequence[Term], right: Sequence[Term]) -> tuple[Term, ...]:
    return _distinct(_joined([first, second]) for first in left for second in right)


def _without(terms: Sequence[Term], removed: Sequence[Term]) -> tuple[Term, ...]:
    """Remove terms, also from among the members of a ridge or a lasso."""
    unwanted = {frozenset(term) for term in removed}
    kept = []
    for term in terms:
        if frozenset(term) in unwanted:
            continue
        pool = next((variable for variable in term if variable.function in POOLS), None)
        if pool is None:
            kept.append(term)
            continue
        others = frozenset(term) - {pool}
        members = tuple(member for member in pool.members if others | {member} not in unwanted)
        if members:
            smaller = with_members(pool, members)
            kept.append(tuple(smaller if variable is pool else variable for variable in term))
    return _distinct(kept)
