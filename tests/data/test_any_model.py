"""Data as users keep it gives the result of clean data, or a refusal that names the cause."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest

import bayesrct as rct
from bayesrct.distributions.distribution import Distribution
from tests.trials import assert_same_posterior, firms, households

FORMULA = "y ~ treat + x + (1|strata)"


@pytest.fixture(scope="module")
def clean():
    return rct.fit(FORMULA, firms(), seed=1)


def relabel(data, *labels):
    return data.assign(treat=np.array(labels)[data.treat])


def read_from_stata(data, folder):
    data.drop(columns="arm").to_stata(
        folder / "trial.dta", value_labels={"treat": {0: "placebo", 1: "cash"}}
    )
    return pd.read_stata(folder / "trial.dta")


@pytest.mark.parametrize("labels", [("placebo", "cash"), ("a", "b"), (1, 2), (2, 1)])
def test_labelled_arms_need_a_control_and_then_change_no_number(labels):
    prior = {"treat": Distribution("Normal", {"mu": 3, "sigma": 0.2})}
    with pytest.raises(rct.InputError, match="control="):
        rct.Model(FORMULA, relabel(firms(), *labels))
    renamed = rct.fit(FORMULA, relabel(firms(), *labels), control=labels[0], priors=prior, seed=1)
    assert renamed.rct.effect().equals(rct.fit(FORMULA, firms(), priors=prior, seed=1).rct.effect())


def test_a_labelled_stata_column_needs_a_control(tmp_path, clean):
    data = read_from_stata(firms(), tmp_path)
    with pytest.raises(rct.InputError, match="control="):
        rct.Model(FORMULA, data)
    assert rct.fit(FORMULA, data, control="placebo", seed=1).rct.effect().equals(clean.rct.effect())


@pytest.mark.parametrize(
    "change",
    [
        lambda d: d.assign(treat=d.treat == 1),
        lambda d: d.astype({"treat": "boolean", "strata": "Int64", "y": "Float64"}),
        lambda d: d.astype({"treat": float, "strata": float}),
        lambda d: d.astype({"treat": str, "strata": str, "x": object}),
        lambda d: d.astype({"treat": "category", "strata": "category"}),
        lambda d: d.convert_dtypes(dtype_backend="pyarrow"),
        lambda d: d.assign(strata=[f" {s}" if i % 2 else f"{s} " for i, s in enumerate(d.strata)]),
        lambda d: d.set_axis(np.zeros(len(d), int)),
        lambda d: d.reindex(range(-2, len(d) + 3)),
        lambda d: d.assign(unused=np.nan).rename(columns={"x": " x "}),
        pl.from_pandas,
    ],
)
def test_other_dtypes_and_layouts_give_the_same_draws(change, clean):
    fit = rct.fit(FORMULA, change(firms()), seed=1)
    assert fit.rct.effect().equals(clean.rct.effect())
    assert not any(fit.rct.summary().attrs["left_out"].values())


def test_shuffled_rows_give_the_same_sites_under_the_users_labels():
    data = households().assign(site=lambda d: np.array(list("edcba"))[d.site])
    first, second = (
        rct.fit("y ~ treat + (treat|site)", rows, seed=seed)
        for seed, rows in enumerate([data, data.sample(frac=1, random_state=0)])
    )
    for site in "abcde":
        assert_same_posterior(
            first.rct.site_effects().sel(site=site), second.rct.site_effects().sel(site=site)
        )


@pytest.mark.parametrize(
    "name",
    ["Sales Amount", "año", "test.score", "b-foo", "mu", "sigma", "effect", "Intercept", "_x"],
)
def test_awkward_column_names_work_in_formulas_and_prior_keys(name):
    prior = Distribution("Normal", {"mu": 5, "sigma": 0.1})
    data = firms().rename(columns={"x": name})
    fit = rct.fit(f"y ~ treat + `{name}`", data, priors={f"`{name}`": prior}, seed=1)
    assert fit.rct.effect().equals(
        rct.fit("y ~ treat + x", firms(), priors={"x": prior}, seed=1).rct.effect()
    )
    assert len(fit.rct.summary()) == 3


@pytest.mark.parametrize(
    ("formula", "change", "options", "message"),
    [
        (
            FORMULA,
            {"treat": ["Control", "cash", "control ", "CONTROL"] * 30},
            {"control": "Control"},
            "'control '",
        ),
        (FORMULA, {"treat": 1}, {}, "one arm only"),
        (FORMULA, {}, {"control": "none"}, "not an arm"),
        ("y ~ treat + b-foo", {"b-foo": 1, "b": 2, "foo": 3}, {}, "`b-foo`"),
        ("y ~ treat + formula", {"formul": 1}, {}, "Did you mean 'formul'"),
        ("y ~ treat + np.log(data)", {}, {}, "'data' .* not a column"),
        ("y ~ x", {}, {}, "needs the treatment"),
        ("y ~ treat + I(treat * x)", {}, {}, "treat:x"),
        ("y ~ treat + x + tx", {"tx": lambda d: d.treat * d.x}, {}, "treat:x"),
        ("y ~ 0 + treat", {}, {}, "intercept"),
        ("y ~ treat x", {}, {}, "missing"),
        (FORMULA, {"x": ["1.5", ".", "2"] * 40}, {}, r"'x'.*'\.'"),
        (FORMULA, {"x": ["1,5", "2,5", "3"] * 40}, {}, "'1,5'"),
        (FORMULA, {"y": ["1,5", "2", "3"] * 40}, {}, "'y'.*'1,5'"),
        (FORMULA, {"x": [1, 2, np.inf] * 40}, {}, "'x' is infinite"),
        (FORMULA, {"y": 2.0}, {}, "constant"),
        ("y ~ treat + np.log(x)", {}, {}, "undefined"),
        (FORMULA, {"x": lambda d: 3 - 2 * d.treat}, {}, "'x'.*copies the treatment"),
        (FORMULA, {"x": lambda d: 2 * d.y}, {}, "reproduce the outcome"),
        (FORMULA, {"strata": [1, 1, np.nan] * 40}, {}, "'strata' is missing"),
        ("y ~ treat", {}, {"cluster": "strata"}, "varies inside the cluster"),
        (
            "y ~ treat",
            {"school": lambda d: d.treat * (1 + d.strata)},
            {"cluster": "school"},
            "only one cluster",
        ),
        (FORMULA, {}, {"priors": {"traet": 1}}, r"valid keys.*'sd\(1\|strata\)'"),
        (FORMULA, {}, {"priors": {"sigma": Distribution("Normal", {})}}, "can't be negative"),
        (FORMULA, {}, {"priors": {"treat": Distribution("LKJ", {})}}, "can't honour"),
        (FORMULA, {}, {"priors": {"treat": Distribution("Normal", {"sigma": -1})}}, "positive"),
        (FORMULA, {}, {"sigma_by": ["x"]}, "too many"),
    ],
)
def test_bad_input_is_refused_before_sampling(formula, change, options, message):
    data = firms().assign(**change)
    with pytest.raises(rct.InputError, match=message):
        rct.Model(formula, data, **options)


def test_three_arms_give_one_effect_for_each_treated_arm():
    data = firms()
    effect = (
        rct.fit("y ~ arm", data, treatment="arm", control="none", seed=1)
        .rct.effect()
        .mean(("chain", "draw"))
    )
    means = data.groupby("arm").y.mean()
    pd.testing.assert_series_equal(
        effect.to_series(), means.drop("none") - means["none"], atol=0.03, check_names=False
    )


def test_rows_without_an_outcome_or_arm_are_counted_and_gaps_in_covariates_are_kept():
    data = firms().astype({"treat": float})
    data.loc[[0, 1, 3], "y"], data.loc[4, "treat"], data.loc[10:16, "x"] = np.nan, np.nan, np.nan
    before = data.copy()
    fit = rct.fit(FORMULA, data, seed=1)
    summary = fit.rct.summary()
    assert summary.attrs["left_out"] == {"0": 1, "1": 2, "no assignment": 1}
    assert fit["observed_data"].sizes["row"] == 116
    assert "x (7)" in repr(summary)
    assert "x (missing)" in summary.index
    pd.testing.assert_frame_equal(data, before)


def test_constant_and_duplicated_covariates_change_nothing(clean):
    data = firms().assign(one=0.1, twice=lambda d: 2 * d.x + 1, text="same")
    fit = rct.fit(FORMULA + " + one + twice + text + treat:one", data, seed=1)
    assert_same_posterior(fit.rct.effect(), clean.rct.effect())


@pytest.mark.parametrize(("factor", "shift"), [(1e-6, 0), (1e9, 0), (1, 1e9)])
def test_effects_scale_with_the_outcome_and_pooling_does_not_move(factor, shift):
    data, formula = households(), "y ~ treat + x + (1 + treat | site)"
    # Two seeds, since the comparison's Monte Carlo error is that of independent draws.
    plain = rct.fit(formula, data, seed=1)
    moved = rct.fit(formula, data.assign(y=data.y * factor + shift), seed=2)
    assert_same_posterior(plain.rct.effect(), moved.rct.effect() / factor)
    assert_same_posterior(plain.rct.site_sd(), moved.rct.site_sd() / factor)
    np.testing.assert_allclose(
        plain.rct.pooling().conventional, moved.rct.pooling().conventional, atol=0.03
    )


@pytest.mark.parametrize("sizes", [[40], range(20, 60), range(3, 12)])
def test_unequal_shares_give_the_average_effect_over_units(sizes):
    rng = np.random.default_rng(0)
    parts = []
    for stratum in range(200):
        n, rich = rng.choice(sizes), stratum % 4 == 0
        treat = np.arange(n) < round(n * (0.7 if rich else 0.2))
        y = 3 * rich + treat * (1 + 4 * rich) + rng.normal(size=n)
        parts.append(
            pd.DataFrame({"strata": stratum, "treat": treat, "y": y, "gain": 1 + 4 * rich})
        )
    data = pd.concat(parts)
    summary = rct.fit("y ~ treat", data, strata="strata", seed=1).rct.summary()
    assert abs(summary.loc["effect", "mean"] - data.gain.mean()) < 3 * summary.loc["effect", "sd"]
    assert "blocked by strata" in repr(summary)
    written = rct.fit("y ~ treat", data, strata="strata", likelihood="model", seed=1).rct.effect()
    assert abs(written.mean() - data.gain.mean()) > 3 * written.std()


def test_the_effect_is_the_average_over_units_where_large_clusters_gain_more():
    rng = np.random.default_rng(0)
    village = np.repeat(np.arange(800), np.repeat([3, 3, 3, 60], 200))
    gain = 1.0 + (village >= 600)
    data = pd.DataFrame({"village": village, "treat": village % 2})
    data["y"] = gain * data.treat + rng.normal(0, 0.3, 800)[village] + rng.normal(size=len(data))
    effect = rct.fit("y ~ treat", data, cluster="village", seed=1).rct.summary().loc["effect"]
    assert abs(effect["mean"] - gain.mean()) < 3 * effect["sd"] < 0.3
    written = rct.fit("y ~ treat", data, cluster="village", likelihood="model", seed=1).rct.effect()
    assert gain.mean() - written.mean() > 3 * written.std()


def test_shares_are_counted_before_rows_are_left_out():
    data = firms(400)
    data.loc[(data.strata < 50) & (data.treat == 1), "y"] = np.nan
    assert "share" not in repr(rct.Model(FORMULA, data))


def test_a_small_noisy_treated_arm_gets_an_interval_as_wide_as_hc2():
    rng = np.random.default_rng(0)
    treat = np.arange(500) % 5 == 0
    data = pd.DataFrame({"treat": treat, "y": rng.normal(size=500) * (1 + 2 * treat)})
    neyman = np.sqrt((data.groupby("treat").y.sem() ** 2).sum())
    effect = rct.fit("y ~ treat", data, seed=1).rct.summary().loc["effect"]
    assert effect["ols_se"] == pytest.approx(neyman)
    assert effect["sd"] == pytest.approx(neyman, rel=0.06)


def test_the_effect_is_the_average_effect_under_an_interaction():
    data = firms(400).assign(x=lambda d: np.exp(d.x) + 10, g=lambda d: d.arm)
    data["y"] += data.treat * (data.x + 2 * (data.g == "cash"))
    design = pd.get_dummies(data[["x", "g"]], dtype=float)
    arms = [
        design.to_numpy() @ np.linalg.lstsq(design[data.treat == t], data.y[data.treat == t])[0]
        for t in (0, 1)
    ]
    summary = rct.fit("y ~ treat * (x + g)", data, seed=1).rct.summary()
    assert summary.loc["effect", "ols"] == pytest.approx((arms[1] - arms[0]).mean())
    assert summary.loc["effect", "mean"] == pytest.approx((arms[1] - arms[0]).mean(), abs=0.02)
    assert summary.loc["control mean", "mean"] == pytest.approx(arms[0].mean(), abs=0.02)


def test_an_undeclared_group_is_a_cluster_if_treatment_is_constant_inside_it():
    data = households(1, 200)
    declared = rct.fit("y ~ treat", data, cluster="village", seed=1)
    assert (
        rct.fit("y ~ treat + (1|village)", data, seed=1).rct.effect().equals(declared.rct.effect())
    )


@pytest.mark.parametrize(
    "change",
    [
        {"strata": lambda d: np.where(d.index < 10, d.index + 100, d.strata)},
        {"strata": lambda d: np.where(d.index < 12, d.treat + 100, d.strata)},
        {"strata": lambda d: d.index},
        {"y": lambda d: d.y * d.treat},
        {"y": lambda d: d.y * (1 - d.treat)},
    ],
)
def test_strata_of_one_unit_or_one_arm_and_constant_arms_are_fitted(change):
    fit = rct.fit("y ~ treat", firms().assign(**change), strata="strata", seed=1)
    effect = fit.rct.summary().loc["effect"]
    assert abs(effect["mean"] - effect["ols"]) < 2 * effect["sd"] < 1
    assert fit.attrs["divergences"] == 0


def test_a_fit_survives_copying_and_pickling(clean):
    for tree in (clean.copy(), pickle.loads(pickle.dumps(clean))):
        pd.testing.assert_frame_equal(tree.rct.summary(), clean.rct.summary())


@pytest.mark.parametrize("terms", ["C(block)", "(1|block) + (1|wave)"])
def test_clearly_unequal_shares_are_adjusted_for_in_undeclared_strata(terms):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"block": np.arange(2000) % 4, "wave": rng.integers(10, size=2000)})
    data["treat"] = rng.random(2000) < np.where(data.block < 2, 0.1, 0.5)
    data["y"] = data.block + 4 * data.treat * (data.block >= 2) + rng.normal(size=2000)
    effect = rct.fit(f"y ~ treat + {terms}", data, seed=1).rct.effect()
    assert abs(effect.mean() - 2) < 3 * effect.std() < 0.3


def test_take_up_as_a_covariate_and_site_slopes_without_site_levels_are_refused():
    with pytest.raises(rct.InputError, match=r"'took_up'.*only among the treated"):
        rct.Model("y ~ treat + took_up", firms().assign(took_up=lambda d: d.treat * (d.x > 0)))
    with pytest.raises(rct.InputError, match=r"\(1 \+ treat \| site\)"):
        rct.Model("y ~ treat + (0 + treat | site)", households())
