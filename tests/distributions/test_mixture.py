import numpy as np
import pytest
from scipy import integrate, stats

from bayesrct.core.errors import InputError
from bayesrct.distributions.mixture import Mixture

TWO = Mixture([0.3, 0.7], [-2, 3], [0.5, 2], [0, 4])


def test_one_component_is_scipys_skew_normal():
    ours, theirs = Mixture(1, 1, 2, -3), stats.skewnorm(-3, 1, 2)
    x, q = np.linspace(-8, 30, 20), [1e-6, 0.1, 0.5, 0.99]
    np.testing.assert_allclose(ours.logpdf(x), theirs.logpdf(x))
    np.testing.assert_allclose([ours.cdf(x), ours.sf(x)], [theirs.cdf(x), theirs.sf(x)], atol=1e-12)
    np.testing.assert_allclose(ours.ppf(q), theirs.ppf(q))
    assert (ours.mean(), ours.std()) == pytest.approx((theirs.mean(), theirs.std()))


def test_density_cdf_quantiles_and_draws_describe_one_distribution():
    assert integrate.quad(TWO.pdf, -10, 4, points=[-2, 3])[0] == pytest.approx(TWO.cdf(4))
    np.testing.assert_allclose(TWO.cdf(TWO.ppf([0, 0.01, 0.4, 1])), [0, 0.01, 0.4, 1])
    draws = TWO.rvs(20_000, seed=1)
    assert stats.kstest(draws, TWO.cdf).statistic < 0.015
    assert draws.std() == pytest.approx(TWO.std(), rel=0.02)


def test_the_median_of_two_equal_camps_lies_between_them():
    assert Mixture([1, 1], [0, 100], 1).median() == pytest.approx(50, abs=0.01)


def test_a_weight_of_zero_is_the_same_as_leaving_the_component_out():
    assert Mixture([0, 1], [9, 1], [0, 2]).distribution == Mixture(1, 1, 2).distribution


@pytest.mark.parametrize(
    "args", [(1, 0, 0), (-1, 0, 1), ([1, 1], [0, 1, 2], 1), (1, np.nan, 1), (0, 0, 1)]
)
def test_improper_parameters_are_refused(args):
    with pytest.raises(InputError):
        Mixture(*args)
