"""Fits of binary, count and hurdle outcomes."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import bayesrct as rct
from bayesrct.core.errors import NotApplicableError
from tests.trials import assert_mean, assert_moments, firms

FAMILIES = {
    "bernoulli": "any",
    "poisson": "count",
    "negativebinomial": "count",
    "hurdle_lognormal": "value",
}
TWO_PEAKS = rct.ElicitedPrior([0.5, 0.5], [-0.05, 0.45], [0.03, 0.05])
AS_WRITTEN = {"likelihood": "model"}
WIDE = rct.Prior("Normal", mu=0.6, sigma=0.5)


def two_arms(control, treated, size=20):
    outcome = np.r_[np.arange(size) < control, np.arange(size) < treated]
    return pd.DataFrame({"y": outcome, "treat": np.repeat([0, 1], size)})


def quadrature(prior, control, treated, size=20):
    """Effects, control probabilities and their posterior weights, which sum to the evidence."""
    effect = (np.arange(1000)[:, None] + 0.5) / 500 - 1
    base = np.maximum(0, -effect) + (1 - np.abs(effect)) * (np.arange(400) + 0.5) / 400
    likelihood = stats.binom.pmf(control, size, base) * stats.binom.pmf(
        treated, size, base + effect
    )
    return effect + 0 * base, base, likelihood * prior.pdf(effect) / prior.pdf(effect).sum()


@pytest.fixture(scope="module")
def binary():
    return rct.fit(
        "y ~ treat",
        two_arms(6, 10),
        family="bernoulli",
        priors={"treat": TWO_PEAKS},
        seed=1,
        **AS_WRITTEN,
    )


@pytest.fixture(scope="module")
def fits():
    """200 firms in 50 strata.

    Treatment draws firms in, and lowers the value of those that are in.
    """
    frame, rng = firms(200), np.random.default_rng(1)
    level = 0.5 * frame.x + 0.4 * rng.normal(size=50)[frame.strata]
    frame["any"] = rng.random(200) < special.expit(level - 0.7 + 1.6 * frame.treat)
    frame["count"] = rng.poisson(
        np.exp(1.5 + level + 0.3 * frame.treat) * rng.gamma(1.5, 1 / 1.5, 200)
    )
    frame["value"] = frame["any"] * rng.lognormal(9 + level - frame.treat, 0.8)
    return {
        family: rct.fit(
            f"{name} ~ treat + x + (1|strata)", frame, family=family, seed=1, **AS_WRITTEN
        )
        for family, name in FAMILIES.items()
    }


def test_the_two_arm_binary_posterior_matches_quadrature_under_two_peaks(binary):
    effect, base, weight = quadrature(TWO_PEAKS, 6, 10)
    assert_moments(binary.rct.effect(), effect, weight)
    assert_moments(binary["posterior"]["control_mean"], base, weight)
    assert_mean(binary.rct.effect() > 0.2, weight[effect > 0.2].sum() / weight.sum())
    assert_moments(np.log(binary.rct.risk_ratio()), np.log1p(effect / base), weight)
    assert_moments(
        np.log(binary.rct.odds_ratio()), special.logit(base + effect) - special.logit(base), weight
    )


def test_complete_separation_gives_the_proper_posterior():
    fit = rct.fit("y ~ treat", two_arms(0, 20), family="bernoulli", seed=1, **AS_WRITTEN)
    effect, _, weight = quadrature(stats.norm(0, 0.5), 0, 20)
    assert fit.attrs["divergences"] == 0
    assert_moments(fit.rct.effect(), effect, weight)


def test_other_priors_match_quadrature_and_their_impossible_mass_is_reported(binary):
    refit, law = binary.rct.with_prior(WIDE), stats.norm(0.6, 0.5)
    effect, _, weight = quadrature(law, 6, 10)
    assert_moments(refit.rct.effect(), effect, weight)
    assert refit.rct.impossible_mass() == pytest.approx(law.sf(1) + law.cdf(-1))
    assert "21.3% of the prior on treat is on impossible effects" in " ".join(
        refit.rct.summary().attrs["notes"]
    )
    table = refit.rct.compare_priors(
        {"wide": WIDE, "peaks": TWO_PEAKS, "default": None}, threshold=0.2
    )
    weights = [quadrature(prior, 6, 10)[2] for prior in (law, TWO_PEAKS, stats.norm(0, 0.5))]
    evidence = np.array([one.sum() for one in weights])
    assert table["bayes_factor"].to_numpy() == pytest.approx(evidence / evidence.max(), rel=0.1)
    wanted = [one[effect > 0.2].sum() / one.sum() for one in weights]
    assert table["prob_exceeds"].to_numpy() == pytest.approx(wanted, abs=0.04)


@pytest.mark.parametrize("family", FAMILIES)
def test_each_family_converges_on_200_firms_in_50_strata(fits, family):
    row = fits[family].rct.summary().loc["effect"]
    assert (row["divergences"], row["r_hat"] < 1.01, row["ess_bulk"] > 400) == (0, True, True)
    assert abs(row["mean"] - row["ols"]) < 1.5 * row["ols_se"]


def test_a_hurdle_s_margins_sum_to_the_effect_with_opposite_signs_and_survive_saving(
    fits, tmp_path
):
    rct.save(fits["hurdle_lognormal"], tmp_path / "fit.nc")
    fit = rct.load(tmp_path / "fit.nc")
    margins = fit.rct.margins()
    np.testing.assert_allclose(
        margins["extensive"] + margins["intensive"], fit.rct.effect(), atol=1e-6
    )
    assert (margins["extensive"] > 0).mean() > 0.95
    assert (margins["intensive"] < 0).mean() > 0.95
    # The extensive margin is the Bernoulli model of the same firms.
    assert_mean(margins["chance"] - fits["bernoulli"].rct.effect(), 0)
    quantiles = fit.isel(draw=slice(100)).rct.quantile_effects([0.05, 0.5, 0.97], shape="lognormal")
    assert np.sign(quantiles.median(["chain", "draw"])).to_numpy().tolist() == [0, 1, -1]


def test_checks_and_cross_validation_tell_overdispersed_counts_from_poisson_ones(fits):
    counts = {name: fits[name].isel(draw=slice(250)) for name in ("poisson", "negativebinomial")}
    flagged = [
        "OVERDISPERSED" in " ".join(fit.rct.summary().attrs["notes"]) for fit in counts.values()
    ]
    assert flagged == [True, False]
    zeros = [
        fit.rct.predictive_check().loc["share of zeros", "p_value"].min() for fit in counts.values()
    ]
    assert zeros[0] < 0.025 < zeros[1]
    with pytest.warns(UserWarning, match="Pareto"):
        assert rct.compare_fits(counts).index[0] == "negativebinomial"


def test_a_density_is_not_compared_with_a_probability_mass(fits, binary):
    gaussian = rct.fit("y ~ treat", two_arms(6, 10), seed=1)
    with pytest.raises(
        NotApplicableError, match="is a density, and that of 'logit' is a probability mass"
    ):
        rct.compare_fits({"linear": gaussian, "logit": binary})
    with pytest.raises(rct.InputError, match="not of the same outcome"):
        rct.compare_fits({"one": fits["bernoulli"], "other": binary})


def test_a_gaussian_fit_has_its_pointwise_likelihood_and_replications_on_request():
    frame = firms()
    fit = rct.fit("y ~ treat", frame, seed=1, **AS_WRITTEN)
    posterior, full = fit["posterior"], fit.rct.with_log_likelihood().rct.with_predictive()
    mean = posterior["control_mean"].to_numpy()[..., None] + fit.rct.effect().to_numpy()[
        ..., None
    ] * [*frame.treat]
    sigma = posterior["sigma"].to_numpy()[..., frame.treat]
    np.testing.assert_allclose(
        full["log_likelihood"]["outcome"], stats.norm.logpdf(frame.y, mean, sigma)
    )
    assert (
        stats.kstest(
            ((full["posterior_predictive"]["outcome"].to_numpy() - mean) / sigma).ravel(), "norm"
        )[0]
        < 0.005
    )
    assert "log_likelihood" not in fit.children


@pytest.mark.parametrize(
    ("family", "ask", "message"),
    [
        ("poisson", lambda fit: fit.odds_ratio(), "use rate_ratio"),
        ("bernoulli", lambda fit: fit.rate_ratio(), "use risk_ratio"),
        ("bernoulli", lambda fit: fit.margins(), "hurdle_lognormal"),
        (
            "negativebinomial",
            lambda fit: fit.quantile_effects(shape="lognormal"),
            "hurdle_lognormal",
        ),
        ("hurdle_lognormal", lambda fit: fit.individual_effects(0.5), "model as written"),
        ("bernoulli", lambda fit: fit.risk_ratio(of="sites"), "no sites"),
    ],
)
def test_a_question_that_can_t_apply_says_why(fits, family, ask, message):
    with pytest.raises(NotApplicableError, match=message):
        ask(fits[family].rct)


@pytest.mark.parametrize("empty", [0, 1])
def test_a_hurdle_s_arm_of_zeros_does_not_get_the_other_arm_s_mean_as_its_prior(empty):
    frame = firms(200).assign(y=lambda rows: np.exp(rows.x))

    def prior_mean(data):
        model = rct.Model("y ~ treat", data, family="hurdle_lognormal", likelihood="model")
        return 1 / model._model.prior("Intercept").args["lam"]

    means = frame.groupby("treat").y.mean()
    assert prior_mean(frame) == pytest.approx(means.max())
    assert prior_mean(frame.assign(y=frame.y * (frame.treat != empty))) < means[1 - empty] / 20


def test_a_hurdle_s_arm_of_zeros_keeps_its_whole_prior_on_sigma():
    frame = firms(200).assign(y=lambda rows: rows.treat * (rows.x > 0) * np.exp(3 * rows.x))
    # A sixth of this lies where exp(sigma^2 / 2) overflows.
    priors = {"sigma": rct.Prior("LogNormal", mu=2.6, sigma=1)}
    fit = rct.fit(
        "y ~ treat",
        frame,
        family="hurdle_lognormal",
        priors=priors,
        draws=2000,
        seed=1,
        **AS_WRITTEN,
    )
    grid = np.linspace(-4, 9, 500)
    assert_moments(np.log(fit.posterior["sigma"][..., 0]), grid, stats.norm.pdf(grid, 2.6))
    assert not fit.sample_stats["diverging"].any()
    assert np.isfinite(fit.rct.effect()).all()


@pytest.mark.parametrize("outcome", ["p(events, n)", "cbind(events, n - events)"])
def test_binomial_counts_give_the_posterior_of_their_trials_one_by_one(outcome, tmp_path):
    counts = pd.DataFrame(
        {"events": [2, 4, 10, 0, None], "n": [5, 15, 20, 0, 7], "treat": [0, 0, 1, 1, 1]}
    )
    priors = {"treat": TWO_PEAKS}
    fit = rct.fit(
        f"{outcome} ~ treat", counts, family="binomial", priors=priors, seed=1, **AS_WRITTEN
    )
    rct.save(fit, tmp_path / "fit.nc")
    fit = rct.load(tmp_path / "fit.nc")
    effect, base, weight = quadrature(TWO_PEAKS, 6, 10)
    assert_moments(fit.rct.effect(), effect, weight)
    assert_moments(np.log(fit.rct.risk_ratio()), np.log1p(effect / base), weight)
    assert fit.rct.summary().loc["effect", "ols"] == pytest.approx(0.2)
    control = fit["posterior"]["control_mean"].to_numpy()
    found = fit.rct.with_log_likelihood()["log_likelihood"]["outcome"]
    np.testing.assert_allclose(found[..., 1], stats.binom.logpmf(4, 15, control))


def test_binomial_rows_that_vary_more_than_their_trials_allow_are_reported():
    rng = np.random.default_rng(0)
    frame = firms().assign(
        even=rng.binomial(20, 0.5, 120), uneven=rng.binomial(20, rng.beta(2, 2, 120)), n=20
    )
    flagged = []
    for events in ("even", "uneven"):
        fit = rct.fit(f"p({events}, n) ~ treat", frame, family="binomial", seed=1, **AS_WRITTEN)
        flagged.append("OVERDISPERSED" in " ".join(fit.rct.summary().attrs["notes"]))
    assert flagged == [False, True]
    assert (fit.rct.predictive_check().loc["sd", "p_value"] < 0.001).all()


def test_with_an_offset_each_arm_s_mean_is_its_rate_times_the_trial_s_mean_exposure():
    frame = pd.DataFrame(
        {"y": [3, 9, 4, 20, 31, 2], "days": [1, 4, 2, 5, 9, 1], "treat": [0, 0, 0, 1, 1, 1]}
    )
    # These give the arms' means independent exponential priors of mean 10, so each posterior is a
    # gamma.
    priors = {
        "treat": rct.Prior("Laplace", mu=0, b=10),
        "Intercept": rct.Prior("Exponential", lam=2 / 10),
    }
    fit = rct.fit(
        "y ~ treat + offset(log(days))",
        frame,
        family="poisson",
        priors=priors,
        seed=1,
        **AS_WRITTEN,
    )
    totals = frame.groupby("treat").sum()
    rates = totals.days / frame.days.mean() + 1 / 10
    control = fit["posterior"]["control_mean"]
    grid = np.linspace(0, 40, 2000)
    for arm, draws in enumerate([control, control + fit.rct.effect()]):
        assert_moments(draws, grid, stats.gamma.pdf(grid, totals.y[arm] + 1, scale=1 / rates[arm]))


def test_a_hurdle_of_profits_and_losses_recovers_the_effect_and_survives_saving(tmp_path):
    rng = np.random.default_rng(0)
    frame = firms(4000)
    side = rng.choice([-1, 0, 1], 4000, p=[0.3, 0.3, 0.4])
    # Treatment raises the gains by half, and leaves the losses, which make the control mean
    # negative.
    frame["y"] = side * rng.lognormal(np.where(side > 0, np.log1p(frame.treat / 2), 1), 0.5)
    rct.save(
        rct.fit("y ~ treat", frame, family="hurdle_lognormal", seed=1, **AS_WRITTEN),
        tmp_path / "fit.nc",
    )
    fit = rct.load(tmp_path / "fit.nc")
    table = fit.rct.summary()
    assert abs(table.loc["loss(sigma[0])", "mean"] - 0.5) < 3 * table.loc["loss(sigma[0])", "sd"]
    truth = pd.Series({"effect": 0.2, "control mean": 0.4 - 0.3 * np.e}) * np.exp(0.125)
    assert ((table.loc[truth.index, "mean"] - truth).abs() < 3 * table.loc[truth.index, "sd"]).all()
    margins = fit.rct.margins()
    np.testing.assert_allclose(
        margins["extensive"] + margins["intensive"], fit.rct.effect(), atol=1e-9
    )
    quantiles = fit.rct.quantile_effects([0.1, 0.45, 0.8], shape="lognormal")
    assert abs(quantiles[..., 0].mean()) < 3 * quantiles[..., 0].std()
    assert (quantiles[..., 1] == 0).all()
    assert abs(quantiles[..., 2].mean() - 0.5) < 3 * quantiles[..., 2].std()
    with pytest.raises(NotApplicableError, match="may be negative"):
        fit.rct.rate_ratio()
