import matplotlib.pyplot as plt
import pytest

import bayesrct as rct
from bayesrct import plots
from tests.trials import households

LABELS = ["$a_^$", "_b", "c", "d", "e"]


@pytest.fixture(scope="module")
def fit():
    data = households().assign(pb=lambda rows: ((rows.wave == 0) | (rows.site == 2)) * 1)
    data["site"] = [LABELS[site] for site in data.site]
    return rct.fit("y ~ treat * pb + treat:ridge(price, x, scale=1) + (1 + treat | site)", data, seed=1)


@pytest.fixture(autouse=True)
def draws_and_closes():
    yield
    for number in plt.get_fignums():
        plt.figure(number).draw_without_rendering()
    plt.close("all")


def points(ax, label):
    return next(line.get_xdata() for line in ax.lines if line.get_label() == label)


def test_the_forest_plot_sets_own_against_pooled_estimates_and_keeps_labels_as_text(fit):
    ax = plots.plot_sites(fit)
    assert points(ax, "Own estimate") == pytest.approx(fit.rct.own_estimates()["mean"].values)
    assert points(ax, "Partial pooling") == pytest.approx(fit.rct.site_effects().mean(["chain", "draw"]).values)
    assert [label.get_text() for label in ax.get_yticklabels()][::6] == [r"\$a_^\$", "New site"]


def test_outcomes_are_drawn_against_ols_on_the_users_axes(fit):
    ax = plt.subplots()[1]
    assert plots.plot_outcomes({"$y": fit}, ax, of="new_site") is ax
    assert points(ax, "New site") == pytest.approx(float(fit.rct.new_site().mean()))
    assert points(ax, "Full pooling (OLS)") == pytest.approx(fit.rct.pooled_ols()["mean"].item())


def test_the_bars_are_the_pooling_factors(fit):
    expected = fit.rct.pooling()["conventional"].sel(parameter="control_mean").values
    assert plots.plot_pooling(fit, parameter="control_mean").containers[0].datavalues == pytest.approx(expected)
    assert plots.plot_pooling({"y": fit}, parameter="control_mean").containers[0].datavalues == pytest.approx(
        expected.mean()
    )


def test_the_new_sites_plot_states_the_chance_below_the_threshold(fit):
    texts = [text.get_text() for text in plots.plot_new_site(fit, threshold=1).get_legend().texts]
    assert f"P(new site < 1) = {fit.rct.prob_below(1, of='new_site'):.2f}" in texts


def test_a_subgroup_that_a_site_lacks_is_hollow(fit):
    hollow = [line for line in plots.plot_subgroups(fit, "pb", of="sites").lines if line.get_mfc() == "white"]
    assert [round(y) for line in hollow for y in line.get_ydata()] == [LABELS.index("c")]


def test_ridge_plots_show_sizes_and_paths(fit):
    sizes = fit.rct.ridge_coefficients()["mean"].abs().to_numpy()
    assert plots.plot_ridge(fit).containers[0].datavalues == pytest.approx(sizes)
    assert list(points(plots.plot_ridge_path(fit.rct.ridge_path([2, 0.5])), "price")) == [0.5, 2]
    with pytest.raises(rct.BayesRCTError, match="No ridge acts on 'control_mean'"):
        plots.plot_ridge(fit, parameter="control_mean")


def test_a_fixed_average_effect_is_a_line_under_the_new_site():
    fixed = rct.meta("estimate ~ (1|school)", rct.datasets.eight_schools(), priors={"effect": 3}, seed=1)
    assert list(points(plots.plot_new_site(fixed), "Average effect")) == [3, 3]
