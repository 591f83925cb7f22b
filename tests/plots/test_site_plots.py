import re

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import bayesrct as rct
from bayesrct import plots
from tests.trials import households

LABELS = ["$a_^$", "_b", "c", "d", "e"]


@pytest.fixture(scope="module")
def fit():
    data = households().assign(pb=lambda rows: ((rows.wave == 0) | (rows.site == 2)) * 1)
    data["site"] = [LABELS[site] for site in data.site]
    return rct.fit(
        "y ~ treat * pb + treat:ridge(price, x, scale=1) + (1 + treat | site)", data, seed=1
    )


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
    assert points(ax, "Partial pooling") == pytest.approx(
        fit.rct.site_effects().mean(["chain", "draw"]).values
    )
    assert [label.get_text() for label in ax.get_yticklabels()][::6] == [r"\$a_^\$", "New site"]


def test_outcomes_are_drawn_against_ols_on_the_users_axes(fit):
    ax = plt.subplots()[1]
    assert plots.plot_outcomes({"$y": fit}, ax, of="new_site") is ax
    assert points(ax, "New site") == pytest.approx(float(fit.rct.new_site().mean()))
    assert points(ax, "Full pooling (OLS)") == pytest.approx(fit.rct.pooled_ols()["mean"].item())


def test_the_bars_are_the_pooling_factors(fit):
    expected = fit.rct.pooling()["conventional"].sel(parameter="control_mean").values
    assert plots.plot_pooling(fit, parameter="control_mean").containers[
        0
    ].datavalues == pytest.approx(expected)
    assert plots.plot_pooling({"y": fit}, parameter="control_mean").containers[
        0
    ].datavalues == pytest.approx(expected.mean())


def test_the_new_sites_plot_states_the_chance_below_the_threshold(fit):
    texts = [text.get_text() for text in plots.plot_new_site(fit, threshold=1).get_legend().texts]
    assert f"P(new site < 1) = {fit.rct.prob_below(1, of='new_site'):.2f}" in texts


def test_a_subgroup_that_a_site_lacks_is_hollow(fit):
    hollow = [
        line
        for line in plots.plot_subgroups(fit, "pb", of="sites").lines
        if line.get_mfc() == "white"
    ]
    assert [round(y) for line in hollow for y in line.get_ydata()] == [LABELS.index("c")]


def test_the_forest_plot_prints_each_sites_n_and_figures(fit):
    texts = [text.get_text().replace("\N{MINUS SIGN}", "-") for text in plots.plot_sites(fit).texts]
    assert texts[:8] == ["N", *["60"] * 5, "300", "Mean [95%]"]
    own = fit.rct.own_estimates().to_dataframe()[["mean", "lower", "upper"]]
    printed = [[float(number) for number in re.findall(r"-?[\d.]+", text)] for text in texts[8:]]
    np.testing.assert_allclose(printed[:5], own, atol=0.05)
    assert printed[-2][0] == pytest.approx(float(fit.rct.effect().mean()), abs=0.05)
    assert not plots.plot_sites(fit, figures=False).texts


def test_a_forest_plot_counts_people_in_cells_and_over_waves_and_prints_ratios_as_ratios():
    def texts(fit):
        return [text.get_text() for text in plots.plot_sites(fit).texts]

    cells = rct.datasets.microcredit_cells("profit")
    assert "35,303" in texts(
        rct.fit("mean ~ treat + (treat | site)", cells, n="n", sd="sd", seed=1)
    )
    long = households().assign(id=lambda d: d.index // 3, treat=lambda d: d.index // 3 % 2)
    assert texts(rct.fit("y ~ treat + (treat | site)", long, unit="id", time="wave", seed=1))[
        1:7
    ] == [
        *["20"] * 5,
        "100",
    ]
    sheet = pd.DataFrame(
        {"study": list("abc"), "odds": [2, 1, 0.5], "low": [1, 0.5, 0.25], "high": [4, 2, 1]}
    )
    review = rct.meta("odds ~ (1|study)", sheet, lower="low", upper="high", ratio=True, seed=1)
    assert texts(review)[:2] == ["Ratio [95%]", "2.00 [1.00, 4.00]"]


def test_the_means_over_time_are_drawn_at_their_times_with_the_baseline_marked():
    long = households().assign(
        id=lambda d: d.index // 3, treat=lambda d: d.index // 3 % 2, year=lambda d: d.wave**2
    )
    ax = plots.plot_wave_means(rct.wave_means("y", long, unit="id", time="year", baseline=1))
    control, treated, baseline = ax.lines
    np.testing.assert_allclose(
        [control.get_ydata(), treated.get_ydata()], long.pivot_table("y", "treat", "year")
    )
    assert (list(treated.get_xdata()), list(baseline.get_xdata())) == ([0, 1, 4], [1, 1])


def test_ridge_plots_show_signs_intervals_and_paths(fit):
    table = fit.rct.ridge_coefficients()
    ax = plots.plot_ridge(fit)
    assert points(ax, "y") == pytest.approx(table["mean"].to_numpy())
    np.testing.assert_allclose(
        [line[:, 0] for line in ax.collections[1].get_segments()], table[["lower", "upper"]]
    )
    assert list(points(plots.plot_ridge_path(fit.rct.ridge_path([2, 0.5])), "price")) == [0.5, 2]
    with pytest.raises(rct.BayesRCTError, match="No ridge acts on 'control_mean'"):
        plots.plot_ridge(fit, parameter="control_mean")


def test_a_fixed_average_effect_is_a_line_under_the_new_site():
    fixed = rct.meta(
        "estimate ~ (1|school)", rct.datasets.eight_schools(), priors={"effect": 3}, seed=1
    )
    assert list(points(plots.plot_new_site(fixed), "Average effect")) == [3, 3]
