"""Lay draws out as a DataTree in ArviZ's layout.

Users' labels are coordinates, never variable names.
"""

import itertools
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from bayesrct.engines.draws import Draws, Settings, part_prefix
from bayesrct.families.base import MAIN
from bayesrct.models.bayesian_model import BayesianModel
from bayesrct.models.priors.links import part_spec, parts_of
from bayesrct.models.specification import (
    DesignSpecification,
    ReviewSpecification,
    Specification,
    design_keys,
)
from bayesrct.models.terms import GroupTerm, Scale
from bayesrct.posterior.averages import Estimands, sample_shares
from bayesrct.posterior.record import GROUP, write_model, write_settings

SAMPLE = ("chain", "draw")
# A result of format 2 with a link has its design model's parameters here, and the family's own in
# its posterior.
DESIGN_GROUP = "design_model"
# Each variable's dimensions and draws, by its name.
_Variables = dict[str, tuple[tuple[str, ...], np.ndarray]]


def build_tree(
    model: BayesianModel, draws: Draws, estimands: Estimands | None, settings: Settings
) -> xr.DataTree:
    """Assemble a fit."""
    spec = model.spec
    variables = {} if estimands is None else _estimand_variables(spec, estimands)
    for name, part in _drawn_parts(spec).items():
        own = _parameter_variables(part, draws.part(name))
        variables |= {part_prefix(name) + key: variable for key, variable in own.items()}
    in_use = {dim for dims, _ in variables.values() for dim in dims}
    labels = {dim: own for dim, own in parameter_labels(spec).items() if dim in in_use}
    sample = {"chain": np.arange(settings.chains), "draw": np.arange(settings.draws)}
    coords = xr.Coordinates(sample | labels)
    # Indexes take longer to make than the rest of a group.
    of_draws = xr.Coordinates(
        {dim: coords.variables[dim] for dim in SAMPLE},
        {dim: coords.xindexes[dim] for dim in SAMPLE},
    )
    groups = {
        "posterior": xr.Dataset(variables, coords),
        "sample_stats": xr.Dataset(
            {name: (SAMPLE, values) for name, values in draws.stats.items()}, of_draws
        ),
        "observed_data": xr.Dataset({"outcome": ("row", spec.as_reported(spec.y))}),
        GROUP: write_model(model),
    }
    if draws.effect_likelihood is not None:
        mean, sd = np.moveaxis(draws.effect_likelihood, -1, 0)
        groups["effect_likelihood"] = xr.Dataset(
            {"mean": (SAMPLE, mean), "sd": (SAMPLE, sd)}, of_draws
        )
    attrs = {
        "bayesrct_kind": "fit",
        "formula": spec.formula,
        "family": spec.family,
        "engine": draws.engine,
    }
    return tree_of(groups, attrs | {"settings": write_settings(settings)})


def tree_of(groups: dict[str, xr.Dataset], attrs: dict[Any, Any]) -> xr.DataTree:
    """As `DataTree.from_dict`, which would copy every group several times."""
    tree = xr.DataTree()
    tree.attrs = attrs
    tree.children = {name: xr.DataTree(group) for name, group in groups.items()}
    return tree


def read_draws(tree: xr.DataTree, spec: Specification) -> Draws:
    """A fit's parameters as an engine returned them, without the sampler's statistics."""
    posterior = tree[DESIGN_GROUP if DESIGN_GROUP in tree.children else "posterior"].to_dataset()
    parts = {
        name: _read_part(posterior, part, part_prefix(name))
        for name, part in _drawn_parts(spec).items()
    }
    return Draws.of_parts(parts)


def parameter_labels(spec: Specification) -> dict[str, Any]:
    """The labels along each dimension of a fit's posterior, after its chains and draws."""
    labels: dict[str, Any] = {"arm": spec.effect_labels} if len(spec.effects) > 1 else {}
    if spec.site_term is not None:
        labels["site"] = spec.site_term.group.labels
    # The main part has every parameter that another has.
    for dimensions in _dimensions(_drawn_parts(spec)[MAIN]).values():
        labels |= dimensions
    return labels


def _drawn_parts(spec: Specification) -> dict[str, Specification]:
    """Each linear predictor by name, the main one first, with the parameters that a fit draws.

    The design model has one, and no SDs of rows or strata.
    """
    if not isinstance(spec, DesignSpecification):
        return {part.name: part_spec(spec, part) for part in reversed(parts_of(spec))}
    keys = design_keys(spec)
    groups = tuple(
        term if term.role == "site" else replace(term, blocks=()) for term in spec.groups
    )
    scales = tuple(scale for scale in spec.scales if scale.key in keys)
    return {MAIN: replace(spec, groups=groups, scales=scales)}


def _read_part(posterior: xr.Dataset, spec: Specification, prefix: str) -> Draws:
    def values(name: str) -> np.ndarray:
        return posterior[prefix + name].transpose(*SAMPLE, ...).to_numpy()

    scales: dict[str, np.ndarray] = {}
    for name, members in _scale_variables(spec).items():
        ends = np.cumsum([len(scale.typical) for scale in members])
        blocks = np.split(np.atleast_3d(values(name)), ends[:-1], axis=-1)
        scales |= {scale.key: block for scale, block in zip(members, blocks, strict=True)}
    effects = [
        values(name) if (name := f"group_{at}") in posterior else None
        for at in range(len(spec.groups))
    ]
    correlations: list[np.ndarray | None] = [None] * len(spec.groups)
    for k, (at, i, j) in enumerate(_pairs(spec)):
        if (matrix := correlations[at]) is None:
            identity = np.eye(len(spec.groups[at].columns))
            matrix = correlations[at] = np.tile(identity, (*values("cor").shape[:2], 1, 1))
        matrix[..., i, j] = matrix[..., j, i] = values("cor")[..., k]
    return Draws(values("coefficient"), scales, effects, correlations)


def _estimand_variables(spec: Specification, found: Estimands) -> _Variables:
    variables: _Variables = {}
    several = len(spec.effects) > 1
    has_mean = any(column.role == "intercept" for column in spec.columns)
    in_sample = (
        None
        if found.sites is None or isinstance(spec, ReviewSpecification)
        else sample_shares(spec) @ found.sites
    )
    for pattern, values, dims in (
        ("{}", found.average, SAMPLE),
        ("sample_{}", in_sample, SAMPLE),
        ("site_{}", found.sites, (*SAMPLE, "site")),
        ("{}_site_sd", found.site_sd, SAMPLE),
        ("new_site_{}", found.new_site, SAMPLE),
    ):
        if values is not None:
            variables[pattern.format("effect")] = (
                ((*dims, "arm"), values[..., 1:]) if several else (dims, values[..., 1])
            )
            if has_mean:
                variables[pattern.format("control_mean")] = (dims, values[..., 0])
    return variables


def _parameter_variables(spec: Specification, draws: Draws) -> _Variables:
    """Those of one linear predictor. A group term whose effects were not kept has none."""
    values = {"coefficient": draws.coefficients}
    for name, members in _scale_variables(spec).items():
        values[name] = np.concatenate([draws.scales[scale.key] for scale in members], axis=-1)
    if pairs := [draws.correlation_of(at)[..., i, j] for at, i, j in _pairs(spec)]:
        values["cor"] = np.stack(pairs, axis=-1)
    values |= {f"group_{at}": one for at, one in enumerate(draws.group_effects) if one is not None}
    return {
        name: ((*SAMPLE, *dims), values[name] if dims else values[name][..., 0])
        for name, dims in _dimensions(spec).items()
        if name in values
    }


def _dimensions(spec: Specification) -> dict[str, dict[str, Any]]:
    """For each variable of one linear predictor, the labels along each of its dimensions."""
    found: dict[str, dict[str, Any]] = {"coefficient": {"term": [one.name for one in spec.columns]}}
    for name, members in _scale_variables(spec).items():
        if name == "sigma":
            found[name] = {} if members[0].labels is None else {"sigma_level": members[0].labels}
        else:
            found[name] = {f"{name}_term": [label for scale in members for label in scale.names]}
    if names := [_correlation_name(spec.groups[at], i, j) for at, i, j in _pairs(spec)]:
        found["cor"] = {"cor_term": names}
    for at, term in enumerate(spec.groups):
        found[f"group_{at}"] = {
            f"group_{at}_level": term.group.labels,
            f"group_{at}_term": [f"{column.name}|{term.group.name}" for column in term.columns],
        }
    return found


def _correlation_name(term: GroupTerm, i: int, j: int) -> str:
    names = ["1" if column.role == "intercept" else column.name for column in term.columns]
    return f"cor({names[i]}, {names[j]}|{term.group.name})"


def _scale_variables(spec: Specification) -> dict[str, list[Scale]]:
    """The scales by the variable that holds them: `sigma`, `sigma_ratio`, `sd` or `sd_ratio`."""
    found: dict[str, list[Scale]] = {}
    for scale in spec.scales:
        found.setdefault(scale.key.partition("(")[0], []).append(scale)
    return found


def _pairs(spec: Specification) -> list[tuple[int, int, int]]:
    return [
        (at, i, j)
        for at, term in enumerate(spec.groups)
        for block in term.blocks
        for i, j in itertools.combinations(block, 2)
    ]
