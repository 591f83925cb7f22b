"""The model's standard deviations: which rows and groups share one, and how large each is likely to be."""

from collections.abc import Sequence

import numpy as np

from bayesrct.data.frame import Grouping
from bayesrct.design_based.groups import members
from bayesrct.design_based.regression import Regression
from bayesrct.models.sample import Sample
from bayesrct.models.specification import Column, Estimates, GroupRole, Product, Scale, ScaleRole


def residual_scales(by: Sequence[Grouping], sample: Sample, fit: Regression) -> tuple[list[Scale], Product]:
    """One residual SD for each level of the first factor, times a ratio for each later level of the others."""
    rows = len(sample.y)
    first = by[0] if by else Grouping("", np.zeros(rows, int), np.zeros(1))
    squares = np.bincount(first.codes, sample.size * fit.residuals(sample.y) ** 2 + sample.within)
    freedom = np.bincount(first.codes, sample.size * (1 - fit.leverage()))
    own = np.sqrt(squares / np.maximum(freedom, 1e-9)) * (freedom > 0.5)
    typical = _steadied(own * [sample.sd(level) > 0 for level in members(first.codes)], freedom, sample.sd())
    scales = [Scale("sigma", "sigma", typical, *((first.name, first.labels) if by else (None, None)))]
    for factor in by[1:]:
        key = f"sigma_ratio({factor.name})"
        # A level with no spread at all would drive a log-normal ratio to zero, so it gets a residual SD's prior.
        cells = factor.within(first)
        varied = cells.varies(sample.y) | (np.bincount(cells.codes, sample.within) > 0)
        role: ScaleRole = "ratio" if np.bincount(cells.per_group(factor.codes), varied).all() else "sigma"
        scales.append(Scale(key, role, np.ones(len(factor) - 1), factor.name, factor.labels[1:]))
    index = np.column_stack([first.codes, *(factor.codes - 1 for factor in by[1:])])
    return scales, Product(tuple(scale.key for scale in scales), index)


def group_scales(
    group: Grouping, role: GroupRole, column: Column, sample: Sample, own: Estimates | None, by_arm: bool
) -> tuple[list[Scale], Product]:
    """The SD of one column's varying effects.

    Inside sites, strata and clusters have an SD for each site. Where the residual SD differs by arm, so does that of
    clusters: an effect that varies between them spreads the treated ones.
    """
    key = f"sd({'1' if column.role == 'intercept' else column.name}|{group.name})"
    if column.role != "intercept" or role not in ("strata", "cluster"):
        kind: ScaleRole = "control_mean" if column.role == "intercept" else "effect" if column.arm else "slope"
        size = sample.sd()
        if column.arm and role == "site" and own is not None:
            size = effect_spread(own.value[:, column.arm], own.se[:, column.arm]) or size
        return [Scale(key, kind, np.array([size / (column.spread or 1.0)]))], Product.shared(key, len(group))
    kind = "strata" if role == "strata" else "cluster"
    scales, index = [Scale(key, kind, np.array([sample.sd()]))], [np.zeros(len(group), int)]
    if (site := sample.site) is not None:
        rows = members(site.codes)
        sizes = np.array([sample.size[level].sum() - 1 for level in rows])
        typical = _steadied(np.array([sample.sd(level) for level in rows]), sizes, sample.sd())
        used, index[0] = np.unique(group.per_group(site.codes), return_inverse=True)
        scales = [Scale(key, kind, typical[used], site.name, site.labels[used])]
    if role == "cluster" and by_arm:
        arms = sample.arms
        scales.append(Scale(f"sd_ratio(1|{group.name})", "ratio", np.ones(len(arms) - 1), arms.name, arms.labels[1:]))
        index.append(group.per_group(arms.codes) - 1)
    return scales, Product(tuple(scale.key for scale in scales), np.column_stack(index))


def ridge_scales(
    fixed: dict[str, float | None], columns: Sequence[Column], outcome_sd: float, effect_sd: float
) -> list[Scale]:
    """Each ridge's prior SD. Its typical size lets the block as a whole explain the spread that it acts on."""
    scales = []
    for key, value in fixed.items():
        if block := [column for column in columns if column.ridge == key]:
            size = (effect_sd if block[0].arm else outcome_sd) / np.sqrt(sum(c.arm == block[0].arm for c in block))
            scales.append(Scale(key, "ridge", np.array([size]), fixed=value))
    return scales


def effect_spread(estimates: np.ndarray, se: np.ndarray) -> float:
    """The root of the sites' variance in estimates plus their median squared error; 0 if no site has an estimate.

    Weights of 1 / (se² + median se²) keep one noisy site from setting the scale. K sites can be close by chance, so the
    result is widened by 1 + 16 / K², which keeps the coverage of the average effect nominal down to two sites.
    """
    known = np.isfinite(estimates) & np.isfinite(se)
    estimates, noise = estimates[known], se[known] ** 2
    if not noise.any():
        return float(estimates.std()) if known.any() else 0.0
    typical = np.median(noise[noise > 0])
    weights = 1 / (noise + typical)
    variance = np.average((estimates - np.average(estimates, weights=weights)) ** 2, weights=weights)
    count = len(estimates)
    return float(np.sqrt(variance * count / max(count - 1, 1) + typical) * (1 + 16 / count**2))


def _steadied(own: np.ndarray, freedom: np.ndarray, overall: float) -> np.ndarray:
    """Pull the SDs of small levels towards the median level's, on the log scale, since scales can differ a lot."""
    known = own > 1e-9 * overall
    if not known.any():
        return np.full(len(own), overall)
    middle, weight = np.median(own[known]), known * freedom / (freedom + 4)
    return np.where(known, own, middle) ** weight * middle ** (1 - weight)
