"""Attrition, Lee's bounds and the tipping point. Trials are simulated unless they are read from ../shared."""

import numpy as np
import pandas as pd
import pytest

import bayesrct as rct
from bayesrct.design_based.attrition import selection_p_value
from tests.trials import firms


def with_loss(n=2000, seed=0):
    """The control loses a fifth of its units, and the treated arm a twentieth."""
    rng = np.random.default_rng(seed)
    data = pd.DataFrame({"treat": np.arange(n) % 2, "old": np.arange(n) // 2 % 2, "x": rng.normal(size=n)})
    y = 0.3 * data.treat + 3 * data.old + rng.normal(size=n)
    return data.assign(y=y.mask(np.arange(n) // 4 % 20 < np.where(data.treat, 1, 4)))


def trimmed_by_hand(data):
    treated, control = (np.sort(data.y[data.treat == arm].dropna()) for arm in (1, 0))
    kept = len(control)
    return np.array([treated[:kept].mean(), treated[-kept:].mean()]) - control.mean()


def both(bounds):
    return np.array([bounds["lower_bound"].item(), bounds["upper_bound"].item()])


def test_job_corps_has_lee_s_bounds(shared_csv):
    bounds = rct.fit("log_wage_208 ~ treat", shared_csv("job_corps"), seed=1).rct.bounds()
    assert both(bounds) == pytest.approx([-0.0173, 0.1026], abs=5e-5)
    assert bounds["trimmed"].item() == pytest.approx(0.0577, abs=5e-5)
    assert bounds["lower"] < bounds["lower_bound"] < bounds["upper_bound"] < bounds["upper"]


def test_the_bounds_are_trimmed_means_whichever_arm_lost_more():
    data = with_loss()
    assert both(rct.fit("y ~ treat", data, seed=1).rct.bounds()) == pytest.approx(trimmed_by_hand(data))
    reversed_arms = rct.fit("y ~ treat", data, control=1, seed=1).rct.bounds()
    assert both(reversed_arms) == pytest.approx(-trimmed_by_hand(data)[::-1])


@pytest.mark.parametrize("design", [{"formula": "y ~ treat + old"}, {"formula": "y ~ treat", "strata": "old"}])
def test_a_covariate_or_the_strata_tighten_the_bounds(design):
    data = with_loss()
    fit = rct.fit(data=data, seed=1, **design)
    wanted = np.mean([trimmed_by_hand(cell) for _, cell in data.groupby("old")], axis=0)
    assert both(fit.rct.bounds(by="old")) == pytest.approx(wanted)
    assert both(fit.rct.bounds(by=data["old"].sample(frac=1, random_state=0))) == pytest.approx(wanted)
    assert np.ptp(wanted) < 0.7 * np.ptp(both(fit.rct.bounds()))


def test_the_bounds_errors_are_the_bootstrap_s_and_copies_of_a_unit_add_nothing():
    data = with_loss(600)
    rng = np.random.default_rng(0)
    again = []
    for _ in range(400):
        rows = data.iloc[rng.integers(len(data), size=len(data))]
        treated, control = (rows.y[rows.treat == arm] for arm in (1, 0))
        kept = round(len(treated) * control.notna().mean())
        again.append(np.sort(treated.dropna())[:kept].mean() - control.mean())
    found = rct.fit("y ~ treat", data, seed=1).rct.bounds()
    assert found["lower_bound_se"].item() == pytest.approx(np.std(again), rel=0.12)

    copies = data.loc[data.index.repeat(5)].reset_index(names="village")
    copies["y"] += rng.normal(0, 1e-3, len(copies))
    clustered = rct.fit("y ~ treat", copies, cluster="village", seed=1).rct.bounds()
    assert clustered["lower_bound_se"].item() == pytest.approx(found["lower_bound_se"].item(), rel=0.02)


def test_weights_count_in_the_bounds_as_copies_of_rows_would():
    data = with_loss().assign(weight=lambda data: 1 + 2 * data.old)
    weighted = rct.fit("y ~ treat", data, weights="weight", seed=1).rct.bounds()
    assert both(weighted) == pytest.approx(trimmed_by_hand(data.loc[data.index.repeat(data.weight)]))


def test_with_no_loss_the_bounds_meet_at_the_difference_in_means():
    fit = rct.fit("y ~ treat", firms(), seed=1)
    row = fit.rct.summary().loc["effect"]
    assert both(fit.rct.bounds()) == pytest.approx(row["ols"])
    assert fit.rct.bounds()["upper"].item() == pytest.approx(row["ols_upper"])
    assert fit.rct.attrition()["lost"].values.tolist() == [0, 0]
    assert "Attrition" not in " ".join(fit.rct.summary().attrs["notes"])


def test_attrition_has_each_arm_s_share_and_a_line_in_the_summary():
    fit = rct.fit("y ~ treat + x", with_loss(), seed=1)
    found = fit.rct.attrition()
    assert found["lost"].values == pytest.approx([0.2, 0.05])
    assert found["difference"].item() == pytest.approx(-0.15)
    assert found["se"].item() == pytest.approx(np.sqrt((0.2 * 0.8 + 0.05 * 0.95) / 999))
    assert "Attrition: 20.0% of arm 0, 5.0% of arm 1" in " ".join(fit.rct.summary().attrs["notes"])


def test_the_test_of_who_was_lost_holds_its_size_and_finds_arms_that_lose_different_units():
    def p_value(seed, slope):
        rng = np.random.default_rng(seed)
        data = with_loss(400, seed).assign(y=rng.normal(size=400), village=np.arange(400) // 8)
        data["treat"] = data.village % 2
        data["x"] += rng.normal(size=50)[data.village]
        leaves = data.x * (0.5 + slope * data.treat) + rng.normal(size=50)[data.village] + rng.normal(size=400) > 1
        model = rct.Model("y ~ treat + x + old", data.assign(y=data.y.mask(leaves)), cluster="village")
        return selection_p_value(model._model.spec.trial)

    assert np.mean([p_value(seed, 0) < 0.05 for seed in range(60)]) <= 0.12
    assert p_value(0, -1.5) < 0.01


def test_at_the_tipping_point_the_decision_is_on_a_knife_s_edge():
    fit = rct.fit("y ~ treat + old", with_loss(), seed=1)
    found = fit.rct.tipping_point(threshold=0.1, certainty=0.9)
    shifts = {"treated": 0.05, "control": -0.2, "both": 0.25}
    for lost, weight in shifts.items():
        effect = fit.rct.effect() + weight * found["difference"].sel(lost=lost)
        assert (effect > 0.1).mean() == pytest.approx(0.9, abs=0.001)


@pytest.mark.parametrize(
    "design",
    [{"strata": "label"}, {"cluster": "label"}, {"formula": "y ~ treat + (1 + treat | label)"}],
    ids=["strata", "clusters", "sites"],
)
def test_lost_rows_that_lack_a_label_of_the_design_are_counted_and_named(design):
    data = with_loss()
    label = data.index // 200 * 2 + data.treat * ("cluster" in design)
    fit = rct.fit(data=data.assign(label=label.where(data.y.notna())), seed=1, **{"formula": "y ~ treat"} | design)
    assert "20.0% of arm 0, 5.0% of arm 1. THE ARMS' LOSSES CAN'T" in " ".join(fit.rct.summary().attrs["notes"])
    for question in (fit.rct.attrition, fit.rct.bounds):
        with pytest.raises(rct.InputError, match=r"'label' is missing in 250 rows that were lost \(0, 1"):
            question()


@pytest.mark.parametrize("weight", [0, np.nan])
def test_non_respondents_without_a_weight_are_still_lost(weight):
    data = with_loss().assign(weight=lambda data: (1 + data.old).where(data.y.notna(), weight))
    fit = rct.fit("y ~ treat", data, weights="weight", seed=1)
    assert fit.rct.attrition()["lost"].values == pytest.approx([0.2, 0.05])
    with pytest.raises(rct.InputError, match="need the sampling weights of the lost too"):
        fit.rct.bounds()


def test_a_column_measured_after_the_loss_can_t_tighten_the_bounds():
    data = with_loss().assign(x=lambda data: data.x.where(data.y.notna() | (data.index < 100)))
    fit = rct.fit("y ~ treat + x", data, seed=1)
    for by in ("x", data.x, data.y.to_numpy()):
        with pytest.raises(rct.InputError, match="not measured at baseline"):
            fit.rct.bounds(by=by)
