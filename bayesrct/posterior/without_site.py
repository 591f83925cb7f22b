"""A model without one of its sites, to be sampled again."""

from dataclasses import replace

import numpy as np

from bayesrct.design_based.analysis.results import DesignEstimates
from bayesrct.models.bayesian_model import BayesianModel
from bayesrct.models.reviews.selection import WEIGHTS_KEY
from bayesrct.models.specification import (
    DesignSpecification,
    ReviewSpecification,
    Specification,
    TrialSpecification,
    selection_of,
)
from bayesrct.models.terms import GroupTerm, Product

# The fields of the design's estimates that have no entry for each estimate.
_OF_WHOLE_DESIGN = ("informed", "slopes", "basis", "of_slopes")


def without_site(model: BayesianModel, site: int) -> BayesianModel:
    """The same model and priors, with the same centring, on the rows of the other sites."""
    spec = model.spec
    term, sites = spec.require_sites()
    rows = term.group.codes != site
    others = np.arange(len(term.group)) != site
    rest = replace(
        spec,
        y=spec.y[rows],
        x=spec.x[rows],
        groups=_groups_of(spec, rows),
        residual=replace(spec.residual, index=spec.residual.index[rows]),
        sites=replace(sites, x=sites.x[others], z=sites.z[others], own=sites.own.take(others)),
        categories=(),
    )
    if isinstance(rest, TrialSpecification):
        rest = replace(rest, trial=rest.trial.take(rows))
    if isinstance(rest, DesignSpecification):
        takeup = rest.takeup and replace(rest.takeup, joint=rest.takeup.joint.take(others))
        rest = replace(rest, design=_design_without(rest.design, site), takeup=takeup)
    if isinstance(rest, ReviewSpecification):
        correlation = None if rest.error_correlation is None else rest.error_correlation[rows]
        rest = replace(
            rest,
            estimand=rest.estimand[rows],
            known_sd=rest.known_sd[rows],
            error_correlation=correlation,
        )
    # The site's own SDs go with it: nothing would inform them, and their priors may be improper.
    return _without_unused_scales(replace(model, spec=rest))


def _groups_of(spec: Specification, rows: np.ndarray) -> tuple[GroupTerm, ...]:
    """The group terms, with only the groups that these rows are in."""
    terms = []
    for term in spec.groups:
        left = np.setdiff1d(term.group.codes[rows], [-1])
        if len(left):
            sd = tuple(replace(product, index=product.index[left]) for product in term.sd)
            terms.append(replace(term, group=term.group.take(rows), z=term.z[rows], sd=sd))
    return tuple(terms)


def _design_without(design: DesignEstimates, site: int) -> DesignEstimates:
    others = design.site != site
    by_row = {
        name: values[others]
        for name, values in vars(design).items()
        if name not in _OF_WHOLE_DESIGN
    }
    by_row["site"] -= by_row["site"] > site
    if (slopes := design.of_slopes) is not None:
        # The slopes inside sites, which say nothing of any site's effect, keep all the rows.
        by_row["of_slopes"] = replace(
            slopes, unadjusted=slopes.unadjusted[others], loading=slopes.loading[others]
        )
    return replace(design, **by_row)


def _without_unused_scales(model: BayesianModel) -> BayesianModel:
    spec = model.spec
    used = _used_elements(spec)
    scales = []
    priors = dict(model.priors)
    for scale in spec.scales:
        kept = used[scale.key]
        prior = priors.pop(scale.key)
        if kept.any():
            labels = None if scale.labels is None else scale.labels[kept]
            scales.append(replace(scale, typical=scale.typical[kept], labels=labels))
            priors[scale.key] = replace(prior, distribution=prior.distribution.of_elements(kept))
    groups = []
    for term in spec.groups:
        groups.append(replace(term, sd=tuple(_renumbered(product, used) for product in term.sd)))
    spec = replace(
        spec, groups=tuple(groups), scales=tuple(scales), residual=_renumbered(spec.residual, used)
    )
    return BayesianModel(spec, priors)


def _used_elements(spec: Specification) -> dict[str, np.ndarray]:
    """For each scale, which of its elements a row, a group, a ridge or a selection model has."""
    used = {scale.key: np.full(len(scale.typical), scale.role == "ridge") for scale in spec.scales}
    if selection_of(spec) is not None:
        used[WEIGHTS_KEY][:] = True
    products = [spec.residual]
    for term in spec.groups:
        products += term.sd
    for product in products:
        for key, index in zip(product.keys, product.index.T, strict=True):
            used[key][index[index >= 0]] = True
    return used


def _renumbered(product: Product, used: dict[str, np.ndarray]) -> Product:
    index = product.index.copy()
    for at, key in enumerate(product.keys):
        # The last entry keeps -1 as it is.
        new_numbers = np.append(np.cumsum(used[key]) - 1, -1)
        index[:, at] = new_numbers[index[:, at]]
    live = [at for at, key in enumerate(product.keys) if used[key].any()]
    return Product(keys=tuple(product.keys[at] for at in live), index=index[:, live])
