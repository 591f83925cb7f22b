import numpy as np
import pytest
from scipy import stats

from bayesrct.core.errors import InputError
from bayesrct.distributions.distribution import Distribution
from bayesrct.elicitation.elicited import ElicitedPrior
from bayesrct.planning.known_variance import plan

PRIOR = ElicitedPrior(1, 0.3, 0.2)


def normal_loss(z):
    return stats.norm.pdf(z) - abs(z) * stats.norm.sf(abs(z))


@pytest.mark.parametrize("threshold", [0.1, 0.45, -0.2])
def test_a_normal_prior_matches_the_closed_forms(threshold):
    n = np.array([40, 400, 4_000, 4_000_000])
    design = {"outcome_sd": 2, "treated_share": 0.25, "r2": 0.36, "cluster_size": 10, "icc": 0.05}
    found = plan(PRIOR, n, threshold=threshold, value=1000, cost_per_unit=0.01, **design)
    se = 2 * np.sqrt(0.64 * 1.45 / (n * 0.25 * 0.75))
    # Before the trial, the posterior mean is normal around the prior's.
    spread, posterior_sd = 0.2**2 / np.hypot(0.2, se), 0.2 * se / np.hypot(0.2, se)
    margin = stats.norm.ppf(0.95) * posterior_sd
    worth = 1000 * spread * normal_loss((0.3 - threshold) / spread)
    np.testing.assert_allclose(found["se"], se)
    np.testing.assert_allclose(
        found["prob_pass"], stats.norm.sf(threshold + margin, 0.3, spread), atol=1e-6
    )
    np.testing.assert_allclose(
        found["prob_fail"], stats.norm.cdf(threshold - margin, 0.3, spread), atol=1e-6
    )
    np.testing.assert_allclose(found["value_of_trial"], worth, atol=1e-4)
    np.testing.assert_allclose(found["net_value"], worth - 0.01 * n, atol=1e-4)
    np.testing.assert_allclose(
        found["value_of_information"], 200 * normal_loss((0.3 - threshold) / 0.2), atol=1e-4
    )


def test_a_two_peaked_prior_matches_simulated_trials():
    w, mu, sd, se = np.array([0.6, 0.4]), np.array([0.0, 0.5]), np.array([0.05, 0.1]), 0.2
    prior, rng = ElicitedPrior(w, mu, sd), np.random.default_rng(0)
    effect = prior.rvs(200_000, seed=rng)
    estimate = rng.normal(effect, se)[:, None]
    weight = w * stats.norm.pdf(estimate, mu, np.hypot(sd, se))
    weight /= weight.sum(axis=1, keepdims=True)
    mean = (mu * se**2 + estimate * sd**2) / (se**2 + sd**2)
    above = (weight * stats.norm.sf(0.25, mean, sd * se / np.hypot(sd, se))).sum(axis=1)
    found = plan(prior, 100, outcome_sd=1, threshold=0.25).squeeze()
    assert found["prob_conclusive"] == pytest.approx(
        np.mean((above > 0.95) | (above < 0.05)), abs=0.004
    )
    adopted = (weight * mean).sum(axis=1) > 0.25
    assert found["value_of_trial"] == pytest.approx(np.mean((effect - 0.25) * adopted), abs=0.001)


def test_a_negative_value_mirrors_the_problem():
    good_high = plan(PRIOR, 300, outcome_sd=1, threshold=0.1, value=5)
    good_low = plan(PRIOR.rescale(-1), 300, outcome_sd=1, threshold=-0.1, value=-5)
    np.testing.assert_allclose(good_low.to_dataarray(), good_high.to_dataarray())


def test_a_prior_that_rules_out_failure_makes_a_trial_worthless():
    found = plan(Distribution("Uniform", {"lower": 0.1, "upper": 0.5}), 100, outcome_sd=1).squeeze()
    assert (found["prob_pass"], found["value_of_trial"]) == pytest.approx((1, 0), abs=1e-9)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cluster_size": 20}, "icc="),
        ({"n": 30, "cluster_size": 20, "icc": 0.1}, "each arm"),
        ({"treated_share": 50}, "treated_share"),
        ({"r2": 1}, "r2"),
        ({"outcome_sd": 0}, "outcome_sd"),
        ({"prior": Distribution("Cauchy", {"alpha": 0.0, "beta": 1.0})}, "mean"),
    ],
)
def test_an_impossible_design_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        plan(**{"prior": PRIOR, "n": 200, "outcome_sd": 1} | options)
