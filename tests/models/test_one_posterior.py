"""A default fit is one posterior, in which slopes and their priors act on the effect.

Data are simulated.
"""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy import special

import bayesrct as rct
from bayesrct.posterior import as_written
from tests.trials import assert_mean, assert_same_posterior, firms, households


def imbalanced(n=400, seed=0):
    """An effect of 2, with two covariates that predict the outcome and differ between the arms."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {"treat": np.arange(n) % 2, "village": np.arange(n) // 10 * 2 + np.arange(n) % 2}
    )
    frame[["a", "b"]] = rng.normal(size=(n, 2)) + np.outer(frame.treat, [0.8, 0.2])
    return frame.assign(y=2 * frame.treat + frame.a + 0.5 * frame.b + rng.normal(size=n))


def slope(fit, term):
    return fit.posterior["coefficient"].sel(term=term)


def test_a_default_fit_samples_no_model_of_the_rows_until_it_is_asked_about_them(monkeypatch):
    fitted = []
    monkeypatch.setattr(
        as_written, "sample", lambda *args, own=as_written.sample: fitted.append(args) or own(*args)
    )
    fit = rct.fit("y ~ treat + x + (1|strata)", firms(seed=7), seed=1)
    assert "as written" not in str(fit.rct.summary())
    assert not fitted
    assert "model as written" in fit.rct.predictive_check().attrs["notes"][0]
    fit.rct.with_log_likelihood()
    assert len(fitted) == 1


@pytest.mark.parametrize("cluster", [None, "village"])
def test_slopes_have_their_robust_errors_and_their_correlation_with_the_effect(cluster):
    data = imbalanced()
    fit = rct.fit("y ~ treat + a + b", data, cluster=cluster, seed=1)
    errors = (
        {"cov_type": "cluster", "cov_kwds": {"groups": data.village}}
        if cluster
        else {"cov_type": "HC2"}
    )
    ols = smf.ols("y ~ treat + a + b", data).fit(**errors)
    assert_mean(slope(fit, "a"), ols.params["a"])
    assert slope(fit, "a").std() == pytest.approx(ols.bse["a"], rel=0.08)
    plain = smf.ols("y ~ treat + a + b", data).fit().cov_params()
    expected = plain.loc["a", "treat"] / np.sqrt(plain.loc["a", "a"] * plain.loc["treat", "treat"])
    assert expected < -0.3
    assert np.corrcoef(slope(fit, "a").values.ravel(), fit.rct.effect().values.ravel())[
        0, 1
    ] == pytest.approx(expected, abs=0.07)


@pytest.mark.parametrize("cluster", [None, "village"])
def test_a_tight_ridge_gives_the_unadjusted_effect_and_a_loose_one_the_adjusted(cluster):
    data = imbalanced().assign(a=lambda d: d.a - 0.6 * d.treat, y=lambda d: d.y - 0.6 * d.treat)
    for scale, terms in ((0.001, "treat"), (10, "treat + a + b")):
        found = rct.fit(
            f"y ~ treat + ridge(a, b, scale={scale})", data, cluster=cluster, seed=1
        ).rct.effect()
        ols = rct.fit(f"y ~ {terms}", data, cluster=cluster, seed=1).rct.summary().loc["effect"]
        assert found.mean() == pytest.approx(ols["ols"], abs=0.15 * ols["ols_se"])
        assert found.std() == pytest.approx(ols["ols_se"], rel=0.1)


def test_a_ridge_of_many_covariates_gives_the_posterior_of_the_model_as_written():
    rng = np.random.default_rng(0)
    x = pd.DataFrame(rng.normal(size=(200, 120))).add_prefix("x")
    data = x.assign(treat=np.arange(200) % 2)
    data["y"] = data.treat + x @ rng.normal(0, 0.1, 120) + rng.normal(size=200)
    fit = rct.fit(f"y ~ treat + ridge({', '.join(x)})", data, sigma_by=[], seed=1)
    written = fit.rct.as_written()
    for draws, expected in (
        (fit.rct.effect(), written.rct.effect()),
        (fit.posterior["sd"], written.posterior["sd"]),
    ):
        assert draws.mean() == pytest.approx(
            expected.mean().item(), abs=0.25 * expected.std().item()
        )
        assert draws.std() == pytest.approx(expected.std().item(), rel=0.2)


@pytest.mark.parametrize("sites", ["", " + (1 + treat | site)"])
def test_a_slope_that_is_fixed_is_taken_out_of_the_outcome(sites):
    data = imbalanced(1200).assign(site=np.arange(1200) // 300)
    fixed = rct.fit(f"y ~ treat + a{sites}", data, priors={"a": 0.7}, seed=1).rct.effect(
        of="sample"
    )
    taken_out = rct.fit(
        f"y ~ treat{sites}", data.assign(y=data.y - 0.7 * data.a), seed=2
    ).rct.effect(of="sample")
    assert fixed.mean() == pytest.approx(taken_out.mean().item(), abs=0.15 * taken_out.std().item())
    assert fixed.std() == pytest.approx(taken_out.std().item(), rel=0.1)


def test_with_a_link_a_prior_on_a_slope_is_on_its_scale_and_the_slope_is_in_outcome_units():
    rng = np.random.default_rng(0)
    data = imbalanced(4000)
    data["y"] = rng.random(4000) < special.expit(0.3 * data.a - 1)
    free = rct.fit("y ~ treat + a", data, family="bernoulli", seed=1)
    assert_mean(slope(free, "a"), smf.ols("I(1 * y) ~ treat + a", data).fit().params["a"])
    fixed = rct.fit("y ~ treat + a", data, family="bernoulli", priors={"a": 0.1}, seed=1)
    assert slope(fixed, "a").mean() == pytest.approx(0.1 * data.y.mean() * (1 - data.y.mean()))
    assert fixed.rct.effect().mean() > free.rct.effect().mean() + free.rct.effect().std()


def test_a_covariate_of_the_strata_has_its_slope_between_them():
    data = households(10).assign(y=lambda rows: 2 * rows.price + rows.treat + np.sin(rows.index))
    fit = rct.fit("y ~ treat + price", data, strata="site", seed=1)
    assert slope(fit, "price").mean() == pytest.approx(2, abs=0.05)
    assert slope(fit, "price").std() < 0.05


def test_checks_of_the_rows_score_the_user_s_priors():
    data = imbalanced()
    fits = {
        value: rct.fit("y ~ treat + a", data, priors={"treat": value}, seed=1) for value in (0, -50)
    }
    ranking = rct.compare_fits({"free": rct.fit("y ~ treat + a", data, seed=1), **fits})
    assert list(ranking.index) == ["free", 0, -50]
    assert ranking["elpd"].diff().iloc[1] < -30
    assert "model as written" in ranking.attrs["notes"][0]
    assert (abs(fits[-50].rct.predictive_check().loc["mean", "p_value"] - 0.5) > 0.49).any()


def test_the_model_as_written_is_the_fit_of_that_likelihood():
    options = {"priors": {"treat": rct.Prior("Normal", mu=0, sigma=0.2), "sigma": 1}}
    written = rct.fit("y ~ treat + x + (1|strata)", firms(), seed=1, **options).rct.as_written()
    fit = rct.fit("y ~ treat + x + (1|strata)", firms(), likelihood="model", seed=2, **options)
    assert_same_posterior(written.rct.effect(), fit.rct.effect())


@pytest.mark.parametrize("family", ["gaussian", "bernoulli"])
def test_the_default_prior_of_an_effect_on_a_yes_or_no_lies_between_minus_one_and_one(family):
    data = firms().assign(y=lambda rows: 1 * (rows.y > 1))
    prior = rct.Model("y ~ treat", data, family=family).priors.loc["treat", "prior"]
    assert prior == "Normal(mu=0, sigma=0.5)"


@pytest.mark.parametrize(
    ("cluster", "reason"), [(None, "the rarer outcome"), ("village", "a few clusters")]
)
def test_a_widened_error_of_a_yes_or_no_is_not_put_down_to_large_outcomes(cluster, reason):
    data = pd.DataFrame({"village": np.arange(1200) // 20})
    data["treat"] = 1 * (data.village < 10)
    data["y"] = 1 * ((data.village % 12 == 0) & (data.index % 20 < np.where(data.treat, 1, 12)))
    notes = " ".join(
        rct.fit("y ~ treat", data, cluster=cluster, seed=1).rct.summary().attrs["notes"]
    )
    assert "widened by" in notes
    assert reason in notes
