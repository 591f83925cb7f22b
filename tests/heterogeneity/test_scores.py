import itertools

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import xarray as xr
from scipy import stats

import bayesrct as rct
from bayesrct.heterogeneity.baseline import _level_of_others
from bayesrct.heterogeneity.design import Design
from bayesrct.heterogeneity.ranking import Ranks
from bayesrct.heterogeneity.scores import ArmComparison, Scores


def test_over_every_assignment_of_unequal_pairs_the_estimate_is_unbiased_and_its_variance_no_less_than_true():
    rng = np.random.default_rng(0)
    cluster = np.repeat(np.arange(10), [1, 9, 2, 7, 5, 5, 12, 3, 4, 8])
    untreated = rng.normal(size=len(cluster)) + cluster // 2
    effects = np.bincount(cluster)[cluster] + rng.normal(size=len(cluster))
    found = []
    for firsts in itertools.product([0, 1], repeat=5):
        treated = (cluster % 2 == np.array(firsts)[cluster // 2]).astype(int)
        comparison = ArmComparison(Design(treated, cluster, cluster // 2))
        value, covariance = comparison.effects((untreated + treated * effects)[:, None])
        found.append((value.item(), covariance.item()))
    values, variances = np.array(found).T
    assert values.mean() == pytest.approx(effects.sum())
    assert variances.mean() >= values.var()


def test_a_stratums_level_has_one_expectation_whichever_arm_the_unit_is_in():
    rng = np.random.default_rng(0)
    outcomes = rng.normal(size=(2, 13)) + np.array([[0], [3]])
    levels = {0: [], 1: []}
    for chosen in itertools.combinations(range(11), 5):
        treated = np.isin(np.arange(13), [*chosen, 12]).astype(int)
        design = Design(treated, np.arange(13), (np.arange(13) > 10).astype(int))
        levels[treated[0]].append(_level_of_others(outcomes[treated, np.arange(13)], design)[0])
    assert np.mean(levels[0]) == pytest.approx(np.mean(levels[1]))


def test_without_covariates_the_average_is_welchs_difference_in_means():
    rng = np.random.default_rng(0)
    treated = (np.arange(60) < 20).astype(int)
    y = rng.normal(size=60) * (1 + treated)
    average = Scores.of(y, Design(treated, np.arange(60), np.zeros(60, int))).mean_of(
        np.ones((60, 1))
    )
    welch = stats.ttest_ind(y[:20], y[20:], equal_var=False)
    assert (average.value / average.se).item() == pytest.approx(welch.statistic)


@pytest.mark.parametrize("heavy", [30, 1e4])
def test_a_unit_of_great_weight_widens_the_interval_until_it_covers(heavy):
    rng = np.random.default_rng(0)
    weight = np.append(heavy, np.ones(99))
    design = Design(np.arange(100) % 2, np.arange(100), np.zeros(100, int), weight=weight)
    averages = [
        Scores.of(rng.normal(size=100), design).mean_of(np.ones((100, 1))) for _ in range(200)
    ]
    lower, upper = np.array([average.interval(0.95) for average in averages])[:, :, 0].T
    assert ((lower < 0) & (upper > 0)).mean() > 0.92
    assert np.mean([average.se**2 for average in averages]) > 0.8 * np.var(
        [average.value for average in averages]
    )


def test_an_outcome_that_is_the_treatment_shows_one_effect_for_all(simulate, method):
    hte = method("y ~ .", simulate(200).assign(y=lambda d: d.treat)).hte
    assert hte.gates().estimate.values == pytest.approx([1, 1, 1, 1, 1, 0])
    assert not hte.found()


def test_the_projection_is_the_regression_of_the_scores_with_robust_errors():
    rng = np.random.default_rng(0)
    x = sm.add_constant(rng.normal(size=(3000, 2)))
    treated = np.arange(3000) % 2
    effects = 1 + 2 * x[:, 1] + x[:, 2] ** 2
    y = (treated - 0.5) * effects + rng.normal(size=3000)
    scores = Scores.of(
        y, Design(treated, np.arange(3000), np.zeros(3000, int)), moderation=effects - 2
    )
    theirs = sm.OLS(scores.values(), x).fit(cov_type="HC2")
    np.testing.assert_allclose(scores.projection(x).value, theirs.params)
    np.testing.assert_allclose(scores.projection(x).se, theirs.bse, rtol=0.05)


def test_units_that_tie_share_their_places():
    ranks = Ranks.of(
        np.array([3.0, 1, 1, 0]), weights=np.array([1.0, 1, 3, 5]), fold=np.zeros(4, int)
    )
    np.testing.assert_allclose(ranks.in_top(np.array([0.3]))[:, 0], [1, 0.5, 0.5, 0])
    np.testing.assert_allclose(ranks.in_groups(2), [[0, 1], [0, 1], [0, 1], [1, 0]], atol=1e-12)


@pytest.fixture(scope="module")
def survey():
    """The poor gain 3 and the others 1.

    The poor are half of the sample, and a fifth of the population.
    """
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "poor": np.arange(2000) % 2,
            "x": rng.normal(size=2000),
            "treat": rng.integers(2, size=2000),
        }
    )
    frame["y"] = frame.x + frame.treat * (1 + 2 * frame.poor) + 0.3 * rng.normal(size=2000)
    return frame.assign(w=np.where(frame.poor, 0.7, 2.8))


def test_every_figure_is_for_the_population_that_the_weights_describe(survey, method):
    hte = method("y ~ .", survey, weights="w").hte
    assert hte.importance().sizes["covariate"] == 2
    assert hte.ate().estimate == pytest.approx(1.4, abs=0.05)
    assert hte.gates().estimate.values == pytest.approx([1, 1, 1, 1, 3, 2], abs=0.2)
    assert hte.clan("poor").top.item() == pytest.approx(1, abs=0.05)
    assert hte.clan("poor").sd.item() == pytest.approx(0.4)
    assert hte.projection("x").estimate.values == pytest.approx([1.4, 0], abs=0.06)
    assert hte.targeting(cost=2).gain.sel(share=0.2) == pytest.approx(0.2, abs=0.02)
    assert hte.rate("qini", rule="poor").estimate == pytest.approx(0.2 * 0.4 * 2, abs=0.01)
    assert hte.policy(1, cost=2).share == pytest.approx(0.2)
    assert "sampling weights 'w'" in hte.summary()


def test_the_scale_of_the_weights_changes_nothing_and_a_zero_leaves_a_row_out(survey, method):
    sample = survey[:400].assign(w=np.random.default_rng(1).lognormal(size=400))
    first = method("y ~ x + poor", sample, weights="w").hte
    padded = pd.concat([sample.assign(w=1000 * sample.w), survey[400:450].assign(w=0.0)])
    second = method("y ~ x + poor", padded, weights="w").hte
    for question in ("ate", "cate", "blp", "gates", "clan", "targeting", "rate", "projection"):
        xr.testing.assert_allclose(getattr(first, question)(), getattr(second, question)())
    assert repr(first.policy(cost=2)) == repr(second.policy(cost=2))


def test_attrition_that_differs_by_stratum_and_arm_biases_nothing():
    rng = np.random.default_rng(0)
    cluster = np.arange(4000) // 50
    frame = pd.DataFrame(
        {"cluster": cluster, "pair": cluster // 2, "treat": cluster % 2, "x": rng.normal(size=4000)}
    )
    is_rich = frame.pair % 2
    frame["y"] = (10 * is_rich + frame.treat + frame.x).mask(
        (is_rich == frame.treat) & (frame.index % 2 == 0)
    )
    frame["y"] += 0.1 * rng.normal(size=4000)
    forest = rct.causal_forest(
        "y ~ x", frame, cluster="cluster", strata="pair", n_trees=50, n_splits=2, seed=1
    )
    assert forest.hte.ate().estimate == pytest.approx(1, abs=0.05)
