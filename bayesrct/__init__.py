"""Bayesian analysis of randomised trials.

Public names load on first use, since Bambi, PyMC and scikit-learn take seconds to import.
"""

import importlib
from typing import TYPE_CHECKING, Any

import xarray as xr

if TYPE_CHECKING:
    from bambi import Prior as Prior

    from bayesrct import datasets as datasets
    from bayesrct import plots as plots
    from bayesrct.errors import BayesRCTError as BayesRCTError
    from bayesrct.errors import ConvergenceWarning as ConvergenceWarning
    from bayesrct.errors import InputError as InputError
    from bayesrct.heterogeneity.forest import causal_forest as causal_forest
    from bayesrct.heterogeneity.generic import generic_ml as generic_ml
    from bayesrct.model import Model as Model
    from bayesrct.model import fit as fit

__version__ = "0.1.0"

_HOMES = {
    "BayesRCTError": "bayesrct.errors",
    "ConvergenceWarning": "bayesrct.errors",
    "InputError": "bayesrct.errors",
    "Model": "bayesrct.model",
    "Prior": "bayesrct.priors.quiet_bambi",
    "causal_forest": "bayesrct.heterogeneity.forest",
    "fit": "bayesrct.model",
    "generic_ml": "bayesrct.heterogeneity.generic",
}
__all__ = [*_HOMES, "datasets", "plots"]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'bayesrct' has no attribute {name!r}")
    if name in _HOMES:
        return getattr(importlib.import_module(_HOMES[name]), name)
    return importlib.import_module(f"bayesrct.{name}")


def __dir__() -> list[str]:
    return sorted(__all__)


@xr.register_datatree_accessor("rct")
def _rct(tree: xr.DataTree) -> Any:
    from bayesrct.results.accessor import RCTAccessor

    return RCTAccessor(tree)


@xr.register_datatree_accessor("hte")
def _hte(tree: xr.DataTree) -> Any:
    from bayesrct.heterogeneity.accessor import HTEAccessor

    return HTEAccessor(tree)
