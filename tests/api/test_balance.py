import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import bayesrct as rct
from tests.trials import firms, households, unequal_shares


def test_a_simple_trial_has_its_raw_means_and_robust_errors_over_the_rows_that_have_each_covariate():
    frame = firms().assign(
        x=lambda d: d.x.mask(d.index < 7), region=lambda d: d.arm.mask(d.index > 110)
    )
    table = rct.balance("~ x + region", frame)
    assert table.index.tolist() == ["x", "region[cash]", "region[kind]", "region[none]"]
    assert table["n"].tolist() == [113, 111, 111, 111]
    by_arm = frame.groupby("treat").x
    ols = smf.ols("x ~ treat", frame).fit(cov_type="HC2")
    expected = [
        *by_arm.mean(),
        ols.params["treat"],
        ols.bse["treat"],
        ols.params["treat"] / by_arm.var().mean() ** 0.5,
    ]
    np.testing.assert_allclose(table.loc["x"].iloc[:5], expected)


def test_the_difference_is_the_one_that_a_fit_estimates():
    frame = households(1, 300).assign(w=lambda d: 1 + d.index % 3)
    design = {"cluster": "village", "strata": "block", "weights": "w"}
    row = rct.balance("~ x", frame, **design).loc["x"]
    ols = rct.Model("x ~ treat", frame, **design)._model.spec.ols.estimates
    np.testing.assert_allclose(row[["difference", "se"]], [ols.value[1], ols.se[1]])


def test_unequal_shares_are_an_imbalance_only_if_the_strata_are_not_declared():
    rich = np.arange(400) >= 200
    frame = pd.DataFrame({"rich": rich, "treat": 1 * ((np.arange(400) % 4 == 0) != rich)})
    frame["income"] = 5 * rich + np.random.default_rng(0).normal(size=400)
    ignored = rct.balance("~ income + C(rich)", frame)
    assert ignored.attrs["joint_p_value"] < 0.001
    assert ignored.loc["rich[True]", "difference"] == pytest.approx(0.5)
    obeyed = rct.balance("~ income + rich", frame, strata="rich")
    assert obeyed.attrs["joint_p_value"] > 0.05
    np.testing.assert_allclose(obeyed.loc["rich"], [0.5, 0.5, 0, np.nan, 0, np.nan, 400])
    pd.testing.assert_frame_equal(rct.balance("treat ~ income + rich + (1|rich)", frame), obeyed)


def test_the_joint_test_holds_its_size_with_more_covariates_than_clusters_and_still_finds_an_imbalance():
    rng = np.random.default_rng(0)
    village = np.arange(20).repeat(rng.integers(2, 9, 20))
    frame = pd.DataFrame(
        rng.normal(size=(20, 24))[village] + rng.normal(size=(len(village), 1))
    ).add_prefix("x")
    formula = f"~ {' + '.join(frame.columns)}"
    frame["village"] = village
    p_values = []
    for _ in range(25):
        frame["treat"] = rng.permutation(20)[village] % 2
        p_values.append(
            rct.balance(formula, frame, cluster="village", draws=99).attrs["joint_p_value"]
        )
    assert 0.3 < np.mean(p_values) < 0.7
    frame.iloc[:, :6] += 3 * frame[["treat"]].to_numpy()
    assert rct.balance(formula, frame, cluster="village").attrs["joint_p_value"] < 0.05


def test_sites_may_differ_in_whether_they_randomised_clusters():
    frame = households(3).assign(village=lambda d: d.village.mask(d.site == 0))
    table = rct.balance("~ x + (1 + treat | site)", frame, cluster="village")
    assert table.loc["x", "difference"] == pytest.approx(frame.groupby("treat").x.mean().diff()[1])
    assert 0.05 < table.loc["x", "se"] < 0.3


def test_long_data_are_compared_at_baseline():
    wide = firms().assign(age=np.arange(120.0))
    first = wide.assign(wave=0, treat=0, age=np.nan)
    later = wide.assign(wave=1, y=wide.y + 9 * wide.treat)
    long = pd.concat([later, first]).rename_axis("firm").reset_index()
    found = rct.balance("~ y + age", long, unit="firm", time="wave", baseline=0, strata="strata")
    pd.testing.assert_frame_equal(found, rct.balance("~ y + age", wide, strata="strata"))


def test_several_arms_and_stata_labels_make_a_table_that_is_ready_to_paste():
    frame = firms()
    frame.attrs["variable_labels"] = {"x": "Sales ($)", "y": ""}
    table = rct.balance(
        "~ x + y", frame, treatment="arm", control="none", labels={"kind": "In kind"}
    )
    assert table.loc["x", "mean[kind]"] == pytest.approx(frame.x[frame.arm == "kind"].mean())
    latex = table.to_latex()
    for shown in (
        r"Sales (\$) &",
        "\ny &",
        "Mean: In kind",
        f"({table.loc['x', 'se[cash]']:.3f})",
        "Joint test",
    ):
        assert shown in latex


def test_a_split_plot_has_its_rows_and_says_why_it_has_no_joint_test():
    frame = households(2).assign(village=lambda d: d.index // 5, training=lambda d: d.index % 2)
    table = rct.balance("~ x", frame, treatment=["treat", "training"], cluster="village")
    assert table.notna().all(axis=None)
    assert np.isnan(table.attrs["joint_p_value"])
    assert "one factor at a time" in table.attrs["notes"][-1]


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ x", "has no outcome"),
        ("~ treat", "names no covariate"),
        ("~ x:y", "I\\(a \\* b\\)"),
        ("~ xx", "Did you mean 'x'"),
        ("~ dose", "missing in all of the arm 0"),
        (["x"], "as a formula"),
    ],
)
def test_what_is_no_list_of_baseline_covariates_is_refused(formula, message):
    with pytest.raises(rct.InputError, match=message):
        rct.balance(formula, firms().assign(dose=lambda d: d.x.where(d.treat == 1)))


def test_a_variable_called_n_does_not_relabel_the_count_and_numbered_arms_take_their_labels():
    frame = firms().assign(
        n=lambda d: d.y, arm=lambda d: d.arm.map({"none": 0, "cash": 1, "kind": 2})
    )
    frame.attrs["variable_labels"] = {"n": "Workers"}
    labels = {0: "Nothing", 1: "Cash", 2: "In kind"}
    table = rct.balance("~ x + n", frame, treatment="arm", control=0, labels=labels, draws=10)
    heading, _, body = table.to_markdown().partition("\n")
    assert heading.endswith(" N |")
    assert "Mean: In kind" in heading
    assert "| Workers" in body
    assert "to Nothing" in body
    effects = rct.effects_table(["y"], "treat", frame, redraws=10, seed=1)
    assert "Workers" not in effects.to_markdown()


def test_a_table_exports_with_no_rows_or_with_a_heading_for_each_of_its_columns():
    table = rct.balance("~ x", firms(), draws=10)
    for export in ("to_latex", "to_html", "to_markdown"):
        assert "Control mean" in getattr(table[table["p_value"] < 0], export)()
    assert "Gap & Firms" in table[["difference", "se", "n"]].to_latex(
        header=["Gap", "Error", "Firms"]
    )


def test_percentiles_are_those_of_all_arms_together_and_follow_the_weights():
    frame = firms().assign(w=lambda d: 1 + d.index % 3)
    names = ["percentile[10]", "percentile[50]", "percentile[100]"]
    row = rct.balance("~ x", frame, percentiles=[10, 50, 100], draws=10).loc["x"]
    assert row[["mean", "sd"]].tolist() == pytest.approx([frame.x.mean(), frame.x.std()])
    np.testing.assert_allclose(
        row[names], np.percentile(frame.x, [10, 50, 100], method="averaged_inverted_cdf")
    )
    weighted = rct.balance("~ x", frame, weights="w", percentiles=[10, 50, 100], draws=10)
    repeated = np.percentile(frame.x.repeat(frame.w), [10, 50, 100], method="averaged_inverted_cdf")
    np.testing.assert_allclose(weighted.loc["x", names], repeated)
    assert rct.balance("~ x", frame, percentiles=[], draws=10).columns[-2:].tolist() == [
        "mean",
        "sd",
    ]
    assert "& SD & P10 & P50" in weighted.to_latex()
    with pytest.raises(rct.InputError, match="from 0 to 100"):
        rct.balance("~ x", frame, percentiles=[0.25, 0.75])


def test_the_means_over_time_are_each_waves_balance_even_if_the_baseline_codes_nobody_as_treated():
    wide = unequal_shares().assign(
        id=range(160), before=lambda d: d.y[::-1].to_numpy(), after=lambda d: d.y
    )
    wide.loc[::9, "after"] = np.nan
    waves = [wide.assign(y=wide.after, year=2021), wide.assign(y=wide.before, year=2018, treat=0)]
    long = pd.concat(waves).sample(frac=1, random_state=0)
    table = rct.wave_means("y", long, unit="id", time="year", baseline=2018, strata="strata")
    assert table.index.tolist() == [2018, 2021]
    np.testing.assert_allclose(
        table, rct.balance("~ before + after", wide, strata="strata", draws=10)
    )
