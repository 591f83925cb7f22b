"""Evaluate a problem's Bambi model in Python, which spares the seconds that compiling takes."""

import numpy as np
import pytensor
import pytensor.tensor as pt

from bayesrct.engines.draws import Draws
from bayesrct.engines.general.model import Translation
from bayesrct.engines.general.sampler import _unpack


def interpret(inputs, outputs):
    mode = pytensor.compile.Mode("py", "merge")
    return pytensor.function(inputs, outputs, mode=mode, on_unused_input="ignore")


class Built:
    """A problem's PyMC model, at one random point near the start."""

    def __init__(self, problem, lean=False):
        self.translation = Translation(problem, lean=lean)
        self.model, rng = self.translation.parameters.model, np.random.default_rng(0)
        self.point = [value + rng.uniform(-1, 1, value.shape) for value in self.model.initial_point(0).values()]

    def values(self, *graphs):
        return interpret(self.model.value_vars, self.model.replace_rvs_by_values(graphs))(*self.point)

    def draws(self):
        """The parameters at the point, as one draw of one chain."""
        predictors = self.translation.parameters.predictors
        (vector,) = self.values(pt.concatenate([part for one in predictors.values() for part in one.outputs()]))
        return Draws.of_parts(_unpack(vector[None, None], {name: one.spec for name, one in predictors.items()}))

    def log_likelihood(self):
        return interpret(self.model.value_vars, self.model.datalogp)(*self.point)
