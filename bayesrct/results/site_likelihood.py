"""Each site's likelihood with its varying effects integrated out, draw by draw, in a Gaussian model.

Averaging conditional means, not draws, takes the Monte Carlo noise out of small differences: a site's shrinkage
when it lies near the mean, or a coefficient that a tight ridge holds near zero.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy import sparse

from bayesrct.data.frame import Grouping
from bayesrct.engines.draws import Draws
from bayesrct.engines.estimands import site_loading
from bayesrct.families import get_family
from bayesrct.models.design_model import CAUTION, as_specification, site_rows
from bayesrct.models.site_weights import site_stretch
from bayesrct.models.specification import GroupTerm, Specification

_BLOCK = 2_000_000


@dataclass(frozen=True)
class SiteLikelihood:
    """For the flattened draws `at`, along the axes (draw, site, the site term's columns).

    `effects` is the conditional mean of the varying effects. `score` and `precision` are the gradient and curvature
    of the site's log likelihood in the population's means. `gain` is what its log likelihood owes to having varying
    effects.
    """

    at: slice
    effects: np.ndarray
    score: np.ndarray
    precision: np.ndarray
    gain: np.ndarray


def has_site_likelihood(spec: Specification, draws: Draws) -> bool:
    """Whether `site_likelihoods` applies."""
    kept = spec.design is not None or all(effects is not None for effects in draws.group_effects)
    return get_family(spec.family).is_linear and spec.site_term is not None and kept


def flat(draws: np.ndarray) -> np.ndarray:
    """Join the axes of chains and draws."""
    return draws.reshape(-1, *draws.shape[2:])


def loading_of_sites(spec: Specification, draws: Draws) -> np.ndarray:
    """Draws of the matrix that turns standard normals into a site's varying effects."""
    at = next(at for at, term in enumerate(spec.groups) if term.role == "site")
    return site_loading(spec.groups[at], draws.scales, draws.correlations[at])


def site_likelihoods(spec: Specification, draws: Draws, *, as_shrunk: bool = False) -> Iterator[SiteLikelihood]:
    """The likelihoods given every other parameter, a block of draws at a time.

    `as_shrunk` asks for the variance under which the design model shrinks each site, and not that which it estimates.
    """
    stretch = np.ones((1, 1))
    if spec.design is not None:
        stretch = site_stretch(spec) * (CAUTION if as_shrunk else 1.0)
        spec, draws = _of_estimates(spec, draws)
    term = spec.site_term
    assert term is not None
    # A cell is the rows of a site that share a residual SD.
    keys = pd.DataFrame(np.column_stack([term.group.codes, spec.residual.index]))
    codes = keys.groupby(list(keys.columns)).ngroup().to_numpy()
    cells, q = Grouping("cell", codes, np.arange(codes.max() + 1)), len(term.columns)
    starts = np.searchsorted(cells.per_group(term.group.codes), np.arange(len(term.group)))
    precision = spec.weights if spec.known_sd is None else spec.weights / spec.known_sd**2
    sums = (_by_group(spec, term, cells) * precision[:, None]).T.tocsr()

    coefficients, matrix = flat(draws.coefficients), spec.matrix()
    centre = coefficients.mean(axis=0)
    total, cross = sums @ (spec.y - matrix @ centre), (sums @ spec.matrix(term)).reshape(-1, q, q)
    others = [(sums @ matrix, coefficients - centre)]
    for other, effects in zip(spec.groups, draws.group_effects, strict=True):
        if other is not term and effects is not None:
            others.append((sums @ _by_group(spec, other, other.group), effects.reshape(len(coefficients), -1)))
    scales, loading = {key: flat(values) for key, values in draws.scales.items()}, flat(loading_of_sites(spec, draws))
    first_rows, step = cells.per_group(np.arange(len(codes))), max(_BLOCK // cross.size, 1)
    for start in range(0, len(coefficients), step):
        at = slice(start, start + step)
        residual = (total - sum((weights @ values[at].T).T for weights, values in others)).reshape(-1, len(cells), q)
        sd = spec.residual.evaluate({key: values[at] for key, values in scales.items()}, first_rows)
        both = np.concatenate([np.broadcast_to(cross, (len(residual), *cross.shape)), residual[..., None]], axis=-1)
        both = np.add.reduceat(both / sd[..., None, None] ** 2, starts, axis=1)
        covariance = (loading[at] @ loading[at].swapaxes(-1, -2))[:, None] * stretch[:, :, None] * stretch[:, None]
        inflation = np.eye(q) + both[..., :q] @ covariance
        solved = np.linalg.solve(inflation, both)
        means = (covariance @ solved[..., q:])[..., 0]
        gain = ((means * both[..., q]).sum(axis=-1) - np.linalg.slogdet(inflation)[1]) / 2
        yield SiteLikelihood(at, means, solved[..., q], solved[..., :q], gain)


def _of_estimates(spec: Specification, draws: Draws) -> tuple[Specification, Draws]:
    """The sites' design-based estimates in place of their rows."""
    at = next(at for at, term in enumerate(spec.groups) if term.role == "site")
    draws = replace(draws, group_effects=[draws.group_effects[at]], correlations=[draws.correlations[at]])
    return as_specification(spec, site_rows(spec), np.arange(len(spec.columns))), draws


def _by_group(spec: Specification, term: GroupTerm, group: Grouping) -> sparse.coo_array:
    """The term's design matrix, with a copy of its columns for each of `group`."""
    rows, q = np.flatnonzero(group.codes >= 0), len(term.columns)
    places = (rows.repeat(q), (group.codes[rows, None] * q + np.arange(q)).ravel())
    return sparse.coo_array((spec.matrix(term)[rows].ravel(), places), shape=(len(spec.y), len(group) * q))
