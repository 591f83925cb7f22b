"""Give a factorial's main effects and interactions their own t likelihoods.

A main effect uses every arm, and has far more degrees of freedom than any one arm against the
control. As a sum of those arms' t errors it would be much too wide in a small trial.
"""

from dataclasses import replace

import numpy as np

from bayesrct.data.factorial import Factorial
from bayesrct.design_based.analysis.estimation import Analysis, SiteEstimates
from bayesrct.design_based.analysis.results import DesignEstimates
from bayesrct.design_based.regression.variance import ShrunkVariance

# An arm's effect then borrows those degrees of freedom, so it borrows the other arms' variance too:
# half of it, where it has this many of its own.
_HALF_POOLED_DF = 4


def in_factor_basis(
    factorial: Factorial, analysis: Analysis, site: SiteEstimates, design: DesignEstimates
) -> DesignEstimates:
    """The estimates of a factorial without sites, with the `basis` in which their
    errors are Student's t.
    """
    (regression,) = analysis.regressions
    effects = np.flatnonzero((site.quantity > 0) & (site.quantity < len(analysis.sample.arms)))
    basis = np.eye(len(site.quantity))
    basis[np.ix_(effects, effects)] = factorial.contrasts().to_numpy()

    influence = site.influence @ basis.T
    found = regression.estimates(influence).inflated(regression.remaining_shortfall(influence))
    pooled_share = 1 / (1 + (design.df[effects].min() / _HALF_POOLED_DF) ** 2)
    shrunk = ShrunkVariance.of(found, site.components, influence, least_pooled_share=pooled_share)
    if not (found.df > 0).all() or not (shrunk.variance > 1e-12 * design.design_variance).all():
        # Some contrast has no variance of its own, and the arms' were given the design's.
        return design

    to_arms = np.linalg.inv(basis) * np.sqrt(shrunk.variance)
    covariance = to_arms @ shrunk.correlation @ to_arms.T
    se = np.sqrt(np.diag(covariance))
    return replace(
        design, se=se, correlation=covariance / np.outer(se, se), df=found.df, basis=basis
    )
