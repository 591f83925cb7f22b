"""Read any frame in the user's own columns, as the inputs of a Bambi model's terms."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from pandas.api import types

from bayesrct.core.errors import InputError
from bayesrct.data.arms import arm_positions
from bayesrct.data.covariates import read_outcome
from bayesrct.data.formula import expand_formula
from bayesrct.data.frame import Grouping, as_pandas, column, is_missing, label_positions, read_labels, read_numbers
from bayesrct.data.terms import COUNT_PAIRS
from bayesrct.engines.bambi.names import column_name
from bayesrct.engines.bambi.terms import NO_GROUP, Input, Inputs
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

    def __init__(self, spec: Specification, source: Source) -> None:
        super().__init__(spec)
        self._source = source
        self._formula = expand_formula(spec.formula, source.frame)
        self._site = None if spec.site_term is None else spec.site_term.group
        self._treatment = None if spec.trial is None else spec.arms.name
        # What says which effect's columns count in a row.
        self._arm_columns = () if self._treatment is None else (self._treatment,)
        if spec.trial is not None:
            self._analysed = source.frame[spec.trial.kept]

    # The inputs

    def outcome(self) -> Input:
        outcome = self._formula.outcome
        family = get_family(self.spec.family)

        def read(frame: pd.DataFrame) -> np.ndarray:
            if isinstance(family, BaselineFamily):
                return np.column_stack([family.read(outcome, frame).y, np.ones(len(frame))])
            if outcome.function not in COUNT_PAIRS:
                return np.column_stack([read_outcome(outcome, frame), np.ones(len(frame))])
            events, trials = (read_outcome(member, frame) for member in outcome.members)
            if outcome.function == "cbind":
                trials = events + trials
            return np.column_stack([events / np.maximum(trials, 1), trials])

        return Input(super().outcome().values, outcome.columns, read)

    def common(self, positions: list[int]) -> Input:
        columns = tuple(self.spec.columns[at] for at in positions)
        centre = np.array([one.mean for one in columns])
        unit = np.array([1.0 if one.ridge is None else one.sd for one in columns])
        encoded = self._encoded(columns, lambda features: (features - centre) / unit)
        return self._with_uncompared(replace(encoded, values=super().common(positions).values), positions)

    def varying(self, term: GroupTerm, position: int) -> Input:
        encoded = self._encoded((term.columns[position],), lambda features: features)
        return replace(encoded.map(np.ravel), values=super().varying(term, position).values)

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

        return Input(known.values, names, read)

    def known_sd(self) -> Input | None:
        name = self._source.n
        if name is None:
            return None

        def read(frame: pd.DataFrame) -> np.ndarray:
            values = read_numbers(column(frame, name))
            if not (values > 0).all():
                raise InputError(f"Column {name!r} must be above zero in every row. Correct it, or drop those rows.")
            return values**-0.5

        return Input(read(self._analysed), (name.strip(),), read)

    # Frames

    def data(self, names: Iterable[str]) -> pd.DataFrame:
        """The rows analysed, with these columns in dtypes from which `bambi.interpret` picks sensible values.

        It puts those columns in a DataTree, so one with a slash goes by its `column_name`, which `prepare` reads too.
        """
        spec = self.spec
        codings = [coding for coding in spec.encoder.codings if coding.variable.is_column]
        labelled = {coding.variable.columns[0] for coding in codings if coding.levels is not None}
        numbers = {coding.variable.columns[0] for coding in codings if coding.levels is None}
        labelled |= {name for term in spec.groups for name in self._columns_of(term.group)}
        labelled |= {scale.by for scale in spec.scales if scale.by is not None} - numbers
        data = self._analysed.copy(deep=False)
        names = set(names)
        for name in names:
            values = column(data, name)
            is_number = types.is_numeric_dtype(values) and not types.is_bool_dtype(values)
            if name == self._treatment:
                # As a number, Bambi would compare its commonest value less one with that plus one.
                data[name] = pd.Categorical.from_codes(spec.arms.codes, pd.Index(spec.arms.labels), ordered=True)
            elif name in labelled or types.is_bool_dtype(values) or not (is_number or name in numbers):
                data[name] = values.mask(is_missing(values)).astype("category").cat.remove_unused_categories()
            elif not (isinstance(values.dtype, np.dtype) and values.dtype.kind in "iu"):
                data[name] = read_numbers(values)
        return data.rename(columns={name: column_name(name) for name in names})

    def prepare(self, data: object) -> pd.DataFrame:
        """Every row of the user's frame, with the sites' covariates that it lacks, such as those of `site_data=`."""
        frame = as_pandas(data)
        absent = [name for name in self._source.frame.columns if isinstance(name, str) and name not in frame.columns]
        frame = frame.rename(columns={column_name(name): name for name in absent})
        frame = self._source.derive(frame)
        lacking = [name for name in self.spec.encoder.columns if name not in frame.columns]
        if self._site is None or not lacking or not set(self._columns_of(self._site)) <= set(frame.columns):
            return frame
        sites = Lookup(self._analysed, self._columns_of(self._site))
        for name in lacking:
            codes, distinct = pd.factorize(self._analysed[name])
            if sites.determines(codes):
                frame[name] = distinct.array.take(sites.table(codes, new=-1)[sites.find(frame)], allow_fill=True)
        return frame

    def is_lost(self, frame: pd.DataFrame) -> np.ndarray:
        """Mark the rows that an analysis would leave out. A frame of new rows may have no column of outcomes."""
        outcome = self._formula.outcome
        lost = np.zeros(len(frame), dtype=bool)
        if set(outcome.columns) <= set(frame.columns):
            y, *_, units = self.outcome().of(frame).T
            lost |= np.isnan(y) | (units == 0)
        if self._source.n is not None:
            lost |= read_numbers(column(frame, self._source.n, "n=")) == 0
        if self._treatment is not None:
            lost |= is_missing(column(frame, self._treatment, "treatment="))
        return lost

    def readable(self, frame: pd.DataFrame, inputs: Sequence[Input]) -> np.ndarray:
        """Mark all rows but the lost ones that these inputs refuse. Any other row that they refuse is an error."""
        lost = self.is_lost(frame)
        readable = np.ones(len(frame), dtype=bool)
        if not lost.any():
            return readable
        for name in {name for one in inputs for name in one.columns}:
            if not is_missing(column(self._analysed, name)).any():
                readable &= ~(lost & is_missing(column(frame, name)))

        # The rest are rare, as a category that no analysed row has, so halving finds them quickly.
        doubtful = [np.flatnonzero(lost & readable)]
        while doubtful:
            rows = doubtful.pop()
            if len(rows) == 0:
                continue
            try:
                for one in inputs:
                    one.of(frame.iloc[rows])
            except InputError:
                if len(rows) == 1:
                    readable[rows] = False
                else:
                    doubtful += np.array_split(rows, 2)
        # With no row to predict, let the inputs say why.
        return readable if readable.any() else ~readable

    def has_labels(self, frame: pd.DataFrame, name: str) -> bool:
        """Whether every label in a column is one of the trial's, counting the rows that were not analysed."""
        known = read_labels(column(self._source.frame, name)).labels
        return bool((label_positions(read_labels(column(frame, name)).labels, among=known) >= 0).all())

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
