"""Expand a formula's terms into columns, so that each treatment coefficient is an
average effect.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from bayesrct.core.errors import InputError, LimitError, listing
from bayesrct.core.limits import MAX_COLUMNS
from bayesrct.core.notes import Note, note
from bayesrct.core.tall import rowwise
from bayesrct.data.column import Column
from bayesrct.data.covariates import Covariates, Matrix
from bayesrct.data.grouping import Grouping
from bayesrct.data.terms import RIDGE, Term, term_name
from bayesrct.models.identification import Identification, Uncompared


@dataclass
class ColumnSet:
    """Columns under construction, with their values before any arm is applied."""

    arms: Grouping
    covariates: Covariates
    columns: list[Column] = field(default_factory=list)
    values: list[np.ndarray] = field(default_factory=list)
    ridge_scales: dict[str, float | None] = field(default_factory=dict)
    notes: list[Note] = field(default_factory=list)
    uncompared: list[Uncompared] = field(default_factory=list)

    @classmethod
    def of_covariates(cls, covariates: Covariates) -> "ColumnSet":
        """For rows that have no treatment, such as a review's studies.

        No term then moderates one.
        """
        untreated = Grouping(
            name="", codes=np.zeros(len(covariates.frame), int), labels=np.zeros(1)
        )
        return cls(untreated, covariates)

    def add_terms(self, terms: Sequence[Term], *, centred: bool) -> None:
        """Add the terms' columns: the intercept, the arms, covariates, then moderators."""
        split = [split_treatment(term, self.arms.name) for term in terms]
        ones = np.ones(len(self.arms.codes))
        if (False, ()) in split:
            self._append(Column(name="Intercept", term="Intercept", role="intercept"), ones)
        if (True, ()) in split:
            for arm in range(1, len(self.arms)):
                self._append(
                    Column(name=self._arm_name(arm), term=self.arms.name, role="effect", arm=arm),
                    ones,
                )
        for moderates in (False, True):
            rest = [term for has_treatment, term in split if term and has_treatment == moderates]
            ridges = [term for term in rest if any(variable.function == RIDGE for variable in term)]
            if ridges and not centred:
                raise InputError(
                    "ridge(...) can't be inside a (terms | group). Add it as a term of its own."
                )
            matrix = self.covariates.matrix(
                [term for term in rest if term not in ridges], separate=centred
            )
            self._note_reduced(matrix.names)
            self.add(matrix, moderates=moderates, centred=centred)
            for term in ridges:
                self._add_ridge(term, moderates=moderates)

    def add(
        self, matrix: Matrix, *, moderates: bool, centred: bool = True, ridge: str | None = None
    ) -> None:
        """Add covariates or, for each treated arm, their interactions with it."""
        for covariate, term, raw in zip(matrix.names, matrix.terms, matrix.values.T, strict=True):
            mean, sd = self._moments(raw)
            if not centred:
                values = raw
            elif sd == 0:
                values = np.zeros(len(raw))
            elif ridge:
                values = (raw - mean) / sd
            else:
                values = raw - mean
            name = f"{term}[{covariate}]" if ridge else covariate
            plain = Column(
                name=name,
                term=term,
                role="covariate",
                mean=mean,
                sd=sd,
                ridge=ridge,
                covariate=covariate,
            )
            if not moderates:
                self._append(plain, values)
                continue
            for arm in range(1, len(self.arms)):
                label = f"{self._arm_name(arm)}:{name}"
                key = f"{self.arms.name}:{term}"
                self._append(
                    replace(plain, name=label, term=key, role="moderator", arm=arm), values
                )

    def identified(self) -> tuple[tuple[Column, ...], np.ndarray, list[str]]:
        """Finish: the columns and values that the data can tell apart, and the names of
        those dropped.
        """
        values = rowwise(lambda *columns: np.array(columns).T.copy(), *self.values)
        self.values.clear()
        found = Identification(self.columns, values, self.arms, self.covariates)
        self.uncompared = found.uncompared
        columns = tuple(
            column for column, kept in zip(found.columns, found.keep, strict=True) if kept
        )
        dropped = [
            column.name for column, kept in zip(found.columns, found.keep, strict=True) if not kept
        ]
        return columns, values[:, found.keep] if dropped else values, dropped

    def _note_reduced(self, names: list[str]) -> None:
        reduced = [
            feature.name
            for feature in self.covariates.encoder.select(names).features
            if feature.less
        ]
        remark = nearly_collinear(columns=reduced)
        if reduced and remark not in self.notes:
            self.notes.append(remark)

    def _append(self, column: Column, values: np.ndarray) -> None:
        if len(self.columns) >= MAX_COLUMNS:
            raise LimitError(
                f"The formula makes more than {MAX_COLUMNS:,} columns, the limit. Use fewer terms."
            )
        if column.role == "covariate" and column.name in ("Intercept", "sigma"):
            # Backticks tell the user's column from the model's own parameter.
            column = replace(column, name=f"`{column.name}`", term=f"`{column.name}`")
        if any(column.name == other.name for other in self.columns):
            column = replace(column, name=f"{column.name} #{len(self.columns)}")
        self.columns.append(column)
        self.values.append(values)

    def _arm_name(self, arm: int) -> str:
        return (
            self.arms.name if len(self.arms) == 2 else f"{self.arms.name}[{self.arms.labels[arm]}]"
        )

    def _moments(self, values: np.ndarray) -> tuple[float, float]:
        """The mean and SD: over sites for a covariate of the sites, and over units otherwise."""
        site = self.covariates.site
        weights = self.covariates.weights
        if site is not None and not site.varies(values).any():
            values = site.per_group(values)
            weights = np.ones(len(site))
        total = weights.sum()
        mean = float(weights @ values / total)
        if np.ptp(values) <= 1e-14 * abs(mean):
            return mean, 0.0
        deviations = values - mean
        squares = weights @ np.square(deviations, out=deviations)
        return mean, float(np.sqrt(squares / (total - 1)))

    def _add_ridge(self, term: Term, *, moderates: bool) -> None:
        if len(term) > 1:
            raise InputError(
                f"In {term_name(term)!r}, ridge(...) can interact with the treatment only."
            )
        prefix = f"{self.arms.name}:" if moderates else ""
        name = "ridge"
        if f"sd({prefix}{name})" in self.ridge_scales:
            name = f"ridge{len(self.ridge_scales) + 1}"
        key = f"sd({prefix}{name})"
        self.ridge_scales[key] = term[0].scale
        matrix = self.covariates.matrix([(member,) for member in term[0].members])
        self.add(replace(matrix, terms=[name] * len(matrix.names)), moderates=moderates, ridge=key)


def split_treatment(term: Term, treatment: str) -> tuple[bool, Term]:
    """Whether a term has the treatment, and the rest of it."""
    for variable in term:
        if treatment in variable.columns and not variable.is_column:
            raise InputError(
                f"The treatment {treatment!r} is inside {variable.name!r}. Write interactions as "
                f"{treatment}:x, so that the average effect can be computed. To pool arms, make a "
                "new column for treatment=."
            )
    rest = tuple(variable for variable in term if treatment not in variable.columns)
    return len(rest) < len(term), rest


@note
def dropped_columns(*, columns: list[str]) -> str:
    return (
        "These columns are left out, since they are constant or collinear with others: "
        f"{listing(columns)}."
    )


@note
def nearly_collinear(*, columns: list[str]) -> str:
    return (
        f"Nearly collinear with related terms: {listing(columns)}. Each is replaced by its "
        "residual on those terms. The model is the same, but their coefficients change."
    )
