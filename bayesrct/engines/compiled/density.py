"""The compiled density of one model, as Python and nutpie call it."""

import functools
from typing import Any

import numba
import numpy as np

from bayesrct.core.compiling import compiled
from bayesrct.engines.compiled.kernel.blocks import MODEL, STATE
from bayesrct.engines.compiled.kernel.evaluate import evaluate, log_density_callback
from bayesrct.engines.compiled.kernel.likelihood import LIKELIHOOD
from bayesrct.engines.compiled.kernel.steps import OPTIONS, SOURCES
from bayesrct.engines.compiled.layout import CompiledLayout
from bayesrct.engines.draws import Settings
from bayesrct.engines.mcmc.mixing import Run
from bayesrct.engines.mcmc.nuts import Attempt, callback_model, run_nuts
from bayesrct.engines.numerics.numba_internals import address_of
from bayesrct.families.base import Family

_PARAMETERS = ("scalar", "linear", "level")


@functools.cache
def compile_likelihood(family: Family) -> Any:
    """A family's kernel. Each is compiled when it is first used, and kept on disk."""
    return compiled(numba.njit, LIKELIHOOD, sources=SOURCES, **OPTIONS)(family.kernel)


class CompiledDensity:
    """A layout with the Laplace fit's arrays.

    `arrays` may be changed in place; `value` has the last point's state.
    """

    def __init__(self, layout: CompiledLayout, fitted: dict[str, Any]) -> None:
        self.layout = layout
        likelihoods = [compile_likelihood(own.part.family) for own in layout.parts]
        addresses = [address_of(function) for function in (*likelihoods, evaluate)]
        self._words = MODEL.pack(layout.arrays | fitted | {"functions": addresses})
        self.arrays = MODEL.views(self._words)
        self.size = len(self.arrays["centre"]) + len(self.arrays["pull"])
        header = self.arrays["state_header"]
        self._work = np.zeros(2 * self.arrays["state_length"].item(), dtype=np.int64)
        self._work[: len(header)] = header
        self.value = STATE.views(self._work)

    def replace(self, **arrays: Any) -> "CompiledDensity":
        """A copy with some of its arrays replaced."""
        return CompiledDensity(self.layout, self.arrays | arrays)

    def __call__(self, point: np.ndarray) -> tuple[float, np.ndarray]:
        """The log density, up to a constant, and its gradient.

        It is minus infinity where either is not finite.
        """
        gradient = np.empty(self.size)
        return evaluate(point, gradient, self._words, self._work), gradient

    def log_density(self, points: np.ndarray) -> np.ndarray:
        """The log density at each row, with a constant that is the same under any whitening."""
        _, log_volume = np.linalg.slogdet(self.arrays["whitening"])
        return log_volume + np.array([self(point)[0] for point in np.ascontiguousarray(points)])

    def quantities(self, points: np.ndarray) -> np.ndarray:
        """The parameters at each row of `points`, as the rows that `unpack` reads."""
        parameters = [self.value[name].ravel() for name in _PARAMETERS]
        found = np.empty((len(points), sum(map(len, parameters))))
        no_gradient = np.empty(0)
        for point, row in zip(np.ascontiguousarray(points), found, strict=True):
            evaluate(point, no_gradient, self._words, self._work)
            np.concatenate(parameters, out=row)
        return found

    def unpack(self, quantities: np.ndarray) -> dict[str, Any]:
        """Each part's draws, from quantities that start with the axes (chain, draw)."""
        ends = np.cumsum([self.value[name].size for name in _PARAMETERS])
        scalar, linear, level = np.split(quantities, ends[:-1], axis=-1)
        return self.layout.draws(
            scalar, linear, level.reshape(*level.shape[:2], *self.value["level"].shape)
        )

    def run(self, settings: Settings, attempt: Attempt) -> Run:
        """Sample by NUTS, with chains that start around the mode."""
        model = callback_model(log_density_callback, self._words, np.zeros(self.size), reach=0.5)
        return run_nuts(model, settings, attempt)
