"""The one hierarchy of sites: against closed forms, against the engine, and against the paper.

Data are simulated.
"""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayesrct as rct
from bayesrct.design_based import pooling
from bayesrct.design_based.pooling import GivenSds, pool
from bayesrct.design_based.regression.variance import pool_correlations
from tests.trials import assert_mean, assert_same_posterior, households

SAMPLE = ("chain", "draw")
SITES = "y ~ treat + (1 + treat | site)"
# The posterior SDs of the average effect under Meager's model and priors, which her appendix does
# not print.
HER_SDS = {
    "profit": 7.41,
    "revenues": 11.89,
    "expenditures": 6.35,
    "consumption": 4.81,
    "durables": 3.46,
    "temptation": 1.16,
}


def cells(effects, sd, n=550, seed=0):
    """The arms' means and SDs in each site."""
    rng = np.random.default_rng(seed)
    site, treat = np.divmod(np.arange(2 * len(sd)), 2)
    sd = np.asarray(sd, float)[site]
    y = rng.normal(sd / 2 + treat * np.asarray(effects)[site], sd / np.sqrt(n))
    return pd.DataFrame({"site": site, "treat": treat, "y": y, "n": n, "sd": sd})


def fit_cells(frame, formula=SITES, **options):
    return rct.fit(formula, frame, n="n", sd="sd", seed=1, **options)


def width(draws):
    return draws.quantile([0.025, 0.975], SAMPLE).diff("quantile").squeeze("quantile")


def test_given_the_sds_the_likelihood_and_the_mean_are_those_of_the_multivariate_normal():
    rng = np.random.default_rng(0)
    x, estimate = np.column_stack([np.ones(6), rng.normal(size=6)]), rng.normal(size=6)
    variance, slope_sd = rng.gamma(2, size=(3, 6)), np.array([0.0, 0.5, 30.0])
    found = GivenSds.of(estimate, variance, x, np.column_stack([np.full(3, np.inf), slope_sd]))
    covariances = [
        np.diag(own) + sd**2 * np.outer(x[:, 1], x[:, 1])
        for own, sd in zip(variance, slope_sd, strict=True)
    ]
    under_wide_prior = [
        stats.multivariate_normal(cov=one + 1e6).logpdf(estimate) for one in covariances
    ]
    assert np.diff(found.log_likelihood) == pytest.approx(np.diff(under_wide_prior), abs=1e-4)
    weights = np.array([np.linalg.solve(one, np.ones(6)) for one in covariances])
    assert found.weights == pytest.approx(weights / weights.sum(axis=1, keepdims=True))


@pytest.mark.parametrize("effects", [np.full(7, 0.5), np.geomspace(1, 20, 7) / 5])
def test_the_engine_and_the_quadrature_give_one_posterior(effects):
    frame = cells(effects, np.geomspace(1, 20, 7))
    fit = fit_cells(frame)
    own = fit.rct.own_estimates()
    pooled = pool(own["mean"].to_numpy(), own["sd"].to_numpy() ** 2, frame["sd"].to_numpy()[::2])
    for level, quantile in zip(
        [0.05, 0.5, 0.95], pooled.quantiles(np.array([0.05, 0.5, 0.95])), strict=True
    ):
        assert_mean(fit.rct.effect() < quantile, level)
    rng = np.random.default_rng(0)
    sd = pooled.site_priors(pooled.quantiles(rng.random(20_000)), rng).sd
    assert_mean(fit.rct.site_sd() < np.median(sd), 0.5)


def test_with_a_prior_of_the_user_s_on_the_site_sd_the_model_is_rubin_s():
    fit = fit_cells(cells([0.2, 0.9, 0.4, 3], [1, 2, 3, 20]), priors={"sd(treat|site)": 0.3})
    own = fit.rct.own_estimates()
    precision = 1 / (own["sd"] ** 2 + 0.3**2)
    np.testing.assert_allclose(fit.rct.site_sd(), 0.3)
    assert fit.rct.site_weights().to_numpy() == pytest.approx(
        (precision / precision.sum()).to_numpy(), rel=0.01
    )
    assert_mean(fit.rct.effect(), own["mean"].weighted(precision).mean().item())
    assert fit.rct.effect().std() == pytest.approx(precision.sum().item() ** -0.5, rel=0.05)


def test_one_noisy_site_does_not_widen_the_precise_ones():
    fit = fit_cells(cells([0.5] * 6, [1] * 5 + [50]))
    own = fit.rct.own_estimates()
    assert (width(fit.rct.site_effects()) < own["upper"] - own["lower"]).all()
    assert width(fit.rct.effect()) < 2 * (own["upper"] - own["lower"])[0]


def test_adding_a_constant_to_a_site_s_outcomes_leaves_every_effect_as_it_was():
    data = households()
    formula = "y ~ treat + x + (1 + treat | site)"
    fits = [
        rct.fit(formula, rows, seed=1)
        for rows in (data, data.assign(y=data.y + 1000 * (data.site == 2)))
    ]
    for name in ("effect", "site_effect", "effect_site_sd", "sample_effect"):
        np.testing.assert_allclose(*(fit.posterior[name] for fit in fits), atol=1e-4)


def test_a_site_s_control_mean_goes_against_its_effect_as_their_estimates_do():
    fit = fit_cells(cells([0, 3, 6, 9, 1], [1, 3, 5, 7, 9]))
    draws = [
        fit.rct.site_effects(name).sel(site=2).to_numpy().ravel()
        for name in ("effect", "control_mean")
    ]
    assert np.corrcoef(draws)[0, 1] == pytest.approx(-np.sqrt(0.5), abs=0.04)
    factors = fit.rct.pooling()["conventional"].sel(parameter="control_mean")
    assert ((factors > 0) & (factors < 0.5)).all()


@pytest.mark.parametrize("seed", range(4))
def test_the_weights_reproduce_the_average_and_a_pooling_factor_is_how_far_its_site_moves(seed):
    rng = np.random.default_rng(seed)
    sd = rng.lognormal(0, 1, 8)
    frame = cells(rng.normal(0.1 * sd ** (seed % 2), 0.1), sd, seed=seed).assign(
        price=rng.normal(size=8).repeat(2)
    )
    fit = fit_cells(frame, SITES + " + treat * price" * (seed > 1))
    own = fit.rct.own_estimates()["mean"]
    assert fit.rct.site_weights().sum() == pytest.approx(1)
    assert_mean(fit.rct.effect(), own.dot(fit.rct.site_weights()).item())
    factors = fit.rct.pooling().sel(parameter="effect")
    moved = own + factors["conventional"] * (factors["predicted"] - own)
    for site in range(8):
        assert_mean(fit.rct.site_effects().sel(site=site), moved[site].item())


def test_a_prior_changed_afterwards_gives_the_draws_of_a_fit_under_it():
    frame, prior = (
        cells([0.1, 0.5, 0.2, 0.9], [1, 2, 3, 4]),
        rct.ElicitedPrior([0.5, 0.5], [0, 1], [0.1, 0.2]),
    )
    changed, refit = (
        fit_cells(frame).rct.with_prior(prior),
        fit_cells(frame, priors={"treat": prior}),
    )
    assert changed.posterior.to_dataset().equals(refit.posterior.to_dataset())
    reweighted = fit_cells(frame).rct.compare_priors({"two peaks": prior})
    assert_mean(refit.rct.effect(), reweighted["mean"].sel(prior="two peaks").item())


def test_the_sample_s_effect_counts_each_site_by_its_units_and_their_weights():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(
        {"site": np.repeat([0, 1, 2], [2000, 2000, 4000]), "treat": np.arange(8000) % 2}
    )
    data["y"] = data.treat * np.array([0, 1, 4])[data.site] + rng.normal(size=8000)
    data["weight"] = np.array([6, 1, 0.5])[data.site]
    for weights, truth in ((None, 2.25), ("weight", 0.625)):
        fit = rct.fit(SITES, data, weights=weights, seed=1)
        row = fit.rct.summary().loc["sample effect"]
        assert row["mean"] == pytest.approx(truth, abs=3 * row["ols_se"])
        assert row["sd"] == pytest.approx(row["ols_se"], rel=0.1)
        assert fit.rct.effect(of="sample").mean() == pytest.approx(row["mean"])
    one_site = rct.fit("y ~ treat", data, seed=1)
    np.testing.assert_array_equal(one_site.rct.effect(of="sample"), one_site.rct.effect())
    with pytest.raises(rct.NotApplicableError, match="how many units"):
        rct.meta("estimate ~ 1 + (1|school)", rct.datasets.eight_schools(), seed=1).rct.effect(
            of="sample"
        )


def test_a_site_with_no_control_tells_of_the_difference_between_its_arms():
    rows = [
        (site, arm) for site in range(12) for arm in (["none", "a"] if site < 6 else ["a", "b"])
    ] + [(0, "b")]
    frame = pd.DataFrame(rows, columns=["site", "treat"]).assign(n=2000, sd=1.0)
    frame["y"] = frame.site + frame.treat.map({"none": 0, "a": 1, "b": 3})
    fit = fit_cells(frame, control="none")
    assert fit.rct.effect().mean(SAMPLE).to_numpy() == pytest.approx([1, 3], abs=0.01)
    # The one site that compares b with the control has an error of 0.032.
    assert fit.rct.effect().sel(arm="b").std() < 0.032
    assert fit.rct.site_effects("control_mean").mean(SAMPLE).to_numpy() == pytest.approx(
        np.arange(12), abs=0.03
    )


def test_the_smoking_network_has_the_control_mean_and_odds_ratios_of_its_model_as_written(
    shared_csv,
):
    options = {"treatment": "trt", "control": "no_contact", "family": "binomial", "seed": 1}
    fit = rct.fit("p(xi, ni) ~ trt + (1 + trt | study)", shared_csv("smoking_network"), **options)
    assert fit.posterior["control_mean"].mean() == pytest.approx(0.09, abs=0.01)
    assert np.log(fit.rct.odds_ratio().sel(arm="grp_counseling").median()) == pytest.approx(
        np.log(3.2), abs=0.3
    )


@pytest.mark.parametrize("outcome", HER_SDS)
def test_the_default_is_near_meager_s_posterior_and_widens_no_site(outcome, shared_csv):
    paper = shared_csv("meager_appendix_a", "reference")
    hers = paper[paper.parameter == "effect"].set_index("outcome").loc[outcome]
    fit = rct.fit(f"{outcome} ~ treat + (1 + treat | site)", shared_csv("microcredit"), seed=1)
    assert abs(fit.rct.effect().mean() - hers["mean"]) < 0.6 * HER_SDS[outcome]
    assert width(fit.rct.effect()) < 1.6 * (hers["q97.5"] - hers["q2.5"])
    own = fit.rct.own_estimates()
    assert (width(fit.rct.site_effects()) < 1.2 * (own["upper"] - own["lower"])).all()


def test_compliers_who_are_everyone_are_pooled_as_the_effect_is():
    data = households(8).assign(took=lambda rows: rows.treat)
    fit = rct.fit(SITES, data, takeup="took", seed=1)
    assert_same_posterior(
        np.log(fit.posterior["complier_effect_site_sd"]), np.log(fit.rct.site_sd())
    )
    assert fit.rct.complier_effect().mean() == pytest.approx(
        fit.rct.effect().mean().item(), abs=0.03
    )


# Each constant of the hierarchy, by a design that needs it.


def replicate(sizes, count=150):
    """The average's error and coverage, and the sites' coverage.

    `sizes` draws SDs and effects, with their mean.
    """
    rng = np.random.default_rng(0)
    found = []
    for _ in range(count):
        sd, effects, mean = sizes(rng)
        variance = (sd / 25) ** 2
        estimate = rng.normal(effects, np.sqrt(variance))
        pooled = pool(estimate, variance, sd)
        draws = pooled.quantiles(rng.random(200))
        prior = pooled.site_priors(draws, rng)
        own_share = prior.variance / (prior.variance + variance)
        below = stats.norm.cdf(
            effects,
            prior.centre + own_share * (estimate - prior.centre),
            (own_share * variance) ** 0.5,
        )
        lower, upper = pooled.quantiles(np.array([0.025, 0.975]))
        error = pooled.probability @ pooled.means - mean
        found.append(
            [error**2, lower < mean < upper, np.mean(abs(below.mean(axis=0) - 0.5) < 0.475)]
        )
    squares, average, sites = np.mean(found, axis=0)
    return {"error": np.sqrt(squares), "average": average, "sites": sites}


def in_proportion(rng):
    sd = rng.lognormal(0, 1, 30)
    return sd, sd * rng.normal(0.1, 0.03, 30), 0.1 * np.exp(0.5)


def thousandfold(rng):
    return np.geomspace(1, 1000, 10), rng.normal(1, 0.5, 10), 1.0


@pytest.mark.parametrize(
    ("constant", "without", "figure", "least"),
    [("FEW_SITES", 1e12, "average", 0.85), ("NOISY_SITES_SHARE", 0, "sites", 0.93)],
)
def test_effects_in_proportion_to_the_sds_are_covered_only_with_each_term(
    constant, without, figure, least, monkeypatch
):
    assert replicate(in_proportion)[figure] >= least
    monkeypatch.setattr(pooling, constant, without)
    assert replicate(in_proportion)[figure] < least


def test_without_allowing_for_few_sites_a_handful_of_like_ones_would_give_a_far_wider_average(
    monkeypatch,
):
    def interval():
        pooled = pool(
            np.array([0.1, 0.5, 0.3, 0.2]),
            np.full(4, 0.04),
            outcome_sd=np.array([1, 1.1, 0.9, 1.05]),
        )
        return np.ptp(pooled.quantiles(np.array([0.025, 0.975])))

    allowed = interval()
    monkeypatch.setattr(pooling, "FEW_SITES", 0)
    assert interval() > 1.5 * allowed


def test_allowing_for_unseen_sites_covers_more_of_the_averages_of_effects_in_proportion(
    monkeypatch,
):
    allowed = replicate(in_proportion)["average"]
    monkeypatch.setattr(pooling, "UNSEEN_SITES", 0)
    assert allowed > replicate(in_proportion)["average"] + 0.02


def test_a_wider_prior_on_the_slope_would_let_the_noisiest_sites_move_the_average(monkeypatch):
    error = replicate(thousandfold)["error"]
    by_precision = np.sum(1 / (0.5**2 + (np.geomspace(1, 1000, 10) / 25) ** 2)) ** -0.5
    assert error < 1.35 * by_precision
    monkeypatch.setattr(pooling, "UNEQUAL_SDS", 0)
    assert replicate(thousandfold)["error"] > 1.35 * by_precision


@pytest.mark.parametrize(("between", "units"), [(0.0, 30), (0.3, 30), (0.3, 3000)])
def test_pooled_correlations_are_as_good_as_the_better_of_the_sites_own_and_their_mean(
    between, units
):
    rng = np.random.default_rng(0)
    # The mean of two equal subgroups' estimates and their difference have this correlation.
    log_ratio = rng.normal(0.6, 2 * between, 200)
    truth = np.tanh(log_ratio / 2)
    first, second = rng.chisquare(units / 2, size=(2, 200))
    seen = np.tanh((log_ratio + np.log(second / first)) / 2)
    own = np.where(np.eye(2), 1.0, seen[:, None, None])
    pooled = pool_correlations(own, df=np.full(200, units), excess=np.zeros(200))
    errors = [np.mean((one[..., 0, 1] - truth) ** 2) for one in (pooled, own, own.mean(axis=0))]
    assert errors[0] - min(errors[1:]) < errors[1] / 10
