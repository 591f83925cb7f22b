"""Published and independently computed results, on real trials."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import bayesrct as rct
from bayesrct.distributions.distribution import Distribution

OUTCOMES = ["profit", "revenues", "expenditures", "consumption", "durables", "temptation"]
MEAGER = {
    **dict.fromkeys(["Intercept", "treat"], Distribution("Normal", {"mu": 0, "sigma": 1000})),
    **dict.fromkeys(["sd(1|site)", "sd(treat|site)"], Distribution("HalfCauchy", {"beta": 10})),
    "cor(site)": Distribution("LKJ", {"eta": 3}),
    "sigma": Distribution("Uniform", {"lower": 0, "upper": 1e5}),
}


@pytest.fixture(scope="module")
def microcredit(shared_csv):
    return shared_csv("microcredit")


def assert_converged(fit):
    assert fit.attrs["engine"] in ("quadrature", "collapsed")
    assert fit.attrs["divergences"] == 0
    assert fit.attrs["max_r_hat"] < 1.01
    assert fit.attrs["min_ess_bulk"] > 1000


@pytest.mark.parametrize("outcome", OUTCOMES)
def test_microcredit_matches_meagers_appendix(outcome, microcredit, shared_csv):
    paper = (
        shared_csv("meager_appendix_a", "reference")
        .query("outcome == @outcome")
        .set_index("parameter")
    )
    fit = rct.fit(
        f"{outcome} ~ treat + (1 + treat | site)",
        microcredit,
        priors=MEAGER,
        sigma_by=["site"],
        likelihood="model",
        seed=1,
    )
    assert_converged(fit)
    sites = paper.loc["site_effect"]
    for draws, published in (
        (fit.rct.effect(), paper.loc["effect", "mean"]),
        (fit.rct.new_site(), paper.loc["new_site_effect", "mean"]),
        (fit.rct.site_effects().sel(site=list(sites["site"])), sites["mean"].to_numpy()),
    ):
        assert (
            abs(draws.mean(("chain", "draw")) - published) < 0.15 * draws.std(("chain", "draw"))
        ).all()


@pytest.mark.parametrize("outcome", OUTCOMES)
def test_microcredit_converges_under_default_priors(outcome, microcredit):
    assert_converged(rct.fit(f"{outcome} ~ treat + (1 + treat | site)", microcredit, seed=1))


def test_brazils_posterior_sd_is_near_the_clustered_standard_error(shared_csv):
    schools = shared_csv("brazil_schools")
    fit = rct.fit(
        "outcome.test.score ~ treatment", schools, treatment="treatment", cluster="school", seed=1
    )
    effect = fit.rct.summary().loc["effect"]
    assert (effect["ols"], effect["ols_se"]) == pytest.approx((4.330, 0.580), abs=5e-4)
    assert effect["sd"] == pytest.approx(0.580, rel=0.15)


def test_ghanas_ols_matches_the_published_estimates_and_statsmodels_hc2(shared_csv):
    ghana = shared_csv("ghana").query("not 991 <= strata <= 994")
    summary = rct.fit(
        "profit_final ~ arm + (1|strata)",
        ghana,
        treatment="arm",
        control="none",
        likelihood="model",
        seed=1,
    ).rct.summary()
    ghana = ghana.dropna(subset="profit_final")
    ghana = ghana[ghana.groupby("strata").arm.transform("size") > 1]
    peer = smf.ols("profit_final ~ C(arm, Treatment('none')) + C(strata)", ghana).fit(
        cov_type="HC2"
    )
    np.testing.assert_allclose(summary["ols"].dropna(), [20.45, 34.04], atol=0.005)
    np.testing.assert_allclose(summary["ols_se"].dropna(), peer.bse.iloc[1:3])


def test_moroccos_pairs_of_villages_give_the_published_estimate_as_written_and_one_near_it_by_design(
    shared_csv,
):
    morocco = shared_csv("morocco")
    design = {"cluster": "village", "strata": "pair"}
    written = rct.Model(
        "loans ~ treat", morocco, likelihood="model", **design
    )._model.spec.ols.estimates
    assert written.value[1] == pytest.approx(1145.2, abs=0.05)

    effect = rct.fit("loans ~ treat", morocco, seed=1, **design).rct.summary().loc["effect"]
    peer = smf.ols("loans ~ treat", morocco).fit(
        cov_type="cluster", cov_kwds={"groups": morocco.pair}
    )
    assert effect["ols"] == pytest.approx(peer.params["treat"])
    assert effect["ols_se"] == pytest.approx(peer.bse["treat"], rel=0.01)
    assert effect["sd"] == pytest.approx(peer.bse["treat"], rel=0.15)


def test_two_waves_of_vendors_give_the_interaction_its_clustered_error(shared_csv):
    first = (
        shared_csv("bogota_vendors")
        .query("round2 == 0 and round3 == 0 and miss_b_dayscorab == 0")
        .dropna()
    )
    waves = pd.concat(
        [first.assign(y=first.b_dayscorab, post=0), first.assign(y=first.dayscorab, post=1)]
    )
    fit = rct.fit("y ~ b_treat * post", waves, treatment="b_treat", cluster="b_block", seed=1)
    peer = smf.ols("y ~ b_treat * post", waves).fit(
        cov_type="cluster", cov_kwds={"groups": waves.b_block}
    )
    interaction = fit.rct.summary().loc["b_treat:post"]
    assert interaction["mean"] == pytest.approx(
        peer.params["b_treat:post"], abs=0.1 * interaction["sd"]
    )
    assert interaction["sd"] == pytest.approx(peer.bse["b_treat:post"], rel=0.15)
