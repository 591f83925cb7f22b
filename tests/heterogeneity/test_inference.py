import numpy as np
import pytest
from scipy import stats

from bayesrct.design_based.estimates import Estimates
from bayesrct.design_based.subgroups.ranked import pool_groups
from bayesrct.distributions.distribution import Distribution
from bayesrct.heterogeneity.split_regressions import median_over_splits


def test_splits_that_disagree_in_sign_are_no_evidence():
    splits = [Estimates(np.array([t]), np.eye(1), np.array([1e9])) for t in (-4.0, 4.0, 0.5)]
    assert median_over_splits(splits, 0.95, price=1)["p_value"].item() == pytest.approx(
        2 * stats.norm.sf(0.5)
    )


def test_pooling_agrees_with_importance_sampling_from_the_prior():
    estimate, covariance = (
        np.array([0.0, 1.0, 2.5]),
        np.array([[1.0, 0.5, -0.2], [0.5, 0.8, 0.1], [-0.2, 0.1, 1.5]]),
    )
    rng = np.random.default_rng(0)
    sd = np.abs(rng.normal(0, 1.5, 1_000_000))
    effects = rng.uniform(-9, 11, (len(sd), 1)) + sd[:, None] * rng.normal(size=(len(sd), 3))
    weights = stats.multivariate_normal(estimate, covariance).pdf(effects)
    weights /= weights.sum()
    posterior = pool_groups(
        Estimates(estimate, covariance, np.full(3, np.inf)),
        Distribution("HalfNormal", {"sigma": 1.5}),
        ordered=False,
    )
    mean, spread = posterior.moments()
    np.testing.assert_allclose(mean, weights @ effects, atol=0.015)
    np.testing.assert_allclose(spread**2, weights @ (effects - mean) ** 2, rtol=0.02)
    np.testing.assert_allclose(posterior.exceeds(1.0), weights @ (effects > 1), atol=0.007)
    np.testing.assert_allclose(weights @ (effects < posterior.quantile(0.025)), 0.025, atol=0.002)
    assert posterior.weights @ posterior.between_sd == pytest.approx(weights @ sd, rel=0.01)
