"""Fits of ordered levels."""

import numpy as np
import pandas as pd
import pytest
from scipy import special
from statsmodels.miscmodels.ordinal_model import OrderedModel

import bayesrct as rct
from bayesrct.core.errors import LimitError, NotApplicableError

LEVELS = ["dire", "poor", "fair", "good", "perfect"]
SAMPLE = ["chain", "draw"]


def patients(count=600, seed=0):
    """Treatment raises health and spreads it, so odds are not proportional.

    No one's health is perfect.
    """
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({"treat": np.arange(count) % 2, "x": rng.normal(size=count)})
    latent = frame.x + 0.5 * frame.treat + (1 + frame.treat) * rng.logistic(size=count)
    codes = np.searchsorted([-1.5, 0, 1.5], latent)
    return frame.assign(
        score=codes + 1, health=pd.Categorical.from_codes(codes, LEVELS, ordered=True)
    )


def scores_of(values):
    frame = pd.DataFrame({"y": values, "treat": np.arange(len(values)) % 2})
    return rct.Model("y ~ treat", frame, family="ordinal")._model.spec.y.tolist()


@pytest.fixture(scope="module")
def fit():
    return rct.fit("health ~ treat", patients(), family="ordinal", seed=1)


def test_the_streptomycin_trial_has_its_known_odds_ratio(shared_csv):
    trial = shared_csv("strep_tb")
    fit = rct.fit(
        "rad_num ~ arm", trial, treatment="arm", control="Control", family="ordinal", seed=1
    )
    log_odds_ratio = np.log(fit.rct.odds_ratio())
    assert log_odds_ratio.mean() == pytest.approx(1.693, abs=0.03)
    assert log_odds_ratio.std() == pytest.approx(0.375, rel=0.05)


def test_the_effect_is_that_of_a_gaussian_fit_of_the_scores(fit):
    half_range = rct.Prior("Normal", mu=0, sigma=np.ptp(patients().score) / 2)
    gaussian = rct.fit("score ~ treat", patients(), priors={"treat": half_range}, seed=1)
    np.testing.assert_allclose(fit.rct.effect(), gaussian.rct.effect())


def test_the_model_as_written_matches_maximum_likelihood():
    frame = patients()
    fit = rct.fit("health ~ treat + x", frame, family="ordinal", seed=1)
    expected = OrderedModel(frame.score, frame[["treat", "x"]], distr="logit").fit(
        method="bfgs", disp=False
    )
    slopes = fit.rct.as_written()["posterior"]["coefficient"].sel(term=["treat", "x"])
    assert slopes.mean(SAMPLE).values == pytest.approx(expected.params[:2].to_numpy(), abs=0.02)
    assert slopes.std(SAMPLE).values == pytest.approx(expected.bse[:2].to_numpy(), rel=0.05)
    assert fit.rct.with_log_likelihood()["log_likelihood"]["outcome"].sum(
        "row"
    ).max() == pytest.approx(expected.llf, abs=0.5)
    assert 0 < fit.rct.share_who_gain(rho=0.8).mean() < 0.5


def test_a_covariate_sharpens_the_marginal_odds_ratio_and_is_not_held_fixed():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"treat": np.arange(2000) % 2, "x": rng.normal(size=1000).repeat(2)})
    frame["score"] = np.searchsorted(
        [-2, 0, 2], 2 * frame.x + frame.treat + rng.logistic(size=2000)
    )
    marginal = OrderedModel(frame.score, frame[["treat"]], distr="logit").fit(
        method="bfgs", disp=False
    )
    log_odds_ratio = np.log(
        rct.fit("score ~ treat + x", frame, family="ordinal", seed=1).rct.odds_ratio()
    )
    assert log_odds_ratio.mean() == pytest.approx(marginal.params["treat"], abs=0.02)
    assert log_odds_ratio.std() < 0.8 * marginal.bse["treat"]


def test_a_yes_or_no_over_three_waves_has_one_odds_ratio_in_both_families():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"id": np.arange(400).repeat(3), "wave": np.tile([1, 2, 3], 400)})
    frame["treat"] = frame.id % 2
    frame["y"] = 1 * (
        rng.logistic(size=1200) < 2 * frame.treat - 1 + 2.5 * rng.normal(size=400)[frame.id]
    )
    of_table = special.logit(frame.groupby("treat").y.mean()).diff()[1]
    binary, ordinal = (
        np.log(
            rct.fit(
                "y ~ treat", frame, unit="id", time="wave", family=family, seed=1
            ).rct.odds_ratio()
        )
        for family in ("bernoulli", "ordinal")
    )
    assert [binary.mean(), ordinal.mean()] == pytest.approx([of_table, of_table], abs=0.02)
    assert ordinal.std() == pytest.approx(binary.std().item(), rel=0.05)


def test_large_sites_keep_the_odds_ratios_of_their_own_tables():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"treat": np.arange(12_000) % 2, "site": np.arange(12_000) // 3000})
    frame["y"] = 1 * (rng.logistic(size=12_000) < frame.treat * (frame.site - 1) - frame.site / 2)
    wanted = special.logit(frame.groupby(["site", "treat"]).y.mean().unstack()).diff(axis=1)[1]
    fit = rct.fit("y ~ treat + (1 + treat | site)", frame, family="ordinal", seed=1)
    assert np.log(fit.rct.odds_ratio(of="sites")).mean(SAMPLE).values == pytest.approx(
        wanted.to_numpy(), abs=0.03
    )


def test_a_new_site_s_odds_ratio_varies_as_the_sites_do_and_follows_a_prior_on_the_effect():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"treat": np.arange(30_000) % 2, "site": np.arange(30_000) // 1000})
    log_ratios = 0.5 + 0.4 * special.ndtri((np.arange(30) + 0.5) / 30)
    frame["y"] = np.searchsorted(
        [-1, 0, 1], frame.treat * log_ratios[frame.site] + rng.logistic(size=30_000)
    )
    fit = rct.fit("y ~ treat + (1 + treat | site)", frame, family="ordinal", seed=1)
    new_site = np.log(fit.rct.odds_ratio(of="new_site"))
    assert [new_site.mean(), new_site.std()] == pytest.approx([0.5, 0.4], abs=0.07)
    sceptic = fit.rct.with_prior(rct.Prior("Normal", mu=0, sigma=0.001))
    assert np.log(sceptic.rct.odds_ratio(of="new_site")).mean() == pytest.approx(0, abs=0.07)


def test_category_effects_are_the_differences_in_shares_though_odds_are_not_proportional(fit):
    frame = patients()
    shares = pd.crosstab(frame.treat, frame.health, normalize="index", dropna=False).to_numpy()
    effects = fit.rct.category_effects()
    assert effects["category"].values.tolist() == LEVELS
    assert effects.mean(SAMPLE).values == pytest.approx(shares[1] - shares[0], abs=0.003)
    assert effects.std(SAMPLE).values == pytest.approx(
        np.sqrt((shares * (1 - shares)).sum(axis=0) / 300), rel=0.06
    )


def test_category_effects_add_up_to_the_effect_in_every_draw_under_any_prior(fit):
    sceptical = fit.rct.with_prior(rct.Prior("Normal", mu=-0.3, sigma=0.05))
    assert sceptical.rct.effect().mean() < -0.1
    effects = sceptical.rct.category_effects()
    np.testing.assert_allclose(effects.sum("category"), 0, atol=1e-6)
    np.testing.assert_allclose(effects.values @ np.arange(1, 6), sceptical.rct.effect(), atol=1e-6)


def test_clusters_widen_the_odds_ratio_and_the_category_effects_to_those_of_their_number():
    villages = patients(60).assign(village=range(60))
    copies = villages.loc[villages.index.repeat(3)]
    once = rct.fit("health ~ treat", villages, family="ordinal", seed=1)
    thrice = rct.fit("health ~ treat", copies, cluster="village", family="ordinal", seed=1)
    np.testing.assert_allclose(
        thrice.rct.category_effects().std(SAMPLE), once.rct.category_effects().std(SAMPLE), 0.12
    )
    prob_above_one = [(one.rct.odds_ratio() > 1).mean().item() for one in (once, thrice)]
    assert prob_above_one[1] == pytest.approx(prob_above_one[0], abs=0.1)


def test_strata_of_unequal_shares_do_not_leak_into_the_odds_ratio():
    rng = np.random.default_rng(0)
    stratum = np.arange(500).repeat(4)
    is_high = stratum % 2
    treat = np.tile(np.arange(4), 500) < np.where(is_high, 3, 1)
    score = np.searchsorted([0, 1, 2], 2 * is_high + rng.logistic(size=2000))
    frame = pd.DataFrame({"score": score, "treat": treat, "stratum": stratum})
    fit = rct.fit("score ~ treat", frame, strata="stratum", family="ordinal", seed=1, chains=2)
    assert fit.rct.as_written()["posterior"]["coefficient"].sel(term="treat").mean() > 0.4
    assert abs(np.log(fit.rct.odds_ratio()).mean()) < 0.2


def test_sites_have_ratios_of_their_own_and_categories_that_add_up():
    frame = patients(900).assign(site=np.arange(900) // 150, treat=np.arange(900) % 3)
    fit = rct.fit(
        "health ~ treat + (1 + treat | site)", frame, control=0, family="ordinal", seed=1, chains=2
    )
    assert fit.rct.odds_ratio(of="sites").dims == ("chain", "draw", "site", "arm")
    assert np.log(fit.rct.odds_ratio(of="new_site")).std() > np.log(fit.rct.odds_ratio()).std()
    scored = np.einsum("cdka,k->cda", fit.rct.category_effects(), np.arange(1, 6))
    np.testing.assert_allclose(scored, fit.rct.effect(), atol=1e-6)
    assert "odds ratio[2]" in fit.rct.summary().index


def test_two_levels_have_the_odds_ratio_of_their_table():
    frame = pd.DataFrame({"treat": [0, 1] * 500, "y": [3, 3] * 200 + [1, 3] * 100 + [1, 1] * 200})
    fit = rct.fit("y ~ treat", frame, family="ordinal", seed=1)
    assert np.log(fit.rct.odds_ratio()).mean() == pytest.approx(
        special.logit(0.6) - special.logit(0.4), abs=0.01
    )


def test_replicated_trials_have_the_levels_and_the_mean_of_the_real_one(fit):
    replicated = fit.isel(draw=slice(50)).rct.with_predictive()["posterior_predictive"]["outcome"]
    assert set(np.unique(replicated)) == {1, 2, 3, 4}
    assert replicated.mean() == pytest.approx(patients().score.mean(), abs=0.02)


def test_a_saved_fit_gives_the_same_answers(fit, tmp_path):
    rct.save(fit, tmp_path / "fit.nc")
    loaded = rct.load(tmp_path / "fit.nc")
    assert loaded.rct.category_effects().equals(fit.rct.category_effects())
    assert "'dire' counts as 1 and 'perfect' as 5" in " ".join(loaded.rct.summary().attrs["notes"])


@pytest.mark.parametrize(
    ("values", "scores"),
    [
        ([0, 2.5, 10, 10], [0, 2.5, 10, 10]),
        (["0", "2", " 10", "10"], [0, 2, 10, 10]),
        (pd.Categorical([0, 5, 10, 10], ordered=True), [0, 5, 10, 10]),
        (pd.Categorical([3, 2, 1, 1], [3, 2, 1], ordered=True), [1, 2, 3, 3]),
        (
            pd.Categorical(["z", "a", None, "m", "a"], ["z", "unused", "m", "a"], ordered=True),
            [1, 4, 3, 4],
        ),
        (
            pd.Categorical(["lo", "hi ", "", "hi", "lo"], ["lo", "", "hi", "hi "], ordered=True),
            [1, 2, 2, 1],
        ),
    ],
)
def test_numbers_are_their_own_scores_and_other_levels_count_from_one(values, scores):
    assert scores_of(values) == scores


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (["good", "poor", "fair", "good"], "nothing gives their order"),
        (pd.Categorical(["good", "poor", "fair", "good"]), "ordered=True"),
        (
            pd.Categorical([1, 2, "refused", 4], ["refused", 1, 2, 4], ordered=True),
            "numbers mixed with the labels",
        ),
        ([2, 2, 2, 2], "constant"),
    ],
)
def test_levels_of_no_known_order_are_refused(values, message):
    with pytest.raises(rct.InputError, match=message):
        scores_of(values)


def test_what_the_family_cannot_honour_is_refused(fit):
    with pytest.raises(LimitError, match="at most 200"):
        scores_of(np.arange(300))
    with pytest.raises(rct.InputError, match="as_written"):
        rct.Model("health ~ treat", patients(), family="ordinal", likelihood="model")
    with pytest.raises(NotApplicableError, match="family='survival'"):
        fit.rct.survival_curves()


def test_waves_take_the_baseline_score_as_a_covariate():
    before = patients(seed=1).assign(wave=0, id=range(600))
    frame = pd.concat([before, patients().assign(wave=1, id=range(600))])
    options = {"unit": "id", "time": "wave", "baseline": 0}
    ordinal = rct.Model("health ~ treat", frame, family="ordinal", **options)._model.spec
    gaussian = rct.Model("score ~ treat", frame, **options)._model.spec
    np.testing.assert_allclose(ordinal.design.value, gaussian.design.value)
