"""The model's standard deviations: which rows and groups share one, and how large each
is likely to be.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from bayesrct.data.column import Column
from bayesrct.data.grouping import Grouping
from bayesrct.design_based.analysis.sample import Sample
from bayesrct.design_based.estimates import Estimates
from bayesrct.design_based.groups import members, sum_by
from bayesrct.design_based.pooling import spread_of_effects
from bayesrct.models.terms import GroupRole, Product, Scale, ScaleRole


def residual_scales(
    by: Sequence[Grouping], sample: Sample, squares: np.ndarray, df: np.ndarray
) -> tuple[list[Scale], Product]:
    """One residual SD for each level of the first factor, times a ratio for each later
    level of the others. `squares` and `df` are the rows' parts in those of the residuals.
    """
    first = (
        by[0] if by else Grouping(name="", codes=np.zeros(len(sample.y), int), labels=np.zeros(1))
    )
    squares = sum_by(first.codes, squares)
    df = sum_by(first.codes, df)
    varies = _outcomes_vary(first, sample)
    own_sd = np.sqrt(squares / np.maximum(df, 1e-9)) * (df > 0.5) * varies
    sigma = Scale(key="sigma", role="sigma", typical=_shrunk_sds(own_sd, df, sample.sd))
    if by:
        sigma = replace(sigma, by=first.name, labels=first.labels)
    scales = [sigma, *(_sigma_ratio(factor, first, sample) for factor in by[1:])]
    index = np.column_stack([first.codes, *(factor.codes - 1 for factor in by[1:])])
    return scales, Product(tuple(scale.key for scale in scales), index)


def _outcomes_vary(group: Grouping, sample: Sample) -> np.ndarray:
    return group.varies(sample.y) | (sum_by(group.codes, sample.within) > 0)


def _sigma_ratio(factor: Grouping, first: Grouping, sample: Sample) -> Scale:
    """A level whose outcomes never vary would drive a log-normal ratio to zero, so it
    gets a residual SD's prior.
    """
    cells = factor.within(first)
    cell_varies = _outcomes_vary(cells, sample)
    every_level_varies = np.bincount(cells.per_group(factor.codes), cell_varies).all()
    return Scale(
        key=f"sigma_ratio({factor.name})",
        role="ratio" if every_level_varies else "sigma",
        typical=np.ones(len(factor) - 1),
        by=factor.name,
        labels=factor.labels[1:],
    )


def group_scales(
    group: Grouping,
    role: GroupRole,
    column: Column,
    sample: Sample,
    own: Estimates | None,
    by_arm: bool,
) -> tuple[list[Scale], Product]:
    """The SD of one column's varying effects.

    Inside sites, strata and clusters have an SD for each site. Where the residual SD differs by
    arm, so does that of clusters: an effect that varies between them spreads the treated ones.
    """
    is_level = column.role == "intercept"
    key = f"sd({'1' if is_level else column.name}|{group.name})"
    if not is_level or role not in ("strata", "cluster"):
        return [_shared_scale(key, role, column, sample, own)], Product.shared(key, len(group))

    scale = Scale(
        key=key, role="strata" if role == "strata" else "cluster", typical=np.array([sample.sd])
    )
    element = np.zeros(len(group), int)
    if sample.site is not None:
        site = sample.site
        rows = members(site.codes)
        df = np.array([sample.size[level].sum() - 1 for level in rows])
        typical = _shrunk_sds(np.array([sample.sd_of(level) for level in rows]), df, sample.sd)
        used, element = np.unique(group.per_group(site.codes), return_inverse=True)
        scale = replace(scale, typical=typical[used], by=site.name, labels=site.labels[used])
    if role != "cluster" or not by_arm:
        return [scale], Product((key,), element[:, None])

    arms = sample.arms
    ratio = Scale(
        key=f"sd_ratio(1|{group.name})",
        role="ratio",
        typical=np.ones(len(arms) - 1),
        by=arms.name,
        labels=arms.labels[1:],
    )
    index = np.column_stack([element, group.per_group(arms.codes) - 1])
    return [scale, ratio], Product((key, ratio.key), index)


def _shared_scale(
    key: str, role: GroupRole, column: Column, sample: Sample, own: Estimates | None
) -> Scale:
    kind: ScaleRole = "slope"
    if column.role == "intercept":
        kind = "control_mean"
    elif column.arm:
        kind = "effect"
    typical = sample.sd
    if column.arm and role == "site" and own is not None:
        typical = sd_of_effects(own.value[:, column.arm], own.se[:, column.arm]) or typical
    return Scale(key=key, role=kind, typical=np.array([typical / (column.sd or 1.0)]))


def ridge_scales(
    fixed: dict[str, float | None], columns: Sequence[Column], outcome_sd: float, effect_sd: float
) -> list[Scale]:
    """Each ridge's prior SD. Its typical size lets the block as a whole explain the SD
    that it acts on.
    """
    scales = []
    for key, value in fixed.items():
        block = [column for column in columns if column.ridge == key]
        if not block:
            continue
        arm = block[0].arm
        covariates = sum(column.arm == arm for column in block)
        typical = (effect_sd if arm else outcome_sd) / np.sqrt(covariates)
        scales.append(Scale(key=key, role="ridge", typical=np.array([typical]), fixed=value))
    return scales


def sd_of_effects(estimates: np.ndarray, se: np.ndarray) -> float:
    """`spread_of_effects` as the scale of a half t, which puts much mass near zero, and
    so is widened for few sites.
    """
    known = np.isfinite(estimates) & np.isfinite(se)
    if not se[known].any():
        return spread_of_effects(estimates, se)
    # This keeps the coverage of the average effect nominal down to two sites, which can be close by
    # chance.
    return spread_of_effects(estimates, se) * (1 + 16 / np.count_nonzero(known) ** 2)


def _shrunk_sds(own: np.ndarray, df: np.ndarray, overall: float) -> np.ndarray:
    """Pull the SDs of small levels towards the median level's, on the log scale, since
    scales can differ a lot.
    """
    known = own > 1e-9 * overall
    if not known.any():
        return np.full(len(own), overall)
    middle = np.median(own[known])
    weight = known * df / (df + 4)
    return np.where(known, own, middle) ** weight * middle ** (1 - weight)
