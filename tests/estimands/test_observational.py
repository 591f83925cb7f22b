"""Observational studies beside trials, against quadrature of the model's own equations."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import bayesrct as rct

FORMULA = "y ~ 1 + (1|study)"
EXPERTS = {
    "effect": rct.Prior("Normal", mu=0, sigma=1),
    "sd(effect)": rct.Prior("HalfNormal", sigma=0.3),
    "bias": rct.Prior("Normal", mu=0.3, sigma=0.1),
}


def sheet(trials=5, others=9, scatter=0.2):
    """Simulated: trials find 0.2, give or take 0.15, and the others 0.7."""
    rng = np.random.default_rng(0)
    is_trial = np.arange(trials + others) < trials
    se = rng.uniform(0.05, 0.2, len(is_trial))
    true = np.where(is_trial, rng.normal(0.2, 0.15, len(se)), rng.normal(0.7, scatter, len(se)))
    return pd.DataFrame(
        {"study": range(len(se)), "y": rng.normal(true, se), "se": se, "rct": is_trial}
    )


def by_quadrature(data, sd_prior, *, is_extra):
    """The posterior means and SDs of the effect and the bias, and the mean of sd(bias)."""
    other = ~data["rct"].to_numpy()
    grid = np.arange(0.005, 1.5, 0.01)
    tau, kappa = (one.reshape(-1, 1) for one in np.meshgrid(grid, grid))
    variance = data["se"].to_numpy() ** 2 + tau**2 * (is_extra | ~other) + kappa**2 * other
    x = np.column_stack([np.ones(len(other)), other])
    prior_mean, prior_precision = np.array([0, 0.3]), np.diag([1, 100])
    gaps = data["y"].to_numpy() - x @ prior_mean
    covariance = np.linalg.inv(np.einsum("gs,sa,sb->gab", 1 / variance, x, x) + prior_precision)
    score = gaps / variance @ x
    moved = np.einsum("gab,gb->ga", covariance, score)
    deviance = (gaps**2 / variance + np.log(variance)).sum(axis=1) - (moved * score).sum(axis=1)
    deviance -= np.linalg.slogdet(covariance)[1]
    log_prior = stats.norm.logpdf(tau, scale=0.3) + sd_prior.logpdf(kappa)
    weights = special.softmax(log_prior[:, 0] - deviance / 2)
    mean = weights @ moved
    sd = np.sqrt(weights @ (np.einsum("gaa->ga", covariance) + (moved - mean) ** 2))
    return prior_mean + mean, sd, weights @ kappa[:, 0]


@pytest.mark.parametrize("is_extra", [True, False])
def test_the_posterior_is_that_of_quadrature(is_extra):
    data = sheet()
    priors = EXPERTS | ({"sd(bias)": rct.Prior("HalfNormal", sigma=0.2)} if is_extra else {})
    model = rct.MetaModel(FORMULA, data, randomised="rct", priors=priors)
    default = stats.t(3, scale=model._model.prior("sd(bias)").args["sigma"])
    mean, sd, scatter = by_quadrature(
        data, stats.norm(0, 0.2) if is_extra else default, is_extra=is_extra
    )
    table = model.fit(seed=1).rct.summary()
    found = table.loc[["effect", "bias"]]
    np.testing.assert_allclose(found["mean"], mean, atol=4 * sd.max() / np.sqrt(4000))
    np.testing.assert_allclose(found["sd"], sd, rtol=0.05)
    assert table.loc["sd(bias)", "mean"] == pytest.approx(scatter, rel=0.03)


def test_hundreds_of_biased_studies_that_agree_leave_the_trials_answer_as_it_is():
    data = sheet(others=300, scatter=0.0)
    alone = rct.meta(FORMULA, data[data["rct"]], seed=1)
    fit = rct.meta(FORMULA, data, randomised="rct", seed=1)
    for of in ("effect", "new_site"):
        expected, found = (one.rct.effect(of).quantile([0.1, 0.5, 0.9]) for one in (alone, fit))
        np.testing.assert_allclose(found, expected, atol=0.1 * alone.rct.effect(of).std().item())
    assert fit.rct.observational_bias()["trials_worth"].mean() < 0.02


def test_their_worth_is_the_gain_in_precision_counted_in_trials():
    data = sheet(trials=4, others=40).assign(se=0.1)
    known = {"sd(effect)": 0.1, "sd(bias)": 0.2, "bias": rct.Prior("Normal", mu=0, sigma=0.1)}
    fit = rct.meta(FORMULA, data, randomised="rct", priors=known, seed=1)
    worth = fit.rct.observational_bias()["trials_worth"].mean().item()
    assert worth == pytest.approx(0.02 / (0.1**2 + 0.06 / 40))
    assert fit.rct.effect().std().item() == pytest.approx(np.sqrt(0.02 / (4 + worth)), rel=0.04)
    assert fit.rct.site_weights()[4:].sum().item() == pytest.approx(worth / (4 + worth))


def test_studies_known_to_have_no_bias_count_as_trials():
    data = sheet()
    priors = {"sd(effect)": EXPERTS["sd(effect)"]}
    plain = rct.meta(FORMULA, data, priors=priors, seed=1).rct.effect()
    priors |= {"bias": 0, "sd(bias)": 0}
    found = rct.meta(FORMULA, data, randomised="rct", priors=priors, seed=1).rct.effect()
    assert found.mean().item() == pytest.approx(plain.mean().item(), abs=0.1 * plain.std().item())
    assert found.std().item() == pytest.approx(plain.std().item(), rel=0.06)


def test_subgroups_and_new_studies_are_free_of_the_bias_and_a_confounded_slope_moves_nothing():
    data = sheet(trials=8, others=60).assign(
        se=0.05, area=lambda d: np.where(d.study % 2, "a", "b")
    )
    data["year"] = np.where(data["rct"], data["study"] % 3, 10 + data["study"] % 5)
    data["y"] = np.where(data["rct"], 0.2, 0.05 * data["year"] + 0.3)
    fit = rct.meta("y ~ area + (1|study)", data, randomised="rct", seed=1)
    subgroups = fit.rct.subgroups("area")["effect"].mean(["chain", "draw"])
    np.testing.assert_allclose(subgroups, [0.2, 0.2, 0], atol=0.02)
    assert fit.rct.new_sites({"area": "a"}).mean().item() == pytest.approx(0.2, abs=0.02)
    by_year = rct.meta("y ~ year + (1|study)", data, randomised="rct", seed=1)
    assert by_year.rct.effect().mean().item() == pytest.approx(0.2, abs=0.01)


@pytest.mark.parametrize("words", [(0, 1), (0.0, 1.0), ("No ", "Yes"), ("observational", "RCT")])
def test_any_usual_words_for_the_two_kinds_give_the_same_fit(words, tmp_path):
    data = sheet()
    expected = rct.meta(FORMULA, data, randomised="rct", seed=1)
    worded = data.assign(rct=[words[one] for one in data["rct"]])
    rct.save(rct.meta(FORMULA, worded, randomised="rct", seed=1), tmp_path / "fit.nc")
    found = rct.load(tmp_path / "fit.nc")
    assert found.rct.observational_bias().equals(expected.rct.observational_bias())


def test_one_set_of_priors_serves_a_review_that_has_only_trials_so_far():
    data = sheet(others=0)
    fit = rct.meta(FORMULA, data, randomised="rct", priors={"bias": EXPERTS["bias"]}, seed=1)
    assert fit.rct.effect().equals(rct.meta(FORMULA, data, seed=1).rct.effect())


@pytest.mark.parametrize(
    ("formula", "change", "keywords", "message"),
    [
        (FORMULA, {"rct": False}, {}, "can't tell the effect from the bias"),
        (FORMULA, {"rct": [1, 2] * 7}, {}, "whether each study was randomised"),
        (FORMULA, {"rct": [1, 0, *[None] * 12]}, {}, "'rct' is missing"),
        ("y ~ 1 + (1|study/estimate)", {"study": np.arange(14) // 2}, {}, "as two studies"),
        ("y ~ rct + (1|study)", {}, {}, "out of the formula"),
        ("y ~ 1", {}, {}, r"\(1\|study\)"),
        (FORMULA, {}, {"selection": [0.025]}, "Leave out selection="),
    ],
)
def test_what_the_model_cannot_mean_is_refused(formula, change, keywords, message):
    with pytest.raises(rct.InputError, match=message):
        rct.MetaModel(formula, sheet().assign(**change), randomised="rct", **keywords)
