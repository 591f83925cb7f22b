"""What every method of `.hte` starts from."""

import xarray as xr

from bayesrct.heterogeneity import result


class HoldsResult:
    """The tree is checked when it is asked something, since xarray hides an error that
    is raised any sooner.
    """

    def __init__(self, tree: xr.DataTree) -> None:
        self._result = tree

    @property
    def _tree(self) -> xr.DataTree:
        return result.checked(self._result)
