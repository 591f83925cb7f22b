"""Users' labels are drawn as written. Matplotlib fails on this one if it reads it as mathematics."""

import matplotlib.pyplot as plt
import pytest
from matplotlib.text import Text

import bayesrct as rct
from tests.trials import households

LABEL = "_$a_^$"


@pytest.fixture(scope="module")
def drawings():
    trial = households(4)
    trial = trial.assign(site=LABEL + trial.site.astype(str), old=trial.wave == 0)
    trial = trial.rename(columns={"y": LABEL, "x": f"{LABEL}x", "old": f"{LABEL}old"})
    sites = rct.fit(f"`{LABEL}` ~ treat * `{LABEL}old` + (treat | site)", trial, seed=1, draws=200)
    ridge = rct.fit(f"`{LABEL}` ~ treat * ridge(`{LABEL}x`)", trial, seed=1, draws=200)
    forest = rct.causal_forest(f"`{LABEL}` ~ `{LABEL}x`", trial, n_trees=50, seed=1)
    priors = {LABEL: rct.ElicitedPrior(1, 1, 1)}
    return {
        "sites": lambda: rct.plots.plot_sites(sites),
        "outcomes": lambda: rct.plots.plot_outcomes({LABEL: sites}),
        "pooling": lambda: rct.plots.plot_pooling(sites),
        "subgroups": lambda: rct.plots.plot_subgroups(sites, f"{LABEL}old"),
        "ridge": lambda: rct.plots.plot_ridge({LABEL: ridge, "other": ridge}),
        "ridge_path": lambda: rct.plots.plot_ridge_path(ridge.rct.ridge_path([1.0])),
        "update": lambda: rct.plots.plot_update(ridge),
        "intervals": lambda: rct.plots.plot_intervals(ridge.rct.compare_priors(priors)),
        "threshold": lambda: rct.plots.plot_threshold(ridge, priors),
        "realised": lambda: rct.plots.plot_realised(priors, 0.5),
        "gates": forest.hte.plot_gates,
        "importance": forest.hte.plot_importance,
        "clan": forest.hte.plot_clan,
    }


@pytest.mark.filterwarnings("ignore::bayesrct.ConvergenceWarning")
def test_every_plot_draws_a_label_with_dollar_signs_as_text(drawings):
    for name, draw in drawings.items():
        figure = draw().figure
        figure.draw_without_rendering()
        assert any(r"_\$a_^\$" in text.get_text() for text in figure.findobj(Text)), name
        plt.close(figure)
