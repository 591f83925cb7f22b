"""Integrate over one effect, on panels that follow both a prior and whatever multiplies it."""

from typing import Any

import numpy as np
from scipy import special

from bayesrct.distributions.mixture import Mixture

_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(5)


def panels(prior: Any, *more: np.ndarray) -> np.ndarray:
    """Edges between which the prior's density is smooth, joined with the edges in
    `more`, inside its support.
    """
    if isinstance(prior, Mixture):
        steps = np.arange(-8.0, 9.0)[:, None]
        by_scale = prior.mu + prior.sigma * steps
        # A skewed component changes faster near its location, on its steep side.
        by_skew = prior.mu + prior.sigma * steps[::2] / np.hypot(1, prior.alpha)
        own_edges = np.concatenate([by_scale, by_skew]).ravel()
        lowest, highest = -np.inf, np.inf
    else:
        levels = special.ndtr(np.linspace(-7, 7, 57))
        own_edges = np.ravel(prior.ppf(levels))
        lowest, highest = prior.ppf([0, 1])
    edges = np.concatenate([own_edges, *more])
    edges = np.unique(np.clip(edges, lowest, highest))
    return edges[np.isfinite(edges)]


def nodes(prior: Any, edges: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Gauss-Legendre points, a row for each panel, and the log of the prior mass that
    each stands for.
    """
    half_width = np.diff(edges)[:, None] / 2
    points = edges[:-1, None] + half_width * (1 + _NODES)
    # A density may be infinite at the end of its support, where the panels have no width to speak
    # of.
    log_density = np.nan_to_num(prior.logpdf(points), posinf=-np.inf, neginf=-np.inf)
    return points, log_density + np.log(half_width * _WEIGHTS)


def finer(edges: np.ndarray, parts: int) -> np.ndarray:
    """Cut each panel into equal parts."""
    starts = edges[:-1, None] + np.diff(edges)[:, None] * np.arange(parts) / parts
    return np.unique(np.append(starts, edges[-1]))
