"""Factorials, contrasts and the best arm.

Trials are simulated unless they are read from ../shared or causaldata.
"""

import numpy as np
import pandas as pd
import pytest

import bayesrct as rct
from tests.trials import assert_mean, firms

FACTORS = {"treatment": ["cash", "training"], "seed": 1}


def crossed(n=800, seed=0):
    """Cash adds 1 and training 0.5, and together they add a further 2."""
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(
        {"cash": np.arange(n) % 2, "training": np.arange(n) // 2 % 2, "old": rng.random(n) < 0.5}
    )
    return data.assign(
        y=data.cash + data.training / 2 + 2 * data.cash * data.training + rng.normal(size=n)
    )


@pytest.fixture(scope="module")
def fit():
    return rct.fit("y ~ cash + training", crossed(), **FACTORS)


def test_the_arms_are_against_the_pure_control_though_the_formula_has_no_interaction(fit):
    means = crossed().groupby(["training", "cash"]).y.mean().to_numpy()
    assert fit.rct.effect()["arm"].values.tolist() == ["cash", "training", "cash+training"]
    for at, wanted in enumerate(means[1:] - means[0]):
        assert_mean(fit.rct.effect().isel(arm=at), wanted)
    factors = fit.rct.factor_effects()
    assert_mean(factors.sel(factor="cash"), (means[1] + means[3] - means[0] - means[2]) / 2)
    assert_mean(factors.sel(factor="cash:training"), means[3] - means[2] - means[1] + means[0])


def test_yates_s_fertiliser_trial_has_its_main_effects_though_blocks_confound_an_interaction(
    shared_csv,
):
    design = {"treatment": ["N", "P", "K"], "strata": "block", "seed": 1}
    fit = rct.fit("`yield` ~ N * P * K", shared_csv("npk"), **design)
    rows = ["main effect[N]", "main effect[P]", "main effect[K]"]
    assert fit.rct.summary().loc[rows, "ols"].tolist() == pytest.approx(
        [5.617, -1.183, -3.983], abs=0.001
    )
    assert fit.rct.factor_effects().sel(factor="N").median() == pytest.approx(5.617, abs=0.25)
    # The reference error assumes one SD for all plots, and has 12 degrees of freedom.
    written = rct.fit(
        "`yield` ~ N * P * K", shared_csv("npk"), sigma_by=[], likelihood="model", **design
    )
    assert written.rct.factor_effects().sel(factor="N").std() == pytest.approx(
        1.634 * np.sqrt(12 / 10), rel=0.12
    )


def test_insurance_defaults_by_village_and_sessions_by_household_have_the_reference_effects():
    farmers = pytest.importorskip("causaldata").social_insure.load_pandas().data
    design = {"treatment": ["intensive", "default"], "cluster": "address", "seed": 1}
    rows = ["effect[default]", "interaction[intensive:default]"]
    written = rct.fit(
        "takeup_survey ~ intensive * default", farmers, likelihood="model", **design
    ).rct.summary()
    assert written.loc[rows, ["ols", "ols_se"]].to_numpy() == pytest.approx(
        np.array([[0.108, 0.043], [-0.005, 0.053]]), abs=0.001
    )
    found = rct.fit("takeup_survey ~ intensive * default", farmers, **design).rct.summary()
    assert found.loc[rows, ["mean", "sd"]].to_numpy() == pytest.approx(
        np.array([[0.108, 0.043], [-0.005, 0.053]]), abs=0.01
    )


@pytest.mark.parametrize("declared", ["cluster", "strata"])
def test_a_factor_randomised_inside_villages_owes_nothing_to_their_levels_or_sizes(declared):
    rng = np.random.default_rng(0)
    sizes = np.tile([6, 6, 40, 40], 15)
    data = pd.DataFrame({"village": np.arange(60).repeat(sizes)})
    data["cash"] = data.village % 2
    # Three people of each village are trained, so the trained come mostly from the small ones.
    data["training"] = 1 * (data.groupby("village").cumcount() < 3)
    level = sizes / 10 + rng.normal(size=60)
    data["y"] = level[data.village] + data.training + rng.normal(0, 0.1, len(data))
    factors = rct.fit(
        "y ~ cash * training", data, **{declared: "village"}, **FACTORS
    ).rct.factor_effects()
    assert (
        abs(factors.sel(factor="training").mean() - 1)
        < 3 * factors.sel(factor="training").std()
        < 0.2
    )
    assert factors.sel(factor="cash").std() > 0.25


def test_factors_may_be_labelled_have_more_levels_and_take_priors_by_arm(fit, tmp_path):
    data = crossed().assign(
        cash=lambda data: data.cash.map({0: "no", 1: "yes"}),
        training=lambda data: data.training == 1,
    )
    labelled = rct.fit("y ~ cash * training", data, control={"cash": "no"}, **FACTORS)
    np.testing.assert_allclose(labelled.rct.effect(), fit.rct.effect())

    data["cash"] = np.array(["no", "small", "large"])[data.index % 3]
    wider = rct.fit(
        "y ~ cash * training * old",
        data,
        control=["no", False],
        priors={"training": 0.25},
        **FACTORS,
    )
    assert (wider.rct.effect().sel(arm="training") == 0.25).all()
    rct.save(wider, tmp_path / "fit.nc")
    factors = rct.load(tmp_path / "fit.nc").rct.factor_effects()["factor"].values.tolist()
    assert factors == [
        "cash[large]",
        "cash[small]",
        "training",
        "cash[large]:training",
        "cash[small]:training",
    ]


@pytest.mark.parametrize(
    ("formula", "rows", "options", "message"),
    [
        ("y ~ cash", "y == y", {}, "lacks the factor 'training'"),
        (
            "y ~ cash * training",
            "cash + training < 2",
            {},
            "No row has the combination 'cash\\+training'",
        ),
        (
            "y ~ cash * training",
            "y == y",
            {"takeup": "old"},
            "Say which factor 'old' is the take-up of",
        ),
    ],
)
def test_a_factorial_that_can_t_be_fitted_is_refused(formula, rows, options, message):
    with pytest.raises(rct.InputError, match=message):
        rct.fit(formula, crossed().query(rows), **FACTORS, **options)


def test_any_arms_can_be_contrasted_and_ranked_the_control_too():
    data = firms(240)
    fit = rct.fit("y ~ arm", data, treatment="arm", control="none", seed=1)
    arms = data.groupby("arm").y.agg(["mean", "sem"])
    contrast = fit.rct.contrast("cash", "kind")
    assert_mean(contrast, arms.loc["cash", "mean"] - arms.loc["kind", "mean"])
    assert contrast.std() == pytest.approx(np.hypot(*arms.loc[["cash", "kind"], "sem"]), rel=0.05)
    np.testing.assert_allclose(fit.rct.contrast("none", "cash"), -fit.rct.effect().sel(arm="cash"))

    means = np.random.default_rng(0).normal(arms["mean"], arms["sem"], (20_000, 3))
    for lower_is_better, pick in [(False, np.argmax), (True, np.argmin)]:
        found = fit.rct.prob_best(lower_is_better=lower_is_better).sel(arm=arms.index.tolist())
        assert found.values == pytest.approx(
            np.bincount(pick(means, axis=1)) / len(means), abs=0.03
        )
    with pytest.raises(rct.InputError, match="'csah' is not an arm"):
        fit.rct.contrast("csah", "kind")


def test_each_of_56_arms_has_the_error_and_degrees_of_freedom_of_its_own_comparison():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.integers((2, 4, 7), size=(14_000, 3)), columns=list("abc"))
    data["y"] = rng.normal(data.a, 1 + data.b)
    found = rct.Model(
        "y ~ a * b * c", data, treatment=list("abc"), control=0
    )._model.spec.ols.estimates
    arms = data.groupby(["c", "b", "a"]).y.agg(["var", "size"]).to_numpy()
    (control_variance, control_size), (variance, size) = arms[0], arms[1:].T
    assert found.se[1:] == pytest.approx(np.sqrt(variance / size + control_variance / control_size))
    # Satterthwaite's formula, with equal variances.
    squares = 1 / (size**2 * (size - 1)) + 1 / (control_size**2 * (control_size - 1))
    assert found.df[1:] == pytest.approx((1 / size + 1 / control_size) ** 2 / squares)


def test_take_up_may_be_named_by_its_factor():
    data = crossed().assign(attended=lambda data: data.training * (data.index % 3 > 0))
    by_column, by_factor = (
        rct.fit("y ~ cash * training", data, takeup=takeup, **FACTORS).rct.complier_effect()
        for takeup in ("attended", {"training": "attended"})
    )
    np.testing.assert_array_equal(by_factor, by_column)
