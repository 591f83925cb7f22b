import numpy as np
import pytest
import xarray as xr
from joblib import parallel_config
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import LinearRegression
from sklearn.tree import ExtraTreeRegressor

import bayesrct as rct


def test_every_named_learner_finds_a_strong_modifier(simulate):
    names = ["elastic_net", "random_forest", "boosting", "neural_network"]
    hte = rct.generic_ml(
        "y ~ .", simulate(1000, spread=1.5), learners=names, n_splits=2, seed=1, n_jobs=1
    ).hte
    assert all(hte.found(learner=name) for name in names)
    assert hte.learners().learner.values.tolist() == names


def test_the_criterion_is_the_variance_of_the_effect_that_the_proxy_explains(simulate):
    trial = simulate(6000).assign(y=lambda d: 10 * (d.y + d.treat * d.x0))
    learners = {"flat": DummyRegressor(), "line": LinearRegression()}
    hte = rct.generic_ml("y ~ .", trial, learners=learners, n_splits=4, seed=1, n_jobs=1).hte
    table = hte.learners()
    assert table.best.values.tolist() == [False, True]
    assert table.blp_criterion.values == pytest.approx([0, 100], rel=0.12)
    assert hte.blp(learner="line").estimate.values == pytest.approx([10, 1], rel=0.07)
    # The means of a standard normal's fifths.
    assert hte.gates().estimate.values[:5] == pytest.approx(
        10 + 10 * np.array([-1.4, -0.53, 0, 0.53, 1.4]), abs=2
    )
    assert hte.clan("x0").estimate.item() == pytest.approx(2.8, abs=0.1)


def test_by_default_the_learners_are_averaged_so_that_none_is_picked_for_its_luck(simulate):
    hte = rct.generic_ml("y ~ .", simulate(spread=1.0), n_splits=4, seed=1, n_jobs=1).hte
    each = [hte.cate(learner=name) for name in ("elastic_net", "random_forest")]
    np.testing.assert_allclose(hte.cate(), np.mean(each, axis=0), atol=1e-5)


def test_a_constant_learner_keeps_the_tables_shapes_and_is_counted(simulate):
    hte = rct.generic_ml(
        "y ~ .", simulate(), learners=DummyRegressor(), n_splits=4, seed=1, n_jobs=1
    ).hte
    assert hte.learners().degenerate_splits.item() == 4
    for table, rows in ((hte.blp(), 2), (hte.gates(), 6), (hte.clan(), 4)):
        assert np.isfinite(table.to_pandas()).all(axis=1).sum() == rows
    assert "In 4 splits" in hte.summary()


def test_no_learner_is_tested_on_a_pair_that_it_was_trained_on(simulate):
    class Memory:
        def fit(self, x, y):
            self.pairs = x[:, 0]

        def predict(self, x):
            return np.isin(x[:, 0], self.pairs) * 1.0

    options = {"cluster": "cluster", "strata": "pair", "n_splits": 4, "n_jobs": 1, "seed": 1}
    tree = rct.generic_ml("y ~ pair", simulate(n_clusters=20), learners=Memory(), **options)
    np.testing.assert_allclose(tree["splits/proxy"], tree.hte.ate().estimate.item(), atol=0.02)


def test_workers_change_no_number_and_the_users_learner_is_left_alone(simulate):
    learner = ExtraTreeRegressor(min_samples_leaf=20)
    with parallel_config(backend="threading"):
        one, two = (
            rct.generic_ml("y ~ .", simulate(), learners=learner, n_splits=4, seed=1, n_jobs=j)
            for j in (1, 2)
        )
    xr.testing.assert_identical(one, two)
    assert learner.random_state is None
    assert not hasattr(learner, "tree_")


@pytest.mark.parametrize("learners", ["lasso", [], LinearRegression])
def test_what_is_no_learner_is_refused(simulate, learners):
    with pytest.raises(rct.InputError, match="elastic_net"):
        rct.generic_ml("y ~ .", simulate(), learners=learners)
