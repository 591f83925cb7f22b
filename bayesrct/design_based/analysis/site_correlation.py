"""How two effects go together across sites: Rubin's model of both, one pair at a time.

    (effect j, effect k) of a site ~ Normal(means, SDs sd_j and sd_k, correlation rho)
    their estimates ~ Normal(those effects, the errors' covariance)

The means are integrated out. The SDs are integrated over each effect's own posterior, reweighted by
what the pair adds. The prior of rho is uniform, moved along Fisher's z to centre on the errors'
correlation: with nothing else to go on, effects go together as the units' outcomes do (compare
Riley, Thompson and Abrams 2008, who take the two to be equal).
"""

import itertools

import numpy as np
from scipy import special

# Of the posterior of each correlation, these quantiles are kept.
LEVELS = (np.arange(200) + 0.5) / 200
_EDGES = np.linspace(-1, 1, 41)
_DRAWS_OF_SDS = 100
# Nearer to one, a pair's covariance can't be inverted.
_LARGEST = 0.9999


def site_correlations(
    estimate: np.ndarray, se: np.ndarray, errors: np.ndarray, sd: np.ndarray
) -> np.ndarray:
    """Quantiles of the correlation of each two effects, as (level, effect, effect).

    `estimate` and `se` are (site, effect), and the latter is infinite without an estimate. `errors`
    has each site's correlations of errors, and `sd` independent draws of each effect's site SD.
    """
    count = estimate.shape[1]
    quantiles = np.ones((len(LEVELS), count, count))
    sd = sd[:_DRAWS_OF_SDS, None]
    precision = 1 / (se**2 + sd**2)
    root = np.sqrt(precision)
    of_error = np.where(np.isfinite(se), se, 0) * root
    of_effect = sd * root
    mean = (precision * estimate).sum(axis=1, keepdims=True) / precision.sum(axis=1, keepdims=True)
    standard = (estimate - mean) * root
    root /= np.linalg.norm(root, axis=1, keepdims=True)

    for j, k in itertools.combinations(range(count), 2):
        centre = np.clip(errors[:, j, k].mean(), -_LARGEST, _LARGEST)
        rho = _moved((_EDGES[:-1] + _EDGES[1:]) / 2, centre)[:, None, None]
        within = errors[:, j, k] * of_error[..., j] * of_error[..., k]
        total = (within + rho * of_effect[..., j] * of_effect[..., k]).clip(-_LARGEST, _LARGEST)
        log_ratio = _log_ratio(total, standard[..., [j, k]], root[..., [j, k]])
        below = np.append(0, special.softmax(log_ratio).sum(axis=1).cumsum())
        quantiles[:, j, k] = quantiles[:, k, j] = _moved(np.interp(LEVELS, below, _EDGES), centre)
    return quantiles


def _moved(uniform: np.ndarray, centre: float) -> np.ndarray:
    """tanh(artanh(uniform) + artanh(centre))."""
    return (uniform + centre) / (1 + uniform * centre)


def _log_ratio(correlation: np.ndarray, standard: np.ndarray, x: np.ndarray) -> np.ndarray:
    """The log likelihood of pairs of estimates with this `correlation`, less that with none.

    It is (rho, draw, site). The `standard` residuals, and the unit columns `x` of the two means,
    are (draw, site, 2).
    """
    own = 1 / (1 - correlation**2)
    cross = -correlation * own
    a, b = np.moveaxis(standard, -1, 0)
    u, v = np.moveaxis(x, -1, 0)
    squares = np.vecdot(own - 1, a**2 + b**2) + 2 * np.vecdot(cross, a * b)
    first = np.vecdot(own, u * a) + np.vecdot(cross, u * b)
    second = np.vecdot(own, v * b) + np.vecdot(cross, v * a)
    uu, vv, uv = np.vecdot(own, u**2), np.vecdot(own, v**2), np.vecdot(cross, u * v)
    determinant = uu * vv - uv**2
    of_means = (vv * first**2 - 2 * uv * first * second + uu * second**2) / determinant
    return (np.log(own).sum(axis=-1) - np.log(determinant) - squares + of_means) / 2
