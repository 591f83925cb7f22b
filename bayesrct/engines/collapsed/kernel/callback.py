"""`log_density` as nutpie calls it. Importing this compiles it, and most fits never need to."""

from typing import Any

import numba
import numpy as np
from numba import types

from bayesrct.core.compiling import compiled
from bayesrct.engines.collapsed.kernel.density import log_density
from bayesrct.engines.collapsed.kernel.steps import SOURCES
from bayesrct.engines.collapsed.layout import LAYOUT_TYPE, Layout
from bayesrct.engines.mcmc.nuts import DIVERGENT, callback_model, density_signature
from bayesrct.engines.numerics.numba_internals import tuple_reader, tuple_words, tuple_writer

_read_layout = tuple_reader(LAYOUT_TYPE)
_write_layout = tuple_writer(LAYOUT_TYPE)


def nutpie_model(layout: Layout) -> Any:
    """The density for nutpie, which has one pointer to pass the layout through."""
    words = np.zeros(tuple_words(LAYOUT_TYPE), dtype=np.int64)
    _store(layout, words)
    return callback_model(_callback, data=words, size=layout.size, keep_alive=layout)


@compiled(sources=SOURCES)
def _store(layout: Layout, words: np.ndarray) -> None:
    _write_layout(layout, words.ctypes.data)


@compiled(
    numba.cfunc,
    density_signature(types.voidptr),
    sources=(*SOURCES, "engines/mcmc/nuts.py"),
    error_model="numpy",
)
def _callback(size: Any, point: Any, gradient: Any, value: Any, address: Any) -> int:
    slopes = numba.carray(gradient, size)
    value[0] = log_density(numba.carray(point, size), _read_layout(address), slopes)
    return 0 if np.isfinite(value[0] + slopes.sum()) else DIVERGENT
