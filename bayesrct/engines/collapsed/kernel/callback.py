"""`log_density` as nutpie calls it. Importing this compiles it, and most fits never need to."""

from typing import Any

import numba
import numpy as np

from bayesrct.core.compiling import compiled
from bayesrct.engines.collapsed.kernel.density import log_density
from bayesrct.engines.collapsed.kernel.steps import SOURCES
from bayesrct.engines.collapsed.layout import BLOCK, Layout
from bayesrct.engines.mcmc.nuts import DENSITY_SIGNATURE, DIVERGENT

_read_layout = BLOCK.tuple_reader(Layout)


@compiled(
    numba.cfunc,
    DENSITY_SIGNATURE,
    sources=(*SOURCES, "engines/mcmc/nuts.py"),
    error_model="numpy",
)
def log_density_callback(size: Any, point: Any, gradient: Any, value: Any, address: Any) -> int:
    """`address` is that of the layout, packed in a `BLOCK`."""
    slopes = numba.carray(gradient, size)
    value[0] = log_density(numba.carray(point, size), _read_layout(address), slopes)
    return 0 if np.isfinite(value[0] + slopes.sum()) else DIVERGENT
