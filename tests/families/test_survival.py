"""Fits of censored times to an event."""

import numpy as np
import pandas as pd
import pytest
from statsmodels.duration.hazard_regression import PHReg
from statsmodels.duration.survfunc import SurvfuncRight

import bayesrct as rct
from bayesrct.core.errors import NotApplicableError

FORMULA = "Surv(time, died) ~ treat"
SURVIVAL = {"family": "survival", "horizon": 1.5}
SAMPLE = ["chain", "draw"]


def patients(count=600, seed=0, censoring=lambda frame: 0.4):
    """The arms' hazards cross. `true` is the time that censoring hides."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "treat": np.arange(count) % 2,
            "x": rng.normal(size=count),
            "half": np.arange(count) // 2 % 2,
        }
    )
    true = 2 * np.exp(0.8 * frame.x - frame.half) * rng.exponential(size=count) ** (1 + frame.treat)
    end = np.minimum(rng.exponential(size=count) / censoring(frame), 3)
    return frame.assign(true=true, time=np.minimum(true, end), died=true <= end)


def spec_of(frame, formula=FORMULA, **options):
    return rct.Model(formula, frame, **SURVIVAL | options)._model.spec


def restricted_mean(rows, horizon=1.5, weights=None):
    """The area under statsmodels' Kaplan-Meier curve, and Greenwood's variance of it."""
    curve = SurvfuncRight(rows.time, rows.died, freq_weights=weights)
    kept = curve.surv_times < horizon
    areas = np.append(1, curve.surv_prob[kept]) * np.diff(np.r_[0, curve.surv_times[kept], horizon])
    after = areas[::-1].cumsum()[::-1][1:]
    events = curve.n_events[kept]
    at_risk = curve.n_risk[kept]
    return areas.sum(), np.sum(after**2 * events / (at_risk * (at_risk - events)))


@pytest.fixture(scope="module")
def fit():
    return rct.fit(FORMULA, patients(), seed=1, **SURVIVAL)


def test_the_colon_trial_has_its_known_hazard_ratios(shared_csv):
    deaths = shared_csv("colon").query("etype == 2")
    fit = rct.fit(
        "Surv(time, status) ~ rx",
        deaths,
        treatment="rx",
        control="Obs",
        family="survival",
        horizon=1826,
        seed=1,
    )
    log_ratio = np.log(fit.rct.hazard_ratio()).sel(arm=["Lev", "Lev+5FU"])
    assert log_ratio.mean(SAMPLE).values == pytest.approx([-0.027, -0.372], abs=0.01)
    assert log_ratio.std(SAMPLE).values == pytest.approx([0.110, 0.119], rel=0.05)


@pytest.mark.parametrize("decimals", [8, 1])
def test_the_estimate_is_kaplan_meier_s_with_greenwood_s_error_with_or_without_ties(decimals):
    frame = patients().round({"time": decimals})
    (control, control_variance), (treated, treated_variance) = (
        restricted_mean(rows) for _, rows in frame.groupby("treat")
    )
    estimates = spec_of(frame).ols.estimates
    assert estimates.value == pytest.approx([control, treated - control], abs=1e-10)
    assert estimates.se[1] == pytest.approx(
        np.sqrt((control_variance + treated_variance) * 300 / 299), rel=1e-6
    )


def test_sampling_weights_give_the_weighted_kaplan_meier_estimate():
    frame = patients().assign(w=lambda rows: 1 + 3 * rows.half)
    control, treated = (
        restricted_mean(rows, weights=rows.w)[0] for _, rows in frame.groupby("treat")
    )
    assert spec_of(frame, weights="w").ols.estimates.value[1] == pytest.approx(treated - control)


def test_without_censoring_a_pseudo_value_is_the_restricted_time():
    frame = patients().assign(time=lambda rows: rows.true, died=True)
    np.testing.assert_allclose(
        spec_of(frame, f"{FORMULA} + x").y, np.minimum(frame.true, 1.5), atol=1e-10
    )


@pytest.mark.parametrize(
    ("censoring", "formula", "options"),
    [
        (
            lambda rows: 0.5 * np.exp(0.8 * rows.x.clip(-2, 2) * (1 - 2 * rows.treat)),
            f"{FORMULA} + x",
            {},
        ),
        (lambda rows: np.where(rows.half == rows.treat, 1.6, 0.05), FORMULA, {"strata": "half"}),
    ],
)
def test_censoring_that_goes_with_a_covariate_or_a_stratum_does_not_bias_the_effect(
    censoring, formula, options
):
    frame = patients(40_000, censoring=censoring)
    uncensored = np.minimum(frame.true, 1.5).groupby(frame.treat).mean().diff()[1]
    assert abs(spec_of(frame).ols.estimates.value[1] - uncensored) > 0.04
    assert spec_of(frame, formula, **options).ols.estimates.value[1] == pytest.approx(
        uncensored, abs=0.012
    )


def test_curves_that_cross_are_kaplan_meier_s(fit):
    times = [0.2, 0.8, 1.5]
    curves = fit.rct.survival_curves(times)
    for arm, rows in patients().groupby("treat"):
        expected = SurvfuncRight(rows.time, rows.died)
        at = np.searchsorted(expected.surv_times, times) - 1
        assert curves.sel(arm=arm).mean(SAMPLE).values == pytest.approx(
            expected.surv_prob[at], abs=0.003
        )
        assert curves.sel(arm=arm).std(SAMPLE).values == pytest.approx(
            expected.surv_prob_se[at], rel=0.06
        )


def test_every_draw_of_the_curves_falls_and_has_the_effect_as_its_area_under_any_prior(fit):
    hopeful = fit.rct.with_prior(rct.Prior("Normal", mu=0.1, sigma=0.03))
    assert hopeful.rct.effect().mean() > fit.rct.effect().mean() + 0.1
    curves = hopeful.rct.survival_curves()
    assert (curves.diff("time") <= 0).all()
    assert (curves.isel(time=0) == 1).all()
    area = curves.diff("arm").squeeze("arm").integrate("time")
    assert abs(area - hopeful.rct.effect()).max() < 0.1 * fit.rct.effect().std()


def test_the_model_as_written_matches_cox_s():
    frame = patients()
    fit = rct.fit(f"{FORMULA} + x", frame, seed=1, **SURVIVAL)
    cox = PHReg(frame.time, frame[["treat", "x"]], frame.died).fit()
    slopes = fit.rct.as_written()["posterior"]["coefficient"].sel(term=["treat", "x"])
    assert slopes.mean(SAMPLE).values == pytest.approx(cox.params, abs=0.02)
    assert slopes.std(SAMPLE).values == pytest.approx(cox.bse, rel=0.05)


def test_the_hazard_ratio_is_cox_s_though_the_hazards_cross(fit):
    frame = patients()
    cox = PHReg(frame.time, frame[["treat"]], frame.died).fit()
    assert np.log(fit.rct.hazard_ratio()).mean() == pytest.approx(cox.params[0], abs=0.02)
    assert np.log(fit.rct.hazard_ratio()).std() == pytest.approx(cox.bse[0], rel=0.1)


def test_events_seen_at_three_yearly_visits_have_the_true_hazard_ratio():
    # Each arm's times are the quantiles of its exponential, so that no noise hides a bias.
    true = -np.log((np.arange(2000) + 0.5) / 2000)
    frame = pd.DataFrame({"treat": np.repeat([0, 1], 2000), "true": np.append(true, 2 * true)})
    frame = frame.assign(time=np.ceil(frame.true).clip(upper=3), died=frame.true <= 3)
    fit = rct.fit(FORMULA, frame, family="survival", horizon=3, seed=1)
    assert fit.rct.hazard_ratio().median() == pytest.approx(0.5, abs=0.005)


def test_censoring_that_goes_with_a_covariate_and_the_arm_makes_no_hazard_ratio():
    frame = patients(6000).assign(
        true=lambda rows: np.exp(rows.x) * np.random.default_rng(1).exponential(size=6000)
    )
    end = np.random.default_rng(2).exponential(2, 6000) * np.exp(
        0.4 * frame.x.clip(-2, 2) * (1 - 2 * frame.treat)
    )
    frame = frame.assign(time=np.minimum(frame.true, end), died=frame.true <= end)
    log_ratio = np.log(rct.fit(f"{FORMULA} + x", frame, seed=1, **SURVIVAL).rct.hazard_ratio())
    unadjusted = PHReg(frame.time, frame[["treat"]], frame.died).fit().params[0]
    assert abs(log_ratio.mean()) < 3 * log_ratio.std() < unadjusted


def test_an_arm_with_no_events_leaves_room_for_a_few():
    frame = patients(200).assign(died=lambda rows: rows.died & (rows.treat == 0))
    upper = rct.fit(FORMULA, frame, seed=1, **SURVIVAL).rct.hazard_ratio().quantile(0.975)
    assert 2 < upper * frame.died.sum() < 5


def test_clusters_widen_the_hazard_ratio_to_at_least_its_robust_error():
    frame = patients(800).assign(clinic=np.arange(800) % 40)
    frailty = np.exp(np.random.default_rng(1).normal(0, 0.8, 40))[frame.clinic]
    frame["died"] = frame.true * frailty < 3
    frame["time"] = np.minimum(frame.true * frailty, 3)
    fit = rct.fit(FORMULA, frame, cluster="clinic", seed=1, chains=2, **SURVIVAL)
    plain = PHReg(frame.time, frame[["treat"]], frame.died)
    assert np.log(fit.rct.hazard_ratio()).std() > 1.5 * plain.fit().bse[0]


def test_the_effect_follows_the_unit_of_time_and_the_ratio_does_not(fit):
    in_seconds = rct.fit(
        "Surv(time * 3e7, died) ~ treat", patients(), family="survival", horizon=4.5e7, seed=1
    )
    assert in_seconds.rct.effect().mean() / 3e7 == pytest.approx(
        fit.rct.effect().mean().item(), abs=0.003
    )
    assert in_seconds.rct.hazard_ratio().mean() == pytest.approx(
        fit.rct.hazard_ratio().mean().item(), rel=0.01
    )


def test_a_saved_fit_gives_the_same_answers(fit, tmp_path):
    rct.save(fit, tmp_path / "fit.nc")
    loaded = rct.load(tmp_path / "fit.nc")
    assert loaded.rct.survival_curves(1).equals(fit.rct.survival_curves(1))
    assert "mean survival time up to 1.5" in " ".join(loaded.rct.summary().attrs["notes"])


@pytest.mark.parametrize(
    ("coding", "event"),
    [
        (lambda died: died * 1, "died"),
        (lambda died: died + 1, "died == 2"),
        (lambda died: died.astype("boolean"), "died"),
        (lambda died: (died * 1).astype(str), "died"),
        (lambda died: died.map({True: " TRUE", False: " FALSE"}), "died"),
        (lambda died: died.map({True: "dead", False: "alive"}), "died == 'dead'"),
        (lambda died: ~died, "1 - died"),
    ],
)
def test_every_usual_coding_of_events_gives_the_same_outcomes(coding, event):
    frame = patients(100)
    recoded = spec_of(frame.assign(died=coding(frame.died)), f"Surv(time, {event}) ~ treat")
    np.testing.assert_array_equal(recoded.y, spec_of(frame).y)


def test_a_row_without_a_time_or_an_event_is_left_out():
    frame = patients(100).astype({"died": float})
    frame.loc[0, "time"] = frame.loc[1, "died"] = np.nan
    assert spec_of(frame).trial.left_out() == {"0": 1, "1": 1, "no assignment": 0}


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        ({}, {"horizon": None}, r"needs horizon=.* at most 3\. Up to horizon=\d"),
        ({}, {"horizon": 3.5}, "past the follow-up"),
        (
            {"time": lambda rows: rows.time.clip(upper=3 - 2 * rows.treat)},
            {},
            "arm 1, which ends at 1",
        ),
        ({}, {"horizon": 1e-9}, "No unit has an event before"),
        ({}, {"horizon": "5y"}, "one number above zero"),
        ({}, {"family": "gaussian"}, "horizon= is for family='survival'"),
        ({}, {"family": "gaussian", "horizon": None}, "needs family='survival'"),
        ({}, {"formula": "time ~ treat"}, r"Surv\(time, event\)"),
        ({}, {"formula": "Surv(x, time, died) ~ treat"}, r"Surv\(time, event\)"),
        ({}, {"time": "time", "unit": "x"}, "one row for each unit"),
        ({"time": lambda rows: rows.time - 0.1}, {}, "negative in the rows"),
        ({"died": np.arange(100) % 3}, {}, r"has 0, 1, 2.*Surv\(time, died == 2\)"),
        ({"died": ["alive", "dead"] * 50}, {}, r"Surv\(time, died == 'dead'\)"),
    ],
)
def test_bad_times_events_and_horizons_are_refused(changes, options, message):
    with pytest.raises(rct.InputError, match=message):
        spec_of(patients(100).assign(**changes), **options)


def test_thin_follow_up_in_an_arm_or_a_site_is_noted():
    frame = patients(400).assign(site=np.arange(400) // 100)
    cut = (frame.site == 3) & (frame.time > 1)
    frame.loc[cut, ["time", "died"]] = 1.0, False
    (note,) = (
        note
        for note in spec_of(frame, f"{FORMULA} + (1 + treat | site)").notes
        if note.kind == "sites_end_early"
    )
    assert note.facts == {"sites": ["3"]}
    assert "few_followed" in [note.kind for note in spec_of(patients(40), horizon=2).notes]


def test_a_large_stratum_whose_follow_up_ends_early_is_noted():
    frame = patients(400).assign(pair=np.arange(400) // 2)
    frame.loc[(frame.half == 1) & (frame.time > 1), ["time", "died"]] = 1.0, False
    (note,) = (
        note for note in spec_of(frame, strata="half").notes if note.kind == "strata_end_early"
    )
    assert note.facts == {"count": 1}
    assert "strata_end_early" not in [note.kind for note in spec_of(frame, strata="pair").notes]


@pytest.mark.parametrize(
    ("blank", "message"), [("time", "missing for all"), ("died", "fill it with 0")]
)
def test_blanks_that_stand_for_censoring_are_refused(blank, message):
    frame = patients(100)
    with pytest.raises(rct.InputError, match=message):
        spec_of(frame.assign(**{blank: frame[blank].astype(float).where(frame.died)}))


@pytest.mark.parametrize("column", ["time", "died"])
def test_the_time_or_the_event_is_refused_as_a_covariate(column):
    with pytest.raises(rct.InputError, match=f"{column}' is also on the right"):
        spec_of(patients(100), f"{FORMULA} + {column}")


def test_the_curves_do_not_depend_on_the_unit_of_time(fit):
    frame = patients().assign(time=lambda frame: frame.time * 1e9)
    in_small_units = rct.fit(FORMULA, frame, seed=1, family="survival", horizon=1.5e9)
    sd = in_small_units.rct.survival_curves([0.5e9, 1e9]).std(SAMPLE)
    assert sd.values == pytest.approx(
        fit.rct.survival_curves([0.5, 1]).std(SAMPLE).values, rel=0.05
    )


def test_pairs_that_predict_nothing_leave_each_arm_s_curve_with_greenwood_s_error():
    frame = patients(2000).assign(pair=np.arange(2000) // 2)
    frame = frame.assign(time=np.random.default_rng(1).permutation(frame.true), died=True)
    sd = (
        rct.fit(FORMULA, frame, strata="pair", seed=1, **SURVIVAL)
        .rct.survival_curves(0.75)
        .std(SAMPLE)
    )
    alive = (frame.time > 0.75).groupby(frame.treat).mean()
    assert sd.values == pytest.approx(np.sqrt(alive * (1 - alive) / 1000).to_numpy(), rel=0.1)


def test_questions_about_units_own_outcomes_are_refused(fit):
    questions = [fit.rct.quantile_effects, fit.rct.prob_no_harm, fit.rct.predictive_check]
    for question in (lambda: fit.rct.individual_effects(0.5), *questions):
        with pytest.raises(NotApplicableError, match="censor"):
            question()
    with pytest.raises(rct.InputError, match="between 0 and the horizon"):
        fit.rct.survival_curves(2)


def test_the_funder_s_page_and_the_table_of_effects_are_on_time_up_to_the_horizon(fit, tmp_path):
    fit.rct.report(tmp_path / "page.html", cost=1, value=10)
    assert "time without the event, up to 1.5" in (tmp_path / "page.html").read_text()
    families = {"Surv(time, died)": "survival", "x": "gaussian"}
    table = rct.effects_table(
        list(families), "treat", patients(), family=families, horizon=1.5, redraws=200, seed=1
    )
    control_mean, _ = restricted_mean(patients().query("treat == 0"))
    assert np.isclose(table.select_dtypes("number").iloc[0], control_mean).any()


def test_a_curve_at_thousands_of_times_is_the_kaplan_meier_curve():
    frame = patients(200)
    times = np.linspace(0, 1.5, 5000)
    curves = rct.fit(
        FORMULA, frame, family="survival", horizon=1.5, draws=500, seed=1
    ).rct.survival_curves(times)
    treated = frame[frame.treat == 1]
    reference = SurvfuncRight(treated.time, treated.died)
    observed = np.append(1, reference.surv_prob)[
        np.searchsorted(reference.surv_times, times, side="right")
    ]
    np.testing.assert_allclose(curves.sel(arm=1).mean(["chain", "draw"]), observed, atol=0.02)


def test_curves_past_the_limits_are_refused_at_once():
    fit = rct.fit(FORMULA, patients(6000), family="survival", horizon=2.5, seed=1)
    with pytest.raises(rct.LimitError, match="at most 2,000 times"):
        fit.rct.survival_curves(np.linspace(0, 2.5, 10_000))
    with pytest.raises(rct.LimitError, match="fewer times"):
        fit.rct.survival_curves(np.linspace(0, 2.5, 100_000))
