"""Average effects, site effects and new sites, computed within each draw."""

from dataclasses import dataclass

import numpy as np

from bayesrct.data.column import Column
from bayesrct.engines.draws import Draws
from bayesrct.models.reviews.estimate_level import ESTIMATE_SD_KEY, has_estimate_level
from bayesrct.models.specification import Specification


@dataclass(frozen=True)
class Estimands:
    """Draws in outcome units. The last axis is the arms: the control arm's mean, then each treated
    arm's effect.

    `sites` has an axis of sites before it. `site_sd` is the SD between sites with the trial's
    average covariates, and `new_site` is one such site, drawn afresh from the population. In a
    review it is one estimate of a new study.
    """

    average: np.ndarray
    sites: np.ndarray | None = None
    site_sd: np.ndarray | None = None
    new_site: np.ndarray | None = None


def linear_estimands(spec: Specification, draws: Draws, rng: np.random.Generator) -> Estimands:
    """The estimands of a model with the identity link."""
    arms = spec.n_estimands
    main = np.array(
        [column.role in ("intercept", "effect") for column in spec.columns], dtype=float
    )
    average = draws.coefficients @ by_arm(main, spec.columns, arms)
    term = spec.site_term
    if term is None or spec.sites is None:
        return Estimands(average)
    loading = loading_of_sites(spec, draws)
    spread = by_arm(spec.sites.average_z, term.columns, arms).T @ loading
    new_site = average + (spread @ rng.standard_normal((*loading.shape[:-1], 1)))[..., 0]
    if has_estimate_level(spec):
        normals = rng.standard_normal(new_site[..., 1:].shape)
        new_site[..., 1:] += draws.scales[ESTIMATE_SD_KEY] * normals
    return Estimands(average, site_means(spec, draws), np.linalg.norm(spread, axis=-1), new_site)


def site_means(spec: Specification, draws: Draws) -> np.ndarray:
    """Draws of each site's control mean and effects, at its own covariates."""
    effects = draws.effects_of(spec.site_position)
    term, own = spec.require_sites()
    common = by_arm(own.x, spec.columns, spec.n_estimands)
    sites = np.tensordot(draws.coefficients, common, (-1, 1))
    for place, column in enumerate(term.columns):
        sites[..., column.arm] += effects[..., place] * own.z[:, place]
    return sites


def sample_shares(spec: Specification) -> np.ndarray:
    """Each site's share of the trial's units, or of the population that their weights describe."""
    term, _ = spec.require_sites()
    return np.bincount(term.group.codes, spec.mass) / spec.mass.sum()


def by_arm(values: np.ndarray, columns: tuple[Column, ...], arms: int) -> np.ndarray:
    """Spread the columns' values over a last axis of arms: the control mean's columns,
    then each effect's.
    """
    return values[..., None] * np.eye(arms)[[column.arm for column in columns]]


def loading_of_sites(spec: Specification, draws: Draws) -> np.ndarray:
    """Draws of the matrix that turns standard normals into a site's varying effects."""
    term = spec.groups[spec.site_position]
    correlation = draws.correlations[spec.site_position]
    sd = np.concatenate([one.evaluate(draws.scales, slice(1)) for one in term.sd], axis=-1)
    identity = np.eye(len(term.columns))
    # The jitter covers correlations that round to one.
    return sd[..., None] * (
        identity if correlation is None else np.linalg.cholesky(correlation + 1e-12 * identity)
    )
