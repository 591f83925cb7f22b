import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayesrct as rct
from bayesrct.core.errors import InputError, LimitError, NotApplicableError

SAMPLE = ("chain", "draw")


def potential_outcomes(n, rho, treated_sd=1.0, seed=0):
    rng = np.random.default_rng(seed)
    x, first, second = rng.standard_normal((3, n))
    treat, y0 = np.arange(n) % 2, x + first
    y1 = x + 0.5 + treated_sd * (rho * first + np.sqrt(1 - rho**2) * second)
    frame = pd.DataFrame({"treat": treat, "x": x, "y": np.where(treat, y1, y0), "truth": y1 - y0})
    return frame.assign(strata=np.arange(n) // 10).set_axis([f"firm {at}" for at in range(n)])


@pytest.fixture(scope="module")
def firms():
    return potential_outcomes(200, 0.6)


@pytest.fixture(scope="module")
def fit(firms):
    gaps = firms.assign(y=firms["y"].mask(firms.index == "firm 3"))
    return rct.fit("y ~ treat + x + (1|strata)", gaps, sigma_by=[], seed=1)


def test_with_rho_one_and_one_sd_every_unit_has_the_average_effect(firms, fit):
    effects = fit.rct.individual_effects(1, shape="normal")
    assert effects.dims == ("chain", "draw", "unit")
    assert list(effects["unit"].to_numpy()) == list(firms.index.drop("firm 3"))
    assert abs(effects - fit.rct.effect()).max() < 1e-12


def test_with_known_parameters_the_draws_follow_equation_5_1_with_each_arms_sd(firms):
    data = firms.assign(y=firms["y"] * (1 + firms["treat"]))
    fit = rct.fit(
        "y ~ treat", data, priors={"Intercept": 0.1, "treat": 0.5}, likelihood="model", seed=1
    )
    sd0, sd1 = (
        fit.posterior["sigma"].isel(sigma_level=arm).to_numpy()[..., None] for arm in (0, 1)
    )
    y, treat = data["y"].to_numpy(), data["treat"].to_numpy() == 1
    missing = np.where(treat, 0.1 + 0.6 * sd0 / sd1 * (y - 0.6), 0.6 + 0.6 * sd1 / sd0 * (y - 0.1))
    z = (
        fit.rct.individual_effects(0.6, shape="normal").to_numpy()
        - np.where(treat, y - missing, missing - y)
    ) / 0.8
    z /= np.where(treat, sd0, sd1)
    assert abs(z.mean(axis=(0, 1))).max() < 4.5 / np.sqrt(4000)
    assert abs(z.std(axis=(0, 1)) - 1).max() < 4.5 / np.sqrt(8000)


@pytest.mark.parametrize("shape", ["observed", "normal"])
def test_intervals_cover_the_true_effects_when_the_arms_sds_differ(shape):
    data = potential_outcomes(2000, 0.7, treated_sd=2.5)
    fit = rct.fit("y ~ treat + x", data, seed=1, draws=300)
    effects = fit.rct.individual_effects(0.7, shape=shape)
    lower, upper = effects.quantile([0.1, 0.9], SAMPLE).to_numpy()
    covered = (lower < data["truth"]) & (data["truth"] < upper)
    assert covered.groupby(data["treat"]).mean().to_numpy() == pytest.approx(0.8, abs=0.04)
    share = fit.rct.share_who_gain(0.7, shape=shape)
    np.testing.assert_array_equal(share, (effects > 0).mean("unit"))
    assert share.mean() == pytest.approx(
        stats.norm.cdf(0.5 / np.sqrt(1 + 2.5**2 - 2 * 0.7 * 2.5)), abs=0.04
    )
    np.testing.assert_allclose(
        fit.rct.share_who_gain(0.7, shape=shape, lower_is_better=True), 1 - share
    )


@pytest.mark.parametrize("shape", ["observed", "normal"])
def test_a_clusters_level_in_the_other_arm_is_imputed_too(shape):
    rng, village = np.random.default_rng(0), np.repeat(np.arange(100), 8)
    data = pd.DataFrame(
        {
            "village": village,
            "treat": village % 2,
            "y": rng.normal(2 * rng.standard_normal(100)[village]),
        }
    )
    fit = rct.fit("y ~ treat", data, cluster="village", seed=1, draws=500)
    assert fit.rct.individual_effects(0, shape=shape).var("unit").mean() == pytest.approx(
        2 * data["y"].var(), rel=0.1
    )


def test_with_sites_and_moderators_units_average_to_their_sites_effect():
    data = potential_outcomes(600, 0.5).assign(site=np.arange(600) // 150)
    data["y"] += data["treat"] * (data["site"] + data["x"])
    fit = rct.fit("y ~ treat * x + (1 + treat | site)", data, sigma_by=["site"], seed=1)
    by_site = (
        fit.rct.individual_effects(1, shape="normal")
        .to_numpy()
        .reshape(4, 1000, 4, 150)
        .mean(axis=-1)
    )
    np.testing.assert_allclose(by_site, fit.rct.site_effects(), atol=1e-10)


def test_a_prior_on_rho_is_cut_to_what_a_correlation_can_be(fit):
    spread = (
        fit.rct.individual_effects(rct.ElicitedPrior(1, 0.8, 0.3), shape="normal").var("unit")
        / fit.rct.as_written().posterior["sigma"] ** 2
    )
    assert spread.mean() == pytest.approx(
        2 * (1 - stats.truncnorm.mean(-6, 2 / 3, 0.8, 0.3)), rel=0.05
    )
    with pytest.raises(InputError, match="rescale"):
        fit.rct.individual_effects(rct.ElicitedPrior(1, 60, 15))
    with pytest.raises(InputError, match="at most 1"):
        fit.rct.individual_effects(1.2)


def test_with_several_arms_one_is_set_against_the_control(firms):
    data = firms.assign(treat=np.resize(["none", "cash", "goods"], 200))
    fit = rct.fit("y ~ treat", data, control="none", sigma_by=[], seed=1)
    effects = fit.rct.individual_effects(1, shape="normal", arm="goods")
    assert list(effects["unit"].to_numpy()) == list(data.index[data["treat"] != "cash"])
    assert abs(effects - fit.rct.effect().sel(arm="goods")).max() < 1e-12
    with pytest.raises(InputError, match="arm="):
        fit.rct.individual_effects(1)


def test_a_large_trial_gets_its_share_without_an_array_of_draws_by_units():
    fit = rct.fit("y ~ treat + x", potential_outcomes(60_000, 0.5), seed=1)
    with pytest.raises(LimitError, match="share_who_gain"):
        fit.rct.individual_effects(0.5)
    thinned = fit.isel(draw=slice(100))
    tracemalloc.start()
    share = thinned.rct.share_who_gain(0.5)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 400 * 60_000 * 8 / 3
    assert share.mean() == pytest.approx(stats.norm.cdf(0.5), abs=0.01)


def test_cells_have_no_individual_effects():
    cells = pd.DataFrame({"treat": [0, 1], "y": [1.0, 1.5], "n": 100, "sd": 1.0})
    with pytest.raises(NotApplicableError, match="a row for each unit"):
        rct.fit("y ~ treat", cells, n="n", sd="sd", seed=1).rct.individual_effects(0.5)


@pytest.mark.parametrize("rho", [-1, 0, 0.5, 1])
def test_the_share_who_gain_on_a_binary_outcome_is_that_of_the_bivariate_normal(rho):
    y = np.r_[np.arange(2000) < 400, np.arange(2000) < 600] * 1.0
    fit = rct.fit(
        "y ~ treat", pd.DataFrame({"treat": np.arange(4000) // 2000, "y": y}), seed=1, draws=100
    )
    correlation = np.clip(rho, -0.99999, 0.99999)
    neither = stats.multivariate_normal(cov=[[1, correlation], [correlation, 1]]).cdf(
        stats.norm.ppf([0.8, 0.7])
    )
    assert fit.rct.share_who_gain(rho).mean() == pytest.approx(0.8 - neither, abs=0.005)
    assert set(np.unique(fit.rct.individual_effects(rho))) <= {-1, 0, 1}


def test_covariates_leave_a_binary_outcomes_share_within_what_its_margins_allow():
    data = potential_outcomes(3000, 0.5).eval("y = 1.0 * (y > 1.2)")
    fit = rct.fit("y ~ treat + x", data, seed=1, draws=100)
    effect = fit.rct.effect().mean().item()
    for rho in (-1, 0, 1):
        gain = fit.rct.share_who_gain(rho).mean().item()
        lose = fit.rct.share_who_gain(rho, lower_is_better=True).mean().item()
        assert gain - lose == pytest.approx(effect, abs=0.01)
        assert gain <= data.query("treat == 1")["y"].mean() + 0.01
    assert lose < 0.005


def test_the_share_who_gain_on_a_skewed_outcome_is_that_of_its_logs():
    data = potential_outcomes(4000, 0.6).eval("y = exp(y - x)")
    share = rct.fit("y ~ treat", data, seed=1, draws=100).rct.share_who_gain(0.6)
    assert share.mean() == pytest.approx(stats.norm.cdf(0.5 / np.sqrt(2 - 2 * 0.6)), abs=0.04)


def test_imputed_effects_follow_the_prior_and_each_sites_effect():
    data = potential_outcomes(900, 0.5).assign(site=np.arange(900) // 300)
    data["y"] += data["treat"] * data["site"] + 20 * data["site"]
    sites = rct.fit("y ~ treat + x + (1 + treat | site)", data, seed=1, draws=200)
    by_site = sites.rct.individual_effects(0.5).mean(SAMPLE).to_numpy().reshape(3, 300).mean(axis=1)
    np.testing.assert_allclose(by_site, sites.rct.site_effects().mean(SAMPLE), atol=0.03)
    sceptic = rct.fit(
        "y ~ treat + x", data.query("site == 0"), priors={"treat": 0.1}, seed=1, draws=200
    )
    assert sceptic.rct.individual_effects(0.5).mean() == pytest.approx(0.1, abs=0.02)


def test_with_sites_of_unequal_weights_the_share_is_set_beside_the_effect_on_its_own_population():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"site": np.arange(1800) // 300, "treat": np.arange(1800) % 2})
    data["w"] = np.where(data.site == 0, 20, 1)
    data["y"] = np.where(data.site == 0, 3, -1) * data.treat + 0.2 * rng.normal(size=1800)
    fit = rct.fit("y ~ treat + (1 + treat | site)", data, weights="w", seed=1, draws=200)
    share = fit.rct.share_who_gain(rho=0.9)
    assert share.mean() == pytest.approx(20 / 25, abs=0.01)
    assert share.attrs["mean_effect"] == pytest.approx((20 * 3 - 5) / 25, abs=0.06)
    assert (
        'the weights describe, in these sites, as for effect(of="sample")'
        in share.attrs["population"]
    )


def test_the_share_is_of_the_whole_trial_where_a_third_arm_fills_most_of_one_stratum():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"old": np.arange(2000) // 1000})
    data["treat"] = np.minimum(data.index % np.where(data.old, 10, 4), 2)
    data["y"] = (data.treat == 1) * np.where(data.old, 2, -2) + 0.2 * rng.normal(size=2000)
    fit = rct.fit("y ~ treat * old", data, strata="old", control=0, seed=1, draws=200)
    assert fit.rct.share_who_gain(rho=0.9, arm=1).mean() == pytest.approx(0.5, abs=0.01)


def test_rho_is_given_the_strata_under_a_link_too():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"stratum": np.arange(2000) // 1000, "treat": np.arange(2000) % 2})
    data["y"] = rng.binomial(1, 0.05 + 0.8 * data.stratum + 0.05 * data.treat)
    rates = data.groupby(["stratum", "treat"]).y.mean().unstack()
    fit = rct.fit("y ~ treat", data, strata="stratum", family="bernoulli", seed=1, draws=250)
    independent = ((1 - rates[0]) * rates[1]).mean()
    assert fit.rct.share_who_gain(0).mean() == pytest.approx(independent, abs=0.01)


@pytest.mark.parametrize("rho", [0, 0.5])
def test_in_pairs_effects_spread_as_far_as_the_units_own_residuals(rho):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"pair": np.arange(2000) // 2, "treat": np.arange(2000) % 2})
    data["y"] = rng.normal(rng.normal(0, 3, 1000)[data.pair] + 0.8 * data.treat)
    effects = rct.fit("y ~ treat", data, strata="pair", seed=1, draws=250).rct.individual_effects(
        rho
    )
    assert effects.std("unit").mean() == pytest.approx(np.sqrt(2 - 2 * rho), rel=0.06)


@pytest.mark.parametrize(
    ("rows", "pair_sd", "effect", "cut", "tolerance"),
    [(6000, 1.5, 0.5, 0.5, {"abs": 0.015}), (8000, 1, 0.3, 2.5, {"rel": 0.1})],
    ids=["common", "rare"],
)
def test_in_pairs_the_share_harmed_at_rho_zero_is_near_that_of_discordant_pairs(
    rows, pair_sd, effect, cut, tolerance
):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"pair": np.arange(rows) // 2, "treat": np.arange(rows) % 2})
    of_pair = rng.normal(0, pair_sd, rows // 2)[data.pair]
    data["y"] = 1 * (rng.normal(of_pair + effect * data.treat) > cut)
    control, treated = data.y.to_numpy().reshape(-1, 2).T
    fit = rct.fit("y ~ treat", data, strata="pair", seed=1, draws=100)
    harmed = fit.rct.share_who_gain(0, lower_is_better=True).mean()
    assert harmed == pytest.approx(np.mean(treated < control), **tolerance)


def test_the_noise_of_small_sites_does_not_pass_for_effects_that_differ():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"site": np.arange(2000) // 20, "treat": np.arange(2000) % 2})
    data["y"] = rng.normal(rng.normal(size=100)[data.site] + 0.3 * data.treat)
    fit = rct.fit("y ~ treat + (1 + treat | site)", data, seed=1, draws=100)
    of_sites = fit.rct.site_effects().std("site").mean()
    # With each site's own shapes, the rest had an SD of 0.5.
    assert fit.rct.individual_effects(1).std("unit").mean() < np.hypot(of_sites, 0.2)


@pytest.mark.parametrize("likelihood", ["design", "model"])
def test_a_quiet_small_site_keeps_its_own_scale_beside_noisy_ones(likelihood):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"site": np.arange(2000) // 100, "treat": np.arange(2000) % 2})
    sd = np.where(data.site % 2, 0.2, 5.0)
    data["y"] = rng.normal(0.5 * data.treat, sd)
    fit = rct.fit("y ~ treat + (1 + treat | site)", data, likelihood=likelihood, seed=1, draws=100)
    effects = fit.rct.individual_effects(0)
    for own in (0.2, 5.0):
        spread = effects.isel(unit=sd == own).std("unit").mean()
        assert spread == pytest.approx(own * np.sqrt(2), rel=0.1)


def test_small_sites_with_no_events_do_not_inflate_the_share_harmed():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"site": np.arange(1200) // 20, "treat": np.arange(1200) % 2})
    data["y"] = 1 * (rng.random(1200) < 0.05 + 0.02 * data.treat)
    control, treated = data.groupby("treat").y.mean()
    fit = rct.fit("y ~ treat + (1 + treat | site)", data, seed=1, draws=100)
    harmed = fit.rct.share_who_gain(0, lower_is_better=True).mean()
    assert harmed == pytest.approx(control * (1 - treated), rel=0.15)
