"""A quick version of benchmarks/study/heterogeneity.py, and the real trials."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.linear_model import LinearRegression

import bayesrct as rct


@pytest.mark.parametrize(
    ("fit", "design", "options", "trials"),
    [
        ("causal_forest", {}, {"n_trees": 50, "n_splits": 10}, 50),
        ("causal_forest", {"cluster": "cluster"}, {"n_trees": 50, "n_splits": 10}, 50),
        # The tests are the forest's. A linear learner comes nearest to the bound on their variance.
        (
            "generic_ml",
            {"cluster": "cluster"},
            {"learners": LinearRegression(), "n_splits": 10},
            30,
        ),
    ],
    ids=["forest", "forest, 40 clusters", "linear learner, 40 clusters"],
)
def test_without_heterogeneity_tests_keep_their_level_and_intervals_cover(
    simulate, design, fit, options, trials
):
    errors = np.zeros(3)
    for seed in range(trials):
        trial = simulate(400, n_clusters=40 if design else None, seed=seed)
        hte = getattr(rct, fit)(
            "y ~ x0 + x1 + x2 + x3", trial, seed=seed, n_jobs=1, **design, **options
        ).hte
        ate = hte.ate()
        errors += [hte.found(), hte.gates().p_value[-1] < 0.05, not ate.lower < 1 < ate.upper]
    assert errors.max() <= stats.binom.ppf(0.995, trials, 0.05)


def test_strata_with_unequal_shares_give_the_average_over_units(method):
    rng = np.random.default_rng(0)
    rich = np.arange(4000) >= 3000
    treat = rng.random(4000) < np.where(rich, 0.7, 0.2)
    x = rng.normal(size=4000)
    trial = pd.DataFrame(
        {"y": 10 * rich + treat * (1 + 4 * rich) + x + 0.3 * rng.normal(size=4000), "x": x}
    )
    hte = method("y ~ x", trial.assign(treat=treat, rich=rich), strata="rich").hte
    assert hte.ate().estimate == pytest.approx(2, abs=0.08)
    assert hte.blp().estimate[0] == pytest.approx(2, abs=0.08)
    assert hte.cate().mean() == pytest.approx(2, abs=0.3)
    assert "weights adjust" in hte.summary()


def test_a_small_noisy_treated_arm_gets_welchs_error(method):
    rng = np.random.default_rng(0)
    treat = np.arange(1500) < 300
    y = rng.normal(size=1500) * np.where(treat, 3, 1)
    ate = method(
        "y ~ x", pd.DataFrame({"y": y, "treat": treat, "x": rng.normal(size=1500)})
    ).hte.ate()
    assert ate.se == pytest.approx(np.hypot(stats.sem(y[treat]), stats.sem(y[~treat])), rel=0.05)


def test_morocco_has_an_average_effect_near_1140_and_no_detected_heterogeneity(shared_csv, method):
    hte = method(
        "loans ~ .", shared_csv("morocco"), cluster="village", strata="pair", n_splits=20
    ).hte
    assert hte.ate().estimate == pytest.approx(1140, abs=80)
    assert not hte.found()
    summary = " ".join(hte.summary().split())
    assert "No heterogeneity was detected" in summary
    assert f"would miss a difference of {2.5 * hte.gates().se.values[-1]:,.0f} between" in summary
    assert "Don't read CLAN" in hte.clan().attrs["warning"]


@pytest.mark.parametrize("method", ["causal_forest"], indirect=True)
def test_brazil_keeps_pupils_with_gaps_and_clusters_by_school(shared_csv, method):
    hte = method(
        "outcome.test.score ~ .",
        shared_csv("brazil_schools"),
        treatment="treatment",
        cluster="school",
    ).hte
    assert hte.cate().notnull().sum() == 17299
    # The difference in means is 4.33, with an error of 0.22 by pupil and 0.58 by school.
    assert hte.ate().estimate == pytest.approx(4.33, abs=0.58)
    assert 0.3 < hte.ate().se < 0.58


def test_microcredit_as_it_is_agrees_with_the_sites_own_estimates_weighted_by_size(shared_csv):
    trial = shared_csv("microcredit")
    options = {"cluster": "cluster", "strata": "site", "n_trees": 50, "n_splits": 2, "seed": 1}
    ate = rct.causal_forest("profit ~ prior_business + C(site)", trial, **options).hte.ate()
    sites = rct.site_estimates("profit ~ treat", trial, cluster="cluster").set_index("site")
    shares = trial.dropna(subset="treat").site.value_counts(normalize=True)
    se = np.linalg.norm(shares * sites.se)
    assert ate.estimate == pytest.approx((shares * sites.estimate).sum(), abs=0.25 * se)
    assert ate.se == pytest.approx(se, rel=0.1)


def test_pakistan_agrees_with_the_difference_in_means(shared_csv, method):
    trial = shared_csv("pakistan_graduation")
    formula = "asset_index_end ~ " + " + ".join(trial.filter(like="_bsl"))
    ate = method(formula, trial, treatment="treatment").hte.ate()
    assert abs(ate.estimate - trial.groupby("treatment").asset_index_end.mean().diff()[1]) < ate.se
