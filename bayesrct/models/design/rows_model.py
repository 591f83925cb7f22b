"""The model of the rows, which is fitted beside a design model."""

from dataclasses import replace

from bayesrct.families import get_family
from bayesrct.models.bayesian_model import BayesianModel
from bayesrct.models.priors.defaults import default_priors
from bayesrct.models.priors.takeup import takeup_defaults


def model_of_rows(model: BayesianModel) -> BayesianModel:
    """The model as written, with default priors on what the design informs: the user's belong to the design model."""
    spec = model.spec
    assert spec.design is not None
    informed = [column for column, is_informed in zip(spec.columns, spec.design.informed, strict=True) if is_informed]
    if not get_family(spec.family).is_linear:
        # The others are on the scale of the link, and so belong here.
        informed = [column for column in informed if column.role in ("intercept", "effect")]
    written = replace(spec, design=None, takeup=None)
    defaults = default_priors(written)
    restored = {column.name: defaults[column.name] for column in informed if column.name in defaults}
    priors = {key: prior for key, prior in model.priors.items() if key not in takeup_defaults(spec)}
    return BayesianModel(written, priors | restored)
