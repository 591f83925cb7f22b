"""Effects by subgroup, across sites: equation 2.4 of Meager's working paper."""

import difflib
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesrct.data.frame import Grouping
from bayesrct.engines.draws import Draws
from bayesrct.engines.estimands import by_arm
from bayesrct.engines.outcome_model import read_site_slopes
from bayesrct.engines.record import read_settings
from bayesrct.engines.tree import SAMPLE, read_draws
from bayesrct.errors import InputError, listing
from bayesrct.families import get_family
from bayesrct.limits import check_cells
from bayesrct.models.design_benchmark import subgroup_estimates
from bayesrct.models.sample import Sample
from bayesrct.models.specification import Column, Specification
from bayesrct.results.effects import Effects
from bayesrct.results.intervals import OLS_COLUMNS, posterior_interval, tails
from bayesrct.results.profiles import expected, of_sites, spread
from bayesrct.table import Table

_NAMES = {"effect": "effect", "site_sd": "site SD of effect", "new_site": "new site effect"}


class Subgroups(Effects):
    """The part of `fit.rct` on subgroups."""

    def subgroups(self, by: str, prob: float = 0.95) -> xr.Dataset:
        """Draws of the effect in each subgroup of the column `by`, and of the difference between subgroups.

        The formula must let the effect differ, as ``treat * by`` does. For each subgroup to vary between sites in its
        own way, as in Meager's equation 2.4, add ``(0 + by + treat:by | site)`` to ``(1 + treat | site)``. That model
        assumes that the second subgroup's site SD is the larger; the manual shows one that does not. Each
        subgroup is at its own mean of the other covariates, and a unit with `by` missing is in none.

        Returns
        -------
        Dataset along `subgroup`
            The labels as text, then ``"difference"``: the second less the first. With more than two, ``"b - a"`` for
            each against the first.
            ``effect``: the average effect; NaN for a subgroup that lacks the arm or the control.
            ``ols``, ``ols_se``, ``ols_lower``, ``ols_upper``: its design-based estimate and interval.
            ``site_effect``, ``site_sd``, ``new_site``: with sites, as for the whole trial.
            ``observed``: with sites, whether each has both arms in the subgroup. Where not, its ``site_effect`` is a
            prediction from its other subgroups and the other sites.
            A fit with a link and ``adjust_shares=False`` has none of the variables by site.
        """
        template, spec = self.effect(), self._problem.spec
        group, draws = _find(spec, by), read_draws(self._tree, spec)
        _require_zero_level(spec, group)
        labels = [str(label) for label in group.labels]
        labels += ["difference"] if len(group) == 2 else [f"{label} - {labels[0]}" for label in labels[1:]]
        coords: dict[Any, Any] = {**template.coords, "subgroup": labels}
        variables = {}

        def add(name: str, values: np.ndarray, *dims: str) -> None:
            effects = values[..., 1:].reshape(*values.shape[:-1], *template.shape[2:])
            variables[name] = ((*dims, *template.dims[2:]), effects)

        term = spec.site_term
        average = _with_differences(subgroup_means(spec, draws, group), axis=2)
        add("effect", average, *SAMPLE, "subgroup")
        if spec.known_sd is None:
            for name, values in design_based_columns(spec, group, prob).items():
                variables[name] = (("subgroup", *template.dims[2:]), values.reshape(-1, *template.shape[2:]))
        if term is not None and get_family(spec.family).is_linear:
            check_cells(6 * template.size * len(term.group) * len(group), "The sites' subgroups", "Use fewer draws.")
            x = _subgroup_columns(spec, group)
            z = _means(term.z, term.columns, group, spec.weights)
            scatter = spread(spec, draws, _with_differences(z))
            # One new site holds all the subgroups, and is the one of `new_site`.
            rng = read_settings(self._tree).rng(1)
            normals = rng.standard_normal((*scatter.shape[:2], 1, scatter.shape[-1], 1))
            effects, observed, own_x = _in_sites(spec, draws, group, x, z)
            if (found := read_site_slopes(self._tree, spec)) is not None:
                at, slopes, loading = found
                columns = tuple(spec.columns[one] for one in at)
                assert spec.sites is not None
                # A site's own slope leaves its average effect as it is.
                inside = by_arm(_with_differences(own_x - spec.sites.x)[..., at], columns, len(spec.arms))
                effects += np.einsum("cdsq,gsqa->cdgsa", slopes, inside)
                outside = by_arm(_with_differences(x)[:, at], columns, len(spec.arms))
                scatter = np.pad(scatter, [*[(0, 0)] * 4, (0, len(at))])
                scatter += np.einsum("cdqk,gqa->cdgak", loading, outside)
                normals = np.concatenate([normals, rng.standard_normal((*loading.shape[:2], 1, len(at), 1))], axis=-2)
            add("site_sd", np.linalg.norm(scatter, axis=-1), *SAMPLE, "subgroup")
            add("new_site", average + (scatter @ normals)[..., 0], *SAMPLE, "subgroup")
            add("site_effect", effects, *SAMPLE, "subgroup", "site")
            add("observed", observed, "subgroup", "site")
            coords["site"] = term.group.labels
        return xr.Dataset(variables, coords)

    def subgroup_summary(self, by: str, prob: float = 0.95) -> pd.DataFrame:
        """The means, SDs and intervals of `subgroups`: each one's effect beside OLS, its site SD and a new site's."""
        found = self.subgroups(by, prob)
        rows = {_NAMES[name]: posterior_interval(found[name], prob).to_dataframe() for name in _NAMES if name in found}
        if "ols" in found:
            rows["effect"] = rows["effect"].join(found[list(OLS_COLUMNS)].to_dataframe())
        table = Table(pd.concat(rows, names=["quantity"]).rename_axis(index={"subgroup": by}))
        if "observed" in found:
            observed = found["observed"].isel(subgroup=slice((found.sizes["subgroup"] + 1) // 2))
            absent = ~observed.all([dim for dim in observed.dims if dim == "arm"])
            table.attrs["notes"] = [
                f"No comparison for {by} {row['subgroup'].item()} in {listing(found['site'][row].to_numpy())}."
                for row in absent
                if row.any()
            ]
        return table


def design_based_columns(spec: Specification, group: Grouping, prob: float) -> dict[str, np.ndarray]:
    """Each of `OLS_COLUMNS`, as (subgroup or difference, treated arm)."""
    tails(prob)  # refuses what is no probability
    by_arm = [(one.value, one.se, *one.interval(prob)) for one in subgroup_estimates(Sample.of(spec), group)]
    return dict(zip(OLS_COLUMNS, np.moveaxis(np.array(by_arm), 0, -1), strict=True))


def subgroup_means(spec: Specification, draws: Draws, group: Grouping) -> np.ndarray:
    """Draws of each subgroup's control mean and effects, as (chain, draw, subgroup, arm); NaN without a comparison."""
    if get_family(spec.family).is_linear:
        means = expected(spec, draws, _subgroup_columns(spec, group))
    else:
        from bayesrct.posterior.profiles import subgroup_effects

        means = subgroup_effects(spec, draws, group.codes)
    present = np.zeros((len(group) + 1, len(spec.arms)), dtype=bool)
    present[group.codes, spec.arms.codes] = True
    # A reported estimate is a comparison in itself.
    compared = present & (present[:, :1] | (spec.known_sd is not None))
    return np.where(compared[:-1], means, np.nan)


def moderating_categories(spec: Specification) -> dict[str, Grouping]:
    """By name, the columns with labels or two values that the effect depends on."""
    columns = [*spec.columns, *(spec.site_term.columns if spec.site_term else ())]
    moderators = [one.covariate for one in columns if one.role == "moderator"]
    found = [one for one in spec.categories if one.name in spec.encoder.sources(moderators)]
    everyone = np.ones(len(spec.y), dtype=bool)
    return {one.name: replace(one, codes=one.codes.astype(int)).take(everyone) for one in found}


def _find(spec: Specification, by: str) -> Grouping:
    usable = moderating_categories(spec)
    if (group := usable.get(str(by).strip())) is None:
        nearest = difflib.get_close_matches(str(by), list(usable), n=1)
        hint = f"Did you mean {nearest[0]!r}?" if nearest else f"Write {spec.arms.name} * C({by}) in the formula."
        raise InputError(
            f"This fit has no effects by subgroups of {by!r}, which must have labels or two values. {hint}"
        )
    return group


def _require_zero_level(spec: Specification, group: Grouping) -> None:
    """Refuse codes such as 1 and 2 in a block of their own, which then moves both subgroups, one twice as far."""
    term = spec.site_term
    if term is None:
        return
    plain = {at for at, one in enumerate(term.columns) if not one.covariate}
    for at, one in enumerate(term.columns):
        tied = any(at in block and plain.intersection(block) for block in term.blocks)
        values = term.z[group.codes >= 0, at]
        if one.covariate == group.name and not tied and values.min() * values.max() > 0:
            raise InputError(
                f"{group.name!r} is coded {listing(group.labels)}, so its own block of site effects acts on both "
                "subgroups, and their site SDs and intervals would be distorted. Code it as 0 and 1, or as text, and "
                "fit again."
            )


def _subgroup_columns(spec: Specification, group: Grouping) -> np.ndarray:
    """The subgroups' columns. The sites' covariates are at the mean over sites: all, or those that form a subgroup."""
    x, term = _means(spec.x, spec.columns, group, spec.weights), spec.site_term
    if term is None or spec.sites is None:
        return x
    if term.group.varies(group.codes).any():
        return np.where(of_sites(spec), 0.0, x)
    kinds = replace(group, codes=term.group.per_group(group.codes))
    return np.where(of_sites(spec), _means(spec.sites.x, spec.columns, kinds, np.ones(len(term.group))), x)


def _in_sites(
    spec: Specification, draws: Draws, group: Grouping, x: np.ndarray, z: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Draws by subgroup and site, whether each was observed, and its columns. An absent subgroup has `x` and `z`."""
    at, term = next((at, term) for at, term in enumerate(spec.groups) if term.role == "site")
    effects, shape = draws.group_effects[at], (len(group), len(term.group), -1)
    assert spec.sites is not None
    assert effects is not None
    codes = np.where(group.codes < 0, -1, group.codes * len(term.group) + term.group.codes)
    cells = Grouping("cell", codes, np.arange(len(group) * len(term.group)))
    own_x = _means(spec.x, spec.columns, cells, spec.weights).reshape(shape)
    own_z = _means(term.z, term.columns, cells, spec.weights).reshape(shape)
    absent_x = np.where(of_sites(spec) & term.group.varies(group.codes).any(), spec.sites.x, x[:, None])
    own_x = np.where(np.isnan(own_x), absent_x, own_x)
    own_z = _with_differences(np.where(np.isnan(own_z), z[:, None], own_z))
    varying = np.einsum("cdsq,gsqa->cdgsa", effects, by_arm(own_z, term.columns, len(spec.arms)))
    present = np.zeros((len(cells) + 1, len(spec.arms)), dtype=bool)
    present[codes, spec.arms.codes] = True
    # A reported estimate is a comparison in itself.
    observed = (present & (present[:, :1] | (spec.known_sd is not None)))[:-1].reshape(shape)
    effects = expected(spec, draws, _with_differences(own_x)) + varying
    return effects, np.concatenate([observed, observed[1:] & observed[0]]), own_x


def _means(values: np.ndarray, columns: tuple[Column, ...], group: Grouping, weights: np.ndarray) -> np.ndarray:
    """Each group's mean of the columns; NaN for an empty group."""
    rows = group.codes >= 0
    with np.errstate(invalid="ignore"):
        means = replace(group, codes=group.codes[rows]).means(values[rows], weights[rows])
    return np.where([bool(one.covariate) for one in columns], means, 1.0)


def _with_differences(values: np.ndarray, axis: int = 0) -> np.ndarray:
    first, later = np.split(values, [1], axis=axis)
    return np.concatenate([values, later - first], axis=axis)
