"""Compile a PyMC model's log density with its data and priors' numbers as inputs.

PyTensor keeps compiled code on disk by the graph, constants included. With the numbers lifted out, another outcome or
another prior finds the code ready, and a fit starts in a second or two and not in twenty.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numba
import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.pytensorf import join_nonshared_inputs
from pytensor.compile import SharedVariable
from pytensor.graph import clone_replace, graph_inputs, rewrite_graph
from pytensor.scalar import get_scalar_type

from bayesrct.core.process import ignore_warnings
from bayesrct.engines.bambi.names import ROWS
from bayesrct.engines.nuts import function_model

# From this many rows, chains gain more from running side by side than it costs to compile their release of the GIL.
_PARALLEL_ROWS = 1500


@dataclass(frozen=True)
class Density:
    """Called at an unbounded point, gives the log density, its gradient, and the quantities asked for."""

    function: Callable[..., tuple[Any, np.ndarray, np.ndarray]]
    names: tuple[str | None, ...]
    values: tuple[Any, ...]
    start: np.ndarray

    @classmethod
    def of(cls, model: pm.Model, quantities: Any) -> "Density":
        """Compile a model, and a vector of functions of its variables."""
        with ignore_warnings():
            start = model.initial_point(0)
            outputs, point = _graph(model, quantities, start)
            inputs: dict[Any, Any] = {leaf: _input_for(leaf) for leaf in graph_inputs(outputs) if _is_data(leaf)}
            outputs = clone_replace(outputs, {leaf: pt.as_tensor(one) for leaf, one in inputs.items()})
            function = pytensor.function([point, *inputs.values()], outputs, mode="NUMBA").vm.jit_fn
            if len(model.coords[ROWS]) >= _PARALLEL_ROWS:
                function = _without_gil(function)
            density = cls(
                function=function,
                names=tuple(leaf.name for leaf in inputs),
                values=tuple(_value_of(leaf) for leaf in inputs),
                start=np.concatenate([start[variable.name].ravel() for variable in model.value_vars]),
            )
            # Numba compiles at the first call.
            density(density.start)
        return density

    def __call__(self, point: np.ndarray) -> tuple[Any, np.ndarray, np.ndarray]:
        return self.function(point, *self.values)

    def with_data(self, data: Mapping[str, np.ndarray]) -> "Density":
        """The same code with other values for the model's named data."""
        values = list(self.values)
        for name, value in data.items():
            at = self.names.index(name)
            values[at] = np.array(value, dtype=values[at].dtype)
        return replace(self, values=tuple(values))

    def log_density(self, points: np.ndarray) -> np.ndarray:
        """The log density at each row of `points`; minus infinity where it has none."""
        values = np.array([self(point)[0] for point in np.ascontiguousarray(points)])
        return np.where(np.isfinite(values), values, -np.inf)

    def quantities(self, points: np.ndarray) -> np.ndarray:
        """The quantities at each row of `points`."""
        found = np.empty((len(points), len(self(self.start)[2])))
        for point, row in zip(np.ascontiguousarray(points), found, strict=True):
            row[...] = self(point)[2]
        return found

    def nutpie_model(self) -> Any:
        """The density for nutpie."""
        return function_model(self, self.start)


def _graph(model: pm.Model, quantities: Any, start: dict[str, np.ndarray]) -> tuple[Any, Any]:
    """The log density, its gradient and the quantities; and the one vector that they are functions of."""
    rewrites = ["canonicalize", "stabilize", "local_remove_check_parameter"]
    graph: Any = rewrite_graph([model.logp(), *model.replace_rvs_by_values([quantities])], rewrites)
    logp, quantities = graph
    slopes: Any = pt.grad(logp, model.value_vars)
    gradient = pt.concatenate([part.ravel() for part in slopes])
    return join_nonshared_inputs(start, [logp, gradient, quantities], model.value_vars)


def _value_of(leaf: Any) -> Any:
    """As `_input_for` takes it: an array, or a lone number."""
    value = leaf.get_value() if isinstance(leaf, SharedVariable) else leaf.data
    return np.array(value, order="C")[()]


def _is_data(leaf: Any) -> bool:
    """Halves and short lists of whole numbers are the graph's own: exponents, shapes and axes."""
    if not isinstance(leaf, pt.TensorConstant):
        return isinstance(leaf, SharedVariable)
    if leaf.data.size > 2:
        return True
    if leaf.data.dtype.kind != "f":
        return False
    beyond_halves, _ = np.modf(2 * leaf.data)
    return bool(beyond_halves.any())


def _input_for(leaf: Any) -> Any:
    """A lone number goes in as one, since an array costs more to compile and to pass at every step."""
    return leaf.type() if leaf.ndim else get_scalar_type(leaf.dtype)(leaf.name)


def _without_gil(function: Any) -> Any:
    return numba.njit(nogil=True)(lambda *inputs: function(*inputs))
