"""The level below the study, in a review with `(1|study/estimate)`: a true effect for
each estimate.
"""

from dataclasses import replace

import numpy as np

from bayesrct.data.column import Column
from bayesrct.data.grouping import Grouping
from bayesrct.models.specification import ReviewSpecification, Specification
from bayesrct.models.terms import GroupTerm, Product, Scale

ESTIMATE_SD_KEY = "sd(estimate)"


def with_estimate_level(
    spec: ReviewSpecification, estimate: Grouping, typical_sd: float
) -> ReviewSpecification:
    """Give each estimate a true effect of its own, around its study's. That term is the last."""
    term = GroupTerm(
        group=estimate,
        role="other",
        columns=(Column(name="Intercept", term="Intercept", role="intercept"),),
        z=np.ones((len(estimate), 1)),
        sd=(Product.shared(ESTIMATE_SD_KEY, len(estimate)),),
    )
    scale = Scale(key=ESTIMATE_SD_KEY, role="effect", typical=np.array([typical_sd]))
    return replace(spec, groups=(*spec.groups, term), scales=(*spec.scales, scale))


def has_estimate_level(spec: Specification) -> bool:
    """Whether this is a review with that level."""
    return isinstance(spec, ReviewSpecification) and any(
        scale.key == ESTIMATE_SD_KEY for scale in spec.scales
    )
