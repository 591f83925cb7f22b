from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import integrate, stats

import bayesrct as rct


@pytest.fixture(scope="module")
def trial():
    """The effect is 1 + x. Treating a unit costs 1 if it is near, and 3 if it is far."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"x": rng.normal(size=4000), "z": rng.normal(size=4000), "treat": np.arange(4000) % 2}
    )
    frame["region"] = rng.choice(["near", "far"], 4000)
    frame["price"] = np.where(frame.region == "near", 1.0, 3.0)
    return frame.assign(y=frame.z + frame.treat * (1 + frame.x) + 0.3 * rng.normal(size=4000))


@pytest.fixture(scope="module")
def hte(trial, method):
    return method("y ~ x + z + region", trial).hte


def gain_of_top(share):
    """E[x, where x is in the top share]."""
    return stats.norm.pdf(stats.norm.isf(share))


def test_the_curve_is_that_of_a_normal_effect(hte):
    curve = hte.targeting(cost=1.5, value=2)
    shares = curve.share.values
    np.testing.assert_allclose(curve.advantage, 2 * gain_of_top(shares), atol=0.04)
    np.testing.assert_allclose(curve.at_random, shares * curve.everyone.item(), atol=1e-9)
    assert curve.everyone == pytest.approx(2 * hte.ate().estimate.item() - 1.5)
    assert curve.gain.sel(share=1) == pytest.approx(curve.everyone.item())
    assert curve.se.sel(share=1) == pytest.approx(2 * hte.ate().se.item(), rel=0.3)
    assert curve.sel(share=0).drop_vars("everyone").to_dataarray().values == pytest.approx(0)


def test_where_a_lower_outcome_is_good_the_ranking_turns_round(hte):
    assert hte.targeting(value=-1, shares=0.2).advantage.item() == pytest.approx(
        gain_of_top(0.2), abs=0.03
    )
    assert hte.rate(value=-1).p_value < 0.001


def test_rate_is_the_area_under_the_curve(hte):
    autoc = integrate.quad(lambda share: gain_of_top(share) / share, 0, 1)[0]
    assert hte.rate().estimate == pytest.approx(autoc, abs=0.06)
    assert hte.rate("qini").estimate == pytest.approx(1 / (2 * np.sqrt(np.pi)), abs=0.015)


def test_a_users_own_rule_is_scored_in_either_direction_with_missing_values_last(hte, trial):
    assert hte.rate(rule="x", lowest_first=True).p_value > 0.999
    assert abs(hte.rate(rule="z").estimate) < 3 * hte.rate(rule="z").se
    data = trial.assign(listed=trial.x.where(trial.x > 0), eligible=trial.x > 0)
    for options in ({"rule": "listed", "lowest_first": True}, {"rule": "eligible"}):
        half = hte.targeting(shares=0.5, data=data, **options)
        assert half.advantage.item() == pytest.approx(gain_of_top(0.5), abs=0.02)


def test_costs_by_person_enter_the_ranking_and_a_budget_buys_the_best_value_for_money(trial):
    hte = rct.generic_ml(
        "y ~ x + z", trial, learners="elastic_net", n_splits=4, seed=1, n_jobs=1
    ).hte
    benefit = 2 * (1 + trial.x)
    net = benefit - trial.price
    curve = hte.targeting(cost="price", value=2, data=trial)
    assert curve.gain.sel(share=0.5) == pytest.approx(net.nlargest(2000).sum() / 4000, abs=0.04)

    order = (benefit / trial.price).sort_values(ascending=False).index
    bought = order[trial.price[order].cumsum() <= 0.5 * 4000]
    last = hte.targeting(cost="price", value=2, budget=0.5, data=trial).sel(share=1)
    assert last.spent == pytest.approx(0.5)
    assert last.treated == pytest.approx(len(bought) / 4000, abs=0.02)
    assert last.gain == pytest.approx(net[bought].sum() / 4000, abs=0.04)
    assert last.at_random == pytest.approx(0.5 / trial.price.mean() * last.everyone.item())
    ax = rct.plots.plot_targeting(hte.targeting(cost="price", value=2, budget=0.5, data=trial))
    (lottery,) = [line for line in ax.lines if line.get_label() == "At random"]
    assert lottery.get_ydata()[-1] == pytest.approx(last.at_random.item())
    assert "budget of 0.5" in rct.as_table(last).to_markdown()


def test_the_projection_takes_categories_products_and_other_columns(hte, trial):
    table = hte.projection("x * region").estimate.to_series()
    assert table.to_dict() == pytest.approx(
        {"Intercept": 1, "x": 1, "region[near]": 0, "x:region[near]": 0}, abs=0.06
    )
    xr.testing.assert_allclose(hte.projection("~ x * region", trial), hte.projection("x * region"))
    data = trial.assign(double=2 * trial.x, half_known=trial.x.where(trial.z > 0))
    assert hte.projection("double", data).estimate.values == pytest.approx([1, 0.5], abs=0.04)
    assert hte.projection("half_known", data).term.values.tolist()[-1] == "half_known (missing)"
    assert "'double'" in hte.projection("x + double", data).attrs["warning"]


@pytest.mark.parametrize(
    ("question", "options", "message"),
    [
        ("targeting", {"cost": "price"}, "data="),
        ("targeting", {"cost": "region"}, "column of numbers"),
        ("targeting", {"cost": "x"}, "negative in the rows"),
        ("targeting", {"cost": [1, 2]}, "name of a column"),
        ("targeting", {"cost": -1}, "at least 0"),
        ("targeting", {"value": 0}, "can't be zero"),
        ("targeting", {"budget": 1}, "needs a cost"),
        ("targeting", {"shares": [10, 20]}, "from 0 to 1"),
        ("targeting", {"lowest_first": True}, "rule="),
        ("rate", {"weighting": "area"}, "'autoc', 'qini'"),
        ("projection", {"terms": "price"}, "data="),
        ("projection", {"terms": "y ~ x"}, "no outcome"),
        ("policy", {"depth": 0}, "depth="),
        ("policy", {"depth": 4}, "limit of 3"),
    ],
)
def test_bad_input_is_refused_with_its_cause(hte, question, options, message):
    with pytest.raises(rct.InputError, match=message):
        getattr(hte, question)(**options)


@pytest.mark.parametrize("column", ["y", "treat"])
def test_what_was_not_known_at_baseline_decides_nothing(hte, trial, column):
    for question, keyword in (
        ("targeting", "rule"),
        ("policy", "columns"),
        ("projection", "terms"),
    ):
        with pytest.raises(rct.InputError, match="baseline covariate"):
            getattr(hte, question)(data=trial, **{keyword: column})


def test_the_plot_draws_the_curve_and_the_table_saves(hte, tmp_path):
    curve = hte.targeting(cost=1)
    np.testing.assert_allclose(hte.plot_targeting(cost=1).lines[-1].get_ydata(), curve.gain)
    for table in (curve, hte.rate(), hte.projection()):
        rct.save(table, tmp_path / "table.nc")
        xr.testing.assert_identical(rct.load(tmp_path / "table.nc"), table)


@pytest.mark.parametrize("question", ["targeting", "rate", "policy", "projection"])
def test_a_result_of_the_first_format_says_that_it_must_be_fitted_again(question):
    saved = rct.load(Path(__file__).parents[1] / "saved" / "format_1_forest.nc")
    with pytest.raises(rct.NotApplicableError, match="Fit it again"):
        getattr(saved.hte, question)()


def test_a_projections_refusals_name_the_users_own_rows_and_columns(simulate):
    frame = (
        simulate(200).rename(index=lambda row: f"id{row}").assign(debt=lambda d: np.arange(len(d)))
    )
    hte = rct.causal_forest("y ~ debt", frame, n_trees=50, n_splits=2, seed=1).hte
    with pytest.raises(rct.InputError, match="'id0'"):
        hte.projection("log(debt)")
    with pytest.raises(rct.InputError, match=r"The columns are 'debt'\."):
        hte.projection("age")
