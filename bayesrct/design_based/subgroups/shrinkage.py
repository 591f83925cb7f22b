"""Shrink the effects of crossed subgroups together, with intervals that still cover in every one of
them.

A hierarchical model's intervals cover on average over the subgroups, and miss the unusual one,
which is the one that a reader looks for. So the model only says what the *other* subgroups predict
for each. That prediction decides how a test of each value splits its error between the two tails,
which can't change the test's level (Yu and Hoff 2018).
The draws are those whose central intervals invert these tests, and their median is the shrunk
estimate.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from bayesrct.design_based.random_errors import ranks_of

# The SDs of main effects and of interactions that are tried, as multiples of a typical standard
# error.
_SD_GRID = np.geomspace(0.1, 30, 10)
# The prediction has the tails of Student's t, so that a subgroup far from it is left nearly alone.
_PREDICTION_DF = 3


@dataclass(frozen=True)
class _Predictions:
    """What the other subgroups say of each: a mean, a variance, and the mean's slope on
    that subgroup's error.
    """

    mean: np.ndarray
    variance: np.ndarray
    shared_error: np.ndarray


def shrink_together(draws: np.ndarray, levels: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Shrink draws (draw, subgroup) that rest on each subgroup's data alone. `levels` is (subgroup,
    covariate).

    Their average under `shares` stays as it was, in every draw.
    """
    if draws.shape[1] < 2:
        return draws
    ranks = ranks_of(draws)
    normals = special.ndtri(ranks)
    lower, estimate, upper = np.quantile(draws, special.ndtr([-1, 0, 1]), axis=0)
    se = (upper - lower) / 2
    covariance = np.corrcoef(normals.T) * np.outer(se, se)
    others = _predict_from_others(estimate, covariance, levels)

    # Each draw is a value to test. If it were the truth, the others' errors would be partly known,
    # and are taken out.
    distance = draws - others.mean + others.shared_error * (estimate - draws)
    # A floor on the variance keeps the tests' statistic rising with the value tested.
    variance = np.maximum(others.variance, se**2 / 4)
    lean = (
        se
        * (1 - others.shared_error)
        * (_PREDICTION_DF + 1)
        * distance
        / (_PREDICTION_DF * variance + distance**2)
    )
    statistic = normals + lean
    p_value = special.ndtr(-np.abs(statistic) - lean) + special.ndtr(-np.abs(statistic) + lean)
    confidence = np.where(statistic < 0, p_value / 2, 1 - p_value / 2)

    shrunk = np.empty(draws.shape)
    for at, order in enumerate(ranks.argsort(axis=0).T):
        shrunk[:, at] = np.interp(ranks[:, at], np.sort(confidence[:, at]), draws[order, at])
    # Noisy subgroups move furthest, and with a skewed outcome those are the high ones, so the
    # average would fall.
    # Each gives that back by its slope on the average's error.
    lost = (draws - shrunk) @ shares
    return shrunk + np.outer(lost, covariance @ shares) / (shares @ covariance @ shares)


def _predict_from_others(
    estimate: np.ndarray, covariance: np.ndarray, levels: np.ndarray
) -> _Predictions:
    """Under a normal model of main effects and interactions, whose two SDs have
    half-Cauchy priors.
    """
    typical = np.median(np.sqrt(np.diag(covariance)))
    centre = np.median(estimate)
    values = (estimate - centre) / typical
    errors = covariance / typical**2
    shared_levels = (levels[:, None] == levels).sum(axis=-1)

    log_weights = []
    means = []
    variances = []
    slopes = []
    for main_sd in _SD_GRID:
        for interaction_sd in _SD_GRID:
            # The constant gives the overall mean a prior that is all but flat.
            prior = 1e4 + main_sd**2 * shared_levels + interaction_sd**2 * np.eye(len(values))
            weights, log_evidence = _leave_each_out(values, prior, errors)
            log_prior = sum(np.log(sd / (1 + sd**2)) for sd in (main_sd, interaction_sd))
            log_weights.append(log_evidence + log_prior)
            means.append(weights @ values)
            variances.append(np.diag(prior) - (weights * prior).sum(axis=1))
            slopes.append((weights * errors).sum(axis=1) / np.diag(errors))
    posterior = special.softmax(log_weights, axis=0)
    mean = (posterior * means).sum(axis=0)
    variance = (posterior * (variances + (means - mean) ** 2)).sum(axis=0)
    return _Predictions(
        mean=centre + typical * mean,
        variance=typical**2 * variance,
        shared_error=(posterior * slopes).sum(axis=0),
    )


def _leave_each_out(
    values: np.ndarray, prior: np.ndarray, errors: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For each subgroup, a row of the others' weights in its prediction, and the log
    density of the others' values.
    """
    precision = np.linalg.inv(prior + errors)
    own = np.diag(precision)
    with_all = prior @ precision
    weights = with_all - (np.diag(with_all) / own)[:, None] * precision
    scaled = precision @ values
    of_all = np.linalg.slogdet(precision)[1] - values @ scaled
    of_own_given_others = np.log(own) - scaled**2 / own
    return weights, (of_all - of_own_given_others) / 2
