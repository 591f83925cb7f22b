"""Read any frame in the user's own columns, as the inputs of a Bambi model's terms."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from bayesrct.core.errors import InputError
from bayesrct.data.arms import arm_positions
from bayesrct.data.column import Column, assign
from bayesrct.data.covariates import read_outcome, read_pair
from bayesrct.data.formula import expand_formula
from bayesrct.data.frame import column, read_labels, read_numbers, row_positions
from bayesrct.data.grouping import Grouping
from bayesrct.data.terms import COUNT_PAIRS
from bayesrct.engines.bambi.columns import Columns
from bayesrct.engines.bambi.formula import quoted
from bayesrct.engines.bambi.inputs import NO_GROUP, Input, Inputs
from bayesrct.engines.bambi.names import column_name, is_ordinary
from bayesrct.families import get_family
from bayesrct.families.baseline import BaselineFamily
from bayesrct.models.reviews.table import Review
from bayesrct.models.specification import Specification, TrialSpecification
from bayesrct.models.terms import GroupTerm


@dataclass(frozen=True)
class Source:
    """The frame of a model, with its column of cell sizes `n`, or its reading as a `review`, if it
    has one.

    `derive` adds to any frame the columns that the package made from the user's: a factorial's
    arms, and baselines.
    """

    frame: pd.DataFrame
    n: str | None = None
    review: Review | None = None
    derive: Callable[[pd.DataFrame], pd.DataFrame] = pd.DataFrame


class Lookup:
    """Finds the combinations of labels that some rows have in some columns, in any frame."""

    def __init__(self, rows: pd.DataFrame, names: Sequence[str]) -> None:
        self._labels = {name: read_labels(column(rows, name)).labels for name in names}
        keys = self._keys(rows)
        self._known = keys.unique()
        self.own = self._known.get_indexer(keys)

    def find(self, frame: pd.DataFrame) -> np.ndarray:
        """Each row's combination, numbered as in `own`; -1 for one that is new."""
        return self._known.get_indexer(self._keys(frame))

    def table(self, values: np.ndarray, new: float) -> np.ndarray:
        """The value of each combination, from those of the rows, and then `new`."""
        table = np.full(len(self._known) + 1, new, dtype=values.dtype)
        table[self.own] = values
        return table

    def determines(self, values: np.ndarray) -> bool:
        """Whether rows with the same labels have the same value."""
        return np.array_equal(self.table(values, new=0)[self.own], values)

    def _keys(self, frame: pd.DataFrame) -> pd.MultiIndex:
        # A missing label is a label of its own.
        positions = [
            row_positions(column(frame, name), among=labels, missing=len(labels))
            for name, labels in self._labels.items()
        ]
        return pd.MultiIndex.from_arrays(positions)


class FrameInputs(Inputs):
    """Inputs that can be read again from any frame.

    Bambi's rows are those analysed, in the user's order.
    """

    def __init__(
        self, spec: Specification, source: Source, rows: np.ndarray | slice = slice(None)
    ) -> None:
        super().__init__(spec, rows)
        self.source = source
        self.formula = expand_formula(spec.formula, source.frame)
        self.treatment = spec.arms.name if isinstance(spec, TrialSpecification) else None
        self.site_columns = () if spec.site_term is None else self._columns_of(spec.site_term.group)
        self.group_columns = {name for term in spec.groups for name in self._columns_of(term.group)}
        if source.review is not None:
            self.analysed = source.review.rows.frame.iloc[rows]
        elif isinstance(spec, TrialSpecification):
            self.analysed = source.frame[spec.trial.kept]
        self.columns = Columns(spec, self.analysed, self.group_columns)
        # What says which effect's columns count in a row.
        self._arm_columns = () if self.treatment is None else (self.treatment,)

    def table(self, names: Iterable[str]) -> pd.DataFrame:
        # Only calls read columns with missing values, and only their names while the model is made.
        found = pd.DataFrame({column_name(name): self.columns.in_formula(name) for name in names})
        found[found.columns[found.isna().any()]] = 0.0
        return found.assign(**self.responses)

    def outcome(self, frame: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
        """Each row's outcome, and its number of units."""
        outcome = self.formula.outcome
        family = get_family(self.spec.family)
        if isinstance(family, BaselineFamily):
            return family.read(outcome, frame).y, np.ones(len(frame))
        if outcome.function not in COUNT_PAIRS:
            return read_outcome(outcome, frame), np.ones(len(frame))
        events, trials = read_pair(outcome, frame)
        return events / np.maximum(trials, 1), trials

    def common(self, positions: list[int]) -> Input:
        columns = tuple(self.spec.columns[at] for at in positions)
        centre = np.array([one.mean for one in columns])
        unit = np.array([1.0 if one.ridge is None else one.sd for one in columns])
        encoded = self._encoded(columns, lambda features: (features - centre) / unit)
        x = self._with_uncompared(
            replace(encoded, values=super().common(positions).values), positions
        )
        if (
            columns[0].role == "effect"
            and self.treatment is not None
            and is_ordinary(self.treatment)
        ):
            # Bambi codes the arms against the first, which is the control.
            return replace(x, text=quoted(self.treatment))
        return self.columns.as_product(x, columns[0].name, centred=True)

    def varying(self, term: GroupTerm, position: int) -> Input:
        z = self._encoded((term.columns[position],), lambda features: features).map(np.ravel)
        values = super().varying(term, position).values
        if (term.group.codes != NO_GROUP).all():
            return self.columns.as_product(
                replace(z, values=values), term.columns[position].name, centred=False
            )
        codes = self.codes(term.group)
        names = tuple(dict.fromkeys([*z.columns, *codes.columns]))
        return Input(values, names, lambda frame: z.of(frame) * (codes.of(frame) != NO_GROUP))

    def factor(self, group: Grouping) -> Input:
        return self.columns.as_factor(super().factor(group))

    def codes(self, group: Grouping) -> Input:
        codes = super().codes(group).values
        if group.name == self.treatment:
            return Input(codes, (group.name,), self.arms)
        names = self._columns_of(group)
        labelled = codes != NO_GROUP
        has_none = not labelled.all()
        # Labels that start again in each site mean a group only together with the site.
        is_local = not Lookup(self.analysed[labelled], names).determines(codes[labelled])
        sites = self.site_columns if has_none or is_local else ()
        lookup = Lookup(self.analysed[labelled], (*sites, *names) if is_local else names)
        by_label = lookup.table(codes[labelled], new=len(group))
        without = Lookup(self.analysed[~labelled], sites) if has_none else None

        def read(frame: pd.DataFrame) -> np.ndarray:
            found = by_label[lookup.find(frame)]
            # In a site that has no such groups, a label means nothing.
            return found if without is None else np.where(without.find(frame) >= 0, NO_GROUP, found)

        return Input(codes, (*sites, *names), read)

    def offset(self) -> Input | None:
        known = super().offset()
        if known is None:
            return None
        offsets = self.formula.offsets
        names = tuple(name for offset in offsets for name in offset.columns)

        def read(frame: pd.DataFrame) -> np.ndarray:
            total = np.sum([read_outcome(offset, frame) for offset in offsets], axis=0)
            if np.isnan(total).any():
                raise InputError(
                    f"offset({offsets[0].name}) is missing in some rows. Fill it in, or drop them."
                )
            return total

        return Input(known.values, names, read, name=" + ".join(one.name for one in offsets))

    def known_sd(self) -> Input | None:
        name = self.source.n
        if name is None or super().known_sd() is None:
            return None

        def read(frame: pd.DataFrame) -> np.ndarray:
            values = read_numbers(column(frame, name))
            if not (values > 0).all():
                raise InputError(
                    f"Column {name!r} must be above zero in every row. Correct it, or drop those "
                    "rows."
                )
            return values**-0.5

        return Input(read(self.analysed), (name.strip(),), read)

    def arms(self, frame: pd.DataFrame) -> np.ndarray:
        """Each row's arm, or in a review its effect."""
        return arm_positions(column(frame, self.spec.arms.name, "treatment="), self.spec.arms)

    def _add_response(self, name: str, values: Any) -> str:
        """The user's own column, if it holds just these values, or else a new one."""
        for own in self.formula.outcome.columns:
            if (
                quoted(own) == own
                and is_ordinary(own)
                and np.array_equal(self.columns.held(own), values)
            ):
                return super()._add_response(own, values)
        while name in self.analysed.columns:
            name += "_"
        return super()._add_response(name, values)

    def _columns_of(self, group: Grouping) -> tuple[str, ...]:
        """Two for the factor `a:b`."""
        return next(
            (part.by for part in self.formula.groups if ":".join(part.by) == group.name),
            (group.name,),
        )

    def _encoded(
        self, columns: tuple[Column, ...], scale: Callable[[np.ndarray], np.ndarray]
    ) -> Input:
        """The reader of some columns: their features, through `scale`, in the rows of
        their arms.
        """
        encoder = self.spec.encoder.select(one.covariate for one in columns if one.covariate)
        has_feature = np.array([bool(one.covariate) for one in columns])
        has_arms = bool(self._arm_columns) and any(one.arm for one in columns)

        def read(frame: pd.DataFrame) -> np.ndarray:
            features = np.ones((len(frame), len(columns)))
            features[:, has_feature] = encoder.encode(frame)
            return (
                assign(scale(features), columns, self.arms(frame)) if has_arms else scale(features)
            )

        names = list(self._arm_columns) if has_arms else []
        names += encoder.columns
        if set(encoder.site_values) & set(encoder.columns):
            names += self.site_columns
        return Input(np.empty(0), tuple(names), read)

    def _with_uncompared(self, x: Input, positions: list[int]) -> Input:
        """A subgroup that lacks an arm has the others' average effect, so its
        moderators are zero, not as encoded.
        """
        spec = self.spec
        moderators = [one for one in spec.columns if one.role == "moderator" and one.ridge is None]
        if self.treatment is None or spec.columns[positions[0]] not in moderators:
            return x
        encoder = spec.encoder.select(spec.columns[at].covariate for at in positions)
        features = encoder.encode(self.analysed)
        off_centre = ~np.isclose(
            features, [spec.columns[at].mean for at in positions], rtol=1e-12, atol=0
        )
        zeroed = (spec.x[:, positions] == 0) & off_centre
        if not zeroed.any():
            return x
        sources = spec.encoder.select(dict.fromkeys(one.covariate for one in moderators)).columns
        names = [name for name in sources if name in {group.name for group in spec.categories}]
        if not names or not all(map(Lookup(self.analysed, names).determines, zeroed.T)):
            names = sources
        subgroups = Lookup(self.analysed, names)
        is_zero = np.column_stack([subgroups.table(one, new=False) for one in zeroed.T])
        columns = tuple(dict.fromkeys([*x.columns, *names]))
        return Input(x.values, columns, lambda frame: x.of(frame) * ~is_zero[subgroups.find(frame)])
