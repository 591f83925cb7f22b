import numpy as np
import pandas as pd
import pytest

import bayesrct as rct
from bayesrct.heterogeneity.sample import read_sample


def warning_of(formula, data, cluster=None, strata=None):
    return read_sample(formula, data, cluster=cluster, strata=strata).warning


def test_clusters_that_were_not_declared_are_named_in_a_warning_and_in_the_summary(simulate):
    trial = simulate(n_clusters=40)
    with pytest.warns(UserWarning, match="'x3'.*cluster="):
        forest = rct.causal_forest("y ~ x0 + x3", trial, n_trees=50, seed=1)
    assert "Warning: Units that share" in forest.hte.summary()
    assert not warning_of("y ~ x0 + x3", trial, cluster="cluster")


def test_a_covariate_that_the_treatment_moved_is_named(simulate):
    with pytest.warns(UserWarning, match="The arms differ in 'x2' by"):
        warning_of("y ~ .", simulate().assign(x2=lambda d: d.x2 + d.treat))


def test_unequal_shares_raise_a_warning_only_until_the_strata_are_declared(simulate):
    trial = simulate().assign(rich=lambda d: d.x0 > 0)
    trial["treat"] = np.random.default_rng(1).random(600) < np.where(trial.rich, 0.7, 0.2)
    with pytest.warns(UserWarning, match="'x0'.*strata="):
        warning_of("y ~ x0 + x1", trial)
    assert not warning_of("y ~ x0 + x1", trial, strata="rich")


def test_rare_features_that_a_small_arm_happens_to_lack_raise_no_warning():
    rng = np.random.default_rng(0)
    trial = (
        pd.DataFrame(rng.random((1000, 100)) < 0.03).add_prefix("x").assign(y=rng.normal(size=1000))
    )
    trial["treat"] = trial.index < 50
    assert (trial[trial.treat].sum() == 0).sum() > 10
    assert not warning_of("y ~ .", trial)


def test_many_covariates_that_the_treatment_moved_a_little_are_caught_together(method):
    rng = np.random.default_rng(0)
    treat = np.arange(1000) % 2
    x = rng.normal(size=(1000, 12)) + 0.15 * treat[:, None]
    trial = (
        pd.DataFrame(x).add_prefix("x").assign(y=x.sum(axis=1) + rng.normal(size=1000), treat=treat)
    )
    with pytest.warns(UserWarning, match="covariates predict outcomes that differ"):
        assert "may be biased" in method("y ~ .", trial).attrs["doubts"]
