"""Redraw docs/sites.png, the figure of the README's example."""

from pathlib import Path

import bayesrct as rct

cells = rct.datasets.microcredit_cells("profit")
fit = rct.fit("mean ~ treat + (1 + treat | site)", cells, n="n", sd="sd", draws=10_000, seed=1)
ax = rct.plots.plot_sites(fit, labels={"mean": "profit"}, units="USD a fortnight")
ax.figure.savefig(
    Path(__file__).resolve().parents[1] / "docs" / "sites.png", dpi=100, bbox_inches="tight"
)
