"""The formula's `(terms | group)` parts as a model's group terms, with their SDs."""

from dataclasses import replace

import numpy as np

from bayesrct.core.errors import InputError
from bayesrct.data.covariates import Covariates
from bayesrct.data.grouping import Grouping
from bayesrct.data.terms import term_name
from bayesrct.design_based.analysis.sample import Sample
from bayesrct.design_based.estimates import Estimates
from bayesrct.models.columns import ColumnSet
from bayesrct.models.scales import group_scales
from bayesrct.models.terms import GroupTerm, Scale
from bayesrct.models.trial.roles import GroupingFactor


def varying_term(
    factor: GroupingFactor, kept: np.ndarray, arms: Grouping, covariates: Covariates
) -> GroupTerm:
    """The columns that vary by one factor, over the rows analysed. `group_terms` adds the SDs."""
    name = factor.group.name
    terms = [frozenset(term) for part in factor.parts for term in part.terms]
    repeated = [term for term in terms if terms.count(term) > 1]
    if repeated:
        raise InputError(
            f"The term {term_name(tuple(repeated[0]))!r} varies by {name!r} twice. Start the "
            "later bracket with '0 +', or remove the repeat."
        )
    found = ColumnSet(arms, covariates)
    blocks = []
    for part in factor.parts:
        start = len(found.columns)
        found.add_terms(part.terms, centred=False)
        if part.correlated and len(found.columns) > start + 1:
            blocks.append(tuple(range(start, len(found.columns))))
    has_categories = any(
        column.role == "covariate" and column.name != column.term for column in found.columns
    )
    if has_categories and frozenset() not in terms:
        raise InputError(
            f"Categories that vary by {name!r} need its intercept too. Remove the '0 +'."
        )
    return GroupTerm(
        group=factor.group.take(kept),
        role=factor.role,
        columns=tuple(found.columns),
        z=np.column_stack(found.values),
        sd=(),
        blocks=tuple(blocks),
        cor_key=f"cor({name})",
    )


def group_terms(
    factors: list[GroupTerm],
    sample: Sample,
    own: Estimates | None,
    *,
    is_linear: bool,
    by_arm: bool,
) -> tuple[list[GroupTerm], list[Scale]]:
    """The terms with their SDs, and all of those.

    With `by_arm`, clusters that hold one arm have an SD for each.
    """
    terms = []
    scales = []
    for factor in factors:
        group = factor.group
        if is_linear and [column.role for column in factor.columns] == ["intercept"]:
            group = _without_lone_units(group, sample)
        if not len(group):
            continue
        has_one_arm = not group.varies(sample.arms.codes).any()
        products = []
        for column in factor.columns:
            own_scales, product = group_scales(
                group, factor.role, column, sample, own, by_arm and has_one_arm
            )
            scales += own_scales
            products.append(product)
        terms.append(replace(factor, group=group, sd=tuple(products)))
    return terms, scales


def _without_lone_units(group: Grouping, sample: Sample) -> Grouping:
    """Where every group of a site is one unit, their effects are just the residuals."""
    units = np.bincount(group.codes + 1, sample.size, len(group) + 1)[1:]
    if (units > 1).all():
        return group
    site = np.zeros(len(group.codes), int) if sample.site is None else sample.site.codes
    has_company = np.append(units > 1, False)[group.codes]
    site_has_groups = np.bincount(site, has_company)[site] > 0
    codes = np.where(site_has_groups, group.codes, -1)
    return replace(group, codes=codes).take(np.ones(len(codes), dtype=bool))
