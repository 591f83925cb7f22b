"""How the kernel's functions are compiled."""

from bayesrct.core.compiling import compiled
from bayesrct.engines.numerics.log_densities import KERNEL_OPTIONS, NO_WRAPPERS

SOURCES = ("engines/collapsed/kernel", "engines/collapsed/layout.py", "engines/numerics")

# Python calls an entry point. Only compiled code can call a step.
entry_point = compiled(sources=SOURCES, no_cfunc_wrapper=True, **KERNEL_OPTIONS)
step = compiled(sources=SOURCES, **NO_WRAPPERS, **KERNEL_OPTIONS)
