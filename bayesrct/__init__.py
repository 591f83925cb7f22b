"""Bayesian analysis of randomised trials.

The public names are listed in `__init__.pyi`. They load on first use, since Bambi, PyMC and
scikit-learn take seconds to import.
"""

from typing import Any

import lazy_loader
import xarray as xr

__version__ = "0.3.0"
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


@xr.register_datatree_accessor("rct")
def _rct(tree: xr.DataTree) -> Any:
    from bayesrct.api.accessor import RCTAccessor
    from bayesrct.api.groups import GroupsAccessor

    is_of_groups = tree.root.attrs.get("bayesrct_kind") == "ranked_groups"
    return GroupsAccessor(tree) if is_of_groups else RCTAccessor(tree)


@xr.register_datatree_accessor("hte")
def _hte(tree: xr.DataTree) -> Any:
    from bayesrct.heterogeneity.accessor import HTEAccessor

    return HTEAccessor(tree)
