"""Lay a model's columns out as the terms of Bambi formulas.

Every part of a family has the same terms.
"""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from formulae.transforms import offset

from bayesrct.core.limits import check_cells
from bayesrct.data.column import Column
from bayesrct.data.grouping import Grouping
from bayesrct.engines.bambi.formula import Calls
from bayesrct.engines.bambi.inputs import NO_GROUP, Input, Inputs
from bayesrct.engines.bambi.names import term_name
from bayesrct.models.specification import Specification
from bayesrct.models.terms import GroupTerm, Scale

INTERCEPT = "1"


@dataclass(frozen=True)
class Term:
    """A term's `text` in the formula, and its `name` in the draws. With an empty text it is no part
    of the formula.

    A common term has the `positions` of its coefficients, and their `labels` if there are several.
    """

    text: str
    name: str
    positions: tuple[int, ...] = ()
    labels: tuple[str, ...] = ()

    @property
    def key(self) -> str:
        """Bambi's name for the term, under which it takes the prior."""
        return "Intercept" if self.text == INTERCEPT else self.text.replace("`", "")


class TermLayout:
    """The terms of the mean are `common`, then `varying` by group term and column, then any
    `offset`.

    Those of log sigma are `residual`, by the key of their scale, and then any `known_sd`. A
    prediction that leaves out the groups reads the `needed` inputs.
    """

    def __init__(self, inputs: Inputs) -> None:
        spec = inputs.spec
        self.inputs = inputs
        self.calls = Calls()
        self.needed: list[Input] = []
        by_term: dict[tuple[str, str], list[int]] = {}
        for at, column in enumerate(spec.columns):
            by_term.setdefault((column.role, column.term), []).append(at)
        self.common: list[Term] = []
        for positions in by_term.values():
            self.common.append(self._common(positions))
        self.varying = [self._varying(term) for term in spec.groups]
        self.offset = self._offset("as_offset", inputs.offset())

        scales = {scale.key: scale for scale in spec.scales}
        factors = zip(spec.residual.keys, spec.residual.index.T, strict=True)
        self.residual = {key: self._residual(scales[key], index) for key, index in factors}
        known_sd = inputs.known_sd()
        self.known_sd = self._offset(
            "log_known_sd", None if known_sd is None else known_sd.map(np.log)
        )

    def _write(self, function: str, x: Input, term: str) -> str:
        self.needed.append(x)
        return self.calls.write(function, x, term)

    def _common(self, positions: list[int]) -> Term:
        spec = self.inputs.spec
        columns = [spec.columns[at] for at in positions]
        first = columns[0]
        labels = _labels(spec, columns) if len(columns) > 1 else ()
        term = Term("", first.term, tuple(positions), labels)
        if not self.inputs.observes(first):
            return term
        x = self.inputs.common(positions)
        # Where every row is an estimate of the effect, the effect is the intercept.
        if not labels and (x.values == 1).all() and not any(one.text for one in self.common):
            return replace(term, text=INTERCEPT)
        function = "scaled" if first.ridge else "centred" if first.covariate else "indicators"
        return replace(term, text=self._write(function, x, first.term))

    def _varying(self, term: GroupTerm) -> list[Term]:
        group = term.group
        cells = len(group) * max(len(group.codes), len(group))
        check_cells(
            cells, f"Bambi's matrix of rows by {group.name}", "Use fewer groups, or another engine."
        )
        factor = self.calls.write("labels", self.inputs.factor(group), group.name)
        terms = []
        for position, column in enumerate(term.columns):
            name = column.name
            text = ""
            if self.inputs.observes(column):
                z = self.inputs.varying(term, position)
                is_level = not column.covariate and (z.values == 1).all()
                name = INTERCEPT if is_level or column.role == "intercept" else name
                text = (
                    f"{INTERCEPT if is_level else self.calls.write('in_groups', z, name)}|{factor}"
                )
            own = Term(text, f"{term_name(name)}|{term_name(group.name)}")
            # Bambi can't give an alias to a group term that has a double underscore.
            terms.append(replace(own, name=own.key) if "__" in text else own)
        return terms

    def _residual(self, scale: Scale, index: np.ndarray) -> Term:
        """A column for each of a scale's elements. Rows at the first level of a ratio have none."""
        if scale.labels is None or not index.any():
            return Term(INTERCEPT, "Intercept")
        labels = tuple(map(str, scale.labels))
        skipped = int((index == NO_GROUP).any())
        levels = Grouping(
            str(scale.by), index + skipped, np.array(["(first)"] * skipped + list(labels))
        )
        x = self.inputs.levels(levels).map(lambda indicators: indicators[:, skipped:])
        function = "later_levels" if skipped else "levels"
        text = self._write(function, x, levels.name)
        return Term(text, levels.name, labels=labels if len(labels) > 1 else ())

    def _offset(self, function: str, x: Input | None) -> list[str]:
        """Not inside Bambi's `offset()`, since `interpret` can't see a column in a call
        within a call.
        """
        if x is None:
            return []
        as_offset = x.map(lambda values: offset(pd.Series(values)))
        return [self._write(function, as_offset, x.name)]


def _labels(spec: Specification, columns: list[Column]) -> tuple[str, ...]:
    """What tells a term's columns apart, as Bambi writes it: `cash, north` for
    `arm[cash]:region[north]`.
    """
    labels = []
    for column in columns:
        parts = (
            [str(spec.effect_labels[column.arm - 1])]
            if column.arm and len(spec.effects) > 1
            else []
        )
        if column.ridge is not None:
            parts.append(column.covariate)
        elif column.covariate:
            (feature,) = spec.encoder.select([column.covariate]).features
            for factor in feature.factors:
                coding = spec.encoder.codings[factor.coding]
                parts.append(
                    factor.name(coding)
                    .removeprefix(coding.stem)
                    .removeprefix("[")
                    .removesuffix("]")
                )
        labels.append(", ".join(part for part in parts if part))
    return tuple(labels if len(set(labels)) == len(labels) else [column.name for column in columns])
