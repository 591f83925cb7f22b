"""Generic machine-learning inference on heterogeneous effects, with splits that respect the design."""

from typing import Any

import numpy as np
import xarray as xr
from joblib import Parallel, delayed, parallel_config

from bayesrct.core.keywords import checks_keywords
from bayesrct.core.process import single_threaded
from bayesrct.core.progress import progress_bar
from bayesrct.heterogeneity import result
from bayesrct.heterogeneity.baseline import calibrated_moderation, fit_baseline
from bayesrct.heterogeneity.learners import read_learners
from bayesrct.heterogeneity.options import named_streams, workers
from bayesrct.heterogeneity.sample import read_sample
from bayesrct.heterogeneity.scores import Scores
from bayesrct.heterogeneity.screening import owners_of
from bayesrct.heterogeneity.training import SPLITS, Learner, Training, count_repetitions, draw_splits, stored_splits
from bayesrct.heterogeneity.trees import Grower, find_edges, to_bins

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
    n_splits: int = 100,
    seed: int | None = None,
    n_jobs: int = -1,
) -> xr.DataTree:
    """Test for heterogeneous effects with any learner, by training on half the trial and testing on the rest.

    Parameters
    ----------
    formula, data, treatment, control, treated, cluster, strata, propensity, weights
        As for `causal_forest`. Splits are by cluster within strata, and keep matched pairs whole.
    learners
        Any of "elastic_net", "random_forest", "boosting" and "neural_network", or regressors with `fit` and
        `predict`: one, a list, or a dict by label. Each is fitted to standardised doubly robust scores.
    n_splits
        The number of splits, rounded up to an even one. Results are means over them. With fewer, the seed matters more.
    seed, n_jobs
        The same seed gives the same result on any number of workers. -1 uses all of joblib's current backend.

    Returns
    -------
    xarray.DataTree
        Read it through `.hte`, which tests the average of the learners' predictions unless it is given `learner=`.

    References
    ----------
    Chernozhukov, Demirer, Duflo and Fernández-Val, "Generic machine learning inference on heterogeneous treatment
    effects in randomized experiments", NBER working paper 24678.

    Examples
    --------
    >>> homes = rct.datasets.simulate_graduation(800, heterogeneity=3, seed=1)
    >>> result = rct.generic_ml(
    ...     "wealth ~ age + savings", homes, cluster="branch", learners="elastic_net", n_splits=4, seed=1, n_jobs=1
    ... )
    >>> result.hte.found()
    True
    """
    labelled = read_learners(learners)
    n_repetitions = count_repetitions(n_splits)
    stream = named_streams(seed)
    grower = Grower(threads=workers(n_jobs))
    sample = read_sample(
        formula,
        data,
        treatment=treatment,
        control=control,
        treated=treated,
        cluster=cluster,
        strata=strata,
        propensity=propensity,
        weights=weights,
    )
    design = sample.design
    splits = draw_splits(design, n_repetitions=n_repetitions, n_learners=len(labelled), rng=stream(SPLITS))

    y = sample.standard_outcome()
    scale = sample.y.std()
    bins = to_bins(sample.x, find_edges(sample.x))
    expected = fit_baseline(sample.x, bins, y, design, grower=grower, n_trees=_BASELINE_TREES, rng=stream("baseline"))
    scores = Scores.of(y - expected, design)
    departures = _predict_halves(Training.of(sample.x, scores), list(labelled.values()), splits, n_jobs=n_jobs)
    cate = departures.mean(axis=(0, 1), dtype=float)

    # Any learner is described in the causal forest's terms: by the splits of a forest that imitates its predictions.
    imitation = grower.grow(bins, design.blocks(), cate, n_trees=_IMPORTANCE_TREES, rng=stream("importance"))
    importance = np.bincount(owners_of(sample.encoder), imitation.importance())
    units = {
        "expected": expected * scale,
        "moderation": calibrated_moderation(cate, y - expected, design) * scale,
        result.NOISE: stream(result.NOISE).random(len(y)),
    }
    stored = stored_splits(splits, (scores.average + departures) * scale, labels=list(labelled))
    selected = np.ones(len(importance), bool)
    return result.build(sample, result.GENERIC, units=units, splits=stored, importance=importance, selected=selected)


def _predict_halves(
    training: Training, learners: list[Learner], splits: list[tuple[np.ndarray, int]], *, n_jobs: int
) -> np.ndarray:
    """The learners' predictions, as (learner, repetition, unit)."""
    tasks = (delayed(_one_repetition)(training, learners, fold, seed) for fold, seed in splits)
    predictions = []
    with progress_bar(len(splits), "Testing on halves") as bar:
        for of_repetition in Parallel(n_jobs, return_as="generator")(tasks):
            predictions.append(of_repetition)
            bar.update()
    return np.stack(predictions, axis=1)


def _one_repetition(training: Training, learners: list[Learner], fold: np.ndarray, seed: int) -> np.ndarray:
    # The repetitions are what runs in parallel. With one thread each, sums add up in one order.
    # Left to Dask's backend, a learner's own loops would send every tree to the scheduler as a task.
    with single_threaded(), parallel_config(backend="sequential"):
        return training.predict_halves(learners, fold, seed)
