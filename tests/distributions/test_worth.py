"""The number of units that a prior is worth."""

import numpy as np
import pytest

import bayesrct as rct
from bayesrct.distributions.distribution import Distribution


def test_a_normal_prior_is_worth_the_trial_whose_standard_error_is_its_sd():
    prior = rct.ElicitedPrior(w=1, mu=1e6, sigma=2)
    assert rct.prior_worth(prior, outcome_sd=10, treated_share=0.2) == pytest.approx(25 / 0.16)
    assert rct.prior_worth(prior, outcome_sd=10, parameter="control_mean") == pytest.approx(25)


def test_a_student_s_t_prior_is_worth_its_fisher_information():
    prior = Distribution("StudentT", {"nu": 3, "mu": 0, "sigma": 0.1})
    assert rct.prior_worth(prior, outcome_sd=1) == pytest.approx(400 * 4 / 6, rel=1e-3)


@pytest.mark.parametrize(("a", "b"), [(11, 32), (1, 1), (1.2, 8)])
def test_a_beta_prior_on_a_rate_is_worth_its_events_and_others(a, b):
    prior = Distribution("Beta", {"alpha": a, "beta": b})
    assert rct.prior_worth(prior, parameter="control_mean") == pytest.approx(a + b, rel=1e-3)


def test_on_average_a_trial_adds_its_own_size_to_the_worth_of_a_mixture():
    prior = rct.ElicitedPrior(w=[0.7, 0.3], mu=[0, 0.5], sigma=[0.1, 0.6])
    se = 2 / np.sqrt(100)
    worths = []
    for estimate in prior.noisy(se).ppf((np.arange(40) + 0.5) / 40):
        total = prior.sigma**2 + se**2
        posterior = rct.ElicitedPrior(
            w=prior.w * np.exp(-((estimate - prior.mu) ** 2) / total / 2) / np.sqrt(total),
            mu=prior.mu + prior.sigma**2 / total * (estimate - prior.mu),
            sigma=prior.sigma * se / np.sqrt(total),
        )
        worths.append(rct.prior_worth(posterior, outcome_sd=1))
    assert np.mean(worths) == pytest.approx(rct.prior_worth(prior, outcome_sd=1) + 100, rel=0.01)


def test_the_spondylitis_controls_are_worth_what_rbest_finds(shared_csv):
    sheet = shared_csv("spondylitis_controls")
    earlier = rct.meta(
        "p(r, n) ~ 1 + (1|study)", sheet, family="binomial", controls_only=True, seed=1
    )
    worths = [rct.prior_worth(earlier.rct.control_prior(weight=weight)) for weight in (0, 0.2)]
    assert worths == pytest.approx([37, 26], abs=2)


def test_a_prior_that_no_trial_could_match_is_refused():
    with pytest.raises(rct.NotApplicableError, match="rules out all beyond"):
        rct.prior_worth(Distribution("Uniform", {"lower": 0.1, "upper": 0.2}), outcome_sd=1)
    with pytest.raises(rct.InputError, match="no prior on a rate"):
        rct.prior_worth(rct.ElicitedPrior(w=1, mu=25, sigma=5), parameter="control_mean")
