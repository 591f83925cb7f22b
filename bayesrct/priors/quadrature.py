"""Integrate over one effect, on panels that follow both a prior and whatever multiplies it."""

from typing import Any

import numpy as np
from scipy import special

from bayesrct.priors.mixture import Mixture

_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(5)


def panels(prior: Any, *more: np.ndarray) -> np.ndarray:
    """Edges between which the prior's density is smooth, joined with the edges in `more`, inside its support."""
    if isinstance(prior, Mixture):
        steps = np.arange(-8.0, 9.0)[:, None]
        own = np.r_[prior.mu + prior.sigma * steps, prior.mu + prior.sigma * steps[::2] / np.hypot(1, prior.alpha)]
    else:
        own = prior.ppf(special.ndtr(np.linspace(-7, 7, 57)))
    edges = np.unique(np.clip(np.concatenate([np.ravel(own), *more]), *prior.ppf([0, 1])))
    return edges[np.isfinite(edges)]


def nodes(prior: Any, edges: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Gauss-Legendre points, a row for each panel, and the log of the prior mass that each stands for."""
    half = np.diff(edges)[:, None] / 2
    x = edges[:-1, None] + half * (1 + _NODES)
    # A density may be infinite at the end of its support, where the panels have no width to speak of.
    return x, np.nan_to_num(prior.logpdf(x), posinf=-np.inf, neginf=-np.inf) + np.log(half * _WEIGHTS)


def finer(edges: np.ndarray, parts: int) -> np.ndarray:
    """Cut each panel into equal parts."""
    return np.unique(np.r_[(edges[:-1, None] + np.diff(edges)[:, None] * np.arange(parts) / parts).ravel(), edges[-1]])
