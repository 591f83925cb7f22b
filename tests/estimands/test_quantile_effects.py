"""Quantile effects, against order statistics, closed forms and trials whose answer is known."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import stats

import bayesrct as rct
from bayesrct.design_based.quantiles.arms import SortedOutcomes, Support
from bayesrct.design_based.quantiles.sites import unbiased_quantiles
from bayesrct.estimands.bands import simultaneous_band

pytestmark = pytest.mark.filterwarnings("ignore::bayesrct.ConvergenceWarning")

SAMPLE = ["chain", "draw"]
NINETEEN = np.arange(1, 20) / 20


def fit(data, terms="treat", draws=250, **options):
    return rct.fit(f"y ~ {terms}", data, seed=1, draws=draws, **options)


def trial(n=2000, seed=0):
    """Standard normal noise `e`, a covariate, and no outcome yet."""
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {"treat": np.arange(n) % 2, "e": rng.normal(size=n), "x": rng.normal(size=n)}
    )


def profit(latent):
    """Zero for half of a standard normal, with long tails on both sides."""
    return np.sign(latent) * np.expm1(2 * np.maximum(np.abs(latent) - 0.67, 0))


def assert_near(draws, truth):
    assert (np.abs(draws.median(SAMPLE) - truth) <= 3.5 * draws.std(SAMPLE)).all()


@pytest.fixture(scope="module")
def profits():
    data = trial()
    return fit(data.assign(y=profit(data.e + 0.2 * data.treat)))


@pytest.fixture(scope="module")
def sites():
    """Scales from 1 to 10,000. The last two sites have no spike."""
    data = trial(4200)
    data["site"] = np.arange(4200) // 600
    latent = data.e + 0.15 * data.treat
    data["y"] = np.where(data.site < 5, profit(latent), latent) * 10.0 ** (data.site % 5)
    return fit(data, "treat + (1 + treat | site)")


def test_an_arm_s_interval_is_that_of_the_order_statistics():
    data = trial(400)
    draws = fit(data.assign(y=data.e), draws=1000).rct.arm_quantiles([0.2, 0.5])["control"]
    ordered = np.sort(data.e[data.treat == 0])
    for level in (0.2, 0.5):
        ends = np.quantile(draws.sel(quantile=level), [0.025, 0.975], method="nearest")
        exact = stats.binom.ppf([0.025, 0.975], 200, level)
        np.testing.assert_allclose(np.searchsorted(ordered, ends) + 0.5, exact, atol=1)


def test_a_normal_outcome_has_the_effects_and_errors_of_the_closed_form():
    data = trial(40_000)
    levels = np.array([0.1, 0.5, 0.9])
    draws = fit(data.assign(y=data.e * (1 + data.treat))).rct.quantile_effects(levels)
    z = stats.norm.ppf(levels)
    assert_near(draws, z)
    se = np.sqrt(levels * (1 - levels) * (1 + 4) / 20_000) / stats.norm.pdf(z)
    np.testing.assert_allclose(draws.std(SAMPLE), se, rtol=0.25)


def test_the_effect_is_exactly_zero_inside_a_spike_and_right_in_both_tails(profits):
    draws = profits.rct.quantile_effects([0.05, 0.35, 0.5, 0.95])
    assert (draws.sel(quantile=[0.35, 0.5]) == 0).all()
    z = stats.norm.ppf([0.05, 0.95])
    assert_near(draws.sel(quantile=[0.05, 0.95]), profit(z + 0.2) - profit(z))


def test_a_wild_outlier_moves_no_quantile():
    data = trial(600).assign(y=lambda d: d.e)
    wild = data.assign(y=data.y.mask(data.y == data.y.max(), 1e9))
    xr.testing.assert_allclose(fit(wild).rct.quantile_effects(), fit(data).rct.quantile_effects())


def test_copies_of_a_unit_in_one_cluster_add_nothing():
    data = trial(300).assign(y=lambda d: d.e, village=np.arange(300))
    copies = pd.concat([data] * 6, ignore_index=True)
    single, clustered = (
        one.rct.quantile_effects().std(SAMPLE)
        for one in (fit(data), fit(copies, cluster="village"))
    )
    np.testing.assert_allclose(clustered, single, rtol=0.2)


def test_strata_of_unequal_shares_show_no_effect_where_there_is_none():
    data = trial()
    data["stratum"] = np.arange(2000) // 1000
    data["treat"] = (np.arange(2000) % 5 == 0) ^ (data.stratum == 1)
    draws = fit(data.assign(y=data.e + 3 * data.stratum), strata="stratum").rct.quantile_effects(
        [0.25, 0.75]
    )
    assert_near(draws, 0)
    assert (draws.std(SAMPLE) < 0.15).all()


def test_weights_give_the_quantiles_of_the_population():
    data = trial(4000)
    data["w"] = np.exp(data.e / 2)
    # Under these weights the noise has a mean of a half.
    draws = fit(data.assign(y=data.e * (1 + data.treat)), weights="w").rct.quantile_effects(
        [0.25, 0.5]
    )
    assert_near(draws, 0.5 + stats.norm.ppf([0.25, 0.5]))


def test_pairs_and_a_covariate_sharpen_the_effects():
    data = trial().assign(pair=np.arange(2000) // 2)
    data["x"] = data.groupby("pair").x.transform("first")
    data["y"] = data.x + 0.1 * data.e
    plain = fit(data).rct.quantile_effects().std(SAMPLE).mean()
    assert fit(data, strata="pair").rct.quantile_effects().std(SAMPLE).mean() < 0.6 * plain
    assert fit(data, "treat + x").rct.quantile_effects().std(SAMPLE).mean() < 0.9 * plain


def test_an_arm_is_compared_with_the_control_of_its_own_strata():
    data = trial(3000).assign(stratum=np.arange(3000) // 1500)
    data["treat"] = np.where(data.stratum == 0, np.arange(3000) % 3, data.treat)
    data["y"] = data.e + 10 * data.stratum + data.treat
    assert_near(
        fit(data, strata="stratum", control=0).rct.quantile_effects([0.25, 0.75]), np.array([1, 2])
    )


@pytest.mark.parametrize("of", ["effect", "sites", "new_site"])
def test_no_arm_s_quantiles_cross_and_their_differences_are_the_effects(sites, of):
    arms = sites.rct.arm_quantiles(NINETEEN, of=of)
    assert (arms.to_dataarray().diff("quantile") >= 0).all()
    np.testing.assert_array_equal(
        arms["treated"] - arms["control"], sites.rct.quantile_effects(NINETEEN, of=of)
    )


def test_pooled_sites_keep_their_own_spikes_and_scales(sites):
    draws = sites.rct.quantile_effects([0.45, 0.9], of="sites")
    assert (draws.sel(quantile=0.45, site=range(5)) == 0).all()
    z = stats.norm.ppf(0.9)
    assert_near(
        draws.sel(quantile=0.9, site=range(5)),
        (profit(z + 0.15) - profit(z)) * 10.0 ** np.arange(5),
    )
    factors = sites.rct.quantile_pooling([0.45, 0.9])["conventional"].sel(site=range(5))
    assert (factors.sel(quantile=0.45) == 0).all()
    assert (factors.sel(quantile=0.9) > 0.25).all()
    assert (sites.rct.quantile_effects(0.45, of="new_site") == 0).mean() == pytest.approx(
        5 / 7, abs=0.05
    )


def test_a_spike_of_every_site_leaves_the_average_and_a_new_site_a_mass_at_zero():
    data = trial(2400).assign(site=np.arange(2400) // 600)
    result = fit(data.assign(y=profit(data.e + 0.1 * data.treat)), "treat + (1 + treat | site)")
    # Under a uniform prior on the share outside it, four more sites are all inside with probability
    # 5/9, and one 5/6.
    for of, mass in {"sites": 1, "effect": 5 / 9, "new_site": 5 / 6}.items():
        assert (result.rct.quantile_effects(0.5, of=of) == 0).mean() == pytest.approx(
            mass, abs=0.05 * (mass < 1)
        )
    lower, upper = result.rct.quantile_effects(0.5).quantile([0.025, 0.975])
    assert lower < 0 < upper
    assert "inside a spike of tied outcomes" in result.rct.quantile_summary().attrs["notes"][-1]


def test_sites_that_differ_pool_little_and_average_to_the_general_effect():
    data = trial(3600).assign(site=np.arange(3600) // 600)
    data["y"] = data.e + data.treat * data.site
    result = fit(data, "treat + (1 + treat | site)")
    assert (result.rct.quantile_pooling()["conventional"] < 0.05).all()
    own = data.groupby(["site", "treat"]).y.median().unstack()
    np.testing.assert_allclose(
        result.rct.quantile_effects(0.5, "sites").median(SAMPLE), own[1] - own[0], atol=0.05
    )
    np.testing.assert_allclose(result.rct.quantile_effects().median(SAMPLE), 2.5, atol=0.2)


@pytest.mark.parametrize(
    "outcome", [stats.uniform(), stats.expon()], ids=["uniform", "exponential"]
)
def test_a_small_sample_s_quantiles_are_rid_of_the_bias_that_would_add_up_over_sites(outcome):
    rng = np.random.default_rng(0)
    levels = np.array([0.1, 0.5, 0.9])
    ranks = (
        levels
        + np.sqrt(levels * (1 - levels) / 35)
        * stats.norm.ppf(np.linspace(0.005, 0.995, 199))[:, None]
    )
    errors = []
    for sample in np.sort(outcome.rvs((1500, 35), random_state=rng)):
        outcomes = SortedOutcomes(
            sample, np.arange(1, 36) / 35, share=0, support=Support(-np.inf, np.inf)
        )
        errors.append(unbiased_quantiles(outcomes, ranks, levels, df=1000)[0] - outcome.ppf(levels))
    assert (np.abs(np.mean(errors, axis=0)) < 0.12 * np.std(errors, axis=0)).all()


def test_with_dominant_clusters_and_a_long_tail_the_general_median_effect_is_surer_than_one_site_s():
    rng = np.random.default_rng(0)
    cluster = np.arange(200).repeat(np.tile([120, 10, 10, 10, 10], 40))
    data = pd.DataFrame({"cluster": cluster, "site": cluster // 10, "treat": cluster // 5 % 2})
    data["y"] = np.exp(2 * (rng.normal(0, 0.5, 200)[cluster] + rng.normal(size=len(data))))
    draws = fit(data, "treat + (1 + treat | site)", cluster="cluster").rct.quantile_effects(0.5)
    medians = data.groupby(["site", "treat"]).y.median().unstack()
    assert_near(draws, 0)
    assert draws.std() < (medians[1] - medians[0]).std()


def test_the_band_of_independent_points_is_sidak_s():
    lower, upper = simultaneous_band(np.random.default_rng(0).normal(size=(40_000, 10)), 0.9)
    reach = stats.norm.ppf((1 + 0.9**0.1) / 2)
    np.testing.assert_allclose([-lower, upper], reach, atol=0.1)


def test_the_band_holds_its_share_of_whole_draws(profits):
    draws = profits.rct.quantile_effects(NINETEEN)
    table = profits.rct.quantile_summary(NINETEEN, prob=0.9)
    inside = (draws >= table["band_lower"].to_numpy()) & (draws <= table["band_upper"].to_numpy())
    assert inside.all("quantile").mean() == pytest.approx(0.9, abs=0.02)


def test_a_spread_with_no_average_effect_harms_and_a_zero_does_not(profits):
    data = trial()
    spread = fit(data.assign(y=data.e * (1 + data.treat)))
    assert spread.rct.prob_no_harm() == 0
    assert spread.rct.prob_no_harm(tolerance=2) == 1
    assert spread.rct.prob_no_harm([0.1, 0.25], lower_is_better=True) == 1
    assert profits.rct.prob_no_harm(0.5) == 1


def test_the_draws_follow_the_seed_through_saving_and_any_order_of_quantiles(sites, tmp_path):
    rct.save(sites, tmp_path / "fit.nc")
    loaded = rct.load(tmp_path / "fit.nc").rct.quantile_effects(quantiles=[0.9, 0.1], of="sites")
    xr.testing.assert_equal(
        loaded, sites.rct.quantile_effects([0.1, 0.9], "sites").sel(quantile=[0.9, 0.1])
    )
    assert sites.isel(draw=slice(5)).rct.quantile_effects(0.9).sizes == {"chain": 4, "draw": 5}


def test_a_prior_on_the_average_leaves_the_quantiles_and_the_table_says_so(profits):
    sceptic = profits.rct.with_prior(rct.Prior("Normal", mu=0, sigma=0.01))
    xr.testing.assert_equal(sceptic.rct.quantile_effects(), profits.rct.quantile_effects())
    assert "prior" in repr(sceptic.rct.quantile_summary())
    assert "prior" not in repr(profits.rct.quantile_summary())


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda fit: fit.quantile_effects([10, 50]), "strictly between 0 and 1"),
        (lambda fit: fit.quantile_effects([]), "finite numbers"),
        (lambda fit: fit.quantile_effects(0.9999), "none is expected beyond"),
        (lambda fit: fit.quantile_effects(of="compliers"), "is not one of"),
        (lambda fit: fit.quantile_effects(of="sites"), "no sites"),
        (lambda fit: fit.quantile_effects(shape="lognormal"), "hurdle_lognormal"),
        (lambda fit: fit.quantile_summary(prob=95), "between 0 and 1"),
        (lambda fit: fit.prob_no_harm(tolerance=-1), "tolerance"),
    ],
)
def test_a_bad_question_is_refused(profits, ask, message):
    with pytest.raises(rct.BayesRCTError, match=message):
        ask(profits.rct)


def test_fits_without_each_unit_s_amount_are_refused():
    cells = rct.datasets.microcredit_cells("profit")
    fits = {
        "Fit the microdata": rct.fit("mean ~ treat", cells, n="n", sd="sd", seed=1, draws=50),
        "reported estimates": rct.meta(
            "estimate ~ 1 + (1|school)", rct.datasets.eight_schools(), seed=1, draws=50
        ),
        "only two values": fit(trial(100).assign(y=lambda d: d.e > 0)),
    }
    for message, result in fits.items():
        with pytest.raises(rct.NotApplicableError, match=message):
            result.rct.quantile_effects()


def test_the_bundled_microcredit_figures_are_what_the_microdata_give(shared_csv):
    result = rct.fit(
        "profit ~ treat + (1 + treat | site)", shared_csv("microcredit"), cluster="cluster", seed=1
    )
    found = result.rct.quantile_summary(NINETEEN)
    bundled = rct.datasets.microcredit_quantiles("profit").query(
        "source == 'clustered' and site == 'Average'"
    )
    assert (
        np.abs(found["median"].to_numpy() - bundled["estimate"].to_numpy()) <= 0.15 * found["sd"]
    ).all()
    assert (
        result.rct.quantile_effects(0.5, of="sites").sel(site=["Bosnia", "India", "Mexico"]) == 0
    ).all()


def test_a_quantile_in_the_gap_between_two_strata_is_not_certain():
    data = trial(400).assign(rich=np.arange(400) // 200)
    table = fit(data.assign(y=data.e + 20 * data.rich), strata="rich").rct.quantile_summary(0.5)
    assert table["lower"].item() < 0 < table["upper"].item()
