"""The summary's rows for a review of ratios, of observational studies, or of publication bias."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from bayesrct.estimands.intervals import estimate_columns
from bayesrct.estimands.reviews.observational import observational_bias
from bayesrct.estimands.reviews.ratios import ratio
from bayesrct.estimands.reviews.selection import selection_weights, without_selection
from bayesrct.models.reviews.control_arms import ODDS
from bayesrct.models.reviews.observational import bias_position
from bayesrct.models.specification import ratio_of, selection_of
from bayesrct.posterior.fit import Fit
from bayesrct.report.rows import Row, rows_of

_UNADJUSTED = ", without selection"


def review_rows(fit: Fit, prob: float) -> Iterator[Row]:
    """The rows that stand straight under the effect."""
    yield from _ratio_rows(fit, prob)
    if bias_position(fit.spec) is not None:
        found = observational_bias(fit)
        yield from rows_of("bias", found["bias"])
        yield from rows_of("extra SD of observational studies", found["extra_sd"])
        yield from rows_of("their worth in trials", found["trials_worth"])
    if selection_of(fit.spec) is None:
        return
    unadjusted = Fit(without_selection(fit))
    yield from rows_of(f"effect{_UNADJUSTED}", unadjusted.draws_of())
    if (name := ratio_of(fit.spec)) is not None:
        yield from rows_of(f"{name}{_UNADJUSTED}", ratio(unadjusted))
    if fit.spec.site_term is not None:
        yield from rows_of(f"site SD of effect{_UNADJUSTED}", unadjusted.site_sd())
    yield from rows_of("selection weight", selection_weights(fit))


def _ratio_rows(fit: Fit, prob: float) -> Iterator[Row]:
    name = ratio_of(fit.spec)
    if name is None:
        return
    if name == ODDS:
        yield from rows_of("rate", 1 - 1 / (1 + ratio(fit)))
        yield from rows_of("new site rate", 1 - 1 / (1 + ratio(fit, "new_site")))
        return
    pooled = np.exp(estimate_columns(fit.spec.ols.estimates, prob).T[1:])
    # The standard error is that of the log.
    pooled[:, 1] = np.nan
    for row, ols in zip(rows_of(name, ratio(fit)), pooled, strict=True):
        yield replace(row, ols=ols)
    if fit.spec.site_term is not None:
        yield from rows_of(f"new site {name}", ratio(fit, "new_site"))
