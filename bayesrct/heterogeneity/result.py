"""The layout of a heterogeneity result: what goes into the tree, and how it is read back."""

import json
import warnings

import numpy as np
import pandas as pd
import xarray as xr

from bayesrct.data.encoder import Encoder
from bayesrct.data.trial import Trial
from bayesrct.data.units import Units
from bayesrct.engines import record
from bayesrct.errors import InputError
from bayesrct.heterogeneity import balance
from bayesrct.heterogeneity.assignment import Assignment
from bayesrct.heterogeneity.inference import HeldOut
from bayesrct.heterogeneity.sample import Sample


def build(
    sample: Sample,
    kind: str,
    *,
    units: dict[str, np.ndarray],
    splits: xr.Dataset,
    importance: np.ndarray,
    selected: np.ndarray,
) -> xr.DataTree:
    """Assemble a result, with its units back in the frame's order.

    `units` has `lots` and `expected`: the out-of-sample prediction (1 - p) mu1 + p mu0, up to the strata's
    levels. `splits` has `fold` (split, unit), -1 where a unit is not tested, and `proxy` (learner, split, unit). It
    may have a `baseline` beside each proxy.
    """
    attrs = {"bayesrct_kind": kind, **sample.attrs}
    if not attrs["doubts"] and (doubts := balance.doubts_of_adjustment(units["expected"], sample.assignment)):
        warnings.warn(doubts, stacklevel=4)
        attrs["doubts"] = doubts
    order = np.argsort(sample.rows)
    design = {name: codes for name, codes in vars(sample.assignment).items() if codes is not None}
    columns = {"outcome": sample.y, "row": sample.rows, **design, **units}
    table = xr.Dataset({name: ("unit", values[order]) for name, values in columns.items()})
    labels = sample.trial.analysed().units
    table = table.assign({f"index_{k}": ("unit", level) for k, level in enumerate(labels.levels)})
    covariates = xr.Dataset(
        {
            "observed": (("unit", "covariate"), sample.values[order]),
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
    return xr.DataTree.from_dict(
        {
            "/": xr.Dataset(attrs=attrs),
            "units": table.assign_attrs(index_names=json.dumps(labels.names)),
            "trial": xr.Dataset(trial_arrays, attrs={"trial": json.dumps(trial)}),
            "covariates": covariates,
            "splits": splits.isel(unit=order),
        }
    )


def values(tree: xr.DataTree, path: str) -> np.ndarray:
    """One stored array."""
    return np.asarray(tree[path])


def index_of(tree: xr.DataTree) -> pd.Index:
    """The frame's own labels for the units."""
    names = json.loads(tree["units"].attrs["index_names"])
    return Units(tuple(names), tuple(values(tree, f"units/index_{k}") for k in range(len(names)))).index()


def trial_of(tree: xr.DataTree) -> Trial | None:
    """Every randomised row of the two arms, those without an outcome too. A file of format 1 has none."""
    if "trial" not in tree.children:
        return None
    return record.decode(tree["trial"].attrs["trial"], arrays=tree.children["trial"].variables)


def encoder_of(tree: xr.DataTree) -> Encoder:
    """The encoder of the covariates that passed screening."""
    return record.decode(tree["covariates"].attrs["encoder"], arrays={})


def screened_of(tree: xr.DataTree) -> dict[str, str]:
    """The covariates that were screened out, each with its reason."""
    return json.loads(tree["covariates"].attrs["screened"])


def assignment_of(tree: xr.DataTree) -> Assignment:
    """The design of the units analysed."""
    names = ("treated", "cluster", "stratum", "stated_propensity")
    return Assignment(*(values(tree, f"units/{name}") for name in names if name in tree["units"].data_vars))


def adjusted_outcome(tree: xr.DataTree) -> np.ndarray:
    """The outcome less what the covariates predict of it out of sample."""
    return values(tree, "units/outcome") - values(tree, "units/expected")


def held_out(tree: xr.DataTree, learner: int, by: xr.DataTree | None = None) -> list[HeldOut]:
    """Each split's test of this result's outcome, on units ranked by its own learner or by one of the result `by`."""
    ranker = tree if by is None else by
    mine, theirs = _common_units(tree, ranker)
    if by is not None:
        _check_covariates(tree, by, mine, theirs)
    has_baseline = by is None and "baseline" in tree["splits"].data_vars
    y = values(tree, "units/outcome") if has_baseline else adjusted_outcome(tree)
    assignment, lots = assignment_of(tree), values(ranker, "units/lots")
    proxies = values(ranker, "splits/proxy")[learner]
    baselines = values(tree, "splits/baseline")[learner] if has_baseline else np.zeros_like(proxies)
    tests = []
    for folds, proxy, baseline in zip(values(ranker, "splits/fold"), proxies, baselines, strict=True):
        fold = np.zeros(len(y), int)
        fold[mine] = folds[theirs]
        rows, ranked = mine[folds[theirs] >= 0], theirs[folds[theirs] >= 0]
        design = assignment.take(rows, fold)
        tests.append(
            HeldOut(rows, y[rows], design, fold[rows], proxy[ranked].astype(float), baseline[ranked], lots[ranked])
        )
    return tests


def agree(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether two readings of a column are the same where both have a value, up to a file's rounding."""
    both = ~np.isnan(first - second)
    return not both.any() or bool(np.abs(first - second)[both].max() <= 1e-4 * second[both].std())


def _common_units(tree: xr.DataTree, other: xr.DataTree) -> tuple[np.ndarray, np.ndarray]:
    """The positions in each result of the units that both analysed."""
    first, second = index_of(tree), index_of(other)
    if first.is_unique and second.is_unique:
        found = second.get_indexer(first)
        mine, theirs = np.flatnonzero(found >= 0), found[found >= 0]
    else:
        _, mine, theirs = np.intersect1d(values(tree, "units/row"), values(other, "units/row"), return_indices=True)
    if len(mine):
        a, b = assignment_of(tree).take(mine), assignment_of(other).take(theirs)
        if all(np.array_equal(getattr(a, name), getattr(b, name)) for name in ("treated", "cluster", "stratum")):
            return mine, theirs
    raise InputError(
        "The two results are not of the same units and design. Fit both on the same frame, with the same "
        "treatment=, cluster= and strata=."
    )


def _check_covariates(tree: xr.DataTree, other: xr.DataTree, mine: np.ndarray, theirs: np.ndarray) -> None:
    """Frames sorted differently inside clusters, and then renumbered, agree in their design but not in these."""
    first, second = (values(side, "covariates/observed") for side in (tree, other))
    shared = [(coding.name, coding.levels, coding.state) for coding in encoder_of(other).codings]
    for k, covariate in enumerate(encoder_of(tree).codings):
        reading = (covariate.name, covariate.levels, covariate.state)
        if reading in shared and not agree(first[mine, k], second[theirs, shared.index(reading)]):
            raise InputError(
                f"The two results give the same units other values of {covariate.name!r}. Fit both on the same "
                "frame, with the same index."
            )
