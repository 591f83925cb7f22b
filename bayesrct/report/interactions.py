"""The frequentist estimates of a formula's interactions with the treatment."""

import numpy as np

from bayesrct.design_based.analysis.as_written import written_contrasts
from bayesrct.design_based.analysis.benchmark import across_sites
from bayesrct.design_based.analysis.estimation import Analysis
from bayesrct.design_based.estimates import Estimates
from bayesrct.models.specification import DesignSpecification, Specification


def interaction_columns(spec: Specification) -> list[int]:
    """The positions of the moderators. Least squares has no estimate for those under a ridge."""
    return [
        at
        for at, column in enumerate(spec.columns)
        if column.role == "moderator" and not column.ridge
    ]


def interaction_estimates(spec: Specification) -> Estimates:
    """Of each of `interaction_columns`: by the design's regression, or by least squares for a model
    as written.

    With sites, the design's are the means of the sites' own, weighted by size. One that no site has
    is NaN.
    """
    wanted = interaction_columns(spec)
    sample = spec.sample
    if not isinstance(spec, DesignSpecification):
        covariates = [
            at for at, column in enumerate(spec.columns) if column.covariate and not column.ridge
        ]
        return written_contrasts(
            sample, np.equal.outer(wanted, [*spec.effects, *covariates]).astype(float)
        )

    analysis = Analysis(sample, every_subgroup=True)
    own = np.full((3, len(analysis.rows), len(spec.columns) + len(sample.site_columns)), np.nan)
    for site, found in analysis.site_estimates().items():
        # A site with no control has no estimate of the model's own coefficients.
        if (found.quantity >= 0).all():
            own[:, site, found.quantity] = (
                found.estimates.value,
                found.estimates.se,
                found.estimates.df,
            )
    values, errors, df = own[:, :, wanted]
    sites, terms = np.nonzero(~np.isnan(values))
    if sample.site is None or not len(sites):
        return Estimates.independent(values[0], errors[0], df[0])
    sizes = np.bincount(sample.site.codes, sample.mass)
    return across_sites(values[sites, terms], terms, sites, sizes[sites], np.eye(len(wanted)))
