"""Bring a result in format 2, which bayesrct 0.2.0 wrote, up to format 3. Every stored draw stays
as it is.

A default fit then held draws of two models. It gains what a fit has now: the estimates of the
slopes, by which it can be sampled again, and the average over its own units.
"""

import json
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from bayesrct.data.grouping import Grouping
from bayesrct.design_based.analysis.estimation import Analysis
from bayesrct.families import get_family
from bayesrct.models.bayesian_model import BayesianModel
from bayesrct.models.specification import DesignSpecification, TrialSpecification, design_keys
from bayesrct.models.trial.frequentist import estimate_by_design
from bayesrct.posterior import record, site_model
from bayesrct.posterior.averages import sample_shares
from bayesrct.posterior.schema import RECORDS
from bayesrct.posterior.tree import DESIGN_GROUP

_SLOPES = ["site_slope", "site_slope_loading"]


def upgrade(tree: xr.DataTree) -> None:
    """Rewrite a freshly loaded tree in place."""
    if not record.has_model(tree):
        return
    model = _read_model(tree.children[record.GROUP])
    if model.spec.site_term is not None and isinstance(model.spec, TrialSpecification):
        _add_sample_averages(tree, model)
    if not isinstance(model.spec, DesignSpecification):
        tree[record.GROUP] = record.write_model(model)
        return
    tree[record.GROUP] = record.write_model(_as_declared_now(model))
    for name in {"outcome_model", DESIGN_GROUP} & set(tree.children):
        group = tree[name].to_dataset().reset_coords()
        if _SLOPES[0] in group:
            tree[site_model.GROUP] = group[_SLOPES]
    if DESIGN_GROUP in tree.children and model.spec.site_term is not None:
        _renumber_site_term(tree, model.spec.site_position)


def _read_model(stored: xr.DataTree) -> BayesianModel:
    """Format 2 had one record for a trial and a review, which repeated the trial's rows."""
    arrays = {str(name): variable for name, variable in stored.variables.items()}
    model = json.loads(stored.attrs[record.MODEL])
    old = model["trial"]
    if old.get("arms") is None:
        kind = "review"
    else:
        kind = "written_trial" if old.get("design") is None else "design_trial"
        old["randomised"] = old.get("randomised") or _rows_as_trial(old, arrays)
        if old.get("cell_sd") is not None:
            kept = arrays[old["randomised"]["analysed"][record.ARRAY]].to_numpy()
            cell_sd = np.zeros(len(kept))
            cell_sd[kept] = arrays[old["cell_sd"][record.ARRAY]].to_numpy()
            old["randomised"]["cell_sd"] = record.encode(cell_sd, "cell_sd", arrays)
    for owner in (old, *old["groups"][record.TUPLE]):
        for column in owner["columns"][record.TUPLE]:
            # No model of a formula gave it a value.
            column.pop("ratio", None)
    model["trial"] = {name: old[name] for name in RECORDS[kind].attributes if name in old} | {
        record.RECORD: kind
    }
    return record.decode(json.dumps(model), arrays)


def _rows_as_trial(old: dict[str, Any], arrays: dict[str, xr.Variable]) -> dict[str, Any]:
    """A result that was first saved in format 1 has the rows analysed, and counts of the others."""
    analysed = np.ones(len(arrays[old["y"][record.ARRAY]]), dtype=bool)
    sites = (term["group"] for term in old["groups"][record.TUPLE] if term["role"] == "site")
    return {
        record.RECORD: "trial",
        "outcome": old["y"],
        "analysed": record.encode(analysed, "analysed", arrays),
        "site": next(sites, None),
        "counted_out": old["left_out"],
        **{name: old.get(name) for name in ("arms", "units", "strata", "cluster", "cell_size")},
    }


def _add_sample_averages(tree: xr.DataTree, model: BayesianModel) -> None:
    posterior = tree["posterior"].to_dataset()
    term, _ = model.spec.require_sites()
    labels = term.group.labels
    if "site" not in posterior.dims or set(posterior["site"].to_numpy()) != set(labels):
        # Only some sites were saved.
        return
    shares = xr.DataArray(sample_shares(model.spec), coords={"site": labels})
    for name in ("effect", "control_mean"):
        by_site = xr.DataArray(
            posterior[f"site_{name}"].variable, coords={"site": posterior["site"].variable}
        )
        posterior[f"sample_{name}"] = (by_site * shares).sum("site").variable
    tree["posterior"] = posterior


def _as_declared_now(model: BayesianModel) -> BayesianModel:
    spec = _with_binomial_clusters(model.spec.as_design())
    spec = replace(spec, design=estimate_by_design(spec.sample, spec.family, takeup=None).design)
    model = replace(model, spec=spec)
    if get_family(spec.family).is_linear:
        return model
    # Its default priors on slopes and SDs were those of the link's scale.
    keys = design_keys(spec) & set(model.priors) - {spec.columns[0].name, *spec.effect_keys}
    return model.with_defaults([key for key in keys if not model.is_given(key)])


def _with_binomial_clusters(spec: DesignSpecification) -> DesignSpecification:
    """Binomial rows then counted as clusters unasked, in a site with ten more of them
    than levels and slopes.
    """
    trial = spec.trial
    if trial.trials is None or trial.cluster is not None:
        return spec
    analysis = Analysis(spec.sample)
    is_cluster = np.zeros(len(spec.y), dtype=bool)
    for rows, design in zip(analysis.rows, analysis.regressions, strict=True):
        is_cluster[rows] = (
            len(design.y) - len(design.regression.level_mass) - design.regression.basis.shape[1]
            >= 10
        )
    if not is_cluster.any():
        return spec
    # The rows that were lost are clusters too, so that the arms' losses can be compared.
    is_row = ~trial.kept if is_cluster.all() else np.zeros(len(trial.kept), dtype=bool)
    is_row[trial.kept] = is_cluster
    positions = np.flatnonzero(is_row)
    codes = np.full(len(trial.kept), -1)
    codes[positions] = np.arange(len(positions))
    cluster = Grouping("row", codes, positions)
    return replace(spec, trial=replace(trial, cluster=cluster))


def _renumber_site_term(tree: xr.DataTree, at: int) -> None:
    """The design model's group may have left out the other group terms, and so numbered
    that of the sites 0.
    """
    group = tree[DESIGN_GROUP].to_dataset()
    if f"group_{at}" not in group:
        tree[DESIGN_GROUP] = group.rename(
            {f"group_0{end}": f"group_{at}{end}" for end in ("", "_level", "_term")}
        )
