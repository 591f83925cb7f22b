"""Evaluate a model's Bambi model in Python, which spares the seconds that compiling takes."""

from unittest import mock

import numpy as np
import pytensor
import xarray as xr
from pytensor.graph import clone_replace

from bayesrct.engines.bambi.model import Translation
from bayesrct.engines.bambi.reported import reported_parameters
from bayesrct.engines.draws import Draws


def interpret(inputs, outputs):
    mode = pytensor.compile.Mode("py", "merge")
    return pytensor.function(inputs, outputs, mode=mode, on_unused_input="ignore")


class Built:
    """A model's PyMC model, at one random point near the start."""

    def __init__(self, model, lean=False):
        self.translation = Translation(model, lean=lean)
        self.parameters = self.translation.parameters
        self.model = self.parameters.model
        rng = np.random.default_rng(0)
        self.point = [value + rng.uniform(-1, 1, value.shape) for value in self.model.initial_point(0).values()]

    def values(self, *graphs):
        return interpret(self.model.value_vars, self.model.replace_rvs_by_values(graphs))(*self.point)

    def draws(self):
        """The parameters at the point, as one draw of one chain."""
        (vector,) = self.values(self.parameters.vector())
        return Draws.of_parts(self.parameters.unpack(vector[None, None]))

    def log_likelihood(self):
        return interpret(self.model.value_vars, self.model.datalogp)(*self.point)


class Exported:
    """What `to_bambi()` returns, with draws laid out as its `fit` lays them out, but made without compiling."""

    def __init__(self, declared):
        made = []

        def record(model):
            made.append((model.spec, reported_parameters(model)))
            return made[-1][1]

        with mock.patch("bayesrct.engines.bambi.model.reported_parameters", record):
            self.bambi = declared.to_bambi()
        ((self.spec, self.parameters),) = made
        self.pymc = self.bambi.backend.model

    def points(self, count):
        rng = np.random.default_rng(0)
        start = self.pymc.initial_point(0).values()
        return [[value + rng.uniform(-1, 1, value.shape) for value in start] for _ in range(count)]

    def random_draws(self, count=4):
        """The parameters at random points, as one chain."""
        function = interpret(self.pymc.value_vars, self.pymc.replace_rvs_by_values([self.parameters.vector()]))
        values = np.array([function(*point)[0] for point in self.points(count)])
        return Draws.of_parts(self.parameters.unpack(values[None]))

    def tree(self, draws):
        """The terms' draws, given those of the parameters."""
        given = {}
        for name, predictor in self.parameters.predictors.items():
            own = draws.part(name)
            given[predictor.coefficients] = own.coefficients
            given |= {predictor.scales[key]: own.scales[key] for key in predictor.scales}
            for variables, effects in zip(predictor.effects, own.group_effects, strict=True):
                given |= dict(zip(variables, np.moveaxis(effects, -1, 0), strict=True))
        names = [term.name for one in self.bambi.parameters.values() for term in one.terms.values()]
        names = [name for name in names if name in self.pymc.named_vars]
        inputs = {variable: variable.type() for variable in given}
        function = interpret(list(inputs.values()), clone_replace([self.pymc[name] for name in names], inputs))
        shape = draws.coefficients.shape[:2]
        found = [function(*(values[at] for values in given.values())) for at in np.ndindex(shape)]
        posterior = xr.Dataset(coords={"chain": np.arange(shape[0]), "draw": np.arange(shape[1])})
        for name, values in zip(names, zip(*found, strict=True), strict=True):
            dims = self.pymc.named_vars_to_dims.get(name, ())
            posterior = posterior.assign_coords({dim: list(self.pymc.coords[dim]) for dim in dims})
            posterior[name] = (("chain", "draw", *dims), np.reshape(values, (*shape, *values[0].shape)))
        (outcome,) = self.pymc.observed_RVs
        y = self.pymc.rvs_to_values[outcome].data
        observed = xr.Dataset({outcome.name: ("__obs__", y)}, {"__obs__": np.arange(len(y))})
        return xr.DataTree.from_dict({"posterior": posterior, "observed_data": observed})


def differences(function, point, step=1e-5):
    return np.array(
        [(function(point + move) - function(point - move)) / (2 * step) for move in step * np.eye(len(point))]
    )


def log_volume(function, point):
    return np.log(np.linalg.svd(differences(function, point), compute_uv=False)).sum()
