"""The joint model of effects and control means: equation 2.2 of Meager's working paper.

The control means are further rows, after the estimates.
"""

from dataclasses import replace

import numpy as np

from bayesrct.core.errors import InputError
from bayesrct.core.notes import Note
from bayesrct.data.column import Column
from bayesrct.data.units import Units
from bayesrct.design_based.estimates import Estimates
from bayesrct.models.reviews import notes as wording
from bayesrct.models.reviews.standard_errors import read_error_column
from bayesrct.models.reviews.table import Review
from bayesrct.models.specification import ReviewSpecification
from bayesrct.models.terms import Product

CONTROL_MEAN = Column(name="control_mean", term="control_mean", role="intercept")


def with_control_means(review: Review, own: Estimates) -> tuple[Estimates, list[Note]]:
    """The studies' own estimates, with the control means and their covariances read in."""
    rows = review.rows
    options = review.options
    assert options.control_mean is not None
    assert options.control_se is not None
    if review.layout.study is None and len(rows) > 1:
        raise InputError(
            "The joint model needs (1|study) in the formula. Without it the studies would share "
            "one control mean, and their differences would leak into the effect. For one shared "
            "effect, add priors={'sd(effect)': 0}."
        )
    mean = rows.numbers(options.control_mean, "control_mean=")
    absent = np.isnan(mean)
    if absent.all():
        raise InputError(
            f"Column {options.control_mean!r} is missing for every study. Leave control_mean= out."
        )
    mean_se = np.where(
        absent, np.nan, read_error_column(rows.frame, options.control_se, "control_se=", mean)
    )
    rows.require(absent | (mean_se > 0), options.control_se, mean_se, "positive standard errors")

    covariance = own.covariance.copy()
    covariance[:, 0, 0] = mean_se**2
    if options.covariance is not None:
        shared = rows.numbers(options.covariance, "covariance=")
        wanted = "covariances smaller in size than the product of the two standard errors"
        rows.require(
            absent | (np.abs(shared) < review.se * mean_se), options.covariance, shared, wanted
        )
        covariance[:, 0, 1] = covariance[:, 1, 0] = np.where(absent, 0.0, shared)
    notes = []
    if absent.any():
        notes.append(wording.missing_control_means(studies=rows.study.labels[absent].tolist()))
    return replace(own, value=np.column_stack([mean, review.value]), covariance=covariance), notes


def with_rows_of_means(
    spec: ReviewSpecification, review: Review, own: Estimates
) -> tuple[ReviewSpecification, np.ndarray]:
    """The model with a row for each study's control mean, and each row's place in the review.

    An effect's error has a slope on its control mean's. Taking that slope times the control mean
    from the effect leaves an error that is independent of the mean's.
    """
    mean, effect = own.value.T
    mean_se, effect_se = own.se.T
    has_mean = ~np.isnan(mean)
    slope = np.nan_to_num(own.covariance[:, 0, 1] / mean_se**2)
    own_part = effect - slope * np.nan_to_num(mean)
    own_sd = np.sqrt(effect_se**2 - (slope * np.nan_to_num(mean_se)) ** 2)

    source = np.append(np.arange(len(effect)), np.flatnonzero(has_mean))
    of_control_mean = np.append(-slope, np.ones(has_mean.sum()))
    joint = replace(
        spec,
        y=np.append(own_part, mean[has_mean]),
        known_sd=np.append(own_sd, mean_se[has_mean]),
        estimand=(np.arange(len(source)) < len(effect)).astype(int),
        columns=(CONTROL_MEAN, *spec.columns),
        x=np.column_stack([of_control_mean, spec.x[source]]),
        residual=Product.empty(len(source)),
        units=Units.of(review.rows.frame.index[source]),
        categories=tuple(group.take(source) for group in spec.categories),
    )
    return joint, source
