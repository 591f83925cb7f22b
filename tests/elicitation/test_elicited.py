import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from bayesrct.core.errors import InputError
from bayesrct.distributions.distribution import Distribution
from bayesrct.elicitation.derived import check_realised, robust
from bayesrct.elicitation.elicit import elicit
from bayesrct.elicitation.elicited import ElicitedPrior

EDGES, BELOW = np.array([-20, 0, 10, 30, 100]), [0.05, 0.2, 0.5, 0.8, 0.95]
LEVELS = np.array([0.025, 0.5, 0.975])


@pytest.fixture(scope="module")
def percent():
    headings = ["<-20", "-20 to 0", "0-10", "10-30", "30-100", "100+"]
    return elicit(pd.DataFrame([[1, 3, 6, 6, 3, 1]], columns=headings))["all"]


def test_two_quantiles_give_the_normal_through_them():
    prior = ElicitedPrior.from_quantiles({0.025: -1.0, 0.975: 9.6})
    assert prior.distribution.args == pytest.approx({"mu": 4.3, "sigma": 5.3 / 1.959964}, rel=1e-5)


def test_three_quantiles_recover_a_skew_normal():
    prior = ElicitedPrior.from_quantiles(
        dict(zip(LEVELS, stats.skewnorm.ppf(LEVELS, 3, 1, 2), strict=True))
    )
    assert prior.distribution.args == pytest.approx({"mu": 1, "sigma": 2, "alpha": 3}, rel=0.01)


def test_quantiles_too_lopsided_for_a_skew_normal_are_still_met():
    table = ElicitedPrior.from_quantiles({0.975: 9.6, 0.5: 1.5, 0.025: -1}).quantiles()
    np.testing.assert_allclose(table, [[-1, -1], [1.5, 1.5], [9.6, 9.6]], atol=0.02)


@pytest.mark.parametrize(
    "quantiles", [{0.5: 1}, {2.5: 0, 97.5: 1}, {0.1: 2, 0.9: 1}, {0.1: 0, 0.9: np.nan}, [0, 1]]
)
def test_quantiles_that_describe_no_distribution_are_refused(quantiles):
    with pytest.raises(InputError, match="quantiles"):
        ElicitedPrior.from_quantiles(quantiles)


def test_a_prior_from_draws_keeps_their_heavy_tails():
    prior = ElicitedPrior.from_draws(np.random.default_rng(0).standard_t(3, (4, 10_000)))
    levels = [0.01, 0.1, 0.9, 0.99]
    assert prior.ppf(levels) == pytest.approx(stats.t.ppf(levels, 3), rel=0.05)


def test_the_literature_prior_has_the_moments_of_the_product():
    rng = np.random.default_rng(0)
    product = rng.normal(0.1, 0.03, 10**6) * rng.normal(0.9, 0.6, 10**6)
    prior = ElicitedPrior.from_literature(0.1, 0.03, 0.9, 0.6)
    assert (prior.mean(), prior.std()) == pytest.approx((product.mean(), product.std()), rel=0.004)


def test_elicited_quantiles_are_shown_beside_the_fitted_and_left_blank_in_open_bins(percent):
    table = percent.quantiles([0.01, 0.2, 0.35])
    np.testing.assert_allclose(table["elicited"], [np.nan, 0, 5], atol=1e-6)
    np.testing.assert_allclose(table["fitted"], percent.ppf([0.01, 0.2, 0.35]))


def test_a_linear_change_of_scale_is_exact_even_when_it_flips_the_sign(percent):
    np.testing.assert_allclose(
        percent.percent_to("fraction").ppf(LEVELS), percent.ppf(LEVELS) / 100
    )
    flipped = percent.rescale(-2, 1)
    np.testing.assert_allclose(flipped.ppf(LEVELS), 1 - 2 * percent.ppf(1 - LEVELS))
    assert flipped.max_error == pytest.approx(percent.max_error)
    np.testing.assert_allclose(flipped.stones.cdf(1 - 2 * EDGES), 1 - np.array(BELOW))


def test_percent_changes_keep_their_probabilities_on_the_log_and_asinh_scales(percent):
    assert percent.percent_to("log").cdf(np.log(1 + EDGES / 100)) == pytest.approx(BELOW, abs=0.02)
    # Half the firms export nothing, and a percent change leaves them there.
    edges = (np.arcsinh(3 * (1 + EDGES / 100)) - np.arcsinh(3)) / 2
    assert percent.percent_to("asinh", baseline=[0, 3]).cdf(edges) == pytest.approx(BELOW, abs=0.02)


def test_a_prior_without_stones_changes_scale_by_its_quantiles():
    prior = ElicitedPrior(1, 20, 25)
    assert prior.percent_to("log").ppf(LEVELS) == pytest.approx(
        np.log1p(prior.ppf(LEVELS) / 100), abs=0.015
    )
    with pytest.raises(InputError, match="more than 100%"):
        robust(prior).percent_to("log")
    with pytest.raises(InputError, match="baseline="):
        prior.percent_to("asinh")


def test_a_robust_prior_is_the_prior_plus_a_vague_normal(percent):
    x = np.linspace(-500, 500, 9)
    expected = 0.8 * percent.pdf(x) + 0.2 * stats.norm.pdf(x, percent.mean(), 10 * percent.std())
    np.testing.assert_allclose(robust(percent, 0.2).pdf(x), expected)
    assert robust(percent, 0).distribution == percent.distribution


def test_any_prior_can_be_made_robust():
    prior = robust(Distribution("Gamma", {"alpha": 4.0, "beta": 2.0}), 0.5, sd=50)
    x = np.array([-20, 1, 2, 4])
    assert prior.cdf(x) == pytest.approx(
        (stats.gamma.cdf(x, 4, scale=0.5) + stats.norm.cdf(x, 2, 50)) / 2, abs=0.005
    )


def test_a_realised_value_is_placed_in_each_groups_prior():
    check = check_realised(
        {"firms": ElicitedPrior(1, 0.58, 0.1), "ministry": ElicitedPrior(1, 0.73, 0.1)}, 0.83
    )
    np.testing.assert_allclose(check["prob_below"], stats.norm.cdf([2.5, 1]))
    assert check["covers"].to_series().to_dict() == {"firms": False, "ministry": True}


def test_a_prior_survives_pickling(percent):
    assert repr(pickle.loads(pickle.dumps(percent))) == repr(percent)
