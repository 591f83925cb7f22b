"""The honest causal forest: centring, the pilot, the final forest, and the held-out forests that the tests use."""

from dataclasses import dataclass, fields
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesrct.core.keywords import checks_keywords
from bayesrct.heterogeneity import result
from bayesrct.heterogeneity.assignment import Assignment
from bayesrct.heterogeneity.sample import FEWEST_COMPARISONS, generator, read_sample, whole_number, workers
from bayesrct.heterogeneity.screening import feature_matrix, owners_of
from bayesrct.heterogeneity.trees import Grower, Grown, Trees, find_edges, to_bins
from bayesrct.limits import check_cells
from bayesrct.progress import progress_bar

_FOLDS = FEWEST_COMPARISONS
_FEWEST_TREES = 100
# One strong modifier takes most splits and pushes the weaker ones below average, so the best few always stay.
_FEWEST_SELECTED = 10


@dataclass(frozen=True)
class _Fit:
    grown: Grown
    blocks: np.ndarray
    features: np.ndarray
    importance: np.ndarray
    expected: np.ndarray
    rough_effect: float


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
    n_trees: int = 2000,
    min_leaf: int = 5,
    select: bool = True,
    seed: int | None = None,
    n_jobs: int = -1,
) -> xr.DataTree:
    """Estimate each unit's effect with an honest causal forest that respects the trial's design.

    Parameters
    ----------
    formula
        `outcome ~ covariates`, all measured before treatment. `.` is every column but the outcome and the design's.
    data
        A pandas or polars frame.
    treatment, control, treated
        The column of assignment, the control arm's label, and, if there are several, the treated arm to study.
    cluster, strata
        The unit and the blocks of randomisation. Clusters and matched pairs stay whole in every subsample.
    propensity
        The design's chance of treatment, as a number or a column. By default, each stratum's treated share.
    n_trees
        Trees in the final forest. The helper forests have a quarter as many.
    min_leaf
        The fewest units of each arm on either side of a split.
    select
        Grow the final forest on the covariates of above-average importance in a pilot forest, and on ten at least.
    seed, n_jobs
        The same seed gives the same result on any number of threads. -1 uses every core.

    Returns
    -------
    xarray.DataTree
        Read it through `.hte`, starting with `.hte.summary()`.

    References
    ----------
    Wager and Athey (2018), JASA 113; Athey, Tibshirani and Wager (2019), Annals of Statistics 47.
    """
    n_trees, min_leaf = whole_number("n_trees", n_trees, _FEWEST_TREES // 2), whole_number("min_leaf", min_leaf, 1)
    rng, threads = generator(seed), workers(n_jobs)
    sample = read_sample(formula, data, treatment, control, treated, cluster, strata, propensity)
    check_cells(n_trees * len(sample.y) // min_leaf // 2, "The forest", "Lower n_trees=, or raise min_leaf=.")
    y, scale, assignment = sample.standard_outcome(), sample.y.std(), sample.assignment
    edges = find_edges(sample.x)
    bins, owners = to_bins(sample.x, edges), owners_of(sample.encoder)
    select = select and owners.max() >= _FEWEST_SELECTED

    def trees_in(final: int) -> int:
        return final + (1 + select) * _helper_size(final)

    with progress_bar(trees_in(n_trees) + _FOLDS * trees_in(_helper_size(n_trees)), "Growing trees") as bar:
        grower = Grower(threads, min_leaf, bar.update)
        fit = _fit(grower, bins, owners, y, assignment, n_trees, select, rng)
        cate, se = grower.effects(fit.grown.trees, bins[:, fit.features], fit.blocks, fit.grown.in_bag)

        # Each fold is ranked by forests grown, from centring on, on the next two of the five folds. Were it ranked by
        # all four others, two folds would each rank the other, their errors would be correlated, and tests would
        # reject too often.
        fold = assignment.deal(_FOLDS, rng)
        proxy = np.empty(len(y))
        for tested in range(_FOLDS):
            rows = np.flatnonzero(np.isin((fold - tested) % _FOLDS, range(1, _FOLDS // 2 + 1)))
            own = _fit(grower, bins[rows], owners, y[rows], assignment.take(rows), _helper_size(n_trees), select, rng)
            effects = grower.effects(own.grown.trees, bins[fold == tested][:, own.features])[0]
            proxy[fold == tested] = np.nan_to_num(effects) + own.rough_effect

    expected = fit.expected + (1 - 2 * assignment.propensity()) * np.nan_to_num(cate)
    tree = result.build(
        sample,
        "causal_forest",
        units={
            "cate": (cate + fit.rough_effect) * scale,
            "cate_se": se * scale,
            "expected": expected * scale,
            "lots": rng.random(len(y)),
        },
        splits=xr.Dataset(
            {"fold": (("split", "unit"), fold[None]), "proxy": (("learner", "split", "unit"), [[proxy * scale]])},
            coords={"learner": ["causal_forest"]},
            attrs={"best": 0},
        ),
        importance=fit.importance,
        selected=np.isin(np.arange(len(fit.importance)), owners[fit.features]),
    )
    trees = fit.grown.trees
    tree["forest"] = xr.Dataset(
        {
            "roots": ("tree", trees.roots),
            **{name: ("node", getattr(trees, name)) for name in ("feature", "threshold", "child")},
            "moments": (("leaf", "moment"), trees.moments),
            "features": ("column", fit.features),
            "edges": (("column", "edge"), edges[fit.features]),
        },
        attrs={"scale": scale, "rough_effect": fit.rough_effect},
    )
    return tree


def predict(tree: xr.DataTree, frame: pd.DataFrame, threads: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the effect and its standard error for each row of new data."""
    encoder = result.encoder_of(tree)
    attrs = tree["forest"].attrs
    observed = np.hstack([coding.read(frame) for coding in encoder.codings])
    x = feature_matrix(encoder, observed)[:, result.values(tree, "forest/features")]
    trees = Trees(*(result.values(tree, f"forest/{field.name}") for field in fields(Trees)))
    trees.check(x.shape[1])
    effect, se = Grower(threads).effects(trees, to_bins(x, result.values(tree, "forest/edges")))
    return (effect + attrs["rough_effect"]) * attrs["scale"], se * attrs["scale"]


def _helper_size(n_trees: int) -> int:
    return max(n_trees // 4, _FEWEST_TREES)


def _fit(
    grower: Grower,
    bins: np.ndarray,
    owners: np.ndarray,
    y: np.ndarray,
    assignment: Assignment,
    n_trees: int,
    select: bool,
    rng: np.random.Generator,
) -> _Fit:
    """Centre the outcome out of bag, choose the covariates, and grow a forest for the effect less its rough average."""
    blocks, (w, weights) = assignment.blocks(), assignment.contrast()
    # With the average effect left in, covariates that mark a cluster would let the centring learn its arm.
    level, rough_effect = assignment.level(y)
    y = y - level - rough_effect * w
    expected = grower.means_out_of_bag(grower.grow(bins, blocks, y, _helper_size(n_trees), rng), bins, blocks)
    grown = grower.grow(bins, blocks, y - expected, _helper_size(n_trees) if select else n_trees, rng, w, weights)
    importance, features = np.bincount(owners, grown.importance), np.arange(len(owners))
    if select:
        cut = min(importance.mean(), np.sort(importance)[-_FEWEST_SELECTED])
        features = np.flatnonzero(importance[owners] >= cut)
        grown = grower.grow(bins[:, features], blocks, y - expected, n_trees, rng, w, weights)
    return _Fit(grown, blocks, features, importance, expected, rough_effect)
