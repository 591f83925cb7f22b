"""Any trial as a linear model of its effects, in outcome units.

The design model is linear in every family. A family's own model of the rows sharpens it by predicting each row, which
can only help (Cohen and Fogarty's no-harm calibration): the design's regression decides how far to believe that.
"""

from dataclasses import replace

import numpy as np

from bayesrct.families import get_family
from bayesrct.models.design_estimates import Analysis, stack_estimates
from bayesrct.models.sample import Sample
from bayesrct.models.specification import Product, Specification
from bayesrct.priors.defaults import default_priors
from bayesrct.priors.problem import Problem


def with_predictions(spec: Specification, predictions: np.ndarray) -> Specification:
    """Estimate the effects again, with a model's `predictions` for each row and arm as a further covariate."""
    # A log link can explode on one large covariate, and that row would then decide the slope.
    covariate = predictions.mean(axis=1, keepdims=True).clip(spec.y.min(), spec.y.max())
    analysis = Analysis(Sample.of(spec), covariate)
    return replace(spec, design=stack_estimates(analysis, analysis.site_estimates()))


def linear_problem(problem: Problem) -> Problem:
    """The Gaussian problem that has the same design model.

    Outside the Gaussian family, priors on the scale of the link stay with the model of the rows. Those in outcome units
    carry over, as does a site SD of zero, which is zero on any scale.
    """
    spec = problem.spec
    if get_family(spec.family).is_linear:
        return problem
    groups = tuple(term for term in spec.groups if term.role == "site")
    site_keys = {product.keys[0] for term in groups for product in term.sd}
    linear = replace(
        spec,
        family="gaussian",
        groups=groups,
        scales=tuple(replace(one, fixed=None) for one in spec.scales if one.key in site_keys or one.role == "ridge"),
        residual=Product((), np.empty((len(spec.y), 0), int)),
        offset=None,
    )
    shared = [column.name for column in spec.columns if column.role in ("intercept", "effect")]
    shared += [term.cor_key for term in groups if term.blocks]
    shared += [key for key in site_keys if problem.prior(key).args == {"c": 0}]
    return Problem(linear, default_priors(linear) | {key: problem.priors[key] for key in shared})
