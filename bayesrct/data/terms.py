"""A parsed formula, as plain data."""

from dataclasses import dataclass, field

from bayesrct.core.errors import InputError

CATEGORY = "C"
RIDGE = "ridge"
LASSO = "lasso"
# These take a list of covariates.
POOLS = (RIDGE, LASSO)
OFFSET = "offset"
# `p(events, trials)` as in Bambi, and `cbind(events, failures)` as in R.
COUNT_PAIRS = ("p", "cbind")
SURVIVAL = "Surv"
# The outcomes that have two columns.
PAIRS = (*COUNT_PAIRS, SURVIVAL)


def alias(position: int) -> str:
    """What a variable's code calls the column at this position of its `columns`."""
    return f"col_{position}_"


@dataclass(frozen=True)
class Variable:
    """A column, or a call such as `np.log(x)`.

    Attributes
    ----------
    name
        What results show. Two spellings of one variable, such as `C(k)` and `factor(k)`, are equal.
    code
        An expression in which `alias(k)` stands for `columns[k]`. It is interpreted, never run. It
        is empty where an old file does not hold it.
    function
        The outermost function, or None for a column as it is.
    members
        The arguments of `ridge`, `lasso`, `offset`, `p`, `cbind` or `Surv`, each a variable of its
        own.
    scale
        The prior SD that a `ridge` fixes.
    """

    name: str = field(compare=False)
    code: str
    columns: tuple[str, ...]
    function: str | None = None
    members: tuple["Variable", ...] = ()
    scale: float | None = None

    @classmethod
    def of_column(cls, name: str) -> "Variable":
        """The variable that is just this column."""
        return cls(name=name, code=alias(0), columns=(name,))

    @classmethod
    def of_categories(cls, name: str) -> "Variable":
        """The variable `C(name)`."""
        return cls(
            name=f"{CATEGORY}({name})",
            code=f"{CATEGORY}({alias(0)})",
            columns=(name,),
            function=CATEGORY,
        )

    @property
    def is_column(self) -> bool:
        """Whether this is one column with its own values: `x`, `C(x)` or `C(x, ...)`."""
        as_category = (f"{CATEGORY}({alias(0)})", f"{CATEGORY}({alias(0)},")
        return self.function is None or self.code.startswith(as_category)


Term = tuple[Variable, ...]


def columns_of(*terms: Term) -> set[str]:
    """The columns of the data that these terms use."""
    return {name for term in terms for variable in term for name in variable.columns}


def term_name(term: Term) -> str:
    """The name of a term in results and prior keys."""
    return ":".join(variable.name for variable in term) or "1"


@dataclass(frozen=True)
class GroupFormula:
    """One `(terms | group)`.

    The empty term is the intercept, and `by` has two columns for `a:b`.
    """

    by: tuple[str, ...]
    terms: tuple[Term, ...]
    correlated: bool


@dataclass(frozen=True)
class Formula:
    """A parsed formula.

    `terms` has main effects first, and no intercept. `offsets` are what `offset()` holds.
    """

    text: str
    outcome: Variable
    terms: tuple[Term, ...]
    groups: tuple[GroupFormula, ...]
    offsets: tuple[Variable, ...] = ()
    has_intercept: bool = True

    @property
    def all_terms(self) -> list[Term]:
        """The common terms, then those inside group terms."""
        return [*self.terms, *(term for group in self.groups for term in group.terms)]

    @property
    def lassos(self) -> list[Term]:
        """The terms that offer candidates for the lasso to choose from."""
        return [term for term in self.terms if len(term) == 1 and term[0].function == LASSO]

    @property
    def columns(self) -> set[str]:
        """Every column that the formula names."""
        grouping = {name for group in self.groups for name in group.by}
        return grouping | columns_of((self.outcome,), self.offsets, *self.all_terms)

    def require_intercept(self) -> None:
        """Refuse a formula that removes its intercept."""
        if not self.has_intercept:
            raise InputError(
                "The formula needs its intercept, which is the control arm's mean. Remove the '0' "
                "or '- 1'."
            )

    def refuse_offsets_and_pairs(self) -> None:
        """Refuse what only a model of rates or of counts out of a total could use."""
        if self.offsets:
            raise InputError(
                f"This model takes no offset({self.offsets[0].name}). Add {self.offsets[0].name} "
                "as a covariate, or make the outcome a rate with I(y / exposure)."
            )
        if self.outcome.function == SURVIVAL:
            raise InputError(
                f"This model takes no censored outcome. Fit {self.outcome.name!r} with rct.fit."
            )
        if self.outcome.function in COUNT_PAIRS:
            raise InputError(
                f"This model takes one column as its outcome, not {self.outcome.name!r}. Give a "
                "row for each unit, or the share as I(events / n)."
            )
