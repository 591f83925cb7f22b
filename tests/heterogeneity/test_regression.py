import numpy as np
import pytest
from scipy import stats
from statsmodels.stats.multitest import multipletests

from bayesrct.heterogeneity.inference import holm, over_splits
from bayesrct.heterogeneity.pooling import pool
from bayesrct.heterogeneity.regression import Estimates, regress


def test_errors_and_degrees_of_freedom_are_those_of_estimatr():
    # estimatr 1.0.6: lm_robust(y ~ a + b + factor(stratum), clusters = cluster, se_type = "CR2")
    i = np.arange(60)
    cluster = np.floor(np.sqrt(i * 2.4)).astype(int)
    y, x = np.sin(i**2) + np.cos(i // 5), np.column_stack([cluster % 2, np.cos(3 * i)])
    fit = regress(y[:, None], x, np.eye(2), np.ones(60), cluster // 4, cluster)
    np.testing.assert_allclose(fit.estimate[:, 0], [0.3566934471, -0.0839497013], rtol=1e-8)
    np.testing.assert_allclose(fit.se[:, 0], [0.4125799082, 0.2247632838], rtol=1e-8)
    np.testing.assert_allclose(fit.df, [5.829447549, 5.794970810], rtol=1e-8)


def test_weighted_errors_equal_the_textbook_formula_with_lone_units_and_whole_strata():
    rng = np.random.default_rng(0)
    cluster = np.repeat(np.arange(14), [1, 1, 1, 2, 2, 9, 3, 7, 1, 4, 12, 2, 6, 5])
    strata = np.array([0, 0, 0, 0, 0, 0, 1, 1, 1, 1, 2, 3, 3, 4])[cluster]
    n = len(cluster)
    x, y, weights = rng.normal(size=(n, 3)), rng.normal(size=n), rng.uniform(1, 4, n)
    fit = regress(y[:, None], x, np.array([[1.0, -1.0]]), weights, strata, cluster)

    full, y = np.sqrt(weights)[:, None] * np.column_stack([x, np.eye(5)[strata]]), np.sqrt(weights) * y
    influence = np.linalg.pinv(full)[0] - np.linalg.pinv(full)[1]
    residual_maker = np.eye(n) - full @ np.linalg.pinv(full)
    columns = []
    for g in range(14):
        rows = cluster == g
        values, vectors = np.linalg.eigh(residual_maker[np.ix_(rows, rows)])
        values, vectors = values[values > 1e-9], vectors[:, values > 1e-9]
        columns.append(residual_maker[:, rows] @ (vectors / np.sqrt(values)) @ vectors.T @ influence[rows])
    eigenvalues = np.linalg.eigvalsh(np.array(columns) @ np.array(columns).T)
    assert fit.estimate[0, 0] == pytest.approx(influence @ y)
    assert fit.se[0, 0] == pytest.approx(np.linalg.norm(np.array(columns) @ y))
    assert fit.df[0] == pytest.approx(eigenvalues.sum() ** 2 / (eigenvalues**2).sum())


def test_a_contrast_that_the_data_cannot_identify_is_missing():
    x = np.random.default_rng(0).normal(size=(30, 3))
    fit = regress(x[:, 2:], x[:, [0, 1, 1]], np.eye(3), np.ones(30), np.zeros(30), np.arange(30))
    assert np.isnan(fit.estimate[:, 0]).tolist() == [False, True, True]


def test_splits_that_disagree_in_sign_are_no_evidence():
    splits = [Estimates(np.array([[t]]), np.ones((1, 1)), np.array([1e9]), np.eye(1)) for t in (-4.0, 4.0, 0.5)]
    assert over_splits(splits, 0.95)["p_value"][0] == pytest.approx(2 * stats.norm.sf(0.5))


def test_adjusted_p_values_are_holms():
    p = np.array([0.04, 0.001, 0.3, 0.012, 0.011])
    np.testing.assert_allclose(holm(p), multipletests(p, method="holm")[1])


def test_pooling_agrees_with_importance_sampling_from_the_prior():
    estimate, covariance = np.array([0.0, 1.0, 2.5]), np.array([[1.0, 0.5, -0.2], [0.5, 0.8, 0.1], [-0.2, 0.1, 1.5]])
    rng = np.random.default_rng(0)
    sd = np.abs(rng.normal(0, 1.5, 1_000_000))
    effects = rng.uniform(-9, 11, (len(sd), 1)) + sd[:, None] * rng.normal(size=(len(sd), 3))
    weights = stats.multivariate_normal(estimate, covariance).pdf(effects)
    weights /= weights.sum()
    posterior = pool(estimate, covariance, 1.5)
    mean, spread = posterior.moments()
    np.testing.assert_allclose(mean, weights @ effects, atol=0.015)
    np.testing.assert_allclose(spread**2, weights @ (effects - mean) ** 2, rtol=0.02)
    np.testing.assert_allclose(posterior.exceeds(1.0), weights @ (effects > 1), atol=0.007)
    np.testing.assert_allclose(weights @ (effects < posterior.quantile(0.025)), 0.025, atol=0.002)
    assert posterior.weights @ posterior.between_sd == pytest.approx(weights @ sd, rel=0.01)
