"""Compare the arms at one exposure, where the formula has an `offset()`.

An arm's rate is its events over its exposure, and its mean is that rate at the exposure of all arms
together. Each outcome is replaced by its first-order part in that mean, so that the design's
regression gives the mean and its error.
"""

from dataclasses import replace

import numpy as np

from bayesrct.design_based.analysis.sample import Sample
from bayesrct.design_based.groups import renumber, sum_by


def at_common_exposure(sample: Sample) -> Sample:
    """The same rows, with outcomes that need no offset.

    Each site and each subgroup keeps its own exposure.
    """
    offset = sample.trial.analysed.offset
    if offset is None:
        return sample
    exposure = np.exp(offset - offset.max())
    kinds = _kinds(sample)
    cells = renumber(kinds * len(sample.arms) + sample.arms.codes)

    def mean(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
        return (sum_by(groups, sample.mass * values) / sum_by(groups, sample.mass))[groups]

    common = mean(exposure, kinds)
    ratio = common / mean(exposure, cells)
    rate = mean(sample.y, cells) / mean(exposure, cells)
    y = rate * common + (sample.y - rate * exposure) * ratio
    return replace(
        sample, y=y, within=sample.within * ratio**2, trial=replace(sample.trial, offset=None)
    )


def _kinds(sample: Sample) -> np.ndarray:
    """Codes of the rows that share a site and every moderator with two values."""
    kinds = np.zeros(len(sample.y), int) if sample.site is None else sample.site.codes
    for column, values in zip(sample.columns, sample.x.T, strict=True):
        is_highest = values == values.max()
        if (
            column.role == "moderator"
            and column.ridge is None
            and (is_highest | (values == values.min())).all()
        ):
            kinds = renumber(2 * kinds + is_highest)
    return kinds
