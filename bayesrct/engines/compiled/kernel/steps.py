"""How the kernel's functions are compiled."""

from typing import Any

import numba

import bayesrct.engines.compiled.kernel.elementary  # noqa: F401
from bayesrct.engines.numerics.log_densities import KERNEL_OPTIONS, NO_WRAPPERS

SOURCES = ("engines/compiled/kernel", "engines/numerics")
# Nothing here allocates memory, so numba's counting of references is switched off.
OPTIONS: dict[str, Any] = KERNEL_OPTIONS | {"_nrt": False}

# A step becomes part of `evaluate`, and is kept on disk with it.
step = numba.njit(**NO_WRAPPERS, **OPTIONS)
