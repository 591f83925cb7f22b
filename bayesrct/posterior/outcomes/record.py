"""Keep the outcomes' models inside their joint result.

An xarray variable takes longer to make than an outcome does to sample, so all the models' arrays of
one type lie end to end in one variable. An array that several outcomes share is kept once.
"""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from bayesrct.core.errors import NotApplicableError
from bayesrct.models.bayesian_model import BayesianModel
from bayesrct.posterior.record import GROUP, MODEL, OUTCOMES, decode, encode, has_outcomes


def write_models(models: Mapping[str, BayesianModel]) -> xr.Dataset:
    """The attribute `outcomes` has each model's structure, and the place of each of its arrays."""
    by_type: dict[str, list[np.ndarray]] = {}
    lengths: dict[str, int] = {}
    last: dict[str, tuple[np.ndarray, Any]] = {}
    stored = {}
    for name, model in models.items():
        arrays: dict[str, xr.Variable] = {}
        structure = encode(model, path=MODEL, arrays=arrays)
        for path, variable in arrays.items():
            values = variable.data
            if path in last and _are_same(values, last[path][0]):
                continue
            kind = f"{MODEL}_{'text' if values.dtype.kind in 'UO' else values.dtype.name}"
            start = lengths.get(kind, 0)
            last[path] = (values, (kind, start, values.shape))
            by_type.setdefault(kind, []).append(values.ravel())
            lengths[kind] = start + values.size
        places = {path: last[path][1] for path in arrays}
        stored[name] = {"structure": json.dumps(structure), "places": places}
    variables = {kind: (f"{kind}_dim", np.concatenate(parts)) for kind, parts in by_type.items()}
    return xr.Dataset(variables, attrs={OUTCOMES: json.dumps(stored)})


def _are_same(first: np.ndarray, second: np.ndarray) -> bool:
    return first.dtype == second.dtype and np.array_equal(first, second)


def read_models(tree: xr.DataTree) -> dict[str, BayesianModel]:
    """Each outcome's model, by its name."""
    if not has_outcomes(tree):
        raise NotApplicableError(
            "This needs a whole fit of several outcomes, as from rct.fit('c(profit, assets) ~ "
            "treat', data)."
        )
    variables = tree[GROUP].variables
    models = {}
    for name, stored in json.loads(tree[GROUP].attrs[OUTCOMES]).items():
        arrays = {}
        for path, (kind, start, shape) in stored["places"].items():
            values = variables[kind].values[start : start + int(np.prod(shape))].reshape(shape)
            arrays[path] = xr.Variable([f"dim_{axis}" for axis in range(len(shape))], values)
        models[name] = decode(stored["structure"], arrays)
    return models


def pooled_signs(tree: xr.DataTree) -> dict[str, float]:
    """The outcomes that are shrunk together, each with its sign."""
    return json.loads(tree.attrs["pooled"])
