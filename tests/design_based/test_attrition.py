"""Attrition, Lee's bounds and the tipping point.

Trials are simulated unless they are read from ../shared.
"""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
import xarray as xr
from scipy import stats

import bayesrct as rct
from bayesrct.design_based.attrition.losses import selection_p_value
from tests.trials import firms


def with_loss(n=2000, seed=0):
    """The control loses a fifth of its units, and the treated arm a twentieth."""
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(
        {"treat": np.arange(n) % 2, "old": np.arange(n) // 2 % 2, "x": rng.normal(size=n)}
    )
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
    assert both(rct.fit("y ~ treat", data, seed=1).rct.bounds()) == pytest.approx(
        trimmed_by_hand(data)
    )
    reversed_arms = rct.fit("y ~ treat", data, control=1, seed=1).rct.bounds()
    assert both(reversed_arms) == pytest.approx(-trimmed_by_hand(data)[::-1])


@pytest.mark.parametrize("design", [{}, {"strata": "old"}])
def test_groups_are_trimmed_apart_which_tightens_the_bounds(design):
    data = with_loss()
    fit = rct.fit("y ~ treat", data, seed=1, **design)
    wanted = np.mean([trimmed_by_hand(cell) for _, cell in data.groupby("old")], axis=0)
    assert both(fit.rct.bounds(by=data["old"].sample(frac=1, random_state=0))) == pytest.approx(
        wanted
    )
    if design:
        assert both(fit.rct.bounds(by="old")) == pytest.approx(wanted)
    assert np.ptp(wanted) < 0.7 * np.ptp(both(fit.rct.bounds()))


def test_with_a_covariate_its_residuals_are_trimmed():
    data = with_loss()
    n = data.groupby("treat").y.transform("count")
    regression = smf.wls("y ~ treat + old", data, weights=1 / n).fit()
    # A unit's leverage is 1/n through its arm's mean, and half of that through the slope, which the
    # arms share.
    residuals = regression.resid * np.sqrt((n - 1) / (n - 1.5))
    wanted = regression.params["treat"] + trimmed_by_hand(data.assign(y=residuals))
    assert both(rct.fit("y ~ treat + old", data, seed=1).rct.bounds()) == pytest.approx(wanted)


@pytest.mark.parametrize("outcome", ["change", "hamdtl17"])
def test_the_antidepressant_trial_s_bounds_lie_around_its_effect(shared_csv, outcome):
    design = {
        "treatment": "therapy",
        "control": "PLACEBO",
        "unit": "patient",
        "time": "visit",
        "seed": 1,
    }
    fit = rct.fit(f"{outcome} ~ therapy + basval", shared_csv("antidepressant"), **design)
    found = fit.rct.bounds()
    assert found["estimate"].item() == pytest.approx(fit.rct.summary().loc["effect", "ols"])
    assert (
        found["lower_bound"]
        < fit.rct.effect().mean()
        < found["upper_bound"]
        < found["lower_bound"] + 0.4
    )


def test_the_bounds_close_on_the_adjusted_effect_as_trimming_goes_to_zero():
    data = with_loss().assign(
        y=lambda rows: 5 * rows.x + np.random.default_rng(1).normal(size=2000)
    )
    widths = []
    for extra in (50, 5, 0):
        fit = rct.fit(
            "y ~ treat + x",
            data.assign(y=data.y.mask(data.index // 2 < 100 + extra * data.treat)),
            seed=1,
        )
        widths.append(abs(both(fit.rct.bounds()) - fit.rct.summary().loc["effect", "ols"]).max())
    # Trimming a share p of a normal moves its mean by the density at that point, over 1 - p.
    wanted = [stats.norm.pdf(stats.norm.ppf(share)) / (1 - share) for share in (50 / 900, 5 / 900)]
    assert widths == pytest.approx([*wanted, 0], rel=0.15)


def with_sites(sites, size, seed=0):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(
        {"site": np.arange(sites * size) // size, "treat": np.arange(sites * size) % 2}
    )
    y = 3 * rng.normal(size=sites)[data.site] + rng.normal(size=len(data))
    return data.assign(y=np.where(rng.random(len(data)) < 0.15, np.nan, y))


def test_attrition_at_random_in_thirty_sites_does_not_widen_the_bounds():
    data = with_sites(30, 200)
    fit = rct.fit("y ~ treat + (1 + treat | site)", data, seed=1)
    response = data.y.notna().groupby(data.treat).mean()
    found = fit.rct.bounds()
    assert found["trimmed"].item() == pytest.approx(1 - response.min() / response.max())
    assert np.ptp(both(found)) < 0.4 * np.ptp(both(fit.rct.bounds(by="site")))


def test_with_sites_of_unequal_weights_the_bounds_name_their_population_and_its_effect():
    data = with_sites(6, 400).assign(w=lambda rows: np.where(rows.site == 0, 20, 1))
    data["y"] += 3 * data.treat * (data.site == 0)
    found = rct.fit("y ~ treat + (1 + treat | site)", data, weights="w", seed=1).rct.bounds()
    by_site = data.groupby(["site", "treat"]).y.mean().unstack().diff(axis=1)[1]
    wanted = np.average(by_site, weights=data.dropna().groupby("site").w.sum())
    assert found["lower_bound"] < found["estimate"].item() == pytest.approx(wanted)
    assert found["upper_bound"] > wanted
    assert "the population that the weights describe, in these sites" in found.attrs["population"]


def test_a_table_with_rows_of_unequal_sizes_has_the_bounds_of_its_people():
    table = pd.DataFrame({"treat": [0, 0, 1, 1], "old": [0, 1, 0, 1]})
    events = np.array([200, 40, 320, 80])
    seen = np.array([700, 100, 840, 120])
    lost = np.array([175, 25, 35, 5])
    counts = np.column_stack([events, seen - events, lost])
    people = table.loc[table.index.repeat(seen + lost)].reset_index(drop=True)
    people["y"] = np.repeat([1, 0, np.nan] * 4, counts.ravel())
    table = pd.concat([table.assign(events=events, n=seen), table.assign(n=lost)])
    found = rct.fit("p(events, n) ~ treat + old", table, family="binomial", seed=1).rct.bounds()
    expected = rct.fit("y ~ treat + old", people, seed=1).rct.bounds()
    xr.testing.assert_allclose(found, expected, rtol=0.01)


def test_a_table_of_counts_has_the_bounds_of_its_people():
    table = pd.DataFrame(
        {"treat": [0, 0, 1, 1], "events": [120, np.nan, 200, np.nan], "n": [400, 100, 480, 20]}
    )
    people = pd.DataFrame({"treat": np.repeat([0, 1], 500)})
    people["y"] = np.repeat([1, 0, np.nan] * 2, [120, 280, 100, 200, 280, 20])
    found = rct.fit("p(events, n) ~ treat", table, family="binomial", seed=1).rct.bounds()
    assert both(found) == pytest.approx([120 / 400 - 0.3, 200 / 400 - 0.3])
    xr.testing.assert_allclose(found, rct.fit("y ~ treat", people, seed=1).rct.bounds(), rtol=1e-3)

    unknown = table.assign(n=table.n.where(table.events.notna()))
    with pytest.raises(
        rct.NotApplicableError, match="number of units that were lost, and the rows 1, 3"
    ):
        rct.fit("p(events, n) ~ treat", unknown, family="binomial", seed=1).rct.bounds()


def test_binomial_rows_that_were_randomised_whole_are_trimmed_whole():
    data = with_loss(400).assign(
        n=20, ward=range(400), events=lambda rows: (3 * rows.y + 5).round().clip(0, 20)
    )
    found = rct.fit(
        "p(events, n) ~ treat", data, family="binomial", cluster="ward", seed=1
    ).rct.bounds()
    assert both(found) == pytest.approx(trimmed_by_hand(data.assign(y=data.events / 20)))


def test_counts_over_an_exposure_are_trimmed_by_their_departure_from_the_rate():
    rng = np.random.default_rng(0)
    data = with_loss(8000).assign(days=rng.uniform(1, 9, 8000))
    data["y"] = np.where(data.y.isna(), np.nan, rng.poisson(4 * data.days))
    found = rct.fit("y ~ treat + offset(np.log(days))", data, family="poisson", seed=1).rct.bounds()
    assert both(found) == pytest.approx(
        trimmed_by_hand(data.assign(y=data.y - 4 * data.days)), abs=0.03
    )


def test_survival_has_the_bounds_of_its_restricted_times_and_no_narrower_under_censoring():
    data = with_loss(8000).assign(time=lambda rows: np.exp(rows.y / 2), died=True)
    wanted = trimmed_by_hand(data.assign(y=data.time.clip(upper=6)))
    options = {"family": "survival", "horizon": 6, "seed": 1}
    assert both(rct.fit("Surv(time, died) ~ treat", data, **options).rct.bounds()) == pytest.approx(
        wanted
    )

    end = np.random.default_rng(0).exponential(10, 8000)
    censored = data.assign(died=data.time < end, time=np.minimum(data.time, end))
    lower, upper = (
        both(rct.fit("Surv(time, died) ~ treat", censored, **options).rct.bounds()) - wanted
    )
    assert -0.2 < lower < 0.03
    assert -0.03 < upper < 0.2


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
    assert clustered["lower_bound_se"].item() == pytest.approx(
        found["lower_bound_se"].item(), rel=0.02
    )


def test_weights_count_in_the_bounds_as_copies_of_rows_would():
    data = with_loss().assign(weight=lambda data: 1 + 2 * data.old)
    weighted = rct.fit("y ~ treat", data, weights="weight", seed=1).rct.bounds()
    assert both(weighted) == pytest.approx(
        trimmed_by_hand(data.loc[data.index.repeat(data.weight)])
    )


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
        leaves = (
            data.x * (0.5 + slope * data.treat)
            + rng.normal(size=50)[data.village]
            + rng.normal(size=400)
            > 1
        )
        model = rct.Model(
            "y ~ treat + x + old", data.assign(y=data.y.mask(leaves)), cluster="village"
        )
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
    fit = rct.fit(
        data=data.assign(label=label.where(data.y.notna())),
        seed=1,
        **{"formula": "y ~ treat"} | design,
    )
    assert "20.0% of arm 0, 5.0% of arm 1. THE ARMS' LOSSES CAN'T" in " ".join(
        fit.rct.summary().attrs["notes"]
    )
    for question in (fit.rct.attrition, fit.rct.bounds):
        with pytest.raises(
            rct.InputError, match=r"'label' is missing in 250 rows that were lost \(0, 1"
        ):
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


def test_filling_in_the_lost_at_the_tipping_point_tips_a_trial_of_unequal_shares():
    row = np.arange(2000)
    data = pd.DataFrame({"block": row // 1000, "y": np.random.default_rng(0).normal(size=2000)})
    data["treat"] = 1 * (row % 10 < np.where(data.block == 0, 1, 9))
    data["y"] += data.treat
    lost = (data.block == 0) & (row % 20 < 10)
    fit = rct.fit("y ~ treat", data.assign(y=data.y.mask(lost)), strata="block", seed=1)
    found = fit.rct.tipping_point()["difference"].sel(lost="treated").item()
    seen = data.y.mask(lost).groupby([data.block, data.treat]).transform("mean")
    filled = data.assign(y=data.y.mask(lost, seen + found * data.treat))
    assert rct.fit(
        "y ~ treat", filled, strata="block", seed=1
    ).rct.effect().mean() == pytest.approx(0, abs=0.05)


def test_the_tipping_point_in_sds_owes_nothing_to_the_sites_levels():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"site": np.arange(600) // 100, "treat": np.arange(600) % 2})
    data["y"] = pd.Series(rng.normal(0.5 * data.treat)).mask(rng.random(600) < 0.1)
    fit = rct.fit("I(y + 100 * site) ~ treat + (1 + treat | site)", data, seed=1)
    found = fit.rct.tipping_point().sel(lost="both")
    assert found["difference"] / found["in_sds"] == pytest.approx(data.y.std(), rel=0.02)
