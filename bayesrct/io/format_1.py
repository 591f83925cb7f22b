"""Bring a result in format 1, which bayesrct 0.1.0 wrote, up to format 2.

Format 1 stored a fit's model under the names of that release's classes and attributes. Both sides
of the tables below are stored names, so neither follows a renaming in the code.
"""

import json
from typing import Any

import numpy as np
import xarray as xr

from bayesrct.core.notes import Note
from bayesrct.design_based.estimates import Estimates
from bayesrct.io.format_1_encoders import encoder_of_fit, upgrade_covariates
from bayesrct.posterior.record import encode

_RECORDS = {
    "Problem": "model",
    "PriorInForce": "prior",
    "Distribution": "distribution",
    "Specification": "specification",
    "Column": "column",
    "Scale": "scale",
    "Product": "product_of_scales",
    "GroupTerm": "group_term",
    "Sites": "sites",
    "Estimates": "estimates",
    "Benchmark": "benchmark",
    "Grouping": "grouping",
    "Units": "units",
}
# The other fields kept their names.
_RENAMED_FIELDS = {
    ("Problem", "spec"): "trial",
    ("Distribution", "args"): "arguments",
    ("Specification", "size"): "cell_size",
    ("Specification", "spread"): "cell_sd",
    ("Column", "centre"): "mean",
    ("Column", "spread"): "sd",
    ("GroupTerm", "cor_key"): "correlation_key",
}


def upgrade(tree: xr.DataTree) -> None:
    """Rewrite a freshly loaded tree in place."""
    for node in tree.subtree:
        if node.name == "constant_data" and "problem" in node.attrs:
            structure = json.loads(node.attrs.pop("problem"))
            model = _with_stored_names(structure)
            model["trial"]["encoder"] = encoder_of_fit(model["trial"], node)
            _name_the_design(model["trial"], node)
            _restate_estimates(model["trial"], node)
            _record_notes(model["trial"])
            node.attrs["model"] = json.dumps(model)
        if node.name == "covariates" and "encoding" in node.attrs:
            upgrade_covariates(node)


def _name_the_design(trial: dict[str, Any], arrays: xr.DataTree) -> None:
    """Format 1 kept the strata and clusters only as terms: the finest strata, and the
    coarsest clusters.
    """

    def levels(group: dict[str, Any]) -> int:
        return arrays[group["labels"]["@array"]].size

    terms = trial["groups"]["@tuple"]
    trial["strata"] = max(
        (term["group"] for term in terms if term["role"] == "strata"), key=levels, default=None
    )
    trial["cluster"] = min(
        (term["group"] for term in terms if term["role"] == "cluster"), key=levels, default=None
    )


def _restate_estimates(trial: dict[str, Any], arrays: xr.DataTree) -> None:
    """Format 1 kept standard errors alone, and gave reported estimates the arms of a trial."""
    if trial["known_sd"] is not None:
        trial["estimand"] = trial.pop("arms")["codes"]
    _add_covariance(trial["ols"]["estimates"], arrays, df=trial["ols"].pop("df"))
    if trial["sites"] is not None:
        _add_covariance(trial["sites"]["own"], arrays, df=np.inf)


def _add_covariance(stored: dict[str, Any], arrays: xr.DataTree, df: float) -> None:
    se_name = stored.pop("se")["@array"]
    value = arrays[stored["value"]["@array"]].to_numpy()
    estimates = Estimates.independent(value, arrays[se_name].to_numpy(), df)
    del arrays[se_name]
    added: dict[str, xr.Variable] = {}
    stored["covariance"] = encode(estimates.covariance, f"{se_name}_covariance", added)
    stored["df"] = encode(estimates.df, f"{se_name}_df", added)
    arrays.update(added)


def _record_notes(trial: dict[str, Any]) -> None:
    """Format 1 kept a note's text alone."""
    notes = tuple(Note(kind="text", facts={}, text=text) for text in trial["notes"]["@tuple"])
    trial["notes"] = encode(notes, "notes", {})


def _with_stored_names(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    if "array" in value:
        return {"@array": value["array"]}
    if "tuple" in value:
        return {"@tuple": [_with_stored_names(item) for item in value["tuple"]]}
    if "dict" in value:
        return {"@dict": [[key, _with_stored_names(item)] for key, item in value["dict"].items()]}
    old_class = value["class"]
    record = {"@record": _RECORDS[old_class]}
    for old_field, item in value["fields"].items():
        field = _RENAMED_FIELDS.get((old_class, old_field), old_field)
        record[field] = _with_stored_names(item)
    return record
