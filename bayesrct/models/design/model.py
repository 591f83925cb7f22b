"""The design model: a small Gaussian model whose data are the design-based estimates.

It alone informs the effects, so they are centred on what the randomisation identifies, and their priors apply as given.
The estimates are made independent by their Cholesky factor. Without sites each then has a Student's t likelihood.

With sites, a hierarchical model would weight each by its own variance. So the sites vary around a free *centre*, which
tells of their SD alone, and the population's mean is informed by further rows: the means under `site_weights`. Such a
mean varies as one site would, times the root of the sum of its squared weights.

Each site's effects are then drawn given the population's mean and SD, and its own estimates.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg

from bayesrct.data.frame import Grouping
from bayesrct.design_based.groups import members, sum_by
from bayesrct.design_based.rank import independent_columns
from bayesrct.distributions.distribution import Distribution
from bayesrct.models.bayesian_model import BayesianModel
from bayesrct.models.design.site_weights import site_stretch, site_weights
from bayesrct.models.priors.defaults import PriorInForce, default_priors
from bayesrct.models.scales import sd_of_effects
from bayesrct.models.specification import DesignEstimates, Product, Scale, Specification

# Past this a t likelihood is taken as normal.
MOST_DF = 1000
# Sites are seldom normal around their mean, and shrinking them as if they were leaves the unusual ones outside their
# intervals. So each is shrunk as if the variance between sites were twice what it is.
CAUTION = np.sqrt(2)
_MOST_CORRELATED = 6


@dataclass(frozen=True)
class Rows:
    """Independent estimates `y` of variance one, with the coefficients' columns `x` and the sites' own `z`."""

    y: np.ndarray
    x: np.ndarray
    z: np.ndarray
    site: np.ndarray


@dataclass(frozen=True)
class DesignModel:
    """A model whose coefficients are the model's own `informed` ones, then a centre for each of `averaged`.

    Both are positions among the model's columns. `site_rows` are the sites' own estimates, over all those columns.
    Given the population's SDs, each site's effects have the prior SDs of those times its row of `prior_stretch`.
    """

    model: BayesianModel
    informed: np.ndarray
    averaged: np.ndarray
    site_rows: Rows
    prior_stretch: np.ndarray

    @classmethod
    def of(cls, model: BayesianModel) -> "DesignModel":
        """The design model of a model, under that model's priors."""
        spec = _with_varying_slopes(model.spec)
        defaults = default_priors(spec)
        model = BayesianModel(spec, defaults | model.priors)
        design = spec.design
        assert design is not None
        informed = np.flatnonzero(design.informed)
        rows = site_rows(spec)
        if spec.site_term is None:
            small = _with_t_errors(as_specification(spec, replace(rows, x=rows.x[:, informed]), informed), design.df)
            priors = {_error_key(row): _t_prior(df) for row, df in enumerate(design.df) if df < MOST_DF}
            return cls(_with_priors(model, small, priors), informed, np.empty(0, int), rows, np.empty((1, 0)))

        stretch = site_stretch(spec)
        averaged, means = _mean_rows(spec, design, stretch)
        around_centre = np.hstack([rows.x * ~np.isin(np.arange(len(spec.columns)), averaged), rows.x[:, averaged]])
        x = np.vstack([around_centre, np.pad(means.x, ((0, 0), (0, len(averaged))))])
        both = Rows(
            y=np.append(rows.y, means.y),
            x=x[:, np.append(informed, len(spec.columns) + np.arange(len(averaged)))],
            z=np.vstack([rows.z * stretch[rows.site], means.z]),
            site=np.append(rows.site, len(spec.site_term.group) + means.site),
        )
        small = as_specification(spec, both, informed)
        centres = [spec.columns[at] for at in averaged]
        priors = {f"centre({column.name})": defaults[column.name] for column in centres}
        columns = [replace(column, name=f"centre({column.name})", role="covariate", arm=0) for column in centres]
        small = replace(small, columns=(*small.columns, *columns))
        return cls(_with_priors(model, small, priors), informed, averaged, rows, CAUTION * stretch)


def site_rows(spec: Specification) -> Rows:
    """The sites' estimates, made independent. A site that has none gets a row which says nothing."""
    design = spec.design
    assert design is not None
    table = np.column_stack([design.value, design.x, design.z])
    for rows in members(design.site):
        covariance = _covariance(design, rows)
        if design.basis is not None:
            table[rows] = design.basis @ table[rows]
            covariance = design.basis @ covariance @ design.basis.T
        table[rows] = _whiten(covariance, table[rows])
    sites = 1 if spec.site_term is None else len(spec.site_term.group)
    absent = np.setdiff1d(np.arange(sites), design.site)
    return _as_rows(np.pad(table, ((0, len(absent)), (0, 0))), len(spec.columns), np.append(design.site, absent))


def as_specification(spec: Specification, rows: Rows, columns: np.ndarray) -> Specification:
    """Rows of estimates as a model with these of the columns of `spec`, its site term, and their scales."""
    count = len(rows.y)
    # A row mixes the estimates of several arms, so no column belongs to one.
    kept = tuple(replace(spec.columns[at], arm=0) for at in columns)
    keys = {column.ridge for column in kept}
    groups = []
    if (term := spec.site_term) is not None:
        sites = Grouping(term.group.name, rows.site, np.arange(rows.site.max() + 1))
        sd = tuple(Product.shared(product.keys[0], len(sites)) for product in term.sd)
        varying = tuple(replace(column, arm=0) for column in term.columns)
        groups.append(replace(term, group=sites, columns=varying, z=rows.z, sd=sd))
        keys |= {product.keys[0] for product in sd}
    return Specification(
        formula=spec.formula,
        family="gaussian",
        outcome="estimate",
        outcome_sd=1.0,
        y=rows.y,
        estimand=np.zeros(count, int),
        columns=kept,
        x=rows.x,
        groups=tuple(groups),
        scales=tuple(scale for scale in spec.scales if scale.key in keys),
        residual=Product.empty(count),
        ols=spec.ols,
        units=spec.units,
        known_sd=np.ones(count),
    )


def _with_varying_slopes(spec: Specification) -> Specification:
    """Let the sites differ in each moderator's slope, as they may where the formula gives them one slope.

    Otherwise a difference of subgroups would be too sure of holding in the population of sites.
    """
    design = spec.design
    term = spec.site_term
    assert design is not None
    if term is None:
        return spec
    varying = {column.name for column in term.columns}
    shared = [
        at
        for at, column in enumerate(spec.columns)
        if column.role == "moderator" and column.name not in varying and (design.quantity == at).sum() > 1
    ]
    estimates = design.quantity[:, None] == np.array(shared, int)
    scales = []
    for at, rows in zip(shared, estimates.T, strict=True):
        typical = sd_of_effects(design.value[rows], design.se[rows])
        scales.append(Scale(f"sd({spec.columns[at].name}|{term.group.name})", "effect", np.array([typical])))
    blocks = term.blocks
    width = len(term.columns) + len(shared)
    if blocks == (tuple(range(len(term.columns))),) and width <= _MOST_CORRELATED:
        # Where one subgroup's effect varies more than another's, the slope goes with the average effect.
        blocks = (tuple(range(width)),)
    term = replace(
        term,
        blocks=blocks,
        columns=(*term.columns, *(spec.columns[at] for at in shared)),
        sd=(*term.sd, *(Product.shared(scale.key, len(term.group)) for scale in scales)),
    )
    design = replace(design, z=np.hstack([design.z, estimates]))
    return replace(spec, groups=(term,), scales=(*spec.scales, *scales), design=design)


def _with_t_errors(spec: Specification, df: np.ndarray) -> Specification:
    """Give each row with few degrees of freedom an SD of its own."""
    rows = np.flatnonzero(df < MOST_DF)
    scales = tuple(Scale(_error_key(row), "sigma", np.ones(1)) for row in rows.tolist())
    index = np.where(np.arange(len(df))[:, None] == rows, 0, -1)
    residual = Product(tuple(scale.key for scale in scales), index)
    return replace(spec, scales=(*scales, *spec.scales), residual=residual)


def _error_key(row: int) -> str:
    return f"error({row})"


def _t_prior(df: float) -> PriorInForce:
    return PriorInForce(Distribution("InverseChi", {"nu": float(df)}), "makes a normal error Student's t")


def _with_priors(model: BayesianModel, spec: Specification, added: dict[str, PriorInForce]) -> BayesianModel:
    keys = [column.name for column in spec.columns] + [scale.key for scale in spec.scales]
    keys += [term.cor_key for term in spec.groups]
    return BayesianModel(spec, {key: model.priors[key] for key in keys if key in model.priors} | added)


def _mean_rows(spec: Specification, design: DesignEstimates, stretch: np.ndarray) -> tuple[np.ndarray, Rows]:
    """The coefficients that weighted means over sites inform, and those means as rows of further sites."""
    assert spec.site_term is not None
    varying_arms = {column.arm for column in spec.site_term.columns}
    estimated = [at for at in np.unique(design.quantity) if at < len(spec.columns) and not spec.columns[at].ridge]
    averaged: list[int] = []
    means: list[_Means] = []
    sites: list[int] = []
    for arm in [*range(1, len(spec.arms)), *varying_arms & {0}]:
        weights = site_weights(design, arm)
        quantities = [at for at in estimated if spec.columns[at].arm == arm]
        shares = weights * (design.quantity == np.array(quantities)[:, None])
        averaged += quantities
        means.append(_Means.of(spec, shares / shares.sum(axis=1, keepdims=True), stretch))
        sites += [0] * len(quantities)
        for moderator, slope in _slopes_between_sites(spec, design, arm, weights * (design.quantity == arm)):
            averaged.append(moderator)
            means.append(_Means.of(spec, slope[None], stretch))
            sites.append(max(sites) + 1)

    weights = np.vstack([one.weights for one in means])
    table = np.column_stack([weights @ design.value, weights @ design.x, np.vstack([one.z for one in means])])
    covariance = linalg.block_diag(*(one.further_covariance for one in means))
    for rows in members(design.site):
        covariance += weights[:, rows] @ _covariance(design, rows) @ weights[:, rows].T
    for rows in members(np.array(sites)):
        table[rows] = _whiten(covariance[np.ix_(rows, rows)], table[rows])
    return np.array(averaged), _as_rows(table, len(spec.columns), np.array(sites))


@dataclass(frozen=True)
class _Means:
    """Weighted sums of the sites' estimates. The sites' own effects enter as one further site's would, through `z`.

    That is not exact where a site lacks a subgroup or has an unusual mix of
    them, and what that adds is `further_covariance`, taken at the typical site SDs.
    """

    weights: np.ndarray
    z: np.ndarray
    further_covariance: np.ndarray

    @classmethod
    def of(cls, spec: Specification, weights: np.ndarray, stretch: np.ndarray) -> "_Means":
        design = spec.design
        assert design is not None
        assert spec.site_term is not None
        own_effects = design.z * stretch[design.site]
        loadings = np.stack([sum_by(design.site, row[:, None] * own_effects) for row in weights], axis=1)
        typical = {scale.key: scale.typical[0] for scale in spec.scales}
        sd = np.array([typical[product.keys[0]] for product in spec.site_term.sd])
        direction = np.linalg.svd(loadings[:, 0] * sd, full_matrices=False)[0][:, 0]
        direction *= np.sign(direction @ sum_by(design.site, weights[0]))
        z = np.tensordot(direction, loadings, axes=1)
        rest = (loadings - direction[:, None, None] * z) * sd
        return cls(weights, z, np.einsum("siq,sjq->ij", rest, rest))


def _slopes_between_sites(
    spec: Specification, design: DesignEstimates, arm: int, weights: np.ndarray
) -> list[tuple[int, np.ndarray]]:
    """Each moderator of the sites, with the estimates' weights in its slope once the earlier ones are taken out."""
    moderators = [
        at
        for at, column in enumerate(spec.columns)
        if column.role == "moderator" and column.arm == arm and column.ridge is None and at not in design.quantity
    ]
    root = np.sqrt(weights)[:, None]
    values = root * np.column_stack([np.ones(len(weights)), design.x[:, moderators]])
    independent = independent_columns(values)
    slopes = root * np.linalg.qr(values[:, independent])[0]
    return list(zip(np.array(moderators, int)[independent[1:]], slopes.T[1:], strict=True))


def _covariance(design: DesignEstimates, rows: np.ndarray) -> np.ndarray:
    """Of one site's estimates."""
    return design.correlation[rows, : len(rows)] * np.outer(design.se[rows], design.se[rows])


def _whiten(covariance: np.ndarray, table: np.ndarray) -> np.ndarray:
    return linalg.solve_triangular(np.linalg.cholesky(covariance), table, lower=True) if len(table) else table


def _as_rows(table: np.ndarray, columns: int, site: np.ndarray) -> Rows:
    return Rows(y=table[:, 0], x=table[:, 1 : 1 + columns], z=table[:, 1 + columns :], site=site)
