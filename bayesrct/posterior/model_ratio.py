"""The log of the odds ratio or the hazard ratio of a family with a baseline, held to the design.

The model's own coefficient ignores sampling weights, takes up the levels of shrunk strata whose treated shares differ,
and is only as sure as the model is right. So the design's regression is run on the model's working response, as in one
step of a GLM's fit. The draws are centred on its estimate, and widened if its robust error is the larger. In a simple
trial that changes next to nothing.
"""

from dataclasses import replace

import numpy as np
from scipy import special

from bayesrct.engines.draws import Draws
from bayesrct.models.design.benchmark import contrast_estimates
from bayesrct.models.sample import Sample
from bayesrct.models.specification import Specification
from bayesrct.posterior.averages import Estimands, linear_estimands
from bayesrct.posterior.rows import Rows

_DRAWS_FOR_A_MEAN = 100
_STEP = 1e-3


def log_ratios(spec: Specification, draws: Draws, rng: np.random.Generator) -> Estimands:
    """The estimands on the scale of the link. Only those of the treated arms mean anything."""
    own = linear_estimands(spec, draws, rng)
    step = max(draws.coefficients[..., 0].size // _DRAWS_FOR_A_MEAN, 1)
    thinned = draws.take(np.s_[:, ::step])
    sample = replace(Sample.of(spec), y=_working_response(spec, thinned))
    design = contrast_estimates(sample, np.eye(len(spec.effects)))
    # Set against the same few draws, so that their Monte Carlo error cancels.
    shift = np.append(0.0, np.nan_to_num(design.value - thinned.coefficients[..., spec.effects].mean(axis=(0, 1))))

    average = own.average.copy()
    mean = average[..., 1:].mean(axis=(0, 1))
    if own.sites is None or own.new_site is None:
        margin = special.stdtrit(design.df, 0.975) * design.se
        own_margin = np.ptp(np.quantile(average[..., 1:], [0.025, 0.975], axis=(0, 1)), axis=0) / 2
        average[..., 1:] = mean + (average[..., 1:] - mean) * np.fmax(margin / own_margin, 1)
        return Estimands(average + shift)
    # Between sites, the model's own SD already allows for how they differ.
    return replace(own, average=average + shift, sites=own.sites + shift, new_site=own.new_site + shift)


def _working_response(spec: Specification, draws: Draws) -> np.ndarray:
    """Each row's linear predictor, plus its score over the information of a typical row of its arm."""
    eta, score, information = np.zeros((3, len(spec.y)))
    count = 0
    for rows in Rows.blocks(spec, draws):
        below, at, above = (_log_likelihood(rows, shift) for shift in (-_STEP, 0.0, _STEP))
        eta += rows.fitted.eta.sum(axis=0)
        score += (above - below) / (2 * _STEP)
        information += (2 * at - above - below) / _STEP**2
        count += len(rows.fitted.eta)
    # An arm's mean score is the pull of the prior, which must stay: without it, an arm with no events has no estimate.
    score -= spec.arms.means(score[:, None], spec.counts)[spec.arms.codes, 0]
    typical = spec.arms.means(information[:, None], spec.mass)[spec.arms.codes, 0]
    return eta / count + score / typical


def _log_likelihood(rows: Rows, shift: float) -> np.ndarray:
    """Each row's, summed over the draws, with its predictor moved."""
    moved = replace(rows.fitted, eta=rows.fitted.eta + shift)
    return replace(rows, fitted=moved).log_likelihood().sum(axis=0)
