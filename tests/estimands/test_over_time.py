"""Rollouts and crossovers. They are simulated unless they are read from ../shared."""

import itertools

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayesrct as rct
from bayesrct.design_based.regression.least_squares import regress
from tests.answers import answers
from tests.trials import rollout

WEDGE = {"cluster": "site", "time": "period", "seed": 1}
CROSSOVER = {"unit": "id", "time": "period", "seed": 1}


def ols(fit):
    return fit.rct.summary().loc["effect", ["ols", "ols_se"]].tolist()


def crossover(people=40, periods=2, carried=0.0, seed=0):
    """The effect is 1, and so is each period's rise. Two in three start with the control."""
    rng = np.random.default_rng(seed)
    person, period = np.indices((people, periods)).reshape(2, -1)
    treat = (period + (person % 3 == 0)) % 2
    y = treat + period + carried * (1 - treat) * (period > 0) + 3 * rng.normal(size=people)[person]
    return pd.DataFrame(
        {"id": person, "period": period, "treat": treat, "y": y + rng.normal(size=len(y))}
    )


@pytest.fixture(scope="module")
def fit():
    return rct.fit("y ~ treat * old + x", rollout(), **WEDGE)


def test_the_effect_is_the_mean_of_each_period_s_difference_between_treated_and_untreated():
    data = rollout(noise=1e-4)
    means = data.groupby(["period", "treat"]).y.mean().unstack()
    assert ols(rct.fit("y ~ treat", data, **WEDGE))[0] == pytest.approx(
        (means[1] - means[0]).mean(), abs=1e-3
    )


def test_a_delayed_effect_keeps_its_sign_where_two_way_fixed_effects_lose_it():
    data = rollout(growth=0, noise=0.01).eval("y = y + (exposure > 2)")
    x = np.column_stack([data.treat, pd.get_dummies(data.period, drop_first=True, dtype=float)])
    assert (
        regress(data.y.to_numpy(), x, np.ones((1, 1)), strata=data.site.to_numpy()).value[0] < -0.05
    )
    found = rct.fit("y ~ treat", data, **WEDGE)
    assert found.rct.effect().mean() == pytest.approx(1 / 9, abs=0.01)
    assert found.rct.exposure_effects().mean(["chain", "draw"]).values == pytest.approx(
        [0, 0, 1], abs=0.03
    )


def test_the_effect_is_the_weighted_mean_of_the_exposures_in_every_draw_and_under_a_prior(fit):
    for one in (fit, fit.rct.with_prior(rct.Prior("Normal", mu=0, sigma=0.05))):
        effects = one.rct.exposure_effects()
        assert effects["share"].values == pytest.approx(np.array([11, 5, 2]) / 18)
        np.testing.assert_allclose((effects * effects["share"]).sum("exposure"), one.rct.effect())


def test_earlier_outcomes_take_out_the_clusters_own_levels():
    data = rollout(sites=40)
    shifted = data.assign(y=data.y + 10 * np.random.default_rng(1).normal(size=40)[data.site])
    assert (
        ols(rct.fit("y ~ treat", shifted, **WEDGE))[1]
        < 2 * ols(rct.fit("y ~ treat", data, **WEDGE))[1]
    )


def test_the_summary_says_which_periods_have_no_comparison(fit):
    assert "The periods '0', '4' have no comparison" in " ".join(fit.rct.summary().attrs["notes"])


def test_every_spelling_and_order_of_the_rows_gives_one_answer():
    data = rollout()
    expected = ols(rct.fit("y ~ treat", data, **WEDGE))
    assert ols(rct.fit("y ~ treat + C(period) + (1|site)", data, **WEDGE)) == pytest.approx(
        expected
    )
    assert ols(rct.fit("y ~ treat + C(period) + C(site)", data, **WEDGE)) == pytest.approx(expected)
    assert ols(
        rct.fit("y ~ treat", data.sample(frac=1, random_state=1), unit="id", **WEDGE)
    ) == pytest.approx(expected)


def test_a_crossover_is_hills_and_armitages_comparison_of_the_sequences():
    data = crossover()
    wide = data.pivot(index="id", columns="period", values="y")
    change = (wide[1] - wide[0]) / 2
    first, second = change[change.index % 3 != 0], change[change.index % 3 == 0]
    expected = [first.mean() - second.mean(), np.hypot(first.sem(), second.sem())]
    assert ols(rct.fit("y ~ treat", data, **CROSSOVER)) == pytest.approx(expected)


def test_a_crossover_s_formula_may_name_the_baseline():
    data = crossover(periods=3)
    implied, named = (
        rct.fit(formula, data, baseline=0, **CROSSOVER)
        for formula in ("y ~ treat", "y ~ treat + y_baseline")
    )
    assert ols(named) == pytest.approx(ols(implied))


def test_carry_over_in_two_periods_is_grizzle_s_comparison_of_the_totals():
    data = crossover(carried=2)
    totals = data.groupby("id").y.sum()
    found = rct.fit("y ~ treat", data, **CROSSOVER)
    expected = totals[totals.index % 3 == 0].mean() - totals[totals.index % 3 != 0].mean()
    assert found.rct.carry_over()["estimate"] == pytest.approx(expected)
    assert "assumes no carry-over" in " ".join(found.rct.summary().attrs["notes"])


def test_a_crossover_s_randomisation_test_is_near_the_enumeration_of_its_sequences():
    data = crossover(people=9)
    change = data.pivot(index="id", columns="period", values="y").diff(axis=1)[1].to_numpy()

    def statistic(first):
        signs = np.where(np.isin(range(9), first), -1, 1)
        return abs(signs @ (change - change.mean()))

    exact = np.mean(
        [
            statistic(one) >= statistic((0, 3, 6)) - 1e-9
            for one in itertools.combinations(range(9), 3)
        ]
    )
    found = rct.fit("y ~ treat", data, **CROSSOVER).rct.randomisation_test()
    assert found["p_value"] == pytest.approx(exact, abs=0.02)


def test_placebo_rollouts_of_the_hiv_trial_hold_their_size(shared_csv):
    data = shared_csv("hiv_rollout")
    rng = np.random.default_rng(1)
    rejected = 0
    for _ in range(60):
        placebo = data.assign(treat=1 * (data.period > rng.permutation(8)[data.city - 1] // 2))
        model = rct.Model(
            "p(tested, n) ~ treat", placebo, family="binomial", cluster="city", time="period"
        )
        lower, upper = model._model.spec.ols.estimates.interval(0.95)
        rejected += lower[1] * upper[1] > 0
    assert rejected <= stats.binom.ppf(0.99, 60, 0.05)


def test_one_column_as_strata_and_cluster_compares_inside_it_and_clusters_by_it():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"id": np.arange(30).repeat(8), "treat": np.resize([0, 1], 240)})
    data["y"] = 2 * rng.normal(size=30)[data.id] * data.treat + rng.normal(size=240)
    gains = data.groupby(["id", "treat"]).y.mean().unstack().diff(axis=1)[1]
    assert ols(rct.fit("y ~ treat", data, strata="id", cluster="id", seed=1)) == pytest.approx(
        [gains.mean(), gains.sem()]
    )


def test_a_saved_rollout_answers_or_refuses_every_question_as_before(fit, tmp_path):
    rct.save(fit, tmp_path / "fit.nc")
    skip = ("as_written", "predictive", "with_predictive", "with_log")
    before = answers(fit, skip)
    assert answers(rct.load(tmp_path / "fit.nc"), skip) == before
    for name in (
        "attrition",
        "bounds",
        "tipping_point",
        "wave_effects",
        "individual_effects",
        "carry_over",
    ):
        assert before[name].startswith("refused")
    for name in (
        "subgroups",
        "cost_benefit",
        "compare_priors",
        "randomisation_test",
        "exposure_effects",
    ):
        assert "refused" not in before[name]


def test_the_report_says_how_each_design_was_drawn(fit, tmp_path):
    page = fit.rct.report(tmp_path / "a.html", cost=1, value=1).read_text()
    assert "A lottery decided when each group started" in page
    assert "In its period 3" in page
    data = crossover().assign(y=lambda data: data.y.mask(data.index < 3))
    page = (
        rct.fit("y ~ treat", data, **CROSSOVER)
        .rct.report(tmp_path / "b.html", cost=1, value=1)
        .read_text()
    )
    assert "the order in which each participant" in page
    assert "<li><b>Some results are missing." in page


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ treat * C(period)", {}, "exposure_effects"),
        ("y ~ treat + (1 + treat | site)", {}, "sites are not covered"),
        ("y ~ treat", {"endpoint": 3}, "endpoint= is for trials in which each unit keeps its arm"),
        ("y ~ treat", {"dropout": "copy_reference"}, "dropout= is for"),
        ("y ~ treat", {"baseline": 1}, "already treated"),
        ("y ~ treat", {"strata": "period"}, "several strata"),
        ("y ~ treat + exposure", {}, "exposure"),
    ],
)
def test_what_a_rollout_can_t_go_with_is_refused_by_name(formula, options, message):
    with pytest.raises(rct.InputError, match=message):
        rct.fit(formula, rollout(), **WEDGE, **options)


def test_a_factorial_rollout_is_refused_without_advice_to_drop_a_period():
    with pytest.raises(rct.InputError, match="factorials of those are not covered"):
        rct.Model(
            "y ~ treat * old", rollout(), treatment=["treat", "old"], cluster="site", time="period"
        )


@pytest.mark.parametrize(
    "formula", ["y ~ treat + (1|id)", "y ~ treat + C(id)", "y ~ treat + C(period) + (1|id)"]
)
def test_a_crossover_of_uneven_sequences_without_time_is_refused(formula):
    with pytest.raises(rct.InputError, match="time='period'"):
        rct.Model(formula, crossover())


def test_a_rollout_s_cell_summaries_give_the_answer_of_its_rows():
    data = rollout().sample(frac=0.7, random_state=1)
    cells = (
        data.groupby(["site", "period", "treat"]).y.agg(y="mean", n="size", sd="std").reset_index()
    )
    expected = ols(rct.fit("y ~ treat", data, **WEDGE))
    assert ols(rct.fit("y ~ treat", cells, n="n", sd="sd", **WEDGE)) == pytest.approx(expected)


def test_tables_that_need_one_arm_for_each_unit_refuse_a_crossover():
    with pytest.raises(rct.InputError, match="changes over 'period'"):
        rct.wave_means("y", crossover(), unit="id", time="period")


def test_a_crossover_s_quantile_effects_are_free_of_a_trend_where_one_order_is_commoner():
    rng = np.random.default_rng(1)
    patient, period = np.divmod(np.arange(8000), 2)
    treat = ((patient % 4 > 0) + period) % 2
    y = rng.normal(size=4000)[patient] + 3 * period + treat + rng.normal(0, 0.3, 8000)
    visits = pd.DataFrame({"patient": patient, "period": period, "treat": treat, "y": y})
    fit = rct.fit("y ~ treat", visits, unit="patient", time="period", seed=1)

    effects = fit.rct.quantile_summary()
    assert (abs(effects["mean"] - 1) < 3 * effects["sd"]).all()
    assert effects["sd"].max() < 0.2
    # The control's outcomes are an even mixture of two bells, at 0 and at 3.
    control = fit.rct.arm_quantiles()["control"].mean(("chain", "draw"))
    assert control.sel(quantile=[0.25, 0.75]).values == pytest.approx([0, 3], abs=0.1)


def test_the_slope_of_a_patient_s_covariate_has_the_error_of_the_crossover_s_noise():
    rng = np.random.default_rng(1)
    patient, period = np.divmod(np.arange(1200), 2)
    age = rng.normal(size=600)[patient]
    visits = pd.DataFrame({"patient": patient, "period": period, "age": age})
    visits["treat"] = (patient + period) % 2
    visits["y"] = 2 * age + period + visits["treat"] + rng.normal(size=1200)
    fit = rct.fit("y ~ treat + age", visits, unit="patient", time="period", seed=1)

    exact = 1 / (age.std() * np.sqrt(1200))
    assert fit.rct.summary().loc["age", "sd"] == pytest.approx(exact, rel=0.1)


def test_a_rollout_s_bambi_model_has_every_period_whatever_the_likelihood():
    clinic, quarter = np.divmod(np.arange(120), 5)
    clinics = pd.DataFrame({"clinic": clinic, "quarter": quarter, "treat": quarter > clinic % 4})
    clinics["y"] = np.random.default_rng(1).normal(clinics["treat"])
    by_design, as_written = (
        rct.Model("y ~ treat", clinics, cluster="clinic", time="quarter", likelihood=one).to_bambi()
        for one in ("design", "model")
    )
    assert len(by_design.data) == 120
    assert str(by_design) == str(as_written)


def test_a_cohort_s_covariate_leaves_the_error_of_a_trial_in_which_it_has_no_part():
    rng = np.random.default_rng(0)
    site, person, period = np.indices((40, 8, 5)).reshape(3, -1)
    x = rng.normal(size=(40, 8))[site, person]
    data = pd.DataFrame({"site": site, "period": period, "x": x, "treat": 1 * (period > site % 4)})
    data["y"] = data.treat + rng.normal(size=40)[site] + rng.normal(size=len(data))
    plain = ols(rct.fit("y ~ treat", data, **WEDGE))
    adjusted = ols(rct.fit("y ~ treat + x", data.eval("y = y + 3 * x"), **WEDGE))
    assert adjusted == pytest.approx(plain, rel=0.05)
