"""Generic ML by the published recipe, against the paper's algorithm written out with
statsmodels.
"""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
import xarray as xr
from scipy import stats
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import LinearRegression

import bayesrct as rct

QUICK = {"recipe": "published", "n_splits": 4, "seed": 1, "n_jobs": 1}
LEARNERS = {"flat": DummyRegressor(), "line": LinearRegression()}
COVARIATES = ["x0", "x1", "x2"]


@pytest.fixture(scope="module")
def trial(simulate):
    """Two strata, which treat a half and about a quarter."""
    frame = simulate(1400, spread=0.25).assign(stratum=lambda d: d.index >= 600)
    late = frame[frame.stratum]
    dropped = [*late.query("treat == 1").index[150:]]
    frame = frame.drop(dropped).reset_index(drop=True)
    return frame.assign(y=50 + 10 * frame.y + 5 * frame.stratum)


@pytest.fixture(scope="module")
def result(trial):
    return rct.generic_ml("y ~ x0 + x1 + x2", trial, strata="stratum", learners=LEARNERS, **QUICK)


def main_sample(trial, is_main):
    """One split's main sample, with the variables of Chowdhury and others' equations 2 to 4."""
    main, auxiliary = trial[is_main].copy(), trial[~is_main]
    arms = [auxiliary[auxiliary.treat == arm] for arm in (0, 1)]
    if_control, if_treated = (
        LinearRegression().fit(arm[COVARIATES], arm.y).predict(main[COVARIATES]) for arm in arms
    )
    main["B"], main["S"] = if_control, if_treated - if_control
    main["p"] = main.groupby("stratum").treat.transform("mean")
    main["D"] = main.treat - main.p
    main["group"] = ((main.S.rank() - 0.5) * 5 // len(main)).astype(int)
    return main


@pytest.fixture(scope="module")
def by_hand(trial, result):
    """For each split, each figure with its standard error."""
    splits = []
    for is_main in (fold == half for fold in result["splits/fold"].values for half in (0, 1)):
        main = main_sample(trial, is_main)
        weights = 1 / (main.p * (1 - main.p))
        blp = smf.wls("y ~ stratum + B + S + D + D:I(S - S.mean())", main, weights=weights).fit(
            cov_type="HC2"
        )
        gates = smf.wls("y ~ stratum + B + S + D:C(group)", main, weights=weights).fit(
            cov_type="HC2"
        )
        gap = gates.t_test([0, 0, 0, 0, -1, 0, 0, 0, 1])
        top, bottom = main.x0[main.group == 4], main.x0[main.group == 0]
        splits.append(
            {
                "ate": (blp.params.iloc[-2], blp.bse.iloc[-2]),
                "het": (blp.params.iloc[-1], blp.bse.iloc[-1]),
                "gap": (gap.effect.item(), gap.sd.item()),
                "clan": (top.mean() - bottom.mean(), np.hypot(top.sem(), bottom.sem())),
                "criterion": (blp.params.iloc[-1] ** 2 * main.S.var(ddof=0), np.nan),
            }
        )
    return {name: np.array([split[name] for split in splits]).T for name in splits[0]}


def test_blp_gates_and_clan_are_the_papers_medians_with_doubled_p_values(result, by_hand):
    blp = result.hte.blp(level=0.9)
    found = {
        "ate": blp.sel(term="ate"),
        "het": blp.sel(term="het"),
        "gap": result.hte.gates(level=0.9).sel(group="top-bottom"),
        "clan": result.hte.clan("x0", level=0.9).squeeze(),
    }
    for name, row in found.items():
        estimate, se = by_hand[name]
        assert row.estimate == pytest.approx(np.median(estimate), rel=1e-3), name
        assert row.se == pytest.approx(np.median(se), rel=0.01), name
        # The median of 95% intervals covers 90% of the time. Ours are t intervals, and these
        # normal.
        assert row.lower == pytest.approx(np.median(estimate - 1.96 * se), abs=0.05 * se.mean()), (
            name
        )
        assert row.upper == pytest.approx(np.median(estimate + 1.96 * se), abs=0.05 * se.mean()), (
            name
        )
    estimate, se = by_hand["het"]
    assert found["het"].p_value == pytest.approx(
        2 * np.median(2 * stats.norm.sf(estimate / se)), rel=0.2
    )


def test_the_learner_reported_has_the_largest_median_criterion(result, by_hand):
    table = result.hte.learners()
    assert table.blp_criterion.values == pytest.approx(
        [0, np.median(by_hand["criterion"][0])], rel=1e-3
    )
    assert table.best.values.tolist() == [False, True]
    assert table.degenerate_splits.values.tolist() == [4, 0]
    xr.testing.assert_identical(result.hte.cate(), result.hte.cate(learner="line"))
    assert "as published (line, medians over 4 splits" in result.hte.summary()


def test_a_saved_result_keeps_its_recipe_and_answers_the_questions_that_the_paper_lacks(
    result, trial, tmp_path
):
    rct.save(result, tmp_path / "result.nc")
    hte = rct.load(tmp_path / "result.nc").hte
    assert hte.summary() == result.hte.summary()
    assert hte.targeting().everyone == pytest.approx(hte.ate().estimate.item())
    assert hte.projection("x0").lower.sel(term="x0") > 0
    default = rct.generic_ml(
        "y ~ x0", trial, strata="stratum", learners=LinearRegression(), n_splits=2, n_jobs=1, seed=1
    )
    for gates in (hte.gates(by=default), default.hte.gates(by=result)):
        assert gates.estimate.sel(group="top-bottom") > 0


def test_every_named_learner_finds_a_strong_modifier_from_the_arms_outcomes(simulate):
    names = ["elastic_net", "random_forest", "boosting", "neural_network"]
    hte = rct.generic_ml(
        "y ~ .", simulate(600, spread=1.5), learners=names, **QUICK | {"n_splits": 2}
    ).hte
    assert all(hte.found(learner=name) for name in names)


def test_sampling_weights_set_the_groups_and_their_effects():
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
    frame["w"] = np.where(frame.poor, 1, 4)
    hte = rct.generic_ml("y ~ .", frame, weights="w", learners=LinearRegression(), **QUICK).hte
    assert hte.blp().estimate.values == pytest.approx([1.4, 1], abs=0.05)
    assert hte.gates().estimate.values == pytest.approx([1, 1, 1, 1, 3, 2], abs=0.2)


def test_the_smallest_trial_allowed_gives_finite_estimates(simulate):
    hte = rct.generic_ml(
        "y ~ .", simulate(200, n_clusters=10), cluster="cluster", strata="pair", **QUICK
    ).hte
    assert np.isfinite(hte.gates().to_dataarray()).all()


def test_another_recipe_is_refused(trial):
    with pytest.raises(rct.InputError, match="'cross_fitted', 'published'"):
        rct.generic_ml("y ~ x0", trial, recipe="paper")
