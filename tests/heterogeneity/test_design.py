import numpy as np
import pandas as pd
import pytest

from bayesrct.heterogeneity.design import Design

# Control and treated clusters in each stratum.
STRATA = [(1, 1), (1, 1), (1, 4), (2, 2), (10, 5), (3, 0), (7, 7)]


@pytest.fixture
def design():
    arms = np.concatenate([np.repeat([0, 1], counts) for counts in STRATA])
    strata = np.repeat(np.arange(len(STRATA)), np.sum(STRATA, axis=1))
    cluster = np.repeat(np.arange(len(arms)), np.arange(len(arms)) % 4 + 1)
    return Design(arms[cluster], cluster, strata[cluster])


@pytest.mark.parametrize("n_folds", [2, 5])
def test_folds_keep_clusters_and_small_strata_whole_and_both_arms_in_each_part(design, n_folds):
    for seed in range(10):
        rows = pd.DataFrame(vars(design)).assign(
            fold=design.split(n_folds, np.random.default_rng(seed))
        )
        assert (rows.groupby("cluster").fold.nunique() == 1).all()
        assert rows.groupby("stratum").fold.nunique().tolist() == [1, 1, 1, 2, n_folds, 1, n_folds]
        assert (
            rows.query("stratum != 5").groupby(["stratum", "fold"]).treated.nunique() == 2
        ).all()


def test_blocks_are_clusters_unless_an_arm_of_the_stratum_has_fewer_than_two(design):
    assert pd.Series(design.blocks()).groupby(design.stratum).nunique().tolist() == [
        1,
        1,
        1,
        4,
        15,
        1,
        14,
    ]


def test_the_propensity_is_the_share_of_clusters_whatever_their_sizes(design):
    shares = np.array([treated / (control + treated) for control, treated in STRATA])
    np.testing.assert_allclose(design.propensity(), shares[design.stratum])
