"""Plots of who gains most.

They are drawn in `heterogeneity`, where the methods of `.hte` need them.
"""

from bayesrct.heterogeneity.plots import plot_clan, plot_gates, plot_importance, plot_targeting

__all__ = ["plot_clan", "plot_gates", "plot_importance", "plot_targeting"]
