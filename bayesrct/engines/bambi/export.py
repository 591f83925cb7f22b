"""The Bambi model that users get, which reads any frame as the trial's was read."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesrct.core.errors import InputError
from bayesrct.core.process import ignore_warnings
from bayesrct.data.frame import (
    as_pandas,
    column,
    is_missing,
    label_positions,
    read_labels,
    read_numbers,
)
from bayesrct.engines.bambi.columns import treatment_column
from bayesrct.engines.bambi.frames import FrameInputs, Lookup, Source
from bayesrct.engines.bambi.inputs import NEW_GROUP
from bayesrct.engines.bambi.model import WrittenModel
from bayesrct.engines.bambi.names import ROWS, column_name
from bayesrct.engines.bambi.review_frames import ReviewInputs
from bayesrct.families import get_family
from bayesrct.models.bayesian_model import BayesianModel


class FrameModel(WrittenModel):
    """The model as written, in the columns and units of the user's frame."""

    def __init__(self, model: BayesianModel, source: Source) -> None:
        self._inputs = inputs = (
            FrameInputs(model.spec, source)
            if source.review is None
            else ReviewInputs(model.spec, source, source.review)
        )
        super().__init__(model, inputs)
        self._layout.calls.reads_frames = True
        held = {name: inputs.columns.held(name) for name in self._layout.calls.columns}
        # `bambi.interpret` puts these columns in a DataTree, so one with a slash goes by another
        # name.
        names = {name: column_name(name) for name in held}
        self.data = inputs.analysed.assign(**held).rename(columns=names)

    def predict(
        self,
        idata: xr.DataTree,
        kind: str = "response_params",
        data: Any = None,
        *args: Any,
        **kwargs: Any,
    ) -> xr.DataTree | None:
        """As Bambi's. A row that was not analysed, and that lacks what a prediction
        needs, gets NaN.
        """
        if data is None:
            return super().predict(idata, kind, None, *args, **kwargs)
        frame = self._prepare(data)
        kept = self._readable(frame)
        if len(args) < 3 and not kwargs.get("sample_new_groups") and self._has_known_groups(frame):
            # A group that lost all its outcomes is new to Bambi, but its label is no slip.
            kwargs["sample_new_groups"] = True
        with ignore_warnings(FutureWarning):
            result = super().predict(idata, kind, self._for_formula(frame[kept]), *args, **kwargs)
        groups = ["posterior", "posterior_predictive"] if kind == "response" else ["posterior"]
        _restore_rows(idata if result is None else result, groups, kept)
        return result

    def compute_log_likelihood(
        self, idata: xr.DataTree, data: Any = None, inplace: bool = True
    ) -> xr.DataTree | None:
        """As Bambi's. A row without an outcome or an arm gets NaN."""
        if data is None:
            return super().compute_log_likelihood(idata, None, inplace)
        frame = self._prepare(data)
        kept = ~self._is_lost(frame)
        result = super().compute_log_likelihood(idata, self._for_formula(frame[kept]), inplace)
        _restore_rows(idata if result is None else result, ["posterior", "log_likelihood"], kept)
        return result

    def _prepare(self, data: object) -> pd.DataFrame:
        """Every row of the user's frame, with the columns that the package made or joined.

        No site means a new one.
        """
        inputs = self._inputs
        frame = as_pandas(data)
        absent = [name for name in self._layout.calls.columns if name not in frame.columns]
        frame = inputs.source.derive(
            frame.rename(columns={column_name(name): name for name in absent})
        )
        if not inputs.site_columns:
            return frame
        if not set(inputs.site_columns) <= set(frame.columns):
            return frame.assign(**dict.fromkeys(inputs.site_columns, NEW_GROUP))
        sites = Lookup(inputs.analysed, inputs.site_columns)
        for name in set(inputs.spec.encoder.columns) - set(frame.columns):
            codes, distinct = pd.factorize(inputs.analysed[name])
            if sites.determines(codes):
                frame[name] = distinct.array.take(
                    sites.table(codes, new=-1)[sites.find(frame)], allow_fill=True
                )
        return frame

    def _for_formula(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Readable rows, with the treatment and the outcome as the formula reads them."""
        inputs = self._inputs
        found = frame.rename(
            columns={name: column_name(name) for name in self._layout.calls.columns}
        )
        if inputs.treatment is not None:
            found[column_name(inputs.treatment)] = treatment_column(
                inputs.spec.arms, inputs.arms(frame)
            )
        if set(inputs.formula.outcome.columns) <= set(frame.columns):
            family = get_family(inputs.spec.family)
            observed = family.bambi_observed(*inputs.outcome(frame), trial_y=inputs.spec.modelled)
            found[list(inputs.responses)] = observed.reshape(len(frame), -1)
        return found

    def _is_lost(self, frame: pd.DataFrame) -> np.ndarray:
        """Mark the rows that an analysis would leave out.

        A frame of new rows may have no column of outcomes.
        """
        inputs = self._inputs
        lost = np.zeros(len(frame), dtype=bool)
        if set(inputs.formula.outcome.columns) <= set(frame.columns):
            y, units = inputs.outcome(frame)
            lost |= np.isnan(y.reshape(len(frame), -1)[:, 0]) | (units == 0)
        if inputs.source.n is not None:
            lost |= read_numbers(column(frame, inputs.source.n, "n=")) == 0
        if inputs.treatment is not None:
            lost |= is_missing(column(frame, inputs.treatment, "treatment="))
        return lost

    def _readable(self, frame: pd.DataFrame) -> np.ndarray:
        """Mark all rows but the lost ones that the model can't read.

        Any other row that it can't read is an error.
        """
        lost = self._is_lost(frame)
        readable = np.ones(len(frame), dtype=bool)
        for name in {name for one in self._layout.needed for name in one.columns}:
            if lost.any() and not is_missing(column(self._inputs.analysed, name)).any():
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

    def _has_known_groups(self, frame: pd.DataFrame) -> bool:
        """Whether every label of a group is one of the trial's, counting the rows that
        were not analysed.
        """
        for name in self._inputs.group_columns & set(frame.columns):
            known = read_labels(column(self._inputs.source.frame, name)).labels
            if (label_positions(read_labels(column(frame, name)).labels, among=known) < 0).any():
                return False
        return True

    def _read(self, frame: pd.DataFrame) -> None:
        for one in self._layout.needed:
            one.of(frame)


def _restore_rows(tree: xr.DataTree, groups: list[str], kept: np.ndarray) -> None:
    """Put NaN where rows were left out, so that the results line up with the user's frame."""
    if kept.all():
        return
    for group in groups:
        found = tree[group].to_dataset().assign_coords({ROWS: np.flatnonzero(kept)})
        tree[group] = found.reindex({ROWS: np.arange(len(kept))})
