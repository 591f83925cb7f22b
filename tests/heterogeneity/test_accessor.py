import json
import pickle
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import bayesrct as rct
from bayesrct.core.errors import NotApplicableError
from bayesrct.heterogeneity.cross_fitting import CrossFitting

DESIGN = {"cluster": "branch", "strata": "subdistrict"}
COVARIATES = "baseline_wealth + age + wage_income + decision_making + savings"


@pytest.fixture(scope="module")
def households():
    frame = rct.datasets.simulate_graduation(3000, heterogeneity=2, true_effects=True, seed=0)
    frame.loc[::13, "expenditure"] = np.nan
    return frame.set_axis(pd.Index([f"h{k}" for k in range(3000)], name="household"))


@pytest.fixture(scope="module")
def wealth(households, method):
    return method(f"wealth ~ {COVARIATES}", households, **DESIGN)


@pytest.fixture(scope="module")
def expenditure(households, method):
    return method(f"expenditure ~ {COVARIATES}", households, **DESIGN)


def test_the_simulation_has_the_papers_design():
    frame = rct.datasets.simulate_graduation(seed=0)
    assert frame.shape == (5315, 5 + 50)
    assert frame.groupby("branch").treat.mean().value_counts().to_dict() == {0: 20, 1: 20}
    assert (frame.groupby("subdistrict").treat.nunique() == 2).all()


def test_tables_have_their_public_labels(wealth, households):
    hte = wealth.hte
    for table in (hte.ate(), hte.blp(), hte.gates()):
        assert list(table) == ["estimate", "se", "lower", "upper", "p_value"]
    assert hte.blp().term.values.tolist() == ["ate", "het"]
    assert hte.gates().group.values.tolist() == ["1", "2", "3", "4", "5", "top-bottom"]
    assert hte.cate().unit.values.tolist() == households.index.tolist()
    assert "Heterogeneity was found" in hte.summary()
    assert "warning" not in hte.clan().attrs


def test_gates_and_clan_agree_on_the_true_gap_between_the_groups(wealth, households):
    truth = wealth.hte.clan("wealth_effect", households.sample(frac=1, random_state=0))
    gap = wealth.hte.gates().sel(group="top-bottom")
    assert abs(gap.estimate - truth.estimate) < 3 * gap.se
    assert truth.estimate.item() == pytest.approx((truth.top - truth.bottom).item())


def test_any_number_of_groups_and_any_contrast(wealth):
    pairs = wealth.hte.gates(3, contrasts=[(3, 1), (2, 1)])
    weighted = wealth.hte.gates(3, contrasts={"rise": [-1, 1, 0]})
    for table, label, same in ((pairs, "3-1", "top-bottom"), (weighted, "rise", "2-1")):
        xr.testing.assert_allclose(
            table.sel(group=label, drop=True), pairs.sel(group=same, drop=True)
        )
    for wrong in ([(4, 1)], {"short": [1, -1]}, {"1": [1, 1, 1]}, {"gap": [np.nan, 1, 0]}):
        with pytest.raises(rct.InputError, match="contrasts="):
            wealth.hte.gates(3, contrasts=wrong)


def test_clan_takes_categories_and_gaps_and_refuses_another_frame(wealth, households):
    data = households.assign(
        old=np.where(households.age > 40, "yes", "no"), half=households.age.iloc[::2]
    )
    table = wealth.hte.clan(["old", "half", "age"], data).estimate.to_series()
    assert table["old[yes]"] == pytest.approx(-table["old[no]"])
    assert table["half"] == pytest.approx(table["age"], abs=2)
    with pytest.raises(rct.InputError, match="data="):
        wealth.hte.clan("old")
    with pytest.raises(rct.InputError, match="rows that were analysed"):
        wealth.hte.clan("old", data.sort_values("age").set_axis(data.index))


@pytest.mark.parametrize("formula", ["y ~ x0 + x1", "np.arcsinh(y) ~ x0 + x1"])
def test_a_sorted_and_renumbered_frame_is_not_taken_for_the_same_units(simulate, formula):
    trial = simulate(200).assign(y=lambda d: d.y + 1e6)
    one, other = (trial.sort_values(["treat", name], ignore_index=True) for name in ("x0", "x1"))
    first, second = (
        rct.causal_forest(formula, data, n_trees=50, n_splits=2, seed=1) for data in (one, other)
    )
    with pytest.raises(rct.InputError, match="rows that were analysed"):
        first.hte.clan("x2", other)
    with pytest.raises(rct.InputError, match="other values of 'x0'"):
        first.hte.gates(by=second)


def test_clan_skips_rare_levels_and_an_index_may_share_the_tables_names(simulate):
    trial = simulate(1200).assign(
        job=lambda d: np.where(d.index % 2, d.index.map("job {}".format), "farmer")
    )
    trial.index = pd.MultiIndex.from_arrays([trial.index // 9, trial.index], names=["se", "unit"])
    hte = rct.causal_forest("y ~ x0 + job", trial, n_trees=50, seed=1).hte
    assert hte.clan().covariate.values.tolist() == ["x0", "job[farmer]"]
    assert hte.predict().to_pandas().index.equals(trial.index)


def test_the_trade_off_shows_in_clan_and_across_the_other_outcomes_groups(
    wealth, expenditure, households, method
):
    table = wealth.hte.trade_off(expenditure)
    assert table.outcome.values.tolist() == ["wealth", "expenditure"]
    assert np.sign(table.estimate.sel(covariate="age")).values.tolist() == [1, -1]
    assert expenditure.hte.gates(by=wealth).estimate.sel(group="top-bottom") < 0
    with pytest.raises(rct.InputError, match="same units and design"):
        expenditure.hte.gates(by=method("wealth ~ age", households))


def test_pooling_narrows_the_spread_and_orders_the_probabilities(wealth):
    pooled = wealth.hte.pooled_gates([2.0, 3.0])
    assert pooled["mean"].std() < pooled.unpooled.std()
    assert (pooled.prob_exceeds.diff("threshold") <= 0).all()
    assert (
        pooled.prob_exceeds.sel(threshold=3.0)[0]
        < 0.05
        < 0.95
        < pooled.prob_exceeds.sel(threshold=3.0)[-1]
    )
    assert np.ptp(wealth.hte.pooled_gates(scale=1e-4)["mean"].values) < 1e-3


def test_a_result_survives_saving_copying_and_pickling(wealth, tmp_path):
    rct.save(wealth, tmp_path / "result.nc")
    loaded = rct.load(tmp_path / "result.nc")
    for other in (loaded, wealth.copy(), pickle.loads(pickle.dumps(wealth))):
        assert other.hte.summary() == wealth.hte.summary()
        xr.testing.assert_equal(other.hte.cate(), wealth.hte.cate())
        xr.testing.assert_equal(other.hte.importance(), wealth.hte.importance())


def test_a_forest_saved_by_the_last_release_gives_the_answers_that_it_gave(monkeypatch):
    # That release's pooling made no allowance for groups that share tied units.
    monkeypatch.setattr(CrossFitting, "ties", lambda self, n_groups: np.eye(n_groups))
    path = Path(__file__).parents[1] / "saved" / "format_2_forest.nc"
    hte = rct.load(path).hte
    for question, then in json.loads(path.with_suffix(".json").read_text()).items():
        np.testing.assert_allclose(
            getattr(hte, question)().to_dataarray(), then, rtol=1e-7, err_msg=question
        )
    assert hte.summary().startswith("Causal forest for y")


def test_another_kind_of_tree_is_refused():
    with pytest.raises(NotApplicableError, match="causal_forest or generic_ml"):
        xr.DataTree().hte.gates()


def test_plots_draw_the_tables_numbers(wealth, expenditure):
    hte = wealth.hte
    np.testing.assert_allclose(hte.plot_gates().lines[1].get_ydata(), hte.gates().estimate[:5])
    np.testing.assert_allclose(
        [bar.get_width() for bar in hte.plot_importance().patches], hte.importance()
    )
    ax = hte.plot_clan(["age"], other=expenditure)
    table = hte.trade_off(expenditure, ["age"])
    np.testing.assert_allclose(
        [line.get_xdata() for line in ax.lines[1:]], table.estimate / table.sd
    )
    plt.close("all")


def test_plots_keep_users_text_and_flag_undetected_heterogeneity(simulate, method):
    hte = method("`$y_$` ~ .", simulate().rename(columns={"y": "$y_$", "x0": r"$\x$"})).hte
    for ax in (hte.plot_gates(), hte.plot_importance(), clan := hte.plot_clan()):
        ax.figure.canvas.draw()
    assert "don't interpret" in clan.get_legend().get_texts()[0].get_text()
    plt.close("all")


def test_the_boxes_beside_the_groups_are_the_fifths_of_the_predictions():
    homes = rct.datasets.simulate_graduation(800, heterogeneity=3, seed=1)
    forest = rct.causal_forest(
        "wealth ~ age + savings", homes, cluster="branch", n_trees=50, n_splits=10, seed=1
    )
    ax = forest.hte.plot_gates(predictions=True)
    boxes = [np.unique(patch.get_path().vertices[:, 1]) for patch in ax.patches[1:]]
    quartiles = np.quantile(np.sort(forest.hte.cate()).reshape(5, -1), [0.25, 0.75], axis=1)
    np.testing.assert_allclose(boxes, quartiles.T)
    with pytest.raises(rct.InputError, match="by="):
        forest.hte.plot_gates(predictions=True, by=forest)
