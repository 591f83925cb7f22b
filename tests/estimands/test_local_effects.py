"""Crossed subgroups and the effect along a covariate, where the effect is neither
additive nor linear.
"""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
import xarray as xr
from scipy import stats

import bayesrct as rct
from bayesrct.design_based.subgroups.shrinkage import shrink_together

pytestmark = pytest.mark.filterwarnings("ignore::bayesrct.ConvergenceWarning")

SAMPLE = ["chain", "draw"]
BY = ["female", "region"]
AGES = np.array([25.0, 32, 40, 48, 55])
TERMS = "treat + female + region + age"


def hump(age):
    return 2 * np.exp(-(((age - 40) / 10) ** 2))


def people(n=3000, seed=0):
    """Women of the west gain 3 more than the others, and the middle-aged gain most."""
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(
        {
            "treat": np.arange(n) % 2,
            "site": np.arange(n) * 6 // n,
            "female": rng.integers(2, size=n),
        }
    )
    data["region"] = rng.choice(["east", "north", "west"], n)
    data["age"] = rng.uniform(20, 60, n)
    data["gain"] = 3.0 * ((data.female == 1) & (data.region == "west")) + hump(data.age)
    return data.assign(y=data.female + data.age / 20 + data.treat * data.gain + rng.normal(size=n))


def fit(data, terms=TERMS, **options):
    return rct.fit(f"y ~ {terms}", data, seed=1, draws=250, **options)


def assert_near(draws, truth):
    assert (np.abs(draws.mean(SAMPLE) - truth) <= 3.5 * draws.std(SAMPLE)).all()


@pytest.fixture(scope="module")
def result():
    return fit(people())


def test_a_subgroup_unlike_the_rest_keeps_its_own_effect(result):
    found = result.rct.subgroups(BY)
    assert found["subgroup"][-1] == "female = 1, region = west"
    assert found["region"].to_numpy().tolist() == ["east", "north", "west"] * 2
    assert_near(found["effect"], people().groupby(BY).gain.mean().to_numpy())
    assert (found["effect"].std(SAMPLE) < 1.3 * found["ols_se"]).all()


@pytest.mark.parametrize("correlation", [0.0, 0.6])
def test_shrinking_lowers_the_error_and_still_covers_the_unusual_subgroup(correlation):
    rng = np.random.default_rng(0)
    levels = np.array([(row, column) for row in range(2) for column in range(4)])
    truth = np.array([0, 0, 0, 0, 0, 0, 0, 2.5])
    errors = stats.multivariate_normal(cov=correlation + (1 - correlation) * np.eye(8), seed=rng)
    estimates = truth + errors.rvs(150)
    shrunk = np.array(
        [shrink_together(one + errors.rvs(400), levels, np.full(8, 1 / 8)) for one in estimates]
    )
    lower, median, upper = np.quantile(shrunk, [0.05, 0.5, 0.95], axis=1)
    coverage = ((lower <= truth) & (truth <= upper)).mean(axis=0)
    assert coverage.mean() == pytest.approx(0.9, abs=0.05)
    assert coverage[-1] > 0.9 - 3 * np.sqrt(0.09 / 150)
    assert ((median - truth) ** 2).mean() < ((estimates - truth) ** 2).mean()


def test_shrunk_subgroups_of_a_skewed_outcome_still_add_up_to_the_average_of_their_own_estimates():
    data = people(1200)
    found = fit(data.assign(y=np.exp(data.y / 2))).rct.subgroups(BY)
    shares = xr.DataArray(data.groupby(BY).size().to_numpy() / len(data), dims="subgroup")
    average = xr.dot(found["effect"], shares)
    assert np.abs(average.mean() - xr.dot(found["ols"], shares)) < 0.1 * average.std()


def test_a_noisy_site_s_subgroups_are_not_shrunk_to_those_of_the_quiet_sites():
    data = people(4800).assign(site=np.arange(4800) // 400)
    scale = np.where(data.site == 0, 8, 1)
    data["y"] = scale * (data.y - data.treat * (data.gain - 1))
    found = fit(data, f"{TERMS} + (1 + treat | site)").rct.subgroups(BY)["site_effect"]
    own = data[data.site == 0].groupby("treat").y.mean().diff()[1]
    assert found.sel(site=0).mean() == pytest.approx(own, rel=0.15)


def test_the_curve_follows_a_hump_that_the_formula_takes_for_a_line():
    curve = fit(people(), "treat * age").rct.effect_curve("age", at=AGES)
    assert_near(curve, 0.5 + hump(AGES))
    assert (curve.std(SAMPLE) < 0.25).all()


def test_a_curve_of_two_degrees_of_freedom_is_the_interaction_of_least_squares():
    data = people()
    curve = fit(data, "treat + age").rct.effect_curve("age", at=AGES, df=2)
    peer = (
        smf.ols("y ~ treat * age", data)
        .fit(cov_type="HC2")
        .t_test([[0, 1, 0, age] for age in AGES])
    )
    np.testing.assert_allclose(curve.mean(SAMPLE), peer.effect, atol=0.01)
    np.testing.assert_allclose(curve.std(SAMPLE), peer.sd, rtol=0.1)


def test_the_curve_is_the_same_however_the_formula_holds_the_covariate_and_after_loading(tmp_path):
    data = people()
    data.loc[::7, "age"] = np.nan
    plain = fit(data, "treat + age").rct.effect_curve("age", at=AGES)
    assert_near(plain, 0.5 + hump(AGES))
    for terms in ("treat + np.log(age)", "treat + ridge(age)"):
        rct.save(fit(data, terms), tmp_path / "fit.nc")
        curve = rct.load(tmp_path / "fit.nc").rct.effect_curve("age", at=AGES)
        np.testing.assert_allclose(curve.mean(SAMPLE), plain.mean(SAMPLE), atol=0.03)


def test_weights_give_the_population_s_subgroups_and_curve():
    data = people(6000)
    young = fit(data.assign(w=np.where(data.age < 28, 10, 1)), weights="w").rct.subgroups(BY)[
        "effect"
    ]
    weights = pd.Series(np.where(data.age < 28, 10, 1))
    cells = [data.female, data.region]
    assert_near(
        young,
        ((weights * data.gain).groupby(cells).sum() / weights.groupby(cells).sum()).to_numpy(),
    )
    women = fit(data.assign(w=1 + 8 * data.female), weights="w").rct.effect_curve("age", at=AGES)
    assert_near(women, 0.9 + hump(AGES))


def test_across_sites_a_subgroup_that_a_site_lacks_is_predicted(tmp_path):
    data = people()
    data["y"] += data.treat * (data.site - 2.5) / 2
    data = data[(data.site > 0) | (data.region != "east")]
    rct.save(fit(data, f"{TERMS} + (1 + treat | site)"), tmp_path / "fit.nc")
    result = rct.load(tmp_path / "fit.nc")
    found = result.rct.subgroups(BY)
    assert found["observed"].sel(site=0).to_numpy().tolist() == [False, True, True] * 2
    assert_near(found["site_effect"].sel(site=5), data.groupby(BY).gain.mean().to_numpy() + 1.25)
    assert (found["site_sd"].mean(SAMPLE) > 0.5).all()
    assert "The arms can't be compared" in repr(result.rct.subgroup_summary(BY))
    curve = result.rct.effect_curve("age", at=AGES)
    assert_near(curve, 0.5 + hump(AGES))
    # The sites' own levels are in the error of the mean over their population.
    assert (curve.std(SAMPLE) > 0.3).all()


def test_a_binary_outcome_s_effects_are_on_the_probability():
    data = people()
    data["y"] = np.random.default_rng(1).random(3000) < 0.2 + data.treat * data.gain / 10
    result = fit(data, family="bernoulli")
    assert_near(result.rct.subgroups(BY)["effect"], data.groupby(BY).gain.mean().to_numpy() / 10)
    assert_near(result.rct.effect_curve("age", at=AGES), (0.5 + hump(AGES)) / 10)


def moved_on_average(data, before, after):
    moved = (before.rct.subgroups(BY)["effect"] - after.rct.subgroups(BY)["effect"]).mean(SAMPLE)
    return np.average(moved, weights=data.groupby(BY).size())


def test_a_prior_on_the_average_effect_moves_their_average_as_far(result):
    sceptic = result.rct.with_prior(rct.Prior("Normal", mu=0, sigma=0.001))
    effect = result.rct.effect().mean().item()
    assert moved_on_average(people(), result, sceptic) == pytest.approx(effect, abs=0.01)
    before, after = (one.rct.effect_curve("age", at=people().age) for one in (result, sceptic))
    assert (before - after).mean().item() == pytest.approx(effect, abs=0.01)


def test_a_prior_on_the_compliers_moves_their_average_as_it_moves_the_effect():
    data = people(600)
    result = fit(data.assign(took=data.treat * data.female), takeup="took")
    sceptic = result.rct.with_prior(rct.Prior("Normal", mu=0, sigma=0.1), of="compliers")
    moved = (result.rct.effect() - sceptic.rct.effect()).mean().item()
    assert moved_on_average(data, result, sceptic) == pytest.approx(moved, abs=0.03)


def test_a_subgroup_without_an_arm_is_missing_and_one_column_in_a_list_is_that_column():
    data = people(600)
    result = fit(
        data[(data.treat == 0) | (data.female == 1) | (data.region != "east")],
        "treat * female + region",
    )
    assert (
        result.rct.subgroups(BY)["effect"].isnull().all(SAMPLE).to_numpy().tolist()
        == [True] + [False] * 5
    )
    xr.testing.assert_identical(result.rct.subgroups(["female"]), result.rct.subgroups("female"))


def test_the_plots_show_what_the_tables_hold(result):
    ax = rct.plots.plot_effect_curve(result, "age")
    np.testing.assert_allclose(
        ax.lines[1].get_ydata(), result.rct.effect_curve_summary("age")["median"]
    )
    ax = rct.plots.plot_quantile_effects(result, [0.2, 0.5, 0.8])
    np.testing.assert_allclose(
        ax.lines[1].get_ydata(), result.rct.quantile_summary([0.2, 0.5, 0.8])["median"]
    )
    ax = rct.plots.plot_subgroups(result, BY)
    means = result.rct.subgroup_summary(BY)["mean"]["effect"]
    assert [label.get_text() for label in ax.get_yticklabels()] == list(means.index)
    np.testing.assert_allclose(ax.lines[1].get_xdata(), means)


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda fit: fit.subgroups(["female", "regoin"]), "Did you mean 'region'"),
        (lambda fit: fit.subgroups(["female", "age"]), "labels or two values"),
        (lambda fit: fit.subgroups([]), "name of a column"),
        (lambda fit: fit.effect_curve("Age"), "Did you mean 'age'"),
        (lambda fit: fit.effect_curve("region"), "has labels"),
        (lambda fit: fit.effect_curve("age", at=[30, 90]), "says nothing of the effect beyond"),
        (lambda fit: fit.effect_curve("age", df=1), "whole number from 2"),
    ],
)
def test_a_bad_question_is_refused(result, ask, message):
    with pytest.raises(rct.InputError, match=message):
        ask(result.rct)


def test_units_at_the_value_that_fills_a_missing_covariate_stay_in_the_curve():
    data = people(1600).assign(age=np.resize([20, 20, 21, 21, 22, 22, np.nan, np.nan], 1600))
    data["y"] = 3 * data.treat * (data.age == 21) + np.random.default_rng(1).normal(size=1600)
    assert_near(fit(data, "treat + age").rct.effect_curve("age", at=[20, 21, 22]), [0, 3, 0])


@pytest.mark.parametrize("key", ["Intercept", "treat"])
def test_under_a_prior_a_straight_curve_at_the_mean_is_the_average_effect_in_all_arms(key):
    rng = np.random.default_rng(0)
    treat = np.arange(900) % 3
    frame = pd.DataFrame({"treat": treat, "x": rng.normal(size=900), "y": rng.normal(0.1, 1, 900)})
    priors = {key: rct.Prior("Normal", mu=0, sigma=0.02)}
    fit = rct.fit("y ~ treat + x", frame, control=0, priors=priors, seed=1)
    curve = fit.rct.effect_curve("x", at=frame.x.mean(), df=2)
    ours, expected = (one.to_numpy().reshape(-1, 2) for one in (curve, fit.rct.effect()))
    # The shift has the Monte Carlo error of two sets of draws with the data's own SD.
    error = np.sqrt(2 / 300) * np.sqrt(2 / 4000)
    np.testing.assert_allclose(ours.mean(axis=0), expected.mean(axis=0), atol=4.5 * error)
    np.testing.assert_allclose(ours.std(axis=0), expected.std(axis=0), atol=4.5 * error / 2**0.5)
    np.testing.assert_allclose(np.corrcoef(ours.T), np.corrcoef(expected.T), atol=0.1)


def test_a_prior_on_the_effect_moves_noisy_subgroups_furthest_as_in_the_fit_with_a_moderator():
    row = np.arange(4000)
    frame = pd.DataFrame({"treat": row % 2, "noisy": row // 2 % 2, "old": row // 4 % 2})
    frame["y"] = np.random.default_rng(0).normal(0.5 * frame.treat, np.where(frame.noisy, 4, 0.5))
    priors = {"treat": rct.Prior("Normal", mu=0, sigma=0.05)}
    fit = rct.fit("y ~ treat * noisy + old", frame, priors=priors, seed=1)
    expected = fit.rct.subgroups("noisy")["effect"].isel(subgroup=[0, 1])
    crossed = fit.rct.subgroups(["noisy", "old"])["effect"].mean(SAMPLE).groupby("noisy").mean()
    error = crossed.to_numpy() - expected.mean(SAMPLE).to_numpy()
    assert (np.abs(error) < expected.std(SAMPLE) / 2).all()
    # Moved alike, the quiet subgroups would have lost nearly all of their effect.
    assert crossed[0] > 0.4 > 0.15 > fit.rct.effect().mean()


def test_a_prior_on_the_control_mean_moves_the_subgroups_whose_controls_are_noisy():
    row = np.arange(4000)
    frame = pd.DataFrame({"treat": row % 2, "kind": row // 2 % 2, "old": row // 4 % 2})
    sd = np.array([[0.3, 4], [2, 0.3]])[frame.kind, frame.treat]
    frame["y"] = np.random.default_rng(0).normal(0.3 * frame.treat, sd)
    controls = frame[frame.treat == 0]
    prior = rct.Prior("Normal", mu=controls.y.mean() + 0.08, sigma=0.002)
    before, after = (
        rct.fit("y ~ treat + kind + old", frame, priors=priors, seed=1).rct.subgroups(
            ["kind", "old"]
        )
        for priors in (None, {"Intercept": prior})
    )
    moved = (after["effect"] - before["effect"]).mean(SAMPLE).groupby("kind").mean()
    variance = controls.groupby("kind").y.sem() ** 2
    np.testing.assert_allclose(moved, -0.08 * variance / variance.mean(), atol=0.02)


def test_a_prior_moves_a_curve_no_further_for_the_units_that_lack_its_covariate():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"treat": np.arange(2000) % 2, "age": rng.uniform(20, 60, 2000)})
    frame["y"] = rng.normal(0.3 * frame.treat)
    frame.loc[:999, "age"] = np.nan
    plain = rct.fit("y ~ treat + age", frame, seed=1)
    sceptic = plain.rct.with_prior(rct.Prior("Normal", mu=0, sigma=0.03))
    before, after = (one.rct.effect_curve("age", at=frame.age.dropna()) for one in (plain, sceptic))
    pull = (sceptic.rct.effect() - plain.rct.effect()).mean().item()
    assert (after - before).mean().item() == pytest.approx(pull, abs=0.01)


def test_where_each_site_has_its_own_ages_the_curve_s_ends_are_as_unsure_as_repeated_trials_show():
    site = np.arange(1600) // 2 % 8
    estimates, variances = [], []
    for seed in range(40):
        rng = np.random.default_rng(seed)
        frame = pd.DataFrame({"treat": np.arange(1600) % 2, "site": site})
        frame["age"] = 20 + 4 * site + rng.uniform(0, 8, 1600)
        frame["y"] = rng.normal(frame.treat * rng.normal(0, 1, 8)[site])
        curve = fit(frame, "treat + age + (1 + treat | site)").rct.effect_curve("age", at=[23, 53])
        estimates.append(curve.mean(SAMPLE))
        variances.append(curve.var(SAMPLE))
    assert np.mean(variances) > np.mean(np.square(estimates))


@pytest.mark.parametrize("missing", [0, 1000])
def test_under_a_tight_prior_the_subgroups_average_is_as_unsure_as_those_left_out_make_it(missing):
    row = np.arange(2000)
    frame = pd.DataFrame({"treat": row % 2, "old": row // 2 % 2})
    frame["kind"] = np.where(row < missing, None, np.array(["a", "b"])[row // 4 % 2])
    frame["y"] = np.random.default_rng(0).normal(size=2000)
    priors = {"treat": rct.Prior("Normal", mu=0, sigma=0.01)}
    fit = rct.fit("y ~ treat + kind + old", frame, priors=priors, seed=1)
    average = fit.rct.subgroups(["kind", "old"])["effect"].mean("subgroup")
    expected = np.sqrt(fit.rct.effect().var().item() + 4 / (2000 - missing) - 4 / 2000)
    assert average.std().item() == pytest.approx(expected, rel=0.1)


def twelve_sites(seed, *, apart):
    """Effects differ by site, and so may ages, which don't matter."""
    rng = np.random.default_rng(seed)
    site = np.arange(1200) // 100
    age = rng.normal(apart * rng.normal(size=12)[site])
    data = pd.DataFrame({"site": site, "treat": np.arange(1200) % 2, "age": age})
    return data.assign(y=rng.normal(data.treat * rng.normal(0, 0.6, 12)[site]))


def test_where_sites_differ_in_age_a_curve_s_rise_is_as_unsure_as_repeated_trials_show():
    rises = []
    for seed in range(40):
        data = twelve_sites(seed, apart=3)
        found = rct.fit("y ~ treat + age + (1 + treat | site)", data, seed=1, draws=250)
        curve = found.rct.effect_curve("age", at=data.age.quantile([0.1, 0.9]), df=2)
        rises.append(curve.diff("age").to_numpy().ravel())
    z = np.mean(rises, axis=1) / np.std(rises, axis=1)
    assert 0.6 < np.sqrt(np.mean(z**2)) < 1.3


def test_a_known_average_over_sites_leaves_a_curve_as_unsure_as_the_sites_that_lack_its_covariate():
    known = {"treat": rct.Prior("Normal", mu=0, sigma=0.001)}
    levels = []
    for seed in range(40):
        data = twelve_sites(seed, apart=0)
        data.loc[data.site < 6, "age"] = np.nan
        formula = "y ~ treat + age + (1 + treat | site)"
        found = rct.fit(formula, data, priors=known, seed=1, draws=250)
        levels.append(found.rct.effect_curve("age", at=0.0, df=2).to_numpy().ravel())
    z = np.mean(levels, axis=1) / np.std(levels, axis=1)
    assert 0.6 < np.sqrt(np.mean(z**2)) < 1.3


def test_with_sites_a_prior_that_says_nothing_leaves_a_curve_as_it_was():
    data = twelve_sites(0, apart=2)
    curves = []
    for priors in (None, {"treat": rct.Prior("Normal", mu=0, sigma=100)}):
        found = rct.fit("y ~ treat + age + (1 + treat | site)", data, priors=priors, seed=1)
        curves.append(found.rct.effect_curve("age", at=0.0, df=2))
    assert curves[1].std().item() == pytest.approx(curves[0].std().item(), rel=0.1)


def test_a_curve_from_one_site_is_as_unsure_as_the_other_sites_show():
    levels = []
    for seed in range(40):
        data = twelve_sites(seed, apart=0)
        data.loc[data.site > 0, "age"] = np.nan
        found = rct.fit("y ~ treat + age + (1 + treat | site)", data, seed=1, draws=250)
        levels.append(found.rct.effect_curve("age", at=0.0, df=2).to_numpy().ravel())
    z = np.mean(levels, axis=1) / np.std(levels, axis=1)
    assert 0.6 < np.sqrt(np.mean(z**2)) < 1.3
