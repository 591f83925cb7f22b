"""`endpoint=` and `dropout=`. The trials are simulated unless they are read from ../shared."""

import numpy as np
import pandas as pd
import pytest

import bayesrct as rct
from benchmarks.dropout_study import RBMI, mixed_model, simulate
from tests.answers import answers

LONG = {"unit": "id", "time": "visit", "seed": 1}
REFERENCE_BASED = ["jump_to_reference", "copy_reference", "copy_increments"]


def ols(fit):
    return fit.rct.summary().loc["effect", ["ols", "ols_se"]].tolist()


def as_long(treat, base, y):
    person, visit = np.indices(y.shape).reshape(2, -1)
    columns = {
        "id": person,
        "visit": visit + 1,
        "treat": treat[person],
        "x": base[person],
        "y": y.ravel(),
    }
    return pd.DataFrame(columns).assign(old=person % 4 < 2)


def visits(people=60, seed=0):
    return as_long(*simulate(people, 4, 0.0, np.random.default_rng(seed)))


@pytest.fixture(scope="module")
def fit():
    return rct.fit("y ~ treat * old + x", visits(), endpoint=4, dropout="jump_to_reference", **LONG)


@pytest.mark.parametrize("dropout", RBMI)
def test_the_antidepressant_trial_matches_rbmi(dropout, shared_csv):
    data = shared_csv("antidepressant").rename(columns={"patient": "id"})
    options = {"treatment": "therapy", "control": "PLACEBO", "endpoint": 7, "dropout": dropout}
    effect = rct.fit("change ~ therapy + basval + gender", data, **options, **LONG).rct.effect()
    estimate, se = RBMI[dropout]
    assert effect.mean() == pytest.approx(estimate, abs=se / 10)
    assert effect.std() == pytest.approx(se, rel=0.1)


def test_at_random_it_is_the_mixed_model_for_repeated_measures():
    trial = simulate(200, 4, 0.0, np.random.default_rng(0))
    estimate, margin = mixed_model(*trial)
    found, se = ols(rct.fit("y ~ treat + x", as_long(*trial), endpoint=4, **LONG))
    assert found == pytest.approx(estimate, abs=se / 10)
    assert 1.97 * se == pytest.approx(margin, rel=0.05)


def test_arms_whose_outcomes_carry_forward_differently_bias_the_mixed_model_alone():
    trial = simulate(20_000, 3, 0.7, np.random.default_rng(0))
    design = rct.Model(
        "y ~ treat + x", as_long(*trial), unit="id", time="visit", endpoint=3
    )._model.spec.design
    assert abs(design.value[0] - 0.5) < 3 * design.se[0] < abs(mixed_model(*trial)[0] - 0.5)


def test_with_no_one_lost_the_endpoint_is_the_trial_of_that_wave_s_rows():
    data = visits().fillna(0.0)
    expected = ols(rct.fit("y ~ treat + x", data.query("visit == 3"), seed=1))
    assert ols(rct.fit("y ~ treat * C(visit) + x", data, endpoint=3, **LONG)) == pytest.approx(
        expected
    )


def test_an_endpoint_of_several_waves_is_the_mean_of_their_effects():
    data = visits()
    each = [ols(rct.fit("y ~ treat", data, endpoint=wave, **LONG))[0] for wave in (3, 4)]
    both = rct.fit("y ~ treat", data, endpoint=[4, 3], **LONG)
    assert ols(both)[0] == pytest.approx(np.mean(each))
    np.testing.assert_allclose(
        both.rct.wave_effects().sel(wave=[3, 4]).mean("wave"), both.rct.effect()
    )


@pytest.mark.parametrize("dropout", REFERENCE_BASED)
def test_with_one_follow_up_the_treated_who_are_lost_gain_nothing_and_make_us_no_surer(dropout):
    data = visits(200).query("visit == 1")
    data = data.assign(y=data.y.mask(data.id % 10 < 4))
    at_random, se = ols(rct.fit("y ~ treat", data, seed=1))
    assert ols(rct.fit("y ~ treat", data, dropout="at_random", seed=1)) == pytest.approx(
        [at_random, se], rel=0.01
    )
    found = ols(rct.fit("y ~ treat", data, dropout=dropout, seed=1))
    assert found[0] == pytest.approx(0.6 * at_random)
    assert se <= found[1] < 1.05 * se


def test_each_assumption_gives_the_effect_that_it_implies():
    """Half leave after a first effect of 1, of which 0.5 carries forward.

    Those who stay end at 3.
    """
    rng = np.random.default_rng(0)
    treat = np.resize([0, 1], 8000)
    first = rng.normal(size=8000)
    y = np.column_stack([first + treat, 0.5 * first + 3 * treat + 0.3 * rng.normal(size=8000)])
    y[4000:, 1] = np.nan
    data = as_long(treat, first, y)
    for dropout, of_lost in {
        "at_random": 3,
        "jump_to_reference": 0,
        "copy_reference": 0.5,
        "copy_increments": 1,
    }.items():
        found = ols(rct.fit("y ~ treat", data, endpoint=2, dropout=dropout, **LONG))[0]
        assert found == pytest.approx((3 + of_lost) / 2, abs=0.05)


@pytest.mark.parametrize("size", [2, 4, 40])
def test_strata_that_lose_unequally_give_the_blocked_estimate_and_its_error(size):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"treat": np.resize([0, 1], 400), "block": np.arange(400) // size})
    y = data.treat + np.arange(400) // 40 + rng.normal(size=400)
    data["y"] = y.mask(rng.random(400) < 0.5 * data.treat * data.index / 400)
    expected, se = ols(rct.fit("y ~ treat", data, strata="block", seed=1))
    found = ols(rct.fit("y ~ treat", data, strata="block", dropout="at_random", seed=1))
    assert found[0] == pytest.approx(expected, abs=se / 3)
    assert found[1] == pytest.approx(se, rel=0.1)


def test_small_strata_that_dropout_thins_keep_the_error_of_their_own_regression():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(
        {
            "treat": np.resize([0, 1], 4000),
            "block": np.arange(4000) // 4,
            "y": rng.normal(size=4000),
        }
    )
    data["y"] = data.y.mask(rng.random(4000) < 0.4)
    seen = data.dropna()
    spread = ((seen.treat - seen.groupby("block").treat.transform("mean")) ** 2).sum()
    found = ols(rct.fit("y ~ treat", data, strata="block", dropout="at_random", seed=1))
    assert found[1] == pytest.approx(spread**-0.5, rel=0.05)


def test_the_error_is_the_jackknife_s_of_the_whole_imputation_with_gaps_too():
    data = visits(40)
    data["y"] = data.y.mask((data.visit == 2) & (data.id % 5 == 0))

    def estimates(rows):
        return rct.Model(
            "y ~ treat", rows, unit="id", time="visit", endpoint=4
        )._model.spec.ols.estimates

    left_out = [estimates(data[data.id != one]).value[1] for one in range(80)]
    assert estimates(data).se[1] == pytest.approx(np.sqrt(79 * np.var(left_out)), rel=0.06)


def test_a_prior_is_on_the_endpoint_and_earlier_waves_follow_it(fit):
    held = fit.rct.with_prior(rct.Prior("Normal", mu=2, sigma=0.01))
    before, after = (one.rct.wave_effects().mean(["chain", "draw"]) for one in (fit, held))
    assert after.sel(wave=4) == pytest.approx(2, abs=0.02)
    assert 0 < (after - before).sel(wave=1) < (after - before).sel(wave=3)
    assert len(rct.plots.plot_waves(fit).get_xticklabels()) == 4


def test_attrition_and_bounds_are_those_of_the_outcomes_seen_at_the_endpoint(fit):
    plain = rct.fit("y ~ treat * old + x", visits().query("visit == 4"), seed=1)
    assert fit.rct.attrition()["lost"].values == pytest.approx(plain.rct.attrition()["lost"].values)
    assert fit.rct.bounds().to_dataarray().values == pytest.approx(
        plain.rct.bounds().to_dataarray().values, rel=0.02
    )


def test_the_tipping_point_starts_from_the_assumption(fit):
    shift = fit.rct.tipping_point()["difference"].sel(lost="treated")
    assert shift * fit.rct.attrition()["lost"][1].item() == pytest.approx(
        -fit.rct.effect().median().item()
    )


def test_a_binary_endpoint_is_weighted_for_dropout_as_its_wave_is_among_all():
    data = visits(200).assign(y=lambda data: (data.y > 0).where(data.y.notna()).astype(float))
    of_all = (
        rct.fit("y ~ treat", data, family="bernoulli", **LONG)
        .rct.summary()
        .loc["effect[visit=4]", "ols"]
    )
    assert ols(rct.fit("y ~ treat", data, family="bernoulli", endpoint=4, **LONG))[
        0
    ] == pytest.approx(of_all)


def test_a_saved_fit_answers_as_before_and_refuses_what_needs_each_unit_s_outcome(fit, tmp_path):
    rct.save(fit, tmp_path / "fit.nc")
    before = answers(fit)
    assert answers(rct.load(tmp_path / "fit.nc")) == before
    for name in (
        "quantile_effects",
        "prob_no_harm",
        "individual_effects",
        "predictive_check",
        "as_written",
    ):
        assert "own" in before[name]
        assert before[name].startswith("refused")
    for name in (
        "subgroups",
        "cost_benefit",
        "compare_priors",
        "randomisation_test",
        "wave_differences",
    ):
        assert "refused" not in before[name]


def test_the_report_names_the_endpoint_and_the_assumption(fit, tmp_path):
    page = fit.rct.report(tmp_path / "a.html", cost=1, value=4).read_text()
    assert "as it was measured in the round" in page
    assert "to have lost all that it had done for them. That" in page


def test_a_table_of_effects_takes_the_endpoint_and_the_assumption(fit):
    options = {"endpoint": 4, "dropout": "jump_to_reference", "redraws": 99}
    assert (
        rct.effects_table(["y"], "treat * old + x", visits(), **options, **LONG)["ols"].item()
        == ols(fit)[0]
    )


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ treat", {"endpoint": 9}, "endpoint=9 is not a wave"),
        ("y ~ treat", {"endpoint": 1, "baseline": 1}, "endpoint=1 is not a wave"),
        ("y ~ treat", {"endpoint": []}, "a wave or more"),
        ("y ~ treat", {"endpoint": 4, "time": None, "unit": None}, "needs time="),
        ("y ~ treat", {"endpoint": 4, "likelihood": "model"}, "likelihood='model'"),
        ("y ~ treat", {"dropout": "locf"}, "not one of"),
        ("y ~ treat + later", {"dropout": "copy_reference"}, "not measured at baseline"),
        ("count ~ treat", {"dropout": "copy_reference", "family": "poisson"}, "leave family= out"),
    ],
)
def test_what_can_t_be_done_is_refused_by_name(formula, options, message):
    data = visits().assign(later=lambda data: data.y.abs(), count=lambda data: data.y.abs().round())
    with pytest.raises(rct.InputError, match=message):
        rct.fit(formula, data, **LONG | options)


@pytest.mark.parametrize("kind", [float, int, "category"])
def test_a_covariate_that_changes_is_not_carried_into_a_missed_wave(kind):
    rng = np.random.default_rng(1)
    unit, wave = np.divmod(np.arange(6000), 3)
    treat = unit % 2
    age = 3 * wave + rng.integers(3, size=2000)[unit]
    y = rng.normal(size=2000)[unit] + age + treat + rng.normal(0, 0.5, 6000)
    trial = pd.DataFrame({"unit": unit, "wave": wave, "treat": treat, "age": age, "y": y})
    lost = (rng.random(2000)[unit] < 0.1 + 0.3 * treat) & (wave == 2)
    absent = trial[~lost].astype({"age": kind})
    blank = trial.assign(y=trial["y"].mask(lost), age=trial["age"].mask(lost).astype("Int64"))
    blank = blank.astype({"age": "category" if kind == "category" else float})
    options = {"unit": "unit", "time": "wave", "seed": 1}

    found, expected = (
        rct.fit("y ~ treat + age", one, dropout="at_random", **options).rct.summary().loc["effect"]
        for one in (absent, blank)
    )
    assert found["ols"] == pytest.approx(expected["ols"])
    assert abs(found["mean"] - 1) < 3 * found["sd"]
    with pytest.raises(rct.InputError, match="changes between waves"):
        rct.fit("y ~ treat + age", absent, dropout="jump_to_reference", **options)
