"""The layout of a heterogeneity result: what goes into the tree, and how it is read back."""

import json
from dataclasses import fields
from typing import TYPE_CHECKING, cast

import numpy as np
import pandas as pd
import xarray as xr

from bayesrct.core.errors import InputError, NotApplicableError, listing
from bayesrct.data.encoder import Encoder
from bayesrct.data.units import Units
from bayesrct.heterogeneity import balance
from bayesrct.heterogeneity.design import Design
from bayesrct.heterogeneity.sample import LearningSample
from bayesrct.heterogeneity.trees import Trees
from bayesrct.posterior import record

# A result is a plain DataTree. Editors and type checkers are told that it has `.hte`.
if TYPE_CHECKING:
    from bayesrct.heterogeneity.accessor import HTEAccessor

    class HTEResult(xr.DataTree):
        hte: HTEAccessor
else:
    HTEResult = xr.DataTree

FOREST = "causal_forest"
GENERIC = "generic_ml"
# Uniform numbers that break ties, under the name that saved results and their seeds know them by.
NOISE = "lots"
# Generic ML's recipes.
CROSS_FITTED = "cross_fitted"
PUBLISHED = "published"
_KIND = "bayesrct_kind"


def build(
    sample: LearningSample,
    kind: str,
    *,
    units: dict[str, np.ndarray],
    splits: xr.Dataset,
    importance: np.ndarray,
    selected: np.ndarray,
) -> HTEResult:
    """Assemble a result, with its units back in the frame's order.

    `units` has `expected`, each outcome's held-out baseline; `moderation`, its held-out effect less
    the average; and `NOISE`. `splits` is what `training.stored_splits` returns.
    """
    warning = sample.warning or balance.warn_of_adjustment(units["expected"], sample.design)
    attrs = {_KIND: kind, **sample.attrs, "doubts": warning}

    order = np.argsort(sample.rows)
    covariates = xr.Dataset(
        {
            "observed": (("unit", "covariate"), sample.observed[order]),
            "importance": ("covariate", importance),
            "selected": ("covariate", selected),
        },
        coords={"covariate": [coding.name for coding in sample.encoder.codings]},
        attrs={
            "encoder": json.dumps(record.encode(sample.encoder, path="encoder", arrays={})),
            "screened": json.dumps(sample.screened),
        },
    )
    trial_arrays: dict[str, xr.Variable] = {}
    trial = record.encode(sample.trial, path="trial", arrays=trial_arrays)
    tree = xr.DataTree.from_dict(
        {
            "/": xr.Dataset(attrs=attrs),
            "units": _table_of_units(sample, units, order),
            "trial": xr.Dataset(trial_arrays, attrs={"trial": json.dumps(trial)}),
            "covariates": covariates,
            "splits": splits.isel(unit=order),
        }
    )
    return cast(HTEResult, tree)


def _table_of_units(
    sample: LearningSample, units: dict[str, np.ndarray], order: np.ndarray
) -> xr.Dataset:
    of_design = {name: codes for name, codes in vars(sample.design).items() if codes is not None}
    columns = {"outcome": sample.y, "row": sample.rows, **of_design, **units}
    table = {name: ("unit", column[order]) for name, column in columns.items()}
    labels = sample.trial.analysed.units
    for at, level in enumerate(labels.levels):
        table[f"index_{at}"] = ("unit", level)
    return xr.Dataset(table, attrs={"index_names": json.dumps(labels.names)})


def stored_forest(
    trees: Trees, *, features: np.ndarray, edges: np.ndarray, scale: float, rough_effect: float
) -> xr.Dataset:
    """The group `forest`.

    Its trees split on these `features`, and predict the effect less a rough one, in SDs.
    """
    return xr.Dataset(
        {
            "roots": ("tree", trees.roots),
            "feature": ("node", trees.feature),
            "threshold": ("node", trees.threshold),
            "child": ("node", trees.child),
            "moments": (("leaf", "moment"), trees.moments),
            "features": ("column", features),
            "edges": (("column", "edge"), edges[features]),
        },
        attrs={"scale": scale, "rough_effect": rough_effect},
    )


def checked(tree: xr.DataTree) -> xr.DataTree:
    """Refuse anything but a result of the forest or of generic ML."""
    if not isinstance(tree, xr.DataTree) or tree.attrs.get(_KIND) not in (FOREST, GENERIC):
        raise NotApplicableError(
            "This needs a result of causal_forest or generic_ml. Read a Bayesian fit with .rct."
        )
    return tree


def is_forest(tree: xr.DataTree) -> bool:
    """Whether it is the causal forest's result, and not generic ML's."""
    return tree.attrs[_KIND] == FOREST


def values(tree: xr.DataTree, path: str) -> np.ndarray:
    """One stored array."""
    return np.asarray(tree[path])


def index_of(tree: xr.DataTree) -> pd.Index:
    """The frame's own labels for the units."""
    names = json.loads(tree["units"].attrs["index_names"])
    levels = [values(tree, f"units/index_{at}") for at in range(len(names))]
    return Units(names=tuple(names), levels=tuple(levels)).index()


def covariates_of(tree: xr.DataTree) -> list[str]:
    """The names of the covariates that passed screening."""
    return values(tree, "covariates/covariate").tolist()


def encoder_of(tree: xr.DataTree) -> Encoder:
    """The encoder of the covariates that passed screening."""
    return record.decode(tree["covariates"].attrs["encoder"], arrays={})


def screened_of(tree: xr.DataTree) -> dict[str, str]:
    """The covariates that were screened out, each with its reason."""
    return json.loads(tree["covariates"].attrs["screened"])


def design_of(tree: xr.DataTree) -> Design:
    """The design of the units analysed."""
    units = tree["units"].data_vars
    stored = [field.name for field in fields(Design) if field.name in units]
    return Design(**{name: values(tree, f"units/{name}") for name in stored})


def trees_of(tree: xr.DataTree) -> Trees:
    """A causal forest's trees, checked."""
    trees = Trees(**{field.name: values(tree, f"forest/{field.name}") for field in fields(Trees)})
    trees.check(n_features=len(values(tree, "forest/features")))
    return trees


def is_cross_fitted(tree: xr.DataTree) -> bool:
    """Whether each split predicts for both halves, as in every result but those of 0.1.0."""
    return "split" not in tree["splits"].dims


def is_published(tree: xr.DataTree) -> bool:
    """Whether generic ML was run with `recipe="published"`."""
    return tree.attrs.get("recipe") == PUBLISHED


def takes_medians(tree: xr.DataTree) -> bool:
    """Whether its tests are medians over splits: by the published recipe, or as 0.1.0
    saved them.
    """
    return is_published(tree) or not is_cross_fitted(tree)


def predictions(tree: xr.DataTree, name: str, learner: str | None) -> np.ndarray:
    """The chosen learners' mean prediction of each unit's effect ("proxy") or untreated
    outcome ("baseline").
    """
    return values(tree, f"splits/{name}")[list(chosen_learners(tree, learner).values())].mean(
        axis=0
    )


def main_folds(tree: xr.DataTree) -> list[tuple[int, np.ndarray]]:
    """For each split, the row of `splits/proxy` with its predictions, and each unit's
    fold: -1 if it is not tested.
    """
    folds = list(enumerate(values(tree, "splits/fold")))
    if not is_cross_fitted(tree):
        return folds
    return [
        (repetition, np.where(fold == half, 0, -1)) for repetition, fold in folds for half in (0, 1)
    ]


def learners_of(tree: xr.DataTree) -> list[str]:
    """The learners' labels."""
    return values(tree, "splits/learner").tolist()


def chosen_learners(tree: xr.DataTree, learner: str | None) -> dict[str, int]:
    """The position of the learner named.

    With no name: the best one where medians are taken, and otherwise all.
    """
    positions = {name: at for at, name in enumerate(learners_of(tree))}
    if learner is None:
        if not takes_medians(tree):
            return positions
        learner = learners_of(tree)[tree["splits"].attrs["best"]]
    if learner not in learners_of(tree):
        raise InputError(
            f"learner={learner!r} is not one of this result's learners: {listing(positions)}."
        )
    return {learner: positions[learner]}
