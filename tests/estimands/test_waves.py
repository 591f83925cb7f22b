"""Trials of several waves. They are simulated unless they are read from ../shared."""

import numpy as np
import pandas as pd
import pytensor
import pytest

import bayesrct as rct
from tests.bambi_models import Built
from tests.trials import assert_mean

WAVES = {"unit": "id", "time": "wave", "baseline": 0, "seed": 1}


def panel(people=300, seed=0):
    """A baseline and three waves, at which the effects are 1, 2 and 3."""
    rng = np.random.default_rng(seed)
    data = pd.DataFrame({"id": np.arange(people).repeat(4), "wave": np.tile(np.arange(4), people)})
    data["treat"] = data.id % 2
    data["female"] = (rng.random(people) < 0.5)[data.id]
    return data.assign(
        y=rng.normal(size=people)[data.id] + data.treat * data.wave + rng.normal(size=len(data))
    )


@pytest.fixture(scope="module")
def fit():
    return rct.fit("y ~ treat + female", panel(), **WAVES)


def test_with_every_wave_seen_the_effect_is_that_on_each_person_s_mean_given_the_baseline(fit):
    data = panel()
    wide = data[data.wave == 0].assign(mean=data[data.wave > 0].groupby("id").y.mean().to_numpy())
    wanted = rct.fit("mean ~ treat + female + y", wide, seed=1).rct.summary().loc["effect"]
    found = fit.rct.summary().loc["effect"]
    assert found[["ols", "ols_se"]].tolist() == pytest.approx(wanted[["ols", "ols_se"]].tolist())


def test_the_effect_is_the_mean_of_the_waves_and_their_differences_are_in_order(fit):
    waves = fit.rct.wave_effects()
    assert waves["wave"].values.tolist() == [1, 2, 3]
    np.testing.assert_allclose(waves.mean("wave"), fit.rct.effect())
    assert (abs(waves.mean(["chain", "draw"]) - [1, 2, 3]) < 3 * waves.std(["chain", "draw"])).all()
    differences = fit.rct.wave_differences()
    np.testing.assert_allclose(
        differences.sel(waves="3 - 2"), waves.sel(wave=3) - waves.sel(wave=2)
    )
    assert len(rct.plots.plot_waves(fit).get_xticklabels()) == 3


def test_dropout_that_follows_earlier_outcomes_biases_no_wave():
    data = panel(4000)
    earlier = data.groupby("id").y.shift() - data.treat * (data.wave - 1)
    leaves = (
        np.random.default_rng(0).logistic(size=len(data))
        < -1.5 + np.where(data.treat, -0.7, 0.7) * earlier
    )
    stayed = data[~(leaves & (data.wave > 1)).groupby(data.id).cummax()]
    last = (
        rct.fit("y ~ treat", stayed.query("wave > 0"), unit="id", time="wave", seed=1)
        .rct.wave_effects()
        .sel(wave=3)
    )
    among_stayers = stayed.query("wave == 3").groupby("treat").y.mean().diff()[1]
    assert abs(last.mean() - 3) < 3 * last.std() < among_stayers - 3


def test_a_change_and_a_level_have_the_same_effect_given_the_baseline(shared_csv):
    design = {"treatment": "therapy", "control": "PLACEBO", "unit": "patient", "time": "visit"}
    change, level = (
        rct.Model(
            f"{outcome} ~ therapy + basval", shared_csv("antidepressant"), **design
        )._model.spec.ols.estimates
        for outcome in ("change", "hamdtl17")
    )
    assert [change.value[1], change.se[1]] == pytest.approx([level.value[1], level.se[1]])


def test_a_change_in_logs_and_its_level_have_the_same_effect_under_dropout():
    data = panel().assign(y=lambda rows: np.exp(rows.y))
    data["before"] = data.groupby("id").y.transform("first")
    data = data[
        (data.wave > 0) & ((data.wave < 2) | (data.groupby("id").y.shift() + data.id % 3 > 1))
    ]
    change, level = (
        rct.Model(
            f"{outcome} ~ treat + np.log(before)", data, unit="id", time="wave"
        )._model.spec.ols.estimates
        for outcome in ("np.log(y / before)", "np.log(y)")
    )
    assert change.value[1] == pytest.approx(level.value[1])


def test_beat_the_blues_has_the_mixed_model_s_effect(shared_csv):
    months = {"bdi.pre": 0, "bdi.2m": 2, "bdi.4m": 4, "bdi.6m": 6, "bdi.8m": 8}
    wide = shared_csv("btheb").rename(columns=months).reset_index(names="id")
    long = wide.melt(["id", "drug", "length", "treatment"], var_name="month", value_name="bdi")
    design = {"treatment": "treatment", "control": "TAU", "seed": 1}
    effect = rct.fit(
        "bdi ~ treatment + drug + length", long, unit="id", time="month", baseline=0, **design
    ).rct.effect()
    # The reference has one effect for all months, which weights the early ones more.
    assert effect.mean() == pytest.approx(-2.373, abs=1.665 / 3)
    assert effect.std() == pytest.approx(1.665, rel=0.1)

    later = long.query("month != 0").assign(pre=lambda rows: wide[0].to_numpy()[rows.id])
    formula = "bdi ~ treatment + pre + month + drug + length + (1|id)"
    written = rct.fit(formula, later, sigma_by=[], likelihood="model", **design).rct.effect()
    assert (written.mean(), written.std()) == pytest.approx((-2.373, 1.665), abs=0.15)


def test_bogota_s_vendors_have_the_reference_estimate_as_written_and_one_near_it_by_design(
    shared_csv,
):
    vendors = shared_csv("bogota_vendors").assign(
        round=lambda rows: 1 + rows.round2 + 2 * rows.round3
    )
    design = {"treatment": "b_treat", "cluster": "b_block", "strata": "b_pair", "seed": 1}
    formula = "dayscorab ~ b_treat + b_dayscorab + miss_b_dayscorab"
    written = rct.fit(f"{formula} + round2 + round3", vendors, likelihood="model", **design)
    assert written.rct.summary().loc["effect", "ols"] == pytest.approx(-0.180738, abs=1e-6)
    later = vendors.dropna(subset=["b_block", "round"]).query("round > 1")
    effect = rct.fit(formula, later, time="round", **design).rct.effect()
    assert abs(effect.mean() + 0.180738) < effect.std()


@pytest.mark.parametrize(
    "change",
    [
        lambda data: data.sample(frac=1, random_state=0),
        lambda data: data.assign(female=data.female.where(data.wave == 0)),
        lambda data: data.assign(treat=data.treat * (data.wave > 0)),
        lambda data: data.assign(id=data.id.astype(str), wave=data.wave.astype(float)),
    ],
    ids=["shuffled", "a covariate written once", "untreated at baseline", "other dtypes"],
)
def test_long_data_as_users_keep_it_gives_the_same_estimate(fit, change):
    data = change(panel())
    before = data.copy()
    found = rct.fit("y ~ treat + female", data, **WAVES).rct.summary().loc["effect"]
    assert found["ols"] == pytest.approx(fit.rct.summary().loc["effect", "ols"])
    pd.testing.assert_frame_equal(data, before)


@pytest.mark.parametrize(
    ("labels", "elapsed"),
    [
        (["Baseline", "midline", "endline", "follow-up"], [1, 2, 3]),
        (["pre", "month 2", "month 6", "month 12"], [1, 2, 3]),
        ([2018, 2019, 2020, 2023], [1, 2, 5]),
        (pd.to_datetime(["2018", "2019", "2020", "2023"]), [1, 2, 5]),
    ],
)
def test_waves_are_in_order_of_time_and_are_discounted_by_it(fit, labels, elapsed):
    data = panel().assign(wave=lambda data: data.wave.map(dict(enumerate(labels))))
    named = rct.fit("y ~ treat + female", data, **WAVES | {"baseline": labels[0]})
    waves = named.rct.wave_effects()
    for at in range(3):
        assert_mean(waves.isel(wave=at) - fit.rct.wave_effects().isel(wave=at).values[::-1], 0)
    benefit = 10 * (waves.mean(["chain", "draw"]) / 1.1 ** np.array(elapsed)).sum()
    found = named.rct.cost_benefit(cost=30, value=10, discount=0.1)
    assert found["expected_net_benefit"].item() == pytest.approx(benefit.item() - 30, abs=0.02)


def test_a_missed_wave_is_attrition_whether_its_row_is_blank_or_absent():
    data = panel()
    missed = (data.wave == 3) & (data.id % 8 == 1)
    blank = rct.fit("y ~ treat", data.assign(y=data.y.mask(missed)), **WAVES)
    absent = rct.fit("y ~ treat", data[~missed], **WAVES)
    np.testing.assert_allclose(blank.rct.effect(), absent.rct.effect())
    assert absent.rct.attrition()["lost"].values == pytest.approx([0, missed.sum() / 450])
    bounds = absent.rct.bounds()
    assert bounds["lower"] < 2 < bounds["upper"]


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (
            lambda data: pd.concat([data, data.iloc[[5]].set_axis([9999])]),
            {},
            "unit 1 of 'id' is twice.*rows 5, 9999",
        ),
        (
            lambda data: data.assign(treat=data.treat.mask(data.index == 7, 0)),
            {},
            "changes between the later waves",
        ),
        (
            lambda data: data.assign(wave=data.wave.map({0: 0, 1: "dry", 2: "wet", 3: "hot"})),
            {},
            "order of the waves",
        ),
        (lambda data: data, {"baseline": 7}, "not a wave"),
        (lambda data: data, {"baseline": 3}, "No wave of 'wave' comes after"),
        (lambda data: data, {"unit": None}, "needs unit="),
        (lambda data: data, {"time": None}, "need time="),
    ],
)
def test_waves_that_can_t_be_read_are_refused_with_the_cause(change, options, message):
    with pytest.raises(rct.InputError, match=message):
        rct.fit("y ~ treat", change(panel()), **WAVES | options)


def test_clusters_weights_waves_and_takeup_combine_and_are_saved(tmp_path):
    rng = np.random.default_rng(0)
    data = panel(600).query("wave < 3").assign(village=lambda data: data.id // 10)
    data["treat"] = data.village % 2
    data["weight"] = rng.uniform(1, 4, 600)[data.id]
    data["took"] = data.treat * (rng.random(600) < 0.6)[data.id]
    data["y"] = (
        rng.normal(size=600)[data.id] + 2 * data.took * (data.wave > 0) + rng.normal(size=len(data))
    )
    data = data[rng.random(len(data)) > 0.1]
    fit = rct.fit(
        "y ~ treat * female", data, cluster="village", weights="weight", takeup="took", **WAVES
    )
    assert abs(fit.rct.complier_effect().mean() - 2) < 3 * fit.rct.complier_effect().std() < 0.6

    rct.save(fit, tmp_path / "fit.nc")
    loaded = rct.load(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(loaded.rct.summary(), fit.rct.summary())
    for question in ("complier_effect", "wave_effects", "attrition", "bounds", "tipping_point"):
        assert getattr(loaded.rct, question)().equals(getattr(fit.rct, question)())


@pytest.mark.parametrize(
    "labels",
    [
        ["wave1", "wave2", "wave3", "wave10"],
        ["baseline", "midline", "endline", "follow-up"],
        ["2019-11-01", "2019-12-01", "2020-06-01", "2021-01-15"],
        pd.to_datetime(["2018", "2019", "2020", "2023"], utc=True),
        pd.to_timedelta([0, 30, 90, 365], unit="D"),
    ],
)
def test_a_wave_before_the_baseline_is_a_covariate_whatever_its_label(labels):
    def estimate(data, baseline):
        return rct.Model(
            "y ~ treat", data, unit="id", time="wave", baseline=baseline
        )._model.spec.ols.estimates.value

    named = panel().assign(wave=lambda data: data.wave.map(dict(enumerate(labels))))
    assert estimate(named, labels[1]) == pytest.approx(estimate(panel(), 1))
    with pytest.raises(rct.InputError, match="comes after"):
        estimate(named, labels[3])


@pytest.mark.parametrize("design", [{"unit": "id"}, {"cluster": "village"}])
def test_each_site_may_number_its_own_units_and_clusters(design):
    data = panel().assign(
        site=lambda data: data.id // 100, village=lambda data: data.id // 10 * 2 + data.treat
    )
    formula = "y ~ treat + (1 + treat | site)"
    first, second = (
        rct.Model(formula, rows, time="wave", baseline=0, **design)._model.spec.sites.own
        for rows in (data, data.assign(id=data.id % 100, village=data.village % 20))
    )
    np.testing.assert_allclose(first.value, second.value)
    np.testing.assert_allclose(first.se, second.se)


def test_the_baseline_can_moderate_the_effect():
    assert (
        "treat:y_baseline"
        in rct.fit("y ~ treat * y_baseline", panel(), **WAVES).rct.summary().index
    )


def test_units_whose_arm_is_written_only_in_the_waves_that_they_missed_are_named():
    data = (
        panel()
        .assign(treat=lambda data: data.treat * (data.wave > 0))
        .query("wave == 0 or id >= 20")
    )
    with pytest.raises(rct.InputError, match="'treat' is missing in 60 rows that were lost"):
        rct.fit("y ~ treat", data, **WAVES).rct.bounds()


@pytensor.config.change_flags(mode="FAST_COMPILE")
def test_bambi_predicts_the_user_s_own_long_frame():
    model = rct.Model("y ~ treat", panel(20), unit="id", time="wave", baseline=0)
    export = Built.exported(model)
    tree = export.tree(1)
    own = export.bambi.predict(tree, inplace=False)["posterior"]["mu"]
    again = export.bambi.predict(tree, data=panel(20).query("wave > 0"), inplace=False)[
        "posterior"
    ]["mu"]
    np.testing.assert_allclose(again, own)


def notes_of(fit):
    return " ".join(fit.rct.summary().attrs["notes"])


def test_patients_are_counted_once_and_their_losses_by_visit(shared_csv):
    visits = shared_csv("antidepressant")
    design = {"treatment": "therapy", "control": "PLACEBO", "unit": "patient", "time": "visit"}
    model = rct.Model("change ~ therapy + basval", visits, **design)
    notes = notes_of(model.fit(seed=1))
    assert "172 units" in repr(model)
    assert "172 units. None left out." in notes
    assert "608 outcomes" in notes
    seen = pd.crosstab(visits.visit, visits.therapy)
    for arm, lost in (1 - seen / seen.loc[4]).items():
        assert f"{', '.join(f'{share:.1%}' for share in lost)} of arm {arm}" in notes
    last = 1 - seen.loc[7] / seen.loc[4]
    assert f"at the last wave is {100 * (last.DRUG - last.PLACEBO):.1f} (" in notes


def test_a_person_is_left_out_once_and_only_if_no_wave_is_analysed():
    data = panel().assign(
        weight=lambda data: 1.0 * (data.id >= 10),
        female=lambda data: data.female.mask(data.id > 292),
    )
    data["y"] = data.y.mask(
        (data.id.between(10, 14) & (data.wave > 0)) | ((data.id < 50) & (data.wave == 3))
    )
    fit = rct.fit("y ~ treat + female", data, weights="weight", **WAVES)
    assert fit.rct.summary().attrs["left_out"] == {
        "0": 3,
        "1": 2,
        "no assignment": 0,
        "weight of zero": 10,
    }
    assert "285 units. Left out for a missing outcome, by treat (0: 3, 1: 2)" in notes_of(fit)
    assert "female (7)" in notes_of(fit)


def test_a_subgroup_that_lacks_an_arm_counts_each_person_once():
    data = panel()
    is_alone = data.id.isin(data.id[data.treat == 1].unique()[:20])
    data["region"] = np.where(is_alone, "east", np.where(data.id % 4 < 2, "north", "south"))
    assert ", 20 units are in subgroups that lack" in notes_of(
        rct.fit("y ~ treat * region", data, **WAVES)
    )


def test_rows_of_weight_zero_are_counted_as_left_out():
    data = panel().query("wave == 1").assign(weight=lambda data: 1.0 * (data.id >= 21))
    assert "279 units. Left out for a weight of zero: 21." in notes_of(
        rct.fit("y ~ treat", data, weights="weight")
    )
