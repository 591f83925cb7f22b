"""Keep a problem inside a result as plain arrays and JSON, so that the tree alone can be sampled again.

The names of these dataclasses and their fields are part of the saved format.
"""

import dataclasses
import json
from typing import Any

import numpy as np
import xarray as xr

from bayesrct.data.frame import Grouping
from bayesrct.data.units import Units, plain
from bayesrct.engines.draws import Settings
from bayesrct.errors import NotApplicableError
from bayesrct.models import specification as parts
from bayesrct.priors.defaults import PriorInForce
from bayesrct.priors.distribution import Distribution
from bayesrct.priors.problem import Problem

GROUP = "constant_data"
_CLASSES = {
    kind.__name__: kind
    for kind in (
        *(Problem, PriorInForce, Distribution, Grouping, Units, parts.Specification, parts.Column, parts.Scale),
        *(parts.Product, parts.GroupTerm, parts.Sites, parts.Estimates, parts.Benchmark),
    )
}


def write_problem(problem: Problem) -> xr.Dataset:
    """The problem's arrays, with its structure as JSON in the attribute `problem`."""
    arrays: dict[str, Any] = {}

    def encode(value: Any, path: str) -> Any:
        if isinstance(value, np.ndarray):
            arrays[path] = ([f"{path}_dim_{axis}" for axis in range(value.ndim)], value)
            return {"array": path}
        if dataclasses.is_dataclass(value):
            fields = {f.name: encode(getattr(value, f.name), f"{path}_{f.name}") for f in dataclasses.fields(value)}
            return {"class": type(value).__name__, "fields": fields}
        if isinstance(value, tuple):
            return {"tuple": [encode(item, f"{path}_{at}") for at, item in enumerate(value)]}
        if isinstance(value, dict):
            return {"dict": {key: encode(item, f"{path}_{at}") for at, (key, item) in enumerate(value.items())}}
        return value.item() if isinstance(value, np.generic) else value

    structure = {"spec": encode(problem.spec, "trial"), "priors": encode(problem.priors, "priors")}
    return xr.Dataset(arrays, attrs={"problem": json.dumps({"class": "Problem", "fields": structure})})


def read_problem(tree: xr.DataTree) -> Problem:
    """Rebuild the problem that a fit answers. No formula is evaluated."""
    if GROUP not in tree.children or "problem" not in tree[GROUP].attrs:
        raise NotApplicableError("This tree is not a result of rct.fit or rct.meta, or has lost its constant_data.")
    arrays = tree[GROUP].to_dataset().variables

    def decode(value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        if "array" in value:
            return plain(arrays[value["array"]].to_numpy())
        if "class" in value:
            return _CLASSES[value["class"]](**{name: decode(item) for name, item in value["fields"].items()})
        if "tuple" in value:
            return tuple(map(decode, value["tuple"]))
        return {key: decode(item) for key, item in value["dict"].items()}

    return decode(json.loads(tree[GROUP].attrs["problem"]))


def read_settings(tree: xr.DataTree) -> Settings:
    """The settings that a fit was asked for."""
    return Settings(**json.loads(tree.attrs["settings"]))
