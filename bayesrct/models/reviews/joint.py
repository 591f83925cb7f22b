"""The joint model of effects and control means: equation 2.2 of Meager's working paper.

The control means are further rows, after the estimates.
"""

from dataclasses import dataclass, replace

import numpy as np

from bayesrct.core.errors import InputError
from bayesrct.core.notes import Note
from bayesrct.data.column import Column
from bayesrct.design_based.estimates import Estimates
from bayesrct.models.reviews import notes as wording
from bayesrct.models.reviews.rotation import study_codes
from bayesrct.models.reviews.standard_errors import read_error_column
from bayesrct.models.reviews.table import Review
from bayesrct.models.specification import ReviewSpecification, Specification

CONTROL_MEAN = Column(name="control_mean", term="control_mean", role="intercept")


@dataclass(frozen=True)
class JointRows:
    """Each row's `source` among the review's, its value and its SD; and each study's `slope`.

    That is the slope of an effect's error on its control mean's. Taking it times the control mean
    from the effect leaves an error that is independent of the mean's.
    """

    source: np.ndarray
    y: np.ndarray
    known_sd: np.ndarray
    slope: np.ndarray

    @classmethod
    def of(cls, own: Estimates) -> "JointRows":
        """From each study's control mean and effect."""
        mean, effect = own.value.T
        mean_se, effect_se = own.se.T
        has_mean = ~np.isnan(mean)
        slope = np.nan_to_num(own.covariance[:, 0, 1] / mean_se**2)
        own_part = effect - slope * np.nan_to_num(mean)
        own_sd = np.sqrt(effect_se**2 - (slope * np.nan_to_num(mean_se)) ** 2)
        return cls(
            source=np.append(np.arange(len(effect)), np.flatnonzero(has_mean)),
            y=np.append(own_part, mean[has_mean]),
            known_sd=np.append(own_sd, mean_se[has_mean]),
            slope=slope,
        )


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


def as_reported(spec: Specification, y: np.ndarray) -> np.ndarray:
    """Rows' values, along the last axis, with the part of each estimate that its
    control mean explains put back.
    """
    if not isinstance(spec, ReviewSpecification) or spec.columns[0] != CONTROL_MEAN:
        return y
    means = np.flatnonzero(spec.estimand == 0)
    # The estimates come first, in the studies' order.
    estimates = study_codes(spec)[means]
    result = y.copy()
    result[..., estimates] -= spec.x[estimates, 0] * y[..., means]
    return result
