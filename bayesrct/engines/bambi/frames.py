"""Read any frame in the user's own columns, as the inputs of a Bambi model's terms."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

from bayesrct.core.errors import InputError
from bayesrct.data.arms import arm_positions
from bayesrct.data.covariates import read_outcome
from bayesrct.data.formula import expand_formula
from bayesrct.data.frame import Grouping, as_pandas, column, is_missing, label_positions, read_labels, read_numbers
from bayesrct.data.terms import COUNT_PAIRS
from bayesrct.engines.bambi.formula import quoted
from bayesrct.engines.bambi.inputs import NEW_GROUP, NO_GROUP, Input, Inputs
from bayesrct.engines.bambi.names import column_name, is_ordinary
from bayesrct.families import get_family
from bayesrct.families.baseline import BaselineFamily
from bayesrct.models.reviews.table import Review
from bayesrct.models.specification import Column, GroupTerm, Specification, assign


@dataclass(frozen=True)
class Source:
    """The frame of a model, with its column of cell sizes `n`, or its reading as a `review`, if it has one.

    `derive` adds to any frame the columns that the package made from the user's: a factorial's arms, and baselines.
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
        positions = []
        for name, labels in self._labels.items():
            found = read_labels(column(frame, name))
            # A missing label is a label of its own.
            positions.append(np.append(label_positions(found.labels, among=labels), len(labels))[found.codes])
        return pd.MultiIndex.from_arrays(positions)


class FrameInputs(Inputs):
    """Inputs that can be read again from any frame. Bambi's rows are those analysed, in the user's order."""

    def __init__(self, spec: Specification, source: Source, rows: np.ndarray | slice = slice(None)) -> None:
        super().__init__(spec, rows)
        self._source = source
        self._formula = expand_formula(spec.formula, source.frame)
        self._site = None if spec.site_term is None else spec.site_term.group
        self._treatment = None if spec.trial is None else spec.arms.name
        # What says which effect's columns count in a row.
        self._arm_columns = () if self._treatment is None else (self._treatment,)
        if source.review is not None:
            self._analysed = source.review.rows.frame.iloc[rows]
        elif spec.trial is not None:
            self._analysed = source.frame[spec.trial.kept]
        self._group_columns = {name for term in spec.groups for name in self._columns_of(term.group)}
        codings = [coding for coding in spec.encoder.codings if coding.variable.is_column]
        self._of_numbers = {coding.variable.columns[0] for coding in codings if coding.levels is None}
        self._labelled = {coding.variable.columns[0] for coding in codings} - self._of_numbers
        self._labelled |= self._group_columns | ({scale.by for scale in spec.scales if scale.by} - self._of_numbers)
        self._response_columns: list[str] = []
        # The columns that Bambi reads as numbers by itself.
        self._numbers: set[str] = set()
        # What a prediction reads, but for the groups.
        self._needed: list[Input] = []

    # The inputs

    def outcome(self, frame: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
        """Each row's outcome, and its number of units."""
        outcome = self._formula.outcome
        family = get_family(self.spec.family)
        if isinstance(family, BaselineFamily):
            return family.read(outcome, frame).y, np.ones(len(frame))
        if outcome.function not in COUNT_PAIRS:
            return read_outcome(outcome, frame), np.ones(len(frame))
        events, trials = (read_outcome(member, frame) for member in outcome.members)
        if outcome.function == "cbind":
            trials = events + trials
        return events / np.maximum(trials, 1), trials

    def common(self, positions: list[int]) -> Input:
        columns = tuple(self.spec.columns[at] for at in positions)
        centre = np.array([one.mean for one in columns])
        unit = np.array([1.0 if one.ridge is None else one.sd for one in columns])
        encoded = self._encoded(columns, lambda features: (features - centre) / unit)
        x = self._with_uncompared(replace(encoded, values=super().common(positions).values), positions)
        if columns[0].role == "effect" and self._treatment is not None and is_ordinary(self._treatment):
            # Bambi codes the arms against the first, which is the control.
            self.table[self._treatment] = self._arm_values(self.spec.arms.codes)
            return self._need(replace(x, text=quoted(self._treatment)))
        return self._need(self._with_text(x, centred=True))

    def varying(self, term: GroupTerm, position: int) -> Input:
        z = self._encoded((term.columns[position],), lambda features: features).map(np.ravel)
        values = super().varying(term, position).values
        if (term.group.codes != NO_GROUP).all():
            return self._need(self._with_text(replace(z, values=values), centred=False))
        codes = self.codes(term.group)
        names = tuple(dict.fromkeys([*z.columns, *codes.columns]))
        self._need(z)
        return Input(values, names, lambda frame: z.of(frame) * (codes.of(frame) != NO_GROUP))

    def factor(self, group: Grouping) -> Input:
        factor = super().factor(group)
        self._use(factor.columns)
        if factor.columns != (group.name,) or not is_ordinary(group.name):
            return factor
        codes = group.codes[self.rows]
        is_tidy = column(self._analysed, group.name).tolist() == group.labels[codes].tolist()
        if not is_tidy or (codes == NO_GROUP).any():
            return factor
        self.table[group.name] = pd.Categorical.from_codes(codes, pd.Index(group.labels), ordered=True)
        return replace(factor, text=quoted(group.name))

    def levels(self, group: Grouping) -> Input:
        return self._need(super().levels(group))

    def codes(self, group: Grouping) -> Input:
        codes = super().codes(group).values
        if group.name == self._treatment:
            return Input(codes, (group.name,), self._arms)
        names = self._columns_of(group)
        labelled = codes != NO_GROUP
        has_none = not labelled.all()
        # Labels that start again in each site mean a group only together with the site.
        is_local = not Lookup(self._analysed[labelled], names).determines(codes[labelled])
        sites: tuple[str, ...] = ()
        if self._site is not None and (has_none or is_local):
            sites = self._columns_of(self._site)
        lookup = Lookup(self._analysed[labelled], (*sites, *names) if is_local else names)
        by_label = lookup.table(codes[labelled], new=len(group))
        without = Lookup(self._analysed[~labelled], sites) if has_none else None

        def read(frame: pd.DataFrame) -> np.ndarray:
            found = by_label[lookup.find(frame)]
            # In a site that has no such groups, a label means nothing.
            return found if without is None else np.where(without.find(frame) >= 0, NO_GROUP, found)

        return Input(codes, (*sites, *names), read)

    def offset(self) -> Input | None:
        known = super().offset()
        if known is None:
            return None
        offsets = self._formula.offsets
        names = tuple(name for offset in offsets for name in offset.columns)

        def read(frame: pd.DataFrame) -> np.ndarray:
            total = np.sum([read_outcome(offset, frame) for offset in offsets], axis=0)
            if np.isnan(total).any():
                raise InputError(f"offset({offsets[0].name}) is missing in some rows. Fill it in, or drop them.")
            return total

        return self._need(Input(known.values, names, read, name=" + ".join(one.name for one in offsets)))

    def known_sd(self) -> Input | None:
        name = self._source.n
        if name is None or super().known_sd() is None:
            return None

        def read(frame: pd.DataFrame) -> np.ndarray:
            values = read_numbers(column(frame, name))
            if not (values > 0).all():
                raise InputError(f"Column {name!r} must be above zero in every row. Correct it, or drop those rows.")
            return values**-0.5

        return self._need(Input(read(self._analysed), (name.strip(),), read))

    # Frames

    def data(self) -> pd.DataFrame:
        """The rows analysed, with these columns in dtypes from which `bambi.interpret` picks sensible values.

        It puts those columns in a DataTree, so one with a slash goes by its `column_name`, which `prepare` reads too.
        """
        spec = self.spec
        data = self._analysed.copy(deep=False)
        names = [name for name in data.columns if isinstance(name, str) and column_name(name) in self.table]
        names = [name for name in names if name not in self._response_columns]
        for name in names:
            values = column(data, name)
            is_number = types.is_numeric_dtype(values) and not types.is_bool_dtype(values)
            if name == self._treatment:
                # As a number, Bambi would compare its commonest value less one with that plus one.
                data[name] = pd.Categorical.from_codes(spec.arms.codes, pd.Index(spec.arms.labels), ordered=True)
            elif name in self._labelled or types.is_bool_dtype(values) or not (is_number or name in self._of_numbers):
                data[name] = values.mask(is_missing(values)).astype("category").cat.remove_unused_categories()
            elif not (isinstance(values.dtype, np.dtype) and values.dtype.kind in "iu"):
                data[name] = read_numbers(values)
        return data.rename(columns={name: column_name(name) for name in names})

    def prepare(self, data: object) -> pd.DataFrame:
        """Every row of the user's frame, with the sites' covariates that it lacks, such as those of `site_data=`.

        Rows that name no site are of a new one.
        """
        frame = as_pandas(data)
        absent = [name for name in self._source.frame.columns if isinstance(name, str) and name not in frame.columns]
        frame = frame.rename(columns={column_name(name): name for name in absent})
        frame = self._source.derive(frame)
        lacking = [name for name in self.spec.encoder.columns if name not in frame.columns]
        if self._site is None:
            return frame
        if not set(self._columns_of(self._site)) <= set(frame.columns):
            return frame.assign(**dict.fromkeys(self._columns_of(self._site), NEW_GROUP))
        sites = Lookup(self._analysed, self._columns_of(self._site))
        for name in lacking:
            codes, distinct = pd.factorize(self._analysed[name])
            if sites.determines(codes):
                frame[name] = distinct.array.take(sites.table(codes, new=-1)[sites.find(frame)], allow_fill=True)
        return frame

    def for_bambi(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Readable rows of a prepared frame, with the columns that Bambi's formula names as they are in `table`."""
        found = frame.copy(deep=False)
        for name in frame.columns:
            if isinstance(name, str) and column_name(name) != name:
                found[column_name(name)] = frame[name]
        if self._treatment is not None:
            found[column_name(self._treatment)] = self._arm_values(self._arms(frame))
        for name in self._numbers:
            found[name] = read_numbers(column(frame, name))
        if set(self._formula.outcome.columns) <= set(frame.columns):
            observed = get_family(self.spec.family).bambi_observed(*self.outcome(frame), trial_y=self.spec.modelled)
            found[self._response_columns] = observed.reshape(len(frame), -1)
        return found

    def is_lost(self, frame: pd.DataFrame) -> np.ndarray:
        """Mark the rows that an analysis would leave out. A frame of new rows may have no column of outcomes."""
        outcome = self._formula.outcome
        lost = np.zeros(len(frame), dtype=bool)
        if set(outcome.columns) <= set(frame.columns):
            y, units = self.outcome(frame)
            lost |= np.isnan(y.reshape(len(frame), -1)[:, 0]) | (units == 0)
        if self._source.n is not None:
            lost |= read_numbers(column(frame, self._source.n, "n=")) == 0
        if self._treatment is not None:
            lost |= is_missing(column(frame, self._treatment, "treatment="))
        return lost

    def readable(self, frame: pd.DataFrame) -> np.ndarray:
        """Mark all rows but the lost ones that the model can't read. Any other row that it can't read is an error."""
        lost = self.is_lost(frame)
        readable = np.ones(len(frame), dtype=bool)
        for name in {name for one in self._needed for name in one.columns}:
            if lost.any() and not is_missing(column(self._analysed, name)).any():
                readable &= ~(lost & is_missing(column(frame, name)))

        # The rest are rare, as a category that no analysed row has, so halving finds them quickly.
        doubtful = [np.flatnonzero(lost & readable)]
        while doubtful:
            rows = doubtful.pop()
            try:
                if len(rows):
                    self._read(frame.iloc[rows])
            except InputError:
                if len(rows) == 1:
                    readable[rows] = False
                else:
                    doubtful += np.array_split(rows, 2)
        # With no row to predict, let the inputs say why.
        self._read(frame[readable] if readable.any() else frame)
        return readable

    def has_the_trial_s_groups(self, frame: pd.DataFrame) -> bool:
        """Whether every label of a group is one of the trial's, counting the rows that were not analysed."""
        for name in self._group_columns & set(frame.columns):
            known = read_labels(column(self._source.frame, name)).labels
            if (label_positions(read_labels(column(frame, name)).labels, among=known) < 0).any():
                return False
        return True

    def _read(self, frame: pd.DataFrame) -> None:
        for one in self._needed:
            one.of(frame)

    def _need(self, x: Input) -> Input:
        self._needed.append(x)
        self._use(x.columns)
        return x

    def _use(self, names: Sequence[str]) -> None:
        """Put columns in the `table`. While the model is made, a call only looks at their names."""
        for name in map(column_name, names):
            if name not in self.table:
                self.table[name] = 0.0

    def _add_response(self, name: str, values: Any) -> str:
        """The user's own column, if it holds just these values, or else a new one."""
        own = [
            one
            for one in self._formula.outcome.columns
            if quoted(one) == one and is_ordinary(one) and self._is_numeric(one)
        ]
        name = next((one for one in own if np.array_equal(column(self._analysed, one), values)), name)
        while name in self._analysed.columns and not (name in own and np.array_equal(self._analysed[name], values)):
            name += "_"
        self._response_columns.append(name)
        return super()._add_response(name, values)

    def _is_numeric(self, name: str) -> bool:
        values = column(self._analysed, name)
        return types.is_numeric_dtype(values) and not values.isna().any()

    def _with_text(self, x: Input, *, centred: bool) -> Input:
        """Say a column in Bambi's own terms, if it is a product of a treatment of 0 and 1 and columns of numbers."""
        names = x.columns
        if not names or not all(map(self._is_plain_number, names)) or x.values.size != len(self._analysed):
            return x
        product = np.ones(len(self._analysed))
        texts = []
        for name in names:
            values = read_numbers(column(self._analysed, name))
            is_centred = centred and name != self._treatment
            product *= values - is_centred * values.mean()
            texts.append(f"center({quoted(name)})" if is_centred else quoted(name))
        text = ":".join(texts)
        if not np.allclose(x.values.ravel(), product, rtol=0, atol=1e-12 * np.ptp(product)):
            return x
        for name in set(names) - {self._treatment}:
            self.table[name] = read_numbers(column(self._analysed, name))
            self._numbers.add(name)
        return replace(x, text=text)

    def _is_plain_number(self, name: str) -> bool:
        if not is_ordinary(name) or not self._is_numeric(name):
            return False
        return self._is_binary if name == self._treatment else name not in self._labelled

    @property
    def _is_binary(self) -> bool:
        return self.spec.arms.labels.tolist() == [0, 1]

    def _arm_values(self, codes: np.ndarray) -> Any:
        """The treatment as Bambi reads it: numbers if it is 0 and 1, and otherwise labels, the control's first."""
        return (
            codes
            if self._is_binary
            else pd.Categorical.from_codes(codes, pd.Index(self.spec.arms.labels), ordered=True)
        )

    def _arms(self, frame: pd.DataFrame) -> np.ndarray:
        return arm_positions(column(frame, self.spec.arms.name, "treatment="), self.spec.arms)

    def _columns_of(self, group: Grouping) -> tuple[str, ...]:
        """Two for the factor `a:b`."""
        return next((part.by for part in self._formula.groups if ":".join(part.by) == group.name), (group.name,))

    def _encoded(self, columns: tuple[Column, ...], scale: Callable[[np.ndarray], np.ndarray]) -> Input:
        """The reader of some columns: their features, through `scale`, in the rows of their arms."""
        encoder = self.spec.encoder.select(one.covariate for one in columns if one.covariate)
        has_feature = np.array([bool(one.covariate) for one in columns])
        has_arms = bool(self._arm_columns) and any(one.arm for one in columns)

        def read(frame: pd.DataFrame) -> np.ndarray:
            features = np.ones((len(frame), len(columns)))
            features[:, has_feature] = encoder.encode(frame)
            return assign(scale(features), columns, self._arms(frame)) if has_arms else scale(features)

        names = list(self._arm_columns) if has_arms else []
        names += encoder.columns
        if self._site is not None and set(encoder.site_values) & set(encoder.columns):
            names += self._columns_of(self._site)
        return Input(np.empty(0), tuple(names), read)

    def _with_uncompared(self, x: Input, positions: list[int]) -> Input:
        """A subgroup that lacks an arm has the others' average effect, so its moderators are zero, not as encoded."""
        spec = self.spec
        moderators = [one for one in spec.columns if one.role == "moderator" and one.ridge is None]
        if self._treatment is None or spec.columns[positions[0]] not in moderators:
            return x
        features = spec.encoder.select(spec.columns[at].covariate for at in positions).encode(self._analysed)
        off_centre = ~np.isclose(features, [spec.columns[at].mean for at in positions], rtol=1e-12, atol=0)
        zeroed = (spec.x[:, positions] == 0) & off_centre
        if not zeroed.any():
            return x
        sources = spec.encoder.select(dict.fromkeys(one.covariate for one in moderators)).columns
        names = [name for name in sources if name in {group.name for group in spec.categories}]
        if not names or not all(map(Lookup(self._analysed, names).determines, zeroed.T)):
            names = sources
        subgroups = Lookup(self._analysed, names)
        is_zero = np.column_stack([subgroups.table(one, new=False) for one in zeroed.T])
        columns = tuple(dict.fromkeys([*x.columns, *names]))
        return Input(x.values, columns, lambda frame: x.of(frame) * ~is_zero[subgroups.find(frame)])
