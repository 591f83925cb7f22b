"""The quick normals."""

import numpy as np
from scipy import stats

from bayesrct.core.streams import many_normals


def test_many_normals_are_independent_standard_normals_out_to_the_tails():
    normals = many_normals((3, 999_999), np.random.default_rng(0)).ravel()
    assert stats.kstest(normals, "norm").pvalue > 0.001
    expected = 2 * stats.norm.sf(4) * normals.size
    assert abs(np.count_nonzero(np.abs(normals) > 4) - expected) < 4 * expected**0.5
    # The two halves share their radii.
    first, second = normals[: normals.size // 2], normals[normals.size // 2 + 1 :]
    for power in (1, 2):
        assert abs(np.corrcoef(first**power, second**power)[0, 1]) < 4 / len(first) ** 0.5
