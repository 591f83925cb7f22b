import numpy as np
import pytest

from bayesrct.design_based.regression.components import Components
from bayesrct.design_based.regression.least_squares import Regression, regress
from bayesrct.design_based.regression.rank import independent_columns


def test_weighted_errors_equal_the_textbook_formula_with_lone_units_and_large_clusters():
    rng = np.random.default_rng(0)
    cluster = np.repeat(np.arange(14), [1, 1, 1, 2, 2, 9, 3, 7, 1, 4, 12, 2, 6, 5])
    strata = np.array([0, 0, 0, 0, 0, 0, 1, 1, 1, 2, 2, 3, 3, 3])[cluster]
    n = len(cluster)
    x = rng.normal(size=(n, 3))
    y = rng.normal(size=n)
    weights = rng.uniform(1, 4, n)
    fit = regress(y, x, np.array([[1.0, -1.0]]), weights=weights, strata=strata, clusters=cluster)

    full = np.column_stack([x, np.eye(4)[strata]])
    coefficients = np.linalg.solve(full.T * weights @ full, full.T * weights)
    influence = coefficients[0] - coefficients[1]
    residual_maker = np.eye(n) - full @ coefficients
    scores = []
    for one in range(14):
        own = residual_maker[cluster == one]
        values, vectors = np.linalg.eigh(own @ own.T)
        vectors = vectors[:, values > 1e-9]
        scores.append(
            influence[cluster == one] @ (vectors / np.sqrt(values[values > 1e-9])) @ vectors.T @ own
        )
    eigenvalues = np.linalg.eigvalsh(np.array(scores) @ np.array(scores).T)
    assert fit.value[0] == pytest.approx(influence @ y)
    assert fit.se[0] == pytest.approx(np.linalg.norm(np.array(scores) @ y))
    assert fit.df[0] == pytest.approx(eigenvalues.sum() ** 2 / (eigenvalues**2).sum())


def test_weighted_strata_that_are_whole_clusters_give_the_error_of_their_mean_difference():
    y = np.random.default_rng(0).normal(size=(12, 4))
    treated = np.tile([1.0, 0, 0, 0], 12)
    strata = np.arange(48) // 4
    weights = np.where(treated, 4, 4 / 3)
    fit = regress(
        y.ravel(), treated[:, None], np.eye(1), weights=weights, strata=strata, clusters=strata
    )
    differences = y[:, 0] - y[:, 1:].mean(axis=1)
    assert (fit.value[0], fit.df[0]) == pytest.approx((differences.mean(), 11))
    assert fit.se[0] == pytest.approx(differences.std(ddof=1) / np.sqrt(12))


@pytest.mark.parametrize("clustered", [False, True])
def test_cells_give_the_estimates_of_their_units(clustered):
    rng = np.random.default_rng(0)
    size = rng.integers(1, 9, 30)
    cell = np.arange(30).repeat(size)
    x = rng.normal(size=(30, 2))
    y = rng.normal(size=len(cell))
    means = np.bincount(cell, y) / size
    design = {"levels": np.arange(30) // 15, "weights": rng.uniform(1, 3, 30)}
    if clustered:
        design["clusters"] = np.arange(30) // 3
    of_cells = Regression(x, size=size, **design)
    of_units = Regression(x[cell], **{name: values[cell] for name, values in design.items()})
    found = of_cells.estimates(
        means, of_cells.influence(np.eye(2)), within=np.bincount(cell, (y - means[cell]) ** 2)
    )
    expected = of_units.estimates(y, of_units.influence(np.eye(2)))
    for name in ("value", "covariance", "df"):
        np.testing.assert_allclose(getattr(found, name), getattr(expected, name))


def test_the_shortfall_is_the_true_variance_over_the_mean_of_its_estimate():
    rng = np.random.default_rng(0)
    cluster = np.arange(12).repeat([2, 20, 3, 15, 2, 2, 9, 1, 4, 30, 5, 5])
    n = len(cluster)
    regression = Regression(
        rng.normal(size=(n, 2)), levels=cluster // 3, weights=1.0 + cluster % 2, clusters=cluster
    )
    influence = regression.influence(np.zeros((1, 2)), of_levels=np.array([[1, -1, 1, -1]]) / 2)
    components = Components(
        between=0.5, inside=1.0, kurtosis=3.0, df=8.0, units=cluster, size=np.ones(n)
    )
    # The estimate is a quadratic form, so its mean is its sum over the columns of a root of the
    # errors' covariance.
    root = np.hstack([np.eye(n), np.sqrt(0.5) * np.eye(12)[cluster]])
    mean_estimate = regression.estimates(root, influence).covariance.sum()
    shortfall = regression.shortfall(influence, components)
    assert shortfall[0] == pytest.approx(((influence.T @ root) ** 2).sum() / mean_estimate)
    assert shortfall[0] > 1.5


def test_a_contrast_that_the_data_cannot_identify_is_missing():
    x = np.random.default_rng(0).normal(size=(30, 3))
    assert np.isnan(regress(x[:, 2], x[:, [0, 1, 1]], np.eye(3)).value).tolist() == [
        False,
        True,
        True,
    ]


def test_an_arm_of_one_unit_is_given_the_variance_of_the_others():
    y = np.random.default_rng(0).normal(size=21)
    found = regress(y, np.eye(21, 1), np.eye(1))
    assert found.se[0] == pytest.approx(y[1:].std(ddof=1) * np.sqrt(1 + 1 / 20), rel=0.03)


def test_only_true_combinations_of_earlier_columns_are_dropped():
    year = np.arange(1990.0, 2020.0)
    x = np.column_stack([year**0, year, 2 * year - 5, year**2, 0 * year])
    assert independent_columns(x).tolist() == [True, True, False, True, False]
