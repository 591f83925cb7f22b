"""Draw from a mixture of multivariate normals, times a prior of any shape on each coordinate.

The coordinates are drawn in turn, each on a fine grid. A later prior reweights the earlier draws,
and may leave few of them. So Gibbs sweeps follow, which part the copies (Gilks and Berzuini 2001).
"""

from collections.abc import Sequence

import numpy as np
from scipy import special

from bayesrct.design_based.random_errors import systematic_sample
from bayesrct.distributions.density import fixed_value, frozen, log_density, support
from bayesrct.distributions.distribution import Distribution

# Across each of a prior, the likelihood, and the whole range between them.
_STANDARD_EDGES = np.linspace(-6, 6, 121)
_SWEEPS = 10


def draw_under_priors(
    weights: np.ndarray,
    centre: np.ndarray,
    covariance: np.ndarray,
    priors: Sequence[Distribution],
    count: int,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """Each draw's case of the mixture, and its values as (draw, coordinate)."""
    # The narrowest prior goes first, since it would leave the fewest of any earlier draws.
    errors = np.sqrt(weights @ covariance.diagonal(axis1=1, axis2=2))
    order = np.argsort(np.array(list(map(_width, priors))) / errors)
    centre, covariance = centre[:, order], covariance[:, order[:, None], order]
    priors = [priors[at] for at in order]

    root = np.linalg.cholesky(covariance)
    case, shares = np.arange(len(weights)), weights
    values = standard = np.empty((len(case), 0))
    for at, prior in enumerate(priors):
        mean = centre[case, at] + np.vecdot(root[case, at, :at], standard)
        grid = _Grid(prior, mean, root[case, at, at], shares)
        kept = rng.permutation(systematic_sample(grid.posterior_shares(), count, rng))
        case, shares, value = case[kept], np.full(count, 1 / count), grid.draw(kept, rng)
        values = np.column_stack([values[kept], value])
        standard = np.column_stack([standard[kept], (value - mean[kept]) / root[case, at, at]])

    precision = np.linalg.inv(covariance)
    log_height = np.linalg.slogdet(precision)[1] / 2

    def log_likelihood(case: np.ndarray) -> np.ndarray:
        distance = values - centre[case]
        return log_height[case] - np.vecdot(distance, np.matvec(precision[case], distance)) / 2

    for _ in range(_SWEEPS * (len(priors) > 1)):
        proposed = rng.choice(len(weights), count, p=weights)
        gain = log_likelihood(proposed) - log_likelihood(case)
        case = np.where(gain > -rng.standard_exponential(count), proposed, case)
        for at, prior in enumerate(priors):
            own = precision[case, at]
            mean = values[:, at] - np.vecdot(own, values - centre[case]) / own[:, at]
            grid = _Grid(prior, mean, own[:, at] ** -0.5, shares)
            values[:, at] = grid.draw(slice(None), rng)
    return case, values[:, np.argsort(order)]


class _Grid:
    """A prior times each of many normal likelihoods, which have these `shares`, on one grid."""

    def __init__(
        self, prior: Distribution, mean: np.ndarray, error: np.ndarray, shares: np.ndarray
    ) -> None:
        overall = shares @ mean
        sd = np.sqrt(shares @ (error**2 + (mean - overall) ** 2))
        self._middles, self._widths, log_prior = _cells_of_prior(
            prior, overall + sd * _STANDARD_EDGES
        )
        log_mass = log_prior - ((self._middles - mean[:, None]) / error[:, None]) ** 2 / 2
        highest = log_mass.max(axis=1)
        # An exponential that underflows takes ten times as long.
        self._below = np.exp((log_mass - highest[:, None]).clip(min=-100)).cumsum(axis=1)
        with np.errstate(divide="ignore"):
            self._log_shares = highest + np.log(shares * self._below[:, -1] / error)

    def posterior_shares(self) -> np.ndarray:
        """The likelihoods' shares, given the prior."""
        return special.softmax(self._log_shares)

    def draw(self, rows: np.ndarray | slice, rng: np.random.Generator) -> np.ndarray:
        """One draw under each of the likelihoods at `rows`."""
        below = self._below[rows]
        cell = (below < below[:, -1:] * rng.random((len(below), 1))).sum(axis=1)
        return self._middles[cell] + self._widths[cell] * (rng.random(len(cell)) - 0.5)


def _width(prior: Distribution) -> float:
    """Between the quartiles."""
    return 0.0 if fixed_value(prior) is not None else np.ptp(frozen(prior).ppf([0.25, 0.75]))


def _cells_of_prior(
    prior: Distribution, of_likelihood: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The middles, widths and log prior masses of cells that resolve the prior and the data."""
    if (fixed := fixed_value(prior)) is not None:
        return fixed.ravel(), np.zeros(1), np.zeros(1)
    edges = np.append(of_likelihood, frozen(prior).ppf(special.ndtr(_STANDARD_EDGES)))
    # Where the two conflict, the posterior lies between them.
    inner = np.append(of_likelihood[[0, -1]], frozen(prior).ppf([0.01, 0.99]))
    edges = np.append(edges, np.linspace(inner.min(), inner.max(), len(_STANDARD_EDGES)))
    edges = np.unique(edges.clip(*support(prior)))
    widths = np.diff(edges)
    middles = edges[:-1] + widths / 2
    return middles, widths, log_density(prior)(middles) + np.log(widths)
