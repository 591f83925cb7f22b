"""The tables behind individual effects, against NumPy and SciPy."""

import numpy as np
import pytest
from scipy import stats

from bayesrct.estimands.individual.lookups import CutNormal, Steps, steps_at

RNG = np.random.default_rng(0)


@pytest.mark.parametrize(
    "inner", [[], [0.3], [1.0, 1.0, 1.0], np.sort(RNG.standard_cauchy(500)).round(1)]
)
def test_steps_are_those_of_a_binary_search(inner):
    cuts = np.r_[-np.inf, inner, np.inf]
    points = np.r_[RNG.standard_cauchy(5000), inner, np.nextafter(inner, np.inf), -1e300, 1e300]
    found = steps_at(Steps.of(cuts, np.arange(len(cuts) - 1.0)), points)
    np.testing.assert_array_equal(found, np.searchsorted(inner, points))


def test_cut_normals_are_scipy_s_quantiles_of_the_same_uniforms():
    low = np.array([-np.inf, -np.inf, -0.5, -1e-3, -20, 0.2, 12])
    high = np.array([np.inf, -3, 2, 1e-3, -19, np.inf, np.inf])
    found = CutNormal.between(low, high).draw(2000, np.random.default_rng(1))
    uniform = np.random.default_rng(1).random(found.shape)
    np.testing.assert_allclose(found, stats.truncnorm.ppf(uniform, low, high), atol=1e-6)


def test_a_range_beyond_the_reach_of_the_cdf_gives_its_furthest_point():
    far = CutNormal.between(np.array([50.0, -np.inf]), np.array([np.inf, -50.0]))
    np.testing.assert_allclose(far.draw(1, RNG), [[30, -30]], atol=0.05)
