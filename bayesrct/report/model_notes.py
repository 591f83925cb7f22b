"""What the summary says of the model, its sites, its family and its sampling."""

from collections.abc import Iterator

import numpy as np

from bayesrct.core.errors import listing
from bayesrct.core.notes import Note, note
from bayesrct.engines.convergence import quadrature_nodes
from bayesrct.families.base import Fitted, Observed
from bayesrct.models.specification import DesignSpecification
from bayesrct.posterior.fit import Fit
from bayesrct.posterior.rows import FittedRows
from bayesrct.posterior.tree import DESIGN_GROUP

_FEW_SITES = 3


def model_notes(fit: Fit, prob: float) -> list[Note]:
    """What was fitted, and what stands beside it."""
    spec = fit.spec
    engine = fit.tree.attrs["engine"]
    return [
        model_fitted(formula=spec.formula, family=spec.family, engine=engine, prob=prob),
        ols_method(method=spec.ols.method),
    ]


def site_notes(fit: Fit) -> Iterator[Note]:
    """The prior on the sites' differences, and the sites that say little of them."""
    term, sites = fit.spec.require_sites()
    keys = [sd.keys[0] for column, sd in zip(term.columns, term.sd, strict=True) if column.arm]
    priors = {key: str(fit.model.prior(key)) for key in keys}
    yield site_priors(sites=len(term.group), priors=priors)
    lacks_estimate = np.isnan(sites.own.value[:, 1:]).any(axis=1)
    if np.isfinite(sites.own.value[:, 1:]).sum(axis=0).min() <= _FEW_SITES:
        yield few_sites()
    if lacks_estimate.any():
        yield sites_without_estimate(sites=term.group.labels[lacks_estimate].tolist())


def scale_notes(fit: Fit) -> Iterator[Note]:
    """Which rows are on the scale of a link."""
    is_on_link = not isinstance(fit.spec, DesignSpecification) or DESIGN_GROUP in fit.tree.children
    yield (link_scale if is_on_link else slopes_in_outcome_units)(scale=fit.family.scale)
    if fit.spec.recorded is not None:
        (ratio,) = fit.family.ratios.values()
        yield marginal_ratio(ratio=ratio)


def family_notes(fit: Fit) -> list[Note]:
    """Where the data don't suit the family."""
    spec = fit.spec
    if fit.in_outcome_units:
        # The notes are on intervals that rest on the family's shape, which the design's do not.
        return []

    def fitted() -> Iterator[Fitted]:
        return (rows.fitted for rows in FittedRows.blocks(spec, fit.draws))

    return fit.family.notes(Observed(y=spec.y, weights=spec.counts, arms=spec.arms), fitted)


def sampling_notes(fit: Fit) -> Iterator[Note]:
    """The worst of the sampler's checks."""
    attrs = fit.tree.attrs
    if quadrature_nodes(fit.tree):
        yield drawn_by_quadrature(ess=attrs["min_ess_bulk"])
        return
    yield sampler_diagnostics(
        r_hat=attrs["max_r_hat"], ess=attrs["min_ess_bulk"], divergences=attrs["divergences"]
    )


@note
def drawn_by_quadrature(*, ess: float) -> str:
    return (
        "Sampling: direct draws, with no chains to converge. The smallest effective sample size "
        f"is {ess:,.0f}."
    )


@note
def marginal_ratio(*, ratio: str) -> str:
    return (
        f"The {ratio} is marginal, with no covariate held fixed. It assumes one ratio across the "
        "whole distribution; the effect does not."
    )


@note
def model_fitted(*, formula: str, family: str, engine: str, prob: float) -> str:
    return (
        f"{formula}: {family} family, sampled by the {engine} engine, with {100 * prob:g}% "
        "intervals."
    )


@note
def ols_method(*, method: str) -> str:
    return f"OLS: {method}."


@note
def sampler_diagnostics(*, r_hat: float, ess: float, divergences: int) -> str:
    return (
        f"Sampling: largest R-hat {r_hat:.3f}, smallest bulk ESS {ess:,.0f}, {divergences} "
        "divergences."
    )


@note
def site_priors(*, sites: int, priors: dict[str, str]) -> str:
    """`priors` are by their keys, such as `sd(treat|site)`."""
    parts = [f"on {key} is {prior}" for key, prior in priors.items()]
    return f"{sites:,} sites. The prior {', and '.join(parts)}."


@note
def few_sites() -> str:
    return (
        "With so few sites, the heterogeneity between them rests on its prior more than on the "
        "data."
    )


@note
def sites_without_estimate(*, sites: list[object]) -> str:
    return (
        f"The site {listing(sites)} lacks an arm, and so has no estimate of its own. Its effect "
        "is a prediction from the other sites."
    )


@note
def link_scale(*, scale: str) -> str:
    return (
        "Effects and means are in outcome units; covariates' coefficients and sd(...) are on "
        f"{scale}."
    )


@note
def slopes_in_outcome_units(*, scale: str) -> str:
    return (
        f"Effects and any slopes are in outcome units. For slopes on {scale}, see "
        "fit.rct.as_written()."
    )
