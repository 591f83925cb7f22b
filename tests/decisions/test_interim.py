"""The predictive probability of success, on a trial that is under way."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayesrct as rct


@pytest.fixture(scope="module")
def so_far():
    rng = np.random.default_rng(0)
    treat = np.arange(600) % 2
    noise = pd.Series(rng.normal(size=600))
    return pd.DataFrame(
        {"treat": treat, "y": 0.11 * treat + noise - noise.groupby(treat).transform("mean")}
    )


@pytest.mark.parametrize("n", [700, 1200, 6000])
@pytest.mark.parametrize("prior_sd", [None, 0.1])
def test_it_has_the_normal_closed_form(so_far, n, prior_sd):
    priors = prior_sd and {"treat": rct.Prior("Normal", mu=0, sigma=prior_sd)}
    fit = rct.fit("y ~ treat", so_far, priors=priors, seed=1)
    se = fit.rct.summary().loc["effect", "ols_se"]
    now = 1 / se**2 + (prior_sd or np.inf) ** -2
    at_the_end = now + (n - 600) / 600 / se**2
    final_mean = stats.norm(0.11 / se**2 / now, np.sqrt(1 / now - 1 / at_the_end))
    expected = final_mean.sf(1.96 / np.sqrt(at_the_end))
    assert fit.rct.predictive_probability(n) == pytest.approx(expected, abs=0.03)


def test_with_the_control_mean_known_only_the_treated_add_noise(so_far):
    fit = rct.fit(
        "y ~ treat", so_far, priors={"Intercept": rct.Prior("Normal", mu=0, sigma=1e-3)}, seed=1
    )
    variance = so_far.y[so_far.treat == 1].var() / 300
    expected = stats.norm(0.11, np.sqrt(variance / 2)).sf(1.96 * np.sqrt(variance / 2))
    assert fit.rct.predictive_probability(1200) == pytest.approx(expected, abs=0.03)


def test_a_lower_outcome_may_be_the_better_one(so_far):
    fit, mirrored = (rct.fit(f"{y} ~ treat", so_far, seed=1) for y in ("y", "I(-y)"))
    assert mirrored.rct.predictive_probability(1200, -0.02, better="lower") == pytest.approx(
        fit.rct.predictive_probability(1200, 0.02).item(), abs=0.03
    )
    with pytest.raises(rct.InputError, match="above 600"):
        fit.rct.predictive_probability(300)


@pytest.mark.parametrize("pinned", [[], ["Intercept"], ["treat[1]", "treat[2]"]], ids=str)
def test_priors_on_the_control_mean_or_other_arms_act_as_in_the_conjugate_model(pinned):
    treat = np.arange(2400) % 4
    noise = pd.Series(np.random.default_rng(0).normal(size=2400)).groupby(treat)
    frame = pd.DataFrame({"treat": treat, "y": 0.1 * (treat == 3) + noise.transform(stats.zscore)})
    priors = dict.fromkeys(pinned, rct.Prior("Normal", mu=0, sigma=0.01))
    fit = rct.fit("y ~ treat", frame, control=0, priors=priors, seed=1)

    x = np.column_stack([np.ones(2400), np.eye(4)[treat, 1:]])
    of_priors = np.diag(np.isin(["Intercept", "treat[1]", "treat[2]", "treat[3]"], pinned) * 1e4)
    now, at_end = (np.linalg.inv(of_priors + times * x.T @ x)[3, 3] for times in (1, 2))
    expected = stats.norm.cdf((0.1 - 0.03 - 1.96 * np.sqrt(at_end)) / np.sqrt(now - at_end))
    found = fit.rct.predictive_probability(4800, threshold=0.03).sel(arm=3)
    assert found.item() == pytest.approx(expected, abs=0.03)
