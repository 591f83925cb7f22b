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
    from bayesrct.errors import LimitError as LimitError
    from bayesrct.errors import NotApplicableError as NotApplicableError
    from bayesrct.heterogeneity.forest import causal_forest as causal_forest
    from bayesrct.heterogeneity.generic import generic_ml as generic_ml
    from bayesrct.io.storage import load as load
    from bayesrct.io.storage import save as save
    from bayesrct.meta_analysis import MetaModel as MetaModel
    from bayesrct.meta_analysis import meta as meta
    from bayesrct.meta_analysis import site_estimates as site_estimates
    from bayesrct.model import Model as Model
    from bayesrct.model import fit as fit
    from bayesrct.outcomes import compare_outcomes as compare_outcomes
    from bayesrct.outcomes import z_index as z_index
    from bayesrct.planning import plan as plan
    from bayesrct.priors.derived import check_realised as check_realised
    from bayesrct.priors.derived import robust as robust
    from bayesrct.priors.elicitation import elicit as elicit
    from bayesrct.priors.elicited import ElicitedPrior as ElicitedPrior
    from bayesrct.results.checks import compare_fits as compare_fits
    from bayesrct.results.leave_out import compare_site_models as compare_site_models
    from bayesrct.table import as_table as as_table

__version__ = "0.1.0"

_HOMES = {
    "BayesRCTError": "bayesrct.errors",
    "ConvergenceWarning": "bayesrct.errors",
    "ElicitedPrior": "bayesrct.priors.elicited",
    "InputError": "bayesrct.errors",
    "LimitError": "bayesrct.errors",
    "MetaModel": "bayesrct.meta_analysis",
    "Model": "bayesrct.model",
    "NotApplicableError": "bayesrct.errors",
    "Prior": "bayesrct.priors.quiet_bambi",
    "as_table": "bayesrct.table",
    "causal_forest": "bayesrct.heterogeneity.forest",
    "check_realised": "bayesrct.priors.derived",
    "compare_fits": "bayesrct.results.checks",
    "compare_outcomes": "bayesrct.outcomes",
    "compare_site_models": "bayesrct.results.leave_out",
    "elicit": "bayesrct.priors.elicitation",
    "fit": "bayesrct.model",
    "generic_ml": "bayesrct.heterogeneity.generic",
    "meta": "bayesrct.meta_analysis",
    "site_estimates": "bayesrct.meta_analysis",
    "plan": "bayesrct.planning",
    "robust": "bayesrct.priors.derived",
    "z_index": "bayesrct.outcomes",
    "load": "bayesrct.io.storage",
    "save": "bayesrct.io.storage",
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
