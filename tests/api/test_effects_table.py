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
    frame["debt"] = (frame.debt_lag - 0.3 * frame.treat + rng.normal(size=120)).mask(frame.index % 7 == 0)
    return frame


def table_of(outcomes=("sales", "debt"), formula=FORMULA, frame=None, **options):
    return rct.effects_table(outcomes, formula, survey() if frame is None else frame, seed=1, **options)


def test_each_row_is_what_that_outcomes_own_fit_says():
    frame = survey()
    row = table_of(priors=PRIORS).loc["debt"]
    fit = rct.fit("debt ~ treat + debt_lag + (1|strata)", frame, seed=1)
    assert row["n"] == frame.debt.count()
    assert row["control_mean"] == pytest.approx(frame.debt[frame.treat == 0].mean())
    np.testing.assert_allclose(row[["ols", "ols_se"]], fit.rct.summary().loc["effect", ["ols", "ols_se"]])
    assert row["p_randomisation"] == fit.rct.randomisation_test()["p_value"]
    for name, prior in PRIORS.items():
        given = {} if prior is None else {"treat": prior}
        effect = rct.fit("debt ~ treat + debt_lag + (1|strata)", frame, priors=given, seed=2).rct.effect().values
        assert row[f"posterior_mean[{name}]"] == pytest.approx(effect.mean(), abs=0.1 * effect.std())
        assert row[f"upper[{name}]"] == pytest.approx(np.quantile(effect, 0.975), abs=0.25 * effect.std())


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
        table_of(["my sales"], "winsorize({outcome}, 0.9) ~ treat + `{outcome}_lag` + (1|strata)", spaced),
        table_of(["a"], {"a": "winsorize(sales, 0.9) ~ treat + sales_lag + (1|strata)"}),
    ]
    for table in others:
        np.testing.assert_allclose(table, expected)
        assert "Effects are on winsorised outcomes" in " ".join(table.attrs["notes"])


def test_each_arm_has_a_row_and_the_export_puts_errors_beneath():
    table = table_of(formula="arm + {outcome}_lag", treatment="arm", control="none", labels={"debt": "Debt & loans"})
    assert table.index.tolist() == [("sales", "cash"), ("sales", "kind"), ("debt", "cash"), ("debt", "kind")]
    latex = table.to_latex()
    for shown in (r"Debt \& loans & cash", f"({table['ols_se'].iloc[0]:.3f})", "Romano-Wolf p", "over the 4 effects"):
        assert shown in latex


def test_take_up_adds_the_wald_ratio():
    frame = survey().assign(enrolled=lambda d: d.treat * (d.index % 3 > 0))
    row = table_of(["sales"], "treat", frame, takeup="enrolled").loc["sales"]
    assert row["tsls"] == pytest.approx(row["ols"] / frame.enrolled[frame.treat == 1].mean())


def test_a_split_plot_has_q_values_and_says_why_it_has_no_redraws():
    frame = households(2).assign(village=lambda d: d.index // 5, training=lambda d: d.index % 2)
    table = table_of(["y", "x"], "treat * training", frame, treatment=["treat", "training"], cluster="village")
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
        ({"redraws": 0}, "redraws="),
        ({"labels": ["Sales"]}, "labels= as a dict"),
    ],
)
def test_bad_input_is_refused_before_any_sampling(options, message, monkeypatch):
    monkeypatch.setattr("bayesrct.report.effects_table.sample", None)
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
