import numpy as np
import pytest
from statsmodels.stats.multitest import fdrcorrection_twostage, multipletests

from bayesrct.design_based.randomisation.p_values import (
    holm,
    redraw_p_values,
    romano_wolf,
    sharpened_q_values,
)


@pytest.mark.parametrize("seed", range(5))
def test_a_sharpened_q_value_is_the_lowest_rate_at_which_statsmodels_two_stages_reject(seed):
    p_values = np.random.default_rng(seed).uniform(size=12) ** (1 + seed)
    q_values = sharpened_q_values(p_values)
    for rate in np.arange(0.001, 1, 0.007):
        rejected = fdrcorrection_twostage(p_values, alpha=rate, method="bky")[0]
        np.testing.assert_array_equal(q_values <= rate, rejected)


def test_a_missing_p_value_is_no_hypothesis():
    found = sharpened_q_values(np.array([[0.01, np.nan], [0.9, 0.02]]))
    np.testing.assert_array_equal(
        found.ravel()[[0, 2, 3]], sharpened_q_values(np.array([0.01, 0.9, 0.02]))
    )
    assert np.isnan(found[0, 1])


def test_romano_wolf_is_holm_sidak_for_independent_tests_and_free_for_copies():
    statistics = np.random.default_rng(0).normal(size=(200_000, 3))
    statistics[0] = [1.0, -2.5, 2.0]
    alone = redraw_p_values(statistics)
    np.testing.assert_allclose(alone, [0.3173, 0.0124, 0.0455], atol=0.003)
    np.testing.assert_allclose(
        romano_wolf(statistics), 1 - (1 - alone) ** np.array([1, 3, 2]), atol=0.002
    )
    np.testing.assert_array_equal(romano_wolf(statistics[:, [2, 2, 2]]), alone[[2, 2, 2]])


def test_a_smaller_statistic_never_has_a_smaller_adjusted_p_value():
    statistics = np.random.default_rng(0).normal(size=(5000, 2))
    statistics[0] = [2.0, 1.99]
    first, second = romano_wolf(statistics)
    assert first == second


def test_adjusted_p_values_are_holms():
    p = np.array([0.04, 0.001, 0.3, 0.012, 0.011])
    np.testing.assert_allclose(holm(p), multipletests(p, method="holm")[1])
