"""Generic machine-learning inference on heterogeneous effects, with splits that respect
the design.
"""

from typing import Any, Literal

import numpy as np
import xarray as xr

from bayesrct.core.errors import InputError, listing
from bayesrct.core.keywords import checks_keywords, keywords_for
from bayesrct.heterogeneity import result
from bayesrct.heterogeneity.baseline import calibrated_moderation, fit_baseline
from bayesrct.heterogeneity.learners import OF_OUTCOMES, OF_SCORES, read_learners
from bayesrct.heterogeneity.options import named_streams, workers
from bayesrct.heterogeneity.questions.fitting import best_learner, criteria
from bayesrct.heterogeneity.sample import read_sample
from bayesrct.heterogeneity.scores import Scores
from bayesrct.heterogeneity.screening import owners_of
from bayesrct.heterogeneity.training import (
    SPLITS,
    Training,
    draw_splits,
    stored_splits,
)
from bayesrct.heterogeneity.trees import Grower, find_edges, to_bins

_RECIPES = (result.CROSS_FITTED, result.PUBLISHED)
_BASELINE_TREES = 400
_IMPORTANCE_TREES = 200


@checks_keywords
def generic_ml(
    formula: str,
    data: Any,
    *,
    treatment: str = "treat",
    control: object = None,
    treated: object = None,
    cluster: str | None = None,
    strata: str | None = None,
    propensity: float | str | None = None,
    weights: str | None = None,
    learners: Any = ("elastic_net", "random_forest"),
    recipe: Literal["cross_fitted", "published"] = "cross_fitted",
    n_splits: int = 100,
    seed: int | None = None,
    n_jobs: int = -1,
) -> result.HTEResult:
    """Test for heterogeneous effects with any learner, by training on half the trial and testing on
    the rest.

    Parameters
    ----------
    formula, data, treatment, control, treated, cluster, strata, propensity, weights
        As for `causal_forest`. Splits are by cluster within strata, and keep matched pairs whole.
    learners
        Any of "elastic_net", "random_forest", "boosting" and "neural_network", or regressors with
        `fit` and `predict`: one, a list, or a dict by label.
    recipe
        "cross_fitted" fits the learners to doubly robust scores, averages them, and takes means
        over the splits. "published" follows the paper: it fits each arm's outcomes, reports the
        best learner, takes medians over the splits, and doubles the p-values. Its intervals are
        wider.
    n_splits
        The number of splits, rounded up to an even one. With fewer, the seed matters more.
    seed, n_jobs
        The same seed gives the same result on any number of workers. -1 uses all of joblib's
        current backend.

    Returns
    -------
    xarray.DataTree
        Read it through `.hte`, starting with `.hte.summary()`. Its methods take `learner=` to test
        one learner.

    References
    ----------
    Chernozhukov, Demirer, Duflo and Fernández-Val, "Generic machine learning inference on
    heterogeneous treatment effects in randomized experiments", NBER working paper 24678.

    Examples
    --------
    >>> homes = rct.datasets.simulate_graduation(800, heterogeneity=3, seed=1)
    >>> result = rct.generic_ml(
    ...     "wealth ~ age + savings",
    ...     homes,
    ...     cluster="branch",
    ...     learners="elastic_net",
    ...     n_splits=4,
    ...     seed=1,
    ...     n_jobs=1,
    ... )
    >>> result.hte.found()
    True
    """
    if recipe not in _RECIPES:
        raise InputError(f"recipe= must be one of {listing(_RECIPES)}; got {recipe!r}.")
    is_published = recipe == result.PUBLISHED
    labelled = read_learners(learners, OF_OUTCOMES if is_published else OF_SCORES)
    stream = named_streams(seed)
    grower = Grower(threads=workers(n_jobs))
    sample = read_sample(formula, data, **keywords_for(read_sample, locals()))
    design = sample.design
    splits = draw_splits(design, n_splits=n_splits, n_learners=len(labelled), rng=stream(SPLITS))

    y = sample.standard_outcome()
    scale = sample.y.std()
    bins = to_bins(sample.x, find_edges(sample.x))
    expected = fit_baseline(
        sample.x, bins, y, design, grower=grower, n_trees=_BASELINE_TREES, rng=stream("baseline")
    )
    scores = Scores.of(y - expected, design)
    training = Training.of(sample.x, scores)
    chosen = list(labelled.values())
    baseline = {}
    if is_published:
        by_arm = [training.of_outcomes(y, in_arm=design.treated == arm) for arm in (0, 1)]
        if_control, if_treated = (one.predict(chosen, splits, n_jobs=n_jobs) for one in by_arm)
        departures = if_treated - if_control
        baseline["baseline"] = if_control * scale
    else:
        departures = training.predict(chosen, splits, n_jobs=n_jobs)
    cate = departures.mean(axis=(0, 1), dtype=float)

    # Any learner is described in the causal forest's terms: by the splits of a forest that imitates
    # its predictions.
    imitation = grower.grow(
        bins, design.blocks(), cate, n_trees=_IMPORTANCE_TREES, rng=stream("importance")
    )
    importance = np.bincount(owners_of(sample.encoder), imitation.importance())
    units = {
        "expected": expected * scale,
        "moderation": calibrated_moderation(cate, y - expected, design) * scale,
        result.NOISE: stream(result.NOISE).random(len(y)),
    }
    stored = stored_splits(
        splits, labels=list(labelled), proxy=(scores.average + departures) * scale, **baseline
    )
    selected = np.ones(len(importance), bool)
    tree = result.build(
        sample, result.GENERIC, units=units, splits=stored, importance=importance, selected=selected
    )
    tree.attrs["recipe"] = recipe
    if is_published:
        _store_best_learner(tree)
    return tree


def _store_best_learner(tree: xr.DataTree) -> None:
    """Every question starts from the best learner, and choosing it takes regressions in
    every split.
    """
    table = criteria(tree)
    splits = tree["splits"].to_dataset().assign(table.drop_vars("learner"))
    tree["splits"] = splits.assign_attrs(best=best_learner(table))
