"""The type of a fit.

It is a plain DataTree; editors and type checkers are told that it has `.rct`.
"""

from typing import TYPE_CHECKING

import xarray as xr

if TYPE_CHECKING:
    from bayesrct.api.accessor import RCTAccessor

    class Result(xr.DataTree):
        rct: RCTAccessor
else:
    Result = xr.DataTree
