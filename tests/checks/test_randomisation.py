import itertools

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import stats

import bayesrct as rct
from bayesrct.design_based.randomisation.p_values import redraw_p_values
from bayesrct.design_based.randomisation.redraws import RandomisedUnits
from bayesrct.design_based.randomisation.statistics import effect_statistics
from bayesrct.models.measured import measured_outcome
from tests.trials import firms, households


def randomisation_test(formula, frame, **design):
    return rct.fit(formula, frame, seed=1, **design).rct.randomisation_test(20_000)


def assert_within_monte_carlo_error(found, exact):
    assert abs(found["p_value"].item() - exact) < 4 * found["monte_carlo_se"].item()


def test_the_bogota_vendors_have_the_published_p_value(shared_csv):
    formula = "dayscorab ~ b_treat + b_dayscorab + miss_b_dayscorab + round2 + round3"
    design = {"treatment": "b_treat", "cluster": "b_block", "strata": "b_pair"}
    found = randomisation_test(formula, shared_csv("bogota_vendors"), **design)
    # The reference is from 1,000 draws, so its own error is 0.01.
    assert found["p_value"].item() == pytest.approx(0.107, abs=0.02)


def test_without_strata_it_is_scipys_exact_permutation_test_of_welchs_t():
    frame = pd.DataFrame(
        {"treat": [1] * 4 + [0] * 9, "y": np.random.default_rng(3).lognormal(size=13)}
    )

    def welch(treated, control, axis):
        return np.abs(stats.ttest_ind(treated, control, equal_var=False, axis=axis).statistic)

    exact = stats.permutation_test((frame.y[:4], frame.y[4:]), welch, alternative="greater")
    found = randomisation_test("y ~ treat", frame)
    assert abs(found["statistic"].item()) == pytest.approx(exact.statistic)
    assert_within_monte_carlo_error(found, exact.pvalue)


def test_clusters_are_redrawn_inside_strata_and_a_lost_cluster_with_them():
    rng = np.random.default_rng(2)
    village = np.repeat(np.arange(10), rng.integers(2, 7, 10))
    frame = pd.DataFrame(
        {"village": village, "block": village // 5, "x": rng.normal(size=len(village))}
    )
    frame["treat"] = 1 * np.isin(village, [0, 1, 5, 6, 7])
    frame["w"] = rng.uniform(1, 3, len(frame))
    frame["y"] = (frame.x + frame.treat + rng.normal(size=len(frame))).mask(village == 3)

    seen = frame.dropna()
    x = np.column_stack([seen.x, seen.block == 0, seen.block == 1])
    root = np.sqrt(seen.w.to_numpy())
    residuals = seen.y - x @ np.linalg.lstsq(root[:, None] * x, root * seen.y)[0]
    totals = np.bincount(seen.village, seen.w * residuals).reshape(2, 5)

    def statistic(*treated):
        arms = [
            (np.take(block, at), np.delete(block, at))
            for block, at in zip(totals, treated, strict=True)
        ]
        variance = sum(arm.var(ddof=1) / len(arm) for pair in arms for arm in pair)
        return abs(sum(first.mean() - second.mean() for first, second in arms)) / np.sqrt(variance)

    assignments = itertools.product(
        itertools.combinations(range(5), 2), itertools.combinations(range(5), 3)
    )
    every = np.array([statistic(*treated) for treated in assignments])
    found = randomisation_test(
        "y ~ treat + x", frame, cluster="village", strata="block", weights="w"
    )
    assert abs(found["statistic"].item()) == pytest.approx(every[0])
    assert_within_monte_carlo_error(found, np.mean(every >= every[0]))


def with_dropout(seed, people=400):
    """Three waves with no effect. Controls whose last outcome was low drop out."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({"id": np.arange(people).repeat(3), "wave": np.tile([1, 2, 3], people)})
    frame["treat"] = frame.id % 2
    frame["y"] = rng.normal(size=people)[frame.id] + 0.7 * rng.normal(size=len(frame))
    leaves = (rng.logistic(size=len(frame)) < -1.2 - frame.groupby("id").y.shift()) & (
        frame.treat == 0
    )
    return frame[~leaves.groupby(frame.id).cummax()]


def test_with_dropout_the_tests_are_of_the_weighted_estimate():
    frame = with_dropout(0, people=3000).assign(z=lambda d: d.y**3)
    assert frame.groupby("treat").y.mean().diff()[1] < -0.15
    table = rct.effects_table(
        ["y", "z"], "{outcome} ~ treat", frame, unit="id", time="wave", redraws=1000, seed=1
    )
    assert table["p_randomisation"].tolist() == pytest.approx(table["p_value"].tolist(), abs=0.05)
    assert table["p_romano_wolf"].min() > 0.05


def test_with_dropout_the_test_holds_its_size():
    rng = np.random.default_rng(0)
    p_values = []
    for seed in range(100):
        spec = rct.Model("y ~ treat", with_dropout(seed), unit="id", time="wave")._model.spec
        statistics = effect_statistics(
            [measured_outcome(spec)], RandomisedUnits.of(spec.trial), redraws=99, rng=rng
        )
        p_values.append(redraw_p_values(statistics).item())
    assert np.mean(np.array(p_values) <= 0.05) <= 0.1


def test_five_pairs_can_never_give_less_than_one_in_sixteen():
    frame = firms().head(10).assign(pair=np.arange(10) // 2, y=lambda d: d.y + 100 * d.treat)
    assert_within_monte_carlo_error(randomisation_test("y ~ treat", frame, strata="pair"), 2 / 2**5)


def test_an_arms_test_is_the_same_whatever_another_arm_did():
    frame = firms()
    design = {"treatment": "arm", "control": "none"}
    before = randomisation_test("y ~ arm + x", frame, **design)
    after = randomisation_test(
        "y ~ arm + x", frame.assign(y=frame.y + 50 * (frame.arm == "kind")), **design
    )
    assert after["p_value"].sel(arm="cash") == before["p_value"].sel(arm="cash")
    assert after["p_value"].sel(arm="kind") < 0.001


def test_a_sites_level_plays_no_part_and_the_result_saves(tmp_path):
    frame = households(3).assign(y=lambda d: d.y - d.treat)
    first = randomisation_test("y ~ treat + (treat | site)", frame, cluster="village")
    moved = randomisation_test(
        "y ~ treat + (treat | site)", frame.assign(y=frame.y + 99 * frame.site), cluster="village"
    )
    xr.testing.assert_allclose(first, moved)
    rct.save(first, tmp_path / "test.nc")
    assert rct.load(tmp_path / "test.nc")["p_value"] == first["p_value"]


def test_an_assignment_that_cannot_be_redrawn_is_refused():
    split = households(2).assign(village=lambda d: d.index // 5, training=lambda d: d.index % 2)
    with pytest.raises(rct.NotApplicableError, match="one factor at a time"):
        randomisation_test(
            "y ~ treat * training", split, treatment=["treat", "training"], cluster="village"
        )
    with pytest.raises(rct.NotApplicableError, match="Each row stands for several units"):
        randomisation_test("y ~ treat", firms().assign(n=5, s=1.0), n="n", sd="s")
    with pytest.raises(rct.NotApplicableError, match="reported estimates"):
        rct.meta(
            "estimate ~ 1 + (1|school)", rct.datasets.eight_schools(), seed=1
        ).rct.randomisation_test()


@pytest.mark.parametrize("options", [{"draws": 0}, {"draws": 0.5}, {"draws": 10**10}, {"seed": -1}])
def test_bad_draws_or_seeds_are_refused(options):
    with pytest.raises(rct.InputError, match=next(iter(options))):
        rct.fit("y ~ treat", firms(), seed=1).rct.randomisation_test(**options)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("Surv(time, event) ~ treat + x", {"family": "survival", "horizon": 1}),
        ("event ~ treat + x + offset(log(time))", {"family": "poisson"}),
    ],
)
def test_what_is_redrawn_does_not_depend_on_the_assignment(formula, options):
    frame = firms().assign(time=lambda d: np.exp(d.y), event=lambda d: 1 * (d.index % 5 > 1))
    first = measured_outcome(rct.Model(formula, frame, **options)._model.spec)
    second = measured_outcome(
        rct.Model(formula, frame.assign(treat=1 * (frame.index < 60)), **options)._model.spec
    )
    np.testing.assert_allclose(first.y, second.y)
