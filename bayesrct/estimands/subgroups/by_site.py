"""How each subgroup's effect varies between sites, in a linear model."""

from dataclasses import dataclass

import numpy as np

from bayesrct.core.streams import Stream
from bayesrct.data.grouping import Grouping
from bayesrct.estimands.subgroups.means import (
    column_means,
    has_comparison,
    subgroup_columns,
    with_differences,
)
from bayesrct.posterior.averages import by_arm
from bayesrct.posterior.fit import Fit
from bayesrct.posterior.linear import expected, is_site_covariate, loading_at
from bayesrct.posterior.site_model import read_site_slopes


@dataclass(frozen=True)
class SubgroupsBySite:
    """Each array has an axis of the subgroups and their differences, and a last one of the control
    mean and effects.

    `site_sd` and `new_site_departure`, a new site's distance from the average, are (chain, draw,
    subgroup, arm). `effects` is (chain, draw, subgroup, site, arm), and `observed` is (subgroup,
    site, arm).
    """

    site_sd: np.ndarray
    new_site_departure: np.ndarray
    effects: np.ndarray
    observed: np.ndarray


def subgroups_by_site(fit: Fit, group: Grouping) -> SubgroupsBySite:
    """The subgroups of `group` in each of the fit's sites, and in a new one."""
    spec = fit.spec
    term = fit.site_term
    x = subgroup_columns(spec, group)
    z = column_means(term.z, term.columns, group, spec.mass)
    cells = _cells(group, term.group)
    cell_x, cell_z = _cell_columns(fit, group, cells, x, z)

    weights = by_arm(with_differences(cell_z), term.columns, spec.n_estimands)
    site_effects = fit.draws.effects_of(spec.site_position)
    effects = expected(spec, fit.draws, with_differences(cell_x))
    effects += np.einsum("cdsq,gsqa->cdgsa", site_effects, weights)

    # One new site holds all the subgroups, and is the one of `new_site`.
    rng = fit.settings.rng(Stream.NEW_SITE)
    loading = loading_at(spec, fit.draws, with_differences(z))
    sample_shape = loading.shape[:2]
    normals = rng.standard_normal((*sample_shape, 1, loading.shape[-1], 1))

    site_slopes = read_site_slopes(fit.tree, spec)
    if site_slopes is not None:
        positions, slopes, slope_loading = site_slopes
        columns = tuple(spec.columns[at] for at in positions)
        # A site's own slope leaves its average effect as it is.
        from_site_mean = with_differences(cell_x - fit.sites.x)[..., positions]
        effects += np.einsum(
            "cdsq,gsqa->cdgsa", slopes, by_arm(from_site_mean, columns, spec.n_estimands)
        )
        # The slopes bring a further standard normal each.
        from_trial_mean = by_arm(with_differences(x)[:, positions], columns, spec.n_estimands)
        loading = np.concatenate(
            [loading, np.zeros((*loading.shape[:-1], len(positions)))], axis=-1
        )
        loading += np.einsum("cdqk,gqa->cdgak", slope_loading, from_trial_mean)
        further = rng.standard_normal((*sample_shape, 1, len(positions), 1))
        normals = np.concatenate([normals, further], axis=-2)

    observed = has_comparison(spec, cells).reshape(len(group), len(term.group), -1)
    return SubgroupsBySite(
        site_sd=np.linalg.norm(loading, axis=-1),
        new_site_departure=(loading @ normals)[..., 0],
        effects=effects,
        observed=np.concatenate([observed, observed[1:] & observed[0]]),
    )


def _cells(group: Grouping, site: Grouping) -> Grouping:
    """Every pair of a subgroup and a site, the empty ones too."""
    codes = np.where(group.codes < 0, -1, group.codes * len(site) + site.codes)
    return Grouping(name="cell", codes=codes, labels=np.arange(len(group) * len(site)))


def _cell_columns(
    fit: Fit, group: Grouping, cells: Grouping, x: np.ndarray, z: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The cells' means of both kinds of columns, as (subgroup, site, column).

    An empty cell has its subgroup's.
    """
    spec = fit.spec
    term = fit.site_term
    shape = (len(group), len(term.group), -1)
    cell_x = column_means(spec.x, spec.columns, cells, spec.mass).reshape(shape)
    cell_z = column_means(term.z, term.columns, cells, spec.mass).reshape(shape)
    # An empty cell keeps its site's covariates, unless those define the subgroups.
    keeps_own = is_site_covariate(spec) & term.group.varies(group.codes).any()
    empty_x = np.where(keeps_own, fit.sites.x, x[:, None])
    cell_x = np.where(np.isnan(cell_x), empty_x, cell_x)
    cell_z = np.where(np.isnan(cell_z), z[:, None], cell_z)
    return cell_x, cell_z
