"""Plots: results in, matplotlib axes out. Each takes `ax=`."""

import importlib
from typing import Any

_HOMES = {
    "plot_clan": "heterogeneity",
    "plot_gates": "heterogeneity",
    "plot_importance": "heterogeneity",
    "plot_individual_effects": "decisions",
    "plot_intervals": "decisions",
    "plot_new_site": "sites",
    "plot_outcomes": "sites",
    "plot_plan": "decisions",
    "plot_pooling": "sites",
    "plot_realised": "priors",
    "plot_ridge": "sites",
    "plot_ridge_path": "sites",
    "plot_sites": "sites",
    "plot_stones": "priors",
    "plot_subgroups": "sites",
    "plot_threshold": "decisions",
    "plot_update": "decisions",
}
__all__ = [*_HOMES]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'bayesrct.plots' has no attribute {name!r}")
    return getattr(importlib.import_module(f"bayesrct.plots.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted(__all__)
