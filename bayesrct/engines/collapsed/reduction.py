"""Reduce a model's rows to cross-products, once, and join them with its priors in the
kernel's layout.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesrct.core.limits import check_cells
from bayesrct.design_based.groups import members
from bayesrct.distributions.density import is_far
from bayesrct.engines.collapsed.layout import PART_NODE, Layout, make_layout
from bayesrct.engines.collapsed.plan import Plan
from bayesrct.engines.collapsed.priors import PriorTables
from bayesrct.engines.numerics.scalars import group_equal_rows
from bayesrct.models.bayesian_model import BayesianModel
from bayesrct.models.specification import Specification
from bayesrct.models.terms import GroupTerm


@dataclass(frozen=True)
class Reduction:
    """A model as plain arrays: the kernel's layout, with what is needed to read its draws back.

    Coefficient `j` is `theta[position[j]] + origin[j]`; crossed groups' effects follow the model's
    own coefficients. `values[key]` are a scale's places among the values, and `groups` has the
    number of groups of each term. `escapes` are those of `_escapes`.
    """

    layout: Layout
    plan: Plan
    position: np.ndarray
    origin: np.ndarray
    values: dict[str, np.ndarray]
    groups: list[int]
    has_one_effect: bool
    escapes: list[np.ndarray]


@dataclass(frozen=True)
class _KernelRows:
    """Each row's `columns`, which the kernel takes in `order`; its known precision; its
    site; and its residual SD.
    """

    columns: np.ndarray
    order: list[int]
    precision: np.ndarray
    site: np.ndarray
    sd: np.ndarray


def reduce(model: BayesianModel, plan: Plan) -> Reduction:
    """Build the kernel's layout, with a node for every group."""
    spec = model.spec
    precision = spec.precision
    x = spec.matrix()
    is_measured = x.any(axis=0)
    origin, error = np.zeros(len(is_measured)), np.ones(len(is_measured))
    measured = x if is_measured.all() else x[:, is_measured]
    origin[is_measured], error[is_measured] = _least_squares(
        measured, spec.y, precision, spec.outcome_sd
    )
    tables = PriorTables(model, plan, origin, error)

    dummies = [_dummies(spec.groups[at]) for at in plan.crossed]
    sloped = None if plan.sloped is None else spec.groups[plan.sloped]
    site_columns, extra = _site_columns(
        spec, sloped, width=sum(block.shape[1] for block in (x, *dummies))
    )
    columns = np.column_stack([x, *dummies, *extra, x @ origin - spec.y])
    del x, measured
    # The kernel wants the effect as the last coefficient, and the outcome after it.
    coefficients = sorted(range(columns.shape[1] - 1), key=lambda at: at == plan.effect)
    rows = _KernelRows(
        columns=columns,
        order=[*coefficients, len(coefficients)],
        precision=precision,
        site=np.zeros(len(columns), dtype=int) if sloped is None else sloped.group.codes,
        sd=tables.sds(spec.residual),
    )
    position = np.argsort(rows.order)

    fields = _cell_fields(spec, rows)
    fields |= _node_fields([spec.groups[at] for at in plan.nested], rows, tables)
    fields |= tables.coefficient_fields(coefficients)
    # The kernel takes the sites' partial correlations row by row.
    partials = [] if sloped is None else sorted(model.partial_correlations(sloped))
    fields["pair"] = np.reshape([(one.later, one.earlier) for one in partials], (-1, 2))
    fields["pair_shape"] = [one.shape for one in partials]
    fields["site_sd"] = [] if sloped is None else [tables.sds(product)[0] for product in sloped.sd]
    fields |= tables.scalar_fields()
    layout = make_layout(site_column=position[site_columns], **fields)
    values = {key: tables.scalars.position(own) for key, own in tables.scales.items()}
    return Reduction(
        layout=layout,
        plan=plan,
        position=position,
        origin=origin,
        values=values,
        groups=[len(term.group) for term in spec.groups],
        has_one_effect=len(spec.effects) == 1,
        escapes=_escapes(spec, layout, values) if _has_far_prior(model, origin, error) else [],
    )


def _has_far_prior(model: BayesianModel, estimates: np.ndarray, errors: np.ndarray) -> bool:
    """Whether a prior of the user's is so far from its coefficient's rough estimate that the
    posterior may have separate modes.
    """
    spec = model.spec
    estimates, errors = estimates.copy(), errors.copy()
    estimates[spec.effects] = spec.ols.estimates.value[1:]
    errors[spec.effects] = spec.ols.estimates.se[1:]
    return any(
        model.is_given(column.name) and is_far(model.prior(column.name), estimate, error)
        for column, estimate, error in zip(spec.columns, estimates, errors, strict=True)
    )


def _escapes(
    spec: Specification, layout: Layout, places: dict[str, np.ndarray]
) -> list[np.ndarray]:
    """The moves of the sampler's point by which an SD could grow to cover a far prior's distance.

    Each raises one whole scale, or one arm's SD.
    """

    def along(coordinates: np.ndarray) -> np.ndarray:
        return np.isin(np.arange(layout.size), coordinates).astype(float)

    whole = {key: along(own) for key, own in places.items() if own[0] < len(layout.prior_kind)}
    directions = list(whole.values())
    for scale in spec.scales:
        if scale.key not in whole:
            continue
        if scale.by == spec.arms.name:
            directions += [along(place) for place in places[scale.key]]
        if "_ratio" in scale.key:
            # The first level alone: its SD grows, and the others' ratios to it shrink.
            of_first_level = whole.get(scale.key.replace("_ratio", "", 1), whole.get("sigma", 0.0))
            directions.append(of_first_level - whole[scale.key])
    return directions


def _least_squares(
    x: np.ndarray, y: np.ndarray, precision: np.ndarray, sd: float
) -> tuple[np.ndarray, np.ndarray]:
    """Coefficients to measure from, so that no digits go on the outcome's level, and a
    rough error for each.
    """
    gram = (x.T * precision) @ x
    norms = np.sqrt(np.diag(gram))
    scaling = np.outer(norms, norms)
    inverse = np.linalg.inv(gram / scaling + 1e-9 * np.eye(len(gram))) / scaling
    origin = np.zeros(len(gram))
    # Each round fits the residuals that the last one's ridge and rounding left.
    for _ in range(3):
        residuals = y - x @ origin
        origin += inverse @ ((precision * residuals) @ x)
    return origin, sd * np.sqrt(precision.mean()) / norms


def _dummies(term: GroupTerm) -> np.ndarray:
    return term.group.codes[:, None] == np.arange(len(term.group))


def _site_columns(
    spec: Specification, term: GroupTerm | None, width: int
) -> tuple[list[int], list[np.ndarray]]:
    """The positions of the columns that vary by site, and the values of those to add
    after the first `width`.
    """
    if term is None:
        return [], []
    shared = {column.name: at for at, column in enumerate(spec.columns)}
    positions: list[int] = []
    extra: list[np.ndarray] = []
    for column, z, values in zip(term.columns, term.z.T, spec.matrix(term).T, strict=True):
        at = shared.get(column.name)
        if at is None or not np.array_equal(spec.x[:, at], z):
            at = width + len(extra)
            extra.append(values)
        positions.append(at)
    return positions, extra


def _cell_fields(spec: Specification, rows: _KernelRows) -> dict[str, Any]:
    keys = np.column_stack([rows.site, rows.sd])
    cells = group_equal_rows(keys)
    width = len(rows.order)
    check_cells(
        3 * len(cells) * width**2,
        "The cross-products",
        "Use fewer covariates, or a shorter sigma_by=.",
    )
    cross = np.array(
        [
            (rows.columns[own].T * rows.precision[own]) @ rows.columns[own]
            for own in members(cells.codes)
        ]
    )
    # A row that is the mean of several units brings their squares around it.
    cross[:, -1, -1] += np.bincount(cells.codes, spec.within)
    return {
        "cell": cells.per_group(keys),
        "cell_count": np.bincount(cells.codes, spec.counts),
        "cross": cross[:, rows.order][:, :, rows.order],
    }


def _node_fields(terms: list[GroupTerm], rows: _KernelRows, tables: PriorTables) -> dict[str, Any]:
    """The nodes of nested terms, which are given from the finest up, and the nodes' parts."""
    starts = np.cumsum([0, *(len(term.group) for term in terms)])
    node = np.empty((starts[-1], 3), dtype=int)
    # Going down from the coarsest term, each row's finest node so far is the parent of its next.
    finest = np.full(len(rows.site), -1)
    for at in reversed(range(len(terms))):
        group = terms[at].group
        site = group.per_group(rows.site)
        parent = group.per_group(finest)
        node[starts[at] : starts[at + 1]] = np.column_stack(
            [site, parent, tables.sds(terms[at].sd[0])]
        )
        finest = np.where(group.codes >= 0, starts[at] + group.codes, finest)

    keys = np.column_stack([finest, rows.sd])
    parts = group_equal_rows(keys)
    sums = [np.bincount(parts.codes, rows.columns[:, at] * rows.precision) for at in rows.order]
    sums.append(np.bincount(parts.codes, rows.precision))
    part = parts.per_group(keys)
    has_node = part[:, PART_NODE] >= 0
    return {
        "node": node,
        "node_copies": np.ones(len(node)),
        "node_share": np.ones(len(node)),
        "part": part[has_node],
        "part_sums": np.column_stack(sums)[has_node],
    }
