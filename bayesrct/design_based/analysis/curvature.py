"""What a family's link predicts of the outcome beyond a straight line in the covariates.

The design's regression takes this out of the outcome first. It is the same whichever arm a unit is
in, so it can sharpen an effect and can't bias it, as in Cohen and Fogarty's no-harm calibration.
Each randomised unit is predicted without its own outcomes, or the residuals would be too small (Wu
and Gagnon-Bartsch 2018).
"""

import numpy as np

from bayesrct.design_based.analysis.sample import Sample
from bayesrct.design_based.groups import sum_by, with_singles
from bayesrct.design_based.regression.least_squares import Regression
from bayesrct.design_based.regression.quasi_likelihood import fit_link
from bayesrct.families import get_family
from bayesrct.families.links import Link

_MOST_LEVERAGE = 0.9


def curvature(sample: Sample, family: str) -> np.ndarray | None:
    """Each row's prediction less its line, shrunk by how well that predicts; None where
    there is nothing to add.
    """
    used = [bool(column.covariate) and not column.arm for column in sample.columns]
    model = get_family(family)
    if not model.bounds_mean(sample.y) or not any(used) or np.ptp(sample.y) == 0:
        return None
    x = sample.x[:, used]
    # A log link can explode on one large covariate, and that row would then decide everything.
    predictions = _held_out_predictions(sample, x, model.link).clip(sample.y.min(), sample.y.max())
    line = Regression(
        x, levels=None if sample.site is None else sample.site.codes, size=sample.size
    )
    bend = line.residuals(predictions)
    # With less than this, the covariates' own dummies already predict all that the link does.
    if (squares := sample.size @ bend**2) <= 1e-12 * sample.size.sum() * sample.sd**2:
        return None
    belief = (sample.size * bend) @ line.residuals(sample.y) / squares
    return bend * min(belief, 1.0) if belief > 0 else None


def _held_out_predictions(sample: Sample, x: np.ndarray, link: Link) -> np.ndarray:
    """Fit the link by quasi-likelihood, and take each randomised unit's own pull out
    again by one Newton step.
    """
    size = sample.size
    mean = np.average(sample.y, weights=size)
    x = x - np.average(x, axis=0, weights=size)
    x = np.column_stack([np.ones(len(x)), x / np.sqrt(np.average(x**2, axis=0, weights=size))])
    # A normal prior of SD one on each standardised slope keeps the fit finite when covariates
    # separate the outcomes.
    dispersion = sample.sd**2 / link.slope(mean)
    penalty = dispersion * (np.arange(x.shape[1]) > 0)

    start = np.zeros(x.shape[1])
    start[0] = link.apply(mean)
    fit = fit_link(x, sample.y, link, size=size, penalty=penalty, start=start)

    units = with_singles(sample.assignment.clusters)
    pull = x @ fit.covariance
    leverage = sum_by(units, fit.weights * np.einsum("ij,ij->i", pull, x)).clip(max=_MOST_LEVERAGE)
    own_pull = np.einsum("ij,ij->i", pull, sum_by(units, fit.scores[:, None] * x)[units]) / (
        1 - leverage[units]
    )
    return link.inverse(np.minimum(fit.eta - own_pull, fit.eta.max()))
