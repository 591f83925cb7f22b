import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import bayesrct as rct
from bayesrct.core.errors import InputError, NotApplicableError
from bayesrct.distributions.distribution import Distribution

N, THRESHOLD = 60, 0.4
GRID = np.linspace(-4, 6, 5001)
PRIORS = {
    "normal": rct.ElicitedPrior(1, 0.4, 0.3),
    "skewed": rct.ElicitedPrior(1, 0.1, 0.8, 6),
    "two camps": rct.ElicitedPrior([0.4, 0.6], [-0.1, 1.0], [0.05, 0.1]),
    "conflicting": rct.ElicitedPrior(1, 2.6, 0.15),
    "robust": rct.robust(rct.ElicitedPrior(1, 2.6, 0.15)),
    "student": Distribution("StudentT", {"nu": 3.0, "mu": 1.5, "sigma": 0.1}),
    "uniform": Distribution("Uniform", {"lower": 0.2, "upper": 1.5}),
}
SIMPLE = {
    "Intercept": Distribution("Flat", {}),
    "sigma": Distribution("HalfNormal", {"sigma": 3.0}),
}


@pytest.fixture(scope="module")
def trial():
    treat = np.arange(N) % 2
    return pd.DataFrame(
        {"treat": treat, "y": 0.5 * treat + np.random.default_rng(0).standard_normal(N)}
    )


def fit_under(trial, prior=None):
    priors = SIMPLE | ({"treat": prior} if prior else {})
    return rct.fit("y ~ treat", trial, sigma_by=[], priors=priors, likelihood="model", seed=1)


@pytest.fixture(scope="module")
def fit(trial):
    return fit_under(trial)


def prior_density(name, x):
    prior = PRIORS[name]
    if name in ("student", "uniform"):
        return (stats.t(3, 1.5, 0.1) if name == "student" else stats.uniform(0.2, 1.3)).pdf(x)
    return stats.skewnorm.pdf(x[:, None], prior.alpha, prior.mu, prior.sigma) @ prior.w


@pytest.fixture(scope="module")
def exact(trial):
    """Each prior's posterior and evidence, on a grid of the effect and the residual SD."""
    y, treat = trial["y"].to_numpy(), trial["treat"].to_numpy()
    squares, sigma = N * np.var(y - GRID[:, None] * treat, axis=1), np.linspace(0.4, 6, 600)
    likelihood = np.exp(
        special.logsumexp(
            -squares[:, None] / 2 / sigma**2 - (N - 1) * np.log(sigma) - sigma**2 / 18, 1
        )
    )
    rows = {}
    for name in PRIORS:
        mass = likelihood * prior_density(name, GRID)
        share = mass / mass.sum()
        below, mean = np.cumsum(share) - share / 2, share @ GRID
        ends = np.interp([0.025, 0.975], below, GRID)
        passes = 1 - np.interp(THRESHOLD, GRID, below)
        rows[name] = (mean, np.sqrt(share @ (GRID - mean) ** 2), *ends, passes, mass.sum())
    table = pd.DataFrame(rows, index=["mean", "sd", "lower", "upper", "prob_exceeds", "evidence"]).T
    return table.assign(log_bayes_factor=np.log(table["evidence"] / table["evidence"].max()))


def assert_exact(found, exact):
    """Within about four Monte Carlo errors of 4,000 draws, or of 1,000 for the prior
    that only NUTS can sample.
    """
    slack = np.where(exact.index == "uniform", 2, 1)
    for name, sds in (("mean", 0.07), ("sd", 0.07), ("lower", 0.2), ("upper", 0.2)):
        assert (abs(found[name] - exact[name]) < sds * slack * exact["sd"]).all(), (
            name,
            found,
            exact,
        )
    assert (abs(found["prob_exceeds"] - exact["prob_exceeds"]) < 0.03 * slack).all()


def from_draws(fits):
    rows = {}
    for name, fit in fits.items():
        draws = fit.rct.effect().to_numpy()
        rows[name] = (
            draws.mean(),
            draws.std(),
            *np.quantile(draws, [0.025, 0.975]),
            np.mean(draws > THRESHOLD),
        )
    return pd.DataFrame(rows, index=["mean", "sd", "lower", "upper", "prob_exceeds"]).T


def test_a_direct_fit_matches_quadrature(trial, exact):
    assert_exact(
        from_draws({name: fit_under(trial, prior) for name, prior in PRIORS.items()}), exact
    )


def test_with_prior_matches_quadrature_even_from_a_prior_far_away(trial, exact):
    first = fit_under(trial, PRIORS["conflicting"])
    assert_exact(
        from_draws({name: first.rct.with_prior(prior) for name, prior in PRIORS.items()}), exact
    )


@pytest.mark.parametrize("first", [None, "normal", "conflicting", "uniform"])
@pytest.mark.parametrize("likelihood_kept", [True, False])
def test_compare_priors_matches_quadrature_whatever_the_first_prior(
    trial, exact, first, likelihood_kept
):
    fit = fit_under(trial, PRIORS.get(first))
    if not likelihood_kept:
        fit = fit.drop_nodes("effect_likelihood", errors="ignore")
    found = fit.rct.compare_priors(PRIORS, THRESHOLD).to_dataframe()
    assert_exact(found, exact)
    error = abs(np.log(found["bayes_factor"]) - exact["log_bayes_factor"])
    # A bridge to a far prior may rest on as few as 40 shared draws.
    assert error.drop("conflicting").max() < 0.12
    assert error["conflicting"] < 0.4


@pytest.mark.parametrize("likelihood_kept", [True, False])
def test_bayes_factors_between_priors_that_are_all_in_conflict_are_bridged(
    trial, fit, exact, likelihood_kept
):
    first = fit if likelihood_kept else fit.drop_nodes("effect_likelihood")
    found = first.rct.compare_priors({name: PRIORS[name] for name in ("student", "conflicting")})
    expected = exact["log_bayes_factor"]["conflicting"] - exact["log_bayes_factor"]["student"]
    assert np.log(found["bayes_factor"].sel(prior="conflicting")) == pytest.approx(
        expected, abs=0.4
    )


def test_one_fit_serves_every_prior_but_one_far_from_the_data(fit):
    again = fit.rct.compare_priors(PRIORS)["sampled_again"].to_series()
    assert list(again.index[again]) == ["conflicting"]


def test_with_a_known_sd_every_figure_has_its_conjugate_form(trial):
    fit = rct.fit(
        "y ~ treat", trial, sigma_by=[], priors=SIMPLE | {"sigma": 1.0}, likelihood="model", seed=1
    )
    means, se = trial.groupby("treat")["y"].mean(), 2 / np.sqrt(N)
    estimate, mu, sd = means[1] - means[0], np.array([0.3, -1.0]), np.array([0.2, 0.4])
    priors = {"near": rct.ElicitedPrior(1, mu[0], sd[0]), "far": rct.ElicitedPrior(1, mu[1], sd[1])}
    found = fit.rct.compare_priors(priors, [0, 0.9])
    spread = np.hypot(sd, se)
    posterior = stats.norm((mu * se**2 + estimate * sd**2) / spread**2, sd * se / spread)
    evidence = stats.norm.pdf(estimate, mu, spread)
    np.testing.assert_allclose(found["prob_exceeds"].T, posterior.sf([[0], [0.9]]), rtol=0.02)
    np.testing.assert_allclose(found["shift"], posterior.median() - mu, atol=1e-4)
    np.testing.assert_allclose(found["bayes_factor"], evidence / evidence.max(), rtol=1e-6)
    np.testing.assert_allclose(
        found["conflict_p"], 2 * stats.norm.sf(abs(estimate - mu) / spread), rtol=0.01
    )
    np.testing.assert_allclose(found["extra_participants"], 4 / sd**2, rtol=0.01)


def test_the_frequentist_test_is_of_the_priors_median(trial, fit):
    treated, control = (trial["y"][trial["treat"] == arm] for arm in (1, 0))
    median = stats.skewnorm.median(6, 0.1, 0.8)
    found = fit.rct.compare_priors({"skewed": PRIORS["skewed"]})
    assert found["p_value"].item() == pytest.approx(
        stats.ttest_ind(treated - median, control).pvalue
    )


def test_a_result_between_two_camps_is_a_conflict(fit):
    centre = float(fit.rct.effect().mean())
    camps = rct.ElicitedPrior([1, 1], [centre - 1, centre + 1], 0.1)
    assert fit.rct.compare_priors({"camps": camps})["conflict_p"].item() < 0.005


def test_the_summary_reports_a_conflict_with_its_numbers(fit):
    assert not any(
        "conflict" in note
        for note in fit.rct.with_prior(PRIORS["normal"]).rct.summary().attrs["notes"]
    )
    notes = fit.rct.with_prior(PRIORS["conflicting"]).rct.summary().attrs["notes"]
    assert any("conflict" in note and "2.31 to 2.89" in note for note in notes)


def test_no_prior_means_the_default_one(fit):
    back = fit.rct.with_prior(PRIORS["conflicting"]).rct.with_prior(None)
    np.testing.assert_array_equal(back.rct.effect(), fit.rct.effect())


def test_several_arms_change_together_or_one_at_a_time():
    arm = np.resize(["none", "cash", "goods"], 150)
    data = pd.DataFrame(
        {"treat": arm, "y": 0.6 * (arm == "cash") + np.random.default_rng(1).standard_normal(150)}
    )
    fit = rct.fit("y ~ treat", data, control="none", seed=1)
    priors = {name: PRIORS[name] for name in ("normal", "two camps")}
    together, alone = fit.rct.compare_priors(priors), fit.rct.compare_priors(priors, arm="goods")
    for name, prior in priors.items():
        both, one = (
            fit.rct.with_prior(prior).rct.effect(),
            fit.rct.with_prior(prior, arm="goods").rct.effect(),
        )
        np.testing.assert_allclose(
            together["mean"].sel(prior=name), both.mean(("chain", "draw")), atol=0.03
        )
        assert alone["mean"].sel(prior=name) == pytest.approx(
            one.sel(arm="goods").mean().item(), abs=0.03
        )
    with pytest.raises(InputError, match="'cash', 'goods'"):
        fit.rct.compare_priors(priors, arm="none")


def test_with_sites_reweighting_agrees_with_sampling_again():
    rng, site, treat = np.random.default_rng(2), np.repeat(np.arange(4), 200), np.arange(800) % 2
    data = pd.DataFrame(
        {"site": site, "treat": treat, "y": rng.normal(treat * rng.normal(0.5, 0.2, 4)[site])}
    )
    fit = rct.fit(
        "y ~ treat + (1 + treat | site)", data, priors={"treat": PRIORS["conflicting"]}, seed=1
    )
    priors = {name: PRIORS[name] for name in ("skewed", "two camps", "robust")}
    found = fit.rct.compare_priors(priors, THRESHOLD).to_dataframe()
    direct = from_draws({name: fit.rct.with_prior(prior) for name, prior in priors.items()})
    assert (abs(found["mean"] - direct["mean"]) < 0.1 * direct["sd"]).all()
    np.testing.assert_allclose(found["prob_exceeds"], direct["prob_exceeds"], atol=0.04)


def test_one_reported_estimate_gets_the_conjugate_update():
    study = pd.DataFrame({"study": ["a"], "estimate": [0.0], "se": [0.4]})
    found = rct.meta("estimate ~ 1 + (1|study)", study, seed=1).rct.compare_priors(
        {"normal": PRIORS["normal"]}
    )
    assert (found["mean"].item(), found["sd"].item()) == pytest.approx((0.4 * 0.16 / 0.25, 0.24))
    assert np.isnan(found["extra_participants"].item())


def test_what_is_no_set_of_proper_priors_is_refused(fit):
    with pytest.raises(InputError, match="dict by name"):
        fit.rct.compare_priors(PRIORS["normal"])
    with pytest.raises(InputError, match="pick one"):
        fit.rct.with_prior(PRIORS)
    with pytest.raises(NotApplicableError, match="proper prior"):
        fit.rct.compare_priors({"flat": Distribution("Flat", {})})


@pytest.mark.filterwarnings("error")
def test_a_spiked_prior_brings_no_warning_about_quantiles_that_the_user_never_gave():
    prior = rct.Prior("Gamma", alpha=0.3, beta=1)
    applicants = rct.datasets.bosnia_applicants()
    fit = rct.fit("business ~ treat", applicants, priors={"treat": prior}, seed=1)
    assert fit.rct.summary().loc["effect", "lower"] >= 0
