"""Generic machine-learning inference on heterogeneous effects, with splits that respect the design."""

from typing import Any

import numpy as np
import xarray as xr
from joblib import Parallel, delayed, parallel_config

from bayesrct.core.keywords import checks_keywords
from bayesrct.core.process import single_threaded
from bayesrct.heterogeneity import result
from bayesrct.heterogeneity.assignment import Assignment
from bayesrct.heterogeneity.inference import HeldOut, median
from bayesrct.heterogeneity.learners import fit_and_predict, read_learners
from bayesrct.heterogeneity.sample import Sample, generator, read_sample, whole_number, workers
from bayesrct.heterogeneity.screening import owners_of
from bayesrct.heterogeneity.trees import Grower, find_edges, to_bins
from bayesrct.limits import check_cells
from bayesrct.progress import progress_bar

_CRITERION_GROUPS = 5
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
    learners: Any = ("elastic_net", "random_forest"),
    n_splits: int = 50,
    seed: int | None = None,
    n_jobs: int = -1,
) -> xr.DataTree:
    """Test for heterogeneous effects with any learner, by training on half the trial and testing on the rest.

    Parameters
    ----------
    formula, data, treatment, control, treated, cluster, strata, propensity
        As for `causal_forest`. Splits are by cluster within strata, and keep matched pairs whole.
    learners
        Any of "elastic_net", "random_forest", "boosting" and "neural_network", or regressors with `fit` and
        `predict`: one, a list, or a dict by label. Each is fitted to either arm's standardised outcome.
    n_splits
        The number of splits. Results are medians over them.
    seed, n_jobs
        The same seed gives the same result on any number of workers. -1 uses all of joblib's current backend.

    Returns
    -------
    xarray.DataTree
        Read it through `.hte`, which reports the best learner unless it is given `learner=`.

    References
    ----------
    Chernozhukov, Demirer, Duflo and Fernández-Val, "Generic machine learning inference on heterogeneous treatment
    effects in randomized experiments", NBER working paper 24678.
    """
    learners, n_splits = read_learners(learners), whole_number("n_splits", n_splits, 2)
    rng, threads = generator(seed), workers(n_jobs)
    sample = read_sample(formula, data, treatment, control, treated, cluster, strata, propensity)
    n, assignment = len(sample.y), sample.assignment
    check_cells(len(learners) * n_splits * n, "The splits' predictions", "Lower n_splits=, or use fewer learners.")
    y, scale, lots = sample.standard_outcome(), sample.y.std(), rng.random(n)

    # Each half takes its turn as the main sample, so that every unit is tested as often as any other.
    halves = [assignment.deal(2, rng) for _ in range((n_splits + 1) // 2)]
    mains = np.array([halves[split // 2] == split % 2 for split in range(n_splits)])
    tasks = (
        delayed(_one_split)(learners, sample.x, y, assignment, lots, main, split_seed)
        for main, split_seed in zip(mains, rng.integers(2**31, size=n_splits).tolist(), strict=True)
    )
    baseline, proxy = np.full((2, len(learners), n_splits, n), np.nan, np.float32)
    scores = np.empty((len(learners), n_splits, 3))
    with progress_bar(n_splits, "Splits") as bar:
        for split, (predictions, score) in enumerate(Parallel(n_jobs, return_as="generator")(tasks)):
            baseline[:, split, mains[split]], proxy[:, split, mains[split]] = predictions * scale
            scores[:, split] = score
            bar.update()

    criteria = median(scores[:, :, :2].swapaxes(0, 1)) * scale**2
    best = int(np.argmax(np.nan_to_num(criteria[:, 0])))
    cate = median(proxy[best]).astype(float)
    expected = median(baseline[best]) + (1 - assignment.propensity()) * (cate - cate.mean())
    dims = ("learner", "split", "unit")
    splits = xr.Dataset(
        {
            "fold": (dims[1:], mains.astype(np.int8) - 1),
            "proxy": (dims, proxy),
            "baseline": (dims, baseline),
            "blp_criterion": ("learner", criteria[:, 0]),
            "gates_criterion": ("learner", criteria[:, 1]),
            "degenerate_splits": ("learner", scores[:, :, 2].sum(axis=1).astype(int)),
        },
        coords={"learner": list(learners)},
        attrs={"best": best},
    )
    importance = _importance(sample, cate / scale, Grower(threads), rng)
    units = {"expected": expected, "lots": lots}
    return result.build(
        sample, "generic_ml", units=units, splits=splits, importance=importance, selected=np.ones(len(importance), bool)
    )


def _one_split(
    learners: dict[str, Any],
    x: np.ndarray,
    y: np.ndarray,
    assignment: Assignment,
    lots: np.ndarray,
    main: np.ndarray,
    seed: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Train on the auxiliary half. Return each learner's baseline and proxy for the main half, and its scores."""
    rows, design, auxiliary = np.flatnonzero(main), assignment.take(main), assignment.take(~main)
    predictions, scores = np.empty((2, len(learners), len(rows))), np.empty((len(learners), 3))
    # One thread a split: the splits are what runs in parallel, and sums then add up in one order.
    # Left to Dask's backend, a learner's own loops would send every tree to the scheduler as a task.
    with single_threaded(), parallel_config(backend="sequential"):
        known, target = x[~main], y[~main] - auxiliary.level(y[~main])[0]
        for k, learner in enumerate(learners.values()):
            untreated, treated = (
                fit_and_predict(learner, known[arm], target[arm], auxiliary.cluster[arm], x[main], seed)
                for arm in (auxiliary.treated == 0, auxiliary.treated == 1)
            )
            predictions[:, k] = untreated, treated - untreated
            test = HeldOut(rows, y[main], design, 0 * rows, treated - untreated, untreated, lots[main])
            explained = test.blp().value[1] ** 2 * test.centred.var()
            scores[k] = explained, np.mean(test.gates(np.eye(_CRITERION_GROUPS)).value ** 2), test.degenerate
    return predictions, scores


def _importance(sample: Sample, cate: np.ndarray, grower: Grower, rng: np.random.Generator) -> np.ndarray:
    """Describe any learner in the causal forest's terms: by the splits of a forest that imitates its predictions."""
    bins = to_bins(sample.x, find_edges(sample.x))
    grown = grower.grow(bins, sample.assignment.blocks(), cate - cate.mean(), _IMPORTANCE_TREES, rng)
    return np.bincount(owners_of(sample.encoder), grown.importance)
