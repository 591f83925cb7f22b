"""The honest causal forest: the pilot, the final forest, and the small forests on
halves that the tests use.
"""

from typing import Any

import numpy as np
from joblib import parallel_config

from bayesrct.core.keywords import checks_keywords, keywords_for
from bayesrct.core.limits import check_cells
from bayesrct.core.progress import progress_bar
from bayesrct.distributions.arguments import whole_number
from bayesrct.heterogeneity import result
from bayesrct.heterogeneity.baseline import calibrated_moderation, fit_baseline
from bayesrct.heterogeneity.design import Design
from bayesrct.heterogeneity.options import named_streams, workers
from bayesrct.heterogeneity.sample import read_sample
from bayesrct.heterogeneity.score_forest import random_forest
from bayesrct.heterogeneity.scores import Scores
from bayesrct.heterogeneity.screening import owners_of
from bayesrct.heterogeneity.training import (
    SPLITS,
    Training,
    draw_splits,
    stored_splits,
)
from bayesrct.heterogeneity.trees import Grower, Grown, find_edges, to_bins

_FEWEST_TREES = 50
_FEWEST_HELPER_TREES = 100
# One strong modifier takes most splits and pushes the weaker ones below average, so the best few
# always stay.
_FEWEST_SELECTED = 10


@checks_keywords
def causal_forest(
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
    n_trees: int = 2000,
    min_leaf: int = 5,
    select: bool = True,
    n_splits: int = 100,
    seed: int | None = None,
    n_jobs: int = -1,
) -> result.HTEResult:
    """Estimate each unit's effect with an honest causal forest that respects the trial's design.

    Parameters
    ----------
    formula
        `outcome ~ covariates`, all measured before treatment. `.` is every column but the outcome
        and the design's.
    data
        A pandas or polars frame.
    treatment, control, treated
        The column of assignment, the control arm's label, and, if there are several, the treated
        arm to study.
    cluster, strata
        The unit and the blocks of randomisation. Clusters and matched pairs stay whole in every
        subsample.
        Strata may be sites that each number their own clusters, or that have none and leave the
        column empty.
    propensity
        The design's probability of treatment, as a number or a column. By default, each stratum's
        treated share.
    weights
        A column of sampling weights. Every figure is then for the population that they describe.
    n_trees
        Trees in the final forest. The baseline's forest and the pilot have a quarter as many.
    min_leaf
        The fewest units of each arm on either side of a split.
    select
        Grow the final forest on the covariates of above-average importance in a pilot forest, and
        on ten at least.
    n_splits
        The number of times that a small forest is grown on half the trial, and tested on the other
        half. Tests are means over them. With fewer, the seed matters more.
    seed, n_jobs
        The same seed gives the same result on any number of threads. -1 uses every core.

    Returns
    -------
    xarray.DataTree
        Read it through `.hte`, starting with `.hte.summary()`.

    References
    ----------
    Wager and Athey (2018), JASA 113; Athey, Tibshirani and Wager (2019), Annals of Statistics 47.

    Examples
    --------
    >>> homes = rct.datasets.simulate_graduation(800, heterogeneity=3, seed=1)
    >>> quick = {"cluster": "branch", "n_trees": 50, "n_splits": 10, "seed": 1}
    >>> forest = rct.causal_forest("wealth ~ age + savings", homes, **quick)
    >>> forest.hte.found()
    True
    """
    n_trees = whole_number("n_trees", n_trees, least=_FEWEST_TREES)
    min_leaf = whole_number("min_leaf", min_leaf, least=1)
    stream = named_streams(seed)
    threads = workers(n_jobs)
    sample = read_sample(formula, data, **keywords_for(read_sample, locals()))
    design = sample.design
    check_cells(
        n_trees * len(sample.y) // min_leaf // 2,
        "The forest",
        "Lower n_trees=, or raise min_leaf=.",
    )
    splits = draw_splits(design, n_splits=n_splits, n_learners=1, rng=stream(SPLITS))

    y = sample.standard_outcome()
    scale = sample.y.std()
    edges = find_edges(sample.x)
    bins = to_bins(sample.x, edges)
    owners = owners_of(sample.encoder)
    n_helper = max(n_trees // 4, _FEWEST_HELPER_TREES)
    n_pilot = n_helper if select and owners.max() >= _FEWEST_SELECTED else 0
    with progress_bar(n_helper + n_pilot + n_trees, "Growing trees") as bar:
        grower = Grower(threads=threads, min_leaf=min_leaf, advance=bar.update)
        expected = fit_baseline(
            sample.x, bins, y, design, grower=grower, n_trees=n_helper, rng=stream("baseline")
        )
        level, rough_effect = design.level(y - expected)
        centred = y - expected - level - rough_effect * design.centred_treatment()
        grown, features, importance = _grow_on_selected(
            bins,
            centred,
            design,
            owners,
            grower=grower,
            n_pilot=n_pilot,
            n_trees=n_trees,
            rng=stream("forest"),
        )
    cate, se = grower.effects(grown.trees, bins[:, features], design.blocks(), grown.in_bag)

    scores = Scores.of(y - expected, design)
    # The trees release the GIL, so whatever backend the user has set, threads are quickest.
    with parallel_config(backend="threading"):
        departures = Training.of(sample.x, scores).predict([random_forest], splits, n_jobs=threads)
    units = {
        "cate": (cate + rough_effect) * scale,
        "cate_se": se * scale,
        "expected": expected * scale,
        "moderation": calibrated_moderation(cate, y - expected, design) * scale,
        result.NOISE: stream(result.NOISE).random(len(y)),
    }
    stored = stored_splits(
        splits, labels=[result.FOREST], proxy=(scores.average + departures) * scale
    )
    selected = np.isin(np.arange(len(importance)), owners[features])
    tree = result.build(
        sample, result.FOREST, units=units, splits=stored, importance=importance, selected=selected
    )
    tree["forest"] = result.stored_forest(
        grown.trees, features=features, edges=edges, scale=scale, rough_effect=rough_effect
    )
    return tree


def _grow_on_selected(
    bins: np.ndarray,
    y: np.ndarray,
    design: Design,
    owners: np.ndarray,
    *,
    grower: Grower,
    n_pilot: int,
    n_trees: int,
    rng: np.random.Generator,
) -> tuple[Grown, np.ndarray, np.ndarray]:
    """The final forest, the features that a pilot (if any) kept for it, and each covariate's
    importance.

    `owners` has the covariate that each feature comes from.
    """
    blocks = design.blocks()
    w = design.centred_treatment()
    weights = len(y) * design.population_shares() * design.regression_weights()

    def grow(features: np.ndarray, size: int) -> Grown:
        return grower.grow(
            bins[:, features], blocks, y, n_trees=size, rng=rng, w=w, weights=weights
        )

    features = np.arange(len(owners))
    grown = grow(features, n_pilot or n_trees)
    importance = np.bincount(owners, grown.importance())
    if n_pilot:
        least_kept = min(importance.mean(), np.sort(importance)[-_FEWEST_SELECTED])
        features = np.flatnonzero(importance[owners] >= least_kept)
        grown = grow(features, n_trees)
    return grown, features, importance
