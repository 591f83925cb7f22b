"""Lay the joint posterior out as a tree. Its variables are a single fit's, along `outcome`."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesrct.design_based.analysis.site_correlation import LEVELS
from bayesrct.posterior.arrays import flat
from bayesrct.posterior.averages import sample_shares
from bayesrct.posterior.compliers import complier_variables
from bayesrct.posterior.outcomes.dependence import Errors, SiteErrors, in_order_of, site_labels
from bayesrct.posterior.outcomes.margin import at_effects
from bayesrct.posterior.outcomes.record import write_models
from bayesrct.posterior.record import GROUP, OUTCOMES, write_settings
from bayesrct.posterior.sampling import DesignFit
from bayesrct.posterior.tree import SAMPLE

ACROSS_SITES = "site_correlation"
# Each variable's dimensions between the outcomes and the arms, and its draws for each outcome.
_Variables = dict[str, tuple[tuple[str, ...], list[np.ndarray]]]


def build_joint_tree(
    fits: Mapping[str, DesignFit],
    effects: np.ndarray,
    errors: Errors,
    informed: Sequence[str],
    pooled: Mapping[str, float],
) -> xr.DataTree:
    """From the outcomes' own `fits`, and joint draws of their average `effects`."""
    first = next(iter(fits.values()))
    spec, settings = first.model.spec.as_design(), first.settings
    shape = (settings.chains, settings.draws)
    coords: dict[str, Any] = {"chain": np.arange(shape[0]), "draw": np.arange(shape[1])}
    coords["outcome"] = list(fits)
    by_outcome = np.split(effects, len(fits), axis=1)
    found: _Variables = {"effect": ((), by_outcome)}
    groups = {}

    sites = site_labels([fit.model.spec.as_design() for fit in fits.values()])
    if sites is not None and errors.sites is not None:
        coords["site"] = np.array(sites.tolist()) if sites.dtype.kind == "O" else sites.to_numpy()
        found |= _of_sites(list(fits.values()), by_outcome, errors.average, errors.sites, sites)
        groups[ACROSS_SITES] = _across_sites(errors.sites.between, list(fits), spec.effect_labels)
    arms = {"arm": spec.effect_labels} if len(spec.effects) > 1 else {}
    variables = {name: _labelled(*one, shape, arms) for name, one in found.items()}
    if spec.takeup is not None:
        of_compliers, comparisons = _of_compliers(list(fits.values()), by_outcome)
        last = comparisons or arms
        variables |= {name: _labelled(*one, shape, last) for name, one in of_compliers.items()}
        coords |= comparisons

    attrs = {
        "bayesrct_kind": OUTCOMES,
        "engine": first.draws.engine,
        "settings": write_settings(settings),
        "informed": json.dumps(list(informed)),
        "pooled": json.dumps(dict(pooled)),
    }
    groups = {
        "/": xr.Dataset(attrs=attrs),
        "posterior": xr.Dataset(variables, coords | arms),
        GROUP: write_models({name: fit.model for name, fit in fits.items()}),
        **groups,
    }
    return xr.DataTree.from_dict(groups)


def _labelled(
    dims: tuple[str, ...], values: list[np.ndarray], shape: tuple[int, int], last: Mapping[str, Any]
) -> xr.Variable:
    stacked = np.stack(values, axis=1)
    stacked = stacked.reshape(*shape, *stacked.shape[1:])
    return xr.Variable((*SAMPLE, "outcome", *dims, *last), stacked if last else stacked[..., 0])


def _of_sites(
    fits: Sequence[DesignFit],
    effects: list[np.ndarray],
    of_average: np.ndarray,
    errors: SiteErrors,
    sites: pd.Index,
) -> _Variables:
    """A site that lacks an outcome has NaN for it."""
    of_sites = np.split(errors.each, len(fits), axis=-1)
    of_new_site = np.split(of_average + errors.new, len(fits), axis=-1)
    names = ("sample_effect", "site_effect", "effect_site_sd", "new_site_effect")
    found: _Variables = {name: (("site",) * (name == "site_effect"), []) for name in names}
    for at, fit in enumerate(fits):
        spec = fit.model.spec
        own = at_effects(fit, effects[at]).estimands
        by_site, sd, new_site = (
            flat(np.asarray(values))[..., 1:] for values in (own.sites, own.site_sd, own.new_site)
        )
        place = sites.get_indexer(pd.Index(spec.require_sites()[0].group.labels))
        site_effect = np.full(of_sites[at].shape, np.nan)
        for own_place, site in enumerate(place):
            site_effect[:, site] = in_order_of(of_sites[at][:, site], by_site[:, own_place])
        shares = sample_shares(spec)
        in_sample = in_order_of(shares @ of_sites[at][:, place], shares @ by_site)
        values = (in_sample, site_effect, sd, in_order_of(of_new_site[at], new_site))
        for name, one in zip(names, values, strict=True):
            found[name][1].append(one)
    return found


def _across_sites(between: np.ndarray, outcomes: list[str], arms: np.ndarray) -> xr.Dataset:
    by_arm = between.reshape(len(LEVELS), len(outcomes), len(arms), len(outcomes), len(arms))
    quantiles = xr.DataArray(
        np.einsum("ljaka->ljka", by_arm),
        {"level": LEVELS, "outcome": outcomes, "other": outcomes, "arm": arms},
    )
    return xr.Dataset(
        {"quantile": quantiles.squeeze("arm", drop=True) if len(arms) == 1 else quantiles}
    )


def _of_compliers(
    fits: Sequence[DesignFit], effects: list[np.ndarray]
) -> tuple[_Variables, dict[str, Any]]:
    """Take-up and the compliers' effects, and the labels of a factorial's comparisons.

    All the outcomes have the same compliers, so their draws of take-up are put in one order: that
    of its regression on all the effects, plus an error.
    """
    settings = fits[0].settings
    count = len(effects[0])
    offers = np.array(list(fits[0].model.spec.as_design().trial.offers.items()))
    by_arm = np.pad(np.stack(effects), ((0, 0), (0, 0), (1, 0)))
    assigned = by_arm[..., offers[:, 0]] - by_arm[..., offers[:, 1]]
    own = [
        complier_variables(fit.model, xr.DataArray(one[None], dims=(*SAMPLE, "arm")), settings)
        for fit, one in zip(fits, effects, strict=True)
    ]
    takeup, compliers = (
        np.stack([one[name].to_numpy().reshape(count, -1) for one in own])
        for name in ("takeup", "complier_effect")
    )

    z, t = (_standardised(one).transpose(2, 1, 0) for one in (assigned, takeup))
    with_takeup = (z * t).mean(axis=1)
    # Directions in which the effects hardly vary hold only the draws' noise.
    slopes = np.matvec(np.linalg.pinv(z.mT @ z / count, rtol=0.01), with_takeup)
    rest = np.sqrt(np.maximum(1 - np.vecdot(slopes, with_takeup), 0))
    noise = settings.rng("take-up of all outcomes").standard_normal((count, len(offers)))
    shared = np.matvec(z, slopes).T + rest * noise

    shares = [in_order_of(shared, one) for one in takeup]
    ratios = assigned / np.maximum(shares, 1e-6)
    found: _Variables = {
        "takeup": ((), shares),
        "complier_effect": (
            (),
            [in_order_of(*pair) for pair in zip(ratios, compliers, strict=True)],
        ),
    }
    labels = own[0]["takeup"].coords
    return found, {"comparison": labels["comparison"].to_numpy()} if "comparison" in labels else {}


def _standardised(draws: np.ndarray) -> np.ndarray:
    """Along the second axis."""
    sd = draws.std(axis=1, keepdims=True)
    return (draws - draws.mean(axis=1, keepdims=True)) / np.where(sd > 0, sd, np.inf)
