"""Let the sampler move coefficients in standard errors.

Its starts and first steps are of size one, in any units.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.logprob.transforms import Transform
from pymc.model.transform.conditioning import change_value_transforms


class InUnits(Transform):
    """The sampler moves `value / unit`."""

    name = "scaled"
    ndim_supp = 0

    def __init__(self, unit: Any) -> None:
        self.unit = unit

    def forward(self, value: Any, *inputs: Any) -> Any:
        return value / self.unit

    def backward(self, value: Any, *inputs: Any) -> Any:
        return value * self.unit

    def log_jac_det(self, value: Any, *inputs: Any) -> Any:
        return pt.zeros_like(value) + np.log(self.unit)


def in_units(model: pm.Model, units: Mapping[str, Any]) -> pm.Model:
    """The same posterior, with these variables in these units wherever they are sampled
    without bounds.
    """
    unbounded = [
        one for one in model.free_RVs if one.name in units and model.rvs_to_transforms[one] is None
    ]
    return change_value_transforms(
        model, {one: InUnits(np.squeeze(units[one.name])) for one in unbounded}
    )
