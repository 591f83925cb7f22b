import numpy as np
import pandas as pd
import pytest

import bayesrct as rct
from tests.trials import firms, households

FORMULA = "treat + {outcome}_lag + (1|strata)"
PRIORS = {"default": None, "sceptic": rct.Prior("Normal", mu=0, sigma=0.2)}


def survey():
    frame = firms()
    rng = np.random.default_rng(1)
    frame = frame.assign(sales=frame.y, sales_lag=frame.x, debt_lag=rng.normal(size=120))
    frame["debt"] = (frame.debt_lag - 0.3 * frame.treat + rng.normal(size=120)).mask(
        frame.index % 7 == 0
    )
    return frame


def table_of(outcomes=("sales", "debt"), formula=FORMULA, frame=None, **options):
    return rct.effects_table(
        outcomes, formula, survey() if frame is None else frame, seed=1, **options
    )


def test_each_row_is_what_that_outcomes_own_fit_says():
    frame = survey()
    row = table_of(priors=PRIORS).loc["debt"]
    fit = rct.fit("debt ~ treat + debt_lag + (1|strata)", frame, seed=1)
    assert row["n"] == frame.debt.count()
    assert row["control_mean"] == pytest.approx(frame.debt[frame.treat == 0].mean())
    np.testing.assert_allclose(
        row[["ols", "ols_se"]], fit.rct.summary().loc["effect", ["ols", "ols_se"]]
    )
    assert row["p_randomisation"] == fit.rct.randomisation_test()["p_value"]


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ treat + x", {}),
        ("y ~ treat + x", {"likelihood": "model"}),
        ("y ~ treat + (1 + treat | site)", {"cluster": "village"}),
        ("I(y > 1) ~ treat", {"family": "bernoulli"}),
    ],
)
def test_one_model_with_one_seed_has_the_figures_of_its_summary(formula, options):
    options = options | {"seed": 1}
    row = rct.effects_table(
        ["a"], {"a": formula}, households(), priors=PRIORS, redraws=10, **options
    ).loc["a"]
    for name, prior in PRIORS.items():
        fit = rct.fit(
            formula, households(), priors={} if prior is None else {"treat": prior}, **options
        )
        expected = fit.rct.summary().loc["effect", ["mean", "lower", "upper"]]
        found = row[[f"posterior_mean[{name}]", f"lower[{name}]", f"upper[{name}]"]]
        np.testing.assert_allclose(found, expected, rtol=1e-12)


def test_a_copy_of_an_outcome_costs_nothing_even_with_other_rows_lost():
    frame = survey().assign(copy=lambda d: d.debt * 10, nearly=lambda d: d.debt.mask(d.index == 1))
    table = table_of(["debt", "copy"], "treat + debt_lag", frame)
    np.testing.assert_allclose(table["p_romano_wolf"], table["p_randomisation"])
    table = table_of(["debt", "nearly"], "treat + debt_lag", frame)
    assert table["p_romano_wolf"].min() < 1.3 * table["p_randomisation"].min()


def test_an_index_is_adjusted_for_the_index_of_the_lags_and_is_a_family_of_its_own():
    frame = survey()
    frame["both"] = rct.z_index(frame, ["sales", "debt"], flip=["debt"])
    frame["both_lag"] = rct.z_index(frame, ["sales_lag", "debt_lag"], flip=["debt_lag"])
    table = table_of(index="both", flip=["debt"])
    pd.testing.assert_frame_equal(
        table, pd.concat([table_of(), table_of(["both"], frame=frame)]), check_frame_type=False
    )


def test_priors_in_the_outcomes_units_are_not_given_to_an_index():
    table = table_of(index=True, priors={"sceptic": PRIORS["sceptic"]})
    assert table["posterior_mean[sceptic]"].notna().tolist() == [True, True, False]
    assert table["posterior_mean[default]"].notna().tolist() == [False, False, True]


def test_names_with_spaces_calls_and_formulas_by_outcome_give_the_same_numbers():
    expected = table_of(["sales"], "winsorize({outcome}, 0.9) ~ " + FORMULA)
    spaced = survey().rename(columns={"sales": "my sales", "sales_lag": "my sales_lag"})
    others = [
        table_of(["winsorize(sales, 0.9)"]),
        table_of(
            ["my sales"], "winsorize({outcome}, 0.9) ~ treat + `{outcome}_lag` + (1|strata)", spaced
        ),
        table_of(["a"], {"a": "winsorize(sales, 0.9) ~ treat + sales_lag + (1|strata)"}),
    ]
    for table in others:
        np.testing.assert_allclose(table, expected)
        assert "Effects are on winsorised outcomes" in " ".join(table.attrs["notes"])


def test_each_arm_has_a_row_and_the_export_puts_errors_beneath():
    table = table_of(
        formula="arm + {outcome}_lag",
        treatment="arm",
        control="none",
        labels={"debt": "Debt & loans"},
    )
    assert table.index.tolist() == [
        ("sales", "cash"),
        ("sales", "kind"),
        ("debt", "cash"),
        ("debt", "kind"),
    ]
    latex = table.to_latex()
    for shown in (
        r"Debt \& loans & cash",
        f"({table['ols_se'].iloc[0]:.3f})",
        "Romano-Wolf p",
        "over the 4 effects",
    ):
        assert shown in latex


def test_take_up_adds_the_wald_ratio():
    frame = survey().assign(enrolled=lambda d: d.treat * (d.index % 3 > 0))
    row = table_of(["sales"], "treat", frame, takeup="enrolled").loc["sales"]
    assert row["tsls"] == pytest.approx(row["ols"] / frame.enrolled[frame.treat == 1].mean())


def test_a_split_plot_has_q_values_and_says_why_it_has_no_redraws():
    frame = households(2).assign(village=lambda d: d.index // 5, training=lambda d: d.index % 2)
    table = table_of(
        ["y", "x"], "treat * training", frame, treatment=["treat", "training"], cluster="village"
    )
    assert "p_romano_wolf" not in table
    assert table["q_value"].notna().all()
    assert any("one factor at a time" in note for note in table.attrs["notes"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"outcomes": ["sales", "x"]}, "For the outcome 'x': 'x_lag'"),
        ({"outcomes": ["sales", "sales"]}, "each once"),
        ({"flip": ["debt"]}, "is in none"),
        ({"index": "sales"}, "name of an outcome"),
        ({"formula": "y ~ treat"}, "the same left side"),
        ({"formula": {"sales": FORMULA, "debt": "treat"}}, "different strata"),
        ({"priors": {"sales": PRIORS}}, "no entry for the outcome 'debt'"),
        ({"layout": "wide"}, "layout='wide'"),
        ({"statistics": ["stars"]}, "'stars'"),
        ({"controls": ["x"]}, "controls= as a dict"),
        ({"controls": {"None": "", "Some": "absent"}}, "'absent'"),
        ({"redraws": 0}, "redraws="),
        ({"labels": ["Sales"]}, "labels= as a dict"),
    ],
)
def test_bad_input_is_refused_before_any_sampling(options, message, monkeypatch):
    monkeypatch.setattr("bayesrct.report.effects_table.each_alone", None)
    with pytest.raises(rct.InputError, match=message):
        table_of(**options)


def test_each_arm_keeps_its_own_error_when_the_arms_are_laid_side_by_side():
    table = table_of(formula="arm", treatment="arm", control="none", redraws=10)
    text = rct.as_table(table[["ols", "ols_se"]].unstack(), decimals=5).to_markdown()
    assert [text.count(f"{se:.5f}") for se in table["ols_se"]] == [1, 1, 1, 1]


def test_an_index_takes_terms_in_any_order_and_an_indicator_that_is_always_zero():
    frame = survey().assign(sales_missing=0, debt_missing=0)
    expected = table_of(formula="treat + {outcome}_lag", index=True, redraws=10).loc["index", "ols"]
    in_any_order = {"sales": "treat + sales_lag", "debt": "debt_lag + treat"}
    for formula in (in_any_order, "treat + {outcome}_lag + {outcome}_missing"):
        table = table_of(formula=formula, frame=frame, index=True, redraws=10)
        assert table.loc["index", "ols"] == pytest.approx(expected)


INDEX_FIGURES = ["control_mean", "n", "ols", "ols_se"]


def index_row(formula, frame, outcomes=("sales", "debt"), **options):
    table = table_of(
        outcomes,
        formula,
        frame,
        index=True,
        flip=[outcomes[1]],
        statistics=[],
        draws=500,
        **options,
    )
    return table.loc["index", INDEX_FIGURES].to_numpy(float)


@pytest.mark.parametrize("formula", ["treat", "treat + {outcome}_baseline"])
@pytest.mark.parametrize("is_blank_start", [False, True])
def test_an_index_of_long_data_is_that_of_the_wide_frame(formula, is_blank_start):
    wide = survey().assign(
        id=range(120), sales=lambda d: d.sales + 10, debt_lag=lambda d: 5 * d.debt_lag
    )
    before = wide.assign(
        sales=wide.sales_lag, debt=wide.debt_lag, year=0, treat=0 if is_blank_start else wide.treat
    )
    long = pd.concat([before, wide.assign(year=1)]).sample(frac=1, random_state=0)
    found = index_row(formula, long, unit="id", time="year", baseline=0)
    np.testing.assert_allclose(found, index_row("treat + {outcome}_lag", wide), atol=1e-9)


def test_an_index_of_several_waves_is_scored_wave_by_wave():
    first = survey().dropna().assign(id=lambda d: d.index, year=1)
    second = first.assign(year=2, sales=10 * first.sales + 50, debt=first.debt - 7)
    long = pd.concat([first, second])
    assert index_row("treat", long, unit="id", time="year")[2] == pytest.approx(
        index_row("treat", first)[2]
    )
    counts = table_of(["sales"], "treat", long, unit="id", time="year", statistics=[]).loc[
        "sales", ["n", "n_units"]
    ]
    assert counts.tolist() == [2 * len(first), len(first)]


@pytest.mark.parametrize("outcomes", [("sales", "debt"), ("winsorize(sales, 0.9)", "debt")])
def test_rows_of_weight_zero_do_not_set_an_indexs_scale(outcomes):
    clean = survey().assign(w=lambda d: 1.0 + d.index % 5)
    junk = clean.iloc[:40].assign(w=0.0, sales=1e3, debt=-500.0, sales_lag=77.0)
    found = index_row("treat + {outcome}_lag", pd.concat([junk, clean]), outcomes, weights="w")
    np.testing.assert_allclose(
        found, index_row("treat + {outcome}_lag", clean, outcomes, weights="w"), atol=1e-9
    )


def test_the_index_of_one_outcome_is_its_effect_in_weighted_sds_of_the_control():
    frame = survey().assign(w=lambda d: 1.0 + d.index % 5)
    table = table_of(["sales"], "treat", frame, index=True, weights="w", statistics=[])
    controls = frame[frame.treat == 0]
    sd = np.sqrt(np.cov(controls.sales, aweights=controls.w))
    assert table.loc["index", ["control_mean", "ols"]].tolist() == pytest.approx(
        [0, table.loc["sales", "ols"] / sd]
    )


CONTROLS = {"No controls": "", "With controls": "{outcome}_lag"}


def test_the_economics_table_has_outcomes_in_columns_and_each_panel_is_that_formulas_table():
    table = table_of(formula="treat", controls=CONTROLS, layout="columns", labels={"debt": "Debt"})
    in_rows = table_of(formula="treat", controls=CONTROLS, redraws=10)
    for panel, formula in zip(CONTROLS, ["treat", "treat + {outcome}_lag"], strict=True):
        alone = table_of(formula=formula, redraws=10)
        np.testing.assert_allclose(in_rows.loc[panel], alone)
        shown = table.xs(panel).xs("treat")
        np.testing.assert_allclose(shown, alone[shown.index].T)
    lines = [
        [cell.strip() for cell in line.split("|")[1:-1]]
        for line in table.to_markdown().splitlines()
    ]
    of_panel = ["Treatment", "", "p-value", "Posterior: default", ""]
    labels = [
        "",
        "Panel A. No controls",
        *of_panel,
        "Panel B. With controls",
        *of_panel,
        "Control mean",
        "N",
    ]
    assert [line[0] for line in lines[2:] if line] == labels
    assert lines[0][1:] == ["sales", "Debt"]
    assert lines[11][1:] == [f"({se:.3f})" for se in alone["ols_se"]]
    assert lines[16][1:] == ["120", "102"]


@pytest.mark.parametrize("likelihood", ["design", "model"])
def test_an_interaction_is_the_difference_in_differences_with_neymans_error(likelihood):
    frame = survey().assign(female=lambda d: d.index // 2 % 3 == 0).astype({"female": int})
    table = table_of(["sales"], "treat * female", frame, layout="columns", likelihood=likelihood)
    cells = frame.groupby(["treat", "female"]).sales.agg(["mean", "sem"])
    row = table["sales"].xs("").xs("treat:female")
    assert row["ols"] == pytest.approx(cells["mean"] @ [1, -1, -1, 1])
    assert row["ols_se"] == pytest.approx(np.linalg.norm(cells["sem"]))
    summary = rct.fit("sales ~ treat * female", frame, likelihood=likelihood, seed=1).rct.summary()
    assert row["lower[default]"] == pytest.approx(summary.loc["treat:female", "lower"])


def test_with_sites_an_interaction_is_the_mean_of_theirs_with_the_error_of_their_scatter():
    frame = households().assign(old=lambda d: (d.wave == 0) * 1)
    table = table_of(["y"], "treat * old + (1 + treat | site)", frame, layout="columns")
    own = frame.groupby(["site", "treat", "old"]).y.mean().to_numpy().reshape(5, 4) @ [1, -1, -1, 1]
    found = table["y"].xs("").xs("treat:old")[["ols", "ols_se"]]
    assert found.tolist() == pytest.approx([own.mean(), own.std(ddof=1) / np.sqrt(5)])


def test_each_outcomes_interaction_with_its_own_lag_is_one_row_and_has_its_own_decimals():
    frame = survey().assign(sales_lag=lambda d: 1e4 * d.sales_lag)
    table = table_of(
        formula="treat * {outcome}_lag", frame=frame, layout="columns", statistics=[], cluster="x"
    )
    assert table.index.unique("term").tolist() == ["treat", "treat:{outcome}_lag", ""]
    effect_se, slope_se = table["sales"].xs("ols_se", level="statistic")
    for shown in (f"({effect_se:.3f})", f"({slope_se:.6f})", "Clusters"):
        assert shown in table.to_html()


def test_outcomes_named_like_the_tables_own_figures_keep_their_names_and_decimals():
    table = table_of(
        ["n", "effect"],
        "treat",
        survey().assign(n=lambda d: d.sales, effect=lambda d: d.x),
        layout="columns",
    )
    heading, _, _, estimates = table.to_markdown().splitlines()[:4]
    assert heading.replace("|", " ").split() == ["n", "effect"]
    assert f"{table['n'].iloc[0]:.3f}" in estimates


def test_the_label_of_a_numbered_arm_is_not_given_to_a_covariates_level():
    frame = survey().assign(dose=lambda d: d.index % 3, region=lambda d: d.index // 60)
    options = {
        "treatment": "dose",
        "control": 0,
        "labels": {1: "Low"},
        "statistics": ["p_romano_wolf"],
        "redraws": 10,
    }
    text = table_of(["sales"], "dose * C(region)", frame, layout="columns", **options).to_markdown()
    assert "| Low \N{MULTIPLICATION SIGN} region: 1" in text
    assert "q-values" not in text
