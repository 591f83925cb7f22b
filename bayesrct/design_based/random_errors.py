"""Draw the errors of design-based estimates, with their correlations and Student's tails."""

import numpy as np
from scipy import special


def correlation_of(covariance: np.ndarray) -> np.ndarray:
    """The correlations. A quantity of no variance has none with the others."""
    sd = np.sqrt(np.diag(covariance))
    sd = np.where(sd > 0, sd, np.inf)
    correlation = covariance / np.outer(sd, sd)
    np.fill_diagonal(correlation, 1.0)
    return correlation


def normal_scores(level: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The cuts of a standard normal that give rising levels their shares, and each row's expected
    score. The mean square of those is the share of the normal's variance that the levels show.
    """
    shares = np.bincount(level, counts) / counts.sum()
    cuts = np.r_[-np.inf, special.ndtri(shares.cumsum()[:-1]), np.inf]
    heights = np.exp(-(cuts**2) / 2) / np.sqrt(2 * np.pi)
    return cuts, (-np.diff(heights) / shares)[level]


def latent_correlation(
    correlation: np.ndarray | float, cuts: np.ndarray, steps: np.ndarray, variance: float
) -> np.ndarray:
    """That of two standard normals whose outcomes have this `correlation`, by Mehler's formula.

    An outcome, of this `variance`, rises by `steps` at the normal's `cuts`.
    """
    # A step function's Hermite coefficients are sums over its cuts.
    heights = steps * np.exp(-(cuts**2) / 2) / np.sqrt(2 * np.pi)
    orders = np.arange(1, 100)
    coefficients = heights @ np.polynomial.hermite_e.hermevander(cuts, len(orders) - 1)
    terms = coefficients**2 / special.factorial(orders) / (variance or np.inf)
    latent = np.linspace(0, 0.999, 1000)
    return np.asarray(np.interp(correlation, latent[:, None] ** orders @ terms, latent))


def correlated_normals(correlation: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Standard normals, as (draw, quantity). The correlation may be singular."""
    return rng.standard_normal((count, len(correlation))) @ symmetric_root(correlation)


def symmetric_root(covariance: np.ndarray) -> np.ndarray:
    """It is the same whatever signs the eigenvectors come with, so a seed means the
    same everywhere.
    """
    variances, directions = np.linalg.eigh(covariance)
    return directions * np.sqrt(variances.clip(0)) @ directions.T


def student_errors(
    covariance: np.ndarray, df: np.ndarray | float, count: int, rng: np.random.Generator
) -> np.ndarray:
    """As (draw, quantity): each is its standard error times Student's t, with its own
    degrees of freedom.
    """
    normals = correlated_normals(correlation_of(covariance), count, rng)
    # One uniform serves all, since their variances are estimated from the same residuals.
    chi_squared = special.chdtri(df, rng.random((count, 1)))
    return normals * np.sqrt(np.diag(covariance) * df / chi_squared)


def ranks_of(draws: np.ndarray) -> np.ndarray:
    """The share of the draws that lies below each, along the first axis, counting half
    of the draw itself.
    """
    return (draws.argsort(axis=0).argsort(axis=0) + 0.5) / len(draws)


def rank_correlation(draws: np.ndarray) -> np.ndarray:
    """The correlations of the columns' normal scores, which no heavy tail can upset."""
    return np.corrcoef(special.ndtri(ranks_of(draws)), rowvar=False)


def systematic_sample(weights: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """`count` positions, in order, each as often as its weight asks (Kitagawa 1996)."""
    below = weights.cumsum()
    return np.searchsorted(below, (np.arange(count) + rng.random()) / count * below[-1])
