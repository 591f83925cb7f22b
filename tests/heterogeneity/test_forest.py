from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import bayesrct as rct
from bayesrct.heterogeneity.design import Design
from bayesrct.heterogeneity.score_forest import random_forest
from bayesrct.heterogeneity.scores import Scores
from bayesrct.heterogeneity.training import Training
from bayesrct.heterogeneity.trees import Grower, find_edges, to_bins


def test_the_forest_recovers_a_step_with_intervals_that_cover(simulate):
    trial = simulate(3000, spread=1.0, p=15)
    hte = rct.causal_forest("y ~ .", trial, n_trees=400, seed=1).hte
    truth, predicted = 1 + np.sign(trial.x0.to_numpy()), hte.predict()
    assert np.sqrt(np.mean((hte.cate().values - truth) ** 2)) < 0.25
    assert ((predicted.lower < truth) & (truth < predicted.upper)).mean() > 0.85
    importance = hte.importance()
    assert importance.covariate[0] == "x0"
    assert importance.sum() == pytest.approx(1)
    assert importance.selected.values.tolist() == [True] * 10 + [False] * 5


@pytest.mark.parametrize("n_clusters", [None, 40])
def test_standard_errors_match_the_spread_of_predictions_over_trials(simulate, n_clusters):
    new = to_bins(np.zeros((1, 4)), edges := find_edges(simulate(400).filter(like="x").to_numpy()))
    grower, results = Grower(1), []
    for seed in range(80):
        trial = simulate(400, n_clusters=n_clusters, seed=seed)
        bins, blocks = (
            to_bins(trial.filter(like="x").to_numpy(), edges),
            np.arange(400) % (n_clusters or 400),
        )
        y, w = (trial.y - trial.x1).to_numpy(), trial.treat.to_numpy() - 0.5
        grown = grower.grow(bins, blocks, y, n_trees=1000, rng=np.random.default_rng(seed), w=w)
        results.append(grower.effects(grown.trees, new))
    effects, errors = np.array(results)[:, :, 0].T
    assert 0.8 < np.sqrt(np.mean(errors**2)) / effects.std() < 1.4


def test_threads_change_no_number(simulate):
    one, three = (
        rct.causal_forest("y ~ .", simulate(), n_trees=100, seed=3, n_jobs=jobs) for jobs in (1, 3)
    )
    xr.testing.assert_identical(one, three)


def test_a_clusters_own_outcomes_never_reach_its_out_of_bag_effects(simulate):
    trial = simulate(n_clusters=20)
    x, blocks, w = (
        trial.filter(like="x").to_numpy(),
        trial.cluster.to_numpy(),
        trial.treat.to_numpy() - 0.5,
    )
    bins, grower = to_bins(x, find_edges(x)), Grower(1)

    def effects(y):
        grown = grower.grow(bins, blocks, y, n_trees=100, rng=np.random.default_rng(0), w=w)
        return grower.effects(grown.trees, bins, blocks, grown.in_bag)[0]

    before, after = effects(trial.y.to_numpy()), effects(trial.y.to_numpy() + 50 * (blocks == 7))
    assert ((before == after) == (blocks == 7)).all()


def test_what_ranks_a_half_never_sees_its_scores(simulate):
    trial = simulate(n_clusters=40, spread=1.0)
    design = Design(trial.treat.to_numpy(), trial.cluster.to_numpy(), trial.pair.to_numpy())
    training = Training.of(trial.filter(like="x").to_numpy(), Scores.of(trial.y.to_numpy(), design))
    fold = design.split(2, np.random.default_rng(0))
    changed = replace(training, target=np.where(fold == 0, training.target[::-1], training.target))
    before, after = (
        one.predict_halves([random_forest], fold, seed=1)[0] for one in (training, changed)
    )
    assert ((before == after) == (fold == 0)).all()


def test_the_seed_moves_no_estimate_by_a_quarter_of_its_error(simulate):
    trial = simulate(spread=0.2)
    results = [
        rct.causal_forest("y ~ .", trial, n_trees=50, seed=seed, n_jobs=1).hte for seed in range(6)
    ]
    for question in ("ate", "blp", "gates", "clan", "rate"):
        tables = xr.concat([getattr(hte, question)() for hte in results], "seed")
        assert (tables.estimate.std("seed", ddof=1) < 0.25 * tables.se.mean("seed")).all(), question


@pytest.fixture(scope="module")
def messy(simulate):
    trial = simulate(spread=1.0).assign(
        region=np.resize(["north", "south", "east"], 600), size=lambda d: np.exp(d.x2)
    )
    trial.loc[::7, "x0"] = np.nan
    trial.loc[::11, "region"] = None
    formula = "y ~ x0 + x1 + C(region) + np.log(size) + I(x1 * x3)"
    return trial, rct.causal_forest(formula, trial, n_trees=100, seed=1)


def test_a_saved_forest_predicts_for_new_data_matched_by_name(messy, tmp_path):
    trial, forest = messy
    rct.save(forest, tmp_path / "forest.nc")
    loaded = rct.load(tmp_path / "forest.nc")
    new = trial.iloc[[7, 11, 4], ::-1].drop(columns=["y", "treat"]).assign(extra="text")
    xr.testing.assert_identical(
        loaded.hte.predict(new), forest.hte.predict(trial).sel(unit=[7, 11, 4])
    )
    assert np.corrcoef(loaded.hte.cate(trial), forest.hte.cate())[0, 1] > 0.95


def test_new_data_with_a_missing_column_or_an_unseen_level_is_refused(messy):
    trial, forest = messy
    with pytest.raises(rct.InputError, match="'size'"):
        forest.hte.predict(trial.drop(columns="size"))
    with pytest.raises(rct.InputError, match="'west', which the trial never saw"):
        forest.hte.predict(trial.assign(region="west"))


def test_a_result_whose_trees_were_cut_is_refused(messy):
    trial, forest = messy
    with pytest.raises(rct.InputError, match="incomplete"):
        forest.isel(node=slice(50)).hte.predict(trial)


@pytest.mark.parametrize("kind", ["gaps", "category"])
def test_an_effect_that_follows_gaps_or_a_category_is_found(simulate, method, kind):
    trial = simulate(900)
    marked = np.random.default_rng(1).random(900) < 0.3
    z = (
        np.where(marked, np.nan, trial.x2**2)
        if kind == "gaps"
        else np.where(marked, "b", np.resize(list("acd"), 900))
    )
    hte = method("y ~ .", trial.assign(z=z, y=trial.y + 2 * marked * trial.treat)).hte
    assert hte.found()
    assert hte.importance().covariate[0] == "z"
    assert pd.Series(hte.cate()).groupby(marked).mean().diff()[True] > 1
