"""A model's outcome and covariates, as a test that redraws the assignment takes them."""

from dataclasses import replace

import numpy as np

from bayesrct.data.grouping import Grouping
from bayesrct.design_based.analysis.sample import Sample
from bayesrct.design_based.randomisation.statistics import Measured
from bayesrct.families import get_family
from bayesrct.families.baseline import BaselineFamily
from bayesrct.models.specification import Specification


def measured_outcome(spec: Specification) -> Measured:
    """With the fit's own weights.

    Only those for dropout depend on the arms, and the redraws hold them fixed.
    """
    sample = spec.sample
    weights = sample.mass
    columns = (*sample.columns, *sample.site_columns)
    # A moderator's column is the same for every arm, and often that of a covariate too.
    first_position: dict[str, int] = {}
    for at, column in enumerate(columns):
        if column.covariate:
            first_position.setdefault(column.covariate, at)
    used = list(first_position.values())
    return Measured(
        rows=np.flatnonzero(sample.trial.kept),
        y=_outcome_without_arms(spec, sample, weights),
        weights=weights,
        x=sample.x_and_z[:, used],
        shrunk=np.array([columns[at].ridge is not None for at in used], dtype=bool),
    )


def _outcome_without_arms(spec: Specification, sample: Sample, weights: np.ndarray) -> np.ndarray:
    family = get_family(spec.family)
    if isinstance(family, BaselineFamily) and spec.recorded is not None:
        # The fit's own pseudo-values come from each arm's survival curve.
        one_arm = Grouping(
            sample.arms.name, np.zeros(len(weights), dtype=int), sample.arms.labels[:1]
        )
        return family.unit_outcomes(
            spec.recorded, replace(sample.randomised(), arms=one_arm, weights=weights)
        )
    offset = sample.trial.analysed.offset
    if offset is None:
        return sample.y
    exposure = np.exp(offset - offset.max())
    return sample.y - exposure * (weights @ sample.y) / (weights @ exposure)
