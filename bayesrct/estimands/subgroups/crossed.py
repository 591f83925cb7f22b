"""The effect in each combination of several covariates, shrunk together."""

import difflib
from collections.abc import Sequence

import numpy as np
import xarray as xr

from bayesrct.core.errors import InputError, LimitError, listing
from bayesrct.core.limits import MAX_SUBGROUPS, check_cells
from bayesrct.data.grouping import Grouping
from bayesrct.design_based.subgroups.cells_in_sites import CellsInSites
from bayesrct.design_based.subgroups.local_effects import LocalEffects
from bayesrct.design_based.subgroups.shrinkage import shrink_together
from bayesrct.estimands.further_draws import draws_to_make, label_draws, under_prior
from bayesrct.estimands.intervals import OLS_COLUMNS
from bayesrct.estimands.subgroups.means import subgroup_ols
from bayesrct.models.specification import Specification, design_of
from bayesrct.posterior.fit import Fit


def crossed_subgroups(fit: Fit, by: Sequence[str], prob: float) -> xr.Dataset:
    """The answer of `subgroups` for several columns."""
    spec = fit.spec
    groups = _find(spec, by)
    cells, levels = _cross(groups)
    count = draws_to_make(fit)
    sites = 1 if spec.site_term is None else len(spec.site_term.group)
    size = len(cells) * len(spec.effects) * max(4 * len(spec.y), 2 * count * sites)
    check_cells(size, "The work on these subgroups", "Cross fewer columns, or use fewer draws.")
    ols = subgroup_ols(spec, cells, prob)[:, : len(cells)]

    dummies = (cells.codes[:, None] == np.arange(len(cells))) * 1.0
    effects = LocalEffects(spec.sample, design_of(spec), basis=dummies, moderators=dummies)
    if not effects.identified.any():
        raise InputError(
            f"No combination of {listing(by)} has units in both an arm and the control. Cross "
            "fewer columns."
        )
    rng = fit.settings.rng("crossed subgroups")
    if spec.site_term is None:
        in_sites = None
        draws = effects.draws(count, rng)
    else:
        in_sites = CellsInSites.of(effects)
        draws = np.full((count, *effects.identified.shape), np.nan)
        draws[:, effects.identified] = in_sites.means(count, rng)
        draws += _of_fit(fit, "effect", count)[..., None]
    for arm, identified in enumerate(effects.identified):
        shares = effects.shares[arm, identified]
        draws[:, arm, identified] = shrink_together(
            draws[:, arm, identified], levels[identified], shares
        )
    if in_sites is None:
        draws = under_prior(fit, draws, effects)

    variables = {"effect": _label(fit, draws, cells)}
    for name, values in zip(OLS_COLUMNS, ols, strict=True):
        variables[name] = fit.label(values, ["subgroup"], subgroup=cells.labels)
    if in_sites is not None:
        variables |= _by_site(fit, effects, draws, in_sites, cells, rng)
    own_levels = {
        group.name: ("subgroup", group.labels[codes])
        for group, codes in zip(groups, levels.T, strict=True)
    }
    answer = xr.Dataset(variables, attrs={"crossed": list(by)})
    return answer.assign_coords(
        {name: own for name, own in own_levels.items() if name not in answer.variables}
    )


def _by_site(
    fit: Fit,
    effects: LocalEffects,
    mean: np.ndarray,
    in_sites: CellsInSites,
    cells: Grouping,
    rng: np.random.Generator,
) -> dict[str, xr.DataArray]:
    identified = effects.identified
    sd, new_site = np.full((2, *mean.shape), np.nan)
    by_site = np.full((*mean.shape, len(effects.sites)), np.nan)
    count = len(mean)
    departures = (mean - _of_fit(fit, "effect", count)[..., None])[:, identified]
    sd[:, identified], new_site[:, identified], by_site[:, identified] = in_sites.given(
        departures, rng
    )
    sd = np.hypot(sd, _repeated(fit.site_sd(), count).reshape(count, -1, 1))
    new_site += _of_fit(fit, "new_site", count)[..., None]
    by_site += _of_fit(fit, "sites", count).reshape(count, len(effects.sites), -1).mT[:, :, None]
    observed = np.zeros(by_site.shape[1:], dtype=bool)
    observed[identified] = np.isfinite(in_sites.variance)
    return {
        "site_sd": _label(fit, sd, cells),
        "new_site": _label(fit, new_site, cells),
        "site_effect": _label(fit, by_site, cells),
        "observed": fit.label(
            np.moveaxis(observed, 0, -1), ["subgroup", "site"], subgroup=cells.labels
        ),
    }


def _of_fit(fit: Fit, of: str, count: int) -> np.ndarray:
    """The fit's own draws of an effect, as (draw, any sites and treated arms)."""
    return _repeated(fit.draws_of(of), count)


def _repeated(draws: xr.DataArray, count: int) -> np.ndarray:
    """A thinned fit has fewer draws than `count`."""
    values = draws.to_numpy().reshape(draws.sizes["chain"] * draws.sizes["draw"], -1)
    return values[np.arange(count) % len(values)]


def _label(fit: Fit, draws: np.ndarray, cells: Grouping) -> xr.DataArray:
    """Of (draw, treated arm, subgroup, any sites)."""
    dims = ("subgroup", "site")[: draws.ndim - 2]
    return label_draws(fit, np.moveaxis(draws, 1, -1), *dims, labels={"subgroup": cells.labels})


def _find(spec: Specification, by: Sequence[str]) -> list[Grouping]:
    spec = spec.as_trial("Crossing subgroups", "Make a column of the combinations, and use that.")
    usable = {group.name: group for group in spec.categories}
    for name in by:
        if name not in usable:
            nearest = difflib.get_close_matches(name, list(usable), n=1)
            hint = f"Did you mean {nearest[0]!r}?" if nearest else f"Add C({name}) to the formula."
            raise InputError(
                f"{name!r} is not among this fit's covariates that have labels or two values. "
                f"{hint}"
            )
    return [usable[name] for name in by]


def _cross(groups: list[Grouping]) -> tuple[Grouping, np.ndarray]:
    """The combinations that occur, and the position of each in every column's labels,
    as (combination, column).
    """
    by_row = np.column_stack([group.codes for group in groups])
    complete = (by_row >= 0).all(axis=1)
    names = [group.name for group in groups]
    if not complete.any():
        raise InputError(f"No unit has a value in every one of {listing(names)}.")
    levels, positions = np.unique(by_row[complete], axis=0, return_inverse=True)
    if len(levels) > MAX_SUBGROUPS:
        raise LimitError(
            f"{listing(names)} make {len(levels):,} subgroups; the limit is {MAX_SUBGROUPS}. "
            "Cross fewer columns, or use rct.causal_forest."
        )
    codes = np.full(len(by_row), -1)
    codes[complete] = positions.ravel()
    labels = []
    for combination in levels:
        parts = [
            f"{group.name} = {group.labels[at]}"
            for group, at in zip(groups, combination, strict=True)
        ]
        labels.append(", ".join(parts))
    return Grouping(", ".join(names), codes, np.array(labels)), levels
