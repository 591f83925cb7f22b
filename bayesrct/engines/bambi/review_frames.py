"""Read any frame in the columns of a review's sheet, as the inputs of a Bambi model's terms."""

import numpy as np
import pandas as pd

from bayesrct.core.errors import InputError, listing
from bayesrct.data.frame import column, label_positions, read_labels
from bayesrct.engines.bambi.frames import FrameInputs, Source
from bayesrct.engines.bambi.terms import Input
from bayesrct.models.reviews.covariance import has_variances
from bayesrct.models.reviews.layout import with_row_numbers
from bayesrct.models.reviews.standard_errors import from_columns
from bayesrct.models.specification import Specification


class ReviewInputs(FrameInputs):
    """Bambi's rows are those with an estimate, in the user's order. Ratios are their logs."""

    def __init__(self, spec: Specification, source: Source) -> None:
        super().__init__(spec, source)
        assert source.review is not None
        self._review = source.review
        # The specification has the estimates first, in the order of the studies' labels.
        self.rows = np.argsort(self._review.rows.position)
        self._analysed = self._review.rows.frame.iloc[self.rows]
        if self._review.outcome is not None:
            self._arm_columns = (self._review.outcome.name,)

    def outcome(self) -> Input:
        reported = super().outcome()

        def read(frame: pd.DataFrame) -> np.ndarray:
            values = reported.of(frame)
            if self.spec.ratio is not None:
                values[:, 0] = np.log(values[:, 0])
            return values

        return Input(read(self._analysed), reported.columns, read)

    def known_sd(self) -> Input:
        options = self._review.options
        values = self._review.se[self.rows]
        if has_variances(options.covariance) and not options.error_columns:
            return Input(values, read=_refuse_new_rows)

        def read(frame: pd.DataFrame) -> np.ndarray:
            se = from_columns(frame, options)
            if not (se > 0).all():
                raise InputError(f"Column {names[0]!r} gives no standard error above zero in some rows. Drop those.")
            return se

        names = tuple(name.strip() for name in options.error_columns or ["se"])
        return Input(values, names, read)

    def prepare(self, data: object) -> pd.DataFrame:
        return with_row_numbers(self.spec.formula, super().prepare(data))

    def _arms(self, frame: pd.DataFrame) -> np.ndarray:
        assert self._review.outcome is not None
        known = self._review.outcome
        found = read_labels(column(frame, known.name))
        positions = np.append(label_positions(found.labels, among=known.labels), -1)[found.codes]
        if (positions < 0).any():
            raise InputError(f"Column {known.name!r} must hold one of {listing(known.labels)} in every row.")
        return positions + 1


def _refuse_new_rows(frame: pd.DataFrame) -> np.ndarray:
    raise InputError("New rows need standard errors, and this model has them only in covariance=. Give variance= too.")
