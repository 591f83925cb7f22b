"""Any trial as a linear model of its effects, in outcome units.

The design model is linear in every family. A family's link only sharpens its estimates, through `curvature`.
"""

from dataclasses import replace

import numpy as np

from bayesrct.families import get_family
from bayesrct.models.bayesian_model import BayesianModel
from bayesrct.models.design.exposure import at_common_exposure
from bayesrct.models.priors.defaults import default_priors
from bayesrct.models.priors.takeup import takeup_defaults
from bayesrct.models.sample import Sample
from bayesrct.models.specification import Product, Scale, Specification


def needs_rows(spec: Specification) -> bool:
    """Whether some moderator's slope is left to a linear model of the rows."""
    assert spec.design is not None
    return any(column.arm and not informed for column, informed in zip(spec.columns, spec.design.informed, strict=True))


def linear_model(model: BayesianModel) -> BayesianModel:
    """The Gaussian model that has the same design model.

    Outside the Gaussian family, priors on the scale of the link stay with the model of the rows. Those in outcome units
    carry over, as does a site SD of zero, which is zero on any scale.
    """
    spec = model.spec
    if get_family(spec.family).is_linear:
        return model
    groups = tuple(term for term in spec.groups if term.role == "site" or needs_rows(spec))
    keys = {key for term in groups for product in term.sd for key in product.keys}
    scales = [replace(one, fixed=None) for one in spec.scales if one.key in keys or one.role == "ridge"]
    residual = Product.empty(len(spec.y))
    if needs_rows(spec):
        scales.insert(0, Scale("sigma", "sigma", np.array([spec.outcome_sd])))
        residual = Product.shared("sigma", len(spec.y))
    y = spec.y if spec.offset is None else at_common_exposure(Sample.of(spec)).y
    linear = replace(
        spec, family="gaussian", y=y, offset=None, recorded=None, groups=groups, scales=tuple(scales), residual=residual
    )
    shared = [column.name for column in spec.columns if column.role in ("intercept", "effect")]
    shared += takeup_defaults(spec)
    shared += [term.cor_key for term in groups if term.blocks]
    shared += [key for key in keys if model.prior(key).args == {"c": 0}]
    return BayesianModel(linear, default_priors(linear) | {key: model.priors[key] for key in shared})
