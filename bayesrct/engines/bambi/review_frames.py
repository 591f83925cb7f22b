"""Read any frame in the columns of a review's sheet, as the inputs of a Bambi model's terms."""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from bayesrct.core.errors import InputError, listing
from bayesrct.data.column import Column
from bayesrct.data.frame import column, row_positions
from bayesrct.engines.bambi.frames import FrameInputs, Source
from bayesrct.engines.bambi.inputs import Input
from bayesrct.models.reviews.covariance import has_variances
from bayesrct.models.reviews.layout import with_row_numbers
from bayesrct.models.reviews.standard_errors import from_columns
from bayesrct.models.reviews.table import Review
from bayesrct.models.specification import Specification, ratio_of


class ReviewInputs(FrameInputs):
    """Bambi's rows are those with an estimate, in the user's order. Ratios are their logs."""

    def __init__(self, spec: Specification, source: Source, review: Review) -> None:
        self._review = review
        # The specification has the estimates first, in the order of the studies' labels.
        source = replace(source, derive=partial(with_row_numbers, spec.formula))
        super().__init__(spec, source, rows=np.argsort(self._review.rows.position))
        if self._review.outcome is not None:
            self._arm_columns = (self._review.outcome.name,)

    def response(self) -> str:
        return self._add_response("estimate", self._review.value[self.rows])

    def outcome(self, frame: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
        reported, units = super().outcome(frame)
        return reported if ratio_of(self.spec) is None else np.log(reported), units

    def observes(self, column: Column) -> bool:
        """The joint model's control means are further data."""
        return column.arm > 0 or self.spec.columns[0].role != "intercept"

    def known_sd(self) -> Input:
        options = self._review.options
        values = self._review.se[self.rows]
        if has_variances(options.covariance) and not options.error_columns:
            return Input(values, read=_refuse_new_rows)

        def read(frame: pd.DataFrame) -> np.ndarray:
            se = from_columns(frame, options)
            if not (se > 0).all():
                raise InputError(
                    f"Column {names[0]!r} gives no standard error above zero in some rows. Drop "
                    "those."
                )
            return se

        names = tuple(name.strip() for name in options.error_columns or ["se"])
        return Input(values, names, read)

    def arms(self, frame: pd.DataFrame) -> np.ndarray:
        known = self._review.outcome
        if known is None:
            return np.ones(len(frame), int)
        positions = row_positions(column(frame, known.name), among=known.labels)
        if (positions < 0).any():
            raise InputError(
                f"Column {known.name!r} must hold one of {listing(known.labels)} in every row."
            )
        return positions + 1


def _refuse_new_rows(frame: pd.DataFrame) -> np.ndarray:
    raise InputError(
        "New rows need standard errors, and this model has them only in covariance=. Give "
        "variance= too."
    )
