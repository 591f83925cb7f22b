"""What the summary says of the model, its sites, its family and its sampling."""

from collections.abc import Iterator

import numpy as np

from bayesrct.core.notes import Note, outcomes, results
from bayesrct.families.base import Fitted, Observed
from bayesrct.posterior.fit import Fit
from bayesrct.posterior.rows import Rows
from bayesrct.posterior.tree import DESIGN_GROUP
from bayesrct.report.as_run import units_note

_FEW_SITES = 3


def model_notes(fit: Fit, prob: float) -> Iterator[Note]:
    """What was fitted, and to how many units."""
    spec = fit.spec
    yield results.model_fitted(formula=spec.formula, family=spec.family, engine=fit.tree.attrs["engine"], prob=prob)
    yield results.ols_method(method=spec.ols.method)
    if spec.left_out:
        yield units_note(spec)


def site_notes(fit: Fit) -> Iterator[Note]:
    """The prior on the sites' differences, and the sites that say little of them."""
    spec = fit.spec
    term = spec.site_term
    if term is None or spec.sites is None:
        return
    keys = [sd.keys[0] for column, sd in zip(term.columns, term.sd, strict=True) if column.arm]
    priors = {key: str(fit.model.prior(key)) for key in keys}
    yield results.site_priors(sites=len(term.group), priors=priors)
    lacks_estimate = np.isnan(spec.sites.own.value[:, 1:]).any(axis=1)
    if np.isfinite(spec.sites.own.value[:, 1:]).sum(axis=0).min() <= _FEW_SITES:
        yield results.few_sites()
    if lacks_estimate.any():
        yield results.sites_without_estimate(sites=term.group.labels[lacks_estimate].tolist())


def scale_notes(fit: Fit) -> Iterator[Note]:
    """Which rows are on the scale of a link."""
    if not fit.family.is_linear:
        is_on_link = fit.spec.design is None or DESIGN_GROUP in fit.tree.children
        yield (results.link_scale if is_on_link else results.slopes_in_outcome_units)(scale=fit.family.scale)
    if fit.spec.recorded is not None:
        (ratio,) = fit.family.ratios.values()
        yield outcomes.marginal_ratio(ratio=ratio)


def family_notes(fit: Fit) -> list[Note]:
    """Where the data don't suit the family."""
    spec = fit.spec
    if fit.is_linear:
        # The notes are on intervals that rest on the family's shape, which the design's do not.
        return []

    def fitted() -> Iterator[Fitted]:
        return (rows.fitted for rows in Rows.blocks(spec, fit.draws))

    return fit.family.notes(Observed(y=spec.y, weights=spec.counts, arms=spec.arms), fitted)


def sampling_notes(fit: Fit) -> Iterator[Note]:
    """The worst of the sampler's checks."""
    attrs = fit.tree.attrs
    yield results.sampling(r_hat=attrs["max_r_hat"], ess=attrs["min_ess_bulk"], divergences=attrs["divergences"])
