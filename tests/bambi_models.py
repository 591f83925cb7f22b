"""Evaluate a model's Bambi model in Python, which spares the seconds that compiling takes."""

from functools import cached_property

import numpy as np
import pytensor
import xarray as xr

from bayesrct.engines.bambi.inputs import Inputs
from bayesrct.engines.bambi.model import WrittenModel
from bayesrct.models.written import written_model


def interpret(inputs, outputs):
    mode = pytensor.compile.Mode("py", None)
    return pytensor.function(inputs, outputs, mode=mode, on_unused_input="ignore")


class Built:
    """The Bambi model that the engine fits, at flat points in the sampler's coordinates."""

    def __init__(self, model, bambi=None):
        self.spec = model.spec
        self.bambi = bambi or WrittenModel(model, Inputs(model.spec))
        self.model = self.bambi.backend.model
        self._start = self.model.initial_point(0)
        self.start = np.concatenate([value.ravel() for value in self._start.values()])

    @classmethod
    def exported(cls, declared):
        """What `to_bambi()` returns."""
        return cls(written_model(declared._model), declared.to_bambi())

    def points(self, count):
        """Random ones, near the start."""
        return self.start + np.random.default_rng(0).uniform(-1, 1, (count, len(self.start)))

    def function(self, outputs):
        """Graphs of the value variables, as a function of a point."""
        function = interpret(self.model.value_vars, outputs)
        shapes = [value.shape for value in self._start.values()]
        ends = np.cumsum([value.size for value in self._start.values()])[:-1]
        return lambda point: function(*map(np.reshape, np.split(point, ends), shapes))

    @cached_property
    def log_density(self):
        return self.function(self.model.logp())

    @cached_property
    def log_likelihood(self):
        return self.function(self.model.datalogp)

    @cached_property
    def _variables(self):
        kept = [one for one in self.model.unobserved_RVs if "__obs__" not in self._dims(one.name)]
        return [one.name for one in kept], self.function(self.model.replace_rvs_by_values(kept))

    def _dims(self, name):
        return self.model.named_vars_to_dims.get(name, ())

    def values(self, points):
        """Each variable at these points, as one chain."""
        names, function = self._variables
        return {
            name: np.array([own])
            for name, own in zip(names, zip(*map(function, points), strict=True), strict=True)
        }

    def draws(self, count=1):
        """The package's parameters at random points."""
        return self.bambi.read_draws(self.values(self.points(count)))

    def tree(self, count=4):
        """The same draws, as Bambi's `fit` lays them out."""
        found = {
            name: (("chain", "draw", *self._dims(name)), own)
            for name, own in self.values(self.points(count)).items()
        }
        coords = {dim: list(self.model.coords[dim]) for name in found for dim in self._dims(name)}
        posterior = xr.Dataset(found, coords | {"chain": [0], "draw": np.arange(count)})
        (outcome,) = self.model.observed_RVs
        y = self.model.rvs_to_values[outcome].data
        observed = xr.Dataset({outcome.name: ("__obs__", y)}, {"__obs__": np.arange(len(y))})
        return xr.DataTree.from_dict({"posterior": posterior, "observed_data": observed})


def differences(function, point, step=1e-5):
    return np.array(
        [
            (function(point + move) - function(point - move)) / (2 * step)
            for move in step * np.eye(len(point))
        ]
    )


def log_volume(function, point):
    return np.log(np.linalg.svd(differences(function, point), compute_uv=False)).sum()
