"""Lay draws out as a DataTree in ArviZ's layout.

Users' labels are coordinates, never variable names.
"""

import itertools
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from bayesrct.engines.draws import Draws, Settings, part_prefix
from bayesrct.models.bayesian_model import BayesianModel
from bayesrct.models.priors.links import part_spec, parts_of
from bayesrct.models.reviews.joint import as_reported
from bayesrct.models.specification import (
    DesignSpecification,
    ReviewSpecification,
    Specification,
    design_keys,
)
from bayesrct.models.terms import Scale
from bayesrct.posterior.averages import Estimands, sample_shares
from bayesrct.posterior.record import GROUP, read_model, write_model, write_settings

SAMPLE = ("chain", "draw")
# A result of format 2 with a link has its design model's parameters here, and the family's own in
# its posterior.
DESIGN_GROUP = "design_model"


def build_tree(
    model: BayesianModel, draws: Draws, estimands: Estimands | None, settings: Settings
) -> xr.DataTree:
    """Assemble a fit."""
    spec = model.spec
    index = {"chain": np.arange(settings.chains), "draw": np.arange(settings.draws)}
    variables: dict[str, Any] = {}
    coords: dict[str, Any] = dict(index)
    if estimands is not None:
        _add_estimands(spec, estimands, variables, coords)
    drawn = _as_drawn(spec)
    for part in reversed(parts_of(drawn)):
        own: dict[str, Any] = {}
        _add_parameters(part_spec(drawn, part), draws.part(part.name), own, coords)
        variables |= {part_prefix(part.name) + name: variable for name, variable in own.items()}
    # Indexes take longer to make than the rest of a group, so two groups share these.
    of_draws = xr.Coordinates(index)
    groups = {
        "posterior": xr.Dataset(variables, xr.Coordinates(coords)),
        "sample_stats": xr.Dataset(
            {name: (SAMPLE, values) for name, values in draws.stats.items()}, of_draws
        ),
        "observed_data": xr.Dataset({"outcome": ("row", as_reported(spec, spec.y))}),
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
    tree = xr.DataTree(xr.Dataset(attrs=attrs | {"settings": write_settings(settings)}))
    # The constructor would copy every group.
    tree.children = {name: xr.DataTree(group) for name, group in groups.items()}
    return tree


def read_draws(tree: xr.DataTree, spec: Specification | None = None) -> Draws:
    """A fit's parameters as an engine returned them, without the sampler's statistics."""
    spec = _as_drawn(spec or read_model(tree).spec)
    posterior = tree[DESIGN_GROUP if DESIGN_GROUP in tree.children else "posterior"].to_dataset()
    parts = {
        part.name: _read_part(posterior, part_spec(spec, part), part_prefix(part.name))
        for part in parts_of(spec)
    }
    return Draws.of_parts(parts)


def _as_drawn(spec: Specification) -> Specification:
    """With the parameters that a fit has draws of.

    The design model is linear, and has no SDs of rows or strata.
    """
    if not isinstance(spec, DesignSpecification):
        return spec
    keys = design_keys(spec)
    groups = tuple(
        term if term.role == "site" else replace(term, blocks=()) for term in spec.groups
    )
    scales = tuple(scale for scale in spec.scales if scale.key in keys)
    return replace(spec, family="gaussian", recorded=None, groups=groups, scales=scales)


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


def _add_estimands(
    spec: Specification, found: Estimands, variables: dict[str, Any], coords: dict[str, Any]
) -> None:
    several = len(spec.effects) > 1
    if several:
        coords["arm"] = spec.effect_labels
    if spec.site_term is not None:
        coords["site"] = spec.site_term.group.labels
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


def _add_parameters(
    spec: Specification, draws: Draws, variables: dict[str, Any], coords: dict[str, Any]
) -> None:
    def add(name: str, values: np.ndarray, **labels: Any) -> None:
        variables[name] = ((*SAMPLE, *labels), values)
        coords.update(labels)

    add("coefficient", draws.coefficients, term=[column.name for column in spec.columns])
    for name, members in _scale_variables(spec).items():
        values = np.concatenate([draws.scales[scale.key] for scale in members], axis=-1)
        if name != "sigma":
            add(
                name,
                values,
                **{f"{name}_term": [label for scale in members for label in scale.names]},
            )
        elif members[0].labels is None:
            add(name, values[..., 0])
        else:
            add(name, values, sigma_level=members[0].labels)
    names, values_of_pairs = [], []
    for at, i, j in _pairs(spec):
        term, matrix = spec.groups[at], draws.correlation_of(at)
        first, second = (
            "1" if term.columns[k].role == "intercept" else term.columns[k].name for k in (i, j)
        )
        names.append(f"cor({first}, {second}|{term.group.name})")
        values_of_pairs.append(matrix[..., i, j])
    if names:
        add("cor", np.stack(values_of_pairs, axis=-1), cor_term=names)
    for at, (term, effects) in enumerate(zip(spec.groups, draws.group_effects, strict=True)):
        if effects is not None:
            columns = [f"{column.name}|{term.group.name}" for column in term.columns]
            add(
                f"group_{at}",
                effects,
                **{f"group_{at}_level": term.group.labels, f"group_{at}_term": columns},
            )


def parameter_labels(spec: Specification) -> dict[str, Any]:
    """The labels along each dimension of a fit's posterior, after its chains and draws."""
    spec = _as_drawn(spec)
    labels: dict[str, Any] = {}
    _add_estimands(spec, Estimands(np.empty((0, 0, spec.n_estimands))), {}, labels)
    for part in parts_of(spec):
        own = part_spec(spec, part)
        widths = [len(term.columns) for term in own.groups]
        no_draws = Draws(
            coefficients=np.empty(0),
            scales={scale.key: np.empty((0, 1)) for scale in own.scales},
            group_effects=[np.empty(0) for _ in widths],
            correlations=[np.empty((0, width, width)) for width in widths],
        )
        _add_parameters(own, no_draws, {}, labels)
    return labels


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
