"""Reduce a problem's rows to cross-products, and its priors to tables, once."""

import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bayesrct.data.frame import Grouping
from bayesrct.design_based.groups import members
from bayesrct.engines.collapsed.layout import Layout, make_layout
from bayesrct.engines.collapsed.plan import Plan, is_integrated, sampled_law
from bayesrct.limits import check_cells
from bayesrct.models.specification import Product, Specification, within_squares
from bayesrct.priors.density import as_mixture
from bayesrct.priors.distribution import Distribution
from bayesrct.priors.problem import Problem


@dataclass(frozen=True)
class Reduction:
    """A layout, with what is needed to read its draws back.

    Coefficient `j` is `theta[position[j]] + origin[j]`; crossed groups' effects follow the model's own coefficients.
    `values[key]` are a scale's places among the values.
    """

    layout: Layout
    position: np.ndarray
    origin: np.ndarray
    values: dict[str, np.ndarray]


def reduce(problem: Problem, plan: Plan) -> Reduction:
    """Build the kernel's layout, with a node for every group."""
    spec = problem.spec
    precision = spec.weights if spec.known_sd is None else spec.weights / spec.known_sd**2
    matrix = spec.matrix()
    origin, error = _least_squares(matrix, spec.y, precision, spec.outcome_sd)
    tables = _Tables(problem, plan, origin, error)
    dummies = [spec.groups[at].group.codes[:, None] == np.arange(len(spec.groups[at].group)) for at in plan.crossed]
    varying, extra = _site_columns(spec, plan, matrix.shape[1] + sum(block.shape[1] for block in dummies))
    rows = np.column_stack([matrix, *dummies, *extra, matrix @ origin - spec.y])
    del matrix
    width = rows.shape[1] - 1
    order = [*sorted(range(width), key=lambda at: at == plan.effect), width]
    position = np.argsort(order)
    top = None if plan.top is None else spec.groups[plan.top]
    site = np.zeros(len(rows), int) if top is None else top.group.codes
    residual = tables.sds(spec.residual)
    fields = _cells(spec, rows, order, precision, site, residual)
    fields |= _nodes(spec, plan, tables, rows, order, precision, site, residual)
    fields |= tables.coefficients(order[:-1]) | _correlations(problem, plan)
    site_sd = [] if top is None else [tables.sds(product)[0] for product in top.sd]
    layout = make_layout(
        **fields, **tables.scalars(), sites=site.max() + 1, site_column=position[varying], site_sd=site_sd
    )
    return Reduction(layout, position, origin, tables.values)


class _Tables:
    """The scalar parameters, the SDs that are products of them, and the coefficients' priors."""

    def __init__(self, problem: Problem, plan: Plan, origin: np.ndarray, error: np.ndarray) -> None:
        self.problem, self.plan, self.origin, self.error = problem, plan, origin, error
        self.laws: list[int] = []
        self.args: list[list[float]] = []
        self.values: dict[str, np.ndarray] = {}
        self.products: dict[tuple[int, ...], int] = {(): 0}
        spec = problem.spec
        self.sampled_columns = {
            at: int(self._sample(problem.prior(column.name), origin[at : at + 1], error[at])[0])
            for at, column in enumerate(spec.columns)
            if column.ridge is None and at != plan.effect and not is_integrated(problem.prior(column.name))
        }
        fixed = [scale for scale in spec.scales if problem.prior(scale.key).name == "DiracDelta"]
        for scale in spec.scales:
            if problem.prior(scale.key).name != "DiracDelta":
                start = scale.typical * (1.6 if scale.role in ("sigma", "ratio") else 0.6)
                self.values[scale.key] = self._sample(problem.prior(scale.key), start, start)
        self.fixed = np.zeros(len(self.laws))
        for scale in fixed:
            self.values[scale.key] = len(self.fixed) + np.arange(len(scale.typical))
            self.fixed = np.append(self.fixed, np.broadcast_to(problem.prior(scale.key).args["c"], len(scale.typical)))

    def _sample(self, prior: Distribution, start: np.ndarray, step: Any) -> np.ndarray:
        found = sampled_law(prior)
        assert found is not None
        low, high, a, b, c, start, step = np.broadcast_arrays(*found[1], start, step)  # type: ignore[arg-type]
        margin = np.minimum(step, high - low) / 4
        start = np.clip(start, low + margin, high - margin)
        self.laws += [found[0]] * len(start)
        self.args += np.column_stack([low, high, start, a, b, c, step]).tolist()
        return np.arange(len(self.laws) - len(start), len(self.laws))

    def sds(self, product: Product) -> np.ndarray:
        """Each item's place among the SDs."""
        kinds = distinct_rows(product.index)
        places = []
        for index in kinds.per_group(product.index):
            factors = tuple(int(self.values[key][k]) for key, k in zip(product.keys, index, strict=True) if k >= 0)
            places.append(self.products.setdefault(factors, len(self.products)))
        return np.array(places)[kinds.codes]

    def scalars(self) -> dict[str, Any]:
        """The layout's fields for values and SDs. Call it last, when every SD is known."""
        factors = np.full((len(self.products), max(map(len, self.products))), -1)
        for row, found in enumerate(self.products):
            factors[row, : len(found)] = found
        return {"law": self.laws, "args": np.reshape(self.args, (-1, 7)), "fixed": self.fixed, "factors": factors}

    def coefficients(self, order: list[int]) -> dict[str, Any]:
        """The layout's fields for the priors of the columns, as distances from their least-squares values."""
        spec, effect = self.problem.spec, np.empty((0, 4))
        # A column that only varies by site has no coefficient: its prior is a point at zero.
        components = [[(1.0, 0.0, 0.0)] for _ in order]
        links = np.tile([-1, 0], (len(order), 1))
        for at, column in enumerate(spec.columns):
            origin = self.origin[at]
            if column.ridge is not None:
                components[at], links[at, 1] = [(1.0, -origin, 1.0)], self.sds(Product.shared(column.ridge, 1))[0]
            elif at in self.sampled_columns:
                components[at], links[at, 0] = [(1.0, -origin, 0.0)], self.sampled_columns[at]
            elif (mixture := as_mixture(prior := self.problem.prior(column.name))) is None:
                flat = prior.name == "Flat"  # a normal this wide is flat to rounding
                components[at] = [(1.0, 0.0, 1e9 * self.error[at]) if flat else (1.0, prior.args["c"] - origin, 0.0)]
            elif at == self.plan.effect:
                effect = np.column_stack([np.log(mixture.w), mixture.mu - origin, mixture.sigma, mixture.alpha])
                components[at] = [(1.0, 0.0, 1.0)]
            else:
                components[at] = list(zip(mixture.w, mixture.mu - origin, mixture.sigma, strict=True))
        crossed = [sd for at in self.plan.crossed for sd in self.sds(spec.groups[at].sd[0])]
        for at, sd in enumerate(crossed, start=len(spec.columns)):
            components[at], links[at, 1] = [(1.0, 0.0, 1.0)], sd
        options = np.array(list(itertools.product(*components)))[:, order]
        return {
            "coefficient": links[order],
            "option_log_weight": np.log(options[..., 0]).sum(axis=1),
            "option_mean": options[..., 1],
            "option_sd": options[..., 2],
            "effect_prior": effect,
        }


def distinct_rows(rows: np.ndarray) -> Grouping:
    """Group equal rows, in sorted order. Hashing keeps this linear where `np.unique` would sort every row."""
    codes = np.zeros(len(rows), int)
    for values in rows.T:
        inner, labels = pd.factorize(values, sort=True)
        codes = pd.factorize(codes * len(labels) + inner, sort=True)[0]
    return Grouping("", codes, np.arange(codes.max() + 1))


def _least_squares(x: np.ndarray, y: np.ndarray, precision: np.ndarray, sd: float) -> tuple[np.ndarray, np.ndarray]:
    """Coefficients to measure from, so that no digits go on the outcome's level, and a rough error for each."""
    gram = (x.T * precision) @ x
    norms = np.sqrt(np.diag(gram))
    inverse = np.linalg.inv(gram / np.outer(norms, norms) + 1e-9 * np.eye(len(gram))) / np.outer(norms, norms)
    origin = np.zeros(len(gram))
    for _ in range(3):
        origin += inverse @ ((precision * (y - x @ origin)) @ x)
    return origin, sd * np.sqrt(precision.mean()) / norms


def _site_columns(spec: Specification, plan: Plan, width: int) -> tuple[list[int], list[np.ndarray]]:
    """The columns that vary by site, and the values of those that the coefficients lack."""
    if plan.top is None:
        return [], []
    term = spec.groups[plan.top]
    shared = {column.name: at for at, column in enumerate(spec.columns)}
    varying: list[int] = []
    extra: list[np.ndarray] = []
    for k, (column, values) in enumerate(zip(term.columns, spec.matrix(term).T, strict=True)):
        at = shared.get(column.name)
        if at is None or not np.array_equal(spec.x[:, at], term.z[:, k]):
            at = width + len(extra)
            extra.append(values)
        varying.append(at)
    return varying, extra


def _cells(
    spec: Specification, rows: np.ndarray, order: list[int], precision: np.ndarray, site: np.ndarray, sd: np.ndarray
) -> dict[str, Any]:
    keys = np.column_stack([site, sd])
    cells = distinct_rows(keys)
    check_cells(3 * len(cells) * len(order) ** 2, "The cross-products", "Use fewer covariates, or a shorter sigma_by=.")
    cross = np.array([(rows[own].T * precision[own]) @ rows[own] for own in members(cells.codes)])
    cross[:, -1, -1] += np.bincount(cells.codes, np.broadcast_to(within_squares(spec.size, spec.spread), len(rows)))
    counts = np.bincount(cells.codes, spec.weights)
    return {"cell": cells.per_group(keys), "cell_count": counts, "cross": cross[:, order][:, :, order]}


def _nodes(
    spec: Specification,
    plan: Plan,
    tables: _Tables,
    rows: np.ndarray,
    order: list[int],
    precision: np.ndarray,
    site: np.ndarray,
    sd: np.ndarray,
) -> dict[str, Any]:
    terms = [spec.groups[at] for at in plan.nested]
    starts = np.cumsum([0, *(len(term.group) for term in terms)])
    node, finest = np.empty((starts[-1], 3), int), np.full(len(rows), -1)
    for term, start in reversed(list(zip(terms, starts, strict=False))):
        group = term.group
        node[start : start + len(group)] = np.column_stack(
            [group.per_group(site), group.per_group(finest), tables.sds(term.sd[0])]
        )
        finest = np.where(group.codes >= 0, start + group.codes, finest)
    keys = np.column_stack([finest, sd])
    parts = distinct_rows(keys)
    sums = [np.bincount(parts.codes, rows[:, at] * precision) for at in order] + [np.bincount(parts.codes, precision)]
    part = parts.per_group(keys)
    used = part[:, 0] >= 0
    return {
        "node": node,
        "node_copies": np.ones(len(node)),
        "node_share": np.ones(len(node)),
        "part": part[used],
        "part_sums": np.column_stack(sums)[used],
    }


def _correlations(problem: Problem, plan: Plan) -> dict[str, Any]:
    pairs, shapes = [], []
    for term in [] if plan.top is None else [problem.spec.groups[plan.top]]:
        for block in term.blocks:
            for i, j in zip(*np.tril_indices(len(block), -1), strict=True):
                pairs.append((block[i], block[j]))
                shapes.append(problem.prior(term.cor_key).args.get("eta", 1.0) + (len(block) - 2 - j) / 2)
    return {"pair": np.reshape(pairs, (-1, 2)), "pair_shape": shapes}
